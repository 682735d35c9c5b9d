"""Cost follows the job: each row is one job beside something large, against a tenth of that.

Memory is the resident size of a new process, so that what C and NumPy take counts too.
"""

import concurrent.futures
import gc
import os
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import simlog
from benchmarks import workloads
from benchmarks.harness import INDEX_ROW, Row, medians, worker

_FRAMES = (1_000_000, 100_000)
_SCENES = (10_000, 1000)
_STRUCTURES = (260, 26)
_LONGEST_LIST = 2600
_AT_MOST_TWICE = 1 / 2  # A cost that followed the size would be ten times.


def _verify(path: str) -> None:
    if not (result := simlog.verify(path)).ok:
        raise AssertionError(str(result))


def _peak_of_verify(path: str) -> float:
    """MB. It is sampled, because the system's own record of the peak may be the parent's."""
    with worker() as process:
        watched = psutil.Process(process.submit(os.getpid).result())
        job, peak = process.submit(_verify, path), 0
        while concurrent.futures.wait([job], timeout=0.001).not_done:
            peak = max(peak, watched.memory_info().rss)
        job.result()
    return peak / 1e6


def long_scenes(directory: Path) -> Iterator[Row]:
    scenes = {count: simlog.Scene.create(directory) for count in _FRAMES}
    for count, scene in scenes.items():
        with scene:
            scene.write_frames(workloads.tracer(count))
    many, few = _FRAMES
    long, short = (_peak_of_verify(scene.path) for scene in scenes.values())
    allowed = 1.1 * short + (many - few) * INDEX_ROW / 1e6
    work = f"Peak memory of `verify`, {many:,} tiny frames"
    yield Row(work, f"{few:,} frames", long, short, "MB", short / allowed)

    before, last = workloads.unstacked(workloads.tracer(2))

    def look_back(scene: simlog.Scene) -> float:
        scene.write(before)
        scene.write(last)
        start = time.perf_counter()
        found = scene.read(frame=-2)
        elapsed = time.perf_counter() - start
        np.testing.assert_equal(found, before)
        return elapsed * 1e6

    long, short = medians({n: partial(look_back, one) for n, one in scenes.items()}, 51).values()
    work = f"`read(frame=-2)` after a write, at {many:,} frames"
    yield Row(work, f"at {few:,}", long, short, "µs", _AT_MOST_TWICE)
    for scene in scenes.values():
        scene.remove()


def many_scenes(directory: Path) -> Iterator[Row]:
    for count in _SCENES:
        with simlog.Scene.create(directory / str(count)) as first:
            original = Path(first.path)
        for number in range(1, count):  # Of links, as each real one would wait for the disk.
            shutil.copytree(
                original, original.with_name(f"sim_{number:06d}"), copy_function=os.link
            )

    def create(count: int) -> float:
        start = time.perf_counter()
        with simlog.Scene.create(directory / str(count)) as scene:
            elapsed = time.perf_counter() - start
        if int(Path(scene.path).name.removeprefix("sim_")) < count:
            raise AssertionError(f"{scene.path} has the name of an earlier scene.")
        return elapsed * 1e6

    many, few = _SCENES
    long, short = medians({count: partial(create, count) for count in _SCENES}, 31).values()
    work = f"`Scene.create` beside {many:,} scenes"
    yield Row(work, f"beside {few:,}", long, short, "µs", _AT_MOST_TWICE)


def _held_after_close(directory: Path, frames: int) -> float:
    """MB. However many frames there are, the list grows to the same length."""
    history = [float(number) for number in range(_LONGEST_LIST)]
    with simlog.Scene.create(directory) as scene:
        for frame in range(1, frames + 1):
            scene.write({"history": history[: frame * _LONGEST_LIST // frames]})
    gc.collect()
    held = psutil.Process().memory_info().rss / 1e6
    np.testing.assert_equal(scene.read(frame=frames - 1), {"history": history})
    return held


def changing_structures(directory: Path) -> Iterator[Row]:
    def held(frames: int) -> float:
        with worker() as process:
            return process.submit(_held_after_close, directory, frames).result()

    many, few = _STRUCTURES
    work = f"Memory after `close`, {many} frames of a list that grows to {_LONGEST_LIST:,} items"
    # The interpreter is most of the memory, so twice as much would be a loose bound.
    yield Row(work, f"{few} frames", held(many), held(few), "MB", 1 / 1.5)


def run(directory: Path) -> Iterator[Row]:
    yield from long_scenes(directory)
    yield from many_scenes(directory)
    yield from changing_structures(directory)
