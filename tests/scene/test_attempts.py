"""Which checkpoints stay, which one a job goes on from, and the history of its starts."""

import cProfile
import getpass
import json
import pstats
import socket
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog import CorruptSceneError, MissingDataError, Scene
from simlog.errors import InputError, InputTypeError

pytestmark = pytest.mark.filterwarnings("error")


def steps_of(scene):
    return [one.read()["step"] for one in scene.checkpoints]


def test_labelled_kept_and_best_checkpoints_stay_beside_the_newest(tmp_path):
    options = {1: {"label": "spun up"}, 2: {"keep": None}, 4: {"score": 0.5}, 5: {"score": np.nan}}
    options |= {3: {"score": np.float32(2)}, 7: {"score": 1}}
    for step in range(10):
        with Scene.open(tmp_path) as scene:
            scene.write({"step": step}, time=step / 2)
            scene.checkpoint({"step": step}, **{"keep": 2, **options.get(step, {})})
    assert [(one.frame, one.time, one.label, one.score) for one in scene.checkpoints] == [
        (1, 0.5, "spun up", None),
        (2, 1.0, None, None),
        (4, 2.0, None, 0.5),
        (8, 4.0, None, None),
        (9, 4.5, None, None),
    ]
    with scene:
        scene.checkpoint({"step": 10}, keep=1, label="end", score=0)
    assert steps_of(scene) == [1, 2, 9, 10]


@pytest.mark.parametrize("size", [4, 4000])
@pytest.mark.parametrize("dtype", ["f2", "f8", "c8", [("x", "f4")]])
@pytest.mark.parametrize(
    ("counts", "steps"),
    [
        ([0, 0, 0, 1, 2, 4, 4], [2, 5, 6]),  # It spreads.
        ([1, 1, 1, 4, 4, 4, 4], [2, 5, 6]),  # There is land.
        ([0, 1, 1, 4, 4, 4, 4], [0, 2, 5, 6]),  # The first step marks the land.
        ([0, 4, 4, 4, 4, 4, 4], [0, 5, 6]),
        ([0, 0, 4, 4, 0, 0, 0], [5, 6]),  # It recovers.
    ],
)
def test_the_last_healthy_checkpoint_outlives_a_blow_up(tmp_path, size, dtype, counts, steps):
    with Scene.open(tmp_path) as scene:
        for step, count in enumerate(counts):
            state = {"u": np.where(np.arange(size) < count, np.inf, 1).astype(dtype), "step": step}
            scene.checkpoint(state, keep=2) if step else scene.resume(state)
    assert steps_of(scene) == steps


@pytest.mark.parametrize(
    "options", [{"label": 3}, {"label": ""}, {"score": "low"}, {"score": np.ones(2)}, {"score": 1j}]
)
def test_a_bad_label_or_score_is_refused(scene, options):
    with pytest.raises(simlog.SimlogError, match=next(iter(options))):
        scene.checkpoint(1, **options)
    assert scene.checkpoints == []


def test_resume_goes_back_to_a_label_or_a_checkpoint(scene, tmp_path):
    for step in range(6):
        scene.write({"step": step})
        scene.checkpoint({"step": step}, keep=None, label="even" if step % 2 == 0 else None)
    last = scene.checkpoints[-1]
    with pytest.raises(MissingDataError, match="label 'evn'. Did you mean 'even'"):
        scene.resume({"step": 0}, checkpoint="evn")
    with pytest.raises(InputTypeError, match="a label or one of scene.checkpoints, not 2"):
        scene.resume({"step": 0}, checkpoint=2)
    assert scene.resume({"step": 0}, checkpoint="even") == {"step": 4}
    with pytest.raises(MissingDataError, match="after frame 5, is not one of"):
        scene.resume({"step": 0}, checkpoint=last)
    assert scene.resume({"step": 0}, checkpoint=scene.checkpoints[1]) == {"step": 1}
    assert scene.frames == steps_of(scene) == [0, 1]


