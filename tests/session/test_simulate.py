"""A session that runs a job: schedules, means, restarts and signals."""

import collections
import dataclasses
import datetime
import math
import runpy
import signal
import threading
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simlog import EventReader, Every, Scene, Session
from simlog.errors import IncompatibleStructs, InputError, SimlogError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def stepper(*sizes):
    """Its steps take these times in turn."""
    return lambda s: {"n": s["n"] + 1, "t": s["t"] + sizes[s["n"] % len(sizes)]}


def job(path, outputs, advance, start=None, *, scene_options={}, **options):  # noqa: B006
    with Scene.open(path, **scene_options) as scene, Session(scene) as session:
        for fetch, every, *more in outputs:
            session.record(fetch, every, **dict(*more))
        options.setdefault("time", lambda s: s["t"])
        session.simulate(advance, start or {"n": 0, "t": 0.0}, **options)
    return scene


def step_of(s):
    return {"n": s["n"]}


def steps(scene, name="n"):
    return scene.read_frames(name).tolist()


# Schedules.


def test_the_start_and_the_last_step_are_recorded(tmp_path):
    scene = job(tmp_path, [(step_of, 5)], stepper(0.5), steps=10, time=None)
    assert steps(scene) == [0, 5, 10] and scene.times == [0, 5, 10]


@pytest.mark.parametrize(
    ("size", "interval", "count"),
    [
        (0.1, 1.0, 10),  # Ten of them add up to less than 1.
        (0.1, 0.3, 3),
        (1 / 6, 1.0, 6),
        (0.001, 0.1, 100),
        (float(np.float32(0.01)), 1.0, 100),
        (np.float32(0.01), 0.5, 50),
    ],
)
def test_no_output_is_a_step_late_or_missing_however_long_the_run(tmp_path, size, interval, count):
    marks = 40 if isinstance(size, np.float32) else 300
    outputs = [(step_of, Every(time=interval))]
    start = {"n": 0, "t": type(size)(0)}
    scene = job(tmp_path, outputs, stepper(size), start, until=marks * interval)
    assert steps(scene) == list(range(0, marks * count + 1, count))


