"""Which frame of one run belongs to which of another."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Conversion, Source, TimeUnits, shortened
from simlog.errors import CorruptSceneError, InputError

# Two times are one if they differ by this share of the step to their neighbours, as sums do,
_SHARE_OF_STEP = 1e-3
# or by this share of themselves, if they have been float32 or float64.
_FLOAT32_ROUNDING, _FLOAT64_ROUNDING = 1e-6, 1e-12


class UnclearTimes(InputError):
    """The frames cannot be paired by time, but could be by number."""


@dataclass(frozen=True, eq=False)
class Pairing:
    """The frames that two runs, A and B, have in common. All times are in A's units."""

    by: str  # "time" or "frame"
    frames: NDArray[np.int64]  # those of A that have a partner, ascending
    partners: NDArray[np.int64]  # in B
    times: NDArray[np.float64]  # of the pairs: A's, or else B's, or else NaN

    @functools.cached_property
    def partner_of(self) -> dict[int, int]:
        return dict(zip(self.frames.tolist(), self.partners.tolist(), strict=True))


def time_conversion(source: Source, target: Source) -> Conversion:
    """From one run's times to another's. A run without time units is taken to have the other's."""
    old, new = time_units_of(source), time_units_of(target)
    if old is None or new is None:
        return Conversion()
    try:
        return old.conversion_to(new, f"the times of {source.path}, for {target.path},")
    except InputError as error:
        raise UnclearTimes(str(error)) from error


def nearest_position(
    times: NDArray[np.float64], time: float, units: TimeUnits | None
) -> int | None:
    """Which of a run's ascending times lies within half a step of `time`."""
    known = np.flatnonzero(~np.isnan(times))
    if not len(known):
        return None
    nearest = int(np.abs(times[known] - time).argmin())
    half_step = np.ptp(times[known[max(nearest - 1, 0) : nearest + 2]]) / 2
    slack = (1 - _SHARE_OF_STEP) * half_step + _rounding(times, units) * abs(time)
    return int(known[nearest]) if abs(times[known[nearest]] - time) <= slack else None


def pair_frames(a: Source, b: Source, by: Any = None) -> Pairing:
    """By "time", by "frame" number, or with None by time if both runs have times.

    By time, a frame without a time has no partner, and B must have one frame for each time.
    """
    if by not in (None, "frame", "time"):
        raise InputError(f"by must be 'frame' or 'time', not {shortened(repr(by), 40)}.")
    times_a, times_b = a.times(), b.times()
    untimed = [run for run, times in ((a, times_a), (b, times_b)) if np.isnan(times).all()]
    by = by or ("frame" if untimed else "time")
    if by == "frame":
        _, in_a, in_b = np.intersect1d(a.frames(), b.frames(), True, return_indices=True)
    else:
        for run in untimed:
            if len(run.frames()):
                raise UnclearTimes(f"Frame {run.frames()[0]} of {run.path} has no time.")
        in_a, in_b = _at_equal_times(a, b)
    times = times_a[in_a]
    if (lacking := np.isnan(times) & ~np.isnan(times_b[in_b])).any() and not time_units_of(a):
        times[lacking] = times_b[in_b[lacking]]
    return Pairing(by, a.frames()[in_a], b.frames()[in_b], times)


def _at_equal_times(a: Source, b: Source) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The positions of the pairs among the frames of each."""
    times_a, times_b = a.times(), time_conversion(b, a)(b.times())
    in_a = np.flatnonzero(~np.isnan(times_a))
    in_b = np.argsort(times_b, kind="stable")[: np.count_nonzero(~np.isnan(times_b))]
    if not len(in_a) or not len(in_b):
        return in_a[:0], in_b[:0]
    ours, theirs = times_a[in_a], times_b[in_b]
    if (repeated := np.flatnonzero(np.diff(theirs) == 0)).size:
        first, second = b.frames()[in_b[repeated[0] : repeated[0] + 2]]
        raise UnclearTimes(f"The frames {first} and {second} of {b.path} have the same time.")
    nearest = np.searchsorted(theirs[:-1] / 2 + theirs[1:] / 2, ours)
    distinct, ranks = np.unique(ours, return_inverse=True)
    steps = np.minimum(_steps(distinct)[ranks], _steps(theirs)[nearest])
    # Far from zero, the next frame may be within any share of the time itself.
    rounding = max(_rounding(run.times(), time_units_of(run)) for run in (a, b))
    slack = np.minimum(rounding * np.abs(ours), steps / 4)
    slack = np.maximum(slack, np.where(np.isfinite(steps), _SHARE_OF_STEP * steps, 0))
    is_equal = np.abs(ours - theirs[nearest]) <= slack
    return in_a[is_equal], in_b[nearest[is_equal]]


def time_units_of(run: Source) -> TimeUnits | None:
    try:
        return run.time_units()
    except CorruptSceneError:  # A scene that has lost its manifest can still be read and compared.
        return None


def _steps(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """From each of some ascending times to its nearest neighbour."""
    gaps = np.diff(times, prepend=-np.inf, append=np.inf)
    return np.minimum(gaps[:-1], gaps[1:])


def _rounding(times: NDArray[np.float64], units: TimeUnits | None) -> float:
    if units is not None and units.has_dates:  # A millionth of such a time may be half an hour.
        return _FLOAT64_ROUNDING
    with np.errstate(over="ignore"):
        is_float32 = np.array_equal(times.astype(np.float32), times, equal_nan=True)
    has_no_step = len(times) == 1  # Then nothing else allows for the error of a sum.
    return _FLOAT32_ROUNDING if is_float32 or has_no_step else _FLOAT64_ROUNDING
