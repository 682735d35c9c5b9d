import contextlib
import io
import itertools
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import simlog

SCRIPT = Path(__file__).parents[2] / "scenes" / "train_surrogate.py"


def test_small_waves_grow_and_decay_at_the_analytic_rate():
    example = runpy.run_path(SCRIPT)
    x = np.arange(example["POINTS"]) / example["POINTS"] * example["LENGTH"]
    for waves in (6, 12):
        k = 2 * np.pi * waves / example["LENGTH"]
        frames = example["solve"](1e-8 * np.sin(k * x))
        first, second = next(frames), next(frames)
        growth = np.exp((k**2 - k**4) * example["DT"] * example["STEPS_PER_FRAME"])
        np.testing.assert_allclose(second, growth * first, atol=1e-15)


ARGUMENTS = ["--trajectories", "8", "--frames", "40", "--steps", "100", "--checkpoint-every", "25"]

# It dies amid an epoch, after one checkpoint and before the next.
KILLED = """
import os, runpy, signal, sys, torch
step, calls = torch.optim.Adam.step, iter(range(60))
def dying(*arguments):
    if next(calls, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
    return step(*arguments)
torch.optim.Adam.step = dying
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def train(directory):
    threads, printed = torch.get_num_threads(), io.StringIO()
    with contextlib.redirect_stdout(printed):
        runpy.run_path(SCRIPT)["main"](["--directory", str(directory), *ARGUMENTS])
    torch.set_num_threads(threads)
    return printed.getvalue()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    directory = tmp_path_factory.mktemp("surrogate")
    return directory, train(directory)


def test_a_killed_training_ends_as_an_unbroken_one_does(unbroken, tmp_path):
    command = [sys.executable, "-c", KILLED, SCRIPT, "--directory", tmp_path, *ARGUMENTS]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert "Going on after step 50." in train(tmp_path)
    for scene in ("training/sim_000000", "rollout"):
        assert simlog.diff(unbroken[0] / scene, tmp_path / scene).equal
    curves = [
        simlog.EventReader(one / "training/sim_000000/summary/train").scalars("error/model")
        for one in (unbroken[0], tmp_path)
    ]
    assert [point[:2] for point in curves[0]] == [point[:2] for point in curves[1]]


def test_it_ends_with_scores_and_pictures(unbroken):
    directory, printed = unbroken
    time, vrmse, correlation = map(float, printed.split("correlation\n")[1].split()[:3])
    assert time == 0.5 and 0 < vrmse < 0.05 and correlation > 0.99
    with Image.open(directory / "comparison.png") as picture:
        assert len(picture.getcolors(1 << 20)) > 100
    log = simlog.EventReader(directory / "training/sim_000000/summary/validation")
    assert log.images("spectrum")[0].step == 100


def test_the_mirror_image_of_a_trajectory_is_a_solution(unbroken):
    dataset, solve = simlog.Dataset.load(unbroken[0] / "data"), runpy.run_path(SCRIPT)["solve"]
    windows = simlog.BatchReader(dataset, "u", frames=2, augment=[simlog.data.Flip()])[:8]
    assert not np.array_equal(windows, simlog.BatchReader(dataset, "u", frames=2)[:8])
    for first, second in windows:
        np.testing.assert_allclose(list(itertools.islice(solve(first), 2))[1], second, atol=1e-4)


def test_the_model_beats_predicting_no_change_on_held_out_trajectories(unbroken):
    tmp_path = unbroken[0]
    run = simlog.Scene.at(tmp_path / "training/sim_000000")
    assert len(simlog.EventReader(run.subpath("summary/train")).scalars("error/model")) == 100
    logged = simlog.EventReader(run.subpath("summary/validation")).scalars("error/model")[-1].value

    # The same error again, from the last frame and from frames read without a reader.
    example = runpy.run_path(SCRIPT)
    train, held_out = simlog.Dataset.load(tmp_path / "data").split(0.8, 0.2, seed=0)
    model = example["Stepper"](train.statistics()["u"])
    model.load_state_dict(run.read({"model": model.state_dict()}, frame=-1)["model"])
    u = torch.from_numpy(np.stack([scene.read_frames("u") for scene in held_out]))
    start = u[:, :-2].flatten(0, 1)
    wanted = torch.stack([u[:, 1:-1], u[:, 2:]], dim=2).flatten(0, 1)
    error = (model(start, 2) - wanted).square().mean().item()
    np.testing.assert_allclose(logged, error, rtol=1e-3)
    assert error < (start[:, None] - wanted).square().mean() / 4
