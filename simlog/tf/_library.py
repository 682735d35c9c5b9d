"""TensorFlow itself, and which of its objects belong to a graph."""

from typing import Any

from simlog.errors import import_extra

tf: Any = import_extra("tensorflow", "tensorflow")
v1: Any = tf.compat.v1

_COMPOSITE = (tf.SparseTensor, tf.IndexedSlices)


def unwrapped(value: Any) -> Any:
    """The TensorFlow variable inside a Keras variable; anything else as it is."""
    is_keras = type(value).__module__.startswith("keras.") and tf.is_tensor(value)
    return getattr(value, "value", value) if is_keras else value


def graph_of(value: Any) -> Any:
    """The graph of a tensor, variable or operation. None for eager ones and all other objects."""
    if tf.is_symbolic_tensor(value) or isinstance(value, tf.Operation):
        return value.graph
    if isinstance(value, tf.Variable):
        return graph_of(value.handle) if hasattr(value, "handle") else value.graph
    if isinstance(value, _COMPOSITE):
        return graph_of(value.values)
    if isinstance(value, tf.RaggedTensor):
        return graph_of(value.flat_values)
    return None
