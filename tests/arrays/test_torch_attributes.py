"""What a run changes in a model beside its state dict comes back, or `resume` names it."""

import collections
import copy
import dataclasses
import enum
import random
import time
import types

import numpy as np
import pytest
import torch

import simlog
from simlog import Scene
from simlog.errors import IncompatibleStructs, InputError

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("error::UserWarning")]


class Mean:
    def __init__(self):
        self.count, self.total = 0, np.zeros(2)


class Gate(torch.nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(0.5))
        self.temperature, self.steps, self.best, self.is_ready = 1.0, 0, None, False
        self.gain, self.made, self.plan, self.rows = gain, time.time(), None, []
        self.keys, self.average = {"k": torch.zeros(3), "gain": gain}, Mean()
        self.noise = torch.Generator().manual_seed(1)
        self.transposed = self.layers[0].weight.detach().t()
        self.register_buffer("mean", torch.zeros(2))
        self.register_buffer("table", torch.zeros(0), persistent=False)


def restarted(path, change, script=Gate, starts=1, **options):
    with Scene.open(path) as scene:
        change((state := scene.resume({"model": Gate()}))["model"])
        scene.checkpoint(state)
    for _ in range(starts):
        with Scene.open(path) as scene:
            scene.checkpoint(state := scene.resume({"model": script()}, **options))
    return state["model"]


def anneal(model):
    model.temperature, model.steps, model.best, model.is_ready = np.float64(0.25), 7, 0.5, True
    model.layers[1].p, model.mean, model.table = 0.125, model.mean + 1, torch.ones(3)
    model.keys["k"] += 2
    model.rows.append(torch.ones(1))
    model.average.count, model.average.total[:] = 3, 4
    torch.rand(5, generator=model.noise)


def assert_annealed(model):
    anneal(wanted := Gate())
    assert (model.temperature, model.steps, model.best, model.is_ready) == (0.25, 7, 0.5, True)
    assert model.layers[1].p == 0.125
    assert (model.table.tolist(), model.keys["k"].tolist()) == ([1] * 3, [2] * 3)
    assert "table" in dict(model.named_buffers()) and "table" not in model.state_dict()
    assert [one.tolist() for one in model.rows] == [[1]]
    assert (model.average.count, model.average.total.tolist()) == (3, [4, 4])
    assert model.noise.get_state().equal(wanted.noise.get_state())


@pytest.mark.parametrize("starts", [1, 3])
def test_what_the_run_has_changed_comes_back(tmp_path, starts):
    assert_annealed(restarted(tmp_path, anneal, starts=starts))
    assert_annealed(Scene.at(tmp_path).checkpoints[-1].read({"model": (given := Gate())})["model"])
    assert given.steps == 0 and not given.keys["k"].any()


def test_what_it_has_deleted_stays_deleted(tmp_path):
    model = restarted(tmp_path, lambda model: (delattr(model, "plan"), model.keys.pop("k")))
    assert not hasattr(model, "plan") and list(model.keys) == ["gain"]


def test_a_model_may_be_the_whole_state(tmp_path):
    with Scene.open(tmp_path) as scene:
        anneal(model := scene.resume(Gate()))
        scene.checkpoint(model)
    with Scene.open(tmp_path) as scene:
        assert_annealed(scene.resume(Gate()))


def test_a_run_that_began_without_resume_keeps_what_it_was_seen_to_change(tmp_path):
    model, script = Gate(), Gate()
    model.made = script.made
    with Scene.open(tmp_path) as scene:
        scene.checkpoint({"model": model, "noise": model.noise})
        anneal(model)
        scene.checkpoint({"model": model, "noise": model.noise})
    with Scene.open(tmp_path) as scene:
        state = scene.resume({"model": script, "noise": script.noise})
    assert_annealed(script)
    assert state["noise"] is script.noise


@pytest.mark.parametrize(("edits", "steps"), [("take", 0), ("ignore", 7)])
def test_its_other_numbers_may_be_edits(tmp_path, edits, steps):
    model, script = Gate(), Gate()
    model.steps, model.plan, model.made = 7, torch.ones(2), script.made
    model.best, script.best = (torch.tensor(one, requires_grad=True) for one in (1.0, 2.0))
    trained, script.keys["gain"] = script.best, 2.0
    with Scene.open(tmp_path) as scene:
        scene.checkpoint({"model": model})
    with Scene.open(tmp_path) as scene:
        with pytest.raises(IncompatibleStructs, match=r"in 'model\.steps', 'model\.keys', and"):
            scene.resume({"model": script})
        scene.resume({"model": script}, edits=edits)
    assert (script.steps, script.plan.tolist()) == (steps, [1, 1])
    assert script.best is trained and trained == 1
    assert script.keys["gain"] == (2 if edits == "take" else 1)


