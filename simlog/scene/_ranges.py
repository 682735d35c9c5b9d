"""The range of a leaf in each frame: what the store has kept, or else what the values give."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._frames import Block, blocks
from simlog._model import (
    Extremes,
    Form,
    Kind,
    Region,
    Source,
    Survey,
    Wanted,
    exact_dtype,
    extremes,
    extremes_of_rows,
    ordinary,
    slabs,
    type_name,
)
from simlog.errors import InputTypeError
from simlog.scene._choosing import Numbers, first_with, positions_of
from simlog.scene._reading import by_form, tile_of

_SMALL = 4096  # Below this many bytes no store keeps a range, so asking for it would be a waste.
_BYTES_AT_ONCE = 1 << 20
_FRAMES_AT_ONCE = 1024


@dataclasses.dataclass(frozen=True, eq=False)
class Ranges:
    """What `Scene.ranges` found: arrays over the frames, or for a batch over frames and scenes.

    Attributes:
        frames: The frame numbers.
        min: The least finite value; NaN where a frame has none. It is float64 for floats, and
            int64 or uint64 for integers. Where no dtype holds all exactly, it has Python's numbers.
        max: The greatest finite value, likewise.
        nonfinite: How many values are NaN or infinite. Missing cells count nowhere.
    """

    frames: NDArray[np.int64]
    min: NDArray[Any]
    max: NDArray[Any]
    nonfinite: NDArray[np.int64]


class _Part(NamedTuple):
    positions: NDArray[np.intp]  # among the frames that were asked for
    bounds: NDArray[Any]  # the least values, and the greatest
    nonfinite: NDArray[np.int64]


def ranges_of(source: Source, name: str, frames: Numbers) -> Ranges:
    survey = Survey(source)
    looked_at = frames if len(frames) else first_with(source, name)
    masks = [mask.leaf for mask in survey.annotation(name).missing.masks]
    if all(leaf in survey.static.leaves for leaf in (name, *masks)):
        positions_of(source, frames)
        looked_at = looked_at[:1]
    parts = list(_parts(survey, name, looked_at))
    bounds = np.empty((2, len(looked_at)), _wide(exact_dtype([part.bounds for part in parts])))
    nonfinite = np.empty(len(looked_at), np.int64)
    for part in parts:
        bounds[:, part.positions], nonfinite[part.positions] = part.bounds, part.nonfinite
    rows = np.arange(len(frames)) % len(looked_at)
    return Ranges(frames.copy(), bounds[0, rows], bounds[1, rows], nonfinite[rows])


def side_by_side(each: Sequence[Ranges]) -> Ranges:
    """The ranges of several scenes over the same frames, along a second axis."""
    dtype = exact_dtype([bound for one in each for bound in (one.min, one.max)])
    return Ranges(
        each[0].frames,
        np.stack([one.min.astype(dtype) for one in each], 1),
        np.stack([one.max.astype(dtype) for one in each], 1),
        np.stack([one.nonfinite for one in each], 1),
    )


def _wide(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype for bounds of such values, in which `max - min` does not overflow a narrow one."""
    real = np.empty(0, ordinary(dtype)).real.dtype
    if real.kind in "biu":
        return real if real.itemsize == 8 else np.dtype(np.int64)
    return np.promote_types(real, np.float64)


def _parts(survey: Survey, name: str, frames: Numbers) -> Iterator[_Part]:
    """Small frames are read without a look at each, for as long as they are alike."""
    source = survey.source
    ((first,),) = source.describe(frames[:1], [name])
    start = 0
    if first.is_numeric and first.nbytes < _SMALL:
        for block in blocks(source, frames, [name], _BYTES_AT_ONCE):
            yield from _computed(survey, name, block, np.arange(len(block.frames)) + start)
            start = block.positions.stop
            if source.describe(frames[start : start + 1], [name]) != [[first]]:
                break
    yield from _looked_up(survey, name, frames, np.arange(start, len(frames)))


