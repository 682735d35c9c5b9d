"""What cannot be stored: a structure beyond the limits, or a value that is left out or refused."""

import collections
import functools
from collections import Counter
from typing import Any

import numpy as np

from simlog import struct
from simlog._model import _dtypes, _layout, _leaves
from simlog._model._caches import structure_cache
from simlog._model._layout import MAX_NODES, UNNAMED, Layout
from simlog.arrays import (
    adapter_of,
    container_kind,
)
from simlog.errors import (
    InputError,
    InputTypeError,
    Malformed,
    warn,
)
from simlog.struct import (
    Trace,
)

SIZED = (list, tuple, dict, collections.deque)
_MAX_STRUCTURE_BYTES = 64 << 20


@structure_cache(len)
def checked_layout(items: tuple[tuple[Any, ...], ...]) -> Layout:
    if len(items) > MAX_NODES:
        raise too_many_nodes()
    if sum(len(str(item[0])) + len(item[4]) for item in items) > _MAX_STRUCTURE_BYTES:
        raise InputError("Cannot store this state: its keys and descriptions exceed 64 MiB.")
    try:
        layout = _layout.layout_of(items)
    except Malformed as error:
        raise InputError(f"Cannot store this state: {error}.") from error
    for name, count in Counter(leaf.name for leaf in layout.leaves).items():
        if count > 1:
            raise InputError(
                f"{count} leaves have the name {name!r}. Keys are joined with dots and turned into "
                "text, so 'a.b' meets b inside a, and 1 meets '1'. Rename one, or pass names."
            )
    for node in layout.root.walk():
        if len({child.key for child in node.children}) < len(node.children):
            raise InputError(f"Two keys of {node.name!r} would be stored as the same key.")
    return layout


@functools.lru_cache(maxsize=256)
def check_dtype(dtype: np.dtype[Any]) -> None:
    try:
        _dtypes.to_text(dtype)
    except (Malformed, TypeError) as error:
        raise InputTypeError(f"its dtype {dtype} is not one of NumPy's or ml_dtypes'") from error


def too_many_nodes() -> InputError:
    return InputError(
        f"Cannot store this state: it has more than {MAX_NODES} nodes. Each item of a list or a "
        "dict is one, so turn long lists of numbers into arrays."
    )


def count_nodes(value: Any, ancestors: set[int], large: dict[int, tuple[int, Any]]) -> int:
    """The nodes of `value`, unless they are too many. `large` has those that may occur again."""
    kind = container_kind(value)
    if kind is None or id(value) in ancestors or len(ancestors) > struct.MAX_DEPTH:
        return kind is None and not callable(value)
    if id(value) in large:
        return large[id(value)][0]
    if isinstance(value, SIZED) and kind.is_open:
        children: Any = value.values() if isinstance(value, dict) else value
    else:
        children = kind.split(value).values()
    ancestors.add(id(value))
    count = 1
    for child in children:
        count += 1 if type(child) in (float, int) else count_nodes(child, ancestors, large)
        if count > MAX_NODES:
            raise too_many_nodes()
    ancestors.remove(id(value))
    if count > 256:
        large[id(value)] = count, value
    return count


def leaf_name(trace: Trace) -> str:
    return UNNAMED if trace.parent is None else trace.path()


def refusal_of_part(path: str, value: Any, error: InputTypeError) -> str:
    if not path:
        return f"it holds a {type(value).__name__}. Convert that to a number or an array"
    if isinstance(value, np.ndarray):
        return f"in its part {path!r}, {error}"
    return (
        f"its part {path!r} is a {type(value).__name__}, and only arrays, numbers, text, "
        "dates and paths can lie there. Move it out of the object, to a key of its own"
    )


def _remedy(value: Any) -> str:
    return struct.remedy(value, container_kind, _is_leaf)


def _is_leaf(value: Any) -> bool:
    """Whether it is stored, or left out without a loss."""
    try:
        return bool(adapter_of(value) or _leaves.encode(value))
    except InputTypeError:
        return _leaves.is_function(value) and struct.array_in(value) is None


def reason_for(value: Any, error: InputTypeError) -> str:
    is_unknown = isinstance(error, _leaves.Unknown)
    return f"{error}. {_remedy(value)}" if is_unknown else str(error)


def warn_of_constant(trace: Trace, reason: str) -> None:
    warn(f"The constant {leaf_name(trace)!r} is not stored, so a template keeps its own: {reason}.")


def is_left_out(trace: Trace, is_in_attribute: bool, error: InputTypeError) -> bool:
    """Whether a value that cannot be stored may come from the template: code, or a tool."""
    value = trace.value
    if trace.is_constant:
        if struct.is_data(value):
            warn_of_constant(trace, reason_for(value, error))
        return True
    is_tool = is_in_attribute and isinstance(error, _leaves.Unknown)
    return (is_tool or _leaves.is_function(value)) and not struct.is_data(value)


def warn_of_attributes(trace: Trace, names: list[str]) -> None:
    for name in names:
        warn(
            f"The {type(trace.value).__name__} at {struct.where(trace)} has an array in its "
            f"attribute {name!r}, and a frame holds only the fields. Make it a field, or a "
            "functools.cached_property if it follows from them."
        )
