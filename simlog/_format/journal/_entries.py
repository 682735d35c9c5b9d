"""A write's entry, up to its leaves. native/writer.c and reader.c know it too."""

import math
import struct
from typing import NamedTuple

from crc32c import crc32c

from simlog._format.journal._tables import CHECK_BYTES
from simlog.errors import FormatVersionError, Malformed
from simlog.proto.scene_pb2 import Trail
from simlog.records import Buffer

WRITE = 0x80  # No other record's first byte has this bit.
HIDDEN = -2  # in the seal, for the frame of a write that is none
_TIMED, _FULL, _SHAPED, _TILED, _CHAINED, _PARTED, _TABLE = 1, 2, 4, 8, 16, 32, 64

# An entry may be short from this write of a run on, so that one loss never hides the run.
_FIRST_SHORT = 4
_FULL_EVERY = 256
_SHORT_BELOW = 64 << 10  # For larger writes it would save nothing that matters.

_SEALED = struct.Struct("<QQqQ")


def seal_of(marker: int, offset: int, frame: int, structure: int) -> int:
    """It ties an entry to its segment, its place, its frame and its structure."""
    return crc32c(_SEALED.pack(marker, offset, frame, structure))


def varints(*values: int) -> bytearray:
    data = bytearray()
    for value in values:
        while value > 127:
            data.append(value & 127 | 128)
            value >>= 7
        data.append(value)
    return data


