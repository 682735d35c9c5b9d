"""Turns a `feed_dict` of structs into one array for each graph tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from simlog import struct
from simlog.arrays import to_numpy
from simlog.errors import InputError, InputTypeError
from simlog.session import feed_pairs, keyword_arguments
from simlog.struct import ItemCondition, Trace, Walk, where
from simlog.tf._inputs import windows_of
from simlog.tf._library import graph_of, tf, unwrapped
from simlog.tf._matching import matches


class Feeds:
    """`values` feeds the graph, and `arguments` goes to the callables among the fetches."""

    def __init__(
        self, feed_dict: Any, item_condition: ItemCondition, graph: Callable[[], Any]
    ) -> None:
        self.values: dict[Any, Any] = {}
        self._graph = graph
        self._leaves: list[Trace] = []  # where each of `values` came from
        walk = Walk(item_condition=item_condition)
        named = []
        for key, value in feed_pairs(feed_dict):
            if isinstance(key, str):
                if ":" not in key:
                    named.append((key, value))
                    continue
                key = self._tensor_named(key)
            elif isinstance(key, list | tuple):
                key = _frames_or_windows(key, value)
            root = Trace(key)
            if not any(map(_is_fed, walk.leaves(root))):
                raise InputTypeError(
                    f"A key of feed_dict, a {type(key).__name__}, holds no graph tensor to feed. "
                    "Keys are tensors or structs of them, and item_condition must let them in."
                )
            for leaf, part in matches(walk, root, value, _is_fed, "The value in feed_dict"):
                self._add(leaf, part)
        self.arguments = keyword_arguments(named)

    def check(self, graph: Any) -> None:
        """Name the leaf at fault, after TensorFlow has refused a feed without naming it."""
        for leaf, (tensor, array) in zip(self._leaves, self.values.items(), strict=True):
            if graph_of(tensor) is not graph:
                raise InputError(
                    f"Cannot feed {_describe(leaf)}: it belongs to another graph than the session."
                ) from None
            if isinstance(array, np.ndarray) and not tensor.shape.is_compatible_with(array.shape):
                raise InputError(
                    f"Cannot feed {_describe(leaf)}: the value has the shape "
                    f"{array.shape}, and the tensor {tensor.shape}."
                ) from None

    def _tensor_named(self, name: str) -> Any:
        try:
            return self._graph().get_tensor_by_name(name)
        except (KeyError, ValueError):
            raise InputError(
                f"feed_dict names {name!r}, which is no tensor of the graph."
            ) from None

    def _add(self, leaf: Trace, value: Any) -> None:
        tensor = leaf.value
        if not tf.is_symbolic_tensor(tensor):
            tensor = unwrapped(tensor)
            if graph_of(tensor) is None:
                if struct.compare([tensor, value]):
                    raise InputError(
                        f"Cannot feed {where(leaf)}: the key has a fixed {type(tensor).__name__} "
                        "there, not a graph tensor, and the value differs from it. Make it a "
                        "placeholder, or leave it out of the value."
                    )
                return
            if isinstance(tensor, tf.Variable):
                raise InputTypeError(
                    f"Cannot feed {_describe(leaf)}: each use of a variable reads it anew and "
                    "would miss the value. Run variable.assign(...) instead."
                )
        if isinstance(tensor, tf.Tensor):
            try:
                value = converted(value, tensor.dtype)
            except (TypeError, ValueError) as error:
                raise InputTypeError(f"Cannot feed {_describe(leaf)}: {error}.") from None
        self.values[tensor] = value
        self._leaves.append(leaf)
        if len(self.values) < len(self._leaves):  # Counted, because tensors are slow to hash.
            raise InputError(f"feed_dict has two values for {_describe(leaf)}. Remove one.")


def converted(value: Any, dtype: Any) -> Any:
    """`value` as an array of the TensorFlow type `dtype`. Floats may be rounded, nothing else."""
    try:
        target = dtype.as_numpy_dtype
    except KeyError:
        raise TypeError(f"it is a {dtype.name}, such as a variable's handle") from None
    if type(value) is np.ndarray and value.dtype.type is target:
        return value
    if value is None:
        raise TypeError("the value is None")  # NumPy would make it NaN.
    if dtype == tf.string:
        # A NumPy string type would drop trailing zero bytes.
        texts = np.asarray(value.numpy() if hasattr(value, "numpy") else value, object)
        if not all(isinstance(text, str | bytes) for text in texts.flat):
            raise TypeError(f"it takes strings, and the value is {value!r:.60}")
        return texts
    array = to_numpy(value)
    if not np.can_cast(array.dtype, np.clongdouble) and not np.can_cast(array.dtype, "f4"):
        raise TypeError(f"the value is a {type(value).__name__} that holds no plain numbers")
    if array.dtype.kind == "c" and not dtype.is_complex:
        raise ValueError(f"the value is complex, and {dtype.name} would drop the imaginary part")
    if dtype.is_floating or dtype.is_complex:
        return array.astype(target, copy=False)
    with np.errstate(invalid="ignore"):
        result = array.astype(target, copy=False)
    if not np.array_equal(result, array):
        raise ValueError(f"{dtype.name} cannot hold these {array.dtype} values. Cast them first")
    return result


def _is_fed(leaf: Trace) -> bool:
    return graph_of(unwrapped(leaf.value)) is not None


def _describe(leaf: Trace) -> str:
    tensor = f"the tensor {getattr(leaf.value, 'name', type(leaf.value).__name__)!r}"
    return tensor if leaf.parent is None else f"{where(leaf)} ({tensor})"


def _frames_or_windows(key: Any, value: Any) -> Any:
    """A list of frames takes a list of values, or one batch of windows as the reader gives it."""
    windows = windows_of(key)
    if windows is None:
        return key
    if not isinstance(value, list | tuple):
        return windows
    # Where the state is a list too, only the depth of the leaves tells the two apart.
    return windows if isinstance(windows, list | tuple) and _paths(value) != _paths(key) else key


def _paths(obj: Any) -> set[str]:
    return set(struct.flatten(struct.names(obj)))