class Tuned(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.settings, self.mask = types.SimpleNamespace(heat=1.0, phase="warm"), torch.ones(2)
        self.recent = collections.OrderedDict(a=1, b=2)
        self.optimizer = torch.optim.Adam(self.parameters())
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 2)

    def learn(self):
        self(self.mask).sum().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("settings", lambda model: setattr(model.settings, "heat", 0.5)),
        ("settings", lambda model: setattr(model.settings, "phase", "cool")),
        ("recent", lambda model: model.recent.move_to_end("a")),
        ("optimizer", Tuned.learn),
    ],
)
def test_none_of_its_changes_is_dropped_in_silence(tmp_path, name, change):
    change(model := Tuned())
    with Scene.open(tmp_path) as scene:
        scene.checkpoint(model)
    with Scene.open(tmp_path) as scene, pytest.raises(IncompatibleStructs, match=f"in '{name}'"):
        scene.resume(Tuned())


def test_an_array_that_its_model_shares_with_the_state_is_still_one(tmp_path):
    model, script = Tuned(), Tuned()
    with Scene.open(tmp_path) as scene:
        scene.checkpoint({"mask": model.mask.mul_(3), "model": model})
    with Scene.open(tmp_path) as scene:
        state = scene.resume({"mask": script.mask, "model": script})
    assert state["mask"] is script.mask and script.mask.tolist() == [3, 3]


def test_gradients_that_are_zeroed_in_place_are_there_for_a_layer_that_rests(tmp_path):
    def job(path, end):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
        optimizer = torch.optim.Adam(model.parameters(), 0.1)
        with Scene.open(path) as scene:
            for step in range(scene.resume((0, model, optimizer))[0], end):
                optimizer.zero_grad(set_to_none=False)
                (model[0] if step % 3 else model)(torch.ones(2)).sum().backward()
                optimizer.step()
                scene.checkpoint((step + 1, model, optimizer))
        return model.state_dict()

    for end in (1, 4, 5):
        job(tmp_path / "broken", end)
    torch.testing.assert_close(
        job(tmp_path / "broken", 7), job(tmp_path / "whole", 7), rtol=0, atol=0
    )


def zero_data(model):
    for weight in model.parameters():
        weight.grad.data.zero_()


@pytest.mark.parametrize(
    "clearing",
    [lambda model: model.zero_grad(), lambda model: model.zero_grad(False), zero_data, None],
)
def test_it_takes_no_step_that_needs_the_gradients_of_its_first_checkpoint(tmp_path, clearing):
    def start():
        model = torch.nn.Linear(2, 2)
        return model, torch.optim.SGD(model.parameters(), 0.1)

    model, optimizer = start()
    model(torch.ones(2)).sum().backward()
    with Scene.open(tmp_path) as scene:
        scene.checkpoint((model, optimizer))
    for _ in range(2):  # A further checkpoint before the step does not settle it.
        with Scene.open(tmp_path) as scene:
            model, optimizer = scene.resume(start())
            if clearing:
                clearing(model)
            model(torch.ones(2)).sum().backward()
            scene.checkpoint((model, optimizer))
            if clearing:
                optimizer.step()
                assert model.bias.grad.tolist() == [1, 1]
            else:
                with pytest.raises(InputError, match="adds to the gradients"):
                    optimizer.step()


def test_a_copy_that_the_run_has_made_keeps_its_own(tmp_path):
    with Scene.open(tmp_path) as scene:
        state = scene.resume({"model": Gate(), "best": None})
        anneal(best := copy.deepcopy(state["model"]))
        scene.checkpoint(state | {"best": best})
    with Scene.open(tmp_path) as scene:
        state = scene.resume({"model": Gate(), "best": None})
    assert_annealed(state["best"])
    assert state["model"].steps == 0


def test_what_others_hold_is_filled_in_place(tmp_path):
    script = Gate()
    held = script.keys["k"], script.rows, script.average, script.average.total, script.noise
    model = restarted(tmp_path, anneal, lambda: script)
    now = model.keys["k"], model.rows, model.average, model.average.total, model.noise
    assert all(one is other for one, other in zip(held, now, strict=True))


def test_they_stay_in_the_checkpoints_of_a_model_that_outlives_its_scene(tmp_path):
    live = restarted(tmp_path, anneal)
    with Scene.open(tmp_path) as scene:
        scene.checkpoint(scene.resume({"model": live}))
        assert_annealed(scene.checkpoints[-1].read({"model": Gate()})["model"])


