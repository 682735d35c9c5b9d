"""Whether a leaf's integers name regions, such as phases or grains, or measure something."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Survey, few_frames, ordinary, slabs, spread
from simlog._picture._field import AT_ONCE
from simlog._picture._missing import present
from simlog._picture._scale import MOST_CLASSES
from simlog.errors import SimlogError

_MOST_SLABS = 4  # of a frame


def holds_labels(survey: Survey, name: str) -> bool:
    """True for a few values that are repeated often, or for many in patches of no order."""
    leaf = survey.describe(name)
    is_whole = ordinary(survey.typical_form(leaf.leaves[0]).dtype).kind in "biu"
    if not is_whole or leaf.units or leaf.components or leaf.purpose == "mesh":
        return False
    distinct: NDArray[Any] = np.empty(0)
    count = changes = jumps = slopes = 0
    for values in _samples(survey, leaf.name):
        steps = np.diff(values.astype(np.float64))
        places = np.flatnonzero(steps)
        if len(places):
            count, changes = count + len(values), changes + len(places)
            jumps += int(np.count_nonzero(np.abs(steps[places]) > 1))
            slopes += int(np.count_nonzero(np.diff(places) == 1))
            if len(distinct) <= MOST_CLASSES:
                distinct = np.union1d(distinct, values[np.append(0, places + 1)])
    if len(distinct) <= MOST_CLASSES:
        return 0 < 4 * len(distinct) <= count
    return jumps > changes / 2 and slopes < changes / 3


def _samples(survey: Survey, name: str) -> Iterator[NDArray[Any]]:
    for frame in few_frames(survey.frames_of(name)):
        with contextlib.suppress(SimlogError):  # That frame says so when it is shown.
            leaf = survey.describe(name, frame)
            if survey.form(name, frame).holds_numbers:
                for picks in spread(list(slabs(leaf.shape, AT_ONCE)), _MOST_SLABS):
                    yield present(survey.read_region(leaf, frame, picks))
