"""Which frame of each view is the latest at a time. It can grow with a run that is recorded."""

import array
import bisect

import numpy as np
from numpy.typing import NDArray

from simlog._model import Source, View

Latest = list[tuple[float, int, View]]  # each with its time and its frame


class _TimedFrames:
    """Those of one view that have a time, ascending."""

    def __init__(self) -> None:
        self.frames, self.times = array.array("q"), array.array("d")
        self._do_times_rise = True

    def extend(self, frames: NDArray[np.int64], times: NDArray[np.float64]) -> None:
        is_timed = ~np.isnan(times)
        frames, times = frames[is_timed], times[is_timed]
        self._do_times_rise &= bool((np.diff(np.append(self.times[-1:], times)) >= 0).all())
        self.frames.frombytes(frames.astype(np.int64).tobytes())
        self.times.frombytes(times.astype(np.float64).tobytes())

    def position_at(self, time: float) -> int:
        """Of the latest by then, and of equals the last. -1 if there is none."""
        if self._do_times_rise:
            return bisect.bisect_right(self.times, time) - 1
        times = np.array(self.times)
        if not len(reached := times[times <= time]):
            return -1
        return int(np.flatnonzero(times == reached.max())[-1])


class Timeline:
    def __init__(self) -> None:
        self._views: dict[View, _TimedFrames] = {}
        self.stop = 0  # It has the frames below this number.

    def add(self, view: View, frames: NDArray[np.int64], times: NDArray[np.float64]) -> None:
        """The frames ascend, and are above the others of their view."""
        self._views.setdefault(view, _TimedFrames()).extend(frames, times)
        self.stop = max(self.stop, int(frames[-1]) + 1)

    def drop_from(self, frame: int) -> None:
        for own in self._views.values() if frame < self.stop else ():
            kept = bisect.bisect_left(own.frames, frame)
            del own.frames[kept:], own.times[kept:]
        self.stop = min(self.stop, frame)

    def latest(self, time: float) -> Latest:
        """Of each view, the frame with the latest time up to this one. Of equals, the highest."""
        found = []
        for view, own in self._views.items():
            if (position := own.position_at(time)) >= 0:
                found.append((own.times[position], own.frames[position], view))
        return found


def timeline_of(source: Source) -> Timeline:
    timeline, frames, times = Timeline(), source.frames(), source.times()
    for view, having in source.views():
        if len(having):
            timeline.add(view, having, times[np.searchsorted(frames, having)])
    return timeline
