"""Where a scene's leaves lie: on grids, on particles, or nowhere in space."""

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
    bounds_by_dim,
    changing_axes,
    export_component_order,
    export_guessed_names,
    export_holds_batch,
    export_is_positions,
    export_names_positions,
    export_particle_axis,
    export_space,
)
from simlog.arrays import centred
from simlog.export._columns import Column, Columns

_MAX_LIST = 16


class Field(NamedTuple):
    """A leaf on a grid, on particles, or with no axis in `space` on neither."""

    column: Column
    space: tuple[int, ...]  # its axes, in the order of the grid's
    order: tuple[int, ...] | None = None  # the components, if they are not in the grid's order
    staggered: bool = False

    @property
    def components(self) -> tuple[int, ...]:
        lengths = enumerate(self.column.shape)
        return tuple(length for axis, length in lengths if axis not in self.space and length != 1)

    def arrange(self, array: NDArray[Any]) -> NDArray[Any]:
        """The values at the cells' centres, with the axes in space first."""
        if array.dtype.kind == "T":
            return array
        array = np.moveaxis(array, self.space, range(count := len(self.space)))
        array = array.reshape(array.shape[:count] + self.components)
        if self.order is not None:
            array = array[..., list(self.order)]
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

    def extent(self, axis: int, cells: int) -> tuple[float, float]:
        return self.bounds[axis] or (0.0, float(cells))

    def coordinates(self, survey: Columns, axis: int, cells: int) -> NDArray[np.float64]:
        if self.dims[axis] in self.axes:
            return survey.read_static(self.axes[self.dims[axis]]).astype(np.float64)
        return centres(self.extent(axis, cells), cells)


class Cloud(NamedTuple):
    positions: Field
    fields: list[Field]


@dataclass
class Geometry:
    grids: list[Grid] = field(default_factory=list)
    clouds: list[Cloud] = field(default_factory=list)
    values: list[Field] = field(default_factory=list)
    obstacles: dict[str, str] = field(default_factory=dict)
    guesses: list[str] = field(default_factory=list)  # for the user to check


def centres(bounds: tuple[float, float], cells: int) -> NDArray[np.float64]:
    lower, upper = bounds
    return lower + (np.arange(cells) + 0.5) * ((upper - lower) / max(cells, 1))


def locate(survey: Columns, positions: Collection[str] = ()) -> Geometry:
    """`positions` names the leaves that hold particles' positions, so that none is guessed."""
    geometry = Geometry()
    columns = []
    for name, column in survey.columns.items():
        if column.obstacle:
            geometry.obstacles[name] = column.obstacle
        elif column.dtype.kind not in "biufT" or column.dtype == np.longdouble:
            geometry.obstacles[name] = f"the format has no type for {column.dtype}"
        elif column.moves:
            geometry.obstacles[name] = "its bounds change from frame to frame"
        elif export_holds_batch(column):
            geometry.obstacles[name] = "it holds a batch, which Scene.create(count=...) would split"
        elif column.dtype.kind == "T":
            geometry.values.append(Field(column, ()))
        else:
            columns.append(column)
    columns = _place_particles(geometry, columns, positions)
    used = {dim for one in columns for dim in one.dims or () if dim != one.name}
    axes = {one.name: one for one in columns if one.static and one.dims == (one.name,)}
    axes = {name: one for name, one in axes.items() if name in used}
    # Those that say the most come first, so that the others can join their grids.
    ranked = sorted(columns, key=lambda one: (not one.about.get("bounds"), not one.dims))
    solid = any(len(export_space(one)) > 1 for one in columns)
    for column in ranked:
        if solid and _is_short_list(column):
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
    described = column.dims or column.about.get("bounds") or column.shapes is not None
    return not described and len(column.shape) == 1 and column.shape[0] <= _MAX_LIST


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
    # PhiFlow 1 gives the components in the order of the axes.
    placed = _with_order(placed, dims, stored if format == "phiflow1" else ())
    lengths = tuple(cells[dim] for dim in dims)
    if column.about.get("staggered"):
        if placed.components != (len(dims),) * (len(dims) > 1):
            geometry.obstacles[column.name] = "it is staggered, but has no component for each axis"
            return
        placed, lengths = placed._replace(staggered=True), _one_less(lengths)
    extent = tuple(bounds.get(dim) for dim in dims)
    for grid in geometry.grids:
        if (grid.dims, grid.lengths) == (dims, lengths) and (not bounds or grid.bounds == extent):
            grid.fields.append(placed)
            return
    labels = {dim: axes[dim] for dim in dims if dim in axes and axes[dim].shape == (cells[dim],)}
    geometry.grids.append(Grid(dims, lengths, extent, [placed], labels))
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
    vector = one.components == (len(dims),)
    return one._replace(order=export_component_order(one.column, dims, default)) if vector else one
