"""Tiny frames: writing many leaves, reading one leaf of many frames, and batches of windows.

gsd keeps its frames in a buffer, where simlog hands each to the operating system. h5py gets its
data in one piece and in the layout that suits the read: columns in chunks of 1,000 frames, and for
windows one contiguous array, which it reads into a batch that it keeps, by the quicker of two ways.
simlog's scenes are written frame by frame, and only it checks checksums. What each store reads is
compared with the data.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

import simlog
from benchmarks import peers, workloads
from benchmarks.harness import Row, keep_heap, medians, microseconds, seconds, size_of
from benchmarks.trials import Make, measure
from benchmarks.workloads import Array, Frame

_LONG = 100_000
_SPARE_BYTES = 40  # that a frame may take beyond its data
_BATCH, _WINDOW = 64, 11


def _record(stacks: Frame, directory: Path) -> str:
    with simlog.Scene.create(directory) as scene:
        for frame in workloads.unstacked(stacks):
            scene.write(frame)
    return scene.path


def many_leaves(directory: Path) -> Iterator[Row]:
    stores: dict[str, Make] = {"simlog": peers.Simlog, "gsd": peers.Gsd}
    ours, gsd = measure(stores, workloads.rigid_bodies(frames=1000), directory).values()
    yield Row("Write 40 tiny leaves", "gsd, buffered", ours.write, gsd.write, "µs", 8)


def one_leaf(directory: Path) -> Iterator[Row]:
    columns = workloads.tracer(_LONG)
    path, other = _record(columns, directory), directory / "columns.h5"
    with h5py.File(other, "w") as file:
        for name, column in columns.items():
            chunks = (1000, *column.shape[1:])
            file.create_dataset(name, data=column, chunks=chunks, compression="lzf")

    def from_hdf5() -> Array:
        with h5py.File(other) as file:
            return file["energy"][...]

    reads = {"simlog": lambda: simlog.Scene.at(path).read_frames("energy"), "h5py": from_hdf5}
    for read in reads.values():
        np.testing.assert_array_equal(read(), columns["energy"], strict=True)
    ours, theirs = medians({name: partial(seconds, one) for name, one in reads.items()}, 7).values()
    work = f"Open {_LONG:,} frames of 4 tiny leaves, and read one leaf of all"
    yield Row(work, "h5py, lzf, chunks of 1,000", ours * 1e3, theirs * 1e3, "ms", 0.25)

    data = sum(column.nbytes for column in columns.values()) / _LONG
    work = f"Size of such a frame, which may add {_SPARE_BYTES} bytes"
    size = size_of(Path(path)) / _LONG
    yield Row(work, "its data", size, data, "B", data / (data + _SPARE_BYTES))


def windows(directory: Path) -> Iterator[Row]:
    stack = workloads.profiles(4000, 1024)["u"]
    scene = simlog.Scene.at(_record({"u": stack}, directory))
    reader = simlog.BatchReader(simlog.Dataset([scene]), "u", frames=_WINDOW)
    batches = np.random.default_rng(0).integers(len(reader), size=(8, _BATCH)).tolist()
    with h5py.File(directory / "windows.h5", "w") as file:
        file["u"] = stack
    with h5py.File(directory / "windows.h5") as file:
        data, batch = file["u"], np.empty((_BATCH, _WINDOW, *stack.shape[1:]), stack.dtype)

        def direct(starts: list[int]) -> Array:
            for window, start in zip(batch, starts, strict=True):
                data.read_direct(window, np.s_[start : start + _WINDOW])
            return batch

        def sliced(starts: list[int]) -> Array:
            for window, start in zip(batch, starts, strict=True):
                window[...] = data[start : start + _WINDOW]
            return batch

        reads: list[Callable[[list[int]], Array]] = [reader.__getitem__, direct, sliced]
        for read, starts in zip(reads, batches, strict=False):
            wanted = stack[np.add.outer(starts, range(_WINDOW))]
            np.testing.assert_array_equal(read(starts), wanted, strict=True)
        trials = {read: partial(microseconds, read, batches) for read in reads}
        ours, *theirs = medians(trials, rounds=9).values()
    work = f"Batch of {_BATCH} windows of {_WINDOW} frames of 4 KiB"
    yield Row(work, "h5py, uncompressed", ours, min(theirs), "µs", 1)


def run(directory: Path) -> Iterator[Row]:
    keep_heap()
    yield from many_leaves(directory)
    yield from one_leaf(directory)
    yield from windows(directory)
