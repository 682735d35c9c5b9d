"""Whether a write is that of an interrupted run's first frame again."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simlog._frames import blocks
from simlog._model import Snapshot, Source, extremes


def is_first_frame(
    source: Source, frames: Sequence[int], written: Snapshot, time: float | None
) -> bool:
    """A run need not be seeded, so one of the leaves that have changed since is enough."""
    began, ended = source.times([frames[0], frames[-1]])
    if time is not None and time <= began:
        return True
    arrays = {leaf.name: written.arrays[leaf.index] for leaf in written.layout.leaves}
    first, last = (
        source.leaves(frame, [name for name in arrays if name in source.view(frame).leaves])
        for frame in (frames[0], frames[-1])
    )

    def is_like(name: str) -> bool:
        old, new = first[name].array, arrays[name]
        # A lossy leaf has the extremes of its values as they were written.
        ((form,),) = source.describe(frames[:1], [name], sizes=True)
        is_rounded = form.is_lossy and form.extremes == extremes(new)
        return (
            is_rounded
            or is_same(old, new)
            or (name in last and _is_near(old, new, last[name].array))
        )

    varying = [k for k in first if k not in last or not is_same(first[k].array, last[k].array)]
    alike = list(filter(is_like, varying or first))
    if len(alike) == len(varying or first) or (time is not None and time > ended):
        return 0 < len(alike) == len(varying or first)
    if not varying:  # Only a counter tells then, since the others that are alike may be constants.
        whole = [
            k for k, one in first.items() if one.array.dtype.kind in "iu" and one.array.size == 1
        ]
        return set(whole) <= set(alike) and any(first[name].array in (0, 1) for name in whole)
    kept = {name: one.array for name, one in first.items() if name in alike or is_like(name)}
    return any(kept[name].dtype != bool for name in alike) and not _recur(source, frames, kept)


def _recur(source: Source, frames: Sequence[int], first: Mapping[str, Any]) -> bool:
    """Whether a later frame has all these values too, as it would those of flags or phases."""
    later = [frame for frame in frames[1:] if first.keys() <= source.view(frame).leaves.keys()]
    return any(
        all(is_same(block.stored(name, row).array, one) for name, one in first.items())
        for block in blocks(source, later, list(first))
        for row in range(len(block.frames))
    )


def is_same(first: Any, second: Any) -> bool:
    are_numbers = first.dtype.kind in "iuf" and second.dtype.kind in "iuf"
    return first.tobytes() == second.tobytes() or (are_numbers and np.array_equal(first, second))


def _is_near(first: Any, new: Any, last: Any) -> bool:
    """Whether `new` is `first` but for rounding, beside how far the run has gone."""
    if not (first.dtype.kind == "f" and 0 < first.size == new.size == last.size):
        return False
    near, far = (abs(one.ravel() - first.ravel()).max() for one in (new, last))
    return bool(near <= 1e-3 * far)
