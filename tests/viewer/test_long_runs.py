"""The server goes through a long run in parts, and needs no room for each of its frames."""

import gc
import itertools
import tracemalloc

import numpy as np
import pytest

import simlog
from simlog._frames import last_at_each_time, pair_frames
from simlog._model import Survey
from simlog.scene import source_of
from simlog.viewer._comparing import ShownRuns
from simlog.viewer._question import parse
from simlog.viewer._server import _ANSWERS


@pytest.fixture
def short_parts(monkeypatch):
    monkeypatch.setattr("simlog.viewer._scan._PART", 3, raising=False)


def record(name, times, frames=None):
    with simlog.Scene.open(name) as scene:
        for frame, time in zip(frames or itertools.count(), times, strict=False):
            scene.write({"e": 1.0}, frame=frame, time=time)


def library_of(path="."):
    with simlog.view(path) as viewer:
        return viewer._server._library


def growth_of_answers():
    """In bytes a frame. It needs a process in which no other thread takes memory."""
    monkeypatch = pytest.MonkeyPatch()
    for name, value in {"STRETCHES": 64, "EARLY_STRETCHES": 4}.items():
        monkeypatch.setattr(f"simlog.viewer._scan._{name}", value)
    monkeypatch.setattr("simlog.viewer._scan._PART", 1024, raising=False)

    def pace(scan, work, wait):
        """Neither the machine's speed nor the collector's turns are to count."""
        scan._step = 256
        gc.collect()

    monkeypatch.setattr("simlog.viewer._scan.Scan._pace", pace)
    asks = ("run", "moment", "overview", "series", "instant", "damage", "pulse", "table")

    def bytes_taken(count):
        """By each answer at its peak, and by all for good."""
        for name, more in (("a", 0), ("b", 50)):
            with simlog.Scene.open(f"{count}/{name}") as scene:
                steps = np.arange(count + more)
                scene.write_frames({"e": np.sin(steps)}, times=steps / 8)
        library = library_of(str(count))
        for run in map(library.open, "ab"):  # The index, with all its pages in use.
            run.source.times(run.frames[1::100])
            assert len(run.times) >= count
        peaks = {}
        gc.freeze()  # Then a collection is quick.
        tracemalloc.start()
        for ask in asks:
            text = f'[{{"ask": "{ask}", "runs": ["a", "b"], "leaf": "e", "difference": true}}]'
            gc.collect()
            tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            while _ANSWERS[ask](library, *parse(text)).get("done", 1) < 1:
                pass
            peaks[ask] = tracemalloc.get_traced_memory()[1] - before
        gc.collect()
        peaks["kept"] = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return peaks

    bytes_taken(300)  # for what is imported on the way
    few, many = bytes_taken(10_000), bytes_taken(40_000)
    return {ask: (many[ask] - few[ask]) / 30_000 for ask in few}


@pytest.mark.heavy
def test_no_answer_takes_memory_for_each_frame(run_python):
    run_python(f"""
        import runpy
        growth = runpy.run_path({__file__!r})["growth_of_answers"]()
        assert max(growth.values()) < 1, growth
    """)


def test_leaves_of_the_same_frames_share_their_list():
    with simlog.Scene.open("a") as scene:
        for frame in range(6):
            scene.write({"u": 1.0, "v": 2.0} | ({"rare": 3.0} if frame % 3 else {}))
    survey = Survey(source_of(scene))
    assert survey.frames_with(["u"]) is survey.frames_with(["v"])
    assert survey.frames_with(["u"]).tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.filterwarnings("ignore:The time")
@pytest.mark.parametrize(
    ("times", "fault"),
    [
        ([0, 1, 2, 2, 4, 5, 6], ""),
        ([0, 1, 2, 1, 4, 3, 6], "the time of a goes back at frame 3"),
        ([0, 1, 2, 3, 4, 3, 1], "the time of a goes back at frame 5"),
        ([0, 1, 2, 3, None, 5, None], "frame 4 of a has no time"),
        ([1, 1, 1, 2, 2, 2], ""),
        ([1] * 7, "the time of a stands still"),
        ([None] * 7, "a has no times"),
    ],
)
def test_a_fault_of_the_clock_is_found_wherever_it_lies(serve, short_parts, times, fault):
    record("a", times)
    assert serve().ask("moment", "a")["untimed"] == fault


@pytest.mark.parametrize("frames", [[4], [4, 9], [0, 1, 2, 4, 6, 7, 9, 12, 15, 18, 19]])
def test_the_page_is_told_every_frames_number(serve, short_parts, frames):
    record("a", frames, frames)
    positions, numbers = serve().ask("run", "a")["frames"].reshape(-1, 2).T
    assert np.interp(range(len(frames)), positions, numbers).tolist() == frames
    assert (np.diff(positions) > 0).all()


@pytest.mark.filterwarnings("ignore:The time")
def test_runs_in_step_have_the_pairs_that_a_search_finds(short_parts):
    clocks = [range(8), range(3), range(4), [0, 1, 2, 2, 3], [0, 1, 2, 3.5, 4], range(1, 8)]
    for number, times in enumerate(clocks):
        record(f"r{number}", times, range(number % 2, 20))
    library = library_of()
    for *names, by in itertools.product(*[[f"r{n}" for n in range(6)]] * 2, ("time", "frame")):
        (question,) = parse(f'[{{"ask": "run", "runs": ["{names[0]}"], "by": "{by}"}}]')
        a, b = map(library.open, names)
        among = [
            last_at_each_time(run.source, run.frames) if by == "time" else run.frames
            for run in (a, b)
        ]
        found = ShownRuns(library, question)._pairs(a, b)
        expected = pair_frames(a.source, b.source, by, among)
        assert found.frames.tolist() == expected.frames.tolist()
        assert found.partners.tolist() == expected.partners.tolist()
