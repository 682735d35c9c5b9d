"""Symbolic gradients between structs."""

from typing import Any

from simlog import struct
from simlog.errors import InputError, InputTypeError
from simlog.struct import Trace, Walk, where
from simlog.tf._library import graph_of, tf, unwrapped
from simlog.tf._matching import matches


@tf.autograph.experimental.do_not_convert
def gradients(y: Any, xs: Any, grad_y: Any = None, *, unconnected: str = "zero") -> Any:
    """Differentiate the sum of all of `y`, in a graph or a `tf.function`.

    Args:
        y: A struct of graph tensors.
        xs: A struct of the tensors and variables to differentiate by.
        grad_y: Weights for `y`: a struct like it, or one value. They are cast and broadcast.
        unconnected: What an input gives if `y` does not depend on it, or it holds integers:
            zeros with "zero", and None with "none".

    Returns:
        A struct like `xs` of dense tensors, with None for a leaf that is no tensor.

    Raises:
        InputTypeError: `y` has no graph tensor, or `xs` has an eager one.
        InputError: `grad_y` does not fit `y`.

    Example:
        >>> import tensorflow as tf
        >>> with tf.Graph().as_default(), simlog.tf.Session(None) as session:
        ...     xs = {"x": tf.constant([3.0])}
        ...     session.run(simlog.tf.gradients(xs["x"] ** 2, xs))
        {'x': array([6.], dtype=float32)}
    """
    if unconnected not in ("zero", "none"):
        raise InputError(f"unconnected must be 'zero' or 'none', not {unconnected!r}.")
    walk = Walk()
    outputs = [leaf for leaf in walk.leaves(Trace(y)) if _in_graph(leaf)]
    if not outputs:
        raise InputTypeError(
            "y holds no graph tensor. Build it inside `with tf.Graph().as_default():` or a "
            "tf.function; for eager tensors, use tf.GradientTape."
        )
    if struct.isstruct(grad_y):
        pairs = matches(walk, Trace(y), grad_y, _in_graph, "grad_y")
        weights = [weight for leaf, weight in pairs if _in_graph(leaf)]
    else:
        weights = [grad_y] * len(outputs)
    graph = graph_of(unwrapped(outputs[0].value))
    # Inside a tf.function, outputs may be variables of the graph around it.
    with (tf.compat.v1.get_default_graph() if tf.inside_function() else graph).as_default():
        seeds = [_seed(leaf, weight) for leaf, weight in zip(outputs, weights, strict=True)]
        inputs = [_input(leaf) for leaf in walk.leaves(Trace(xs))]
        sources = [x for x in inputs if x is not None]
        found = tf.gradients([one for one, _ in seeds], sources, [seed for _, seed in seeds])
        remaining = iter(found)
        dense = iter([x if x is None else _dense(next(remaining), x, unconnected) for x in inputs])
    return walk.map(lambda leaf: next(dense), Trace(xs), validate=False)


def _in_graph(leaf: Trace) -> bool:
    return tf.is_tensor(leaf.value) and graph_of(unwrapped(leaf.value)) is not None


def _input(leaf: Trace) -> Any:
    value = unwrapped(leaf.value)
    if not isinstance(value, tf.Tensor | tf.Variable):
        return None
    # A tf.function captures the eager variables that it uses.
    if not _in_graph(leaf) and not (isinstance(value, tf.Variable) and tf.inside_function()):
        raise InputTypeError(
            f"xs has an eager tensor at {where(leaf)}, which a graph cannot be differentiated by. "
            "Make it in the graph, or pass it to the tf.function as an argument."
        )
    return value


def _seed(leaf: Trace, weight: Any) -> tuple[Any, Any]:
    """An output, and its weight in the same type and shape."""
    output = tf.convert_to_tensor(unwrapped(leaf.value))
    if weight is None or not (output.dtype.is_floating or output.dtype.is_complex):
        return output, None
    try:
        # The hint keeps a Python float from being rounded to float32 on its way to float64.
        seed = tf.cast(tf.convert_to_tensor(weight, dtype_hint=output.dtype), output.dtype)
        if None not in (seed.shape.rank, output.shape.rank):
            joint = tf.broadcast_static_shape(seed.shape, output.shape)
            joint.assert_is_compatible_with(output.shape)
        return output, tf.broadcast_to(seed, tf.shape(output))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"grad_y does not fit y at {where(leaf)}, which has the shape {output.shape}: {error}"
        ) from None


def _dense(gradient: Any, x: Any, unconnected: str) -> Any:
    if gradient is None:
        return tf.zeros_like(x) if unconnected == "zero" else None
    return tf.convert_to_tensor(gradient)  # A gather gives IndexedSlices.
