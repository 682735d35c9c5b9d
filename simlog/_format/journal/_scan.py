"""Reads the log from where a catalog stands, and tells a torn tail from damage."""

import bisect
import contextlib
import math
from collections.abc import Callable

from google.protobuf.message import DecodeError

from simlog import records
from simlog._format.journal._catalog import Catalog, Gap, Outdated, place_of
from simlog._format.journal._entries import (
    WRITE,
    Cursor,
    begins_table,
    parse_entry,
    place_in_log,
    seal_of,
)
from simlog._format.journal._fold import read_fold
from simlog._format.journal._manifest import check_version
from simlog._format.journal._names import MARK, segment_name, segment_numbers
from simlog._format.journal._rows import MAX_FRAME, Row
from simlog._format.journal._tables import (
    CHECK_BYTES,
    TABLE_ROWS,
    TIME_BYTES,
    Table,
    is_table_row,
    row_salt,
)
from simlog._model import STATIC
from simlog._storage import Handle, Storage
from simlog.errors import Malformed
from simlog.proto import scene_pb2
from simlog.records import BadRecord, Buffer, ShortRecord

_SECTOR = 512
_WINDOW = 1 << 18
_START_BYTES = 512  # both copies of a segment's start lie within this many bytes

# Says whether the files that a write keeps outside the log are all there.
Complete = Callable[[Catalog, Row], bool]


def marker_bytes(marker: int) -> bytes:
    """How each entry of a segment begins: the protobuf tag of field 1, and the marker."""
    return b"\x09" + marker.to_bytes(8, "little")


def read_mark(data: bytes) -> scene_pb2.Position | None:
    try:
        return scene_pb2.Position.FromString(records.unframe(data))
    except (Malformed, DecodeError):
        return None


def stored_mark(storage: Storage) -> tuple[scene_pb2.Position | None, bool]:
    """The mark, and whether it is there but damaged."""
    if (data := storage.read(MARK)) is None:
        fold = read_fold(storage, indexed=False)
        return (fold.mark if fold else None), False
    mark = read_mark(data)
    return mark, mark is None


def advance(catalog: Catalog, storage: Storage, complete: Complete | None) -> None:
    """Bring `catalog` up to the end of the log. Raises Outdated."""
    here = catalog.position
    # The mark is read before the segments, so that it never points past what they show.
    mark, is_damaged = stored_mark(storage)
    mark_is_lost = is_damaged and not here.segment
    catalog.vouch(mark)
    mark, began_at = catalog.durable, (here.segment, here.offset)
    listed = segment_numbers(storage, max(here.segment, 1), mark.segment)
    starts = {n: start for n in listed if n > here.segment and (start := read_start(storage, n))}
    # The segments that a compaction has replaced may not be deleted yet.
    first = max((n for n, one in starts.items() if one.start.compacted), default=0)
    if first and here.segment:
        raise Outdated
    starts = {n: start for n, start in starts.items() if n >= first}
    ends = {start.start.previous.segment: start.start.previous for start in starts.values()}
    passed_over = {n for last, one in starts.items() for n in _skipped(listed, one, last)}
    is_missing = False
    for number in sorted({*listed, *ends, mark.segment} - {0}):
        start, end = starts.get(number), ends.get(number)
        durable = end or (mark if mark.segment == number else None)
        if number < max(here.segment, first) or (number in passed_over and not end):
            continue
        size = segment_size(storage, number)
        is_missing |= size is None or (number > here.segment and start is None)
        # A copy of a running scene may have got its mark later than its log.
        is_copy = durable is mark and mark.open and (size or 0) < mark.offset
        if is_copy and (number, size or 0) < began_at:
            raise Outdated
        if number > here.segment:
            known = start or (None if is_copy else durable)
            if known is None:  # Its writer stopped before the segment had a start.
                continue
            here.segment, here.offset, here.marker = number, 0, known.marker
            catalog.markers[number] = known.marker
            catalog.version = start.start.version if start else catalog.version
        if durable and durable.offset > here.offset:
            _scan(catalog, storage, min(durable.offset, size or 0), None, synced=True)
            if is_copy:
                continue
            catalog.catch_up(durable.trail)
            here.offset = durable.offset
        if not end:
            _scan(catalog, storage, size or 0, complete, synced=False)
            if mark_is_lost and here.offset < (size or 0):
                catalog.gaps.append(Gap(number, here.offset, revises=False))
    if is_missing and storage.can_list and not {*listed} <= {*segment_numbers(storage)}:
        raise Outdated  # A compaction has deleted them meanwhile.


