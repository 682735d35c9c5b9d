import numpy as np
import pytest

import simlog
from simlog import Scene


def test_the_first_frame_is_where_the_runs_part(record):
    a, b = record([0.0, 1.0, 2.0, 3.0]), record([0.0, 1.0, 2.25, 4.0])
    found = simlog.diff(a, b)
    assert (found.equal, found.first_frame, found.first.leaf) == (False, 2, "unnamed")
    assert [(one.frame, one.largest) for one in found.growth] == [(2, 0.25), (3, 1.0)]
    assert simlog.diff(a, b, atol=0.5).first_frame == 3
    assert simlog.diff(a, b, frames=[0, -1]).first_frame == 3
    close = simlog.diff(a, b, atol=np.float32(1))
    assert (close.equal, close.first_frame, close.first) == (True, None, None)


def test_runs_part_at_a_frame_that_one_lacks(record):
    long, short = record(range(5)), record(range(3))
    found = simlog.diff(short, long)
    assert (found.equal, found.first_frame, found.only_in_b) == (False, 3, [3, 4])
    assert simlog.diff(short, long, common=True).equal


def test_a_static_leaf_differs_from_the_first_frame_on():
    scenes = Scene.create("runs", count=2).scenes
    for mesh, scene in enumerate(scenes):
        with scene:
            scene.write_static({"mesh": mesh})
            scene.write({"u": 1}, frame=10)
    found = simlog.diff(*scenes)
    assert (found.first_frame, found.first.frame, found.first.leaf) == (10, None, "mesh")
    assert simlog.diff(*scenes, fields="u").equal and simlog.diff(*scenes, exclude="mesh").equal


@pytest.mark.parametrize(("atol", "rtol"), [(0, 0), (1e-4, 0), (0, 1e-4), (0.1, 1e-4), (0, 0.1)])
@pytest.mark.parametrize(("leaves", "size"), [(60, 8), (1, 600_000)])
def test_the_verdict_is_numpys(record, atol, rtol, leaves, size):
    rng = np.random.default_rng(0)
    a = rng.choice([0.0, 1, -3, 1e300, 1e-300, np.nan, np.inf], (leaves, size))
    b = a * rng.choice([1, 1 + 1e-6, 1.01, -1], a.shape, p=[0.85, 0.05, 0.05, 0.05])
    found = simlog.diff(record([list(a)]), record([list(b)]), atol=atol, rtol=rtol)
    apart = np.count_nonzero(~np.isclose(a, b, rtol, atol, equal_nan=True), axis=1)
    assert {one.leaf: one.what.partition(" values")[0] for one in found.first_by_leaf} == {
        str(leaf): f"{count:,} of {size:,}" for leaf, count in enumerate(apart) if count
    }


@pytest.mark.parametrize("mask", ["valid", "own"])
def test_a_mask_is_lined_up_together_with_its_leaf(mask):
    sea = np.random.default_rng(0).random((5, 5)) < 0.5
    u = np.where(sea, 1.0, 9.0)
    layouts = [(("y", "x"), (0, 1), lambda one: one), (("x", "y"), (1, 0), lambda one: one[::-1].T)]
    scenes = Scene.create("runs", count=2).scenes
    for scene, (dims, y, stored) in zip(scenes, layouts, strict=True):
        said = {"dims": dims, "bounds": {"x": (0, 1), "y": y}}
        with scene:
            if mask == "valid":
                scene.write_static({"sea": stored(sea)})
                scene.write({"u": stored(u)})
                scene.annotate("u", valid="sea", **said)
            else:
                scene.write({"u": stored(np.ma.masked_array(u, ~sea))})
                scene.annotate("u", **said)
    assert simlog.diff(*scenes).equal
