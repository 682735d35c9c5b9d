"""Values of several frames or scenes as one array, with none of them changed."""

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
        same = all(one.dtype == arrays[0].dtype for one in arrays)
        stacked = np.stack(arrays, dtype=arrays[0].dtype if same else None)
        inexact = (
            stacked[n].tolist() != one.tolist()
            for n, one in enumerate(arrays)
            if one.dtype.kind in "iu" and one.dtype != stacked.dtype
        )
        if not any(inexact):
            return stacked
    objects = np.empty((len(values), *arrays[0].shape), object)
    for position, value in enumerate(values):
        objects[position] = value
    return objects
