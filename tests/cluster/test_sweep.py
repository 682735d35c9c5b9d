"""Sweeps in a local directory. Most use threads, so that a test sees what its runs do."""

import collections
import json
import pickle
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simlog
from simlog import Dataset, Scene, sweep
from simlog._storage import storage_at
from simlog.cluster import SweepError, _scenes
from simlog.cluster._parameters import parameter_sets
from simlog.errors import CorruptSceneError, InputError, InputTypeError


@pytest.fixture
def threads():
    with ThreadPoolExecutor(2) as pool:
        yield pool


def record(scene, **values):
    scene.write({"given": repr(values)})


def test_grid_runs_each_combination_in_order(tmp_path, threads):
    grid = {"size": range(2, 4), "solver": ("cg", "fft"), "dt": np.array([0.5])}

    def simulate(scene, size, solver, dt):
        scene.write({"u": np.full(size, dt), "solver": solver})

    dataset = sweep(simulate, grid, tmp_path, executor=threads)
    wanted = [{"size": n, "solver": s, "dt": 0.5} for n in (2, 3) for s in ("cg", "fft")]
    assert [scene.properties for scene in dataset] == wanted
    assert [Path(scene).name for scene in dataset] == [f"sim_00000{n}" for n in range(4)]
    for scene, values in zip(dataset, wanted, strict=True):
        assert scene.read()["u"].tolist() == [0.5] * values["size"]
        assert scene.read()["solver"] == values["solver"]
    assert list(Dataset.load(tmp_path)) == list(dataset)


def test_runs_get_their_own_copy_of_the_values_as_given(tmp_path, threads):
    def simulate(scene, start, shape, seed):
        assert (start.dtype, shape) == (np.float32, (2, 3))
        start += 1
        scene.write(start)

    grid = {"start": [np.zeros(2, np.float32)], "shape": [(2, 3)], "seed": range(3)}
    dataset = sweep(simulate, grid, tmp_path, executor=threads)
    assert [scene.read().tolist() for scene in dataset] == [[1, 1]] * 3


def test_rerun_skips_finished_resumes_failed_and_adds_new(tmp_path, threads):
    calls, broken = [], {2}

    def simulate(scene, n, mode):
        calls.append((n, scene.frames))
        scene.put_properties(n="overwritten", result=1)
        for frame in range(len(scene.frames), 4):
            if n in broken and frame == 2:
                raise FloatingPointError("diverged")
            scene.write({"u": n * frame})

    with pytest.raises(SweepError):
        sweep(simulate, {"n": [1, 2], "mode": ["a"]}, tmp_path, executor=threads)
    with pytest.warns(UserWarning, match="Left out 1 of the 2 scenes.*sim_000001"):
        assert len(Dataset.load(tmp_path)) == 1
    calls.clear(), broken.clear()
    again = [{"mode": np.str_("a"), "n": n} for n in (3, np.int8(2), np.float32(1))]
    dataset = sweep(simulate, again, tmp_path, executor=threads)
    assert sorted(calls) == [(2, []), (2, []), (2, [0, 1]), (3, [])]  # It restores no state.
    assert [Path(scene).name for scene in dataset] == ["sim_000002", "sim_000001", "sim_000000"]
    assert dataset[1].read_frames("u").tolist() == [0, 2, 4, 6]
    assert len(Dataset.load(tmp_path)) == 3


def test_other_scenes_are_left_alone_and_removed_ones_run_again(tmp_path, threads):
    Scene.create(tmp_path, properties={"n": 0}).close()
    first = sweep(record, {"n": [0, 1]}, tmp_path, executor=threads)
    first[0].remove()
    second = sweep(record, {"n": [0, 1]}, tmp_path, executor=threads)
    assert [Path(scene).name for scene in second] == ["sim_000003", "sim_000002"]
    assert [scene.frames for scene in Scene.list(tmp_path)] == [[], [0], [0]]


def test_all_failures_are_reported_with_their_tracebacks(tmp_path, threads):
    def solve(n):
        if n == 4:
            raise SystemExit(3)
        return 1 / (n % 2)

    with pytest.raises(SweepError) as caught:
        sweep(lambda scene, n: scene.write(solve(n)), {"n": range(5)}, tmp_path, executor=threads)
    error, text = caught.value, str(caught.value)
    assert isinstance(error, simlog.SimlogError)
    assert text.startswith(f"3 of 5 runs in {tmp_path} failed.")
    assert "sim_000000 (n=0)\nsim_000002 (n=2)\nTraceback" in text
    assert "return 1 / (n % 2)" in text and "ZeroDivisionError" in text and "SystemExit: 3" in text
    assert "_task.py" not in text
    assert [failure.values for failure in error.failures] == [{"n": 0}, {"n": 2}, {"n": 4}]
    assert [scene.properties["n"] for scene in error.dataset] == [1, 3]
    assert pickle.loads(pickle.dumps(error)).failures == error.failures


