"""What a kind of struct is, and copies with other children, made without running `__init__`."""

import collections
import contextlib
import copyreg
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Children = Mapping[Any, Any]


class Kind(NamedTuple):
    split: Callable[[Any], Children]
    join: Callable[[Any, dict[Any, Any]], Any]
    plain: type = dict  # the built-in container that stands for this kind
    constants: frozenset[str] = frozenset()
    is_open: bool = False  # `join` takes any keys, as a dict does and a class does not
    has_fields: bool = False  # the class declares its children, as a dataclass does
    keeps_attributes: bool = False  # `join` copies the attributes that are not children
    is_registered: bool = False


def by_position(obj: Any) -> Children:
    return dict(enumerate(obj))


def is_made_of_attributes(cls: type) -> bool:
    """False for a class with a base that is written in C, such as `set` or `Decimal`."""
    is_python = 1 << 9  # Py_TPFLAGS_HEAPTYPE
    return all(
        base.__flags__ & is_python
        and ("__slots__" in vars(base) or base.__dictoffset__)
        and not isinstance(vars(base).get("__new__"), type(len))
        for base in cls.__mro__[:-1]
    )


def attributes(obj: Any) -> dict[str, Any]:
    """Those in slots and in `__dict__`, but no cached value, which follows from the others."""
    cls = type(obj)
    found = {}
    for name in copyreg._slotnames(cls):  # type: ignore[attr-defined]
        with contextlib.suppress(AttributeError):  # It was never set.
            found[name] = object.__getattribute__(obj, name)
    for name, value in getattr(obj, "__dict__", {}).items():
        if not isinstance(getattr(cls, str(name), None), functools.cached_property):
            found[name] = value
    return found


def set_attributes(target: Any, values: Children) -> Any:
    slots = copyreg._slotnames(type(target))  # type: ignore[attr-defined]
    for name, value in values.items():
        if name in slots:
            object.__setattr__(target, name, value)
        else:
            target.__dict__[name] = value
    return target


def _copy_attributes(source: Any, target: Any) -> Any:
    return set_attributes(target, attributes(source))


def with_attributes(obj: Any, children: Children) -> Any:
    new = _copy_attributes(obj, object.__new__(type(obj)))
    for name, child in children.items():
        object.__setattr__(new, name, child)
    return new


def of_attributes(obj: Any, children: Children) -> Any:
    """An object like `obj` that has these attributes alone."""
    base: Any = types.SimpleNamespace if isinstance(obj, types.SimpleNamespace) else object
    new = base.__new__(type(obj))
    # A method that was kept in an attribute would go on working on the old object.
    methods = {
        name: types.MethodType(one.__func__, new)
        for name, one in children.items()
        if isinstance(one, types.MethodType) and one.__self__ is obj
    }
    return set_attributes(new, {**children, **methods})


def dict_subclass(obj: Any, children: Children) -> Any:
    base: Any = collections.OrderedDict if isinstance(obj, collections.OrderedDict) else dict
    new = base.__new__(type(obj))
    for key, child in children.items():
        base.__setitem__(new, key, child)
    if isinstance(obj, collections.defaultdict):
        new.default_factory = obj.default_factory
    own = getattr(obj, "__dict__", {})
    # Dicts with attribute access either are their own __dict__ or mirror their items in it.
    if own is obj:
        object.__setattr__(new, "__dict__", new)
        return new
    _copy_attributes(obj, new)
    for key, child in children.items():
        if key in own and key in obj and own[key] is obj[key]:
            new.__dict__[key] = child
    return new


def mapping(obj: Any, children: Children) -> Any:
    for name, held in getattr(obj, "__dict__", {}).items():
        wraps = type(held) is dict and held.keys() == set(obj)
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
