"""One trajectory in other programs' files, as a source."""

import bisect
import copy
import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._foreign._leaf_readers import Excerpt, LeafReader
from simlog._foreign.containers import NEVER_WRITTEN, TEXT, File, leaf_name
from simlog._model import (
    STATIC,
    Apart,
    Delivery,
    Form,
    Frames,
    Item,
    Layout,
    Shape,
    Source,
    Stored,
    TimeUnits,
    View,
    Wanted,
    capture,
    encode,
    fits,
    layout_of,
    take,
    view_of,
)
from simlog._storage import Storage

_BLOCK_BYTES = 256 << 20


class FrameSpan(NamedTuple):
    """Successive frames that come from the same arrays."""

    length: int
    parts: dict[str, LeafReader]  # by leaf


# Successive frames, by their positions in a run, and leaves whose first step is the first of them.
Stretch = tuple[range, dict[str, LeafReader]]


def spans_of(count: int, stretches: Sequence[Stretch]) -> list[FrameSpan]:
    """The frames of a run, cut wherever its leaves change."""
    if not count:
        return [FrameSpan(0, {name: one for _, parts in stretches for name, one in parts.items()})]
    ends = (min(end, count) for frames, _ in stretches for end in (frames.start, frames.stop))
    edges = sorted({0, count, *ends})
    spans = [FrameSpan(stop - start, {}) for start, stop in itertools.pairwise(edges)]
    for frames, parts in stretches:
        first, stop = (
            bisect.bisect_left(edges, min(n, count)) for n in (frames.start, frames.stop)
        )
        for span, edge in zip(spans[first:stop], edges[first:stop], strict=True):
            step = edge - frames.start
            span.parts.update(
                {name: Excerpt(one, step) if step else one for name, one in parts.items()}
            )
    return spans


