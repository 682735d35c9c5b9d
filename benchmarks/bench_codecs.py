"""The small and the lossy codec, background writing, and threads on large frames."""

import itertools
import logging
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import hdf5plugin
import numpy as np

import simlog
from benchmarks import peers, workloads
from benchmarks.harness import Row, medians, seconds
from benchmarks.trials import Make, measure


def lossless(frames: list[workloads.Frame], directory: Path) -> Iterator[Row]:
    stores: dict[str, Make] = {"": partial(peers.Simlog, compression="small"), "npz": peers.Npz}
    ours, npz = measure(stores, frames, directory).values()
    work = 'Turbulence, "small"'
    yield Row(f"{work}, size", "npz", ours.size, npz.size, "kB", 1 / 0.85)
    yield Row(f"{work}, write", "npz", ours.write, npz.write, "µs", 4)
    yield Row(f"{work}, read", "npz", ours.read, npz.read, "µs")


def _sz3(leaf: Any) -> Any:
    """Relative mode, which works out each frame's range as simlog does. Its results are checked."""
    logging.getLogger("hdf5plugin").setLevel(logging.ERROR)  # It calls that mode little tested.
    return hdf5plugin.SZ3(relative=1e-3)


def lossy(frames: list[workloads.Frame], directory: Path) -> Iterator[Row]:
    stores: dict[str, Make] = {
        "": partial(peers.Simlog, tolerance=simlog.Relative(1e-3)),
        "SZ3": partial(peers.Hdf5, filters=_sz3),
    }
    ours, sz3 = measure(stores, frames, directory, lossy=True).values()
    work = "Turbulence, 1e-3 of the range"
    yield Row(f"{work}, size", "SZ3", ours.size, sz3.size, "kB", 1)
    yield Row(f"{work}, write", "SZ3", ours.write, sz3.write, "µs", 4)
    yield Row(f"{work}, read", "SZ3", ours.read, sz3.read, "µs")


def background(frames: list[workloads.Frame], directory: Path) -> Iterator[Row]:
    field = frames[0]["vorticity"].astype(np.float64)

    def solve(iterations: int) -> None:
        for _ in range(iterations):
            np.fft.irfft2(np.fft.rfft2(field) * 0.5)

    np.empty(30 << 20, np.uint8)  # Otherwise glibc's trimming changes the solver's speed midway.
    iterations = round(0.010 / medians({"": partial(seconds, partial(solve, 10))}, 50)[""] * 10)
    upcoming = itertools.cycle(frames)

    def simulate(scene: simlog.Scene | None) -> float:
        """A few steps only, because the machine's speed drifts by more than is to be measured."""
        start = time.perf_counter()
        for frame in itertools.islice(upcoming, 8):
            if scene:
                scene.write(frame)
            solve(iterations)
        if scene:
            scene.frames  # noqa: B018  This waits for the queue.
        return (time.perf_counter() - start) / 8 * 1e3

    modes = {
        "": None,
        "background": simlog.Scene.create(directory, background=True),
        "foreground": simlog.Scene.create(directory),
    }
    costs = medians({mode: partial(simulate, scene) for mode, scene in modes.items()}, 100)
    for scene in filter(None, modes.values()):
        scene.remove()
    for mode, target in (("background", 1 / 1.05), ("foreground", None)):
        work = f"Solver step and 1 MiB frame, {mode}"
        yield Row(work, "not recording", costs[mode], costs[""], "ms", target)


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
    frames = workloads.turbulence()
    yield from lossless(frames, directory)
    yield from lossy(frames, directory)
    yield from background(frames, directory)
    yield from large(directory)
