"""Timing, and the rows that the benchmarks report."""

import gc
import math
import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

Key = TypeVar("Key")
Job = TypeVar("Job")

INDEX_ROW = 64  # bytes of memory that each frame may add
_TRIAL_SECONDS = 0.07

HEADER = "| Work | Against | simlog | Other | Times better | Target |\n|---|---|--:|--:|--:|--:|"


@dataclass(frozen=True)
class Row:
    """One comparison. `ours` and `theirs` are costs in `unit`, so lower is better."""

    work: str
    peer: str
    ours: float
    theirs: float
    unit: str
    # The least acceptable `ratio`. "Within 1.4 times the peer" is 1 / 1.4. None: for information.
    target: float | None = None

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours if self.ours else math.inf

    @property
    def missed(self) -> bool:
        return self.target is not None and self.ratio < self.target

    def line(self) -> str:
        costs = [f"{figure(cost)} {self.unit}".strip() for cost in (self.ours, self.theirs)]
        target = "" if self.target is None else f"{self.target:.3g}"
        verdict = f"{target}, **missed**" if self.missed else target
        return f"| {' | '.join([self.work, self.peer, *costs, figure(self.ratio), verdict])} |"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def seconds(work: Callable[[], object]) -> float:
    """The wall time of one call."""
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(trials: Mapping[Key, Callable[[], float]], rounds: int = 5) -> dict[Key, float]:
    """The median of what each trial returns. Trials take turns, so that drift hits all alike."""
    samples: dict[Key, list[float]] = {name: [] for name in trials}
    for _ in range(rounds):
        for name, trial in trials.items():
            samples[name].append(trial())
    return {name: statistics.median(values) for name, values in samples.items()}


def microseconds(work: Callable[[Job], object], jobs: Sequence[Job]) -> float:
    """The mean time of a job. All of them are done, in laps, until enough time has passed."""
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < _TRIAL_SECONDS:
        for job in jobs:
            work(job)
        count += len(jobs)
    return (time.perf_counter() - start) / count * 1e6


def keep_heap() -> None:
    """Having freed a block this large, glibc keeps smaller ones.

    Otherwise a store may pay for fresh pages at each read, and be several times slower by the luck
    of the heap.
    """
    np.empty(30 << 20, np.uint8)


def worker() -> Executor:
    """One new process."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), keep_heap)


def size_of(directory: Path) -> int:
    return sum(file.stat().st_size for file in directory.rglob("*") if file.is_file())
