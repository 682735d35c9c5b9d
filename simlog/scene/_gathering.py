"""An index with arrays as regions to read, and the steps that make NumPy's result of them."""

import contextlib
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import Region, Shape
from simlog.scene._factors import Factor, Group, Mask, Points, Run


class Share(NamedTuple):
    """A region that holds some of an index's values, and where those belong in the result."""

    region: Region
    factors: Sequence[Factor]
    groups: Sequence[Group]  # one for each factor

    def place(self, blocks: NDArray[Any], result: NDArray[Any]) -> None:
        """`blocks` is the region of some frames, and `result` their C-contiguous results."""
        order = [1 + axis for factor in self.factors for axis in factor.axes]
        sizes = [math.prod(map(len, group.picks)) for group in self.groups]
        values = blocks.transpose(0, *order).reshape(len(blocks), *sizes)
        for axis, group in enumerate(self.groups, 1):
            values = values if group.chosen is None else values.take(group.chosen, axis)
        places: Sequence[Any] = [group.place for group in self.groups]
        if sum(type(place) is not slice for place in places) > 1:
            places = np.ix_(*(np.r_[place] for place in places))
        result.reshape(len(result), *(one.size for one in self.factors))[:, *places] = values


class Gathering:
    """Any index but a field's name, for leaves of one shape. Raises what NumPy would.

    A region picks along each axis by itself, so the one region around scattered points can be the
    whole leaf. Here the result is the outer product of independent factors, and each factor splits
    what it picks by tile.
    """

    def __init__(self, index: Any, shape: Shape) -> None:
        given = index if isinstance(index, tuple) else (index,)
        items = list(map(_plain, given))
        arrays = [one for one in items if isinstance(one, np.ndarray)]
        # A mask's indices would take more memory than its values, so one that is alone stays one.
        mask = (
            arrays[0] if len(arrays) == 1 and arrays[0].ndim and arrays[0].dtype == bool else None
        )
        checked = tuple(
            np.broadcast_to(False, item.shape) if mask is not None and item is mask else one
            for item, one in zip(items, given, strict=True)
        )
        np.broadcast_to(False, shape)[checked]  # NumPy checks the index.

        if not any(item is ... for item in items):
            items.append(...)
        unnamed = len(shape) - sum(map(_axes_taken, items))
        steps: list[tuple[Shape, list[Factor]]] = []  # the result's axes, with what fills them
        fixed: list[Factor] = []
        lists: dict[int, NDArray[Any]] = {}
        axis, advanced = 0, []
        for position, item in enumerate(items):
            if item is None:
                steps.append(((1,), []))
            elif item is ... or type(item) is slice:
                for one in [slice(None)] * unnamed if item is ... else [item]:
                    run = Run(axis, range(shape[axis])[one])
                    steps.append(((run.size,), [run]))
                    axis += 1
            else:
                advanced.append((position, len(steps)))
                if type(item) is int:
                    first = item % (shape[axis] or 1)
                    fixed.append(Run(axis, range(first, first + 1)))
                elif mask is not None and item is mask:
                    fixed.append(Mask(axis, mask))
                elif item.ndim:
                    lists.update(enumerate(item.nonzero() if item.dtype == bool else [item], axis))
                axis += _axes_taken(item)
        if advanced:
            # NumPy puts the axes of the arrays first if anything stands between them.
            together = advanced[-1][0] - advanced[0][0] < len(advanced)
            flags = [(int(one),) for one in arrays if not one.ndim]
            counts = [(one.size,) for one in fixed if isinstance(one, Mask)]
            common = np.broadcast_shapes(*(one.shape for one in lists.values()), *flags, *counts)
            step = common, [*fixed, *_independent(lists, common, shape)]
            steps.insert(advanced[0][1] if together else 0, step)
        self.shape = tuple(size for sizes, _ in steps for size in sizes)  # of the result
        # An index of integers alone gives a scalar, unless it has an ellipsis.
        self.is_scalar = not self.shape and not any(one is ... for one in given)
        self._leaf = shape
        self._factors = [factor for _, factors in steps for factor in factors]

    def shares(self, tile: Shape, limit: int) -> Iterator[Share]:
        """Regions of at most `limit` values, or one tile. No two touch the same tile."""
        cell = self._cell(tile, limit)

        def extend(groups: tuple[Group, ...]) -> Iterator[Share]:
            if len(groups) < len(self._factors):
                for group in self._factors[len(groups)].groups(cell):
                    yield from extend((*groups, group))
                return
            axes = itertools.chain.from_iterable(factor.axes for factor in self._factors)
            picks = dict(zip(axes, (p for group in groups for p in group.picks), strict=True))
            region = Region(self._leaf, tuple(picks[axis] for axis in range(len(picks))))
            yield Share(region, self._factors, groups)

        return extend(())

    def _cell(self, tile: Shape, limit: int) -> Shape:
        """A box of tiles. A factor's points in it span no tile that holds none of them."""
        cell = list(tile)
        most = {axis: min(f.size, self._leaf[axis]) for f in self._factors for axis in f.axes}
        for factor in sorted(self._factors, key=lambda one: -one.axes[-1]):
            if cut := [axis for axis in factor.axes if tile[axis] < self._leaf[axis]]:
                axis = cut[-1]
                others = math.prod(min(cell[n], most[n]) for n in most if n != axis)
                tiles = max(limit // (others * tile[axis]), 1)
                cell[axis] = (
                    self._leaf[axis] if others * most[axis] <= limit else tile[axis] * tiles
                )
        return tuple(cell)


def _plain(item: Any) -> Any:
    """An item of an index as NumPy takes it: None, an ellipsis, a slice, an int or an array."""
    if item is None or item is ... or type(item) is slice:
        return item
    if not isinstance(item, bool | np.bool_):
        with contextlib.suppress(TypeError):
            return operator.index(item)
    array = np.asarray(item)
    return array if array.size or isinstance(item, np.ndarray) else array.astype(np.intp)


def _axes_taken(item: Any) -> int:
    if isinstance(item, np.ndarray) and item.dtype == bool:
        return item.ndim
    return item is not None and item is not ...


def _independent(lists: dict[int, NDArray[Any]], common: Shape, leaf: Shape) -> Iterator[Factor]:
    """Arrays that vary along different axes of `common`, as those of `np.ix_` do, stay apart."""
    bundles: list[tuple[range, list[int]]] = []  # axes of `common`, and of the leaf
    spans = {}
    for axis, array in lists.items():
        varying = [n for n, size in enumerate(array.shape, len(common) - array.ndim) if size != 1]
        spans[axis] = range(varying[0], varying[-1] + 1) if varying else range(0)
    for axis, span in sorted(spans.items(), key=lambda item: (item[1].start, item[1].stop)):
        axes = [axis]
        if bundles and span.start < bundles[-1][0].stop:
            before, others = bundles.pop()
            span, axes = range(before.start, max(before.stop, span.stop)), [*others, axis]
        bundles.append((span, axes))
    for _, axes in bundles:
        yield Points({axis: lists[axis] for axis in sorted(axes)}, leaf)
