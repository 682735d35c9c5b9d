"""A scene's writing side. It orders the calls, and gives each write to the quickest way for it.

A write goes to the fast path, or else to the queue if there is one, or else straight to the writer.
"""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._format.journal import Store
from simlog._model import STATIC, Declared, Snapshot
from simlog._storage import Lock, uninterrupted
from simlog._store._admission import Shards
from simlog._store._background import WriteQueue
from simlog._store._checkpoints import Checkpoints, Saved
from simlog._store._fast_path import FastPath
from simlog._store._moments import Repeated, way_back
from simlog._store._time_check import TimeCheck
from simlog._store._writer import Writer
from simlog.errors import SceneNotFoundError
from simlog.proto.scene_pb2 import Manifest, Moment

_BYTES_AT_ONCE = 16 << 20  # Between two such batches of frames, Ctrl-C and syncs get their turn.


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
        folds: bool = False,
    ) -> None:
        """`declared` gives the annotations that count, if the store does not have them yet.

        With `folds`, a small scene that is written in one go ends as one file.
        """
        self.store, self._folds = store, folds
        self._order = threading.RLock()  # around each public method
        self._writer = Writer(store, settings, declared or store.declared, syncs_itself)
        self._fast = FastPath(self._writer)
        self._queue = WriteQueue(self._writer) if background else None
        self._times = TimeCheck(watches_time)

    # Writing.

    def repeat(self, state: Any, frame: Any, time: Any) -> bool:
        """Write a state that is like the last one, by the quickest way. False if it is not.

        A signal handler may land anywhere in it: the change is one call of the core, which refuses
        it if the handler has stopped the run.
        """
        with self._order:
            if time is None:
                return self._fast.add_state(state, frame, None)
            rises = isinstance(time, float) and time > self._times.latest
            if not (rises and self._fast.add_state(state, frame, time)):
                return False
            self._times.note(time)
            return True

    def write(self, snapshot: Snapshot, frame: int | None, time: float | None, exact: bool) -> None:
        with self._order:
            given, running = snapshot, self._writer.fast_appender
            if running is None or running.layout is not snapshot.layout:
                snapshot = self.store.adapt(snapshot)  # A bad state must not take the lock.
            # Leaves that lie in parts have no values here. Their ranks have asked `has_static`.
            if frame == STATIC and given.kept is None and self.has_static(given, {}):
                return
            is_last = time is not None and self._check_times(frame, [time])
            self._write(snapshot, frame, time, exact)
            if is_last and time is not None:
                self._times.note(time)

    def _write(
        self, snapshot: Snapshot, frame: int | None, time: float | None, exact: bool
    ) -> None:
        fast, queue, is_plain = self._fast, self._queue, not exact and snapshot.kept is None
        if is_plain and fast.add(snapshot, frame, time):
            return
        snapshot = self.store.adapt(snapshot) if snapshot.plan is None else snapshot
        fast.stop()
        if is_plain and fast.would_repay(snapshot) and fast.start(snapshot, frame, queue):
            if fast.add(snapshot, frame, time):
                return
            fast.stop()
        if queue is None or frame == STATIC:
            self._write_now(snapshot, frame, time, exact)
        else:
            queue.write(snapshot, frame, time, exact)

    def _write_now(
        self, snapshot: Snapshot, frame: int | None, time: float | None, exact: bool
    ) -> None:
        self.settle()
        with self.store.lock:
            self._writer.append(*self._writer.admit(snapshot, frame), time, exact)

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
            are_last, done = self._check_times(frame, known), 0
            self._times.forget()
            while done < count:
                self._fast.stop()
                self.settle()
                number = None if frame is None else frame + done
                one = self.store.adapt(first._replace(arrays=[s[done, ...] for s in stacks]))
                if done and self._fast.start(one, number, None):
                    some = slice(done, min(done + together, count))
                    when = None if times is None else np.ascontiguousarray(times[some])
                    if self._fast.add_many([s[some] for s in stacks], some.stop - done, when):
                        done = some.stop
                        continue
                    self._fast.stop()
                time = None if times is None or np.isnan(times[done]) else float(times[done])
                self._write_now(one, number, time, exact=False)
                done += 1
            self._fast.stop()
            if are_last:
                self._times.note(float(known[-1]))

    def _check_times(self, frame: int | None, times: Any) -> bool:
        """Returns whether they are those of new last frames."""
        if not len(times) or (frame is not None and frame < self.next_frame()):
            return False
        if math.isnan(self._times.latest):
            with self.held():
                self._times.learn(self.store)
        if len(times) > 1 or times[0] <= self._times.latest:
            self._times.check(self.store.path, times)
        return True

    def has_static(self, snapshot: Snapshot, shards: Shards) -> bool:
        """Whether these static leaves are all there. Raises if one of them has changed."""
        with self.held() as writer, self.store.lock:
            return writer.has_static(snapshot, shards)

    @uninterrupted
    def note_annotations(self) -> None:
        """Later writes go by what the store's annotations now say."""
        with self._order:
            if self._writer.coding.tolerance is not None:
                self._fast.stop()
                self._writer.tolerances.forget()

    # Taking turns.

    def in_turn(self) -> contextlib.AbstractContextManager[Any]:
        """Keep other threads' writes out, without waiting for those that are queued."""
        return self._order

    @contextlib.contextmanager
    def held(self) -> Iterator[Writer]:
        """Be the scene's writer, with all writes stored, and keep other threads' writes out."""
        with self._order:
            self._fast.stop()
            self.settle()
            with self.store.lock:
                self._writer.acquire()
            self.store.require_same_scene()
            yield self._writer

    def settle(self) -> None:
        """Bring the catalog up to the last write, and raise if a queued one has failed."""
        is_settled = self._queue is None or self._queue.is_settled
        if self._writer.fast_appender is not None or not is_settled:
            self._settle()

    @uninterrupted
    def _settle(self) -> None:
        with self._order:
            if self._queue is None:
                self._fast.catch_up()
            else:
                self._fast.stop()
                self._queue.settle()

    def next_frame(self) -> int:
        """The frame that a write would get. It takes the lock, so that this stays true."""
        with self._order:
            frame = self._fast.next_frame()
            if frame is None and self._queue is not None:
                frame = self._queue.next_frame()
            if frame is not None:
                return frame
            with self.store.lock:
                return self._writer.next_frame()

    # Checkpoints, and withdrawing.

    @property
    def checkpoints(self) -> Checkpoints:
        """For a caller that holds the scene."""
        return self._writer.checkpoints

    @property
    def was_closed(self) -> bool:
        """Whether the writer of the last frame closed the scene. The caller holds the scene."""
        return self._writer.was_closed

    def moment(self) -> Moment:
        """Make all writes durable, and tell where the scene stands, for a checkpoint."""
        with self.held() as writer, self.store.lock:
            return writer.moment()

    def join_job(self) -> None:
        """Its writes are no additions from here on. The caller holds the scene."""
        self._writer.is_job = True

    def has_written_since(self, saved: Saved) -> bool:
        """Whether `return_to` would withdraw any write. Raises if there is no way back."""
        with self.held(), self.store.lock:
            frame, back_to = way_back(self.store, saved)
            return back_to is not None or frame < self.store.catalog.rows.last_frame()

    def return_to(self, saved: Saved, repeated: Repeated | None = None) -> None:
        """Withdraw the frames, checkpoints and job's writes after one, or else raise and keep all.

        What those writes had replaced shows again. After a kill, the next call finishes it.
        """
        with self.held() as writer, self.store.lock:
            self._times.forget()
            writer.return_to(saved, repeated)

    def rewind(self, frame: int) -> bool:
        """Returns whether checkpoints went too."""
        with self.held() as writer, self.store.lock:
            self._times.forget()
            before = len(self.checkpoints)
            writer.rewind(frame)
            return len(self.checkpoints) < before

    def compact(
        self, drop: Callable[[], NDArray[np.int64]], advance: Callable[[int], object]
    ) -> None:
        """`drop` gives the frames to delete, once no other writer can add any."""
        with self.held() as writer, self.store.lock:
            writer.compact(drop(), advance)

    # Syncing and closing.

    def is_sync_due(self) -> bool:
        return self._writer.is_sync_due()

    def flush(self, is_last: bool = False) -> None:
        with self._order:
            try:
                self.settle()
            finally:
                with self.store.lock:
                    if is_last and self._folds:
                        self._writer.finish()
                    else:
                        self._writer.sync(is_last)

    @uninterrupted
    def close(self, *, sync: bool = True) -> Lock | None:
        """Let go of the files. Without `sync`, the lock is handed to the caller instead."""
        with self._order:
            try:
                self._fast.stop()
                if sync:
                    self.flush(is_last=True)
                elif self._queue is not None:
                    self._queue.drain()
            finally:
                # An interrupted wait must not leave the worker writing without the lock.
                self._fast.stop()
                if self._queue is not None:
                    self._queue.close()
                self._fast = FastPath(self._writer)
                self._times.forget()
                lock = self._writer.hand_over()
                if lock is not None and sync:
                    lock.release()
            return None if sync else lock

    def finalize(self) -> None:
        """Close on behalf of a Scene that was dropped, or is still open when the program ends."""
        if self._queue is None and not self._writer.has_lock:
            return
        # The collector may run this in a thread that the queue is waiting for.
        if self._queue is not None and threading.current_thread().name.startswith("simlog-"):
            threading.Thread(target=self.finalize, daemon=False).start()
            return
        with contextlib.suppress(SceneNotFoundError):  # Whoever deleted it has no use for a sync.
            self.close()

    def disown(self) -> None:
        """In the child after a fork: the segment, the lock and the queue stay the parent's."""
        if self._writer.hand_over() is not None:
            self.store.forget()
        self._order = threading.RLock()
        self._queue = self._queue and WriteQueue(self._writer)
        self._times.forget()
