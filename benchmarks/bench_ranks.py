"""Two MPI ranks against one and against the parallel peers, and a frame of 4,096 parts."""

import functools
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import simlog
from benchmarks import workloads
from benchmarks.harness import Row, medians, microseconds
from benchmarks.thread_ranks import Threads, on_threads

ROOT = Path(__file__).parents[1]
PEERS = ROOT / ".tools/parallel/bin"  # `make bench` installs them.


def frame_time(directory: Path, store: str, compression: str, ranks: int) -> float:
    programs = Path(sys.executable).parent if store == "simlog" else PEERS
    job = [
        ROOT / "benchmarks/rank_job.py",
        store,
        compression,
        directory / "u.npy",
        directory / "run",
    ]
    launch = [sys.executable, ROOT / "tests/stress/launch.py", programs / "mpiexec", "-n", ranks]
    command = list(map(str, [*launch, programs / "python", *job]))
    environment = {**os.environ, "SIMLOG_THREADS": "1"}
    return 1000 * float(subprocess.check_output(command, env=environment, text=True).split()[0])


def two_ranks(directory: Path) -> Iterator[Row]:
    np.save(directory / "u.npy", [one["temperature"] for one in workloads.volume(256, 2)])
    jobs = [("simlog", "fast", 2), ("simlog", "fast", 1), ("simlog", "none", 2)]
    jobs += [("adios2", "none", 2), ("h5py", "none", 2), ("h5py", "gzip", 2)]
    trials = {job: functools.partial(frame_time, directory, *job) for job in jobs}
    gzip = trials.pop(jobs[-1])()  # It takes longer than all the others.
    fast, alone, raw, adios2, h5py = medians(trials, rounds=3).values()
    work = "Two ranks write 32 MiB each"
    yield Row(work, "one rank, one thread", fast, alone, "ms", target=1.7)
    yield Row(work, "parallel h5py, gzip", fast, gzip, "ms", target=3)
    yield Row(f"{work}, uncompressed", "ADIOS2", raw, adios2, "ms", target=1)
    yield Row(f"{work}, uncompressed", "parallel h5py", raw, h5py, "ms", target=1)


def many_parts(directory: Path) -> Iterator[Row]:
    whole = workloads.volume(256, 1)[0]["temperature"]
    with simlog.Scene.open(directory / "1") as scene:
        scene.write({"u": whole})

    def job(comm: Threads) -> None:
        start = [16 * int(index) for index in np.unravel_index(comm.rank, (16, 16, 16))]
        local = whole[tuple(slice(low, low + 16) for low in start)]
        with simlog.Scene.open(directory / "4096", comm=comm) as scene:
            scene.write({"u": simlog.Shard(local, start, whole.shape)})

    def look(path: Path, low: int) -> None:
        simlog.Scene.at(path).read_array("u", 0, region=np.s_[low : low + 8, 100:108, 60:68])

    on_threads(4096, job)
    lows = range(0, 248, 13)
    trials = {
        name: functools.partial(microseconds, functools.partial(look, directory / name), lows)
        for name in ("4096", "1")
    }
    cost = medians(trials)
    yield Row("Open a frame of 4,096 parts, and read 8³", "one part", cost["4096"], cost["1"], "µs")


def run(directory: Path) -> Iterator[Row]:
    yield from two_ranks(directory)
    yield from many_parts(directory)
