"""The threads that encode and decode blocks."""

import collections
import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from simlog.errors import InputError

Job = TypeVar("Job")
Result = TypeVar("Result")

MOST_HELPERS = 15
_MOST_THREADS = 8  # Beyond this the disk or the memory bus sets the pace.


def thread_count() -> int:
    setting = os.environ.get("SIMLOG_THREADS")
    if setting:
        if not setting.isdecimal() or int(setting) < 1:
            raise InputError(f"SIMLOG_THREADS must be a whole number from 1 up, not {setting!r}.")
        return int(setting)
    return _cores()


@functools.cache
def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="simlog-codec")


class _Helpers:
    """Threads that join a caller's work. An executor's futures cost as much as reading 1 MiB."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[threading.Lock, Callable[[], None]]]
        self._calls = queue.SimpleQueue()
        self._count = 0

    def invite(self, call: Callable[[], None], seats: list[threading.Lock]) -> None:
        """For each seat, a helper makes the call if it takes the seat before the caller does."""
        with contextlib.suppress(RuntimeError):  # No thread starts while the interpreter exits.
            while self._count < min(len(seats), MOST_HELPERS):
                threading.Thread(target=self._serve, name="simlog-decode", daemon=True).start()
                self._count += 1
        for seat in seats[: self._count]:
            self._calls.put((seat, call))

    def _serve(self) -> None:
        while True:
            seat, call = self._calls.get()
            if seat.acquire(blocking=False):
                call()
                seat.release()
            del call  # It holds the caller's arrays.


_helpers = functools.cache(_Helpers)

for _cached in (_cores, _pool, _helpers):
    os.register_at_fork(after_in_child=_cached.cache_clear)


def in_order(work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """Like `map`, on several cores, and never more than a few results ahead of the consumer.

    The consumer is one of the threads: rather than wait, it takes a job that has not begun.
    """
    threads = thread_count()
    ahead: collections.deque[tuple[Job, Future[Result]]] = collections.deque()

    def take() -> Result:
        for position, (job, future) in enumerate(list(ahead)):
            if ahead[0][1].done():
                break
            if future.cancel():
                own: Future[Result] = Future()
                own.set_result(work(job))
                ahead[position] = job, own
        result = ahead[0][1].result()
        ahead.popleft()
        return result

    try:
        for job in jobs:
            if threads > 1:
                try:
                    ahead.append((job, _pool(threads - 1).submit(work, job)))
                except RuntimeError:  # Pools take no work while the interpreter exits.
                    threads = 1
            while len(ahead) > (2 * threads + 2 if threads > 1 else 0):
                yield take()
            if threads == 1:
                yield work(job)
        while ahead:
            yield take()
    finally:
        # Those that have begun use the caller's arrays and files.
        wait([future for _, future in ahead if not future.cancel()])


def share(work: Callable[..., object], jobs: Iterable[tuple[Any, ...]], helpers: int) -> None:
    """Call `work(*job)` for each job. The caller never waits for a helper that has not begun."""
    pending = collections.deque(jobs)
    failures: list[BaseException] = []

    def drain() -> None:
        try:
            while True:
                try:
                    job = pending.popleft()
                except IndexError:
                    return
                work(*job)
        except BaseException as error:
            pending.clear()  # The others stop too.
            failures.append(error)

    seats = [threading.Lock() for _ in range(min(helpers, len(pending) - 1))]
    try:
        _helpers().invite(drain, seats)
        drain()
    finally:
        pending.clear()
        for seat in seats:
            seat.acquire()  # A helper that holds it uses the caller's arrays and files.
    if failures:
        # Ctrl-C must not give way to another thread's error.
        raise min(failures, key=lambda error: isinstance(error, Exception))
