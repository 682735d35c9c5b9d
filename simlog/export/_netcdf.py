"""Converting to one NetCDF-4 file: the variables that xarray shows, in CF's conventions."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from simlog._foreign import ADDED, ORIGINAL
from simlog._model import direction_named, runs_downward
from simlog.errors import InputError, import_extra, listed
from simlog.export._attributes import encoded, typed
from simlog.export._columns import Columns
from simlog.export._target import Advance, FileTarget, Hdf5Stream, Plan
from simlog.export._variables import (
    Coordinate,
    LeafVariable,
    Variable,
    Variables,
    obstacles,
    write_variables,
)

# Those of HDF5's dimension scales, of netCDF itself, and xarray's list of coordinates.
_RESERVED = {"", "CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST", "coordinates", ADDED}
_RESERVED |= {"_NCProperties", "_Netcdf4Dimid", "_Netcdf4Coordinates", "_nc3_strict"}
_BAD_LETTER = re.compile(r"^[^\w\x80-\U0010ffff]|[/\0-\x1f\x7f\ud800-\udfff]|\s$|^$")
_LONGEST_NAME = 200  # bytes, which leaves room for what is added to a name
_DEFLATE = {"fast": 1, "small": 6}
_STEPS = {"D": "days", "h": "hours", "m": "minutes", "s": "seconds"}
_STEPS |= {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_LENGTH = re.compile(r"[kcm]?m|(kilo)?met(er|re)s?")
_LONGITUDE = {"standard_name": "longitude", "units": "degrees_east"}
_LATITUDE = {"standard_name": "latitude", "units": "degrees_north"}
_ON_A_MAP = {"lon": _LONGITUDE, "longitude": _LONGITUDE, "lat": _LATITUDE, "latitude": _LATITUDE}


class NetcdfTarget(FileTarget):
    title = "NetCDF"
    signature = ADDED.encode()

    def examine(self, plan: Plan) -> None:
        import_extra("h5netcdf", "netcdf")
        found = plan.details = self._columns(plan)
        plan.obstacles |= obstacles(found)
        for name, column in found.columns.items():
            if not _has_type(column.dtype):
                plan.obstacles.setdefault(name, f"NetCDF has no type for {column.dtype}")
            elif any(_legal(dim) != dim for dim in column.description.dims):
                plan.obstacles.setdefault(name, "one of its dims has a name that NetCDF forbids")
        if keys := sorted(_RESERVED & plan.source.properties.keys()):
            plan.notes.append(f"NetCDF reserves {listed(keys)}. Those properties get a '_' added.")

    def write(self, plans: Sequence[Plan], file: BinaryIO, advance: Advance) -> None:
        stream, compression = Hdf5Stream(file), self.options.compression or "fast"
        with import_extra("h5netcdf", "netcdf").File(stream, "w") as root:
            usual = {
                "Conventions": "CF-1.11",
                "title": self.options.name,
                "history": "Converted by simlog",
            }
            given = plans[0].source.properties if len(plans) == 1 else {}
            added = {key: one for key, one in usual.items() if key not in given}
            _set_attributes(root, {ADDED: " ".join(added)} | encoded(added))
            for plan in plans:
                found: Columns = plan.details
                found.drop(plan.obstacles)
                group = root if len(plans) == 1 else root.create_group(_legal(plan.name))
                _Group(group, Variables(found), compression, stream).write(advance)
        stream.check()


class _Group:
    def __init__(
        self, group: Any, variables: Variables, compression: str, stream: Hdf5Stream
    ) -> None:
        self._group, self._variables, self._compression = group, variables, compression
        self._stream = stream
        self._names = {one.name: self._name(one) for one in variables}
        # Programs know time by its dimension, and CF allows one only values that rise.
        clocks = [
            one for one in variables.clocks if (np.diff(one.values, prepend=-np.inf) > 0).all()
        ]
        self._dims = {one.dims[0]: one.name for one in clocks}
        self._auxiliaries = [
            one for one in variables.auxiliaries() if one.name not in self._dims.values()
        ]
        self._auxiliaries += [variables.coordinates[dim] for dim in self._dims]

    def _name(self, variable: Variable) -> str:
        """A masked array goes by its own name, since NetCDF marks missing cells itself."""
        name = _legal(self._variables.found.whole_name(variable.name))
        return name if name == variable.name else self._variables.claim(name)

    def write(self, advance: Advance) -> None:
        _set_attributes(self._group, self._variables.group_attributes(reserved=_RESERVED))
        for variable in self._variables:
            for dim, length in zip(self._dims_of(variable), variable.shape, strict=True):
                if dim not in self._group.dimensions:
                    self._group.dimensions[dim] = length
        write_variables(self._variables, self._create, advance)

    def _dims_of(self, variable: Variable) -> tuple[str, ...]:
        return tuple(self._dims.get(dim, dim) for dim in variable.dims)

    def _create(self, variable: Variable, chunks: tuple[int, ...]) -> Callable[..., None]:
        dtype, of_type = _stored_type(variable.dtype)
        attrs = typed(encoded(variable.attrs) | of_type, dtype)
        attrs = {
            f"{key}_" if key in _RESERVED - {"coordinates", ADDED} else key: one
            for key, one in attrs.items()
        }
        if self._names[variable.name] != variable.name:
            attrs.setdefault(ORIGINAL + "name", variable.name)
        added = {key: one for key, one in self._conventional(variable).items() if key not in attrs}
        words = [*added, *(key for key in of_type if key in ("units", "calendar"))]
        words += attrs.get(ADDED, "").split()
        if words:
            attrs |= added | {ADDED: " ".join(words)}
        if coordinates := self._coordinates_of(variable):
            attrs["coordinates"] = coordinates
        options: dict[str, Any] = {"fillvalue": attrs.pop("_FillValue", None)}
        if variable.shape and dtype.kind != "O":  # HDF5's filters take no text and no scalars.
            options |= {"chunks": chunks, "fletcher32": True}
            if level := _DEFLATE.get(self._compression):
                options |= {"compression": "gzip", "compression_opts": level, "shuffle": True}
        name = self._names[variable.name]
        stored = self._group.create_variable(name, self._dims_of(variable), dtype, **options)
        _set_attributes(stored, attrs)

        def store(index: Any, values: NDArray[Any]) -> None:
            try:
                stored[index] = values.astype(dtype)
            except ValueError as error:  # As for a NUL in a text.
                raise InputError(f"NetCDF cannot hold a value of {name!r}: {error}.") from error
            self._stream.check()

        return store

    def _coordinates_of(self, variable: Variable) -> str:
        """CF's list of those that a variable has beside its dimensions."""
        if not isinstance(variable, LeafVariable):
            return ""
        along = [one for one in self._auxiliaries if self._variables.lies_at(variable, one)]
        return " ".join(self._names[one.name] for one in along)

    def _conventional(self, variable: Variable) -> dict[str, str]:
        """What CF asks to be said of a variable, as far as the run tells it."""
        name, attrs = self._names[variable.name], {}
        if "standard_name" not in variable.attrs:
            attrs["long_name"] = name
        if coordinates := self._coordinates_of(variable):
            attrs["coordinates"] = coordinates
        is_axis, units = self._dims_of(variable) == (name,), str(variable.attrs.get("units"))
        is_length = is_axis and _LENGTH.fullmatch(units)
        if any(variable is one for one in self._variables.clocks) and "since" in units:
            attrs |= {"standard_name": "time"} | ({"axis": "T"} if is_axis else {})
        elif name.lower() in _ON_A_MAP and self._is_in_degrees(variable):
            axis = {"axis": str(direction_named(name)).upper()} if is_axis else {}
            attrs |= _ON_A_MAP[name.lower()] | axis
        elif is_length and name in ("x", "y"):  # Without that name, X would be a longitude.
            attrs |= {"standard_name": f"projection_{name}_coordinate", "axis": name.upper()}
        elif is_length and direction_named(name) == "z":
            attrs |= {"axis": "Z", "positive": "down" if runs_downward(name) else "up"}
            attrs |= {"standard_name": name} if name in ("depth", "altitude") else {}
        return attrs

    def _is_in_degrees(self, variable: Variable) -> bool:
        """Without units, values beyond a full turn tell that they are no radians."""
        if "units" in variable.attrs or variable.dtype.kind not in "iuf":
            return variable.attrs.get("units") in (_LONGITUDE["units"], _LATITUDE["units"])
        if isinstance(variable, Coordinate):
            values = variable.values
        elif isinstance(variable, LeafVariable) and variable.column.static:
            values = self._variables.found.read_static(variable.column)
        else:
            return False
        return bool((np.abs(values) > 2 * math.pi).any())


