"""Converting to Zarr v3, laid out as the xarray engine shows a scene."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from simlog._foreign import JSON_KEYS, ORIGINAL
from simlog._storage import Disk
from simlog.errors import import_extra
from simlog.export import _table
from simlog.export._attributes import encoded
from simlog.export._columns import TEXT, Columns
from simlog.export._target import Advance, Plan, Target

_CHUNK_BYTES = 4 << 20
_BLOCK_BYTES = 128 << 20
_BAD_NAME = re.compile(r"\.*|__.*|zarr\.json|.*[/\\\0\ud800-\udfff].*", re.DOTALL)
_BLOSC = {"fast": ("lz4", 5), "small": ("zstd", 5)}


class ZarrTarget(Target):
    title = "Zarr"

    def examine(self, plan: Plan) -> None:
        import_extra("zarr", "zarr")
        found = plan.details = self._survey(plan)
        plan.obstacles = _table.obstacles(found)
        owners: dict[str, str] = {}
        for name, column in found.columns.items():
            names = (name, *(column.dims or ()))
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
            if _reads_as_dates(column.about)
        ]
        if "coordinates" in properties:
            plan.notes.append("The property 'coordinates' is stored as 'coordinates_'.")

    def write(self, plan: Plan, directory: Disk, advance: Advance) -> dict[str, Any]:
        found: Columns = plan.details
        found.drop(plan.obstacles)
        table = _table.Table(found)
        # xarray takes the attribute "coordinates" for the names of the coordinates.
        properties, keys = encoded(found.scene.properties, finite=True)
        attributes = {key + "_" * (key == "coordinates"): one for key, one in properties.items()}
        labels = [name for name, one in table.coordinates.items() if name != one.dim]
        labels += [one.name for one in table.variables if one.name in table.labels - {*one.dims}]
        if labels:
            attributes["coordinates"] = " ".join(one for one in labels if len(one.split()) == 1)
        group = import_extra("zarr", "zarr").create_group(directory.path, zarr_format=3)
        for name, (dim, values) in table.coordinates.items():
            own = {JSON_KEYS: json.dumps(keys)} if keys and name == "frame" else {}
            dtype = TEXT if values.dtype.kind == "U" else values.dtype
            self._create(group, name, (dim,), values.shape, dtype, own)[...] = values.astype(dtype)
        by_frames: dict[int, list[tuple[_table.Variable, Any]]] = {}
        # The more leaves are read at once, the fewer frames of each fit into memory.
        budget = min(_CHUNK_BYTES, _BLOCK_BYTES // max(len(table.variables), 1))
        for variable in table.variables:
            frames = None if variable.column.static else variable.frames_in(budget)
            array = self._create(group, *variable[:5], frames)
            if frames is None:
                array[...] = found.read_static(variable.column)
            else:
                by_frames.setdefault(frames, []).append((variable, array))
        for position in range(count := len(found.frames)):
            for frames, pairs in by_frames.items():
                if position % frames == 0:
                    some = range(position, min(position + frames, count))
                    blocks = _table.read_blocks(found, [variable for variable, _ in pairs], some)
                    for (_, array), block in zip(pairs, blocks, strict=True):
                        array[some.start : some.stop] = block
            advance(1)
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
        attributes: dict[str, Any],
        frames: int | None = None,
    ) -> Any:
        if _reads_as_dates(attributes):
            attributes = {ORIGINAL * (key == "units") + key: one for key, one in attributes.items()}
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


def _reads_as_dates(attributes: dict[str, Any]) -> bool:
    """xarray decodes all such units, and does not open a store in which one is no valid date."""
    return "since" in attributes.get("units", "")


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
