"""The tensors of PhiFlow 3. They come from the package phiml, which can be used alone."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from phiml import math

from simlog.arrays import Encoded
from simlog.errors import InputTypeError

LIBRARY = "phiml"


def handles(cls: type) -> bool:
    return issubclass(cls, math.Tensor)


def keeping(dtype: Any) -> contextlib.AbstractContextManager[Any]:
    """PhiFlow casts floats to its current precision in nearly every call, unless inside this."""
    bits = getattr(dtype, "precision", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "fc":
        bits = np.finfo(dtype).bits
    return (
        contextlib.nullcontext() if bits in (None, math.get_precision()) else math.precision(bits)
    )


def to_array(tensor: Any, shape: Any) -> NDArray[Any]:
    """The values, with their axes in the order of `shape`."""
    if tensor.dtype.kind not in (bool, int, float, complex):
        raise InputTypeError("it is a tensor of Python objects. Store tensor.native()")
    if not tensor.available:
        raise InputTypeError("it is being traced and has no values yet. Store it outside of jit")
    if math.is_sparse(tensor):
        raise InputTypeError("it is a sparse tensor. Store math.dense(tensor), or its entries")
    with keeping(tensor.dtype):
        return np.asarray(tensor.numpy(shape.names) if shape.rank else tensor.numpy())


def to_numpy(value: Any) -> NDArray[Any]:
    if not value.shape.is_uniform:
        raise InputTypeError(f"the slices of a tensor of shape {value.shape} differ in size")
    return to_array(value, value.shape)


def describe(shape: Any) -> dict[str, Any]:
    """The axes without their sizes, which may change from frame to frame."""
    labels = zip(shape.names, shape.item_names, strict=True)
    return {
        "dims": list(shape.names),
        "types": list(shape.dim_types),
        "labels": {dim: list(names) for dim, names in labels if names},
    }


def shape_of(about: Mapping[str, Any], sizes: tuple[int, ...]) -> Any:
    if len(sizes) != len(about["dims"]):
        raise ValueError(f"it has the shape {sizes}, which does not fit the axes {about['dims']}")
    labels = [about["labels"].get(dim) for dim in about["dims"]]
    return math.from_dict(
        {"names": about["dims"], "types": about["types"], "sizes": sizes, "item_names": labels}
    )


def wrap(array: NDArray[Any], about: Mapping[str, Any], backend: Any = math.NUMPY) -> Any:
    with keeping(array.dtype):
        tensor = math.wrap(array, shape_of(about, array.shape))
        converted = tensor if backend is math.NUMPY else math.convert(tensor, backend, False)
    if converted.dtype.precision != tensor.dtype.precision:
        raise ValueError(f"its {array.dtype} would be rounded by the backend {backend.name}")
    return converted


def compound(parts: Mapping[str, Any], about: Mapping[str, Any]) -> Encoded:
    """Several uniform tensors as one object."""
    content = {name: to_numpy(tensor) for name, tensor in parts.items()}
    return Encoded(content, {**about, "parts": {n: describe(t.shape) for n, t in parts.items()}})


def parts_of(stored: Encoded, backend: Any) -> dict[str, Any]:
    content: Any = stored.content
    return {name: wrap(content[name], one, backend) for name, one in stored.about["parts"].items()}


def encode(value: Any) -> Encoded:
    if value.shape.is_uniform:
        return Encoded(to_numpy(value), {"phiflow": "tensor", **describe(value.shape)})
    # The values of a closed staggered grid, for one.
    along = value.shape.non_uniform_shape[0]
    names = along.item_names[0] or map(str, range(along.size))
    with keeping(value.dtype):
        slices = dict(zip(names, math.unstack(value, along), strict=True))
    return compound(slices, {"phiflow": "stack", "along": describe(along)})


def about_for(template: Encoded, stored: Encoded) -> Mapping[str, Any]:
    """How to read an array that PhiFlow 3 did not describe: only as the template's very like."""
    found, wanted = (getattr(one.content, "shape", None) for one in (stored, template))
    if stored.about or found is None or found != wanted:
        raise ValueError(
            "it was not stored as a PhiFlow 3 object, so the types of its axes are unknown. Read "
            "it as an array, and wrap that"
        )
    return template.about


def decode(template: Any, stored: Encoded) -> Any:
    about = stored.about if "phiflow" in stored.about else about_for(encode(template), stored)
    if not isinstance(stored.content, dict):
        return wrap(stored.content, about, template.backend)
    if about["phiflow"] != "stack":
        raise ValueError("it is a point cloud or a shape. Put one in the template")
    slices = list(parts_of(stored, template.backend).values())
    with keeping(slices[0].dtype):
        return math.stack(slices, shape_of(about["along"], (len(slices),)))
