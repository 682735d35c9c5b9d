"""How the objects in a model come apart: the places in each that a run can change."""

import argparse
import collections
import dataclasses
import functools
import json
import random
import types
from collections.abc import Container, Iterator, Mapping, Set
from typing import Any

import numpy as np
import torch

from simlog import struct
from simlog.arrays import adapter_of, bit_generator
from simlog.scene._restarts._models._stand_in import StandIn
from simlog.scene._restarts._models._steps import Passes
from simlog.scene._restore import is_random_stream

Key = tuple[str, Any]  # the sort of place, and its name
Met = tuple[
    str, str, Any, dict[Key, Any] | None
]  # in a walk: the root, a path, an object, its parts

ATTRIBUTE, BUFFER, ITEM = "attribute", "buffer", "item"
MODE: Key = (ATTRIBUTE, "training")
ITEMS: Key = ("items", None)  # all of a list's, a deque's or a set's, as a tuple
ORDER: Key = ("order", None)  # an OrderedDict's keys
STREAM: Key = ("stream", None)  # a random stream's state, as text
HOOKS: Key = ("hooks", None)  # how many a module and its parameters have
VALUES: Key = ("values", None)  # of an array
GRADIENT: Key = ("gradient", None)
GONE = object()  # in place of a part that has been deleted

ARRAYS = (np.ndarray, torch.Tensor, torch.nn.Parameter)
SEQUENCES = (list, collections.deque, set)
_HOOKS = [name for name in vars(torch.nn.Module()) if "hooks" in name]
_MOST_DEPTH = 3  # of plain objects in one another. An attribute may lead to a whole program.


def is_plain_object(value: Any) -> bool:
    """Whether its attributes are all that it is, as is not so for a file, a logger or a scene."""
    cls = type(value)
    if cls in (types.SimpleNamespace, argparse.Namespace) or dataclasses.is_dataclass(cls):
        return True
    is_plain = struct.last_resort_kind(value) is struct.PLAIN_OBJECT
    return is_plain and struct.is_made_of_attributes(cls) and not adapter_of(value)


def is_module(value: Any) -> bool:
    """A weak proxy of one is not."""
    return issubclass(type(value), torch.nn.Module)


def parts_of(value: Any) -> dict[Key, Any] | None:
    """None for an array, a value that cannot change, and all that is not looked into."""
    if is_module(value):
        return _module_parts(value)
    if is_random_stream(value):
        return {STREAM: _stream_text(value)}
    parts: dict[Key, Any] = {}
    if isinstance(value, dict):
        parts = {(ITEM, key): one for key, one in value.items()}
        parts |= {ORDER: tuple(value)} if isinstance(value, collections.OrderedDict) else {}
    elif isinstance(value, SEQUENCES):
        parts = {ITEMS: tuple(value)}
    elif not is_plain_object(value):
        return None
    return parts | {(ATTRIBUTE, name): one for name, one in struct.attributes(value).items()}


def part_of(holder: Any, key: Key) -> Any:
    """GONE if it lacks that. A dict may be long, and is not gone through."""
    if key[0] == ITEM:
        return dict.get(holder, key[1], GONE) if isinstance(holder, dict) else GONE
    return holder if key == VALUES else (parts_of(holder) or {}).get(key, GONE)


@functools.lru_cache(maxsize=256)
def _bookkeeping(cls: type) -> Set[str]:
    """The attributes that torch and Lightning keep for themselves."""
    bases = [one for one in cls.__mro__ if one.__name__ == "LightningModule"][-1:]
    own = {name for base in (torch.nn.Module, *bases) for name in vars(base())}
    return (own | {"_flat_weights", "_flat_weight_refs", "_version"}) - {"training"}


def _module_parts(module: Any) -> dict[Key, Any]:
    """Without what its state dict has."""
    cls, fields = module.__class__, vars(module)
    own = {k: one for k, one in struct.attributes(module).items() if k not in _bookkeeping(cls)}
    if all(str(base.__module__).startswith("torch.") for base in cls.__mro__[:-1]):
        # What torch keeps privately, or in a wrapper such as DDP, belongs to one process.
        # Its whole numbers are sizes, which go with the weights.
        is_layer = not cls.__module__.startswith(("torch.nn.parallel", "torch.distributed"))
        own = {
            k: one
            for k, one in own.items()
            if k == "training" or (is_layer and k[0] != "_" and type(one) is not int)
        }
    elif cls.get_extra_state is not torch.nn.Module.get_extra_state:
        return {MODE: module.training}  # It says itself what its state is.
    parts: dict[Key, Any] = {(ATTRIBUTE, name): one for name, one in own.items()}
    for name in sorted(fields.get("_non_persistent_buffers_set", ())):
        parts[BUFFER, name] = getattr(module, name, None)
    hooks = list(map(fields.get, _HOOKS))
    for weight in module.parameters(recurse=False):
        hooks += [weight._backward_hooks, weight._post_accumulate_grad_hooks]
    each = (hook for some in hooks if some for hook in some.values())
    return parts | {HOOKS: sum(not isinstance(hook, Passes | StandIn) for hook in each)}


