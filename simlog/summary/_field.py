"""How a physical field should look: which planes, which way up, which range and colours.

Nothing here draws or knows of event files, so any renderer can share these choices.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simlog.errors import InputError
from simlog.summary._input import as_reals

# Axis names, such as ("x", "y", "vector"). A string is split at commas and spaces, or else into
# letters: "x,y,vector" and "xyc" say the same.
Dims: TypeAlias = str | Sequence[str]

SEQUENTIAL = "viridis"
DIVERGING = "RdBu_r"
NAN_COLOUR = (255, 0, 255)  # In neither colour map.

COMPONENT_AXES = frozenset({"vector", "component", "components", "channel", "channels", "c"})
_OTHER_AXES = frozenset({"batch", "time", "frame", "t", "n"})
# Of two axes, the one with the lower rank runs across the picture.
_RANKS = {"x": 0, "col": 0, "column": 0, "lon": 0, "y": 1, "row": 1, "lat": 1, "z": 2}
_DOWNWARD = frozenset({"row", "depth"})
_PLAIN_AXES = ("z", "y", "x")

# The share of the gap to the current values by which a range narrows with each frame.
_RELAXATION = 0.05
# Data is signed once the smaller side of zero is this share of the larger, and stays so down to
# the second figure. The undershoot of a density does not count, and the colours do not flicker.
_SIGNED, _STILL_SIGNED = 0.05, 0.005


class Plane(NamedTuple):
    """One picture's worth of a field."""

    # [rows, columns] with the top row first; for a field with one spatial axis, a plain curve.
    values: NDArray[np.floating[Any]]
    across: str
    up: str  # Empty for a curve.
    note: str  # Such as "magnitude, z=16": how the plane was taken from the field.


