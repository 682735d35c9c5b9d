"""Going back to how a scene stood at a checkpoint."""

import copy
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import simlog
from benchmarks.thread_ranks import on_threads
from simlog import Scene
from simlog._format.journal import _scan
from simlog._storage import Disk
from simlog.errors import MissingDataError

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.fixture(params=["log", "npz"])
def format(request):
    return request.param


def shown(path):
    scene = Scene.at(path)
    return [
        (n, time, scene.read(frame=n)) for n, time in zip(scene.frames, scene.times, strict=True)
    ]


def revise(scene):
    scene.write({"a": {"x": -1}, "new": 1}, frame=0, time=9.0)
    scene.write({"a": {"x": -2, "y": -2}}, frame=4)
    scene.write({"a": -3}, frame=4)
    scene.write({"gap": 1}, frame=3)
    scene.write_static({"late": 1})
    scene.write({"a": 6})


@pytest.fixture
def revised(tmp_path, format):
    """A scene that was written to all over after its checkpoint, and what it showed then."""
    with Scene.open(tmp_path / "run", format=format) as scene:
        scene.write_static({"wall": 1})
        for n in (0, 2, 4):
            scene.write({"a": {"x": n, "y": n}}, frame=n, time=n / 2)
        scene.write({"a": {"y": 7}}, frame=2)
        scene.checkpoint({"step": 4})
        before = shown(scene.path)
        revise(scene)
    return Path(scene.path), before


def go_back(scene):
    """At once, which `resume` does for an ended job only if the checkpoint is named."""
    return scene.resume({"step": 0}, checkpoint=scene.checkpoints[-1])["step"]


def resume(path):
    with Scene.at(path) as scene:
        return go_back(scene)


@pytest.mark.parametrize("loses", [None, "index"])
def test_resume_withdraws_every_later_write_and_shows_what_it_replaced(revised, loses):
    path, before = revised
    reader = Scene.at(path)
    for _ in range(2):
        if loses:
            (path / "store" / loses).unlink()
        assert resume(path) == 4
        assert shown(path) == before and simlog.verify(path).ok
        reader.refresh()
        assert [reader.read(frame=n) for n in reader.frames] == [one[2] for one in before]
        with Scene.at(path) as scene:
            go_back(scene)
            revise(scene)


def test_static_leaves_that_a_script_gives_before_it_resumes_stay(revised):
    path, before = revised
    for _ in range(2):
        with Scene.at(path) as scene:
            scene.write_static({"wall": 1, "added": 2})
            go_back(scene)
        assert shown(path) == [(n, time, {**state, "added": 2}) for n, time, state in before]


def test_phiflow_finds_the_files_of_the_checkpoints_time(tmp_path):
    with Scene.open(tmp_path, format="npz") as scene:
        scene.write({"u": np.ones(3)})
        scene.checkpoint({"step": 0})
        scene.write({"u": np.zeros(3), "v": np.zeros(3)}, frame=0)
        go_back(scene)
    assert [file.name for file in tmp_path.glob("*.npz")] == ["u_000000.npz"]
    assert np.load(tmp_path / "u_000000.npz")["arr_0"].tolist() == [1, 1, 1]


def test_another_programs_frames_come_back_too(tmp_path):
    path = shutil.copytree(FIXTURES / "phiflow-1.5.1/smoke/sim_000000", tmp_path / "sim_000000")
    files = {file.name: file.read_bytes() for file in path.glob("*.npz")}
    with Scene.at(path) as scene:
        scene.checkpoint({"step": 0})
        scene.write({scene.fieldnames[0]: 1.0}, frame=scene.frames[0])
        go_back(scene)
    assert {file.name: file.read_bytes() for file in path.glob("*.npz")} == files
    assert simlog.verify(path).ok


def test_compacting_keeps_what_a_checkpoint_needs_and_frees_it_afterwards(revised):
    path, before = revised
    now = shown(path)
    for _ in range(2):
        with Scene.at(path) as scene:
            scene.compact()
        assert shown(path) == now
    copied = shutil.copytree(path, path.with_name("copy"))
    assert resume(copied) == 4 and shown(copied) == before
    size = sum(file.stat().st_size for file in path.glob("store/*.log"))
    with Scene.at(path) as scene:
        scene.checkpoint({"step": 5}, keep=1)
        scene.compact()
    assert sum(file.stat().st_size for file in path.glob("store/*.log")) < size
    assert shown(path) == now and not list(path.glob("store/replaced/*"))


def test_a_conversion_goes_back_as_the_original_would_or_refuses(revised, format):
    path, before = revised
    now = shown(path)
    if format == "log":
        same = simlog.convert(path, path.with_name("same"))
        assert resume(same) == 4 and shown(same) == before
    recoded = simlog.convert(path, path.with_name("recoded"), compression="small")
    with pytest.raises(MissingDataError, match=r"Nothing was withdrawn.*rewind\(4\)"):
        resume(recoded)
    assert shown(recoded) == now
    with Scene.at(recoded) as scene:
        scene.rewind(4)
        scene.checkpoint(scene.checkpoints[-1].read({"step": 0}))
    assert resume(recoded) == 4 and shown(recoded) == now[:-1]


