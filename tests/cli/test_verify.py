import os
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from simlog import Scene

pytestmark = pytest.mark.usefixtures("unfolded")

SEGMENT = "store/000001.log"


def state(n):
    return {"n": n, "big": np.full(600, n + 1.5)}


def test_all_damage_is_named(simlog, record, flip, spoil):
    frames = [{"a": np.arange(600.0) + 1000 * n, "b": -np.arange(600.0) - n / 8} for n in range(5)]
    scene = record(frames, compression="none")
    for frame, leaf in [(1, "a"), (2, "a"), (4, "b")]:
        spoil(f"{scene.path}/{SEGMENT}", frames[frame][leaf].tobytes())
    flip(f"{scene.path}/store/manifest", 15)
    Path(scene.path, "description.json").write_text('{\n"a": }')
    assert simlog("verify", scene, status=1).stdout.splitlines()[1:] == [
        "  store/manifest, byte 0: a record fails its checksum; the other copy is sound",
        f"  {SEGMENT}, frames 1-2, leaf 'a': a record fails its checksum",
        f"  {SEGMENT}, frame 4, leaf 'b': a record fails its checksum",
        "  description.json: line 2, column 6: Expecting value",
        "  2 of 5 frames are sound. `simlog repair` copies what is sound to a new scene.",
    ]
    found = simlog("verify", scene, "--json", status=1).data["damage"][1:4]
    assert [(one["frame"], *one["leaves"]) for one in found] == [(1, "a"), (2, "a"), (4, "b")]


def test_a_torn_tail_is_no_damage_but_a_cut_after_closing_is(simlog):
    with Scene.create("runs") as scene:
        scene.write(state(0))
        scene.flush()
        synced = os.path.getsize(f"{scene.path}/{SEGMENT}")
        scene.write(state(1))
        scene.summaries("sim").scalar("x", 1.0, 0)
        simlog("verify", scene)
        shutil.copytree(scene.path, "killed")
    (events,) = Path("killed/summary/sim").iterdir()
    os.truncate(events, events.stat().st_size - 3)
    for cut in range(os.path.getsize(f"killed/{SEGMENT}") - 1, synced, -7):
        for path in ("killed", scene.path):
            os.truncate(f"{path}/{SEGMENT}", cut)
        assert "no damage in 1 frame" in simlog("verify", "killed").stdout
        assert "cut short" in simlog("verify", scene, status=1).stdout
    with Scene.at("killed") as resumed:
        resumed.write(state(1))
    assert "no damage in 2 frames" in simlog("verify", "killed").stdout


@pytest.mark.parametrize(
    "name", ["store/manifest", "store/mark", SEGMENT, "n_000001.npz", "description.json"]
)
def test_a_missing_file_is_named(simlog, record, name):
    scene = record(map(state, range(3)), format="npz" if name.endswith("npz") else "log")
    os.remove(f"{scene.path}/{name}")
    found = simlog("verify", scene, "--json", status=1).data["damage"]
    assert {one["file"] for one in found} == {name}
    assert all("missing" in one["reason"] for one in found)


@pytest.mark.parametrize("revising", [False, True])
def test_writes_that_nothing_names(simlog, scene_with_a_gap, revising):
    data = simlog("verify", scene_with_a_gap(revising), "--json", status=1).data
    assert data["doubtful_frames"] == ([0] if revising else [])
    assert "nothing says which frames" in data["damage"][0]["reason"]


def test_a_directory_goes_on_after_a_damaged_scene_and_nothing_changes(simlog, record, flip):
    scenes = [record([state(0)]) for _ in range(3)]
    flip(f"{scenes[0].path}/{SEGMENT}", 0)
    os.mkdir("runs/sim_000009")
    before = {one: one.stat().st_mtime_ns for one in Path("runs").rglob("*")}
    result = simlog("verify", "runs", status=1)
    assert result.stdout.endswith("2 of 3 scenes passed.\n")
    assert "sim_000009 is not a scene" in result.stderr
    assert before == {one: one.stat().st_mtime_ns for one in Path("runs").rglob("*")}


def test_finite_finds_the_first_frame_and_leaf(simlog, record):
    frames = [{"u": np.ones((3, 4)), "v": np.ones(2), "name": "nan", "n": 1} for _ in range(80)]
    frames[70]["v"][1] = -np.inf
    for frame in frames[71:]:
        frame["u"][1, 2:] = np.nan
    scene = record(frames)
    simlog("verify", scene)
    assert simlog("verify", scene, "--finite", status=1).stdout.splitlines()[1:] == [
        "  first not finite at frame 70, leaf 'v': 1 infinite value, the first at [1]",
        "  then at frame 71, leaf 'u': 2 NaN values, the first at [1, 2]",
    ]
    assert "all finite" in simlog("verify", record(frames[:70]), "--finite").stdout


@pytest.mark.parametrize(
    "value",
    [
        float("nan"),
        complex(1, float("inf")),
        np.float16("inf"),
        np.array([1, np.nan], ml_dtypes.bfloat16),
        np.array([(1, np.nan)], [("id", "i4"), ("mass", "f8")]),
    ],
)
def test_finite_knows_every_kind_of_number(simlog, value):
    with Scene.create("runs") as scene:
        scene.write_static({"bad": value, "fine": np.ones(2, ml_dtypes.int4)})
    (found,) = simlog("verify", scene, "--finite", "--json", status=1).data["not_finite"]
    assert (found["leaf"], found["static"]) == ("bad", True)
