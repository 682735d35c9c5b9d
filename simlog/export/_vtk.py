"""Converting to VTK's XML files, with a `.pvd` for each grid and each set of particles."""

import base64
import math
import re
from collections.abc import Sequence
from typing import Any, BinaryIO
from xml.sax.saxutils import quoteattr

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from simlog._model import properties_bytes
from simlog._storage import Disk
from simlog.export._columns import Columns
from simlog.export._geometry import Cloud, Field, Geometry, Grid, centres, locate
from simlog.export._target import Advance, Plan, Target

_NOT_XML = re.compile("[^\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]|^$")
_BLOCK_BYTES = 1 << 20
_LEVELS = {"none": None, "fast": 1, "small": 3}
_WIDER = {"?": "uint8", "e": "float32"}
_Arrays = dict[str, NDArray[Any]]


class VtkTarget(Target):
    title = "VTK"

    def examine(self, plan: Plan) -> None:
        found = self._survey(plan)
        for name in filter(_NOT_XML.search, found.columns):
            plan.obstacles[name] = "its name is empty, or has a character that XML cannot hold"
        if "TimeValue" in found.columns:
            plan.obstacles["TimeValue"] = "VTK keeps a frame's time under that name"
        found.drop(plan.obstacles)
        geometry = locate(found, self.options.positions)
        plan.obstacles |= geometry.obstacles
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
        found.drop(plan.obstacles)
        meshes: dict[str, Grid | Cloud | None] = {}
        kinds: dict[str, Sequence[Any]] = {"grid": geometry.grids, "particles": geometry.clouds}
        for kind, some in kinds.items():
            meshes |= {f"{kind}_{n + 1}" if n else kind: one for n, one in enumerate(some)}
        carriers = [one.column for grid in geometry.grids for one in grid.fields]
        carriers += [cloud.positions.column for cloud in geometry.clouds]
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
                if suffix := _step(_File(directory, stem, level, values), found, mesh, arrays):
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


def _arranged(fields: Sequence[Field], arrays: _Arrays) -> _Arrays:
    there = (one for one in fields if one.column.name in arrays)
    return {one.column.name: one.arrange(arrays[one.column.name]) for one in there}


def _rows(array: NDArray[Any], axes: int, space: int) -> NDArray[Any]:
    """A row for each cell or point, with x running fastest. VTK's vectors have three components."""
    if array.shape[axes:] in ((2,), (2, 2)) and space == 2:
        array = np.pad(array, [(0, 0)] * axes + [(0, 1)] * (array.ndim - axes))
    array = np.moveaxis(array, range(axes), range(axes)[::-1])
    return array.reshape(math.prod(array.shape[:axes]), math.prod(array.shape[axes:]))


def _step(file: "_File", found: Columns, mesh: Grid | Cloud | None, arrays: _Arrays) -> str | None:
    """Write one frame of a mesh, if the frame has anything on it. Returns the file's suffix."""
    if isinstance(mesh, Grid):
        fields = _arranged(mesh.fields, arrays)
        return _grid(file, found, mesh, fields) if fields else None
    if mesh is None:
        return _points(file, np.zeros((0, 3)), {})
    if (name := mesh.positions.column.name) not in arrays:
        return None
    points = arrays[name] if mesh.positions.order is None else mesh.positions.arrange(arrays[name])
    return _points(file, points, _arranged(mesh.fields, arrays))


def _grid(file: "_File", found: Columns, grid: Grid, fields: _Arrays) -> str:
    count = len(grid.dims)
    cells = next(iter(fields.values())).shape[:count]
    rows = {name: _rows(array, count, count) for name, array in fields.items()}
    axes = [grid.coordinates(found, *pair) for pair in enumerate(cells)]
    ends = [grid.extent(*pair) for pair in enumerate(cells)]
    if any(
        np.abs(axis - centres(pair, len(axis))).max() > 1e-3 * (pair[1] - pair[0]) / len(axis)
        for dim, axis, pair in zip(grid.dims, axes, ends, strict=True)
        if dim in grid.axes and len(axis)
    ):
        # Uneven coordinates give the points, but not the faces between them.
        extent = " ".join(f"0 {length - 1}" for length in (*cells, 1, 1)[:3])
        axes += [np.zeros(1)] * 2
        sections = {"PointData": rows, "Coordinates": dict(zip("xyz", axes, strict=False))}
        header = f'WholeExtent="{extent}"'
        return file.write("RectilinearGrid", ".vtr", header, f'Extent="{extent}"', sections)
    origin = [lower for lower, _ in ends] + [0.0] * 2
    spacing = [(b - a) / max(n, 1) for (a, b), n in zip(ends, cells, strict=True)] + [1.0] * 2
    extent = " ".join(f"0 {length or -1}" for length in cells) + " 0 0" * (3 - count)
    header = f'WholeExtent="{extent}" Origin="{_triple(origin)}" Spacing="{_triple(spacing)}"'
    return file.write("ImageData", ".vti", header, f'Extent="{extent}"', {"CellData": rows})


def _triple(numbers: list[float]) -> str:
    return " ".join(map(repr, numbers[:3]))


def _points(file: "_File", points: NDArray[Any], fields: _Arrays) -> str:
    count, space = points.shape
    points = np.pad(points, [(0, 0), (0, 3 - space)]).astype(np.promote_types(points.dtype, "f4"))
    sections = {
        "PointData": {name: _rows(array, 1, space) for name, array in fields.items()},
        "Points": {"Points": points},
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