@settings(max_examples=30)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=4), st.integers(1, 30), st.integers(-9, 9))
def test_an_output_is_due_where_exact_arithmetic_says(tmp_path_factory, sizes, interval, first):
    advance, state, wanted = stepper(*sizes), {"n": 0, "t": first}, [0]
    while state["t"] < 200:
        before, state = state, advance(state)
        wanted += [state["n"]] * (state["t"] // interval > before["t"] // interval)
    outputs, advance = [(step_of, Every(time=interval / 70))], stepper(*(n / 70 for n in sizes))
    start = {"n": 0, "t": first / 70}
    scene = job(tmp_path_factory.mktemp("run"), outputs, advance, start, until=200 / 70)
    assert steps(scene) == wanted and scene.checkpoints[-1].read()["n"] == state["n"]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_an_adaptive_solver_lands_on_each_mark_without_a_tiny_step(tmp_path, dtype):
    sizes = []

    def advance(t):
        sizes.append(dtype(min(0.07, session.next_time - t)))
        return t + sizes[-1]

    with Scene.open(tmp_path) as scene, Session(scene) as session:
        session.record(lambda t: {"a": t}, Every(time=0.1))
        session.record(lambda t: {"b": t}, Every(time=0.3))
        final = session.simulate(advance, dtype(0), until=9.95, time=lambda t: t)
    assert steps(scene, "a") == pytest.approx(np.arange(100) / 10) and len(scene.frames) == 100
    assert steps(scene, "b") == pytest.approx(np.arange(34) * 0.3) and final == pytest.approx(9.95)
    assert min(sizes) > 0.02 and session.next_time == math.inf


def test_the_wall_clock_makes_an_output_due(tmp_path):
    def advance(s):
        time.sleep(0.3 if s["n"] == 3 else 0)
        return stepper(1)(s)

    outputs = [(step_of, Every(seconds=0.25)), (lambda s: {"never": 0}, Every(seconds=1e6))]
    scene = job(tmp_path, outputs, advance, steps=6)
    assert {0, 4} <= set(steps(scene)) and scene.frames_with("never") == [0]


def test_what_is_not_due_is_not_asked_for(tmp_path):
    calls = collections.Counter()

    def counted(name, function):
        return lambda s: calls.update([name]) or function(s)

    outputs, time = [(counted("fetch", step_of), 50)], counted("time", lambda s: s["t"])
    job(tmp_path, outputs, stepper(0.1), steps=100, time=time)
    assert calls == {"fetch": 3, "time": 3}


@dataclasses.dataclass
class Totals:
    mass: float


@pytest.mark.parametrize("options", [{}, {"background": True}, {"format": "npz"}])
def test_outputs_that_are_due_together_share_a_frame(tmp_path, options):
    outputs = [
        ({"sea": {"a": lambda s: s["n"]}, "unit": "m"}, 2),
        (lambda s: {"sea": {"b": -s["n"]}}, 3),
        (lambda s: Totals(s["t"]), 6),
        (lambda s: {"odd": 1} if s["n"] == 1 else None, 1),
        (lambda s: {"energy": 2 * s["n"]}, 3, {"summary_key": "sim"}),
    ]
    scene = job(tmp_path, outputs, stepper(0.5), steps=6, scene_options=options)
    assert scene.times == [0, 0.5, 1, 1.5, 2, 3]
    assert scene.read(frame=-1) == {"sea": {"a": 6, "b": -6}, "unit": "m", "mass": 3}
    assert scene.read(frame=3) == {"sea": {"b": -3}}
    points = EventReader(tmp_path / "summary/sim").scalars("energy")
    assert [(point.step, point.value) for point in points] == [(0, 0), (3, 6), (6, 12)]


def test_times_may_be_dates(tmp_path):
    day = datetime.datetime(2020, 1, 1)
    scene = job(
        tmp_path,
        [(step_of, Every(time=6))],
        stepper(datetime.timedelta(hours=2)),
        {"n": 0, "t": day},
        until=day + datetime.timedelta(hours=12),
        scene_options={"time_units": "hours since 2020-01-01"},
    )
    assert scene.times == [0, 6, 12]


# Means.


def wave(s):
    return np.sin(s["t"] * np.arange(1, 4)).astype(np.float32)


MEAN = {"average": True}


@pytest.mark.parametrize("sizes", [(0.1,), (0.1, 0.03, 0.25)])
def test_a_mean_is_the_trapezoid_rule_over_its_window(tmp_path, sizes):
    outputs = [(lambda s: {"u": wave(s)}, 1), (lambda s: {"mean": wave(s)}, Every(time=1), MEAN)]
    scene = job(tmp_path, outputs, stepper(*sizes), until=3.5)
    u, t = scene.read_frames("u").astype(float), np.array(scene.times)
    ends = [0, *scene.frames_with("mean")]
    assert t[ends] == pytest.approx([0, 1, 2, 3], abs=0.25)
    for first, last, mean in zip(ends, ends[1:], scene.read_frames("mean"), strict=False):
        some = slice(first, last + 1)
        wanted = np.trapezoid(u[some], t[some], axis=0) / (t[last] - t[first])
        np.testing.assert_allclose(mean, wanted, rtol=1e-12, atol=1e-14, strict=True)


def test_a_mean_of_a_state_that_changes_in_place_is_summed_in_float64(tmp_path):
    def advance(s):
        s["u"] += 1
        s["t"] += 1

    start = {"u": np.full(2, 2**23, np.float32), "t": 0}
    scene = job(tmp_path, [(lambda s: {"u": s["u"]}, 999, MEAN)], advance, start, steps=999)
    assert steps(scene, "u") == [[2**23 + 499.5] * 2]


@pytest.mark.heavy
def test_a_mean_keeps_masks_units_and_axes_and_takes_any_librarys_arrays(tmp_path):
    import jax.numpy as jnp
    import torch
    import unyt
    import xarray as xr

    def fetch(s):
        u = np.full(2, s["t"])
        return {
            "masked": np.ma.masked_array(u, [s["n"] == 1, False]),
            "km": u * unyt.km,
            "labelled": xr.DataArray(u, {"x": [3, 5]}, "x"),
            "frameworks": [jnp.asarray(u), torch.tensor(u, requires_grad=True), s["n"], 1j],
        }

    for count in (3, 4):
        scene = job(tmp_path, [(fetch, 2, MEAN)], stepper(1.0), steps=count)
    first, second = (
        scene.read(fetch({"n": 0, "t": 0.0}) | {"frameworks": [None] * 4}, n) for n in (0, 1)
    )
    assert (first["masked"].tolist(), second["masked"].tolist()) == ([None, 1], [3, 3])
    assert second["km"].to_value("m").tolist() == [3000, 3000] and second["labelled"].sel(x=5) == 3
    assert [np.ravel(one)[0] for one in second["frameworks"]] == [3, 3, 3, 1j]


@pytest.mark.parametrize(
    ("fetch", "message"),
    [
        (lambda s: {"name": "a"}, "'name': this str is not a number"),
        (lambda s: {"drops": np.zeros(s["n"])}, r"'drops'.* had the shape \(0,\), and has \(1,\)"),
        (lambda s: {str(s["n"]): 1}, "only some steps have it"),
    ],
)
def test_what_has_no_mean_is_refused(tmp_path, fetch, message):
    with pytest.raises(SimlogError, match=message):
        job(tmp_path, [(fetch, 2, MEAN)], stepper(1), steps=2)


# Restarts.

OUTPUTS = [
    (lambda s: {"u": wave(s)}, Every(time=0.5)),
    (lambda s: {"mean": wave(s)}, Every(time=0.7), MEAN),
    (lambda s: {"peak": wave(s).max()}, 2, {"summary_key": "sim"}),
    (lambda s: {"smooth": wave(s).max()}, 5, {"summary_key": "sim", **MEAN}),
]


def content(scene):
    curves = EventReader(f"{scene.path}/summary/sim")
    return [
        scene.times,
        [scene.read(frame=frame) for frame in scene.frames],
        [[one.step, one.value] for tag in ("peak", "smooth") for one in curves.scalars(tag)],
        scene.checkpoints[-1].read(),
    ]


def failing_at(step, advance):
    return lambda s: 1 / 0 if s["n"] == step else advance(s)


def test_a_job_that_fails_or_is_extended_ends_as_an_unbroken_one(tmp_path, assert_same):
    advance = stepper(0.1, 0.1, 0.13)
    whole = job(tmp_path / "whole", OUTPUTS, advance, until=4)
    for step in (0, 2, 7, 8, 20):
        with pytest.raises(ZeroDivisionError):
            job(tmp_path / "run", OUTPUTS, failing_at(step, advance), until=4, checkpoint=3)
        assert Scene.at(tmp_path / "run").checkpoints[-1].read()["n"] == step // 3 * 3
    for end, order in [(2.6, 1), (2.6, -1), (4, 1), (4, 1)]:
        scene = job(tmp_path / "run", OUTPUTS[::order], advance, until=end)
    with pytest.raises(InputError, match="no checkpoint holds the state"):
        job(tmp_path / "run", OUTPUTS, advance, until=1)
    assert_same(content(scene), content(whole))
    assert scene.checkpoints[-1].time == scene.checkpoints[-1].read()["t"]


def test_a_failure_that_the_script_catches_does_not_pass_for_the_end(tmp_path):
    with Scene.open(tmp_path) as scene, Session(scene) as session:
        session.record(step_of)
        with pytest.raises(ZeroDivisionError):
            session.simulate(failing_at(2, stepper(1)), {"n": 0, "t": 0}, steps=3)
    assert steps(job(tmp_path, [(step_of, 1)], stepper(1), steps=3)) == [0, 1, 2, 3]


def test_a_changed_schedule_takes_effect_from_the_restart_on(tmp_path):
    def outputs(interval, *more):
        means = [(lambda s, name=name: {name: s["t"]}, interval, MEAN) for name in ("mean", *more)]
        return [(step_of, Every(time=interval)), *means]

    job(tmp_path, outputs(10), stepper(1), steps=25)
    job(tmp_path, outputs(4, "late"), stepper(1), steps=32)
    scene = job(tmp_path, outputs(4, "on_time"), stepper(1), steps=36)
    assert steps(scene) == [0, 10, 20, 28, 32, 36] and steps(scene, "mean") == [5, 15, 24, 30, 34]
    assert (steps(scene, "late"), steps(scene, "on_time")) == ([30], [34])


def test_a_leaf_that_joins_a_mean_leaves_the_others_running(tmp_path):
    job(tmp_path, [(step_of, 4, {"average": True})], stepper(1), steps=6)
    both = (lambda s: {"n": s["n"], "more": {"k": 10 * s["n"]}}, 4, {"average": True})
    scene = job(tmp_path, [both], stepper(1), steps=16)
    assert steps(scene) == [2, 6, 10, 14] and steps(scene, "more.k") == [100, 140]


def test_a_cell_that_holds_the_fill_value_at_any_step_does_so_in_the_mean(tmp_path):
    def tide(s):
        return {"h": np.array([1e20, 1e20 if s["n"] == 2 else 1, 3], np.float32)}

    with Scene.open(tmp_path) as scene:
        scene.annotate("h", fill_value=1e20)
    outputs = [(tide, Every(time=0.7), {"average": True})]
    job(tmp_path, outputs, stepper(0.1), steps=3)
    means = job(tmp_path, outputs, stepper(0.1), steps=42).read_frames("h")
    assert (means[:, 0] == 1e20).all() and np.allclose(means[:, 2], 3)
    assert means[0, 1] == 1e20 and np.allclose(means[1:, 1], 1)


def test_a_finished_job_that_starts_again_keeps_what_was_added_to_it(tmp_path):
    with job(tmp_path, [(step_of, 1)], stepper(1), steps=3) as scene:
        scene.write({"late": 1.0}, frame=2)
        scene.write_static({"fit": 2.0})
        scene.summaries("results").scalar("score", 1.0, 0)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*tfevents*")}
    with pytest.raises(InputError, match="has gone on to step 3"):
        job(tmp_path, [(step_of, 1)], stepper(1), steps=2)
    scene = job(tmp_path, [(step_of, 1)], stepper(1), steps=3)
    assert scene.read(frame=2) == {"n": 2, "late": 1.0, "fit": 2.0}
    assert before and {path: path.read_bytes() for path in before} == before


def test_a_cell_is_valid_in_a_mean_if_it_is_at_each_step(tmp_path):
    def tide(s):
        wet = np.array([True, s["n"] != 2, False, True, True])
        return {"h": np.where(wet, 1.0, 1e20), "wet": wet}

    with Scene.open(tmp_path) as scene:
        scene.annotate("h", valid="wet")
    scene = job(tmp_path, [(tide, 4, {"average": True})], stepper(0.1, 0.37), steps=8)
    assert scene.read_frames("wet")[:, :3].tolist() == [[True, False, False], [True, True, False]]
    assert scene.ranges("h").max.tolist() == [1, 1]


def test_an_edited_script_is_noticed(tmp_path):
    job(tmp_path, [], stepper(1), steps=2)
    with pytest.raises(IncompatibleStructs, match="'dye' is new"):
        job(tmp_path, [], lambda s: s, {"n": 0, "t": 0.0, "dye": 1}, steps=3)
    scene = job(tmp_path, [], dict, {"n": 0, "t": 0.0, "dye": 1}, steps=3, time=None, edits="take")
    assert scene.checkpoints[-1].read() == {"n": 2, "t": 2, "dye": 1}


def test_a_label_marks_the_end_of_a_stage_also_if_the_script_runs_again(tmp_path):
    for _ in range(2):
        with Scene.open(tmp_path) as scene, Session(scene) as session:
            session.record(lambda n: {"mean": n}, 4, average=True)
            state = session.simulate(lambda n: n + 1, 0, steps=2, label="spun up")
            assert session.simulate(lambda n: n + 1, state, steps=8, checkpoint=1, keep=1) == 8
    found = [(one.label, one.read()) for one in scene.checkpoints]
    assert found == [("spun up", 2), (None, 7), (None, 8)]
    assert steps(scene, "mean") == [2, 6]


def test_a_checkpoint_by_hand_counts_only_where_its_step_is_known(tmp_path):
    with Scene.open(tmp_path) as scene, Session(scene) as session:
        session.record(lambda n: {"n": n})
        with pytest.raises(InputError, match="simulate takes the checkpoints"):
            session.simulate(scene.checkpoint, 0, steps=1)
        scene.checkpoint(10 * session.simulate(lambda n: n + 1, 0, steps=2), label="kicked")
        scene.close()
        assert session.simulate(lambda n: n + 1, 0, steps=3) == 21
        scene.write({"n": 22})
        scene.checkpoint(22)
        with pytest.raises(InputError, match="not taken by simulate"):
            session.simulate(lambda n: n + 1, 0, steps=5)
    assert steps(scene) == [0, 1, 2, 21, 22]


@pytest.mark.heavy
def test_jax_and_torch_states_go_on(tmp_path, assert_same):
    import jax
    import torch

    def run(path, until):
        torch.manual_seed(0)
        start = {"key": jax.random.key(0), "t": jax.numpy.float32(0), "net": torch.nn.Linear(1, 1)}

        def advance(s):
            s["key"], noise = jax.random.split(s["key"])
            s["net"].bias.data += float(jax.random.normal(noise))
            s["t"] += 0.1

        outputs = [(lambda s: {"bias": s["net"].bias}, Every(time=0.3), MEAN)]
        return job(tmp_path / path, outputs, advance, start, until=until).read_frames("bias")

    run("a", 0.7)
    assert_same(run("a", 1.5), whole := run("b", 1.5))
    assert len(whole) == 5


# Signals.


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2])
def test_a_signal_finishes_the_step_and_saves_it(tmp_path, number):
    def advance(s):
        if s["n"] == 3:
            signal.raise_signal(number)
        return stepper(1)(s)

    before = signal.signal(number, own := lambda *_: pytest.fail("It was to wait."))
    try:
        with pytest.raises(SystemExit) as caught:
            job(tmp_path, [(step_of, 2)], advance, steps=100)
        assert (caught.value.code, signal.getsignal(number)) == (128 + number, own)
    finally:
        signal.signal(number, before)
    scene = Scene.at(tmp_path)
    assert (steps(scene), scene.checkpoints[-1].read()["n"]) == ([0, 2, 4], 4)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_still_ends_at_a_signal(run_python):
    run_python("""
        import os, signal, simlog
        def advance(_):
            if not os.fork():
                signal.raise_signal(signal.SIGTERM)
                os._exit(0)
            return os.waitstatus_to_exitcode(os.wait()[1])
        session = simlog.Session(simlog.Scene.open("run"))
        assert session.simulate(advance, 0, steps=1) == -signal.SIGTERM
    """)


