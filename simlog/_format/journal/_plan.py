"""Where the leaves of one write lie: the small ones in a pack, the large ones in tiles."""

import itertools
import math
import weakref
from collections.abc import Sequence

from google.protobuf.message import DecodeError

from simlog._model import Form, Layout, Shape, Snapshot, structure_cache
from simlog.errors import InputError, Malformed
from simlog.proto import scene_pb2

PACK = -1  # in place of a leaf's index
PACKED_BELOW = 4096
MAX_LEAF_BYTES = 1 << 40
MAX_ENTRY = 1 << 26
_ENTRY_OVERHEAD = 256


class WritePlan:
    """Raises Malformed beyond the limits."""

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
        self.large = [index for index in range(len(shapes)) if index not in self.packed]
        columns = [PACK, *self.large] if self.pack_bytes else self.large
        # They count if the write is tiled.
        self.column_numbers = {index: number for number, index in enumerate(columns)}
        self.total_bytes = sum(self.sizes)
        self.encoded_shapes = encode_shapes(shapes)


def encode_shapes(shapes: Sequence[Shape]) -> bytes:
    return scene_pb2.Shapes(sizes=itertools.chain.from_iterable(shapes)).SerializeToString()


_cached_plan = structure_cache(lambda layout, shapes: len(layout.leaves))(WritePlan)


def plan_of(snapshot: Snapshot) -> WritePlan:
    try:
        plan = _cached_plan(snapshot.layout, tuple([one.shape for one in snapshot.arrays]))
    except Malformed as error:
        raise InputError(f"Cannot store this state: {error}.") from error
    if len(snapshot.layout.data) + len(plan.encoded_shapes) + _ENTRY_OVERHEAD > MAX_ENTRY:
        raise too_large_for_an_entry()
    return plan


def too_large_for_an_entry() -> InputError:
    return InputError(
        "Cannot store this state: its names, shapes and tiles take more than 64 MiB to describe. "
        "Use shorter keys, or gather small leaves into arrays."
    )


# An open scene holds the layouts that it has listed, however many, and these last as long.
_last_plans: weakref.WeakKeyDictionary[Layout, WritePlan] = weakref.WeakKeyDictionary()


@structure_cache(lambda layout, shapes: len(layout.leaves))
def stored_plan(layout: Layout, encoded_shapes: bytes) -> WritePlan:
    """Raises Malformed if the shapes do not fit the layout, or are beyond the limits."""
    if (plan := _last_plans.get(layout)) and plan.encoded_shapes == encoded_shapes:
        return plan
    try:
        sizes = scene_pb2.Shapes.FromString(encoded_shapes).sizes
    except DecodeError as error:
        raise Malformed("its shapes are malformed") from error
    if len(sizes) != sum(leaf.ndim for leaf in layout.leaves):
        raise Malformed("its shapes do not fit its structure")
    remaining = iter(sizes)
    shapes = [tuple(itertools.islice(remaining, leaf.ndim)) for leaf in layout.leaves]
    _last_plans[layout] = plan = WritePlan(layout, shapes)
    return plan
