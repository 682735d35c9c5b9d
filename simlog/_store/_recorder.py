"""The writer's side of a scene: its lock, the order of checks, the syncs, and recovery."""

import contextlib
import functools
import threading
import time as clock
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from simlog._model import STATIC, Layout, Snapshot, Tolerance, tolerance_of, view_of
from simlog._storage import Lock, attempt
from simlog._store._background import Background
from simlog._store.journal import INDEX, MAX_FRAME, Appender, Store, take_lock
from simlog.errors import (
    InputError,
    Malformed,
    SceneNotFoundError,
    SimlogError,
    storage_error,
    suggest,
)
from simlog.proto.scene_pb2 import Entry, Manifest

SYNC_SECONDS = 30.0


class Recorder:
    """It holds no reference to its Scene, so that dropping the Scene can close it."""

    def __init__(
        self, store: Store, settings: Callable[[Manifest], None] | None, background: bool
    ) -> None:
        self._store = store
        self._new_settings = settings
        self._order = threading.RLock()  # around each public method
        self._queue = Background() if background else None
        self._lock: Lock | None = None
        self._appender: Appender | None = None
        self._compression = "fast"
        self._tolerance: Tolerance = None
        self._synced_at = 0.0
        self._unsynced = False
        self._is_first = True
        # The last write's layout and the frame after it, while the queue may be ahead of the log.
        self._ahead: tuple[Layout, int] | None = None

    def write(self, snapshot: Snapshot, frame: int | None, time: float | None, exact: bool) -> None:
        snapshot = self._store.adapt(snapshot)
        with self._order:
            if self._queue is None or frame == STATIC:
                self.settle()
                with self._store.lock:
                    self._append(snapshot, self._admit(snapshot.layout, frame), time, exact)
                return
            if self._queue.has_failed:
                self.settle()
            layout, following = self._ahead or (None, 0)
            frame = following if frame is None and layout is snapshot.layout else frame
            if layout is not snapshot.layout or frame is None or not following <= frame < MAX_FRAME:
                self.settle()
                with self._store.lock:
                    frame = self._admit(snapshot.layout, frame)
                    following = self._store.catalog.rows.last_frame() + 1
            size = sum(array.nbytes for array in snapshot.arrays)
            self._queue.wait_for_room(size)
            copy = snapshot._replace(arrays=self._queue.copies(snapshot.arrays, size))
            self._queue.submit(
                frame, size, functools.partial(self._append, copy, frame, time, exact)
            )
            self._ahead = (snapshot.layout, max(following, frame + 1))

    def next_frame(self) -> int:
        """The frame that a write would get. It takes the lock, so that this stays true."""
        with self._order:
            if self._ahead is not None:
                return self._ahead[1]
            with self._store.lock:
                if self._lock is None:
                    self._acquire()
                return self._store.catalog.rows.last_frame() + 1

    def settle(self) -> None:
        """Wait for the queued writes, and raise if one has failed."""
        if self._queue is not None:
            with self._order:
                self._queue.drain()
                self._ahead = None
                self._queue.raise_failure()

    def _admit(self, layout: Layout, frame: int | None) -> int:
        """Check a write against what the scene holds, and return its frame."""
        if self._lock is None:
            self._acquire()
        if self._is_first:
            self._is_first = False
            self._warn_of_misspelt_tolerances(layout)
        catalog = self._store.catalog
        last = catalog.rows.last_frame()
        frame = last + 1 if frame is None else frame
        if frame > MAX_FRAME:
            raise InputError(f"A frame number can be at most 2**62, and {frame} is more.")
        static = catalog.layouts(rows) if (rows := catalog.static()) else ()
        try:
            if frame == STATIC:
                view_of((), (*static, layout))
                for view, _ in catalog.views():
                    view_of(view.frame_layouts, (*static, layout))
            elif frame <= last or static:
                view_of((*catalog.layouts(catalog.rows.at(frame)), layout), static)
        except Malformed as error:
            raise InputError(f"Cannot write this to {self._store.path}: {error}.") from None
        self._store.admit(layout)
        return frame

    def _acquire(self) -> None:
        store = self._store
        with attempt(f"write to {store.path}"):
            lock = take_lock(store.storage)
        try:
            store.require_same_scene()
            store.refresh()
            store.catalog.require_whole()
            if self._new_settings is not None:
                store.edit_manifest(self._new_settings)
                self._new_settings = None
            self._compression = store.manifest.compression
            self._tolerance = tolerance_of(store.manifest)
        except BaseException:
            lock.release()
            raise
        self._lock, self._synced_at = lock, clock.monotonic()

    def _warn_of_misspelt_tolerances(self, layout: Layout) -> None:
        names = [node.name for node in layout.root.walk()]
        for name in self._tolerance if isinstance(self._tolerance, Mapping) else ():
            if name not in names and (hint := suggest(name, names)).endswith("?"):
                message = f"tolerance names {name!r}, which this state lacks.{hint}"
                warnings.warn(message, stacklevel=6)

    def _with_appender(self, action: str, work: Callable[..., None], *arguments: Any) -> None:
        """A failure ends the segment. The next write reads the log again and starts another."""
        try:
            if self._appender is None:
                self._store.require_same_scene()
                self._appender = self._store.begin()
            self._unsynced = True
            work(self._appender, *arguments)
        except BaseException as error:
            self._end_segment()
            self._store.forget()
            if isinstance(error, OSError) and not isinstance(error, SimlogError):
                raise storage_error(f"{action} {self._store.path}", error) from error
            raise

    def _end_segment(self) -> None:
        appender, self._appender = self._appender, None
        if appender is not None:
            appender.close()

    def _append(self, snapshot: Snapshot, frame: int, time: float | None, exact: bool) -> None:
        entry = Entry()
        entry.write.frame = frame
        if time is not None:
            entry.write.time = time
        tolerance = None if exact else self._tolerance
        action = "write static leaves to" if frame == STATIC else f"write frame {frame} to"
        with self._store.lock:
            self._with_appender(
                action, self._store.append, entry, snapshot, self._compression, tolerance
            )
            if clock.monotonic() - self._synced_at >= SYNC_SECONDS:
                try:
                    self._sync()
                except SimlogError as error:
                    error.add_note("The write itself was stored, but a loss of power may undo it.")
                    raise

    def rewind(self, frame: int) -> None:
        with self._order:
            self.settle()
            with self._store.lock:
                if self._lock is None:
                    self._acquire()
                if frame < self._store.catalog.rows.last_frame():
                    self._with_appender("rewind", self._store.rewind, frame)

    def _sync(self) -> None:
        self._synced_at = clock.monotonic()
        if self._unsynced:
            self._with_appender("sync", self._store.sync)
            # The index can be rebuilt, so it need not be durable.
            index = self._store.catalog.to_index()
            self._store.storage.replace(INDEX, index, durable=False)
            self._unsynced = False

    def flush(self) -> None:
        with self._order:
            try:
                self.settle()
            finally:
                with self._store.lock:
                    self._sync()

    def close(self, *, sync: bool = True) -> Lock | None:
        """Let go of the files. Without `sync`, the lock is handed to the caller instead."""
        with self._order:
            lock = self._lock
            try:
                if sync:
                    self.flush()
                elif self._queue is not None:
                    self._queue.drain()
            finally:
                # An interrupted wait must not leave the worker writing without the lock.
                if self._queue is not None:
                    self._queue.drain()
                    self._queue.release_memory()
                self._end_segment()
                self._lock, self._unsynced, self._ahead = None, False, None
                if lock is not None and sync:
                    lock.release()
            return None if sync else lock

    def finalize(self) -> None:
        """Close on behalf of a Scene that was dropped, or is still open when the program ends."""
        # The collector may run this in a thread that the queue is waiting for.
        if self._queue is not None and threading.current_thread().name.startswith("simlog-"):
            threading.Thread(target=self.finalize, daemon=False).start()
            return
        with contextlib.suppress(SceneNotFoundError):  # Whoever deleted it has no use for a sync.
            self.close()

    def disown(self) -> None:
        """In the child after a fork: the segment, the lock and the queue stay the parent's."""
        self._end_segment()
        if self._lock is not None:
            self._store.forget()
        self._order = threading.RLock()
        self._queue = self._queue and Background()
        self._lock, self._unsynced, self._ahead = None, False, None

    def write_frames(
        self,
        first: Snapshot,
        stacks: list[Any],
        count: int,
        times: Any,
        *,
        frame: int | None = None,
    ) -> None:
        """`count` frames like `first`, whose arrays lie along the first axes of `stacks`.

        `times` is None, or a float64 array that has NaN for a frame without a time.
        """
        with self._order:
            for n in range(count):
                time = None if times is None or times[n] != times[n] else float(times[n])
                snapshot = first._replace(arrays=[stack[n, ...] for stack in stacks])
                self.write(snapshot, None if frame is None else frame + n, time, exact=False)
