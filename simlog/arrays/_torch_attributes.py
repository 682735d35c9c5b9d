"""The attributes of torch's modules that no state dict has, such as an annealed temperature.

Only those that a run changes are its state. The others are settings, and stay the script's.
"""

import weakref
import zlib
from typing import Any, NamedTuple

import numpy as np
import torch

from simlog import struct
from simlog.arrays import to_numpy

_OF_ANY_MODULE = frozenset(vars(torch.nn.Module()))  # hooks, parameters, and the mode
_NUMBERS = (bool, int, float, complex, str, type(None))
_ARRAYS = (torch.Tensor, np.ndarray)
_MOST_DEPTH = 3


class _Seen(NamedTuple):
    """An attribute, with enough of its contents to tell a change in place."""

    value: Any
    items: list[Any]
    checksums: list[int]  # of the arrays among them

    @classmethod
    def of(cls, value: Any) -> "_Seen":
        inner = value.values() if isinstance(value, dict) else value
        items = list(inner) if isinstance(value, dict | list | tuple) else [value]
        arrays = [one for one in items if isinstance(one, _ARRAYS) and _is_data(one)]
        return cls(value, items, [zlib.crc32(to_numpy(one).tobytes()) for one in arrays])

    def is_same(self, other: "_Seen") -> bool:
        is_alike = self.checksums == other.checksums and self.value is other.value
        return is_alike and list(map(id, self.items)) == list(map(id, other.items))


_watched: "weakref.WeakKeyDictionary[Any, dict[str, _Seen]]" = weakref.WeakKeyDictionary()


def _attributes(module: Any) -> dict[str, Any]:
    own = {name: one for name, one in vars(module).items() if name not in _OF_ANY_MODULE}
    if type(module).__module__.startswith("torch."):  # Its other ones belong to this process.
        return {key: one for key, one in own.items() if key[0] != "_" and type(one) in (int, float)}
    return own | {name: getattr(module, name) for name in module._non_persistent_buffers_set}


def watch(module: Any) -> None:
    if module not in _watched:
        _watched[module] = {name: _Seen.of(one) for name, one in _attributes(module).items()}


def _is_data(value: Any, depth: int = 0) -> bool:
    if type(value) is torch.Tensor:
        is_special = value.is_meta or value.is_quantized or value.is_nested
        return value.layout == torch.strided and not is_special
    if type(value) in (dict, list, tuple) and depth < _MOST_DEPTH:
        if type(value) is dict:
            return all(type(key) is str and _is_data(one, depth + 1) for key, one in value.items())
        return all(_is_data(one, depth + 1) for one in value)
    is_numpy = type(value) is np.ndarray or isinstance(value, np.generic)
    return value.dtype.kind in "biufc" if is_numpy else type(value) in _NUMBERS


def changed(module: Any) -> list[dict[str, Any]]:
    """An entry for each attribute that has changed since `watch`.

    There is none if one of them is no data, as they may all be one cache.
    """
    if (start := _watched.get(module)) is None:
        return []
    found = {
        name: one
        for name, one in _attributes(module).items()
        if name not in start or not start[name].is_same(_Seen.of(one))
    }
    if not all(map(_is_data, found.values())):
        return []
    return [
        {
            "name": name,
            "value": value,
            "devices": [one.device.type for one in _tensors(value)],
            "is_buffer": name not in vars(module),
            "is_in_place": name in start and start[name].value is value,
        }
        for name, value in found.items()
    ]


def _tensors(value: Any) -> list[Any]:
    return [one for one in struct.flatten(value) if torch.is_tensor(one)]


def restore(module: Any, entries: list[dict[str, Any]]) -> None:
    for entry in entries:
        name, value = entry["name"], entry["value"]
        for tensor, device in zip(_tensors(value), entry["devices"], strict=True):
            if device != "cpu" and getattr(torch, device).is_available():
                tensor.data = tensor.to(device)
        if entry["is_in_place"] and _fill(getattr(module, name, None), value):
            continue
        if entry["is_buffer"]:
            module.register_buffer(name, value, persistent=False)
        else:
            vars(module)[name] = value


def _fill(own: Any, stored: Any) -> bool:
    """Give `own` the stored contents if it can take them, since the script may hold it too."""
    if type(own) is not type(stored):
        return False
    if isinstance(own, _ARRAYS) and (own.shape, own.dtype) == (stored.shape, stored.dtype):
        (own.data if isinstance(own, torch.Tensor) else own)[...] = stored
    elif type(own) is list:
        own[:] = stored
    elif type(own) is dict:
        own.clear()
        own.update(stored)
    else:
        return False
    return True
