"""Locks between processes. The system releases them when their holder dies."""

import os

from simlog._storage._forks import after_fork
from simlog.errors import StorageError

_held: set["FileLock"] = set()


class FileLock:
    """An exclusive lock on a file. Raises BlockingIOError if it is taken and `wait` is false."""

    def __init__(self, path: str, *, wait: bool) -> None:
        try:
            import fcntl
        except ImportError:
            raise StorageError(
                f"Cannot lock {path}: this system has no flock, so simlog can only read here."
            ) from None
        self._fcntl = fcntl
        self._descriptor: int | None = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        _held.add(self)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BaseException:
            self._close()
            raise

    def release(self) -> None:
        if self._descriptor is not None:
            # A child that has forked, but not yet closed its copy, would keep the lock alive.
            self._fcntl.flock(self._descriptor, self._fcntl.LOCK_UN)
            self._close()

    def _close(self) -> None:
        _held.discard(self)
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


@after_fork
def _close_inherited() -> None:
    for lock in list(_held):
        lock._close()
