"""Leaves at their own rates."""

import warnings

import numpy as np
import pytest

import simlog
from simlog import Scene


def two_rates(folder, every=5, steps=20, *, apart=False, scale=1.0, **options):
    """The energy at each step, and u at every few: in that step's frame, or `apart` in its own."""
    with Scene.create(folder, **options) as scene, warnings.catch_warnings(action="ignore"):
        scene.write_static({"mesh": np.arange(3)})
        for step in range(steps):
            field = {"u": np.full(6, scale * step)} if step % every == every - 1 else {}
            scene.write({"energy": step} | ({} if apart else field), time=step * 0.1)
            if apart and field:
                scene.write(field, time=step * 0.1)
    return scene


def test_a_table_of_named_leaves_has_their_frames_only(tmp_path):
    scene = two_rates(tmp_path)
    assert scene.table("u").index.tolist() == [4, 9, 14, 19]
    assert scene.table(["u", "mesh"], np.s_[-2:]).index.tolist() == [14, 19]
    assert len(scene.table(["u", "energy"])) == len(scene.table("mesh")) == 20


@pytest.mark.parametrize("apart", [False, True])
def test_diff_and_evaluate_pair_each_leaf_on_its_own_times(tmp_path, apart):
    often, seldom = two_rates(tmp_path), two_rates(tmp_path, 10, apart=apart)
    found = simlog.diff(often, seldom, by="time")
    assert found.equal and found.frames == 20
    scores = simlog.metrics.evaluate(seldom, often)
    assert scores["u"]["time"] == pytest.approx([0.9, 1.9]) and len(scores["energy"]["time"]) == 20
    assert not scores["u"]["mse"].any()


def test_diff_by_time_notices_a_leaf_that_stops_or_never_meets_the_other(tmp_path):
    whole, stopped = two_rates(tmp_path), two_rates(tmp_path, steps=10)
    with stopped:
        stopped.write_frames({"energy": np.arange(10, 20)}, times=np.arange(10, 20) * 0.1)
    assert simlog.diff(whole, stopped, by="time", exclude="energy").only_in_a == [14, 19]
    found = simlog.diff(stopped, whole, by="time", fields="u")
    assert (found.only_in_b, found.first_frame) == ([14, 19], 14)
    first = simlog.diff(whole, two_rates(tmp_path, 7), by="time").first
    assert (first.leaf, first.what) == ("u", "no time in common")


def test_the_growth_of_a_difference_shows_the_frames_of_its_leaf(tmp_path):
    text = str(simlog.diff(two_rates(tmp_path), two_rates(tmp_path, scale=2.0)))
    rows = text.partition("(log scale)\n")[2].splitlines()
    assert [row.split()[0] for row in rows] == ["4", "9", "14", "19"]
