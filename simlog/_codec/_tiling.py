"""The cut of a large leaf into tiles. It is stored with the leaf, so it may change freely."""

import functools
import math
from typing import Any

import numpy as np

TILE_BYTES = 1 << 16
MOST_TILE_BYTES = 1 << 22
_MOST_TILES = 1 << 20
_COMPONENTS = 9  # The codec takes trailing axes with up to this many entries in all as components.


@functools.lru_cache(maxsize=1024)
def tile_shape(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, ...]:
    """The shape of a leaf's tiles. Those at the far end of an axis may be shorter.

    A tile is at most 4 MiB, unless one item is larger.
    """
    whole = len(shape)
    while whole > 1 and math.prod(shape[whole - 1 :]) <= _COMPONENTS:
        whole -= 1
    point_bytes = dtype.itemsize * math.prod(shape[whole:])
    if point_bytes > MOST_TILE_BYTES:
        whole, point_bytes = len(shape), dtype.itemsize
    # Each component is predicted alone, and pays for its own edges, so tiles of vectors are larger.
    wanted = TILE_BYTES * min(math.prod(shape[whole:]), 2)
    wanted = max(wanted, 2 * math.prod(shape) * dtype.itemsize // _MOST_TILES)
    points = max(min(wanted * 5 // 4, MOST_TILE_BYTES) // max(point_bytes, 1), 1)

    sides = [max(length, 1) for length in shape[:whole]]
    while math.prod(sides) > points:
        # Long rows are quicker to copy and to code, so the last axis is cut last.
        axis = max(
            range(whole), key=lambda a: (sides[a] > 1, sides[a] / (1 + (a == whole - 1) / 2))
        )
        sides[axis] = _shorter(shape[axis], sides[axis])
    return (*sides, *shape[whole:])


def _shorter(length: int, side: int) -> int:
    """A side below `side` that cuts `length` into nearly equal parts, or equal ones if it can."""
    parts = -(-length // min(side - 1, side * 7 // 8 or 1))
    even = (n for n in range(parts, min(parts * 3 // 2, parts + 256) + 1) if length % n == 0)
    return -(-length // next(even, parts))