def _looked_up(
    survey: Survey, name: str, frames: Numbers, positions: NDArray[np.intp]
) -> Iterator[_Part]:
    """A store keeps the range of all cells, so a leaf that may have missing ones is read."""
    source, is_kept = survey.source, not survey.can_miss(name)
    kept: dict[np.dtype[Any], dict[int, Extremes]] = {}
    others = []
    for start in range(0, len(positions), _FRAMES_AT_ONCE):
        some = positions[start : start + _FRAMES_AT_ONCE]
        described = source.describe(frames[some], [name], sizes=is_kept)
        for position, (form,) in zip(some.tolist(), described, strict=True):
            found = form.extremes
            if found is None and form.holds_numbers and form.nbytes > _BYTES_AT_ONCE:
                found = _by_slabs(survey, name, int(frames[position]), form)
            if found is None:
                others.append((position, Form(*form[:3])))
            else:
                kept.setdefault(form.dtype, {})[position] = found
    for dtype, each in kept.items():
        yield from _gathered(np.array(list(each)), list(each.values()), dtype)
    unread = np.array([one for alike in by_form(others).values() for one in alike], np.intp)
    for block in blocks(source, frames[unread], [name], _BYTES_AT_ONCE):
        yield from _computed(survey, name, block, unread[block.positions])


def _computed(
    survey: Survey, name: str, block: Block, positions: NDArray[np.intp]
) -> Iterator[_Part]:
    form = block.forms[name]
    if form.kind is Kind.BIG_INT:
        values = [block.stored(name, row).value for row in range(len(positions))]
        yield from _gathered(positions, [(value, value, 0) for value in values], np.dtype(object))
        return
    if not form.holds_numbers:
        raise InputTypeError(
            f"The leaf {name!r} of {survey.source.path} has no range: at frame {block.frames[0]} "
            f"it holds {type_name(form.kind, form.dtype)}, not numbers."
        )
    rows = block.arrays[name].reshape(len(positions), form.size)
    missing = survey.missing_cells(name, block.frames, block.arrays[name])
    if missing is None and form.size:
        low, high, nonfinite = extremes_of_rows(rows)
        yield _Part(positions, np.stack([low, high]), nonfinite)
        return
    there = np.ones(rows.shape, bool) if missing is None else ~missing.reshape(rows.shape)
    yield from _gathered(positions, list(map(extremes, map(np.compress, there, rows))), form.dtype)


def _by_slabs(survey: Survey, name: str, frame: int, form: Form) -> Extremes | None:
    """None if a writer has replaced the frame by one of another shape meanwhile."""
    source = survey.source
    tile = tile_of(source, name, frame, form)

    def read() -> Extremes | None:
        shown, bounds, nonfinite = source.resolve([frame]), [], 0
        for picks in slabs(form.shape, _BYTES_AT_ONCE // form.dtype.itemsize, tile):
            wanted = Wanted(name, None, Region(form.shape, picks))
            found, values, _ = source.read_resolved(shown, [wanted])[name, 0]
            if found[:3] != form[:3]:
                return None
            missing = survey.missing_cells(name, [frame], values[None], picks)
            low, high, count = extremes(values if missing is None else values[~missing[0]])
            bounds += [one for one in (low, high) if one is not None]
            nonfinite += count
            del values, _, missing  # Or they would stay beside the next.
        return min(bounds, default=None), max(bounds, default=None), nonfinite

    return source.consistently(read)


def _gathered(
    positions: NDArray[np.intp], found: Sequence[Extremes], dtype: np.dtype[Any]
) -> Iterator[_Part]:
    """Of frames in which the leaf has this dtype. Those without a finite value have NaN."""
    table = np.array(found, object).T
    is_empty = np.array([low is None for low in table[0]])
    for some, own in ((~is_empty, _wide(dtype)), (is_empty, np.dtype(np.float64))):
        if some.any():
            yield _Part(
                positions[some], table[:2, some].astype(own), table[2, some].astype(np.int64)
            )
