"""The names of axes and leaves, and what each name says."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from simlog.errors import InputError

# Axis names, such as ("x", "y", "vector"). A string is split at commas and spaces, or else into
# letters: "x,y,vector" and "xyc" say the same.
Dims: TypeAlias = str | Sequence[str]
Interval: TypeAlias = tuple[float, float]

XYZ = ("x", "y", "z")
CLOCKS = frozenset({"t", "time"})
PARTICLES = frozenset({"particle", "particles", "point", "points", "atom", "atoms"})
NODES, CELLS = frozenset({"node", "nodes"}), frozenset({"cell", "cells", "element", "elements"})

_VECTORS = frozenset({"vector", "component", "components"})
_COMPONENTS = _VECTORS | {"channel", "channels", "c"}
_NOT_SPACE = CLOCKS | {"batch", "frame", "n"}
_DIRECTIONS = {
    **dict.fromkeys(("x", "col", "column", "lon", "longitude"), "x"),
    **dict.fromkeys(("y", "row", "lat", "latitude"), "y"),
    **dict.fromkeys(("z", "depth", "altitude"), "z"),
}
# Of the vertical axes of weather and ocean models, which may run either way.
_LEVELS = re.compile(r"p?lev(els?)?|.+_level|bottom_top(_stag)?|s_(rho|w)|height|depth[tuvw]")
_PRESSURES = re.compile(r"[hk]?Pa|(m|milli|d|deci)bars?")
_POSITIONS = {"x", "r", "q", "xyz", "points", "particles", "tracers"}
_POSITIONS |= {"center", "centers", "centre", "centres"}
_LETTERS = frozenset("txyzc")


def _stem(name: str) -> str:
    """A tensor needs two names, such as "vector" and "vector2", or "vector_i" and "vector_j"."""
    return name.lower().partition("_")[0].rstrip("0123456789")


def names_components(name: str) -> bool:
    return _stem(name) in _COMPONENTS


def names_vector(name: str) -> bool:
    """Whether the entries of this axis are directions in space, as channels are not."""
    return _stem(name) in _VECTORS


def direction_named(name: str) -> str | None:
    """ "x", "y" or "z", for the usual names of a grid's axes."""
    return _DIRECTIONS.get(name.lower())


def may_be_space(name: str) -> bool:
    is_unnamed = name.startswith("dim_") and name[4:].isdigit()
    return not (name.lower() in _NOT_SPACE or names_components(name) or is_unnamed)


def names_levels(name: str) -> bool:
    return bool(_LEVELS.fullmatch(name.lower()))


def runs_downward(name: str, units: str | None = None) -> bool:
    """Rows and depths do, and so do levels of pressure."""
    is_pressure = names_levels(name) and _PRESSURES.fullmatch(units or "")
    return name.lower() == "row" or name.lower().startswith("depth") or bool(is_pressure)


def names_positions(leaf: str) -> bool:
    """The particles' velocities have the shape of their positions, so the name has to tell."""
    word = leaf.rpartition(".")[2].lower()
    return word in _POSITIONS or word.startswith(("pos", "coord"))


def split_dims(text: str) -> list[str]:
    """The names in a string, where no shape says how many: "xy" names two axes, and "time" one."""
    return list(text) if set(text) <= _LETTERS else text.replace(",", " ").split()


def axis_names(shape: tuple[int, ...], dims: Dims, what: str) -> tuple[str, ...]:
    """The `dims` that a user has given for an array of this shape, checked."""
    if isinstance(dims, str):
        words = dims.replace(",", " ").split()
        dims = words if len(words) > 1 or len(shape) == 1 else list(dims)
    names = tuple(map(str, dims)) if isinstance(dims, Iterable) else ()
    if len(names) != len(shape) or len({name.lower() for name in names}) != len(names):
        raise InputError(
            f"The shape of {what} is {shape}, so dims must give {len(shape)} different names, "
            f"not {dims!r}."
        )
    return names
