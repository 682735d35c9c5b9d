"""When something is due: by steps, by simulated time or by the wall clock."""

import math
import numbers
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from simlog._model import whole_number
from simlog.errors import InputError, InputTypeError

MOST_SHORTFALL = 0.1  # of a step, by which a time may fall short of a mark and still be on it
_STEP_PRECISION = 2.0**-24  # The size of a step may have passed through float32.


@dataclass(frozen=True)
class Every:
    """A schedule for `Session.record` and `Session.simulate`. Give exactly one of the three.

    Args:
        steps: It is due at each multiple of this many steps.
        time: It is due at the first step at or after each multiple of this simulated time, up to
            rounding, so it never drifts. A step that passes several multiples counts once.
        seconds: It is due when the wall clock has gone on this far since it last was.

    Example:
        >>> simlog.Every(time=0.5)
        Every(steps=None, time=0.5, seconds=None)
    """

    steps: int | None = None
    _: KW_ONLY
    time: float | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if len(given) != 1:
            raise InputError(f"Every takes exactly one of steps, time and seconds, not {given}.")
        ((name, value),) = given.items()
        checked = whole_number(name, value, 1) if name == "steps" else _interval(name, value)
        object.__setattr__(self, name, checked)


def _interval(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise InputTypeError(f"Every's {name} must be a bare number, not {value!r}.")
    if not 0 < float(value) < math.inf:
        raise InputError(f"Every's {name} must be above 0 and finite, not {value}.")
    return float(str(value)) if hasattr(value, "dtype") else float(value)  # float32(0.1) means 0.1


def schedule_of(name: str, value: Any) -> Every:
    if isinstance(value, Every):
        return value
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise InputTypeError(
            f"{name} must be a number of steps or an Every, such as simlog.Every(time=0.1), "
            f"not {value!r}."
        )
    return Every(whole_number(name, value, 1))


class Now(NamedTuple):
    """Where a job stands after a step."""

    step: int
    time: float
    reached: float  # `time`, and what rounding may have taken from it
    wall: float  # in seconds, as far as all ranks know


def reached_by(time: float, step: int, step_size: float, precision: float) -> float:
    """A sum of `step` terms may fall short by that many roundings, each of `precision`."""
    rounding = precision * abs(time)
    summed = step * max(rounding, _STEP_PRECISION * step_size)
    return time + max(min(summed, MOST_SHORTFALL * step_size), 2 * rounding)


class Alarm:
    """When a schedule is next due. It follows from where the job stands, so no restart saves it.

    A script may therefore change its schedules between two starts.

    Attributes:
        step, time, wall: One of them is finite.
    """

    def __init__(self, every: Every, now: Now) -> None:
        self._every = every
        self.step = self.time = self.wall = math.inf
        self._mark = 0  # `time` is this multiple of the interval
        self._set(now)

    def rings(self, now: Now) -> bool:
        """Whether it is due now. It is then set for the next time."""
        interval = self._every.time
        is_due = now.reached / interval >= self._mark if interval else False
        if is_due or now.step >= self.step or now.wall >= self.wall:
            self._set(now)
            return True
        return False

    def is_on_mark(self, now: Now) -> bool:
        """Whether it would have been due just now."""
        if self._every.steps:
            return now.step % self._every.steps == 0
        interval = self._every.time
        return not interval or now.time - (self._mark - 1) * interval <= now.reached - now.time

    def _set(self, now: Now) -> None:
        every = self._every
        if every.steps:
            self.step = (now.step // every.steps + 1) * every.steps
        elif every.time:
            self._mark = math.floor(now.reached / every.time) + 1
            self.time = self._mark * every.time
        elif every.seconds:
            self.wall = now.wall + every.seconds
