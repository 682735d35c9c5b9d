"""Converting to VTK's XML files, with a `.pvd` for each grid, mesh and set of particles."""

import base64
import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, BinaryIO
from xml.sax.saxutils import quoteattr

import numpy as np
from isal import isal_zlib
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
from simlog.export._attributes import all_properties, time_attributes
from simlog.export._columns import Columns
from simlog.export._fields import Field
from simlog.export._geometry import (
    Geometry,
    Grid,
    MeshWithFields,
    Particles,
    locate,
    positions_needed,
)
from simlog.export._target import Advance, FolderTarget, Plan
from simlog.export._vtk_collections import Subject, collections_of

_NOT_XML = re.compile("[^\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]|^$")
_LEVELS = {"none": None, "fast": 1, "small": 3}
_BLOCK_BYTES = 1 << 20
_WIDER = {"?": "uint8", "e": "float32"}
_GHOSTS = "vtkGhostType"
_HIDDEN = {"PointData": 2, "CellData": 32}  # vtkDataSetAttributes' HIDDENPOINT and HIDDENCELL
_TYPES = {"i": "Int", "u": "UInt", "f": "Float"}

Arrays = dict[str, NDArray[Any]]


class DataSetFile:
    """One data set. Its arrays are inline and in base64, so that the file is plain XML."""

    def __init__(self, folder: Disk, stem: str, level: int | None, values: Arrays) -> None:
        self._folder, self._stem, self._level, self._values = folder, stem, level, values

    def write(
        self, kind: str, suffix: str, header: str, piece: str, sections: dict[str, Arrays]
    ) -> str:
        compressor = "" if self._level is None else ' compressor="vtkZLibDataCompressor"'
        with self._folder.new_stream(self._stem + suffix) as file:
            file.write(
                f'<?xml version="1.0" encoding="UTF-8"?>\n<VTKFile type="{kind}" version="1.0" '
                f'byte_order="LittleEndian" header_type="UInt64"{compressor}>\n'
                f"<{kind} {header}>\n".encode()
            )
            self._section(file, "FieldData", self._values)
            file.write(f"<Piece {piece}>\n".encode())
            for name, arrays in sections.items():
                self._section(file, name, arrays)
            file.write(f"</Piece>\n</{kind}>\n</VTKFile>\n".encode())
        return suffix

    def write_table(self, columns: Arrays) -> None:
        piece = f'NumberOfCols="{len(columns)}" NumberOfRows="{len(next(iter(columns.values())))}"'
        self.write("Table", ".vtt", "", piece, {"RowData": columns})

    def _section(self, file: BinaryIO, section: str, arrays: Arrays) -> None:
        file.write(f"<{section}>\n".encode())
        for name, array in arrays.items():
            array = array * np.uint8(_HIDDEN[section]) if name == _GHOSTS else array
            if array.dtype.kind == "T":
                tag, kind, shape = "Array", "String", (array.size, 1)
                data = "".join(f"{text}\0" for text in array.ravel().tolist()).encode()
            else:
                dtype = np.dtype(_WIDER.get(array.dtype.char, array.dtype.str))
                tag, kind = "DataArray", f"{_TYPES[dtype.kind]}{8 * dtype.itemsize}"
                shape = (len(array), math.prod(array.shape[1:]))
                data = array.astype(dtype.newbyteorder("<"), copy=False).tobytes()
            tuples, components = shape if shape[1] else (0, 1)
            file.write(
                f'<{tag} type="{kind}" Name={quoteattr(name)} NumberOfTuples="{tuples}" '
                f'NumberOfComponents="{components}" format="binary">'.encode()
            )
            file.writelines([*self._encode(data), f"</{tag}>\n".encode()])
        file.write(f"</{section}>\n".encode())

    def _encode(self, data: bytes) -> list[bytes]:
        if self._level is None:
            return [base64.b64encode(len(data).to_bytes(8, "little") + data)]
        view, starts = memoryview(data), range(0, len(data), _BLOCK_BYTES)
        blocks = [isal_zlib.compress(view[n : n + _BLOCK_BYTES], self._level) for n in starts]
        sizes = [len(blocks), _BLOCK_BYTES, len(data) % _BLOCK_BYTES, *map(len, blocks)]
        header = np.array(sizes, "<u8").tobytes()
        return [base64.b64encode(header), base64.b64encode(b"".join(blocks))]


