"""What to tell a user whose object cannot be stored, such that doing it keeps the value."""

import array
import functools
import numbers
from collections.abc import Callable, Iterator, Set, ValuesView
from typing import Any

import numpy as np

from simlog.struct._objects import attribute_kind
from simlog.struct._rebuild import Kind, is_made_of_attributes

_MOST_OBJECTS = 10_000
_MOST_LEVELS = 32
_MOST_CLASSES = 3
_PLAIN_FORMS: list[tuple[Any, str]] = [
    ((Set, ValuesView, array.array), "list(value)"),
    ((range, slice), "(value.start, value.stop, value.step)"),
    ((bytearray, memoryview), "bytes(value)"),
    (functools.partial, "(value.args, value.keywords)"),
    (int, "int(value)"),
    (float, "float(value)"),
    (numbers.Rational, "(value.numerator, value.denominator)"),
    ((str, numbers.Number, np.dtype), "str(value)"),
]


def remedy(
    value: Any, kind_of: Callable[[Any], Kind | None], is_leaf: Callable[[Any], bool]
) -> str:
    """A sentence without its full stop. The two functions say what a scene takes already."""
    cls = type(value)
    for classes, form in _PLAIN_FORMS:
        if isinstance(value, classes):
            return f"Store {form}"
    if any(base.__name__ in ("Unit", "UnitBase", "UUID") for base in cls.__mro__):
        return "Store str(value)"
    if isinstance(value, type) and issubclass(value, np.generic):
        return "Store np.dtype(value).name"
    if cls is object:
        return "It holds nothing, so put None in its place"
    if isinstance(value, np.random.SeedSequence):
        return "Store value.state"
    if isinstance(value, np.random.BitGenerator):
        return "Store np.random.Generator(value)"
    if isinstance(value, Iterator) and not is_made_of_attributes(cls):
        return "Store list(value), or how far it has come"
    if needed := _classes_to_register(value, kind_of, is_leaf):
        calls = " and ".join(f"simlog.struct.register({one.__name__})" for one in needed)
        return f"To store its attributes, call {calls}"
    return f"Say how it comes apart, with simlog.struct.register({cls.__name__}, split, join)"


def _classes_to_register(
    root: Any, kind_of: Callable[[Any], Kind | None], is_leaf: Callable[[Any], bool]
) -> list[type]:
    """Empty if that would not do, because of a cycle or of something that has no attributes."""
    needed: dict[type, None] = {}
    pending = [(root, 0)]
    for _ in range(_MOST_OBJECTS):
        if not pending:
            return list(needed)
        value, level = pending.pop()
        kind = kind_of(value)
        if kind is None and value is not root and is_leaf(value):
            continue
        if kind is None:
            needed[type(value)], kind = None, attribute_kind(type(value))
            if not is_made_of_attributes(type(value)) or len(needed) > _MOST_CLASSES:
                break
        if level > _MOST_LEVELS:
            break
        pending += ((child, level + 1) for child in kind.split(value).values())
    return []
