"""The writing end of the log: one open segment, and the sync that makes it durable."""

import math
import secrets
from collections.abc import Iterable

from simlog import records
from simlog._model import Layout
from simlog._storage import Storage
from simlog._store.journal._catalog import Catalog
from simlog._store.journal._manifest import VERSION
from simlog._store.journal._names import MARK, segment_name, segment_numbers
from simlog._store.journal._rows import Row
from simlog.errors import SceneNotFoundError
from simlog.proto import scene_pb2
from simlog.records import Buffer

_BATCH_BYTES = 2 << 20

# A record, ready to be written: its codec, and its head, payload and tail.
Block = tuple[int, bytes, Buffer, bytes]


class Appender:
    """Adds a segment to the log that `catalog` has read to its end. The caller holds the lock.

    After any error it must be closed: its segment ends at the last whole entry.
    """

    def __init__(self, storage: Storage, catalog: Catalog) -> None:
        self._storage = storage
        self._catalog = catalog
        here = catalog.position
        # The new start vouches for all that came before, so that must be durable first.
        if storage.exists(earlier := segment_name(here.segment)):
            storage.sync(earlier)
        start = scene_pb2.Start(version=VERSION, previous=here)
        self._segment = max([here.segment, *segment_numbers(storage)]) + 1
        self._marker = secrets.randbits(64) | 1
        self._offset = 0
        self._structures: set[int] = set()
        self._named = False  # whether the directory's entry for the segment is durable
        self._file = storage.append(segment_name(self._segment))
        try:
            self._file.write(self._twice(scene_pb2.Entry(start=start)))
        except BaseException:
            self.close()
            raise
        here.segment, here.offset, here.marker = self._segment, self._offset, self._marker

    def _record(self, entry: scene_pb2.Entry) -> bytes:
        entry.marker, entry.offset = self._marker, self._offset
        record = records.frame(entry.SerializeToString())
        self._offset += len(record)
        return record

    def _twice(self, entry: scene_pb2.Entry) -> list[Buffer]:
        return [self._record(entry), self._record(entry)]

    def write(self, entry: scene_pb2.Entry, layout: Layout, blocks: Iterable[Block]) -> Row:
        """Append the blocks and then `entry`. The catalog learns of it in `commit`."""
        buffers: list[Buffer] = []
        flushed = self._offset
        # Each segment repeats the structures that it uses, so that it outlives the ones before.
        if layout.id not in self._structures:
            buffers += self._twice(scene_pb2.Entry(structure=layout.data))
            self._structures.add(layout.id)
        write, first = entry.write, self._offset
        codecs, sizes = [], []
        for codec, head, payload, tail in blocks:
            buffers += (head, payload, tail)
            codecs.append(codec)
            sizes.append(len(payload))
            self._offset += sizes[-1] + records.OVERHEAD
            if self._offset - flushed >= _BATCH_BYTES:
                self._file.write(buffers)
                buffers, flushed = [], self._offset
        write.structure = layout.id
        write.codecs.extend(codecs)
        write.sizes.extend(sizes)
        entry.trail.CopyFrom(self._catalog.position.trail)
        offset = self._offset
        buffers.append(self._record(entry))
        self._file.write(buffers)
        time = write.time if write.HasField("time") else math.nan
        length = self._offset - offset
        return Row(write.frame, layout.id, self._segment, offset, length, offset - first, time)

    def commit(self, row: Row, layout: Layout) -> None:
        self._catalog.structures[layout.id] = layout.data
        self._catalog.add(row)
        self._catalog.position.offset = self._offset

    def rewind(self, frame: int) -> None:
        entry = scene_pb2.Entry(rewind=frame, trail=self._catalog.position.trail)
        self._file.write(self._twice(entry))
        self._catalog.rewind(frame)
        self._catalog.position.offset = self._offset

    def require_in_place(self) -> None:
        """Once the scene has been moved or deleted, its path may be another scene's."""
        if not self._file.is_in_place():
            path = self._storage.path
            raise SceneNotFoundError(f"{path} was moved or deleted while it was written.")

    def sync(self) -> None:
        """Make the segment durable, then say so in the mark."""
        self._file.sync()
        self.require_in_place()
        if not self._named:
            self._storage.sync("store")
            self._named = True
        self._storage.replace(MARK, records.frame(self._catalog.position.SerializeToString()))

    def close(self) -> None:
        self._file.close()
