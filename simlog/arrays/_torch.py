"""PyTorch tensors."""

import functools
import json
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


def _is_parameter(tensor: Any) -> bool:
    """`isinstance` takes a microsecond for torch's classes."""
    return type(tensor) is not torch.Tensor and isinstance(tensor, torch.nn.Parameter)


def _is_generator(value: Any) -> bool:
    return issubclass(type(value), torch.Generator)


def is_trained(value: Any) -> bool:
    """Whether an optimizer may hold this very tensor, so that another would not be trained."""
    return (
        isinstance(value, torch.Tensor)
        and (value.requires_grad or _is_parameter(value))
        and value.is_leaf
        and not value.is_meta
    )


def to_numpy(value: Any) -> NDArray[Any]:
    if _is_generator(value):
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
    if _is_generator(value):
        return Encoded({"state": value.get_state().numpy().tobytes()}, {"torch_generator": True})
    return Encoded(to_numpy(value))


def decode(template: Any, stored: Encoded) -> Any:
    if _is_generator(template):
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
    if not (template.is_cpu or template.is_meta):
        tensor = tensor.to(template.device)
    gradient = template.requires_grad and (tensor.is_floating_point() or tensor.is_complex())
    if _is_parameter(template):
        return torch.nn.Parameter(tensor, requires_grad=gradient)
    return tensor.requires_grad_() if gradient else tensor


def parameters(owner: Any) -> dict[str, Any]:
    """A module's by name, or an optimizer's by number."""
    if isinstance(owner, torch.nn.Module):
        return dict(owner.named_parameters())
    held = (one for group in owner.param_groups for one in group["params"])
    return {str(number): one for number, one in enumerate(held)}


def frozen(owner: Any) -> str:
    """The names of its parameters that need no gradient, as JSON. No state dict has them."""
    return json.dumps([name for name, one in parameters(owner).items() if not one.requires_grad])


def freeze(owner: Any, frozen: str) -> None:
    names = set(json.loads(frozen))
    for name, one in parameters(owner).items():
        if one.is_leaf and (one.is_floating_point() or one.is_complex()):
            one.requires_grad_(name not in names)
