"""The arrays of an HDF5 file or a Zarr store as a scene, cut into frames along their time axis."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.errors import InputError, suggest
from simlog.export._containers import Container, Member, opened, reading
from simlog.export._selection import covers, require_leaves
from simlog.export._survey import TEXT
from simlog.export._target import Advance
from simlog.scene import Scene, _annotations
from simlog.scene._locations import files_at

_TIME_NAMES = ("frame", "time", "t", "times", "t-coordinate")
_BLOCK_BYTES = 256 << 20
_FRAMES_AT_ONCE = 256


@dataclass(frozen=True)
class _Cut:
    """Which axes of an array count scenes and frames."""

    path: str
    scene: int | None
    time: int | None


@dataclass
class Arrays:
    """One scene's share of a file. It holds no handle, so it can be sent to another process."""

    path: str
    storage_options: Any
    kind: str
    index: int  # along the scene axis
    frames: list[int]
    cuts: dict[str, _Cut]
    clock: _Cut | None
    obstacles: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def fieldnames(self) -> list[str]:
        return list(self.cuts)

    def record(
        self, target: Scene, frames: Sequence[int], names: Collection[str], advance: Advance
    ) -> None:
        cuts = {name: cut for name, cut in self.cuts.items() if name in names}
        moving = [cut for cut in cuts.values() if cut.time is not None]
        with opened(files_at(self.path, self.storage_options), self.kind) as container:
            static = {c.path: self._read(container, c) for c in cuts.values() if c.time is None}
            if static:
                target.write_static(_nested(static))
            times = self.clock and self._read(container, self.clock).tolist()
            positions = np.searchsorted(self.frames, frames).tolist()
            length = _block_length(container, moving)
            for _, group in itertools.groupby(positions, lambda position: position // length):
                some = list(group)
                span = slice(some[0], some[-1] + 1)
                blocks = {cut.path: self._read(container, cut, span) for cut in moving}
                for position in some:
                    state = {path: one[position - some[0], ...] for path, one in blocks.items()}
                    time = times[position] if times and times[position] == times[position] else None
                    target.write(_nested(state), frame=self.frames[position], time=time)
                    advance(1)
            _describe(target, container, cuts, self.clock, static)

    def _read(self, container: Container, cut: _Cut, span: slice = slice(None)) -> NDArray[Any]:
        """With the time axis first."""
        array = container.members[cut.path].array
        chosen = {cut.scene: self.index, cut.time: span}
        with reading(f"{cut.path!r} of {self.path}"):
            text = _is_text(array.dtype)
            source = array.asstr() if text and self.kind == "hdf5" else array
            values = source[tuple(chosen.get(axis, slice(None)) for axis in range(array.ndim))]
            values = np.asarray(values, TEXT if text else None)
        if cut.time is None:
            return values
        return np.moveaxis(values, cut.time - (cut.scene is not None and cut.scene < cut.time), 0)


def _is_text(dtype: np.dtype[Any]) -> bool:
    described: Any = dtype.metadata or {}  # by h5py
    return dtype.kind == "T" or described.get("vlen") in (str, bytes)


def _nested(leaves: dict[str, Any]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for path, value in leaves.items():
        *groups, name = path.split("/")
        parent = root
        for group in groups:
            parent = parent.setdefault(group, {})
        if value.dtype == TEXT and value.ndim:  # Only an array of fixed width can be given dims.
            value = value.astype(f"U{np.strings.str_len(value).max(initial=1)}")
        parent[name] = value.item() if value.dtype == TEXT else value
    return root


def _block_length(container: Container, cuts: Sequence[_Cut]) -> int:
    """Frames to read at once: whole chunks, which are then decoded once, if memory allows."""
    size, chunk = 1, 1
    for cut in cuts:
        array = container.members[cut.path].array
        rest = (n for axis, n in enumerate(array.shape) if axis not in (cut.scene, cut.time))
        size += math.prod(rest) * array.dtype.itemsize
        chunk = max(chunk, array.chunks[cut.time] if array.chunks else 1)
    wanted = max(min(_FRAMES_AT_ONCE, _BLOCK_BYTES // 16 // size) // chunk, 1) * chunk
    return max(min(wanted, _BLOCK_BYTES // size), 1)


def _describe(
    target: Scene,
    container: Container,
    cuts: dict[str, _Cut],
    clock: _Cut | None,
    static: dict[str, NDArray[Any]],
) -> None:
    others = {path.replace("/", "."): attrs for path, attrs in container.attrs.items() if path}
    if clock:
        others[clock.path.replace("/", ".")] = container.members[clock.path].attrs
    extents = {path: _extent(values) for path, values in static.items()}
    for name, cut in cuts.items():
        _, dims, attrs = container.members[cut.path]
        kept: list[Any] = [
            dim for axis, dim in enumerate(dims) if axis not in (cut.scene, cut.time)
        ]
        attrs = others[name] = dict(attrs)
        given: dict[str, Any] = {}
        if kept and all(kept) and len(set(kept)) == len(kept):
            given["dims"] = kept
            if kept != [name] and (bounds := {d: extents[d] for d in kept if extents.get(d)}):
                given["bounds"] = bounds
        for key, known in (
            ("units", "units"),
            ("boundary", "boundary"),
            ("bounds", "domain_bounds"),
        ):
            if known in attrs and _is_annotation(key, attrs[known]):
                given[key] = attrs.pop(known)
        if given:
            target.annotate(name, **given)
    properties = dict(container.attrs.get("", {}))
    if set(str(properties.get("coordinates")).split()) <= container.members.keys():
        properties.pop("coordinates")  # It is xarray's list of them.
    if others := {name: attrs for name, attrs in others.items() if attrs}:
        key = "attributes"
        while key in properties:
            key += "_"
        properties[key] = others
    target.put_properties(properties)


def _is_annotation(key: str, value: Any) -> bool:
    try:
        _annotations.checked("", {key: value})
    except (ValueError, TypeError):
        return False
    return True


def _extent(values: NDArray[Any]) -> tuple[float, float] | None:
    """The bounds of the cells whose centres these are, if they are evenly spaced."""
    if values.ndim != 1 or values.dtype.kind != "f" or len(values) < 2:
        return None
    step = (float(values[-1]) - float(values[0])) / (len(values) - 1)
    if not (0 < step < math.inf and np.allclose(np.diff(values), step, rtol=1e-3, atol=0)):
        return None
    return float(values[0]) - step / 2, float(values[-1]) + step / 2


class _Axis:
    """One axis that the arrays share, found by its name or by its position and length."""

    def __init__(
        self,
        members: dict[str, Member],
        given: int | str,
        option: str,
        place: str,
        lengths: Collection[int] = (),
    ) -> None:
        self._given = given
        having = [one for one in members.values() if self._position(one) is not None]
        if not having:
            dims = {dim for one in members.values() for dim in one.dims if dim}
            hint = suggest(given, sorted(dims)) if isinstance(given, str) else ""
            raise InputError(f"No array in {place} has the {option} {given!r}.{hint}")
        # A static mesh may well be the largest array, so a list of times has the say.
        fitting = [one for one in having if one.array.ndim > 1 and self._length(one) in lengths]
        largest = max(fitting or having, key=lambda one: math.prod(one.array.shape))
        self.length = self._length(largest)
        self.name = largest.dims[self._position(largest) or 0]

    def _length(self, member: Member) -> int:
        return member.array.shape[self._position(member) or 0]

    def _position(self, member: Member) -> int | None:
        if isinstance(self._given, str):
            return member.dims.index(self._given) if self._given in member.dims else None
        count = len(member.dims)
        return self._given % count if -count <= self._given < count else None

    def find(self, member: Member) -> int | None:
        if self.name is not None and any(member.dims):
            return member.dims.index(self.name) if self.name in member.dims else None
        position = self._position(member)
        fits = position is not None and member.array.shape[position] == self.length
        return position if fits else None


def scenes_in(
    path: str,
    storage_options: Any,
    kind: str,
    time_axis: int | str | None,
    scene_axis: int | str | None,
    static: Sequence[str],
) -> list[tuple[str, Arrays]]:
    """Each scene with its name, which is "" if the arrays make only one."""
    with opened(files_at(path, storage_options), kind) as container:
        members = container.members
        require_leaves(static, [one.replace("/", ".") for one in members], path, "static")
        dims = {dim for member in members.values() for dim in member.dims}
        several = scene_axis is not None
        if not several and "n_trajectories" in container.attrs.get("", {}) and "sample" in dims:
            scene_axis, several = "sample", container.attrs[""]["n_trajectories"] > 1
        if time_axis is None:
            time_axis = next((name for name in _TIME_NAMES if name in dims), int(scene_axis == 0))
        moving = {p: one for p, one in members.items() if not covers(static, p.replace("/", "."))}
        lists = [one.array.shape for p, one in moving.items() if _last(p) in _TIME_NAMES]
        lengths = [shape[0] for shape in lists if len(shape) == 1]
        time = _Axis(moving, time_axis, "time_axis", path, lengths)
        scenes = None if scene_axis is None else _Axis(members, scene_axis, "scene_axis", path)
        whole = Arrays(path, storage_options, kind, 0, list(range(time.length)), {}, None)
        whole.notes += container.notes
        cuts = []
        for inner, member in members.items():
            cut = _Cut(inner, scenes.find(member) if scenes else None, time.find(member))
            if _last(inner) in _TIME_NAMES and member.array.shape == (time.length,):
                cut = _Cut(inner, None, 0)
            elif not any(member.dims) and member.array.ndim == 1 and scenes and cut.scene is None:
                cut = _Cut(inner, None, None)
            cuts.append(cut if inner in moving else replace(cut, time=None))
            if inner in moving and cut.time is None and member.dims and not any(member.dims):
                name = inner.replace("/", ".")
                whole.notes.append(
                    f"{name!r} is stored once, as a static leaf, without a time axis."
                )
        for cut in _without_coordinates(whole, container, cuts, time):
            _admit(whole, container, cut, time)
        if not any(cut.time is not None for cut in whole.cuts.values()):
            raise InputError(f"{path} has no array with a time axis. Name one with time_axis.")
    if scenes is None or not several:
        return [("", whole)]
    return [(f"sim_{n:06d}", replace(whole, index=n)) for n in range(scenes.length)]


def _last(path: str) -> str:
    return path.rpartition("/")[2]


def _without_coordinates(
    whole: Arrays, container: Container, cuts: list[_Cut], time: _Axis
) -> list[_Cut]:
    """Take one array as the frame numbers and one as the times, and return the others."""
    # Along `frame`, as in our own exports, an array named `t` is one of the simulation's leaves.
    names = ["frame", "time"] if time.name == "frame" else [time.name, *_TIME_NAMES]
    named = [cut for cut in cuts if _last(cut.path) in names and cut.time != cut.scene]
    numbering = None
    for cut in sorted(named, key=lambda one: (one.path.count("/"), names.index(_last(one.path)))):
        array = container.members[cut.path].array
        series = cut.time is not None and array.ndim == 1 + (cut.scene is not None)
        if not (series and array.shape[cut.time] == time.length and array.dtype.kind in "fiu"):
            continue
        values = whole._read(container, cut)
        if _last(cut.path) == "frame" and array.dtype.kind != "f":
            numbers = values.tolist()
            if not numbering and numbers == sorted(set(numbers)) and min(numbers, default=0) >= 0:
                whole.frames, numbering = numbers, cut
        elif not whole.clock and not (np.abs(values) > 2**53).any():
            whole.clock = cut
    return [cut for cut in cuts if cut not in (numbering, whole.clock)]


def _admit(whole: Arrays, container: Container, cut: _Cut, time: _Axis) -> None:
    """Take an array as a leaf."""
    array, _, attrs = container.members[cut.path]
    name = cut.path.replace("/", ".")
    if cut.time is not None and cut.time == cut.scene:
        raise InputError(f"time_axis and scene_axis are the same axis of {cut.path!r}.")
    if name in whole.cuts:
        raise InputError(
            f"{cut.path!r} and {whole.cuts[name].path!r} would both be named {name!r}."
        )
    whole.cuts[name] = cut
    if array.dtype.hasobject and not _is_text(array.dtype):
        whole.obstacles[name] = "it holds references, or sequences of varying length"
    elif cut.time is not None and array.shape[cut.time] != time.length:
        whole.obstacles[name] = f"it has {array.shape[cut.time]} steps, not {time.length}"
    if {"scale_factor", "add_offset"} & attrs.keys():
        whole.notes.append(
            f"{name!r} is packed, and is stored so. Its scale_factor and add_offset are among the "
            "properties."
        )
