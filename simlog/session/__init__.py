"""Runs a job with its outputs and restarts, or structs of callables, and traces their time."""

from simlog.session._feeding import feed_pairs as feed_pairs
from simlog.session._feeding import keyword_arguments as keyword_arguments
from simlog.session._fetching import Fetches as Fetches
from simlog.session._fetching import call as call
from simlog.session._logging import Entry as Entry
from simlog.session._profiler import Cost, Profiler
from simlog.session._profiler import report as report
from simlog.session._schedules import Every
from simlog.session._session import Session
from simlog.session._timeline import Region as Region

# The names that are imported `as` themselves are for `simlog.tf`, and are not public.
__all__ = ["Cost", "Every", "Profiler", "Session"]
