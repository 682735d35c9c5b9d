"""A scene's two locks: one for its writer, and one for whoever edits what describes it."""

import contextlib
from collections.abc import Iterator

from simlog._storage import Lock, Storage, disk_of
from simlog.errors import SceneLockedError, SceneNotFoundError

WRITE_LOCK = "store/write.lock"
EDIT_LOCK = "store/edit.lock"


def _lock(storage: Storage, name: str, *, wait: bool) -> Lock:
    disk = disk_of(storage)
    try:  # Another program's scene has no such folder until simlog first changes it.
        disk.make_folder("store", parents=False)
    except FileNotFoundError:
        raise SceneNotFoundError(f"The scene {storage.path} has been removed.") from None
    return disk.lock(name, wait=wait)


def take_lock(storage: Storage) -> Lock:
    try:
        return _lock(storage, WRITE_LOCK, wait=False)
    except BlockingIOError:
        raise SceneLockedError(
            f"{storage.path} already has a writer: another process, or another Scene object in "
            "this one. Close that one first, or create a new scene."
        ) from None


@contextlib.contextmanager
def editing(storage: Storage) -> Iterator[None]:
    """Keep others from changing a scene's properties or manifest between a read and a write."""
    lock = _lock(storage, EDIT_LOCK, wait=True)
    try:
        yield
    finally:
        lock.release()
