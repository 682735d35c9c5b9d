"""The writing end of the log: one open segment, and the sync that makes it durable."""

import math
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

from simlog import records
from simlog._format.journal._catalog import Catalog
from simlog._format.journal._entries import (
    HIDDEN,
    EntryPlace,
    Head,
    entry_head,
    hidden_head,
    seal_of,
    table_entry,
)
from simlog._format.journal._fold import MOST_FOLDED_BYTES, empty_slot, filled_slot
from simlog._format.journal._manifest import VERSION
from simlog._format.journal._names import MARK
from simlog._format.journal._plan import MAX_ENTRY, too_large_for_an_entry
from simlog._format.journal._rows import ROW_BYTES, Row, row_at
from simlog._format.journal._tables import CHECK_BYTES, TIME_BYTES, Streak, row_salt, table_row
from simlog._model import Coding, Layout, Snapshot
from simlog._storage import Storage, disk_of
from simlog.errors import SceneNotFoundError
from simlog.proto import scene_pb2
from simlog.records import Buffer

_BATCH_BYTES = 1 << 19


class Appender:
    """Adds a segment to the log that `catalog` has read to its end. The caller holds the lock.

    After any error it must be closed: its segment ends at the last whole entry.
    """

    can_fold = False  # whether a scene's first segment gets a slot

    def __init__(
        self,
        storage: Storage,
        catalog: Catalog,
        segment: int,
        name: str,
        *,
        compacted: bool = False,
        marker: int = 0,
    ) -> None:
        self._storage, self.catalog, self.segment = storage, catalog, segment
        here = catalog.position
        self.marker = marker or secrets.randbits(64) | 1
        self.offset = self._flushed = 0
        self._buffers: list[Buffer] = []
        self._ids = {structure: key for key, structure in catalog.structures.items()}
        self._declared: set[int] = set()
        self.streak = Streak()
        self._named = False  # whether the directory's entry for the segment is durable
        start = scene_pb2.Start(version=VERSION, previous=here, compacted=compacted)
        self._put_entry(scene_pb2.Entry(start=start), 2)
        self._slot = self.offset if segment == 1 and self.can_fold else None
        if self._slot is not None:
            self.put([empty_slot()])
        self.file = disk_of(storage).append(name, b"".join(self._buffers))
        self._buffers, self._flushed = [], self.offset
        here.segment, here.offset, here.marker = segment, self.offset, self.marker
        catalog.markers[segment] = self.marker

    def put(self, buffers: Sequence[Buffer]) -> None:
        """Add whole records. They may be held back until their write's entry comes."""
        self._buffers += buffers
        self.offset += sum(map(len, buffers))
        if self.offset - self._flushed >= _BATCH_BYTES:
            self._flush()

    def _put_entry(self, entry: scene_pb2.Entry, copies: int) -> None:
        for _ in range(copies):
            entry.marker, entry.offset = self.marker, self.offset
            self._put_record(entry.SerializeToString())

    def _put_record(self, payload: Buffer) -> None:
        if len(payload) + records.OVERHEAD > MAX_ENTRY:
            raise too_large_for_an_entry()
        self.put([records.frame(payload)])

    def _flush(self) -> None:
        buffers, self._buffers, self._flushed = self._buffers, [], self.offset
        self.file.write(buffers)

    def structure(self, layout: Layout, shapes: bytes = b"") -> int:
        """The layout's id. The shapes that it first has in a scene become its usual ones."""
        key = self._ids.get(layout.data)
        if key is None:
            key = self._ids[layout.data] = self.catalog.declare(layout.data, shapes)
        # Each segment repeats the structures that it uses, so that it outlives the ones before.
        if key not in self._declared:
            usual = self.catalog.usual_shapes[key]
            self._put_entry(scene_pb2.Entry(structure=layout.data, usual_shapes=usual), 2)
            self._declared.add(key)
        return key

    def declared(self, layout: Layout) -> int | None:
        """The layout's id, if this segment has its structure."""
        key = self._ids.get(layout.data)
        return key if key in self._declared else None

    def _commit(self, frame: int, structure: int, start: int, entry: int, time: float) -> Row:
        self._flush()
        row = Row(frame, structure, self.segment, entry, self.offset - entry, entry - start, time)
        self.catalog.add(row)
        self.catalog.position.offset = self.offset
        return row

    def list_files(self, write: scene_pb2.Write, layout: Layout) -> None:
        """Append a write whose leaves lie in files of their own."""
        write.structure = self.structure(layout)
        entry, time = self.offset, write.time if write.HasField("time") else math.nan
        self._put_entry(scene_pb2.Entry(write=write, trail=self.catalog.position.trail), 1)
        self._commit(write.frame, write.structure, entry, entry, time)

    def finish(self, frame: int, structure: int, head: Head, body: bytes, size: int) -> EntryPlace:
        """End a write whose tiles have been put and whose values take `size`."""
        trail, is_timed = self.catalog.position.trail, not math.isnan(head.time)
        size = size if frame > self.catalog.rows.last_frame() else -1
        is_tiny, number = head.blocks is None and head.shapes is None, None
        if is_tiny:
            row_bytes = len(body) + TIME_BYTES * is_timed + CHECK_BYTES
            goes_on = size >= 0 and (structure, frame) == (
                trail.structure,
                trail.frame + trail.step,
            )
            number = self.streak.next_row(self.offset, row_bytes, goes_on)
        for copies_left in (1, 0) if number == 0 else ():
            seal = seal_of(self.marker, self.offset, frame, structure)
            self._put_record(table_entry(seal, trail, row_bytes, is_timed, copies_left))
        entry, seal = self.offset, seal_of(self.marker, self.offset, frame, structure)
        if number is None:
            self._put_record(entry_head(seal, entry, frame, structure, trail, head, size) + body)
        else:
            self.put([table_row(body, head.time, row_salt(self.marker, entry, frame, structure))])
        row = self._commit(frame, structure, entry - (head.blocks or 0), entry, head.time)
        if is_tiny:
            self.streak.ends_at(self.offset)
        return EntryPlace(entry, row.length, seal)

    def finish_hidden(self, head: Head, body: bytes) -> EntryPlace:
        """End a write that is no frame, and is found only through one that names it."""
        entry, seal = self.offset, seal_of(self.marker, self.offset, HIDDEN, self.segment)
        self._put_record(hidden_head(seal, entry, head) + body)
        self._flush()
        return EntryPlace(entry, self.offset - entry, seal)

    def fast_appender(
        self, snapshot: Snapshot, frame: int, coding: Coding, queue_bytes: int
    ) -> "FastAppender | None":
        """A quicker way for this write and those like it, if there is one."""
        return None

    def adopt(self, rows: bytes, step: int) -> None:
        """Take in a run of writes that the compiled core has appended to the file."""
        last = row_at(rows, len(rows) // ROW_BYTES - 1)
        self.catalog.extend(rows, step)
        self.catalog.position.offset = self.offset = self._flushed = last.offset + last.length

    def rewind(self, frame: int, back_to: scene_pb2.Position | None = None) -> None:
        trail = self.catalog.position.trail
        self._put_entry(scene_pb2.Entry(rewind=frame, back_to=back_to, trail=trail), 2)
        self._flush()
        self.catalog.rewind(frame, back_to)
        self.catalog.position.offset = self.offset

    def require_in_place(self) -> None:
        """Once the scene has been moved or deleted, its path may be another scene's."""
        if not self.file.is_in_place():
            path = self._storage.path
            raise SceneNotFoundError(f"{path} was moved or deleted while it was written.")

    def sync(self, *, is_last: bool = False) -> None:
        """Make the segment durable, then say so in the mark, and whether more may follow."""
        self.streak.end()  # So no reader has to begin inside a table.
        self.file.sync()
        self.require_in_place()
        if not self._named:
            self._storage.sync("store")
            self._named = True
        durable = scene_pb2.Position()
        durable.CopyFrom(self.catalog.position)
        durable.open = not is_last
        self._storage.replace(MARK, records.frame(durable.SerializeToString()))
        self.catalog.durable = durable

    @property
    def is_foldable(self) -> bool:
        """Whether this is all of a small log, and no mark speaks of it."""
        is_first = self._slot is not None and not self.catalog.durable.segment
        return is_first and self.offset <= MOST_FOLDED_BYTES

    def fold(self, manifest: bytes) -> None:
        """The last `sync`, if the scene is to be this one file. `manifest` is one record."""
        assert self._slot is not None
        catalog, tail = self.catalog, self.offset
        self.put([manifest, manifest, catalog.to_index()])
        self._flush()
        disk_of(self._storage).sync_each(["store"], [self.file])
        self.require_in_place()
        catalog.position.offset = self.offset
        catalog.durable.CopyFrom(catalog.position)
        # It needs no sync, since a reader can find the tail without it.
        self.file.overwrite(self._slot, filled_slot(catalog.position, tail, manifest))

    def close(self) -> None:
        self.file.close()


class FastAppender(NamedTuple):
    """Appends a run of evenly spaced frames with one plan. Nothing else may append meanwhile."""

    appender: Appender
    layout: Layout
    step: int
    native: Any  # `FastAppender` in _codec/_native.pyi

    def collect(self) -> None:
        """Enter in the catalog what has been stored."""
        if rows := self.native.collect():
            self.appender.adopt(rows, self.step)
