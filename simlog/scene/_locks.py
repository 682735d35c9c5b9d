"""Locks between processes. The system releases them when their holder dies."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from simlog.errors import SceneNotFoundError

_held: set["FileLock"] = set()


class FileLock:
    """An exclusive lock on a file. Raises BlockingIOError if it is taken and `wait` is false."""

    def __init__(self, path: str, *, wait: bool) -> None:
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
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            self._close()

    def _close(self) -> None:
        _held.discard(self)
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def _close_inherited() -> None:
    for lock in list(_held):
        lock._close()


os.register_at_fork(after_in_child=_close_inherited)


def make_store_folder(scene_path: str) -> None:
    """Another program's scene has none until simlog first changes it."""
    try:
        os.mkdir(f"{scene_path}/store")
    except FileExistsError:
        pass
    except FileNotFoundError:
        raise SceneNotFoundError(f"The scene {scene_path} has been removed.") from None


@contextlib.contextmanager
def editing(scene_path: str) -> Iterator[None]:
    """Keep others from changing a scene's properties or manifest between a read and a write."""
    make_store_folder(scene_path)
    lock = FileLock(f"{scene_path}/store/edit.lock", wait=True)
    try:
        yield
    finally:
        lock.release()
