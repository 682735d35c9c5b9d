"""The independent parts of a NumPy index. Each lists points along some of a leaf's axes."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from simlog._model import Picks, Shape

_POINTS_AT_ONCE = 1 << 15


class Group(NamedTuple):
    """Those of a factor's points that lie in one cell."""

    picks: Picks  # along the factor's axes
    chosen: NDArray[np.intp] | None  # the points in the flat outer product of `picks`; None: all
    place: slice | NDArray[np.intp]  # among the factor's points


class Factor(Protocol):
    axes: tuple[int, ...]  # of the leaf, ascending
    size: int  # how many points it has

    def groups(self, cell: Shape) -> Iterable[Group]:
        """For each cell that has points, when the leaf is cut into cells of this shape."""


class Run:
    """A slice or an integer."""

    def __init__(self, axis: int, indices: range) -> None:
        self.axes: tuple[int, ...] = (axis,)
        self.size, self._indices = len(indices), indices

    def groups(self, cell: Shape) -> Iterator[Group]:
        side, forwards = cell[self.axes[0]], self._indices.step > 0
        ascending, start = self._indices if forwards else self._indices[::-1], 0
        while start < self.size:
            stop = bisect.bisect_left(ascending, (ascending[start] // side + 1) * side, start)
            picks = (ascending[start:stop],)
            if forwards:
                yield Group(picks, None, slice(start, stop))
            else:
                place = slice(self.size - stop, self.size - start)
                yield Group(picks, np.arange(stop - start)[::-1], place)
            start = stop


class Points:
    """Integer arrays, by axis, that are broadcast against each other."""

    def __init__(self, lists: Mapping[int, NDArray[Any]], leaf: Shape) -> None:
        self.axes = tuple(lists)
        self._sizes = [leaf[axis] for axis in self.axes]
        arrays = np.broadcast_arrays(*lists.values())
        self.size = arrays[0].size
        self._lists = [one if one.ndim == 1 else one.flat for one in arrays]
        self._sorted: dict[Shape, list[NDArray[np.intp]]] = {}

    def _indices(self, points: slice | NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
        for indices, size in zip(self._lists, self._sizes, strict=True):
            yield indices[points].astype(np.intp) % size

    def _by_cell(self, cell: Shape) -> list[NDArray[np.intp]]:
        sides = [cell[axis] for axis in self.axes]
        counts = [-(-size // side) for size, side in zip(self._sizes, sides, strict=True)]
        # NumPy sorts integers of one or two bytes in linear time.
        cells = np.empty(self.size, np.min_scalar_type(math.prod(counts)))
        for start in range(0, self.size, _POINTS_AT_ONCE):
            some = slice(start, start + _POINTS_AT_ONCE)
            along = [one // side for one, side in zip(self._indices(some), sides, strict=True)]
            cells[some] = np.ravel_multi_index(along, counts)
        order = cells.argsort(kind="stable")
        cells = cells[order]
        return np.split(order, np.flatnonzero(cells[1:] != cells[:-1]) + 1)

    def groups(self, cell: Shape) -> Iterator[Group]:
        if cell not in self._sorted:
            self._sorted[cell] = self._by_cell(cell)
        for points in self._sorted[cell]:
            picks, chosen = [], np.zeros(len(points), np.intp)
            for indices in self._indices(points):
                distinct, within = np.unique(indices, return_inverse=True)
                picks.append(_compact(distinct))
                chosen = chosen * len(distinct) + within
            yield Group(tuple(picks), chosen, points)


class Mask:
    """A boolean array, whose points are in C order."""

    def __init__(self, axis: int, mask: NDArray[np.bool_]) -> None:
        self.axes = tuple(range(axis, axis + mask.ndim))
        self.size, self._mask = int(np.count_nonzero(mask)), mask

    def groups(self, cell: Shape) -> Iterator[Group]:
        mask, sides = self._mask, [cell[axis] for axis in self.axes]
        # A row is all from the last axis that is cut. Its points are neighbours in the result.
        last = max((n for n, side in enumerate(sides) if side < mask.shape[n]), default=0)
        in_row = tuple(range(last, mask.ndim))
        totals = np.asarray(mask.sum(in_row))
        following = np.asarray(totals.cumsum().reshape(totals.shape) - totals)  # in each row
        for corner in itertools.product(*map(range, [0] * mask.ndim, mask.shape, sides)):
            box = tuple(slice(low, low + side) for low, side in zip(corner, sides, strict=True))
            part = mask[box]
            if not part.any():
                continue
            rows: Any = (*box[:last], ...)
            counts, starts = part.sum(in_row), following[rows]
            place = np.repeat(starts.ravel() - (counts.cumsum() - counts.ravel()), counts.ravel())
            place += np.arange(len(place))
            starts += counts
            picks = []
            for n, low in enumerate(corner):
                used = np.flatnonzero(part.any(tuple(m for m in range(mask.ndim) if m != n)))
                part = part if len(used) == part.shape[n] else part.take(used, n)
                picks.append(_compact(used + low))
            yield Group(tuple(picks), np.flatnonzero(part), place)


def _compact(indices: NDArray[np.intp]) -> range | NDArray[np.intp]:
    """Ascending indices as a range if they have no gaps, which a source copies faster."""
    first, last = int(indices[0]), int(indices[-1])
    return range(first, last + 1) if last - first < len(indices) else indices
