"""A session's job gets kills and signals at random moments, and must end as an unbroken one."""

import collections
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import simlog
from simlog import Every

SHAPE = (48, 32)
SIGNALS = [signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2]
# The options of the scene, and the ranks that the job may get at each start.
KINDS = {"plain": ({}, [0]), "background": ({"background": True}, [0]), "ranks": ({}, [2, 2, 1])}


def job(path, kind, until):
    options, rows = dict(KINDS[kind][0]), np.arange(SHAPE[0])
    if kind == "ranks":
        from mpi4py import MPI

        options["comm"] = comm = MPI.COMM_WORLD
        rows = np.array_split(rows, comm.size)[comm.rank]

    def advance(s):
        os.write(1, f"step {os.getpid()}\n".encode())
        noise = s["rng"].normal(size=SHAPE)
        s["u"].local += 0.3 * (np.roll(s["u"].local, 1, axis=1) - s["u"].local) + noise[rows]
        s["kick"] = noise[0, 0]
        s["t"] += min(0.05 + abs(noise[0, 1]) / 20, session.next_time - s["t"])
        time.sleep(0.002)

    u = simlog.Shard(np.zeros((len(rows), SHAPE[1])), (rows[0], 0), SHAPE)
    start = {"u": u, "rng": np.random.default_rng(7), "kick": 0.0, "t": 0.0}
    with simlog.Scene.open(path, **options) as scene, simlog.Session(scene) as session:
        session.record(lambda s: {"kick": s["kick"]})
        session.record(lambda s: {"u": s["u"]}, Every(time=0.3))
        session.record(lambda s: {"mean": s["u"]}, Every(time=1.1), average=True)
        session.record(lambda s: {"kick": s["kick"]}, 2, summary_key="sim")
        session.record(lambda s: {"smooth": s["kick"]}, 7, average=True, summary_key="sim")
        saving = Every(seconds=0.02)
        session.simulate(advance, start, until=until, time=lambda s: s["t"], checkpoint=saving)


def outcome(path):
    scene, curves = simlog.Scene.at(path), simlog.EventReader(f"{path}/summary/sim")
    state = scene.checkpoints[-1].read()
    return {
        "state": [state["u"].tobytes(), state["rng"].bit_generator.state, state["t"]],
        "times": [scene.frames, scene.times],
        "frames": [
            (scene.frames_with(n), scene.read_frames(n).tobytes()) for n in scene.fieldnames
        ],
        "curves": [
            [(one.step, one.value) for one in curves.scalars(t)] for t in ("kick", "smooth")
        ],
    }


def interruptions(directory, kind, count, seed=0):
    """Returns how often each signal ended the job."""
    rng, counts = random.Random(seed), collections.Counter()
    until = (4 if kind == "ranks" else 1) * count + 4  # Ranks take some steps to agree on a signal.
    whole, broken = f"{directory}/{kind}-whole", f"{directory}/{kind}-broken"

    def command(path):
        launch = [sys.executable, Path(__file__).with_name("launch.py"), "mpiexec", "-n"]
        ranks = rng.choice(KINDS[kind][1])
        own = [sys.executable, "-W", "error", __file__, "--job", path, kind, str(until)]
        return [*launch, str(ranks), *own] if ranks else own

    subprocess.run(command(whole), check=True, stdout=subprocess.DEVNULL)
    for _ in range(count):
        number = rng.choice(SIGNALS)
        with subprocess.Popen(command(broken), stdout=subprocess.PIPE, text=True) as process:
            lines = [process.stdout.readline() for _ in range(rng.randint(1, 15))]
            time.sleep(rng.random() / 100)
            if lines[-1]:
                os.kill(int(lines[-1].split()[1]), number)
            process.communicate()
        if number != signal.SIGKILL:
            assert process.returncode in (128 + number, 0), (number, process.returncode)
        counts[number.name] += process.returncode != 0
    subprocess.run(command(broken), check=True, stdout=subprocess.DEVNULL)
    assert outcome(broken) == outcome(whole) and simlog.verify(broken).ok
    return counts


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        job(sys.argv[2], sys.argv[3], float(sys.argv[4]))
    else:
        for kind, count in {"plain": 100, "background": 50, "ranks": 50}.items():
            with tempfile.TemporaryDirectory(prefix="simlog-stress-") as temporary:
                counts = interruptions(temporary, kind, count)
            print(f"{kind}: {counts.total()} interruptions, {dict(counts)}", flush=True)
