"""A model of what a disk holds after a loss of power: what was synced, and any part of the rest."""

import os
import stat
import threading
from pathlib import Path

SECTOR = 512


class Disk:
    """Takes the place of `os.fsync`, and notes each file's length and each folder's names."""

    def __init__(self):
        self.before_sync = None
        self._lock = threading.RLock()
        self._image = None  # What happens in there is no part of the model.
        self._pinned = {}  # A descriptor for each inode keeps its bytes, and its number unique.
        self._lengths = {}
        self._names = {}

    def __enter__(self):
        self._fsync, os.fsync = os.fsync, self._sync
        return self

    def __exit__(self, *exception):
        os.fsync = self._fsync
        for descriptor in self._pinned.values():
            os.close(descriptor)

    def _pin(self, path):
        inode = os.stat(path).st_ino
        if inode not in self._pinned:
            self._pinned[inode] = os.open(path, os.O_RDONLY)
        return inode

    def _listing(self, inode):
        folder = f"/proc/self/fd/{self._pinned[inode]}"
        return {name: self._pin(f"{folder}/{name}") for name in os.listdir(folder)}

    def _sync(self, descriptor):
        if self._image and Path(f"/proc/self/fd/{descriptor}").resolve().is_relative_to(
            self._image
        ):
            return
        if self.before_sync and threading.current_thread() is threading.main_thread():
            self.before_sync()
        with self._lock:
            inode, status = self._pin(f"/proc/self/fd/{descriptor}"), os.fstat(descriptor)
            if stat.S_ISDIR(status.st_mode):
                self._names[inode] = self._listing(inode)
            else:
                self._lengths[inode] = status.st_size

    def after_power_loss(self, source, target, rng):
        self._image = target.resolve()
        with self._lock:
            self._copy(self._pin(source), target, rng, risk=rng.choice([0.05, 0.3, 1]))
        return target

    def _copy(self, inode, target, rng, risk):
        descriptor = self._pinned[inode]
        status = os.fstat(descriptor)
        if stat.S_ISDIR(status.st_mode):
            target.mkdir()
            synced, now = self._names.get(inode, {}), self._listing(inode)
            for name in sorted({*synced, *now}):
                if child := (synced if rng.random() < risk else now).get(name):
                    self._copy(child, target / name, rng, risk)
            return
        data, safe = bytearray(os.pread(descriptor, status.st_size, 0)), self._lengths.get(inode, 0)
        if len(data) > safe and rng.random() < risk:
            if rng.random() < 0.5:
                del data[rng.choice([safe, rng.randint(safe, len(data))]) :]
            for _ in range(rng.randrange(4) if len(data) > safe else 0):
                first = rng.randrange(safe, len(data)) // SECTOR * SECTOR
                start, stop = (
                    max(first, safe),
                    min(first + rng.choice([1, 8, 999]) * SECTOR, len(data)),
                )
                data[start:stop] = bytes(stop - start)
        target.write_bytes(data)
