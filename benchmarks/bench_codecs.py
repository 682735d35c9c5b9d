"""The small codec frame by frame, and threads on large frames."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import simlog
from benchmarks import peers, recorded, workloads
from benchmarks.harness import Row, medians, seconds
from benchmarks.trials import Make, measure


def lossless(frames: list[workloads.Frame], directory: Path) -> Iterator[Row]:
    stores: dict[str, Make] = {"": partial(peers.Simlog, compression="small"), "npz": peers.Npz}
    ours, npz = measure(stores, frames, directory).values()
    work = 'Turbulence, "small"'
    yield Row(f"{work}, size", "npz", ours.size, npz.size, "kB", 1 / 0.85)
    yield Row(f"{work}, write", "npz", ours.write, npz.write, "µs", 4)
    yield Row(f"{work}, read", "npz", ours.read, npz.read, "µs")


class _WithThreads(peers.Simlog):
    def __init__(self, directory: Path, example: workloads.Frame, threads: int) -> None:
        os.environ["SIMLOG_THREADS"] = str(threads)
        super().__init__(directory, example)


def large(directory: Path) -> Iterator[Row]:
    frames = workloads.volume(size=256, frames=3)
    stores: dict[str, Make] = {str(n): partial(_WithThreads, threads=n) for n in (2, 1)}
    two, one = measure(stores, frames, directory, rounds=11).values()
    del os.environ["SIMLOG_THREADS"]
    for work in ("write", "read"):
        costs = getattr(two, work) / 1e3, getattr(one, work) / 1e3
        yield Row(f"256³ float32, two threads, {work}", "one thread", *costs, "ms", 1.5)
    with simlog.Scene.create(directory) as scene:
        scene.write(frames[0])
    read = partial(scene.read_array, "temperature", 0)
    regions = {"slab": partial(read, region=np.s_[100:108]), "all": read}
    times = medians({name: partial(seconds, work) for name, work in regions.items()})
    yield Row(
        "256³ float32, read 8 planes", "all 256", times["slab"] * 1e3, times["all"] * 1e3, "ms"
    )


def run(directory: Path) -> Iterator[Row]:
    yield from lossless(recorded.turbulence(), directory)
    yield from large(directory)
