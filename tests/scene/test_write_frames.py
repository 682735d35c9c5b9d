"""Whole trajectories in one call."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

from simlog import SimlogError, struct
from simlog.errors import InputError


@dataclass
class Orbit:
    q: np.ndarray
    energy: np.ndarray
    masses: np.ndarray = struct.constant(None)


def test_a_trajectory_gives_the_frames_that_a_loop_of_writes_does(create, assert_same):
    q = np.asfortranarray(np.random.default_rng(0).normal(size=(4, 600, 2)))
    energy, masses = np.arange(4, dtype="f4"), np.ones(7)
    rest = {"name": "orbit", "step": 3, "zero": np.array(1.5), "nothing": None}
    with create() as looped, create() as scene:
        for one in (looped, scene):
            one.write({"before": 1}, frame=2)
        for n in range(4):
            looped.write({"orbit": Orbit(q[n], energy[n], masses), **rest}, time=n / 4)
        scene.write_frames({"orbit": Orbit(q, energy, masses), **rest}, times=np.arange(4) / 4)
        q[:] = 0
        assert (scene.frames, scene.times) == ([2, 3, 4, 5, 6], [None, 0, 0.25, 0.5, 0.75])
        for frame in scene.frames:
            assert_same(scene.read(frame=frame), looped.read(frame=frame))


@pytest.mark.parametrize(
    ("times", "wanted"),
    [
        (None, [None, None]),
        (range(2), [0, 1]),
        ([2**60, 0.5], [2**60, 0.5]),
        ((None, np.float32(1)), [None, 1]),
        (np.array([1, 2], ml_dtypes.bfloat16), [1, 2]),
        (np.array([1, 2**63], "u8"), [1, 2**63]),
    ],
)
def test_times_are_whatever_write_takes(scene, times, wanted):
    scene.write_frames(np.zeros(2), times=times)
    assert scene.times == wanted


@pytest.mark.parametrize(
    ("state", "times", "message"),
    [
        ({"a": np.zeros(2), "b": np.zeros((3, 2))}, None, "'b' has 3 frames.*'a' has 2"),
        ({"a": np.zeros(0), "b": np.zeros(1)}, None, "'b' has 1 frames.*'a' has 0"),
        ({"a": 1.0}, None, "no such array"),
        ({"a": np.zeros(2), "b": {1}}, None, "leaf 'b'"),
        ({"a": np.array(["x", "y"], np.dtypes.StringDType())}, None, "'a'.*no fixed width"),
        ({"a": np.zeros(2)}, [0], "1 times for the 2 frames.*'a'"),
        ({"a": np.zeros(2)}, 0.5, "one number for each frame"),
        ({"a": np.zeros(2)}, np.zeros((2, 2)), "one number for each frame"),
        ({"a": np.zeros(2)}, [0.0, np.nan], "finite"),
        ({"a": np.zeros(2)}, np.array([0, np.inf]), "finite"),
        ({"a": np.zeros(2)}, np.array([0, 2**53 + 1]), "exactly"),
        ({"a": np.zeros(2)}, [0.5, 2**53 + 1], "exactly"),
        ({"a": np.zeros(2)}, [0.5, True], "must be a number"),
        ({"a": np.zeros(2)}, np.ones(2, complex), "must be a number"),
    ],
)
def test_a_bad_trajectory_writes_nothing(scene, state, times, message):
    with pytest.raises(SimlogError, match=message):
        scene.write_frames(state, times=times)
    assert scene.frames == []


def test_no_frames_write_nothing_and_times_alone_may_count_them(scene):
    scene.write_frames({"u": np.zeros((0, 3)), "step": 1}, times=[])
    assert scene.frames == []
    scene.write_frames({"step": 1}, times=[1, 2])
    assert scene.read_frames("step").tolist() == [1, 1]


def test_a_batch_has_its_scenes_first_and_its_frames_second(create, assert_same):
    q, energy = np.arange(24.0).reshape(2, 3, 4), np.arange(6).reshape(2, 3)
    rest = {"seed": np.array([7, 8]), "step": 3}
    with create(count=2) as looped, create(count=2) as batch:
        for n in range(3):
            looped.write({"orbit": Orbit(q[:, n], energy[:, n], np.ones(5)), **rest}, time=n)
        batch[0].write({"step": "left by a run that was killed"})
        batch.write_frames({"orbit": Orbit(q, energy, np.ones(5)), **rest}, times=range(3))
        for scene, other in zip(batch, looped, strict=True):
            assert (scene.frames, scene.times) == ([0, 1, 2], [0, 1, 2])
            assert_same(scene.read(frame=2), other.read(frame=2))
        assert np.array_equal(batch.read_frames("orbit.q"), q.swapaxes(0, 1))
        with pytest.raises(InputError, match="must be 2, the number of scenes"):
            batch.write_frames({"q": q.swapaxes(0, 1)})
        with pytest.raises(InputError, match="'b' has 4 frames along its second axis"):
            batch.write_frames({"a": q, "b": q[:, 0]})
        assert [scene.frames for scene in batch] == [[0, 1, 2]] * 2
