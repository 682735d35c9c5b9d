"""Where a scene's leaves lie: on grids, on meshes, on particles, or nowhere in space."""

import functools
import itertools
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import (
    XYZ,
    Axes,
    Mesh,
    axes_of,
    bounds_by_dim,
    centering_on,
    changing_axes,
    coordinates_by_dim,
    export_component_order,
    export_guessed_names,
    export_holds_batch,
    export_is_positions,
    export_names_positions,
    export_particle_axis,
    export_space,
    grid_coordinates,
    mesh_axes,
    mesh_of,
)
from simlog.arrays import centred
from simlog.errors import InputError, suggest
from simlog.export._columns import Column, Columns
from simlog.scene import source_of

_MAX_LIST = 16


class Field(NamedTuple):
    """A leaf on a grid, a mesh or particles, or with no axis in `space` on none."""

    column: Column
    space: tuple[int, ...]  # its axes, in the order of the grid's
    order: tuple[int, ...] | None = None  # the components, if they are not in the grid's order
    staggered: bool = False

    @property
    def channels(self) -> tuple[str, ...]:
        """The names along the last of `components`, if those are channels and not a vector."""
        return self._channels()[1]

    def _channels(self) -> tuple[list[int], tuple[str, ...]]:
        if self.column.about.keys() & {"components", "labels"} and self.column.dtype.kind != "T":
            for part in _axes(self.column).components:
                if len(part.channels) > 1 and part.axis not in self.space:
                    return [part.axis], part.channels
        return [], ()

    def _stored(self) -> list[int]:
        """The leaf's axes in the order that `arrange` gives them."""
        last = self._channels()[0]
        rest = [axis for axis in range(len(self.column.shape)) if axis not in (*self.space, *last)]
        return [*self.space, *rest, *last]

    @property
    def components(self) -> tuple[int, ...]:
        lengths = (self.column.shape[axis] for axis in self._stored()[len(self.space) :])
        return tuple(length for length in lengths if length != 1)

    def arrange(self, array: NDArray[Any]) -> NDArray[Any]:
        """The values at the cells' centres, with the axes in space first."""
        if array.dtype.kind == "T" or (not self.space and self.column.shapes is not None):
            return array
        array, count = array.transpose(self._stored()), len(self.space)
        array = array.reshape(array.shape[:count] + self.components)
        if self.order is not None:
            for axis in range(count, array.ndim - bool(self.channels)):
                array = array.take(self.order, axis)
        if not self.staggered:
            return array
        cells = centred(array.reshape(*array.shape[:count], count), range(count), count)
        return cells if count > 1 else cells[..., 0]


@dataclass
class Grid:
    dims: tuple[str, ...]
    lengths: tuple[int | tuple[int, ...], ...]  # in cells; by frame where they change
    bounds: tuple[tuple[float, float] | None, ...]
    fields: list[Field] = field(default_factory=list)
    axes: dict[str, Column] = field(default_factory=dict)  # the leaves that hold its coordinates
    nodes: bool = False  # Then `lengths` count those, and the outer ones lie on the bounds.
    uneven: dict[str, list[float]] = field(default_factory=dict)  # coordinates, from an adapter

    def extent(self, axis: int, cells: int) -> tuple[float, float]:
        return self.bounds[axis] or (0.0, float(max(cells - self.nodes, 0)))

    def even_coordinates(self, axis: int, cells: int) -> NDArray[np.float64]:
        return grid_coordinates(self.extent(axis, cells), cells, "node" if self.nodes else "cell")

    def coordinates(self, survey: Columns, axis: int, cells: int) -> NDArray[np.float64]:
        if self.dims[axis] in self.uneven:
            return np.array(self.uneven[self.dims[axis]])
        if self.dims[axis] in self.axes:
            return survey.read_static(self.axes[self.dims[axis]]).astype(np.float64)
        return self.even_coordinates(axis, cells)


class Cloud(NamedTuple):
    positions: Field
    fields: list[Field]


class Meshed(NamedTuple):
    """A mesh, and what lies on it."""

    mesh: Mesh
    points: Column
    cells: Column
    fields: dict[str, list[Field]]  # under "node" and "cell"


@dataclass
class Geometry:
    grids: list[Grid] = field(default_factory=list)
    meshes: list[Meshed] = field(default_factory=list)
    clouds: list[Cloud] = field(default_factory=list)
    values: list[Field] = field(default_factory=list)
    obstacles: dict[str, str] = field(default_factory=dict)
    unset: list[str] = field(default_factory=list)  # of a mesh object, parts that are None
    guesses: list[str] = field(default_factory=list)  # for the user to check