@pytest.mark.parametrize("options", [{}, {"compression": "small"}])
def test_writes_to_a_conversion_are_withdrawn(revised, options):
    path, before = revised
    resume(path)
    converted = simlog.convert(path, path.with_name("converted"), **options)
    with Scene.at(converted) as scene:
        go_back(scene)
        revise(scene)
    assert resume(converted) == 4 and shown(converted) == before


@pytest.mark.parametrize("name", ["compacted", "compacted-1", "npz"])
def test_a_released_scene_goes_back_too(tmp_path, name):
    path = shutil.copytree(FIXTURES / "format-2-restarts" / name, tmp_path / name)
    with Scene.at(path) as scene:
        state = scene.resume(scene.checkpoints[-1].read())
        scene.write({"step": -1, "new": 1}, frame=2)
        scene.resume(state)
    assert Scene.at(path).read_array("step", 2) == 2 and "new" not in Scene.at(path).fieldnames


def test_a_lost_file_is_a_refusal_that_withdraws_nothing(tmp_path):
    with Scene.open(tmp_path, format="npz") as scene:
        scene.write({"u": 1})
        scene.checkpoint({"step": 0})
        scene.write({"u": 2}, frame=0)
        scene.write({"u": 3})
    shutil.rmtree(tmp_path / "store/replaced")
    with pytest.raises(MissingDataError, match=r"u_000000\.npz has been deleted"):
        resume(tmp_path)
    assert Scene.at(tmp_path).read_frames("u").tolist() == [2, 3]


@pytest.mark.parametrize("call", ["resume", "compact"])
def test_a_kill_at_any_file_call_leaves_the_scene_before_or_after(revised, call, monkeypatch):
    path, before = revised
    now, copies = shown(path), []

    def copying(act):
        def copy_first(*arguments, **keywords):
            copies.append(shutil.copytree(path, path.with_name(f"killed_{len(copies)}")))
            return act(*arguments, **keywords)

        return copy_first

    with monkeypatch.context() as patch:
        for name in ("rename", "delete", "write_ahead"):
            patch.setattr(Disk, name, copying(getattr(Disk, name)))
        with Scene.at(path) as scene:
            go_back(scene) if call == "resume" else scene.compact()
    assert len(copies) > 2
    for killed in copies:
        assert shown(killed) in (now, before)
        assert resume(killed) == 4 and shown(killed) == before


def test_going_back_reads_none_of_the_log(revised, monkeypatch):
    path, before = revised
    with monkeypatch.context() as patch:
        patch.delattr(_scan._Scanner, "run")
        resume(path)
    assert shown(path) == before


def test_ranks_go_back_together(tmp_path):
    def job(comm):
        def state(value):
            return {"u": simlog.Shard(np.full(1000, value))}

        with Scene.open(tmp_path, comm=comm) as scene:
            scene.write(state(1.0))
            scene.checkpoint({"step": 0})
            scene.write(state(2.0), frame=0)
            scene.compact()
            assert scene.read_array("u", 0).tolist() == [2.0] * 2000
            go_back(scene)
            assert scene.read_array("u", 0).tolist() == [1.0] * 2000

    on_threads(2, job)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.usefixtures("unfolded")
def test_any_history_ends_as_a_model_of_it_does(tmp_path, format, seed):
    chance, frames, saved, is_job = random.Random(seed), {}, [], False
    scene = Scene.open(tmp_path, format=format)
    for step in range(70):
        action = chance.choice(
            ["write"] * 6 + ["checkpoint", "resume", "compact", "reopen", "lose"]
        )
        if action == "write":
            frame, key = chance.randrange(2 + step // 20), chance.choice("abcdefghijklmn")
            scene.write({"tree": {key: step}}, frame=frame)
            frames.setdefault(frame, {})[key] = step
            for then in () if is_job else saved:  # An addition stays in the frames that do.
                if frame <= max(then, default=-1):
                    then.setdefault(frame, {})[key] = step
        elif action == "checkpoint":
            scene.checkpoint({"step": step}, keep=None)
            saved.append(copy.deepcopy(frames))
            is_job = True
        elif action == "resume" and saved:
            if not is_job:
                scene.rewind(max(saved[-1], default=-1))
            scene.resume({"step": 0}, checkpoint=scene.checkpoints[-1])
            frames, is_job = copy.deepcopy(saved[-1]), True
        elif action == "compact":
            scene.compact()
        elif action == "lose" and len(saved) > 1:
            shutil.rmtree(max(tmp_path.glob("store/checkpoints/0*")))
            saved.pop()
        else:
            scene.close()
            scene, is_job = Scene.at(tmp_path), False
        assert {n: scene.read(frame=n)["tree"] for n in scene.frames} == frames
    scene.close()
    (tmp_path / "store/index").unlink()
    assert {n: state["tree"] for n, _, state in shown(tmp_path)} == frames
