"""A few numbers for each frame, gathered a little at a time, so that no request takes long."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog.errors import CorruptSceneError, InputError, InputTypeError

_STEP_SECONDS = 0.03
_LONGEST_STEP = 1 << 12


class Rows(NamedTuple):
    frames: NDArray[np.int64]  # as far as the scan has come
    values: NDArray[np.float64]  # [frames, width]
    sound: NDArray[np.bool]  # whether the frame could be read. If not, its values are NaN.
    done: float  # the share of all frames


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
    def __init__(self, width: int, damage: dict[int, str]) -> None:
        self._values, self._sound = np.empty((0, width)), np.empty(0, bool)
        self._damage = damage
        self._revision, self._count, self._step = "", 0, 1
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        return self._values.nbytes

    def row(self, position: int) -> list[float] | None:
        """None unless the scan has come that far."""
        return next(iter(self._values[: self._count][position : position + 1].tolist()), None)

    def advance(
        self,
        frames: NDArray[np.int64],
        revision: str,
        compute: Callable[[NDArray[np.int64]], Any],
        deadline: float,
    ) -> Rows:
        """`frames` begin with those of earlier calls. `compute` gives the rows of some of them."""
        with self._lock:
            # The last frame may have been given more leaves since.
            count = min(max(self._count - (revision != self._revision), 0), len(frames))
            if revision != self._revision or len(frames) != len(self._sound):
                # Earlier answers may still be reading the old arrays.
                room = (0, len(frames) - count)
                self._values = np.pad(self._values[:count], [room, (0, 0)])
                self._sound = np.pad(self._sound[:count], room)
            self._revision, self._count = revision, count
            while self._count < len(frames):
                start = time.monotonic()
                self._take(frames[self._count :][: self._step], compute)
                is_quick = time.monotonic() - start < _STEP_SECONDS
                self._step = min(self._step * 2, _LONGEST_STEP) if is_quick else -(-self._step // 2)
                if time.monotonic() > deadline:
                    break
            seen, done = slice(self._count), self._count / len(frames) if len(frames) else 1.0
            return Rows(frames[seen], self._values[seen], self._sound[seen], done)

    def _take(self, frames: NDArray[np.int64], compute: Callable[[NDArray[np.int64]], Any]) -> None:
        for some, rows in salvaged(frames, compute, self._damage):
            place = slice(self._count, self._count + len(some))
            values = self._values[place]
            values[:] = np.nan if rows is None else np.reshape(rows, values.shape)
            self._sound[place], self._count = rows is not None, place.stop
