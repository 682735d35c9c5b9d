"""Knowing a write that a finished job made after its last step, when it is started again."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from simlog._codec import finite_range
from simlog._model import Loss, Snapshot, digest, extremes, limit_for, tolerance_of
from simlog._store import Store

Write = tuple[Snapshot, float | None]  # with its time


def last_frame_of(store: Store, after: int, writes: Iterable[Write]) -> int | None:
    """Where they end, if successive frames beyond `after` hold just these writes."""
    frames = store.frames()
    later = iter(frames[frames > after].tolist())
    frame = None
    for number, write in enumerate(writes):
        candidates = itertools.islice(later, 1 if number else None)
        if (frame := next((one for one in candidates if _holds(store, one, *write)), None)) is None:
            break
    return frame


def _holds(store: Store, frame: int, snapshot: Snapshot, time: float | None) -> bool:
    names = [leaf.name for leaf in snapshot.layout.leaves]
    (stored_time,) = store.times([frame])
    is_same_time = math.isnan(stored_time) if time is None else time == stored_time
    if snapshot.boxes or not (is_same_time and store.view(frame).leaves.keys() >= set(names)):
        return False
    for name, array in zip(names, snapshot.arrays, strict=True):
        ((form,),) = store.describe([frame], [name], sizes=True)
        if (form.dtype, form.shape) != (array.dtype, array.shape):
            return False
        stored = store.leaves(frame, [name])[name].array
        if form.is_lossy and form.extremes == extremes(array):  # Those were taken before the loss.
            bound = Loss.of(
                limit_for(tolerance_of(store.manifest), name), finite_range(array)
            ).bound
            is_same = np.allclose(stored, array, rtol=0, atol=bound, equal_nan=True)
        else:
            is_same = digest(stored) == digest(array)
        if not is_same:
            return False
    return True