def compacted_segment(storage: Storage, after: int = 0) -> int:
    """The newest segment that a compaction has made, if it is above `after`. Otherwise 0."""
    for number in reversed(segment_numbers(storage, after + 1)):
        if (start := read_start(storage, number)) and start.start.compacted:
            return number
        if start is None and storage.can_list and number not in segment_numbers(storage):
            return compacted_segment(storage, after)  # A later compaction has just deleted it.
    return 0


def has_diverged(storage: Storage, here: scene_pb2.Position) -> bool:
    """Whether an earlier copy of the log has taken the place of the one that was read to `here`."""
    if not here.segment:
        return False
    own, following = read_start(storage, here.segment), read_start(storage, here.segment + 1)
    if own and own.marker != here.marker:
        # If the mark still knows the old segment, a stray file is in its place, which is damage.
        mark, _ = stored_mark(storage)
        return mark is None or mark.marker != here.marker
    if following:
        return not following.start.compacted and place_of(following.start.previous) < place_of(here)
    size = segment_size(storage, here.segment) or 0
    mark = stored_mark(storage)[0] if size < here.offset else None
    return mark is not None and place_of(mark) <= (here.segment, size)


def _skipped(listed: list[int], start: scene_pb2.Entry, number: int) -> list[int]:
    """The segments between one and the one that it follows, which were abandoned."""
    after = bisect.bisect_right(listed, start.start.previous.segment)
    return listed[after : bisect.bisect_left(listed, number)]


def segment_size(storage: Storage, number: int) -> int | None:
    try:
        with contextlib.closing(storage.open(segment_name(number))) as handle:
            return handle.size()
    except FileNotFoundError:
        return None


def read_start(storage: Storage, number: int) -> scene_pb2.Entry | None:
    try:
        handle = storage.open(segment_name(number))
        try:
            data = bytes(handle.read(0, _START_BYTES))
        finally:
            handle.close()
    except FileNotFoundError:
        return None
    for offset in range(len(data)):
        try:
            entry = scene_pb2.Entry.FromString(records.unframe(data, offset))
        except (Malformed, DecodeError):
            continue
        if entry.HasField("start") and entry.offset == offset:
            check_version(entry.start.version, storage.path)
            return entry if entry.start.previous.segment < number else None
    return None


def _scan(
    catalog: Catalog, storage: Storage, stop: int, complete: Complete | None, *, synced: bool
) -> None:
    """Apply the current segment's entries up to `stop`."""
    if catalog.position.offset >= stop:
        return
    try:
        with contextlib.closing(storage.open(segment_name(catalog.position.segment))) as handle:
            _Scanner(catalog, handle, stop, complete, synced).run()
    except FileNotFoundError:  # It was there a moment ago.
        raise Outdated from None


def is_torn(storage: Storage, row: Row) -> bool:
    """Whether a write that was not synced is absent, cut short, or has lost a sector."""
    stop = row.offset + row.length
    try:
        with contextlib.closing(storage.open(segment_name(row.segment))) as handle:
            limit = min(handle.size(), stop + -stop % _SECTOR)
            return limit < stop or _Stretch(handle, limit).is_torn(row.offset - row.blocks, stop)
    except FileNotFoundError:
        return True


