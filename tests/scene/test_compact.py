import os
import random
import threading
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog import CorruptSceneError, MissingDataError, Scene
from simlog.errors import SceneLockedError, StorageError

X = np.linspace(0, 1, 64)


def room(scene):
    return sum(file.stat().st_size for file in Path(scene.path).rglob("*") if file.is_file())


def noise(seed):
    return np.random.default_rng(seed).random(3000)


def contents(scene):
    return {"frames": {n: scene.read(frame=n) for n in scene.frames}, "times": scene.times}


def wave(step):
    return {"u": np.sin(9 * X[:, None] * X + step / 20) + noise(0)[:64] / 50, "step": step}


def test_the_room_of_rewound_and_replaced_frames_is_freed(scene, assert_same):
    scene.write_static({"x": noise(99)})
    for frame in range(10):
        scene.write({"u": noise(frame)}, time=frame)
    for again in range(5):
        scene.write({"u": noise(20 + again)}, frame=1)
    scene.rewind(2)
    before = contents(scene)
    scene.compact()
    assert room(scene) < 4.2 * noise(0).nbytes
    scene.write({"u": 1})
    assert scene.frames == [0, 1, 2, 3]
    scene.rewind(2)
    assert_same(contents(scene), before)
    assert_same(contents(Scene.at(scene.path)), before)
    assert simlog.verify(scene).ok


@pytest.mark.parametrize(("keep", "left"), [(np.s_[::4], [0, 4, 8]), ([-1, 2], [2, 9])])
def test_frames_that_are_not_kept_go(scene, keep, left):
    scene.write_frames({"u": np.stack([noise(frame) for frame in range(10)])})
    scene.compact(keep=keep)
    assert scene.frames == Scene.at(scene.path).frames == left
    assert all(np.array_equal(scene.read_array("u", frame), noise(frame)) for frame in left)
    assert room(scene) < (len(left) + 0.3) * noise(0).nbytes


def test_keeping_an_absent_frame_changes_nothing(scene):
    scene.write_frames(np.arange(3))
    with pytest.raises(MissingDataError, match="no frame 7"):
        scene.compact(keep=[0, 7])
    assert scene.frames == [0, 1, 2]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.usefixtures("unfolded")
def test_no_value_changes_whatever_the_history(tmp_path, seed, assert_same, without_core):
    rng = random.Random(seed)
    options = [{}, {"tolerance": 1e-3}, {"tolerance": 1e-3, "keyframes": 5}, {"keyframes": 3}]
    scene = Scene.create(tmp_path, **options[seed % 4])
    for step in range(80):
        frames, luck = scene.frames or [0], rng.random()
        if luck < 0.7:
            scene.write(wave(step), time=step)
        elif luck < 0.8:
            state = rng.choice([wave(step), {"u": noise(step)}, {"v": str(step)}])
            scene.write(state, frame=rng.choice(frames), exact=rng.random() < 0.3)
        elif luck < 0.85:
            scene.rewind(frames[-1] - rng.randrange(min(3, frames[-1] + 1)))
        elif luck < 0.9:
            scene.close()
        else:
            scene.close()
            before, size = contents(scene), room(scene)
            keep = [frame for frame in scene.frames if rng.random() < 0.8] or scene.frames
            scene.compact(keep=keep)
            assert_same(contents(scene)["frames"], {n: before["frames"][n] for n in keep})
            times = dict(zip(before["frames"], before["times"], strict=True))
            assert scene.times == [times[frame] for frame in keep] and room(scene) < size + 200
    before = contents(scene)
    scene.close()
    assert simlog.verify(scene).ok
    for name in ("index", "mark"):
        os.unlink(f"{scene.path}/store/{name}")
        assert_same(contents(Scene.at(scene.path)), before)
    with without_core():
        assert_same(scene.read(frame=-1), before["frames"][scene.frames[-1]])


def test_writes_that_no_kept_frame_is_predicted_from_go(tmp_path):
    with Scene.create(tmp_path, keyframes=4, tolerance=1e-4) as scene:
        for step in range(40):
            scene.write(wave(step))
        wanted, before = scene.read_frames("u", [3, 22]), room(scene)
        scene.compact(keep=[3, 22])
    assert np.array_equal(Scene.at(scene.path).read_frames("u"), wanted)
    assert room(scene) < before / 4


def test_open_readers_go_on_and_miss_the_dropped_frames(create):
    with create() as scene:
        scene.write_frames({"u": np.stack([noise(frame) for frame in range(40)])})
    readers = [Scene.at(scene.path) for _ in range(5)]
    batches = simlog.BatchReader(simlog.Dataset([Scene.at(scene.path)]), "u")
    with scene:
        scene.compact(keep=np.s_[::2])
    assert np.array_equal(readers[0].read(frame=4)["u"], noise(4))
    assert readers[1].read_array("u", 6, region=5) == noise(6)[5]
    assert readers[2].read_frames("u", range(0, 40, 2), region=0)[-1] == noise(38)[0]
    assert readers[3].ranges("u", [2]).max[0] == noise(2).max()
    assert np.array_equal(batches[8], noise(8))
    with pytest.raises(MissingDataError, match="no frame 3"):
        readers[4].read(frame=3)


