"""Work that is done leaf by leaf grows no faster than the count of leaves."""

import cProfile
import pstats
import shutil
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog import Scene
from simlog._storage import Disk
from simlog.errors import CorruptSceneError, MissingDataError

JOBS = {
    "add": lambda scene, name: scene.write({f"new_{name}": 1.0}, frame=0),
    "add to two frames": lambda scene, name: [
        scene.write({"tree": {name: 1.0}, "step": 1}, frame=n) for n in (0, 1)
    ],
    "write_static": lambda scene, name: scene.write_static({f"new_{name}": 1.0}),
    "write_static again": lambda scene, name: scene.write_static({f"static_{name}": 1.0}),
    "annotate": lambda scene, name: scene.annotate(name, dims="x", units="m" * 200),
    "write_static and annotate": lambda scene, name: [
        scene.write_static({f"new_{name}": np.ones(3)}),
        scene.annotate(f"new_{name}", dims="x", units="m" * 200),
    ],
    "add and read": lambda scene, name: [
        scene.write({f"new_{name}": 1.0}, frame=0),
        scene.read_array(f"new_{name}", 0),
    ],
    "read_array": lambda scene, name: scene.read_array(name, 0),
    "read_frames": lambda scene, name: scene.read_frames(name, np.s_[:1]),
    "read": lambda scene, name: scene.read([name]),
    "ranges": lambda scene, name: scene.ranges(name, [1]),
}


@pytest.mark.parametrize("job", JOBS)
def test_each_leaf_of_a_wide_state_costs_the_same(tmp_path, job):
    def calls(count):
        names = [f"{job} {n} of {count}" for n in range(count)]  # No cache knows these.
        with Scene.create(tmp_path) as scene:
            for name in names:
                scene.write_static({f"static_{name}": 1.0})
                scene.write({name: np.ones(3)}, frame=0)
            scene.write(dict.fromkeys(names, np.ones(512)))
            with cProfile.Profile() as profile:
                for name in names:
                    JOBS[job](scene, name)
        return pstats.Stats(profile).total_calls

    assert calls(150) < 8 * calls(25)


def test_many_annotations_are_written_once_and_travel_with_the_scene(tmp_path, monkeypatch):
    sizes, replace = [], Disk.replace
    expected = {f"leaf_{n}": {"units": f"m{n}" * 100} for n in range(60)}
    with Scene.open(tmp_path / "run") as scene, monkeypatch.context() as patch:
        scene.write(dict.fromkeys(expected, 1.0))
        scene.write({"leaf_0": 2.0}, frame=1)
        scene.rewind(0)
        patch.setattr(Disk, "replace", lambda *a, **k: sizes.append(len(a[2])) or replace(*a, **k))
        for name, said in expected.items():
            scene.annotate(name, **said)
    assert max(sizes) < 10_000
    Scene.at(scene.path).annotate("leaf_0", pseudo=True)
    expected["leaf_0"]["pseudo"] = True
    copies = [
        simlog.convert(scene.path, tmp_path / "same"),
        simlog.convert(scene.path, tmp_path / "npz", format="npz"),
    ]
    simlog.repair(scene.path, tmp_path / "repaired")
    for path in (scene.path, *copies, tmp_path / "repaired"):
        assert Scene.at(path).annotations == expected
    shutil.rmtree(Path(scene.path, "store/annotations"))
    with pytest.raises(CorruptSceneError, match="annotations/000000 is damaged or missing"):
        Scene.at(scene.path).annotations  # noqa: B018
    assert not simlog.verify(scene.path).ok


@pytest.mark.parametrize("frames", [range(10**10), range(10**30), range(-(10**15), 2)])
def test_a_range_far_beyond_the_frames_is_refused_before_it_takes_memory(tmp_path, record, frames):
    scene = record([{"u": np.ones((8, 8))}] * 2, tmp_path)
    for run in (scene, simlog.SceneBatch([scene])):
        for call in (run.read_frames, run.ranges, run.table):
            with pytest.raises(MissingDataError, match="no frame"):
                call("u", frames)
        with pytest.raises(MissingDataError, match="no frame"), run:
            run.compact(keep=frames)
    for call in (
        lambda: simlog.convert(scene, tmp_path / "copy", frames=frames),
        lambda: simlog.diff(scene, scene, frames=frames),
        lambda: simlog.render(scene, output=tmp_path / "u.png", frames=frames),
    ):
        with pytest.raises(MissingDataError, match="no frame"):
            call()
