"""Which of a run's leaves share a grid, a mesh or a set of particles, by their descriptions."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from simlog._model import Axis, Mesh, Survey, centering_on, grid_coordinates, names_positions
from simlog.errors import InputError, MissingDataError, suggest
from simlog.export._columns import TEXT, Column, Columns, reason
from simlog.export._fields import Field, joined_vectors

_FEW_ROWS = 3


@dataclass
class Grid:
    """Fields on the same cells. `first` says where those lie, and no other contradicts it."""

    fields: list[Field]
    first: Field

    @functools.cached_property
    def axes(self) -> tuple[Axis, ...]:
        """Those of its cells or nodes, in the order x, y, z."""
        return self.first.description.at_centres().space_xyz

    @property
    def has_nodes(self) -> bool:
        return self.first.description.at_centres().centering == "node"

    def changes(self, found: Columns) -> bool:
        """Whether its axes may differ from frame to frame."""
        column, coordinates = self.first.column, filter(None, (one.coordinate for one in self.axes))
        is_placed_once = all(map(found.survey.is_constant, coordinates))
        return column.moves or column.shapes is not None or not is_placed_once

    def bounds(self, axis: Axis) -> tuple[float, float]:
        """Where nothing places them, cells have the size 1."""
        return axis.bounds or (0.0, float(max(axis.length - self.has_nodes, 0)))

    def positions(self, axis: Axis) -> NDArray[np.float64]:
        if axis.positions is not None:
            return axis.positions
        return grid_coordinates(
            self.bounds(axis), axis.length, "node" if self.has_nodes else "cell"
        )


@dataclass
class Particles:
    fields: list[Field]
    positions: Field
    guesses: list[str] = field(default_factory=list)  # for the user to check


@dataclass
class MeshWithFields:
    fields: list[Field]  # The description of each has its centering.
    mesh: Mesh
    points: Column
    cells: Column


@dataclass
class Geometry:
    grids: list[Grid] = field(default_factory=list)
    meshes: list[MeshWithFields] = field(default_factory=list)
    particles: list[Particles] = field(default_factory=list)
    values: list[Field] = field(default_factory=list)  # of the whole frame
    obstacles: dict[str, str] = field(default_factory=dict)
    guesses: list[str] = field(default_factory=list)  # about the grids, for the user to check

    def refuse(self, one: Field, why: str) -> None:
        self.obstacles |= dict.fromkeys(one.leaves, why)


def positions_needed(survey: Survey, names: Collection[str], named: Collection[str]) -> set[str]:
    """The leaves that place the particles among `names`, unless the user has `named` them."""
    found = set(named)
    for name in named or names:
        with contextlib.suppress(InputError, MissingDataError):  # `locate` says what is wrong.
            leaf = survey.describe(name)
            found.update(leaf.leaves if named else filter(None, [leaf.positions]))
    return found


def locate(found: Columns) -> Geometry:
    """Sort the leaves into grids, meshes, sets of particles and values of the whole frame."""
    geometry, usable = Geometry(), {}
    for name, column in found.columns.items():
        if column.description.purpose == "detail" and column.obstacle == "it is None":
            continue  # A part of a mesh object that is not set.
        if why := _obstacle(column):
            geometry.obstacles[name] = why
        else:
            usable[name] = column
    placing = {
        axis.coordinate
        for name, column in usable.items()
        for axis in column.description.space
        if axis.coordinate != name
    }
    by_kind: dict[str, list[Field]] = {"grid": [], "mesh": [], "points": []}
    for one in joined_vectors(found, [usable[name] for name in usable if name not in placing]):
        kind = one.description.kind
        by_kind.get("grid" if kind == "curve" else kind, geometry.values).append(one)
    _place_on_meshes(geometry, found, by_kind["mesh"], usable)
    named = [found.survey.describe(name).name for name in found.named_positions]
    _place_particles(geometry, by_kind["points"], named)
    _place_on_grids(geometry, found, by_kind["grid"])
    return geometry


def _obstacle(column: Column) -> str | None:
    if column.obstacle or column.misfit:
        return column.obstacle or column.misfit
    if column.dtype.kind not in "biufT" or column.dtype == np.longdouble:
        return f"the format has no type for {column.dtype}"
    leaf = column.description
    if any(axis.role == "batch" and axis.length > 1 for axis in leaf.axes):
        return "it holds a batch, which Scene.create(count=...) would split"
    if leaf.kind in ("scalar", "other") and (leaf.purpose == "detail" or not leaf.space):
        return None
    own = [axis.index for axis in leaf.axes if axis.role not in ("space", "row")]
    if leaf.kind == "other" or not all(isinstance(column.lengths(n), int) for n in own):
        return (
            f"its shape {column.shape} is not that of a grid with up to 3 axes, or of points, with "
            "fixed components; annotate its dims"
        )
    if 0 in [column.shape[axis] for axis in own]:
        return "it has no components"
    try:
        leaf.centred(np.zeros([axis.length if axis.index in own else 1 for axis in leaf.axes]))
    except InputError as error:
        return reason(error)
    return None


def _place_on_meshes(
    geometry: Geometry, found: Columns, fields: Sequence[Field], usable: Mapping[str, Column]
) -> None:
    meshes: dict[Mesh, MeshWithFields] = {}
    for one in fields:
        mesh = one.description.mesh
        assert mesh is not None
        if one.description.purpose == "mesh" and not one.column.annotation.mesh:
            continue
        try:
            for name in {mesh.points, mesh.cells} - usable.keys():
                why = geometry.obstacles.get(name)
                hint = f": {why}" if why else f".{suggest(name, usable)}"
                raise InputError(f"Its mesh needs the leaf {name!r}, which is not at hand{hint}")
            parts = usable[mesh.points], usable[mesh.cells]
            target = meshes.get(mesh) or MeshWithFields([], mesh, *parts)
            _place_on_mesh(found, target, one)
            meshes[mesh] = target
        except InputError as error:
            geometry.refuse(one, reason(error))
    geometry.meshes = list(meshes.values())


def _place_on_mesh(found: Columns, target: MeshWithFields, one: Field) -> None:
    mesh, points, cells = target.mesh, target.points, target.cells
    of_points, of_cells = found.survey.mesh_axes(mesh, points.shape, cells.shape)
    if one.name in (mesh.points, mesh.cells):
        return
    lengths = *one.lengths, _held_lengths(points, of_points), _held_lengths(cells, of_cells)
    *counts, there = np.broadcast_arrays(*lengths, np.atleast_1d(one.column.presence))
    rows = np.unique(np.stack(counts, -1)[there], axis=0).tolist()
    centering = centering_on(mesh, one.description.centering, rows, "it")
    target.fields.append(Field(replace(one.description, centering=centering), one.columns))


def _held_lengths(column: Column, axis: int) -> NDArray[np.int64]:
    """An axis's length in each frame, for a leaf that holds until it is written again."""
    lengths = np.asarray(column.lengths(axis))
    if column.present is None or not lengths.ndim:
        return lengths
    return lengths[column.present][np.maximum(column.present.cumsum() - 1, 0)]


