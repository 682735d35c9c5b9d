"""Knowing a write that a finished job made after its last step, when it is started again."""

import math
from collections.abc import Iterable

from simlog._model import Snapshot, Source, digest, extremes

Write = tuple[Snapshot, float | None]  # with its time


def count_if_stored(source: Source, after: int, writes: Iterable[Write]) -> int:
    """How many they are, if the frames from `after + 1` on hold just these. Otherwise 0."""
    frames, count = source.frames(), 0
    for count, (snapshot, time) in enumerate(writes, 1):
        if after + count not in frames or not _holds(source, after + count, snapshot, time):
            return 0
    return count


def _holds(source: Source, frame: int, snapshot: Snapshot, time: float | None) -> bool:
    names = [leaf.name for leaf in snapshot.layout.leaves]
    (stored_time,) = source.times([frame])
    is_same_time = math.isnan(stored_time) if time is None else time == stored_time
    if snapshot.boxes or not (is_same_time and source.view(frame).leaves.keys() >= set(names)):
        return False
    (forms,) = source.describe([frame], names, sizes=True)
    for name, form, array in zip(names, forms, snapshot.arrays, strict=True):
        if (form.dtype, form.shape) != (array.dtype, array.shape):
            return False
        if form.is_lossy:  # Its extremes are those of the values as they were written.
            is_same = form.extremes == extremes(array)
        else:
            is_same = digest(source.leaves(frame, [name])[name].array) == digest(array)
        if not is_same:
            return False
    return True
