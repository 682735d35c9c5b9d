"""Checks on what callers pass: tags, steps, numbers and other libraries' messages."""

import math
import numbers
import os
import re
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import six
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray

from simlog.arrays import to_numpy
from simlog.errors import InputError, InputTypeError

M = TypeVar("M", bound=Message)

# One below int64's limit, since a restart is announced one step ahead.
LAST_STEP = 2**63 - 2


def as_text(text: str | bytes) -> str:
    """`text` as valid Unicode. TensorBoard answers invalid UTF-8 with HTTP 500."""
    return six.ensure_text(
        six.ensure_binary(text, errors="backslashreplace"), errors="backslashreplace"
    )


def as_directory(logdir: Any) -> Path:
    if not isinstance(logdir, str | os.PathLike):
        raise InputTypeError(f"logdir must be a path, not {type(logdir).__name__}.")
    if re.match(r"\w+://", str(logdir)):
        raise InputError(f"Runs live in local directories, and {logdir!r} is a URL. Give a path.")
    return Path(logdir).absolute()


def as_tag(tag: Any) -> str:
    if not isinstance(tag, str | bytes):
        raise InputTypeError(f"A tag must be a string, not {type(tag).__name__}. It goes first.")
    if not tag:
        raise InputError("A tag cannot be empty. Give the summary a name.")
    return as_text(tag)


def as_step(step: Any) -> int:
    if type(step) is not int:
        array = to_numpy(step)
        number = array.item() if array.size == 1 else None
        if not (type(number) is int or (type(number) is float and number.is_integer())):
            raise InputTypeError(f"A step must be a whole number, not {step!r}.")
        step = int(number)
    if not -LAST_STEP <= step <= LAST_STEP:
        raise InputError(f"The step {step} does not fit in 64 bits. Count steps in a larger unit.")
    return step


def as_float(number: Any) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes"


def as_numbers(value: Any, what: str) -> NDArray[Any]:
    """`value` as bools, integers, float32, float64 or complex numbers. Masked ones become NaN."""
    try:
        array = to_numpy(value)
    except (InputTypeError, ValueError) as error:
        raise InputTypeError(f"Cannot use {what} as an array: {error}.") from error
    if array.dtype == object and all(isinstance(x, numbers.Real | Decimal) for x in array.flat):
        return np.array([as_float(x) for x in array.flat]).reshape(array.shape)
    if not is_numeric(array.dtype):
        found = f"an array of {array.dtype}" if array.ndim else type(value).__name__
        raise InputTypeError(f"Expected numbers for {what}, but got {found}.")
    if array.dtype.type.__module__ == "ml_dtypes" or array.dtype.char == "e":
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


def as_message(value: Any, cls: type[M]) -> M:
    """Our own copy of a serialized message, or of any library's message of the same name."""
    name = cls.DESCRIPTOR.name
    if isinstance(value, Message) and value.DESCRIPTOR.name == name:
        value = value.SerializeToString()
    elif not isinstance(value, bytes | bytearray | memoryview | Message):
        # TensorFlow's summary operations give a string tensor.
        array = to_numpy(value)
        if array.size == 1 and array.dtype.kind in "OS":
            value = array.item() if array.dtype == object else array.tobytes()
    if not isinstance(value, bytes | bytearray | memoryview):
        raise InputTypeError(f"Expected a {name} message or its bytes, not {type(value).__name__}.")
    try:
        return cls.FromString(bytes(value))
    except DecodeError as error:
        raise InputError(f"These bytes are not a serialized {name} message.") from error
