"""The sums behind a run's statistics, from a pass that holds a few frames at a time."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._frames._blocks import Block, blocks
from simlog._frames._breaks import breaks_in
from simlog._frames._channel_axes import axes_of_channels_in, channel_axes, doubtful_axes
from simlog._frames._sums import Moments, merge
from simlog._model import Alignment, Description, Kind, Survey
from simlog.errors import InputTypeError

_VALUES_AT_ONCE = 1 << 16  # in float64, so that the several passes over them stay in the cache


class LeafSums(NamedTuple):
    """The moments have all of the leaf's axes, with a length of 1 unless they may hold channels."""

    leaf: Description | None = None
    values: Moments | None = None
    steps: Moments | None = None  # of the differences between frames
    channels: frozenset[int] = frozenset()  # those of the leaf's doubtful axes that hold some

    def aligned(self, alignment: Alignment) -> "LeafSums":
        order = alignment.order
        return self._replace(
            values=self.values and self.values.aligned(alignment),
            steps=self.steps and self.steps.aligned(alignment, of_differences=True),
            channels=frozenset(map(order.index, self.channels)) if order else self.channels,
        )


def merge_sums(a: LeafSums, b: LeafSums) -> LeafSums:
    values, steps = merge(a.values, b.values), merge(a.steps, b.steps)
    return LeafSums(a.leaf or b.leaf, values, steps, a.channels | b.channels)


class _Frames(NamedTuple):
    """A leaf's values in some frames."""

    values: NDArray[Any]
    missing: NDArray[np.bool] | None

    def part(self, rows: slice | NDArray[np.bool]) -> "_Frames":
        return _Frames(self.values[rows], None if self.missing is None else self.missing[rows])


