"""Converting to VTK's XML files, with a `.pvd` for each grid, mesh and set of particles."""

import base64
import math
import re
from collections.abc import Sequence
from typing import Any, BinaryIO
from xml.sax.saxutils import quoteattr

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from simlog._model import CELL_TYPES, mesh_arrays, mesh_of, properties_bytes
from simlog._storage import Disk
from simlog.export._columns import Columns
from simlog.export._geometry import Cloud, Field, Geometry, Grid, Meshed, locate
from simlog.export._target import Advance, Plan, Target

_NOT_XML = re.compile("[^\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]|^$")
_BLOCK_BYTES = 1 << 20
_LEVELS = {"none": None, "fast": 1, "small": 3}
_WIDER = {"?": "uint8", "e": "float32"}
_Arrays = dict[str, NDArray[Any]]


class VtkTarget(Target):
    title = "VTK"

    def examine(self, plan: Plan) -> None:
        # A field that was chosen takes its mesh along.
        said = plan.source.annotations
        meshes = filter(None, (mesh_of(said.get(name, {})) for name in plan.leaves))
        parts = [name for mesh in meshes for name in (mesh.points, mesh.cells)]
        plan.leaves = list(dict.fromkeys([*plan.leaves, *parts]))
        found = self._survey(plan)
        for name in filter(_NOT_XML.search, found.columns):
            plan.obstacles[name] = "its name is empty, or has a character that XML cannot hold"
        if "TimeValue" in found.columns:
            plan.obstacles["TimeValue"] = "VTK keeps a frame's time under that name"
        found.drop(plan.obstacles)
        geometry = locate(found, self.options.positions, meshes=True)
        plan.obstacles |= geometry.obstacles | _channel_obstacles(found, geometry)
        plan.notes += geometry.guesses
        if (np.diff(found.clock()) <= 0).any() or 0 < np.isnan(found.times).sum() < len(
            found.times
        ):
            found.times = np.full(len(found.frames), np.nan)
            plan.notes.append("Frame numbers stand for the times, which have gaps or do not rise.")
        plan.details = found, geometry

    def write(self, plan: Plan, directory: Disk, advance: Advance) -> None:
        found: Columns = plan.details[0]
        geometry: Geometry = plan.details[1]
        found.drop({*plan.obstacles, *geometry.unset})
        meshes: dict[str, Grid | Meshed | Cloud | None] = {}
        kinds: dict[str, Sequence[Any]] = {"grid": geometry.grids, "mesh": geometry.meshes}
        kinds["particles"] = geometry.clouds
        for kind, some in kinds.items():
            meshes |= {f"{kind}_{n + 1}" if n else kind: one for n, one in enumerate(some)}
        carriers = [one.column for grid in geometry.grids for one in grid.fields]
        carriers += [cloud.positions.column for cloud in geometry.clouds]
        carriers += [one.cells if one.points.static else one.points for one in geometry.meshes]
        bare = (not any(one.is_at(n) for one in carriers) for n in range(len(found.frames)))
        if not meshes or (geometry.values and any(bare)):  # Field data needs a file to be in.
            meshes["values"] = None
        columns = [column for column in found.columns.values() if not column.static]
        static = {one.name: found.read_static(one) for one in found.columns.values() if one.static}
        steps: dict[str, list[str]] = {name: [] for name in meshes}
        level = _LEVELS[self.options.compression or "fast"]
        # A scene with only static leaves is one step.
        frames = list(zip(found.frames.tolist(), found.clock().tolist(), strict=True)) or [(0, 0.0)]
        for position, (frame, time) in enumerate(frames):
            arrays = static | found.read(position, columns)
            values = {"TimeValue": np.array([time])}
            values |= {name: one[None] for name, one in _arranged(geometry.values, arrays).items()}
            for name, mesh in meshes.items():
                directory.make_folder(name)
                stem = f"{name}/{name}_{frame:06d}"
                file = _File(directory, stem, level, values)
                if suffix := _step(file, found, mesh, arrays, f" at frame {frame}"):
                    steps[name].append(f'<DataSet timestep="{time!r}" file="{stem}{suffix}"/>\n')
            advance(1)
        for name, lines in steps.items():
            head = (
                '<?xml version="1.0"?>\n<VTKFile type="Collection" version="1.0">\n<Collection>\n'
            )
            text = "".join([head, *lines, "</Collection>\n</VTKFile>\n"])
            directory.write(f"{name}.pvd", [text.encode()])
        described = {"properties": found.scene.properties, "annotations": found.scene.annotations}
        directory.write("scene.json", [properties_bytes(described)])


