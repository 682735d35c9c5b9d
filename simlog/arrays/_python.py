"""Enums, dates, paths, and the random streams that are older than NumPy's Generator."""

import datetime
import enum
import json
import pathlib
import random
import zoneinfo
from typing import Any

import numpy as np

from simlog.arrays import BIT_GENERATORS, Encoded, bit_generator
from simlog.errors import InputTypeError
from simlog.struct import plain_key

DIVISIBLE = True  # None of them has an axis.

_TIMES = (datetime.datetime, datetime.date, datetime.time, datetime.timedelta)
_MICROSECOND = datetime.timedelta(microseconds=1)

shown = None


def handles(cls: type) -> bool:
    is_stream = cls in (random.Random, np.random.RandomState)
    return is_stream or cls in _TIMES or issubclass(cls, enum.Enum | pathlib.PurePath)


def examples() -> list[Any]:
    return [*(cls.min for cls in _TIMES), pathlib.Path()]


def encode(value: Any) -> Encoded:
    if isinstance(value, enum.Enum):
        # A combination of flags may have no name.
        return Encoded(value.value if isinstance(value, enum.Flag) else plain_key(value))
    if isinstance(value, pathlib.PurePath):
        return Encoded(str(value))
    if isinstance(value, random.Random):
        return Encoded(json.dumps(value.getstate()).encode())
    if isinstance(value, np.random.RandomState):
        state = value.get_state(legacy=False)
        if state["bit_generator"] not in BIT_GENERATORS:
            raise InputTypeError("its bit generator is not one of NumPy's own. Store get_state()")
        return Encoded(json.dumps(state, default=np.ndarray.tolist).encode())
    if isinstance(value, datetime.timedelta):
        if abs(value // _MICROSECOND) >= 2**63:
            raise InputTypeError(
                "it is too long for NumPy. Store its days, seconds and microseconds"
            )
        return Encoded(np.timedelta64(value // _MICROSECOND, "us"))
    if isinstance(value, datetime.time):
        return Encoded(value.isoformat(), _zone(value))
    if not isinstance(value, datetime.datetime):
        return Encoded(np.datetime64(value, "D"))
    # In UTC, so that the values of a run rise, also when the clocks go back.
    offset = np.timedelta64(value.utcoffset() or 0, "us")
    return Encoded(np.datetime64(value.replace(tzinfo=None), "us") - offset, _zone(value))


def _zone(value: Any) -> dict[str, Any]:
    about: dict[str, Any] = {"fold": 1} if value.fold else {}
    if value.utcoffset() is not None:
        about["offset"] = value.utcoffset() // _MICROSECOND
    if isinstance(value.tzinfo, zoneinfo.ZoneInfo) and value.tzinfo.key:
        about["zone"] = value.tzinfo.key
    return about


def decode(template: Any, stored: Encoded) -> Any:
    content, cls = stored.content, type(template)
    if isinstance(template, enum.Enum):
        if isinstance(template, str | int | enum.Flag):
            return cls(content)
        if content not in cls.__members__:
            raise ValueError(f"{content!r} is not one of its members")
        return cls[content]
    if isinstance(template, pathlib.PurePath):
        return cls(content)
    if cls is random.Random:
        version, words, gauss = json.loads(content)
        stream = random.Random()
        stream.setstate((version, tuple(words), gauss))
        return stream
    if cls is np.random.RandomState:
        state = json.loads(content)
        legacy = np.random.RandomState(bit_generator(state)(0))
        legacy.set_state(state)
        return legacy
    return _time(template, content, stored.about)


def _time(template: Any, content: Any, about: Any) -> Any:
    offset = about.get("offset", 0) * _MICROSECOND
    if isinstance(content, str):
        value = datetime.time.fromisoformat(content)
    else:
        value = (content + np.timedelta64(offset) if offset else content).item()
    if type(value) is not type(template):
        raise ValueError(f"it is a {type(value).__name__}")
    if not about:
        return value
    value = value.replace(fold=about.get("fold", 0))
    if "offset" in about and isinstance(value, datetime.datetime):
        # Of another library's zone, only the offset is stored.
        value = value.replace(tzinfo=template.tzinfo)
        if isinstance(template.tzinfo, zoneinfo.ZoneInfo) or value.utcoffset() != offset:
            value = value.replace(tzinfo=datetime.timezone(offset))
    return value.replace(tzinfo=zoneinfo.ZoneInfo(about["zone"])) if "zone" in about else value
