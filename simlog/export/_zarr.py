"""Converting to Zarr v3, laid out as the xarray engine shows a scene."""

import base64
import functools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simlog._storage import Disk
from simlog.errors import import_extra
from simlog.export._attributes import encoded
from simlog.export._columns import TEXT, Columns
from simlog.export._target import Advance, FolderTarget, Plan
from simlog.export._variables import Variable, Variables, obstacles, write_variables

_BAD_NAME = re.compile(r"\.*|__.*|zarr\.json|.*[/\\\0\ud800-\udfff].*", re.DOTALL)
_BLOSC = {"fast": ("lz4", 5), "small": ("zstd", 5)}


class ZarrTarget(FolderTarget):
    title = "Zarr"

    def examine(self, plan: Plan) -> None:
        import_extra("zarr", "zarr")
        found = plan.details = self._columns(plan)
        plan.obstacles |= obstacles(found)
        owners: dict[str, str] = {}
        for name, column in found.columns.items():
            names = (name, *column.description.dims)
            if column.dtype.kind == "V" or column.dtype in (np.longdouble, np.clongdouble):
                plan.obstacles.setdefault(name, f"Zarr v3 has no type for {column.dtype}")
            elif any(_BAD_NAME.fullmatch(one) or len(one.encode()) > 200 for one in names):
                plan.obstacles[name] = "its name, or that of one of its dims, cannot name a folder"
            elif owners.setdefault(name.casefold(), name) != name:
                plan.obstacles[name] = (
                    f"it would share a folder with {owners[name.casefold()]!r} on a disk that "
                    "ignores case"
                )
        if "coordinates" in plan.source.properties:
            plan.notes.append("The property 'coordinates' is stored as 'coordinates_'.")

    def write(self, plan: Plan, directory: Disk, advance: Advance) -> dict[str, Any]:
        found: Columns = plan.details
        found.drop(plan.obstacles)
        variables = Variables(found)
        # xarray takes the attribute "coordinates" for the names of the coordinates.
        attributes = variables.group_attributes(finite=True, reserved=["coordinates"])
        if auxiliaries := variables.auxiliaries():
            attributes["coordinates"] = " ".join(one.name for one in auxiliaries)
        group = import_extra("zarr", "zarr").create_group(directory.path, zarr_format=3)
        write_variables(variables, functools.partial(self._create, group), advance)
        members = {
            one.name: json.loads(directory.read(f"{one.name}/zarr.json") or b"")
            for one in variables
        }
        return _write_group(directory, attributes, members)

    def _create(
        self, group: Any, variable: Variable, chunks: tuple[int, ...]
    ) -> Callable[..., None]:
        codecs, dtype = import_extra("zarr.codecs", "zarr"), variable.dtype
        compressors = [codecs.Crc32cCodec()]
        if (compression := self.options.compression or "fast") != "none":
            codec, level = _BLOSC[compression]
            compressors.insert(0, codecs.BloscCodec(cname=codec, clevel=level, shuffle="shuffle"))
        attrs = dict(variable.attrs)
        if "_FillValue" in attrs and dtype.kind == "f":  # xarray reads the bytes of a double.
            double = np.array(attrs["_FillValue"], "<f8")
            attrs["_FillValue"] = base64.b64encode(double.tobytes()).decode()
        return group.create_array(
            variable.name,
            shape=variable.shape,
            dtype=str if dtype == TEXT else dtype,
            chunks=chunks,
            compressors=compressors,
            dimension_names=variable.dims,
            attributes=encoded(attrs, finite=True),
            # A chunk that is lost must not read as zeros, and one of -0.0 must not be left out.
            fill_value=np.nan if dtype.kind == "f" else None,
            config={"write_empty_chunks": True},
        ).__setitem__

    def finish(self, plans: Sequence[Plan], results: Sequence[Any], directory: Disk) -> None:
        members = {}
        for plan, group in zip(plans, results, strict=True):
            if plan.name:
                inner = group["consolidated_metadata"]["metadata"]
                members[plan.name] = _group(group["attributes"], {})
                members.update({f"{plan.name}/{name}": one for name, one in inner.items()})
        if members:
            _write_group(directory, {}, members)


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
