"""Writing in the background: a queue that is bounded in bytes, and the thread that empties it."""

import collections
import functools
import threading
import time as clock
from collections.abc import Callable, Iterable
from typing import Any

from numpy.typing import NDArray

from simlog._format.journal import MAX_FRAME
from simlog._model import Layout, Snapshot
from simlog._storage import WORTH_KEEPING, Recycler, after_fork
from simlog._store._writer import Writer

QUEUE_BYTES = 256 << 20
_ITEM_BYTES = 4096  # What a queued write costs beside its arrays, so that tiny ones count too.
_QUICKLY_STORED = 256 << 10
_TURN_SECONDS = 0.005
_MOST_LAYOUTS = 16
_IDLE_SECONDS = 0.2
_RECYCLED_FRAME_BYTES = QUEUE_BYTES // 8

Lost = Callable[[], Iterable[int]]  # the frames that are not stored if a job fails

# Each scene of a batch has a thread, and each write may open files.
_turns = threading.Semaphore(16)
after_fork(lambda: _turns.__init__(16))  # type: ignore[misc]


class WriteQueue:
    """It admits each write at once, and has the thread store a copy."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._jobs = writer, _Jobs(writer.store.lock)
        self._following: int | None = None  # the next frame, while the log may lag behind
        self._turn_at = 0.0
        self._admitted: set[Layout] = set()  # since anything else was done to the scene
        self._memory: dict[int, Recycler] = collections.defaultdict(Recycler)  # by leaf

    def make_idle(self) -> bool:
        """Give the thread a short turn if it has little left to do. Returns whether it is idle.

        Beside a tight loop it seldom gets the GIL, and so would never be found idle.
        """
        jobs = self._jobs
        if (
            not jobs.is_idle
            and jobs.array_bytes < _QUICKLY_STORED
            and clock.monotonic() >= self._turn_at
        ):
            jobs.wait_at_most(_TURN_SECONDS)
            if not jobs.is_idle:  # A slow disk must not hold the caller up at each write.
                self._turn_at = clock.monotonic() + 50 * _TURN_SECONDS
        return jobs.is_idle

    @property
    def is_settled(self) -> bool:
        return self._following is None and not self._admitted and self._jobs.is_idle

    def next_frame(self) -> int | None:
        """None if the log knows it."""
        return self._following

    def write(self, snapshot: Snapshot, frame: int | None, time: float | None, exact: bool) -> None:
        """A new highest frame with a layout that has been admitted needs no checks, and no wait."""
        layout, following = snapshot.layout, self._following
        number = following if frame is None else frame
        if following is None or number is None or not following <= number < MAX_FRAME:
            number = None
        if number is None or layout not in self._admitted or self._jobs.has_failed:
            self._catch_up()
            with self._writer.store.lock:
                snapshot, number = self._writer.admit(snapshot, frame)
                following = self._writer.next_frame()
            if len(self._admitted) >= _MOST_LAYOUTS:
                self._admitted.clear()
            self._admitted.add(layout)
        size = sum(array.nbytes for array in snapshot.arrays)
        self._jobs.wait_for_room(size)
        copy = snapshot._replace(arrays=self._copies(snapshot.arrays, size), state=None)
        store = functools.partial(self._append, copy, number, time, exact)
        self._jobs.submit([number].copy, size, store)
        self._following = max(following or 0, number + 1)

    def _append(self, *write: Any) -> None:
        with _turns, self._writer.store.lock:
            self._writer.append(*write)

    def _copies(self, arrays: list[NDArray[Any]], size: int) -> list[NDArray[Any]]:
        """Freeing each copy would shrink the heap, and the solver would pay to regrow it."""
        result = []
        for number, array in enumerate(arrays):
            if array.nbytes >= WORTH_KEEPING and size <= _RECYCLED_FRAME_BYTES:
                result.append(self._memory[number].empty(array.shape, array.dtype))
                result[-1][...] = array
            else:
                result.append(array.copy())
        return result

    def run(self, work: Callable[[], None], lost: Lost) -> None:
        """Lend the thread to other work that appends."""
        self._jobs.submit(lost, 0, work)
        self._following = None

    def drain(self) -> None:
        self._jobs.drain()

    def settle(self) -> None:
        """Wait for all writes, and raise if one has failed."""
        self._admitted.clear()
        self._catch_up()

    def _catch_up(self) -> None:
        self._jobs.drain()
        self._following = None
        self._jobs.raise_failure()

    def close(self) -> None:
        self._jobs.drain()
        self._following = None
        self._admitted.clear()
        self._memory.clear()


class _Jobs:
    """The thread is no daemon and ends when it is idle, so every normal exit drains the queue."""

    def __init__(self, jobs_lock: "threading.RLock") -> None:
        self._changed = threading.Condition()
        # A signal handler may wait for the jobs inside a read, which holds the lock that they need.
        # Waiting on that lock lets go of it meanwhile.
        self._shortened = threading.Condition(jobs_lock)
        self._queue: collections.deque[tuple[Lost, int, Callable[[], None]]] = collections.deque()
        self._bytes = 0
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None
        self._failed: list[int] = []

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    @property
    def is_idle(self) -> bool:
        return not self._queue and self._error is None

    @property
    def array_bytes(self) -> int:
        return self._bytes - len(self._queue) * _ITEM_BYTES

    def wait_for_room(self, size: int) -> None:
        """A write larger than the whole queue waits until the queue is empty."""
        self._wait_for(lambda: not self._queue or self._bytes + size <= QUEUE_BYTES)

    def _wait_for(self, is_short: Callable[[], bool]) -> None:
        if not is_short():
            with self._shortened:
                self._shortened.wait_for(is_short)

    def submit(self, lost: Lost, size: int, work: Callable[[], None]) -> None:
        with self._changed:
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="simlog-writer", daemon=False)
                thread.start()
                self._thread = thread  # One that Ctrl-C has kept from this place ends at once.
            self._queue.append((lost, size + _ITEM_BYTES, work))
            self._bytes += size + _ITEM_BYTES
            self._changed.notify_all()

    def drain(self) -> None:
        self._wait_for(lambda: not self._queue)

    def wait_at_most(self, seconds: float) -> None:
        """Unlike `drain`, it does not need the jobs' lock, which a slow job holds."""
        with self._changed:
            self._changed.wait_for(lambda: not self._queue, seconds)

    def raise_failure(self) -> None:
        """Raise, once, the first error since the last call."""
        with self._changed:
            error, failed, self._error, self._failed = self._error, self._failed, None, []
        if error is not None:
            more = f" and {len(failed) - 20} more" if len(failed) > 20 else ""
            error.add_note(f"This happened in the background, writing frames {failed[:20]}{more}.")
            raise error

    def _run(self) -> None:
        while True:
            with self._changed:
                if self._thread is not threading.current_thread():
                    return
                if not self._changed.wait_for(lambda: self._queue, _IDLE_SECONDS):
                    self._thread = None
                    break
                lost, size, work = self._queue[0]
            try:
                work()
            except BaseException as error:
                with self._changed:
                    self._error = self._error or error
                    self._failed += lost()
            del work, lost
            with self._changed:
                self._queue.popleft()
                self._bytes -= size
                self._changed.notify_all()
            with self._shortened:
                self._shortened.notify_all()
        # With the program at its end there is no next call, and a thread's error is printed.
        if not threading.main_thread().is_alive():
            self.raise_failure()
