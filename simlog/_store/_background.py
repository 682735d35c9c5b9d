"""A queue of writes, bounded in bytes, and the thread that stores them."""

import collections
import threading
from collections.abc import Callable, Iterable
from typing import Any

from numpy.typing import NDArray

from simlog._storage import WORTH_KEEPING, Recycler, after_fork

QUEUE_BYTES = 256 << 20
_ITEM_BYTES = 4096  # What a queued write costs beside its arrays, so that tiny ones count too.
_IDLE_SECONDS = 0.2
_RECYCLED_FRAME_BYTES = QUEUE_BYTES // 8

Lost = Callable[[], Iterable[int]]  # the frames that are not stored if a job fails

# Each scene of a batch has a thread, and each write may open files.
turns = threading.Semaphore(16)
after_fork(lambda: turns.__init__(16))  # type: ignore[misc]


class Background:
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
        self._memory: dict[int, Recycler] = collections.defaultdict(Recycler)  # by leaf

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    @property
    def is_idle(self) -> bool:
        return not self._queue and self._error is None

    def wait_for_room(self, size: int) -> None:
        """A write larger than the whole queue waits until the queue is empty."""
        self._wait_for(lambda: not self._queue or self._bytes + size <= QUEUE_BYTES)

    def _wait_for(self, is_short: Callable[[], bool]) -> None:
        if not is_short():
            with self._shortened:
                self._shortened.wait_for(is_short)

    def copies(self, arrays: list[NDArray[Any]], size: int) -> list[NDArray[Any]]:
        """Freeing each copy would shrink the heap, and the solver would pay to regrow it."""
        result = []
        for number, array in enumerate(arrays):
            if array.nbytes >= WORTH_KEEPING and size <= _RECYCLED_FRAME_BYTES:
                result.append(self._memory[number].empty(array.shape, array.dtype))
                result[-1][...] = array
            else:
                result.append(array.copy())
        return result

    def release_memory(self) -> None:
        self._memory.clear()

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
            with self._shortened:
                self._shortened.notify_all()
        # With the program at its end there is no next call, and a thread's error is printed.
        if not threading.main_thread().is_alive():
            self.raise_failure()