def _place_particles(geometry: Geometry, fields: Sequence[Field], named: Collection[str]) -> None:
    sets = {one.name: Particles([], one) for one in fields if _holds_positions(one, named)}
    if any(map(names_positions, sets)):  # Beside those, a small table such as a box is a value.
        small = [one for one in fields if one.name in sets and _is_small_table(one)]
        geometry.values += [
            Field(replace(one.description, kind="other"), one.columns) for one in small
        ]
        fields = [one for one in fields if one not in small]
        sets = {one.name: sets[one.name] for one in fields if one.name in sets}
    for name, particles in sets.items():
        if not named and not names_positions(name):
            particles.guesses.append(
                f"Took {name!r} for the positions of particles. If it is not, name them with "
                "positions (--positions), or annotate its dims."
            )
    for one in fields:
        if one.name in sets:
            continue
        own = sets.get(one.description.positions or "")
        candidates = [own] if own else list(sets.values())
        if fitting := [some for some in candidates if _has_a_row_each(one, some.positions)]:
            fitting[0].fields.append(one)
        else:
            why = (
                "no leaf holds the positions of its particles in all its frames; annotate its dims"
            )
            geometry.refuse(one, why)
    geometry.particles = list(sets.values())
    for one in list(geometry.values):
        if row := _as_rows(one):
            fitting = [some for some in sets.values() if _has_a_row_each(row, some.positions)]
            if fitting:
                fitting[0].fields.append(row)
                geometry.values.remove(one)


