"""Checks of the arguments that count something."""

import contextlib
import numbers
import operator
from typing import Any

from simlog.errors import InputError, InputTypeError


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
