"""The range of a field's values, and the colours between its ends."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import Interval, as_reals
from simlog._picture._missing import as_gaps, present
from simlog.errors import InputError

SEQUENTIAL = "viridis"
DIVERGING = "RdBu_r"
LABELS = "labels"  # Distinct colours, for values that name something.
MOST_CLASSES = 18
_UNKNOWN_CLASS = (30, 30, 30)
NAN_COLOUR = (255, 0, 255)  # In neither colour map.
MISSING_COLOUR = (176, 176, 176)

# The share of the gap to the current values by which a range narrows with each frame.
_RELAXATION = 0.05
# Data is signed once the smaller side of zero is this share of the larger, and stays so down to
# the second figure. The undershoot of a density does not count, and the colours do not flicker.
_SIGNED, _STILL_SIGNED = 0.05, 0.005


class Scale(NamedTuple):
    """The values at the two ends of a colour map. `low` is below `high`."""

    low: float
    high: float
    colormap: str
    # For a logarithmic scale: 0, or if it passes through zero, how far around that it is linear.
    linear: float | None = None
    # For LABELS, the values that have a colour of their own. Without any, values take them in turn.
    classes: Sequence[float] = ()

    def _stretched(self, values: Any) -> Any:
        if not self.linear:
            return values if self.linear is None else np.log10(values)
        logs = np.log10(np.abs(values) / 2 + self.linear / 2) - np.log10(self.linear / 2)
        return np.sign(values) * logs

    def clips(self, low: float, high: float) -> tuple[bool, bool]:
        """Whether values from `low` to `high` pass the lower end, and whether the upper."""
        if self.colormap == LABELS:
            return False, False
        below, above = (abs(end) * 1e-6 * (self.linear is not None) for end in self[:2])
        return low < self.low - below, high > self.high + above

    def fractions(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Where the values lie between the ends, in 0..1. NaN for NaN and for missing ones."""
        if self.colormap == LABELS:
            return (self._bands(as_gaps(values.astype(np.float64))) + 0.5) / (MOST_CLASSES + 1)
        inside = self._stretched(as_gaps(values.astype(np.float64)).clip(self.low, self.high))
        low, high = float(self._stretched(self.low)), float(self._stretched(self.high))
        # Halving keeps the difference of the largest floats finite.
        unit = 0.5 if math.isinf(high - low) else 1.0
        return (inside * unit - low * unit) / (high * unit - low * unit or 1.0)

    def _bands(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Which of the colours of LABELS. The last is for a value that is none of the classes."""
        with np.errstate(invalid="ignore"):
            if not self.classes:
                # Each round starts at another colour, or rows of 18 labels would make stripes.
                # The powers of 2 modulo 19 take each value once, in steps that all differ.
                rounds, places = np.divmod(np.rint(values), MOST_CLASSES)
                starts = np.rint(np.exp2(rounds % MOST_CLASSES)) % (MOST_CLASSES + 1) - 1
                return (starts + places) % MOST_CLASSES
        classes = np.array(self.classes, np.float64)
        bands = np.searchsorted(classes[:-1] / 2 + classes[1:] / 2, values)
        is_known = np.isclose(classes[bands], values, rtol=1e-12, atol=1e-9)
        return np.where(np.isnan(values), np.nan, np.where(is_known, bands, MOST_CLASSES))

    def colours(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        """The values as RGB, in a new last axis."""
        index = np.nan_to_num(self.fractions(values) * 255 + 0.5, nan=256, copy=False)
        colours = palette(self.colormap).take(index.astype(np.intp), axis=0)
        if np.ma.is_masked(values):
            colours[np.ma.getmaskarray(values)] = MISSING_COLOUR
        return colours

    def labels(self) -> list[str]:
        """The top, middle and bottom of the scale, with enough digits to tell them apart."""
        marks = (self.high, self.low / 2 + self.high / 2, self.low)
        for digits in range(3, 8):
            texts = [f"{mark:.{digits}g}" for mark in marks]
            if len(set(texts)) == 3 and max(map(len, texts)) <= 10:
                return texts
        # The range is tiny beside its offset, so the upper marks count from the bottom one.
        return [f"+{marks[0] - marks[2]:.2g}", f"+{marks[1] - marks[2]:.2g}", f"{marks[2]:.4g}"]


def palette(colormap: str) -> NDArray[np.uint8]:
    """The 256 colours of a colour map with a Matplotlib name, then the colour of NaN."""
    return _palette(str(colormap))


@functools.cache
def _palette(colormap: str) -> NDArray[np.uint8]:
    from cmap import Colormap

    if colormap == LABELS:
        pairs = np.rint(Colormap("tab20")((np.arange(20) + 0.5) / 20)[:, :3] * 255).reshape(
            10, 2, 3
        )
        # The dark ones come first, and grey is left to missing cells.
        bands = np.vstack([*np.delete(pairs, 7, 0).swapaxes(0, 1), _UNKNOWN_CLASS])
        return np.vstack([bands[np.arange(256) * len(bands) // 256], NAN_COLOUR]).astype(np.uint8)
    name = colormap.removesuffix("_r")
    try:
        # cmap prints a warning for a short name that several of its collections have.
        full_name = Colormap.catalog().resolve(name) + colormap.removeprefix(name)
        colours = Colormap(full_name)(np.linspace(0, 1, 256))[:, :3]
    except KeyError as error:
        raise InputError(
            f"There is no colour map {colormap!r}. Try {SEQUENTIAL!r}, 'magma' or {DIVERGING!r}."
        ) from error
    return np.vstack([np.rint(colours * 255), NAN_COLOUR]).astype(np.uint8)


def finite_range(arrays: Iterable[NDArray[Any]]) -> Interval | None:
    """The least and the greatest finite value, or None if there is none."""
    ends: list[float] = []
    for values in map(present, arrays):
        own = [values.min(), values.max()] if values.size else []
        if not all(map(math.isfinite, own)):  # Only then is it worth a copy.
            own = list(finite_range([values[np.isfinite(values)]]) or ())
        ends += map(float, own)
    return (min(ends), max(ends)) if ends else None


def is_signed(low: float, high: float, share: float = _SIGNED) -> bool:
    return low < 0 < high and min(-low, high) >= share * max(-low, high)


def scale_for(
    low: float, high: float, colormap: str | None = None, *, signed: bool | None = None
) -> Scale:
    """The scale for values from `low` to `high`: centred on zero, and diverging, if signed."""
    if is_signed(low, high) if signed is None else signed:
        reach = max(-low, high)
        return Scale(-reach, reach, colormap or DIVERGING)
    if low == high:
        low, high = sorted((0.0, high or 1.0))
    return Scale(low, high, colormap or SEQUENTIAL)


def fixed_scale(limits: Any, colormap: str | None = None) -> Scale:
    """The scale between limits that the user chose. It diverges if zero is its middle."""
    ends = as_reals(limits, "the limits")
    if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] >= ends[1]:
        raise InputError(f"The limits must be two finite numbers, lowest first, not {limits!r}.")
    low, high = map(float, ends)
    return Scale(low, high, colormap or (DIVERGING if low == -high else SEQUENTIAL))


class SteadyRange:
    """The range of a field over time. It widens at once and narrows slowly."""

    def __init__(self) -> None:
        self._range: Interval | None = None
        self._signed = False

    def update(self, arrays: Iterable[NDArray[Any]], colormap: str | None = None) -> Scale:
        """Take in the next frame, and give the scale for it."""
        if current := finite_range(arrays):
            low, high = (
                (1 - _RELAXATION) * before + _RELAXATION * now
                for before, now in zip(self._range or current, current, strict=True)
            )
            first = self._range in (None, current)
            self._range = current if first else (min(low, current[0]), max(high, current[1]))
            self._signed = is_signed(*self._range, _STILL_SIGNED if self._signed else _SIGNED)
        return scale_for(*(self._range or (0.0, 1.0)), colormap, signed=self._signed)
