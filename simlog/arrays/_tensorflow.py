"""TensorFlow tensors and variables."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from simlog.arrays import Encoded
from simlog.errors import InputTypeError


def handles(cls: type) -> bool:
    return issubclass(cls, (tf.Tensor, tf.Variable))


def to_numpy(value: Any) -> NDArray[Any]:
    if tf.is_symbolic_tensor(value.handle if isinstance(value, tf.Variable) else value):
        raise InputTypeError(
            "this TensorFlow tensor belongs to a graph and has no numbers. Record outside "
            "tf.function, or fetch it with a session first"
        )
    array = np.asarray(value.numpy())
    return array.astype(np.bytes_) if array.dtype == object else array


def encode(value: Any) -> Encoded:
    array = to_numpy(value)
    if value.dtype == tf.string and array.tolist() != np.asarray(value.numpy(), object).tolist():
        raise InputTypeError("its strings end in zero bytes, which a NumPy array would drop")
    return Encoded(array)


def decode(template: Any, stored: Encoded) -> Any:
    array: Any = stored.content
    tensor = tf.convert_to_tensor(array.astype(array.dtype.newbyteorder("="), copy=False))
    if isinstance(template, tf.Variable):
        return tf.Variable(tensor, trainable=template.trainable)
    return tensor
