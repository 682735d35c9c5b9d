"""Ranks that are threads, to make a frame of more parts than a machine has cores."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from simlog._storage import share_cores


class _Table:
    def __init__(self, size: int) -> None:
        self.size = size
        self.barrier = threading.Barrier(size)
        self.values: list[Any] = [None] * size
        self.answer: Any = None


class Threads:
    """As much of an mpi4py communicator as simlog uses, where gather and bcast take turns."""

    def __init__(self, table: _Table, rank: int) -> None:
        self._table, self.rank, self.messages = table, rank, 0

    def Get_rank(self) -> int:
        return self.rank

    def Get_size(self) -> int:
        return self._table.size

    def gather(self, value: Any) -> list[Any] | None:
        self.messages += 1
        self._table.values[self.rank] = value
        self._table.barrier.wait()
        return None if self.rank else list(self._table.values)

    def bcast(self, value: Any) -> Any:
        self.messages += 1
        if not self.rank:
            self._table.answer = value
        self._table.barrier.wait()
        return self._table.answer


def team(size: int) -> list[Threads]:
    table = _Table(size)
    return [Threads(table, rank) for rank in range(size)]


def on_threads(size: int, job: Callable[[Threads], object]) -> None:
    table = _Table(size)

    def run(rank: int) -> None:
        try:
            job(Threads(table, rank))
        except threading.BrokenBarrierError:  # The rank that has failed says why.
            pass
        except BaseException:
            table.barrier.abort()
            raise

    try:
        with ThreadPoolExecutor(size) as pool:
            list(pool.map(run, range(size)))
    finally:
        share_cores(1)  # Each rank took itself for a process, with a share of the machine.
