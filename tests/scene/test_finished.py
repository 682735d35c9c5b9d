"""A finished job in a loop of its own is started again, after others have added to its scene."""

import numpy as np
import pytest

import simlog
from simlog import Scene


def checkpointing(scene, state):
    scene.checkpoint(state)


def writing(scene, state):
    scene.write({"result": state["u"].sum()})


def logging(scene, state):
    scene.summaries("sim").scalar("result", state["u"].sum(), step=state["step"])


def summing_up(scene, state):
    scene.write_static({"steps": state["step"]})
    scene.write({f"final {state['step']}": 1.0}, frame=0)


def job(path, steps, endings):
    with Scene.open(path) as scene:
        state = scene.resume({"u": np.zeros(3), "step": 0, "list": [1, 2]})
        while state["step"] < steps:
            state = state | {"u": state["u"] + 1, "step": state["step"] + 1}
            scene.summaries("sim").scalar("step", state["step"], step=state["step"])
            scene.write(state)
            if state["step"] % 4 == 0:
                scene.checkpoint(state)
        for ending in endings:
            ending(scene, state)
    return scene


def curves(scene):
    reader = simlog.EventReader(scene.subpath("summary/sim"))
    return {tag: [(one.step, one.value) for one in reader.scalars(tag)] for tag in ["step"]}


ENDINGS = [
    [checkpointing],
    [writing],
    [logging],
    [writing, checkpointing],
    [logging, checkpointing, writing],
    [checkpointing, writing, logging],
]


@pytest.mark.parametrize("endings", ENDINGS)
def test_its_closing_calls_withdraw_nothing_that_others_added(tmp_path, endings):
    with job(tmp_path / "run", 8, endings) as scene:
        scene.write({"energy": 2.0}, frame=1)
        scene.write_static({"mean": np.ones(3)})
        scene.write({"spectrum": np.ones(2)})
    before = simlog.convert(scene, tmp_path / "before")
    for _ in range(2):
        assert simlog.diff(job(tmp_path / "run", 8, endings), before).equal


@pytest.mark.parametrize("steps", [8, 9, 10])
@pytest.mark.parametrize("endings", [[writing], [logging], [summing_up]])
def test_with_a_later_end_it_is_like_an_unbroken_one(tmp_path, steps, endings):
    job(tmp_path / "run", steps, endings)
    scene, unbroken = (job(tmp_path / name, 13, endings) for name in ("run", "unbroken"))
    assert simlog.diff(scene, unbroken).equal and curves(scene) == curves(unbroken)


def test_a_checkpoint_of_another_state_is_stored(tmp_path):
    with job(tmp_path, 8, []) as scene:
        scene.write({"energy": 2.0})
    job(tmp_path, 8, [lambda scene, state: scene.checkpoint(state | {"u": np.ones(3)})])
    assert Scene.at(tmp_path).checkpoints[-1].read()["u"].tolist() == [1, 1, 1]


def test_a_steady_state_that_goes_on_after_post_processing_keeps_all_its_frames(tmp_path):
    for end in (1, 2, 5):
        with Scene.open(tmp_path) as scene:
            for _ in range(scene.resume(0), end):
                scene.write({"u": 1.0})
            scene.checkpoint(end)
        assert scene.frames == list(range(end))
        with scene:
            scene.write({"mean": 1.0}, frame=0)


def test_a_steady_state_keeps_all_its_frames(tmp_path):
    for steps in (1, 4):
        with Scene.open(tmp_path) as scene:
            scene.checkpoint(scene.resume(0))
            for _ in range(steps):
                scene.write(1.0)
    assert Scene.at(tmp_path).frames == [0, 1, 2, 3]
