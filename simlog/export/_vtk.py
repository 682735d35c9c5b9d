"""Converting to VTK's XML files, with a `.pvd` for each grid, mesh and set of particles."""

import math
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import (
    CELL_TYPES,
    STATIC,
    XYZ,
    Axis,
    Survey,
    grid_coordinates,
    properties_bytes,
)
from simlog._storage import Disk
from simlog.errors import InputError
from simlog.export._columns import Columns
from simlog.export._fields import Field
from simlog.export._geometry import Geometry, Grid, MeshWithFields, Particles, locate
from simlog.export._table import time_attributes
from simlog.export._target import Advance, Plan, Target
from simlog.export._vtk_file import Arrays, DataSetFile
from simlog.scene import source_of

_NOT_XML = re.compile("[^\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]|^$")
_LEVELS = {"none": None, "fast": 1, "small": 3}

# What a collection shows. None stands for the values of the whole frame alone.
_Subject = Grid | MeshWithFields | Particles | None


class VtkTarget(Target):
    title = "VTK"

    def examine(self, plan: Plan) -> None:
        named = (name for name in self.options.positions if name in plan.source.fieldnames)
        plan.leaves = list(dict.fromkeys([*plan.leaves, *named]))
        found = self._columns(plan, _survey_with(plan, self.options.positions))
        # A field that was chosen takes the positions of its particles along.
        needed = {one.description.positions for one in found.columns.values()} - {
            None,
            *plan.leaves,
        }
        if needed and not self.options.positions:
            plan.leaves += sorted(filter(None, needed))
            found = self._columns(plan)
        for name in filter(_NOT_XML.search, found.columns):
            plan.obstacles[name] = "its name is empty, or has a character that XML cannot hold"
        if "TimeValue" in found.columns:
            plan.obstacles["TimeValue"] = "VTK keeps a frame's time under that name"
        found.drop(plan.obstacles)
        geometry = locate(found, self.options.positions)
        plan.obstacles |= geometry.obstacles | _channel_obstacles(found, geometry)
        plan.notes += geometry.guesses
        untimed = np.isnan(found.times).sum()
        if (np.diff(found.clock()) <= 0).any() or 0 < untimed < len(found.times):
            found.times = np.full(len(found.frames), np.nan)
            plan.notes.append("Frame numbers stand for the times, which have gaps or do not rise.")
        plan.details = found, geometry

    def write(self, plan: Plan, directory: Disk, advance: Advance) -> None:
        found: Columns = plan.details[0]
        geometry: Geometry = plan.details[1]
        found.drop(
            {*plan.obstacles, *(name for name, one in found.columns.items() if one.obstacle)}
        )
        subjects = _subjects(found, geometry)
        columns = [column for column in found.columns.values() if not column.static]
        static = {one.name: found.read_static(one) for one in found.columns.values() if one.static}
        steps: dict[str, list[str]] = {name: [] for name in subjects}
        level = _LEVELS[self.options.compression or "fast"]
        frames = zip(
            found.frames.tolist(), found.clock().tolist(), found.each_frame(columns), strict=True
        )
        # A scene with only static leaves is one step.
        for frame, time, own in frames if len(found.frames) else [(STATIC, 0.0, {})]:
            arrays = static | own
            values = {"TimeValue": np.array([time])}
            values |= {name: one[None] for name, one in _arranged(geometry.values, arrays).items()}
            for name, subject in subjects.items():
                directory.make_folder(name)
                stem = f"{name}/{name}_{max(frame, 0):06d}"
                file = DataSetFile(directory, stem, level, values)
                if suffix := _step(file, found, subject, arrays, frame):
                    steps[name].append(f'<DataSet timestep="{time!r}" file="{stem}{suffix}"/>\n')
            advance(1)
        head = '<?xml version="1.0"?>\n<VTKFile type="Collection" version="1.0">\n<Collection>\n'
        for name, lines in steps.items():
            text = "".join([head, *lines, "</Collection>\n</VTKFile>\n"])
            directory.write(f"{name}.pvd", [text.encode()])
        described = {"properties": found.run.properties, "annotations": found.run.annotations}
        if found.time_units:
            described["time"] = time_attributes(found.time_units)
        directory.write("scene.json", [properties_bytes(described)])


def _survey_with(plan: Plan, positions: Collection[str]) -> Survey:
    """The leaves that the user has named for positions are particles, whatever they look like."""
    source = source_of(plan.source)
    plain, declared = Survey(source), dict(source.declared())
    for name in filter(plan.leaves.__contains__, positions):
        leaf = plain.describe(name)
        if len(leaf.shape) != 2 or (leaf.kind != "points" and not 0 < leaf.shape[1] <= len(XYZ)):
            raise InputError(
                f"Positions have the shape (particles, 1 to 3), and {name!r} has {leaf.shape}."
            )
        if leaf.kind != "points" or leaf.guessed:
            declared[name] = {**declared.get(name, {}), "dims": ["particle", "vector"]}
    return Survey(source, declared)


