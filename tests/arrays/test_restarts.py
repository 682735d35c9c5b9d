"""A run that is resumed from fresh objects ends where an unbroken one does, bit for bit."""

import collections
import copy
import dataclasses
import functools
import random

import ase.build
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import optax
import pandas as pd
import pde
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.sparse.linalg
import skfem
import torch
import unyt
from ase import constraints as fix
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.md.langevin import Langevin
from ase.md.verlet import VelocityVerlet
from skfem.models import laplace, unit_load
from torch import nn
from torch.optim import lr_scheduler

from simlog import Scene, struct
from simlog.data import BatchReader, Dataset
from simlog.errors import IncompatibleStructs, InputTypeError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def goes_on(resume, assert_same):
    def check(start, step, result, steps=4):
        """`start(n)` makes a fresh state, and only the one of 0 is the run's."""
        state = start(0)
        for _ in range(steps):
            state = step(state)
        halfway, ends = copy.deepcopy(result(state)), []
        for one in (state, resume(state, start(1))):
            for _ in range(steps):
                one = step(one)
            ends.append(result(one))
        assert_same(ends[1], ends[0])
        assert struct.compare([halfway, ends[0]])

    return check


def trainer(optimizer, schedule=lambda one: lr_scheduler.MultiStepLR(one, [2, 6])):
    def start(seed):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
        scale = nn.Parameter(torch.ones(()))
        made = optimizer([*model.parameters(), scale], lr=0.05)
        noise = torch.Generator().manual_seed(seed)
        return {"opt": made, "model": model, "scale": scale, "lr": schedule(made), "noise": noise}

    return start


def train(state):
    x = torch.randn(8, 3, generator=state["noise"])

    def loss():
        state["opt"].zero_grad()
        value = (state["scale"] * state["model"](x) - x[:, :1]).square().mean()
        value.backward()
        return value

    state["opt"].step(loss)
    state["lr"].step()
    return state


def weights(state):
    tensors = [*state["model"].state_dict().values(), state["scale"].detach()]
    return [one.numpy().copy() for one in tensors]


@pytest.mark.parametrize(
    "start",
    [
        trainer(torch.optim.AdamW),
        trainer(torch.optim.NAdam, lambda one: lr_scheduler.LambdaLR(one, lambda n: 0.9**n)),
        trainer(torch.optim.SGD, lambda one: lr_scheduler.OneCycleLR(one, 0.1, 20)),
        trainer(functools.partial(torch.optim.LBFGS, max_iter=2)),
    ],
)
def test_torch_training(goes_on, start):
    goes_on(start, train, weights)


@pytest.mark.parametrize("format", ["log", "npz"])
def test_read_gives_copies_that_train_together(through_a_scene, assert_same, format):
    start = trainer(torch.optim.Adam)
    state, template = train(train(start(0))), start(1)
    restored = through_a_scene(state, template, format=format)
    assert_same(weights(train(restored)), weights(train(state)))
    assert_same(weights(template), weights(start(1)))
    assert not template["opt"].state and template["lr"].last_epoch == 0


def test_an_optimizers_state_dict_gets_its_moments_as_tensors(resume):
    start = trainer(torch.optim.Adam)
    trained, fresh = train(start(0))["opt"], start(1)["opt"]
    fresh.load_state_dict(resume({"o": trained.state_dict()}, {"o": fresh.state_dict()})["o"])
    torch.testing.assert_close(fresh.state_dict()["state"], trained.state_dict()["state"])


def test_a_model_of_another_shape_is_refused_and_nothing_is_loaded(resume):
    template = {"a": nn.Linear(2, 2), "b": nn.Linear(2, 2)}
    before = copy.deepcopy(template)
    with pytest.raises(IncompatibleStructs, match="(?s)Linear at 'b' cannot load.*size mismatch"):
        resume({"a": nn.Linear(2, 2), "b": nn.Linear(3, 2)}, template)
    for key, model in template.items():
        torch.testing.assert_close(model.state_dict(), before[key].state_dict(), rtol=0, atol=0)


def test_weights_are_not_rounded(resume):
    with pytest.raises(IncompatibleStructs, match="'weight' of 'm' is torch.float64"):
        resume({"m": nn.Linear(2, 2).double()}, {"m": nn.Linear(2, 2)})


