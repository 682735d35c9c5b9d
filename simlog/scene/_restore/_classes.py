"""Templates for stored objects where the state has none, such as in a list that began empty.

A class is looked for among the modules that the program has imported. None is ever imported.
"""

import collections
import dataclasses
import enum
import sys
import types
from typing import Any

from simlog import struct
from simlog._model import Node
from simlog.arrays import adapter_for, class_name, container_kind, variant_of
from simlog.scene._restore._loading import is_optimizer
from simlog.scene._restore._nodes import noted, stored_type


def class_named(name: str) -> type | None:
    """The class that `class_name` gives this name, if the program's modules have just one."""
    package, _, own = name.partition(".")
    modules = [one for key, one in sys.modules.copy().items() if key.partition(".")[0] == package]
    if own in getattr(sys.modules.get(package), "__dict__", {}):
        modules = [sys.modules[package]]  # Its inner modules may have others.
    found = [getattr(module, "__dict__", {}).get(own) for module in modules]
    classes = {one for one in found if isinstance(one, type) and class_name(one) == name}
    return classes.pop() if len(classes) == 1 else None


def type_of(value: Any) -> str:
    if type(value) in (dict, list, tuple):
        return ""
    return f"{class_name(type(value))} {variant_of(value)}".strip()


def is_in_program(stored: str) -> bool:
    """Whether the program's modules have the function or the class that `type_of` has named."""
    name, _, variant = stored.partition(" ")
    is_class = not variant or name.startswith("collections.")
    return (class_named(name) if is_class else struct.function_named(variant)) is not None


def objects_in(template: Any) -> dict[str, list[Any]]:
    """By `type_of`. No optimizer is among them, since its copy would train nothing."""
    found, seen, pending = collections.defaultdict(list), set(), [template]
    for value in pending:
        if id(value) not in seen and not is_optimizer(value):
            seen.add(id(value))
            found[type_of(value)].append(value)
            if (kind := container_kind(value, checkpoint=True)) and kind is not struct.STATEFUL:
                pending.extend(kind.split(value).values())
    return found


def example_of(node: Node) -> Any:
    """An object of its type, if the node holds all that such an object is. Otherwise None."""
    variant = noted(node, "variant") or ""
    function = struct.function_named(variant)
    if function is not None and type_of(function) == stored_type(node):
        return function
    cls: Any = None if node.partial else class_named(noted(node) or "")
    if cls is None:
        return None
    if cls is collections.deque and variant:
        return cls(maxlen=int(variant) if variant.isdecimal() else None)
    if cls is collections.defaultdict:
        return cls(function) if function or variant == "None" else None
    if issubclass(cls, enum.Enum):
        return next(iter(cls), None)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return tuple.__new__(cls, [None] * len(cls._fields))
    if struct.is_stateful(cls):
        return None
    if cls is types.SimpleNamespace or dataclasses.is_dataclass(cls):
        return _with_blanks(cls, node)
    for example in getattr(adapter_for(cls), "examples", list)():
        if type(example) is cls:
            return example
    if cls in (collections.OrderedDict, collections.Counter, set, frozenset) or adapter_for(cls):
        try:
            return cls()
        except TypeError:  # It takes arguments, such as the unit of a quantity.
            return None
    return None


def _with_blanks(cls: Any, node: Node) -> Any:
    example = cls() if cls is types.SimpleNamespace else object.__new__(cls)
    struct.set_attributes(example, dict.fromkeys(child.key for child in node.children))
    return example
