"""Knowing a write that a finished job made after its last step, when it is started again."""

import math
from collections.abc import Sequence

import numpy as np

from simlog._codec import finite_range
from simlog._model import Loss, Snapshot, Survey, digest, extremes, limit_for, tolerance_of
from simlog._store import Store

Write = tuple[Snapshot, float | None]  # with its time


def last_frame_of(store: Store, after: int, writes: Sequence[Write], exact: bool) -> int | None:
    """Where they end, if the last frames with their leaves lie beyond `after`, and hold them."""
    names = [leaf.name for first, _ in writes[:1] for leaf in first.layout.leaves]
    frames = Survey(store).frames_with(names)[-len(writes) :].tolist() if names else []
    if not names or len(frames) < len(writes) or frames[0] <= after:
        return None
    # A script may have added to a frame as its last one, which it would not be this time.
    if frames[-1] != store.numbered(-1) and len(store.view(frames[-1]).frame_layouts) > 1:
        return None
    pairs = zip(frames, writes, strict=True)
    return frames[-1] if all(holds(store, frame, *one, exact) for frame, one in pairs) else None


def holds(store: Store, frame: int, snapshot: Snapshot, time: float | None, exact: bool) -> bool:
    """Whether the frame has that time and those values."""
    (stored_time,) = store.times([frame])
    if snapshot.boxes or not (math.isnan(stored_time) if time is None else time == stored_time):
        return False
    for leaf, array in zip(snapshot.layout.leaves, snapshot.arrays, strict=True):
        name = leaf.name
        ((form,),) = store.describe([frame], [name], sizes=True)
        if (form.dtype, form.shape, form.about) != (array.dtype, array.shape, leaf.about):
            return False
        stored = store.leaves(frame, [name])[name].array
        # A lossy leaf has the extremes of its values as they were written.
        if form.is_lossy and not exact and form.extremes == extremes(array):
            bound = Loss.of(
                limit_for(tolerance_of(store.manifest), name), finite_range(array)
            ).bound
            is_same = np.allclose(stored, array, rtol=0, atol=bound, equal_nan=True)
        else:
            is_same = digest(stored) == digest(array)
        if not is_same:
            return False
    return True
