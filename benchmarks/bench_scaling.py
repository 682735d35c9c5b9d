"""Long runs against short ones, and the time that importing takes."""

import itertools
import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import simlog
from benchmarks import workloads
from benchmarks.bench_frames import WORKLOADS
from benchmarks.harness import INDEX_ROW, Row, medians, seconds


def long_scene(directory: Path) -> Iterator[Row]:
    frames = itertools.cycle(workloads.rigid_bodies())
    scenes = {count: simlog.Scene.create(directory) for count in (100, 1000, 100_000)}
    for count, scene in scenes.items():
        with scene:
            for number in range(count):
                scene.write(next(frames), time=number * 0.01)

    def open_and_read(count: int) -> float:
        path = scenes[count].path
        return (
            seconds(lambda: [simlog.Scene.at(path).read(frame=count // 3) for _ in range(20)]) / 20
        )

    costs = medians({count: partial(open_and_read, count) for count in (100_000, 1000)}, 15)
    work = "Open 100,000 frames and read one"
    yield Row(work, "1,000 frames", costs[100_000] * 1e6, costs[1000] * 1e6, "µs", 1 / 5)

    writes: dict[int, list[float]] = {100_000: [], 100: []}
    for _ in range(600):
        for count, samples in writes.items():
            frame, start = next(frames), time.perf_counter()
            scenes[count].write(frame)
            samples.append(time.perf_counter() - start)
    late, early = (statistics.median(samples) * 1e6 for samples in writes.values())
    yield Row("Write at frame 100,000", "at frame 100", late, early, "µs", 1 / 1.2)
    for scene in scenes.values():
        scene.remove()


def record(frames: list[workloads.Frame], laps: int, directory: Path, traced: bool) -> float:
    """Peak kB if `traced`, otherwise µs a frame."""
    scene = simlog.Scene.create(directory)
    if traced:
        tracemalloc.start()
    start = time.perf_counter()
    for _ in range(laps):
        for frame in frames:
            scene.write(frame)
    elapsed = time.perf_counter() - start
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    scene.remove()
    return peak / 1e3 if traced else elapsed / (laps * len(frames)) * 1e6


def tenfold(directory: Path) -> Iterator[Row]:
    for name, generate in WORKLOADS.items():
        frames = generate()
        trials = {n: partial(record, frames, n, directory, False) for n in (10, 1)}
        long, short = medians(trials, rounds=3).values()
        yield Row(f"{name}, ten times as long, write", "its own length", long, short, "µs", 1 / 1.2)
        long, short = (record(frames, laps, directory, True) for laps in (10, 1))
        allowed = 1.1 * short + 9 * len(frames) * INDEX_ROW / 1e3
        work = f"{name}, ten times as long, peak memory"
        yield Row(work, "its own length", long, short, "kB", short / allowed)


def importing() -> Iterator[Row]:
    def cost(code: str) -> float:
        timed = f"import time; t = time.perf_counter(); {code}; print(time.perf_counter() - t)"
        return 1e3 * float(subprocess.check_output([sys.executable, "-c", timed]))

    programs = ("import numpy", "import simlog", "from simlog import Scene")
    costs = medians({code: partial(cost, code) for code in programs}, 5)
    for code, target in zip(programs[1:], (1 / 2, None), strict=True):
        yield Row(f"`{code}`", "`import numpy`", costs[code], costs[programs[0]], "ms", target)


def run(directory: Path) -> Iterator[Row]:
    yield from long_scene(directory)
    yield from tenfold(directory)
    yield from importing()
