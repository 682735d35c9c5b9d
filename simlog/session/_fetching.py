"""Calls the callables in a struct of fetches, and puts results in their places."""

import sys
from collections.abc import Mapping
from typing import Any

from simlog import struct, tracing
from simlog.struct import ItemCondition, Trace, Walk, where


class Fetches:
    """The leaves of a struct. A struct that can be called, as an equinox model can, is a leaf."""

    def __init__(self, fetches: Any, item_condition: ItemCondition) -> None:
        self._walk = Walk(callable, item_condition)
        self._root = Trace(fetches)
        self.leaves = list(self._walk.leaves(self._root))

    def filled(self, values: list[Any]) -> Any:
        """The struct with one of `values` in the place of each leaf."""
        remaining = iter(values)
        # Results are often batches, which a class's checks of one state would refuse.
        return self._walk.map(lambda leaf: next(remaining), self._root, validate=False)


def call(leaf: Trace, arguments: Mapping[str, Any]) -> Any:
    """The result of the callable at `leaf`."""
    function = leaf.value
    try:
        if not tracing.active.sinks:
            return function(**arguments)
        with tracing.span(label_of(leaf), category="callable"):
            return wait_for(function(**arguments))
    except Exception as error:
        error.add_note(f"in the fetch at {where(leaf)}, called with the keywords {list(arguments)}")
        raise


def label_of(leaf: Trace) -> str:
    function = getattr(leaf.value, "func", leaf.value)  # functools.partial
    name = str(getattr(function, "__name__", type(function).__name__))
    path = leaf.path()
    if name == path or (name == "<lambda>" and isinstance(leaf.key, str)):
        return path
    return f"{path}: {name}" if path else name


def wait_for(result: Any) -> Any:
    """JAX, and torch on a GPU, return early. The work's time would go to a later entry."""
    if jax := sys.modules.get("jax"):
        jax.block_until_ready(struct.flatten(result, item_condition=struct.ALL_ITEMS))
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result
