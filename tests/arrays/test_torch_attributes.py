"""A module's plain attributes are state once the run has changed them."""

import time

import pytest
import torch

from simlog import Scene

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("error::UserWarning")]


class Gate(torch.nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(0.5))
        self.temperature, self.steps, self.gain, self.made = 1.0, 0, gain, time.time()
        self.hidden, self.mean, self.losses = None, torch.zeros(2), []
        self.cached_length, self.plan = 0, None
        self.register_buffer("table", torch.zeros(0), persistent=False)


def restarted(path, change, script=Gate, starts=1):
    with Scene.open(path) as scene:
        change((state := scene.resume({"model": Gate()}))["model"])
        scene.checkpoint(state)
    for _ in range(starts):
        with Scene.open(path) as scene:
            scene.checkpoint(state := scene.resume({"model": script()}))
    return state["model"]


@pytest.mark.parametrize("starts", [1, 3])
def test_what_the_run_has_changed_comes_back(tmp_path, starts):
    def change(model):
        model.temperature, model.steps, model.layers[1].p = 0.25, 7, 0.125
        model.hidden = (torch.ones(2, requires_grad=True) * 3, torch.ones(1, dtype=torch.bfloat16))
        model.mean.data += 2
        model.losses.append(0.5)
        model.added = "late"

    model = restarted(tmp_path, change, starts=starts)
    assert (model.temperature, model.steps, model.layers[1].p) == (0.25, 7, 0.125)
    assert (model.mean.tolist(), model.losses, model.added) == ([2, 2], [0.5], "late")
    assert type(model.hidden) is tuple and model.hidden[0].tolist() == [3, 3]
    assert model.hidden[1].dtype == torch.bfloat16
    assert Scene.at(tmp_path).checkpoints[-1].read({"model": Gate()})["model"].temperature == 0.25


def test_what_the_run_has_left_alone_is_the_scripts_and_so_is_the_mode(tmp_path):
    model = restarted(tmp_path, lambda model: model.eval(), lambda: Gate(gain=3.0))
    assert model.gain == 3 and model.training and model.layers[1].training


def test_a_cache_comes_back_whole(tmp_path):
    def change(model):
        model.cached_length = 3
        model.register_buffer("table", torch.arange(3.0), persistent=False)

    model = restarted(tmp_path, change)
    assert (model.cached_length, model.table.tolist()) == (3, [0, 1, 2])
    assert "table" in dict(model.named_buffers()) and "table" not in model.state_dict()


def test_a_cache_that_cannot_be_stored_stays_empty(tmp_path):
    def change(model):
        model.cached_length, model.plan = 3, object()

    model = restarted(tmp_path, change)
    assert (model.cached_length, model.plan) == (0, None)


def test_an_attribute_that_the_script_holds_too_stays_that_object(tmp_path):
    made = Gate()
    losses, mean = made.losses, made.mean
    restarted(tmp_path, lambda model: (model.losses.append(1), model.mean.add_(1)), lambda: made)
    assert (losses, mean.tolist()) == ([1], [1, 1]) and made.losses is losses and made.mean is mean
