import functools
import itertools
import json
import threading
from pathlib import Path

import jax
import numpy as np
import pytest

from simlog import BatchReader, Dataset, Scene, Session, span
from simlog.errors import InputError, StorageError
from simlog.session._timeline import Region, chrome_events, place


def slices(profiler):
    events = json.loads(Path(profiler.path).read_text())["traceEvents"]
    return [event for event in events if event["ph"] == "X"]


def names(profiler):
    return [event["name"] for event in slices(profiler)]


@pytest.fixture
def session(tmp_path):
    with Scene.create(tmp_path) as scene, Session(scene) as session:
        yield session


def test_one_trace_holds_runs_callables_spans_writes_and_batches(session, tmp_path):
    def advect(x, dt):
        with span("solve"):
            return x + dt

    with session.profiler() as profiler:
        for _ in range(2):
            state = session.run({"u": functools.partial(advect, dt=1)}, {"x": np.ones(4)})
            session.scene.write(state)
        assert len(list(BatchReader(Dataset.load(tmp_path), "u").all_batches(2))) == 1
    assert profiler.path == f"{session.scene.path}/profile/trace_0.json"
    found = names(profiler)
    assert found[:3] == ["run", "u: advect", "solve"]
    assert [found.count(name) for name in ("run", "solve", "scene.write")] == [2, 2, 2]
    assert "load batch" in found


def test_the_table_ranks_entries_by_their_own_time(monkeypatch):
    clock = iter([0, 0, 1, 4, 5, 9, 10])
    monkeypatch.setattr("time.perf_counter_ns", lambda: next(clock) * 1_000_000)
    with Session(None).profiler() as profiler, span("step"):
        for _ in range(2):
            with span("solve"):
                pass
    assert profiler.path is None
    assert profiler.costs() == [
        ("solve", "span", 2, 0.007, 0.007),
        ("step", "span", 1, 0.01, 0.003),
    ]
    assert profiler.table(1).splitlines() == [
        "    own ms   total ms   calls  category   name",
        "     7.000      7.000       2  span       solve",
    ]


def test_a_traced_callable_ends_when_its_jax_results_are_ready(session):
    work = jax.jit(lambda x: {"y": jax.lax.fori_loop(0, 30, lambda _, y: jax.numpy.sin(y @ x), x)})
    x = jax.numpy.ones((256, 256))
    with session.profiler():
        assert session.run(work, {"x": x})["y"].is_ready()


def test_profilers_nest(session):
    with session.profiler() as outer, span("around"):
        with span("straddling"), session.profiler() as inner, span("inside"):
            pass
        with span("after"):
            pass
    assert names(inner) == ["inside"]
    assert names(outer) == ["around", "straddling", "inside", "after"]
    assert [Path(one.path).name for one in (inner, outer)] == ["trace_0.json", "trace_1.json"]
    with span("later"):
        pass
    assert "later" not in [cost.name for one in (inner, outer) for cost in one.costs()]


def test_a_span_that_began_earlier_is_cut_to_the_trace(session):
    early = span("early").__enter__()
    with session.profiler() as profiler:
        early.__exit__()
    assert slices(profiler)[0]["ts"] == 0


def test_each_thread_has_its_own_trace(session):
    barrier = threading.Barrier(4)
    profilers = {}

    def work(name):
        with session.profiler() as profilers[name], span(name):
            barrier.wait()

    threads = [threading.Thread(target=work, args=(name,)) for name in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [names(profilers[name]) for name in "abcd"] == [["a"], ["b"], ["c"], ["d"]]


def test_the_trace_is_saved_when_the_block_raises(session):
    with pytest.raises(ZeroDivisionError), session.profiler() as profiler:
        session.run({"divide": lambda: 1 / 0})
    assert names(profiler) == ["run", "divide"]
    with pytest.raises(InputError, match="has been used"), profiler:
        pass


def test_a_failed_save_is_reported_and_does_not_hide_the_block_s_error(session, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="save the trace"):  # noqa: SIM117
        with session.profiler(directory=tmp_path / "file"):
            pass
    with pytest.raises(KeyError) as caught, session.profiler(directory=tmp_path / "file"):
        raise KeyError
    assert "save the trace" in caught.value.__notes__[0]


@pytest.mark.parametrize("seed", range(10))
def test_slices_in_one_row_nest_or_lie_apart_as_perfetto_requires(seed):
    random = np.random.default_rng(seed)
    bounds = np.sort(random.integers(0, 30, (60, 2))).tolist()
    regions = [
        Region(str(index), "span", 1000 * start, 1000 * end, "ab"[index % 2], nests=index % 4 != 1)
        for index, (start, end) in enumerate(bounds)
    ]
    placed = place(regions)
    assert min(item.own for item in placed) >= 0
    events = list(chrome_events(placed, 0))
    found = [event for event in events if event["ph"] == "X"]
    by_name = {int(event["name"]): [event["ts"], event["ts"] + event["dur"]] for event in found}
    assert by_name == dict(enumerate(bounds))
    named_rows = {event["tid"] for event in events if event["name"] == "thread_name"}
    assert named_rows == {event["tid"] for event in found}
    for a, b in itertools.permutations(found, 2):
        if a["tid"] == b["tid"]:
            assert not a["ts"] < b["ts"] < a["ts"] + a["dur"] < b["ts"] + b["dur"]
