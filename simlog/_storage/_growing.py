"""A new file on a disk, which takes bytes at its end, and the syncs that make bytes durable."""

import contextlib
import errno
import fcntl
import os
import stat
from collections.abc import Iterator, Sequence

from simlog.records import Buffer

MOST_BYTES_A_CALL = 1 << 30  # macOS refuses a vector of 2 GiB.

_MOST_BUFFERS = 1024  # IOV_MAX on Linux and macOS
_MOST_OPEN = 64
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.ENOTTY)

_kept: set[int] = set()


def sync(descriptor: int) -> None:
    # On macOS, fsync leaves the bytes in the drive's cache. Network file systems offer only that.
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _CANNOT_SYNC:
                raise
    os.fsync(descriptor)


def sync_path(path: str) -> None:
    """Some file systems cannot sync a folder, nor can a user who may not list it."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        cannot = error.errno in (*_CANNOT_SYNC, errno.EBADF, errno.EACCES, errno.EPERM)
        if not (cannot and stat.S_ISDIR(os.stat(path).st_mode)):
            raise


def write_all(descriptor: int, buffers: Sequence[Buffer]) -> None:
    for start in range(0, len(buffers), _MOST_BUFFERS):
        pending = list(buffers[start : start + _MOST_BUFFERS])
        remaining = sum(map(len, pending))
        while remaining:
            is_small = remaining <= MOST_BYTES_A_CALL
            some = pending if is_small else [memoryview(pending[0])[:MOST_BYTES_A_CALL]]
            # The system may take only some of the bytes in one call.
            remaining -= (written := os.writev(descriptor, some))
            while remaining and written >= len(pending[0]):
                written -= len(pending.pop(0))
            if remaining:
                pending[0] = memoryview(pending[0])[written:]


def _created(path: str, head: bytes) -> int:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        write_all(descriptor, [head])
    except BaseException:  # On a full disk every attempt would leave an empty file.
        os.close(descriptor)
        with contextlib.suppress(OSError):
            os.unlink(path)
        raise
    return descriptor


class GrowingFile:
    """A process keeps only so many open. Others are opened for each use, and have no descriptor.

    `head` is how it begins, and tells it from any file that may take its path.
    """

    def __init__(self, path: str, head: bytes, *, exists: bool = False) -> None:
        self._path, self._head = path, head
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND) if exists else _created(path, head)
        self.descriptor: int | None = descriptor
        if len(_kept) < _MOST_OPEN:
            _kept.add(descriptor)
        else:
            self.close()

    @contextlib.contextmanager
    def _opened(self, *, appends: bool = True) -> Iterator[int]:
        descriptor = os.open(self._path, os.O_RDWR | (os.O_APPEND if appends else 0))
        try:
            if os.pread(descriptor, len(self._head), 0) != self._head:
                raise FileNotFoundError(errno.ENOENT, "another file has its name", self._path)
            yield descriptor
        finally:
            os.close(descriptor)

    def write(self, buffers: Sequence[Buffer]) -> None:
        """Hand every byte to the operating system."""
        if self.descriptor is not None:
            write_all(self.descriptor, buffers)
            return
        with self._opened() as descriptor:
            write_all(descriptor, buffers)

    def overwrite(self, offset: int, data: bytes) -> None:
        """Fill room that was left for a few bytes."""
        with self._opened(appends=False) as descriptor:
            os.lseek(descriptor, offset, os.SEEK_SET)
            write_all(descriptor, [data])

    def sync(self) -> None:
        if self.descriptor is not None:
            sync(self.descriptor)
            return
        with self._opened() as descriptor:
            sync(descriptor)

    def rename(self, name: str) -> None:
        """Within its folder."""
        path = os.path.join(os.path.dirname(self._path), name)
        os.replace(self._path, path)
        self._path = path

    def is_in_place(self) -> bool:
        """False once it has been moved or deleted. Its path may be another file's now."""
        try:
            if self.descriptor is not None:
                return os.path.samestat(os.fstat(self.descriptor), os.stat(self._path))
            with self._opened():
                return True
        except (FileNotFoundError, NotADirectoryError):
            return False

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, None
        if descriptor is not None:
            _kept.discard(descriptor)
            os.close(descriptor)
