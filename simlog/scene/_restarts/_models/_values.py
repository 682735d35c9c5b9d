"""New values in a model as JSON and arrays, which refer to the script's own objects by path.

A value is a number, a text or None, or else a list that starts with a word for its sort.
"""

import collections
import enum
import json
import random
import sys
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from simlog import struct
from simlog.arrays import bit_generator
from simlog.scene._restarts._models._parts import (
    ARRAYS,
    GONE,
    SEQUENCES,
    STREAM,
    is_module,
    is_plain_object,
    parts_of,
    put,
)
from simlog.scene._restore import is_random_stream

_BASES = (
    *SEQUENCES,
    collections.OrderedDict,
    collections.defaultdict,
    dict,
    SimpleNamespace,
    object,
)


class Unstorable(Exception):
    def __init__(self, is_data: bool) -> None:
        self.is_data = is_data  # If not, it is code or a tool, or follows from other values.


def memory_of(array: Any) -> int:
    """A number that is the same for arrays that share memory. 0 if it has none of its own."""
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    if not isinstance(array, torch.Tensor):
        return id(array)
    try:
        return array.untyped_storage().data_ptr()
    except (RuntimeError, ValueError):  # It is sparse or lazy, or has escaped from vmap.
        return 0


class Encoder:
    """New objects that can change go into a table, so that two places can hold the same one."""

    def __init__(self, known: Mapping[str, Any], arrays: list[Any]) -> None:
        self._paths = {id(one): path for path, one in known.items()}
        self._arrays = arrays
        shared = [one for one in known.values() if type(one) in ARRAYS]
        self._known_memory, self._known_bases = set(map(memory_of, shared)) - {0}, _bases(shared)
        self._new: dict[int, tuple[int, Any]] = {}  # by id: its number, and itself
        self._objects: list[Any] = []

    def encoded(self, *values: Any) -> list[Any]:
        """Raises Unstorable, and then keeps nothing of them."""
        count = len(self._objects)
        try:
            return [self._encoded(one) for one in values]
        except (Unstorable, RecursionError) as error:
            while len(self._objects) > count:
                self._objects.pop()
                self._new.popitem()
            raise error if isinstance(error, Unstorable) else Unstorable(is_data=True) from None

    def _encoded(self, value: Any) -> Any:
        cls = type(value)
        if value is None or cls in (bool, int, float, str):
            return value
        if value is GONE:
            return ["gone"]
        if isinstance(value, enum.Enum) and id(value) not in self._paths:
            return ["member", _name_of(cls), self._encoded(value.value)]
        if id(value) in self._paths:
            return ["known", self._paths[id(value)]]
        if cls in (torch.dtype, torch.device):
            return [cls.__name__, str(value)]
        if cls is complex:
            return ["complex", value.real, value.imag]
        if cls is bytes:
            return ["bytes", value.hex()]
        if isinstance(value, np.generic) and not value.dtype.hasobject:
            return ["scalar", value.dtype.str, value.tobytes().hex()]
        if isinstance(value, tuple | frozenset):
            return [
                "tuple",
                _name_of(cls),
                [self._encoded(one) for one in value],
            ]
        if id(value) not in self._new:
            number = len(self._objects)
            self._new[id(value)] = number, value
            self._objects.append(None)
            self._objects[number] = self._described(value)
        return ["new", self._new[id(value)][0]]

    def _described(self, value: Any) -> Any:
        """An array waits for `finish`, since it may be a view of one that is yet to come."""
        cls = type(value)
        if cls in (torch.Tensor, torch.nn.Parameter):
            return self._described_tensor(value)
        if cls is np.ndarray and not value.dtype.hasobject:
            if memory_of(value) in self._known_memory:
                raise Unstorable(is_data=False)
            return None
        parts = None if is_module(value) else parts_of(value)
        if parts is None or hasattr(cls, "__del__"):
            raise Unstorable(struct.array_in(value) is not None or struct.is_stateful(cls))
        try:
            items = [
                [sort, *map(self._encoded, (name, one))] for (sort, name), one in parts.items()
            ]
        except Unstorable as error:
            raise Unstorable(error.is_data or struct.array_in(value) is not None) from None
        if is_random_stream(value):
            return ["stream", cls.__name__, str(getattr(value, "device", "")), parts[STREAM]]
        option: Any = value.maxlen if isinstance(value, collections.deque) else None
        if factory := isinstance(value, collections.defaultdict) and value.default_factory:
            option = _name_of(factory)
        return ["object", _name_of(cls), option, items]

    def _described_tensor(self, tensor: Any) -> Any:
        if tensor.layout is not torch.strided:
            sparse = tensor.detach().to_sparse_coo().coalesce()
            parts = [self._encoded(one.clone()) for one in (sparse.indices(), sparse.values())]
            return ["sparse", str(tensor.layout), list(tensor.shape), *parts]
        if tensor.is_nested or tensor.is_quantized:
            raise Unstorable(is_data=True)
        is_shared = memory_of(tensor) in self._known_memory
        has_values = memory_of(tensor) or not tensor.numel()
        if not has_values or (is_shared and _base_of(tensor, self._known_bases) is None):
            raise Unstorable(is_data=False)
        return None

    def finish(self) -> list[Any]:
        """The objects that "new" refers to by number."""
        waiting = [(n, one) for n, one in self._new.values() if self._objects[n] is None]
        bases = _bases(one for _, one in waiting) | self._known_bases
        for number, one in waiting:
            if isinstance(one, np.ndarray):
                self._objects[number] = ["array", self._added(one)]
                continue
            if (base := _base_of(one, bases)) is None or base is one:
                self._objects[number] = self._by_value(one)
            else:
                place = list(one.shape), one.stride(), one.storage_offset()
                self._objects[number] = ["view", self._encoded(base), *place, one.requires_grad]
        return self._objects

    def _by_value(self, tensor: Any) -> list[Any]:
        plain = tensor.detach().resolve_conj().resolve_neg().cpu()
        flat = torch.empty(plain.numel(), dtype=plain.dtype, device="cpu")
        flat.view(plain.shape).copy_(plain)
        strides = torch.empty_like(plain, device="meta").stride()
        form = str(tensor.dtype), list(tensor.shape), strides, str(tensor.device)
        is_trained = tensor.requires_grad and tensor.is_leaf
        return ["tensor", self._added(flat.view(torch.uint8).numpy()), *form, is_trained]

    def _added(self, array: Any) -> int:
        self._arrays.append(array)
        return len(self._arrays) - 1


