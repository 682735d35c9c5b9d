"""A place in space, which is found again on another grid or mesh."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simlog._model import XYZ, Axis
from simlog._picture._cells import conversion
from simlog._picture._facets import cell_around
from simlog._picture._field import Field
from simlog._picture._meshes import MeshField
from simlog.errors import InputError


class Coordinate(NamedTuple):
    name: str  # the direction of an axis in space, and the name of any other
    position: float | None
    units: str | None = None
    # Where either side has no positions, the index holds among as many cells.
    cell: int = 0
    cells: int = 0


Place: TypeAlias = Sequence[Coordinate]


class NoSuchPlace(InputError):
    """A field does not reach a place, or nothing says where that lies in it."""


def place_of(field: Field, at: Mapping[str, int], on: MeshField | None = None) -> list[Coordinate]:
    """`at` has an index for each axis. `on` is the field on its mesh, if it has one."""
    found = []
    for name, axis in field.axes.items():
        if on and name == on.rows:
            point, row = on.places[at[name]].tolist(), (at[name], axis.length)
            found += [Coordinate(XYZ[n], point[n], on.units, *row) for n in on.series.spanned]
            continue
        position = float(field.centres(name)[at[name]]) if field.is_placed(name) else None
        if axis.direction and axis.direction in field.leaf.curvilinear:
            position = float(field.curved_positions(axis.direction, at))
        found.append(Coordinate(_key(axis), position, axis.units, at[name], axis.length))
    return found


def cell_at(field: Field, place: Place, on: MeshField | None = None) -> dict[str, int]:
    """An index for each axis. Raises NoSuchPlace."""
    given, found = {one.name: one for one in place}, {}
    curved: dict[str, float] = {}
    for name, axis in field.axes.items():
        if on and name == on.rows:
            found[name] = _row_at(on, {key: given.pop(key) for key in XYZ if key in given})
            continue
        one = given.pop(_key(axis), None)
        if one is None and axis.length > 1:
            raise NoSuchPlace(f"The place has no {name}.")
        if one is None:
            found[name] = 0
        elif one.position is not None and axis.direction in field.leaf.curvilinear:
            curved[name] = one.position
        else:
            found[name] = _index_at(field, axis, one)
    for one in given.values():
        if one.cells > 1:
            raise NoSuchPlace(f"The place has a {one.name}, unlike the leaf.")
    return found | _curved_cell_at(field, curved, found) if curved else found


def _key(axis: Axis) -> str:
    return "row" if axis.role == "row" else axis.direction or axis.name


def _position(one: Coordinate, units: str | None) -> float:
    assert one.position is not None
    return float(conversion(one.units, units, one.name)(np.float64(one.position)))


def _index_at(field: Field, axis: Axis, one: Coordinate) -> int:
    if one.position is not None and field.is_placed(axis.name):
        if (index := field.cell(axis.name, _position(one, axis.units))) is None:
            raise NoSuchPlace(f"The place lies outside along {axis.name}.")
        return index
    if axis.role == "space" and one.cells != axis.length:
        raise NoSuchPlace(f"The place is unknown, as {axis.name} has other cells and no bounds.")
    if one.cell >= axis.length:
        raise NoSuchPlace(f"The place lies outside along {axis.name}.")
    return one.cell


def _row_at(on: MeshField, given: Mapping[str, Coordinate]) -> int:
    """The cell around a point, or the nearest of that cell's nodes."""
    axes = [n for n, name in enumerate(XYZ) if name in given and given[name].position is not None]
    if not {*on.series.spanned} <= {*axes} or len(axes) < len(given):
        raise NoSuchPlace("The place has too few coordinates for the mesh.")
    point = np.array([_position(given[XYZ[n]], on.units) for n in axes])
    # The row that was pinned stands, if it lies there or a blow-up has left it no position.
    # Otherwise a twin on a seam, or a sound neighbour, would take its place.
    first = given[XYZ[axes[0]]]
    if first.cell < first.cells == len(on.places):
        own = on.places[first.cell, axes]
        if (own == point).all() or np.isnan(own).any():
            return first.cell
    mesh = on.mesh._replace(points=on.mesh.points[:, axes])
    if (cell := cell_around(mesh, point)) is None:
        raise NoSuchPlace("The place lies outside the mesh.")
    if on.centering == "cell":
        return cell
    nodes = mesh.cells[cell]
    return int(nodes[np.linalg.norm(mesh.points[nodes] - point, axis=1).argmin()])


def _curved_cell_at(
    field: Field, positions: Mapping[str, float], known: Mapping[str, int]
) -> dict[str, int]:
    """Along the axes in `positions`, the nearest cell. It must be as near as its neighbours are."""
    offsets = []
    for name, position in positions.items():
        own = field.curved_positions(field.axes[name].direction or "", known, positions)
        offsets.append((own - position) / (np.ptp(own[np.isfinite(own)]) or 1))
    apart: NDArray[Any] = np.stack(offsets, -1)
    distances = np.nan_to_num(np.linalg.norm(apart, axis=-1), nan=np.inf)
    cell = np.unravel_index(distances.argmin(), distances.shape)
    around = apart[tuple(slice(max(n - 1, 0), n + 2) for n in cell)]
    if not distances[cell] <= np.nanmax(np.linalg.norm(around - apart[cell], axis=-1)) * 0.6:
        raise NoSuchPlace("The place lies outside the grid.")
    return dict(zip(positions, map(int, cell), strict=True))
