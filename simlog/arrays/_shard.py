"""A rank's box of a larger array."""

import operator
from typing import Any

import numpy as np

from simlog.arrays import Boxes, Encoded, Shard, adapter_of, reader
from simlog.errors import InputTypeError

LIBRARY = "simlog"
DIVISIBLE = True


def handles(cls: type) -> bool:
    return issubclass(cls, Shard)


def is_part(value: Shard) -> bool:
    return True


def _place(shard: Any) -> tuple[Any, ...]:
    if shard.start is None and shard.shape is None:
        return None, None
    try:
        return tuple(
            tuple(map(operator.index, np.ravel(one))) for one in (shard.start, shard.shape)
        )
    except (TypeError, ValueError):
        raise InputTypeError(
            f"a Shard's start and shape are both a whole number for each axis, or both None, "
            f"not {shard.start!r} and {shard.shape!r}"
        ) from None


def encode_part(value: Shard) -> Encoded:
    cls, adapter = type(value.local), adapter_of(value.local)
    local, about = Encoded(value.local) if adapter is None else adapter.encode(value.local)
    if not isinstance(local, np.ndarray) or not local.ndim or local.dtype.kind in "OT":
        raise InputTypeError(
            f"a Shard holds one array with axes and items of a fixed size, and this {cls.__name__} "
            "is none. Make a Shard of each of its arrays"
        )
    start, shape = _place(value)
    if "jax_key" in about and shape is not None:  # It is stored with an axis for its words.
        start, shape = (*start, 0), (*shape, local.shape[-1])
    return Encoded(Boxes(local, shape, [(start, local)]), about)


def encode(value: Shard) -> Encoded:
    """For a scene without ranks, whose one writer must hold all."""
    boxes, about = encode_part(value)
    ((start, local),), shape = boxes.held, boxes.shape
    if shape is not None and (any(start) or shape != local.shape[-len(shape) :]):
        raise InputTypeError(
            f"this Shard holds {local.shape} from {start} of {shape}, and no other rank is here to "
            "give the rest. Open the scene with comm="
        )
    return Encoded(local, about)


def shown(value: Shard) -> Encoded:
    """A summary is one rank's, and a picture of its part would pass for the whole."""
    raise InputTypeError("a Shard is only a part. Log what the ranks have reduced, or its .local")


def decode(template: Shard, stored: Encoded) -> Shard:
    whole: Any = stored.content
    start, shape = _place(template)
    if not getattr(whole, "shape", ()):
        raise ValueError("it has no axes")
    if shape is None:
        rank, ranks = reader.get()
        share, rest = divmod(whole.shape[0], ranks)
        start, sizes = (rank * share + min(rank, rest),), (share + (rank < rest),)
    else:
        sizes = tuple(np.shape(template.local))
        if shape != whole.shape[: len(whole.shape) - ("jax_key" in stored.about)]:
            raise ValueError(f"it has the shape {whole.shape}, and the Shard is one of {shape}")
        if 0 in sizes and len(start) == len(sizes):
            start = (0,) * len(start)
        elif not len(start) == len(sizes) == len(shape) or not all(
            0 <= low <= total - size for low, size, total in zip(start, sizes, shape, strict=True)
        ):
            raise ValueError(f"a box of {sizes} from {start} does not lie in {shape}")
    box = whole[tuple(slice(low, low + size) for low, size in zip(start, sizes, strict=True))]
    box = box.copy() if isinstance(whole, np.ndarray) else box
    adapter = adapter_of(template.local)
    local = box if adapter is None else adapter.decode(template.local, Encoded(box, stored.about))
    return Shard(local, template.start, template.shape)