def _legal(name: str) -> str:
    legal = unicodedata.normalize("NFC", _BAD_LETTER.sub("_", name))
    return legal.encode()[:_LONGEST_NAME].decode(errors="ignore")


def _has_type(dtype: np.dtype[Any]) -> bool:
    if dtype.kind in "mM":
        step, count = np.datetime_data(dtype)
        return step in _STEPS and count == 1
    return dtype.kind != "V" and dtype not in (np.longdouble, np.clongdouble)


def _stored_type(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], dict[str, Any]]:
    """The nearest of NetCDF's, and the attributes by which xarray and simlog know what is meant."""
    if dtype.kind == "T":
        return import_extra("h5py", "netcdf").string_dtype(), {}
    if dtype.kind == "b":
        return np.dtype(np.int8), {"dtype": "bool"}
    if dtype.kind in "mM":
        attrs = {"units": _STEPS[np.datetime_data(dtype)[0]], "dtype": dtype.name}
        if dtype.kind == "M":
            attrs["units"] += " since 1970-01-01"
            attrs["calendar"] = "proleptic_gregorian"
        return np.dtype(np.int64), attrs | {"_FillValue": np.iinfo(np.int64).min}
    return np.dtype(np.float32) if dtype == np.float16 else dtype, {}


def _set_attributes(item: Any, attrs: Mapping[str, Any]) -> None:
    """Text is of the classic type where it can be, since many programs read no other."""
    for key, value in attrs.items():
        is_classic = isinstance(value, str) and value and value.isascii()
        item.attrs[key] = np.bytes_(value) if is_classic else value
