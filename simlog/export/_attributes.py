"""Properties and annotations in the forms that the attributes of netCDF and of Zarr can take."""

import json
import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray


class _Nested:
    """Data that netCDF has no type for. It stays what it is until a writer asks for an array.

    Then it is JSON text. So a program can look into an attribute, and `to_netcdf` can store it.
    """

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.array(json.dumps(None if isinstance(self, _Null) else self).encode(), dtype)


# xarray lets only text, numbers, arrays and lists go to a writer.
@numbers.Number.register
class _Dict(_Nested, dict[str, Any]):
    pass


class _List(_Nested, list[Any]):
    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return (
            super().__array__(dtype) if dtype is None or dtype == "O" else np.array([*self], dtype)
        )


class _Null(_Nested, list[Any]):
    def __eq__(self, other: object) -> bool:
        return other is None or isinstance(other, _Null)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return "None"


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and -(2**63) <= value < 2**63)


def for_netcdf(attrs: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Equal attributes that netCDF can store, and the keys of those that will be JSON there."""

    def storable(value: Any) -> Any:
        if isinstance(value, list):
            is_flat = all(map(_is_number, value)) or all(type(one) is str for one in value)
            return value if is_flat and len(value) != 1 else _List(value)
        if isinstance(value, dict):
            return _Dict(value)
        return _Null() if value is None else int(value) if isinstance(value, bool) else value

    found = {key: storable(value) for key, value in attrs.items()}
    return found, [key for key, value in found.items() if isinstance(value, _Nested)]


def for_zarr(attrs: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Strict JSON, which has no NaN or infinity, and the keys of what had to become text."""
    keys = [key for key, value in attrs.items() if not _is_strict(value)]
    return attrs | {key: json.dumps(attrs[key]) for key in keys}, keys


def _is_strict(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_strict, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)
