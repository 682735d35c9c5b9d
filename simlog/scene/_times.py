"""The times that frames are given, as floats in the scene's time units."""

import datetime
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Conversion, Source, TimeUnits, frame_number, is_numeric, ordinary
from simlog.arrays import adapter_of, to_numpy, units_of, without_unit
from simlog.errors import InputError, InputTypeError

_SECONDS = TimeUnits("s")
_UNIX_TIME = "seconds since 1970-01-01"
_ONE_SECOND = np.timedelta64(1, "s")
_NO_UNIT = ("", "1", "dimensionless")


class Clock:
    """Converts the times of one call into the time units of a scene.

    A scene that has none takes them from the first time that brings some, when `save` is called.
    """

    def __init__(self, opened: Callable[[], Source], settled: Callable[[], Any]) -> None:
        """Both give the scene's store. The second waits for the writes in its queue."""
        self._opened, self._settled = opened, settled
        self._adopted: TimeUnits | None = None

    def time(self, given: Any) -> float | None:
        if given is None:
            return None
        return _checked_number(given if type(given) is float else self._without_units(given))

    def times(self, given: Any) -> NDArray[np.float64] | None:
        """`time` of each, in an array of our own. NaN stands for a None among them."""
        if given is None:
            return None
        array = _as_array(self._without_units(given))
        if not is_numeric(array.dtype) or ordinary(array.dtype).kind in "bc":
            return np.array([self.time(one) for one in array], np.float64)
        with np.errstate(over="ignore"):  # It is found below.
            floats = array.astype(np.float64)
        doubtful = np.abs(floats) >= 2.0**53 if array.dtype.kind in "iu" else ~np.isfinite(floats)
        for time in array[doubtful]:
            _checked_number(time)
        return floats

    def save(self) -> None:
        if self._adopted is not None:
            self._settled().set_time_units(self._adopted)

    def _stored_units(self) -> TimeUnits | None:
        """Without waiting for queued writes."""
        return self._opened().time_units()

    def _without_units(self, given: Any) -> Any:
        if hasattr(given, "dims") and isinstance(getattr(given, "attrs", None), dict):  # xarray
            return self._from_xarray(given)
        if isinstance(given, np.ndarray) and np.any(getattr(given, "mask", False)):
            raise InputError("A time is masked, so it has no value. Pass None for no time.")
        if units_of(given) is not None:
            return self._from_quantity(given)
        if isinstance(given, np.ndarray) and given.shape == () and given.dtype.kind in "mMO":
            given = given[()]
        cls = type(given)  # A PhiFlow tensor claims to have every attribute.
        if hasattr(cls, "nanosecond") or hasattr(cls, "nanoseconds"):  # pandas
            given = given.to_numpy()
        if isinstance(given, np.datetime64 | np.timedelta64):
            return self._from_numpy(given)
        if isinstance(given, datetime.timedelta):
            return self._from_duration(given.total_seconds(), 1.0, "timedelta")
        if hasattr(cls, "toordinal"):  # Python's dates, and cftime's
            return self._from_date(given)
        return given

    def _from_numpy(self, given: np.datetime64 | np.timedelta64) -> Any:
        if np.isnat(given):
            raise InputError("A time is NaT, so it has no value. Pass None for no time.")
        if isinstance(given, np.timedelta64):
            if np.datetime_data(given.dtype)[0] in ("Y", "M", "generic"):
                raise InputError(f"The time {given!r} has no fixed length.")
            return self._from_duration(given / _ONE_SECOND, 1.0, "timedelta")
        date = given.astype("datetime64[us]")
        if not isinstance(date.item(), datetime.datetime):
            raise InputError(f"The date {given} lies outside the years 1 to 9999. Use cftime's.")
        time, rest = self._from_date(date.item()), (given - date) / _ONE_SECOND
        return time + self._from_duration(rest, 1.0, "timedelta") if rest else time

    def _from_xarray(self, given: Any) -> Any:
        data, text = given.data, str(given.attrs.get("units", ""))
        if text in _NO_UNIT or units_of(data) is not None or not is_numeric(data.dtype):
            return self._without_units(data)
        source = TimeUnits(text, given.attrs.get("calendar", "standard"))
        target = self._units(source if source.has_dates else _SECONDS, text)
        if not source.has_dates:
            source, target = TimeUnits(text), TimeUnits(target.step)
        try:
            return _converted(data, source.conversion_to(target, "a time"))
        except InputError as error:
            remedy = f"Pass its bare number, or make the scene with time_units={text!r}."
            raise InputError(f"{error} {remedy}") from None

    def _from_quantity(self, given: Any) -> Any:
        text, numbers = units_of(given) or "", without_unit(given)
        if text in _NO_UNIT:
            return numbers
        stored = self._stored_units()
        if stored is not None and stored.step == text:
            return numbers
        # Its own library knows best, since the unit may be one that the user has defined.
        seconds_per_unit = adapter_of(given).seconds_per_unit(given)
        if seconds_per_unit is None:
            raise InputError(
                f"A time in {text!r} cannot be converted to {str(stored or _SECONDS)!r}, since "
                "that is not a unit of time. Pass its bare number."
            )
        return self._from_duration(numbers, seconds_per_unit, text)

    def _from_duration(self, numbers: Any, seconds_per_unit: float, text: str) -> Any:
        target = self._units(_SECONDS, text)
        return _converted(numbers, Conversion.rounded(seconds_per_unit / target.seconds_per_step()))

    def _from_date(self, date: Any) -> float:
        if type(date) is datetime.date:
            date = datetime.datetime.combine(date, datetime.time())
        unix_time = TimeUnits(_UNIX_TIME, getattr(date, "calendar", "standard"))
        target = self._units(unix_time, _UNIX_TIME)
        if not target.has_dates:
            raise InputError(
                f"The date {date} cannot be converted to {target.text!r}, the time units of "
                f"{self._opened().path}. Dates need units such as 'hours since 2020-01-01'."
            )
        return target.time_of(date)

    def _units(self, default: TimeUnits, given: str) -> TimeUnits:
        """The scene's, or else `default`, which it adopts. `given` are those of the new time."""
        if (units := self._adopted or self._stored_units()) is not None:
            return units
        store = self._settled()
        if (units := store.time_units()) is not None:  # Another rank has set them meanwhile.
            return units
        # Bare numbers beside times in seconds are seconds. Beside any others, nothing tells.
        if given not in ("s", "second", "seconds") and np.any(np.abs(store.times()) > 0):
            raise InputError(
                f"A time in {given!r} cannot be put beside the times of {store.path}, which have "
                "no units. Say what they count, as in Scene.open(path, time_units='s')."
            )
        self._adopted = default
        return default


def time_to_read(source: Source, frame: Any, time: Any) -> float:
    """The `time` of a call to `read`, in the run's units."""
    if frame_number(frame) != 0:
        raise InputError("read takes a frame or a time, not both.")
    return _checked_number(Clock(lambda: source, lambda: source).time(time))


def _converted(numbers: Any, conversion: Conversion) -> Any:
    array = to_numpy(numbers)
    return numbers if conversion.is_identity else conversion(array.astype(np.float64))


def _checked_number(time: Any) -> float:
    if type(time) is not float:
        array = to_numpy(time)
        time = array.item() if array.size == 1 and array.dtype.kind not in "bmM" else time
        if not isinstance(time, int | float | np.floating) or isinstance(time, bool):
            raise InputTypeError(f"time must be a number, a quantity or a date, not {time!r}.")
        if isinstance(time, int) and (abs(time) > 2**1023 or float(time) != time):
            raise InputError(f"time is stored as a float, which cannot hold {time} exactly.")
    if not math.isfinite(time):
        raise InputError(f"time must be finite, not {time}.")
    return float(time)


def _as_array(times: Any) -> NDArray[Any]:
    if hasattr(type(getattr(times, "dtype", None)), "tz"):  # pandas would give objects
        times = list(times)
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
    return array
