"""The shapes and dtypes of a struct's leaves."""

import numbers
import sys
from typing import Any

import numpy as np

from simlog.struct._trace import Trace
from simlog.struct._walk import Walk


def is_static_shape(x: Any) -> bool:
    """Whether `x` is one shape, a tuple of ints and None. Use it as a `leaf_condition`."""
    return (
        isinstance(x, tuple)
        and not hasattr(x, "_fields")
        and all(n is None or type(n) is int or isinstance(n, np.integer) for n in x)
    )


def staticshape(obj: Any) -> Any:
    """Each leaf's shape as a tuple, with None for a size, or a whole shape, that is unknown."""
    return Walk().map(lambda leaf: _static_shape(leaf.value), Trace(obj), validate=False)


def shape(obj: Any) -> Any:
    """Each leaf's shape as a tuple; a tensor where a TensorFlow graph only knows it when run."""
    return Walk().map(lambda leaf: _shape(leaf.value), Trace(obj), validate=False)


def dtype(obj: Any) -> Any:
    """Each array's own dtype, and NumPy's for any other leaf."""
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