class VtkTarget(FolderTarget):
    title = "VTK"

    def needs(self, survey: Survey, names: Collection[str]) -> Iterable[str]:
        return positions_needed(survey, names, self.options.positions)

    def examine(self, plan: Plan) -> None:
        found = self._columns(plan)
        for name in filter(_NOT_XML.search, found.columns):
            plan.obstacles[name] = "its name is empty, or has a character that XML cannot hold"
        for name in found.columns.keys() & {"TimeValue", _GHOSTS}:
            plan.obstacles[name] = "VTK has a use of its own for that name"
        found.drop(plan.obstacles)
        geometry = locate(found)
        plan.obstacles |= geometry.obstacles | _channel_obstacles(found, geometry)
        found.drop(
            {*plan.obstacles, *(name for name, one in found.columns.items() if one.obstacle)}
        )
        plan.notes += [guess for one in geometry.particles for guess in one.guesses]
        plan.notes += geometry.guesses
        untimed = np.isnan(found.times).sum()
        if (np.diff(found.clock()) <= 0).any() or 0 < untimed < len(found.times):
            found.times = np.full(len(found.frames), np.nan)
            plan.notes.append("Frame numbers stand for the times, which have gaps or do not rise.")
        plan.details = found, geometry

    def write(self, plan: Plan, directory: Disk, advance: Advance) -> None:
        found, geometry = plan.details
        level = _LEVELS[self.options.compression or "fast"]
        collections, tables = collections_of(found, geometry)
        for name, table in tables.items():
            DataSetFile(directory, name, level, {}).write_table(_table_rows(table, geometry))
        steps: dict[str, list[str]] = {name: [] for name in collections}
        listed = np.flatnonzero(np.any([one.shown for one in collections.values()], axis=0))
        clock = found.clock()
        for n, (frame, _, arrays) in enumerate(found.at(listed, found.columns).each_frame()):
            time = 0.0 if frame == STATIC else float(clock[listed[n]])
            values = {"TimeValue": np.array([time])}
            values |= {name: one[None] for name, one in _arranged(geometry.values, arrays).items()}
            for name, (subject, shown) in collections.items():
                if frame == STATIC or shown[listed[n]]:
                    directory.make_folder(name)
                    stem = f"{name}/{name}_{max(frame, 0):06d}"
                    file = DataSetFile(directory, stem, level, values)
                    suffix = _step(file, found, subject, arrays, frame)
                    steps[name].append(f'<DataSet timestep="{time!r}" file="{stem}{suffix}"/>\n')
            advance(1)
        head = '<?xml version="1.0"?>\n<VTKFile type="Collection" version="1.0">\n<Collection>\n'
        for name, lines in steps.items():
            text = "".join([head, *lines, "</Collection>\n</VTKFile>\n"])
            directory.write(f"{name}.pvd", [text.encode()])
        described = {"properties": all_properties(found), "annotations": found.run.annotations}
        if found.time_units:
            described["time"] = time_attributes(found.time_units)
        directory.write("scene.json", [properties_bytes(described)])


def _table_rows(series: Columns, geometry: Geometry) -> Arrays:
    """A row for each frame."""
    blocks = [arrays for _, arrays in series.blocks(series.columns.values())]
    rows = {"TimeValue": series.clock()}
    for one in geometry.values:
        if one.name in series.columns:
            values = np.concatenate([arrays[one.name] for arrays in blocks])
            rows |= _by_channel(one, one.arranged({one.name: values}))
    return rows


def _channel_names(one: Field) -> list[str]:
    return [f"{one.name}_{channel}" for channel in one.channels]


def _channel_obstacles(found: Columns, geometry: Geometry) -> dict[str, str]:
    subjects: list[Grid | Particles | MeshWithFields] = [
        *geometry.grids,
        *geometry.particles,
        *geometry.meshes,
    ]
    groups = [geometry.values, *(one.fields for one in subjects)]
    obstacles, taken = {}, {*found.columns, "TimeValue"}
    for one in (one for fields in groups for one in fields):
        for name in _channel_names(one):
            if name in taken or _NOT_XML.search(name):
                obstacles[one.name] = f"one of its channels cannot have the name {name!r}"
            taken.add(name)
    return obstacles


def _arranged(fields: Sequence[Field], arrays: Arrays) -> Arrays:
    found: Arrays = {}
    for one in fields:
        if one.column.name in arrays:
            found |= _by_channel(one, _in_3d(one, one.arranged(arrays)))
    return found


def _missing(fields: Sequence[Field], arrays: Arrays) -> NDArray[np.bool] | None:
    """Where all of them are missing, since VTK hides a cell in all arrays at once.

    None if none of them holds values.
    """
    values = [one for one in fields if one.description.purpose == "values"]
    each = [one.missing(arrays) for one in values if one.column.name in arrays]
    return np.all(each, axis=0) if each else None


def _ghosts(hidden: NDArray[np.bool] | None) -> Arrays:
    return {} if hidden is None or not hidden.any() else {_GHOSTS: hidden}


