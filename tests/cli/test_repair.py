import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from simlog import CorruptSceneError, EventReader, Relative, Scene

pytestmark = pytest.mark.usefixtures("unfolded")

SEGMENT = "store/000001.log"
FIXTURES = Path(__file__).parents[1] / "fixtures"


def state(n):
    return {"n": n, "big": np.arange(600.0) + n / 8}


def contents(path):
    return {one: one.read_bytes() for one in Path(path).rglob("*") if one.is_file()}


def lost(result):
    return [line.strip() for line in result.stdout.partition("Lost:\n")[2].splitlines()]


@pytest.mark.parametrize("format", ["log", "npz", "phiflow1"])
def test_a_sound_scene_is_copied_whole(simlog, assert_same, format):
    with Scene.create("runs", format=format, properties={"nu": 1}) as scene:
        scene.write_static({"mesh": np.arange(6).reshape(3, 2)})
        scene.write(state(0), frame=3, time=0.5)
        scene.write({"more": ["text", None]}, frame=3)
        scene.write(state(1), frame=7)
        scene.annotate("big", units="m")
        scene.summaries("sim").scalar("x", 2.0, 3)
    Path(scene.subpath("notes.txt")).write_text("mine")
    Path(scene.path, "store/unfinished").touch()
    assert "nothing was lost" in simlog("repair", scene).stdout
    copy = Scene.at(f"{scene.path}_repaired")
    for attribute in ("format", "frames", "times", "properties", "annotations"):
        assert getattr(copy, attribute) == getattr(scene, attribute)
    for frame in (3, 7):
        assert_same(copy.read(frame=frame), scene.read(frame=frame))
    assert EventReader(f"{copy.path}/summary/sim").scalars("x")[0].value == 2.0
    assert Path(copy.subpath("notes.txt")).read_text() == "mine"
    assert Path(copy.path, "store/unfinished").exists()


@pytest.mark.parametrize("whole", [False, True])
def test_sound_leaves_are_kept_and_the_original_is_untouched(simlog, record, spoil, whole):
    scene = record(map(state, range(3)), compression="none")
    spoil(f"{scene.path}/{SEGMENT}", state(1)["big"].tobytes())
    before = contents(scene.path)
    result = simlog("repair", scene, "new", *["--whole-frames"] * whole, status=1)
    assert contents(scene.path) == before
    assert lost(result) == ["frame 1" if whole else "frame 1, leaf 'big'"]
    with Scene.at("new") as new:
        assert new.frames_with("big") == [0, 2]
        assert new.read_frames("n").tolist() == ([0, 2] if whole else [0, 1, 2])
        assert new.compression == "none"
        new.write(state(3))
    simlog("verify", "new")


@pytest.mark.parametrize("format", ["log", "npz"])
def test_whatever_is_hit_the_copy_is_sound_and_losses_are_listed(simlog, flip, assert_same, format):
    with Scene.create("runs", format=format) as scene:
        for n in range(3):
            scene.write(state(n), time=n)
        scene.write({"n": 7}, frame=1)
    wanted = {0: state(0), 1: {**state(1), "n": 7}, 2: state(2)}
    rng = np.random.default_rng(1)
    for _ in range(40):
        shutil.copytree(scene.path, "hit")
        if rng.random() < 0.6:
            os.remove("hit/store/index")
        size = os.path.getsize(f"hit/{SEGMENT}")
        for position in rng.choice(size, rng.integers(1, 4), replace=False):
            flip(f"hit/{SEGMENT}", int(position))
        result = simlog("repair", "hit", "new", status=1)
        new = Scene.at("new")
        kept = {frame: new.read(frame=frame) for frame in new.frames}
        for frame, leaves in kept.items():
            for name, value in leaves.items():
                assert_same(value, wanted[frame][name])
        assert sum(map(len, kept.values())) == 6 or lost(result) or "Left out" in result.stdout
        simlog("verify", "new")
        shutil.rmtree("hit")
        shutil.rmtree("new")


def test_lossy_values_are_not_rounded_again(simlog, record):
    noise = np.random.default_rng(0).random((2, 64, 64))
    scene = record(noise, tolerance=Relative(0.01))
    simlog("repair", scene, "new")
    new = Scene.at("new")
    assert (scene.read_frames("unnamed") != noise).any()
    assert new.read_frames("unnamed").tobytes() == scene.read_frames("unnamed").tobytes()
    assert new.tolerance == Relative(0.01)
    assert not simlog("info", "new", "--json").data["leaves"]["unnamed"]["lossy"]