@dataclass(eq=False)
class ForeignSource(Source):
    """The trajectories of a file share most of what is here, so none of it is ever changed."""

    path: str
    format: str
    files: list[File]
    numbers: Sequence[int]  # of the frames
    clock: NDArray[np.float64] | None
    spans: list[FrameSpan]
    static: dict[str, LeafReader]
    paths: dict[str, str]  # of the leaves, with a slash after each container
    described: dict[str, Any]  # the properties
    annotations: dict[str, dict[str, Any]]
    obstacles: dict[str, str] = field(default_factory=dict)  # by name, why arrays are no leaves
    notes: list[str] = field(default_factory=list)
    index: int = 0  # along the scene axis
    label: str = ""  # what tells it from the file's other trajectories, if it may have some
    clock_units: TimeUnits | None = None
    unfinished: tuple[str, ...] = ()  # the leaves that were never written in the last frames

    def __post_init__(self) -> None:
        self.requests = self.files[0].requests
        self._starts = [0, *itertools.accumulate(one.length for one in self.spans)]

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_views"}

    def canonical(self) -> str:
        return f"{self.files[0].canonical()}#{self.label}+{len(self.files)}"

    def storages(self) -> list[Storage]:
        return [file.storage for file in self.files if file.storage is not None]

    def linked_paths(self) -> list[str]:
        return [path for file in self.files for path in file.elsewhere]

    def only(self, names: Collection[str]) -> "ForeignSource":
        """Without the other leaves, and without what describes them."""

        def kept(named: dict[str, Any]) -> dict[str, Any]:
            return {name: one for name, one in named.items() if name in names}

        spans = [FrameSpan(length, kept(parts)) for length, parts in self.spans]
        static, annotations = kept(self.static), kept(self.annotations)
        return replace(self, spans=spans, static=static, annotations=annotations)

    def frames(self) -> NDArray[np.int64]:
        if isinstance(self.numbers, range):
            return np.arange(len(self.numbers), dtype=np.int64)
        return np.array(self.numbers, np.int64)

    def _position(self, frame: int) -> int:
        position = bisect.bisect_left(self.numbers, frame)
        if position == len(self.numbers) or self.numbers[position] != frame:
            raise self.missing_frame(frame)
        return position

    def _span_of(self, frame: int) -> int:
        if frame == STATIC:
            return -1
        return bisect.bisect_right(self._starts, self._position(frame)) - 1

    def times(self, frames: Frames | None = None) -> NDArray[np.float64]:
        positions = range(len(self.numbers)) if frames is None else map(self._position, frames)
        chosen = np.fromiter(positions, np.intp)
        return np.full(len(chosen), np.nan) if self.clock is None else self.clock[chosen]

    def time_units(self) -> TimeUnits | None:
        return self.clock_units

    def properties(self) -> dict[str, Any]:
        return copy.deepcopy(self.described)

    def declared(self) -> dict[str, dict[str, Any]]:
        return copy.deepcopy(self.annotations)

    def revision(self) -> object:
        return self.label, self.annotations, [file.revision() for file in self.files]

    @functools.cached_property
    def _views(self) -> list[View]:
        """The view of each span, even of one without leaves, and last that of the static leaves."""

        def layout(parts: dict[str, LeafReader]) -> Layout:
            forms = ((self.paths[name], part.form) for name, part in parts.items())
            return _layout(tuple((path, len(form.shape), form.dtype) for path, form in forms))

        static = (layout(self.static),) if self.static else ()
        moving = [(layout(one.parts),) for one in self.spans]
        return [view_of(frame, static) for frame in [*moving, ()]]

    def views(self) -> list[tuple[View, NDArray[np.int64]]]:
        shown: dict[View, list[NDArray[np.int64]]] = {}
        for view, frames in zip(
            self._views, np.split(self.frames(), self._starts[1:]), strict=True
        ):
            if len(frames):
                shown.setdefault(view, []).append(frames)
        return [(view, np.concatenate(frames)) for view, frames in shown.items()]

    def view(self, frame: int) -> View:
        return self._views[self._span_of(frame)]

    def _part(self, span: int, frame: int, name: str) -> LeafReader:
        part = self.static.get(name)
        if part is None and span >= 0:
            part = self.spans[span].parts.get(name)
        if part is None:
            error = self.missing_leaf(frame, self._views[span], name)
            if name in self.obstacles:
                raise type(error)(f"Cannot read {name!r} of {self.path}: {self.obstacles[name]}.")
            if name in self.unfinished:
                raise type(error)(
                    f"{self.path} has no leaf {name!r} at frame {frame}: {NEVER_WRITTEN}."
                )
            raise error
        return part

    def describe(
        self, frames: Frames, names: Sequence[str], *, sizes: bool = False
    ) -> list[list[Form]]:
        def form(span: int, frame: int, name: str) -> Form:
            form = self._part(span, frame, name).form
            if form.dtype == TEXT:  # Only its values tell how long it is.
                return self.leaves(frame, [name])[name].form
            return form._replace(stored_bytes=form.nbytes) if sizes else form

        spans = zip(map(self._span_of, frames), frames, strict=True)
        return [[form(span, frame, name) for name in names] for span, frame in spans]

    def tile(self, frame: int, name: str) -> Shape | None:
        return self._part(self._span_of(frame), frame, name).tile

    def _runs(self, frames: Sequence[int], rows: Sequence[int]) -> Iterator[tuple[int, int, range]]:
        """Group the frames of a read that lie evenly in one span and go to successive rows.

        Gives each group's position in the read, its span (-1 if static) and its steps in that.
        """
        start, count = 0, len(frames)
        steps = [STATIC if frame == STATIC else self._position(frame) for frame in frames]
        while start < count:
            span, stop, gap = bisect.bisect_right(self._starts, steps[start]) - 1, start + 1, 1
            if stop < count and span >= 0:
                gap, end = max(steps[stop] - steps[start], 1), self._starts[span + 1]
                while (
                    stop < count
                    and steps[stop - 1] + gap == steps[stop] < end
                    and rows[stop - 1] + 1 == rows[stop]
                ):
                    stop += 1
            first = steps[start] - self._starts[span] if span >= 0 else 0
            yield start, span, range(first, first + (stop - start) * gap, gap)
            start = stop

    def read(self, frames: Frames, wanted: Sequence[Wanted], rows: Frames | None = None) -> Apart:
        delivery, numbers = Delivery(len(frames), rows), _integers(frames)
        places = _integers(delivery.rows)
        for first, span, steps in self._runs(numbers, places):
            for one in wanted:
                name, out, region = one
                part = self._part(span, numbers[first], name)
                form = part.form
                if form.dtype == TEXT:
                    for position, text in enumerate(part.values(self.index, steps), first):
                        _deliver_text(delivery, one, position, np.asarray(text, TEXT))
                    continue
                if region is not None and not region.suits(form):
                    for position in range(first, first + len(steps)):
                        delivery.put(one, position, form, lambda out, picks: None)
                    continue
                picks = tuple(map(range, form.shape)) if region is None else region.picks
                shape = form.shape if region is None else region.sizes
                if out is not None and fits(out, form, shape):
                    block = out[places[first] : places[first] + len(steps)]
                else:
                    block = np.empty((len(steps), *shape), form.dtype)
                    for position in range(len(steps)):
                        array = block[position, ...]
                        delivery.apart[name, first + position] = Stored(form, array, array)
                if block.size:
                    part.fill(self.index, steps, picks, block)
        return delivery.apart

    def frames_at_once(self, names: Collection[str]) -> int:
        """As many frames as a chunk holds, if memory allows."""
        parts = [part for name, part in self.spans[0].parts.items() if name in names]
        chunk = max((part.chunk for part in parts), default=1)
        size = 1 + sum(part.form.nbytes for part in parts)
        return max(min(chunk, _BLOCK_BYTES // size), 1) if len(set(self._views[:-1])) == 1 else 1


def _integers(values: Frames) -> Sequence[int]:
    return values.tolist() if isinstance(values, np.ndarray) else values


def _deliver_text(delivery: Delivery, wanted: Wanted, position: int, values: NDArray[Any]) -> None:
    if values.ndim:  # Only an array of fixed width can be given dims.
        values = values.astype(f"U{np.strings.str_len(values).max(initial=1)}")
    kind, array = encode(values if values.ndim else values.item())
    form = Form(kind, array.dtype, array.shape)
    delivery.put(wanted, position, form, lambda out, picks: np.copyto(out, take(array, picks)))


@functools.lru_cache(maxsize=64)
def _layout(leaves: tuple[tuple[str, int, np.dtype[Any]], ...]) -> Layout:
    """The nesting of leaves, each given by its path, rank and dtype. Groups become dicts."""
    root: dict[str, Any] = {}
    for path, axes, dtype in leaves:
        *groups, name = map(leaf_name, path.split("/"))
        parent = root
        for group in groups:
            parent = parent.setdefault(group, {})
        is_text = dtype == TEXT
        parent[name] = (
            "" if is_text and not axes else np.empty([0] * axes, "U1" if is_text else dtype)
        )
    items = map(Item._make, capture(root).items)
    # The width of text differs from frame to frame.
    return layout_of(tuple(one._replace(dtype=None) if one.dtype == "U1" else one for one in items))
