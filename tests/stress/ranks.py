"""One rank of a job is killed, again and again. The job goes on with another number of ranks."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import simlog

SHAPE = (48, 64)


def field(step):
    return np.random.default_rng(step).integers(9, size=SHAPE) + np.arange(SHAPE[1]) * step


def job(path):
    from mpi4py import MPI

    comm = MPI.COMM_WORLD

    def own(whole):
        columns = np.array_split(np.arange(SHAPE[1]), comm.size)[comm.rank]
        return simlog.Shard(whole[:, columns], (0, columns[0]), SHAPE)

    os.write(1, f"process {os.getpid()}\n".encode())
    with simlog.Scene.open(path, comm=comm, keyframes=3) as scene:
        state = scene.resume({"u": own(field(0)), "step": 0})
        assert np.array_equal(state["u"].local, own(field(state["step"])).local)
        for step in range(state["step"], state["step"] + 2000):
            scene.write({"u": own(field(step)), "step": step})
            os.write(1, f"wrote {step}\n".encode())
            if step % 5 == 4:
                scene.checkpoint({"u": own(field(step + 1)), "step": step + 1}, keep=2)
            if step % 16 == 15:
                scene.compact()


def kills(directory, count, seed=0):
    """Returns the number of frames at the end."""
    rng, path = random.Random(seed), f"{directory}/ranks"
    for _ in range(count):
        ranks = rng.randint(2, 4)
        launch = [
            sys.executable,
            Path(__file__).with_name("launch.py"),
            "mpiexec",
            "-n",
            str(ranks),
        ]
        command = [*launch, sys.executable, __file__, "--job", path]
        said, wanted = {"process": [], "wrote": []}, rng.randint(1, 8 * ranks)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout:
                kind, _, number = line.partition(" ")
                if kind in said:
                    said[kind].append(int(number))
                if kind == "wrote" and len(said[kind]) == wanted:
                    time.sleep(rng.random() / 50)
                    os.kill(rng.choice(said["process"]), signal.SIGKILL)
        assert process.returncode and len(said["wrote"]) >= wanted
        with warnings.catch_warnings(action="error"):
            scene = simlog.Scene.at(path)
        frames = scene.frames
        assert frames == list(range(len(frames))) and frames[-1] >= max(said["wrote"])
        assert np.array_equal(scene.read_frames("u"), list(map(field, frames)))
        assert (found := simlog.verify(path)).ok, found
    return len(frames)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        job(sys.argv[2])
    else:
        with tempfile.TemporaryDirectory(prefix="simlog-stress-") as temporary:
            print(f"ranks: 60 kills, {kills(temporary, 60)} frames", flush=True)
