"""What is remembered of structures stays small, and is not worked out again while it is in use."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

from simlog import Scene
from simlog._format.journal import WritePlan
from simlog._model import Layout, Survey, _caches, capture
from simlog.scene import store_of


@pytest.fixture(autouse=True)
def small_caches(monkeypatch):
    """A fiftieth of their room, so that small scenes fill them. They start empty."""
    monkeypatch.setattr(_caches, "_NODES", _caches._NODES // 50)
    monkeypatch.setattr(_caches._budget, "_total", 0)
    monkeypatch.setattr(_caches._budget, "_heaviest", 0)
    for cache in _caches._budget.caches:
        cache.cache_clear()


@pytest.fixture
def parsed(monkeypatch):
    """The structures that have been parsed, in order."""
    seen, parse = [], Layout.__init__

    def noting(self, data):
        seen.append(data)
        parse(self, data)

    monkeypatch.setattr(Layout, "__init__", noting)
    return seen


def growing(frame):
    return {"history": [np.float32(n) for n in range(100 + frame)]}


def reshaped(frame):
    return {"history": [np.zeros(frame + 1, np.uint8)] * 150}


def record(directory, state, frames):
    with Scene.create(directory) as scene:
        for frame in range(frames):
            scene.write(state(frame))
    return scene


@pytest.mark.heavy
@pytest.mark.parametrize("state", [growing, reshaped])
def test_changing_structures_leave_little_memory_behind(tmp_path, state):
    record(tmp_path, state, 1).read()  # What is imported at first use stays.
    tracemalloc.start()
    try:
        scene = record(tmp_path, state, 60)
        for frame in scene.frames:
            np.testing.assert_equal(scene.read(frame=frame), state(frame))
        scene.close()
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1_500_000  # To keep all that 60 frames need takes over 4 MB.


def test_an_open_scene_holds_its_structures_while_it_is_read_leaf_by_leaf(tmp_path, monkeypatch):
    scene = Scene.at(record(tmp_path, growing, 40).path)
    scene.read_frames("history.0")
    with monkeypatch.context() as patch:
        for built in (Layout, WritePlan):
            patch.delattr(built, "__init__")
        for leaf in range(20):
            assert scene.read_frames(f"history.{leaf}").tolist() == [leaf] * 40
    layouts = [weakref.ref(capture(growing(frame)).layout) for frame in range(40)]
    del scene
    gc.collect()
    assert sum(layout() is not None for layout in layouts) < 20


def test_a_layout_in_use_stays_the_same_object():
    first = capture(growing(0)).layout
    for frame in range(1, 300):
        capture({str(frame): [0] * 20})
    assert capture(growing(0)).layout is first


def test_a_survey_parses_each_structure_once(tmp_path, parsed):
    scene = record(tmp_path, growing, 60)
    parsed.clear()
    survey = Survey(store_of(scene))
    for name in ("history.0", "history.1"):
        survey.look(scene.frames, [name])
    assert len(parsed) == len(set(parsed)) > 50


def test_scenes_share_a_structure_that_is_larger_than_the_caches(tmp_path, parsed):
    state = {"history": [np.uint8(7)] * (_caches._NODES + 1)}
    for _ in range(3):
        scene = record(tmp_path, lambda frame: state, 2)
        assert Scene.at(scene.path).read(frame=1) == state
    assert len(parsed) == 1
