"""One scale and one view for many frames, which a blow-up or an escaped particle cannot blank."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import Interval
from simlog._picture._missing import present
from simlog._picture._scale import (
    LABELS,
    MOST_CLASSES,
    Scale,
    finite_range,
    fixed_scale,
    is_signed,
    scale_for,
)

_FAR = 100  # Beside something this much larger, a field is left with two or three colours.
_ALIKE = 4  # Frames within this factor of each other are of one size.
_ABSURD = 1e6
_SAMPLES = 1 << 16
_LEAST_FILL = 999  # One value from this size on, far from all others, stands for no value.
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


def _highest_level(logs: NDArray[Any]) -> float:
    """The greatest size at which growth levels off, or 0. `logs` are those of the sizes, in order.

    A blow-up passes through each size as quickly as through the one before, or more so.
    """
    if not len(logs):
        return 0.0
    marks = np.searchsorted(logs, logs + math.log(_ALIKE) * np.arange(-1.5, 2)[:, None])
    below, near, above = np.diff(marks, axis=0)
    levels = np.flatnonzero(near > 1.5 * np.maximum(below, above) + 2)
    return math.exp(logs[marks[1:3, levels[-1]].sum() // 2]) if len(levels) else 0.0


def _is_absurd(logs: Any, first: float) -> Any:
    """Whether sizes have grown absurdly beyond the first. Both are given as logarithms.

    Growth out of rounding errors does not count: it ends nearer to 1 than it began.
    """
    return (logs > first + math.log(_ABSURD)) & (logs > abs(first))


def healthy_range(ranges: Sequence[Interval] | NDArray[Any], far: float = _FAR) -> Interval:
    """The union of the frames' ranges, less those of frames that come later and dwarf the usual.

    Only later growth that does not level off is a blow-up, so a decaying peak keeps its scale.
    """
    ranges = np.asarray(ranges)
    ends = ranges / 2  # Halving keeps the difference of the largest floats finite.
    varied = ends[ends[:, 0] < ends[:, 1]]
    sizes = np.abs(ends - (varied[0].mean() if len(varied) else 0.0)).max(axis=1)
    usable = np.flatnonzero((sizes > 0) & ((ends[:, 0] < ends[:, 1]) | (not len(varied))))
    kept = np.ones(len(ends), bool)
    if len(usable):
        logs = np.log(sizes[usable])
        absurd = _is_absurd(logs, logs[0])  # Most frames may have blown up.
        usable, logs = usable[~absurd], logs[~absurd]
        ordered, reach = np.sort(logs), math.log(_ALIKE)
        alike = np.searchsorted(ordered, logs + reach) - np.searchsorted(ordered, logs - reach)
        usual = usable[alike.argmax()]
        size = max(sizes[: usual + 1].max(), _highest_level(ordered))
        if sizes.max() / far > size:
            kept = sizes / _ALIKE <= size
    return float(ranges[kept, 0].min()), float(ranges[kept, 1].max())


def _is_feature(values: NDArray[Any], core: Interval) -> bool:
    """Whether the values beyond the core could be a small source, and are no fill value."""
    beyond = values[(values < core[0]) | (values > core[1])]
    if not len(beyond) or core[0] == core[1]:
        return False
    if beyond.min() == beyond.max() and abs(beyond[0]) >= _LEAST_FILL:
        return False
    reach = np.abs(beyond / 2 - core[0] / 2).max()
    return not _is_absurd(math.log(reach), math.log(core[1] / 2 - core[0] / 2 or math.ulp(0)))


def sample_with_extremes(values: NDArray[Any], count: int) -> NDArray[Any]:
    """About `count` values at random, and each stretch's extremes, which keep a peak's flanks."""
    if (flat := present(values)).size <= 2 * count:
        return flat
    starts = np.arange(0, flat.size, -(-flat.size * 64 // count))
    ends = np.concatenate([np.fmin.reduceat(flat, starts), np.fmax.reduceat(flat, starts)])
    if np.isinf(ends).any():
        ends = np.append(ends, finite_range([flat]) or ())
    return np.append(flat[np.random.default_rng(0).integers(flat.size, size=count)], ends)


class _Frame(NamedTuple):
    core: Interval
    whole: Interval  # with the values that lie far from the rest, if they could be a feature


class ValueRange:
    """Takes in the frames of one leaf, in order, and gives the scale that suits them."""

    def __init__(self, *, log: bool = False, labels: bool = False) -> None:
        """With `labels`, the scale has distinct colours unless other ones are asked for."""
        self.log, self.labels = log, labels and not log
        self.low, self.high = math.inf, -math.inf  # of all finite values
        self.has_nan = self.has_infinity = self.has_missing = False
        self._frames: list[_Frame] = []
        self._classes: set[float] = set()  # of labels, until they are too many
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
        if self.labels:
            self._classes.update(np.unique(values)[: MOST_CLASSES + 1].tolist())
        if self.log:
            values = np.log10(np.abs(values[values != 0]))
        if len(values):
            core = whole = _core(values)
            if not self.log and _is_feature(values, core):
                whole = float(values.min()), float(values.max())
            self._frames.append(_Frame(core, whole))
            self._peaks.append(core[1])

    @property
    def _cores(self) -> list[Interval]:
        """Each frame's range. What stands out from the start is a feature, and no blow-up."""
        low, high = next((one.whole for one in self._frames if one.core[0] < one.core[1]), (0, 0))
        room = _ALIKE * (high - low)
        return [
            whole if low - room <= whole[0] and whole[1] <= high + room else core
            for core, whole in self._frames
        ]

    def extend(self, later: "ValueRange") -> None:
        """Take in the frames that another has taken in."""
        self.low, self.high = min(self.low, later.low), max(self.high, later.high)
        self.has_missing |= later.has_missing
        self.has_nan |= later.has_nan
        self.has_infinity |= later.has_infinity
        self._frames += later._frames
        self._classes |= later._classes
        self._peaks += later._peaks

    def beside(self, other: "ValueRange") -> "ValueRange":
        """For two runs on one scale. `other` widens it only where it is healthy by this one."""
        both = ValueRange(log=self.log, labels=self.labels)
        both.extend(self)
        both.extend(other)
        if self._cores:
            own = healthy_range(self._cores)
            room = (own[1] - own[0]) or math.inf
            near = [
                one for one in other._cores if own[0] - room <= one[0] <= one[1] <= own[1] + room
            ]
            ends = min([own, *near])[0], max(high for _, high in [own, *near])
            both._frames = [_Frame(ends, ends)]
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
        if self.labels and colormap in (None, LABELS) and not limits and self._classes:
            return self._distinct_colours()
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

    def _distinct_colours(self) -> Scale:
        classes = sorted(self._classes) if len(self._classes) <= MOST_CLASSES else []
        return scale_for(self.low, self.high, LABELS, signed=False)._replace(classes=classes)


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
