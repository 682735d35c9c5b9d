"""TensorFlow tensors and variables, and those of Keras on TensorFlow."""

import sys
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from simlog.arrays import Encoded
from simlog.errors import InputTypeError

LIBRARY = "tensorflow"
DIVISIBLE = True


def _is_keras(cls: type) -> bool:
    variable = getattr(sys.modules.get("keras"), "Variable", None)
    return variable is not None and issubclass(cls, variable)


def handles(cls: type) -> bool:
    return issubclass(cls, (tf.Tensor, tf.Variable, tf.IndexedSlices, tf.TensorSpec)) or _is_keras(
        cls
    )


def examples() -> list[Any]:
    return [tf.zeros(())]


def _is_abstract(value: Any) -> bool:
    if isinstance(value, tf.Variable):  # That of a v1 graph cannot even be read outside it.
        return not hasattr(value, "handle") or tf.is_symbolic_tensor(value.handle)
    return isinstance(value, tf.TensorSpec) or tf.is_symbolic_tensor(value)


def _numbers(value: Any) -> NDArray[Any]:
    # IndexedSlices is how the gradient of a gather comes. It stands for a dense array.
    tensor = None if _is_abstract(value) else tf.convert_to_tensor(value)
    if tensor is None or tf.is_symbolic_tensor(tensor):
        raise InputTypeError(
            "this TensorFlow tensor belongs to a graph and has no numbers. Record outside "
            "tf.function, or fetch it with a session first"
        )
    if not tensor.dtype.is_numpy_compatible:
        raise InputTypeError(f"a TensorFlow tensor of dtype {tensor.dtype.name} holds no numbers")
    return np.asarray(tensor.numpy(), object if tensor.dtype == tf.string else None)


def to_numpy(value: Any) -> NDArray[Any]:
    array = _numbers(value)
    return array.astype(np.bytes_) if array.dtype == object else array


def encode(value: Any) -> Encoded:
    array = to_numpy(value)
    if array.dtype.kind == "S" and array.tolist() != _numbers(value).tolist():
        raise InputTypeError("its strings end in zero bytes, which a NumPy array would drop")
    return Encoded(array)


def decode(template: Any, stored: Encoded) -> Any:
    array: Any = np.asarray(stored.content)
    tensor = tf.convert_to_tensor(array.astype(array.dtype.newbyteorder("="), copy=False))
    if _is_keras(type(template)):
        return sys.modules["keras"].Variable(
            tensor, dtype=tensor.dtype.name, trainable=template.trainable, name=template.name
        )
    if isinstance(template, tf.Variable):
        return tf.Variable(tensor, trainable=template.trainable)
    return tensor
