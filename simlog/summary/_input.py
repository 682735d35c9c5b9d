"""Checks on what callers pass: tags, steps and other libraries' messages."""

import os
import re
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message

from simlog.arrays import to_numpy
from simlog.errors import InputError, InputTypeError

M = TypeVar("M", bound=Message)

# One below int64's limit, since a restart is announced one step ahead.
LAST_STEP = 2**63 - 2


def as_text(text: str | bytes) -> str:
    """`text` as valid Unicode. TensorBoard answers invalid UTF-8 with HTTP 500."""
    data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    return data.decode(errors="backslashreplace")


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
    if abs(step) > LAST_STEP:
        raise InputError(f"The step {step} does not fit in 64 bits. Count steps in a larger unit.")
    return step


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