def test_readers_and_verify_meet_no_damage_while_a_writer_compacts(tmp_path, format):
    scene, done, errors = Scene.create(tmp_path, format=format), threading.Event(), []
    scene.write_frames({"u": np.stack([noise(frame) for frame in range(4)])})

    def read():
        kept = Scene.at(scene.path)
        while not done.is_set():
            try:
                for reader in (kept, scene, Scene.at(scene.path)):
                    assert np.array_equal(reader.read_array("u", 2), noise(2))
                assert (found := simlog.verify(scene.path)).ok, found
            except Exception as error:
                errors.append(error)

    (thread := threading.Thread(target=read)).start()
    try:
        for _ in range(60):
            scene.write({"u": noise(9)})
            scene.compact(keep=range(4))
    finally:
        done.set()
        thread.join()
    assert not errors


def test_numbers_go_on_from_a_checkpoint_whose_frame_was_dropped(scene):
    scene.write_frames(np.arange(10))
    scene.checkpoint({"step": 10})
    scene.compact(keep=np.s_[::4])
    scene.close()
    for _ in range(2):
        scene.write_frames(np.arange(10, 13))
        assert scene.frames == [0, 4, 8, 10, 11, 12]
        assert scene.resume({"step": 0}) == {"step": 10} and scene.frames == [0, 4, 8]


def test_damage_or_a_full_disk_stops_it_with_nothing_lost(tmp_path, spoil, file_size_limit):
    with Scene.create(tmp_path, compression="none") as scene:
        scene.write_frames({"u": np.stack([noise(frame) for frame in range(4)])})
    spoil(f"{scene.path}/store/000001.log", noise(1)[:4].tobytes())
    with pytest.raises(CorruptSceneError, match="frame 1"):
        scene.compact(keep=[0, 1])
    with file_size_limit(30_000), pytest.raises(StorageError, match="compact"):
        scene.compact(keep=[0, 2])
    assert scene.frames == [0, 1, 2, 3] and room(scene) < 4.2 * noise(0).nbytes
    scene.compact(keep=[0, 2, 3])
    assert simlog.verify(scene).ok


def test_it_is_atomic_wherever_it_stops(create, monkeypatch):
    class Killed(BaseException):
        pass

    for survived in range(100):
        with create() as scene:
            scene.write_frames({"u": np.stack([noise(frame) for frame in range(4)])})
        calls = iter(range(survived))

        def failing(real, calls=calls):
            def call(*arguments):
                if next(calls, None) is None:
                    raise Killed
                return real(*arguments)

            return call

        with monkeypatch.context() as patch:
            for name in ("replace", "unlink", "writev"):
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                scene.compact(keep=[1, 3])
                patch.undo()
                scene.close()
                break
            except Killed:
                after = Scene.at(scene.path)
        scene.close()
        assert after.frames in ([0, 1, 2, 3], [1, 3])
        assert all(np.array_equal(after.read_array("u", n), noise(n)) for n in after.frames)
        with after:
            after.compact(keep=[1, 3])
        assert room(after) < 2.3 * noise(0).nbytes
    assert 5 < survived < 99


def test_a_scene_with_nothing_to_free_is_left_alone(scene):
    scene.write_frames(np.arange(5))
    scene.compact()
    assert [file.name for file in Path(scene.path).rglob("*.log")] == ["000001.log"]
    with pytest.raises(SceneLockedError):
        Scene.at(scene.path).compact()


def test_a_batch_compacts_each_scene(create):
    with create(count=2) as batch:
        batch.write_frames(np.arange(12).reshape(2, 6))
        batch.compact(keep=np.s_[-2:])
    assert batch.read_frames("unnamed").tolist() == [[4, 10], [5, 11]]


@pytest.mark.parametrize(
    ("keep", "hint"),
    [
        (np.s_[200:], "from 200 on are the slice 2:"),
        (np.s_[100:301], "from 100 to before 301 are the slice 1:4"),
        (np.s_[:0], "counts positions"),
        ([], r"call rewind\(-1\)"),
    ],
)
def test_a_selection_that_keeps_nothing_is_refused(tmp_path, keep, hint):
    with simlog.Scene.open(tmp_path) as scene:
        for frame in range(0, 500, 100):
            scene.write({"u": 1.0}, frame=frame)
        with pytest.raises(ValueError, match=hint):
            scene.compact(keep=keep)
    assert len(simlog.Scene.at(tmp_path).frames) == 5


def test_a_slice_does_not_delete_every_frame_of_a_leaf(tmp_path):
    with simlog.Scene.create(tmp_path, count=2) as batch:
        for step in range(12):
            batch.write({"e": step} | ({"u": np.ones(2)} if step % 4 == 3 else {}))
        for run in (batch, batch[0]):
            with pytest.raises(ValueError, match=r"every frame of .* that has 'u'"):
                run.compact(keep=np.s_[::4])
        assert len(batch.frames) == 12
        batch.compact(keep=np.s_[::3])
        assert batch.frames_with("u") == [3]
        batch.compact(keep=[0])
        assert batch.fieldnames == ["e"]
