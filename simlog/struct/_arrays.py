"""The shapes and dtypes of a struct's leaves."""

import numbers
import sys
from typing import Any

import numpy as np

from simlog.struct._trace import Trace
from simlog.struct._walk import Walk


def is_static_shape(x: Any) -> bool:
    """Whether `x` is one shape. Use it as the `leaf_condition` for a struct of shapes.

    Args:
        x: Any value.

    Returns:
        True for a tuple of ints and None that is no namedtuple.

    Example:
        >>> is_static_shape((None, 3)), is_static_shape([4, 3])
        (True, False)
    """
    return (
        isinstance(x, tuple)
        and not hasattr(x, "_fields")
        and all(n is None or type(n) is int or isinstance(n, np.integer) for n in x)
    )


def staticshape(obj: Any) -> Any:
    """Each leaf's shape, as far as it is known without running a graph.

    Args:
        obj: A struct of arrays of any library. A leaf that has no shape counts as `()`.

    Returns:
        A copy of `obj` with a tuple for each leaf. A size, or a whole shape, that is unknown is
            None.

    Example:
        >>> staticshape({"u": np.zeros((4, 3)), "time": 0.0})
        {'u': (4, 3), 'time': ()}
    """
    return Walk().map(lambda leaf: _static_shape(leaf.value), Trace(obj), validate=False)


def shape(obj: Any) -> Any:
    """Each leaf's shape.

    Args:
        obj: A struct of arrays of any library. A leaf that has no shape counts as `()`.

    Returns:
        A copy of `obj` with a tuple for each leaf, or a tensor where a TensorFlow graph knows the
            shape only when it runs.

    Example:
        >>> shape([np.zeros((4, 3)), 0.0])
        [(4, 3), ()]
    """
    return Walk().map(lambda leaf: _shape(leaf.value), Trace(obj), validate=False)


def dtype(obj: Any) -> Any:
    """Each leaf's dtype.

    Args:
        obj: A struct of arrays of any library, and of numbers.

    Returns:
        A copy of `obj` with each array's own dtype, and NumPy's for any other leaf.

    Example:
        >>> dtype({"u": np.zeros(4, np.float32), "time": 0.0})
        {'u': dtype('float32'), 'time': dtype('float64')}
    """
    return Walk().map(lambda leaf: _dtype(leaf.value), Trace(obj), validate=False)


def _static_shape(value: Any) -> tuple[int | None, ...] | None:
    sizes = getattr(value, "shape", ())
    if getattr(sizes, "rank", 0) is None:  # TensorFlow
        return None
    sizes = getattr(sizes, "sizes", sizes)  # PhiFlow
    return tuple(int(size) if isinstance(size, numbers.Integral) else None for size in sizes)


def _shape(value: Any) -> Any:
    static = _static_shape(value)
    tensorflow = sys.modules.get("tensorflow")
    if (static is None or None in static) and tensorflow and tensorflow.is_tensor(value):
        return tensorflow.shape(value)
    return static


def _dtype(value: Any) -> Any:
    return value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype
