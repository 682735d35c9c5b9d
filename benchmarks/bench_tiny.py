"""Tiny frames: writing many leaves, reading one leaf of many frames, windows, and short episodes.

gsd keeps its frames in a buffer, where simlog hands each to the operating system. h5py gets its
data in one piece and in the layout that suits the read: columns in chunks of 1,000 frames, one
contiguous array for windows, and one for each leaf of an episode. simlog's scenes are written frame
by frame. What each store reads is compared with the data.
"""

import itertools
import os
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
_SPARE_BYTES = 5  # that a frame may take beyond its data
_BATCH, _WINDOW = 64, 11
_EPISODES, _EPISODE_FRAMES = 30, 40


def _record(frames: list[Frame], directory: Path) -> str:
    with simlog.Scene.create(directory) as scene:
        for frame in frames:
            scene.write(frame)
    return scene.path


def _energy_in_scene(path: str) -> Array:
    return simlog.Scene.at(path).read_frames("energy")


def _energy_in_hdf5(path: Path) -> Array:
    with h5py.File(path) as file:
        return file["energy"][...]


def many_leaves(directory: Path) -> Iterator[Row]:
    stores: dict[str, Make] = {"simlog": peers.Simlog, "gsd": peers.Gsd}
    ours, gsd = measure(stores, workloads.rigid_bodies(frames=1000), directory).values()
    yield Row("Write 40 tiny leaves", "gsd, buffered", ours.write, gsd.write, "µs", 15)


def one_leaf(directory: Path) -> Iterator[Row]:
    columns = workloads.tracer(_LONG)
    path, other = _record(workloads.unstacked(columns), directory), directory / "columns.h5"
    with h5py.File(other, "w") as file:
        for name, data in columns.items():
            chunks = (1000, *data.shape[1:])
            file.create_dataset(name, data=data, chunks=chunks, compression="lzf", fletcher32=True)
    reads = [partial(_energy_in_scene, path), partial(_energy_in_hdf5, other)]
    for read in reads:
        np.testing.assert_array_equal(read(), columns["energy"], strict=True)
    ours, theirs = medians({read: partial(seconds, read) for read in reads}, 15).values()
    work = f"Open {_LONG:,} frames of 4 tiny leaves, and read one leaf"
    yield Row(work, "h5py columns, lzf and fletcher32", ours * 1e3, theirs * 1e3, "ms", 1)

    raw = sum(column.nbytes for column in columns.values()) / _LONG
    size = size_of(Path(path)) / _LONG
    yield Row("Size of such a frame", "its data", size, raw, "B", raw / (raw + _SPARE_BYTES))


def windows(directory: Path) -> Iterator[Row]:
    stack = workloads.profiles(4000, 1024)["u"]
    scene = simlog.Scene.at(_record(workloads.unstacked({"u": stack}), directory))
    reader = simlog.BatchReader(simlog.Dataset([scene]), "u", frames=_WINDOW)
    batches = np.random.default_rng(0).integers(len(reader), size=(8, _BATCH)).tolist()
    with h5py.File(directory / "windows.h5", "w") as file:
        file["u"] = stack
    with peers.open_hdf5(directory / "windows.h5") as file:
        data, batch = file["u"], np.empty((_BATCH, _WINDOW, *stack.shape[1:]), stack.dtype)
        fill = peers.box_reader(data, batch.shape[1:])

        def direct(starts: list[int]) -> Array:
            for window, start in zip(batch, starts, strict=True):
                fill((start, 0), window)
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
    yield Row(work, "h5py, one open dataset", ours, min(theirs), "µs", 1)


def episodes(directory: Path) -> Iterator[Row]:
    columns = workloads.tracer(_EPISODE_FRAMES)
    frames, numbers = workloads.unstacked(columns), itertools.count()
    scenes, files = list[str](), list[Path]()

    def as_scene(_: int) -> None:
        scenes.append(_record(frames, directory))

    def as_hdf5(_: int) -> None:
        files.append(directory / f"{next(numbers)}.h5")
        with h5py.File(files[-1], "w") as file:
            for name, data in columns.items():
                file[name] = data
            file.flush()
            os.fsync(file.id.get_vfd_handle())

    trials = {one: partial(microseconds, one, range(_EPISODES)) for one in (as_scene, as_hdf5)}
    ours, theirs = medians(trials, rounds=7).values()
    work, peer = f"an episode of {_EPISODE_FRAMES} tiny frames", "an HDF5 file"
    yield Row(f"Create, write and close {work}", f"{peer}, synced", ours, theirs, "µs", 0.7)
    np.testing.assert_equal([_energy_in_scene(scenes[0])], [columns["energy"]])
    np.testing.assert_equal([_energy_in_hdf5(files[0])], [columns["energy"]])
    reads = {
        "simlog": partial(microseconds, _energy_in_scene, scenes[:_EPISODES]),
        "h5py": partial(microseconds, _energy_in_hdf5, files[:_EPISODES]),
    }
    ours, theirs = medians(reads, rounds=7).values()
    yield Row("Open such an episode, and read one leaf", peer, ours, theirs, "µs", 1)
    count = 1 + len(list(Path(scenes[0]).rglob("*")))
    yield Row("Files and folders of such an episode", peer, count, 1, "", 1 / 4)


def run(directory: Path) -> Iterator[Row]:
    keep_heap()
    yield from many_leaves(directory)
    yield from one_leaf(directory)
    yield from windows(directory)
    yield from episodes(directory / "episodes")
