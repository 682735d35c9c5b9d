"""Users' numbers: counts, and any library's value as an array that NumPy can compute with."""

import contextlib
import math
import numbers
import operator
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model._dtypes import is_extended
from simlog.arrays import to_numpy, without_unit
from simlog.errors import InputError, InputTypeError


def as_float(number: Any) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or is_extended(dtype)


def as_numbers(value: Any, what: str) -> NDArray[Any]:
    """`value` as bools, integers, float32, float64 or complex numbers. Masked ones become NaN."""
    try:
        array = to_numpy(without_unit(value))
    except (InputTypeError, ValueError) as error:
        raise InputTypeError(f"Cannot use {what} as an array: {error}.") from error
    if array.dtype == object and all(isinstance(x, numbers.Real | Decimal) for x in array.flat):
        return np.array([as_float(x) for x in array.flat]).reshape(array.shape)
    if not is_numeric(array.dtype):
        found = f"an array of {array.dtype}" if array.ndim else type(value).__name__
        raise InputTypeError(f"Expected numbers for {what}, but got {found}.")
    if is_extended(array.dtype) or array.dtype.char == "e":
        array = array.astype(np.float32)
    elif array.dtype.char == "g":
        with np.errstate(over="ignore"):
            array = array.astype(np.float64)
    if type(value) is not np.ndarray and np.ma.is_masked(value):
        return np.where(np.ma.getmaskarray(value), np.nan, array)
    return array


def as_reals(value: Any, what: str) -> NDArray[Any]:
    """Like `as_numbers`, with the magnitude of complex numbers."""
    array = as_numbers(value, what)
    return np.abs(array) if array.dtype.kind == "c" else array


def frame_number(frame: Any) -> int:
    if type(frame) is int:
        return frame
    if not isinstance(frame, bool):
        with contextlib.suppress(TypeError):
            return operator.index(frame)
    raise InputTypeError(f"A frame number must be an integer, not {frame!r}.")


def whole_number(name: str, value: Any, least: int | None) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise InputTypeError(f"{name} must be a whole number, not {value!r}.")
    if least is not None and int(value) < least:
        raise InputError(f"{name} must be at least {least}, not {value}.")
    return int(value)
