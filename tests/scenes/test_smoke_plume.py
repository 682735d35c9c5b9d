import dataclasses
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from simlog import EventReader, Scene

SCRIPT = Path(__file__).parents[2] / "scenes" / "smoke_plume.py"
plume = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
ARRAYS = ("density", "velocity_x", "velocity_y", "tracers")


def demo(*arguments, cwd):
    command = [sys.executable, str(SCRIPT), *arguments]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return done.stdout


@pytest.fixture(scope="module")
def states():
    history = [plume.still_air(32)]
    for _ in range(400):
        history.append(plume.step(history[-1]))
    return history


def test_the_box_holds_all_the_smoke_that_the_source_gave(states):
    # The integral of exp(-(r / R)^4) over the plane is R^2 pi^1.5 / 2.
    per_step = plume.DT * plume.SOURCE_RATE * plume.SOURCE_RADIUS**2 * np.pi**1.5 / 2
    masses = np.array([state.density.sum(dtype=float) * state.dx**2 for state in states])
    assert masses[1] == pytest.approx(per_step, rel=0.01)
    np.testing.assert_allclose(masses, masses[1] * np.arange(len(states)), rtol=1e-5)
    assert min(state.density.min() for state in states) >= 0


def test_the_velocity_is_divergence_free_and_does_not_cross_the_walls(states):
    for state in states[1:]:
        u, v = state.velocity_x, state.velocity_y
        divergence = np.diff(u, axis=1) + np.diff(v, axis=0)
        assert np.abs(divergence).max() < 1e-5 * np.abs(v).max()
        assert not u[:, [0, -1]].any() and not v[[0, -1]].any()


def test_smoke_and_tracers_rise(states):
    def height(state):
        rows = state.density.sum(axis=1)
        return np.average(np.arange(len(rows)) + 0.5, weights=rows) * state.dx

    heights = [height(state) for state in states[50::50]]
    assert (np.diff(heights) > 0).all() and heights[-1] > 2.5 * plume.SOURCE_Y
    tracers = states[-1].tracers
    assert len(tracers) == 400 * plume.TRACERS_PER_STEP
    assert tracers[:, 1].mean() == pytest.approx(heights[-1], rel=0.25)


def test_advection_carries_a_blob_with_the_wind_and_keeps_its_mass_without_help():
    air = plume.still_air(64)
    wind = dataclasses.replace(
        air, velocity_x=air.velocity_x + 0.5, velocity_y=air.velocity_y + 0.8
    )
    x, y = plume.positions(air.density, plume.CENTRE, air.dx)

    def blob(time):
        return np.exp(-((x - 0.35 - 0.5 * time) ** 2 + (y - 0.4 - 0.8 * time) ** 2) / 0.1**2)

    density = blob(0)
    for _ in range(40):
        density = plume.advect(density, plume.CENTRE, wind)
    # Plain semi-Lagrangian steps would smear the peak by 0.3.
    assert np.abs(density - blob(40 * plume.DT)).max() < 0.1
    assert density.sum() == pytest.approx(blob(0).sum(), rel=0.005)


def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(tmp_path, capsys):
    said = demo("--size=24", "--frames=4", cwd=tmp_path)
    path = tmp_path / "runs/smoke/sim_000000"
    assert "Read frame 4 back" in said and said.strip().endswith("runs/smoke/sim_000000")
    plume.main([str(path), "--frames=10"])
    assert "Read frame 10 back" in capsys.readouterr().out and len(Scene.at(path).history) == 2

    state = plume.still_air(24)
    with Scene.at(path) as scene:
        assert list(scene.frames) == list(range(11))
        for frame in scene.frames:
            stored = scene.read(frame=frame)
            for name in ARRAYS:
                np.testing.assert_array_equal(stored[name], getattr(state, name), strict=True)
            assert stored["rng"].bit_generator.state == state.rng.bit_generator.state
            for _ in range(plume.STEPS_PER_FRAME):
                state = plume.step(state)
    reader = EventReader(path / "summary/sim")
    assert [point.step for point in reader.scalars("totals/mass")] == list(range(0, 51, 5))
    assert [entry.step for entry in reader.images("flow/density")] == [0, 25, 50]


def test_the_demo_ends_with_a_picture_and_the_viewers_command(tmp_path):
    said = demo("--size=24", "--frames=4", "--render", cwd=tmp_path)
    assert "sim_000000/plume.png" in said.splitlines()[-2]
    assert said.endswith(" -m simlog view runs/smoke/sim_000000\n")
    assert (tmp_path / "runs/smoke/sim_000000/plume.png").read_bytes().startswith(b"\x89PNG")


def test_a_path_that_is_no_scene_gets_a_one_line_error(tmp_path):
    with pytest.raises(subprocess.CalledProcessError) as caught:
        demo("nowhere", cwd=tmp_path)
    assert "nowhere" in caught.value.stderr and caught.value.stderr.count("\n") == 1
