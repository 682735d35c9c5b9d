"""One MPI job of the group `ranks`. It prints a frame's seconds, then also with closing.

The peers' builds for MPI have an environment of their own, so it imports nothing from here.
"""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

FRAMES = 8
comm = MPI.COMM_WORLD

Writes = Iterator[Callable[[int, Any], None]]


def with_simlog(path: str, start: list[int], shape: list[int], compression: str) -> Writes:
    import simlog

    with simlog.Scene.open(path, comm=comm, compression=compression) as scene:
        yield lambda frame, part: scene.write({"u": simlog.Shard(part, start, shape)})


def with_adios2(path: str, start: list[int], shape: list[int], compression: str) -> Writes:
    import adios2

    def write(frame: int, part: Any) -> None:
        stream.begin_step()
        stream.write("u", part, shape, start, list(part.shape))
        stream.end_step()

    with adios2.Stream(f"{path}/run.bp", "w", comm) as stream:
        yield write


def with_h5py(path: str, start: list[int], shape: list[int], compression: str) -> Writes:
    import h5py

    def write(frame: int, part: Any) -> None:
        with data.collective:
            data[frame, start[0] : start[0] + len(part)] = part
        file.flush()  # Without it a kill loses the file.

    gzip = {
        "compression": "gzip",
        "compression_opts": 1,
        "shuffle": True,
        "chunks": (1, 64, 64, 64),
    }
    with h5py.File(f"{path}/run.h5", "w", driver="mpio", comm=comm) as file:
        data = file.create_dataset(
            "u", (FRAMES, *shape), "f4", **({} if compression == "none" else gzip)
        )
        yield write


def main(store: str, compression: str, source: str, path: str) -> None:
    whole = np.load(source, mmap_mode="r")
    rows = len(whole[0]) // comm.size
    parts = [np.array(one[rows * comm.rank :][:rows]) for one in whole]
    opening = globals()[f"with_{store}"]
    for frames in (1, FRAMES):  # The first round pays for imports.
        if not comm.rank:
            shutil.rmtree(path, ignore_errors=True)
            Path(path).mkdir()
        comm.barrier()
        started = time.perf_counter()
        for write in opening(path, [rows * comm.rank, 0, 0], list(whole.shape[1:]), compression):
            began = time.perf_counter()
            for frame in range(frames):
                write(frame, parts[frame % len(parts)])
            comm.barrier()
            writing = time.perf_counter() - began
        comm.barrier()
    if not comm.rank:
        print(writing / FRAMES, (time.perf_counter() - started) / FRAMES)
        shutil.rmtree(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