def _subjects(found: Columns, geometry: Geometry) -> dict[str, _Subject]:
    """By the names of their collections."""
    kinds: dict[str, Sequence[_Subject]] = {
        "grid": geometry.grids,
        "mesh": geometry.meshes,
        "particles": geometry.particles,
    }
    subjects = {
        f"{kind}_{number}" if number > 1 else kind: one
        for kind, some in kinds.items()
        for number, one in enumerate(some, 1)
    }
    carriers = [one.column for grid in geometry.grids for one in grid.fields]
    carriers += [one.positions.column for one in geometry.particles]
    carriers += [one.cells if one.points.static else one.points for one in geometry.meshes]
    bare = (not any(one.is_at(n) for one in carriers) for n in range(len(found.frames)))
    if not subjects or (geometry.values and any(bare)):  # Field data needs a file to be in.
        subjects["values"] = None
    return subjects


def _channel_names(one: Field) -> list[str]:
    return [f"{one.name}_{channel}" for channel in one.channels]


def _channel_obstacles(found: Columns, geometry: Geometry) -> dict[str, str]:
    groups = [geometry.values, *(one.fields for one in geometry.grids)]
    groups += [one.fields for one in geometry.particles]
    groups += [fields for one in geometry.meshes for fields in one.fields.values()]
    obstacles, taken = {}, {*found.columns, "TimeValue"}
    for one in (one for fields in groups for one in fields):
        for name in _channel_names(one):
            if name in taken or _NOT_XML.search(name):
                obstacles[one.name] = f"one of its channels cannot have the name {name!r}"
            taken.add(name)
    return obstacles


def _arranged(fields: Sequence[Field], arrays: Arrays) -> Arrays:
    """Each channel is an array of its own, or ParaView would show their magnitude."""
    found: Arrays = {}
    for one in fields:
        if one.column.name in arrays:
            array, names = _in_3d(one, one.arranged(arrays)), _channel_names(one)
            found |= {key: array[..., n] for n, key in enumerate(names)} or {one.name: array}
    return found


def _in_3d(one: Field, array: NDArray[Any]) -> NDArray[Any]:
    """VTK's vectors and tensors have the components x, y and z. Those that a field lacks are 0."""
    for position, axis in enumerate(one.value_axes if one.place_axes else (), len(one.place_axes)):
        if (directions := one.directions(axis)) not in ((), XYZ):
            entries = np.moveaxis(array, position, 0)
            whole = np.zeros((len(XYZ), *entries.shape[1:]), array.dtype)
            whole[list(map(XYZ.index, directions))] = entries
            array = np.moveaxis(whole, 0, position)
    return array


def _rows(arrays: Arrays, axes: int) -> Arrays:
    """A row for each cell or point, with x running fastest."""
    return {
        name: np.moveaxis(array, range(axes), range(axes)[::-1]).reshape(
            math.prod(array.shape[:axes]), math.prod(array.shape[axes:])
        )
        for name, array in arrays.items()
    }


def _step(
    file: DataSetFile, found: Columns, subject: _Subject, arrays: Arrays, frame: int
) -> str | None:
    """Write one frame of a collection, if the frame has anything of it. Returns the suffix."""
    if isinstance(subject, Grid):
        fields = _arranged(subject.fields, arrays)
        return _grid(file, found, subject, fields, frame) if fields else None
    if isinstance(subject, MeshWithFields):
        there = {subject.points.name, subject.cells.name} <= arrays.keys()
        return _unstructured(file, found, subject, arrays, frame) if there else None
    if subject is None:
        return _particles(file, np.zeros((0, 3)), {})
    if points := _rows(_arranged([subject.positions], arrays), 1):
        return _particles(file, points[subject.positions.name], _arranged(subject.fields, arrays))
    return None


def _grid(file: DataSetFile, found: Columns, grid: Grid, fields: Arrays, frame: int) -> str:
    if grid.changes(found):
        own = found.survey.frame_with(grid.first.column.name, frame)
        grid = Grid(
            grid.fields,
            grid.first._replace(description=found.survey.describe(grid.first.name, own)),
        )
    if grid.first.description.curvilinear:
        return _curvilinear(file, found, grid, fields, frame)
    # VTK finds no cell among coordinates that fall.
    falling = tuple(n for n, axis in enumerate(grid.axes) if axis.falls)
    rows = _rows({name: np.flip(one, falling) for name, one in fields.items()}, len(grid.axes))
    if all(_is_even(grid, axis) for axis in grid.axes):
        return _image(file, grid, rows)
    # Uneven coordinates give the points, but not the faces between them.
    coordinates = {direction: np.zeros(1) for direction in XYZ}
    for axis in grid.axes:
        coordinates[str(axis.direction)] = grid.positions(axis)[:: -1 if axis.falls else 1]
    extent = _extent([len(one) - 1 for one in coordinates.values()])
    sections = {"PointData": rows, "Coordinates": coordinates}
    return file.write("RectilinearGrid", ".vtr", f"Whole{extent}", extent, sections)


