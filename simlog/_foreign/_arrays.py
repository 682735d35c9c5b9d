"""The arrays of an HDF5 file or a Zarr store as a source, cut into frames along their time axis."""

import contextlib
import functools
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._foreign._containers import Container, opened, reading
from simlog._model import (
    STATIC,
    Apart,
    Delivery,
    Form,
    Frames,
    Item,
    Kind,
    Layout,
    Source,
    View,
    Wanted,
    capture,
    checked_annotation,
    encode,
    layout_of,
    take,
    view_of,
)
from simlog._storage import storage_at
from simlog.errors import SimlogError

_TEXT = np.dtypes.StringDType()
_BLOCK_BYTES = 256 << 20
_FRAMES_AT_ONCE = 256
# The attribute that each annotation comes from.
_ANNOTATIONS = {"units": "units", "boundary": "boundary", "bounds": "domain_bounds"}


@dataclass(frozen=True)
class Cut:
    """Which axes of an array count scenes and frames."""

    path: str
    scene: int | None
    time: int | None
    form: Form  # of one frame
    chunk: int  # how many frames are stored together

    @classmethod
    def of(cls, path: str, array: Any, scene: int | None, time: int | None) -> "Cut":
        shape = tuple(n for axis, n in enumerate(array.shape) if axis not in (scene, time))
        chunk = array.chunks[time] if array.chunks and time is not None else 1
        return cls(path, scene, time, Form(Kind.ARRAY, array.dtype, shape), chunk)