class _Stretch:
    """A file up to `limit`."""

    def __init__(self, handle: Handle, limit: int) -> None:
        self._handle, self._limit = handle, limit
        self._window: Buffer = b""
        self._window_start = 0

    def _read(self, offset: int, length: int) -> Buffer:
        start = offset - self._window_start
        if start < 0 or start + length > len(self._window):
            size = min(max(length, _WINDOW), self._limit - offset)
            self._window, self._window_start, start = self._handle.read(offset, size), offset, 0
        return self._window[start : start + length]

    def _has_hole(self, start: int, stop: int) -> bool:
        """Whether a sector under these bytes is all zeros, as after a loss of power."""
        for sector in range(start - start % _SECTOR, stop, _SECTOR):
            first = max(sector, start)
            if not any(self._read(first, sector + _SECTOR - first)):
                return True
        return False

    def is_torn(self, offset: int, stop: int) -> bool:
        """False too if the first bad record between these places is other damage."""
        while 0 <= offset < stop:
            end = offset + records.HEAD
            try:
                length = records.payload_length(self._read(offset, records.HEAD))
                end = min(offset + records.OVERHEAD + length, stop)
                records.unframe(self._read(offset, end - offset))
            except Malformed:
                return self._has_hole(offset, min(end, stop))
            offset = end
        return False


