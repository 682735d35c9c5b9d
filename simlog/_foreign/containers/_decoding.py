"""The CF conventions' packed and missing values.

xarray chooses the unpacked dtype. It knows no valid range or default fill value, and takes long for
each call, so the values themselves are decoded here.
"""

import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._foreign.containers._derived import mapped
from simlog._foreign.containers._tree import Array, last
from simlog._model import slab
from simlog.errors import InputError, import_extra

DEFAULT_FILL = "default fill"  # in a coding: what the file gives for a cell that was never written
UNWRITTEN = "unwritten"  # in a coding: some chunks are known never to have been written

_FILLS = ("_FillValue", "missing_value")
_LIMITS = ("valid_range", "valid_min", "valid_max")
_PACKING = ("scale_factor", "add_offset", "_Unsigned")
_KEYS = (*_FILLS, *_PACKING, *_LIMITS)
_OTHER_TYPES = re.compile(r"bool|(datetime|timedelta)64\[\d{0,3}([YMWDhm]|[munpfa]?s)\]")
# Bytes have none, as any of their values may be meant.
_DEFAULT_FILLS = {"i2": 1 - 2**15, "i4": 1 - 2**31, "i8": 2 - 2**63}
_DEFAULT_FILLS |= {"u2": 2**16 - 1, "u4": 2**32 - 1, "u8": 2**64 - 2}
_DEFAULT_FILLS |= {"f4": 15 << 119, "f8": 15 << 119}  # 9.96921e36
_PROBED = 1 << 16  # So many values may be read when a file is opened.


