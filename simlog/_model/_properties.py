"""A scene's properties as JSON, which people also edit by hand."""

import datetime
import enum
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from simlog._secrets import split_secrets
from simlog.arrays import adapter_for, container_kind, to_numpy, units_of, without_unit
from simlog.errors import InputError, InputTypeError, Malformed
from simlog.struct import STATEFUL, Trace, check_descent, kind_of, plain_key


def to_json(trace: Trace, what: str, *, widen: bool = False) -> Any:
    """The value at `trace` as JSON data. NumPy values and other libraries' arrays are converted.

    A float32 or float16 becomes the number that it prints as, or with `widen` its exact value.
    """
    value = trace.value
    cls: type = type(value)
    kind = kind_of(value) or container_kind(value)
    if kind and kind is not STATEFUL:
        check_descent(trace)
        children = {
            plain_key(key): to_json(Trace(child, key, trace), what, widen=widen)
            for key, child in kind.split(value).items()
        }
        if kind.plain is not dict:
            return list(children.values())
        for key in children:
            if not isinstance(key, str):
                path = Trace(None, key, trace).path()
                raise InputTypeError(f"The {what} {path!r} needs a str as its key, as JSON does.")
        return children
    adapter: Any = adapter_for(cls)
    if (units := units_of(value)) is not None:
        if what == "annotation":
            raise InputTypeError(
                f"The annotation {trace.path()!r} is a quantity in {units!r}, and only bounds can "
                "keep a unit. Give its numbers in the units in which the leaf is written."
            )
        data = to_json(Trace(without_unit(value), trace.key, trace.parent), what)
        return {"value": data, "units": units}
    if isinstance(value, np.ndarray | np.generic) or hasattr(adapter, "to_numpy"):
        array = value if isinstance(value, np.ndarray) else to_numpy(value)
        if array.dtype.kind == "f" and array.itemsize in (2, 4) and not widen:
            printed = array.astype(str).astype(np.float64)
            array = np.where(printed.astype(array.dtype) == array, printed, array)
        plain = (array.astype(str) if array.dtype.kind == "M" else array).tolist()
        if array.dtype.kind != "m" and not isinstance(plain, np.generic):
            return to_json(Trace(plain, trace.key, trace.parent), what, widen=widen)
    elif isinstance(value, enum.Enum):
        return plain_key(value)
    elif isinstance(value, os.PathLike):
        return split_secrets(os.fsdecode(value))[0]  # A scene at a URL is such a value.
    elif isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    elif value is None or isinstance(value, str | int | float):
        return value
    raise InputTypeError(
        f"The {what} {trace.path()!r} is a {cls.__name__}, which JSON cannot hold. "
        "Convert it to numbers or text, or store it with write_static."
    )


def checked_properties(properties: Any) -> dict[str, Any]:
    data = {} if properties is None else to_json(Trace(properties), "property")
    if not isinstance(data, dict):
        raise InputTypeError(f"Properties must be a dict, not a {type(properties).__name__}.")
    return data


def properties_of_each(properties: Any, count: int | None) -> list[dict[str, Any]]:
    """For `count` new scenes, or for one. A list has a dict for each, and a dict is for all."""
    if count is None or type(properties) not in (list, tuple):
        return [checked_properties(properties)] * (count or 1)
    if len(properties) != count:
        raise InputError(
            f"properties lists {len(properties)} items, and count is {count}. Give one dict for "
            "each scene, or one for all."
        )
    checked = []
    for position, one in enumerate(properties):
        try:
            checked.append(checked_properties(one))
        except InputTypeError as error:
            raise InputTypeError(f"In properties[{position}]: {error}") from None
    return checked


def properties_bytes(properties: Mapping[str, Any]) -> bytes:
    text = json.dumps(properties, indent=2, ensure_ascii=False) + "\n"
    return text.encode("utf-8", "backslashreplace")  # A lone surrogate becomes a JSON escape.


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result and result[key] != value:
            raise InputError(f"the key {key!r} is given twice, with different values")
        result[key] = value
    return result


def parse_properties(data: bytes) -> dict[str, Any]:
    """Raises Malformed, with the line where one is known."""
    try:
        # Given bytes, json recognises a byte-order mark, UTF-16 and UTF-32.
        properties = json.loads(data, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        reason = f"line {error.lineno}, column {error.colno}: {error.msg}"
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        reason = f"line {line} is not UTF-8 text"
    except (ValueError, RecursionError) as error:
        reason = str(error)
    else:
        if isinstance(properties, dict):
            return properties
        reason = "line 1: it must hold one JSON object"
    raise Malformed(reason)