class Scale(NamedTuple):
    """The values at the two ends of a colour map. `low` is below `high`."""

    low: float
    high: float
    colormap: str

    def fractions(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Where the values lie between the ends, in 0..1. NaN stays NaN."""
        # Halving keeps the difference of the largest floats finite.
        unit = 0.5 if math.isinf(self.high - self.low) else 1.0
        inside = values.astype(np.float64).clip(self.low, self.high) * unit
        return (inside - self.low * unit) / (self.high * unit - self.low * unit)

    def colours(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        """The values as RGB, in a new last axis."""
        index = np.nan_to_num(self.fractions(values) * 255 + 0.5, nan=256, copy=False)
        return palette(self.colormap).take(index.astype(np.intp), axis=0)


def palette(colormap: str) -> NDArray[np.uint8]:
    """The 256 colours of a colour map with a Matplotlib name, then the colour of NaN."""
    return _palette(str(colormap))


@functools.cache
def _palette(colormap: str) -> NDArray[np.uint8]:
    from cmap import Colormap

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


def axis_names(shape: tuple[int, ...], dims: Dims | None, what: str = "the field") -> list[str]:
    """A name for each axis. Without `dims`: [z,] [y,] x, then components if there are up to 3."""
    if dims is None:
        components = ["vector"] if len(shape) > 2 and shape[-1] <= 3 else []
        spatial = len(shape) - len(components)
        if not 1 <= spatial <= 3:
            raise InputError(
                f"Cannot tell the axes of {what} from its shape {shape}. A field has one to three "
                "spatial axes; name any others, as in dims=('batch', 'y', 'x', 'vector')."
            )
        return [*_PLAIN_AXES[-spatial:], *components]
    if isinstance(dims, str):
        words = dims.replace(",", " ").split()
        dims = words if len(words) > 1 or len(shape) == 1 else list(dims)
    names = [str(name).lower() for name in dims] if isinstance(dims, Iterable) else []
    if len(names) != len(shape) or len(set(names)) != len(names):
        raise InputError(
            f"The shape of {what} is {shape}, so dims must give {len(shape)} different names, "
            f"not {dims!r}."
        )
    return names


def spatial_axes(names: Sequence[str]) -> list[str]:
    """The up to three axes to draw, with the one that runs across first."""
    free = [name for name in names if name not in COMPONENT_AXES]
    known = sorted((name for name in free if name in _RANKS), key=_RANKS.__getitem__)
    unknown = [name for name in reversed(free) if name not in _RANKS and name not in _OTHER_AXES]
    if len(known) > 1:
        return known[:3]
    # One spatial axis and time make a space-time diagram.
    spatial = known + unknown
    return (spatial if len(spatial) > 1 else spatial + [n for n in free if n in ("t", "time")])[:3]


def planes(array: Any, dims: Dims | None = None, what: str = "the field") -> list[Plane]:
    """What to show of a field: itself, or the three mid-slices of a volume.

    Vectors and complex numbers give their magnitude. Any further axis is cut in the middle.
    """
    values = as_reals(array, what)
    names = axis_names(values.shape, dims, what)
    spatial = spatial_axes(names)
    if not values.size or not spatial:
        raise InputError(
            f"There is nothing to draw in {what}: its axes {names} are {values.shape}."
        )
    sizes = dict(zip(names, values.shape, strict=True))
    spatial = [name for name in spatial if sizes[name] > 1] if len(spatial) == 3 else spatial
    if len(spatial) == 3:
        first, second, third = spatial
        views = [[first, second], [first, third], [second, third]]
    else:
        views = [spatial or spatial_axes(names)[:2]]
    return [_plane(values, sizes, view) for view in views]


def _plane(values: NDArray[Any], sizes: dict[str, int], view: list[str]) -> Plane:
    components = [name for name in sizes if name in COMPONENT_AXES and sizes[name] > 1]
    kept = [name for name in sizes if name in view or name in components]
    cut = values[tuple(slice(None) if name in kept else sizes[name] // 2 for name in sizes)]
    cut = cut.transpose([kept.index(name) for name in components + view[::-1]]).astype(np.float64)
    notes = [f"{n}={size // 2}" for n, size in sizes.items() if n not in kept and size > 1]
    if components:
        parts = cut.reshape(-1, *cut.shape[len(components) :])
        with np.errstate(over="ignore"):
            cut = functools.reduce(np.hypot, parts)
        notes.insert(0, "magnitude")
    if len(view) == 1:
        return Plane(cut, view[0], "", ", ".join(notes))
    return Plane(cut if view[1] in _DOWNWARD else cut[::-1], view[0], view[1], ", ".join(notes))


def finite_range(shown: Sequence[Plane]) -> tuple[float, float] | None:
    """The least and the greatest finite value, or None if there is none."""
    finite = np.concatenate([plane.values[np.isfinite(plane.values)] for plane in shown])
    return (float(finite.min()), float(finite.max())) if finite.size else None


def _is_signed(low: float, high: float, share: float) -> bool:
    return low < 0 < high and min(-low, high) >= share * max(-low, high)


def scale_for(
    low: float, high: float, colormap: str | None = None, *, signed: bool | None = None
) -> Scale:
    """The scale for values from `low` to `high`: centred on zero, and diverging, if signed."""
    if _is_signed(low, high, _SIGNED) if signed is None else signed:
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
        self._range: tuple[float, float] | None = None
        self._signed = False

    def update(self, shown: Sequence[Plane], colormap: str | None = None) -> Scale:
        """Take in the next frame, and give the scale for it."""
        if current := finite_range(shown):
            low, high = (
                (1 - _RELAXATION) * before + _RELAXATION * now
                for before, now in zip(self._range or current, current, strict=True)
            )
            first = self._range in (None, current)
            self._range = current if first else (min(low, current[0]), max(high, current[1]))
            self._signed = _is_signed(*self._range, _STILL_SIGNED if self._signed else _SIGNED)
        return scale_for(*(self._range or (0.0, 1.0)), colormap, signed=self._signed)
