"""Runs structs of callables, logs their summaries and traces their time."""

from simlog.session._profiler import Cost, Profiler
from simlog.session._session import Session

__all__ = ["Cost", "Profiler", "Session"]
