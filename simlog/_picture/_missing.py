"""Missing cells travel through a picture as a mask. They have no value, and so are no fault."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Survey, slabs

_AT_ONCE = 1 << 22  # values


def present(values: NDArray[Any]) -> NDArray[Any]:
    """The values that are not missing, in one row."""
    return values.compressed() if isinstance(values, np.ma.MaskedArray) else values.ravel()


def faults(values: NDArray[Any]) -> NDArray[np.bool]:
    """Where a value is NaN or infinite."""
    return ~np.isfinite(np.ma.filled(values, 0))


def first_fault(survey: Survey, name: str, frame: int) -> tuple[tuple[int, ...], Any] | None:
    """The index and the value of a stored leaf's first fault, as `verify` names it."""
    leaf = survey.describe(name, frame)
    for picks in slabs(leaf.shape, _AT_ONCE):
        values = survey.read_region(leaf, frame, picks)
        if (bad := faults(values)).any():
            index = np.unravel_index(bad.argmax(), bad.shape)
            return tuple(pick[n] for pick, n in zip(picks, index, strict=True)), values[index]
    return None


def as_gaps(values: NDArray[Any]) -> NDArray[Any]:
    """Floats, with NaN for what is missing."""
    return np.ma.filled(values, np.nan)
