"""Properties and annotations in the forms that the attributes of netCDF and of Zarr can take."""

import json
import math
import numbers
import traceback
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _netcdf_asks() -> bool:
    """xarray lets no engine encode attributes, and its writers get at them as any program does."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return any(
        frame.f_code.co_name == "to_netcdf" and frame.f_globals["__name__"].startswith("xarray.")
        for frame in frames
    )


class _Nested:
    """Data that netCDF has no type for. It is what it is, and JSON text to `to_netcdf`."""

    def __array__(self: Any, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.array(json.dumps(self).encode() if _netcdf_asks() else self.copy(), dtype)


# xarray lets only text, numbers, arrays and lists go to a writer.
@numbers.Number.register
class _Dict(_Nested, dict[str, Any]):
    pass


class _List(_Nested, list[Any]):
    pass


class _Properties(dict[str, Any]):
    """None, True and False have no subclasses, so their dict turns them for `to_netcdf`."""

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if isinstance(value, bool | None) and _netcdf_asks():
            return "null" if value is None else int(value)
        return value

    def __iter__(self) -> Any:  # Without it, dict(self) would not look the keys up.
        return super().__iter__()

    def items(self) -> Any:
        return dict(self).items() if _netcdf_asks() else super().items()


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and -(2**63) <= value < 2**63)


def for_netcdf(attrs: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Equal attributes that netCDF can store, and the keys of those that will be JSON there."""

    def storable(value: Any) -> Any:
        if isinstance(value, list):
            is_flat = all(map(_is_number, value)) or all(type(one) is str for one in value)
            return value if is_flat and len(value) != 1 else _List(value)
        return _Dict(value) if isinstance(value, dict) else value

    found = {key: storable(value) for key, value in attrs.items()}
    keys = [key for key, value in found.items() if isinstance(value, _Nested | None)]
    is_plain = not any(isinstance(value, bool | None) for value in found.values())
    return found if is_plain else _Properties(found), keys


def for_zarr(attrs: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Strict JSON, which has no NaN or infinity, and the keys of what had to become text."""
    keys = [key for key, value in attrs.items() if not _is_strict(value)]
    return attrs | {key: json.dumps(attrs[key]) for key in keys}, keys


def _is_strict(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_strict, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)