class Cursor:
    """Bytes that are being parsed. Raises Malformed where they end too soon."""

    __slots__ = ("at", "data")

    def __init__(self, data: Buffer, at: int = 0) -> None:
        self.data, self.at = data, at

    def take(self, size: int) -> Buffer:
        self.at += size
        if self.at > len(self.data):
            raise Malformed("its entry is malformed")
        return self.data[self.at - size : self.at]

    def fixed(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def varint(self) -> int:
        value = shift = 0
        for byte in self.data[self.at : self.at + 9]:
            value |= (byte & 127) << shift
            if byte < 128:
                self.at += shift // 7 + 1
                return value
            shift += 7
        raise Malformed("its entry is malformed")


class EntryPlace(NamedTuple):
    """The entry of the write that another is predicted from."""

    offset: int
    length: int
    seal: int


class Head(NamedTuple):
    time: float  # NaN if none was given
    shapes: bytes | None  # None if they are the structure's usual ones
    depth: int | None  # the writes since the keyframe; None if the write takes no part in that
    base: EntryPlace | None  # known where the depth is above 0
    blocks: int | None  # the bytes of tiles before the entry; None if the pack lies in it
    is_parted: bool = False  # whether a leaf lies in parts from several writers


class Parsed(NamedTuple):
    seal: int
    changes: int  # before this one
    # A full entry's frame, its structure, and its trail's count, frame, step, revised and
    # structure. Of a short one, only the changes before its run. Of a table's row, nothing.
    history: tuple[int, ...]
    head: Head
    body: Cursor


def parse_row(row: Buffer) -> Parsed:
    """A table's sound row, whose body is its pack and perhaps its time."""
    head = Head(math.nan, None, None, None, None)
    return Parsed(0, 0, (), head, Cursor(row[:-CHECK_BYTES]))


def parse_entry(payload: Buffer, offset: int) -> Parsed:
    cursor, flags = Cursor(payload, 1), payload[0] if len(payload) else 0
    if not flags & WRITE or flags & (_TABLE | _FULL) == _TABLE:
        raise Malformed("its entry is malformed")
    seal, changes, varint = cursor.fixed(4), cursor.varint(), cursor.varint
    history: tuple[int, ...] = (varint(),)
    if flags & _FULL:
        trail = varint(), varint() - 1, varint(), varint()
        history = history[0] - 1, cursor.fixed(8), *trail, cursor.fixed(8)
    time = struct.unpack("<d", cursor.take(8))[0] if flags & _TIMED else math.nan
    shapes = bytes(cursor.take(varint())) if flags & _SHAPED else None
    depth = varint() if flags & _CHAINED else None
    base = EntryPlace(offset - varint(), varint(), cursor.fixed(4)) if depth else None
    blocks = varint() if flags & _TILED else None
    head = Head(time, shapes, depth, base, blocks, bool(flags & _PARTED))
    return Parsed(seal, changes, history, head, cursor)


def begins_table(payload: Buffer) -> bool:
    return payload[0] & (_TABLE | _FULL) == _TABLE | _FULL


def unknown_feature(path: str) -> FormatVersionError:
    return FormatVersionError(
        f"{path} uses a part of the format that this simlog lacks. Upgrade simlog to read it."
    )


def place_in_log(parsed: Parsed, known: Trail) -> tuple[int, int, Trail] | None:
    """An entry's frame, its structure and the trail before it, which its seal must then confirm.

    `known` is the trail so far. None for a short entry of a run whose beginning is lost.
    """
    if len(parsed.history) > 1:
        frame, structure, count, last, step, revised, before = parsed.history
        trail = Trail(count=count, frame=last, step=step, revised=revised, structure=before)
        trail.changes = parsed.changes
        return frame, structure, trail
    lost = parsed.changes - known.changes
    frame = known.frame + (lost + 1) * known.step
    if (
        known.count < 2
        or known.changes - known.count != parsed.history[0]
        or frame >> 63
        or lost < 0
    ):
        return None
    trail = known
    if lost:
        trail = Trail(changes=parsed.changes, count=known.count + lost, frame=frame - known.step)
        trail.step, trail.structure, trail.revised = known.step, known.structure, known.revised
    return frame, known.structure, trail


def entry_head(
    seal: int, offset: int, frame: int, structure: int, trail: Trail, head: Head, size: int
) -> bytearray:
    """`size` is that of the write's values; or -1 if its frame is not a new highest one."""
    goes_on = trail.structure == structure and trail.frame + trail.step == frame
    count = trail.count if goes_on and 0 <= size < _SHORT_BELOW else 0
    is_full = count < _FIRST_SHORT or not count % _FULL_EVERY
    if not is_full:
        return _head(seal, offset, head, 0, varints(trail.changes, trail.changes - count))
    return _head(seal, offset, head, _FULL, _full_history(frame, structure, trail))


def table_entry(seal: int, trail: Trail, row_bytes: int, is_timed: bool, copies_left: int) -> bytes:
    """It speaks of the table's first row as a full entry would."""
    history = _full_history(trail.frame + trail.step, trail.structure, trail)
    flags = struct.pack("<BI", WRITE | _TABLE | _FULL, seal)
    return flags + history + varints(row_bytes, is_timed, copies_left)


def _full_history(frame: int, structure: int, trail: Trail) -> bytearray:
    history = varints(
        trail.changes, frame + 1, trail.count, trail.frame + 1, trail.step, trail.revised
    )
    return history + struct.pack("<QQ", structure, trail.structure)


def hidden_head(seal: int, offset: int, head: Head) -> bytearray:
    """A short entry of no run, which whoever scans the log passes over."""
    return _head(seal, offset, head._replace(time=math.nan), 0, varints(0, 0))


def _head(seal: int, offset: int, head: Head, flags: int, history: bytearray) -> bytearray:
    time, shapes, depth, base, blocks, is_parted = head
    flags |= _TIMED * (not math.isnan(time)) | _SHAPED * (shapes is not None)
    flags |= _CHAINED * (depth is not None) | _TILED * (blocks is not None) | _PARTED * is_parted
    data = bytearray(struct.pack("<BI", WRITE | flags, seal)) + history
    if flags & _TIMED:
        data += struct.pack("<d", time)
    if shapes is not None:
        data += varints(len(shapes)) + shapes
    if depth is not None:
        data += varints(depth)
    if base is not None:
        data += varints(offset - base.offset, base.length) + base.seal.to_bytes(4, "little")
    if blocks is not None:
        data += varints(blocks)
    return data
