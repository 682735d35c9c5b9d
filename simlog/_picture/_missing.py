"""Missing cells travel through a picture as a mask. They have no value, and so are no fault."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def present(values: NDArray[Any]) -> NDArray[Any]:
    """The values that are not missing, in one row."""
    return values.compressed() if isinstance(values, np.ma.MaskedArray) else values.ravel()


def faults(values: NDArray[Any]) -> NDArray[np.bool]:
    """Where a value is NaN or infinite."""
    return ~np.isfinite(np.ma.filled(values, 0))


def as_gaps(values: NDArray[Any]) -> NDArray[Any]:
    """Floats, with NaN for what is missing."""
    return np.ma.filled(values, np.nan)
