"""The times that frames are given, as the floats that are stored."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import is_numeric, ordinary
from simlog.arrays import adapter_of, to_numpy, units_of, without_unit
from simlog.errors import InputError, InputTypeError, warn

_SECONDS = ("s", "second", "seconds", "", "dimensionless")


def _bare(time: Any) -> Any:
    """A scene's times have no unit, so those that bring one are all turned into seconds."""
    if isinstance(attrs := getattr(time, "attrs", None), dict) and hasattr(time, "dims"):  # xarray
        time = time.data
        if attrs.get("units", "s") not in _SECONDS and units_of(time) is None:
            warn(
                f"A time in {attrs['units']!r} is stored without that unit, since a scene's times "
                "have none. Pass its bare values, and put the coordinate in the state."
            )
    if isinstance(time, np.ndarray) and np.any(getattr(time, "mask", False)):
        raise InputError("A time is masked, so it has no value. Pass None for a frame without one.")
    units = units_of(time)
    if units is None:
        return time
    if units in _SECONDS:
        return without_unit(time)
    converted = adapter_of(time).in_seconds(time)
    if converted is None:
        raise InputError(
            f"time has the unit {units!r}, which cannot be turned into seconds. Pass its bare "
            "number, and put the quantity in the state, where it keeps its unit."
        )
    warn(
        f"A time in {units!r} is stored in seconds, since a scene's times have no unit. Convert "
        "it yourself, or pass its bare number and put the quantity in the state."
    )
    return converted


def seconds(time: Any) -> float:
    if type(time) is not float:
        time = _bare(time)
        array = to_numpy(time)
        time = array.item() if array.size == 1 and array.dtype.kind not in "bmM" else time
        if not isinstance(time, int | float | np.floating) or isinstance(time, bool):
            raise InputTypeError(f"time must be a number, not {time!r}.")
        if isinstance(time, int) and (abs(time) > 2**1023 or float(time) != time):
            raise InputError(f"time is stored as a float, which cannot hold {time} exactly.")
    if not math.isfinite(time):
        raise InputError(f"time must be finite, not {time}.")
    return float(time)


def many_seconds(times: Any) -> NDArray[np.float64] | None:
    """`seconds` of each, in an array of our own. NaN stands for a None among them."""
    if times is None:
        return None
    times = _bare(times)
    if hasattr(times, "__array__"):
        array = to_numpy(times)
    elif isinstance(times, Iterable) and not isinstance(times, str | bytes):
        listed = list(times)
        types = set(map(type, listed))
        # In any other list NumPy could round a large integer, or take True for 1.
        is_plain = types == {float} or (types == {int} and max(map(abs, listed)) < 2**63)
        array = np.array(listed) if is_plain else np.fromiter(listed, object, len(listed))
    else:
        raise InputTypeError(f"times must hold one number for each frame, not {times!r}.")
    if array.ndim != 1:
        raise InputError(f"times must hold one number for each frame, not the shape {array.shape}.")
    if not is_numeric(array.dtype) or ordinary(array.dtype).kind in "bc":
        return np.array([math.nan if one is None else seconds(one) for one in array], np.float64)
    with np.errstate(over="ignore"):  # It is found below.
        floats = array.astype(np.float64)
    doubtful = np.abs(floats) >= 2.0**53 if array.dtype.kind in "iu" else ~np.isfinite(floats)
    for time in array[doubtful]:
        seconds(time)
    return floats
