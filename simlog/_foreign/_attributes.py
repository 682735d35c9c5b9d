"""Attributes as annotations and properties, also those that simlog's own exports write."""

import contextlib
import json
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import XYZ, Interval, TimeUnits, checked_annotation
from simlog.errors import SimlogError

# On the coordinate `frame`: the properties that netCDF or Zarr can hold only as JSON text, and
# the booleans, which are 1 and 0 there.
JSON_KEYS = "json_attributes"
# Before "dims", "units" or "leaf": what a leaf had in its scene, where an export had to change it.
ORIGINAL = "scene_"
# Lists the attributes that are not the run's, and has "values" if the array itself is not.
ADDED = "simlog_added"
# A variable's dimensions, if their names were guessed from its shape.
GUESSED = "guessed_dims"

# By annotation, the attributes that it may come from. The last that is there counts.
_SOURCES = {
    "dims": [ORIGINAL + "dims"],
    "units": ["units", ORIGINAL + "units"],
    "boundary": ["boundary"],
    "bounds": ["domain_bounds"],
    "bounds_units": ["bounds_units"],
    "components": ["components"],
    "centering": ["centering"],
    "pseudo": ["pseudo"],
    "mesh": ["mesh"],
    "coordinates": [ORIGINAL + "coordinates"],
    "valid": [ORIGINAL + "valid"],
}


def parsed(text: Any) -> Any:
    """JSON text as data. Anything else stays as it is."""
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        return json.loads(text)
    return text


def take_annotation(name: str, attrs: dict[str, Any]) -> dict[str, Any]:
    """Move what annotates the leaf out of `attrs`."""
    found: dict[str, Any] = {}
    for key, sources in _SOURCES.items():
        for source in filter(attrs.__contains__, sources):
            value = attrs[source]
            if key != "units" and isinstance(value, str) and value[:1] in "[{":
                value = parsed(value)
            if key == "pseudo" and value in (0, 1):
                value = bool(value)
            with contextlib.suppress(SimlogError):  # Then it stays among the properties.
                found |= checked_annotation(name, {key: value})
                del attrs[source]
    if attrs.get("staggered") == 1 and found.keys() & {"bounds", "dims", "components"}:
        found["staggered"] = bool(attrs.pop("staggered"))
    return found


def time_units_in(attrs: Mapping[str, Any]) -> TimeUnits | None:
    """The units and calendar that the attributes of an array of times give."""
    text = attrs.get(ORIGINAL + "units", attrs.get("units"))
    if not isinstance(text, str) or not text.strip():
        return None
    units, calendar = TimeUnits(text), attrs.get("calendar")
    return TimeUnits(text, str(calendar).lower()) if units.has_dates and calendar else units


def direction_of(attrs: Mapping[str, Any]) -> str | None:
    """ "x", "y" or "z", if CF's attributes mark a coordinate so."""
    axis, units = str(attrs.get("axis")).lower(), str(attrs.get("units")).lower()
    if angle := re.fullmatch(r"degrees?_?(e|east|n|north)", units):
        return "x" if angle[1][0] == "e" else "y"
    axis = {"longitude": "x", "latitude": "y"}.get(str(attrs.get("standard_name")), axis)
    return axis if axis in XYZ else "z" if "positive" in attrs else None


def is_placeholder(dim: str) -> bool:
    """Whether it is what xarray and the exports call an axis that has no name."""
    return re.fullmatch(r"(phony_)?dim_\d+(_.+)?", dim) is not None


def with_attributes(properties: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    """The properties, with the attributes of arrays and groups added under "attributes"."""
    key = "attributes"
    while not isinstance(properties.get(key, {}), dict):
        key += "_"
    others = properties.get(key, {}) | {name: attrs for name, attrs in others.items() if attrs}
    return {**properties, key: others} if others else dict(properties)


def extent(values: NDArray[Any]) -> Interval | None:
    """The bounds of the cells whose centres these are, if they are evenly spaced."""
    if values.dtype.kind != "f" or len(values) < 2:
        return None
    step = (float(values[-1]) - float(values[0])) / (len(values) - 1)
    if not 0 < step < math.inf:
        return None
    rounding = min(2 * float(np.spacing(np.abs(values).max())), step / 20)
    if not (np.abs(np.diff(values) - step) <= 1e-3 * step + rounding).all():
        return None
    return float(values[0]) - step / 2, float(values[-1]) + step / 2
