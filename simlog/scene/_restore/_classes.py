"""Templates for stored objects where the state has none, such as in a list that began empty.

A class is looked for among the modules that the program has imported. None is ever imported.
"""

import collections
import dataclasses
import datetime
import enum
import sys
import types
from typing import Any

from simlog import struct
from simlog._model import Node
from simlog.arrays import adapter_for, class_name


def class_named(name: str) -> type | None:
    """The class that `class_name` gives this name, if the program's modules have just one."""
    package, _, own = name.partition(".")
    modules = [one for key, one in sys.modules.copy().items() if key.partition(".")[0] == package]
    if own in getattr(sys.modules.get(package), "__dict__", {}):
        modules = [sys.modules[package]]  # Its inner modules may have others.
    found = [getattr(module, "__dict__", {}).get(own) for module in modules]
    classes = {one for one in found if isinstance(one, type) and class_name(one) == name}
    return classes.pop() if len(classes) == 1 else None


def example_of(node: Node, name: str) -> Any:
    """An object of that class, if the node holds all that such an object is. Otherwise None."""
    cls: Any = None if node.partial else class_named(name)
    if cls is None:
        return None
    if issubclass(cls, enum.Enum):
        return next(iter(cls), None)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return tuple.__new__(cls, [None] * len(cls._fields))
    if struct.is_stateful(cls):
        return None
    if cls is types.SimpleNamespace or dataclasses.is_dataclass(cls):
        return _with_blanks(cls, node)
    if cls.__module__ == datetime.__name__:
        return getattr(cls, "min", None)
    if cls in (collections.OrderedDict, set, frozenset) or adapter_for(cls):
        try:
            return cls()
        except TypeError:  # It takes arguments, such as the unit of a quantity.
            return None
    return None


def _with_blanks(cls: Any, node: Node) -> Any:
    example = cls() if cls is types.SimpleNamespace else object.__new__(cls)
    struct.set_attributes(example, dict.fromkeys(child.key for child in node.children))
    return example
