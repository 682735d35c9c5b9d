"""Making an npz scene's files durable. That takes an fsync for each, so it starts early."""

import contextlib
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from simlog._format.npz._leaves import Place
from simlog._format.npz._names import PENDING_FOLDER, STATIC_FOLDER
from simlog._storage import Storage, each

_BATCH_BYTES = 4 << 20
# These only wait for the disk, which serves many of them with one flush of its cache.
_THREADS = 8


class Syncer:
    """Syncs batches of files behind the writer's back. `sync` waits, and raises their errors."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._waiting: list[Place] = []
        self._bytes = 0
        self._running: Future[None] | None = None
        self._is_named = False  # whether the name of the pending folder itself is durable

    def add(self, places: Iterable[Place], size: int) -> None:
        self._waiting += places
        self._bytes += size
        if self._bytes >= _BATCH_BYTES and (self._running is None or self._running.done()):
            self._collect()
            pool = ThreadPoolExecutor(1, thread_name_prefix="simlog-sync")
            with contextlib.suppress(RuntimeError):  # No thread starts while the interpreter exits.
                self._running = pool.submit(each, self._file, self._waiting, 1)
                self._waiting, self._bytes = [], 0
            pool.shutdown(wait=False)

    def sync(self) -> None:
        """Make all that was added durable, and the names in the scene's folders."""
        each(self._file, self._waiting, _THREADS if len(self._waiting) >= _THREADS else 1)
        self._waiting, self._bytes = [], 0
        self._collect()
        self.sync_names()

    def sync_names(self) -> None:
        for folder in (PENDING_FOLDER, STATIC_FOLDER, ""):
            self._one(folder)
        if not self._is_named and self._storage.exists(PENDING_FOLDER):
            self._is_named = self._one("store")

    def _collect(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running.result()

    def _file(self, place: Place) -> None:
        if not self._one(place.pending):
            self._one(place.name)

    def _one(self, name: str) -> bool:
        try:
            self._storage.sync(name)
        except FileNotFoundError:  # If it should be there, reading it will say so.
            return False
        return True
