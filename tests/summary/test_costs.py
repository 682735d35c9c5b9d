"""Restarts and rewinds cost the same however many came before, and limits are refused at once."""

import cProfile
import functools
import os
import pstats
import random
import shutil
import time
import types

import numpy as np
import pytest

from simlog import EventReader, Scene, SimlogError, SummaryWriter, sweep
from simlog.summary import _digest


def calls_in(job):
    with cProfile.Profile() as profile:
        job()
    return pstats.Stats(profile).total_calls


def event_files(scene):
    return sorted(scene.glob("summary/sim/*tfevents*"))


def attempt(path, kept=1, doomed=0):
    with Scene.open(path) as scene:
        writer = scene.summaries("sim")
        writer.scalar("cells", 64, 0)
        step = scene.resume({"step": 0})["step"]
        for n in range(kept + doomed):
            writer.log({"u": step + n, "note": "text"}, step + n)
            if n + 1 == kept:
                scene.checkpoint({"step": step + kept})


@pytest.mark.parametrize("kept", [0, 1])
def test_a_restart_costs_the_same_however_many_came_before(tmp_path, kept):
    attempt(tmp_path)
    counts = [calls_in(lambda: attempt(tmp_path, kept, doomed=3)) for _ in range(48)]
    assert sum(counts[-12:]) < 1.2 * sum(counts[6:18])
    assert len(event_files(tmp_path)) == 1
    attempt(tmp_path)
    points = EventReader(tmp_path / "summary/sim").scalars("u")
    assert [(one.step, one.value) for one in points] == [(n, n) for n in range(2 + 48 * kept)]


def test_reopening_a_plain_writer_costs_the_same_however_often(run):
    def reopen(step):
        with SummaryWriter(run) as writer:
            writer.scalar("u", step, step)

    counts = [calls_in(functools.partial(reopen, step)) for step in range(110)]
    assert sum(counts[-34:]) < 1.2 * sum(counts[40:74])
    assert len(list(run.glob("*tfevents*"))) == 1
    assert [one.value for one in EventReader(run).scalars("u")] == list(range(110))


def test_the_core_logs_the_scalars_that_python_does(tmp_path, monkeypatch):
    def logged(name):
        rng = random.Random(0)
        with SummaryWriter(tmp_path / name) as writer:
            for bits in range(63):
                for tag in ("u", "é" * 200, "v" * 600):
                    writer.scalar(tag, rng.gauss(0, 1e30), 2**bits - rng.choice([0, 1, 2**bits]))
                if bits % 20 == 19:
                    writer.rewind(rng.choice([-1, 2**10]))
        (file,) = writer.logdir.glob("*tfevents*")
        reader = EventReader(file)
        points = [one for tag in reader.tags()["scalars"] for one in reader.scalars(tag)]
        assert all(abs(one.wall_time - time.time()) < 3600 for one in points)
        return [(one.step, one.value) for one in points], len(writer._run._steps["u"])

    native = logged("core")
    monkeypatch.setattr("simlog.summary._appender.core", lambda: None)
    assert native == logged("python")


def test_rewinds_and_their_reading_take_linear_work(tmp_path):
    def job(count):
        with SummaryWriter(tmp_path / str(count)) as writer:
            for step in range(count):
                writer.scalar("u", step, step)
                writer.scalar("u", -1, step + 1)
                writer.rewind(step)
        assert [one.value for one in EventReader(writer.logdir).scalars("u")] == list(range(count))

    job(1)
    assert calls_in(lambda: job(100)) < 11 * calls_in(lambda: job(10))


@pytest.mark.parametrize("seed", range(4))
def test_the_digest_knows_what_the_files_do(run, monkeypatch, seed):
    monkeypatch.setattr(_digest, "_WORTH_SAVING", 2)
    rng, writer = random.Random(seed), SummaryWriter(run)
    for _ in range(80):
        match rng.choices(["log", "rewind", "reopen"], [6, 1, 2]):
            case ["log"]:
                writer.scalar(rng.choice("ab"), 0, rng.randint(-2, 20))
            case ["rewind"]:
                writer.rewind(rng.randint(-1, 20))
            case _:
                writer, reader = SummaryWriter(run), EventReader(run)
                held = {tag: list(steps) for tag, steps in writer._run._steps.items() if steps}
                tags = reader.tags()["scalars"]
                assert held == {tag: [one.step for one in reader.scalars(tag)] for tag in tags}
    assert (run / ".simlog-digest").exists()


@pytest.mark.parametrize("fault", ["torn", "files gone", "file regrown"])
def test_a_digest_that_does_not_fit_is_passed_over(tmp_path, run, fault):
    for logdir, first in ((run, 0), (tmp_path / "other", 100)):
        with SummaryWriter(logdir) as writer:
            for step in range(first, first + 50):
                writer.scalar("u", 0, step)
    (file,), (other,) = run.iterdir(), (tmp_path / "other").iterdir()
    assert SummaryWriter(run).last_step == 49
    if fault == "torn":
        os.truncate(run / ".simlog-digest", 40)
    elif fault == "files gone":
        file.unlink()
    else:
        shutil.copy(other, file)
    assert SummaryWriter(run).last_step == {"torn": 49, "files gone": None}.get(fault, 149)


@pytest.mark.parametrize("obstacle", ["a live writer", "a torn end", "a hard link", "no locks"])
def test_a_file_that_is_not_safe_to_go_on_in_is_left_as_it_is(tmp_path, monkeypatch, obstacle):
    path = tmp_path / "scene"
    attempt(path)
    (file,), other = event_files(path), Scene.at(path)
    if obstacle == "a live writer":
        other.summaries("sim")
    elif obstacle == "a torn end":
        file.write_bytes(file.read_bytes() + b"\x30\0\0")
    elif obstacle == "a hard link":
        os.link(file, tmp_path / "backup")
    else:
        monkeypatch.setenv("SIMLOG_LOCKING", "0")
    before = file.read_bytes()
    attempt(path)
    assert file.read_bytes() == before and len(event_files(path)) == 2
    assert [one.step for one in EventReader(file.parent).scalars("u")] == [0, 1]


def nested(wrap):
    return functools.reduce(lambda inner, _: wrap(inner), range(2000), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: w.histogram("h", [1, 2], 0, bins=10**10), "1,000,000 bins"),
        (lambda w: w.histogram("h", [1, 2], 0, bins=np.int64(10**10)), "1,000,000 bins"),
        (lambda w: w.histogram("h", [1, 2], 0, bins=range(10**10)), "1,000,000 bins"),
        (lambda w: w.histogram("h", range(10**10), 0), "more than"),
        (lambda w: w.hparams({"a": range(10**10)}), "more than"),
        (lambda w: w.hparams(nested(lambda inner: {"a": inner})), "128 deep"),
        (lambda w: w.hparams({"a": nested(lambda inner: [inner])}), "128 deep"),
        (lambda w: w.hparams({"a": nested(lambda inner: types.SimpleNamespace(a=inner))}), "deep"),
        (lambda w: w.text("t", nested(lambda inner: {"a": inner}), 0), "deep"),
        (lambda w: sweep(print, {"a": range(10**10)}, w.logdir), "1,000,000 parameter sets"),
        (lambda w: sweep(print, dict.fromkeys("ab", range(10**4)), w.logdir), "1,000,000"),
    ],
)
def test_input_past_a_limit_is_refused(writer, read, call, message):
    with pytest.raises(SimlogError, match=message):
        call(writer)
    assert read().last_step is None
