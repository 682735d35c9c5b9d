"""Giving an object other contents, while it stays the object that others hold."""

import collections
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from simlog import records, struct
from simlog.arrays import Shard, adapter_of, class_name, to_numpy
from simlog.errors import InputTypeError

_COLLECTIONS = (dict, list, set, collections.deque)
_VALUES = (float, int, complex, str, bytes, np.generic, type(None))


def _is_array(value: Any) -> bool:
    cls = type(value)
    return cls in (np.ndarray, np.ma.MaskedArray) or class_name(cls) == "torch.Tensor"


def is_refillable(leaf: Any) -> bool:
    """Whether it is an array or a library's object of a type that can take other values."""
    return _is_array(leaf) or type(leaf) is Shard or hasattr(adapter_of(leaf), "refill")


def fingerprint(value: Any) -> object:
    """Equal ones mean equal values, or for a container the same objects as its items."""
    if type(value) is Shard:
        return fingerprint(value.local)
    if isinstance(value, np.ma.MaskedArray):
        return fingerprint(value.data), fingerprint(np.ma.getmaskarray(value))
    if _is_array(value):
        try:
            array = to_numpy(value)
        except InputTypeError:  # such as a sparse tensor
            return _Identity(value)
        flat = np.ascontiguousarray(array).reshape(-1)
        data = repr(flat.tolist()).encode() if flat.dtype.hasobject else flat.view(np.uint8).data
        return array.shape, array.dtype, records.checksum(data)
    if is_refillable(value):  # What lies in a library's object is not known here.
        return object()
    return list(map(_mark, _contents(value)))


def _contents(value: Any) -> list[Any]:
    """The keys, items and attributes of an object that is no array."""
    items = list(value) if isinstance(value, (*_COLLECTIONS, tuple, Mapping)) else []
    items += value.values() if isinstance(value, Mapping) else []
    return [*items, *struct.attributes(value).values()]


class _Identity:
    """It holds its object, whose id could otherwise pass to another."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _mark(item: Any) -> object:
    if type(item) is tuple:
        return list(map(_mark, item))
    if isinstance(item, float):  # NaN equals itself here.
        return type(item), repr(item)
    return (type(item), item) if isinstance(item, _VALUES) else _Identity(item)


def is_alike(own: Any, new: Any) -> bool:
    """Whether `own` can change, and has the contents of `new` already."""
    is_known = type(own) is type(new) and (_is_array(own) or can_refill(own, new))
    return is_known and fingerprint(own) == fingerprint(new)


def can_refill(own: Any, new: Any) -> bool:
    cls: Any = type(own)
    if cls is not type(new):
        return False
    if cls is Shard:
        return can_refill(own.local, new.local)
    if _is_array(own):
        return _is_writeable(own) and (own.shape, own.dtype) == (new.shape, new.dtype)
    if isinstance(own, _COLLECTIONS) or is_refillable(own):
        return True
    is_object = cls is types.SimpleNamespace or struct.is_made_of_attributes(cls)
    return is_object and not struct.is_hashed_by_value(cls)


def _is_writeable(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return array.flags.writeable
    is_expanded = any(
        n > 1 and not step for n, step in zip(array.shape, array.stride(), strict=True)
    )
    return not (array.requires_grad or array.is_inference() or is_expanded)


def refill(own: Any, new: Any) -> None:
    """See `can_refill`."""
    if type(own) is Shard:
        refill(own.local, new.local)
    elif _is_array(own):
        own[...] = new
    elif is_refillable(own):
        adapter_of(own).refill(own, new)
    else:
        if isinstance(own, _COLLECTIONS):
            own.clear()
            (own.extend if isinstance(own, list | collections.deque) else own.update)(new)
        struct.set_attributes(own, struct.attributes(new))
