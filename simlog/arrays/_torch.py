"""PyTorch tensors."""

import collections
import functools
import random
from collections.abc import Container
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from simlog.arrays import Encoded
from simlog.errors import InputTypeError

LIBRARY = "torch"
DIVISIBLE = True

# torch converts only NumPy's own dtypes, so the others cross as integers of the same width.
_BITS = {1: (torch.uint8, np.uint8), 2: (torch.int16, np.int16)}
_OF_ANY_MODULE = frozenset(vars(torch.nn.Module()))
_STREAMS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


@functools.cache
def _extended(dtype: torch.dtype) -> Any:
    """The same type in ml_dtypes, or None."""
    name = str(dtype).removeprefix("torch.")
    if not name.startswith(("bfloat", "float8")):
        return None
    import ml_dtypes  # Slow to import, and most programs never need it.

    return getattr(ml_dtypes, name, None)


@functools.lru_cache(maxsize=256)
def _in_torch(dtype: np.dtype[Any]) -> torch.dtype:
    found = getattr(torch, dtype.name, None)
    if not isinstance(found, torch.dtype) or dtype.name.endswith(("int2", "int4")):
        raise InputTypeError(
            f"it is stored as {dtype}, which torch lacks. Put a NumPy array in the template"
        )
    return found


def handles(cls: type) -> bool:
    return issubclass(cls, torch.Tensor | torch.Generator)


def examples() -> list[Any]:
    return [torch.zeros(()), torch.nn.Parameter(torch.zeros(()))]


def is_trained(value: Any) -> bool:
    """Whether an optimizer may hold this very tensor, so that another would not be trained."""
    return (
        isinstance(value, torch.Tensor)
        and (value.requires_grad or isinstance(value, torch.nn.Parameter))
        and value.is_leaf
        and not value.is_meta
    )


def to_numpy(value: Any) -> NDArray[Any]:
    if isinstance(value, torch.Generator):
        raise InputTypeError("a torch Generator is no array")
    if torch.nn.parameter.is_lazy(value):
        raise InputTypeError("this parameter is lazy and has no values yet. Run its module once")
    if value.layout != torch.strided or value.is_nested:
        repair = ".unbind()" if value.is_nested else ".to_dense(), or its indices and values"
        raise InputTypeError(f"this torch tensor is not a dense array. Pass its {repair}")
    try:
        if extended := _extended(value.dtype):
            bits = value.detach().resolve_neg().view(_BITS[value.element_size()][0])
            return bits.numpy(force=True).view(extended)
        return value.numpy(force=True)
    except (TypeError, RuntimeError) as error:  # quantised and meta tensors, and inside vmap
        raise InputTypeError(f"torch cannot give this tensor as an array ({error})") from error


def encode(value: Any) -> Encoded:
    if isinstance(value, torch.Generator):
        return Encoded({"state": value.get_state().numpy().tobytes()}, {"torch_generator": True})
    return Encoded(to_numpy(value))


def decode(template: Any, stored: Encoded) -> Any:
    if isinstance(template, torch.Generator):
        state = torch.frombuffer(bytearray(stored.content["state"]), dtype=torch.uint8)
        try:
            return torch.Generator(template.device).set_state(state)
        except RuntimeError as error:  # It is that of another kind of device.
            raise ValueError(str(error)) from error
    array: Any = np.asarray(stored.content)
    if _extended(dtype := _in_torch(array.dtype)):
        tensor = torch.from_numpy(array.view(_BITS[array.itemsize][1])).view(dtype)
    else:
        tensor = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))
    if not template.is_meta:
        tensor = tensor.to(template.device)
    gradient = template.requires_grad and (tensor.is_floating_point() or tensor.is_complex())
    if isinstance(template, torch.nn.Parameter):
        return torch.nn.Parameter(tensor, requires_grad=gradient)
    return tensor.requires_grad_(gradient)


def parameters(owner: Any) -> dict[str, Any]:
    """A module's by name, or an optimizer's by number."""
    if isinstance(owner, torch.nn.Module):
        return dict(owner.named_parameters())
    held = (one for group in owner.param_groups for one in group["params"])
    return {str(number): one for number, one in enumerate(held)}


def _layers(owner: Any) -> dict[str, Any]:
    return dict(owner.named_modules()) if isinstance(owner, torch.nn.Module) else {}


def rest(owner: Any, stored: Container[int] = ()) -> dict[str, Any]:
    """What its state dict lacks. `stored` has the ids of parameters whose gradients are stored."""
    own, layers, gradients, attributes = parameters(owner), _layers(owner), {}, {}
    # Nothing tells a gradient that is being accumulated from one that will be zeroed.
    for name, one in own.items():
        if one.grad is not None and id(one) not in stored:
            grad = one.grad.coalesce() if one.grad.is_sparse else one.grad
            gradients[name] = (grad.indices(), grad.values()) if grad.is_sparse else grad
    weights = {_memory(one) for one in own.values() if type(one) is torch.nn.Parameter}
    for path, layer in layers.items():
        held = {name: one for name, one in vars(layer).items() if _may_change(layer, name, one)}
        held |= {name: getattr(layer, name) for name in vars(layer)["_non_persistent_buffers_set"]}
        for name in sorted(held):
            if _is_data(held[name], weights):
                attributes[f"{path}.{name}".removeprefix(".")] = held[name]
    return {
        "eval": " ".join(f".{path}" for path, layer in layers.items() if not layer.training),
        "frozen": " ".join(f".{name}" for name, one in own.items() if not one.requires_grad),
        "grad": gradients,
        "attributes": attributes,
    }


def _memory(tensor: Any) -> int | None:
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return tensor.untyped_storage().data_ptr() if is_dense and not tensor.is_meta else None


def _may_change(layer: Any, name: str, value: Any) -> bool:
    """Unlike the sizes and the internals of torch's own layers."""
    if name in _OF_ANY_MODULE or (name[0] == "_" and type(layer).__module__.startswith("torch.")):
        return False
    return type(value) is not tuple or name not in getattr(layer, "__constants__", ())


def _is_data(value: Any, weights: set[int | None], depth: int = 0) -> bool:
    """A view of the weights is none, since loading them fills it."""
    if type(value) in (list, tuple, collections.deque, dict):
        items = [*value, *value.values()] if type(value) is dict else value
        return depth < 8 and all(_is_data(one, weights, depth + 1) for one in items)
    if type(value) is torch.Tensor:
        return _memory(value) is not None and _memory(value) not in weights
    if isinstance(value, np.ndarray | np.generic):
        return not value.dtype.hasobject
    return type(value) in (bool, int, float, complex, str, type(None), *_STREAMS)


def clear_gradients(owner: Any) -> None:
    for one in parameters(owner).values():
        one.grad = None


def set_rest(owner: Any, stored: dict[str, Any]) -> None:
    layers = _layers(owner)
    in_eval, frozen = (set(stored[key].split()) for key in ("eval", "frozen"))
    for path, layer in layers.items():
        layer.training = f".{path}" not in in_eval
    for name, one in parameters(owner).items():
        if one.is_leaf and (one.is_floating_point() or one.is_complex()):
            one.requires_grad_(f".{name}" not in frozen)
        if isinstance(grad := stored["grad"].get(name), tuple):
            grad = torch.sparse_coo_tensor(*grad, one.shape, check_invariants=True)
        if grad is not None:
            one.grad = grad.to(one)
    for key, value in stored["attributes"].items():
        path, _, name = key.rpartition(".")
        if path in layers:
            buffers = vars(layers[path])["_buffers"]
            (buffers if name in buffers else vars(layers[path]))[name] = value
