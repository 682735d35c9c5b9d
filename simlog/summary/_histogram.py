"""Histograms of any numbers at all."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import as_reals
from simlog.errors import InputError
from simlog.proto.summary_pb2 import HistogramProto
from simlog.summary import _kinds as kinds
from simlog.summary._kinds import Value, Warn, new_value
from simlog.summary._tensors import to_tensor

_LARGEST = float(np.finfo(np.float64).max)
# Far above the error of a value's computed place among the bins, relative to that place.
_SLACK = 1e-8
_MOST_BINS = 1_000_000
_MOST_QUICK_BINS = 255  # A bin's number must fit in a byte.
# Values are counted in blocks that stay in the processor's cache.
_BLOCK = 1 << 16
_ROW = 1 << 13


def _check_bins(tag: str, bins: Any) -> int | NDArray[np.float64]:
    if type(bins) is int and 0 < bins <= _MOST_BINS:
        return bins
    array = as_reals(
        bins[: _MOST_BINS + 2] if isinstance(bins, range) else bins, f"the bins of {tag!r}"
    )
    is_count = array.ndim == 0 and array.dtype.kind in "iu"
    if (int(array) if is_count else array.size - 1) > _MOST_BINS:
        raise InputError(f"The histogram {tag!r} may have at most {_MOST_BINS:,} bins.")
    if is_count and array > 0:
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
        # All steps share an axis, which a wide bin for a field that starts at zero would stretch.
        margin = max(1e-30, abs(low) / 1024)
        return np.array([max(low - margin, -_LARGEST), min(high + margin, _LARGEST)])
    if math.isinf(high - low):
        return np.linspace(low / 4, high / 4, bins + 1) * 4
    edges = np.append(np.arange(bins) * ((high - low) / bins) + low, high)
    # A very narrow range has fewer floats than edges.
    return edges if (edges[1:] > edges[:-1]).all() else np.unique(edges.clip(low, high))


def _sum_of_squares(values: NDArray[np.float64]) -> float:
    """In rows too short for BLAS to wake its threads."""
    whole = len(values) - len(values) % _ROW
    rows, rest = values[:whole].reshape(-1, _ROW), values[whole:]
    return float(np.vecdot(rows, rows).sum() + rest.dot(rest))


def _count_evenly(values: NDArray[Any], edges: NDArray[np.float64], histo: HistogramProto) -> None:
    """Fill in what `np.histogram` would count between even edges, and the sums, without sorting."""
    bins = len(edges) - 1
    scale = bins / (edges[-1] - edges[0]) * (1 + _SLACK)
    counts = np.zeros(bins + 1, np.intp)  # The extra one is for values at the last edge.
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]
        place = block.astype(np.float64)
        histo.sum += np.einsum("i->", place)
        histo.sum_squares += _sum_of_squares(place)
        place -= edges[0]
        place *= scale
        index = place.astype(np.uint8)
        place *= 1 - 2 * _SLACK
        # Rounding could put these on either side of an inner edge, so they are compared with it.
        close = ((place.astype(np.uint8) != index) & (index != bins)).nonzero()
        del place  # Counting can then reuse its memory, which is still in the cache.
        index[close] = edges[1:-1].searchsorted(block[close], side="right")
        if len(index) % 2:
            counts[index[-1]] += 1
        # Counting is the slowest part, and counting pairs of bytes halves it.
        pairs = np.bincount(index[: len(index) & ~1].view(np.uint16), minlength=256 * len(counts))
        table = pairs.reshape(-1, 256)[:, : len(counts)]
        counts += (table + table.T).sum(axis=0)
    counts[-2] += counts[-1]
    histo.bucket_limit.extend(edges[1:].tolist())
    histo.bucket.extend(counts[:-1].tolist())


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
    even = isinstance(bins, int) and bins <= _MOST_QUICK_BINS
    if even and 1e-15 < size < 1e15 and (high - low) / bins > size * 1e-6:
        # The older form, which more tools read. One of TensorBoard's loaders turns it to float32
        # and trims empty outer bins, which does no harm here.
        value.histo.min, value.histo.max, value.histo.num = low, high, flat.size
        _count_evenly(flat, edges, value.histo)
        return [value]
    counts = np.histogram(flat.astype(np.float64, copy=False), edges)[0]
    if counts.sum() < flat.size:
        warn(tag, "has values outside the given edges, which are left out of its histogram")
    value.tensor.CopyFrom(to_tensor(np.column_stack([edges[:-1], edges[1:], counts])))
    return [value]
