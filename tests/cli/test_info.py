import os
from pathlib import Path

import numpy as np
import pytest

from simlog import Relative, Scene

FIXTURES = Path(__file__).parents[1] / "fixtures"


def words(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("format", ["log", "npz"])
def test_a_scene_is_shown_as_a_tree(simlog, format):
    with Scene.create("runs", format=format, properties={"nu": 0.01, "tags": ["a"]}) as scene:
        scene.write_static({"mesh": np.zeros((5, 2))})
        for n in range(3):
            state = {"flow": {"u": np.ones((4, 6), "f4")}, "p": np.ones((n, 2)), "step": n}
            if n == 2:
                state["flow"]["late.comer"] = "text"
            scene.write(state, frame=10 * n, time=n / 4)
        scene.annotate("flow.u", dims="y x", units="m/s")
        scene.summaries("eval/a").scalar("x", 1, 0)
    result = simlog("info", scene)
    assert "frames 3, from 0 to 20, time 0 to 0.5" in words(result)
    assert {"summaries eval/a", "nu 0.01", 'tags ["a"]', "tolerance none"} <= set(words(result))
    table = result.stdout.split("\n\n")[1].splitlines()[1:]
    assert [line[:12].rstrip() for line in table[:4]] == ["flow", "  u", "  late.comer", "p"]
    for part in ["u (y=4, x=6) float32 3", "B m/s", "p (0..2, 2) float64 3", "step () int 3"]:
        assert part in " ".join(words(result))
    assert "mesh (5, 2) float64 static" in " ".join(words(result))

    data = simlog("info", scene, "--json").data
    files = [one for one in Path(scene.path).rglob("*") if one.is_file()]
    assert data["bytes"] == sum(one.stat().st_size for one in files)
    assert (data["frames"], data["last_frame"], data["last_time"]) == (3, 20, 0.5)
    assert data["leaves"]["p"]["shape"] == [None, 2] and data["leaves"]["p"]["max_shape"] == [2, 2]
    assert data["leaves"]["flow.u"]["decoded_bytes"] == 3 * 24 * 4
    assert data["leaves"]["flow.late.comer"]["frames"] == 1
    stored = sum(one.stat().st_size for one in files if one.name.startswith("flow_u_"))
    assert data["leaves"]["flow.u"]["stored_bytes"] == (stored if format == "npz" else 3 * 24 * 4)


def test_tolerance_and_lossy_leaves(simlog):
    noise = np.random.default_rng(0).random((64, 64))
    with Scene.create("runs", tolerance={"a": 0.01, "b": Relative(0.001)}) as scene:
        for n in range(3):
            scene.write({"a": noise, "b": noise, "c": noise}, exact=n == 2)
    lines = words(simlog("info", scene))
    assert "tolerance a: 0.01, b: 0.001 of the range" in lines
    assert [line[0] for line in lines if line.endswith("lossy in 2 of 3 frames")] == ["a", "b"]
    data = simlog("info", scene, "--json").data
    assert data["tolerance"] == {"leaves": {"a": {"absolute": 0.01}, "b": {"relative": 0.001}}}
    assert [leaf["lossy"] for leaf in data["leaves"].values()] == [True, True, False]


@pytest.mark.parametrize(("later", "shown"), [(1e-6, "1e-06"), (None, "none")])
def test_the_tolerance_of_earlier_frames_is_shown_too(simlog, later, shown):
    for tolerance in (0.1, later):
        with Scene.open("runs/a", tolerance=tolerance) as scene:
            scene.write({"u": np.random.default_rng(0).random(2000)})
    assert f"tolerance {shown}; for earlier frames 0.1" in words(simlog("info", scene))
    assert simlog("info", scene, "--json").data["earlier_tolerances"] == [{"absolute": 0.1}]
    assert "lossy" in simlog("info", "runs").stdout


def test_a_sample_is_marked_and_still_finds_a_rare_leaf(simlog, record):
    scene = record([{"a": np.ones(100), **({"rare": 1.0} if n == 7 else {})} for n in range(4000)])
    leaves = simlog("info", scene, "--json").data["leaves"]
    assert (leaves["a"]["estimated"], leaves["a"]["stored_bytes"]) == (True, 4000 * 800)
    assert (leaves["rare"]["estimated"], leaves["rare"]["dtype"]) == (False, "float")
    assert "~" in simlog("info", scene).stdout
    assert "~" not in simlog("info", scene, "--all-frames").stdout


def test_a_directory_is_a_table_of_what_tells_its_scenes_apart(simlog, record):
    for n in range(3):
        record(range(n), properties={"dt": 0.1, "seed": 70 + n, "limit": float("inf")})
    lines = words(simlog("info", "runs"))
    assert "3 scenes, 3 frames" in lines[0] and "dt 0.1" in lines
    assert lines[2] == "scene frames leaves size format seed"
    assert lines[5].startswith("sim_000002 2 1 ") and lines[5].endswith("log 72")
    scenes = simlog("info", "runs", "--json").data["scenes"]
    assert [one["frames"] for one in scenes] == [0, 1, 2]
    assert scenes[0]["properties"]["limit"] == "inf"


@pytest.mark.usefixtures("unfolded")
def test_damage_is_status_one_and_hides_nothing_else(simlog, record, scene_with_a_gap):
    gap = scene_with_a_gap(revising=False)
    scene = record([{"density": np.ones(3)}])
    Path(scene.path, "description.json").write_text("{\n,}")
    os.remove(f"{scene.path}/store/manifest")
    result = simlog("info", scene, status=1)
    assert "density" in result.stdout and "line 2" in result.stderr
    assert "frames unknown" in words(simlog("info", gap, status=1))
    assert len(simlog("info", "runs", status=1).stderr.splitlines()) == 2


def test_an_empty_scene(simlog, record):
    assert "frames 0" in words(simlog("info", record([])))


@pytest.mark.parametrize("version", ["1.5.1", "2.5.4", "3.4.0"])
def test_phiflow_scenes(simlog, version):
    path = FIXTURES / f"phiflow-{version}/smoke/sim_000000"
    with np.load(path / "velocity_000000.npz") as file:
        stored = file["data" if "data" in file else "arr_0"]
    leaf = simlog("info", path, "--json").data["leaves"]["velocity"]
    assert (leaf["shape"], leaf["dtype"]) == (list(stored.shape), stored.dtype.name)
    simlog("verify", path.parent, "--finite")
