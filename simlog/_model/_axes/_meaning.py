"""The one rule that turns a shape, and what is said of a leaf, into the meaning of each axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model._axes._mesh import mesh_of
from simlog._model._axes._names import (
    XYZ,
    Interval,
    bounds_by_dim,
    guessed_names,
    is_positions,
    may_be_space,
    names_components,
    names_grid_axis,
    names_vector,
)
from simlog._model._meaning import CELLS, NODES, Components, Mesh, components_of, labelled_axes
from simlog.errors import InputError

_PARTICLES = frozenset({"particle", "particles", "point", "points", "atom", "atoms"})


def grid_coordinates(bounds: Interval, count: int, centering: str | None) -> NDArray[np.float64]:
    """Cells share the room between the bounds. The first and the last node lie on them."""
    lower, upper = bounds
    if centering == "node":
        return np.linspace(lower, upper, count)
    return lower + (np.arange(count) + 0.5) * ((upper - lower) / max(count, 1))


def coordinates_by_dim(
    about: Mapping[str, Any], dims: Sequence[str]
) -> dict[str, NDArray[np.float64]]:
    """Of the stretched axes that an adapter describes. Pictures have `dims` in lower case."""
    said = {dim.lower(): one for dim, one in about.get("coordinates", {}).items()}
    return {dim: np.array(said[dim.lower()], np.float64) for dim in dims if dim.lower() in said}


@dataclass(frozen=True, eq=False)
class Axes:
    """Each axis is in `space`, in `components`, the `rows`, or among the `others`."""

    shape: tuple[int, ...]
    names: tuple[str, ...]
    guessed: bool  # whether the names are a guess
    space: tuple[int, ...] = ()  # the axes of a grid, as they are stored
    components: tuple[Components, ...] = ()  # none for a scalar, two for a tensor
    rows: int | None = None  # the axis that counts particles, or a mesh's nodes or cells
    mesh: Mesh | None = None
    centering: str | None = None  # On a mesh, `centering_on` settles it.
    pseudo: bool = False
    staggered: bool = False  # Then each axis in space has one entry more than it has cells.
    bounds: Mapping[str, Interval] = field(default_factory=dict)
    given: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)  # stored coordinates
    boundary: Any = None

    @property
    def space_names(self) -> tuple[str, ...]:
        return tuple(self.names[axis] for axis in self.space)

    @property
    def others(self) -> tuple[int, ...]:
        """The axes that are none of the rest: a batch, or something unknown."""
        known = {*self.space, self.rows, *(one.axis for one in self.components)}
        return tuple(axis for axis in range(len(self.shape)) if axis not in known)

    def coordinates(self, name: str) -> NDArray[np.float64] | None:
        """Where the values lie along an axis, if that is known. If staggered, its faces."""
        if name in self.given:
            return self.given[name]
        if name not in self.bounds:
            return None
        count = self.shape[self.names.index(name)]
        centering = "node" if self.staggered else self.centering
        return grid_coordinates(self.bounds[name], count, centering)

    def sides(self, name: str) -> tuple[str | None, str | None]:
        """The kind of boundary at an axis's lower and upper end, in lower case, where it is said.

        A number gives "constant".
        """
        boundary = self.boundary
        if isinstance(boundary, list):
            in_space = len(boundary) <= len(self.space)
            boundary = dict(zip(self.space_names if in_space else self.names, boundary))  # noqa: B905
        return _kind(_side(boundary, name, 0)), _kind(_side(boundary, name, 1))

    def is_periodic(self, name: str) -> bool:
        return self.sides(name) == ("periodic", "periodic")


def _side(boundary: Any, dim: str, end: int) -> Any:
    """`boundary` is one for all sides, a dict by axis or by side ("x-"), or PhiFlow's own."""
    if not isinstance(boundary, dict):
        return boundary
    if "type" in boundary and not isinstance(boundary.get("dims"), dict):
        return boundary
    by_side = boundary["dims"] if "type" in boundary else boundary
    here = by_side.get(dim + "-+"[end], by_side.get(dim))
    return here[end] if isinstance(here, list) and len(here) == 2 else here


def _kind(boundary: Any) -> str | None:
    kind = boundary.get("type") if isinstance(boundary, dict) else boundary
    if isinstance(kind, int | float):
        return "constant"
    return None if kind is None else str(kind).lower().replace("_", "-")


def rules_out_positions(about: Mapping[str, Any]) -> bool:
    """Whether annotations say that a table of two or three columns is a field."""
    channels = components_of(0, about.get("components", ()), ()).channels
    return bool(channels or about.get("mesh") or about.get("centering"))


