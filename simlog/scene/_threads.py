"""The threads that encode and decode blocks."""

import collections
import contextlib
import functools
import os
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


# Not the same pool: a job here may wait for that one.
@functools.cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_HELPERS, thread_name_prefix="simlog-decode")


for _cached in (_cores, _pool, _helpers):
    os.register_at_fork(after_in_child=_cached.cache_clear)


def in_order(work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """Like `map`, on several cores, and never more than a few results ahead of the consumer."""
    threads = thread_count()
    running: collections.deque[Future[Result]] = collections.deque()
    try:
        for job in jobs:
            if threads > 1:
                try:
                    running.append(_pool(threads).submit(work, job))
                except RuntimeError:  # Pools take no work while the interpreter exits.
                    threads = 1
            while len(running) > 4 * (threads - 1):
                yield running.popleft().result()
            if threads == 1:
                yield work(job)
        while running:
            yield running.popleft().result()
    finally:
        wait(running)  # They use the caller's arrays and files.


def share(work: Callable[..., object], jobs: Iterable[tuple[Any, ...]], helpers: int) -> None:
    """Call `work(*job)` for each job. The caller never waits for a helper that has not begun."""
    pending = collections.deque(jobs)

    def drain() -> None:
        try:
            while True:
                try:
                    job = pending.popleft()
                except IndexError:
                    return
                work(*job)
        finally:
            pending.clear()  # After a failure the others stop too.

    futures: list[Future[None]] = []
    try:
        with contextlib.suppress(RuntimeError):  # Pools take no work while the interpreter exits.
            futures.extend(_helpers().submit(drain) for _ in range(min(helpers, len(pending) - 1)))
        drain()
    finally:
        begun = [future for future in futures if not future.cancel()]
        if begun:
            wait(begun)  # They use the caller's arrays and files.
    for future in begun:
        future.result()
