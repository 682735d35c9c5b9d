"""The writer's side of a scene: its lock, the order of checks, the syncs, and recovery."""

import contextlib
import functools
import math
import threading
import time as clock
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from simlog._model import STATIC, Coding, Declared, Layout, Node, Snapshot, coding_of
from simlog._storage import Lock, attempt, uninterrupted
from simlog._store import _background
from simlog._store._admission import Admission, Shards, check_tolerance_names
from simlog._store._background import Background
from simlog._store._checkpoints import Checkpoints, Saved
from simlog._store._chronology import Chronology
from simlog._store._compacting import compact, is_compact, tidy, upgrade
from simlog._store._habit import Habit
from simlog._store._moments import moment_now, note_positions, way_back
from simlog._store._snapshots import snapshots_of
from simlog._store.journal import (
    INDEX,
    MAX_FRAME,
    Appender,
    Lane,
    ReplacedWrites,
    Store,
    place_of,
    take_lock,
)
from simlog._store.log import LossRule, Tolerances
from simlog.errors import (
    InputError,
    SceneNotFoundError,
    SimlogError,
    storage_error,
)
from simlog.proto.scene_pb2 import Manifest, Moment, Position

SYNC_SECONDS = 30.0
_LOOK_SECONDS = 0.001  # A lane looks this often whether its scene is still there.
_BYTES_AT_ONCE = 16 << 20  # Between two such batches of frames, Ctrl-C and syncs get their turn.


class Prepared(NamedTuple):
    frame: int
    segment: int
    marker: int
    coding: Coding
    rules: dict[str, LossRule]  # for each leaf that will lie in parts


