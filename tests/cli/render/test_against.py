"""A prediction beside the truth, films in MP4, and frames that are matched by time."""

import sys

import av
import h5py
import numpy as np
import pytest

import simlog as api
from simlog import Mesh, Scene

RAMP = np.tile(np.arange(5.0), (4, 1))


def run(times, state, **annotations):
    with Scene.create("runs") as scene:
        for time in times:
            scene.write(state(time), time=time)
        for name, said in annotations.items():
            scene.annotate(name, **said)
    return scene


@pytest.mark.parametrize("output", ["out.png", "out.gif"])
def test_prediction_truth_and_error_share_a_scale_at_the_times_of_both(render, output):
    truth = run([0, 0.5, 1], lambda t: {"u": 300 + RAMP * t}, u={"units": "K"})
    ours = run([1, 7], lambda t: {"u": 300 + 2 * RAMP, "extra": RAMP})
    drawn = render(ours, "--against", truth, output=output)
    assert {"u: prediction", "u: truth", "u: error", "K"} <= {*drawn.texts} and len(
        drawn.cells
    ) == 3
    assert drawn.shows(0, 4, 1, 1, within=12) and drawn.shows(1, 4, 1, 0.5, within=12)
    assert drawn.shows(2, 2, 1, 0.75, "RdBu_r", within=12) and drawn.says("at most 4")
    drawn = render(ours, "--against", truth, "--by", "frame", "--limits", "u.error=-8,8")
    assert drawn.shows(4, 2, 1, 0.75, "RdBu_r")


@pytest.mark.filterwarnings("ignore:The time . is appended")
@pytest.mark.parametrize("output", ["out.png", "out.gif"])
def test_each_leaf_is_paired_on_its_own_frames_where_two_share_a_time(render, output):
    def two_series(offsets):
        with Scene.create("runs") as scene:
            for time in (0, 1):
                for name, offset in offsets.items():
                    scene.write({name: RAMP + 10 * time + offset}, time=time)
        return scene

    ours, truth = two_series({"u": 3, "v": 107}), two_series({"v": 100, "u": 0})
    drawn = render(ours, "--against", truth, output=output)
    assert drawn.says("at most 3") and drawn.says("at most 7")


def test_a_prediction_that_blows_up_leaves_the_scale_to_the_truth(render):
    truth = run([0, 1, 2], lambda t: {"u": RAMP})
    drawn = render(run([0, 1, 2], lambda t: {"u": RAMP * 50**t}), "--against", truth)
    assert drawn.shows(5, 2, 1, 0.5) and drawn.says("scale clipped")


def test_the_truth_may_have_its_axes_and_components_in_another_order(render):
    field = np.random.default_rng(0).random((4, 5, 2))
    ours = run([0], lambda t: {"v": field}, v={"dims": "y x vector"})
    said = {"dims": "component x y", "components": "yx"}
    assert render(ours, "--against", run([0], lambda t: {"v": field.T[::-1]}, v=said)).says(
        "most 0"
    )


def test_an_error_is_no_integer_and_lies_on_the_mesh_of_the_truth(render):
    mesh = {"p": np.eye(3, 2), "t": np.array([[0, 1, 2]])}
    said = {"mesh": Mesh("p", "t", "triangle")}
    truth = run([0], lambda t: {**mesh, "u": np.uint8([1, 2, 9])}, u=said)
    drawn = render(run([0], lambda t: {"u": np.uint8([0, 1, 8])}), "--against", truth)
    assert drawn.says("at most 1") and drawn.shows(2, 0.2, 0.2, 3.5 / 9, "RdBu_r")


def test_slices_go_where_the_two_part_and_particles_show_their_distance(render):
    volume, cloud = np.random.default_rng(0).random((6, 7, 8)), np.eye(9, 2)
    truth = run([0], lambda t: {"u": volume, "x": cloud})
    volume[1, 2, 3] += 0.5
    drawn = render(run([0], lambda t: {"u": volume, "x": cloud + 1}), "--against", truth)
    assert drawn.texts.count("x   (z index 1)") == 3 and drawn.says("colour: distance")


