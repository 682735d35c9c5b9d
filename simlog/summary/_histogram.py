"""Histograms of any numbers at all."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.errors import InputError
from simlog.summary import _kinds as kinds
from simlog.summary._input import as_reals
from simlog.summary._kinds import Value, Warn, new_value
from simlog.summary._tensors import to_tensor

_LARGEST = float(np.finfo(np.float64).max)
# Far above the relative error of a value's computed place among the bins, even in float32.
_SLACK = 1e-5
# Values are counted in blocks that stay in the processor's cache.
_BLOCK = 1 << 15


def _check_bins(tag: str, bins: Any) -> int | NDArray[np.float64]:
    array = as_reals(bins, f"the bins of {tag!r}")
    if array.ndim == 0 and array.dtype.kind in "iu" and array > 0:
        return int(array)
    edges = array.astype(np.float64)
    finite = edges.ndim == 1 and len(edges) > 1 and np.isfinite(edges).all()
    if finite and (edges[1:] > edges[:-1]).all():
        return edges
    raise InputError(
        f"The bins of {tag!r} must be a positive count, or at least two finite edges that rise, "
        f"not {bins!r}."
    )


def _even_edges(low: float, high: float, bins: int) -> NDArray[np.float64]:
    if low == high:
        margin = max(0.5, abs(low) / 1024)
        return np.array([max(low - margin, -_LARGEST), min(high + margin, _LARGEST)])
    if math.isinf(high - low):
        return np.linspace(low / 4, high / 4, bins + 1) * 4
    # A very narrow range has fewer floats than edges.
    with np.errstate(over="ignore"):
        return np.unique(np.linspace(low, high, bins + 1).clip(low, high))


def _count_evenly(values: NDArray[Any], edges: NDArray[np.float64]) -> NDArray[np.intp]:
    """`np.histogram(values, edges)[0]` for even edges that span the values, without sorting."""
    bins = len(edges) - 1
    low, scale = float(edges[0]), bins / float(edges[-1] - edges[0]) * (1 + _SLACK)
    counts = np.zeros(bins, np.intp)
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]
        place = block - low
        place *= scale
        whole = np.floor(place)
        place *= 1 - 2 * _SLACK
        # Rounding could put these on either side of an edge, so they are compared with it.
        close = np.flatnonzero(place < whole)
        index = whole.astype(np.intp)
        index[close] = np.searchsorted(edges[1:-1], block[close], side="right")
        counts += np.bincount(index, minlength=bins)
    return counts


def histogram(tag: str, values: Any, bins: Any, warn: Warn) -> list[Value]:
    bins = _check_bins(tag, bins)
    if isinstance(values, np.ma.MaskedArray):
        values = values.compressed()
    flat = as_reals(values, f"the histogram {tag!r}").ravel()
    if flat.dtype.kind != "f":
        flat = flat.astype(np.float64)
    low, high = (float(flat.min()), float(flat.max())) if flat.size else (0.0, 0.0)
    if not (math.isfinite(low) and math.isfinite(high)):
        warn(tag, "has values that are not finite, which are left out of its histogram")
        return histogram(tag, flat[np.isfinite(flat)], bins, warn)

    value = new_value(tag, kinds.HISTOGRAMS)
    edges = _even_edges(low, high, bins) if isinstance(bins, int) else bins
    size = max(abs(low), abs(high))
    if isinstance(bins, int) and 1e-15 < size < 1e15 and (high - low) / bins > size * 1e-6:
        # The older form, which more tools read. One of TensorBoard's loaders turns it to float32
        # and trims empty outer bins, which does no harm here.
        histo = value.histo
        histo.min, histo.max, histo.num = low, high, flat.size
        wide = flat.astype(np.float64, copy=False)
        histo.sum, histo.sum_squares = wide.sum(), np.einsum("i,i", wide, wide)
        histo.bucket_limit.extend(edges[1:].tolist())
        histo.bucket.extend(_count_evenly(flat, edges).tolist())
        return [value]
    counts = np.histogram(flat.astype(np.float64, copy=False), edges)[0]
    if counts.sum() < flat.size:
        warn(tag, "has values outside the given edges, which are left out of its histogram")
    value.tensor.CopyFrom(to_tensor(np.column_stack([edges[:-1], edges[1:], counts])))
    return [value]
