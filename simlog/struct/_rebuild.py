"""Copies of containers with other children, made without running `__init__`."""

import collections
import copyreg
import functools
from collections.abc import Mapping
from typing import Any

Children = Mapping[Any, Any]


def _copy_attributes(source: Any, target: Any) -> Any:
    cls = type(source)
    for name, value in getattr(source, "__dict__", {}).items():
        # A cached value was computed from the old children.
        if not isinstance(getattr(cls, str(name), None), functools.cached_property):
            target.__dict__[name] = value
    for name in copyreg._slotnames(cls):  # type: ignore[attr-defined]
        if hasattr(source, name):
            object.__setattr__(target, name, getattr(source, name))
    return target


def dataclass(obj: Any, children: Children) -> Any:
    new = _copy_attributes(obj, object.__new__(type(obj)))
    for name, child in children.items():
        object.__setattr__(new, name, child)
    return new


def dict_subclass(obj: Any, children: Children) -> Any:
    base: Any = collections.OrderedDict if isinstance(obj, collections.OrderedDict) else dict
    new = base.__new__(type(obj))
    for key, child in children.items():
        base.__setitem__(new, key, child)
    if isinstance(obj, collections.defaultdict):
        new.default_factory = obj.default_factory
    attributes = getattr(obj, "__dict__", {})
    # Dicts with attribute access either are their own __dict__ or mirror their items in it.
    if attributes is obj:
        object.__setattr__(new, "__dict__", new)
        return new
    _copy_attributes(obj, new)
    for key, child in children.items():
        if key in attributes and attributes[key] is obj[key]:
            new.__dict__[key] = child
    return new


def mapping(obj: Any, children: Children) -> Any:
    for name, held in getattr(obj, "__dict__", {}).items():
        wraps = type(held) is dict and held.keys() == children.keys()
        if wraps and all(held[key] is obj[key] for key in held):
            new = _copy_attributes(obj, object.__new__(type(obj)))
            new.__dict__[name] = dict(children)
            return new
    # Only its constructor knows where such a mapping keeps its items.
    return type(obj)(dict(children))


def list_subclass(obj: Any, children: Children) -> Any:
    new = _copy_attributes(obj, list.__new__(type(obj)))
    list.extend(new, children.values())
    return new


def tuple_subclass(obj: Any, children: Children) -> Any:
    try:
        new = tuple.__new__(type(obj), children.values())
    except TypeError:  # Tuple types written in C allow only their own constructor.
        return type(obj)(list(children.values()))
    return _copy_attributes(obj, new)
