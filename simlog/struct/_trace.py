"""Where a node is in a struct, and the rules that turn keys into names.

Names are stored in users' files. The top-level `struct/` folder is their specification.
"""

import enum
from typing import Any

import numpy as np

from simlog.errors import InputError

MAX_DEPTH = 128


def plain_key(key: Any) -> Any:
    """The built-in value that stands for a NumPy scalar, an enum member or a subclass's key."""
    if isinstance(key, np.number | np.bool | np.character):
        return key.item()
    if isinstance(key, enum.Enum):
        return plain_key(key.value) if isinstance(key, str | int) else key.name
    if isinstance(key, tuple):
        return tuple(plain_key(part) for part in key)
    return str.__str__(key) if isinstance(key, str) else key


def key_text(key: Any) -> str:
    """One key as it appears in a name."""
    if type(key) is str:
        return key
    key = plain_key(key)
    return key.decode(errors="backslashreplace") if isinstance(key, bytes) else str(key)


class Trace:
    """A node of a struct and the way to it, as `trace=True` and an `item_condition` get it.

    Attributes:
        value: The node.
        key: Its key, index or field name in its container; None at the root.
        parent: The `Trace` of its container; None at the root.
        is_constant: Whether it lies in a constant field.

    Example:
        >>> from simlog import struct
        >>> (leaf,) = struct.flatten({"velocity": [2.5]}, trace=True)
        >>> leaf.value, leaf.key, leaf.path()
        (2.5, 0, 'velocity.0')
    """

    __slots__ = ("is_constant", "key", "parent", "value")

    def __init__(
        self, value: Any, key: Any = None, parent: "Trace | None" = None, is_constant: bool = False
    ) -> None:
        self.value = value
        self.key = key
        self.parent = parent
        self.is_constant = is_constant

    @property
    def name(self) -> str:
        """The last key as text; empty at the root."""
        return "" if self.parent is None else key_text(self.key)

    def path(self, separator: str = ".") -> str:
        """The node's full name.

        Args:
            separator: Goes between the keys.

        Returns:
            The keys from the root to here, as text; empty at the root.
        """
        parts = []
        node = self
        while node.parent is not None:
            parts.append(key_text(node.key))
            node = node.parent
        return separator.join(reversed(parts))

    def __repr__(self) -> str:
        return f"Trace({self.path()!r}, {self.value!r})"


def where(trace: Trace) -> str:
    """The place of `trace`, for a message."""
    return "the root" if trace.parent is None else repr(trace.path())


def reaches_back(trace: Trace) -> bool:
    """Whether the node is one of those that contain it."""
    ancestor = trace.parent
    while ancestor is not None and ancestor.value is not trace.value:
        ancestor = ancestor.parent
    return ancestor is not None


def check_descent(trace: Trace) -> None:
    """Refuse to enter a container that holds itself, or that lies too deep."""
    depth = 0
    ancestor = trace.parent
    while ancestor is not None:
        if ancestor.value is trace.value:
            raise InputError(
                f"The struct has a cycle: {where(trace)} is the same object as {where(ancestor)}, "
                "which contains it. Remove the reference, or mark its field with constant()."
            )
        depth += 1
        ancestor = ancestor.parent
    if depth >= MAX_DEPTH:
        raise InputError(f"The struct is nested more than {MAX_DEPTH} deep at {where(trace)}.")