def test_a_generator_does_not_pass_for_a_finished_run(tmp_path, threads):
    def simulate(scene, n):
        yield scene.write(n)

    with pytest.raises(SweepError, match="returned a generator"):
        sweep(simulate, {"n": [1]}, tmp_path, executor=threads)


def test_an_executor_that_is_shut_down_loses_nothing(tmp_path, threads):
    threads.shutdown()
    with pytest.raises(SweepError, match="after shutdown"):
        sweep(record, {"n": [1, 2]}, tmp_path, executor=threads)
    with ThreadPoolExecutor(1) as pool:
        sweep(record, {"n": [1, 2]}, tmp_path, executor=pool)
    assert [scene.frames for scene in Dataset.load(tmp_path)] == [[0], [0]]


def test_an_interrupt_while_scenes_are_made_leaves_no_lock(tmp_path, threads, monkeypatch):
    def interrupted(bar):
        yield next(bar.iterable)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as kept_by_a_notebook:
        patch.setattr("tqdm.tqdm.__iter__", interrupted)
        sweep(record, {"n": [1, 2]}, tmp_path, executor=threads)
    with _scenes.locked(storage_at(tmp_path), ".sweep.lock", wait=False):
        assert kept_by_a_notebook.tb and len(Scene.list(tmp_path)) == 1
    assert list(sweep(record, {"n": [1, 2]}, tmp_path, executor=threads)) == Scene.list(tmp_path)


def test_two_sweeps_share_the_work_and_run_each_set_once(tmp_path):
    calls, both = collections.Counter(), threading.Barrier(2, timeout=60)

    def simulate(scene, n):
        calls[n] += 1
        if n < 2:  # Neither passes unless the second sweep skips the run that the first holds.
            both.wait()
        scene.write(n)

    def run(_):
        with ThreadPoolExecutor(1) as pool:
            return sweep(simulate, {"n": range(8)}, tmp_path, executor=pool)

    with ThreadPoolExecutor(2) as sweeps:
        first, second = sweeps.map(run, range(2))
    assert calls == dict.fromkeys(range(8), 1)
    assert list(first) == list(second) == Scene.list(tmp_path)


