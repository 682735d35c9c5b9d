"""Where a file keeps its times: the well-known names, and what CF's attributes mark."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._foreign._attributes import direction_of, is_placeholder, time_units_in
from simlog._foreign.containers import Array, Tree, last, listed
from simlog._model import TimeUnits, direction_named

# Of arrays and attributes with times, and of axes along them. The likeliest comes first.
CLOCKS = (
    *("time", "t", "times", "valid_time"),
    "t-coordinate",  # PDEBench
    "sim_time",  # Dedalus
    *("time_counter", "time_centered", "time_instant"),  # NEMO
    "time_whole",  # Exodus
    "ocean_time",  # ROMS
    "xtime",  # MPAS and WRF
    "timevalue",  # H5Part
    "tt",  # a habit in MATLAB
)
# Of axes that count steps.
_STEPS = ("step", "steps", "timestep", "time_step", "iteration", "snapshot", "nt", "ntime")
# Of axes in space, beside those that have a direction.
_PLACES = ("particle", "atom", "point", "node", "cell", "station", "level", "lev", "height")
_HEADERS = ("", "Header", "header")  # the groups whose attributes are about the whole file
_TEMPERATURE = re.compile(r"[KCF]|kelvins?|celsius|fahrenheit|(deg|°).*", re.IGNORECASE)
_UNIX = "seconds since 1970-01-01"


def clock_name(path: str) -> str:
    """The name to look up in CLOCKS. A single letter keeps its case, as T is a temperature."""
    name = last(path)
    return name.lower() if len(name) > 1 else name


def is_clock(path: str, array: Array) -> bool:
    is_marked = array.attrs.get("standard_name") == "time" or array.attrs.get("axis") == "T"
    units = str(array.attrs.get("units"))
    return is_marked or (clock_name(path) in CLOCKS and not _TEMPERATURE.fullmatch(units))


def has_dates(array: Array) -> bool:
    return array.dtype.kind in "MSUT" or " since " in str(array.attrs.get("units"))


def has_named_axes(array: Array) -> bool:
    return all(dim and not is_placeholder(dim) for dim in array.dims)


def is_space(dim: str | None, arrays: Mapping[str, Array]) -> bool:
    if dim is None:
        return False
    is_marked = dim in arrays and direction_of(arrays[dim].attrs)
    return bool(is_marked or direction_named(dim)) or dim.lower().removesuffix("s") in _PLACES


def time_dimension(arrays: Mapping[str, Array]) -> str | None:
    """The dimension that its name, its coordinate or an array of times along it marks as time."""
    dims = {dim.lower(): dim for one in arrays.values() for dim in one.dims if dim}
    vectors = {path: one for path, one in arrays.items() if one.ndim == 1}
    marked = [
        one.dims[0]
        for path, one in vectors.items()
        if one.dims == (last(path),)
        if is_clock(path, one) or (has_dates(one) and one.dtype.kind not in "SUT")
    ]
    along = [
        one.dims[0]
        for path, one in vectors.items()
        if is_clock(path, one) and not is_space(one.dims[0], arrays)
    ]
    clocks, steps = ([dims.get(name) for name in names] for names in (("frame", *CLOCKS), _STEPS))
    return next(filter(None, (*clocks, *marked, *steps, *along)), None)


def date_dimensions(arrays: Mapping[str, Array]) -> list[str]:
    """The fields' dimensions of rising dates; or none if a field has two, as forecasts do."""
    fields = [one for one in arrays.values() if one.ndim > 1]
    dated = [
        path
        for path, one in arrays.items()
        if one.dims == (path,) and has_dates(one) and any(path in field.dims for field in fields)
        if (found := read_times(one)) and (np.diff(found[0]) > 0).all()
    ]
    return [] if any(len({*dated} & {*one.dims}) > 1 for one in fields) else dated


def read_times(array: Array) -> tuple[NDArray[np.float64], Array] | None:
    """The times as floats, and the array with their units. None if floats cannot hold them."""
    if array.dtype.kind not in "fiumMSUT":
        return None
    values, said = array.whole(), {}
    if values.dtype.kind in "SUT":
        text = np.strings.strip(np.array(values.tolist()).astype(str))
        if not (np.strings.find(text, "-") == 4).all():
            return None
        try:  # WRF and MPAS write 2021-02-28_23:00:00.
            values = np.strings.rstrip(np.strings.replace(text, "_", "T"), "Z").astype("M8[us]")
        except ValueError:
            return None
    if values.dtype.kind == "M":
        values = values.astype(np.promote_types(values.dtype, "M8[s]"))
        said = {"units": _UNIX}
        if (values.astype("M8[D]") < np.datetime64("1582-10-15")).any():
            said["calendar"] = "proleptic_gregorian"
        values = values - np.datetime64(0, "s")
    if values.dtype.kind == "m":
        values, said = values / np.timedelta64(1, "s"), {"units": "seconds"} | said
    times = np.asarray(values, np.float64)
    if values.dtype.kind in "iu" and (np.abs(times) > 2**53).any():
        return None
    return times, array._replace(attrs=array.attrs | said)


def clock_rank(path: str, array: Array) -> tuple[Any, ...]:
    """Sorts the likeliest clock first. Dates win, since NEMO's `time_counter` may only count."""
    is_start = array.attrs.get("standard_name") == "forecast_reference_time" and not array.ndim
    is_own = array.dims == (last(path),) and clock_name(path) in CLOCKS
    place = (*CLOCKS, clock_name(path)).index(clock_name(path))
    return not has_dates(array), is_start, path.count("/"), not is_own, place


class Moment(NamedTuple):
    time: float
    units: TimeUnits | None = None
    path: str | None = None  # of the array that holds it


def moment(tree: Tree) -> Moment | None:
    """The one time that a file or a group gives, in an array or in an attribute."""
    single = {
        path: one
        for path, one in tree.arrays.items()
        if math.prod(one.shape) == 1 and not one.obstacle and is_clock(path, one)
    }
    for path in sorted(single, key=lambda path: clock_rank(path, single[path])):
        if found := read_times(single[path]):
            return Moment(found[0].item(), time_units_in(found[1].attrs), path)
    headers = [[tree.attrs.get(group, {})] for group in _HEADERS]
    for places in (*headers, [one.attrs for one in tree.arrays.values()]):
        times = [
            one
            for attrs in places
            for key, value in attrs.items()
            for one in (listed(value) if clock_name(key) in CLOCKS else ())
        ]
        if times and all(type(one) in (int, float) and one == times[0] for one in times):
            return Moment(float(times[0]))
    return None
