"""Random windows of frames, as training reads them. simlog checks every checksum meanwhile.

h5py has a chunk for each frame, and keeps its datasets open.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import simlog
from benchmarks import peers, recorded, workloads
from benchmarks.harness import Row, keep_heap, medians, microseconds
from benchmarks.trials import Make
from benchmarks.workloads import Frame

LENGTH = 4

# From the first frame of a window to each leaf's frames.
ReadWindow = Callable[[int], Mapping[str, Any]]


def _simlog(directory: Path, example: Frame) -> ReadWindow:
    fields = {name: name for name in example}
    return simlog.BatchReader(simlog.Dataset.load(directory), fields, frames=LENGTH).__getitem__


def _hdf5(directory: Path, example: Frame) -> ReadWindow:
    sets = dict(peers.open_hdf5(directory / "run.h5", example))
    return lambda start: {name: data[start : start + LENGTH] for name, data in sets.items()}


def _listed(read: peers.Read, start: int) -> Mapping[str, Any]:
    """For the stores that read one frame at a time. They are spared the copy into one array."""
    frames = [read(number) for number in range(start, start + LENGTH)]
    return {name: [frame[name] for frame in frames] for name in frames[0]}


DEFAULT, NONE, BLOSC = "default", '"none"', "h5py, Blosc LZ4"
STORES: dict[str, tuple[Make, Callable[[Path, Frame], ReadWindow] | None]] = {
    DEFAULT: (peers.Simlog, _simlog),
    NONE: (partial(peers.Simlog, compression="none"), _simlog),
    "npz": (peers.Npz, None),
    BLOSC: (partial(peers.Hdf5, filters=peers.blosc_filter), _hdf5),
    "h5py": (peers.Hdf5, _hdf5),
    "gsd": (peers.Gsd, None),
}
Comparison = tuple[str, str, float | None]  # ours, the peer and the target
WORKLOADS: dict[str, tuple[Callable[[], list[Frame]], list[Comparison]]] = {
    "Turbulence": (
        recorded.turbulence,
        [(DEFAULT, "npz", 10), (DEFAULT, BLOSC, 2), (NONE, "h5py", 1), (NONE, "gsd", None)],
    ),
    "Rigid bodies": (
        partial(workloads.rigid_bodies, frames=100),
        [(DEFAULT, "h5py", 1), (DEFAULT, "gsd", None)],
    ),
}


def _recorded(store: str, frames: list[Frame], directory: Path) -> ReadWindow:
    make, open_windows = STORES[store]
    directory.mkdir(parents=True)
    writer = make(directory, frames[0])
    for number, frame in enumerate(frames):
        writer.write(number, frame)
    writer.close()
    read = open_windows(directory, frames[0]) if open_windows else partial(_listed, writer.reader())
    for name, wanted in _listed(frames.__getitem__, 3).items():
        np.testing.assert_array_equal(read(3)[name], wanted)
    return read


def run(directory: Path) -> Iterator[Row]:
    keep_heap()
    for workload, (generate, comparisons) in WORKLOADS.items():
        frames = generate()
        starts = np.random.default_rng(0).permutation(len(frames) - LENGTH + 1).tolist()
        stores = dict.fromkeys(store for ours, peer, _ in comparisons for store in (ours, peer))
        reads = {one: _recorded(one, frames, directory / workload / one) for one in stores}
        trials = {
            one: partial(microseconds, read, starts[:4] if one == "npz" else starts)
            for one, read in reads.items()
        }
        costs = medians(trials, rounds=11)
        for ours, peer, target in comparisons:
            work = f"{workload}, {ours}, random window of {LENGTH}"
            yield Row(work, peer, costs[ours], costs[peer], "µs", target)