def _channel_names(one: Field) -> list[str]:
    return [f"{one.column.name}_{channel}" for channel in one.channels]


def _channel_obstacles(found: Columns, geometry: Geometry) -> dict[str, str]:
    groups = [geometry.values, *(one.fields for one in geometry.grids)]
    groups += [one.fields for one in geometry.clouds]
    groups += [fields for one in geometry.meshes for fields in one.fields.values()]
    obstacles, taken = {}, {*found.columns, "TimeValue"}
    for one in (one for fields in groups for one in fields):
        for name in _channel_names(one):
            if name in taken or _NOT_XML.search(name):
                obstacles[one.column.name] = f"one of its channels cannot have the name {name!r}"
            taken.add(name)
    return obstacles


def _arranged(fields: Sequence[Field], arrays: _Arrays) -> _Arrays:
    """Each channel is an array of its own, or ParaView would show their magnitude."""
    found: _Arrays = {}
    for one in fields:
        if (name := one.column.name) in arrays:
            array, names = one.arrange(arrays[name]), _channel_names(one)
            found |= {key: array[..., n] for n, key in enumerate(names)} or {name: array}
    return found


def _rows(array: NDArray[Any], axes: int, space: int) -> NDArray[Any]:
    """A row for each cell or point, with x running fastest. VTK's vectors have three components."""
    if array.shape[axes:] in ((2,), (2, 2)) and space == 2:
        array = np.pad(array, [(0, 0)] * axes + [(0, 1)] * (array.ndim - axes))
    array = np.moveaxis(array, range(axes), range(axes)[::-1])
    return array.reshape(math.prod(array.shape[:axes]), math.prod(array.shape[axes:]))


def _step(
    file: "_File", found: Columns, mesh: Grid | Meshed | Cloud | None, arrays: _Arrays, where: str
) -> str | None:
    """Write one frame of a mesh, if the frame has anything on it. Returns the file's suffix."""
    if isinstance(mesh, Grid):
        fields = _arranged(mesh.fields, arrays)
        return _grid(file, found, mesh, fields) if fields else None
    if isinstance(mesh, Meshed):
        there = {mesh.points.name, mesh.cells.name} <= arrays.keys()
        return _unstructured(file, mesh, arrays, where) if there else None
    if mesh is None:
        return _points(file, np.zeros((0, 3)), {})
    if (name := mesh.positions.column.name) not in arrays:
        return None
    points = arrays[name] if mesh.positions.order is None else mesh.positions.arrange(arrays[name])
    return _points(file, points, _arranged(mesh.fields, arrays))


