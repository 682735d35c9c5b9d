"""The regions that plain NumPy indices stand for."""

from typing import Any

import numpy as np

from simlog._model._leaves import Shape
from simlog._model._regions import Region

_ALL, _BACKWARDS = slice(None), slice(None, None, -1)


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