def test_a_job_runs_in_a_thread(tmp_path):
    arguments = tmp_path, [(step_of, 1)], stepper(1)
    (thread := threading.Thread(target=job, args=arguments, kwargs={"steps": 2})).start()
    thread.join()
    assert steps(Scene.at(tmp_path)) == [0, 1, 2]


@pytest.mark.parametrize("kind", ["plain", "background", "ranks"])
def test_a_job_that_is_interrupted_at_random_ends_as_an_unbroken_one(tmp_path, kind):
    stress = runpy.run_path(str(Path(__file__).parents[1] / "stress/sessions.py"))
    assert stress["interruptions"](tmp_path, kind, 4).total() > 0


# Mistakes.


@pytest.mark.parametrize(
    "given",
    [
        *({}, {"steps": 1, "time": 1}, {"steps": 0}, {"steps": 1.5}, {"steps": True}),
        *({"time": 0}, {"time": math.inf}, {"time": "1"}, {"seconds": math.nan}, {"seconds": -1}),
    ],
)
def test_a_bad_schedule_is_refused(given):
    with pytest.raises(SimlogError, match="steps|time|seconds"):
        Every(**given)


def test_an_interval_is_the_number_that_was_typed():
    assert Every(time=np.float32(0.1)) == Every(time=Fraction(1, 10)) == Every(time=0.1)