def _by_channel(one: Field, array: NDArray[Any]) -> Arrays:
    """Each channel is an array of its own, or ParaView would show their magnitude."""
    return {key: array[..., n] for n, key in enumerate(_channel_names(one))} or {one.name: array}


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
        name: array.transpose(*reversed(range(axes)), *range(axes, array.ndim)).reshape(
            math.prod(array.shape[:axes]), math.prod(array.shape[axes:])
        )
        for name, array in arrays.items()
    }


def _step(file: DataSetFile, found: Columns, subject: Subject, arrays: Arrays, frame: int) -> str:
    """Write one frame of a collection. Returns the file's suffix."""
    if isinstance(subject, Grid):
        fields = _arranged(subject.fields, arrays) | _ghosts(_missing(subject.fields, arrays))
        return _grid(file, found, subject, fields, frame)
    if isinstance(subject, MeshWithFields):
        return _unstructured(file, found, subject, arrays, frame)
    if subject is None:
        return _particles(file, np.zeros((0, 3)), {})
    (points,) = _rows(_arranged([subject.positions], arrays), 1).values()
    return _particles(file, points, _arranged(subject.fields, arrays))


def _grid(file: DataSetFile, found: Columns, grid: Grid, fields: Arrays, frame: int) -> str:
    if grid.changes(found):
        own = found.survey.frame_with(grid.first.column.name, frame)
        leaf = found.survey.describe(grid.first.name, own)
        grid = Grid(grid.fields, Field(leaf, grid.first.columns))
    if grid.first.description.curvilinear:
        return _curvilinear(file, found, grid, fields, frame)
    # VTK finds no cell among coordinates that do not rise.
    places = list(map(grid.positions, grid.axes))
    order = [np.argsort(one, kind="stable") for one in places]
    rows = _rows({name: one[np.ix_(*order)] for name, one in fields.items()}, len(grid.axes))
    if all(_is_even(grid, axis) for axis in grid.axes):
        return _image(file, grid, rows)
    # Uneven coordinates give the points, but not the faces between them.
    coordinates = {direction: np.zeros(1) for direction in XYZ}
    for axis, along, rising in zip(grid.axes, places, order, strict=True):
        coordinates[str(axis.direction)] = along[rising]
    extent = _extent([len(one) - 1 for one in coordinates.values()])
    sections = {"PointData": rows, "Coordinates": coordinates}
    return file.write("RectilinearGrid", ".vtr", f"Whole{extent}", extent, sections)


def _is_even(grid: Grid, axis: Axis) -> bool:
    """Whether its bounds place its values, to a thousandth of a cell."""
    lower, upper = grid.bounds(axis)
    even = grid_coordinates((lower, upper), axis.length, "node" if grid.has_nodes else "cell")
    slack = 1e-3 * abs(upper - lower) / max(axis.length, 1)
    return np.allclose(grid.positions(axis), even, rtol=0, atol=slack)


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
    places = np.meshgrid(*map(grid.positions, grid.axes), indexing="ij", sparse=True)
    for axis, along in zip(grid.axes, places, strict=True):
        points[..., XYZ.index(str(axis.direction))] = along
    order = [axis.index for axis in grid.axes]
    for direction, name in leaf.curvilinear.items():
        stored = np.moveaxis(found.survey.read_beside(leaf, name, frame), order, range(count))
        points[..., XYZ.index(direction)] = stored.reshape(stored.shape[:count])
    extent = _extent([length - 1 for length in (*points.shape[:count], 1, 1)[:3]])
    sections = {"PointData": _rows(fields, count), "Points": _rows({"Points": points}, count)}
    return file.write("StructuredGrid", ".vts", f"Whole{extent}", extent, sections)


def _points(points: NDArray[Any]) -> Arrays:
    wide = np.promote_types(points.dtype, "f4")
    return {"Points": np.pad(points, [(0, 0), (0, 3 - points.shape[1])]).astype(wide)}


def _unstructured(
    file: DataSetFile, found: Columns, subject: MeshWithFields, arrays: Arrays, frame: int
) -> str:
    at_nodes, in_cells = (
        [one for one in subject.fields if one.description.centering == centering]
        for centering in ("node", "cell")
    )
    points, cells, cell_type = found.survey.read_mesh(subject.mesh, frame)
    hidden = _missing(in_cells, arrays)
    if (nodes := _missing(at_nodes, arrays)) is not None:  # ParaView hides no node of a mesh.
        hidden = np.logical_and(nodes[cells].any(axis=1), True if hidden is None else hidden)
    sections = {
        "PointData": _rows(_arranged(at_nodes, arrays), 1),
        "CellData": _rows(_arranged(in_cells, arrays) | _ghosts(hidden), 1),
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
