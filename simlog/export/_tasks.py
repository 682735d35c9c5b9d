"""Running one task for each scene: here, or on an executor."""

import concurrent.futures
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_IN_FLIGHT = 1024


def run(
    task: Callable[[Item], Result],
    items: Sequence[Item],
    executor: Any,
    done: Callable[[Item], object],
) -> list[Result]:
    """The results, in order. After a failure or Ctrl-C, no task is left running."""
    results: dict[int, Result] = {}
    waiting = enumerate(items)
    if executor is None:
        for position, item in waiting:
            results[position] = task(item)
            done(item)
    running: dict[concurrent.futures.Future[Result], int] = {}
    try:
        while len(results) < len(items):
            for position, item in itertools.islice(waiting, _IN_FLIGHT - len(running)):
                running[executor.submit(task, item)] = position
            for future in concurrent.futures.wait(running, return_when="FIRST_COMPLETED").done:
                position = running.pop(future)
                results[position] = future.result()
                done(items[position])
    finally:
        concurrent.futures.wait([future for future in running if not future.cancel()])
    return [results[position] for position in range(len(items))]