def test_a_chosen_checkpoint_that_is_damaged_has_no_stand_in(scene, flip):
    scene.checkpoint(np.zeros(2000))
    scene.checkpoint(np.random.default_rng(0).random(2000), label="best")
    log = max(Path(scene.path).glob("store/checkpoints/*/store/000001.log"))
    flip(log, log.stat().st_size // 2)
    with pytest.raises(CorruptSceneError):
        scene.resume(np.zeros(2000), checkpoint="best")
    assert len(scene.checkpoints) == 2


@pytest.mark.parametrize("options", [{"keep": None}, {"label": "a"}])
def test_a_checkpoint_costs_the_same_however_many_are_kept(tmp_path, options):
    calls = []
    with Scene.open(tmp_path) as scene:
        for _ in range(40):
            with cProfile.Profile() as profile:
                scene.checkpoint(1, **options)
            calls.append(pstats.Stats(profile).total_calls)
    assert calls[-1] < calls[4] + 35


JOB = """
    import os, sys, simlog
    scene = simlog.Scene.open("run")
    state = scene.resume({"dt": float(sys.argv[1])})
    def work():
        scene.write(state)
        exec(sys.argv[3])
    if sys.argv[2] == "with":
        with scene:
            work()
    else:
        work()
"""


@pytest.mark.parametrize(
    ("style", "ending", "status", "error"),
    [
        ("with", "1 / 0", 1, "ZeroDivisionError"),
        ("bare", "1 / 0", 1, "ZeroDivisionError"),
        ("with", "sys.exit(3)", 3, "SystemExit"),
        ("with", "os._exit(9)", 9, None),
    ],
)
def test_a_run_that_failed_before_a_checkpoint_starts_from_the_script(
    run_python, tmp_path, style, ending, status, error
):
    run_python(JOB, 0, style, ending, status=status)
    with Scene.open(tmp_path / "run") as scene:
        (first,) = scene.history
        assert (first.error, first.ended is None) == (error, error is None)
        script = {"dt": 0.5, "new": 1}
        assert scene.resume(script) is script and scene.frames == []
    assert [one.read() for one in scene.checkpoints] == [script]


@pytest.mark.parametrize(("style", "ending"), [("with", ""), ("bare", ""), ("with", "sys.exit()")])
def test_a_finished_run_is_not_wiped_by_another_start(run_python, tmp_path, style, ending):
    run_python(JOB, 1, style, ending)
    for _ in range(2):
        with pytest.raises(InputError, match="is finished"), Scene.open(tmp_path / "run") as scene:
            scene.resume({"dt": 1.0})
    assert scene.read() == {"dt": 1.0} and len(scene.history) == 1
    with scene:
        scene.rewind(-1)
        assert scene.resume({"dt": 2.0}) == {"dt": 2.0}


@pytest.mark.parametrize("is_killed", [False, True])
def test_without_a_history_only_a_killed_run_loses_its_frames(run_python, tmp_path, is_killed):
    job = "import os, simlog; s = simlog.Scene.open('run'); s.checkpoint(1); s.write(2); s.flush()"
    run_python(f"{job}; os._exit(0)" if is_killed else job)
    with Scene.open(tmp_path / "run") as scene:
        if is_killed:
            assert scene.resume(0) == 1 and scene.frames == []
        else:
            with pytest.raises(InputError, match="is finished"):
                scene.resume(0)


def test_history_has_each_attempt_and_travels_with_the_scene(tmp_path):
    before = datetime.now(UTC)
    for _ in range(3):
        with Scene.open(tmp_path / "run") as scene:
            step = scene.resume(0)
            assert scene.history[-1].ended is None
            scene.write_frames(np.zeros(2))
            scene.checkpoint(step + 1)
    assert [one.first_frame for one in scene.history] == [0, 2, 4]
    times = [before, *(time for one in scene.history for time in (one.started, one.ended))]
    assert times == sorted(times) and times[-1] <= datetime.now(UTC)
    versions = scene.history[0].versions
    assert (versions["numpy"], versions["simlog"]) == (np.__version__, simlog.__version__)
    assert Scene.at(simlog.convert(scene, tmp_path / "copy")).history == scene.history


def test_history_has_the_scripts_commit_and_nothing_private(run_python, tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/job.py").write_text("import simlog; simlog.Scene.open('run').resume(0)")
    job = "import runpy; runpy.run_path('code/job.py', run_name='__main__')"
    monkeypatch.setenv("API_TOKEN", "sesame")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    run_python(job, "--password=sesame")
    git = ["git", "-C", tmp_path / "code", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for command in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "Start"]):
        subprocess.run([*git, *command], check=True)
    run_python(job)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    history = Scene.at(tmp_path / "run").history
    assert [one.commit for one in history] == [None, commit]
    text = json.dumps(list(map(vars, history)), default=str)
    assert not any(word in text for word in ("sesame", str(tmp_path), socket.getfqdn() + '"'))
    assert f'"{getpass.getuser()}"' not in text


def test_a_damaged_history_raises_and_does_not_keep_a_job_from_resuming(scene, flip):
    scene.resume(0)
    scene.checkpoint(1)
    scene.close()
    flip(Path(scene.path, "store/history/000000"), 30)
    with pytest.raises(CorruptSceneError, match="history/000000 is damaged"):
        _ = scene.history
    assert scene.resume(0) == 1


def test_a_log_that_starts_as_nan_does_not_hide_a_blow_up(tmp_path):
    state = {"u": np.ones(4), "log": np.full(100, np.nan)}
    with Scene.open(tmp_path) as scene:
        scene.resume(state)
        for step in range(20):
            state["log"][step], state["u"][:] = step, 1 if step < 6 else np.nan
            scene.write({"step": step})
            scene.checkpoint(state, keep=2)
    assert [one.frame for one in scene.checkpoints][-3:] == [5, 18, 19]
