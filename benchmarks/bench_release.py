"""Today's code against the first release, on frames of 1 MiB and on many frames of 1 KiB.

Each version runs the same trial in a worker process of its own, on the same frames, and they take
turns. Both check their checksums, and what they read back is compared with the data.
"""

import shutil
from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import numpy as np

import simlog
from benchmarks import peers, recorded, workloads
from benchmarks.harness import Row, medians, seconds
from benchmarks.trials import Make, measure
from benchmarks.workers import FIRST_RELEASE, first_release, worker

_TODAY = "today"
_BULK_FRAMES = 100_000


def _lossy(directory: Path, example: workloads.Frame, **options: int) -> peers.Store:
    """The tolerance is made in the worker, from that version's own class."""
    return peers.Simlog(directory, example, tolerance=simlog.Relative(1e-3), **options)


def large_frames(workers: dict[str, Executor], directory: Path) -> Iterator[Row]:
    frames = recorded.turbulence()[:33]  # The first is not timed; four of the rest are keyframes.
    stores: dict[str, Make] = dict.fromkeys(workers, peers.Simlog)
    new, old = measure(stores, frames, directory, rounds=11, workers=workers).values()
    yield Row("Default, write a 1 MiB frame", FIRST_RELEASE, new.write, old.write, "µs", 1.4)
    yield Row("Default, read a 1 MiB frame", FIRST_RELEASE, new.read, old.read, "µs", 1)

    stores = {_TODAY: partial(_lossy, keyframes=8), FIRST_RELEASE: _lossy}
    costs = measure(stores, frames, directory, lossy=True, in_order=True, workers=workers)
    new, old = costs.values()
    work, peer = "1e-3 of the range, `keyframes=8`", f"{FIRST_RELEASE}, 1e-3 of the range"
    yield Row(f"{work}, write 1 MiB", peer, new.write, old.write, "µs", 3)
    yield Row(f"{work}, read 1 MiB in order", peer, new.read, old.read, "µs", 4)


def _bulk(directory: Path, at_once: bool) -> float:
    """Seconds until the frames are with the operating system. Neither waits for the disk."""
    stack = workloads.profiles(_BULK_FRAMES, 256)
    frames = workloads.unstacked(stack)

    def loop() -> None:
        for frame in frames:
            scene.write(frame)

    with simlog.Scene.create(directory) as scene:
        elapsed = seconds(partial(scene.write_frames, stack) if at_once else loop)
    written = simlog.Scene.at(scene.path)
    np.testing.assert_array_equal(written.frames, range(_BULK_FRAMES))
    some = slice(None, None, 99)
    np.testing.assert_array_equal(written.read_frames("u", some), stack["u"][some])
    shutil.rmtree(scene.path)
    return elapsed


def bulk(workers: dict[str, Executor], directory: Path) -> Iterator[Row]:
    def trial(version: str) -> float:
        return workers[version].submit(_bulk, directory, version == _TODAY).result() * 1e3

    new, old = medians({version: partial(trial, version) for version in workers}, 3).values()
    work = f"`write_frames`, {_BULK_FRAMES:,} frames of 1 KiB"
    yield Row(work, f"{FIRST_RELEASE}, a loop", new, old, "ms", 10)


def run(directory: Path) -> Iterator[Row]:
    with first_release() as old, worker() as new:
        workers = {_TODAY: new, FIRST_RELEASE: old}
        yield from large_frames(workers, directory)
        yield from bulk(workers, directory)