@pytest.mark.parametrize(
    ("times", "state", "said", "words"),
    [
        ([5], {"u": RAMP}, {}, "no time in common. Perhaps try --by frame"),
        ([0], {"u": RAMP.T}, {}, "(5, 4)"),
        ([0], {"w": RAMP}, {}, "no leaf 'u' in common with"),
        ([0], {"u": RAMP}, {"dims": "yx", "bounds": {"x": (0, 2)}}, "other bounds along x"),
    ],
)
def test_runs_that_cannot_be_compared_are_refused(simlog, times, state, said, words):
    ours = run([0], lambda t: {"u": RAMP}, u={"dims": "yx", "bounds": {"x": (0, 1)}})
    truth = run(times, lambda t: state, u=said)
    assert words in simlog("render", ours, "u", "--against", truth, status=2).stderr


def test_the_truth_may_be_another_programs_file(render, simlog):
    with h5py.File("truth.h5", "w") as file:
        file["u"] = np.stack([RAMP, 2 * RAMP], -1)
    ours = run([0, 1], lambda t: {"u": RAMP})
    assert render(ours, "--against", "truth.h5", "--time-axis", 2).says("at most 4")
    found = simlog("diff", ours, "truth.h5", "--time-axis", 2, "--field", "u", "--json", status=1)
    assert found.data["first"]["frame"] == 1


def test_an_mp4_has_each_frame_at_its_time_and_in_its_colours(simlog, monkeypatch):
    scene = run(range(5), lambda t: {"u": np.full((4, 4), float(t))})
    simlog("render", scene, "-o", "a.mp4", "--fps", 10, "--dpi", 41, "--colormap", "gray")
    with av.open("a.mp4") as film:
        frames = list(film.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(5) / 10)
    middles = [one.to_ndarray(format="rgb24")[one.height // 2, one.width // 2] for one in frames]
    assert np.allclose(middles, np.linspace(0, 255, 5)[:, None], atol=5)
    monkeypatch.setitem(sys.modules, "av", None)
    assert "'video' extra" in simlog("render", scene, "-o", "b.mp4", status=2).stderr


def decay(time):
    return {"u": round(float(time), 4) * RAMP}


@pytest.mark.parametrize("start", [0, 1.7e9])
def test_diff_by_time_matches_other_intervals_to_within_rounding(start):
    summed = start + np.cumsum([0, *[0.1] * 10])
    fine = run(summed, lambda t: decay(t - start))
    coarse = run(start + np.float32([0, 0.3, 0.6, 0.9]).astype(float), lambda t: decay(t - start))
    for a, b in ((fine, coarse), (coarse, fine)):
        found = api.diff(a, b, by="time")
        assert found.equal and found.frames == 4 and found.first_frame is None
    assert not api.diff(fine, coarse).equal


def test_diff_by_time_counts_frames_as_a_does_and_sees_a_run_that_stops_early(simlog):
    fine = run(np.arange(9) / 2, decay)
    wrong = run([0, 1, 2, 3, 4], lambda t: decay(t + (t == 3)))
    assert api.diff(fine, wrong, by="time").first_frame == 6
    assert api.diff(wrong, fine, by="time").first_frame == 3
    short = run([0, 1, 2], decay)
    assert api.diff(fine, short, by="time").only_in_a == [6, 7, 8]
    found = api.diff(short, fine, by="time")
    assert (found.only_in_b, found.first_frame) == ([6, 7, 8], 3)
    assert "matched by time" in simlog("diff", fine, short, "--by", "time", "--common").stdout


@pytest.mark.parametrize(
    ("times", "words"),
    [([None], "has no time"), ([0, 1, 1], "1 and 2 of"), ([0.25], "no time in common")],
)
def test_diff_by_time_refuses_what_it_cannot_match(simlog, times, words):
    a, b = (run(own, lambda t: {"u": RAMP}) for own in ([0, 1], times))
    said = simlog("diff", a, b, "--by", "time", status=2).stderr
    assert words in said and "--by frame" in said
