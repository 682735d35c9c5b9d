"""Whole volumes. h5py has Blosc LZ4 and a chunk for each frame, and only simlog has checksums.

Blosc gets one thread or all cores, whichever is quicker. simlog takes threads by itself.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import peers, workloads
from benchmarks.harness import Row, keep_heap
from benchmarks.trials import Make, measure


def _with(variable: str, threads: int, make: Make) -> Make:
    def made(directory: Path, example: workloads.Frame) -> peers.Store:
        os.environ[variable] = str(threads)
        return make(directory, example)

    return made


def run(directory: Path) -> Iterator[Row]:
    keep_heap()
    blosc = partial(peers.Hdf5, filters=peers.blosc_filter)
    stores: dict[str, Make] = {"simlog": peers.Simlog}
    stores |= {str(n): _with("BLOSC_NTHREADS", n, blosc) for n in {1, os.cpu_count() or 1}}
    ours, *theirs = measure(stores, workloads.volume(112, 8), directory).values()
    for work, target in (("read", 1.3), ("write", 1.5)):
        costs = getattr(ours, work) / 1e3, min(getattr(one, work) for one in theirs) / 1e3
        yield Row(f"{work.title()} a whole 112³ volume", "h5py, Blosc LZ4", *costs, "ms", target)

    stores = {str(n): _with("SIMLOG_THREADS", n, peers.Simlog) for n in (2, 1)}
    two, one = measure(stores, workloads.volume(size=256, frames=3), directory).values()
    for work in ("write", "read"):
        costs = getattr(two, work) / 1e3, getattr(one, work) / 1e3
        yield Row(f"256³ float32, two threads, {work}", "one thread", *costs, "ms", 1.5)
