"""Running sums in float64 that can be merged without losing digits."""

import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import Alignment, Conversion


class Moments(NamedTuple):
    """The arrays have the shape of the components."""

    size: Any  # the values behind each: an int, or where cells are missing an array
    low: NDArray[Any]
    high: NDArray[Any]
    mean: NDArray[Any]  # 0 for a component without values
    spread: NDArray[Any]  # the sum of squared distances from the mean

    @classmethod
    def of(cls, values: NDArray[Any], missing: NDArray[np.bool] | None = None) -> "Moments":
        """Over the last axis of `values`, which are float64 or complex128 and are overwritten."""
        sizes = np.abs(values) if values.dtype.kind == "c" else values
        if missing is None:
            size, low, high, mean = values.shape[-1], sizes.min(-1), sizes.max(-1), values.mean(-1)
        else:
            size = values.shape[-1] - np.count_nonzero(missing, -1)
            low = np.where(missing, np.inf, sizes).min(-1)
            high = np.where(missing, -np.inf, sizes).max(-1)
            values[missing] = 0
            mean = values.sum(-1) / np.maximum(size, 1)
        # The rounding of a sum would give a constant a spread, by which others then divide.
        if sizes is values:
            mean = np.where(low == high, low, mean)
        values -= mean[..., None]
        if missing is not None:
            values[missing] = 0
        parts = values.view(np.float64)
        return cls(size, low, high, mean, np.square(parts, out=parts).sum(-1))

    @property
    def std(self) -> NDArray[Any]:
        return np.sqrt(self.spread / self.size)

    @property
    def rms(self) -> NDArray[Any]:
        return np.hypot(np.abs(self.mean), self.std)

    def repeated(self, times: int) -> "Moments":
        return self._replace(size=self.size * times, spread=self.spread * times)

    def pooled(self, kept: Collection[int] = ()) -> "Moments":
        """All components as one, but for those along the `kept` axes."""
        axes = tuple(axis for axis in range(self.mean.ndim) if axis not in kept)
        over: dict[str, Any] = {"axis": axes, "keepdims": len(axes) < self.mean.ndim}
        low, high = self.low.min(**over), self.high.max(**over)
        sizes = np.broadcast_to(self.size, self.mean.shape)
        count = sizes.sum(**over)
        mean = (self.mean * (sizes / np.maximum(count, 1))).sum(**over)
        mean = np.where((low == high) & np.isrealobj(self.mean), low, mean)
        spread = (self.spread + sizes * np.square(np.abs(self.mean - mean))).sum(**over)
        return Moments(count, low, high, mean, spread)

    def aligned(self, alignment: Alignment, *, of_differences: bool = False) -> "Moments":
        """Those of the aligned values. The arrays have all of the leaf's axes, or none."""
        scale, offset = alignment.conversion.scale, alignment.conversion.offset
        offset = 0 if of_differences else offset
        low, high = self.low * scale + offset, self.high * scale + offset
        mean = np.where(self.size, self.mean * scale + offset, 0)
        arrays = [*((low, high) if scale > 0 else (high, low)), mean, self.spread * scale**2]
        if not self.mean.ndim or self.mean.ndim != alignment.ndim:
            return Moments(self.size, *arrays)
        moved = dataclasses.replace(alignment, conversion=Conversion()).apply
        return Moments(moved(self.size) if np.ndim(self.size) else self.size, *map(moved, arrays))


def merge(a: Moments | None, b: Moments | None) -> Moments | None:
    """Chan's update. None stands for no values, and components that differ are pooled."""
    if a is None or b is None:
        return a or b
    if a.mean.shape != b.mean.shape:
        a, b = a.pooled(), b.pooled()
    size, step = a.size + b.size, b.mean - a.mean
    share = b.size / (size + (size == 0))
    # With an infinite mean, the step would turn it into NaN.
    mean = np.where(np.isfinite(step), a.mean + step * share, a.mean + b.mean)
    spread = a.spread + b.spread + np.square(np.abs(step)) * (a.size * share)
    return Moments(size, np.minimum(a.low, b.low), np.maximum(a.high, b.high), mean, spread)
