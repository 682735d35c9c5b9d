"""What a run's times count, in CF's terms: "s", or "hours since 2020-01-01" in some calendar."""

import contextlib
import datetime
import math
import re
from dataclasses import dataclass
from typing import Any

from simlog._model._units._conversion import Conversion, unit_conversion
from simlog.errors import InputError, InputTypeError, MissingExtraError, import_extra

_SINCE = re.compile(r"\s+since(?:\s+|$)", re.IGNORECASE)
_SECOND = datetime.timedelta(seconds=1)
_WEEK = 7 * 86400  # in seconds
# Their days are the Earth's, so that a date in one is a date in the others.
_REAL_CALENDARS = ("standard", "proleptic_gregorian", "julian")


@dataclass(frozen=True)
class TimeUnits:
    """Any text can be held. It is parsed when a time is converted, or shown as a date."""

    text: str
    calendar: str = "standard"  # as CF names it

    def __str__(self) -> str:
        if self.calendar == "standard":
            return self.text
        return f"{self.text} ({self.calendar} calendar)"

    @property
    def has_dates(self) -> bool:
        return _SINCE.search(self.text) is not None

    @property
    def step(self) -> str:
        """The unit of a difference of times: "hours" for "hours since 2020-01-01"."""
        return _SINCE.split(self.text)[0].strip()

    def is_same(self, other: "TimeUnits") -> bool:
        try:
            return self.conversion_to(other).is_identity
        except InputError:
            return False

    def conversion_to(self, target: "TimeUnits", what: str = "times") -> Conversion:
        """Raises InputError or MissingExtraError, which name both units."""
        if self == target:
            return Conversion()
        if not (self.has_dates or target.has_dates):
            return unit_conversion(self.text, target.text, what)
        failure = f"Cannot convert {what} from {str(self)!r} to {str(target)!r}."
        if self.has_dates != target.has_dates:
            raise InputError(f"{failure} Only one of them says at which date it starts.")
        try:
            scale = self.seconds_per_step() / target.seconds_per_step()
            return Conversion.rounded(scale, target.time_of(self._start()))
        except (InputError, MissingExtraError) as error:
            raise type(error)(f"{failure} {error}") from error

    def seconds_per_step(self) -> float:
        if not self.has_dates:
            return unit_conversion(self.step, "s", "times").scale
        start = self._start()
        with contextlib.suppress(ValueError):  # cftime knows neither weeks nor nanoseconds.
            return (_cftime().num2date(1, self.text, self.calendar) - start) / _SECOND
        seconds = unit_conversion(self.step, "s", "times").scale
        if seconds > _WEEK:
            raise InputError(f"In the {self.calendar} calendar, {self.step} differ in length.")
        return seconds

    def time_of(self, date: Any) -> float:
        """The time at a `datetime` or at one of cftime's dates. Without a time zone, it is UTC."""
        start = self._start()
        if isinstance(date, datetime.datetime):
            if date.tzinfo is not None:
                date = date.astimezone(datetime.UTC)
            fields = (*date.timetuple()[:6], date.microsecond)
            calendar = start.calendar
            try:
                date = _cftime().datetime(
                    *fields,
                    calendar="proleptic_gregorian" if calendar in _REAL_CALENDARS else calendar,
                )
            except ValueError:
                raise InputError(f"The {calendar} calendar has no date {date}.") from None
        if date.calendar != start.calendar:
            if date.calendar not in _REAL_CALENDARS or start.calendar not in _REAL_CALENDARS:
                raise InputError(
                    f"A date of the {date.calendar} calendar has no place in the {start.calendar} "
                    "calendar."
                )
            date = date.change_calendar(start.calendar, start.has_year_zero)
        return (date - start) / _SECOND / self.seconds_per_step()

    def date_of(self, time: float) -> Any:
        """One of cftime's dates, to the microsecond."""
        seconds = time * self.seconds_per_step()
        # An hour is no exact share of a day.
        if math.isclose(seconds, round(seconds), rel_tol=1e-14):
            seconds = round(seconds)
        return self._start() + datetime.timedelta(seconds=seconds)

    def show(self, time: float) -> str:
        """A time for people: "2020-01-02 12:00:00", or "0.25 s"."""
        if self.has_dates:
            # The number with its units is as true, where no date can be worked out.
            with contextlib.suppress(ValueError, OverflowError, MissingExtraError):
                return str(self.date_of(time))
        return f"{time:.12g} {self.text}"

    def _start(self) -> Any:
        start = _SINCE.split(self.text, maxsplit=1)[1]
        try:
            return _cftime().num2date(0, f"days since {start}", self.calendar)
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise InputError(
                f"{str(self)!r} does not start at a date such as 2020-01-01 12:00:00 in one of "
                f"CF's calendars: {error}."
            ) from error


def _cftime() -> Any:
    return import_extra("cftime", "units")


def checked_time_units(text: Any, calendar: Any) -> TimeUnits | None:
    """From a user's arguments. A unit that no library knows, such as a code's own, is allowed."""
    for name, value in (("time_units", text), ("calendar", calendar)):
        if not isinstance(value, str | None):
            raise InputTypeError(f"{name} must be text, not {value!r}.")
    units = None if text is None else TimeUnits(text, calendar or "standard")
    if calendar is not None and not (units and units.has_dates):
        raise InputError("calendar needs time_units with a date, such as 'days since 2000-01-01'.")
    if units and not units.step:
        raise InputError(
            f"time_units must be such as 's' or 'hours since 2020-01-01', not {text!r}."
        )
    if units and units.has_dates:
        # Without the extra, the date is checked when it is first used.
        with contextlib.suppress(MissingExtraError):
            units._start()
    return units
