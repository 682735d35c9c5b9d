"""What a leaf's axes mean: space, components or particles.

An axis's name says it, from an annotation or from the leaf's library. Without names there is one
guess: the shape (n, 2) or (n, 3) holds the positions of particles, and any other is [z,] [y,] x,
followed by up to three components in the order x, y, z.

Programs rely on the places where statistics and exports decide otherwise. Each has a function at
the end of this module, named `statistics_*` or `export_*`, that says how it differs.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from simlog.errors import InputError

# Axis names, such as ("x", "y", "vector"). A string is split at commas and spaces, or else into
# letters: "x,y,vector" and "xyc" say the same.
Dims: TypeAlias = str | Sequence[str]
Interval: TypeAlias = tuple[float, float]

XYZ = ("x", "y", "z")
_VECTORS = frozenset({"vector", "component", "components"})
_COMPONENTS = _VECTORS | {"channel", "channels", "c"}
_MOST_COMPONENTS = 3
_CLOCKS = frozenset({"t", "time"})
_NOT_SPACE = _COMPONENTS | _CLOCKS | {"batch", "frame", "n"}
# The axes of grids. Of two, the one with the lower rank runs across a picture.
_RANKS = {"x": 0, "col": 0, "column": 0, "lon": 0, "y": 1, "row": 1, "lat": 1, "z": 2}
_LETTERS = frozenset("txyzc")


def split_dims(text: str) -> list[str]:
    """The names in a string, where no shape says how many: "xy" names two axes, and "time" one."""
    return list(text) if set(text) <= _LETTERS else text.replace(",", " ").split()


def guessed_names(shape: tuple[int, ...]) -> list[str] | None:
    """The axes of a grid that nothing describes. None if it has too few or too many."""
    components = ["vector"] * (len(shape) > 2 and shape[-1] <= _MOST_COMPONENTS)
    count = len(shape) - len(components)
    return [*XYZ[:count][::-1], *components] if 1 <= count <= len(XYZ) else None


def axis_names(shape: tuple[int, ...], dims: Dims | None, what: str) -> list[str]:
    """A name in lower case for each axis, from `dims` or else guessed."""
    if dims is None:
        if guess := guessed_names(shape):
            return guess
        raise InputError(
            f"Cannot tell the axes of {what} from its shape {shape}. A field has one to three "
            "spatial axes; name any others, as in dims=('batch', 'y', 'x', 'vector')."
        )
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
    """The up to three axes in space, with the one that runs across a picture first."""
    known = sorted((name for name in names if name in _RANKS), key=_RANKS.__getitem__)
    if len(known) > 1:
        return known[:3]
    space = known + [name for name in reversed(names) if name not in _NOT_SPACE | _RANKS.keys()]
    # One spatial axis and time make a space-time diagram.
    return (space if len(space) > 1 else space + [name for name in names if name in _CLOCKS])[:3]


def runs_downward(name: str) -> bool:
    return name in ("row", "depth")


def component_axes(names: Iterable[str]) -> list[str]:
    return [name for name in names if name in _COMPONENTS]


def vector_axis(names: Sequence[str]) -> str | None:
    """The axis whose entries are directions in space, as channels are not."""
    axes = component_axes(names)
    return axes[0] if len(axes) == 1 and axes[0] in _VECTORS else None


def component_order(
    about: Mapping[str, Any], axis: str, count: int, space: Iterable[str], format: str
) -> list[str]:
    """The direction of each of the `count` entries of a vector's `axis`."""
    labels = about.get("labels", {}).get(axis)
    if labels and len(labels) == count:
        return [str(label).lower() for label in labels]
    # PhiFlow 1 has its components in the order of its axes: z, y, x.
    return sorted(space, reverse=format == "phiflow1")


def is_grid(shape: tuple[int, ...], names: Sequence[str] | None) -> bool:
    """Whether the names say that these are the cells of a grid."""
    return all(shape) and not _RANKS.keys().isdisjoint(names or ())


def is_positions(shape: tuple[int, ...], names: Sequence[str] | None) -> bool:
    """Whether a leaf could hold a point in each row."""
    is_table = len(shape) == 2 and shape[1] in (2, 3) and not is_grid(shape, names)
    return is_table and (names is None or names[1] in _COMPONENTS)


def names_positions(leaf: str) -> bool:
    """The particles' velocities have the shape of their positions, so the name has to tell."""
    word = leaf.rpartition(".")[2].lower()
    return word in ("x", "r", "q", "xyz", "points", "tracers") or word.startswith(("pos", "coord"))