def _axes(column: Column, format: str = "") -> Axes:
    about = {**column.about, "dims": column.dims}
    if column.dims is None:
        del about["dims"]
    return axes_of(column.shape, about, "it", format)


def _misfit(column: Column) -> str | None:
    """Why the leaf's annotation cannot be right."""
    try:
        _axes(column)
    except InputError as error:
        return _reason(error)
    return None


def _reason(error: InputError) -> str:
    return str(error)[0].lower() + str(error)[1:].removesuffix(".")


def _extras(survey: Columns) -> set[str]:
    """The other parts of a library's mesh object, such as flags and sets. They are no grids."""
    declared = source_of(survey.scene).declared()
    said = [
        one.about for name, one in survey.columns.items() if "mesh" not in declared.get(name, {})
    ]
    meshes = set(filter(None, map(mesh_of, said)))
    owners = tuple(mesh.points[: mesh.points.rfind(".") + 1] for mesh in meshes)
    parts = {name for mesh in meshes for name in (mesh.points, mesh.cells)}
    return {
        name
        for name, column in survey.columns.items()
        if name.startswith(owners)
        and name not in parts
        and not column.about.keys() & {"mesh", "dims"}
    }


def locate(survey: Columns, positions: Collection[str] = (), *, meshes: bool = False) -> Geometry:
    """`positions` names the leaves that hold particles' positions, so that none is guessed.

    Without `meshes`, a mesh and all that lies on it are obstacles.
    """
    geometry = Geometry()
    columns, extras = [], _extras(survey)
    for name, column in survey.columns.items():
        if name in extras and column.obstacle == "it is None":
            geometry.unset.append(name)
        elif column.obstacle:
            geometry.obstacles[name] = column.obstacle
        elif column.dtype.kind not in "biufT" or column.dtype == np.longdouble:
            geometry.obstacles[name] = f"the format has no type for {column.dtype}"
        elif column.moves:
            geometry.obstacles[name] = "its bounds change from frame to frame"
        elif export_holds_batch(column):
            geometry.obstacles[name] = "it holds a batch, which Scene.create(count=...) would split"
        elif reason := _misfit(column):
            geometry.obstacles[name] = reason
        elif column.dtype.kind == "T" or name in extras:
            geometry.values.append(Field(column, ()))
        else:
            columns.append(column)
    columns = _place_particles(geometry, _place_on_meshes(geometry, columns, meshes), positions)
    used = {dim for one in columns for dim in one.dims or () if dim != one.name}
    axes = {one.name: one for one in columns if one.static and one.dims == (one.name,)}
    axes = {name: one for name, one in axes.items() if name in used}
    # Those that say the most come first, so that the others can join their grids.
    ranked = sorted(
        columns,
        key=lambda one: (not one.about.get("bounds"), "centering" not in one.about, not one.dims),
    )
    solid = any(len(export_space(one)) > 1 for one in columns)
    for column in ranked:
        if (solid and _is_short_list(column)) or (_is_axis(column) and column.name not in axes):
            geometry.values.append(Field(column, ()))
        elif column.name not in axes:
            _place_on_grid(geometry, column, axes, survey.scene.format)
    _join_unmarked_staggered(geometry)
    for name, column in axes.items():
        if not any(name in grid.axes for grid in geometry.grids):
            geometry.values.append(Field(column, ()))
    for fields in (
        *(one.fields for one in geometry.grids),
        *(one.fields for one in geometry.clouds),
    ):
        empty = [one.column.name for one in fields if 0 in one.components]
        geometry.obstacles |= dict.fromkeys(empty, "it has no components")
        fields[:] = [one for one in fields if one.column.name not in empty]
    geometry.grids = [grid for grid in geometry.grids if grid.fields]
    rank = {name: position for position, name in enumerate(survey.columns)}
    for grid in geometry.grids:
        grid.fields.sort(key=lambda one: rank[one.column.name])
    return geometry


def _is_short_list(column: Column) -> bool:
    """Beside grids of several axes, this is a quaternion or the like, rather than a grid of one."""
    described = (
        column.dims or column.about.keys() & {"bounds", "centering"} or column.shapes is not None
    )
    return not described and len(column.shape) == 1 and column.shape[0] <= _MAX_LIST


def _is_axis(column: Column) -> bool:
    """Whether it is the coordinate of an xarray object's axis, which its grid has already."""
    is_coordinate = column.about.get("xarray", {}).get("is") == "coordinate"
    return is_coordinate and column.dims == (column.name.rpartition(".")[2],)


