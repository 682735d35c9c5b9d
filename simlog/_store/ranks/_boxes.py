"""Whether the ranks' boxes make up one array."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from simlog._model import Shape
from simlog.errors import InputError


class ShardBoxes(NamedTuple):
    """What one rank says that it holds of a leaf."""

    shape: Shape | None  # None if its one box is to be joined to the others along the first axis
    boxes: tuple[tuple[Any, Shape], ...]  # the start and the shape of each


class Box(NamedTuple):
    rank: int
    number: int  # among its rank's
    start: Shape
    shape: Shape


def arranged(name: str, claims: Sequence[ShardBoxes]) -> tuple[Shape, list[Box]]:
    """The leaf's shape, and its boxes that are not empty. Raises InputError unless they fill it."""
    shape = claims[0].shape
    for rank, claim in enumerate(claims):
        if claim.shape != shape:
            raise InputError(
                f"The ranks disagree on the shape of {name!r}: rank 0 gives {shape}, and rank "
                f"{rank} {claim.shape}."
            )
    boxes = [
        Box(rank, number, start, sizes)
        for rank, claim in enumerate(claims)
        for number, (start, sizes) in enumerate(claim.boxes)
    ]
    if shape is None:
        return _joined(name, boxes)
    if min(shape, default=0) < 0 or max(shape, default=0) >> 60:
        raise InputError(f"{name!r} cannot have the shape {shape}.")
    for rank, _, start, sizes in boxes:
        if not len(start) == len(sizes) == len(shape) or not (
            0 in sizes or all(0 <= a <= c - b for a, b, c in zip(start, sizes, shape, strict=True))
        ):
            raise InputError(
                f"Rank {rank} holds {sizes} of {name!r} from {start}, which does not lie in its "
                f"shape {shape}. A Shard leaves out the ghost cells."
            )
    boxes = [box for box in boxes if 0 not in box.shape]
    if 0 not in shape:
        _require_cover(name, shape, boxes)
    return shape, boxes


def _joined(name: str, boxes: list[Box]) -> tuple[Shape, list[Box]]:
    filled = [box for box in boxes if box.shape[0]]
    first, count, placed = (filled or boxes)[0], 0, []
    for box in filled:
        if box.shape[1:] != first.shape[1:]:
            raise InputError(
                f"Cannot join the parts of {name!r} along their first axis: rank {first.rank} "
                f"holds {first.shape}, and rank {box.rank} {box.shape}."
            )
        placed.append(box._replace(start=(count, *[0] * (len(box.shape) - 1))))
        count += box.shape[0]
    return (count, *first.shape[1:]), [box for box in placed if 0 not in box.shape]


def _require_cover(name: str, shape: Shape, boxes: list[Box]) -> None:
    """A box adds 1 from its first corner on, and its other corners take that back, in turns.

    So the boxes fill the array once exactly if their signed corners cancel against the array's. If
    they do not, the first corner that is left is the first cell that is at fault.
    """
    signs = {(0,) * len(shape): -1}
    for box in boxes:
        ends = (
            [(low, 1)] + [(low + size, -1)] * (low + size < total)
            for low, size, total in zip(box.start, box.shape, shape, strict=True)
        )
        for corner in itertools.product(*ends):
            cell = tuple(index for index, _ in corner)
            signs[cell] = signs.get(cell, 0) + math.prod(sign for _, sign in corner)
    if not (left := [cell for cell, sign in signs.items() if sign]):
        return
    cell = min(left)
    holders = [
        str(box.rank)
        for box in boxes
        if all(a <= b < a + c for a, b, c in zip(box.start, cell, box.shape, strict=True))
    ]
    if not holders:
        raise InputError(f"The shards of {name!r} leave a gap: no rank holds {list(cell)}.")
    raise InputError(
        f"The shards of {name!r} overlap: ranks {' and '.join(holders[:4])} hold {list(cell)}. A "
        "Shard leaves out the ghost cells, and an array that every rank has whole needs none."
    )
