import itertools
import multiprocessing
import os
import runpy
import shutil
import signal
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


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    directory = tmp_path_factory.mktemp("surrogate")
    runpy.run_path(str(SCRIPT))["main"](["--directory", str(directory), *ARGUMENTS])
    return directory


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_training_ends_as_an_unbroken_one_does(unbroken, tmp_path, capsys):
    example = runpy.run_path(SCRIPT)
    shutil.copytree(unbroken / "data", tmp_path / "data")

    def dying():  # amid an epoch, after one checkpoint and before the next
        step, calls = torch.optim.Adam.step, iter(range(1, 61))
        torch.optim.Adam.step = lambda self: (
            step(self) if next(calls, 0) else os.kill(os.getpid(), signal.SIGKILL)
        )
        example["fit"](tmp_path, 100, 25)

    process = multiprocessing.get_context("fork").Process(target=dying, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == -signal.SIGKILL
    example["fit"](tmp_path, 100, 25)
    assert "Going on after step 50." in capsys.readouterr().out
    curves = [
        simlog.EventReader(one / "training/sim_000000/summary/train").scalars("error")
        for one in (unbroken, tmp_path)
    ]
    assert [point[:2] for point in curves[0]] == [point[:2] for point in curves[1]]

    shutil.rmtree(tmp_path / "data")
    shutil.copytree(unbroken / "test", tmp_path / "test")
    example["test"](tmp_path)
    assert simlog.diff(*(one / "rollouts/sim_000003" for one in (unbroken, tmp_path))).equal
    time, vrmse, correlation = map(float, capsys.readouterr().out.splitlines()[3].split())
    assert time == 0.5 and 0 < vrmse < 0.05 and correlation > 0.99


def test_the_model_beats_predicting_no_change_and_its_error_is_drawn(unbroken):
    predicted, true = (
        simlog.BatchReader(simlog.Dataset.load(unbroken / name), "u", frames="all")[:]
        for name in ("rollouts", "test")
    )
    errors = [np.mean((u - true[:, 1:3]) ** 2) for u in (predicted[:, 1:3], true[:, :1])]
    assert errors[0] < errors[1] / 4
    with Image.open(unbroken / "test_error.png") as picture:
        assert len(picture.getcolors(1 << 20)) > 100


def test_the_mirror_image_of_a_trajectory_is_a_solution(unbroken):
    dataset, solve = simlog.Dataset.load(unbroken / "data"), runpy.run_path(SCRIPT)["solve"]
    windows = simlog.BatchReader(dataset, "u", frames=2, augment=[simlog.data.Flip()])[:8]
    assert not np.array_equal(windows, simlog.BatchReader(dataset, "u", frames=2)[:8])
    for first, second in windows:
        np.testing.assert_allclose(list(itertools.islice(solve(first), 2))[1], second, atol=1e-4)
