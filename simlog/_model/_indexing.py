"""A NumPy index as a region to read, and an index that turns the region into NumPy's result."""

from typing import Any

import numpy as np

from simlog._model._leaves import Form
from simlog._model._regions import Region


def split_index(index: Any, form: Form) -> tuple[Region, Any]:
    """`take(leaf, region.picks)[rest]` is `leaf[index]`. Raises what NumPy would."""
    shape = form.shape
    picks: list[Any] = list(map(range, shape))
    if form.dtype.names and _names_fields(index):
        np.empty(0, form.dtype)[index]
        return Region(shape, tuple(picks)), index
    np.ndarray(shape, bool, b"\0", 0, (0,) * len(shape))[index]  # NumPy checks the index.
    items: list[Any] = []
    for item in index if isinstance(index, tuple) else (index,):
        if item is None or item is ... or type(item) in (int, slice):
            items.append(item)
        elif (array := np.asarray(item)).dtype == bool:
            items += array.nonzero() if array.ndim else [bool(array)]
        else:
            items.append(array.astype(np.intp))
    named = sum(item is not None and item is not ... and type(item) is not bool for item in items)
    axis, rest = 0, []
    for item in items:
        if item is None or item is ... or type(item) is bool:
            axis += len(shape) - named if item is ... else 0
            rest.append(item)
            continue
        picks[axis], within = _split(item, shape[axis])
        rest.append(within)
        axis += 1
    return Region(shape, tuple(picks)), tuple(rest)


def _names_fields(index: Any) -> bool:
    return isinstance(index, str) or (isinstance(index, list) and str in map(type, index))


def _split(item: Any, size: int) -> tuple[Any, Any]:
    if type(item) is slice:
        chosen = range(size)[item]
        if chosen.step < 0:
            return chosen[::-1] or range(0), slice(None, None, -1)
        return chosen, slice(None)
    if np.ndim(item) == 0:
        first = int(item) % size
        return range(first, first + 1), 0
    distinct, inverse = np.unique(np.where(item < 0, item + size, item), return_inverse=True)
    # Indices that broadcast to nothing are not checked by NumPy.
    return distinct[(distinct >= 0) & (distinct < size)], inverse.reshape(item.shape)
