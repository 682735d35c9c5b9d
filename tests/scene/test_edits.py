"""A script that was edited between two starts of a job."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from simlog import Scene, struct
from simlog.errors import IncompatibleStructs, InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@dataclasses.dataclass
class Flow:
    fields: dict
    viscosity: object = struct.constant(0.1)
    dt: float = struct.constant(0.5)


def flow(value=0.0, size=4, dtype="f8", more=(), **constants):
    return Flow({name: np.full(size, value, dtype) for name in ("u", *more)}, **constants)


@pytest.fixture
def run(tmp_path):
    """Begins a job, and stops it a frame after its third checkpoint. Gives a way to resume it."""

    def first(start, end):
        with Scene.open(tmp_path) as scene:
            scene.resume(start)
            for _ in range(3):
                scene.checkpoint(end, keep=1)
                scene.write({"n": 0})
        return again

    def again(script, end=None, **options):
        with Scene.open(tmp_path) as scene:
            state = scene.resume(script, **options)
            if end is not None:
                scene.checkpoint(end(state))
            return state

    return first


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (
            flow(viscosity=0.2, dt=1.0),
            "'viscosity' was 0.1, and is 0.2 now; 'dt' was 0.5, and is 1",
        ),
        (flow(viscosity=np.ones(2)), "'viscosity' has changed"),
        (flow(viscosity=[0.1]), "'viscosity' was one value, and is a struct now"),
        (flow(more=["dye"]), "'fields.dye' is new"),
        (Flow({}), "'fields.u' is gone"),
        (flow(size=8), r"'fields.u' had the shape \(4,\), and has \(8,\) now"),
        (flow(dtype="f4"), "'fields.u' was float64, and is float32 now"),
    ],
)
def test_each_edit_is_named_and_can_be_ignored(run, tmp_path, assert_same, script, message):
    again = run(flow(), flow(1.0))
    with pytest.raises(IncompatibleStructs, match=message):
        again(script)
    assert Scene.at(tmp_path).frames == [0, 1, 2] and len(Scene.at(tmp_path).history) == 1
    assert_same(vars(again(script, edits="ignore")), vars(flow(1.0)))
    assert Scene.at(tmp_path).history[-1].edits == ()


def test_values_of_variables_and_what_the_run_has_changed_are_no_edits(run, assert_same):
    end = flow(1.0, size=9, dtype="c8", more=["dye"], dt=0.25)
    start = {"flow": flow(), "name": "a", "t": 0, "best": None, "labels": np.array(["a"])}
    script = {"flow": flow(7.0), "name": "other", "t": 0.5, "best": 1, "labels": np.array(["abc"])}
    state = run(start, {**start, "flow": end})(script)
    assert_same({**state, "flow": vars(state["flow"])}, {**start, "flow": vars(end)})


def test_taking_keeps_the_run_and_what_it_has_changed_itself(run, tmp_path, assert_same):
    again = run(flow(more=["old"]), flow(1.0, more=["old", "own"], dt=0.25))
    script = flow(7.0, dtype="f4", more=["dye"], viscosity=0.2)
    state = again(script, edits="take")
    wanted = {"u": np.ones(4, "f4"), "own": np.ones(4), "dye": np.full(4, 7, "f4")}
    assert_same(vars(state), {"fields": wanted, "viscosity": 0.2, "dt": 0.25})
    assert state.fields["dye"] is script.fields["dye"]
    assert sorted(edit.split("'")[1] for edit in Scene.at(tmp_path).history[-1].edits) == [
        *("fields.dye", "fields.old", "fields.u", "viscosity")
    ]


def test_a_taken_edit_counts_from_the_next_checkpoint_on(run):
    again = run(flow(), flow(1.0))
    again(flow(viscosity=0.2), edits="take")
    with pytest.raises(IncompatibleStructs, match="was 0.1, and is 0.2"):
        again(flow(viscosity=0.2))
    again(flow(viscosity=0.2), end=lambda state: state, edits="take")
    assert again(flow(viscosity=0.2)).viscosity == 0.2
    with pytest.raises(IncompatibleStructs, match="was 0.2, and is 0.1"):
        again(flow())


def test_an_ignored_edit_is_still_one_at_the_next_start(run):
    again = run(flow(), flow(1.0))
    again(flow(viscosity=0.2), end=lambda state: state, edits="ignore")
    with pytest.raises(IncompatibleStructs, match="'viscosity'"):
        again(flow(viscosity=0.2))


@pytest.mark.parametrize(
    ("start", "end", "script", "message"),
    [
        (flow(), flow(1.0), flow(size=8), "another shape: 'fields.u'"),
        (flow(), flow(1.5), flow(dtype="i8"), "stored values are float64"),
        (flow(), flow(1e300), flow(dtype="f4"), "do not fit that dtype"),
        ([1], [1, 2, 3], [1, 9], "length of that list too: '1' is new"),
    ],
)
def test_an_edit_that_would_spoil_the_state_cannot_be_taken(
    run, tmp_path, start, end, script, message
):
    with pytest.raises(IncompatibleStructs, match=message):
        run(start, end)(script, edits="take")
    assert Scene.at(tmp_path).frames == [0, 1, 2]


def test_new_items_fields_and_columns_are_taken(run):
    old = dataclasses.make_dataclass("State", ["items", "table", "gone"])
    new = dataclasses.make_dataclass("State", ["items", "table", "added"])
    again = run(old([0], pd.DataFrame({"a": [0]}), 0), old([1], pd.DataFrame({"a": [1]}), 1))
    state = again(new([0, 7], pd.DataFrame({"a": [0], "b": [7]}), 7), edits="take")
    assert (state.items, state.table.to_dict("list")) == ([1, 7], {"a": [1], "b": [7]})
    assert state.added == 7 and not hasattr(state, "gone")


def test_a_new_function_is_no_edit_and_is_not_dropped(run):
    assert run({"a": {"n": 0}}, {"a": {"n": 1}})({"a": {"n": 0, "f": abs}}) == {
        "a": {"n": 1, "f": abs}
    }


@dataclasses.dataclass
class Spectral:
    viscosity: float = struct.constant()
    steps: int = 0

    def __post_init__(self):
        self.decay, self.calls = np.exp(-self.viscosity * np.arange(3)), 0


class Forcing:
    def __init__(self, amplitude, phase=0.0):
        self.amplitude, self.phase = amplitude, phase

    def __call__(self):
        return self.amplitude * np.sin(self.phase)


def test_an_attribute_that_the_run_left_alone_follows_the_script(run):
    end = Spectral(0.1, 5)
    end.calls = 5
    again = run([Spectral(0.1), Forcing(1.0)], [end, Forcing(1.0, 2.0)])
    with pytest.raises(IncompatibleStructs, match="'0.decay' has changed; '1.amplitude' was 1.0"):
        again([Spectral(0.2), Forcing(3.0, 0.5)])
    state, forcing = again([Spectral(0.2), Forcing(3.0, 0.5)], edits="take")
    assert state.decay.tolist() == Spectral(0.2).decay.tolist()
    assert (state.steps, state.calls, forcing.amplitude, forcing.phase) == (5, 5, 3, 2)


@pytest.mark.heavy
def trainer(rate=0.01, gamma=None, epochs=0, optimizer="Adam"):
    import torch

    model = torch.nn.Linear(2, 1)
    state = {"model": model, "optimizer": getattr(torch.optim, optimizer)(model.parameters(), rate)}
    if gamma:
        state["schedule"] = torch.optim.lr_scheduler.StepLR(state["optimizer"], 2, gamma)
    for _ in range(epochs):
        model(torch.ones(2)).backward()
        for one in list(state.values())[1:]:
            one.step()
    return state


@pytest.mark.parametrize("gamma", [None, 0.5])
def test_an_edited_learning_rate_is_noticed_and_taken(run, gamma):
    again = run(trainer(gamma=gamma), trainer(gamma=gamma, epochs=1))
    with pytest.raises(IncompatibleStructs, match="lr' was 0.01, and is 0.5 now"):
        again(trainer(0.5, gamma))
    again(state := trainer(0.5, gamma), edits="take")
    assert state["optimizer"].param_groups[0]["lr"] == 0.5 and state["optimizer"].state


@pytest.mark.parametrize("optimizer", ["Adam", "SGD"])
def test_a_learning_rate_that_a_schedule_has_changed_is_no_edit(run, optimizer):
    def state(rate=0.01, gamma=0.5, epochs=0):
        return trainer(rate, gamma, epochs, optimizer)

    again = run(state(), state(epochs=2))
    for script in (state(), state(epochs=7)):
        again(script)
        assert script["optimizer"].param_groups[0]["lr"] == 0.005
    with pytest.raises(IncompatibleStructs, match="the run has changed that setting too"):
        again(state(0.5), edits="take")
    again(script := state(gamma=0.1), edits="take")
    assert script["schedule"].gamma == 0.1 and script["schedule"].last_epoch == 2


def test_the_boundary_of_a_field_is_one_of_its_constants(run):
    from phi.flow import CenteredGrid, extrapolation

    def field(value, boundary):
        return {"u": CenteredGrid(value, boundary, x=4)}

    again = run(field(0.0, extrapolation.ZERO), field(1.0, extrapolation.ZERO))
    with pytest.raises(IncompatibleStructs, match="'u' has other bounds or boundaries"):
        again(field(0.0, extrapolation.PERIODIC))
    u = again(field(0.0, extrapolation.PERIODIC), edits="take")["u"]
    assert u.extrapolation == extrapolation.PERIODIC and u.values.numpy("x").tolist() == [1] * 4


def test_a_run_without_a_record_of_its_start_resumes_as_stored_or_takes_constants(tmp_path):
    with Scene.open(tmp_path / "a") as scene:
        scene.checkpoint(flow(1.0, size=9))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    script = flow(more=["dye"], viscosity=0.2)
    assert Scene.at(tmp_path / "a").resume(script).viscosity == 0.1
    state = Scene.at(tmp_path / "b").resume(script, edits="take")
    assert (state.viscosity, state.fields["u"].sum(), len(state.fields["dye"])) == (0.2, 9, 4)


def test_a_job_that_has_moved_keeps_its_own_paths(run):
    again = run(flow(viscosity=Path("old")), flow(1.0, viscosity=Path("old")))
    assert again(flow(viscosity=Path("new"))).viscosity == Path("new")


def test_an_unknown_way_with_edits_is_refused_before_anything_is_stored(tmp_path):
    with pytest.raises(InputError, match="'take' or 'ignore', not 'keep'"):
        Scene.open(tmp_path).resume(flow(), edits="keep")
    assert Scene.at(tmp_path).checkpoints == []


def test_a_job_may_go_back_to_its_best_checkpoint_with_the_state_that_it_has_grown(tmp_path):
    with Scene.open(tmp_path) as scene:
        state = scene.resume({"w": np.zeros(1), "losses": []})
        for loss in (3, 1, 2, 4):
            state = {"w": state["w"] + 1, "losses": [*state["losses"], loss]}
            scene.checkpoint(state, score=loss)
        best = next(one for one in scene.checkpoints if one.score == 1)
        with pytest.raises(IncompatibleStructs, match="'more' is new"):
            scene.resume(state | {"more": 1}, checkpoint=best)
        back = scene.resume(state, checkpoint=best)
    assert (back["w"].tolist(), back["losses"]) == ([2], [3, 1])
