"""Which objects are structs, and how each kind comes apart and goes together."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from simlog.errors import InputTypeError
from simlog.struct import _rebuild
from simlog.struct._objects import attribute_kind
from simlog.struct._rebuild import Children, Kind, by_position

_CONSTANT = "simlog.constant"

# PhiFlow's fields and shapes are dataclasses, but their parts mean nothing alone.
_LEAF_PACKAGES = ("phi", "phiml")


class Zipped(tuple[Any, ...]):
    """The leaves that `zip` found at one path. It is a leaf itself."""

    __slots__ = ()


def _by_key(obj: Any) -> Children:
    return dict(obj.items())


def _by_field(obj: Any) -> Children:
    return dict(zip(obj._fields, obj, strict=True))


_BUILT_IN: dict[type, Kind | None] = {
    dict: Kind(lambda obj: obj, lambda obj, children: children, is_open=True),
    list: Kind(by_position, lambda obj, children: list(children.values()), list, is_open=True),
    tuple: Kind(by_position, lambda obj, children: tuple(children.values()), tuple, is_open=True),
    **dict.fromkeys((np.ndarray, str, bytes, bool, int, float, complex, type(None), Zipped)),
}
_registered: dict[type, Kind | None] = {}  # None for a class that was registered alone
_known = dict(_BUILT_IN)


def variable(default: Any = dataclasses.MISSING, **options: Any) -> Any:
    """Mark a dataclass field that changes as the simulation runs, as unmarked fields do.

    Args:
        default: The field's default value.
        **options: Those of `dataclasses.field`, such as `default_factory`.

    Returns:
        The field, to assign in the body of the class.
    """
    return _field(default, options, is_constant=False)


def constant(default: Any = dataclasses.MISSING, **options: Any) -> Any:
    """Mark a dataclass field that holds a setting, with all that lies in it.

    The struct functions pass over it unless their `item_condition` asks for it. A scene stores it,
    but does not split it among frames or the scenes of a batch.

    Args:
        default: The field's default value.
        **options: Those of `dataclasses.field`, such as `default_factory`.

    Returns:
        The field, to assign in the body of the class.

    Example:
        >>> from dataclasses import dataclass
        >>> from simlog import struct
        >>> @dataclass
        ... class Gas:
        ...     pressure: float
        ...     gamma: float = struct.constant(1.4)
        >>> struct.map(lambda x: 2 * x, Gas(1.0))
        Gas(pressure=2.0, gamma=1.4)
    """
    return _field(default, options, is_constant=True)


def _field(default: Any, options: dict[str, Any], is_constant: bool) -> Any:
    metadata = {**(options.pop("metadata", None) or {}), _CONSTANT: is_constant}
    return dataclasses.field(default=default, metadata=metadata, **options)


def register(
    cls: type,
    split: Callable[[Any], Children] | None = None,
    join: Callable[[Any, dict[Any, Any]], Any] | None = None,
) -> None:
    """Make a class and its subclasses structs, so that scenes store them and `map` enters them.

    Args:
        cls: A class. Given alone, its children are its attrs, pydantic or dataclass fields, or
            else its slots and its `__dict__`, and a copy is made without `__init__`.
        split: `split(obj)` returns `{key: child}`.
        join: `join(obj, children)` returns a copy of `obj` with `children`.

    Raises:
        InputTypeError: `cls` is built in, only one function is given, or none is given for a class
            that keeps its data elsewhere than in attributes.

    Example:
        >>> from simlog import struct
        >>> class Spring:
        ...     def __init__(self, x, v):
        ...         self.x, self.v = x, v
        >>> struct.register(Spring)
        >>> struct.flatten(Spring(1.0, 0.0))
        [1.0, 0.0]
    """
    if not isinstance(cls, type) or cls in _BUILT_IN or cls is object:
        raise InputTypeError(f"register() takes a class of your own, not {cls!r}.")
    if split is None and join is None:
        if not _rebuild.is_made_of_attributes(cls):
            raise InputTypeError(
                f"A {cls.__name__} keeps its data elsewhere than in attributes. Say how it comes "
                f"apart, with register({cls.__name__}, split, join)."
            )
        _registered[cls] = None
    elif callable(split) and callable(join):
        _registered[cls] = Kind(_checked(cls, split), join, is_registered=True)
    else:
        raise InputTypeError(f"register({cls.__name__}, split, join) takes two functions, or none.")
    _known.clear()
    _known.update(_BUILT_IN)


def _checked(cls: type, split: Callable[[Any], Children]) -> Callable[[Any], Children]:
    def checked_split(obj: Any) -> Children:
        children = split(obj)
        if not isinstance(children, Mapping):
            raise InputTypeError(
                f"The split function of {cls.__name__} must return a dict of children, "
                f"not a {type(children).__name__}."
            )
        return children

    return checked_split


def kind_of(obj: Any) -> Kind | None:
    """How `obj` comes apart, or None for a leaf."""
    cls = type(obj)
    try:
        return _known[cls]
    except KeyError:
        kind = _classify(obj)
    # A plain class may yet be registered with JAX; one with a shape is an array, and stays a leaf.
    if kind is not None or hasattr(cls, "shape"):
        _known[cls] = kind
    return kind


def _classify(obj: Any) -> Kind | None:
    cls = type(obj)
    for base in cls.__mro__:
        if base in _registered:
            return _registered[base] or _own_kind(obj)._replace(is_registered=True)
    if cls.__module__.partition(".")[0] in _LEAF_PACKAGES:
        return None
    subclass = functools.partial(Kind, keeps_attributes=True)
    if isinstance(obj, dict):
        return subclass(_by_key, _rebuild.dict_subclass, is_open=True)
    if isinstance(obj, list):
        return subclass(by_position, _rebuild.list_subclass, list, is_open=True)
    if isinstance(obj, tuple):
        if hasattr(cls, "_fields"):
            return subclass(_by_field, _rebuild.tuple_subclass)
        return subclass(by_position, _rebuild.tuple_subclass, tuple, is_open=True)
    if dataclasses.is_dataclass(cls) and not _has_more_than_fields(obj):
        return _dataclass_kind(obj)
    if _is_jax_node(cls):
        return Kind(_jax_children, _jax_join)
    if isinstance(obj, Mapping):
        return subclass(_by_key, _rebuild.mapping, is_open=True)
    return None


def _own_kind(obj: Any) -> Kind:
    return _dataclass_kind(obj) if dataclasses.is_dataclass(obj) else attribute_kind(type(obj))


def _has_more_than_fields(obj: Any) -> bool:
    """Whether JAX knows this dataclass by children that its fields would leave out."""
    if not _is_jax_node(type(obj)):
        return False
    # Modules of flax.nnx gain attributes at any time, so one instance says nothing of the next.
    if any(base.__module__.startswith("flax.nnx") for base in type(obj).__mro__):
        return True
    named = {key for key in _jax_children(obj) if isinstance(key, str)}
    fields = {field.name for field in dataclasses.fields(obj)}
    return any(key not in fields and hasattr(obj, key) for key in named)


def _dataclass_kind(obj: Any) -> Kind:
    fields = dataclasses.fields(obj)
    names = [field.name for field in fields]
    constants = {
        field.name
        for field in fields
        if field.metadata.get(_CONSTANT)
        or field.metadata.get("static")  # JAX and equinox
        or not field.metadata.get("pytree_node", True)  # flax
    }
    if _is_jax_node(type(obj)):
        dynamic = _jax_children(obj).keys()
        if dynamic <= set(names):
            constants.update(name for name in names if name not in dynamic and hasattr(obj, name))

    def split(obj: Any) -> Children:
        # A field with init=False may never have been set.
        return {name: getattr(obj, name) for name in names if hasattr(obj, name)}

    join = _rebuild.with_attributes
    return Kind(split, join, dict, frozenset(constants), has_fields=True, keeps_attributes=True)


def _is_jax_node(cls: type) -> bool:
    tree_util = sys.modules.get("jax.tree_util")
    return tree_util is not None and tree_util.default_registry.is_node(cls)


def _jax_flatten(obj: Any) -> tuple[list[Any], Any]:
    at_root = iter([True])
    return sys.modules["jax.tree_util"].tree_flatten_with_path(
        obj, is_leaf=lambda node: not next(at_root, False)
    )


def _jax_children(obj: Any) -> Children:
    return {_jax_key(path[0]): child for path, child in _jax_flatten(obj)[0]}


def _jax_key(entry: Any) -> Any:
    for attribute in ("name", "key", "idx"):
        if hasattr(entry, attribute):
            return getattr(entry, attribute)
    return entry


def _jax_join(obj: Any, children: Children) -> Any:
    return _jax_flatten(obj)[1].unflatten(list(children.values()))
