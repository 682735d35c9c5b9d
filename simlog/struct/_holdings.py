"""The data that objects hold in their attributes, where no kind of struct looks for it."""

import array
import collections
import copy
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

from simlog.struct import _rebuild
from simlog.struct._closures import FUNCTION, METHODS, held_by, set_held
from simlog.struct._rebuild import Children, Kind, attributes
from simlog.struct._trace import Trace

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


def _copy(obj: Any, children: Children) -> Any:
    if isinstance(obj, functools.partial):
        return copy.copy(obj)
    return _rebuild.of_attributes(obj, attributes(obj))


# An object of a plain class, such as a controller. It has no fields, but only other attributes.
PLAIN_OBJECT = Kind(lambda obj: {}, _copy, keeps_attributes=True)


def _bounds(obj: Any) -> Children:
    return {"start": obj.start, "stop": obj.stop, "step": obj.step}


def _members(obj: Any) -> Children:
    """In an order that does not depend on the process, as that of hashes does."""
    return _rebuild.by_position(sorted(obj, key=repr))


_BOUNDS = Kind(_bounds, lambda obj, children: type(obj)(*children.values()))
_SET = Kind(_members, lambda obj, children: type(obj)(children.values()), list, is_open=True)
_STANDARD_KINDS = {slice: _BOUNDS, range: _BOUNDS, set: _SET, frozenset: _SET}


def last_resort_kind(value: Any) -> Kind | None:
    """How to take apart what is neither a struct nor a leaf, rather than leave its data out."""
    cls: Any = type(value)
    if cls is types.FunctionType or cls in METHODS:
        return FUNCTION
    if cls is functools.partial and not _is_code(value):
        return PLAIN_OBJECT
    if _is_standard(value):
        return _STANDARD_KINDS.get(cls)
    is_handle = hasattr(cls, "__exit__") and not callable(value)
    if is_handle or is_hashed_by_value(cls) or _is_code(value):
        return None
    return PLAIN_OBJECT if _rebuild.is_made_of_attributes(cls) else None


def is_hashed_by_value(cls: Any) -> bool:
    """Such an object must not change, and a whole program may share it."""
    return cls.__hash__ not in (None, object.__hash__)


def holdings(obj: Any) -> dict[str, Any]:
    """Its attributes, or what stands for them in a function or a partial."""
    if isinstance(obj, functools.partial):
        return {"func": obj.func, "args": obj.args, "keywords": obj.keywords}
    return held_by(obj) if isinstance(obj, (types.FunctionType, *METHODS)) else attributes(obj)


def other_attributes(kind: Kind, obj: Any, children: Children) -> dict[str, Any]:
    """The attributes beside `children` that a copy of `obj` would take over from it."""
    if not kind.keeps_attributes:
        return {}
    own = holdings(obj)
    if kind is FUNCTION or isinstance(obj, functools.partial):
        return own
    names = [name for name in own if name not in children and not name.startswith("__pydantic")]
    copied = attributes(kind.join(obj, dict(children))) if names else {}
    return {
        name: own[name] for name in names if name in copied and _is_kept(own[name], copied[name])
    }


def _is_kept(attribute: Any, copied: Any) -> bool:
    """A mapping's inner dict is made anew from its items, and a method is bound to the copy."""
    return copied is attribute or isinstance(attribute, types.MethodType)


def set_attributes(obj: Any, values: Children) -> None:
    """Change `obj` itself, past any `__setattr__` of its own."""
    if isinstance(obj, functools.partial):
        parts = holdings(obj) | dict(values)
        obj.__setstate__((*parts.values(), vars(obj)))  # type: ignore[attr-defined]
    elif isinstance(obj, types.FunctionType):
        set_held(obj, values)
    else:
        _rebuild.set_attributes(obj, values)


def arrays_beside_fields(kind: Kind, obj: Any, children: Children) -> list[str]:
    """The names of the other attributes that are arrays, and no field's."""
    if getattr(obj, "__dict__", {}).keys() <= children.keys():  # Each write asks.
        return []
    fields = set(map(id, children.values()))
    others = other_attributes(kind, obj, children).items()
    return [name for name, one in others if _is_array(one) and id(one) not in fields]
