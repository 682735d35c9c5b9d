"""How far the writer of a preallocated array has come, if what it never wrote reads as zeros.

Such zeros are either a sparse array's holes, or frames that a stopped writer did not reach. The
file says only which chunks it has, so the other arrays of the run and its times must tell which.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from simlog._foreign.containers._tree import Array
from simlog._model import Shape

NEVER_WRITTEN = "it was never written. If its writer skips zeros, pass decode=False"

_READ_AT_ONCE = 1 << 20  # values


class ChunkIndex(Protocol):
    def listed(self, telling: list[Shape]) -> NDArray[np.int64] | None:
        """The first cell of each chunk that was written, or None if those at `telling` all were."""


class ZeroFill(NamedTuple):
    """Marks an array that reads as zeros wherever it was never written."""

    stored: Array  # without decoding
    axes: tuple[int, ...]  # of the stored array, for each of the marked one
    chunks: ChunkIndex | None  # None if no chunk is lacking
    is_empty: bool  # It has no chunk at all.
    is_chosen: bool  # Its writer asked for zeros, which settles any doubt.
    has_holes: (
        bool  # It is contiguous, and so has its one chunk, but the file lacks a part of that.
    )


def last_chunk(array: Array) -> Shape:
    """Its first cell."""
    sides = zip(array.shape, array.chunks or array.shape, strict=True)
    return tuple((size - 1) // side * side for size, side in sides)


def was_never_written(array: Array) -> bool:
    """A mask needs no writing to be all false."""
    fill = array.zero_fill
    return fill is not None and fill.is_empty and not fill.is_chosen and array.dtype.kind != "b"


class Ending(NamedTuple):
    """Of one trajectory."""

    length: int  # in frames
    timed: int  # how many of those have their time
    ends: dict[str, int]  # by leaf, the first frame that lacks it
    doubts: dict[str, int]  # by leaf, the first frame that may be zeros or may be lacking


class _Reach(NamedTuple):
    """What one array has of one trajectory. The numbers count frames from the first."""

    whole: int  # up to the last that is written in full
    begun: int  # up to the last that is written at all
    has_room_left: bool = False  # Later frames may read as zeros only since nothing is written.
    has_holes: bool = False  # Its writer leaves out chunks,
    skips_frames: bool = False  # or even whole frames.


class _Progress:
    """An array with a time axis and a fill of zeros."""

    def __init__(self, array: Array, scene: int | None, time: int) -> None:
        assert array.zero_fill is not None
        stored, axes, index, self.is_empty, self.is_chosen, has_holes = array.zero_fill
        self._stored, self._time, self.length = stored, axes[time], array.shape[time]
        self._scene = None if scene is None else axes[scene]
        self._sides = sides = stored.chunks or stored.shape
        self._kept = [axis for axis in range(stored.ndim) if axis not in (self._scene, self._time)]
        self._scenes_a_chunk = 1 if self._scene is None else sides[self._scene]
        grid = [-(-size // side) for size, side in zip(stored.shape, sides, strict=True)]
        rows = 1 if self._scene is None else grid[self._scene]
        last = last_chunk(stored)
        telling = [
            tuple(row * sides[n] if n == self._scene else own for n, own in enumerate(last))
            for row in range(rows)
        ]
        self._chunks = [_Reach(self.length, self.length, has_holes, has_holes)] * rows
        if index is not None and (corners := index.listed(telling)) is not None:
            self._chunks = self._by_chunks(corners // sides, grid)

    def _by_chunks(self, places: NDArray[np.int64], grid: list[int]) -> list[_Reach]:
        places = places[(places < grid).all(axis=1)]  # It may have grown since it was opened.
        rows, width = 0 if self._scene is None else places[:, self._scene], grid[self._time]
        counts = np.bincount(rows * width + places[:, self._time], None, len(self._chunks) * width)
        counts = counts.reshape(-1, width)
        full, side = math.prod(grid[axis] for axis in self._kept), self._sides[self._time]
        written = [np.trim_zeros(row, "b") for row in counts]
        # The last chunks may be those of a frame in the middle of which the writer was stopped.
        has_holes = any((row[:-1] < full).any() for row in written)
        has_holes |= not (counts == full).any()
        found = []
        for row in written:
            is_torn = bool(len(row) and row[-1] < full and not has_holes)
            whole, begun = (min(n * side, self.length) for n in (len(row) - is_torn, len(row)))
            found.append(_Reach(whole, begun, whole < self.length, has_holes, not row.all()))
        return found

    def by_chunks(self, scene: int) -> _Reach:
        return self._chunks[0 if self._scene is None else scene // self._scenes_a_chunk]

    def may_end_early(self, scene: int) -> bool:
        """A chunk that scenes share may be there for another one, if the next chunks are not."""
        later = min(scene + self._scenes_a_chunk, len(self._chunks) * self._scenes_a_chunk - 1)
        is_shared = self._scenes_a_chunk > 1 and self.by_chunks(later).has_room_left
        return is_shared or self.by_chunks(scene).has_room_left

    def by_values(self, scene: int) -> _Reach:
        """A chunk is there as soon as one of its frames is, so only values tell of the others."""
        reach, first = self.by_chunks(scene), 0
        if self._stored.chunks and self._scenes_a_chunk == 1:
            first = reach.whole and reach.whole - (reach.whole - 1) % self._sides[self._time]
        if first == reach.whole or self._has_values(scene, range(reach.whole)[-1:])[0]:
            return reach
        width = math.prod(self._stored.shape[axis] for axis in self._kept)
        end, step = reach.whole, max(_READ_AT_ONCE // width, 1)
        while end > first:
            start = max(end - step, first)
            end = start + len(np.trim_zeros(self._has_values(scene, range(start, end)), "b"))
            if end > start:
                break
        return reach._replace(whole=end, begun=end, has_room_left=self.may_end_early(scene))

    def _has_values(self, scene: int, frames: range) -> NDArray[np.bool]:
        own = {self._time: frames, self._scene: range(scene, scene + 1)}
        picks = tuple(own.get(axis, range(size)) for axis, size in enumerate(self._stored.shape))
        self._stored.read(picks, out := np.empty(tuple(map(len, picks)), self._stored.dtype))
        return np.count_nonzero(np.moveaxis(out, self._time, 0).reshape(len(frames), -1), 1) > 0


def endings(
    moving: Mapping[str, tuple[Array, int | None, int]],
    scenes: int,
    count: int,
    times: NDArray[np.float64] | None,
) -> dict[int, Ending]:
    """For each trajectory that may not have all `count` frames in all leaves, what it has.

    `moving` has each leaf's array, with its axes of scenes and of time.
    """
    marked = {name: _Progress(*one) for name, one in moving.items() if one[0].zero_fill}
    # One that nobody has used says nothing of the others.
    marked = {name: one for name, one in marked.items() if not one.is_empty} or marked
    others = [array.shape[time] for array, _, time in moving.values() if not array.zero_fill]
    found = {}
    for scene in range(scenes) if marked and count else ():
        timed = count if times is None else _timed(times, scene)
        if timed < count or any(one.may_end_early(scene) for one in marked.values()):
            found[scene] = _ending(marked, scene, count, timed, max(others, default=0))
    return found


def _timed(times: NDArray[np.float64], scene: int) -> int:
    """How many times were written, if the last are the zeros of room that was never used."""
    row = times[scene % len(times)]
    written = np.trim_zeros(row, "b")
    if not times.any() or np.isnan(row).any() or (np.diff(written) < 0).any():
        return len(row)
    rises_to_zero = 0 < len(written) < len(row) and written[-1] < 0
    return len(written) + int(rises_to_zero)


def _ending(
    marked: Mapping[str, _Progress], scene: int, count: int, timed: int, others: int
) -> Ending:
    reaches = {name: one.by_values(scene) for name, one in marked.items()}
    begun = max(others, *(one.begun for one in reaches.values()))
    reached = max(others, *(one.whole for one in reaches.values()))
    # Nothing goes on to the end, and among the last to end is one that cannot be a sparse array.
    last = [one for one in reaches.values() if one.whole >= reached - 1]
    is_stopped = begun < count and (
        timed < count or any(one.has_room_left and not one.has_holes for one in last)
    )
    if is_stopped:  # A frame's time may be written before its values.
        count = max(reached, timed - 1 if timed < count else 0)
    ends, doubts = {}, {}
    for name, reach in reaches.items():
        # A stop may cost a leaf the last frame. More zeros in its chunks may well be its values.
        if is_stopped and reach.whole < count - 1:
            reach = marked[name].by_chunks(scene)
        if reach.whole >= min(count, marked[name].length):
            continue
        if is_stopped and count == reached and not reach.skips_frames:
            ends[name] = reach.whole
        elif reach.has_room_left and not marked[name].is_chosen:
            if not (reach.has_holes or reach.skips_frames):
                doubts[name] = reach.whole
            elif not is_stopped and begun < count:
                doubts[name] = begun
    return Ending(count, max(timed, 1) if is_stopped else count, ends, doubts)