def restart(path, start, end, script, **options):
    with Scene.open(path) as scene:
        scene.resume(start)
        scene.checkpoint(end)
    with Scene.open(path) as scene:
        return scene.resume(script, **options)


def test_a_model_takes_another_dtype_and_a_new_layer_only_when_asked(tmp_path):
    trained = nn.Sequential(nn.Linear(2, 2))
    script = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)).double()
    last = script[1].weight.clone()
    with pytest.raises(
        IncompatibleStructs, match="'0.weight' was float32, and is float64.*'1.bias"
    ):
        restart(tmp_path, nn.Sequential(nn.Linear(2, 2)), trained, script)
    assert Scene.open(tmp_path).resume(script, edits="take") is script
    assert torch.equal(script[0].weight, trained[0].weight.double())
    assert torch.equal(script[1].weight, last)


def test_a_live_model_and_optimizer_go_back_to_the_best_checkpoint(tmp_path, assert_same):
    with Scene.open(tmp_path) as scene:
        state, seen = scene.resume(trainer(torch.optim.Adam)(0)), []
        for score in (3, 1, 2):
            seen.append(weights(train(state)))
            scene.checkpoint(state, keep=1, score=torch.tensor(score))
        scene.resume(state, checkpoint=min(scene.checkpoints, key=lambda one: one.score))
    assert_same(weights(state), seen[1])


def test_an_optimizer_of_another_class_is_refused(resume):
    with pytest.raises(IncompatibleStructs, match="torch.Adam .* AdamW would take over"):
        resume(trainer(torch.optim.Adam)(0), trainer(torch.optim.AdamW)(0))


class Gain(nn.Module):
    """Its version 1 kept the gain in per cent."""

    def __init__(self, version, gain):
        super().__init__()
        self._version, self.gain = version, nn.Parameter(torch.tensor(gain))

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata.get("version") == 1 < self._version:
            state[f"{prefix}gain"] = state[f"{prefix}gain"] / 100
        super()._load_from_state_dict(state, prefix, metadata, *rest)


def test_a_module_converts_its_state_by_the_version_that_saved_it(resume):
    def model(version, gain):
        return nn.Sequential(nn.ReLU(), Gain(version, gain))

    assert resume(model(1, 50.0), model(2, 0.0))[1].gain == 0.5
    assert resume({"m": model(2, 50.0)}, {"m": model(2, 0.0)})["m"][1].gain == 50
    newer = model(2, 0.0)
    newer.load_state_dict(resume(model(1, 50.0).state_dict(), newer.state_dict()))
    assert newer[1].gain == 0.5


def test_the_generator_of_a_data_loader_goes_on_with_its_stream(tmp_path):
    def job(path, epochs):
        torch.manual_seed(0)
        order = torch.Generator().manual_seed(0)
        loader = torch.utils.data.DataLoader(range(8), 8, shuffle=True, generator=order)
        streams = [order, torch.default_generator]
        with Scene.open(path) as scene:
            for epoch in range(scene.resume((0, streams))[0], epochs):
                scene.write(next(iter(loader)) + torch.rand(8))
                scene.checkpoint((epoch + 1, streams))
        return scene.read_frames("unnamed").tolist()

    job(tmp_path / "a", 2)
    assert job(tmp_path / "a", 4) == job(tmp_path / "b", 4)


def test_tensors_that_were_views_of_one_buffer_are_so_again(resume):
    def start():
        flat = torch.arange(6.0)
        return {"flat": flat, "w": flat[2:].view(2, 2).T, "host": flat.numpy()[::2]}

    state = resume(start(), start())
    state["w"] += 10
    assert state["flat"].tolist() == [0, 1, 12, 13, 14, 15]
    assert state["host"].tolist() == [0, 12, 14]


@pytest.mark.parametrize(
    "make",
    [
        scipy.interpolate.CubicSpline,
        scipy.interpolate.make_interp_spline,
        scipy.interpolate.interp1d,
        lambda x, y: scipy.interpolate.RegularGridInterpolator([x], y),
    ],
)
def test_a_spline_that_the_run_has_fitted_anew(resume, make):
    x, at = np.arange(6.0), np.array([0.5, 3.25])
    fitted, template = make(x, np.sin(x)), make(x[:5], x[:5])
    assert resume({"f": fitted}, {"f": template})["f"](at).tolist() == fitted(at).tolist()


