"""Telling the scene that was opened from one that has taken its path.

It is checked before a change, and after a read has failed. Another scene's entries fail their
seals, so a sound read needs no check. Version 1 and npz have no seals, and check after each read.
"""

import contextlib

from simlog._format.journal import Store, read_manifest, require_scene
from simlog._storage import Storage
from simlog._store._directory import open_store
from simlog.errors import CorruptSceneError, SimlogError


class Identity:
    """The number in a scene's manifest. At a URL, the first look at the scene tells it."""

    def __init__(self, storage: Storage, number: int | None = None) -> None:
        self._storage, self.number = storage, number
        if number is None and not storage.request_bytes:
            with contextlib.suppress(SimlogError):  # Its first use says what is wrong.
                manifest = read_manifest(storage)
                self.number = None if manifest is None else manifest.identity

    def open(self, format: str | None) -> Store:
        store = open_store(self._storage, format)
        if self.number is None:
            self.number = store.identity
        elif store.identity != self.number:
            self.require()
        return store

    def require(self) -> None:
        """Raises SceneNotFoundError if the scene has been moved or removed."""
        if self.number is None:
            self.open(None)
            return
        with contextlib.suppress(CorruptSceneError):  # A damaged scene is still a scene.
            if manifest := require_scene(self._storage, self.number):
                self.number = manifest.identity
