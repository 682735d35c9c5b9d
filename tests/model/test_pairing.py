import numpy as np
import pytest

import simlog
from simlog import Scene
from simlog._frames import pair_frames
from simlog.errors import InputError
from simlog.scene import source_of

UNIX = "seconds since 1970-01-01"


@pytest.fixture
def run(tmp_path):
    def record(times, units=None, values=None):
        with Scene.create(tmp_path, time_units=units) as scene:
            values = np.arange(len(times)) if values is None else np.array(values)
            scene.write_frames({"u": values[:, None] + np.arange(8.0)}, times=times)
        return scene

    return record


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (([0, 12, 24], "hours"), ([0.5, 1, 2], "days"), {1: 0, 2: 1}),
        (([0, 24], "hours since 2020-01-02"), ([0, 1, 2], "days since 2020-01-01"), {0: 1, 1: 2}),
        (([0, 1], "s"), ([1, 2], None), {1: 0}),
        ((np.cumsum([0.1] * 10), None), ([0.5, 1.0], None), {4: 0, 9: 1}),
        ((np.float32([9000.1, 9000.2]), None), ([9000.1, 9000.2], None), {0: 0, 1: 1}),
        (([sum([0.1] * 10_000)], None), ([1000.0], None), {0: 0}),
        (([0.0, None, 2.0], None), ([None, 0.0, 2.0], None), {0: 1, 2: 2}),
        (([1.6e9 + 1, 1.6e9 + 3601], None), ([1.6e9 + 601, 1.6e9 + 4201], None), {}),
        (([1.6e9], UNIX), ([1.6e9 + 600], UNIX), {}),
    ],
)
def test_frames_are_paired_at_equal_instants(run, a, b, expected):
    assert pair_frames(source_of(run(*a)), source_of(run(*b))).partner_of == expected


def test_runs_without_times_are_paired_by_number(run):
    pairing = pair_frames(source_of(run([None] * 3)), source_of(run([5, 6])))
    assert (pairing.by, pairing.partner_of) == ("frame", {0: 0, 1: 1})
    assert pairing.times.tolist() == [5, 6]


def test_diff_and_evaluate_pair_hours_with_days(run):
    hours, days = run([0, 12, 24], "h"), run([0, 1], "days", values=[0, 2])
    found = simlog.diff(hours, days, by="time")
    assert found.equal and found.frames == 2
    scores = simlog.metrics.evaluate(days, hours)["u"]
    assert scores["time"].tolist() == [0, 1] and scores["mse"].tolist() == [0, 0]


def test_diff_by_frame_compares_times_in_common_units(run):
    assert simlog.diff(run([0.1, 0.7], "h"), run([6, 42], "min")).equal
    assert simlog.diff(run([1, 2], "h"), run([1, 2], "min")).first.leaf is None


def test_frames_without_a_time_are_not_passed_over_by_diff(run):
    found = simlog.diff(run([0, None, 2]), run([None, 0, 2], values=[9, 0, 2]), by="time")
    assert (found.frames, found.only_in_a, found.only_in_b) == (2, [1], [0])


@pytest.mark.parametrize("units", ["m", "days since 2020-01-01"])
def test_time_units_that_do_not_convert_are_refused_by_name(run, units, tmp_path):
    a, b = run([0, 1], "s"), run([0, 1], units)
    for call in (
        lambda: simlog.diff(a, b),
        lambda: simlog.diff(a, b, by="time"),
        lambda: simlog.metrics.evaluate(a, b),
        lambda: simlog.render(a, "u", against=b, output=tmp_path / "u.png"),
    ):
        with pytest.raises(InputError, match=f"from '{units}' to 's'"):
            call()
    assert simlog.diff(a, b, fields="u").equal