def test_a_table_where_the_state_began_with_none_and_an_operator_beside_the_fields(resume):
    @dataclasses.dataclass
    class Solver:
        table: object = None

        def __post_init__(self):
            self.operator = scipy.sparse.linalg.aslinearoperator(np.eye(2))

    saved = Solver(pd.DataFrame({"a": [1]}))
    saved.operator.A *= 3
    state = resume(saved, Solver())
    assert state.table.equals(saved.table) and (state.operator @ [1, 2]).tolist() == [3, 6]


def test_every_unit_of_unyt_comes_back(resume):
    names = [*unyt.UnitRegistry().keys(), "delta_degF/s"]
    saved = [unyt.unyt_quantity(1.5, name) for name in names]
    got = resume(saved, [unyt.unyt_quantity(0.0, "m")])
    assert "delta_degC" in names and [one.units for one in got] == [one.units for one in saved]


def test_a_lazy_module_is_refused_by_name(through_a_scene):
    with pytest.raises(InputTypeError, match="'m.weight': this parameter is lazy"):
        through_a_scene({"m": nn.LazyLinear(2)})


def test_simlogs_batches(tmp_path, goes_on, record, through_a_scene):
    scene = record([{"u": np.full(2, float(n))} for n in range(10)], tmp_path / "data")
    reader = BatchReader(Dataset([scene]), "u")

    def start(_):
        return {"batches": reader.all_batches(3, shuffle=True, seed=1, loop=True), "seen": []}

    def step(state):
        state["seen"].append(next(state["batches"]))
        return state

    goes_on(start, step, lambda state: state["seen"])
    state, template = step(step(start(0))), step(start(1))
    copied = through_a_scene({"b": state["batches"]}, {"b": template["batches"]})["b"]
    assert np.array_equal(next(copied), next(state["batches"]))
    assert template["batches"].state_dict() == step(start(1))["batches"].state_dict()


def test_optax_with_weak_types_and_a_history(goes_on):
    tx = optax.adam(0.1)

    def start(seed):
        w = jnp.full(3, 1 + seed, jnp.bfloat16)
        return {"w": w, "opt": tx.init(w), "rate": jnp.asarray(0.3), "keys": [], "n": seed}

    def step(state):
        key = state["keys"][-1] if state["keys"] else jax.random.key(0)
        change, opt = tx.update(jax.random.normal(key, (3,), jnp.bfloat16), state["opt"])
        w, keys = state["w"] + state["rate"] * change, [*state["keys"], jax.random.split(key)[0]]
        return {**state, "w": w, "opt": opt, "keys": keys, "rate": state["rate"] * 0.9}

    goes_on(start, step, lambda state: np.asarray(state["w"]))


def test_molecular_dynamics_with_constraints(goes_on):
    def start(seed):
        atoms = ase.build.bulk("Ar", cubic=True).repeat((2, 1, 1))
        atoms.set_momenta(np.random.default_rng(seed).normal(0, 0.5, (len(atoms), 3)))
        if seed == 0:
            atoms.constraints = [fix.FixAtoms([0]), fix.FixedPlane(1, [1, 2, 3])]
            atoms.constraints += [fix.FixBondLength(2, 3)]
        atoms.calc = LennardJones(sigma=3.4, epsilon=0.01, rc=6.0)
        atoms.get_forces()
        return atoms

    def step(atoms):
        VelocityVerlet(atoms, 1.0).run(5)
        return atoms

    goes_on(start, step, lambda atoms: [atoms.get_positions(), atoms.get_momenta()])


def test_a_calculators_neighbour_list_is_built_where_it_was(goes_on):
    def start(seed):
        atoms = ase.build.bulk("Cu", cubic=True).repeat((2, 2, 1))
        atoms.calc = EMT()
        return {"atoms": atoms, "rng": np.random.default_rng(seed)}

    def step(state):
        bath = {"temperature_K": 2000, "friction": 0.5, "rng": state["rng"], "fixcm": False}
        Langevin(state["atoms"], 0.5, **bath).run(5)
        return state

    goes_on(start, step, lambda state: state["atoms"].get_positions())


