"""One workload through several stores: written, closed, measured, read back and checked."""

import gc
import math
import os
import shutil
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import seconds, size_of
from benchmarks.peers import Store
from benchmarks.workloads import Frame

Make = Callable[[Path, Frame], Store]

_ENOUGH_SECONDS = 0.1  # A store that is this slow is stopped early, after at least four frames.

_SIZING_SECONDS = 1.5  # for tiny frames, where zarr would take a minute
_READING_SECONDS = 0.05  # Quick stores read all their frames again until this has passed.


class Costs(NamedTuple):
    write: float  # µs a frame
    close: float  # ms
    size: float  # kB a frame
    read: float  # µs a frame


def _touch_pages(directory: Path, frames: list[Frame]) -> None:
    """In a virtual machine, idle memory is several times as slow to fill as memory just freed."""
    with open(directory / "ballast", "wb", buffering=0) as file:
        for frame in frames * 2:
            os.writev(file.fileno(), [leaf.data for leaf in frame.values()])
    (directory / "ballast").unlink()


def _trial(make: Make, frames: list[Frame], directory: Path, lossy: bool, limit: float) -> Costs:
    directory.mkdir()
    store = make(directory, frames[0])
    store.write(0, frames[0])  # Some stores make their files now, and others have made them.
    gc.collect()
    _touch_pages(directory, frames)
    start, count = time.perf_counter(), 1
    for frame in frames[1:]:
        store.write(count, frame)
        count += 1
        if count >= 4 and time.perf_counter() - start > limit:
            break
    writing = (time.perf_counter() - start) / (count - 1)
    closing = seconds(store.close)
    size = size_of(directory)
    read = store.reader()
    for number in (count // 2 - 1, count - 1):  # With keyframes, these are of different kinds.
        found = read(number)
        for name, wanted in frames[number].items():
            bound = lossy * 1.001e-3 * np.ptp(wanted)
            np.testing.assert_allclose(found[name], wanted, rtol=0, atol=bound)
    order = np.random.default_rng(0).permutation(count).tolist()
    start, laps = time.perf_counter(), 0
    while time.perf_counter() - start < _READING_SECONDS:
        laps += all(map(read, order))
    reading = (time.perf_counter() - start) / laps
    shutil.rmtree(directory)
    return Costs(writing * 1e6, closing * 1e3, size / count / 1e3, reading / count * 1e6)


def measure(
    stores: Mapping[str, Make],
    frames: list[Frame],
    directory: Path,
    *,
    rounds: int = 5,
    lossy: bool = False,
) -> dict[str, Costs]:
    """Median costs. Stores take turns, after one round that warms them up and gives the sizes.

    Frames are read at random.
    """

    def trial(name: str, limit: float) -> Costs:
        return _trial(stores[name], frames, directory / "trial", lossy, limit)

    tiny = sum(leaf.nbytes for leaf in frames[0].values()) < 10_000  # Every frame is alike.
    first = {name: trial(name, _SIZING_SECONDS if tiny else math.inf) for name in stores}
    gc.freeze()  # Or each trial's collection would go through all that the peers have imported.
    samples: dict[str, list[Costs]] = {name: [] for name in stores}
    for _ in range(rounds):
        for name in stores:
            samples[name].append(trial(name, _ENOUGH_SECONDS))
    return {
        name: Costs(*map(statistics.median, zip(*costs, strict=True)))._replace(
            size=first[name].size
        )
        for name, costs in samples.items()
    }
