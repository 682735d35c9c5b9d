"""What the meaning of its leaves makes of a scene's tolerance, write by write.

Leaves that place or mask others stay exact, and missing cells count in no range.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simlog._codec import can_lose, finite_range
from simlog._format.journal import PACKED_BELOW, Store
from simlog._model import (
    EXACT,
    STATIC,
    Coding,
    Declared,
    Form,
    Layout,
    Limit,
    Loss,
    Mask,
    Node,
    Relative,
    RunAnnotations,
    Shape,
    Snapshot,
    Tolerance,
    annotations_in,
    interpret,
    limit_for,
    shared_axes,
    spread_over,
    take,
)
from simlog.errors import CorruptSceneError, InputError

Boxes: TypeAlias = Sequence[tuple[Shape, NDArray[Any]]]  # parts of a leaf, each with its start
Range: TypeAlias = tuple[float, float] | None  # None without finite values

_MOST_LAYOUTS = 8
# Frames are often written before `annotate` says what these are, and then it would be too late.
_POINTS = {"points", "nodes", "vertices", "coordinates", "coords"}
_DEGREES = {"lon", "lat", "longitude", "latitude"}


class LossRule(NamedTuple):
    """How one leaf's loss follows from its values, which may lie on several ranks."""

    limit: Limit
    masks: tuple[tuple[Mask, tuple[int, ...]], ...] = ()  # each with the leaf's axes that it has
    fill_values: tuple[float, ...] = ()

    @property
    def needs_range(self) -> bool:
        return isinstance(self.limit, Relative) or bool(self.masks or self.fill_values)

    def ranges(self, boxes: Boxes, boxes_of: Callable[[str], Boxes]) -> list[Range] | None:
        """Of the cells in each box that are not missing. None if a mask is not at hand."""
        found = []
        for start, array in boxes:
            if not array.size:
                continue
            for mask, axes in self.masks:
                marks = _cut(boxes_of(mask.leaf), start, array.shape, axes)
                if marks is None:
                    return None
                is_missing = spread_over((marks != 0) != mask.marks_valid, axes, array.ndim)
                array = np.where(is_missing, np.nan, array)
            for fill in self.fill_values:
                with np.errstate(over="ignore"):
                    array = np.where(array == fill, np.nan, array)
            found.append(finite_range(array))
        return found

    def loss(self, ranges: Iterable[Range]) -> Loss:
        """From the ranges of all the leaf's boxes, if it needs them."""
        if not self.needs_range:
            return Loss.of(self.limit, None)
        if not (ends := [end for pair in ranges if pair for end in pair]):
            return EXACT
        least, greatest = min(ends), max(ends)
        bound = Loss.of(self.limit, (least, greatest)).bound
        # A fill value survives, and no other value becomes it, only well outside the range.
        margin = bound + 1e-6 * max(-least, greatest)
        if any(least - margin <= fill <= greatest + margin for fill in self.fill_values):
            return EXACT
        return Loss(bound, least, greatest)


def _cut(boxes: Boxes, start: Shape, shape: Shape, axes: Sequence[int]) -> NDArray[Any] | None:
    """What a mask holds for one box of a leaf, if one of its own boxes has all of that."""
    for corner, marks in boxes:
        lows = [start[axis] - at for axis, at in zip(axes, corner, strict=True)]
        sizes = tuple(shape[axis] for axis in axes)
        part = take(marks, [range(low, low + size) for low, size in zip(lows, sizes, strict=True)])
        if min(lows, default=0) >= 0 and part.shape == sizes:
            return part
    return None


class _Meaning(NamedTuple):
    said: RunAnnotations
    exact: dict[str, Loss]
    incomplete: list[Node]  # the lossy leaves that may have missing cells


