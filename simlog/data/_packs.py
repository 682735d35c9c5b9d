"""The fast path for states of many small leaves, where the cost for each leaf decides.

The log keeps a frame's small leaves in one record, its pack. Where all frames of a batch lay
their packs out alike, each leaf of the whole batch is one strided copy out of the stacked packs.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog.data._windows import Window, Windows
from simlog.records import BadRecord, ShortRecord
from simlog.scene._blocks import Plan, Shape
from simlog.scene._leaves import NUMERIC
from simlog.scene._log import LogStore
from simlog.scene._view import View


class _Arrangement(NamedTuple):
    start: int  # of the bytes in a pack that hold the wanted leaves
    stop: int
    leaves: list[tuple[int, Shape, Any, Shape]]  # the offset from `start`, shape, dtype and strides


@functools.lru_cache(maxsize=64)
def _arrangement(view: View, plan: Plan, names: tuple[str, ...]) -> _Arrangement | None:
    """`plan` is that of the write that holds the first of `names`."""
    spans = []
    for name in names:
        part, node = view.leaves.get(name, (None, None))
        if node is None or part != view.leaves[names[0]][0] or node.kind not in NUMERIC:
            return None
        if node.index not in plan.packed or not plan.sizes[node.index]:
            return None
        start = plan.packed[node.index]
        spans.append((start, start + plan.sizes[node.index], plan.shapes[node.index], node.dtype))
    low, high = min(span[0] for span in spans), max(span[1] for span in spans)
    if high - low > 4 * sum(stop - start for start, stop, _, _ in spans):
        return None
    leaves = [
        (a - low, shape, dtype, np.empty(shape, dtype).strides) for a, _, shape, dtype in spans
    ]
    return _Arrangement(low, high, leaves)


def read_packs(index: Windows, windows: Sequence[Window]) -> dict[str, NDArray[Any]] | None:
    """Each leaf of the reader as (examples, frames, ...), or None if this path does not apply."""
    names, length = index.needs.leaves, len(windows[0].frames)
    known: tuple[View, Plan] | None = None
    common: Any = None
    packs = bytearray()
    for scene, numbers in windows:
        store = index.store(scene)
        if type(store) is not LogStore or len(numbers) != length:
            return None
        frames = [store.frame(number) for number in numbers]
        with store.open(frames, names[:1]) as opened:
            for frame, (leaf,) in zip(frames, opened, strict=True):
                write = leaf._write  # type: ignore[attr-defined]
                if known != (frame.view, write.plan):
                    known = frame.view, write.plan
                    arrangement = _arrangement(*known, names)
                    common = common or arrangement
                    if arrangement is None or (arrangement is not common and arrangement != common):
                        return None
                try:
                    packs += memoryview(write.pack())[common.start : common.stop]
                except (ShortRecord, BadRecord, ValueError):
                    return None  # The plain path reports the damage, with the leaf's name.
    outer, size = (len(windows), length), common.stop - common.start
    steps = (length * size, size)
    return {
        name: np.ndarray(outer + shape, dtype, packs, offset, steps + strides).copy()
        for name, (offset, shape, dtype, strides) in zip(names, common.leaves, strict=True)
    }
