"""From the leaves of one write to its blocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog import records
from simlog._codec import RAW, can_lose, encode_block, finite_range
from simlog._model import Relative, Snapshot, Tolerance, limit_for, pieces
from simlog._storage import in_order, threads_for
from simlog._store.journal import PACKED_BELOW, Block


def encode(snapshot: Snapshot, compression: str, tolerance: Tolerance) -> Iterator[Block]:
    """The write's blocks in order. Only a few are in memory at a time."""

    def block(job: tuple[NDArray[Any], float]) -> Block:
        codec, payload = encode_block(np.ascontiguousarray(job[0]), compression, job[1])
        return codec, records.head(len(payload)), payload, records.tail(payload)

    plan = snapshot.plan
    if plan.pack_bytes:
        pack = b"".join([snapshot.arrays[index].tobytes() for index in plan.packed])
        if len(pack) < PACKED_BELOW:
            yield RAW, records.head(len(pack)), pack, records.tail(pack)
        else:
            yield block((np.frombuffer(pack, np.uint8), 0.0))
    if plan.cuts:
        yield from in_order(block, _tiles(snapshot, tolerance), threads_for(plan.total_bytes // 2))


def _tiles(snapshot: Snapshot, tolerance: Tolerance) -> Iterator[tuple[NDArray[Any], float]]:
    """Each with the error that it may have."""
    for index, cut in snapshot.plan.cuts.items():
        leaf, array = snapshot.layout.leaves[index], snapshot.arrays[index]
        bound = 0.0
        if tolerance is not None and not leaf.shared and can_lose(array.dtype):
            limit = limit_for(tolerance, leaf.name)
            if isinstance(limit, Relative):
                low, high = finite_range(array)
                # Halving first keeps the range of huge values finite.
                bound = limit.fraction * 2 * (high / 2 - low / 2)
            else:
                bound = limit
        if cut.blocks == 1:
            yield array, bound
        else:
            for piece in pieces(cut.shape, cut.tile, None):
                yield array[piece.place][(0,) * cut.lead], bound