def _bases(arrays: Iterable[Any]) -> dict[tuple[int, Any], Any]:
    """By memory and dtype, a tensor that has all of that memory."""
    return {
        (memory_of(one), one.dtype): one
        for one in reversed(list(arrays))
        if isinstance(one, torch.Tensor)
        and memory_of(one)
        and one.untyped_storage().nbytes() == one.nbytes
        and 0 not in one.stride()
    }


def _base_of(view: Any, bases: Mapping[tuple[int, Any], Any]) -> Any:
    return None if view.is_conj() or view.is_neg() else bases.get((memory_of(view), view.dtype))


def _name_of(cls: Any) -> str:
    """Of a class that a restarted script can find again."""
    if (
        not isinstance(cls, type)
        or _named(name := f"{cls.__module__}:{cls.__qualname__}") is not cls
    ):
        raise Unstorable(is_data=isinstance(cls, type))
    return name


def _named(name: str) -> Any:
    """None if the program lacks it. No module is imported."""
    module, _, path = name.partition(":")
    found = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def _torch_constant(name: str, cls: type) -> Any:
    found = vars(torch)[name.removeprefix("torch.")]
    if not isinstance(found, cls):
        raise ValueError(f"{name} is no {cls.__name__}")
    return found


class Decoder:
    """It calls no constructor of the user's. Raises LookupError for what the program lacks."""

    def __init__(
        self, known: Mapping[str, Any], objects: list[Any], arrays: Any, device: str
    ) -> None:
        """With `device`, all tensors go there."""
        self._known, self._objects, self._arrays, self._device = known, objects, arrays, device
        self._made: dict[int, Any] = {}

    def decoded(self, stored: Any) -> Any:
        match stored:
            case ["gone"]:
                return GONE
            case ["known", path]:
                return self._known[path]
            case ["member", name, value]:
                return _subclass(name, enum.Enum)(self.decoded(value))
            case ["dtype", name]:
                return _torch_constant(name, torch.dtype)
            case ["device", name]:
                return torch.device(self._device or name)
            case ["complex", real, imaginary]:
                return complex(real, imaginary)
            case ["bytes", digits]:
                return bytes.fromhex(digits)
            case ["scalar", dtype, digits]:
                return np.frombuffer(bytes.fromhex(digits), dtype)[0]
            case ["tuple", name, items]:
                cls, items = _subclass(name, tuple, frozenset), list(map(self.decoded, items))
                return tuple.__new__(cls, items) if hasattr(cls, "_fields") else cls(items)
            case ["new", number]:
                return self._made[number] if number in self._made else self._new(number)
        return stored

    def _new(self, number: int) -> Any:
        match self._objects[number]:
            case ["object", name, option, items]:
                new = self._made[number] = _blank(_subclass(name, object), option)
                try:
                    for sort, key, value in items:
                        put(new, (sort, self.decoded(key)), self.decoded(value))
                except LookupError:
                    del self._made[number]
                    raise
            case ["stream", name, device, text]:
                put(new := _blank_stream(name, self._device or device, text), STREAM, text)
            case ["array", index]:
                new = self._arrays[f"arr_{index}"]
            case ["tensor", index, dtype, shape, strides, device, is_trained]:
                dtype, data = _torch_constant(dtype, torch.dtype), self._arrays[f"arr_{index}"]
                new = torch.empty_strided(
                    shape, strides, dtype=dtype, device=self._device or device
                )
                if new.numel():
                    new.copy_(torch.from_numpy(data).view(dtype).view(shape))
                new.requires_grad_(is_trained)
            case ["view", base, shape, strides, offset, has_gradient]:
                whole = self.decoded(base) if has_gradient else self.decoded(base).detach()
                with torch.enable_grad():
                    new = whole.as_strided(shape, strides, offset)
            case ["sparse", layout, shape, *parts]:
                indices, values = map(self.decoded, parts)
                new = torch.sparse_coo_tensor(
                    indices, values, shape, check_invariants=True, is_coalesced=True
                )
                new = new.to_sparse(layout=_torch_constant(layout, torch.layout))
        self._made[number] = new
        return new


def _subclass(name: str, *bases: type) -> Any:
    if not (isinstance(cls := _named(name), type) and issubclass(cls, bases)):
        raise LookupError(name)
    return cls


def _blank(cls: Any, option: Any) -> Any:
    if hasattr(cls, "__del__"):
        raise LookupError(cls)
    base: Any = next(one for one in cls.__mro__ if one in _BASES)
    new = base.__new__(cls)
    if base is object and not is_plain_object(new):
        raise LookupError(cls)
    if base is collections.deque:
        collections.deque.__init__(new, (), option)
    elif base is collections.defaultdict and option:
        new.default_factory = _subclass(option, object)
    return new


def _blank_stream(name: str, device: Any, text: str) -> Any:
    if name == "Random":
        return random.Random()
    if isinstance(state := json.loads(text), list):
        return torch.Generator(device)
    kind = np.random.Generator if name == "Generator" else np.random.RandomState
    return kind(bit_generator(state)())
