"""Numbers and times as text, with enough digits to tell neighbours apart."""

import datetime
import math
from collections.abc import Iterator
from typing import Any

from simlog._model import Interval, TimeUnits
from simlog.errors import SimlogError

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_MONTH = 30.5 * _DAY
_SECONDS = [
    *(1, 2, 5, 15, 30),
    *(count * _MINUTE for count in (1, 2, 5, 15, 30)),
    *(count * _HOUR for count in (1, 2, 3, 6, 12)),
    *(count * _DAY for count in (1, 2, 5, 10)),
]
_MONTHS = [1, 2, 3, 6, *(12 * count * 10**power for power in range(5) for count in (1, 2, 5))]


def number_text(value: float, step: float, least: int = 4) -> str:
    """A number with `least` digits, or with enough to tell it from one that is `step` away."""
    digits = least
    if value and math.isfinite(value) and 0 < step < math.inf:
        needed = math.floor(math.log10(abs(value))) - math.floor(math.log10(step)) + 2
        digits = min(max(needed, least), 17)
    return f"{value:.{digits}g}".replace("nan", "NaN")


def time_text(time: float, units: TimeUnits | None, step: float = 0) -> str:
    """Such as "2020-01-02 12:00:00", "0.25 s" or "0.25". The next time is `step` away."""
    if units and units.has_dates:
        return units.show(time)
    number = number_text(time, step, 7)
    return f"{number} {units.text}" if units else number


def date_ticks(
    units: TimeUnits, window: Interval, count: int
) -> tuple[list[tuple[float, str]], str]:
    """Up to `count` round dates with short labels, and the start that those leave out.

    There are none if the times are no dates, or span too few seconds.
    """
    try:
        first, last = map(units.date_of, window)
        rough = (last - first).total_seconds() / count
        if rough < 0.5:
            return [], ""
        dates = [one for one in _round_dates(first, last, rough) if first <= one]
        ticks = [(units.time_of(one), _label(one, rough)) for one in dates]
    except (SimlogError, ValueError, OverflowError):
        return [], ""
    if not dates or rough > _SECONDS[-1]:
        return ticks, ""
    return ticks, f"from {dates[0].strftime('%Y-%m-%d')}"


def _round_dates(first: Any, last: Any, rough: float) -> Iterator[Any]:
    """Those at least `rough` seconds apart, from before `first`, in its own calendar."""
    date = first.replace(hour=0, minute=0, second=0, microsecond=0)
    if rough <= _SECONDS[-1]:
        step = datetime.timedelta(seconds=next(one for one in _SECONDS if one >= rough))
        date += (first - date) // step * step
        while date <= last:
            yield date
            date += step
        return
    months = next((one for one in _MONTHS if one * _MONTH >= rough), _MONTHS[-1])
    start, end = (12 * one.year + one.month - 1 for one in (first, last))
    for month in range(-(-start // months) * months, end + 1, months):
        yield date.replace(year=month // 12, month=month % 12 + 1, day=1)


def _label(date: Any, rough: float) -> str:
    if rough > _SECONDS[-1]:
        return str(date.strftime("%Y" if rough > 6 * _MONTH else "%Y-%m"))
    if not (date.hour or date.minute or date.second):
        return str(date.strftime("%m-%d"))
    return str(date.strftime("%H:%M" if rough > 30 else "%H:%M:%S"))
