"""Parts of large leaves: a crop of a plane, and a point, a line, a box and planes of a volume.

h5py has Blosc LZ4 and chunks of the size of the crop or the box. It keeps its file open, with or
without its chunk cache, whichever is quicker. Both read the same regions, at random places in
random frames, from the page cache. Only simlog checks checksums. Every region is first compared
with the data.
"""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import simlog
from benchmarks import peers, workloads
from benchmarks.harness import Row, keep_heap, medians, microseconds
from benchmarks.workloads import Array

_PLACES = 32

Extent = tuple[int | None, ...]  # a length on each axis, or None for one index
Place = tuple[int, tuple[Any, ...]]  # a frame and a region

_VOLUME: dict[str, Extent] = {
    "point": (None, None, None),
    "line along axis 0": (192, None, None),
    "line along axis 1": (None, 192, None),
    "line along axis 2": (None, None, 192),
    "32³ box": (32, 32, 32),
    "plane across axis 0": (None, 192, 192),
    "plane across axis 1": (192, None, 192),
    "plane across axis 2": (192, 192, None),
}


def _places(stack: Array, extent: Extent) -> list[Place]:
    rng = np.random.default_rng(0)

    def index(size: int, length: int | None) -> int | slice:
        start = int(rng.integers(size - (length or 1) + 1))
        return start if length is None else slice(start, start + length)

    return [
        (int(rng.integers(len(stack))), tuple(map(index, stack.shape[1:], extent)))
        for _ in range(_PLACES)
    ]


def _compare(stack: Array, side: int, extents: dict[str, Extent], directory: Path) -> Iterator[Row]:
    with simlog.Scene.create(directory) as scene:
        for field in stack:
            scene.write({"u": field})
    path, axes = directory / "regions.h5", stack.ndim - 1
    with h5py.File(path, "w") as file:
        file.create_dataset(
            "u", data=stack, chunks=(1, *[side] * axes), **peers.blosc_filter(stack)
        )
    scene, power = simlog.Scene.at(scene.path), "²³"[axes - 2]
    shutil.copy(path, again := directory / "again.h5")  # HDF5 would share one file's settings.
    with h5py.File(path) as cached, h5py.File(again, rdcc_nbytes=0) as uncached:
        data, bare = cached["u"], uncached["u"]
        reads: dict[str, Callable[[Place], Any]] = {
            "simlog": lambda place: scene.read_array("u", place[0], region=place[1]),
            "h5py": lambda place: data[place[0], *place[1]],
            "h5py, no cache": lambda place: bare[place[0], *place[1]],
        }
        for name, extent in extents.items():
            places = _places(stack, extent)
            for read in reads.values():
                for frame, region in places:
                    np.testing.assert_array_equal(read((frame, region)), stack[frame][region])
            trials = {one: partial(microseconds, read, places) for one, read in reads.items()}
            ours, *theirs = medians(trials, rounds=5).values()
            work, peer = f"{name} of {stack.shape[1]}{power}", f"{side}{power} chunks"
            yield Row(f"Read a {work}", f"h5py, Blosc LZ4, {peer}", ours, min(theirs), "µs", 1)


def run(directory: Path) -> Iterator[Row]:
    keep_heap()
    yield from _compare(workloads.planes(1024, 8), 128, {"128² crop": (128, 128)}, directory)
    volume = workloads.stacked(workloads.volume(size=192, frames=3))["temperature"]
    yield from _compare(volume, 32, _VOLUME, directory)
