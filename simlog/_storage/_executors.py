"""Running a task for each of many items on a user's executor, or here."""

import concurrent.futures
import contextlib
import queue
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

from simlog.errors import InputTypeError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Enough to fill a large cluster, and few enough not to burden its scheduler.
IN_FLIGHT = 4096


def checked_executor(executor: Any) -> Any:
    """Something with `submit`, or None."""
    if hasattr(executor, "get_executor"):
        # Dask would otherwise answer a repeated task with its earlier result.
        return executor.get_executor(pure=False)
    if executor is not None and (not hasattr(executor, "submit") or isinstance(executor, type)):
        raise InputTypeError(
            f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}."
        )
    return executor


def completions(
    task: Callable[[Item], Result],
    items: Iterable[Item],
    executor: Any,
    *,
    limit: int = IN_FLIGHT,
    wait: bool = True,
) -> Generator[tuple[int, Future[Result]], None, None]:
    """Each item's position and its finished future, as they come.

    Closing it cancels the tasks that have not begun, and with `wait` awaits the others.
    """
    running: dict[Future[Result], int] = {}
    done: queue.SimpleQueue[Future[Result]] = queue.SimpleQueue()
    try:
        for position, item in enumerate(items):
            try:
                future = executor.submit(task, item)
            except RuntimeError as error:  # The executor is broken, or has been shut down.
                future = Future()
                future.set_exception(error)
            running[future] = position
            future.add_done_callback(done.put)
            while len(running) >= limit or not done.empty():
                yield running.pop(future := done.get()), future
        while running:
            yield running.pop(future := done.get()), future
    finally:
        begun = [future for future in reversed(running) if not future.cancel()]
        concurrent.futures.wait(begun if wait else ())


def results(
    task: Callable[[Item], Result],
    items: Iterable[Item],
    executor: Any,
    done: Callable[[int], object] = int,
) -> Generator[Result, None, None]:
    """The results in order. `done` is told each position as it finishes.

    After a failure or Ctrl-C, no task is left running.
    """
    if executor is None:
        for position, item in enumerate(items):
            yield task(item)
            done(position)
        return
    early: dict[int, Result] = {}
    given = 0
    with contextlib.closing(completions(task, items, executor)) as finished:
        for position, future in finished:
            early[position] = future.result()
            done(position)
            while given in early:
                yield early.pop(given)
                given += 1
