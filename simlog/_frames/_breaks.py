"""Where a frame of a series does not follow the last: after a step back in time, or a hole."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Survey

# Against the usual step. Outputs at the first step after each mark are a little uneven.
_NEAR, _LONG = 0.25, 1.5
_MOST_HOLES_IN_A_ROW = 2  # More long steps are another rate.


def breaks_in(survey: Survey, frames: NDArray[np.int64]) -> NDArray[np.intp]:
    """The positions in `frames`, a series of the run, at which an unbroken stretch begins anew."""
    if len(frames) < 3:
        return np.empty(0, np.intp)
    steps = np.diff(survey.source.times(frames))
    known = steps[~np.isnan(steps)]
    # Time may also run backwards throughout, or stand still while a solver iterates.
    direction = np.sign(_median(known)) if len(known) else 0
    steps = steps * direction
    is_back = steps <= 0 if direction else np.zeros(len(steps), bool)
    if not direction or len(known) < len(steps):
        steps = np.diff(_own_numbers(survey, frames))
    return np.flatnonzero(is_back | _holes(steps)) + 1


def _median(values: NDArray[Any]) -> Any:
    """One of the values: of two in the middle, that nearer to zero."""
    middle = np.sort(values)[[(len(values) - 1) // 2, len(values) // 2]]
    return middle.max() if middle[0] < 0 < middle[1] else middle[np.abs(middle).argmin()]


def _own_numbers(survey: Survey, frames: NDArray[np.int64]) -> NDArray[np.int64]:
    """The frames' numbers, had no frames with none of their leaves been written between them."""
    if len(survey.views) == 1:
        return frames
    firsts = np.isin([some[0] for _, some in survey.views], frames)
    own = [view for (view, _), is_own in zip(survey.views, firsts, strict=True) if is_own]
    names = {name for view in own for name in view.leaves} - survey.static.leaves.keys()
    others = [some for view, some in survey.views if names.isdisjoint(view.leaves)]
    return frames - np.searchsorted(np.sort(np.concatenate([frames[:0], *others])), frames)


def _holes(steps: NDArray[Any]) -> NDArray[np.bool]:
    """Steps that are mostly uneven, as an adaptive solver's are, have none."""
    usual = _median(steps[steps > 0])
    is_long = steps > _LONG * usual
    if not is_long.any() or np.mean(abs(steps[steps > 0] - usual) <= _NEAR * usual) <= 0.5:
        return np.zeros(len(steps), bool)
    edges = np.flatnonzero(np.diff(is_long, prepend=False, append=False)).reshape(-1, 2)
    for start, stop in edges[edges[:, 1] - edges[:, 0] > _MOST_HOLES_IN_A_ROW]:
        is_long[start:stop] = False
    return is_long