class Tolerances:
    """For the scene's writer, which holds the store's lock around each call."""

    def __init__(self, store: Store, declared: Callable[[], Declared]) -> None:
        self._store, self._declared = store, declared
        self._known: dict[Layout, _Meaning] = {}

    def forget(self) -> None:
        """Call it when the annotations or the tolerance have changed."""
        self._known = {}

    def steady_coding(self, coding: Coding, layout: Layout) -> Coding | None:
        """For all writes with this layout. None if each has its own."""
        if coding.tolerance is None:
            return coding
        meaning = self._meaning(coding.tolerance, layout)
        return None if meaning.incomplete else coding._replace(losses=meaning.exact)

    def coding(self, coding: Coding, snapshot: Snapshot, frame: int) -> Coding:
        """For one write."""
        if (steady := self.steady_coding(coding, snapshot.layout)) is not None:
            return steady
        meaning, kept = self._meaning(coding.tolerance, snapshot.layout), snapshot.kept or {}
        own = {leaf.name: snapshot.arrays[leaf.index] for leaf in snapshot.layout.leaves}

        def boxes_of(mask: str) -> Boxes:
            if mask not in own:
                own[mask] = self._store.leaves(self._shown(frame), [mask])[mask].array
            return [] if mask in kept else [((0,) * own[mask].ndim, own[mask])]

        losses = dict(meaning.exact)
        for leaf in meaning.incomplete:
            if leaf.name not in kept and own[leaf.name].nbytes >= PACKED_BELOW:
                rule = self.rule(coding.tolerance, snapshot, frame, leaf)
                try:
                    losses[leaf.name] = rule.loss(rule.ranges(boxes_of(leaf.name), boxes_of) or ())
                except CorruptSceneError:  # A damaged mask must not stop the run.
                    losses[leaf.name] = EXACT
        return coding._replace(losses=losses)

    def rule(self, tolerance: Tolerance, snapshot: Snapshot, frame: int, leaf: Node) -> LossRule:
        """A leaf whose mask is not known yet, or does not fit it, is stored exactly."""
        if tolerance is None or leaf.shared or not can_lose(leaf.dtype):
            return LossRule(0.0)
        meaning = self._meaning(tolerance, snapshot.layout)
        if leaf.name in meaning.exact:
            return LossRule(0.0)
        said, shape = meaning.said.of(leaf.name), snapshot.arrays[leaf.index].shape
        masks = []
        for mask in said.missing.masks:
            try:
                form = self._form_of(mask.leaf, snapshot, frame)
                if form is None or form.dtype.kind not in "biu":
                    return LossRule(0.0)
                axes = tuple(range(len(shape)))
                if mask.marks_valid or form.shape != shape:
                    placed = dict.fromkeys(said.coordinates)
                    served = interpret(leaf.name, shape, said, placed=placed)
                    dims = meaning.said.of(mask.leaf, form.about).dims
                    axes = shared_axes(served, mask.leaf, form.shape, dims)
            except (InputError, CorruptSceneError):
                return LossRule(0.0)
            masks.append((mask, axes))
        return LossRule(limit_for(tolerance, leaf.name), tuple(masks), said.missing.fill_values)

    def _shown(self, frame: int) -> int:
        """Where the leaves lie that a write to this frame will stand beside."""
        return frame if self._store.catalog.resolve(frame) else STATIC

    def _form_of(self, name: str, snapshot: Snapshot, frame: int) -> Form | None:
        for leaf in snapshot.layout.leaves:
            if leaf.name == name:
                return Form(leaf.kind, leaf.dtype, snapshot.arrays[leaf.index].shape, leaf.about)
        frame = self._shown(frame)
        if name not in self._store.view(frame).leaves:
            return None
        return self._store.describe([frame], [name])[0][0]

    def _meaning(self, tolerance: Tolerance, layout: Layout) -> _Meaning:
        if layout not in self._known:
            said = annotations_in(layout, self._declared())
            exact, incomplete = {}, []
            spared = _spared(said, layout, tolerance)
            for leaf in layout.leaves:
                if leaf.name in spared:
                    exact[leaf.name] = EXACT
                elif can_lose(leaf.dtype) and leaf.ndim and limit_for(tolerance, leaf.name):
                    missing = said.of(leaf.name).missing
                    if missing.masks or missing.fill_values:
                        incomplete.append(leaf)
            if len(self._known) >= _MOST_LAYOUTS:
                self._known = {}
            self._known[layout] = _Meaning(said, exact, incomplete)
        return self._known[layout]


def _spared(said: RunAnnotations, layout: Layout, tolerance: Tolerance) -> set[str]:
    """The leaves that serve others, unless the tolerance names them themselves."""
    has_cells = any(leaf.ndim == 2 and leaf.dtype.kind in "iu" for leaf in layout.leaves)
    words = _DEGREES | _POINTS if has_cells else _DEGREES
    likely = {leaf.name for leaf in layout.leaves if leaf.name.rpartition(".")[2].lower() in words}
    named = tolerance if isinstance(tolerance, Mapping) else ()
    return (likely | said.services.keys()) - {said.main_leaf(name) or name for name in named}
