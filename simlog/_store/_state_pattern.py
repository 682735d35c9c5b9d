"""A state's structure in the form in which the compiled core matches later states against it.

Whatever matches a pattern gives the same layout as the state that it was made from, provided that
each array has as many axes. native/pattern.c describes the form.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import encode
from simlog.arrays import container_kind
from simlog.struct import STATEFUL, kind_of

Pattern = tuple[Any, Any, Any, Any]


def pattern_of(state: Any, depth: int = 0) -> Pattern | None:
    """None for a state with a part whose type does not decide how it is stored."""
    cls, kind = type(state), container_kind(state)
    if kind is None:
        return _leaf(state)
    if kind is STATEFUL:  # A state that failed to match would be asked for its state_dict twice.
        return None
    children = kind.split(state)
    # A constant may lead back to the state, and then is not stored.
    if depth > 16 or not all(type(key) in (str, int) for key in children):
        return None
    patterns = []
    for child in children.values():
        if (pattern := pattern_of(child, depth + 1)) is None:
            return None
        patterns.append(pattern)
    if cls in (list, tuple):
        return cls, None, None, tuple(patterns)
    split = None if cls is dict else functools.partial(_split, kind)
    return cls, split, tuple(children), tuple(patterns)


def _split(known: Any, struct: Any) -> dict[Any, Any] | None:
    """The class may have been registered anew."""
    kind = kind_of(struct) or container_kind(struct)
    return dict(kind.split(struct)) if kind is not None and kind is known else None


def _leaf(value: Any) -> Pattern | None:
    cls = type(value)
    if cls is np.ndarray and not value.dtype.hasobject:
        return cls, None, value.dtype, None
    if cls in (float, bool, complex) or (
        isinstance(value, np.number | np.bool) and cls.__module__ == "numpy"
    ):
        return cls, np.asarray, np.asarray(value).dtype, None
    if cls in (int, str, bytes, type(None)):
        return cls, _array, _array(value).dtype, None
    return None


def _array(value: Any) -> NDArray[Any]:
    """An int beyond 64 bits gives another dtype."""
    return encode(value)[1]
