import contextlib
import pickle
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog import Scene
from simlog.errors import SceneNotFoundError

USES = {
    "read": lambda scene: scene.read(frame=1),
    "region": lambda scene: scene.read_array("u", 1, region=3),
    "frames": lambda scene: scene.read_frames("u"),
    "ranges": lambda scene: scene.ranges("u"),
    "properties": lambda scene: scene.properties,
    "refresh": lambda scene: scene.refresh(),
    "checkpoints": lambda scene: scene.checkpoints,
    "pickle": lambda scene: pickle.loads(pickle.dumps(scene)).read(),
    "verify": simlog.verify,
    "write": lambda scene: (scene.write({"u": np.zeros(600)}), scene.flush()),
    "rewind": lambda scene: scene.rewind(0),
    "compact": lambda scene: scene.compact(keep=[0]),
    "checkpoint": lambda scene: scene.checkpoint(1, keep=1),
    "resume": lambda scene: scene.resume(1),
    "annotate": lambda scene: scene.annotate("u", units="K"),
    "put_properties": lambda scene: scene.put_properties(a=1),
    "summaries": lambda scene: scene.summaries("new"),
    "subpath": lambda scene: scene.subpath("plots", create=True),
    "remove": lambda scene: scene.remove(),
}


def fill(scene, base):
    for frame in range(20):
        scene.write({"u": np.full(600, base + frame, float)})
    scene.checkpoint(base)
    return scene


def files(path):
    return {file: file.is_file() and file.read_bytes() for file in Path(path).rglob("*")}


@pytest.mark.parametrize("how", ["opened", "listed", "in a dataset", "writing"])
@pytest.mark.parametrize("is_taken", [True, False])
def test_an_old_handle_neither_reads_nor_changes_what_is_at_its_path(
    create, how, is_taken, tmp_path
):
    scene = fill(create(), 0)
    if how != "writing":
        scene.close()
    handles = {
        "opened": lambda: Scene.at(scene.path),
        "listed": lambda: Scene.list(tmp_path / "runs")[0],
        "in a dataset": lambda: simlog.Dataset.open(scene.path)[0],
        "writing": lambda: scene,
    }
    old = {name: handles[how]() for name in USES}
    shutil.move(scene.path, tmp_path / "moved")
    if is_taken:
        fill(create(), 1000).close()
    before = files(tmp_path / "runs")
    for name, use in USES.items():
        with pytest.raises(SceneNotFoundError):
            use(old[name])
            pytest.fail(name)
    with contextlib.suppress(SceneNotFoundError):
        scene.close()
    assert files(tmp_path / "runs") == before
    assert Scene.at(tmp_path / "moved").read_frames("u")[:, 0].tolist() == list(range(20))


@pytest.mark.parametrize("sessions", [1, 2, 3])
@pytest.mark.parametrize("goes_on", [False, True])
def test_a_backup_that_has_taken_the_path_is_another_scene(tmp_path, format, sessions, goes_on):
    scene = Scene.open(tmp_path / "run", format=format)
    scene.write({"u": np.zeros(600)})
    scene.flush()
    shutil.copytree(scene.path, tmp_path / "backup")
    for _ in range(sessions):
        scene.write({"u": np.ones(600)})
        scene.close()
    shutil.rmtree(scene.path)
    shutil.move(tmp_path / "backup", scene.path)
    if goes_on:
        fill(Scene.at(scene.path), 1000).close()
    before = files(tmp_path)
    for name in ("write", "read", "refresh"):
        with pytest.raises(SceneNotFoundError, match="earlier copy"):
            USES[name](scene)
    assert files(tmp_path) == before


def test_a_steady_writer_soon_learns_that_its_scene_is_gone(tmp_path):
    scene = Scene.create(tmp_path)
    for _ in range(20):
        scene.write({"u": 1.0})
    shutil.rmtree(scene.path)
    time.sleep(0.002)
    with pytest.raises(SceneNotFoundError):
        scene.write({"u": 1.0})


def test_a_removed_scenes_handle_does_not_open_its_successor(create):
    (scene := create()).remove()
    fill(create(), 0).close()
    with pytest.raises(SceneNotFoundError):
        scene.read()


def test_a_trace_is_not_saved_where_its_scene_was(tmp_path):
    scene = Scene.create(tmp_path)
    with pytest.raises(SceneNotFoundError), simlog.Session(scene).profiler():
        shutil.rmtree(scene.path)
    assert list(tmp_path.iterdir()) == []


def test_an_old_summary_writer_leaves_the_new_run_alone(tmp_path):
    writer = Scene.create(tmp_path).summaries("sim")
    writer.scalar("a", 1, 5)
    packed = pickle.dumps(writer)
    shutil.rmtree(tmp_path)
    with Scene.create(tmp_path) as new:
        new.summaries("sim").scalar("a", 2, 5)
    before = files(tmp_path)
    for use in (lambda: writer.rewind(0), writer.flush, lambda: pickle.loads(packed)):
        with pytest.raises(SceneNotFoundError):
            use()
    assert files(tmp_path) == before
