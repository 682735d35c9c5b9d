"""The threads that code tiles and wait for servers."""

import collections
import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from simlog._storage._forks import after_fork
from simlog.errors import InputError

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_THREADS = 8  # Beyond this the disk or the memory bus sets the pace.
_BYTES_A_THREAD = 1 << 20  # Less does not repay the hand-over.
THREADED_BYTES = 2 * _BYTES_A_THREAD

_sharers = 1


def thread_count() -> int:
    setting = os.environ.get("SIMLOG_THREADS")
    if setting:
        if not setting.isdecimal() or int(setting) < 1:
            raise InputError(f"SIMLOG_THREADS must be a whole number from 1 up, not {setting!r}.")
        return int(setting)
    return _cores()


def threads_for(size: int) -> int:
    """How many threads repay for coding `size` bytes."""
    return min(thread_count(), size // _BYTES_A_THREAD) if size >= THREADED_BYTES else 1


def threads_to_wait(count: int) -> int:
    """For so many calls that only wait, and so need no cores."""
    return min(count, thread_count()) if os.environ.get("SIMLOG_THREADS") else count


def share_cores(processes: int) -> None:
    """Say that so many processes, with this one, do the same work on the same cores."""
    global _sharers
    _sharers = processes
    _cores.cache_clear()


def core_set() -> set[int]:
    """The cores that this process may run on. macOS cannot bind it to any."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


@functools.cache
def _cores() -> int:
    try:
        import loky  # It knows a container's quota.
    except RuntimeError:  # It cannot be imported while the interpreter exits.
        return 1
    return min(max(int(loky.cpu_count()) // _sharers, 1), _MOST_THREADS)


class _Task:
    """Whichever thread comes first makes the call. A future would cost as much as reading 1 MiB."""

    __slots__ = ("call", "error", "result", "seat")

    def __init__(self, call: Callable[[], Any]) -> None:
        self.call: Callable[[], Any] | None = call  # None once it has begun, or is cancelled
        # Re-entrant, so that a Ctrl-C between taking and leaving it cannot block its own thread.
        self.seat = threading.RLock()
        self.result: Any = None
        self.error: BaseException | None = None

    def run(self, *, wait: bool, caught: type[BaseException] = Exception) -> bool:
        """Returns false if another thread is at it."""
        if not self.seat.acquire(wait):
            return False
        try:
            call, self.call = self.call, None
            if call is not None:
                self.result = call()
        except caught as error:
            self.error = error
        finally:
            self.seat.release()
        return True


@functools.cache
def _helpers(count: int) -> "queue.SimpleQueue[_Task]":
    tasks: queue.SimpleQueue[_Task] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            tasks.get().run(wait=False, caught=BaseException)

    with contextlib.suppress(RuntimeError):  # No thread starts while the interpreter exits.
        for _ in range(count):
            threading.Thread(target=serve, name="simlog-helper", daemon=True).start()
    return tasks


after_fork(_cores.cache_clear)
after_fork(_helpers.cache_clear)


def in_order(work: Callable[[Job], Result], jobs: Iterable[Job], threads: int) -> Iterator[Result]:
    """Like `map`, on `threads` threads, and never more than a few results ahead of the consumer.

    The consumer is one of the threads: rather than wait, it takes a job that has not begun. So
    jobs may call this too. No job outlives the iterator.
    """
    return map(work, jobs) if threads < 2 else _shared(work, jobs, threads)


def _shared(work: Callable[[Job], Result], jobs: Iterable[Job], threads: int) -> Iterator[Result]:
    helpers = _helpers(threads - 1)
    ahead: collections.deque[_Task] = collections.deque()

    def take() -> Result:
        first = ahead[0]
        for task in ahead:
            if first.run(wait=False):
                break
            task.run(wait=False)
        first.run(wait=True)
        ahead.popleft()
        if first.error is not None:
            raise first.error
        result, first.result = first.result, None  # The task may still lie in the helpers' queue.
        return result

    try:
        for job in jobs:
            ahead.append(_Task(functools.partial(work, job)))
            helpers.put(ahead[-1])
            if len(ahead) > 2 * threads + 2:
                yield take()
        while ahead:
            yield take()
    finally:
        for task in ahead:
            task.call = None
        for task in ahead:  # Those that have begun use the caller's arrays and files.
            task.run(wait=True)


def each(work: Callable[[Job], object], jobs: Iterable[Job], threads: int) -> None:
    """`in_order`, for work that has no result."""
    collections.deque(in_order(work, jobs, threads), maxlen=0)
