"""The cut of a large leaf into tiles. It is stored with the leaf, so it may change freely."""

import functools
import math
from typing import Any

import numpy as np

MOST_TILE_BYTES = 1 << 22
_MOST_TILES = 1 << 20
_COMPONENTS = 9  # The codec takes trailing axes with up to this many entries in all as components.

# Grids over _LARGE_GRID are often read in parts. Finer tiles then spare more than they cost.
_TILE_BYTES, _FINE_TILE_ITEMS, _LARGE_GRID = 1 << 16, 1 << 12, 1 << 21
_BAND_ROWS = 64
_GROUP = 16  # values that the codec takes at a time


@functools.lru_cache(maxsize=1024)
def tile_shape(
    shape: tuple[int, ...], dtype: np.dtype[Any], *, compact: bool = False, raw: bool = False
) -> tuple[int, ...]:
    """The shape of a leaf's tiles. Those at the far end of an axis may be shorter.

    `compact` is for "small" and lossy leaves, whose size suffers more from fine tiles. `raw`
    tiles are so quick to read that finer ones would not repay the gathering.
    A tile is at most 4 MiB, unless one item is larger.
    """
    axes = len(shape)
    while axes > 1 and math.prod(shape[axes - 1 :]) <= _COMPONENTS:
        axes -= 1
    if dtype.itemsize * math.prod(shape[axes:]) > MOST_TILE_BYTES:
        axes = len(shape)
    components, size = math.prod(shape[axes:]), math.prod(shape) * dtype.itemsize
    is_grid = sum(length > 1 for length in shape[:axes]) > 1
    wanted = _TILE_BYTES
    if is_grid and size > _LARGE_GRID and not (compact or raw):
        wanted = min(_FINE_TILE_ITEMS * max(dtype.itemsize, 4), wanted)
    # Each component is predicted alone, and pays for its own edges, so tiles of vectors are larger.
    wanted = max(wanted * min(components, 2), 2 * size // _MOST_TILES)
    points = min(wanted * 5 // 4, MOST_TILE_BYTES) // max(components * dtype.itemsize, 1)

    sides = [max(length, 1) for length in shape[:axes]]
    # A band of whole rows is one piece of memory, which the codec uses where it lies.
    is_band = axes == 2 and size <= _LARGE_GRID and not compact and sides[1] * _BAND_ROWS <= points
    while math.prod(sides) > max(points, 1):
        # Of equals the first, as long rows are quicker.
        axis = 0 if is_band else sides.index(max(sides))
        sides[axis] = _shorter(shape[axis], sides[axis])
    is_one_piece = axes and components == 1 and tuple(sides[1:]) == shape[1:axes]
    if is_one_piece and wanted == _TILE_BYTES and sides[0] >= 2 * _GROUP:
        # To be used where it lies, it must also have whole groups.
        step = _GROUP // math.gcd(_GROUP, math.prod(sides[1:]))
        sides[0] = min(sides[0] + -sides[0] % step, shape[0])
    return (*sides, *shape[axes:])


def _shorter(length: int, side: int) -> int:
    """A side below `side` that cuts `length` into nearly equal parts, or equal ones if it can."""
    parts = -(-length // min(side - 1, side * 7 // 8 or 1))
    even = (n for n in range(parts, min(parts * 7 // 4, parts + 256) + 1) if length % n == 0)
    return -(-length // next(even, parts))