def _moments(frames: _Frames, axes: Sequence[int], minus: _Frames | None = None) -> Moments | None:
    """For each component along `axes`, of the frames or of their differences from `minus`."""
    if not frames.values.size:
        return None
    shape = frames.values.shape[1:]
    kept = [size if axis in axes else 1 for axis, size in enumerate(shape)] if axes else []

    def rows(array: NDArray[Any]) -> NDArray[Any]:
        moved = np.moveaxis(array, [axis + 1 for axis in axes], range(len(axes)))
        return moved.reshape(*kept, -1)

    values, missing, earlier = rows(frames.values), frames.missing, None
    if minus is not None:
        earlier = rows(minus.values)
        if missing is not None and minus.missing is not None:
            missing = missing | minus.missing
    missing = rows(missing) if missing is not None and missing.any() else None
    is_complex = np.iscomplexobj(values) or (earlier is not None and np.iscomplexobj(earlier))
    wide = np.complex128 if is_complex else np.float64
    total, step = None, max(_VALUES_AT_ONCE // math.prod(kept), 64)
    for start in range(0, values.shape[-1], step):
        piece = np.s_[..., start : start + step]
        numbers = values[piece].astype(wide, order="C")
        if earlier is not None:
            numbers -= earlier[piece].astype(wide, order="C")
        total = merge(total, Moments.of(numbers, None if missing is None else missing[piece]))
    return total if total and np.any(total.size) else None


class _SceneSummer:
    def __init__(self, survey: Survey, strict: bool) -> None:
        self.sums: dict[str, LeafSums] = {}
        self._survey, self._strict = survey, strict

    def _add(self, name: str, sums: LeafSums) -> None:
        self.sums[name] = merge_sums(self.sums.get(name, LeafSums()), sums)

    def _numbers(self, block: Block, name: str) -> _Frames | None:
        """None for a leaf that holds no numbers."""
        form = block.forms[name]
        if form.holds_numbers and not form.is_random_key:
            values = block.arrays[name]
            if name not in self.sums or self.sums[name].leaf is None:
                self._add(name, LeafSums(self._survey.describe(name)))
            return _Frames(values, self._survey.missing_cells(name, block.frames, values))
        if self._strict and form.kind is not Kind.NONE:
            raise InputTypeError(
                f"The leaf {name!r} of {self._survey.source.path} does not hold numbers, so it has "
                "no statistics."
            )
        self._add(name, LeafSums())
        return None

    def _component_axes(self, block: Block, name: str) -> list[int]:
        leaf, shape = self.sums[name].leaf, block.forms[name].shape
        if leaf is None or len(leaf.shape) != len(shape):  # Such frames are pooled with the rest.
            return []
        return sorted([*channel_axes(leaf), *doubtful_axes(leaf)])

    def series(self, frames: NDArray[np.int64], names: list[str]) -> None:
        """Of leaves that were all written in these frames."""
        follows = np.ones(len(frames), bool)  # whether a frame has a difference to the one before
        follows[breaks_in(self._survey, frames)] = False
        previous: dict[str, _Frames] = {}
        telling: dict[str, _Frames] = {}  # the last with values, as first frames are often blank
        for block in blocks(self._survey.source, frames, names):
            before, previous, inside = previous, {}, follows[block.positions][1:]
            rows = slice(None) if inside.all() else inside
            for name in block.forms:
                if (now := self._numbers(block, name)) is None:
                    continue
                axes = self._component_axes(block, name)
                first, later, earlier = map(now.part, np.s_[:1, 1:, :-1])
                last = before.get(name) if follows[block.start] else None
                if last and last.values.shape == first.values.shape:
                    self._add(name, LeafSums(steps=_moments(first, axes, last)))
                steps = _moments(later.part(rows), axes, earlier.part(rows))
                self._add(name, LeafSums(None, _moments(now, axes), steps))
                previous[name] = now.part(slice(-1, None))
                gaps = now.missing if now.missing is not None else np.zeros(len(now.values), bool)
                for row in np.flatnonzero(~gaps.all(tuple(range(1, gaps.ndim))))[-1:]:
                    telling[name] = now.part(slice(row, row + 1))
        for name, last in telling.items():
            self._note_channels(name, last)

    def static(self, frames: Sequence[int], names: list[str]) -> None:
        """Static leaves count as part of every frame, but are read once."""
        for name in names:
            (block,) = blocks(self._survey.source, frames[:1], [name])
            if (only := self._numbers(block, name)) is None:
                continue
            axes = self._component_axes(block, name)
            if once := _moments(only, axes):
                still = _moments(only, axes, only) if len(frames) > 1 else None
                steps = still and still.repeated(len(frames) - 1)
                self._add(name, LeafSums(None, once.repeated(len(frames)), steps))
                self._note_channels(name, only)

    def _note_channels(self, name: str, frames: _Frames) -> None:
        leaf, frame = self.sums[name].leaf, frames.values[0, ...]
        if leaf and leaf.shape == frame.shape:
            frame = np.ma.array(frame, mask=False if frames.missing is None else frames.missing[0])
            self._add(name, LeafSums(channels=frozenset(axes_of_channels_in(frame, leaf))))


def sums_of_run(survey: Survey, names: Sequence[str] | None) -> dict[str, LeafSums]:
    """Of those of `names` that the run has."""
    frames = survey.source.frames().tolist()
    if not frames:
        return {}
    if names is None:
        services = survey.said.services.items()
        marks = {name for name, one in services if one.purpose in ("mask", "detail")}
        stored = {name: name for name in survey.leaves if name not in marks}
    else:
        known = (name for name in names if survey.has_leaf(name) or survey.said.main_leaf(name))
        stored = {name: survey.leaf_for(name) for name in known}
    chosen = set(stored.values())
    static = [name for name in survey.static.leaves if name in chosen]
    # Which cells of a static leaf are missing may change from frame to frame.
    masked = [name for name in static if survey.can_miss(name)]
    summer = _SceneSummer(survey, strict=names is not None)
    with np.errstate(all="ignore"):
        for series in survey.series:
            if wanted := [name for name in series.names if name in chosen]:
                summer.series(series.frames, wanted)
        if masked:
            summer.series(survey.source.frames(), masked)
        summer.static(frames, [name for name in static if name not in masked])
    return {name: summer.sums[leaf] for name, leaf in stored.items() if leaf in summer.sums}
