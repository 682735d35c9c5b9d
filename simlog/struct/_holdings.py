"""Whether an object that is not stored holds data, so that the user should hear of it."""

import array
import collections
import ctypes
import enum
import functools
import inspect
import itertools
import numbers
import os
import random
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from simlog.errors import warn
from simlog.struct._rebuild import Children, Kind, attributes
from simlog.struct._trace import Trace, where

_MOST_OBJECTS = 2000  # The search runs in each write, and an object may lead to a whole program.
_COLLECTIONS = (list, tuple, set, frozenset, collections.deque, collections.UserList)
_BUFFERS = (array.array, memoryview, ctypes.Array, ctypes.Structure)  # such as Warp's vectors
_VALUES = (numbers.Number, str, bytes, bytearray, range, slice, enum.Enum, np.generic)
_STREAMS = ("Generator", "RandomState", "BitGenerator", "SeedSequence")


def _is_code(value: Any) -> bool:
    if isinstance(value, type | types.ModuleType | np.dtype | np.ufunc) or inspect.isroutine(value):
        return True
    return callable(value) and "__wrapped__" in getattr(value, "__dict__", ())


def _is_array(value: Any) -> bool:
    """A random stream counts too."""
    cls = type(value)
    if any(base.__name__ in _STREAMS and "numpy" in base.__module__ for base in cls.__mro__):
        return True
    is_like = hasattr(cls, "__array__") or hasattr(cls, "__dlpack__") or hasattr(cls, "toarray")
    return (is_like and not isinstance(value, np.generic)) or isinstance(value, random.Random)


def _is_standard(value: Any) -> bool:
    return str(type(value).__module__).partition(".")[0] in sys.stdlib_module_names


def _inside(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """None for an object that is not looked into, such as a logger, a file or a scene."""
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, _COLLECTIONS):
        return enumerate(value)
    if isinstance(value, functools.partial):
        return [("func", value.func), ("args", value.args), ("keywords", value.keywords)]
    if _is_standard(value) and not isinstance(value, types.SimpleNamespace):
        return None
    return None if hasattr(type(value), "__exit__") else attributes(value).items() or None


def _reachable(root: Any) -> Iterator[Trace]:
    """The objects at which the search ends, nearest first."""
    pending, seen = collections.deque([Trace(root)]), {id(root)}
    while pending:
        trace = pending.popleft()
        if trace.value is None or _is_code(trace.value):
            continue
        is_end = isinstance(trace.value, _VALUES) or _is_array(trace.value)
        if is_end or (inside := _inside(trace.value)) is None:
            yield trace
            continue
        for key, child in itertools.islice(inside, max(_MOST_OBJECTS - len(seen), 0)):
            if id(child) not in seen:
                seen.add(id(child))
                pending.append(Trace(child, key, trace))


def array_in(value: Any) -> str | None:
    """The path of an array or a random stream among the attributes of `value`, at any depth."""
    return next((one.path() for one in _reachable(value) if _is_array(one.value)), None)


def is_data(value: Any) -> bool:
    """Whether `value` holds an array or is made of plain values, as a handle or a tool is not."""
    if isinstance(value, _COLLECTIONS + _BUFFERS) or array_in(value) is not None:
        return True
    ends = [one.value for one in _reachable(value) if not isinstance(one.value, os.PathLike)]
    return not callable(value) and bool(ends) and all(map(_is_value, ends))


def _is_value(value: Any) -> bool:
    return isinstance(value, _VALUES) or type(value).__module__ in ("datetime", "uuid")


def warn_of_other_attributes(
    kind: Kind, trace: Trace, children: Children, *, deep: bool = True
) -> None:
    """Warn of arrays that a class keeps beside its fields, since no scene has them.

    Each write asks, so without `deep` no attribute is looked into.
    """
    if not kind.has_fields or trace.is_constant:
        return
    if not deep and getattr(trace.value, "__dict__", {}).keys() <= children.keys():
        return
    stored = set(map(id, children.values()))
    for name, value in attributes(trace.value).items():
        is_other = name not in children and id(value) not in stored
        is_other &= not name.startswith("__pydantic")
        if is_other and (array_in(value) is not None if deep else _is_array(value)):
            cls = type(trace.value)
            if name in attributes(kind.join(trace.value, dict(children))):
                warn(
                    f"The {cls.__name__} at {where(trace)} has arrays in its attribute {name!r}, "
                    "which is not a field. They are not stored, so read and resume keep those of "
                    "the state that they are given. Make it a field, or a "
                    "functools.cached_property if it follows from the fields."
                )