def test_a_return_to_an_earlier_checkpoint_undoes_them(tmp_path):
    with Scene.open(tmp_path) as scene:
        scene.checkpoint(state := scene.resume({"model": (model := Gate())}), label="early")
        model.temperature, model.extra, model.table = 0.5, 1, torch.ones(2)
        model.rows.append(1)
        scene.resume(state, checkpoint="early")
        assert (model.temperature, model.rows, len(model.table)) == (1, [], 0)
        assert not hasattr(model, "extra")
        model.keys["k"] += 1
        assert not scene.resume(state, checkpoint="early")["model"].keys["k"].any()


def test_it_names_a_large_array_that_it_cannot_undo(tmp_path):
    (model := Gate()).keys["k"] = torch.zeros(2**15)
    with Scene.open(tmp_path) as scene:
        scene.checkpoint(state := scene.resume({"model": model}), label="early")
        model.keys["k"] += 1
        with pytest.raises(IncompatibleStructs, match=r"model.keys\['k'\]"):
            scene.resume(state, checkpoint="early")


def test_a_long_dict_is_gone_through_a_few_times_and_not_for_each_key(tmp_path):
    class Counted(dict):
        passes = 0

        def items(self):
            Counted.passes += 1
            return super().items()

    for _ in range(2):
        (model := Gate()).plan = Counted.fromkeys(range(500), 0)
        with Scene.open(tmp_path) as scene:
            scene.resume(model).plan.update({key: one + 1 for key, one in dict.items(model.plan)})
            scene.checkpoint(model)
    assert set(model.plan.values()) == {2} and Counted.passes < 20


def test_an_ordered_dict_keeps_its_order(tmp_path):
    def job(change):
        (model := Gate()).plan = collections.OrderedDict(a=1, b=2)
        with Scene.open(tmp_path) as scene:
            change(scene.resume(model).plan)
            scene.checkpoint(model)
        return list(model.plan)

    assert job(lambda plan: plan.move_to_end("a")) == job(len) == ["b", "a"]


def test_what_the_run_has_left_alone_is_the_scripts(tmp_path):
    model = restarted(tmp_path, anneal, lambda: Gate(gain=3.0))
    assert model.gain == model.keys["gain"] == 3
    assert model.transposed.data_ptr() == model.layers[0].weight.data_ptr()


class Phase(enum.Enum):
    LATE = 2


@dataclasses.dataclass(frozen=True)
class Box:
    size: int


Pair = collections.namedtuple("Pair", "a b")


