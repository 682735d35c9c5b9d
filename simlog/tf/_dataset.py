"""A BatchReader as a `tf.data.Dataset`."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from simlog.data import ArraySpec, BatchReader
from simlog.errors import InputError, InputTypeError
from simlog.struct import Trace, Walk, where
from simlog.tf._feeding import converted
from simlog.tf._inputs import tensor_type
from simlog.tf._library import tf


def dataset(
    reader: BatchReader,
    batch_size: int = 1,
    *,
    last: str = "clip",
    loop: bool = False,
    epoch: int = 0,
    **options: Any,
) -> Any:
    """Give a reader's batches as a `tf.data.Dataset` with static shapes, as Keras takes it.

    Args:
        reader: A `BatchReader`.
        batch_size: The examples in a batch.
        last: As for `reader.all_batches`. With "skip" or "wrap", the batch axis is static too.
        loop: Go on for ever.
        epoch: That of the first pass over the dataset. Each later pass is the next epoch.
        **options: The others of `reader.all_batches`.

    Returns:
        The dataset. Its elements have the structure of the reader's fields, with tuples for lists,
        and for a dataclass a dict of its variables.
    """
    check_reader(reader)
    options.update(last=last, loop=loop)
    with reader.all_batches(batch_size, epoch=epoch, **options) as batches:
        count = tf.data.INFINITE_CARDINALITY if loop else len(batches)
    size = None if last == "clip" else batch_size
    root = Trace(reader.batch_spec())
    epochs = itertools.count(epoch)
    leaves = list(Walk().leaves(root))
    signature = [
        tf.TensorSpec((size, *leaf.value.shape[1:]), tensor_type(leaf, leaf.value.dtype))
        if isinstance(leaf.value, ArraySpec)
        else None
        for leaf in leaves
    ]

    def generate() -> Iterator[tuple[Any, ...]]:
        with reader.all_batches(batch_size, epoch=next(epochs), **options) as batches:
            for batch in batches:
                pairs = zip(Walk().leaves(Trace(batch)), signature, strict=True)
                yield tuple(fitted(leaf, leaf.value, spec) for leaf, spec in pairs if spec)

    @tf.autograph.experimental.do_not_convert
    def nest(*tensors: Any) -> Any:
        remaining = iter(tensors)
        return _nested(
            root,
            lambda leaf: next(remaining) if isinstance(leaf.value, ArraySpec) else _fixed(leaf),
        )

    flat = on_demand(generate, tuple(filter(None, signature)))
    return flat.map(nest, synchronous=True).apply(tf.data.experimental.assert_cardinality(count))


def on_demand(generate: Callable[[], Iterator[Any]], signature: Any) -> Any:
    """A generator's dataset, without the background thread that tf.data would add.

    The reader reads ahead itself. That thread would hide a run's wait from its trace, and go on
    asking for batches while the interpreter shuts down.
    """
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    return tf.data.Dataset.from_generator(generate, output_signature=signature).with_options(
        options
    )


def check_reader(reader: Any) -> None:
    if not isinstance(reader, BatchReader):
        raise InputTypeError(
            f"This takes a BatchReader, not a {type(reader).__name__}. "
            "Make one with simlog.BatchReader(dataset, fields)."
        )


def fitted(leaf: Trace, value: Any, spec: Any) -> Any:
    """One array of a batch, as the `tf.TensorSpec` that a dataset has declared for it."""
    try:
        array = converted(value, spec.dtype)
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"Cannot use the batch's array at {where(leaf)}: {error}.") from None
    if not spec.shape.is_compatible_with(array.shape):
        raise InputError(
            f"A batch has the shape {array.shape} at {where(leaf)}, but TensorFlow expects "
            f"{spec.shape}. A fixed batch size needs last='skip' or last='wrap', and sizes that "
            "vary need a PaddedStream."
        )
    return array


def _nested(node: Trace, value_of: Callable[[Trace], Any]) -> Any:
    """The struct at `node` in containers that tf.data knows. It takes a list for one tensor."""
    walk = Walk()
    kind = walk.kind(node)
    if kind is None:
        return value_of(node)
    children = {
        child.key: _nested(child, value_of)
        for child in walk.children(kind, node)
        if walk.visits(child)
    }
    if isinstance(node.value, tuple) and hasattr(node.value, "_fields"):
        return kind.join(node.value, children)
    return children if kind.plain is dict else tuple(children.values())


def _fixed(leaf: Trace) -> Any:
    try:
        return None if leaf.value is None else tf.constant(leaf.value)
    except (TypeError, ValueError):
        raise InputTypeError(
            f"The reader's fields have a {type(leaf.value).__name__} at {where(leaf)}, which a "
            "tf.data.Dataset cannot hold. Remove it, or mark its field with constant()."
        ) from None
