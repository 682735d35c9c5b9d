"""The segments that one read has open, and the entries in them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from google.protobuf.message import DecodeError

from simlog import records
from simlog._format.journal._catalog import damage
from simlog._format.journal._entries import (
    EntryPlace,
    Parsed,
    begins_table,
    parse_entry,
    parse_row,
    seal_of,
)
from simlog._format.journal._names import segment_name
from simlog._format.journal._plan import MAX_ENTRY
from simlog._format.journal._rows import Row
from simlog._format.journal._tables import is_table_row, row_salt
from simlog._storage import Handle, Storage
from simlog.errors import CorruptSceneError, Malformed
from simlog.proto.scene_pb2 import Entry, Write
from simlog.records import Buffer

# What reading a segment raises where it is damaged.
DAMAGE = (Malformed, FileNotFoundError)

_OPEN_FILES = 8
_WINDOW = 4 << 20


def _sealed(payload: Buffer, place: EntryPlace) -> Parsed:
    parsed = parse_entry(payload, place.offset)
    if parsed.seal != place.seal or begins_table(payload):
        raise Malformed("another write's entry is in its place")
    return parsed


class Segments:
    """Files are opened as they are needed, and closed when the `with` block ends."""

    __slots__ = ("_coming", "handles", "path", "storage")

    def __init__(self, storage: Storage) -> None:
        self.storage, self.path = storage, storage.path
        self._coming: dict[int, list[tuple[int, int]]] = {}
        self.handles: dict[int, Handle] = {}

    def expect(self, rows: Iterable[tuple[Row, int]]) -> None:
        """Say which entries will be read, each with how many bytes before it.

        `rows` is not looked at unless requests are costly.
        """
        if self.storage.request_bytes:
            self.expect_bytes((row.segment, row.offset - n, n + row.length) for row, n in rows)

    def expect_bytes(self, stretches: Iterable[tuple[int, int, int]]) -> None:
        """Each is a segment, an offset and a length."""
        for segment, offset, length in stretches:
            if offset >= 0:
                self._coming.setdefault(segment, []).append((offset, length))
        for segment, handle in self.handles.items():
            handle.expect(self._coming.get(segment, ()))

    def handle(self, segment: int) -> Handle:
        handle = self.handles.get(segment)
        if handle is None:
            handle = self.handles[segment] = self.storage.open_cached(segment_name(segment))
            handle.expect(self._coming.get(segment, ()))
        return handle

    def payload(self, segment: int, offset: int, length: int) -> Buffer:
        """Of an entry. Raises one of DAMAGE if there is none."""
        return records.unframe(self._stored(segment, offset, length))

    def _stored(self, segment: int, offset: int, length: int) -> Buffer:
        handle = self.handle(segment)
        if not 0 < length <= MAX_ENTRY or not 0 <= offset < 2**62:
            raise Malformed("its entry is lost")
        return handle.read(offset, length)

    def records(self, segment: int, offset: int, sizes: Sequence[int]) -> Iterator[Buffer]:
        """Successive records with payloads of these sizes, checked. Raises one of DAMAGE."""
        handle, window = self.handle(segment), memoryview(b"")
        stop = offset + sum(sizes) + records.OVERHEAD * len(sizes)
        for size in sizes:
            length = size + records.OVERHEAD
            if len(window) < length:
                window = handle.read(offset, min(max(length, _WINDOW), stop - offset))
            record, window, offset = window[:length], window[length:], offset + length
            if len(records.unframe(record)) != size:
                raise Malformed("its shapes do not fit its blocks")
            yield record

    def own_entry(self, row: Row, marker: int) -> tuple[EntryPlace, Parsed]:
        """Of a write that lies in the log itself. It may be a row of a table."""
        tied = marker, row.offset, row.frame, row.structure
        place = EntryPlace(row.offset, row.length, seal_of(*tied))
        data = self._stored(row.segment, row.offset, row.length)
        if len(data) == row.length and not row.blocks:
            if is_table_row(data, row_salt(*tied)):
                return place, parse_row(data)
            if row.length < records.HEAD:
                raise Malformed("a record fails its checksum")
        return place, _sealed(records.unframe(data), place)

    def sealed_entry(self, segment: int, place: EntryPlace) -> Parsed:
        """Of a write that another one names."""
        return _sealed(self.payload(segment, place.offset, place.length), place)

    def entry(self, row: Row) -> Write:
        """A write of the npz store, or of version 1."""
        payload = self.payload(row.segment, row.offset, row.length)
        try:
            entry = Entry.FromString(payload)
        except DecodeError as error:
            raise Malformed("its entry is malformed") from error
        write = entry.write
        if (entry.offset, write.frame, write.structure) != (row.offset, row.frame, row.structure):
            raise Malformed("another write's entry is in its place")
        return write

    def damage(self, row: Row, leaf: str | None, cause: Exception) -> CorruptSceneError:
        return damage(f"{self.path}/{segment_name(row.segment)}", row.frame, leaf, cause)

    @property
    def is_crowded(self) -> bool:
        """Whether it is time to close the files. They open again as they are needed."""
        return len(self.handles) >= _OPEN_FILES

    def make_room(self) -> None:
        if self.is_crowded:
            self.close()

    def forget(self) -> None:
        """Drop all that was expected."""
        self._coming = {}
        self.close()

    def close(self) -> None:
        while self.handles:
            self.handles.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
