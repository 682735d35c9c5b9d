"""Where the leaves of one write lie: the small ones in a pack, the large ones in tiles."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from google.protobuf.message import DecodeError

from simlog._model import Form, Layout, Shape, Snapshot, structure_cache
from simlog.errors import InputError, Malformed
from simlog.proto import scene_pb2

BLOCK_BYTES = 1 << 20
PACKED_BELOW = 4096
MAX_LEAF_BYTES = 1 << 40


class Cut(NamedTuple):
    """A large leaf's tiles, each of which is a block."""

    first: int  # the number of its first block in the write
    blocks: int
    shape: Shape  # of the leaf, but with at least one axis
    tile: Shape
    lead: int  # A codec is not shown this many first axes, along which a tile has one index.


class Plan:
    """Block 0 is the pack of small leaves, if that has bytes. Raises Malformed."""

    def __init__(self, layout: Layout, shapes: Sequence[Shape]) -> None:
        self.forms = []
        for leaf, shape in zip(layout.leaves, shapes, strict=True):
            if leaf.dtype is None:
                raise Malformed(f"the leaf {leaf.name!r} has no dtype")
            if math.prod(filter(None, shape)) * max(leaf.dtype.itemsize, 1) > MAX_LEAF_BYTES:
                raise Malformed(f"the leaf {leaf.name!r}, of shape {shape}, is larger than 1 TiB")
            self.forms.append(Form(leaf.kind, leaf.dtype, shape, leaf.about))
        self.sizes = [form.nbytes for form in self.forms]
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
    tile = (*[1] * axis, rows, *shape[axis + 1 :])
    return Cut(first, math.prod(shape[:axis]) * runs, shape, tile, axis)


def encode_shapes(shapes: Sequence[Shape]) -> bytes:
    return scene_pb2.Shapes(sizes=itertools.chain.from_iterable(shapes)).SerializeToString()


_cached_plan = structure_cache(lambda layout, shapes: len(layout.leaves))(Plan)


def plan_of(snapshot: Snapshot) -> Plan:
    try:
        return _cached_plan(snapshot.layout, tuple([one.shape for one in snapshot.arrays]))
    except Malformed as error:
        raise InputError(f"Cannot store this state: {error}.") from error


@structure_cache(lambda layout, shapes: len(layout.leaves))
def stored_plan(layout: Layout, encoded_shapes: bytes) -> Plan:
    """Raises Malformed if the shapes do not fit the layout, or are beyond the limits."""
    try:
        sizes = scene_pb2.Shapes.FromString(encoded_shapes).sizes
    except DecodeError as error:
        raise Malformed("its shapes are malformed") from error
    if len(sizes) != sum(leaf.ndim for leaf in layout.leaves):
        raise Malformed("its shapes do not fit its structure")
    remaining = iter(sizes)
    return Plan(layout, [tuple(itertools.islice(remaining, leaf.ndim)) for leaf in layout.leaves])