def _holds_positions(one: Field, named: Collection[str]) -> bool:
    """Positions may also have a leaf for each direction."""
    leaf = one.description
    is_joined = len(one.leaves) > 1 and leaf.could_be_positions and names_positions(one.name)
    return one.name in named if named else leaf.positions == one.name or is_joined


def _is_small_table(one: Field) -> bool:
    leaf = one.description
    return leaf.guessed and not names_positions(one.name) and leaf.shape[0] <= _FEW_ROWS


def _as_rows(one: Field) -> Field | None:
    """A list of texts or of one number, seen as a value for each particle. No guess does that."""
    leaf = one.description
    if len(leaf.axes) != 1 or not (one.column.dtype == TEXT or leaf.shape == (1,)):
        return None
    axes = (replace(leaf.axes[0], role="row"),)
    return Field(replace(leaf, kind="points", axes=axes, components=()), one.columns)


def _has_a_row_each(one: Field, positions: Field) -> bool:
    fits = positions.column.presence & np.equal(one.lengths[0], positions.lengths[0])
    return bool((fits | ~one.column.presence).all())


def _place_on_grids(geometry: Geometry, found: Columns, fields: Sequence[Field]) -> None:
    # Those that say the most come first, so that the others can join their grids.
    for one in sorted(fields, key=_vagueness):
        grid = next((grid for grid in geometry.grids if _lies_on(found, one, grid)), None)
        if grid is None:
            geometry.grids.append(grid := Grid([], one))
        grid.fields.append(one)
        if one.description.staggered and not one.column.annotation.staggered:
            geometry.guesses.append(f"Took {one.name!r} for a staggered grid.")
    geometry.guesses += _doubts(fields)
    rank = {one.name: position for position, one in enumerate(fields)}
    for grid in geometry.grids:
        grid.fields.sort(key=lambda one: rank[one.name])


def _doubts(fields: Sequence[Field]) -> Iterator[str]:
    """A note on each leaf whose guessed axes differ from those that another of its shape names."""

    def stored(one: Field) -> tuple[int, ...]:
        return tuple(axis.length for axis in one.description.space)

    def directions(one: Field) -> str:
        return ", ".join(str(axis.direction) for axis in one.description.space)

    named = {stored(one): one for one in fields if not one.description.guessed}
    for one in (one for one in fields if one.description.kind == "grid"):
        other = named.get(stored(one))
        is_doubtful = one.description.guessed and one.description.purpose == "values"
        if is_doubtful and other and directions(one) != directions(other):
            yield (
                f"Took the axes of {one.name!r} for {directions(one)}, as pictures do, though "
                f"those of {other.name!r} are {directions(other)}. Annotate its dims."
            )


def _vagueness(one: Field) -> tuple[bool, int, bool, bool]:
    leaf = one.description
    placed = sum(axis.positions is not None for axis in leaf.space)
    return not leaf.curvilinear, -placed, leaf.centering is None, leaf.guessed


def _lies_on(found: Columns, one: Field, grid: Grid) -> bool:
    directions = [axis.direction for axis in one.description.space_xyz]
    if directions != [axis.direction for axis in grid.axes] or one.lengths != grid.first.lengths:
        return False
    return agrees(found, one, grid)


def agrees(found: Columns, one: Field, grid: Grid) -> bool:
    """Whether all that a field says of the places along its axes holds for the grid too."""
    leaf, by_direction = one.description.at_centres(), {axis.direction: axis for axis in grid.axes}
    if leaf.curvilinear and leaf.curvilinear != grid.first.description.curvilinear:
        return False
    if leaf.centering and (leaf.centering == "node") != grid.has_nodes:
        return False
    for axis in leaf.space:
        other = by_direction[axis.direction]
        if axis.name != other.name and not (leaf.guessed or grid.first.description.guessed):
            return False
        is_placed = axis.positions is not None
        if is_placed and _placement(found, one, axis) != _placement(found, grid.first, other):
            return False
    return True


def _placement(found: Columns, one: Field, axis: Axis) -> object:
    """Equal for two axes whose values lie at the same places in every frame."""
    if axis.coordinate and not found.survey.is_constant(axis.coordinate):
        return axis.coordinate
    if one.column.moves:
        return one.name
    return axis.stored_positions or (axis.bounds, axis.on_nodes)
