"""What sessions, schedules, means and spans add to the work that they wrap."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import simlog.tf
from benchmarks.harness import Row, medians, seconds
from simlog import struct

BARE = "`tf.compat.v1.Session.run`"


def compare(ours: Callable[[], object], theirs: Callable[[], object], calls: int) -> list[float]:
    """Microseconds for each call of the two."""

    def trial(work: Callable[[], object]) -> Callable[[], float]:
        def repeat() -> None:
            for _ in range(calls):
                work()

        work()
        return lambda: seconds(repeat) / calls * 1e6

    return list(medians({"ours": trial(ours), "theirs": trial(theirs)}, rounds=9).values())


def run_struct(feed_all: bool) -> Row:
    with tf.Graph().as_default():
        shapes = {f"body{i}": dict.fromkeys("xyzuv", (16,)) for i in range(4)}
        inputs = simlog.tf.placeholder(shapes if feed_all else (16,))
        sources = struct.flatten(inputs)
        outputs = [sources[i % len(sources)] + i for i in range(20)]
        fetches = struct.unflatten(outputs, shapes, struct.is_static_shape)
        bare: Any = tf.compat.v1.Session()
    values = struct.map(lambda _: np.ones(16, np.float32), inputs)
    feeds = dict(zip(sources, struct.flatten(values), strict=True))
    with bare, simlog.tf.Session(None, bare) as session:
        ours, theirs = compare(
            lambda: session.run(fetches, [(inputs, values)]), lambda: bare.run(fetches, feeds), 100
        )
    work = f"Run a struct of 20 tensors, {'20 feeds' if feed_all else '1 feed'}"
    return Row(work, BARE, ours, theirs, "µs", 1 / 1.3)


def idle_span() -> Row:
    def region(manager: Callable[[str], Any]) -> Callable[[], None]:
        def enter() -> None:
            with manager("solve"):
                pass

        return enter

    ours, theirs = compare(region(simlog.span), region(contextlib.nullcontext), 50_000)
    return Row("A span with no profiler", "`contextlib.nullcontext`", ours, theirs, "µs")


class Timed:
    """A step that notes when it is called, so that only the loop itself is timed."""

    def __init__(self, advance: Callable[[Any], None]) -> None:
        self._advance = advance
        self._marks: list[float] = []

    def __call__(self, state: Any) -> None:
        self._marks.append(time.perf_counter())
        self._advance(state)

    def microseconds(self) -> float:
        return (self._marks[-1] - self._marks[0]) / (len(self._marks) - 1) * 1e6


def in_session(directory: Path, step: Timed, u: Any, steps: int, *, average: bool) -> float:
    with simlog.Scene.create(directory) as scene, simlog.Session(scene) as session:
        session.record(lambda state: {"u": state["u"]}, simlog.Every(time=1e9), average=average)
        session.simulate(step, {"u": u, "t": 0.0}, steps=steps, time=lambda state: state["t"])
    return step.microseconds()


def in_bare_loop(step: Timed, steps: int) -> float:
    state = {"t": 0.0}
    for _ in range(steps):
        step(state)
    return step.microseconds()


def idle_step(directory: Path) -> Row:
    def advance(state: dict[str, Any]) -> None:
        end = time.perf_counter() + 100e-6
        state["t"] += 0.01
        while time.perf_counter() < end:
            pass

    trials = {
        "ours": lambda: in_session(directory, Timed(advance), 0.0, 2000, average=False),
        "theirs": lambda: in_bare_loop(Timed(advance), 2000),
    }
    ours, theirs = medians(trials, rounds=5).values()
    return Row("A step of 100 µs with nothing due", "a bare loop", ours, theirs, "µs", 1 / 1.02)


def running_mean(directory: Path, dtype: str, *, is_even: bool) -> Row:
    u = np.random.default_rng(0).random((1 << 20) // np.dtype(dtype).itemsize).astype(dtype)
    total, sizes = np.zeros(u.shape), itertools.cycle([0.01] if is_even else [0.01, 0.02, 0.04])

    def advance(state: dict[str, Any]) -> None:
        state["t"] += next(sizes)

    def accumulate(state: dict[str, Any]) -> None:
        np.add(total, u if is_even else np.float64(next(sizes)) * u, out=total)

    trials = {
        "ours": lambda: in_session(directory, Timed(advance), u, 400, average=True),
        "theirs": lambda: in_bare_loop(Timed(accumulate), 400),
    }
    ours, theirs = medians(trials, rounds=7).values()
    work = f"A step of a mean of 1 MiB of {dtype}, {'even' if is_even else 'uneven'} steps"
    peer = "`total += u`" if is_even else "`total += dt * u`"
    return Row(work, peer, ours, theirs, "µs", 1 / 1.5)


def run(directory: Path) -> Iterator[Row]:
    yield run_struct(feed_all=True)
    yield run_struct(feed_all=False)
    yield idle_span()
    yield idle_step(directory)
    for dtype, is_even in itertools.product(("float32", "float64"), (True, False)):
        yield running_mean(directory, dtype, is_even=is_even)
