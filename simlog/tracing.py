"""Named regions of time, reported to the profilers that are active in this thread."""

import threading
import time
from collections.abc import Callable
from typing import Self

__all__ = ["span"]

# Receives a region's name, its category, and its start and end from `time.perf_counter_ns`.
Sink = Callable[[str, str, int, int], None]


class _Active(threading.local):
    sinks: tuple[Sink, ...] = ()


active = _Active()


class span:
    """A context manager that names a region of time, for the profilers open in this thread.

    With no profiler open, it only reads the clock.

    Args:
        name: The region's name in the trace.
        category: The group that it is listed under.

    Example:
        >>> with simlog.Session(None).profiler() as profiler:
        ...     with simlog.span("pressure solve"):
        ...         pressure = np.linalg.solve(np.eye(8), np.ones(8))
        >>> profiler.costs()[0].name
        'pressure solve'
    """

    __slots__ = ("_category", "_name", "_start")

    def __init__(self, name: str, *, category: str = "span") -> None:
        self._name = name
        self._category = category

    def __enter__(self) -> Self:
        self._start = time.perf_counter_ns()
        return self

    def __exit__(self, *exception: object) -> None:
        for sink in active.sinks:
            sink(self._name, self._category, self._start, time.perf_counter_ns())
