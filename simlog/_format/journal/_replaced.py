"""The writes that later ones have replaced, which show again if the scene goes back to before."""

import bisect
import struct
from collections.abc import Iterator, Sequence

import numpy as np

from simlog._format.journal._rows import ROW_BYTES, Place, Row, row_at, row_bytes

_PLACE = struct.Struct("<QQ")
_ITEM_BYTES = ROW_BYTES + _PLACE.size


class ReplacedWrites:
    """Each row that was replaced from `since` on, with the place of the write that did it.

    `since` is None in a scene without checkpoints, which keeps none.
    """

    def __init__(self, since: Place | None, data: bytes = b"") -> None:
        self.since = None if len(data) % _ITEM_BYTES else since
        self.data = bytearray(b"" if self.since is None else data)  # in the order of the log

    def reaches(self, place: Place) -> bool:
        return self.since is not None and self.since <= place

    def add(self, rows: Sequence[Row], by: Place) -> None:
        for row in () if self.since is None else rows:
            self.data += row_bytes([row]) + _PLACE.pack(*by)

    def _start_of(self, place: Place) -> int:
        starts = range(0, len(self.data), _ITEM_BYTES)
        return _ITEM_BYTES * bisect.bisect_left(starts, place, key=self._replaced_at)

    def _replaced_at(self, start: int) -> Place:
        return _PLACE.unpack_from(self.data, start + ROW_BYTES)

    def from_place(self, place: Place) -> Iterator[tuple[Row, Place]]:
        """Those that were replaced there or later, each with where."""
        for start in range(self._start_of(place), len(self.data), _ITEM_BYTES):
            yield row_at(self.data[start : start + ROW_BYTES], 0), self._replaced_at(start)

    def drop_after(self, frame: int) -> None:
        items = np.frombuffer(bytes(self.data), "<i8").reshape(-1, _ITEM_BYTES // 8)
        self.data = bytearray(items[items[:, 0] <= frame].tobytes())

    def drop_from(self, place: Place) -> None:
        del self.data[self._start_of(place) :]