def coding_in(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that say how to decode. They keep their types, which decide the result's."""
    return {key: attrs[key] for key in _KEYS if key in attrs}


def default_fill(dtype: np.dtype[Any]) -> dict[str, Any]:
    """netCDF's default fill value for a dtype, as an entry for a variable's coding."""
    fill = _DEFAULT_FILLS.get(dtype.str[1:])
    return {} if fill is None else {DEFAULT_FILL: dtype.type(fill)}


def coding_after_xarray(variable: Any) -> dict[str, Any]:
    """What is left to decode in a variable that xarray may have read from a file."""
    coding, done = coding_in(variable.attrs), variable.encoding
    packing, stored = _packing(done), np.dtype(done.get("dtype", variable.dtype))
    if variable.dtype.kind == "f" and any(done.get(key) is not None for key in _FILLS):
        coding.setdefault("_FillValue", math.nan)
    # The largest unsigned number may well be meant.
    elif "source" in done and stored.kind in "if" and "_Unsigned" not in done:
        coding |= {key: _unpacked(one, packing)[()] for key, one in default_fill(stored).items()}
    limits = _limits(coding)
    if packing and limits and all(one.dtype.kind in "iu" for one in limits.values()):
        step = packing.get("scale_factor", 1)
        ends = np.array([-math.inf, math.inf]) * np.sign(step)
        for end, limit in limits.items():  # Half a step allows for rounding.
            ends[end] = _unpacked(limit, packing) + (end - 0.5) * step
        coding["valid_range"] = np.sort(ends)
    return coding


def _numbers(value: Any) -> NDArray[Any]:
    array = np.ravel(value)
    return array if array.dtype.kind in "iuf" else np.empty(0)


def _packing(coding: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key in _PACKING[:2]:
        for factor in _numbers(coding.get(key))[:1]:
            found[key] = factor if factor.dtype.kind == "f" else np.float64(factor)
    unsigned = np.ravel(coding.get("_Unsigned", "")).astype(str)[0].lower()
    return found | {"_Unsigned": unsigned} if unsigned in ("true", "false") else found


def _limits(coding: Mapping[str, Any]) -> dict[int, Any]:
    """The lowest valid value under 0, and the highest under 1."""
    both, low, high = (_numbers(coding.get(key)) for key in _LIMITS)
    ends = (both[:1], both[1:]) if len(both) == 2 else (low, high)
    return {end: one[0] for end, one in enumerate(ends) if len(one)}


def _unpacked(stored: Any, packing: Mapping[str, Any]) -> NDArray[Any]:
    if not packing:
        return stored
    xarray = import_extra("xarray", "xarray")
    variable = xarray.Variable("cells", np.ravel(stored), packing)
    found = xarray.conventions.decode_cf_variable("", variable, decode_times=False)
    return found.values.reshape(stored.shape)


@dataclass(frozen=True)
class _Decoder:
    what: str  # the array and its file, for errors
    fills: tuple[Any, ...]
    packing: dict[str, Any]
    limits: dict[int, Any]
    are_limits_unpacked: bool
    meant: np.dtype[Any]  # what the stored bits stand for

    def __call__(self, stored: NDArray[Any], out: NDArray[Any]) -> None:
        values = stored.view(self.meant)
        marks = [stored == fill for fill in self.fills]
        if not self.are_limits_unpacked:
            marks += self._beyond_limits(values)
        if out is not stored:
            out[...] = values
        if "scale_factor" in self.packing:
            out *= self.packing["scale_factor"]
        if "add_offset" in self.packing:
            out += self.packing["add_offset"]
        is_scaled = bool(self.packing.keys() - {"_Unsigned"})
        if self.are_limits_unpacked:
            marks += self._beyond_limits(out if is_scaled else values)
        missing = functools.reduce(np.logical_or, marks) if marks else np.False_
        if (
            not is_scaled
            and values.dtype.kind in "iu"
            and values.itemsize == 8
            and out.dtype.kind == "f"
        ):
            with np.errstate(invalid="ignore"):
                rounded = (out.astype(values.dtype) != values) & ~missing
            if rounded.any():
                raise InputError(
                    f"Decoding {self.what} would round its value {values[rounded][0]}. "
                    "Pass decode=False."
                )
        if missing.any():
            if out.dtype.kind != "f":
                raise InputError(
                    f"Some cells of {self.what} were never written, which its integers cannot "
                    f"show. Pass decode=False to read them as {self.fills[0]}."
                )
            out[missing] = np.nan

    def _beyond_limits(self, values: NDArray[Any]) -> list[NDArray[np.bool]]:
        return [values > limit if end else values < limit for end, limit in self.limits.items()]


def _is_at_an_end(array: Array, fill: Any) -> bool:
    """Whether `fill` is among the first or last values, where land or a stopped writer puts it."""
    if not all(array.shape) or math.prod(array.chunks or ()) > _PROBED:
        return False
    sides = slab(array.shape, _PROBED)
    first = [range(side) for side in sides]
    final = [range(size - side, size) for side, size in zip(sides, array.shape, strict=True)]
    for picks in {tuple(first), tuple(final)}:
        array.read(picks, out := np.empty(tuple(map(len, picks)), array.dtype))
        if (out == fill).any():
            return True
    return False


def _marks_nan(array: Array) -> bool:
    fills = (one for key in _FILLS for one in _numbers(array.coding.get(key)))
    return array.nan_is_missing or (array.dtype.kind == "f" and any(map(math.isnan, fills)))


def undecoded(array: Array) -> tuple[Array, list[str]]:
    """The array as it is stored, and the names of the attributes that decoding would apply."""
    keys = [key for key in _KEYS if key in array.coding and key in array.attrs]
    # A fill value of NaN, which does not equal itself, needs no decoding.
    applied = [key for key in keys if array.attrs[key] == array.attrs[key]]
    attrs = {key: one for key, one in array.attrs.items() if key in applied or key not in keys}
    return array._replace(attrs=attrs, nan_is_missing=_marks_nan(array)), applied


def decoded(array: Array) -> Array:
    """Missing cells become NaN, so integers that have some become floats."""
    dtype, coding = array.dtype, array.coding
    if array.obstacle or dtype.kind not in "iuf":
        return array
    attrs = {key: one for key, one in array.attrs.items() if key not in coding}
    # What netCDF has no type for is stored as integers.
    if dtype.kind == "i" and _OTHER_TYPES.fullmatch(str(attrs.get("dtype"))):
        return mapped(array._replace(attrs=attrs), attrs.pop("dtype"))
    # CF allows a coordinate no missing values, and a longitude's range is often the wrong one.
    is_coordinate = array.dims == (last(array.path),)
    decoder = _decoder(array, {} if is_coordinate else _limits(coding))
    has_gaps = bool(decoder.fills or decoder.limits)
    if DEFAULT_FILL in coding and not coding.keys() & {"_FillValue", "_Unsigned"}:
        decoder = replace(decoder, fills=(*decoder.fills, coding[DEFAULT_FILL]))
        has_gaps = has_gaps or UNWRITTEN in coding or _is_at_an_end(array, coding[DEFAULT_FILL])
    nan_is_missing = (has_gaps or _marks_nan(array)) and not is_coordinate
    array = array._replace(attrs=attrs, nan_is_missing=nan_is_missing)
    if not (decoder.fills or decoder.limits or decoder.packing):
        return array
    result = _unpacked(np.empty(0, dtype), decoder.packing).dtype
    return mapped(array, np.promote_types(result, np.float32 if has_gaps else result), decoder)


def _decoder(array: Array, limits: dict[int, Any]) -> _Decoder:
    stored, packing = array.dtype, _packing(array.coding)
    fills = [one for key in _FILLS for one in _numbers(array.coding.get(key)) if one == one]
    sign = {"true": "u", "false": "i"}.get(packing.get("_Unsigned", ""), stored.kind)
    is_float = stored.kind == "f"
    meant = stored if is_float else np.dtype(stored.str.replace(stored.kind, sign))
    if meant == stored:
        packing.pop("_Unsigned", None)
    # netCDF's libraries take limits of the unpacked type for limits of the unpacked values.
    are_unpacked = not is_float and all(one.dtype.kind == "f" for one in limits.values())
    # Doubles may stand beside values that were rounded to single, and -1 beside 255.
    if is_float or meant != stored:
        with np.errstate(over="ignore", invalid="ignore"):
            fills = [one.astype(stored) for one in fills]
            limits = limits if are_unpacked else {n: one.astype(meant) for n, one in limits.items()}
    what = f"{array.path!r} of {array.file.path}"
    return _Decoder(what, tuple(fills), packing, limits, are_unpacked, meant)
