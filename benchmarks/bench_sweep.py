"""Sweeps: what a second worker gains on a CPU-bound simulation, and what a run costs besides."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import simlog
from benchmarks.harness import Row, medians, seconds

RUNS = 6
EMPTY_RUNS = 100


def burgers(scene: simlog.Scene, viscosity: float) -> None:
    """The viscous Burgers equation on a periodic line, in about a second of one core."""
    u = np.sin(np.linspace(0, 2 * np.pi, 512, endpoint=False))
    for _ in range(10):
        for _ in range(4_000):
            left, right = np.roll(u, 1), np.roll(u, -1)
            u = u + viscosity * (left - 2 * u + right) - 1e-3 * u * (right - left)
        scene.write({"u": u})


def one_frame(scene: simlog.Scene, seed: int) -> None:
    scene.write({"u": np.full(16, seed)})


def plain_loop(directory: str) -> None:
    for seed in range(EMPTY_RUNS):
        with simlog.Scene.create(directory, properties={"seed": seed}) as scene:
            one_frame(scene, seed)


def run(directory: Path) -> Iterator[Row]:
    def timed(work: Callable[[str], object]) -> Callable[[], float]:
        return lambda: seconds(lambda: work(tempfile.mkdtemp(dir=directory)))

    # Every timing includes the start of the worker processes.
    sweep = functools.partial(simlog.sweep, progress=False)
    empty = functools.partial(sweep, one_frame, {"seed": range(EMPTY_RUNS)}, workers=1)
    cost = medians({"sweep": timed(empty), "loop": timed(plain_loop)}, rounds=3)
    ours, theirs = (1000 * cost[name] / EMPTY_RUNS for name in ("sweep", "loop"))
    yield Row("A run of one small frame, in a sweep", "a plain loop", ours, theirs, "ms")

    heavy = functools.partial(sweep, burgers, {"viscosity": np.linspace(0.05, 0.4, RUNS)})
    wall = medians({n: timed(functools.partial(heavy, workers=n)) for n in (1, 2)}, rounds=1)
    work = f"Sweep of {RUNS} CPU-bound runs, two workers"
    yield Row(work, "one worker", wall[2], wall[1], "s", target=1.7)