def axes_of(
    shape: tuple[int, ...],
    about: Mapping[str, Any],
    what: str = "the leaf",
    format: str = "",
    coordinates: Mapping[str, NDArray[np.float64]] | None = None,
) -> Axes:
    """What the axes of a leaf mean. `about` has its annotations, and what its adapter said.

    `format` is the scene's. `coordinates` has those of the axes that a leaf of their own gives.
    Raises InputError if `dims` or `components` do not fit the shape.
    """
    dims, labels, mesh = about.get("dims"), about.get("components", ()), mesh_of(about)
    if dims is not None and len(dims) != len(shape):
        raise InputError(f"The shape of {what} is {shape}, which does not fit its dims {dims}.")
    labelled = labelled_axes(shape, dims, labels)
    if labels and not labelled:
        raise InputError(
            f"The shape of {what} is {shape}, so it has no axis for the {len(labels)} components "
            f"{list(labels)}." + " If it is neither the first nor the last, give dims." * (not dims)
        )
    names = tuple(_guess(shape, about, labelled) if dims is None else dims)
    types = about.get("types") or ()
    types = types if len(types) == len(shape) else [""] * len(shape)
    parts = [
        axis
        for axis, name in enumerate(names)
        if axis in labelled or names_components(name) or types[axis] == "channel"
    ]
    free = [axis for axis in range(len(shape)) if axis not in parts]
    rows = _rows(
        names, types, free, mesh, bool(parts) and len(shape) == 2 and not about.get("bounds")
    )
    if mesh and rows is None:
        raise InputError(f"{what} is on a mesh, but its shape {shape} has no axis for that.")
    bounds = bounds_by_dim(about, [names[axis] for axis in free]) if rows is None else {}
    uneven = coordinates_by_dim(about, names)
    given = {
        name: values
        for name, values in {**(coordinates or {}), **uneven}.items()
        if name in names and values.shape == (shape[names.index(name)],)
    }
    space = _space(names, types, free, {*bounds, *uneven}) if rows is None else []
    spatial = [names[axis] for axis in space]
    components = []
    for axis in parts:
        own = labels if axis in labelled else about.get("labels", {}).get(names[axis], ())
        if len(own) != shape[axis]:
            own = _directions(shape[axis], spatial, about, format) * names_vector(names[axis])
        components.append(components_of(axis, list(map(str, own)), spatial))
    word = "" if rows is None or dims is None else names[rows].lower()
    implied = "node" if word in NODES else "cell" if word in CELLS else None
    return Axes(
        shape,
        names,
        dims is None,
        tuple(space),
        tuple(components),
        rows,
        mesh,
        about.get("centering", implied),
        bool(about.get("pseudo")),
        bool(about.get("staggered")),
        bounds,
        given,
        about.get("boundary"),
    )


def _guess(shape: tuple[int, ...], about: Mapping[str, Any], labelled: list[int]) -> list[str]:
    unknown = [f"dim_{axis}" for axis in range(len(shape))]
    parts, on_mesh = labelled, bool(about.get("mesh"))
    if on_mesh and not parts and shape:
        # Components come first in scikit-fem and its like.
        is_last = len(shape) > 1 and shape[-1] > 9 >= max(shape[:-1])
        parts = [axis for axis in range(len(shape)) if axis != (len(shape) - 1) * is_last]
    if is_positions(shape, None) and parts in ([], [1]) and not rules_out_positions(about):
        return ["particle", "vector"]
    if not parts and not on_mesh:
        return guessed_names(shape) or unknown
    count = len(shape) - len(parts)
    if count > (1 if on_mesh else len(XYZ)):
        return unknown
    rest = iter(["n"] if on_mesh else XYZ[:count][::-1])
    return [
        f"vector{parts.index(axis) + 1}".removesuffix("1") if axis in parts else next(rest)
        for axis in range(len(shape))
    ]


def _rows(
    names: Sequence[str], types: Sequence[str], free: list[int], mesh: Mesh | None, is_table: bool
) -> int | None:
    for axis in free:
        word = names[axis].lower()
        if word in _PARTICLES or types[axis] == "instance" or (mesh and word in NODES | CELLS):
            return axis
    if mesh:
        return next((axis for axis in free if names[axis].lower() != "batch"), None)
    return free[0] if is_table and free and names[free[0]].lower() == "n" else None


def _space(names: Sequence[str], types: Sequence[str], free: list[int], bounded: Any) -> list[int]:
    if any(types):
        return [axis for axis in free if types[axis] == "spatial"]
    said = [axis for axis in free if names_grid_axis(names[axis]) or names[axis] in bounded]
    if len(said) > 1 or bounded:
        return said
    rest = [n for n in free if may_be_space(names[n]) and names[n] != f"dim_{n}"]
    return rest if len(rest) <= len(XYZ) else said


def _directions(count: int, space: list[str], about: Mapping[str, Any], format: str) -> list[str]:
    """Those of a vector without labels: x, y, z, unless its library or its axes say otherwise."""
    if "types" in about and count == len(space):
        return space  # PhiFlow's follow its axes.
    if not all(name.lower() in XYZ for name in space):
        # On (lat, lon) or (row, col), either order is common.
        return space * (count == len(space) and not any(map(names_grid_axis, space)))
    order = sorted(space, key=str.lower) if count == len(space) else list(XYZ[:count])
    if len(order) != count or not {*map(str.lower, space)} <= {*map(str.lower, order)}:
        return []
    return order[::-1] if format == "phiflow1" else order