def bounds_by_dim(
    about: Mapping[str, Any], dims: Iterable[str] | None = None
) -> dict[str, Interval]:
    """The bounds by the name of their axis. A list of them belongs to the first of `dims`.

    Those are the leaf's own, unless they are given.
    """
    bounds = about.get("bounds") or {}
    if not isinstance(bounds, dict):
        bounds = dict(zip(about.get("dims", ()) if dims is None else dims, bounds, strict=False))
    return {dim: (float(lower), float(upper)) for dim, (lower, upper) in bounds.items()}


# The exceptions.


def statistics_components(shape: tuple[int, ...], dims: Sequence[str] | None) -> tuple[int, ...]:
    """Statistics keep four components apart, also after one axis, and know "vector_2" for one."""
    if dims is None or len(dims) != len(shape):
        return (len(shape) - 1,) if len(shape) > 1 and shape[-1] <= 4 else ()
    words = (dim.lower().partition("_")[0].rstrip("0123456789") for dim in dims)
    return tuple(axis for axis, word in enumerate(words) if word in _COMPONENTS)


class Series(Protocol):
    """A leaf over many frames, as an export sees it."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # the largest length of each axis
    about: dict[str, Any]

    @property
    def dims(self) -> tuple[str, ...] | None: ...
    def lengths(self, axis: int) -> int | tuple[int, ...]: ...


def changing_axes(leaf: Series) -> set[int]:
    return {axis for axis in range(len(leaf.shape)) if isinstance(leaf.lengths(axis), tuple)}


def _typed(leaf: Series, kind: str, names: Collection[str]) -> list[int]:
    """PhiFlow gives each axis a type. Elsewhere its name has to tell."""
    types, dims = leaf.about.get("types") or (), enumerate(leaf.dims or ())
    return [axis for axis, dim in dims if dim in names or kind in types[axis : axis + 1]]


def export_holds_batch(leaf: Series) -> bool:
    """Exports refuse a batch, where a picture shows its middle."""
    return any(leaf.shape[axis] > 1 for axis in _typed(leaf, "batch", {"batch"}))


def export_particle_axis(leaf: Series) -> int | None:
    """Exports take any axis for the one that counts particles, if it is said to."""
    return min(_typed(leaf, "instance", {"particle", "particles", "point", "points"}), default=None)


def export_is_positions(leaf: Series) -> bool:
    """Exports know particles in 1D, and take a table of three rows, or with bounds, for a grid."""
    if len(leaf.shape) != 2 or leaf.dtype.kind not in "fiu":
        return False
    if (axis := export_particle_axis(leaf)) is not None:
        return axis == 0 and leaf.lengths(1) in (1, 2, 3)
    bounds, first = leaf.about.get("bounds") or (), (leaf.dims or ("",))[0]
    on_grid = first in XYZ or (first in bounds if isinstance(bounds, dict) else len(bounds) == 1)
    many = leaf.shape[0] > _MOST_COMPONENTS or bool(changing_axes(leaf))
    return many and leaf.lengths(1) in (2, 3) and not on_grid


def export_names_positions(leaf: str) -> bool:
    """Exports match whole words, and know centres but not "r", "q" or "tracers"."""
    words = {"position", "positions", "pos", "points", "x", "xyz", "coords", "coordinates"}
    words |= {"center", "centers", "centre", "centres", "particles"}
    return leaf.rpartition(".")[2].lower() in words


def export_space(leaf: Series) -> list[int]:
    """Exports go by types and bounds too, and take a short axis for components wherever it is."""
    if leaf.dims and "types" in leaf.about:
        return _typed(leaf, "spatial", ())
    every = range(len(leaf.shape))
    names = leaf.dims or list(map(str, every))
    bounded = bounds_by_dim(leaf.about, names)
    if said := [axis for axis in every if names[axis] in bounded or names[axis] in XYZ]:
        return said
    long = changing_axes(leaf).union(one for one in every if leaf.shape[one] > _MOST_COMPONENTS)
    return [axis for axis in sorted(long) if names[axis] not in _COMPONENTS | {"batch"}]


def export_guessed_names(count: int, format: str) -> tuple[str, ...]:
    """Exports take axes in space without names for x, y, z, in the order opposite to pictures."""
    return XYZ[:count][:: -1 if format == "phiflow1" else 1]


def export_component_order(
    leaf: Series, dims: Sequence[str], stored: Sequence[str] = ()
) -> tuple[int, ...] | None:
    """Where the component along each of `dims` is; None if they are in that order.

    Exports take the labels of any axis that fit, and else the order `stored`.
    """
    for labels in (*leaf.about.get("labels", {}).values(), stored):
        if sorted(labels) == sorted(dims) and list(labels) != list(dims):
            return tuple(list(labels).index(dim) for dim in dims)
    return None
