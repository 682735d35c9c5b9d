import collections
import dataclasses
import subprocess
import sys
import threading

import equinox
import jax
import numpy as np
import pytest
import tensorflow as tf
import torch

from simlog import EventReader, Scene, Session, struct
from simlog.errors import InputError, InputTypeError


@pytest.fixture
def scene(tmp_path):
    with Scene.create(tmp_path) as scene:
        yield scene


def curve(scene, key, tag):
    points = EventReader(scene.subpath(f"summary/{key}")).scalars(tag)
    return [(point.step, point.value) for point in points]


def test_results_have_the_structure_of_the_fetches():
    Pair = collections.namedtuple("Pair", "sum kept")
    array = np.arange(3)
    fetches = {"pair": Pair(lambda x, y: x + y, array), "rest": [None, "x", lambda **k: dict(k)]}
    results = Session(None).run(fetches, {"x": 2, "y": 3})
    assert results["pair"].sum == 5
    assert results["pair"].kept is array
    assert results["rest"] == [None, "x", {"x": 2, "y": 3}]
    assert Session(None).run(lambda x: -x, [("x", 1)]) == -1


def test_item_condition_chooses_what_is_called():
    @dataclasses.dataclass
    class Fetches:
        moving: object
        fixed: object = struct.constant()

    fetches = Fetches(lambda: 1, lambda: 2)
    assert Session(None).run(fetches) == Fetches(1, 2)
    assert Session(None).run(fetches, item_condition=struct.VARIABLES) == Fetches(1, fetches.fixed)


def test_a_struct_that_can_be_called_is_called_whole():
    model = equinox.nn.MLP(2, 1, 4, 1, key=jax.random.key(0))
    x = np.ones(2, np.float32)
    assert Session(None).run([model], {"x": x})[0] == model(x)


@pytest.mark.parametrize(
    ("energy", "convert"),
    [
        (lambda x: (x**2).sum(), np.asarray),
        (jax.jit(lambda x: (x**2).sum()), jax.numpy.asarray),
        (lambda x: (x**2).sum(), lambda x: torch.tensor(x, requires_grad=True)),
        (tf.function(lambda x: tf.reduce_sum(x**2), autograph=False), tf.constant),
    ],
    ids=["numpy", "jax", "torch", "tensorflow"],
)
def test_each_library_s_results_are_logged(scene, energy, convert):
    with Session(scene) as session, session.profiler():
        session.run({"energy": energy}, {"x": convert([3.0, 4.0])}, "sim", 7, lambda found: found)
    assert curve(scene, "sim", "energy") == [(7, 25)]


def test_steps_count_up_for_each_key_and_carry_on_after_a_resume(scene):
    with Session(scene) as session:
        for key, time in [(0, None), ("b", 10), (0, None), ("b", None), ("0", None)]:
            session.run(None, None, key, time, {"x": 1})
    scene.close()
    with Scene.at(scene.path) as resumed, Session(resumed) as session:
        for key in (0, "b", "new"):
            session.run(None, None, key, None, {"x": 2})
    assert curve(scene, 0, "x") == [(0, 1), (1, 1), (2, 1), (3, 2)]
    assert curve(scene, "b", "x") == [(10, 1), (11, 1), (12, 2)]
    assert curve(scene, "new", "x") == [(0, 2)]


def test_two_sessions_on_one_key_share_the_count(scene):
    first, second = Session(scene), Session(scene)
    for value, session in enumerate([first, second, first, second]):
        session.run(None, None, "sim", None, {"x": value})
    assert curve(scene, "sim", "x") == [(0, 0), (1, 1), (2, 2), (3, 3)]


def test_steps_carry_on_from_a_rewind(scene):
    with Session(scene) as session:
        for frame in range(4):
            scene.write({"x": frame})
            session.run(None, None, "sim", None, {"x": frame})
        scene.rewind(1, summaries=["sim"])
        session.run(None, None, "sim", None, {"x": 9})
    assert curve(scene, "sim", "x") == [(0, 0), (1, 1), (2, 9)]


def test_threads_never_share_a_step(scene):
    def work():
        for _ in range(25):
            session.run(None, None, "sim", None, {"x": 1})

    with Session(scene) as session:
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert [step for step, _ in curve(scene, "sim", "x")] == list(range(100))


def test_a_failing_fetch_is_named_and_uses_no_step(scene):
    with Session(scene) as session:
        with pytest.raises(ZeroDivisionError) as caught:
            session.run({"a": [lambda x: 1 / x]}, {"x": 0}, "sim", None, {"x": 1})
        session.run(None, None, "sim", None, {"x": 2})
    assert "'a.0'" in caught.value.__notes__[0]
    assert curve(scene, "sim", "x") == [(0, 2)]


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"summary_key": 0}, InputError, "merged_summary is None"),
        ({"merged_summary": {"x": 1}}, InputError, "without a summary_key"),
        ({"summary_key": "../up", "merged_summary": {"x": 1}}, InputError, "up"),
        ({"summary_key": "a", "merged_summary": {"x": 1}, "time": 0.5}, InputTypeError, "integer"),
        ({"feed_dict": {1: 2}}, InputTypeError, "must be strings"),
        ({"feed_dict": ("x", 1)}, InputTypeError, "not a .key, value. pair"),
        ({"feed_dict": 3}, InputTypeError, "a dict or a list"),
        ({"feed_dict": [("x", 1), ("x", 2)]}, InputError, "'x' twice"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(scene, arguments, error, text):
    calls = []
    with pytest.raises(error, match=text):
        Session(scene).run(lambda **feeds: calls.append(feeds), **arguments)
    assert calls == []


def test_without_a_scene_nothing_is_logged(tmp_path):
    session = Session(None)
    with session.profiler():
        assert session.run(lambda: 1, None, "train", 0, {"x": 1}) == 1
    assert list(tmp_path.iterdir()) == []


def test_a_path_is_no_scene_and_a_closed_session_does_not_run(scene):
    with pytest.raises(InputTypeError, match="Scene.at"):
        Session(scene.path)
    with Session(scene) as session:
        pass
    with pytest.raises(InputError, match="closed"):
        session.run(None)
    scene.write({"still": "open"})


def test_a_session_loads_no_framework(tmp_path):
    program = """
import sys, simlog
session = simlog.Session(simlog.Scene.create(sys.argv[1]))
with session.profiler():
    session.run(lambda: {"x": simlog.losses.l1_loss([1], False)}, None, "a", None, lambda r: r)
print(sorted({"tensorflow", "jax", "torch"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "[]\n"
