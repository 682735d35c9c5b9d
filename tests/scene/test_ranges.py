"""The least and greatest value of each frame."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from simlog import Scene
from simlog.errors import InputTypeError, MissingDataError
from simlog.scene import store_of


def listed(ranges):
    bounds = ([None if x != x else x for x in one.tolist()] for one in (ranges.min, ranges.max))
    return (*bounds, ranges.nonfinite.tolist())


@pytest.mark.parametrize("size", [6, 3000, 300_000])
def test_ranges_are_numpys_over_the_finite_values(scene, size, monkeypatch):
    monkeypatch.setattr(store_of(scene), "tile", lambda frame, name: (1, 70_000))
    u = np.random.default_rng(0).normal(size=(4, 2, size // 2)).astype("f4")
    u[1, 0, 0], u[1, 1, -1], u[2, 0] = np.nan, np.inf, -np.inf
    u[3] = np.nan
    scene.write_frames({"u": u})
    finite = [one[np.isfinite(one)] for one in u[:3]]
    lows, highs = [*map(np.min, finite), None], [*map(np.max, finite), None]
    assert listed(scene.ranges("u")) == (lows, highs, [0, 2, size // 2, size])
    some = scene.ranges("u", [-3, 0])
    assert (some.frames.tolist(), some.min.tolist()) == ([1, 0], lows[1::-1])
    assert some.min.dtype == np.float64
    assert listed(scene.ranges("u", [])) == ([], [], [])


def test_shapes_and_dtypes_may_change_and_frames_may_lack_the_leaf(tmp_path):
    leaves = [
        np.array([1, -2], ml_dtypes.bfloat16),
        np.arange(5000, dtype=">i2"),
        np.empty((0, 3)),
        3.5,
        np.array([complex(1, -7), complex(np.nan, 2)]),
        np.array([True, True]),
    ]
    with Scene.create(tmp_path) as scene:
        for leaf in leaves:
            scene.write({"u": leaf})
            scene.write({"other": 0})
    found = scene.ranges("u")
    assert found.frames.tolist() == [0, 2, 4, 6, 8, 10]
    assert listed(found) == (
        [-2, 0, None, 3.5, -7, 1],
        [1, 4999, None, 3.5, 2, 1],
        [0] * 4 + [1, 0],
    )


def test_large_integers_stay_exact(tmp_path):
    big = 2**63 - 1
    with Scene.create(tmp_path) as scene:
        scene.write({"i": np.array([-big, big]), "u": np.full(600, 2**64 - 1, "u8"), "n": 1})
        scene.write({"i": np.empty(0, int), "u": np.ones(2, "u8"), "n": 2**80 + 1})
    assert scene.ranges("i", [0]).max.dtype == np.int64
    assert listed(scene.ranges("i")) == ([-big, None], [big, None], [0, 0])
    assert scene.ranges("u").max.dtype == np.uint64
    assert scene.ranges("u").max.tolist() == [2**64 - 1, 1]
    assert scene.ranges("n").min.tolist() == [1, 2**80 + 1]


def test_a_stored_range_is_taken_and_its_values_are_not_read(tmp_path, monkeypatch):
    with Scene.create(tmp_path) as scene:
        scene.write_frames({"u": np.ones((3, 1024))})
    store, kept, read = store_of(scene), {0: (-5.0, 5.0, 2), 2: (None, None, 1024)}, []
    describe, real_read = store.describe, store.read

    def describing(frames, names, sizes=False):
        pairs = zip(frames, describe(frames, names, sizes=sizes), strict=True)
        return [[form._replace(extremes=kept.get(n) if sizes else None)] for n, (form,) in pairs]

    monkeypatch.setattr(store, "describe", describing)
    monkeypatch.setattr(store, "read", lambda *given: read.extend(given[0]) or real_read(*given))
    assert listed(scene.ranges("u")) == ([-5, 1, None], [5, 1, None], [2, 0, 1024])
    assert read == [1]


def test_a_large_leaf_is_never_in_memory_whole(tmp_path):
    leaf = np.arange(2048**2, dtype="f8").reshape(2048, 2048)
    with Scene.create(tmp_path) as scene:
        scene.write({"u": leaf})
    tracemalloc.start()
    try:
        assert listed(scene.ranges("u")) == ([0], [2048**2 - 1], [0])
        assert tracemalloc.get_traced_memory()[1] < leaf.nbytes / 4
    finally:
        tracemalloc.stop()


def test_a_static_leaf_has_its_range_in_every_frame(scene):
    scene.write_static({"x": np.arange(3.0)})
    scene.write_frames({"n": np.arange(2)})
    assert listed(scene.ranges("x")) == ([0, 0], [2, 2], [0, 0])
    with pytest.raises(MissingDataError, match="no frame 7"):
        scene.ranges("x", [0, 7])


@pytest.mark.parametrize("leaf", ["text", None, np.array(["a"]), np.zeros(2, "M8[s]")])
def test_a_leaf_without_numbers_is_refused_by_name(tmp_path, leaf):
    with Scene.create(tmp_path) as scene:
        scene.write({"note": 1.0})
        scene.write({"note": leaf})
    with pytest.raises(InputTypeError, match="'note'.*at frame 1.*not numbers"):
        scene.ranges("note")
    with pytest.raises(MissingDataError, match="Did you mean 'note'"):
        scene.ranges("not")


def test_a_batch_has_a_range_for_each_frame_and_scene(create):
    u = np.random.default_rng(0).normal(size=(2, 3, 4))
    with create(count=2) as batch:
        batch.write_frames({"u": u})
        found = batch.ranges("u")
    assert found.frames.tolist() == [0, 1, 2]
    assert listed(found) == (u.min(2).T.tolist(), u.max(2).T.tolist(), [[0, 0]] * 3)


def test_a_masked_array_goes_by_its_own_name_in_a_batch_too(tmp_path):
    with Scene.create(tmp_path, count=2) as batch:
        batch.write({"u": np.ma.masked_greater([[1.0, 2.0, 99.0], [3.0, 99.0, 4.0]], 50)})
    assert listed(batch[1].ranges("u")) == ([3], [4], [0])
    assert listed(batch.ranges("u")) == ([[1, 3]], [[2, 4]], [[0, 0]])
