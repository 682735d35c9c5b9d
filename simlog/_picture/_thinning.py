"""Which of too many frames or points to keep: those that stand out in each stretch of them."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simlog._model import Frames, Survey
from simlog._picture._missing import faults
from simlog._picture._ranges import healthy_range

Rows: TypeAlias = NDArray[np.intp]  # positions in an array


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


def stretch_starts(stretches: NDArray[Any]) -> Rows:
    """The first row of each stretch. `stretches` has a rising number for each row."""
    return np.flatnonzero(np.diff(stretches, prepend=-1))


def _first_of_each(starts: Rows, which: NDArray[np.bool]) -> Rows:
    """The first marked row from each of these starts on."""
    rows = np.flatnonzero(which)
    firsts = np.searchsorted(rows, starts)
    return rows[firsts[firsts < len(rows)]]


def _extremes_of_each(starts: Rows, values: NDArray[Any], extreme: np.ufunc) -> Rows:
    """The row with each stretch's least value, for `np.fmin`, or its greatest, for `np.fmax`."""
    found = extreme.reduceat(values, starts).repeat(np.diff(starts, append=len(values)))
    return _first_of_each(starts, values == found)


def notable_of_each(starts: Rows, values: NDArray[Any]) -> Rows:
    """The rows with each stretch's finite extremes, and with its first fault and missing value.

    Each stretch also keeps its first row, and the last one its last.
    """
    bad, missing = faults(values), np.ma.getmaskarray(values)
    finite = np.where(bad | missing, np.nan, np.ma.getdata(values))
    rows = [_extremes_of_each(starts, finite, extreme) for extreme in (np.fmin, np.fmax)]
    rows += [_first_of_each(starts, which) for which in (bad, missing)]
    return np.unique(np.concatenate([starts, *rows, [len(values) - 1]]))


def notable_points(values: NDArray[Any], most: int) -> NDArray[np.intp]:
    """The positions of about `most` points of a curve, which look like all of them."""
    if len(values) <= most:
        return np.arange(len(values))
    return notable_of_each(np.arange(0, len(values), -(-len(values) * 2 // most)), values)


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
    starts = stretch_starts(np.searchsorted(frames, known) // (4 * step))
    low, high, fault_counts = ranges.T
    rows = [_first_of_each(starts, fault_counts > 0)]
    if (finite := np.isfinite(low)).any():
        # Beside a blow-up, the healthy frames' own extremes still set the scale.
        least, greatest = healthy_range(ranges[finite, :2])
        healthy = (low >= least) & (high <= greatest)
        for ends, extreme in ((low, np.fmin), (high, np.fmax)):
            rows.append(_extremes_of_each(starts, ends, extreme))
            rows.append(_extremes_of_each(starts[:1], np.where(healthy, ends, np.nan), extreme))
    return np.unique(np.concatenate([frames[::step], frames[-1:], known[np.concatenate(rows)]]))
