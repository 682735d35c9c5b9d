"""An index with arrays, as boxes of the leaf to read and to index by NumPy."""

import contextlib
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import Region, Shape, slab, split_basic

# With no more cells than this for each point, sorting the points by tile would not repay.
_DENSE_MASK, _DENSE_POINTS = 64, 32


class Box(NamedTuple):
    """Holds some of the points that the arrays list."""

    region: Region
    within: tuple[Any, ...]  # takes those points out of the region
    points: slice | NDArray[np.intp]  # which they are, among all


class Gathering:
    """Any index but a field's name, for leaves of one shape. Raises what NumPy would."""

    def __init__(self, index: Any, shape: Shape) -> None:
        given = index if isinstance(index, tuple) else (index,)
        items = list(map(_plain, given))
        arrays = [one for one in items if isinstance(one, np.ndarray)]
        is_mask = len(arrays) == 1 and arrays[0].ndim > 0 and arrays[0].dtype == bool
        if is_mask:  # NumPy would take as long over the real one as over the values.
            nothing = np.zeros(arrays[0].shape, bool)
            pairs = zip(items, given, strict=True)
            given = tuple(nothing if item is arrays[0] else one for item, one in pairs)
        self.shape: Shape = np.broadcast_to(False, shape)[given].shape  # of the result

        unnamed = len(shape) - sum(map(_axes_taken, items))
        listing = [n for n, one in enumerate(items) if _lists(one)]
        # NumPy puts the points' axes first if anything stands between the items that list them.
        is_together = bool(listing) and listing[-1] - listing[0] < len(listing)
        before = items[: listing[0]] if is_together else []
        self._first_axis = sum(unnamed if one is ... else 1 for one in before)
        if is_mask:
            count, at = int(np.count_nonzero(arrays[0])), self._first_axis
            self.shape = (*self.shape[:at], count, *self.shape[at + 1 :])
            is_mask = count * _DENSE_MASK > arrays[0].size
        self._mask = arrays[0] if is_mask else None

        # With whole axes in place of the arrays, the index is a basic one.
        basic: list[Any] = []
        self._arrays: dict[int, NDArray[Any]] = {}  # by the leaf's axis
        self._positions: list[int] = []  # of those axes in the basic index
        flags, axis = {}, 0
        for item in items:
            taken = unnamed if item is ... else _axes_taken(item)
            if not isinstance(item, np.ndarray):
                basic.append(item)
            elif not taken:
                flags[len(basic)] = item
                basic.append(None)
            else:
                self._arrays |= enumerate([item] * taken if is_mask else _listed(item), axis)
                self._positions += range(len(basic), len(basic) + taken)
                basic += [slice(None)] * taken
            axis += taken
        split = split_basic(tuple(basic), shape)
        assert split is not None
        self._region = split[0]
        self._index = [flags.get(n, item) for n, item in enumerate(split[1])]
        sliced = sum(unnamed if one is ... else 1 for one in items if not _lists(one))
        implied = 0 if any(one is ... for one in items) else unnamed
        self._end_axis = self._first_axis + len(self.shape) - sliced - implied

    def boxes(self, tile: Shape, most_values: int, values_a_read: int) -> list[Box]:
        """Of at most `most_values`, unless tiles are larger or the points lie close together.

        One more read takes as long as decoding `values_a_read`. The result must not be empty.
        """
        picks, axes = self._region.picks, list(self._arrays)
        sides = [tile[axis] for axis in axes]
        across = math.prod(len(pick) for axis, pick in enumerate(picks) if axis not in axes)
        most_cells = most_values // across
        if self._mask is not None:
            return list(self._bands(self._mask, sides[0], most_cells))
        lists = [_from_the_start(array, len(picks[axis])) for axis, array in self._arrays.items()]
        around = self._box_around(lists, slice(None))
        cells = math.prod(len(around.region.picks[axis]) for axis in axes)
        count = math.prod(self.shape[self._first_axis : self._end_axis])
        if count * _DENSE_POINTS >= cells or cells * across <= values_a_read:
            return [around]
        lists = [one.ravel() for one in np.broadcast_arrays(*lists)]
        # Each tile by itself if few hold points, and otherwise many at a time.
        numbers = _cell_numbers(lists, sides)
        cost = np.count_nonzero(np.bincount(numbers)) * (values_a_read + math.prod(sides) * across)
        if cost > cells * across:
            grid = tuple(-(-len(picks[axis]) // tile[axis]) for axis in axes)
            counts = slab(grid, most_cells // math.prod(sides))
            numbers = _cell_numbers(lists, list(map(operator.mul, counts, sides)))
        order = numbers.argsort(kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
        return [self._box_around([one[some] for one in lists], some) for some in groups]

    def place(self, box: Box, blocks: NDArray[Any], result: NDArray[Any]) -> None:
        """`blocks` is the box's region of some frames, and `result` their C-contiguous results."""
        outer = math.prod(self.shape[: self._first_axis])
        inner = math.prod(self.shape[self._end_axis :])
        if len(blocks) == 1:
            values = np.asarray(blocks[0, ...][box.within], blocks.dtype)
        else:  # As the last axis, the frames stay where they are under any index.
            values = np.moveaxis(np.moveaxis(blocks, 0, -1)[*box.within, :], -1, 0)
        shape = len(blocks), outer, -1, inner
        result.reshape(shape)[:, :, box.points] = values.reshape(shape)

    def _box_around(self, lists: Sequence[NDArray[np.intp]], points: Any) -> Box:
        picks, index = list(self._region.picks), list(self._index)
        for axis, position, indices in zip(self._arrays, self._positions, lists, strict=True):
            low = int(indices.min())
            picks[axis], index[position] = range(low, int(indices.max()) + 1), indices - low
        return Box(Region(self._region.shape, tuple(picks)), tuple(index), points)

    def _bands(self, mask: NDArray[np.bool_], side: int, most_cells: int) -> Iterator[Box]:
        """A mask's points are in C order, so those of successive rows follow each other."""
        rows, done = max(most_cells // (mask[0].size * side), 1) * side, 0
        for first in range(0, len(mask), rows):
            band, picks = mask[first : first + rows], list(self._region.picks)
            if not (count := int(np.count_nonzero(band))):
                continue
            for n, axis in enumerate(self._arrays):
                used = np.flatnonzero(band.any(tuple(m for m in range(mask.ndim) if m != n)))
                band = band[(slice(None),) * n + (slice(used[0], used[-1] + 1),)]
                picks[axis] = picks[axis][first if n == 0 else 0 :][used[0] : used[-1] + 1]
            index = (
                *self._index[: self._positions[0]],
                band,
                *self._index[self._positions[-1] + 1 :],
            )
            yield Box(Region(self._region.shape, tuple(picks)), index, slice(done, done + count))
            done += count


def _plain(item: Any) -> Any:
    """An item of an index as NumPy takes it: None, an ellipsis, a slice, an int or an array."""
    if item is None or item is ... or type(item) is slice:
        return item
    if not isinstance(item, bool | np.bool_):
        with contextlib.suppress(TypeError):
            return operator.index(item)
    array = np.asarray(item)
    return array if array.size or isinstance(item, np.ndarray) else array.astype(np.intp)


def _lists(item: Any) -> bool:
    return isinstance(item, int | np.ndarray)


def _axes_taken(item: Any) -> int:
    if isinstance(item, np.ndarray) and item.dtype == bool:
        return item.ndim
    return item is not None and item is not ...


def _listed(array: NDArray[Any]) -> Sequence[NDArray[Any]]:
    """The indices along each axis that an array takes."""
    if array.dtype != bool:
        return [array]
    # `nonzero` is far slower on several axes.
    return np.unravel_index(np.flatnonzero(array), array.shape) if array.size else array.nonzero()


def _from_the_start(indices: NDArray[Any], length: int) -> NDArray[np.intp]:
    indices = indices.astype(np.intp, copy=False)
    return indices % length if indices.min() < 0 else indices


def _cell_numbers(lists: Sequence[NDArray[np.intp]], sides: Sequence[int]) -> NDArray[Any]:
    """For each point, a number for its cell in a grid of cells with these sides."""
    numbers = np.zeros(len(lists[0]), np.intp)
    for indices, side in zip(lists, sides, strict=True):
        numbers *= int(indices.max()) // side + 1
        numbers += indices // side
    # NumPy sorts integers of one or two bytes in linear time.
    return numbers.astype(np.min_scalar_type(int(numbers.max())))
