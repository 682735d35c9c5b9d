"""Fitting a field to the pixels there are, so that no NaN and no extreme is lost."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# For each pixel along an axis, its first cell. It also stands for the cells before the next one's.
Starts: TypeAlias = NDArray[np.intp]


def pixel_starts(cells: int, pixels: int, edges: NDArray[Any] | None = None) -> Starts:
    """For even cells there are at most `pixels`. Cells with rising or falling `edges` fill all."""
    if edges is None:
        count = max(min(cells, pixels), 1)
        return np.arange(count) * cells // count
    places = (edges - edges[0]) / (edges[-1] - edges[0]) * pixels
    starts = np.searchsorted(places, np.arange(pixels), "right") - 1
    return np.maximum(starts, 0)


def _around(values: NDArray[Any], combine: np.ufunc) -> NDArray[Any]:
    """Each value, combined with those of its neighbours."""
    for axis, count in enumerate(values.shape):
        before, after = (values.take(np.arange(count) + n, axis, mode="clip") for n in (-1, 1))
        values = combine(values, combine(before, after))
    return values


def fitted(values: NDArray[Any], starts: Sequence[Starts]) -> NDArray[np.float64]:
    """A value for each pixel: NaN if any of its cells is, or else the one that stands out, if any.

    A mean would wash out a spike, and turn the checkerboard of an instability into a calm grey.
    """
    low = high = values.astype(np.float64, copy=False)
    is_whole = True
    for axis, first in enumerate(starts):
        is_whole &= bool(first[-1] == values.shape[axis] - 1 and np.diff(first).max(initial=0) < 2)
        low, high = np.minimum.reduceat(low, first, axis), np.maximum.reduceat(high, first, axis)
    if is_whole:
        return low
    with np.errstate(invalid="ignore", over="ignore"):
        middle = low / 2 + high / 2
        below, above = _around(middle, np.fmin), _around(middle, np.fmax)
        is_low = middle < below / 2 + above / 2
        result = np.where(is_low | np.isneginf(low), low, high)
        # On a slope, either end would make steps.
        is_slope = (high - low < 0.75 * (above - below)) & np.isfinite(middle)
        result = np.where(is_slope, middle, result)
    finite = np.isfinite(low) & np.isfinite(high)
    if finite.any():
        least = int(np.where(finite, low, np.inf).argmin())
        greatest = int(np.where(finite, high, -np.inf).argmax())
        beside = least - 1 if least % result.shape[-1] else least + 1
        shares = least == greatest and beside < result.size and finite.flat[beside]
        result.flat[beside if shares else least] = low.flat[least]
        result.flat[greatest] = high.flat[greatest]
    return result
