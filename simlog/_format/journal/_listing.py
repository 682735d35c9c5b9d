"""The table of writes as arrays, for questions about all frames at once."""

import bisect
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Frames, View


class Listing:
    def __init__(self, table: NDArray[Any]) -> None:
        self._table = table = table[bisect.bisect_left(table["frame"], 0) :]
        frames = table["frame"].copy()
        is_newest = np.append(frames[1:] != frames[:-1], True)[: len(table)]
        self._stops = None if is_newest.all() else np.flatnonzero(is_newest) + 1
        self.newest = table if self._stops is None else table[is_newest]  # a row for each frame
        self.views: list[tuple[View, NDArray[np.int64]]] | None = None
        self.frames: NDArray[np.int64] = frames if self._stops is None else frames[is_newest]

    def sole_rows(self, frames: Frames) -> NDArray[Any] | None:
        if self._stops is not None or not len(self.frames):
            return None
        if frames is self.frames:
            return self._table
        frames, first = np.asarray(frames), self.frames[0]
        has_gaps = self.frames[-1] - first >= len(self.frames)
        positions = self.frames.searchsorted(frames) if has_gaps else frames - first
        positions = np.minimum(np.maximum(positions, 0), len(self.frames) - 1)
        return self._table.take(positions) if (self.frames[positions] == frames).all() else None

    @functools.cached_property
    def groups(self) -> list[NDArray[np.int64]]:
        """The frames that are made of the same structures."""
        structures = self._table["structure"]
        if self._stops is None and (structures == structures[:1]).all():
            return [self.frames] if len(structures) else []
        stops = range(1, len(structures) + 1) if self._stops is None else self._stops.tolist()
        groups: dict[bytes, list[int]] = {}
        for frame, start, stop in zip(self.frames.tolist(), [0, *stops], stops, strict=False):
            groups.setdefault(structures[start:stop].tobytes(), []).append(frame)
        return list(map(np.array, groups.values()))