def _is_even(grid: Grid, axis: Axis) -> bool:
    """Whether its bounds place its values, to a thousandth of a cell."""
    if not axis.is_stretched:
        return True
    lower, upper = grid.bounds(axis)
    even = grid_coordinates((lower, upper), axis.length, "node" if grid.has_nodes else "cell")
    return bool(
        np.abs(grid.positions(axis) - even).max() <= 1e-3 * abs(upper - lower) / axis.length
    )


def _extent(steps: Sequence[int]) -> str:
    return f'Extent="{" ".join(f"0 {count}" for count in steps)}"'


def _image(file: DataSetFile, grid: Grid, rows: Arrays) -> str:
    origin, spacing, steps = [0.0] * 3, [1.0] * 3, [0] * 3
    for axis in grid.axes:
        n, (lower, upper) = XYZ.index(str(axis.direction)), sorted(grid.bounds(axis))
        steps[n] = axis.length - grid.has_nodes
        origin[n], spacing[n] = lower, (upper - lower) / max(steps[n], 1)
    is_empty = not all(axis.length for axis in grid.axes)
    extent = _extent([-1, 0, 0] if is_empty else steps)
    header = f'Whole{extent} Origin="{_triple(origin)}" Spacing="{_triple(spacing)}"'
    data = {"PointData" if grid.has_nodes else "CellData": rows}
    return file.write("ImageData", ".vti", header, extent, data)


def _triple(numbers: list[float]) -> str:
    return " ".join(map(repr, numbers))


def _curvilinear(file: DataSetFile, found: Columns, grid: Grid, fields: Arrays, frame: int) -> str:
    leaf, count = grid.first.description, len(grid.axes)
    points = np.zeros((*(axis.length for axis in grid.axes), len(XYZ)))
    for n, axis in enumerate(grid.axes):
        along = np.expand_dims(
            grid.positions(axis), [other for other in range(count) if other != n]
        )
        points[..., XYZ.index(str(axis.direction))] = along
    order = [axis.index for axis in grid.axes]
    for direction, name in leaf.curvilinear.items():
        places = np.moveaxis(found.survey.read_beside(leaf, name, frame), order, range(count))
        points[..., XYZ.index(direction)] = places.reshape(places.shape[:count])
    extent = _extent([length - 1 for length in (*points.shape[:count], 1, 1)[:3]])
    sections = {"PointData": _rows(fields, count), "Points": _rows({"Points": points}, count)}
    return file.write("StructuredGrid", ".vts", f"Whole{extent}", extent, sections)


def _points(points: NDArray[Any]) -> Arrays:
    wide = np.promote_types(points.dtype, "f4")
    return {"Points": np.pad(points, [(0, 0), (0, 3 - points.shape[1])]).astype(wide)}


def _unstructured(
    file: DataSetFile, found: Columns, subject: MeshWithFields, arrays: Arrays, frame: int
) -> str:
    fields = subject.fields
    points, cells, cell_type = found.survey.read_mesh(subject.mesh, frame)
    sections = {
        "PointData": _rows(_arranged(fields["node"], arrays), 1),
        "CellData": _rows(_arranged(fields["cell"], arrays), 1),
        "Points": _points(points),
        "Cells": {
            "connectivity": cells.ravel(),
            "offsets": np.arange(1, len(cells) + 1) * cells.shape[1],
            "types": np.full(len(cells), CELL_TYPES[cell_type].vtk, np.uint8),
        },
    }
    piece = f'NumberOfPoints="{len(points)}" NumberOfCells="{len(cells)}"'
    return file.write("UnstructuredGrid", ".vtu", "", piece, sections)


def _particles(file: DataSetFile, points: NDArray[Any], fields: Arrays) -> str:
    count = len(points)
    sections = {
        "PointData": _rows(fields, 1),
        "Points": _points(points),
        # ParaView draws no point that is not in a cell.
        "Verts": {"connectivity": np.arange(count), "offsets": np.arange(1, count + 1)},
    }
    piece = f'NumberOfPoints="{count}" NumberOfVerts="{count}"'
    return file.write("PolyData", ".vtp", "", piece, sections)
