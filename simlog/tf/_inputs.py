"""Structs of input tensors: placeholders, and the elements of a dataset chosen by a handle."""

import numbers
import re
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from simlog import struct
from simlog.errors import InputError, InputTypeError
from simlog.struct import Trace, Walk, where
from simlog.tf._library import tf, v1
from simlog.tf._matching import matches

# Constants, and a None in a state, get no tensor and pass through.
PRESENT = Walk(item_condition=lambda item: not item.is_constant and item.value is not None)


class HandleSpec(NamedTuple):
    """What a handle's dataset gives: the `tf.TensorSpec`s of `specs`, as a flat tuple."""

    specs: Any
    frames: int | None


# By graph and by the name of the placeholder. They hold no tensors, so keep no graph alive.
handle_specs: weakref.WeakKeyDictionary[Any, dict[str, HandleSpec]] = weakref.WeakKeyDictionary()


def placeholder(shape: Any, dtype: Any = None) -> Any:
    """Make a struct of placeholders, each named by its leaf's path.

    Args:
        shape: A struct of shapes, in which None is a size that is not known.
        dtype: One type, float32 by default, or a struct of them.

    Returns:
        A struct like `shape`.

    Raises:
        InputError: No graph is being built.
    """
    _require_graph("placeholder")
    return _placeholders(_specs(shape, dtype, frames=None))


def dataset_handle(shape: Any, dtype: Any, frames: int | None = None) -> tuple[Any, Any]:
    """Make a struct of input tensors whose dataset is picked by a feed.

    Args:
        shape: A struct of shapes that start with the batch axis.
        dtype: One type, or a struct of them.
        frames: The length of a window. The dataset's arrays are then (batch, frames, ...).

    Returns:
        The inputs, and the string placeholder to which `Session.reader_handle` is fed. The inputs
        are a struct like `shape`, or with `frames` a list of that many.

    Raises:
        InputError: No graph is being built.
    """
    _require_graph("dataset_handle")
    return _from_handle(_specs(shape, dtype, frames), frames)


def build_graph_input(
    obj: Any, input_type: str = "placeholder", frames: int | None = None
) -> tuple[Any, Any]:
    """Make graph inputs for batches of a recorded state.

    Args:
        obj: One frame, as it was recorded. Each input gains a batch axis.
        input_type: "placeholder" or "dataset_handle".
        frames: The length of a window. The inputs are then a list of that many structs.

    Returns:
        The inputs, and what it takes to feed them. For "placeholder" that is the struct of leaf
        names. For "dataset_handle" it is a dict of `names`, `iterator_handle`, and the `shapes`,
        `dtypes` and `frames` that `dataset_handle` would take.

    Raises:
        InputError: No graph is being built.
    """
    if input_type not in ("placeholder", "dataset_handle"):
        raise InputError(
            f"input_type must be 'placeholder' or 'dataset_handle', not {input_type!r}."
        )
    _require_graph("build_graph_input")
    names = _map(_name, obj)
    specs = _map(lambda leaf: _spec(leaf, _batch_shape(leaf), _own_dtype(leaf), frames), obj)
    if input_type == "placeholder":
        return _split(_placeholders(specs), frames), names
    inputs, handle = _from_handle(specs, frames)
    return inputs, {
        "names": names,
        "iterator_handle": handle,
        "shapes": _map(_batch_shape, obj),
        "dtypes": _map(lambda leaf: leaf.value.dtype, specs),
        "frames": frames,
    }


def windows_of(frames: Any) -> Any:
    """The struct of (batch, n, ...) tensors that a list of n frames was split from, or None."""
    first = next(PRESENT.leaves(Trace(frames)), None)
    if first is None or not _is_frame(first.value):
        return None
    leaves = [[leaf.value for leaf in PRESENT.leaves(Trace(frame))] for frame in frames]
    if len({len(one) for one in leaves}) > 1:
        return None
    for parts in zip(*leaves, strict=True):
        if not _is_frame(parts[0]) or list(map(id, parts[0].op.outputs)) != list(map(id, parts)):
            return None
    return _map(lambda leaf: leaf.value.op.inputs[0], frames[0])


def _is_frame(value: Any) -> bool:
    op = value.op if tf.is_symbolic_tensor(value) else None
    return op is not None and op.type == "Unpack" and op.get_attr("axis") == 1


def _map(function: Callable[[Trace], Any], obj: Any) -> Any:
    # A class's checks are meant for one state's numbers, not for symbolic batches.
    return PRESENT.map(function, Trace(obj), validate=False)


