"""The one traversal that the struct functions share, and validation after rebuilding."""

import contextlib
import contextvars
import enum
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from simlog.errors import InputTypeError
from simlog.struct._kinds import Zipped, kind_of
from simlog.struct._rebuild import Kind
from simlog.struct._trace import Trace, check_descent, where


class Items(enum.Enum):
    VARIABLES = enum.auto()
    CONSTANTS = enum.auto()
    ALL_ITEMS = enum.auto()

    def __repr__(self) -> str:
        return self.name


VARIABLES = Items.VARIABLES
"""As an `item_condition`, visits all that lies outside constant fields. It is the default."""
CONSTANTS = Items.CONSTANTS
"""As an `item_condition`, visits only what lies in constant fields, at any depth."""
ALL_ITEMS = Items.ALL_ITEMS
"""As an `item_condition`, visits variables and constants alike."""

LeafCondition: TypeAlias = Callable[[Any], bool] | None
ItemCondition: TypeAlias = Items | Callable[[Trace], bool] | None

_validating = contextvars.ContextVar("simlog.struct.validating", default=True)


@contextlib.contextmanager
def unsafe() -> Iterator[None]:
    """Skip the `__validate__` methods of rebuilt structs inside the block.

    It holds for the current thread or task alone.

    Example:
        >>> from dataclasses import dataclass
        >>> from simlog import struct
        >>> @dataclass
        ... class Gas:
        ...     pressure: float
        ...     def __validate__(self):
        ...         if self.pressure < 0:
        ...             raise ValueError("negative pressure")
        >>> with struct.unsafe():
        ...     struct.map(lambda p: -p, Gas(1.0))
        Gas(pressure=-1.0)
    """
    token = _validating.set(False)
    try:
        yield
    finally:
        _validating.reset(token)


def rebuild(kind: Kind, trace: Trace, children: dict[Any, Any], validate: bool) -> Any:
    """A copy of the container at `trace` that holds `children`."""
    try:
        new = kind.join(trace.value, children)
        if validate and hasattr(type(new), "__validate__") and _validating.get():
            new.__validate__()
    except Exception as error:
        error.add_note(f"while rebuilding the {type(trace.value).__name__} at {where(trace)}")
        raise
    return new


class Walk:
    """Decides what is a leaf and which items are visited."""

    def __init__(
        self,
        leaf_condition: LeafCondition = None,
        item_condition: ItemCondition = None,
        recursive: bool = True,
    ) -> None:
        self._items = VARIABLES if item_condition is None else item_condition
        if not (isinstance(self._items, Items) or callable(self._items)):
            raise InputTypeError(
                "item_condition must be VARIABLES, CONSTANTS, ALL_ITEMS or a function of a Trace, "
                f"not {item_condition!r}."
            )
        self._leaf_condition = leaf_condition
        self._recursive = recursive

    def kind(self, trace: Trace) -> Kind | None:
        """How the node comes apart, or None where this walk treats it as a leaf."""
        kind = kind_of(trace.value)
        if kind is None or (not self._recursive and trace.parent is not None):
            return None
        return None if self._leaf_condition and self._leaf_condition(trace.value) else kind

    def children(self, kind: Kind, trace: Trace) -> list[Trace]:
        check_descent(trace)
        return [
            Trace(child, key, trace, trace.is_constant or key in kind.constants)
            for key, child in kind.split(trace.value).items()
        ]

    def visits(self, trace: Trace) -> bool:
        if self._items is VARIABLES:
            return not trace.is_constant
        if self._items is CONSTANTS:  # A variable may have constants inside.
            return trace.is_constant or self.kind(trace) is not None
        return isinstance(self._items, Items) or bool(self._items(trace))

    def leaves(self, trace: Trace) -> Iterator[Trace]:
        kind = self.kind(trace)
        if kind is None:
            yield trace
            return
        for child in self.children(kind, trace):
            if self.visits(child):
                yield from self.leaves(child)

    def map(self, function: Callable[[Trace], Any], trace: Trace, validate: bool) -> Any:
        kind = self.kind(trace)
        if kind is None:
            try:
                return function(trace)
            except Exception as error:
                error.add_note(f"in the leaf at {where(trace)}")
                raise
        children = {
            child.key: self.map(function, child, validate) if self.visits(child) else child.value
            for child in self.children(kind, trace)
        }
        return rebuild(kind, trace, children, validate)


def call_with_leaves(function: Callable[..., Any], value: Any) -> Any:
    return function(*value) if type(value) is Zipped else function(value)
