"""Noticing a time that does not rise, which most often means a frame repeated at a restart."""

import math

import numpy as np
from numpy.typing import NDArray

from simlog._format.journal import Store
from simlog.errors import warn


class TimeCheck:
    def __init__(self, is_watching: bool) -> None:
        self._is_watching = is_watching
        self.forget()

    def forget(self) -> None:
        # A time above this needs no check. NaN until the scene has been looked at.
        self.latest = math.nan if self._is_watching else -math.inf

    def note(self, time: float) -> None:
        """Of a frame that has been appended."""
        if self._is_watching:
            self.latest = time

    def learn(self, store: Store) -> None:
        with store.lock:
            rows = store.catalog.rows
            last = rows.at(rows.last_frame())
        self.note(last[-1].time if last and not math.isnan(last[-1].time) else -math.inf)

    def check(self, path: str, times: NDArray[np.float64] | list[float]) -> None:
        """Of frames that are about to be appended."""
        times = np.append(self.latest, times)
        for at in np.flatnonzero(times[1:] <= times[:-1])[: self._is_watching]:
            self._is_watching, self.latest = False, -math.inf
            warn(
                f"The time {times[at + 1]:.15g} is appended to {path} after the time "
                f"{times[at]:.15g}. If the run has been restarted, `resume` or `rewind` withdraws "
                "the frames that it repeats. This is said once."
            )
