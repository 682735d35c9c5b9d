"""Values of several frames or scenes as one array, with none of them changed."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.errors import InputError


def join(values: list[Any], what: str) -> NDArray[Any]:
    """Stack values in their common dtype, or as objects where that would change one."""
    arrays = [np.asarray(value) for value in values]
    for array in arrays:
        if array.shape != arrays[0].shape:
            raise InputError(
                f"Cannot stack {what}: it has shapes {arrays[0].shape} and {array.shape}."
            )
    families = {"n" if one.dtype.kind in "biufc" else one.dtype.kind for one in arrays}
    if len(families) == 1 and not any(type(value) is bytes for value in values):
        dtype = exact_dtype(arrays)
        if dtype.kind != "O":
            return np.stack(arrays, dtype=dtype)
        if families != {"n"}:  # NumPy widens text, and finds a unit for dates.
            return np.stack(arrays)
    objects = np.empty((len(values), *arrays[0].shape), object)
    for position, value in enumerate(values):
        objects[position] = value
    return objects


def join_across(stacks: Iterator[NDArray[Any]], count: int, what: str) -> NDArray[Any]:
    """`join` along a new second axis, for `count` stacks that are made one at a time."""
    stack = next(stacks)
    joined = np.empty((len(stack), count, *stack.shape[1:]), stack.dtype)
    joined[:, 0] = stack
    for position, stack in enumerate(stacks, 1):
        if (stack.dtype, stack.shape) != (joined.dtype, joined[:, 0].shape):
            values = [*joined.swapaxes(0, 1)[:position], stack, *stacks]
            return np.ascontiguousarray(join(values, what).swapaxes(0, 1))
        joined[:, position] = stack
    return joined


def exact_dtype(arrays: Sequence[NDArray[Any]]) -> np.dtype[Any]:
    """The common dtype of some arrays, or `object` where that would change a value."""
    dtypes = {array.dtype for array in arrays}
    if len(dtypes) == 1:
        return dtypes.pop()
    if not all(dtype.kind in "biufc" for dtype in dtypes):
        return np.dtype(object)
    common = np.result_type(*dtypes)
    for array in arrays if common.kind in "fc" else ():
        if array.dtype.kind in "iu" and array.itemsize == 8:
            large = array[np.abs(array.astype(np.float64)) >= 2.0**53]
            if large.astype(common).tolist() != large.tolist():
                return np.dtype(object)
    return common
