"""The default executor: local processes, of which one may die without harm to the others."""

import functools
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any

import loky

_THREAD_LIMITS = (
    "SIMLOG_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)


class LocalProcesses(Executor):
    """Takes up to `workers` tasks at a time.

    A pool fails all its tasks when one process dies, so each process is a pool of its own. loky
    starts them afresh: a fork would be unsafe beside JAX or TensorFlow, and `multiprocessing`'s
    spawn would run the user's script again.
    """

    def __init__(self, workers: int | None) -> None:
        cores = loky.cpu_count()
        self.workers: int = workers or cores
        threads = str(max(cores // self.workers, 1))
        self._environment = {name: os.environ.get(name, threads) for name in _THREAD_LIMITS}
        self._pools: dict[Any, Future[Any] | None] = {}  # each with its last task

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        for pool, last in list(self._pools.items()):
            if last is None or last.done():
                try:
                    return self._start(pool, functools.partial(fn, *args, **kwargs))
                except BrokenExecutor:
                    pool.shutdown()
                    del self._pools[pool]
        pool = loky.ProcessPoolExecutor(
            1, initializer=_follow, initargs=(os.getpid(),), env=self._environment
        )
        self._pools[pool] = None
        return self._start(pool, functools.partial(fn, *args, **kwargs))

    def _start(self, pool: Any, call: Callable[[], Any]) -> Future[Any]:
        future = self._pools[pool] = pool.submit(call)
        future.cancel = lambda: False  # It has begun, and only `shutdown` can end it.
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Runs in progress are killed, which a scene survives."""
        busy = {pool: last is None or not last.done() for pool, last in self._pools.items()}
        self._pools = {}
        endings = [
            threading.Thread(target=pool.shutdown, kwargs={"kill_workers": kill})
            for pool, kill in busy.items()
        ]
        for ending in endings:
            ending.start()
        for ending in endings if wait else ():
            ending.join()


def _follow(parent: int) -> None:
    """In a worker: end with the sweep, however that ends."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, name="simlog-follow", daemon=True).start()
    # A run that caught KeyboardInterrupt and returned would count as finished.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
