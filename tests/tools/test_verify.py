import os
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog import Scene, records
from simlog.errors import FormatVersionError, SceneNotFoundError
from simlog.proto.scene_pb2 import Manifest

pytestmark = pytest.mark.usefixtures("unfolded")

SEGMENT = "store/000001.log"


def state(n):
    return {"n": n, "big": np.full(600, n + 1.5)}


@pytest.mark.parametrize("indexed", [True, False])
def test_a_flipped_bit_in_any_byte_is_found_in_its_file(flip, indexed):
    with Scene.create("runs") as scene:
        scene.write(state(0))
        scene.write(state(1))
        scene.write({"n": 5}, frame=0)  # The older value of n stays in the file.
    with scene:
        scene.rewind(0)
        scene.write({})
        scene.summaries("sim").scalar("x", 1.0, 0)
    if not indexed:
        os.remove(f"{scene.path}/store/index")
    assert not simlog.verify(scene).damage
    pattern = "*" if indexed else "*.log"
    files = [one for one in Path(scene.path).rglob(pattern) if one.is_file()]
    assert len(files) >= (7 if indexed else 2)
    for file in files:
        name = str(file.relative_to(scene.path))
        size = 0 if name == "description.json" else file.stat().st_size  # It has no checksum.
        for position in range(0, size, 1 if indexed else 3):
            flip(file, position)
            assert {one.file for one in simlog.verify(scene).damage} == {name}, position
            flip(file, position)


def test_a_flipped_bit_in_an_npz_scene_is_found(record, flip):
    scene = record([{"a": np.arange(3)}], format="npz")
    for name in ("a_000000.npz", SEGMENT):
        file = Path(scene.path, name)
        for position in range(0, file.stat().st_size, 3):
            flip(file, position)
            assert {one.file for one in simlog.verify(scene).damage} == {name}, position
            flip(file, position)


def test_damage_is_given_by_frame_and_leaf_and_repair_leaves_it_out(record, spoil):
    scene = record(map(state, range(3)), compression="none")
    spoil(f"{scene.path}/{SEGMENT}", np.full(600, 2.5).tobytes())
    found = simlog.verify(scene)
    (damage,) = found.damage
    assert (found.ok, found.frames) == (False, 3)
    assert (damage.file, damage.frame, damage.leaves) == (SEGMENT, 1, ("big",))

    done = simlog.repair(scene, Path("new"))
    assert (done.path, done.frames, done.ok) == (os.path.abspath("new"), 3, False)
    assert (done.damage, done.lost) == (found.damage, ["frame 1, leaf 'big'"])
    assert Scene.at(done.path).frames_with("big") == [0, 2] and simlog.verify(done.path).ok
    assert Scene.at(simlog.repair(scene, whole_frames=True, format="npz").path).frames == [0, 2]


def test_values_that_are_not_finite_count_only_on_request(record):
    scene = record([{"u": np.ones(3)}, {"u": np.array([1, np.nan, np.inf])}])
    assert simlog.verify(scene).ok and simlog.verify(scene, finite=None).ok
    found = simlog.verify(scene, finite=True)
    (one,) = found.not_finite
    assert not found.ok and not found.damage
    assert (one.frame, one.leaf, one.nan, one.infinite, one.position) == (1, "u", 1, 1, (1,))


def test_a_directory_has_a_result_for_each_scene_and_warns_of_other_folders(record):
    scenes = [record([1]), record([2])]
    os.remove(f"{scenes[1].path}/store/mark")
    os.mkdir("runs/sim_000009")
    with pytest.warns(UserWarning, match="sim_000009 is not a scene") as caught:
        found = simlog.verify("runs")
    assert caught[0].filename == __file__
    assert [(one.path, one.ok) for one in found.scenes] == [
        (scenes[0].path, True),
        (scenes[1].path, False),
    ]
    assert not found.ok
    with pytest.raises(SceneNotFoundError):
        simlog.verify("absent")


def test_a_scene_that_cannot_be_opened_hides_no_other(record):
    newer, sound = record([1]), record([2])
    manifest = records.frame(Manifest(version=99, format="log").SerializeToString())
    Path(newer.path, "store/manifest").write_bytes(2 * manifest)
    for found in (simlog.verify("runs"), simlog.info("runs")):
        assert [(one.path, one.ok) for one in found.scenes] == [
            (newer.path, False),
            (sound.path, True),
        ]
    assert isinstance(simlog.verify("runs").scenes[0].error, FormatVersionError)