class _Scanner(_Stretch):
    def __init__(
        self, catalog: Catalog, handle: Handle, limit: int, complete: Complete | None, synced: bool
    ) -> None:
        super().__init__(handle, limit)
        self._catalog = catalog
        self._complete = complete
        # Synced blocks are checked when they are read. Others must be whole before they count.
        self._synced = synced
        self._prefix = marker_bytes(catalog.position.marker)
        # Whether the last sound entries were short ones, whose frames nothing has told so far.
        self._has_strays = False

    def run(self) -> None:
        here = self._catalog.position
        offset = here.offset
        # After a damaged length, what looks like a record may be a leaf that holds a copy of one.
        is_adrift = False
        table = self._catalog.table
        table = table if table and table.segment == here.segment else None
        while offset < self._limit:
            if table:
                offset, table, is_adrift = self._take_rows(table, offset), None, False
                continue
            end = None
            try:
                head = self._read(offset, records.HEAD + len(self._prefix))
                end = offset + records.OVERHEAD + records.payload_length(head)
                if end > self._limit:
                    raise ShortRecord
                is_entry = head[records.HEAD :] == self._prefix or self._is_write(
                    head[records.HEAD :]
                )
                if is_entry or is_adrift or not self._synced:
                    payload = records.unframe(self._read(offset, end - offset))
                    known = self._catalog.table
                    if is_entry and not self._apply(payload, offset, end):
                        break
                    table = None if self._catalog.table is known else self._catalog.table
                offset, is_adrift = end, is_adrift and here.offset != end
                continue
            except ShortRecord:
                if not is_adrift:
                    break
            except BadRecord:
                stop = end or offset + records.HEAD
                if not (self._synced or is_adrift) and self._has_hole(offset, stop):
                    break
            is_adrift = is_adrift or end is None
            offset = end if end and not is_adrift else self._next_head(offset + 1)
        if self._has_strays and not self._synced:
            self._catalog.gaps.append(Gap(here.segment, here.offset, revises=True))

    def _begin_table(self, body: Cursor, trail: scene_pb2.Trail, length: int, end: int) -> None:
        """From its entry, which is `length` bytes long. The log goes on only with its first row."""
        with contextlib.suppress(Malformed):
            size, is_timed, copies_left = body.varint(), bool(body.varint()), body.varint()
            if size >= CHECK_BYTES + TIME_BYTES * is_timed and trail.step and trail.frame >= 0:
                segment, first = self._catalog.position.segment, end + length * bool(copies_left)
                self._catalog.table = Table(segment, first, size, is_timed, trail)

    def _take_rows(self, table: Table, offset: int) -> int:
        """Apply a table's rows from `offset` on. Returns where to look for the next record."""
        catalog, here, size = self._catalog, self._catalog.position, table.row_bytes
        structure, step, offset = table.trail.structure, table.trail.step, max(offset, table.offset)
        first = (offset - table.offset) // size
        for number in range(first, min(TABLE_ROWS, (self._limit - table.offset) // size)):
            at, frame = table.offset + number * size, table.trail.frame + (number + 1) * step
            if frame > MAX_FRAME or table.trail.changes + number < here.trail.changes:
                break
            data = self._read(at, size)
            if is_table_row(data, row_salt(here.marker, at, frame, structure)):
                if table.trail.changes + number > here.trail.changes:
                    catalog.catch_up(table.trail_before(number))
                catalog.add(Row(frame, structure, here.segment, at, size, 0, table.time_in(data)))
                offset = here.offset = at + size
                self._has_strays = False
            elif at == offset:  # The table has ended, or else a later row may still be sound.
                with contextlib.suppress(Malformed):
                    records.payload_length(self._read(at, records.HEAD))
                    break
                if not self._synced and self._has_hole(at, at + size):
                    return self._limit
        return offset

    def _is_write(self, payload: Buffer) -> bool:
        return self._catalog.version > 1 and len(payload) > 0 and payload[0] >= WRITE

    def _next_head(self, offset: int) -> int:
        for start in range(offset, self._limit, _WINDOW):
            found, is_lost = records.next_head(bytes(self._read(start, _WINDOW + records.HEAD)), 0)
            if not is_lost:
                return start + found
        return self._limit

    def _apply_write(self, payload: Buffer, offset: int, end: int) -> bool:
        catalog, here = self._catalog, self._catalog.position
        try:
            parsed = parse_entry(payload, offset)
        except Malformed:
            return True
        blocks = parsed.head.blocks or 0
        if not here.trail.changes <= parsed.changes < MAX_FRAME or blocks > offset:
            return True
        if (found := place_in_log(parsed, here.trail)) is None:
            self._has_strays = True
            return True
        frame, structure, trail = found
        if frame <= MAX_FRAME and parsed.seal == seal_of(here.marker, offset, frame, structure):
            if begins_table(payload):
                self._begin_table(parsed.body, trail, end - offset, end)
                return True
            row = Row(
                frame, structure, here.segment, offset, end - offset, blocks, parsed.head.time
            )
            if not self._add(row, trail):
                return False
            here.offset, self._has_strays, catalog.table = end, False, None
        return True

    def _add(self, row: Row, trail: scene_pb2.Trail) -> bool:
        if self._complete and not self._complete(self._catalog, row):
            return False
        self._catalog.catch_up(trail)
        self._catalog.add(row)
        return True

    def _apply(self, payload: Buffer, offset: int, end: int) -> bool:
        """Returns false where the log ends at this entry."""
        if self._is_write(payload):
            return self._apply_write(payload, offset, end)
        catalog, here = self._catalog, self._catalog.position
        try:
            entry = scene_pb2.Entry.FromString(payload)
        except DecodeError:
            return True
        if entry.offset != offset:  # A leaf whose bytes are a copy of an entry.
            return True
        body = entry.WhichOneof("body")
        if body == "structure":
            catalog.declare(entry.structure, entry.usual_shapes)
        elif body == "start":
            catalog.catch_up(entry.start.previous.trail)
        elif here.trail.changes <= entry.trail.changes < MAX_FRAME:
            write = entry.write
            blocks = sum(write.sizes) + records.OVERHEAD * len(write.sizes)
            if body == "rewind" and entry.rewind >= STATIC:
                catalog.catch_up(entry.trail)
                catalog.rewind(entry.rewind, entry.back_to if entry.HasField("back_to") else None)
            elif body == "write" and STATIC <= write.frame <= MAX_FRAME and blocks <= offset:
                time = write.time if write.HasField("time") else math.nan
                place = (here.segment, offset, end - offset, blocks)
                if not self._add(Row(write.frame, write.structure, *place, time), entry.trail):
                    return False
        here.offset, catalog.table = end, None
        return True
