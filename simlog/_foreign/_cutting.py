"""Which axes of a file's arrays count frames and scenes, and which arrays are no leaves."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from simlog._foreign._arrays import Arrays, Cut, is_text
from simlog._foreign._containers import Container, Member, opened
from simlog._model import covers, require_leaves
from simlog._storage import Storage
from simlog.errors import InputError, suggest

_TIME_NAMES = ("frame", "time", "t", "times", "t-coordinate")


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


def arrays_in(
    storage: Storage,
    kind: str,
    time_axis: int | str | None,
    scene_axis: int | str | None,
    static: Sequence[str],
) -> list[tuple[str, Arrays]]:
    """Each scene with its name, which is "" if the arrays make only one."""
    path = storage.path
    with opened(storage, kind) as container:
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
        whole = Arrays(path, storage.options, kind, list(range(time.length)))
        whole.notes += container.notes
        cuts = []
        for inner, member in members.items():
            scene, step = scenes.find(member) if scenes else None, time.find(member)
            if _last(inner) in _TIME_NAMES and member.array.shape == (time.length,):
                scene, step = None, 0
            elif not any(member.dims) and member.array.ndim == 1 and scenes and scene is None:
                step = None
            cuts.append(Cut.of(inner, member.array, scene, step if inner in moving else None))
            if inner in moving and step is None and member.dims and not any(member.dims):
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
    whole: Arrays, container: Container, cuts: list[Cut], time: _Axis
) -> list[Cut]:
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
        values = whole.values(container, cut)
        if _last(cut.path) == "frame" and array.dtype.kind != "f":
            numbers = values.tolist()
            if not numbering and numbers == sorted(set(numbers)) and min(numbers, default=0) >= 0:
                whole.numbers, numbering = numbers, cut
        elif not whole.clock and not (np.abs(values) > 2**53).any():
            whole.clock = cut
    return [cut for cut in cuts if cut not in (numbering, whole.clock)]


def _admit(whole: Arrays, container: Container, cut: Cut, time: _Axis) -> None:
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
    if array.dtype.hasobject and not is_text(array.dtype):
        whole.obstacles[name] = "it holds references, or sequences of varying length"
    elif cut.time is not None and array.shape[cut.time] != time.length:
        whole.obstacles[name] = f"it has {array.shape[cut.time]} steps, not {time.length}"
    if {"scale_factor", "add_offset"} & attrs.keys():
        whole.notes.append(
            f"{name!r} is packed, and is stored so. Its scale_factor and add_offset are among the "
            "properties."
        )
