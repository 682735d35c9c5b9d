"""Streams of what a scene holds besides the leaves of its frames."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from simlog._frames import time_units_of
from simlog.data._columns import BatchRequest, Column
from simlog.data._streams import DataStream, checked_name
from simlog.data._windows import NeededNames, Window
from simlog.errors import MissingDataError


def _numbers(rows: Sequence[Sequence[Any]], dtype: type) -> Column:
    if len({len(row) for row in rows}) == 1:
        return Column(np.array(rows, dtype))
    return Column([np.array(row, dtype) for row in rows])


class FrameStream(DataStream):
    """Each frame's number, as int64."""

    def _compute(self, request: BatchRequest) -> Column:
        return _numbers([window.frames for window in request.windows], np.int64)

    def __repr__(self) -> str:
        return "FrameStream()"


class TimeStream(DataStream):
    """Each frame's time, as float64 in the time units of the dataset's first scene.

    Reading a frame without one raises `MissingDataError`.
    """

    def _compute(self, request: BatchRequest) -> Column:
        return _numbers([self._times(request, window) for window in request.windows], np.float64)

    def _times(self, request: BatchRequest, window: Window) -> list[float]:
        source = request.index.source(window.scene)
        found, own = source.times(window.frames), time_units_of(source)
        if own and (common := request.index.time_units):
            found = own.conversion_to(common, f"the times of {source.path}")(found)
        times: list[float] = found.tolist()
        for frame, time in zip(window.frames, times, strict=True):
            if math.isnan(time):
                raise MissingDataError(
                    f"{source.path} has no time at frame {frame}. Pass time= to scene.write, or "
                    "use FrameStream() times the time step."
                )
        return times

    def __repr__(self) -> str:
        return "TimeStream()"


class SceneIndexStream(DataStream):
    """The position in the dataset of each example's scene. It has no axis for frames."""

    def _compute(self, request: BatchRequest) -> Column:
        return Column(np.array([[window.scene] for window in request.windows], np.int64), False)

    def __repr__(self) -> str:
        return "SceneIndexStream()"


class PropertyStream(DataStream):
    """A property of each example's scene. It has no axis for frames.

    Args:
        name: The property's name. `"solver.dt"` reaches into a dict.

    Attributes:
        name: As given.
    """

    def __init__(self, name: str) -> None:
        self.name = checked_name(name, self)
        self._needs = NeededNames(properties=(name,))

    def _compute(self, request: BatchRequest) -> Column:
        values = request.index.properties[self.name]
        rows = [values[window.scene][None].copy() for window in request.windows]
        alike = len({(row.shape, row.dtype) for row in rows}) == 1
        return Column(np.stack(rows) if alike else rows, False)

    def __repr__(self) -> str:
        return f"PropertyStream({self.name!r})"


class StaticStream(DataStream):
    """A leaf from `write_static`, read once for each example. It has no axis for frames.

    Args:
        name: The leaf's name.

    Attributes:
        name: As given.
    """

    def __init__(self, name: str) -> None:
        self.name = checked_name(name, self)
        self._needs = NeededNames(static=(name,))

    def _compute(self, request: BatchRequest) -> Column:
        return request.static(self.name)

    def __repr__(self) -> str:
        return f"StaticStream({self.name!r})"
