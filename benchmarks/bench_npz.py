"""The npz store against the loop that it replaces: one `np.savez_compressed` for each array."""

import functools
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import simlog
from benchmarks.harness import Row, medians, seconds
from benchmarks.workloads import turbulence

PEER = "np.savez_compressed"


def run(directory: Path) -> Iterator[Row]:
    frames = turbulence()
    ours, theirs = directory / "ours", directory / "theirs"

    def record() -> None:
        # Closing syncs every file to the disk, which the peer never does.
        with simlog.Scene.create(ours, format="npz") as scene:
            for frame in frames:
                scene.write(frame)

    def save() -> None:
        theirs.mkdir()
        for number, frame in enumerate(frames):
            for name, array in frame.items():
                np.savez_compressed(theirs / f"{name}_{number:06d}.npz", array)

    def afresh(folder: Path) -> float:
        shutil.rmtree(folder, ignore_errors=True)
        return seconds(record if folder == ours else save)

    def read(path: Path) -> None:
        scene = simlog.Scene.at(path)
        for number in scene.frames:
            scene.read(frame=number)

    def load() -> None:
        for file in theirs.iterdir():
            with np.load(file) as members:
                members["arr_0"]

    each = 1000 / len(frames)
    writes = medians({folder: functools.partial(afresh, folder) for folder in (ours, theirs)})
    work = "Write turbulence as npz"
    yield Row(work, PEER, writes[ours] * each, writes[theirs] * each, "ms/frame", 8)

    sizes = [sum(f.stat().st_size for f in one.rglob("*") if f.is_file()) for one in (ours, theirs)]
    yield Row("Size of turbulence as npz", PEER, sizes[0] / 1e6, sizes[1] / 1e6, "MB", 1 / 1.05)

    reads = medians(
        {
            "Read turbulence from an npz scene": lambda: seconds(lambda: read(ours / "sim_000000")),
            "Read another program's npz files": lambda: seconds(lambda: read(theirs)),
            "np.load": lambda: seconds(load),
        }
    )
    peer = reads.pop("np.load")
    for work, taken in reads.items():
        yield Row(work, "np.load", taken * each, peer * each, "ms/frame")
