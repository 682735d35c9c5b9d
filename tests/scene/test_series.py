"""Leaves at their own rates."""

import dataclasses
import datetime
import warnings

import numpy as np
import pytest

import simlog
from simlog import Scene, SceneBatch
from simlog.errors import InputError, MissingDataError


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


@pytest.mark.parametrize(
    ("every", "by", "frames"), [(5, "frame", [4, 9, 14, 19]), (10, "time", [9, 19])]
)
def test_the_growth_of_a_difference_shows_the_frames_of_its_leaf(tmp_path, every, by, frames):
    text = str(simlog.diff(two_rates(tmp_path), two_rates(tmp_path, every, scale=2.0), by=by))
    rows = text.partition("(log scale)\n")[2].splitlines()
    assert [int(row.split()[0]) for row in rows] == frames


def test_info_lists_the_series(tmp_path):
    text = str(simlog.info(two_rates(tmp_path)))
    assert "energy: 20 frames, time 0 to 1.9" in text and "u: 4 frames, time 0.4 to 1.9" in text


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("format", ["log", "npz"])
def test_a_time_gives_each_leaf_as_it_was_last_written(tmp_path, apart, format):
    scene = two_rates(tmp_path, apart=apart, format=format)
    for step in range(4, 20):
        for time in (step / 10, step / 10 + 0.099):  # 6 * 0.1 is a little more than 0.6.
            state = scene.read(time=time)
            assert (state["energy"], state["u"][0]) == (step, step - (step + 1) % 5)
            assert state["mesh"].tolist() == [0, 1, 2]
    assert scene.read(time=0.3).keys() == {"energy", "mesh"}
    assert scene.read("u", time=1e9)[0] == 19
    with pytest.raises(MissingDataError, match="no leaf 'u'"):
        scene.read(["energy", "u"], time=0.3)


def test_a_state_is_put_together_from_subtrees_at_different_rates(tmp_path):
    @dataclasses.dataclass
    class Fluid:
        energy: float
        u: object
        tracers: list

    u = np.ma.masked_array([1.0, 2.0], [0, 1])
    with Scene.create(tmp_path) as scene:
        scene.write({"fluid": Fluid(0.0, u, [1, 2, 3])}, time=0)
        scene.write({"fluid": {"energy": 1.0, "tracers": [4]}}, time=1)
        scene.write({"fluid": {"energy": 2.0}}, time=2)
    fluid = scene.read({"fluid": Fluid(0.0, u, [0])}, time=2, strict=True)["fluid"]
    assert (fluid.energy, fluid.u.tolist(), fluid.tracers) == (2, [1, None], [4])
    assert scene.read(time=2)["fluid"]["tracers"] == [4]


def test_times_may_fall_be_float32_or_be_dates(tmp_path):
    with Scene.create(tmp_path) as scene, warnings.catch_warnings(action="ignore"):
        scene.write_frames({"n": np.arange(3)}, times=np.float32([0.3, 0.2, 0.1]))
    assert [scene.read("n", time=time) for time in (0.1, 0.25, 0.3)] == [2, 1, 0]
    dated = two_rates(tmp_path, time_units="days since 2020-01-01")
    assert dated.read("energy", time=datetime.datetime(2020, 1, 2, 13)) == 15


def test_a_time_is_found_among_frames_that_come_change_and_go(tmp_path):
    rng, frames = np.random.default_rng(0), {}  # each with its time and its leaves
    with Scene.create(tmp_path) as scene, warnings.catch_warnings(action="ignore"):
        for step in range(150):
            frame, name = len(frames), "ab"[step % 7 == 0]
            if step > 20 and rng.random() < 0.1:
                scene.rewind(frame := frame - 3)
                frames = {n: frames[n] for n in range(frame + 1)}
            elif step > 20 and rng.random() < 0.2:
                frame = int(rng.integers(frame))
            time = float(step if step < 100 else rng.integers(150))
            scene.write({name: step}, frame=frame, time=time)
            frames[frame] = time, frames.get(frame, (0, {}))[1] | {name: step}
            limit, wanted = rng.uniform(min(one[0] for one in frames.values()), step), {}
            for _, (time, leaves) in sorted(frames.items(), key=lambda one: (one[1][0], one[0])):
                wanted |= leaves if time <= limit else {}
            assert scene.read(time=limit) == wanted


