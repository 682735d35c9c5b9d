"""What sessions and spans add to the work that they wrap."""

import contextlib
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

    return list(medians({"ours": trial(ours), "theirs": trial(theirs)}, rounds=21).values())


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


def run(directory: Path) -> Iterator[Row]:
    yield run_struct(feed_all=True)
    yield run_struct(feed_all=False)
    yield idle_span()
