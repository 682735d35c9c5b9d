import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

import simlog

ROOT = Path(__file__).parents[2]


def spots(ranks, path, steps):
    command = [sys.executable, ROOT / "tests/stress/launch.py", "mpiexec", "-n", str(ranks)]
    script = [ROOT / "scenes/parallel_spots.py", path, "--size=50", f"--steps={steps}"]
    subprocess.run([*command, sys.executable, *script], check=True, timeout=240)


def test_four_ranks_resumed_on_three_give_the_serial_result(tmp_path):
    spots(4, tmp_path / "parallel", 130)
    spots(3, tmp_path / "parallel", 200)
    y, x = np.indices((50, 50))
    drops = np.random.default_rng(0).integers(50, size=(5, 2))
    inside = np.any([np.hypot(y - cy, x - cx) < 5 for cy, cx in drops], axis=0)
    u, v, frames = np.where(inside, 0.5, 1.0), np.where(inside, 0.25, 0.0), []

    def laplacian(a):
        return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a

    for _ in range(200):
        reaction = u * v * v
        u = u + (0.16 * laplacian(u) - reaction + 0.035 * (1 - u))
        v = v + (0.08 * laplacian(v) + reaction - (0.035 + 0.06) * v)
        frames.append(v)
    scene = simlog.Scene.at(tmp_path / "parallel")
    assert scene.times == [100, 200] and np.array_equal(scene.read_frames("v"), frames[99::100])
    assert np.array_equal(scene.checkpoints[-1].read()["u"], u)


def test_killing_a_rank_loses_no_frame_whose_write_returned(tmp_path):
    kills = runpy.run_path(str(ROOT / "tests/stress/ranks.py"))["kills"]
    assert kills(tmp_path, 3) > 0
