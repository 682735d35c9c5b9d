"""Properties and annotations in the forms that the attributes of netCDF and of Zarr can take."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from simlog._foreign import ORIGINAL
from simlog._model import TimeUnits
from simlog.export._columns import Column, Columns, written_labels
from simlog.scene import source_of


class Attributes(NamedTuple):
    values: dict[str, Any]
    changed: list[str]  # the keys of the values that had to take another form


def encoded(attrs: Mapping[str, Any], *, finite: bool = False) -> Attributes:
    """Text, numbers, and flat lists of either. Booleans become 1 and 0, and all else JSON text.

    With `finite`, so do NaN and infinity, which Zarr's strict JSON lacks.
    """
    changed = {
        key: int(value) if isinstance(value, bool) else json.dumps(value)
        for key, value in attrs.items()
        if not _fits_netcdf(value) or (finite and not _is_finite(value))
    }
    return Attributes({**attrs, **changed}, list(changed))


def _fits_netcdf(value: Any) -> bool:
    if not isinstance(value, list):
        return isinstance(value, str) or _is_number(value)
    is_flat = all(map(_is_number, value)) or all(isinstance(one, str) for one in value)
    return is_flat and len(value) != 1  # A list of one would be read back as its item.


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and -(2**63) <= value < 2**63)


def _is_finite(value: Any) -> bool:
    numbers = value if isinstance(value, list) else [value]
    return all(math.isfinite(one) for one in numbers if isinstance(one, float))


def time_attributes(units: TimeUnits | None) -> dict[str, str]:
    """As CF has them."""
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
        ORIGINAL + "coordinates": said.coordinates or None,
        ORIGINAL + "valid": valid[0] if valid else None,
    }
    return {key: value for key, value in attrs.items() if value is not None}


def clock_attributes(series: Columns) -> dict[str, str]:
    """xarray decodes all units with "since", and opens nothing if that fails."""
    attrs = time_attributes(source_of(series.run).time_units())
    if "since" in attrs.get("units", ""):
        try:
            import xarray

            xarray.coders.CFDatetimeCoder().decode(xarray.Variable("t", series.times, attrs)).load()
        except ImportError:
            pass
        except (ValueError, OverflowError):
            attrs[ORIGINAL + "units"] = attrs.pop("units")
    return attrs
