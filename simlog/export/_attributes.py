"""Properties and annotations in the forms that the attributes of netCDF and of Zarr can take."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple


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
