"""A few numbers for each frame, gathered a little at a time, so that no request takes long."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._picture import notable_of_each, stretch_length, stretch_starts
from simlog.errors import CorruptSceneError, InputError, InputTypeError

_STEP_WORK, _LONGEST_WAIT = 0.03, 0.5  # seconds
_LONGEST_STEP, _PART = 1 << 12, 1 << 14  # frames
_STRETCHES, _EARLY_STRETCHES = 4096, 256  # Of a run with no more frames, every row is kept.


class Rows(NamedTuple):
    frames: NDArray[np.int64]  # as far as the scan has come; of a long run, those that stand out
    values: NDArray[np.float64]  # [frames, width]
    sound: NDArray[np.bool]  # whether the frame could be read. If not, its values are NaN.
    done: float  # the share of all frames
    lacking: int  # how many of the frames so far are not sound


def parts_of(count: int, overlap: int = 0) -> Iterator[slice]:
    """Slices of so many frames, for arithmetic on all of them that needs no room for each."""
    return (slice(start, start + _PART + overlap) for start in range(0, count, _PART))


def salvaged(
    frames: NDArray[np.int64],
    compute: Callable[[NDArray[np.int64]], Any],
    damage: dict[int, str],
) -> Iterator[tuple[NDArray[np.int64], Any]]:
    """Stretches of the frames with their results, which are None for a frame that has none.

    That is a damaged frame, or one in which the leaf has another shape or type than is asked for.
    """
    try:
        result = compute(frames)
    except (CorruptSceneError, InputError, InputTypeError) as error:
        if len(frames) > 1:
            for half in np.array_split(frames, 2):
                yield from salvaged(half, compute, damage)
            return
        result = None
        if isinstance(error, CorruptSceneError):
            damage[int(frames[0])] = str(error)
    yield frames, result


class Scan:
    """A row of numbers for each frame, of which it keeps a bounded number however long the run is.

    Those are each stretch's first, its first unsound one, and for each column those with its
    extremes and its first value that is not finite. Stretches only merge as the run grows, so no
    frame has to be read again.
    """

    def __init__(self, width: int, damage: dict[int, str]) -> None:
        self._damage = damage
        # The last is always that of the last frame that was read.
        self._rows = np.empty(
            0, [("position", np.int64), ("sound", bool), ("values", float, (width,))]
        )
        self._thinned = 0  # rows, after they were last thinned
        self._revision, self._count, self._lacking = "", 0, 0
        self._step, self._quickest = 1, math.inf
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        return self._rows.nbytes

    def row(self, position: int) -> list[float] | None:
        """None unless it has been read, and kept."""
        rows = self._rows
        found = rows[np.searchsorted(rows["position"], position) :][:1]
        return found["values"][0].tolist() if position in found["position"] else None

    def advance(
        self,
        frames: NDArray[np.int64],
        revision: str,
        compute: Callable[[NDArray[np.int64]], Any],
        deadline: float,
    ) -> Rows:
        """`frames` begin with those of earlier calls. `compute` gives the rows of some of them."""
        with self._lock:
            if revision != self._revision and 0 < self._count <= len(frames):
                # The last frame may have been given more leaves since.
                self._lacking -= not self._rows[-1]["sound"]
                self._rows, self._count = self._rows[:-1], self._count - 1
            self._revision = revision
            while self._count < len(frames):
                work, start = time.thread_time(), time.monotonic()
                self._take(frames[self._count :][: self._step], compute)
                self._pace(time.thread_time() - work, time.monotonic() - start)
                if len(self._rows) > max(2 * self._thinned, _STRETCHES):
                    self._thin(len(frames))
                if time.monotonic() > deadline:
                    break
            rows = self._rows[: np.searchsorted(self._rows["position"], len(frames))]
            done = min(self._count / len(frames), 1.0) if len(frames) else 1.0
            return Rows(
                frames[rows["position"]], rows["values"], rows["sound"], done, self._lacking
            )

    def _pace(self, work: float, wait: float) -> None:
        """A step costs something however short it is, and a busy machine makes any step wait."""
        self._quickest = min(self._quickest, work)
        if wait > _LONGEST_WAIT:
            self._step = -(-self._step // 2)
        elif work < max(_STEP_WORK, 2 * self._quickest):
            self._step = min(self._step * 2, _LONGEST_STEP)

    def _take(self, frames: NDArray[np.int64], compute: Callable[[NDArray[np.int64]], Any]) -> None:
        rows, start = np.empty(len(frames), self._rows.dtype), 0
        rows["position"] = self._count + np.arange(len(frames))
        for some, values in salvaged(frames, compute, self._damage):
            own, start = rows[start : start + len(some)], start + len(some)
            own["sound"] = values is not None
            own["values"] = np.nan if values is None else np.reshape(values, own["values"].shape)
        self._rows = np.concatenate([self._rows, rows])
        self._count += len(frames)
        self._lacking += int(np.count_nonzero(~rows["sound"]))

    def _thin(self, count: int) -> None:
        positions, sound = self._rows["position"], self._rows["sound"]
        # Early stretches are shorter, for a logarithmic axis of time.
        early = 1 << np.log2(np.maximum(positions // _EARLY_STRETCHES, 1)).astype(np.int64)
        stretches = positions - positions % np.minimum(early, stretch_length(count, _STRETCHES))
        starts = stretch_starts(stretches)
        columns = (np.ma.MaskedArray(column, ~sound) for column in self._rows["values"].T)
        kept = [notable_of_each(starts, column) for column in columns]
        self._rows = self._rows[np.unique(np.concatenate(kept))]
        self._thinned = len(self._rows)
