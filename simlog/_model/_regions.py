"""Parts of a leaf: which indices are picked along each axis, and the tiles that hold them."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simlog._model._leaves import NUMERIC, Form, Shape

# For each axis, ascending indices inside the leaf. Each axis is indexed by itself.
Picks: TypeAlias = tuple[range | NDArray[np.intp], ...]


class Region(NamedTuple):
    shape: Shape  # of the leaf that it is a part of
    picks: Picks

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
