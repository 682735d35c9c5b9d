"""Epochs of shuffled batches with prefetching and without, for an idle and for a waiting consumer.

Each trial makes a new reader and runs whole epochs. The two ways are first seen to give the frames
that were written.
"""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import simlog
from benchmarks import recorded, workloads
from benchmarks.harness import Row, keep_heap, medians

_LENGTH, _BATCH = 4, 4
_DEVICE_SECONDS = 0.005


def _reader(scene: simlog.Scene) -> simlog.BatchReader:
    fields = {name: name for name in scene.fieldnames}
    return simlog.BatchReader(simlog.Dataset([scene]), fields, frames=_LENGTH)


def _epochs(scene: simlog.Scene, prefetch: int, pause: float, epochs: int) -> float:
    """µs a batch."""
    reader, count = _reader(scene), 0
    start = time.perf_counter()
    for epoch in range(epochs):
        for _ in reader.all_batches(_BATCH, shuffle=True, epoch=epoch, prefetch=prefetch):
            count += 1
            if pause:
                time.sleep(pause)
    return (time.perf_counter() - start) / count * 1e6


def run(directory: Path) -> Iterator[Row]:
    keep_heap()
    cases = {"Turbulence": recorded.turbulence(), "Rigid bodies": workloads.rigid_bodies()}
    for workload, frames in cases.items():
        with simlog.Scene.create(directory) as scene:
            for frame in frames:
                scene.write(frame)
        for prefetch in (2, 0):
            for start, batch in enumerate(_reader(scene).all_batches(1, prefetch=prefetch)):
                window = workloads.stacked(frames[start : start + _LENGTH])
                np.testing.assert_equal({name: one[0] for name, one in batch.items()}, window)
        for consumer, pause, epochs, rounds, target in (
            ("an idle consumer", 0.0, 4, 9, 0.95),
            (f"a consumer that waits {_DEVICE_SECONDS * 1e3:g} ms", _DEVICE_SECONDS, 1, 3, None),
        ):
            trials = {ahead: partial(_epochs, scene, ahead, pause, epochs) for ahead in (2, 0)}
            ours, plain = medians(trials, rounds).values()
            work = f"{workload}, a prefetched batch for {consumer}"
            yield Row(work, "no prefetching", ours, plain, "µs", target)
