"""Which frames must stay with those that a user has chosen."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from simlog._model import Frames, Survey


def with_needed_frames(survey: Survey, frames: Frames, names: Iterable[str]) -> NDArray[np.int64]:
    """`frames`, and those with the masks, meshes and coordinates that hold for `names` in them.

    Such a leaf holds until it is written again, so without its frame an older one would count.
    """
    pairs = [
        (survey.frames_of(name), survey.frames_of(other))
        for name in filter(survey.has_leaf, names)
        for other, _ in survey.said.needed_by(name)
        if survey.has_leaf(other)
    ]
    pairs = [(own, theirs) for own, theirs in pairs if len(own) and len(theirs)]
    added = np.asarray(frames, np.int64)
    kept = set(added.tolist())
    while pairs and len(added):
        needed: set[int] = set()
        for own, theirs in pairs:
            served = added[_latest(own, added) == added]
            needed.update(_latest(theirs, served).tolist())
        added = np.array(list(needed - kept), np.int64)
        kept |= needed
    return np.array(sorted(kept), np.int64)


def _latest(written: NDArray[np.int64], frames: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each of `frames`, the last of `written` by then, or else the first."""
    return written[np.maximum(np.searchsorted(written, frames, "right") - 1, 0)]