@pytest.mark.parametrize(
    ("outputs", "options", "message"),
    [
        ([({"u": np.ones(2)}, 1)], {}, "a function of the state"),
        ([(step_of, 0.5)], {}, r"every must be .*Every\(time=0.1\)"),
        ([(step_of, 1, {"summary_key": "../up"})], {}, "summary key"),
        ([(step_of, 1), (step_of, 7, MEAN)], {}, "both named 'n'"),
        ([(step_of, 2), (lambda s: {"n": {"a": 1}}, 3)], {}, "both named 'n'"),
        ([], {"steps": None}, "needs an end"),
        ([], {"steps": -1}, "steps"),
        ([], {"until": math.nan}, "finite"),
        ([], {"time": 0.0}, "functions of the state"),
        ([], {"time": lambda s: None}, "not None"),
        ([], {"checkpoint": "daily"}, "checkpoint must be"),
        ([], {"keep": 0}, "keep"),
        ([], {"label": 1}, "label"),
        ([], {"edits": "yes"}, "edits"),
    ],
)
def test_a_bad_argument_raises_before_the_first_step(tmp_path, outputs, options, message):
    with pytest.raises(SimlogError, match=message):
        job(tmp_path, outputs, lambda s: pytest.fail("It took a step."), **{"steps": 5, **options})
    assert Scene.at(tmp_path).frames == []


@pytest.mark.parametrize("size", [0, -1, math.nan, 1e-20])
def test_a_time_that_does_not_advance_raises(tmp_path, size):
    with pytest.raises(InputError, match="does not advance|finite"):
        job(tmp_path, [], stepper(1, size), until=10)


# What is shown.


def test_the_step_and_each_output_are_spans(tmp_path):
    with Scene.open(tmp_path) as scene, Session(scene) as session, session.profiler() as profiler:
        session.record(step_of, 2)
        session.record({"peak": lambda s: s["t"]}, summary_key="sim")
        session.simulate(stepper(1), {"n": 0, "t": 0}, steps=4)
    calls = {cost.name: cost.calls for cost in profiler.costs()}
    assert [calls[name] for name in ("step", "step_of", "peak", "scene.write")] == [4, 3, 5, 3]


def test_progress_shows_on_a_terminal_alone(tmp_path, capsys, monkeypatch):
    job(tmp_path, [], stepper(0.5), until=1)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    job(tmp_path, [], stepper(0.5), until=2.2)
    shown = capsys.readouterr().err
    assert "1 of 2.2" in shown and "100%" in shown
