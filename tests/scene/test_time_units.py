import datetime as dt

import cftime
import numpy as np
import pandas as pd
import pytest

import simlog
from simlog import Scene, SceneBatch
from simlog.errors import InputError, InputTypeError

HOURS = "hours since 2020-01-01"


@pytest.mark.parametrize(
    "time",
    [
        36,
        dt.datetime(2020, 1, 2, 12),
        dt.datetime(2020, 1, 2, 14, tzinfo=dt.timezone(dt.timedelta(hours=2))),
        dt.timedelta(days=1.5),
        np.datetime64("2020-01-02T12"),
        np.array(np.datetime64("2020-01-02T12", "ns")),
        np.timedelta64(36 * 60, "m"),
        pd.Timestamp("2020-01-02 13:00+01:00"),
        pd.Timedelta(hours=36),
        cftime.datetime(2020, 1, 2, 12, calendar="proleptic_gregorian"),
    ],
    ids=repr,
)
def test_dates_and_durations_are_stored_in_the_units_of_the_scene(tmp_path, time):
    with Scene.create(tmp_path, time_units=HOURS, count=2) as batch:
        batch[0].write(0, time=time)
        batch[1].write_frames(np.zeros(2), times=[None, time])
    assert batch[0].times == [36] and batch[1].times == [None, 36]


def test_a_scene_without_units_takes_them_from_its_first_date(tmp_path):
    with Scene.create(tmp_path) as scene:
        scene.write_frames(np.zeros(2), times=pd.date_range("1970-01-02", periods=2, tz="UTC"))
        scene.write(0, time=dt.date(1970, 1, 4))
    assert scene.times == [86400, 172800, 259200]
    assert (scene.time_units, scene.calendar) == ("seconds since 1970-01-01", "standard")


def test_nanoseconds_are_kept(tmp_path):
    with Scene.create(tmp_path, time_units="nanoseconds since 2020-01-01") as scene:
        scene.write(0, time=np.timedelta64(5, "ns"))
        scene.write(0, time=np.datetime64("2020-01-01T00:00:00.000001007"))
    assert scene.times == pytest.approx([5, 1007], rel=1e-12)


@pytest.mark.parametrize(
    ("units", "time", "reason"),
    [
        ("s", dt.date(2020, 1, 1), "date 2020-01-01.* cannot be converted to 's'"),
        ("sweeps", dt.timedelta(1), "from 'sweeps' to 's'"),
        (HOURS, cftime.datetime(2020, 2, 30, calendar="360_day"), "360_day calendar has no place"),
        (HOURS, np.datetime64("NaT"), "NaT"),
        (HOURS, pd.NaT, "NaT"),
        (HOURS, np.datetime64("12000-01-01"), "outside the years"),
        (None, np.timedelta64(1, "M"), "no fixed length"),
        (None, [dt.timedelta(1), float("inf")], "finite"),
    ],
)
def test_a_time_that_cannot_be_converted_changes_nothing(tmp_path, units, time, reason):
    with Scene.create(tmp_path, time_units=units) as scene, pytest.raises(InputError, match=reason):
        scene.write_frames(np.zeros(2), times=time if isinstance(time, list) else [time, time])
    assert Scene.at(scene.path).frames == [] and Scene.at(scene.path).time_units == units


def test_times_without_units_are_not_mixed_with_converted_ones(tmp_path):
    with Scene.open(tmp_path, background=True) as scene:
        scene.write(0, time=1.0)
        with pytest.raises(InputError, match="which have no units"):
            scene.write(0, time=dt.timedelta(hours=2))
    with Scene.open(tmp_path, time_units="h") as scene:
        scene.write(0, time=dt.timedelta(hours=2))
    assert scene.times == [1, 2]


def test_a_scene_never_changes_its_time_units(tmp_path):
    Scene.open(tmp_path, time_units="s")
    assert Scene.open(tmp_path).time_units == Scene.open(tmp_path, time_units="second").time_units
    with pytest.raises(InputError, match="has the time units 's', not 'ms'"):
        Scene.open(tmp_path, time_units="ms")


@pytest.mark.parametrize(
    "given",
    [
        {"time_units": ""},
        {"time_units": 3},
        {"time_units": "days since"},
        {"time_units": "days since yesterday"},
        {"time_units": HOURS, "calendar": "lunar"},
        {"time_units": "s", "calendar": "noleap"},
    ],
)
def test_bad_time_units_make_no_scene(tmp_path, given):
    with pytest.raises((InputError, InputTypeError), match="time_units|calendar"):
        Scene.create(tmp_path, **given)
    assert Scene.list(tmp_path) == []


def test_each_scene_of_a_batch_gets_the_time_in_its_own_units(tmp_path):
    with SceneBatch([Scene.create(tmp_path, time_units=one) for one in ("h", "min")]) as batch:
        batch.write(np.zeros(2), time=dt.timedelta(hours=2))
    assert [scene.times for scene in batch] == [[2], [120]]


@pytest.mark.parametrize("format", ["log", "npz"])
def test_copies_keep_the_time_units(tmp_path, format):
    with Scene.open(tmp_path / "run", format=format, time_units=HOURS, calendar="noleap") as scene:
        scene.write_frames({"u": np.zeros((3, 2))}, times=[0, 1, 2])
        scene.compact(keep=[0, 2])
    simlog.convert(scene, tmp_path / "same")
    simlog.convert(scene, tmp_path / "other", format="log", compression="small")
    simlog.repair(scene, tmp_path / "repaired")
    for name in ("run", "same", "other", "repaired"):
        copy = Scene.at(tmp_path / name)
        assert (copy.time_units, copy.calendar) == (HOURS, "noleap")


def test_batches_have_their_times_in_the_units_of_the_first_scene(tmp_path):
    for units, times in (("hours", [0, 24]), ("days", [0, 1])):
        with Scene.create(tmp_path, time_units=units) as scene:
            scene.write_frames({"u": np.zeros(2)}, times=times)
    dataset, times = simlog.Dataset.load(tmp_path), simlog.data.TimeStream()
    assert simlog.BatchReader(dataset, times)[:].tolist() == [0, 24, 0, 24]
    assert simlog.BatchReader(dataset[1:], times)[:].tolist() == [0, 24]
