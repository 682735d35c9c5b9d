"""Checks what users say of a leaf: its axes' names, the units, the bounds and the boundary."""

import math
from typing import Any

from simlog._model._axes import split_dims
from simlog._model._properties import to_json
from simlog.errors import InputError, InputTypeError
from simlog.struct import Trace

KEYS = ("dims", "units", "bounds", "boundary")


def checked_annotation(name: str, given: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(name, str):
        raise InputTypeError(f"annotate takes the name of a leaf, not {name!r}.")
    values = to_json(Trace({k: v for k, v in given.items() if v is not None}), "annotation")
    if isinstance(values.get("dims"), str):
        values["dims"] = split_dims(values["dims"])
    dims, bounds = values.get("dims", []), values.get("bounds", [])
    if not isinstance(dims, list) or not all(isinstance(dim, str) and dim for dim in dims):
        raise InputTypeError(f"The dims of {name!r} must be a name for each axis, not {dims!r}.")
    if len(set(dims)) < len(dims):
        raise InputError(f"The dims of {name!r} repeat a name: {dims}.")
    if not isinstance(values.get("units", ""), str):
        raise InputTypeError(f"The units of {name!r} must be text, not {values['units']!r}.")
    if _is_interval(bounds):
        bounds = values["bounds"] = [bounds]
    intervals = list(bounds.values()) if isinstance(bounds, dict) else bounds
    if not isinstance(intervals, list) or not all(map(_is_interval, intervals)):
        raise InputError(
            f"The bounds of {name!r} must be a finite (lower, upper) for each axis in space, as a "
            f"list or as a dict by the axis's name, not {bounds!r}."
        )
    return values


def _is_interval(pair: Any) -> bool:
    return (
        isinstance(pair, list)
        and len(pair) == 2
        and all(isinstance(end, int | float) and math.isfinite(end) for end in pair)
    )
