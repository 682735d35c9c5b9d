"""The table of writes as arrays, for questions about all frames at once."""

import bisect
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._format.journal._pages import (
    COUNT,
    FRAME,
    ROW_FIELDS,
    STEP,
    STRUCTURE,
    Fields,
    rows_at,
)
from simlog._format.journal._rows import Rows, as_table
from simlog._model import Frames, View

Numbers = NDArray[np.int64]


class Listing:
    """Of the rows as they were when it was made."""

    def __init__(self, table: NDArray[Any]) -> None:
        self._table = table = table[bisect.bisect_left(table["frame"], 0) :]
        frames = table["frame"].copy()
        is_older = frames[:-1] == frames[1:]
        self._stops = np.flatnonzero(np.append(~is_older, True)) + 1 if is_older.any() else None
        self.newest = table if self._stops is None else table[self._stops - 1]  # of each frame
        self.frames: Numbers = frames if self._stops is None else frames[self._stops - 1]
        self.views: list[tuple[View, Numbers]] | None = None

    def times(self) -> NDArray[np.float64]:
        """Read-only."""
        times = self.newest["time"]
        times.flags.writeable = False
        return times

    def sole_rows(self, frames: Frames) -> NDArray[Any] | None:
        """The row of each frame, if each has one. Their times do not count."""
        if self._stops is not None or not len(self.frames):
            return None
        if frames is self.frames and len(frames) == len(self._table):
            return self._table
        frames, first = np.asarray(frames, np.int64), self.frames[0]
        has_gaps = self.frames[-1] - first >= len(self.frames)
        positions = self.frames.searchsorted(frames) if has_gaps else frames - first
        are_there = self.frames.take(positions, mode="clip") == frames
        return self._rows_at(positions) if are_there.all() else None

    def _rows_at(self, positions: Numbers) -> NDArray[Any]:
        return self._table.take(positions)

    def spans(self, frames: Frames) -> tuple[NDArray[Any], Fields] | None:
        """For successive frames that lie in few spans: their first rows, and counts and steps."""
        return None

    @functools.cached_property
    def groups(self) -> list[Numbers]:
        """The frames that are made of the same structures, in the order of the first of each."""
        structures = self._table["structure"]
        if self._stops is not None:
            groups: dict[bytes, list[int]] = {}
            stops = self._stops.tolist()
            for frame, start, stop in zip(self.frames.tolist(), [0, *stops], stops, strict=False):
                groups.setdefault(structures[start:stop].tobytes(), []).append(frame)
            return list(map(np.array, groups.values()))
        if (structures == structures[:1]).all():
            return [self.frames] if len(structures) else []
        structures = self._structure_of_each()
        order = structures.argsort(kind="stable")
        edges = np.flatnonzero(np.diff(structures[order])) + 1
        return sorted(np.split(self.frames[order], edges), key=lambda frames: frames[0])

    def _structure_of_each(self) -> NDArray[Any]:
        return self._table["structure"]


@functools.lru_cache(maxsize=1)
def _counting(start: int, stop: int) -> Numbers:
    """The runs of a dataset mostly have the same frames, and so share one list of them."""
    frames = np.arange(start, stop)
    frames.flags.writeable = False
    return frames


class _SpanListing(Listing):
    """Each frame is one write, and they are never listed one by one. `newest` has first rows."""

    def __init__(self, rows: Rows, spans: Fields, lasts: Numbers) -> None:
        self._table = self.newest = as_table(spans[:, :ROW_FIELDS].copy())
        self._stops = self.views = None
        counts = spans[:, COUNT]
        self._rows, self._spans, self._starts = rows, spans, counts.cumsum() - counts
        first, last, total = int(spans[0, FRAME]), int(lasts[-1]), int(counts.sum())
        if last - first + 1 == total:
            self.frames = _counting(first, last + 1)
        else:
            numbers = np.arange(total) - self._starts.repeat(counts)
            self.frames = spans[:, FRAME].repeat(counts) + numbers * spans[:, STEP].repeat(counts)

    @functools.cached_property
    def _times(self) -> NDArray[np.float64]:
        times = self._rows.times()[-len(self.frames) :]
        times.flags.writeable = False
        return times

    def times(self) -> NDArray[np.float64]:
        return self._times

    def _rows_at(self, positions: Numbers) -> NDArray[Any]:
        which = self._starts.searchsorted(positions, "right") - 1
        return as_table(rows_at(self._spans.take(which, axis=0), positions - self._starts[which]))

    def spans(self, frames: Frames) -> tuple[NDArray[Any], Fields] | None:
        if frames is self.frames:
            return self._table, self._spans[:, COUNT:]
        start = int(self.frames.searchsorted(frames[0]))
        stop = start + len(frames)
        if not np.array_equal(self.frames[start:stop], frames):
            return None
        first, last = self._starts.searchsorted([start, stop - 1], "right") - 1
        spans, starts = self._spans[first : last + 1], self._starts[first : last + 1]
        skipped = np.maximum(start - starts, 0)
        repeats = spans[:, COUNT:].copy()
        repeats[:, 0] = np.minimum(spans[:, COUNT], stop - starts) - skipped
        return as_table(rows_at(spans, skipped)), repeats

    def _structure_of_each(self) -> NDArray[Any]:
        return self._spans[:, STRUCTURE].repeat(self._spans[:, COUNT])


def listing_of(rows: Rows) -> Listing:
    if (spans := rows.spans()) is not None:
        spans = spans[bisect.bisect_left(spans[:, FRAME], 0) :]
        lasts = spans[:, FRAME] + (spans[:, COUNT] - 1) * spans[:, STEP]
        if len(spans) and (spans[1:, FRAME] > lasts[:-1]).all():
            return _SpanListing(rows, spans, lasts)
    return Listing(rows.table())
