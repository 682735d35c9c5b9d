"""Batches for training: from a Well file where it lies, and crops with and without symmetries.

Everything comes from the page cache, into one process. The h5py loop keeps its datasets open and
reads straight into the batch. The values of each contender are first compared with the data.
"""

import itertools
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
from simlog.data import Channels, Flip, Roll, Rotate90

WINDOW, BATCH = 5, 8
LEAVES = ["density", "pressure", "velocity"]

Batches = Iterator[Any]


def _record(directory: Path, size: int, scenes: int, frames: int, **options: Any) -> simlog.Dataset:
    for seed in range(scenes):
        a, b = workloads.planes(size, frames, seed), workloads.planes(size, frames, seed + 100)
        with simlog.Scene.create(directory, **options) as scene:
            state = {"density": a + 1, "pressure": a * b, "velocity": np.stack([a, b], axis=-1)}
            scene.write_frames(state, times=np.arange(frames))
            for name in LEAVES:
                dims = ["x", "y", "vector"][: 2 + (name == "velocity")]
                scene.annotate(name, dims=dims, bounds=[(0, 1), (0, 1)], boundary="periodic")
    return simlog.Dataset.load(directory)


def _costs(contenders: dict[str, Batches]) -> dict[str, float]:
    """Milliseconds for a batch."""
    trials = {name: partial(microseconds, next, [one] * 3) for name, one in contenders.items()}
    return {name: cost / 1e3 for name, cost in medians(trials, rounds=5).items()}


def _endless(reader: simlog.BatchReader) -> Batches:
    """Threads would read ahead during the other contenders' trials."""
    return reader.all_batches(BATCH, shuffle=True, loop=True, last="skip", prefetch=0)


def _by_hand(file: h5py.File) -> tuple[int, Callable[[Any], list[Array]]]:
    """The number of windows, and a function from some of their indices to a batch."""
    sets = [file[f"t{int(name == 'velocity')}_fields/{name}"] for name in LEAVES]

    fills = [peers.box_reader(one, (1, WINDOW, *one.shape[2:])) for one in sets]

    def read(indices: Any) -> list[Array]:
        batch = [np.empty((len(indices), WINDOW, *one.shape[2:]), one.dtype) for one in sets]
        for row, start in enumerate(indices):
            for fill, out in zip(fills, batch, strict=True):
                fill((0, start, *[0] * (out.ndim - 2)), out[row])
        return batch

    return sets[0].shape[1] - WINDOW + 1, read


def _well(directory: Path, size: int) -> Iterator[Row]:
    import torch
    from the_well.data import WellDataset
    from torch.utils.data import DataLoader

    torch.set_num_threads(1)  # As in a DataLoader's workers. More threads slow it down here.
    recorded = _record(directory / "scenes", size, scenes=1, frames=80)
    root = simlog.convert(recorded, directory / "well", format="well")
    (path,) = Path(root).rglob("*.hdf5")
    reader = simlog.BatchReader(simlog.Dataset.open(path), LEAVES, frames=WINDOW)
    theirs = WellDataset(str(root), well_split_name="train", n_steps_input=WINDOW - 1)
    with peers.open_hdf5(path) as file:
        count, read = _by_hand(file)
        wanted = simlog.BatchReader(recorded, LEAVES, frames=WINDOW)[[3, 50]]
        np.testing.assert_equal([reader[[3, 50]], read([3, 50])], [wanted, wanted])
        np.testing.assert_array_equal(theirs[50]["input_fields"][..., -2:], wanted[2][1, :-1])
        rng, loader = np.random.default_rng(0), DataLoader(theirs, BATCH, True, drop_last=True)
        costs = _costs(
            {
                "simlog": _endless(reader),
                "WellDataset": itertools.chain.from_iterable(itertools.repeat(loader)),
                "h5py loop": (read(rng.permutation(count)[:BATCH]) for _ in itertools.count()),
            }
        )
    work = f"A Well file of {size}² in place, batch of {BATCH} windows of {WINDOW}"
    for peer, target in {"WellDataset": 3, "h5py loop": 0.8}.items():
        yield Row(work, peer, costs["simlog"], costs[peer], "ms", target)


def _crops(directory: Path, compression: str) -> Iterator[Row]:
    dataset = _record(directory, 1024, scenes=2, frames=6, compression=compression)
    reader = partial(simlog.BatchReader, dataset, LEAVES, frames=2, crop=(128, 128))
    plain, augmented = reader(), reader(augment=[Flip(), Rotate90(), Roll()])
    np.testing.assert_array_equal(np.sort(plain[3][0], None), np.sort(augmented[3][0], None))
    costs = _costs({"plain": _endless(plain), "augmented": _endless(augmented)})
    store, target = ("default", 0.8) if compression == "fast" else (f'"{compression}"', None)
    work = f"Augmented 128² crops of 1024², {store}, batch of {BATCH} windows of 2"
    yield Row(work, "plain crops", costs["augmented"], costs["plain"], "ms", target)


def _channels(size: int, axis: int) -> Row:
    a, b = workloads.planes(size, BATCH * WINDOW, 0), workloads.planes(size, BATCH * WINDOW, 1)
    state = {"density": a + 1, "pressure": a * b, "velocity": np.stack([a, b], axis=-1)}
    statistics = simlog.Dataset.open(state, time_axis=0).statistics()
    channels = Channels(LEAVES, statistics, axis=axis)
    batch = {name: one.reshape(BATCH, WINDOW, *one.shape[1:]) for name, one in state.items()}
    shape, place = ((-1, 1, 1), 2) if axis == 0 else ((-1,), -1)
    mean, std = (
        np.hstack([getattr(statistics[name], key) for name in LEAVES]).astype("f4").reshape(shape)
        for key in ("mean", "std")
    )

    def by_hand(leaves: dict[str, Array]) -> Array:
        u = leaves["velocity"]
        stack = np.stack([leaves["density"], leaves["pressure"], u[..., 0], u[..., 1]], place)
        stack -= mean
        stack /= std
        return stack

    np.testing.assert_allclose(channels.pack(batch), by_hand(batch), atol=1e-5)
    ways = {"simlog": channels.pack, "NumPy": by_hand}
    costs = _costs({name: map(way, itertools.repeat(batch)) for name, way in ways.items()})
    work = f"`Channels(axis={axis})` of {size}², batch of {BATCH} windows of {WINDOW}"
    return Row(work, "NumPy by hand, in place", costs["simlog"], costs["NumPy"], "ms", 1 / 1.2)


def run(directory: Path) -> Iterator[Row]:
    keep_heap()
    for size in (64, 256):
        yield from _well(directory / f"well{size}", size)
    for compression in ("fast", "none"):
        yield from _crops(directory / compression, compression)
    for size, axis in itertools.product((64, 256), (0, -1)):
        yield _channels(size, axis)
