"""Which frame of one run belongs to which of another."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import STATIC, Conversion, Frames, Source, Survey, TimeUnits, shortened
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
    candidates: NDArray[np.int64]  # all of A's frames that were considered
    other_candidates: NDArray[np.int64]  # and B's

    @functools.cached_property
    def partner_of(self) -> dict[int, int]:
        return dict(zip(self.frames.tolist(), self.partners.tolist(), strict=True))

    def last_by(self, frame: int) -> tuple[int, int] | None:
        """The last pair whose frame of A is not after this one."""
        count = np.searchsorted(self.frames, frame, "right")
        return (int(self.frames[count - 1]), int(self.partners[count - 1])) if count else None


def time_conversion(source: Source, target: Source) -> Conversion:
    """From one run's times to another's. A run without time units is taken to have the other's."""
    old, new = time_units_of(source), time_units_of(target)
    if old is None or new is None:
        return Conversion()
    try:
        return old.conversion_to(new, f"the times of {source.path}, for {target.path},")
    except InputError as error:
        raise UnclearTimes(str(error)) from error


def last_at_each_time(run: Source, frames: NDArray[np.int64]) -> NDArray[np.int64]:
    """Of successive frames with one time the highest counts, as in `moment_at`."""
    is_repeated = np.diff(_Candidates.of(run, frames).times, append=np.nan) == 0
    return frames[~is_repeated] if is_repeated.any() else frames


def pair_frames(
    a: Source, b: Source, by: Any = None, among: tuple[Frames, Frames] | None = None
) -> Pairing:
    """By "time", by "frame" number, or with None by time if both runs have times.

    `among` has some ascending frames of each, such as those with one leaf. By default, all.
    By time, a frame without a time has no partner, and B must have one frame for each time.
    """
    if by not in (None, "frame", "time"):
        raise InputError(f"by must be 'frame' or 'time', not {shortened(repr(by), 40)}.")
    ours, theirs = map(_Candidates.of, (a, b), among or (None, None))
    untimed = [run for run in (a, b) if np.isnan(run.times()).all()]
    by = by or ("frame" if untimed else "time")
    if by == "frame":
        _, in_a, in_b = np.intersect1d(ours.frames, theirs.frames, True, return_indices=True)
    else:
        for run in untimed:
            if len(run.frames()):
                raise UnclearTimes(f"Frame {run.frames()[0]} of {run.path} has no time.")
        in_a, in_b = _at_equal_times(ours, theirs)
    times = ours.times[in_a]
    if time_units_of(a) is None:
        times = np.where(np.isnan(times), theirs.times[in_b], times)
    frames, partners = _taken(ours.frames, in_a), _taken(theirs.frames, in_b)
    return Pairing(by, frames, partners, times, ours.frames, theirs.frames)


def _taken(frames: NDArray[np.int64], positions: NDArray[np.intp]) -> NDArray[np.int64]:
    """Runs with the same times need no copy, which a viewer would keep."""
    found = frames[positions]
    return frames if np.array_equal(found, frames) else found


def pair_series(
    a: Survey, b: Survey, names: Iterable[str], by: Any = None
) -> Iterator[tuple[list[str], Pairing]]:
    """Leaves that have the same frames in A, and in B, with the pairing of those frames.

    A static leaf has all frames, and one that a run lacks has none there.
    """
    series = [
        {name: number for number, one in enumerate(run.series) for name in one.names}
        | dict.fromkeys(run.static.leaves, STATIC)
        for run in (a, b)
    ]
    groups: dict[tuple[int | None, ...], list[str]] = {}
    for name in names:
        groups.setdefault(tuple(one.get(name) for one in series), []).append(name)
    for alike in groups.values():
        among = a.frames_with(alike[:1]), b.frames_with(alike[:1])
        yield alike, pair_frames(a.source, b.source, by, among)


class _Candidates(NamedTuple):
    """The frames of one run that may get a partner, with their times."""

    source: Source
    frames: NDArray[np.int64]
    times: NDArray[np.float64]

    @classmethod
    def of(cls, source: Source, some: Frames | None) -> "_Candidates":
        frames, times = source.frames(), source.times()
        if some is None:
            return cls(source, frames, times)
        return cls(source, np.asarray(some, np.int64), times[np.searchsorted(frames, some)])


def _at_equal_times(a: _Candidates, b: _Candidates) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The positions of the pairs among the frames of each."""
    times_b = time_conversion(b.source, a.source)(b.times)
    in_a = np.flatnonzero(~np.isnan(a.times))
    in_b = np.argsort(times_b, kind="stable")[: np.count_nonzero(~np.isnan(times_b))]
    if not len(in_a) or not len(in_b):
        return in_a[:0], in_b[:0]
    ours, theirs = a.times[in_a], times_b[in_b]
    if (repeated := np.flatnonzero(np.diff(theirs) == 0)).size:
        first, second = b.frames[in_b[repeated[0] : repeated[0] + 2]]
        path = b.source.path
        raise UnclearTimes(f"The frames {first} and {second} of {path} have the same time.")
    nearest = np.searchsorted(theirs[:-1] / 2 + theirs[1:] / 2, ours)
    # The steps are those of the whole runs: a leaf that is seldom written is no less exact in time.
    every_b = time_conversion(b.source, a.source)(b.source.times())
    steps = np.minimum(_steps_at(a.source.times(), ours), _steps_at(every_b, theirs[nearest]))
    # Far from zero, the next frame may be within any share of the time itself.
    rounding = max(_rounding(run.source.times(), time_units_of(run.source)) for run in (a, b))
    slack = np.minimum(rounding * np.abs(ours), steps / 4)
    slack = np.maximum(slack, np.where(np.isfinite(steps), _SHARE_OF_STEP * steps, 0))
    is_equal = np.abs(ours - theirs[nearest]) <= slack
    return in_a[is_equal], in_b[nearest[is_equal]]


def time_units_of(run: Source) -> TimeUnits | None:
    try:
        return run.time_units()
    except CorruptSceneError:  # A scene that has lost its manifest can still be read and compared.
        return None


def _steps_at(times: NDArray[np.float64], some: NDArray[np.float64]) -> NDArray[np.float64]:
    """From each of `some`, which are among a run's `times`, to the nearest other time."""
    distinct = np.unique(times[~np.isnan(times)])
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    return np.minimum(gaps[:-1], gaps[1:])[np.searchsorted(distinct, some)]


def _rounding(times: NDArray[np.float64], units: TimeUnits | None) -> float:
    if units is not None and units.has_dates:  # A millionth of such a time may be half an hour.
        return _FLOAT64_ROUNDING
    with np.errstate(over="ignore"):
        is_float32 = np.array_equal(times.astype(np.float32), times, equal_nan=True)
    has_no_step = len(times) == 1  # Then nothing else allows for the error of a sum.
    return _FLOAT32_ROUNDING if is_float32 or has_no_step else _FLOAT64_ROUNDING
