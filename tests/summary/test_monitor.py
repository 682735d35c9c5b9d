import numpy as np
import pytest

from simlog import EventReader, MissingDataError, Monitor, Tensorboard
from simlog.errors import InputError


@pytest.fixture
def monitor(tmp_path):
    with Monitor(
        ["loss"], ["views"], ["weights"], "note", logdir=tmp_path, subdir="run"
    ) as monitor:
        yield monitor


@pytest.fixture
def values():
    views = np.arange(120, dtype=np.uint8).reshape(2, 4, 5, 3)
    return {"loss": 0.5, "views": views, "weights": np.ones((4, 4)), "note": b"hi", "other": 1}


def test_one_write_logs_each_name_as_its_kind(monitor, values, read, curve, tmp_path):
    monitor.write(values, 7)
    reader = read()
    assert reader.tags()["scalars"] == ["loss"] and curve("loss") == [(7, 0.5)]
    np.testing.assert_array_equal(reader.images("views")[0].pixels(1), values["views"][1])
    assert reader.histograms("weights")[0].counts.sum() == 16
    assert reader.text("note")[0].value == "hi"
    assert isinstance(monitor.tensorboard, Tensorboard) and monitor.tensorboard.logdir == tmp_path


def test_missing_or_bad_values_write_nothing(monitor, values, read):
    with pytest.raises(MissingDataError, match="lack 'views', 'weights', 'note'.*mean 'view'"):
        monitor.write({"loss": 1, "view": 2}, 0)
    with pytest.raises(InputError, match="the image 'views'"):
        monitor.write({**values, "views": np.ones(3)}, 0)
    monitor.close()
    with pytest.raises(InputError, match="closed"):
        monitor.write(values, 0)
    assert read().last_step is None


def test_purge_deletes_that_runs_event_files_and_nothing_else(tmp_path, run, curve):
    for subdir in ("", "run", "run/inner", "run2"):
        with Monitor("x", logdir=tmp_path, subdir=subdir) as old:
            old.write({"x": 1}, 1)
    (run / "model.npz").touch()
    (run / "about_tfevents.txt").touch()
    before = set(tmp_path.rglob("*"))
    with Monitor("x", logdir=tmp_path, subdir="run", purge_previous=True) as new:
        new.write({"x": 2}, 2)
    (gone,) = before - set(tmp_path.rglob("*"))
    assert gone.parent == run and gone.name.startswith("events.out")
    assert curve("x") == [(2, 2)]
    assert EventReader(run / "inner").last_step == 1


def test_bad_declarations_are_refused_before_anything_is_made(run):
    with pytest.raises(InputError, match="both scalar and histogram"):
        Monitor(["x"], histograms=["x"], logdir=run)
    for subdir in ("../other", run.parent / "other"):
        with pytest.raises(InputError, match="inside logdir"):
            Monitor(logdir=run, subdir=subdir)
    assert not list(run.parent.iterdir())
