"""A folder whose growing files will soon be synced, and so go to the disk as they are written."""

import os
from collections.abc import Sequence

from simlog._storage._disk import Disk
from simlog._storage._growing import GrowingFile
from simlog.records import Buffer

_BYTES_AT_ONCE = 8 << 20


class WriteAheadDisk(Disk):
    def append(self, name: str, head: bytes) -> GrowingFile:
        return _WriteAheadFile(self._at(name), head)


class _WriteAheadFile(GrowingFile):
    _started = 0  # The disk has begun on the bytes before this offset.

    def write(self, buffers: Sequence[Buffer]) -> None:
        super().write(buffers)
        if self.descriptor is not None and hasattr(os, "posix_fadvise"):
            waiting = os.lseek(self.descriptor, 0, os.SEEK_CUR) - self._started
            if waiting >= _BYTES_AT_ONCE:  # As in `Disk.write_ahead`.
                os.posix_fadvise(self.descriptor, self._started, waiting, os.POSIX_FADV_DONTNEED)
                self._started += waiting
