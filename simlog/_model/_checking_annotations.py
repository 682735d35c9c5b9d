"""Checks what users say of a leaf: what its axes mean, its units, and where in space it lies."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from simlog._model._meaning import Mesh, split_dims
from simlog._model._properties import to_json
from simlog._model._units import unit_conversion
from simlog.arrays import units_of, without_unit
from simlog.errors import InputError, InputTypeError
from simlog.struct import Trace

KEYS = (
    "dims",
    "units",
    "bounds",
    "bounds_units",
    "boundary",
    "components",
    "centering",
    "pseudo",
    "mesh",
    "coordinates",
    "valid",
    "fill_value",
)


def checked_annotation(name: str, given: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(name, str):
        raise InputTypeError(f"annotate takes the name of a leaf, not {name!r}.")
    if not isinstance(given.get("mesh"), Mesh | dict | None):  # Such as meshio's own.
        _check_mesh(name, None)
    fill = given.get("fill_value")
    if isinstance(fill, np.floating | np.ndarray) and units_of(fill) is None:
        given = given | {"fill_value": fill.tolist()}  # with all of its digits
    _check_leaf_names(name, given)
    bounds, units = _in_one_unit(name, given.get("bounds"))
    if units and given.get("bounds_units") is not None:
        raise InputError(f"The bounds of {name!r} are quantities, so leave out bounds_units.")
    given = given | {"bounds": bounds, "bounds_units": units or given.get("bounds_units")}
    values = to_json(Trace({k: v for k, v in given.items() if v is not None}), "annotation")
    for key, thing in (("dims", "axis"), ("components", "entry")):
        if key in values:
            values[key] = _names(f"The {key} of {name!r}", thing, values[key])
    if values.get("components") == []:
        raise InputError(f"The components of {name!r} need at least one name.")
    if values.get("centering", "cell") not in ("cell", "node"):
        raise InputError(
            f"The centering of {name!r} must be 'cell' or 'node', not {values['centering']!r}."
        )
    if not isinstance(values.get("pseudo", False), bool):
        raise InputTypeError(
            f"pseudo must be True or False for {name!r}, not {values['pseudo']!r}."
        )
    if "mesh" in values:
        _check_mesh(name, values["mesh"])
    if "fill_value" in values:
        values["fill_value"] = _fill_value(name, values["fill_value"])
    bounds = values.get("bounds", [])
    if not isinstance(values.get("units", ""), str):
        raise InputTypeError(f"The units of {name!r} must be text, not {values['units']!r}.")
    _check_bounds_units(name, values.get("bounds_units", ""))
    if _is_interval(bounds):
        bounds = values["bounds"] = [bounds]
    intervals = list(bounds.values()) if isinstance(bounds, dict) else bounds
    if not isinstance(intervals, list) or not all(map(_is_interval, intervals)):
        raise InputError(
            f"The bounds of {name!r} must be a finite (lower, upper) for each axis in space, as a "
            f"list or as a dict by the axis's name, not {bounds!r}."
        )
    return values


def _in_one_unit(name: str, bounds: Any) -> tuple[Any, Any]:
    """The numbers and their `bounds_units`. Quantities take the unit of the first.

    An axis of another dimension, such as an angle beside a radius, keeps a unit of its own.
    """
    what = f"the bounds of {name!r}"
    chosen: list[str] = []

    def unit_for(own: str) -> str:
        for target in chosen:
            with contextlib.suppress(InputError):
                unit_conversion(own, target)
                return target
        chosen.append(own)
        return own

    def converted(pair: Any) -> tuple[Any, str | None]:
        ends = list(pair) if isinstance(pair, list | tuple) else [pair]
        if not (owns := [own for own in map(units_of, ends) if own is not None]):
            return pair, None
        unit = unit_for(owns[0])
        numbers = [
            unit_conversion(units_of(end) or unit, unit, what)(without_unit(end)) for end in ends
        ]
        return numbers if isinstance(pair, list | tuple) else numbers[0], unit

    if isinstance(bounds, Mapping):
        pairs = {axis: converted(pair) for axis, pair in bounds.items()}
        numbers: Any = {axis: pair for axis, (pair, _) in pairs.items()}
        units: Any = {axis: unit for axis, (_, unit) in pairs.items()}
        distinct = set(units.values())
    elif isinstance(bounds, list | tuple) and any(map(_has_two_ends, bounds)):
        numbers, units = map(list, zip(*map(converted, bounds), strict=True))
        distinct = set(units)
    else:
        return converted(bounds)
    return numbers, units if len(distinct) > 1 else next(iter(distinct), None)


def _has_two_ends(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _check_bounds_units(name: str, units: Any) -> None:
    each = units.values() if isinstance(units, dict) else units
    if not isinstance(units, str | list | dict) or not all(
        isinstance(one, str | None) for one in each
    ):
        raise InputTypeError(
            f"The bounds_units of {name!r} must be text, or a text for each axis in the form of "
            f"the bounds, not {units!r}."
        )


def _names(what: str, thing: str, given: Any) -> list[str]:
    names = split_dims(given) if isinstance(given, str) else given
    if not isinstance(names, list) or not all(isinstance(one, str) and one for one in names):
        raise InputTypeError(f"{what} must be a name for each {thing}, not {names!r}.")
    if len(set(names)) < len(names):
        raise InputError(f"{what} repeat a name: {names}.")
    return names


def _check_leaf_names(name: str, given: Mapping[str, Any]) -> None:
    valid, coordinates = given.get("valid"), given.get("coordinates")
    if not isinstance(valid, str | None):
        raise InputTypeError(
            f"valid takes the name of a leaf, not a {type(valid).__name__}. Write the booleans "
            f"with write_static, and name them: annotate({name!r}, valid='sea')."
        )
    if valid == name:
        raise InputError(f"The leaf {name!r} cannot mark its own valid cells.")
    if coordinates is not None and not (
        isinstance(coordinates, Mapping)
        and all(isinstance(text, str) for pair in coordinates.items() for text in pair)
    ):
        raise InputTypeError(
            f"The coordinates of {name!r} must be a dict that names a leaf for each axis or "
            "direction, as in {'z': 'depth'}. Write the positions with write_static."
        )


def _fill_value(name: str, given: Any) -> Any:
    """NaN and the infinities become text, since JSON has no such numbers."""
    fills = [
        float(one) if one in ("nan", "inf", "-inf") else one
        for one in (given if isinstance(given, list) else [given])
    ]
    if not all(isinstance(one, int | float) for one in fills):
        raise InputTypeError(
            f"The fill_value of {name!r} must be a number or a list of numbers, not {given!r}."
        )
    stored = [one if isinstance(one, int) or math.isfinite(one) else str(one) for one in fills]
    return stored if isinstance(given, list) else stored[0]


def _check_mesh(name: str, mesh: Any) -> None:
    """A Mesh has become a dict by now, which is also how `annotations` shows it."""
    if not isinstance(mesh, dict) or mesh.keys() != {"points", "cells", "cell_type"}:
        raise InputTypeError(
            f"The mesh of {name!r} must be a simlog.Mesh, which names two leaves of the scene, as "
            "in Mesh('points', 'cells', 'triangle')."
        )
    Mesh(**mesh)


def _is_interval(pair: Any) -> bool:
    return (
        isinstance(pair, list)
        and len(pair) == 2
        and all(isinstance(end, int | float) and math.isfinite(end) for end in pair)
    )
