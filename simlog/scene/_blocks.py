"""How the leaves of one write are cut into blocks, and the encoding of those blocks."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from simlog import records
from simlog.errors import InputError
from simlog.proto import scene_pb2
from simlog.scene import _codecs, _lossy
from simlog.scene._appender import Block
from simlog.scene._capture import Snapshot
from simlog.scene._layout import Layout
from simlog.scene._settings import Relative, Tolerance, limit_for
from simlog.scene._threads import in_order

BLOCK_BYTES = 1 << 20
PACKED_BELOW = 4096
MAX_LEAF_BYTES = 1 << 40
# Fewer blocks than this do not repay the hand-over to other threads.
PARALLEL_BYTES = 4 * BLOCK_BYTES

Shape = tuple[int, ...]
_RAW = _codecs.Codec.RAW


class Cut(NamedTuple):
    """A large leaf's blocks: runs of `rows` along `axis`, for each index of the axes before it."""

    first: int  # the number of its first block in the write
    blocks: int
    axis: int
    rows: int
    runs: int  # blocks for each index of the axes before `axis`

    def region(self, shape: Shape, number: int) -> tuple[Any, ...]:
        outer, run = divmod(number, self.runs)
        rows = slice(run * self.rows, (run + 1) * self.rows)
        return (
            (*map(int, np.unravel_index(outer, shape[: self.axis])), rows) if self.axis else (rows,)
        )


class Plan:
    """Where each leaf of a write lies. Block 0 is the pack of small leaves, if that has bytes."""

    def __init__(self, layout: Layout, shapes: Sequence[Shape]) -> None:
        self.shapes = shapes
        self.sizes = []
        for leaf, shape in zip(layout.leaves, shapes, strict=True):
            if leaf.dtype is None:
                raise ValueError(f"the leaf {leaf.name!r} has no dtype")
            if math.prod(filter(None, shape)) * max(leaf.dtype.itemsize, 1) > MAX_LEAF_BYTES:
                raise ValueError(f"the leaf {leaf.name!r}, of shape {shape}, is larger than 1 TiB")
            self.sizes.append(math.prod(shape) * leaf.dtype.itemsize)
        self.packed: dict[int, int] = {}  # the offset of each small leaf in the pack
        self.pack_bytes = 0
        for index, size in enumerate(self.sizes):
            if size < PACKED_BELOW:
                self.packed[index] = self.pack_bytes
                self.pack_bytes += size
        self.blocks = int(self.pack_bytes > 0)
        self.cuts: dict[int, Cut] = {}
        for index, size in enumerate(self.sizes):
            if size >= PACKED_BELOW:
                self.cuts[index] = cut = _cut(shapes[index] or (1,), size, self.blocks)
                self.blocks += cut.blocks
        self.total_bytes = sum(self.sizes)
        self.encoded_shapes = encode_shapes(shapes)


def _cut(shape: Shape, size: int, first: int) -> Cut:
    axis, row_bytes = 0, size // shape[0]
    while row_bytes > BLOCK_BYTES and axis + 1 < len(shape):
        axis += 1
        row_bytes //= shape[axis]
    rows = max(BLOCK_BYTES // row_bytes, 1)
    runs = -(-shape[axis] // rows)
    return Cut(first, math.prod(shape[:axis]) * runs, axis, rows, runs)


def encode_shapes(shapes: Sequence[Shape]) -> bytes:
    return scene_pb2.Shapes(sizes=itertools.chain.from_iterable(shapes)).SerializeToString()


_cached_plan = functools.lru_cache(maxsize=256)(Plan)


def plan_of(snapshot: Snapshot) -> Plan:
    try:
        return _cached_plan(snapshot.layout, tuple([one.shape for one in snapshot.arrays]))
    except ValueError as error:
        raise InputError(f"Cannot store this state: {error}.") from error


@functools.lru_cache(maxsize=256)
def stored_plan(layout: Layout, encoded_shapes: bytes) -> Plan:
    """Raises ValueError if the shapes do not fit the layout, or are beyond the limits."""
    try:
        sizes = scene_pb2.Shapes.FromString(encoded_shapes).sizes
    except DecodeError as error:
        raise ValueError("its shapes are malformed") from error
    if len(sizes) != sum(leaf.ndim for leaf in layout.leaves):
        raise ValueError("its shapes do not fit its structure")
    remaining = iter(sizes)
    return Plan(layout, [tuple(itertools.islice(remaining, leaf.ndim)) for leaf in layout.leaves])


def encode(
    layout: Layout, plan: Plan, arrays: list[NDArray[Any]], compression: str, tolerance: Tolerance
) -> Iterator[Block]:
    """The write's blocks in order. Only a few are in memory at a time."""
    if plan.pack_bytes:
        pack = b"".join([arrays[index].tobytes() for index in plan.packed])
        if len(pack) < PACKED_BELOW:
            yield _RAW, records.head(len(pack)), pack, records.tail(pack)
        else:
            yield _block(np.frombuffer(pack, np.uint8), compression, 0.0)
    if plan.total_bytes >= PARALLEL_BYTES:
        jobs = _jobs(layout, plan, arrays, tolerance)
        yield from in_order(lambda job: _block(job[0], compression, job[1]), jobs)
    elif plan.cuts:
        for array, bound in _jobs(layout, plan, arrays, tolerance):
            yield _block(array, compression, bound)


def _block(array: NDArray[Any], compression: str, bound: float) -> Block:
    if compression == "none" and not bound:
        codec, payload = _RAW, _codecs.octets(np.ascontiguousarray(array))
    else:
        codec, payload = _codecs.encode(np.ascontiguousarray(array), compression, bound)
    return codec, records.head(len(payload)), payload, records.tail(payload)


def _jobs(
    layout: Layout, plan: Plan, arrays: list[NDArray[Any]], tolerance: Tolerance
) -> Iterator[tuple[NDArray[Any], float]]:
    for index, cut in plan.cuts.items():
        leaf, array = layout.leaves[index], arrays[index]
        bound = 0.0
        if tolerance is not None and not leaf.shared and _lossy.accepts(array.dtype):
            limit = limit_for(tolerance, leaf.name)
            if isinstance(limit, Relative):
                low, high = _lossy.finite_range(array)
                # Halving first keeps the range of huge values finite.
                bound = limit.fraction * 2 * (high / 2 - low / 2)
            else:
                bound = limit
        if cut.blocks == 1:
            yield array, bound
        else:
            yield from ((array[cut.region(array.shape, n)], bound) for n in range(cut.blocks))
