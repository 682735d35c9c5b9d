"""Making an npz scene's files durable. That takes an fsync for each, so it starts early."""

import contextlib
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from simlog.scene._files import sync_path
from simlog.scene._npz_leaves import Place
from simlog.scene._npz_names import PENDING_FOLDER, STATIC_FOLDER

_BATCH_BYTES = 4 << 20
# These only wait for the disk, which serves many of them with one flush of its cache.
_THREADS = 8


class Syncer:
    """Syncs batches of files behind the writer's back. `sync` waits, and raises their errors."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._waiting: list[Place] = []
        self._bytes = 0
        self._running: list[Future[None]] = []

    def add(self, places: Iterable[Place], size: int) -> None:
        self._waiting += places
        self._bytes += size
        if self._bytes >= _BATCH_BYTES and all(job.done() for job in self._running):
            self._start(1)

    def sync(self) -> None:
        """Make all that was added durable, and the names in the scene's folders."""
        if len(self._waiting) >= _THREADS:
            self._start(_THREADS)
        self._files(self._waiting)
        self._waiting, self._bytes = [], 0
        self._collect()
        self.sync_names()

    def sync_names(self) -> None:
        for folder in (PENDING_FOLDER, STATIC_FOLDER, ""):
            self._one(folder)

    def _start(self, threads: int) -> None:
        if all(job.done() for job in self._running):
            self._collect()
        pool = ThreadPoolExecutor(threads, thread_name_prefix="simlog-sync")
        shares = [self._waiting[n::threads] for n in range(threads)]
        with contextlib.suppress(RuntimeError):  # No thread starts while the interpreter exits.
            self._running += [pool.submit(self._files, share) for share in shares]
            self._waiting, self._bytes = [], 0
        pool.shutdown(wait=False)

    def _collect(self) -> None:
        while self._running:
            self._running.pop().result()

    def _files(self, places: list[Place]) -> None:
        for place in places:
            if not self._one(place.pending):
                self._one(place.name)

    def _one(self, name: str) -> bool:
        try:
            sync_path(f"{self._path}/{name}")
        except FileNotFoundError:  # If it should be there, reading it will say so.
            return False
        return True