def _placeholders(specs: Any) -> Any:
    def make(leaf: Trace) -> Any:
        return v1.placeholder(leaf.value.dtype, leaf.value.shape, _node_name(leaf))

    return _map(make, specs)


def _from_handle(specs: Any, frames: int | None) -> tuple[Any, Any]:
    flat = [leaf.value for leaf in PRESENT.leaves(Trace(specs))]
    if not flat:
        raise InputError("A dataset handle needs at least one leaf, and this struct has none.")
    handle = v1.placeholder(tf.string, (), "iterator_handle")
    iterator = v1.data.Iterator.from_string_handle(
        handle, tuple(spec.dtype for spec in flat), tuple(spec.shape for spec in flat)
    )
    element = iter(iterator.get_next())
    inputs = _map(lambda leaf: tf.identity(next(element), _node_name(leaf)), specs)
    handle_specs.setdefault(handle.graph, {})[handle.name] = HandleSpec(specs, frames)
    return _split(inputs, frames), handle


def _split(windows: Any, frames: int | None) -> Any:
    if frames is None:
        return windows
    parts = {
        id(leaf.value): tf.unstack(leaf.value, frames, axis=1, name=f"{_node_name(leaf)}.frames")
        for leaf in PRESENT.leaves(Trace(windows))
    }

    def frame(index: int) -> Any:
        return _map(lambda leaf: parts[id(leaf.value)][index], windows)

    return [frame(index) for index in range(frames)]


def _specs(shape: Any, dtype: Any, frames: int | None) -> Any:
    walk = Walk(_is_shape)
    if struct.isstruct(dtype):
        pairs = matches(walk, Trace(shape), dtype, lambda leaf: True, "dtype")
        dtypes = iter([own for _, own in pairs])
    else:
        dtypes = iter([dtype for _ in walk.leaves(Trace(shape))])
    return walk.map(lambda leaf: _spec(leaf, leaf.value, next(dtypes), frames), Trace(shape), False)


def _is_shape(node: Any) -> bool:
    if isinstance(node, list):  # TensorFlow's own spelling
        return struct.is_static_shape(tuple(node))
    return struct.is_static_shape(node)


def _spec(leaf: Trace, shape: Any, dtype: Any, frames: int | None) -> Any:
    if isinstance(shape, tf.TensorShape):
        shape = None if shape.rank is None else tuple(shape)
    if shape is not None and (not _is_shape(shape) or any(n and n < 0 for n in shape)):
        raise InputTypeError(
            f"The shape at {where(leaf)} must be a tuple of sizes and None, such as (None, 64), "
            f"not {shape!r:.60}. struct.staticshape(state) gives the shapes of a state's arrays."
        )
    if frames is not None:
        if not isinstance(frames, numbers.Integral) or isinstance(frames, bool) or frames < 1:
            raise InputError(f"frames must be None or an integer of at least 1, not {frames!r}.")
        if not shape:
            raise InputError(
                f"With frames, the shape at {where(leaf)} needs a batch axis, as in (None,), "
                f"but it is {shape}."
            )
        shape = (shape[0], frames, *shape[1:])
    return tf.TensorSpec(shape, tensor_type(leaf, dtype))


def tensor_type(leaf: Trace, dtype: Any) -> Any:
    try:
        return tf.float32 if dtype is None else tf.as_dtype(dtype)
    except TypeError:
        raise InputTypeError(
            f"TensorFlow has no type for {dtype!r}, the dtype at {where(leaf)}."
        ) from None


def _own_dtype(leaf: Trace) -> Any:
    dtype = struct.dtype(leaf.value)
    if not hasattr(leaf.value, "dtype") and dtype.hasobject:
        raise InputTypeError(
            f"No tensor can stand for the {type(leaf.value).__name__} at {where(leaf)}. "
            "Put an array there, or mark its field with constant()."
        )
    return str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype


def _batch_shape(leaf: Trace) -> Any:
    shape = struct.staticshape(leaf.value)
    return None if shape is None else (None, *shape)


def _name(leaf: Trace) -> str:
    return "unnamed" if leaf.parent is None else leaf.path()


def _node_name(leaf: Trace) -> str:
    """The leaf's name, in the characters that TensorFlow allows."""
    name = re.sub(r"[^A-Za-z0-9_.\-/]|/$", "_", _name(leaf))
    return name if re.match(r"[A-Za-z0-9.]", name) else f".{name}"


def _require_graph(function: str) -> None:
    if tf.executing_eagerly():
        raise InputError(
            f"simlog.tf.{function} adds to a graph, and TensorFlow is running eagerly. "
            "Call it inside `with tf.Graph().as_default():`."
        )
