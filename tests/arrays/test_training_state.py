"""A checkpoint knows which parameters are frozen, and each model gets its own weights."""

import copy

import pytest
import torch
from torch import nn

from simlog import Scene
from simlog.errors import IncompatibleStructs

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(4, 3)
        self.body = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.1), nn.Linear(3, 1))

    def forward(self, x):
        return self.body(self.embed(x))


def start():
    torch.manual_seed(0)
    model, scale = Net(), torch.ones((), requires_grad=True)
    optimizer = torch.optim.SGD([*model.parameters(), scale], 0.01)
    rng = torch.default_generator
    return {"best": model, "m": model, "scale": scale, "o": optimizer, "i": 0, "rng": rng}


def step(state, change):
    state["i"] += 1
    (state["scale"] * state["m"](torch.randperm(4))).pow(2).mean().backward()
    state["o"].step()
    state["o"].zero_grad()
    if state["i"] == 2:
        change(state)


CHANGES = {
    "nothing": lambda state: None,
    "frozen": lambda state: state["m"].body[0].requires_grad_(False),
    "a frozen tensor": lambda state: state["scale"].requires_grad_(False),
    "best": lambda state: state.update(best=copy.deepcopy(state["m"])),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_training_goes_on_with_what_the_run_has_changed(tmp_path, change):
    def run(state, steps):
        for _ in range(steps):
            step(state, change)
        weights = [one.tolist() for key in ("m", "best") for one in state[key].parameters()]
        return weights, state["scale"].item(), state["best"] is state["m"]

    with Scene.open(tmp_path) as scene:
        run(state := scene.resume(start()), 3)
        scene.checkpoint(state)
    with Scene.open(tmp_path) as scene:
        state = scene.resume(script := start())
    assert state["m"] is script["m"] and run(state, 3) == run(start(), 6)


def restart(path, before, change, after, **options):
    with Scene.open(path) as scene:
        change(state := scene.resume(before))
        scene.checkpoint(state)
    with Scene.open(path) as scene:
        return state, scene.resume(after, **options)


def test_a_best_model_that_began_as_none_is_made_from_the_one_that_fits(tmp_path):
    def begin():
        nets = [nn.Sequential(nn.Linear(n, 2), act()) for n, act in [(2, nn.ReLU), (3, nn.Tanh)]]
        return {"others": nets, "m": nn.Sequential(nn.Linear(2, 2), nn.Tanh()), "best": None}

    def keep(state):
        state["best"] = copy.deepcopy(state["m"])
        state["m"][0].bias.data += 1

    saved, state = restart(tmp_path, begin(), keep, begin())
    for key in ("m", "best"):
        assert torch.equal(state[key](torch.ones(2)), saved[key](torch.ones(2)))


def test_layers_in_another_order_do_not_swap_their_moments(tmp_path):
    def begin(order):
        model = nn.ModuleDict({name: nn.Linear(3, 3) for name in order})
        return {"m": model, "o": torch.optim.Adam(model.parameters())}

    with pytest.raises(IncompatibleStructs, match="'b.weight' of 'm'.* in the order"):
        restart(tmp_path, begin("ab"), lambda state: None, begin("ba"))


def test_a_layer_that_the_script_has_frozen_is_an_edit(tmp_path):
    frozen = nn.Linear(2, 2).requires_grad_(False)
    with pytest.raises(IncompatibleStructs, match=r"frozen.*'\[\]', and is .*weight.*bias"):
        restart(tmp_path, nn.Linear(2, 2), lambda state: None, frozen)
    with Scene.open(tmp_path) as scene:
        assert not scene.resume(frozen, edits="take").weight.requires_grad


def test_the_mode_and_the_gradients_at_a_checkpoint_do_not_leak_into_the_loop(tmp_path):
    def validate(model):
        model(torch.ones(2)).sum().backward()
        model.eval()

    _, model = restart(tmp_path, nn.Linear(2, 2), validate, nn.Linear(2, 2))
    assert model.training and model.weight.grad is None


def test_a_frozen_layer_may_have_any_name_and_read_keeps_the_templates_choice(tmp_path):
    def begin():
        return nn.ModuleDict({"old encoder": nn.Linear(2, 2), "head": nn.Linear(2, 2)})

    _, model = restart(tmp_path, begin(), lambda m: m["old encoder"].requires_grad_(False), begin())
    assert [one.requires_grad for one in model.parameters()] == [False, False, True, True]
    copied = Scene.at(tmp_path).checkpoints[-1].read(begin().requires_grad_(False))
    assert not any(one.requires_grad for one in copied.parameters())


def test_a_tensor_keeps_its_memory_format(resume):
    x = torch.rand(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    (found,) = resume([x], [torch.zeros(())])
    assert found.stride() == x.stride() and torch.equal(found, x)


def test_a_plain_read_gives_just_the_state_dict(tmp_path):
    with Scene.open(tmp_path) as scene:
        scene.checkpoint({"m": Net(), "loss": nn.MSELoss()})
    found = scene.checkpoints[0].read()
    assert list(found) == ["m"] and list(found["m"]) == list(Net().state_dict())
