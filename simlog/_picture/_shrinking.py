"""Fitting a field to the pixels there are, so that no NaN and no extreme is lost."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from simlog._picture._missing import as_gaps

# For each pixel along an axis, its first cell. It also stands for the cells before the next one's.
Starts: TypeAlias = NDArray[np.intp]

_FEW = 16  # cells in a pixel, up to which a pass for each is quicker than `reduceat`
_NEAR = 5  # pixels along each axis, every other one, that tell a mixture from a feature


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


def _along(values: NDArray[Any], starts: Starts, axis: int, combine: np.ufunc) -> NDArray[Any]:
    if np.array_equal(starts, np.arange(values.shape[axis])):
        return values
    lasts = np.maximum(np.append(starts[1:], values.shape[axis]) - 1, starts)
    if (longest := int((lasts - starts).max()) + 1) > _FEW:
        return combine.reduceat(values, starts, axis)
    found = values.take(starts, axis)
    for offset in range(1, longest):
        combine(found, values.take(np.minimum(starts + offset, lasts), axis), out=found)
    return found


def _sampled(values: NDArray[Any], starts: Sequence[Starts]) -> NDArray[Any]:
    """One cell of each pixel, at random, since a regular choice would beat with a pattern."""
    shape, random, index = tuple(map(len, starts)), np.random.default_rng(0), []
    if shape == values.shape and all((np.diff(first) == 1).all() for first in starts):
        return values
    for axis, first in enumerate(np.ix_(*starts)):
        counts = np.diff(first, axis=axis, append=values.shape[axis])
        index.append(first + (random.integers(1 << 16, size=shape, dtype=np.uint16) * counts >> 16))
    return values[tuple(index)]


def _is_mixture(low: NDArray[Any], high: NDArray[Any]) -> NDArray[np.bool]:
    """Whether more of the pixels nearby reach about as low and as high than a line would make."""
    lows, highs = (
        sliding_window_view(np.pad(one, _NEAR - 1, constant_values=np.nan), low.shape)
        for one in (low, high)
    )
    floor, ceiling = 0.8 * low + 0.2 * high, 0.2 * low + 0.8 * high
    count = np.zeros(low.shape, np.uint8)
    for shift in itertools.product(range(0, 2 * _NEAR, 2), repeat=low.ndim):
        count += (lows[shift] <= floor) & (highs[shift] >= ceiling)
    return count > (_NEAR if low.ndim > 1 else 2)


def pixel_extremes(values: NDArray[Any], starts: Sequence[Starts]) -> tuple[NDArray[Any], ...]:
    """The least, the greatest and any one of each pixel's cells.

    A NaN among them is both extremes. Where all are missing, the least is above the greatest.
    """
    low, high = np.ma.filled(values, np.inf), np.ma.filled(values, -np.inf)
    for axis, first in enumerate(starts):
        low, high = _along(low, first, axis, np.minimum), _along(high, first, axis, np.maximum)
    return low, high, as_gaps(_sampled(values, starts))


def shrunk(values: NDArray[Any], starts: Sequence[Starts]) -> NDArray[np.float64]:
    """A value for each pixel: NaN if any of its cells is, or else the one that stands out, if any.

    A mean would wash out a spike, and turn the checkerboard of an instability into a calm grey.
    In a mixture none stands out, and one taken at random keeps the proportions.
    """
    return standing_out(*pixel_extremes(values, starts)).astype(np.float64, copy=False)


def standing_out(low: NDArray[Any], high: NDArray[Any], sample: NDArray[Any]) -> NDArray[Any]:
    """`shrunk`, from `pixel_extremes`, which can be taken a strip at a time."""
    if low.dtype != np.float32:
        low, high = low.astype(np.float64, copy=False), high.astype(np.float64, copy=False)
    if (missing := low > high).any():
        low, high = np.where(missing, np.nan, low), np.where(missing, np.nan, high)
        return np.ma.MaskedArray(standing_out(low, high, sample), missing)
    if np.array_equal(low, high):
        return low
    with np.errstate(invalid="ignore", over="ignore"):
        middle = low / 2 + high / 2
        below, above = _around(middle, np.fmin), _around(middle, np.fmax)
        usual = below / 2 + above / 2
        result = np.where((middle < usual) | np.isneginf(low), low, high)
        is_mixed = (middle == usual) | _is_mixture(low, high)
        result = np.where(is_mixed & np.isfinite(middle) & ~np.isnan(sample), sample, result)
        # On a slope, either end would make steps.
        is_slope = (high - low < 0.75 * (above - below)) & np.isfinite(middle)
        # Whole numbers may be labels, between which there is nothing. NaN is no fraction.
        if any((np.abs(ends - np.rint(ends)) > 0).any() for ends in (low, high)):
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
