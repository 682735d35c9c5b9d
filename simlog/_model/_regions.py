"""Parts of a leaf: which indices are picked along each axis, and the tiles that hold them."""

import bisect
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simlog._model._leaves import NUMERIC, Form, Shape

# For each axis, ascending indices inside the leaf. Each axis is indexed by itself.
Picks: TypeAlias = tuple[range | NDArray[np.intp], ...]

_ALL, _BACKWARDS = slice(None), slice(None, None, -1)


class Region(NamedTuple):
    shape: Shape  # of the leaf that it is a part of
    picks: Picks

    @classmethod
    def whole(cls, form: Form) -> "Region":
        """All of a leaf. Unlike a read without a region, it skips frames of another shape."""
        return cls(form.shape, tuple(map(range, form.shape)))

    @property
    def sizes(self) -> Shape:
        return tuple(map(len, self.picks))

    def suits(self, form: Form) -> bool:
        return form.shape == self.shape and form.kind in NUMERIC


def take(array: NDArray[Any], picks: Sequence[range | NDArray[np.intp]] | None) -> NDArray[Any]:
    """A view, unless indices are listed. None picks all."""
    slices = [
        slice(p.start, p.stop, p.step) if type(p) is range else slice(None) for p in picks or ()
    ]
    array = array[(*slices, ...)]
    for axis, pick in enumerate(picks or ()):
        if type(pick) is not range:
            array = array.take(pick, axis)
    return array


class Piece(NamedTuple):
    """What one tile holds of a region."""

    number: int  # of the tile, in C order
    shape: Shape  # of the tile, which is smaller at the leaf's far edges
    picks: Picks  # within the tile
    place: tuple[slice, ...]  # within the region


def pieces(shape: Shape, tile: Shape, picks: Picks | None) -> Iterator[Piece]:
    """The tiles that a region touches, in order. `tile` has as many axes as `shape`."""
    axes, stride = [], 1
    for size, side, pick in reversed(
        list(zip(shape, tile, picks or map(range, shape), strict=True))
    ):
        axes.append(list(_along(size, side, pick, stride)))
        stride *= -(-size // side)
    for parts in itertools.product(*reversed(axes)):
        numbers, sizes, within, place = zip(*parts, strict=True)
        yield Piece(sum(numbers), sizes, within, place)


def _along(size: int, side: int, pick: Any, stride: int) -> Iterator[tuple[int, int, Any, slice]]:
    start = 0
    while start < len(pick):
        index = int(pick[start]) // side
        low = index * side
        stop = bisect.bisect_left(pick, low + side, start)
        part = pick[start:stop]
        is_range = type(part) is range
        within = range(part[0] - low, part[-1] - low + 1, part.step) if is_range else part - low
        yield index * stride, min(side, size - low), within, slice(start, stop)
        start = stop


def split_basic(index: Any, shape: Shape) -> tuple[Region, tuple[Any, ...]] | None:
    """A region, and `rest` such that `take(leaf, region.picks)[rest]` is `leaf[index]`.

    None unless the index is valid and has only integers, slices, None and an ellipsis.
    """
    items = index if type(index) is tuple else (index,)
    picks: list[Any] = list(map(range, shape))
    rest: list[Any] = []
    axis = 0
    try:
        for item in items:
            cls = type(item)
            if cls is slice:
                pick = picks[axis][item]
                picks[axis] = pick if pick.step > 0 else pick[::-1] or range(0)
                rest.append(_ALL if pick.step > 0 else _BACKWARDS)
                axis += 1
            elif cls is int or (isinstance(item, np.integer) and cls is not np.timedelta64):
                first = picks[axis][item]
                picks[axis] = range(first, first + 1)
                rest.append(0)
                axis += 1
            elif item is None:
                rest.append(None)
            elif item is ... and ... not in rest:
                named = len([one for one in items if one is not None]) - 1
                axis += max(len(shape) - named, 0)
                rest.append(...)
            else:
                return None
    except (IndexError, TypeError, ValueError):  # NumPy has the words for it.
        return None
    return Region(shape, tuple(picks)), tuple(rest)


def slab(shape: Shape, limit: int) -> Shape:
    """The largest box of at most `limit` values that are neighbours in C order."""
    sides = []
    for size in reversed(shape):
        sides.append(max(min(size, limit), 1))
        limit //= max(size, 1)
    return tuple(reversed(sides))


def slabs(shape: Shape, limit: int, tile: Shape | None = None) -> Iterator[tuple[range, ...]]:
    """The picks of such boxes, which between them cover an array in C order.

    With `tile`, each box is made of whole tiles, and of one at least.
    """
    tile = tile or (1,) * len(shape)
    grid = tuple(-(-size // side) for size, side in zip(shape, tile, strict=True))
    sides = map(operator.mul, tile, slab(grid, limit // math.prod(tile)))
    cuts = [
        [range(size)[low : low + side] for low in range(0, size, side)]
        for size, side in zip(shape, sides, strict=True)
    ]
    return itertools.product(*cuts)
