"""The names of axes, and what each name says."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from simlog.errors import InputError

# Axis names, such as ("x", "y", "vector"). A string is split at commas and spaces, or else into
# letters: "x,y,vector" and "xyc" say the same.
Dims: TypeAlias = str | Sequence[str]
Interval: TypeAlias = tuple[float, float]

XYZ = ("x", "y", "z")
_VECTORS = frozenset({"vector", "component", "components"})
_COMPONENTS = _VECTORS | {"channel", "channels", "c"}
MOST_COMPONENTS = 3
_CLOCKS = frozenset({"t", "time"})
_NOT_SPACE = _CLOCKS | {"batch", "frame", "n"}
# The axes of grids. Of two, the one with the lower rank runs across a picture.
_RANKS = {"x": 0, "col": 0, "column": 0, "lon": 0, "y": 1, "row": 1, "lat": 1, "z": 2}
_LETTERS = frozenset("txyzc")


def _stem(name: str) -> str:
    """A tensor needs two names, such as "vector" and "vector2", or "vector_i" and "vector_j"."""
    return name.lower().partition("_")[0].rstrip("0123456789")


def names_components(name: str) -> bool:
    return _stem(name) in _COMPONENTS


def names_vector(name: str) -> bool:
    """Whether the entries of this axis are directions in space, as channels are not."""
    return _stem(name) in _VECTORS


def names_grid_axis(name: str) -> bool:
    return name.lower() in _RANKS


def may_be_space(name: str) -> bool:
    return name.lower() not in _NOT_SPACE and not names_components(name)


def split_dims(text: str) -> list[str]:
    """The names in a string, where no shape says how many: "xy" names two axes, and "time" one."""
    return list(text) if set(text) <= _LETTERS else text.replace(",", " ").split()


def guessed_names(shape: tuple[int, ...]) -> list[str] | None:
    """The axes of a grid that nothing describes. None if it has too few or too many."""
    components = ["vector"] * (len(shape) > 2 and shape[-1] <= MOST_COMPONENTS)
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
    space = known + [name for name in reversed(names) if may_be_space(name) and name not in known]
    # One spatial axis and time make a space-time diagram.
    return (space if len(space) > 1 else space + [name for name in names if name in _CLOCKS])[:3]


def runs_downward(name: str) -> bool:
    return name in ("row", "depth")


def component_axes(names: Iterable[str]) -> list[str]:
    return [name for name in names if names_components(name)]


def is_grid(shape: tuple[int, ...], names: Sequence[str] | None) -> bool:
    """Whether the names say that these are the cells of a grid."""
    return all(shape) and not _RANKS.keys().isdisjoint(names or ())


def is_positions(shape: tuple[int, ...], names: Sequence[str] | None) -> bool:
    """Whether a leaf could hold a point in each row."""
    is_table = len(shape) == 2 and shape[1] in (2, 3) and not is_grid(shape, names)
    return is_table and (names is None or names_components(names[1]))


def names_positions(leaf: str) -> bool:
    """The particles' velocities have the shape of their positions, so the name has to tell."""
    word = leaf.rpartition(".")[2].lower()
    return word in ("x", "r", "q", "xyz", "points", "tracers") or word.startswith(("pos", "coord"))


def bounds_by_dim(
    about: Mapping[str, Any], dims: Iterable[str] | None = None
) -> dict[str, Interval]:
    """The bounds by the name of their axis. A list of them belongs to those of `dims` in space.

    `dims` are the leaf's own, unless they are given.
    """
    bounds = about.get("bounds") or {}
    if not isinstance(bounds, dict):
        names = list(about.get("dims", ()) if dims is None else dims)
        for test in (names_grid_axis, may_be_space):
            if len(space := list(filter(test, names))) == len(bounds):
                names = space
        bounds = dict(zip(names, bounds, strict=False))
    return {dim: (float(lower), float(upper)) for dim, (lower, upper) in bounds.items()}