class Recorder:
    """It holds no reference to its Scene, so that dropping the Scene can close it."""

    def __init__(
        self,
        store: Store,
        settings: Callable[[Manifest], None] | None = None,
        background: bool = False,
        watches_time: bool = False,
        syncs_itself: bool = True,
        declared: Callable[[], Declared] | None = None,
    ) -> None:
        """`declared` gives the annotations that count, if the store does not have them yet."""
        self._syncs_itself = syncs_itself
        self._store = store
        self._times = Chronology(watches_time)
        self._admission = Admission(store)
        self._tolerances = Tolerances(store, declared or store.declared)
        # The static leaves that a script gives before it resumes. None from then on.
        self._opening_static: set[str] | None = set()
        self._checkpoints: Checkpoints | None = None  # as of the last time that it took the lock
        self._closed_after: int | None = None  # the last frame, if the writer before had closed
        self._new_settings = settings
        self._order = threading.RLock()  # around each public method
        self._queue = Background(store.lock) if background else None
        self._lock: Lock | None = None
        self._appender: Appender | None = None
        self._coding = Coding("fast", None, 1)
        self._synced_at = self._look_at = 0.0
        self._unsynced = False
        self._is_first = True
        # The last write's layout and the frame after it, while the queue may be ahead of the log.
        self._ahead: tuple[Layout, int] | None = None
        self._lane: Lane | None = None  # While there is one, the catalog may lack its writes.
        self._is_lane_queued = False
        self._habit = Habit()

    def repeat(self, state: Any, frame: Any, time: Any) -> bool:
        """Write a state that is like the last one, by the quickest way. False if it is not.

        A signal handler may land anywhere in it: the change is one call of the core, which a lane
        that the handler has closed refuses.
        """
        with self._order:
            lane, times = self._lane, self._times
            if lane is None or not (
                time is None or (isinstance(time, float) and time > times.latest)
            ):
                return False
            arrays = self._habit.arrays(state)
            if arrays is None or not self._in_lane(lane.native.add, arrays, frame, time):
                return False
            if time is not None:
                times.note(time)
            return True

    def write(self, snapshot: Snapshot, frame: int | None, time: float | None, exact: bool) -> None:
        with self._order:
            given = snapshot
            if self._lane is None or self._lane.layout is not snapshot.layout:
                snapshot = self._store.adapt(snapshot)  # A bad state must not take the lock.
            # Leaves that are kept have no values here. Their ranks have asked `has_static`.
            if frame == STATIC and given.kept is None and self.has_static(given, {}):
                return
            is_timed = time is not None and self._check_times(frame, [time])
            self._write(snapshot, frame, time, exact)
            if is_timed:
                self._times.note(time)  # type: ignore[arg-type]

    def _check_times(self, frame: int | None, times: Any) -> bool:
        """Returns whether they are those of new last frames."""
        if not len(times) or (frame is not None and frame < self.next_frame()):
            return False
        if math.isnan(self._times.latest):
            with self.held():
                self._times.learn(self._store)
        if len(times) > 1 or times[0] <= self._times.latest:
            self._times.check(self._store.path, times)
        return True

    def _write(
        self, snapshot: Snapshot, frame: int | None, time: float | None, exact: bool
    ) -> None:
        lane, is_plain = self._lane, not exact and snapshot.kept is None
        fits = lane is not None and is_plain and lane.layout is snapshot.layout
        if fits and self._in_lane(lane.native.add, snapshot.arrays, frame, time):  # type: ignore[union-attr]
            return
        snapshot = self._store.adapt(snapshot) if snapshot.plan is None else snapshot
        self._leave_lane()
        queue = self._queue
        if is_plain and self._habit.goes_on(snapshot.plan):
            lane = self._enter_lane(snapshot, frame, queue)
            if lane and self._in_lane(lane.native.add, snapshot.arrays, frame, time):
                return
            self._leave_lane()
        if queue is None or frame == STATIC:
            self._write_now(snapshot, frame, time, exact)
        else:
            self._write_later(queue, snapshot, frame, time, exact)

    def write_frames(
        self,
        first: Snapshot,
        stacks: list[NDArray[Any]],
        count: int,
        times: NDArray[np.float64] | None,
        frame: int | None = None,
    ) -> None:
        """`count` frames like `first`, whose arrays are in `stacks`, before the call returns.

        `times` has NaN for a frame without one.
        """
        together = max(_BYTES_AT_ONCE // (sum(one.nbytes for one in first.arrays) + 64), 1)
        with self._order:
            known = np.empty(0) if times is None else times[~np.isnan(times)]
            is_timed, done = self._check_times(frame, known), 0
            self._times.forget()
            while done < count:
                self._leave_lane()
                self.settle()
                number = None if frame is None else frame + done
                one = self._store.adapt(
                    first._replace(arrays=[stack[done, ...] for stack in stacks])
                )
                if done and (lane := self._enter_lane(one, number, None)):
                    some = slice(done, stop := min(done + together, count))
                    when = None if times is None else np.ascontiguousarray(times[some])
                    if self._in_lane(
                        lane.native.add_many, [s[some] for s in stacks], stop - done, when
                    ):
                        done = stop
                        continue
                    self._leave_lane()
                time = None if times is None or np.isnan(times[done]) else float(times[done])
                self._write_now(one, number, time, exact=False)
                done += 1
            self._leave_lane()
            if is_timed:
                self._times.note(float(known[-1]))

    def _write_now(
        self, snapshot: Snapshot, frame: int | None, time: float | None, exact: bool
    ) -> None:
        self.settle()
        with self._store.lock:
            self._append(*self._admit(snapshot, frame), time, exact)

    def _write_later(
        self,
        queue: Background,
        snapshot: Snapshot,
        frame: int | None,
        time: float | None,
        exact: bool,
    ) -> None:
        if queue.has_failed:
            self.settle()
        layout, following = self._ahead or (None, 0)
        frame = following if frame is None and layout is snapshot.layout else frame
        given = snapshot.layout
        if layout is not given or frame is None or not following <= frame < MAX_FRAME:
            self.settle()
            with self._store.lock:
                snapshot, frame = self._admit(snapshot, frame)
                following = self._last_frame() + 1
        size = sum(array.nbytes for array in snapshot.arrays)
        queue.wait_for_room(size)
        copy = snapshot._replace(arrays=queue.copies(snapshot.arrays, size), state=None)
        queue.submit(
            [frame].copy, size, functools.partial(self._append_later, copy, frame, time, exact)
        )
        self._ahead = (given, max(following, frame + 1))

    def _append_later(self, *write: Any) -> None:
        with _background.turns:
            self._append(*write)

    # The lane takes only a new highest frame with the last write's layout, so it needs no `_admit`.

    def _enter_lane(
        self, snapshot: Snapshot, frame: int | None, queue: Background | None
    ) -> Lane | None:
        if (queue is not None and not queue.is_idle) or self._appender is None:
            return None
        with self._store.lock:
            frame = self._last_frame() + 1 if frame is None else frame
            coding = self._tolerances.steady_coding(self._coding, snapshot.layout)
            if frame > MAX_FRAME or coding is None:
                return None
            room = 0 if queue is None else _background.QUEUE_BYTES
            lane = self._store.lane(self._appender, snapshot, frame, coding, room)
        if lane is not None:
            self._habit.learn(snapshot, frame)
            if queue is not None:  # First, so that Ctrl-C leaves no lane that nobody serves.
                serve = functools.partial(self._serve, lane)
                queue.submit(functools.partial(_unstored, lane), 0, serve)
            self._ahead, self._is_lane_queued, self._lane = None, queue is not None, lane
        return lane

    def _in_lane(self, add: Callable[..., bool], *arguments: Any) -> bool:
        if (now := clock.monotonic()) >= self._look_at:
            appender = self._appender
            is_due = now - self._synced_at >= SYNC_SECONDS
            if is_due or appender is None or not appender.file.is_in_place():
                return False
            self._look_at = now + _LOOK_SECONDS
        try:
            return add(*arguments)
        except OSError as error:
            frame = self.next_frame()
            self.settle()
            raise storage_error(f"write frame {frame} to {self._store.path}", error) from error

    def _serve(self, lane: Lane) -> None:
        try:
            lane.native.serve()
        except BaseException as error:
            with self._store.lock:
                self._abandon(f"write frame {_unstored(lane)[0]} to", error)
        self._collect(lane)

    def _collect(self, lane: Lane) -> None:
        with self._store.lock:
            try:
                self._unsynced = True
                lane.collect()
            except BaseException as error:
                self._abandon("write to", error)

    def _leave_lane(self) -> None:
        if (lane := self._lane) is None:
            return
        last, _, has_failed = lane.native.progress()
        lane.native.close()
        if self._queue is not None and self._is_lane_queued:
            self._queue.drain()
        elif has_failed:
            self._unsynced = True
            with self._store.lock:
                self._end_segment()
                self._store.forget()
        else:
            self._collect(lane)
        self._lane = None
        self._habit.ended_at(last, lane.step)

    def in_turn(self) -> contextlib.AbstractContextManager[Any]:
        """Keep other threads' writes out, without waiting for those that are queued."""
        return self._order

    def next_frame(self) -> int:
        """The frame that a write would get. It takes the lock, so that this stays true."""
        with self._order:
            if (lane := self._lane) is not None:
                return lane.native.progress()[0] + 1
            if self._ahead is not None:
                return self._ahead[1]
            with self._store.lock:
                if self._lock is None:
                    self._acquire()
                return self._last_frame() + 1

    def _last_frame(self) -> int:
        """Numbers go on from the newest checkpoint's frame, even if `compact` has dropped it."""
        floor = min(self.checkpoints.last_frame, MAX_FRAME)
        return max(self._store.catalog.rows.last_frame(), floor)

    @property
    def store(self) -> Store:
        return self._store

    @property
    def checkpoints(self) -> Checkpoints:
        """For a caller that holds the scene."""
        assert self._checkpoints is not None
        return self._checkpoints

    @property
    def was_closed(self) -> bool:
        """Whether the writer of the last frame closed the scene. The caller holds the scene."""
        return self._closed_after == self._store.catalog.rows.last_frame()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Be the scene's writer, with all writes stored, and keep other threads' writes out."""
        with self._order:
            self._leave_lane()
            self.settle()
            with self._store.lock:
                if self._lock is None:
                    self._acquire()
            self._store.require_same_scene()
            yield

    def settle(self) -> None:
        """Bring the catalog up to the last write, and raise if a queued one has failed."""
        is_idle = self._queue is None or (self._ahead is None and self._queue.is_idle)
        if self._lane is not None or not is_idle:
            self._settle()

    @uninterrupted
    def _settle(self) -> None:
        with self._order:
            if self._queue is not None:
                self._leave_lane()
                self._queue.drain()
                self._ahead = None
                self._queue.raise_failure()
            elif (lane := self._lane) is not None:
                self._leave_lane() if lane.native.progress()[2] else self._collect(lane)

    def _admit(self, snapshot: Snapshot, frame: int | None) -> tuple[Snapshot, int]:
        """Check a write against what the scene holds. Returns it as it is stored, and its frame."""
        if self._lock is None:
            self._acquire()
        if self._is_first and frame != STATIC:
            check_tolerance_names(self._coding.tolerance, snapshot.layout)
            self._is_first = False
        frame = self._last_frame() + 1 if frame is None else frame
        if frame > MAX_FRAME:
            raise InputError(f"A frame number can be at most 2**62, and {frame} is more.")
        fitted = self._admission.fit(snapshot, frame)
        self._store.admit(snapshot.layout)
        return fitted, frame

    def has_static(self, snapshot: Snapshot, shards: Shards) -> bool:
        """Whether these static leaves are all there. Raises if one of them has changed."""
        with self.held(), self._store.lock:
            is_there = self._admission.has_static(snapshot, shards)
            if self._opening_static is not None:
                self._opening_static.update(leaf.name for leaf in snapshot.layout.leaves)
            return is_there

    def _acquire(self) -> None:
        store = self._store
        store.require_same_scene()
        with attempt(f"write to {store.path}"):
            lock = take_lock(store.storage)
        try:
            must_begin = store.take_over()
            with attempt(f"write to {store.path}"):
                tidy(store.storage)
                upgrade(store)
            self._checkpoints = Checkpoints(store)
            catalog = store.catalog
            is_synced = place_of(catalog.durable) == place_of(catalog.position)
            is_closed = is_synced and not catalog.durable.open
            self._closed_after = catalog.rows.last_frame() if is_closed else None
            self._times.forget()
            self._admission.forget()
            store.catalog.require_whole()
            store.checkpointed = place_of(store.catalog.position)
            if not self._checkpoints:
                store.checkpointed, store.catalog.replaced = (0, 0), ReplacedWrites(None)
            if self._new_settings is not None:
                store.edit_manifest(self._new_settings)
                self._new_settings = None
            self._coding = coding_of(store.manifest)
            self._tolerances.forget()
            if must_begin:
                self._with_appender("write to", lambda appender: None)
        except BaseException:
            lock.release()
            raise
        self._lock, self._synced_at = lock, clock.monotonic()

    def _with_appender(self, action: str, work: Callable[..., None], *arguments: Any) -> None:
        """A failure ends the segment. The next write reads the log again and starts another."""
        try:
            if self._appender is None:
                self._store.require_same_scene()
                self._appender = self._store.begin()
                self._store.is_appending = True
            self._appender.require_in_place()
            self._unsynced = True
            work(self._appender, *arguments)
        except BaseException as error:
            self._abandon(action, error)

    def _abandon(self, action: str, error: BaseException) -> NoReturn:
        self._end_segment()
        self._store.forget()
        if isinstance(error, OSError) and not isinstance(error, SimlogError):
            raise storage_error(f"{action} {self._store.path}", error) from error
        raise error

    def _end_segment(self) -> None:
        appender, self._appender, self._lane = self._appender, None, None
        self._store.is_appending = False
        if appender is not None:
            appender.close()

    def _append(self, snapshot: Snapshot, frame: int, time: float | None, exact: bool) -> None:
        coding = Coding(self._coding.compression, None, 1) if exact else self._coding
        action = "write static leaves to" if frame == STATIC else f"write frame {frame} to"
        with self._store.lock:
            coding = self._tolerances.coding(coding, snapshot, frame)
            self._with_appender(action, self._store.append, snapshot, frame, time, coding)
            if self._syncs_itself and self.is_sync_due():
                try:
                    self._sync()
                except SimlogError as error:
                    error.add_note("The write itself was stored, but a loss of power may undo it.")
                    raise

    def is_sync_due(self) -> bool:
        return clock.monotonic() - self._synced_at >= SYNC_SECONDS

    def prepare(
        self, snapshot: Snapshot, frame: int | None, parted: Iterable[Node], *, anew: bool
    ) -> Prepared:
        """Check a write whose parts are yet to come. With `anew`, it goes to a new segment."""
        with self.held(), self._store.lock:
            _, frame = self._admit(self._store.adapt(snapshot), frame)
            if not self._store.manifest.parted:
                self._store.edit_manifest(lambda manifest: setattr(manifest, "parted", True))
            if anew:
                self._end_segment()
            self._with_appender("write to", lambda appender: None)
            here = self._store.catalog.position
            rule = functools.partial(self._tolerances.rule, self._coding.tolerance, snapshot, frame)
            rules = {leaf.name: rule(leaf) for leaf in parted}
            return Prepared(frame, here.segment, here.marker, self._coding, rules)

    @uninterrupted
    def note_annotations(self) -> None:
        """Later writes go by what the store's annotations now say."""
        with self._order:
            if self._coding.tolerance is not None:
                self._leave_lane()
                self._tolerances.forget()

    def rewind(self, frame: int) -> None:
        with self.held(), self._store.lock:
            # They go first, and the newest first, so that none is ever ahead of the frames.
            self.checkpoints.delete(one for one in reversed(self.checkpoints) if one.frame > frame)
            self._times.forget()
            if frame < self._store.catalog.rows.last_frame():
                self._with_appender("rewind", self._store.rewind, frame)

    def moment(self) -> Moment:
        """Make all writes durable, and tell where the scene stands, for a checkpoint."""
        with self.held(), self._store.lock:
            store = self._store
            if store.manifest.unlogged:  # Another program's frames get their places in a log.
                self._with_appender("write to", lambda appender: None)
            store.checkpointed = place_of(store.catalog.position)
            store.catalog.replaced = ReplacedWrites(store.checkpointed)
            self._sync()
            self._opening_static = None
            return moment_now(store)

    def require_returnable(self, saved: Saved) -> None:
        """Raise if `return_to` would."""
        with self.held(), self._store.lock:
            way_back(self._store, saved)

    def return_to(self, saved: Saved) -> None:
        """Withdraw every write and checkpoint that came after one, or else raise and keep all.

        What those writes had replaced shows again. After a kill, the next call finishes it.
        """
        with self.held(), self._store.lock:
            store = self._store
            position, is_revised = way_back(store, saved)
            static = self._opening_static_since(position) if position and is_revised else None
            self.checkpoints.delete(one for one in reversed(self.checkpoints) if one > saved)
            self._times.forget()
            self._admission.forget()
            if is_revised or saved.frame < store.catalog.rows.last_frame():
                back_to = position if is_revised else None
                self._with_appender("rewind", store.rewind, saved.frame, back_to)
            store.checkpointed = place_of(store.catalog.position)
            since = store.checkpointed if position is None else place_of(position)
            store.catalog.replaced = ReplacedWrites(since)
            self._sync()
            if position is None:
                note_positions(store.storage, {saved: store.catalog.position})
            if static is not None:
                self._append(*self._admit(store.adapt(static), STATIC), None, True)
            self._opening_static = None

    def _opening_static_since(self, position: Position) -> Snapshot | None:
        """The script would lose these at each start, if they went with the other later writes."""
        overlay, rows = self._store.catalog.writes(STATIC)
        names = {
            name
            for name, (write, _) in overlay.leaves.items()
            if name in (self._opening_static or ()) and rows[write].place >= place_of(position)
        }
        return snapshots_of(self._store, [STATIC], names)[STATIC] if names else None

    def compact(
        self, drop: Callable[[], NDArray[np.int64]], advance: Callable[[int], object]
    ) -> None:
        """`drop` gives the frames to delete, once no other writer can add any."""

        def work(last: Appender, dropped: NDArray[np.int64]) -> None:
            if self._store.checkpointed != (0, 0):  # The new segment is the next.
                self._store.checkpointed = self._store.next_segment() + 1, 0
            self._appender = compact(self._store, dropped, advance)
            self._store.checkpointed = min(
                self._store.checkpointed, place_of(self._store.catalog.position)
            )
            last.close()

        with self.held(), self._store.lock:
            dropped = drop()
            if len(dropped) or not is_compact(self._store):
                self._with_appender("compact", work, dropped)
                self._sync()

    def _sync(self, is_last: bool = False) -> None:
        self._synced_at = clock.monotonic()
        if self._unsynced or (is_last and self._appender is not None):
            self._with_appender("sync", self._store.sync, is_last)
            # The index can be rebuilt, so it need not be durable.
            index = self._store.catalog.to_index()
            self._store.storage.replace(INDEX, index, durable=False)
            self._unsynced = False

    def flush(self, is_last: bool = False) -> None:
        with self._order:
            try:
                self.settle()
            finally:
                with self._store.lock:
                    self._sync(is_last)

    @uninterrupted
    def close(self, *, sync: bool = True) -> Lock | None:
        """Let go of the files. Without `sync`, the lock is handed to the caller instead."""
        with self._order:
            lock = self._lock
            try:
                self._leave_lane()
                if sync:
                    self.flush(is_last=True)
                elif self._queue is not None:
                    self._queue.drain()
            finally:
                # An interrupted wait must not leave the worker writing without the lock.
                self._leave_lane()
                if self._queue is not None:
                    self._queue.drain()
                    self._queue.release_memory()
                self._habit = Habit()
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
        self._queue = self._queue and Background(self._store.lock)
        self._lock, self._unsynced, self._ahead = None, False, None


def _unstored(lane: Lane) -> range:
    last, queued, _ = lane.native.progress()
    return range(last - (queued - 1) * lane.step, last + 1, lane.step)
