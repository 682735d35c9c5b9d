"""Tables: a run of tiny writes as bare rows, each a pack and a checksum. native/ knows them too."""

import array
import math
import struct
from typing import NamedTuple

from crc32c import crc32c

from simlog._format.journal._plan import PACKED_BELOW
from simlog.proto.scene_pb2 import Trail
from simlog.records import Buffer

TABLE_ROWS = 1024  # at most, which bounds what is lost with both copies of a table's entry
TIME_BYTES, CHECK_BYTES = 8, 4

_MOST_ROW_BYTES = PACKED_BELOW + TIME_BYTES + CHECK_BYTES
_FIRST_ROW = 8  # Fewer like writes would not repay a table's entries.
_TIME = struct.Struct("<d")


class Table(NamedTuple):
    segment: int
    offset: int  # of its first row
    row_bytes: int
    is_timed: bool
    trail: Trail  # before its first row

    def trail_before(self, number: int) -> Trail:
        trail = Trail()
        trail.CopyFrom(self.trail)
        trail.changes += number
        trail.count += number
        trail.frame += number * trail.step
        return trail

    def time_in(self, row: Buffer) -> float:
        at = self.row_bytes - CHECK_BYTES - TIME_BYTES
        return _TIME.unpack_from(row, at)[0] if self.is_timed else math.nan


def row_salt(marker: int, offset: int, frame: int, structure: int) -> int:
    """It does for a row what the seal does for an entry, and costs the reader only an addition."""
    return marker + offset + frame + structure


def _check(values: Buffer, salt: int) -> bytes:
    return ((crc32c(values) + salt) & 0xFFFFFFFF).to_bytes(CHECK_BYTES, "little")


def table_row(pack: bytes, time: float, salt: int) -> bytes:
    values = pack if math.isnan(time) else pack + _TIME.pack(time)
    return values + _check(values, salt)


def is_table_row(data: Buffer, salt: int) -> bool:
    """Whether `data` is the sound row of the write with this salt."""
    is_possible = CHECK_BYTES <= len(data) <= _MOST_ROW_BYTES
    return is_possible and _check(data[:-CHECK_BYTES], salt) == data[-CHECK_BYTES:]


class Streak:
    """The like tiny writes in which a segment ends. They tell when a table begins."""

    def __init__(self) -> None:
        # Their count, the bytes of a row, and where the last one ends: `Streak` in writer.h.
        self.shared = array.array("Q", [0, 0, 0])

    def next_row(self, offset: int, row_bytes: int, goes_on: bool) -> int | None:
        """Count a tiny write at `offset`. Returns its number in its table; None if it has none."""
        count, *last = self.shared
        if not goes_on or last != [row_bytes, offset]:
            count = 0
        self.shared[0], self.shared[1] = count + 1, row_bytes
        return None if count < _FIRST_ROW else (count - _FIRST_ROW) % TABLE_ROWS

    def ends_at(self, offset: int) -> None:
        self.shared[2] = offset

    def end(self) -> None:
        self.shared[0] = 0