ARM = """<mujoco><worldbody><geom type="plane" size="2 2 1"/>
  <body pos="0 0 .15"><freejoint/><geom type="box" size=".1 .1 .1"/>
    <body pos=".2 0 0"><joint name="j" axis="0 1 0" stiffness=".1" springyield=".01"/>
      <geom size=".05" pos=".1 0 0"/>
      <site name="tip" pos=".1 0 0"/></body></body></worldbody>
  <actuator><general joint="j" dyntype="filter" dynprm=".1"/></actuator>
  <sensor><accelerometer site="tip"/></sensor></mujoco>"""


def test_mujoco_with_contacts_and_a_controller_that_reads_derived_arrays(goes_on):
    model = mujoco.MjModel.from_xml_string(ARM)

    def step(data):
        for _ in range(30):
            data.ctrl[0] = data.site_xpos[0, 2] + 0.01 * data.sensordata[2] + data.qfrc_bias[-1]
            mujoco.mj_step(model, data)
        return data

    def result(data):
        assert data.ncon
        return [data.time, data.qpos.copy(), data.qvel.copy(), data.act.copy()]

    goes_on(lambda _: mujoco.MjData(model), step, result)


def test_a_frame_holds_all_of_mujocos_integration_state(through_a_scene):
    model, whole = mujoco.MjModel.from_xml_string(ARM), mujoco.mjtState.mjSTATE_INTEGRATION
    data, wanted = mujoco.MjData(model), np.linspace(0.1, 1, mujoco.mj_stateSize(model, whole))
    mujoco.mj_setState(model, data, wanted, whole)
    restored, got = through_a_scene(data, mujoco.MjData(model)), np.zeros_like(wanted)
    mujoco.mj_getState(model, restored, got, whole)
    assert np.array_equal(got, wanted)
    mujoco.mj_forward(model, data)
    assert np.array_equal(restored.site_xpos, data.site_xpos)
    with pytest.raises(InputTypeError, match=r"its qpos has the shape \(8,\), and the model's"):
        through_a_scene(data, mujoco.MjData(mujoco.MjModel.from_xml_string("<mujoco/>")))


def test_py_pde(goes_on):
    def start(seed):
        grid = pde.CartesianGrid([(0.1, 0.7)], 16 + seed, periodic=True)
        return pde.ScalarField.random_uniform(grid, rng=np.random.default_rng(seed))

    def step(field):
        return field + 1e-4 * field.laplace("periodic", backend="scipy")

    goes_on(start, step, lambda field: field.data)


def test_adaptive_finite_elements(goes_on):
    def solve(mesh):
        basis = skfem.Basis(mesh, skfem.ElementTriP1())
        system = laplace.assemble(basis), unit_load.assemble(basis)
        return {
            "mesh": mesh,
            "A": system[0],
            "u": skfem.solve(*skfem.condense(*system, D=basis.get_dofs())),
        }

    def step(state):
        residual = np.abs(state["A"] @ state["u"])[state["mesh"].t].sum(axis=0)
        return solve(state["mesh"].refined(np.argsort(residual)[-4:]))

    goes_on(lambda _: solve(skfem.MeshTri().refined(2)), step, lambda state: state["u"])


@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_scipys_integrators_once_registered(goes_on, method):
    cls = type("Solver", (getattr(scipy.integrate, method),), {})
    struct.register(cls)

    def step(solver):
        solver.step()
        return solver

    def start(seed):
        return cls(lambda t, y: [y[1], 5 * (1 - y[0] ** 2) * y[1] - y[0]], 0, [2.0 + seed, 0], 99)

    goes_on(start, step, lambda solver: [solver.t, solver.y], steps=12)


def test_old_random_streams_and_a_window(goes_on):
    def start(seed):
        return [random.Random(seed), np.random.RandomState(seed), collections.deque(maxlen=6)]

    def step(state):
        state[2].append(state[0].gauss() + state[1].normal())
        return state

    goes_on(start, step, lambda state: list(state[2]), steps=3)