@pytest.mark.parametrize(
    "value",
    [
        *(2**100, float("inf"), "ü", b"\0", 1j, np.float32(2), Phase.LATE, Box(3), Pair(1, (2,))),
        *(torch.Size([2]), torch.bfloat16, torch.device("cpu"), {(1, 2): {3}}, frozenset([1])),
        *(collections.deque([1], maxlen=2), collections.defaultdict(list, a=[1])),
        *(collections.Counter("aab"), collections.OrderedDict(b=1), types.SimpleNamespace(a=1)),
        *(torch.ones(2, 3).t(), torch.tensor(1.5, dtype=torch.bfloat16), torch.ones(0, 2)),
        *(torch.tensor([True]), torch.ones(2, requires_grad=True), torch.tensor([1j]).conj()),
        *(torch.eye(2).to_sparse(), np.arange(6.0).reshape(2, 3).T, torch.ones(1).expand(3)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_new_value_comes_back_as_it_was(tmp_path, value):
    found = restarted(tmp_path, lambda model: setattr(model, "plan", value), starts=2).plan
    assert type(found) is type(value) and repr(found) == repr(value)


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (lambda: torch.Generator().manual_seed(3), lambda one: torch.rand(1, generator=one)),
        *((make, lambda one: one.random()) for make in (random.Random, np.random.RandomState)),
        (lambda: np.random.Generator(np.random.Philox(3)), lambda one: one.random()),
    ],
)
def test_a_new_random_stream_goes_on(tmp_path, make, draw):
    draw(stream := make())
    assert draw(restarted(tmp_path, lambda m: setattr(m, "plan", stream)).plan) == draw(stream)


def test_a_buffer_that_was_set_aside_keeps_its_old_values(tmp_path):
    def change(model):
        model.plan, model.mean = model.mean, model.mean + 1

    model = restarted(tmp_path, change)
    assert (model.plan.tolist(), model.mean.tolist()) == ([0, 0], [1, 1])


def test_new_views_and_shared_objects_stay_so(tmp_path):
    def change(model):
        cache = torch.zeros(2, 3)
        model.best, model.plan = cache[1], cache
        model.layers.shared = model.rows = [model.layers[0].weight.t(), model.layers]

    model = restarted(tmp_path, change)
    model.plan += 1
    assert model.best.tolist() == [1] * 3
    assert model.layers.shared is model.rows and model.rows[1] is model.layers
    model.rows[0][0].sum().backward()
    assert model.layers[0].weight.grad.tolist() == [[1, 0], [1, 0]]
    assert model.rows[0].equal(model.layers[0].weight.t())


def hook(model):
    model.layers.register_forward_hook(lambda *_: None)


def hook_once(model):
    hook(model)
    model.is_ready = True


def hooked():
    hook(model := Gate())
    return model


def test_tools_come_from_the_script(tmp_path):
    def change(model):
        hook(model)
        model.trainer, model.is_wrapped = types.SimpleNamespace(model=model, u=torch.ones(1)), True
        model.temperature = 0.25
        torch.vmap(lambda x: setattr(model, "best", x) or x)(torch.ones(2, 2))

    model = restarted(tmp_path, change)
    assert model.best is None and not {"trainer", "is_wrapped"} & vars(model).keys()
    assert model.temperature == 0.25


def test_a_flag_that_may_stand_for_a_hook_is_named(tmp_path):
    script = Gate()
    with torch.no_grad():
        script.layers[0].weight.zero_()
    with pytest.raises(IncompatibleStructs, match=r"'model.is_ready'.*'model.layers \(hooks\)'"):
        restarted(tmp_path, hook_once, lambda: script)
    assert not script.layers[0].weight.any()
    with Scene.open(tmp_path) as scene:
        with pytest.warns(UserWarning, match="is_ready"):
            assert not scene.resume({"model": Gate()}, edits="ignore")["model"].is_ready
        assert scene.resume({"model": hooked()})["model"].is_ready


def test_data_that_cannot_be_stored_is_named(tmp_path):
    class Local:
        def __init__(self):
            self.total = torch.ones(2)

    with pytest.raises(IncompatibleStructs, match="changed 'model.plan', and the checkpoint"):
        restarted(tmp_path, lambda model: setattr(model, "plan", Local()))


def test_an_iterator_is_named(tmp_path):
    def job():
        (model := Gate()).plan = iter(range(9))
        with Scene.open(tmp_path) as scene:
            next(scene.resume({"model": model})["model"].plan)
            scene.checkpoint({"model": model})
            scene.resume({"model": model})

    job()
    with pytest.raises(IncompatibleStructs, match=r"changed 'model\.plan'"):
        job()


def test_a_module_with_extra_state_says_itself_what_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(Gate, "get_extra_state", lambda self: self.steps)
    monkeypatch.setattr(Gate, "set_extra_state", lambda self, steps: setattr(self, "steps", steps))
    model = restarted(tmp_path, lambda model: (anneal(model), hook_once(model)))
    assert (model.steps, model.is_ready) == (7, False)


class Trained(Gate):
    """It holds its own optimizer."""

    def __init__(self):
        super().__init__()
        self.optimizer = torch.optim.Adam(self.parameters())


def training(make=Gate):
    model = make()
    if make is Trained:
        return {"model": model, "step": 0}
    return {"model": model, "optimizer": torch.optim.Adam(model.parameters()), "step": 0}


def accumulate(state, before_zero=lambda state: None):
    model, state = state["model"], state | {"step": state["step"] + 1}
    optimizer = state.get("optimizer") or model.optimizer
    model.layers[0](torch.rand(2, generator=model.noise)).square().sum().backward()
    if is_due := state["step"] % 3 == 0:
        optimizer.step()
    before_zero(state)
    if is_due:
        optimizer.zero_grad()
    return state


@pytest.mark.parametrize("stop", [3, 4])
@pytest.mark.parametrize("make", [Gate, Trained])
def test_a_gradient_comes_back_unless_a_step_has_used_it(tmp_path, stop, make):
    def loop(path, steps):
        with Scene.open(path) as scene:
            state = scene.resume(training(make))
            while state["step"] < steps:
                state = accumulate(state, scene.checkpoint)
        return state["model"].layers[0].weight

    loop(tmp_path / "broken", stop)
    assert loop(tmp_path / "broken", 9).equal(loop(tmp_path / "whole", 9))


def test_a_loop_gets_back_the_mode_in_which_it_trains_and_not_that_of_a_pause(tmp_path):
    with Scene.open(tmp_path) as scene:
        (state := scene.resume(training()))["model"].layers[1].eval()
        for _ in range(3):
            state = accumulate(state)
        state["model"].layers.eval()
        scene.checkpoint(state)
    for _ in range(2):
        with Scene.open(tmp_path) as scene:
            scene.checkpoint(state := scene.resume(training()))
        assert [one.training for one in state["model"].modules()] == [True, True, True, False]
    assert scene.checkpoints[-1].read(training())["model"].layers[1].training


def test_a_gradient_that_another_optimizers_step_has_left_behind_is_dropped(tmp_path):
    def start():
        models = [torch.nn.Linear(1, 1) for _ in range(2)]
        return {"models": models, "optimizers": [torch.optim.SGD(m.parameters()) for m in models]}

    with Scene.open(tmp_path) as scene:
        first, second = (state := scene.resume(start()))["models"]
        second(first(torch.ones(1))).backward()
        state["optimizers"][0].step()
        scene.checkpoint(state)
    with Scene.open(tmp_path) as scene:
        assert scene.resume(start())["models"][1].weight.grad.eq(0).all()


def test_a_gradient_that_is_complete_is_computed_again(tmp_path):
    def loop(path, steps):
        with Scene.open(path) as scene:
            state = scene.resume(training())
            while state["step"] < steps:
                state["model"].layers[0](torch.ones(2)).pow(4).sum().backward()
                scene.checkpoint(state)
                state["optimizer"].step(), state["optimizer"].zero_grad()
                state["step"] += 1
        return state["model"].layers[0].weight

    loop(tmp_path / "broken", 4)
    assert loop(tmp_path / "broken", 7).equal(loop(tmp_path / "whole", 7))


def test_a_mode_that_holds_for_one_optimizers_step_is_the_scripts(tmp_path):
    def start():
        models = [torch.nn.Linear(1, 1) for _ in range(2)]
        return {
            "critic": models[0],
            "optimizers": [torch.optim.SGD(m.parameters()) for m in models],
        }

    with Scene.open(tmp_path) as scene:
        first, second = (state := scene.resume(start()))["optimizers"]
        first.step(), state["critic"].eval(), second.step()
        scene.checkpoint(state)
    with Scene.open(tmp_path) as scene:
        assert scene.resume(start())["critic"].training


def test_a_gradient_that_an_unseen_optimizer_has_used_is_dropped(tmp_path):
    with Scene.open(tmp_path) as scene:
        layer = (state := scene.resume(training()))["model"].layers[0]
        layer(torch.ones(2)).sum().backward()
        torch.optim.SGD(layer.parameters()).step()
        scene.checkpoint(state)
    with Scene.open(tmp_path) as scene:
        assert scene.resume(training())["model"].layers[0].weight.grad.eq(0).all()


@pytest.mark.filterwarnings("ignore")
def test_lightning_keeps_its_own_books(tmp_path):
    import lightning

    class Fitted(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.steps = torch.nn.Linear(1, 1), 0

        def training_step(self, batch):
            self.steps += 1
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    for _ in range(2):
        with Scene.open(tmp_path) as scene:
            model = scene.resume(Fitted())
            lightning.Trainer(max_epochs=1, barebones=True).fit(
                model, torch.utils.data.DataLoader(torch.ones(3, 1))
            )
            scene.checkpoint(model)
    assert model.steps == 6


def test_simulate_keeps_the_mode_and_the_gradients(tmp_path):
    def advance(state):
        state["model"].train(state["step"] < 2)
        return accumulate(state)

    def job(path, steps):
        with Scene.open(path) as scene, simlog.Session(scene) as session:
            return session.simulate(advance, training(), steps=steps)["model"]

    job(tmp_path / "broken", 4)
    assert not job(tmp_path / "broken", 4).training
    assert (
        job(tmp_path / "broken", 9)
        .layers[0]
        .weight.equal(job(tmp_path / "whole", 9).layers[0].weight)
    )


def test_the_hooks_on_an_optimizer_that_the_run_adds_are_no_change(tmp_path):
    with Scene.open(tmp_path) as scene:
        model = scene.resume({"model": Gate()})["model"]
        model.steps = 1
        for _ in range(2):
            scene.checkpoint({"model": model, "optimizer": torch.optim.SGD(model.parameters())})
    assert scene.checkpoints[-1].read({"model": Gate()})["model"].steps == 1


def test_the_optimizer_is_let_go_with_the_scene(tmp_path):
    with Scene.open(tmp_path) as scene:
        optimizer = scene.resume(training())["optimizer"]
        assert optimizer._optimizer_step_post_hooks
    assert not optimizer._optimizer_step_post_hooks
