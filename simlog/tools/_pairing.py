"""Which frame of one run belongs to which of another."""

from typing import Any

import numpy as np

from simlog._model import shortened
from simlog.errors import InputError
from simlog.scene import Run, source_of
from simlog.tools._options import refusal

# Times that are sums of steps, or that were kept as float32, are not equal to the last bit.
_CLOSE = 1e-6
_SHARE_OF_STEP = 1e-3


def has_times(run: Run) -> bool:
    return bool(np.isfinite(source_of(run).times()).all())


def paired(a: Run, b: Run, by: Any) -> dict[int, int]:
    """For each frame of `a` that has one, the frame of `b` with the same number or time."""
    if by == "frame":
        return {frame: frame for frame in sorted({*a.frames} & {*b.frames})}
    if by != "time":
        raise InputError(f"by must be 'frame' or 'time', not {shortened(repr(by), 40)}.")
    (frames_a, times_a), (frames_b, times_b) = _clock(a), _clock(b)
    if not len(times_a) or not len(times_b):
        return {}
    there, back = _nearest(times_b, times_a), _nearest(times_a, times_b)
    steps = np.minimum(_steps(times_a), _steps(times_b)[there])
    # Far from zero, the next frame may be within any share of the time itself.
    slack = np.minimum(_CLOSE * np.abs(times_a), steps / 4)
    slack = np.maximum(slack, np.where(np.isfinite(steps), _SHARE_OF_STEP * steps, 0))
    same = (np.abs(times_a - times_b[there]) <= slack) & (back[there] == np.arange(len(there)))
    return dict(sorted(zip(frames_a[same].tolist(), frames_b[there[same]].tolist(), strict=True)))


def _clock(run: Run) -> tuple[Any, Any]:
    """The frames and their times, in the order of time."""
    source = source_of(run)
    order = np.argsort(source.times(), kind="stable")
    frames, times = source.frames()[order], source.times()[order]
    fault = ""
    if not np.isfinite(times).all():
        fault = f"Frame {frames[~np.isfinite(times)][0]} of {run.path} has no time"
    elif (same := np.flatnonzero(np.diff(times) == 0)).size:
        first, second = frames[same[0] : same[0] + 2]
        fault = f"The frames {first} and {second} of {run.path} have the same time"
    if fault:
        raise refusal(f"{fault}. Match frames by number, with ", "by='frame'", ".", "--by frame")
    return frames, times


def _nearest(times: Any, wanted: Any) -> Any:
    return np.searchsorted(times[:-1] / 2 + times[1:] / 2, wanted)


def _steps(times: Any) -> Any:
    gaps = np.diff(times, prepend=-np.inf, append=np.inf)
    return np.minimum(gaps[:-1], gaps[1:])