def test_a_read_by_time_after_each_write_lists_the_frames_once(tmp_path, monkeypatch):
    with Scene.create(tmp_path) as scene:
        scene.write({"a": -1}, time=-1.0)
        scene.write({"a": -1, "b": -1}, time=-0.5)
        scene.read(time=0)
        monkeypatch.setattr("simlog._format.journal._catalog.listing_of", None)
        for step in range(30):
            scene.write({"a": step}, time=float(step))
            if step % 4 == 0:
                scene.write({"b": step}, frame=step + 2)
            assert scene.read(time=step) == {"a": step, "b": step - step % 4}


def test_a_time_that_cannot_be_used_is_refused(tmp_path):
    scene = two_rates(tmp_path)
    with pytest.raises(MissingDataError, match="before the time -1. Its first is 0"):
        scene.read(time=-1)
    with pytest.raises(InputError, match="frame or a time"):
        scene.read(None, 3, time=1)
    with pytest.raises(InputError, match="finite"):
        scene.read(time=np.nan)
    with Scene.create(tmp_path) as untimed, pytest.raises(MissingDataError, match="No frame has"):
        untimed.write(1)
        untimed.read(time=0)


def test_members_and_batches_are_read_by_time_too(tmp_path):
    (member,) = simlog.Dataset.open({"u": np.arange(12).reshape(4, 3), "time": np.arange(4.0)})
    assert member.read("u", time=2.5).tolist() == [6, 7, 8]
    hours, minutes = two_rates(tmp_path, time_units="h"), two_rates(tmp_path, 2, time_units="min")
    state = SceneBatch([hours, minutes]).read(time=0.55)
    assert state["energy"].tolist() == [5, 19] and state["u"][:, 0].tolist() == [4, 19]


@pytest.mark.parametrize("frames", [[0, 3, 6], [5, 6, 7]])
def test_thinning_keeps_the_mask_that_a_frame_goes_by(tmp_path, frames):
    with Scene.create(tmp_path) as scene:
        scene.annotate("h", valid="wet")
        for step in range(8):
            wet = (np.arange(6) < 3) == (step < 4)
            scene.write({"h": np.where(wet, step, 1e20)} | ({} if step % 4 else {"wet": wet}))
        copy = Scene.at(simlog.convert(scene, tmp_path / "copy", frames=frames))
        scene.compact(keep=frames)
    for thinned in (copy, scene):
        assert thinned.ranges("h").max.tolist() == thinned.frames == sorted({4, *frames})


def test_frames_are_found_by_the_name_of_a_subtree_or_a_masked_array(tmp_path):
    with Scene.create(tmp_path) as scene:
        scene.write({"n": 0})
        scene.write({"n": 1, "ice": np.ma.masked_array([1.0, 2], [0, 1]), "air": {"t": 2.0}})
    assert scene.frames_with("ice") == scene.frames_with(["air", "n"]) == [1]


def test_a_table_has_no_value_for_a_missing_cell(tmp_path):
    with Scene.create(tmp_path) as scene:
        scene.annotate("count", fill_value=-999)
        for step, count in enumerate([2, -999, 4]):
            scene.write({"count": count, "probe": np.ma.masked_array([step, 9.0], [0, step])})
    table = scene.table()
    assert table["count"].mean() == 3 and table["probe.data[0]"].tolist() == [0, 1, 2]
    assert table["probe.data[1]"].isna().tolist() == [False, True, True]
