"""Locks between processes. The system releases them when their holder dies."""

import contextlib
import errno
import fcntl
import os
import threading
import time

from simlog._storage._forks import after_fork
from simlog.errors import InputError, StorageError

_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL)
# A lock costs an open file. Beyond this many, as in a large batch, one file stands for several:
# it gets a hard link beside each lock file, and whoever wants that lock must test the link too.
_MOST_OPEN = 32
_LINK = ".shared.lock"
_ONLOOKER_SECONDS = 5.0
_MOST_ATTEMPTS = 100

_open: set["_LockedFile"] = set()
_shared: list["_LockedFile"] = []
_changing = threading.RLock()


def _is_locking() -> bool:
    if (setting := os.environ.get("SIMLOG_LOCKING") or "1") not in ("0", "1"):
        raise InputError(f"SIMLOG_LOCKING must be 0 or 1, not {setting!r}.")
    return setting == "1"


def _flock(descriptor: int, path: str, *, shared: bool, wait: bool = False) -> bool:
    """Returns false if another holds the lock."""
    try:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(descriptor, kind | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        raise StorageError(
            error.errno,
            f"Cannot lock {path}: its file system does not support flock ({error.strerror}). "
            "Lustre needs the mount option flock. If only one process at a time writes there, "
            "set SIMLOG_LOCKING=0 to go on without locks.",
        ) from error
    return True


def _is_held(path: str) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        return not _flock(descriptor, path, shared=True)
    finally:
        os.close(descriptor)


def is_locked(path: str) -> bool | None:
    """None where locks cannot tell. It makes no file, and keeps nobody from the lock."""
    with contextlib.suppress(StorageError, PermissionError):
        return (_is_held(path) or _is_held(path + _LINK)) if _is_locking() else None
    return None


class _LockedFile:
    def __init__(self, path: str, wait: bool) -> None:
        self.links: set[str] = set()
        self.descriptor: int | None = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        _open.add(self)
        try:
            deadline = time.monotonic() + _ONLOOKER_SECONDS
            while not _flock(self.descriptor, path, shared=False, wait=wait):
                if _is_held(path) or time.monotonic() > deadline:
                    raise BlockingIOError(errno.EAGAIN, "it is locked", path)
                time.sleep(0.001)  # Only `is_locked` was in the way.
        except BaseException:
            self.close()
            raise

    def has_name(self, path: str) -> bool:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return self.descriptor is not None and os.path.samestat(
                os.fstat(self.descriptor), os.stat(path)
            )
        return False

    def link(self, path: str) -> bool:
        """Returns false where that cannot be done, as on another disk."""
        source = next(filter(self.has_name, self.links), None)
        with contextlib.suppress(OSError):
            if source is not None:
                os.link(source, path)
                self.links.add(path)
        return path in self.links

    def release(self) -> None:
        if self.descriptor is not None:
            # A child that has forked, but not yet closed its copy, would keep the lock alive.
            fcntl.flock(self.descriptor, fcntl.LOCK_UN)
            self.close()

    def close(self) -> None:
        _open.discard(self)
        descriptor, self.descriptor = self.descriptor, None
        if descriptor is not None:
            os.close(descriptor)


class Lock:
    """An exclusive lock on a file. Raises BlockingIOError if it is taken and `wait` is false.

    All who want one lock must agree on `wait`. Its holder may delete the file, as a last act.
    """

    def __init__(self, path: str, *, wait: bool) -> None:
        self._link = path + _LINK
        self._file: _LockedFile | None = None
        if not _is_locking():
            return
        for _ in range(_MOST_ATTEMPTS):
            if file := self._take(path, wait):
                self._file = file
                return
        raise BlockingIOError(errno.EAGAIN, "it keeps being replaced", path)

    def _take(self, path: str, wait: bool) -> _LockedFile | None:
        """None if its last holder has deleted the file meanwhile."""
        own, taken = _LockedFile(path, wait), None
        try:
            if not wait and _is_held(self._link):
                raise BlockingIOError(errno.EAGAIN, "it is locked", path)
            if not own.has_name(path):
                return None
            if not wait:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self._link)
            taken = _share(self._link) if not wait and len(_open) > _MOST_OPEN else own
            return taken
        finally:
            if taken is not own:
                own.release()

    def release(self) -> None:
        with _changing:
            file, self._file = self._file, None
            if file is None:
                return
            if self._link in file.links:
                file.links.remove(self._link)
                if file.has_name(self._link):  # Or else its folder has been moved or deleted.
                    os.unlink(self._link)
            if not file.links:
                _shared[:] = [other for other in _shared if other is not file]
                file.release()


def _share(link: str) -> _LockedFile:
    with _changing:
        for file in _shared[::-1]:
            if link not in file.links and file.link(link):
                return file
        _shared.append(file := _LockedFile(link, wait=False))
        file.links.add(link)
        return file


@after_fork
def _close_inherited() -> None:
    global _changing
    _changing = threading.RLock()
    _shared.clear()
    for file in list(_open):
        file.close()
