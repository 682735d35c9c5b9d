"""What goes along with a run's values: its properties, and each leaf's attributes."""

import dataclasses
import json
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from simlog._foreign import ORIGINAL
from simlog._model import TimeUnits
from simlog.export._columns import Column, Columns, written_labels

# CF's attributes that name other variables.
_LINKS: tuple[str, ...] = ("coordinates", "bounds", "climatology", "grid_mapping")
_LINKS += ("cell_measures", "ancillary_variables", "formula_terms")
_FILLS = ("_FillValue", "missing_value")
_RANGES = ("valid_range", "valid_min", "valid_max")
# CF's attributes that have the type of their variable.
_TYPED = (*_FILLS, *_RANGES, "flag_values", "flag_masks")


def encoded(attrs: Mapping[str, Any], *, finite: bool = False) -> dict[str, Any]:
    """Text, numbers, and flat lists of either. Booleans become 1 and 0, and all else JSON text.

    With `finite`, so do NaN and infinity, which Zarr's strict JSON lacks.
    """
    changed = {
        key: int(value) if isinstance(value, bool) else json.dumps(value)
        for key, value in attrs.items()
        if not _fits_netcdf(value) or (finite and not _is_finite(value))
    }
    return {**attrs, **changed}


def _fits_netcdf(value: Any) -> bool:
    if not isinstance(value, list):
        return _is_text(value) or _is_number(value)
    is_flat = all(map(_is_number, value)) or all(map(_is_text, value))
    return is_flat and len(value) > 1  # A list of one would be read back as its item.


def _is_text(value: Any) -> bool:
    """C ends a text at a NUL, and UTF-8 has no surrogates."""
    return isinstance(value, str) and not any(c == "\0" or "\ud800" <= c < "\ue000" for c in value)


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and -(2**63) <= value < 2**63)


def _is_finite(value: Any) -> bool:
    numbers = value if isinstance(value, list) else [value]
    return all(math.isfinite(one) for one in numbers if isinstance(one, float))


def typed(attrs: Mapping[str, Any], dtype: np.dtype[Any]) -> dict[str, Any]:
    """JSON has lost the type of the numbers that CF compares with a variable's values."""
    found = dict(attrs)
    for key in found.keys() & _TYPED if dtype.kind in "iuf" else ():
        numbers = np.asarray(found[key])
        if numbers.dtype.kind in "iuf":
            with np.errstate(all="ignore"):
                own = numbers.astype(dtype)
            found[key] = own[()] if dtype.kind == "f" or (own == numbers).all() else found[key]
    return found


def _attributes_key(properties: Mapping[str, Any]) -> str:
    """The key of the property with the leaves' attributes. It avoids a user's own "attributes"."""
    key = "attributes"
    while key in properties:
        value = properties[key]
        if isinstance(value, dict) and all(isinstance(one, dict) for one in value.values()):
            break
        key += "_"
    return key


def attributes_by_name(properties: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Those that a file's arrays and groups had, or that a user has given in the same way."""
    return dict(properties.get(_attributes_key(properties), {}))


def with_attributes(
    properties: Mapping[str, Any], by_name: Mapping[str, Mapping[str, Any]]
) -> dict[str, Any]:
    key, kept = _attributes_key(properties), {name: one for name, one in by_name.items() if one}
    others = {name: value for name, value in properties.items() if name != key}
    return others | {key: kept} if kept else others


def all_properties(found: Columns) -> dict[str, Any]:
    """The run's, with the attributes that recorded objects have, and none of other leaves."""
    properties = found.run.properties
    by_name = attributes_by_name(properties)
    for name in found.survey.leaves.keys() - found.columns.keys():
        by_name.pop(name, None)
    for name, column in found.columns.items():
        whole = by_name.pop(found.whole_name(name), {})
        by_name[name] = {**column.annotation.attributes, **whole, **by_name.get(name, {})}
    return with_attributes(properties, by_name)


def linked_names(attrs: Mapping[str, Any]) -> Iterator[str]:
    """The variables that CF's attributes name, and the terms before them."""
    for key in _LINKS:
        yield from _words(attrs.get(key))


def _words(text: Any) -> list[str]:
    return [word.removesuffix(":") for word in text.split()] if isinstance(text, str) else []


def still_true(
    attrs: Mapping[str, Any], column: Column | None, left_out: Collection[str]
) -> dict[str, Any]:
    """Those of a variable's attributes that would mislead no reader of the export."""
    wrong = {key for key in _LINKS if {*_words(attrs.get(key))} & {*left_out}}
    if column is None or column.can_miss or not column.is_steady:
        wrong |= {*_FILLS}  # NaN stands for what is missing.
    if column is not None and column.dtype.kind == "f":
        # Integers there are of values that were packed, and would now mask the wrong ones.
        wrong |= {key for key in _RANGES if np.asarray(attrs.get(key)).dtype.kind != "f"}
    return {key: value for key, value in attrs.items() if key not in wrong}


def time_attributes(units: TimeUnits | None) -> dict[str, str]:
    """CF's attributes for times in these units."""
    if units is None:
        return {}
    return {"units": units.text} | ({"calendar": units.calendar} if units.has_dates else {})


def leaf_attributes(column: Column) -> dict[str, Any]:
    """All that simlog needs to read the leaf back with its meaning."""
    said, leaf = column.annotation, column.description
    labels = {written_labels(part) for part in leaf.components}
    components = said.components or (labels.pop() if len(labels) == 1 else ())
    valid = [mask.leaf for mask in said.missing.masks if mask.marks_valid]
    attrs = {
        "units": leaf.units,
        "boundary": said.boundary and json.loads(said.boundary),
        "staggered": leaf.staggered or None,
        "components": list(components) or None,
        "centering": said.centering,
        "pseudo": said.pseudo,
        "mesh": said.mesh and dataclasses.asdict(said.mesh),
        # In the CF conventions, `bounds` and `coordinates` have meanings of their own.
        "domain_bounds": None if column.moves else said.bounds or None,
        "bounds_units": said.bounds_units or None,
        ORIGINAL + "coordinates": said.coordinates or None,
        ORIGINAL + "valid": valid[0] if valid else None,
    }
    return {key: value for key, value in attrs.items() if value is not None}


def without_false_dates(attrs: Mapping[str, Any], values: Any) -> dict[str, Any]:
    """Rename units with "since" that give no dates, for which xarray would refuse the file."""
    found = dict(attrs)
    if "since" in str(found.get("units")):
        try:
            import xarray

            xarray.coders.CFDatetimeCoder().decode(xarray.Variable("t", values, attrs)).load()
        except ImportError:
            pass
        except (ValueError, OverflowError):
            found[ORIGINAL + "units"] = found.pop("units")
    return found
