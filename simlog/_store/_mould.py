"""A state's structure in the form in which the compiled core matches later states against it.

Whatever matches a mould gives the same layout as the state that it was made from, provided that
each array has as many axes. native/mould.c describes the form.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import encode
from simlog.arrays import container_kind
from simlog.struct import STATEFUL, kind_of

Mould = tuple[Any, Any, Any, Any]


def mould_of(state: Any, depth: int = 0) -> Mould | None:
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
    moulds = []
    for child in children.values():
        if (mould := mould_of(child, depth + 1)) is None:
            return None
        moulds.append(mould)
    if cls in (list, tuple):
        return cls, None, None, tuple(moulds)
    split = None if cls is dict else functools.partial(_split, kind)
    return cls, split, tuple(children), tuple(moulds)


def _split(known: Any, struct: Any) -> dict[Any, Any] | None:
    """The class may have been registered anew."""
    kind = kind_of(struct) or container_kind(struct)
    return dict(kind.split(struct)) if kind is not None and kind is known else None


def _leaf(value: Any) -> Mould | None:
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
