"""A batch loses no frame: not to threads, and not because its runs differ in length."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from simlog import Scene, SceneBatch
from simlog.errors import InputError, MissingDataError


@pytest.fixture
def uneven(tmp_path, record):
    def make(*lengths):
        runs = [record([{"e": float(n)} for n in range(count)], tmp_path) for count in lengths]
        return SceneBatch(runs)

    return make


@pytest.mark.parametrize("background", [False, True])
def test_threads_that_share_a_batch_lose_no_frame(tmp_path, background):
    def write(n):
        # Another batch of the same scenes takes its turns with this one.
        own = batch if n % 3 else SceneBatch(batch.scenes[::-1])
        if n % 2:
            own.write({"n": np.full(3, n)})
        else:
            own.write_frames({"n": np.full((3, 1), n)})

    batch = Scene.create(tmp_path, count=3, background=background)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with batch, ThreadPoolExecutor(3) as pool:
            list(pool.map(write, range(90)))
    finally:
        sys.setswitchinterval(interval)
    found = pickle.loads(pickle.dumps(batch)).read_frames("n")
    assert sorted(found.tolist()) == [[n] * 3 for n in range(90)]


def test_a_table_holds_each_run_to_its_end(uneven):
    batch = uneven(5, 2, 3)
    assert batch.table().groupby("scene")["e"].last().tolist() == [4, 1, 2]
    for last in (np.s_[-1:], iter([-1])):
        assert batch.table(frames=last).index.tolist() == [(0, 4), (1, 1), (2, 2)]


def test_compacting_spares_the_frames_that_only_some_runs_have(uneven):
    with uneven(6, 3) as batch:
        with pytest.raises(MissingDataError, match="no frame 4"):
            batch.compact(keep=[0, 4])
        with pytest.raises(InputError, match="none of the frames of the batch"):
            batch.compact(keep=np.s_[3:])
        batch.compact(keep=np.s_[::2])
    assert [scene.frames for scene in batch] == [[0, 2, 3, 4, 5], [0, 2]]


@pytest.mark.parametrize("lengths", [(5, 2), (3, 2), (2, 3)])
def test_a_write_does_not_overwrite_a_longer_run(uneven, lengths):
    with uneven(*lengths) as batch:
        for write in (batch.write, batch.write_frames):
            with pytest.raises(InputError, match=r"end at different frames.*rewind\(1\)"):
                write({"e": np.full((2, 1), -1.0)})
        assert [scene.read_frames("e").tolist() for scene in batch] == [
            list(range(count)) for count in lengths
        ]
        batch.rewind(1)
        batch.write({"e": np.ones(2)})
        batch[0].write({"e": 7.0})
        with pytest.raises(InputError, match="end at different frames"):
            batch.write({"e": np.ones(2)})
    with SceneBatch(Scene.at(path) for path in batch.paths) as restarted:  # as after a kill
        restarted.write({"e": np.zeros(2)})
    assert restarted.frames == [0, 1, 2, 3]


def test_a_static_leaf_that_one_scene_refuses_goes_to_none(tmp_path):
    with Scene.create(tmp_path, count=2) as batch:
        batch.write_static({"k": np.array([1, 2])})
        batch.write({"u": 0})
        with pytest.raises(InputError, match="cannot change"):
            batch.write_static({"k": np.array([1, 3]), "new": 0})
    assert batch[0].fieldnames == ["u", "k"]


def test_a_negative_frame_counts_only_the_frames_that_all_scenes_have(tmp_path):
    with Scene.create(tmp_path, count=2) as batch:
        for scene, frames in zip(batch, ([0, 1, 2], [0, 5, 6]), strict=True):
            for frame in frames:
                scene.write({"n": frame}, frame=frame)
    assert batch.read_array("n", -1).tolist() == [0, 0]
    for read in (lambda: batch.read(frame=-2), lambda: batch.read_array("n", -2)):
        with pytest.raises(MissingDataError, match="no frame -2: its scenes share 1 frame"):
            read()