def test_a_task_that_is_run_twice_at_once_writes_once(tmp_path):
    class Twice(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            super().submit(function, *arguments)
            return super().submit(function, *arguments)

    with Twice(4) as pool:
        dataset = sweep(record, {"n": range(6)}, tmp_path, executor=pool)
    assert [scene.frames for scene in dataset] == [[0]] * 6


def test_a_run_waits_for_the_lock_of_a_dying_writer(tmp_path, threads, monkeypatch):
    with pytest.raises(SweepError):
        sweep(lambda scene, n: 1 / 0, {"n": [1]}, tmp_path, executor=threads)
    with Scene.list(tmp_path)[0] as dying:
        dying.write({"given": "before"})
        with (
            monkeypatch.context() as patch,
            pytest.raises(SweepError, match="already has a writer"),
        ):
            patch.setattr(_scenes, "_DYING_SECONDS", 0)
            sweep(record, {"n": [1]}, tmp_path, executor=threads)
        monkeypatch.setattr(_scenes.time, "sleep", lambda seconds: dying.close())
        dataset = sweep(lambda scene, n: scene.rewind(-1), {"n": [1]}, tmp_path, executor=threads)
    assert dataset[0].frames == []


@pytest.mark.parametrize(
    "options",
    [{"format": "npz"}, {"compression": "none"}, {"tolerance": {"u": 0.1}, "background": True}],
)
def test_scenes_take_the_options(tmp_path, threads, options):
    def simulate(scene, n):
        assert scene._background == options.get("background", False)
        scene.write({"u": np.ones(3)})

    (scene,) = sweep(simulate, {"n": [1]}, tmp_path, executor=threads, **options)
    assert scene.frames == [0]
    for name in options.keys() - {"background"}:
        assert getattr(scene, name) == options[name]


def test_progress_counts_finished_and_failed_runs(tmp_path, threads, capsys):
    sweep(record, {"n": [1]}, tmp_path, executor=threads, progress=False)
    assert capsys.readouterr().err == ""
    with pytest.raises(SweepError):
        sweep(lambda scene, n: 1 / n, {"n": [0, 1, 2]}, tmp_path, executor=threads)
    shown = capsys.readouterr().err
    assert "1/3" in shown and "3/3" in shown and "failed=1" in shown


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"parameters": {"n": "abc"}}, InputTypeError, "'n' has 'abc'.*list of one"),
        ({"parameters": {"n": 3}}, InputTypeError, "list of one"),
        ({"parameters": {"n": np.array(3)}}, InputTypeError, "list of one"),
        ({"parameters": {"n": {1, 2}}}, InputTypeError, "list of values"),
        ({"parameters": {"n": []}}, InputError, "'n' has no values"),
        ({"parameters": []}, InputError, "nothing to run"),
        ({"parameters": {}}, InputError, "nothing to run"),
        ({"parameters": 5}, InputTypeError, "list of dicts"),
        ({"parameters": [1]}, InputTypeError, "is a dict"),
        ({"parameters": [{1: 2}]}, InputTypeError, "name is a str"),
        ({"parameters": {"n": [1, 2, 1.0]}}, InputError, "sets 0 and 2 are the same"),
        ({"parameters": {"n": [1, object()]}}, InputTypeError, "parameter 'n' is a object"),
        ({"parameters": [{"n": 1}, {"a.b": 1, "a": {"b": 2}}]}, InputError, "the name 'a.b'"),
        ({"simulate": lambda scene, m: None}, InputTypeError, r"simulate\(scene, n=...\)"),
        ({"simulate": "run.py"}, InputTypeError, "must be a function"),
        ({"simulate": lambda scene, n, lock=threading.Lock(): 0}, InputTypeError, "Cannot send"),  # noqa: B008
        ({"executor": 4}, InputTypeError, "executor must be"),
        ({"executor": ThreadPoolExecutor}, InputTypeError, "executor must be"),
        ({"executor": ThreadPoolExecutor(1), "workers": 2}, InputError, "has its own"),
        ({"workers": 0}, InputError, "at least 1"),
        ({"compression": "zip"}, InputError, "compression must be"),
        ({"format": "npz", "tolerance": 0.1}, InputError, "lossless"),
        ({"scratch": "elsewhere"}, InputError, "scratch is for"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(tmp_path, changes, error, message):
    arguments = {"simulate": record, "parameters": {"n": [1]}, "directory": tmp_path / "runs"}
    with pytest.raises(error, match=message):
        sweep(**{**arguments, **changes})
    assert not (tmp_path / "runs").exists()


def test_a_damaged_record_of_the_parameters_is_reported(tmp_path, threads):
    (scene,) = sweep(record, {"n": [1]}, tmp_path, executor=threads)
    Path(scene, "sweep.json").write_text("{")
    with pytest.raises(CorruptSceneError, match="sim_000000/sweep.json"):
        sweep(record, {"n": [1]}, tmp_path, executor=threads)


def key(**values):
    return parameter_sets([values])[0].key


def test_different_values_have_different_keys():
    values = [0, False, "0", None, [0], [[0]], {"0": 0}, 1, True, 2**53, 2**53 + 1, np.nan, "NaN"]
    values += [np.inf, 0.1, np.nextafter(0.1, 1), np.float32(0.1)]
    assert len({key(a=value) for value in values}) == len(values)


@settings(max_examples=60)
@given(st.dictionaries(st.text("abß", min_size=1), st.lists(st.floats(width=32), max_size=3)))
def test_a_key_ignores_order_and_types_and_survives_json(values):
    other = {name: np.array(values[name], np.float32) for name in reversed(values)}
    assert key(**values, nested=values) == key(nested=other, **other)
    assert key(**values) == key(**json.loads(json.dumps(values)))


def test_tensorboard_compares_the_runs(tmp_path, threads, wait_until):
    def simulate(scene, viscosity, solver):
        scene.summaries("sim").scalar("energy", 8 * viscosity, 0)
        scene.summaries("eval/final").scalar("error", viscosity, 0)

    sweep(simulate, {"viscosity": [0.25, 0.5], "solver": ["cg"]}, tmp_path, executor=threads)
    board = simlog.Tensorboard(tmp_path, port=0, reload=1)
    url = board.start().rstrip("/")

    def rows():
        body = json.dumps({"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 10}).encode()
        request = urllib.request.Request(
            f"{url}/data/plugin/hparams/session_groups", body, {"Content-Type": "text/plain"}
        )
        with urllib.request.urlopen(request) as response:
            groups = json.load(response)["sessionGroups"]
        found = [
            (group["hparams"], {"{group}.{tag}".format(**m["name"]): m["value"] for m in metrics})
            for group in groups
            if len(metrics := group["metricValues"]) == 2
        ]
        return len(groups) == len(found) == 2 and found

    try:
        assert wait_until(rows, "TensorBoard to load the runs", 30) == [
            ({"viscosity": 0.25, "solver": "cg"}, {"sim.energy": 2, "eval/final.error": 0.25}),
            ({"viscosity": 0.5, "solver": "cg"}, {"sim.energy": 4, "eval/final.error": 0.5}),
        ]
    finally:
        board.stop()
