"""What a run changes in the script's own objects comes back in those, as others may hold them."""

import dataclasses
import gc
import weakref

import numpy as np
import pytest

from simlog import Scene, Session, Shard
from simlog.errors import IncompatibleStructs

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def broken_and_unbroken(tmp_path, script):
    """`script` makes all anew, and gives a state, a step, and a function for the result."""

    def job(name, steps):
        state, advance, result = script()
        with Scene.open(tmp_path / name) as scene, Session(scene) as session:
            return result(session.simulate(advance, state, steps=steps))

    job("broken", 2), job("broken", 3)
    return job("broken", 6), job("unbroken", 6)


@dataclasses.dataclass
class Solver:
    u: np.ndarray
    t: float = 0.0

    def step(self, state=None):
        self.u[1:] += self.u[:-1]
        self.t += 0.5


def array_of_a_solver():
    solver = Solver(np.ones(5))
    return {"u": solver.u}, solver.step, lambda state: (state["u"].tolist(), solver.u.tolist())


def whole_solver():
    solver = Solver(np.ones(5))
    return solver, solver.step, lambda state: (state.t, solver.t, solver.u.tolist())


def new_view_at_each_step():
    solver = Solver(np.ones(5))

    def advance(state):
        solver.step()
        return {"u": solver.u[:]}

    return {"u": solver.u[:]}, advance, lambda state: state["u"].tolist()


def overlapping_views():
    solver = Solver(np.ones(5))
    return {"u": solver.u, "end": solver.u[3:]}, solver.step, lambda state: state["end"].tolist()


def list_of_the_script():
    losses = []
    return {"losses": losses}, lambda state: losses.append(len(losses)), lambda state: losses


def list_that_is_still_empty():
    solver, events = Solver(np.ones(5)), []

    def advance(state):
        solver.step()
        events.extend([solver.t] * (solver.t > 2))

    return {"solver": solver, "events": events}, advance, lambda state: state["events"]


def window_that_cannot_be_written():
    u = np.ones(5)

    def advance(state):
        state["u"][1:] += state["pairs"].sum(axis=1)

    pairs = np.lib.stride_tricks.sliding_window_view(u, 2)
    return {"u": u, "pairs": pairs}, advance, lambda state: state["u"].tolist()


def start_under_two_names():
    start = np.ones(3)

    def advance(state):
        return {"field": {"u": 2 * state["field"]["u"]}, "start": state["start"]}

    return {"field": {"u": start}, "start": start}, advance, lambda state: start.tolist()


def masked():
    u = np.ma.masked_array([1.0, 2.0, 3.0], [0, 1, 0])

    def advance(state):
        u[...] *= 2
        u.mask[0] = u.data[0] > 2

    return {"u": u}, advance, lambda state: (u.tolist(), state["u"].tolist())


def shard():
    solver = Solver(np.ones(5))
    return {"u": Shard(solver.u, (0,), (5,))}, solver.step, lambda state: solver.u.tolist()


def tensor():
    import torch

    u = torch.ones(3)
    return (
        {"u": u, "grid": torch.meshgrid(u + 1, u + 1, indexing="ij")},
        lambda state: u.mul_(2) is None or None,
        lambda state: u.tolist(),
    )


def mujoco_data():
    import mujoco

    ball = "<mujoco><worldbody><body><freejoint/><geom size='.1'/></body></worldbody></mujoco>"
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(ball))
    return {"d": data}, lambda s: mujoco.mj_step(model, data), lambda s: (data.time, *data.qpos)


def atoms_of_an_integrator():
    import ase.build
    from ase.calculators.emt import EMT
    from ase.md.verlet import VelocityVerlet

    atoms = ase.build.bulk("Cu", cubic=True)
    atoms.rattle(0.05, seed=1)
    atoms.calc = EMT()
    verlet = VelocityVerlet(atoms, 0.3)
    return {"a": atoms}, lambda s: verlet.step() is None or None, lambda s: atoms.positions.tolist()


def field_of_py_pde():
    import pde

    field = pde.ScalarField(pde.UnitGrid([4]), 1.0)
    return {"c": field}, lambda s: field.data.__imul__(2) is None or None, lambda s: [*field.data]


LIGHT = [array_of_a_solver, whole_solver, new_view_at_each_step, overlapping_views]
LIGHT += [list_of_the_script, list_that_is_still_empty, window_that_cannot_be_written]
LIGHT += [start_under_two_names, masked, shard]
HEAVY = [tensor, mujoco_data, atoms_of_an_integrator, field_of_py_pde]


@pytest.mark.parametrize(
    "script", [*LIGHT, *(pytest.param(one, marks=pytest.mark.heavy) for one in HEAVY)]
)
def test_a_step_that_reaches_the_state_from_outside_goes_on_as_if_unbroken(tmp_path, script):
    broken, unbroken = broken_and_unbroken(tmp_path, script)
    assert broken == unbroken


def test_a_return_fills_what_was_first_changed_after_the_checkpoint(tmp_path):
    solver = Solver(np.ones(3))
    with Scene.open(tmp_path) as scene:
        scene.checkpoint(state := scene.resume({"u": solver.u}), label="early")
        solver.step()
        assert scene.resume(state, checkpoint="early")["u"] is solver.u
    assert solver.u.tolist() == [1, 1, 1]


def test_a_start_that_the_run_has_replaced_stays_as_the_script_made_it(tmp_path):
    def script():
        start = {"u": np.ones(3), "log": [1]}
        advance = lambda state: {"u": 2 * state["u"], "log": [*state["log"], 1]}  # noqa: E731
        return start, advance, lambda state: (start["u"].tolist(), start["log"], state["u"][0])

    assert broken_and_unbroken(tmp_path, script) == (([1, 1, 1], [1], 64),) * 2


def test_a_setting_that_the_run_has_left_alone_stays_the_scripts_own(tmp_path):
    for dt in (0.1, 0.5):
        settings = {"dt": dt, "x": np.full(2, dt)}
        with Scene.open(tmp_path) as scene:
            state = scene.resume({"settings": settings, "n": 0})
            state["n"] += 1
            scene.checkpoint(state)
    assert (state["settings"]["dt"], state["settings"]["x"][0], state["n"]) == (0.1, 0.1, 2)
    assert (settings["dt"], settings["x"][0]) == (0.5, 0.5)


def test_a_tuple_comes_from_the_checkpoint_if_the_script_makes_another(tmp_path):
    for seed in (1, 2):
        with Scene.open(tmp_path) as scene:
            scene.checkpoint(state := scene.resume({"layer": (np.full(2, seed), seed)}))
    assert (state["layer"][0].tolist(), state["layer"][1]) == ([1, 1], 1)


def test_the_start_is_let_go_at_the_first_checkpoint(tmp_path):
    with Scene.open(tmp_path) as scene:
        state = scene.resume({"u": np.ones(3)})
        start, state = weakref.ref(state["u"]), {"u": np.zeros(3)}
        scene.checkpoint(state)
        gc.collect()
        assert start() is None


def test_a_refused_resume_and_a_read_fill_nothing(tmp_path):
    with Scene.open(tmp_path) as scene:
        state = scene.resume({"u": np.ones(3), "v": np.ones(2)})
        state["u"] += 1
        scene.checkpoint(state)
        script = {"u": np.ones(3), "v": np.ones(4)}
        with pytest.raises(IncompatibleStructs, match="'v'"):
            scene.resume(script, edits="take")
        assert scene.checkpoints[-1].read({"u": script["u"]})["u"].tolist() == [2, 2, 2]
    assert script["u"].tolist() == [1, 1, 1]