def _place_on_meshes(geometry: Geometry, columns: list[Column], wanted: bool) -> list[Column]:
    """Returns the columns that are neither on a mesh nor part of one."""
    usable = {column.name: column for column in columns}
    found: dict[Mesh, Meshed] = {}
    taken: set[str] = set()
    for column in columns:
        if (mesh := mesh_of(column.about)) is None:
            continue
        taken |= {column.name, mesh.points, mesh.cells}
        try:
            for name in {mesh.points, mesh.cells} - usable.keys():
                why = geometry.obstacles.get(name)
                hint = f": {why}" if why else f".{suggest(name, usable)}"
                raise InputError(f"Its mesh needs the leaf {name!r}, which is not at hand{hint}")
            parts = usable[mesh.points], usable[mesh.cells]
            meshed = found.get(mesh) or Meshed(mesh, *parts, {"node": [], "cell": []})
            _place_on_mesh(meshed, column)
            found[mesh] = meshed
        except InputError as error:
            geometry.obstacles[column.name] = _reason(error)
    geometry.meshes = list(found.values()) if wanted else []
    if not wanted:
        geometry.obstacles |= {
            name: "it belongs to a mesh, which VTK can hold" for name in usable if name in taken
        }
    return [column for column in columns if column.name not in taken]


def _place_on_mesh(meshed: Meshed, column: Column) -> None:
    mesh, points, cells, fields = meshed
    of_points, of_cells = mesh_axes(mesh, points.shape, cells.shape, points.about, cells.about)
    if column.name in (mesh.points, mesh.cells):
        return
    axes = _axes(column)
    assert axes.rows is not None
    if changing_axes(column) - {axes.rows} or 0 in np.delete(column.shape, axes.rows):
        raise InputError("It has no components, or their number changes")
    three = column, points, cells
    there, *parts = np.broadcast_arrays(*(one.present is None or one.present for one in three))
    if not column.static and (there & ~(parts[0] & parts[1])).any():
        raise InputError("Some of its frames lack its mesh. Write that with each, or as static")
    lengths = map(Column.lengths, three, (axes.rows, of_points, of_cells))
    *counts, whole = np.broadcast_arrays(*lengths, np.atleast_1d(there & parts[0] & parts[1]))
    rows = np.unique(np.stack(counts, -1)[whole], axis=0).tolist()
    placed = _with_order(Field(column, (axes.rows,)), XYZ[:2])
    fields[centering_on(mesh, axes.centering, rows, "it")].append(placed)


def _place_particles(
    geometry: Geometry, columns: list[Column], named: Collection[str]
) -> list[Column]:
    """Returns the columns that are not on particles."""
    anchors = [one for one in columns if one.name in named]
    for column in anchors:
        if len(column.shape) != 2 or column.lengths(1) not in (1, 2, 3):
            geometry.obstacles[column.name] = (
                f"positions have the shape (particles, 1 to 3), and it has {column.shape}"
            )
    anchors = [one for one in anchors if one.name not in geometry.obstacles]
    if not named:
        candidates = list(filter(export_is_positions, columns))
        anchors = [one for one in candidates if export_names_positions(one.name)]
        for column in candidates:
            if not any(_is_beside(column, anchor) for anchor in anchors):
                anchors.append(column)
                geometry.guesses.append(
                    f"Took {column.name!r} for the positions of particles. If it is not, name them "
                    "with positions (--positions), or annotate its dims."
                )
    clouds = {
        one.name: Cloud(Field(one, (0,), export_component_order(one, XYZ[: one.shape[1]])), [])
        for one in anchors
    }
    geometry.clouds = list(clouds.values())
    rest = []
    for column in columns:
        if column.name in clouds or column.name in geometry.obstacles:
            continue
        if near := [anchor for anchor in anchors if _is_beside(column, anchor)]:
            best = max(near, key=functools.partial(_kinship, column))
            member = Field(column, (export_particle_axis(column) or 0,))
            clouds[best.name].fields.append(_with_order(member, XYZ[: best.shape[1]]))
        elif export_particle_axis(column) is not None:
            geometry.obstacles[column.name] = "no leaf holds the positions of its particles"
        else:
            rest.append(column)
    return rest


def _kinship(one: Column, other: Column) -> int:
    """How many containers two leaves share."""
    return sum(
        itertools.takewhile(bool, map(operator.eq, one.name.split("."), other.name.split(".")))
    )


def _is_beside(column: Column, anchor: Column) -> bool:
    """Whether `column` has a row for each of the anchor's points, in every frame that it is in."""
    axis = export_particle_axis(column) or 0
    if not column.shape or (column.dims and column.dims[axis] in XYZ):
        return False
    others = [column.lengths(one) for one in range(len(column.shape)) if one != axis]
    said = export_particle_axis(column) is not None or bool(
        column.dims and anchor.dims and column.dims[0] == anchor.dims[0]
    )
    if not all(isinstance(one, int) and (said or one <= 9) for one in others):
        return False
    there = np.True_ if column.present is None else column.present
    anchored = np.True_ if anchor.present is None else anchor.present
    return bool((~there | (anchored & np.equal(column.lengths(axis), anchor.lengths(0)))).all())


