"""Recording 1 MiB after each step of a solver: the caller's time, and the time of the whole step.

The copy is made at the same point of the step as the write, so both find the caches as the solver
leaves them. The modes take turns, each with an empty queue, and the last frames are read back.
"""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import simlog
from benchmarks import recorded
from benchmarks.harness import Row, keep_heap, medians, seconds
from benchmarks.workloads import Frame

_STEP_SECONDS = 0.010
_STEPS = 8  # a few only, because the machine's speed drifts by more than is to be measured
_ROUNDS = 25


def run(directory: Path) -> Iterator[Row]:
    keep_heap()
    frames = recorded.turbulence()[:_STEPS]
    field = frames[0]["vorticity"].astype(np.float64)

    def solve(iterations: int) -> None:
        for _ in range(iterations):
            np.fft.irfft2(np.fft.rfft2(field) * 0.5)

    solve(500)  # The first calls are slower.
    once = medians({"": partial(seconds, partial(solve, 10))}, 20)[""] / 10
    iterations = max(round(_STEP_SECONDS / once), 1)
    scenes = {
        "background": simlog.Scene.create(directory, background=True),
        "foreground": simlog.Scene.create(directory),
    }
    modes: dict[str, Callable[[Frame], object]] = {
        "nothing": lambda frame: None,
        "copy": lambda frame: [leaf.copy() for leaf in frame.values()],
        **{mode: scene.write for mode, scene in scenes.items()},
    }
    calls: dict[str, list[float]] = {mode: [] for mode in modes}
    steps: dict[str, list[float]] = {mode: [] for mode in modes}
    for mode in list(modes) * _ROUNDS:
        for frame in frames:
            start = time.perf_counter()
            modes[mode](frame)
            calls[mode].append(time.perf_counter() - start)
            solve(iterations)
            steps[mode].append(time.perf_counter() - start)
        if mode in scenes:
            scenes[mode].frames  # noqa: B018  This waits for the queue.
    for scene in scenes.values():
        for number, frame in zip(itertools.count((_ROUNDS - 1) * _STEPS), frames):
            np.testing.assert_equal(scene.read(frame=number), frame)
        scene.remove()
    ours, copy = (statistics.median(calls[mode]) * 1e6 for mode in ("background", "copy"))
    work = "Background write of 1 MiB, the caller's time"
    yield Row(work, "copying the frame", ours, copy, "µs", 0.7)
    for mode, target in (("background", 1 / 1.03), ("foreground", None)):
        work = f"Solver step and 1 MiB frame, {mode}"
        ours, bare = (statistics.median(steps[one]) * 1e3 for one in (mode, "nothing"))
        yield Row(work, "not recording", ours, bare, "ms", target)
