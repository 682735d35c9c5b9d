"""The writing end of the log: one open segment, and the sync that makes it durable."""

import math
import os
import secrets
from collections.abc import Iterable

from simlog import records
from simlog.errors import SceneNotFoundError
from simlog.proto import scene_pb2
from simlog.records import Buffer
from simlog.scene._catalog import Catalog, segment_name
from simlog.scene._files import Files, replace_file, sync_path
from simlog.scene._layout import Layout
from simlog.scene._manifest import VERSION
from simlog.scene._rows import Row
from simlog.scene._scan import segment_numbers

_BATCH_BYTES = 2 << 20

# A record, ready to be written: its codec, and its head, payload and tail.
Block = tuple[int, bytes, Buffer, bytes]


class Appender:
    """Adds a segment to the log that `catalog` has read to its end. The caller holds the lock.

    After any error it must be closed: its segment ends at the last whole entry.
    """

    def __init__(self, files: Files, catalog: Catalog) -> None:
        self._path = files.path
        self._catalog = catalog
        here = catalog.position
        # The new start vouches for all that came before, so that must be durable first.
        if os.path.exists(earlier := f"{self._path}/{segment_name(here.segment)}"):
            sync_path(earlier)
        start = scene_pb2.Start(version=VERSION, previous=here)
        self._segment = max([here.segment, *segment_numbers(files)]) + 1
        self._marker = secrets.randbits(64) | 1
        self._offset = 0
        self._structures: set[int] = set()
        self._named = False  # whether the directory's entry for the segment is durable
        self.file = f"{self._path}/{segment_name(self._segment)}"
        self._descriptor = os.open(self.file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            records.write_all(self._descriptor, self._twice(scene_pb2.Entry(start=start)))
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
                records.write_all(self._descriptor, buffers)
                buffers, flushed = [], self._offset
        write.structure = layout.id
        write.codecs.extend(codecs)
        write.sizes.extend(sizes)
        entry.trail.CopyFrom(self._catalog.position.trail)
        offset = self._offset
        buffers.append(self._record(entry))
        records.write_all(self._descriptor, buffers)
        time = write.time if write.HasField("time") else math.nan
        length = self._offset - offset
        return Row(write.frame, layout.id, self._segment, offset, length, offset - first, time)

    def commit(self, row: Row, layout: Layout) -> None:
        self._catalog.structures[layout.id] = layout.data
        self._catalog.add(row)
        self._catalog.position.offset = self._offset

    def rewind(self, frame: int) -> None:
        entry = scene_pb2.Entry(rewind=frame, trail=self._catalog.position.trail)
        records.write_all(self._descriptor, self._twice(entry))
        self._catalog.rewind(frame)
        self._catalog.position.offset = self._offset

    def is_in_place(self) -> bool:
        """False once the scene has been moved or deleted. Its path may be another scene's now."""
        try:
            return os.path.samestat(os.fstat(self._descriptor), os.stat(self.file))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def sync(self) -> None:
        """Make the segment durable, then say so in the mark."""
        os.fsync(self._descriptor)
        if not self.is_in_place():
            raise SceneNotFoundError(f"{self._path} was moved or deleted while it was written.")
        if not self._named:
            sync_path(f"{self._path}/store")
            self._named = True
        mark = records.frame(self._catalog.position.SerializeToString())
        replace_file(f"{self._path}/store/mark", mark)

    def close(self) -> None:
        os.close(self._descriptor)
