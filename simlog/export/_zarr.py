"""Converting to Zarr v3, laid out as the xarray engine shows a scene."""

import base64
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._foreign import JSON_KEYS, ORIGINAL
from simlog._storage import Disk
from simlog.errors import import_extra
from simlog.export import _table
from simlog.export._attributes import encoded
from simlog.export._columns import TEXT, Columns, cast
from simlog.export._target import Advance, Plan, Target

_CHUNK_BYTES = 4 << 20
_BLOCK_BYTES = 128 << 20
_BAD_NAME = re.compile(r"\.*|__.*|zarr\.json|.*[/\\\0\ud800-\udfff].*", re.DOTALL)
_BLOSC = {"fast": ("lz4", 5), "small": ("zstd", 5)}


class ZarrTarget(Target):
    title = "Zarr"

    def examine(self, plan: Plan) -> None:
        import_extra("zarr", "zarr")
        found = plan.details = self._columns(plan)
        plan.obstacles |= _table.obstacles(found)
        owners: dict[str, str] = {}
        for name, column in found.columns.items():
            names = (name, *column.description.dims)
            if column.dtype.kind in "SV" or column.dtype in (np.longdouble, np.clongdouble):
                plan.obstacles.setdefault(name, f"Zarr v3 has no type for {column.dtype}")
            elif any(_BAD_NAME.fullmatch(one) or len(one.encode()) > 200 for one in names):
                plan.obstacles[name] = "its name, or that of one of its dims, cannot name a folder"
            elif owners.setdefault(name.casefold(), name) != name:
                plan.obstacles[name] = (
                    f"it would share a folder with {owners[name.casefold()]!r} on a disk that "
                    "ignores case"
                )
        properties = plan.source.properties
        plan.notes += [
            f"xarray would take {name!r} for dates, so its units are in {ORIGINAL}units."
            for name, column in found.columns.items()
            if _reads_as_dates(column.description.units)
        ]
        if "coordinates" in properties:
            plan.notes.append("The property 'coordinates' is stored as 'coordinates_'.")

    def write(self, plan: Plan, directory: Disk, advance: Advance) -> dict[str, Any]:
        found: Columns = plan.details
        found.drop(plan.obstacles)
        table = _table.XarrayLayout(found)
        # xarray takes the attribute "coordinates" for the names of the coordinates.
        properties, keys = encoded(found.run.properties, finite=True)
        attributes = {
            "coordinates_" if key == "coordinates" else key: one for key, one in properties.items()
        }
        labels = [name for name, one in table.coordinates.items() if name != one.dim]
        labels += [one.name for one in table.variables if one.name in table.labels - {*one.dims}]
        if labels:
            attributes["coordinates"] = " ".join(one for one in labels if len(one.split()) == 1)
        group = import_extra("zarr", "zarr").create_group(directory.path, zarr_format=3)
        for name, (dim, values, own) in table.coordinates.items():
            own = {JSON_KEYS: json.dumps(keys)} if keys and name == "frame" else own
            dtype = TEXT if values.dtype.kind == "U" else values.dtype
            self._create(group, name, (dim,), values.shape, dtype, own)[...] = values.astype(dtype)
        writers: dict[str, _ChunkWriter] = {}
        # The more leaves are read at once, the fewer frames of each fit into memory.
        budget = min(_CHUNK_BYTES, _BLOCK_BYTES // max(len(table.variables), 1))
        for variable in table.variables:
            frames = None if variable.column.static else variable.frames_in(budget)
            array = self._create(group, *variable[:4], _attributes(variable), frames)
            if frames is None:
                array[...] = found.read_static(variable.column)
            else:
                writers[variable.column.name] = _ChunkWriter(variable, array, frames)
        for series in table.series:
            for positions, arrays in series.blocks(series.columns.values()):
                for name in series.columns:
                    writers[name].add(positions, arrays.get(name))
                advance(len(positions) if series is table.series[0] else 0)
        names = [*table.coordinates, *(variable.name for variable in table.variables)]
        members = {name: json.loads(directory.read(f"{name}/zarr.json") or b"") for name in names}
        return _write_group(directory, attributes, members)

    def _create(
        self,
        group: Any,
        name: str,
        dims: tuple[str, ...],
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        attributes: Mapping[str, Any],
        frames: int | None = None,
    ) -> Any:
        codecs = import_extra("zarr.codecs", "zarr")
        compressors = [codecs.Crc32cCodec()]
        if (compression := self.options.compression or "fast") != "none":
            codec, level = _BLOSC[compression]
            compressors.insert(0, codecs.BloscCodec(cname=codec, clevel=level, shuffle="shuffle"))
        chunks = [max(length, 1) for length in (shape if frames is None else (frames, *shape[1:]))]
        while math.prod(chunks) * dtype.itemsize > 2 * _CHUNK_BYTES:
            longest = chunks.index(max(chunks))
            chunks[longest] = math.ceil(chunks[longest] / 2)
        return group.create_array(
            name,
            shape=shape,
            dtype=str if dtype == TEXT else dtype,
            chunks=tuple(chunks),
            compressors=compressors,
            dimension_names=dims,
            attributes=encoded(attributes, finite=True).values,
            # A chunk that is lost must not read as zeros, and one of -0.0 must not be left out.
            fill_value=np.nan if dtype.kind == "f" else None,
            config={"write_empty_chunks": True},
        )

    def finish(self, plans: Sequence[Plan], results: Sequence[Any], directory: Disk) -> None:
        members = {}
        for plan, group in zip(plans, results, strict=True):
            if plan.name:
                inner = group["consolidated_metadata"]["metadata"]
                members[plan.name] = _group(group["attributes"], {})
                members.update({f"{plan.name}/{name}": one for name, one in inner.items()})
        if members:
            _write_group(directory, {}, members)


class _ChunkWriter:
    """Gathers a variable's frames, so that each chunk is written once, with its padding."""

    def __init__(self, variable: _table.Variable, array: Any, frames: int) -> None:
        self._variable, self._array = variable, array
        self._chunk = np.full((frames, *variable.shape[1:]), variable.blank)

    def add(self, positions: range, values: NDArray[Any] | None) -> None:
        """The next frames. `values` is None if they lack the leaf."""
        start, variable = positions.start, self._variable
        while start < positions.stop:
            first = start - start % len(self._chunk)
            end = min(first + len(self._chunk), variable.shape[0])
            stop = min(end, positions.stop)
            if values is not None:
                some = values[start - positions.start : stop - positions.start]
                corner = slice(start - first, stop - first), *map(slice, some.shape[1:])
                self._chunk[corner] = cast(some, variable.dtype, variable.column.name)
            if stop == end:
                self._array[first:end] = self._chunk[: end - first]
                if not variable.column.is_steady:
                    self._chunk[...] = variable.blank
            start = stop


def _attributes(variable: _table.Variable) -> dict[str, Any]:
    attrs = dict(variable.attrs)
    if _reads_as_dates(attrs.get("units")):
        attrs[ORIGINAL + "units"] = attrs.pop("units")
    if variable.has_fill_value:  # xarray reads a float's from the bytes of a double.
        attrs["_FillValue"] = base64.b64encode(np.array(np.nan, "<f8").tobytes()).decode()
    return attrs


def _reads_as_dates(units: str | None) -> bool:
    """xarray decodes all such units, and does not open a store in which one is no valid date."""
    return "since" in (units or "")


def _group(attributes: dict[str, Any], members: dict[str, Any]) -> dict[str, Any]:
    """With its members' metadata, which xarray asks for first and warns without."""
    inline = {"kind": "inline", "must_understand": False, "metadata": members}
    header = {"zarr_format": 3, "node_type": "group"}
    return {**header, "attributes": attributes, "consolidated_metadata": inline}


def _write_group(
    directory: Disk, attributes: dict[str, Any], members: dict[str, Any]
) -> dict[str, Any]:
    group = _group(attributes, members)
    directory.write("zarr.json", [json.dumps(group).encode()])
    return group
