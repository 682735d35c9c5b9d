"""Work that the calling thread shares with whichever helper threads are free."""

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

MOST_HELPERS = 15


# Not the codecs' pool: a job here may wait for that one.
@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_HELPERS, thread_name_prefix="simlog-decode")


os.register_at_fork(after_in_child=_pool.cache_clear)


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
            futures.extend(_pool().submit(drain) for _ in range(min(helpers, len(pending) - 1)))
        drain()
    finally:
        begun = [future for future in futures if not future.cancel()]
        if begun:
            wait(begun)  # They use the caller's arrays and files.
    for future in begun:
        future.result()
