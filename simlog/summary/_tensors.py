"""NumPy arrays to and from TensorProto."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.errors import InputTypeError
from simlog.proto import tensor_pb2 as pb

# Each dtype, the list that may hold its elements, and the type of that list's entries in memory.
_TYPES: dict[int, tuple[Any, str, Any]] = {
    pb.DT_FLOAT: (np.float32, "float_val", np.float32),
    pb.DT_DOUBLE: (np.float64, "double_val", np.float64),
    pb.DT_HALF: (np.float16, "half_val", np.uint16),
    pb.DT_BFLOAT16: ("bfloat16", "half_val", np.uint16),
    pb.DT_COMPLEX64: (np.complex64, "scomplex_val", np.float32),
    pb.DT_COMPLEX128: (np.complex128, "dcomplex_val", np.float64),
    pb.DT_INT8: (np.int8, "int_val", np.int8),
    pb.DT_INT16: (np.int16, "int_val", np.int16),
    pb.DT_INT32: (np.int32, "int_val", np.int32),
    pb.DT_INT64: (np.int64, "int64_val", np.int64),
    pb.DT_UINT8: (np.uint8, "int_val", np.uint8),
    pb.DT_UINT16: (np.uint16, "int_val", np.uint16),
    pb.DT_UINT32: (np.uint32, "uint32_val", np.uint32),
    pb.DT_UINT64: (np.uint64, "uint64_val", np.uint64),
    pb.DT_BOOL: (np.bool, "bool_val", np.bool),
}
_MOST_REPEATS = 1 << 24
_CODES: dict[Any, Any] = {
    np.dtype(dtype): code for code, (dtype, _, _) in _TYPES.items() if code != pb.DT_BFLOAT16
}


def to_tensor(array: NDArray[Any]) -> pb.TensorProto:
    """`array` as a message. An array of objects must hold bytes."""
    shape = pb.TensorShapeProto(dim=[{"size": size} for size in array.shape])
    if array.dtype == object:
        return pb.TensorProto(dtype=pb.DT_STRING, tensor_shape=shape, string_val=array.flat)
    return pb.TensorProto(
        dtype=_CODES[array.dtype], tensor_shape=shape, tensor_content=array.tobytes()
    )


def from_tensor(tensor: pb.TensorProto) -> NDArray[Any]:
    """The array in `tensor`. Strings come as an array of bytes objects."""
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    if tensor.dtype == pb.DT_STRING:
        flat = np.array(list(tensor.string_val) or [b""], dtype=object)
    elif tensor.dtype in _TYPES:
        dtype, field, entry = _TYPES[tensor.dtype]
        if tensor.dtype == pb.DT_BFLOAT16:
            import ml_dtypes  # It is slow to load.

            dtype = ml_dtypes.bfloat16
        if tensor.tensor_content:
            return np.frombuffer(tensor.tensor_content, dtype).reshape(shape).copy()
        entries = getattr(tensor, field)
        flat = np.array(list(entries), entry).view(dtype) if entries else np.zeros(1, dtype)
    else:
        raise InputTypeError(f"NumPy has no dtype for TensorFlow's data type {tensor.dtype}.")
    size = math.prod(shape)
    # A short list stands for one whose last element repeats. Empty rows take room as lists too.
    if math.prod(filter(None, shape)) - len(flat) > _MOST_REPEATS or min(shape, default=0) < 0:
        raise ValueError(f"a tensor of {len(flat)} values declares the shape {shape}")
    return np.concatenate([flat[:size], flat[-1:].repeat(max(0, size - len(flat)))]).reshape(shape)