def _place_on_grid(
    geometry: Geometry, column: Column, axes: dict[str, Column], format: str
) -> None:
    space = export_space(column)
    if len(space) > 3 or changing_axes(column) - set(space):
        geometry.obstacles[column.name] = (
            f"its shape {column.shape} is not that of a grid with up to 3 axes and fixed "
            "components; annotate its dims as x, y, z and others"
        )
        return
    if not space:
        geometry.values.append(Field(column, ()))
        return
    unnamed = export_guessed_names(len(space), format)
    stored = tuple(column.dims[axis] for axis in space) if column.dims else unnamed
    names = column.dims or [
        stored[space.index(n)] if n in space else "" for n in range(len(column.shape))
    ]
    bounds = bounds_by_dim(column.about, names)
    cells = {dim: column.lengths(axis) for dim, axis in zip(stored, space, strict=True)}
    if not column.dims:  # It takes its axes' names from a leaf that is stored in the same shape.
        for grid in geometry.grids:
            pairs = sorted(zip(grid.fields[0].space, grid.dims, grid.lengths, strict=True))
            if [length for *_, length in pairs] == list(cells.values()) and not bounds:
                stored = tuple(dim for _, dim, _ in pairs)
                cells = dict(zip(stored, cells.values(), strict=True))
                break
    dims = tuple(sorted(stored)) if set(stored) <= set(XYZ) else stored
    placed = Field(column, tuple(space[stored.index(dim)] for dim in dims))
    # Without labels, PhiFlow gives the components in the order of the axes.
    is_phiflow = format == "phiflow1" or "types" in column.about
    placed = _with_order(placed, dims, stored if is_phiflow else ())
    lengths = tuple(cells[dim] for dim in dims)
    if column.about.get("staggered"):
        if placed.components != (len(dims),) * (len(dims) > 1):
            geometry.obstacles[column.name] = "it is staggered, but has no component for each axis"
            return
        placed, lengths = placed._replace(staggered=True), _one_less(lengths)
    extent = tuple(bounds.get(dim) for dim in dims)
    centering = column.about.get("centering", "cell" if bounds else None)
    nodes = centering == "node" and not placed.staggered
    uneven = {dim: one.tolist() for dim, one in coordinates_by_dim(column.about, dims).items()}
    for grid in geometry.grids:
        is_there = not (bounds or uneven) or (grid.bounds, grid.uneven) == (extent, uneven)
        alike = is_there and (not centering or grid.nodes == nodes)
        if (grid.dims, grid.lengths) == (dims, lengths) and alike:
            grid.fields.append(placed)
            return
    labels = {dim: axes[dim] for dim in dims if dim in axes and axes[dim].shape == (cells[dim],)}
    geometry.grids.append(Grid(dims, lengths, extent, [placed], labels, nodes, uneven))
    if not column.dims and stored != dims[::-1]:
        geometry.guesses.append(
            f"Took the axes of {column.name!r} for {', '.join(stored)}, though pictures take them "
            f"for {', '.join(dims[::-1])}. Annotate its dims to settle that."
        )


def _join_unmarked_staggered(geometry: Geometry) -> None:
    """PhiFlow 1 does not mark its staggered grids. They are one longer than the centred ones."""
    for faces in list(geometry.grids):
        for grid in geometry.grids:
            fits = (grid.dims, grid.lengths) == (faces.dims, _one_less(faces.lengths))
            if fits and all(_is_phiflow1_vector(one) for one in faces.fields):
                geometry.grids = [one for one in geometry.grids if one is not faces]
                for one in faces.fields:
                    grid.fields.append(one._replace(staggered=True))
                    geometry.guesses.append(f"Took {one.column.name!r} for a staggered grid.")
                break


def _is_phiflow1_vector(one: Field) -> bool:
    return one.column.about.get("phiflow") == 1 and one.components == (len(one.space),)


def _one_less(lengths: Sequence[int | tuple[int, ...]]) -> tuple[int | tuple[int, ...], ...]:
    return tuple(
        one - 1 if isinstance(one, int) else tuple(max(n - 1, 0) for n in one) for one in lengths
    )


def _with_order(one: Field, dims: Sequence[str], default: Sequence[str] = ()) -> Field:
    """A vector or a tensor may also have all three components where space has fewer."""
    lengths = one.components[: len(one.components) - bool(one.channels)]
    for along in (dims, XYZ):
        if lengths in ((len(along),), (len(along),) * 2):
            return one._replace(order=export_component_order(one.column, along, default))
    return one