def _grid(file: "_File", found: Columns, grid: Grid, fields: _Arrays) -> str:
    count = len(grid.dims)
    cells = next(iter(fields.values())).shape[:count]
    axes = [grid.coordinates(found, *pair) for pair in enumerate(cells)]
    ends = [grid.extent(*pair) for pair in enumerate(cells)]
    if grid.uneven or any(
        np.abs(axis - grid.even_coordinates(n, len(axis))).max() > 1e-3 * abs(b - a) / len(axis)
        for n, (dim, axis, (a, b)) in enumerate(zip(grid.dims, axes, ends, strict=True))
        if dim in grid.axes and len(axis)
    ):
        # Uneven coordinates give the points, but not the faces between them.
        # VTK finds no cell among coordinates that fall.
        falling = tuple(n for n, axis in enumerate(axes) if (np.diff(axis) < 0).all())
        axes = [axis[::-1] if n in falling else axis for n, axis in enumerate(axes)]
        rows = {name: _rows(np.flip(one, falling), count, count) for name, one in fields.items()}
        extent = " ".join(f"0 {length - 1}" for length in (*cells, 1, 1)[:3])
        axes += [np.zeros(1)] * 2
        sections = {"PointData": rows, "Coordinates": dict(zip("xyz", axes, strict=False))}
        header = f'WholeExtent="{extent}"'
        return file.write("RectilinearGrid", ".vtr", header, f'Extent="{extent}"', sections)
    origin = [lower for lower, _ in ends] + [0.0] * 2
    steps = [length - grid.nodes if length else -1 for length in cells]
    spacing = [(b - a) / max(n, 1) for (a, b), n in zip(ends, steps, strict=True)] + [1.0] * 2
    extent = " ".join(f"0 {n}" for n in steps) + " 0 0" * (3 - count)
    header = f'WholeExtent="{extent}" Origin="{_triple(origin)}" Spacing="{_triple(spacing)}"'
    rows = {name: _rows(array, count, count) for name, array in fields.items()}
    data = {"PointData" if grid.nodes else "CellData": rows}
    return file.write("ImageData", ".vti", header, f'Extent="{extent}"', data)


def _triple(numbers: list[float]) -> str:
    return " ".join(map(repr, numbers[:3]))


def _in_3d(points: NDArray[Any]) -> NDArray[Any]:
    wide = np.promote_types(points.dtype, "f4")
    return np.pad(points, [(0, 0), (0, 3 - points.shape[1])]).astype(wide)


def _unstructured(file: "_File", meshed: Meshed, arrays: _Arrays, where: str) -> str:
    mesh, of_points, of_cells, fields = meshed
    parts = arrays[mesh.points], arrays[mesh.cells], of_points.about, of_cells.about
    points, cells, cell_type = mesh_arrays(mesh, *parts, where)
    sections = {
        section: {name: _rows(one, 1, 2) for name, one in _arranged(fields[key], arrays).items()}
        for section, key in (("PointData", "node"), ("CellData", "cell"))
    }
    sections["Points"] = {"Points": _in_3d(points)}
    sections["Cells"] = {
        "connectivity": cells.ravel(),
        "offsets": np.arange(1, len(cells) + 1) * cells.shape[1],
        "types": np.full(len(cells), CELL_TYPES[cell_type].vtk, np.uint8),
    }
    piece = f'NumberOfPoints="{len(points)}" NumberOfCells="{len(cells)}"'
    return file.write("UnstructuredGrid", ".vtu", "", piece, sections)


def _points(file: "_File", points: NDArray[Any], fields: _Arrays) -> str:
    count, space = points.shape
    sections = {
        "PointData": {name: _rows(array, 1, space) for name, array in fields.items()},
        "Points": {"Points": _in_3d(points)},
        # ParaView draws no point that is not in a cell.
        "Verts": {"connectivity": np.arange(count), "offsets": np.arange(1, count + 1)},
    }
    piece = f'NumberOfPoints="{count}" NumberOfVerts="{count}"'
    return file.write("PolyData", ".vtp", "", piece, sections)


class _File:
    """One data set. Its arrays are inline and in base64, so that the file is plain XML."""

    def __init__(self, folder: Disk, stem: str, level: int | None, values: _Arrays) -> None:
        self._folder, self._stem, self._level, self._values = folder, stem, level, values

    def write(
        self, kind: str, suffix: str, header: str, piece: str, sections: dict[str, _Arrays]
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

    def _section(self, file: BinaryIO, section: str, arrays: _Arrays) -> None:
        file.write(f"<{section}>\n".encode())
        for name, array in arrays.items():
            if array.dtype.kind == "T":
                tag, kind, shape = "Array", "String", (array.size, 1)
                data = "".join(f"{text}\0" for text in array.ravel().tolist()).encode()
            else:
                dtype = np.dtype(_WIDER.get(array.dtype.char, array.dtype.str))
                tag, kind = "DataArray", dtype.name.title().replace("Ui", "UI")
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