@dataclass
class Arrays(Source):
    """One scene's share of a file. Unless it is held, it can be sent to another process."""

    path: str
    options: Any
    kind: str
    numbers: list[int]  # of the frames
    index: int = 0  # along the scene axis
    cuts: dict[str, Cut] = field(default_factory=dict)  # by leaf
    clock: Cut | None = None
    obstacles: dict[str, str] = field(default_factory=dict)  # why some of `cuts` cannot be read
    notes: list[str] = field(default_factory=list)
    _held: Container | None = None

    def only(self, names: Collection[str]) -> "Arrays":
        """Without the other leaves, and without what describes them."""
        return replace(self, cuts={name: cut for name, cut in self.cuts.items() if name in names})

    def _opened(self) -> contextlib.AbstractContextManager[Container]:
        if self._held is not None:
            return contextlib.nullcontext(self._held)
        return opened(storage_at(self.path, self.options), self.kind)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        before = self._held
        try:
            with self._opened() as self._held:
                yield
        finally:
            self._held = before

    def values(self, container: Container, cut: Cut, span: slice = slice(None)) -> NDArray[Any]:
        """With the time axis first."""
        array = container.members[cut.path].array
        chosen = {cut.scene: self.index, cut.time: span}
        with reading(f"{cut.path!r} of {self.path}"):
            text = is_text(array.dtype)
            source = array.asstr() if text and self.kind == "hdf5" else array
            values = source[tuple(chosen.get(axis, slice(None)) for axis in range(array.ndim))]
            values = np.asarray(values, _TEXT if text else None)
        if cut.time is None:
            return values
        return np.moveaxis(values, cut.time - (cut.scene is not None and cut.scene < cut.time), 0)

    @functools.cached_property
    def _numbers(self) -> NDArray[np.int64]:
        return np.array(self.numbers, np.int64)

    def frames(self) -> NDArray[np.int64]:
        return self._numbers

    def _positions(self, frames: Frames) -> list[int]:
        positions = np.searchsorted(self._numbers, frames).tolist()
        for frame, position in zip(frames, positions, strict=True):
            if frame != STATIC and self.numbers[position : position + 1] != [frame]:
                raise self.missing_frame(frame)
        return positions

    def times(self, frames: Frames | None = None) -> NDArray[np.float64]:
        times = np.full(len(self.numbers), np.nan)
        if self.clock is not None:
            with self._opened() as container:
                times[:] = self.values(container, self.clock)
        return times if frames is None else times[self._positions(frames)]

    def properties(self) -> dict[str, Any]:
        return self._described[0]

    def declared(self) -> dict[str, dict[str, Any]]:
        return self._described[1]

    @functools.cached_property
    def _described(self) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        with self._opened() as container:
            extents = {
                cut.path: _extent(self.values(container, cut))
                for cut in self._leaves(static=True).values()
                if len(cut.form.shape) == 1
            }
            cuts = {name: cut for name, cut in self.cuts.items() if name not in self.obstacles}
            return _describe(container, cuts, self.clock, extents)

    def revision(self) -> object:
        return self.index, self.cuts, storage_at(self.path, self.options).walk()

    def _leaves(self, *, static: bool) -> dict[str, Cut]:
        cuts = ((name, cut) for name, cut in self.cuts.items() if name not in self.obstacles)
        return {name: cut for name, cut in cuts if (cut.time is None) == static}

    @functools.cached_property
    def _layouts(self) -> list[tuple[Layout, ...]]:
        """Of a frame, which keeps its time even if it has no leaves, and of the static leaves."""
        moving, static = (self._leaves(static=static).values() for static in (False, True))
        return [(_layout(moving),), (_layout(static),) if static else ()]

    def views(self) -> list[tuple[View, NDArray[np.int64]]]:
        return [(view_of(*self._layouts), self._numbers)] if self.numbers else []

    def view(self, frame: int) -> View:
        self._positions([frame])
        moving, static = self._layouts
        return view_of(() if frame == STATIC else moving, static)

    def _cut(self, frame: int, name: str) -> Cut:
        if name not in (view := self.view(frame)).leaves:
            raise self.missing_leaf(frame, view, name)
        return self.cuts[name]

    def describe(
        self, frames: Frames, names: Sequence[str], *, sizes: bool = False
    ) -> list[list[Form]]:
        self._positions(frames)
        columns = []
        for name in names if len(frames) else ():
            form = self._cut(min(frames), name).form
            if is_text(form.dtype):  # Only its values tell how long it is.
                found = self.read(frames, [Wanted(name)])
                columns.append([found[name, n].form for n in range(len(frames))])
            else:
                columns.append([form] * len(frames))
        return [[column[n] for column in columns] for n in range(len(frames))]

    def read(self, frames: Frames, wanted: Sequence[Wanted], rows: Frames | None = None) -> Apart:
        delivery, positions = Delivery(len(frames), rows), self._positions(frames)
        length = self.frames_at_once([one.name for one in wanted])
        with self._opened() as container:
            for _, group in itertools.groupby(enumerate(positions), lambda pair: pair[1] // length):
                some = dict(group)
                first, last = min(some.values()), max(some.values())
                for one in wanted:
                    cut = self._cut(min(frames[n] for n in some), one.name)
                    block = self.values(container, cut, slice(first, last + 1))
                    for n, position in some.items():
                        values = block if cut.time is None else block[position - first, ...]
                        _deliver(delivery, one, n, values)
        return delivery.apart

    def frames_at_once(self, names: Collection[str] | None) -> int:
        """Whole chunks, which are then decoded once, if memory allows."""
        moving = self._leaves(static=False)
        cuts = [cut for name, cut in moving.items() if names is None or name in names]
        size = 1 + sum(cut.form.nbytes for cut in cuts)
        chunk = max((cut.chunk for cut in cuts), default=1)
        wanted = max(min(_FRAMES_AT_ONCE, _BLOCK_BYTES // 16 // size) // chunk, 1) * chunk
        return max(min(wanted, _BLOCK_BYTES // size), 1)


def is_text(dtype: np.dtype[Any]) -> bool:
    described: Any = dtype.metadata or {}  # by h5py
    return dtype.kind == "T" or described.get("vlen") in (str, bytes)


def _deliver(delivery: Delivery, wanted: Wanted, position: int, values: NDArray[Any]) -> None:
    if values.dtype == _TEXT and values.ndim:  # Only an array of fixed width can be given dims.
        values = values.astype(f"U{np.strings.str_len(values).max(initial=1)}")
    kind, array = encode(values.item() if values.dtype == _TEXT else values)
    form = Form(kind, array.dtype, array.shape)
    delivery.put(wanted, position, form, lambda out, picks: np.copyto(out, take(array, picks)))


def _layout(cuts: Collection[Cut]) -> Layout:
    """The groups become dicts."""
    root: dict[str, Any] = {}
    for cut in cuts:
        *groups, name = cut.path.split("/")
        parent = root
        for group in groups:
            parent = parent.setdefault(group, {})
        shape, dtype = (0,) * len(cut.form.shape), cut.form.dtype
        text = is_text(dtype)
        parent[name] = "" if text and not shape else np.empty(shape, "U1" if text else dtype)
    items = map(Item._make, capture(root).items)
    # The width of text differs from frame to frame.
    return layout_of(tuple(one._replace(dtype=None) if one.dtype == "U1" else one for one in items))


def _describe(
    container: Container,
    cuts: dict[str, Cut],
    clock: Cut | None,
    extents: dict[str, tuple[float, float] | None],
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The attributes as properties and annotations."""
    others = {path.replace("/", "."): attrs for path, attrs in container.attrs.items() if path}
    if clock:
        others[clock.path.replace("/", ".")] = container.members[clock.path].attrs
    annotations = {}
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
        for key, known in _ANNOTATIONS.items():
            if known in attrs:
                with contextlib.suppress(SimlogError):  # Then it stays among the properties.
                    checked_annotation(name, {key: attrs[known]})
                    given[key] = attrs.pop(known)
        if given:
            annotations[name] = checked_annotation(name, given)
    properties = dict(container.attrs.get("", {}))
    if set(str(properties.get("coordinates")).split()) <= container.members.keys():
        properties.pop("coordinates")  # It is xarray's list of them.
    if others := {name: attrs for name, attrs in others.items() if attrs}:
        key = "attributes"
        while key in properties:
            key += "_"
        properties[key] = others
    return properties, annotations


def _extent(values: NDArray[Any]) -> tuple[float, float] | None:
    """The bounds of the cells whose centres these are, if they are evenly spaced."""
    if values.ndim != 1 or values.dtype.kind != "f" or len(values) < 2:
        return None
    step = (float(values[-1]) - float(values[0])) / (len(values) - 1)
    if not (0 < step < math.inf and np.allclose(np.diff(values), step, rtol=1e-3, atol=0)):
        return None
    return float(values[0]) - step / 2, float(values[-1]) + step / 2
