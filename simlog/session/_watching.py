"""What a job hears from outside: the wall clock, and signals that ask it to stop."""

import contextlib
import functools
import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from simlog.scene import Writers

_STOPPING = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_SECONDS_BETWEEN_TALKS = 0.25
_MOST_STEPS_BETWEEN_TALKS = 4096  # It bounds the wait if steps suddenly get slower.


@contextlib.contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Within it, the signals that stop a job are only added to this list."""
    caught: list[int] = []
    process = os.getpid()

    def catch(before: Any, number: int, frame: object) -> None:
        if os.getpid() == process:
            caught.append(number)
        else:  # A forked worker, such as a data loader's, has inherited the handler.
            signal.signal(number, before)
            signal.raise_signal(number)

    with contextlib.ExitStack() as undo:
        for number in _STOPPING if threading.current_thread() is threading.main_thread() else ():
            before = signal.getsignal(number) or signal.SIG_DFL  # None if C has installed it
            undo.callback(signal.signal, number, before)
            signal.signal(number, functools.partial(catch, before))
        yield caught


class Watch:
    """For a job of one process, which looks at every step.

    Attributes:
        alerts: If it is not empty, `look` must be called after this step.
        next_step: It must be called after this step at the latest.
    """

    def __init__(self, caught: list[int]) -> None:
        self._caught = self.alerts = caught
        self.next_step = math.inf

    def look(self, step: int, deadline: float) -> tuple[float, int | None]:
        """The wall clock, and any signal to stop. `deadline` is when something is next due."""
        return time.monotonic(), self.stopping_signal()

    def stopping_signal(self) -> int | None:
        return self._caught[0] if self._caught else None

    def own_deadline(self, deadline: float) -> float:
        """The time on this process's clock from which `look` must be called."""
        return deadline


class RanksWatch(Watch):
    """Ranks agree at some steps alone, a few times a second, and go by the first one's clock."""

    def __init__(self, caught: list[int], writers: Writers) -> None:
        super().__init__(caught)
        self._writers = writers
        self.alerts, self.next_step = [], 0
        self._step, self._wall = -1, -math.inf  # of the last talk

    def look(self, step: int, deadline: float) -> tuple[float, int | None]:
        if step < self.next_step:
            return self._wall, None

        def decide(signals: list[int | None]) -> tuple[float, int | None, int]:
            wall, steps = time.monotonic(), step - self._step
            wait = min(_SECONDS_BETWEEN_TALKS, deadline - wall if deadline > wall else math.inf)
            fitting = math.ceil(wait * steps / max(wall - self._wall, 1e-9))
            ahead = max(min(fitting, 2 * steps, _MOST_STEPS_BETWEEN_TALKS), 1)
            return wall, _first(signals), step + ahead

        own = super().stopping_signal
        self._wall, number, self.next_step = self._writers.agree("simulate", own, decide)
        self._step = step
        return self._wall, number

    def stopping_signal(self) -> int | None:
        return self._writers.agree("simulate", super().stopping_signal, _first)

    def own_deadline(self, deadline: float) -> float:
        return math.inf


def _first(signals: list[int | None]) -> int | None:
    return next(filter(None, signals), None)
