"""Which of too many frames or points to keep: those that stand out in each stretch of them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Frames, Survey
from simlog._picture._missing import as_gaps, faults
from simlog._picture._ranges import healthy_range


def frame_ranges(
    survey: Survey, name: str, frames: Frames, ranges_of: Callable[[str, Any], Any]
) -> NDArray[np.float64]:
    """For each frame the least and the greatest finite value, and the count of faults.

    `ranges_of` is a run's method `ranges`.
    """
    found = np.tile([np.nan, np.nan, 0], (len(frames), 1))
    for leaf in survey.describe(name).leaves:
        own = ranges_of(leaf, frames)
        land = survey.land(leaf) if own.nonfinite.any() else None
        found[:, 0] = np.fmin(found[:, 0], own.min.astype(float))
        found[:, 1] = np.fmax(found[:, 1], own.max.astype(float))
        found[:, 2] += np.maximum(own.nonfinite - (land.nonfinite if land else 0), 0)
    return found


def stretch_length(count: int, most: int) -> int:
    """A power of 2 that cuts `count` frames into at most `most` stretches, which can only merge."""
    return 1 << (max(count - 1, 0) // most).bit_length()


def _first_of_each(stretches: NDArray[Any], which: NDArray[np.bool]) -> NDArray[np.intp]:
    """The first marked row of each stretch. `stretches` has a rising number for each row."""
    rows = np.flatnonzero(which)
    return rows[np.diff(stretches[rows], prepend=-1) > 0]


def _least_of_each(stretches: NDArray[Any], values: NDArray[Any]) -> NDArray[np.intp]:
    """The row with the least finite value of each stretch."""
    values = np.where(np.isfinite(values), values, np.nan)
    starts = np.flatnonzero(np.diff(stretches, prepend=-1))
    least = np.fmin.reduceat(values, starts).repeat(np.diff(starts, append=len(values)))
    return _first_of_each(stretches, values == least)


def notable_of_each(stretches: NDArray[Any], values: NDArray[Any]) -> NDArray[np.intp]:
    """The rows with each stretch's extremes, and with its first value, fault and missing value."""
    floats, missing = as_gaps(values), np.ma.getmaskarray(values)
    rows = [_least_of_each(stretches, floats), _least_of_each(stretches, -floats)]
    rows += [_first_of_each(stretches, which) for which in (~missing, faults(values), missing)]
    return np.unique(np.concatenate(rows))


def notable_points(values: NDArray[Any], most: int) -> NDArray[np.intp]:
    """The positions of about `most` points of a curve, which look like all of them."""
    positions = np.arange(len(values))
    if len(values) <= most:
        return positions
    stretches = positions // -(-len(values) * 2 // most)
    return np.union1d(notable_of_each(stretches, values), [0, len(values) - 1])


def notable_frames(
    frames: Frames, most: int, ranges: NDArray[np.float64], known: Frames | None = None
) -> NDArray[np.int64]:
    """About `most` of `frames` at the most, with each stretch's extremes and first fault.

    `ranges` are from `frame_ranges`: of the frames `known`, or else of all.
    """
    frames = np.asarray(frames, np.int64)
    if len(frames) <= most:
        return frames
    known = frames if known is None else np.asarray(known, np.int64)
    step = stretch_length(len(frames), max(most // 2, 1))
    stretches = np.searchsorted(frames, known) // (4 * step)
    low, high, fault_counts = ranges.T
    rows = [_first_of_each(stretches, fault_counts > 0)]
    if (finite := np.isfinite(low)).any():
        # Beside a blow-up, the healthy frames' own extremes still set the scale.
        least, greatest = healthy_range(ranges[finite, :2])
        healthy, whole = (low >= least) & (high <= greatest), np.zeros_like(stretches)
        for ends in (low, -high):
            rows.append(_least_of_each(stretches, ends))
            rows.append(_least_of_each(whole, np.where(healthy, ends, np.nan)))
    return np.unique(np.concatenate([frames[::step], frames[-1:], known[np.concatenate(rows)]]))
