import runpy
from pathlib import Path

import numpy as np
import torch

import simlog

SCRIPT = Path(__file__).parents[2] / "scenes" / "train_surrogate.py"


def test_small_waves_grow_and_decay_at_the_analytic_rate():
    example = runpy.run_path(SCRIPT)
    x = np.arange(example["POINTS"]) / example["POINTS"] * example["LENGTH"]
    for waves in (3, 6):
        k = 2 * np.pi * waves / example["LENGTH"]
        frames = example["solve"](1e-8 * np.sin(k * x))
        first, second = next(frames), next(frames)
        growth = np.exp((k**2 - k**4) * example["DT"] * example["STEPS_PER_FRAME"])
        np.testing.assert_allclose(second, growth * first, atol=1e-15)


def test_the_model_beats_predicting_no_change_on_held_out_trajectories(tmp_path, run_python):
    run_python(
        "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')",
        *(SCRIPT, "--directory", tmp_path, "--trajectories", 8, "--frames", 40, "--steps", 120),
    )
    run = simlog.Scene.at(tmp_path / "training/sim_000000")
    assert len(simlog.EventReader(run.subpath("summary/train")).scalars("error/model")) == 120
    logged = simlog.EventReader(run.subpath("summary/validation")).scalars("error/model")[-1].value

    # The same error again, from the checkpoint and from frames read without a reader.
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