def put(holder: Any, key: Key, value: Any) -> None:
    sort, name = key
    if key == VALUES:
        _fill(holder, value)
    elif key == GRADIENT and (holder.grad is None or value.is_sparse):
        holder.grad = value.to(holder.device, holder.dtype)
    elif key == GRADIENT:  # DDP and CUDA graphs hold this very tensor.
        holder.grad.detach().copy_(value)
    elif key == STREAM:
        _set_stream(holder, json.loads(value))
    elif key == ORDER:
        for one in filter(holder.__contains__, value):
            holder.move_to_end(one)
    elif key == ITEMS:
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(value)
    elif sort == ITEM:
        # A subclass may refuse changes, or mirror them in attributes, which are parts too.
        base: Any = collections.OrderedDict if isinstance(holder, collections.OrderedDict) else dict
        if value is not GONE:
            base.__setitem__(holder, name, value)
        elif name in holder:
            base.__delitem__(holder, name)
    elif value is GONE:
        if part_of(holder, key) is not GONE:
            (delattr if sort == BUFFER else object.__delattr__)(holder, name)
    elif sort == BUFFER:
        vars(holder).pop(name, None)
        holder.register_buffer(name, value, persistent=False)
    else:
        struct.set_attributes(holder, {name: value})


def _fill(array: Any, values: Any) -> None:
    if isinstance(array, np.ndarray):
        array[...] = values
    elif array.shape == values.shape:
        array.detach().copy_(values)
    else:
        array.data = values


def _stream_text(stream: Any) -> str:
    state: Any
    if isinstance(stream, torch.Generator):
        state = stream.get_state().numpy()
    elif isinstance(stream, random.Random):
        state = stream.getstate()
    elif isinstance(stream, np.random.Generator):
        state = stream.bit_generator.state
    else:
        state = stream.get_state(legacy=False)
    return json.dumps(state, default=np.ndarray.tolist)


def _set_stream(stream: Any, state: Any) -> None:
    if isinstance(stream, torch.Generator):
        stream.set_state(torch.tensor(state, dtype=torch.uint8, device="cpu"))
    elif isinstance(stream, random.Random):
        stream.setstate((state[0], tuple(state[1]), state[2]))
    else:
        bit_generator(state)  # It checks the numbers.
        if isinstance(stream, np.random.Generator):
            stream.bit_generator.state = state
        else:
            stream.set_state(state)


def walk(roots: Mapping[str, Any], passed_over: Container[int]) -> Iterator[Met]:
    """Each object that they lead to, once."""
    pending = collections.deque((name, name, one, 0) for name, one in roots.items())
    seen: dict[int, Any] = {}  # It holds them, so that no id passes to another.
    while pending:
        root, path, value, depth = pending.popleft()
        if isinstance(value, tuple):
            pending += ((root, f"{path}[{n}]", one, depth) for n, one in _objects(value))
        elif id(value) not in seen and (not depth or id(value) not in passed_over):
            seen[id(value)] = value
            is_container = isinstance(value, (dict, *SEQUENCES))
            parts = parts_of(value) if is_container or depth <= _MOST_DEPTH else None
            yield root, path, value, parts
            keys = list(parts or ())
            for n, one in _objects((parts or {}).values()):
                pending.append((root, path + key_text(keys[n], n), one, depth + (not is_container)))


def _objects(values: Any) -> Iterator[tuple[int, Any]]:
    """Those that are more than a number or a text, with their positions."""
    plain = (float, int, complex, str, bytes, np.generic, torch.dtype, torch.device, type(None))
    return ((n, one) for n, one in enumerate(values) if not isinstance(one, plain))


def key_text(key: Key, position: int = 0) -> str:
    """What a part adds to its holder's path. It is the same in each start of a script."""
    sort, name = key
    if sort == ITEM:
        return f"[{name!r}]" if isinstance(name, str | int) else f"[#{position}]"
    if key in (HOOKS, GRADIENT):
        return f" ({sort})"
    return "" if name is None else f".{name}"
