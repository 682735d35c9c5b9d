"""The numbers in a module's attributes are state once the run has changed them."""

import time

import numpy as np
import pytest
import torch

from simlog import Scene

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("error::UserWarning")]


class Gate(torch.nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(0.5))
        self.temperature, self.steps, self.best = 1.0, 0, None
        self.gain, self.made, self.length, self.plan, self.rows = gain, time.time(), 0, None, []
        self.keys = {"k": torch.zeros(3)}
        self.register_buffer("mean", torch.zeros(2))
        self.register_buffer("table", torch.zeros(0), persistent=False)


def restarted(path, change, script=Gate, starts=1):
    with Scene.open(path) as scene:
        change((state := scene.resume({"model": Gate()}))["model"])
        scene.checkpoint(state)
    for _ in range(starts):
        with Scene.open(path) as scene:
            scene.checkpoint(state := scene.resume({"model": script()}))
    return state["model"]


def anneal(model):
    model.temperature, model.steps, model.best = np.float64(0.25), 7, 0.5
    model.layers[1].p, model.mean = 0.125, model.mean + 1


@pytest.mark.parametrize("starts", [1, 3])
def test_numbers_that_the_run_has_changed_come_back(tmp_path, starts):
    model = restarted(tmp_path, anneal, starts=starts)
    assert (model.temperature, model.steps, model.best, model.layers[1].p) == (0.25, 7, 0.5, 0.125)
    assert Scene.at(tmp_path).checkpoints[-1].read({"model": Gate()})["model"].temperature == 0.25


def test_they_stay_in_the_checkpoints_of_a_model_that_outlives_its_scene(tmp_path):
    live = restarted(tmp_path, anneal)
    with Scene.open(tmp_path) as scene:
        scene.checkpoint(scene.resume({"model": live}))
        assert scene.checkpoints[-1].read({"model": Gate()})["model"].steps == 7


def test_a_return_to_an_earlier_checkpoint_undoes_them(tmp_path):
    with Scene.open(tmp_path) as scene:
        scene.checkpoint(state := scene.resume({"model": Gate()}), label="early")
        anneal(state["model"])
        assert scene.resume(state, checkpoint="early")["model"].temperature == 1


def test_what_the_run_has_left_alone_is_the_scripts_and_so_is_the_mode(tmp_path):
    model = restarted(tmp_path, lambda model: model.eval(), lambda: Gate(gain=3.0))
    assert model.gain == 3 and model.training and model.layers[1].training


@pytest.mark.parametrize(
    "fill",
    [
        lambda model: model.register_buffer("table", torch.ones(3), persistent=False),
        lambda model: setattr(model, "plan", object()),
        lambda model: model.rows.extend([0, 1, 2]),
        lambda model: model.keys["k"].add_(1),
    ],
)
def test_the_length_of_a_cache_is_forgotten_with_the_cache(tmp_path, fill):
    model = restarted(tmp_path, lambda model: (fill(model), setattr(model, "length", 3)))
    assert (model.length, len(model.table), model.plan, model.rows) == (0, 0, None, [])
