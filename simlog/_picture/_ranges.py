"""One scale and one view for many frames, which a blow-up or an escaped particle cannot blank."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Interval
from simlog._picture._missing import present
from simlog._picture._scale import Scale, fixed_scale, is_signed, scale_for

_FAR = 100  # Beside something this much larger, a field is left with two or three colours.
_ALIKE = 4  # Frames within this factor of each other are of one size.
_ABSURD = 1e6
_SAMPLES = 1 << 16
_DECADES, _SIGNED_DECADES = 12, 3  # on a logarithmic scale, below the weakest frame's peak
_ESCAPED = 4  # times the width of the crowd


def _sample(values: NDArray[Any]) -> NDArray[Any]:
    if len(values) <= _SAMPLES:
        return values
    return values[np.random.default_rng(0).integers(len(values), size=_SAMPLES)]


def _quantile(values: NDArray[Any], share: float) -> float:
    """NumPy's own takes ten times as long on a short curve, and a history has thousands."""
    rank = int(share * (len(values) - 1))
    return float(np.partition(values, rank)[rank])


def _core(values: NDArray[np.float64]) -> Interval:
    """The range without a few values that a wide gap parts from the rest. A peak has no gap."""
    low, high = float(values.min()), float(values.max())
    sample = _sample(values)
    middle = _quantile(sample, 0.5)
    with np.errstate(over="ignore"):
        for share in (0.99, 0.9):
            bulk = _quantile(np.abs(sample - middle), share)
            if bulk and max(high - middle, middle - low) > _FAR * bulk:
                distances = np.abs(values - middle)
                near = distances <= _FAR / _ALIKE * bulk
                if distances[~near].min() > _FAR * distances[near].max():
                    return float(values[near].min()), float(values[near].max())
    return low, high


def healthy_range(ranges: Sequence[Interval] | NDArray[Any], far: float = _FAR) -> Interval:
    """The union of the frames' ranges, less those of frames that come later and dwarf the usual."""
    ranges = np.asarray(ranges)
    ends = ranges / 2  # Halving keeps the difference of the largest floats finite.
    varied = ends[ends[:, 0] < ends[:, 1]]
    sizes = np.abs(ends - (varied[0].mean() if len(varied) else 0.0)).max(axis=1)
    usable = np.flatnonzero((sizes > 0) & ((ends[:, 0] < ends[:, 1]) | (not len(varied))))
    kept = np.ones(len(ends), bool)
    if len(usable):
        logs = np.log(sizes[usable])
        # Most frames may have blown up. Growth out of rounding errors ends nearer to 1 instead.
        absurd = (logs > logs[0] + math.log(_ABSURD)) & (logs > abs(logs[0]))
        usable, logs = usable[~absurd], logs[~absurd]
        ordered, reach = np.sort(logs), math.log(_ALIKE)
        alike = np.searchsorted(ordered, logs + reach) - np.searchsorted(ordered, logs - reach)
        usual = usable[alike.argmax()]
        size = sizes[: usual + 1].max()
        if sizes.max() / far > size:
            kept = sizes / _ALIKE <= size
    return float(ranges[kept, 0].min()), float(ranges[kept, 1].max())


class ValueRange:
    """Takes in the frames of one leaf, in order, and gives the scale that suits them."""

    def __init__(self, *, log: bool = False) -> None:
        self.log = log
        self.low, self.high = math.inf, -math.inf  # of all finite values
        self.has_nan = self.has_infinity = self.has_missing = False
        self._cores: list[Interval] = []
        self._peaks: list[float] = []

    def add(self, arrays: Iterable[NDArray[Any]]) -> None:
        arrays = list(arrays)
        self.has_missing |= any(map(np.ma.is_masked, arrays))
        values = np.concatenate([np.empty(0), *map(present, arrays)])
        if not (finite := np.isfinite(values)).all():
            self.has_nan |= bool(np.isnan(values).any())
            self.has_infinity |= bool(np.isinf(values).any())
            values = values[finite]
        if len(values):
            self.low = min(self.low, float(values.min()))
            self.high = max(self.high, float(values.max()))
        if self.log:
            values = np.log10(np.abs(values[values != 0]))
        if len(values):
            self._cores.append(_core(values))
            self._peaks.append(self._cores[-1][1])

    def extend(self, later: "ValueRange") -> None:
        """Take in the frames that another has taken in."""
        self.low, self.high = min(self.low, later.low), max(self.high, later.high)
        self.has_missing |= later.has_missing
        self.has_nan |= later.has_nan
        self.has_infinity |= later.has_infinity
        self._cores += later._cores
        self._peaks += later._peaks

    def beside(self, other: "ValueRange") -> "ValueRange":
        """For two runs on one scale. `other` widens it only where it is healthy by this one."""
        both = ValueRange(log=self.log)
        both.low, both.high = min(self.low, other.low), max(self.high, other.high)
        both._peaks = self._peaks + other._peaks
        if self._cores:
            own = healthy_range(self._cores)
            room = (own[1] - own[0]) or math.inf
            near = [
                one for one in other._cores if own[0] - room <= one[0] <= one[1] <= own[1] + room
            ]
            both._cores = [(min([own, *near])[0], max(high for _, high in [own, *near]))]
        else:
            both._cores = other._cores
        return both

    def healthy(self) -> Interval:
        """What the scale has to cover. With `log`, the magnitudes."""
        if not self._cores:
            return (1.0, 10.0) if self.log else (0.0, 1.0)
        if not self.log:
            return healthy_range(self._cores)
        # A logarithm is chosen to see growth, so only an absurd number of decades is cut off.
        low, high = healthy_range(self._cores, _FAR / 2)
        with np.errstate(over="ignore"):
            ends = np.power(10.0, [max(low, min(self._peaks) - _DECADES), high])
        low, high = ends.clip(np.finfo(float).tiny, np.finfo(float).max).tolist()
        return (low / 2 if low == high else low), high

    def scale(self, colormap: str | None = None, limits: Interval | None = None) -> Scale:
        if not self.log:
            return fixed_scale(limits, colormap) if limits else scale_for(*self.healthy(), colormap)
        low, high = limits or self.healthy()
        if limits is None and (self.high <= 0 > self.low or is_signed(self.low, self.high)):
            low = -high
        if low > 0:
            return fixed_scale((low, high), colormap)._replace(linear=0.0)
        reach = min([max(-low, high), *(10.0 ** min(peak, 308) for peak in self._peaks)])
        linear = max(10.0 ** (math.floor(math.log10(reach)) - _SIGNED_DECADES), 1e-300)
        return fixed_scale((low, high), colormap)._replace(linear=linear)


def crowd(points: NDArray[Any]) -> list[Interval]:
    """For each axis, the range of finite `points`, less a few that have flown far from the rest."""
    if not len(points):
        return [(0.0, 0.0)] * points.shape[1]
    sample = np.sort(_sample(points), axis=0)
    for few in dict.fromkeys((len(sample) // 50 + 1, len(sample) // 10 + 1)):
        if len(sample) < 6:
            break
        low, high = sample[few], sample[-1 - few]
        # Of a handful, the middle ones may lie close together by chance.
        room = (_ESCAPED if len(sample) > 30 else _FAR / _ALIKE) * (high - low).max()
        near = ((points >= low - room) & (points <= high + room)).all(axis=1)
        if room and near.any() and not near.all():
            points = points[near]
    return list(zip(points.min(axis=0).tolist(), points.max(axis=0).tolist(), strict=True))
