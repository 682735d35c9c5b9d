"""Running sums in float64 that can be merged without losing digits."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Moments(NamedTuple):
    """Of `size` values for each component. The arrays have the shape of the components."""

    size: int
    low: NDArray[Any]
    high: NDArray[Any]
    mean: NDArray[Any]
    spread: NDArray[Any]  # the sum of squared distances from the mean

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Moments":
        """Over the last axis of `values`, which are float64 or complex128 and are overwritten."""
        sizes = np.abs(values) if values.dtype.kind == "c" else values
        low, high, mean = sizes.min(-1), sizes.max(-1), values.mean(-1)
        # The rounding of a sum would give a constant a spread, by which others then divide.
        if sizes is values:
            mean = np.where(low == high, low, mean)
        values -= mean[..., None]
        parts = values.view(np.float64)
        return cls(values.shape[-1], low, high, mean, np.square(parts, out=parts).sum(-1))

    @property
    def std(self) -> NDArray[Any]:
        return np.sqrt(self.spread / self.size)

    @property
    def rms(self) -> NDArray[Any]:
        return np.hypot(np.abs(self.mean), self.std)

    def repeated(self, times: int) -> "Moments":
        return self._replace(size=self.size * times, spread=self.spread * times)

    def pooled(self) -> "Moments":
        """All components as one."""
        low, high = self.low.min(), self.high.max()
        mean = low if low == high and np.isrealobj(self.mean) else self.mean.mean()
        spread = self.spread.sum() + self.size * np.square(np.abs(self.mean - mean)).sum()
        count = self.size * math.prod(self.mean.shape)
        return Moments(count, low, high, mean, spread)


def merge(a: Moments | None, b: Moments | None) -> Moments | None:
    """Chan's update. None stands for no values, and components that differ are pooled."""
    if a is None or b is None:
        return a or b
    if a.mean.shape != b.mean.shape:
        a, b = a.pooled(), b.pooled()
    size, step = a.size + b.size, b.mean - a.mean
    # With an infinite mean, the step would turn it into NaN.
    mean = np.where(np.isfinite(step), a.mean + step * (b.size / size), a.mean + b.mean)
    spread = a.spread + b.spread + np.square(np.abs(step)) * (a.size * b.size / size)
    return Moments(size, np.minimum(a.low, b.low), np.maximum(a.high, b.high), mean, spread)
