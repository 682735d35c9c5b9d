"""Objects that a scene takes apart, though the struct functions treat them as leaves."""

import collections
import copy
import copyreg
import functools
import sys
import types
from collections.abc import Mapping
from typing import Any

from simlog.errors import InputError, InputTypeError
from simlog.struct._rebuild import Children, Kind, attributes, by_position, of_attributes


def is_stateful(cls: type) -> bool:
    return hasattr(cls, "state_dict") and hasattr(cls, "load_state_dict")


def _state_dict(obj: Any) -> Children:
    state = obj.state_dict()
    if not isinstance(state, Mapping):
        raise InputTypeError(
            f"{type(obj).__name__}.state_dict() must return a dict, not a {type(state).__name__}."
        )
    return state


def _loaded(obj: Any, children: Children) -> Any:
    obj.load_state_dict(children)
    return obj


def _deque(obj: Any, children: Children) -> Any:
    if obj.maxlen is not None and len(children) > obj.maxlen:
        raise InputError(f"A deque with maxlen={obj.maxlen} cannot hold {len(children)} items.")
    new = collections.deque.__new__(type(obj))
    collections.deque.__init__(new, children.values(), obj.maxlen)
    getattr(new, "__dict__", {}).update(attributes(obj))
    return new


STATEFUL = Kind(_state_dict, _loaded)  # The one kind whose `join` changes the object.
DEQUE = Kind(by_position, _deque, list, is_open=True, keeps_attributes=True)
_ATTRIBUTES = Kind(attributes, of_attributes)


@functools.lru_cache(maxsize=1024)
def object_kind(cls: type) -> Kind | None:
    """How instances of a class that is no struct come apart, if that is known."""
    if is_stateful(cls):
        return STATEFUL
    if issubclass(cls, collections.deque):
        return DEQUE
    arguments = getattr(sys.modules.get("argparse"), "Namespace", types.SimpleNamespace)
    if issubclass(cls, (types.SimpleNamespace, arguments)):
        return _ATTRIBUTES
    kind = attribute_kind(cls)
    return kind if kind.has_fields else None


def attribute_kind(cls: type) -> Kind:
    """By attrs or pydantic fields, or else by slots and `__dict__`."""
    if hasattr(cls, "__attrs_attrs__"):
        return _attrs_kind(cls)
    if hasattr(cls, "__pydantic_fields_set__"):
        private = frozenset(getattr(cls, "__private_attributes__", ()))
        return Kind(
            _pydantic_fields, _pydantic_model, dict, private, has_fields=True, keeps_attributes=True
        )
    return _ATTRIBUTES


def _attrs_kind(cls: Any) -> Kind:
    names = [field.name for field in cls.__attrs_attrs__]
    # attrs gives a slot to each cached_property. What any other base has in slots is its own.
    caches = {
        name
        for base in cls.__mro__
        if "__attrs_attrs__" in vars(base)
        for name in vars(base).get("__slots__", ())
        if name in copyreg._slotnames(cls)  # type: ignore[attr-defined]
    }

    def split(obj: Any) -> Children:
        return {name: getattr(obj, name) for name in names if hasattr(obj, name)}

    def join(obj: Any, children: Children) -> Any:
        held = attributes(obj)
        kept = {name: value for name, value in held.items() if name not in caches}
        if "_attrs_cached_hash" in held:
            kept["_attrs_cached_hash"] = None
        return of_attributes(obj, {**kept, **children})

    return Kind(split, join, has_fields=True, keeps_attributes=True)


def _pydantic_fields(obj: Any) -> Children:
    fields = {name: vars(obj)[name] for name in type(obj).model_fields if name in vars(obj)}
    return {**fields, **(obj.__pydantic_extra__ or {}), **(obj.__pydantic_private__ or {})}


def _pydantic_model(obj: Any, children: Children) -> Any:
    new = copy.copy(obj)
    for name in vars(obj).keys() - attributes(obj).keys():
        del vars(new)[name]
    for name, child in children.items():
        if name in (new.__pydantic_private__ or ()):
            new.__pydantic_private__[name] = child
        else:
            fields = vars(new) if name in type(obj).model_fields else new.__pydantic_extra__
            fields[name] = child
            new.__pydantic_fields_set__.add(name)
    return new
