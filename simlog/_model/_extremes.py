"""The least and greatest finite value of an array, and how many of its values are not finite."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model._dtypes import is_extended
from simlog._model._leaves import Extremes

_VALUES_AT_ONCE = 1 << 16  # They stay in the cache from one pass over them to the next.


def ordinary(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A native dtype that holds each value of `dtype` exactly, and that NumPy is quick with."""
    if is_extended(dtype):
        is_complex, is_integer = "complex" in dtype.name, "int" in dtype.name
        return np.dtype("c8" if is_complex else "i1" if is_integer else "f4")
    return np.dtype("f4") if dtype.char == "e" else dtype.newbyteorder("=")


def extremes(array: NDArray[Any]) -> Extremes:
    """As Python numbers, which are exact; a long double stays one. Takes little memory.

    Booleans count as 0 and 1, and a complex number as its two parts.
    """
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    lows, highs, nonfinite = [], [], 0
    for start in range(0, array.size, _VALUES_AT_ONCE):
        low, high, count = extremes_of_rows(flat[start : start + _VALUES_AT_ONCE][None])
        nonfinite += int(count[0])
        if low[0] == low[0]:
            lows.append(low.item())
            highs.append(high.item())
    return min(lows, default=None), max(highs, default=None), nonfinite


def extremes_of_rows(rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.int64]]:
    """The same for each row of a matrix that has columns. NaN stands for None."""
    rows = np.ascontiguousarray(rows, np.uint8 if rows.dtype == bool else ordinary(rows.dtype))
    if rows.dtype.kind == "c":
        rows = rows.view(rows.real.dtype)
    nonfinite = np.zeros(len(rows), np.int64)
    with np.errstate(invalid="ignore"):  # A signalling NaN would raise the flag.
        low, high = rows.min(axis=1), rows.max(axis=1)
        spoilt = ~(np.isfinite(low) & np.isfinite(high))
        if spoilt.any():
            values = rows[spoilt]
            finite = np.isfinite(values)
            values = np.where(finite, values, np.nan)
            low[spoilt], high[spoilt] = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
            nonfinite[spoilt] = values.shape[1] - np.count_nonzero(finite, axis=1)
    return low, high, nonfinite