@pytest.mark.parametrize("format", ["log", "npz"])
def test_a_lost_manifest_and_a_broken_description(simlog, record, format):
    scene = record(map(state, range(2)), format=format)
    os.truncate(f"{scene.path}/store/manifest", 5)
    Path(scene.path, "description.json").write_text("{oops")
    settings, properties = lost(simlog("repair", scene, "new", status=1))
    assert "annotations" in settings and "description.damaged.json" in properties
    assert Path("new/description.damaged.json").read_text() == "{oops"
    new = Scene.at("new")
    assert (new.format, new.times, new.properties) == (format, [0, 0.5], {})


def test_a_lost_description(simlog, record):
    scene = record([1], properties={"nu": 1})
    os.remove(f"{scene.path}/description.json")
    assert lost(simlog("repair", scene, "new", status=1)) == ["the properties"]
    assert sorted(os.listdir("new")) == ["description.json", "store"]


def test_a_lost_entry(simlog, record):
    scene = record(map(state, range(3)))
    os.remove(f"{scene.path}/store/index")
    os.truncate(f"{scene.path}/{SEGMENT}", os.path.getsize(f"{scene.path}/{SEGMENT}") - 5)
    assert lost(simlog("repair", scene, "new", status=1)) == ["frame 2"]
    assert Scene.at("new").times == [0, 0.5]


@pytest.mark.parametrize("key", ["mesh", "extra"])
def test_a_lost_structure_costs_only_what_had_it(simlog, spoil, key):
    with Scene.create("runs") as scene:
        scene.write_static({"mesh": 1})
        scene.write({"n": 0})
        scene.write({"extra": 1})
        scene.write({"n": 2})
    os.remove(f"{scene.path}/store/index")
    spoil(f"{scene.path}/{SEGMENT}", key.encode())
    with pytest.raises(CorruptSceneError, match="structure is lost"):
        Scene.at(scene.path).read(frame=1)
    result = simlog("repair", scene, "new", status=1)
    new = Scene.at("new")
    if key == "mesh":
        assert lost(result) == ["the static leaves"]
        assert (new.frames, new.fieldnames) == ([0, 1, 2], ["n", "extra"])
    else:
        assert lost(result) == ["frame 1"]
        assert (new.frames, new.read(frame=2)) == ([0, 2], {"n": 2, "mesh": 1})


@pytest.mark.parametrize("revising", [False, True])
def test_doubtful_frames_are_copied_only_on_request(simlog, scene_with_a_gap, revising):
    path = scene_with_a_gap(revising)
    result = simlog("repair", path, "new", status=1)
    assert "writes whose frames are not known" in lost(result)
    assert ("may have replaced: frame 0" in result.stdout) == revising
    assert Scene.at("new").frames == ([20] if revising else [0, 20])
    simlog("repair", path, "bold", "--doubtful", status=1)
    assert Scene.at("bold").read_frames("unnamed").tolist() == [0, 20]


def test_damaged_events_go_and_rewinds_still_hold(simlog, spoil, run_python):
    with Scene.create("runs") as scene:
        writer = scene.summaries("sim")
        writer.text("note", "doomed" + " " * 300, 0)
        for step in range(4):
            writer.scalar("x", step, step)
        writer.rewind(1)
        writer.scalar("y", 9, 2)
    (file,) = Path(scene.path, "summary/sim").iterdir()
    spoil(file, b"doomed")
    (line,) = lost(simlog("repair", scene, "new", status=1))
    assert file.name in line
    reader = EventReader("new/summary/sim")
    assert [[one.value for one in reader.scalars(tag)] for tag in "xy"] == [[0, 1], [9]]
    code = """
        import sys
        sys.modules["tensorflow"] = None  # It takes seconds to import.
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
        print([v.tag for event in EventFileLoader(sys.argv[1]).Load() for v in event.summary.value])
    """
    assert "'x', 'y']" in run_python(code, f"new/summary/sim/{file.name}")


def test_a_phiflow_scene_with_a_cut_file(simlog):
    shutil.copytree(
        FIXTURES / "phiflow-3.4.0/smoke/sim_000000", "old", copy_function=shutil.copyfile
    )
    os.truncate("old/velocity_000002.npz", 100)
    assert lost(simlog("repair", "old", "new", status=1)) == ["frame 2, leaf 'velocity'"]
    simlog("diff", "old", "new", "--frames", "0,1,3,4")
    assert Scene.at("new").annotations == Scene.at("old").annotations


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(simlog, record, monkeypatch):
    scene, other = record([1]), record([2])
    assert "already exists" in simlog("repair", scene, other, status=2).stderr
    assert "never changed" in simlog("repair", scene, f"{scene.path}/new", status=2).stderr

    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("simlog.tools._repair.copy_side_files", full)
    assert "No space" in simlog("repair", scene, status=2).stderr
    assert sorted(os.listdir("runs")) == ["sim_000000", "sim_000001"]
