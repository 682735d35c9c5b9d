"""The core of recording: the scene's lock, its open segment, and one write at a time."""

import time as clock
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from simlog._format.journal import (
    INDEX,
    MAX_FRAME,
    Appender,
    FastAppender,
    ReplacedWrites,
    Store,
    place_of,
    take_lock,
)
from simlog._format.log import Tolerances
from simlog._model import STATIC, Coding, Declared, Snapshot, as_addition, coding_of
from simlog._storage import Lock, attempt
from simlog._store._admission import Admission, Shards, check_tolerance_names
from simlog._store._checkpoints import Checkpoints, Saved, moment_of
from simlog._store._compacting import compact, is_compact, tidy, upgrade
from simlog._store._moments import (
    Repeated,
    moment_now,
    note_positions,
    position_in,
    way_back,
)
from simlog.errors import InputError, SimlogError, storage_error
from simlog.proto.scene_pb2 import Manifest, Moment

SYNC_SECONDS = 30.0


class Writer:
    """Each call has reached the files when it returns. The caller holds the store's lock.

    Attributes:
        fast_appender: The one that the segment has open, if any. The catalog may lack its writes.
        is_job: Whether it has resumed or taken a checkpoint since it took the lock. If not, its
            writes to a scene with checkpoints are *additions*, which a return to one keeps.
    """

    def __init__(
        self,
        store: Store,
        settings: Callable[[Manifest], None] | None,
        declared: Callable[[], Declared],
        syncs_itself: bool,
    ) -> None:
        self.store = store
        self.coding = Coding("fast", None, 1)
        self.tolerances = Tolerances(store, declared)
        self.appender: Appender | None = None
        self.fast_appender: FastAppender | None = None
        self.is_synced = True
        self.sync_due_at = 0.0
        self.checkpoints: Checkpoints  # as of the last time that it took the lock
        self._lock: Lock | None = None
        self._new_settings, self._syncs_itself = settings, syncs_itself
        self._admission = Admission(store)
        self._has_checked_tolerance = False
        self._closed_after: int | None = None  # the last frame, if the writer before had closed
        self.is_job = False

    # The lock.

    def acquire(self) -> None:
        """Become the scene's writer, unless it is."""
        if self._lock is not None:
            return
        self.store.require_same_scene()
        with attempt(f"write to {self.store.path}"):
            lock = take_lock(self.store.storage)
        try:
            self._take_over()
        except BaseException:
            lock.release()
            raise
        self._lock, self.sync_due_at = lock, clock.monotonic() + SYNC_SECONDS

    def _take_over(self) -> None:
        store = self.store
        must_begin = store.take_over()
        store.catalog.require_whole()
        self._closed_after = store.catalog.rows.last_frame() if store.catalog.is_closed else None
        with attempt(f"write to {store.path}"):
            store.unfold()
            tidy(store.storage)
            upgrade(store)
        self.checkpoints = Checkpoints(store)
        if (newest := next(reversed(self.checkpoints), None)) is None:
            store.checkpointed, store.catalog.replaced = (0, 0), ReplacedWrites(None)
        else:
            store.checkpointed = place_of(store.catalog.position)
            self._locate(newest)
        if self._new_settings is not None:
            store.edit_manifest(self._new_settings)
            self._new_settings = None
        self.coding = coding_of(store.manifest)
        self._admission.forget()
        self.tolerances.forget()
        if must_begin:
            self.begin_segment()

    def _locate(self, saved: Saved) -> None:
        """An earlier release may have lost a checkpoint's place. What comes now is later anyway."""
        store, here = self.store, self.store.catalog.position
        if here.segment and position_in(store, moment_of(store.storage, saved)) is None:
            note_positions(store.storage, {saved: here})

    def hand_over(self) -> Lock | None:
        """Stop writing, without a sync. The caller releases the lock."""
        lock, self._lock, self.is_synced = self._lock, None, True
        self.is_job = False
        self.end_segment()
        return lock

    @property
    def has_lock(self) -> bool:
        return self._lock is not None

    @property
    def was_closed(self) -> bool:
        """Whether the writer of the last frame closed the scene."""
        return self._closed_after == self.store.catalog.rows.last_frame()

    # The segment.

    def _with_appender(self, action: str, work: Callable[..., None], *arguments: Any) -> None:
        """A failure ends the segment. The next write reads the log again and starts another."""
        try:
            if self.appender is None:
                self.store.require_same_scene()
                self.appender = self.store.begin()
                self.store.is_appending = True
            self.appender.require_in_place()
            self.is_synced = False
            work(self.appender, *arguments)
        except BaseException as error:
            self.fail(action, error)

    def begin_segment(self) -> None:
        """Unless one is open."""
        self._with_appender("write to", lambda appender: None)

    def end_segment(self) -> None:
        appender, self.appender, self.fast_appender = self.appender, None, None
        self.store.is_appending = False
        if appender is not None:
            appender.close()

    def fail(self, action: str, error: BaseException) -> NoReturn:
        self.end_segment()
        self.store.forget()
        if isinstance(error, OSError) and not isinstance(error, SimlogError):
            raise storage_error(f"{action} {self.store.path}", error) from error
        raise error

    def is_sync_due(self) -> bool:
        return clock.monotonic() >= self.sync_due_at

    def sync(self, is_last: bool = False) -> None:
        self.sync_due_at = clock.monotonic() + SYNC_SECONDS
        if not self.is_synced or (is_last and self.appender is not None):
            self._with_appender("sync", self.store.sync, is_last)
            # The index can be rebuilt, so it need not be durable.
            self.store.storage.replace(INDEX, self.store.catalog.to_index(), durable=False)
            self.is_synced = True

    def finish(self) -> None:
        """The last sync before the lock is released. A small scene becomes one file."""
        is_plain = self.appender and self.appender.is_foldable and not self.store.manifest.parted
        if is_plain and not self.checkpoints:
            self._with_appender("sync", self.store.fold)
            self.is_synced = True
        else:
            self.sync(is_last=True)

    # Writes.

    def next_frame(self) -> int:
        """Numbers go on from the newest checkpoint's frame, even if `compact` has dropped it."""
        self.acquire()
        floor = min(self.checkpoints.last_frame, MAX_FRAME)
        return max(self.store.catalog.rows.last_frame(), floor) + 1

    def admit(self, snapshot: Snapshot, frame: int | None) -> tuple[Snapshot, int]:
        """Check a write against what the scene holds. Returns it as it is stored, and its frame."""
        self.acquire()
        if not self._has_checked_tolerance and frame != STATIC:
            check_tolerance_names(self.coding.tolerance, snapshot.layout)
            self._has_checked_tolerance = True
        frame = self.next_frame() if frame is None else frame
        if frame > MAX_FRAME:
            raise InputError(f"A frame number can be at most 2**62, and {frame} is more.")
        fitted = self._admission.fit(snapshot, frame)
        self.store.admit(snapshot.layout)
        return fitted, frame

    def has_static(self, snapshot: Snapshot, shards: Shards) -> bool:
        """A script may give them before it resumes. Then none may be one that would go."""
        store, oldest = self.store, next(iter(self.checkpoints), None)
        if not self._admission.has_static(snapshot, shards):
            return False
        if self.is_job or oldest is None:
            return True
        position = position_in(store, moment_of(store.storage, oldest))
        overlay, rows = store.catalog.writes(STATIC)
        return position is None or all(
            rows[write].place < place_of(position) or overlay.layouts[write].is_addition
            for write in {overlay.leaves[leaf.name][0] for leaf in snapshot.layout.leaves}
        )

    def marked(self, snapshot: Snapshot, frame: int) -> Snapshot:
        """As an addition, if it is one."""
        if self.is_job or not self.checkpoints:
            return snapshot
        first = next(iter(self.store.catalog.writes(frame).overlay.layouts.values()), None)
        is_appended = frame != STATIC and (first is None or first.is_appended)
        return snapshot._replace(layout=as_addition(snapshot.layout, is_appended))

    def append(self, snapshot: Snapshot, frame: int, time: float | None, exact: bool) -> None:
        """Store a write that has been admitted."""
        snapshot = self.marked(snapshot, frame)
        coding = Coding(self.coding.compression, None, 1) if exact else self.coding
        coding = self.tolerances.coding(coding, snapshot, frame)
        action = "write static leaves to" if frame == STATIC else f"write frame {frame} to"
        self._with_appender(action, self.store.append, snapshot, frame, time, coding)
        if self._syncs_itself and self.is_sync_due():
            try:
                self.sync()
            except SimlogError as error:
                error.add_note("The write itself was stored, but a loss of power may undo it.")
                raise

    # Withdrawing.

    def rewind(self, frame: int) -> None:
        # They go first, and the newest first, so that none is ever ahead of the frames.
        self.checkpoints.delete(one for one in reversed(self.checkpoints) if one.frame > frame)
        if frame < self.store.catalog.rows.last_frame():
            self._with_appender("rewind", self.store.rewind, frame)

    def moment(self) -> Moment:
        store = self.store
        if store.manifest.unlogged:  # Another program's frames get their places in a log.
            self.begin_segment()
        store.checkpointed = place_of(store.catalog.position)
        store.catalog.replaced = ReplacedWrites(store.checkpointed)
        self.sync()
        self.is_job = True
        return moment_now(store)

    def return_to(self, saved: Saved, repeated: Repeated | None) -> None:
        store = self.store
        frame, back_to = way_back(store, saved, repeated)
        self.checkpoints.delete(one for one in reversed(self.checkpoints) if one > saved)
        self._admission.forget()
        if back_to is not None or frame < store.catalog.rows.last_frame():
            self._with_appender("rewind", store.rewind, frame, back_to)
        store.checkpointed = place_of(store.catalog.position)
        if store.catalog.replaced.since is None:
            store.catalog.replaced = ReplacedWrites(store.checkpointed)
        self.sync()
        self._locate(saved)

    def compact(self, dropped: NDArray[np.int64], advance: Callable[[int], object]) -> None:
        store = self.store

        def work(last: Appender) -> None:
            if self.checkpoints:  # Even after a failure, they may need all of the new segment.
                store.checkpointed = store.next_segment() + 1, 0
            self.appender = compact(store, dropped, advance)
            store.checkpointed = min(store.checkpointed, place_of(store.catalog.position))
            last.close()

        if len(dropped) or not is_compact(store):
            self._with_appender("compact", work)
            self.sync()
