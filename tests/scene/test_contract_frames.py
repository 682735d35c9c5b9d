"""Frames, templates, rewriting, static leaves and batches, in both stores."""

import os
import random
from dataclasses import dataclass

import numpy as np
import pytest

from simlog import MissingDataError, Scene, struct


@dataclass(frozen=True)
class Fluid:
    density: object
    solver: object = struct.constant(None)
    size: object = struct.constant((8, 8))

    def __validate__(self):
        if np.min(self.density) < 0:
            raise ValueError("negative density")


def test_a_bare_array_is_unnamed(scene, assert_same):
    scene.write(np.arange(3))
    assert scene.fieldnames == ["unnamed"]
    for read in (scene.read(), scene.read(np.ones(1)), scene.read("unnamed")):
        assert_same(read, np.arange(3))


def test_frames_have_gaps_times_and_leaves_that_come_and_go(scene, reopened):
    scene.write({"a": 1}, frame=10, time=np.float32(0.5))
    scene.write({"a": 2, "b": np.ones((0, 2))})
    scene.write({"b": np.ones((3, 2))}, frame=np.int8(4), time=0)
    for stored in (scene, reopened(scene)):
        assert (stored.frames, stored.times) == ([4, 10, 11], [0.0, 0.5, None])
        assert stored.frames_with("a") == [10, 11]
        assert stored.frames_with(["a", "b"]) == [11]
        assert stored.frames_with("c") == []
        assert [stored.read_array("b", n).shape for n in (-3, -1)] == [(3, 2), (0, 2)]
        assert stored.read_frames("a").tolist() == [1, 2]


def test_absent_things_are_key_errors_that_suggest(scene):
    with pytest.raises(MissingDataError, match="no frame -1. It has no frames"):
        scene.read(frame=-1)
    scene.write({"velocity": np.ones(2), "grid": {"x": 1}}, frame=2)
    scene.write({"velocity": np.ones(2)}, frame=8)
    with pytest.raises(KeyError, match="no frame 5.*nearest are 2 and 8"):
        scene.read(frame=5)
    with pytest.raises(KeyError, match="no frame -3"):
        scene.read(frame=-3)
    for read in (
        lambda: scene.read_array("velocty", 2),
        lambda: scene.read("velocty", 2),
        lambda: scene.read(["velocity", "velocty"], 2),
        lambda: scene.read({"velocty": None}, 2),
        lambda: scene.read_frames("velocty"),
    ):
        with pytest.raises(KeyError, match="leaf 'velocty'.* Did you mean 'velocity'"):
            read()
    with pytest.raises(KeyError, match="Did you mean 'grid.x'"):
        scene.read_array("grid", 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frame": -1}, "never negative"),
        ({"frame": 1.0}, "must be an integer"),
        ({"frame": True}, "must be an integer"),
        ({"frame": 2**63}, "at most"),
        ({"time": float("nan")}, "finite"),
        ({"time": "now"}, "must be a number"),
        ({"time": 2**60 + 1}, "exactly"),
        ({"names": ["a"]}, "shaped like the state"),
        ({"names": {"x": 1, "y": "b"}}, "must be a str"),
        ({"names": {"x": "a", "y": "a"}}, "2 leaves have the name 'a'"),
    ],
)
def test_bad_arguments_write_nothing(scene, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        scene.write({"x": 1, "y": 2}, **options)
    assert scene.frames == []


def test_read_frames_stacks_what_can_be_stacked(scene, assert_same):
    for n, energy in enumerate([0, 0.5, 1.5]):
        big = [1, 2**60 + 1, 0.5][n]
        state = {"e": energy, "big": big, "s": "ab"[: n + 1], "p": np.ones(n), "o": n or None}
        scene.write({**state, "a": np.full(2, n, ">f4")})
    assert_same(scene.read_frames("a", [2, -3]), np.array([[2, 2], [0, 0]], ">f4"))
    assert scene.read_frames("a", slice(1, None)).shape == (2, 2)
    assert scene.read_frames("a", []).shape == (0, 2)
    assert_same(scene.read_frames("e"), np.array([0, 0.5, 1.5]))
    assert scene.read_frames("big").tolist() == [1, 2**60 + 1, 0.5]
    assert scene.read_frames("s").tolist() == ["a", "ab", "ab"]
    assert scene.read_frames("o").tolist() == [None, 1, 2]
    with pytest.raises(ValueError, match=r"'p'.*\(0,\) at first and \(1,\) at frame 1"):
        scene.read_frames("p")


def test_a_template_is_filled_by_name_and_stored_constants_win(scene, reopened):
    scene.write({"fluid": Fluid(np.ones(3), solver=abs, size=(4, 4, 4)), "step": 7, "other": 1})
    stored = reopened(scene)
    assert stored.read()["fluid"].keys() == {"density", "size"}
    state = stored.read({"step": None, "fluid": Fluid(np.zeros(1), solver=len)})
    assert list(state) == ["step", "fluid"]
    assert (state["step"], state["fluid"].solver, state["fluid"].size) == (7, len, (4, 4, 4))
    assert state["fluid"].density.tolist() == [1, 1, 1]


def test_constants_that_are_not_data_come_from_the_template(scene):
    loop = {"dt": 0.1, "lock": object()}
    loop["self"] = loop
    scene.write({"layers": [1, abs, 3], "fluid": Fluid(1, solver=loop, size=(abs, 2))})
    assert scene.read()["layers"] == {0: 1, 2: 3}
    template = Fluid(0, solver={"dt": 0.0, "lock": "mine"}, size=(len, 0))
    state = scene.read({"layers": [0, max, 0], "fluid": template})
    assert state["layers"] == [1, max, 3]
    assert state["fluid"] == Fluid(1, {"dt": 0.1, "lock": "mine"}, (len, 2))


def test_reading_validates(scene):
    scene.write(Fluid(-1))
    with pytest.raises(ValueError, match="negative density"):
        scene.read(Fluid(0))
    with struct.unsafe():
        assert scene.read(Fluid(0)) == Fluid(-1)


def test_names_rename_variables_and_select_them_again(scene):
    scene.write([Fluid(1, size=(2,)), 2], names=[Fluid("rho"), "p"])
    scene.write(3, "q", frame=0)
    scene.write({"x": 4}, "more", frame=0)
    assert scene.fieldnames == ["rho", "0.solver", "0.size.0", "p", "q", "more.x"]
    with struct.unsafe():
        assert scene.read([Fluid("rho"), "q"]) == [Fluid(1, size=(2,)), 3]
    assert scene.read({"mine": "more.x", "p": "p"}) == {"mine": 4, "p": 2}


def test_a_template_of_strings_that_fits_both_ways_is_refused(scene):
    scene.write({"mode": "fast", "fast": 1})
    assert scene.read({"mode": "anything"}) == {"mode": "fast"}
    with pytest.raises(ValueError, match="ambiguous: at 'mode' it holds 'fast'"):
        scene.read({"mode": "fast"})


def test_writing_again_adds_and_replaces_leaves_and_keeps_the_others(scene, reopened):
    scene.write({"a": {"x": 1, "y": 2}, "b": 3}, time=1.5)
    scene.write({"a": {"z": 4}, "c": 5}, frame=0)
    scene.write([1, 2, 3], frame=1)
    scene.write([9], frame=1)
    scene.write({"a": {"x": 1}}, frame=2)
    with pytest.raises(ValueError, match="would be named 'a.x'"):
        scene.write({"a.x": 2}, frame=2)
    for stored in (scene, reopened(scene)):
        assert stored.read() == {"a": {"x": 1, "y": 2, "z": 4}, "b": 3, "c": 5}
        assert (stored.read(frame=1), stored.times) == ([9], [1.5, None, None])
        assert stored.fieldnames == ["a.x", "a.y", "a.z", "b", "c", "0"]


def test_static_leaves_appear_in_every_frame_and_never_clash(scene, reopened):
    scene.write_static({"mesh": 0})
    scene.write_static({"mesh": 3})
    scene.write({"grid": {"u": 1}})
    scene.write_static({"grid": {"x": 2}})
    scene.write({"grid": {"u": 4}})
    for write, state in [
        (scene.write, {"mesh": 0}),
        (scene.write, {"mesh": {"inner": 0}}),
        (scene.write, {"grid": 0}),
        (scene.write_static, {"grid.u": 0}),
    ]:
        with pytest.raises(ValueError, match="both static and per frame"):
            write(state)
    stored = reopened(scene)
    assert stored.frames == stored.frames_with("mesh") == [0, 1]
    assert stored.read(frame=1) == {"grid": {"u": 4, "x": 2}, "mesh": 3}
    stored.rewind(-1)
    assert (stored.frames, stored.fieldnames) == ([], ["mesh", "grid.x"])


def test_rewind_leaves_nothing_of_later_frames(scene, reopened):
    for n in range(5):
        scene.write({"a": n, "old": n})
    reader = reopened(scene)
    scene.rewind(2)
    scene.write({"a": 30})
    scene.flush()
    reader.refresh()
    for stored in (scene, reader, reopened(scene)):
        assert (stored.frames, stored.read(frame=-1)) == ([0, 1, 2, 3], {"a": 30})
    with pytest.raises(ValueError, match="-1 for none"):
        scene.rewind(-2)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.usefixtures("unfolded")
def test_any_history_matches_a_model_with_and_without_the_index(create, seed, monkeypatch):
    monkeypatch.setattr("simlog._format.journal._rows._PAGE_ROWS", 2)
    rng, model = random.Random(seed), {}
    scene = create()
    reader = Scene.at(scene.path)
    for step in range(120):
        action = rng.random()
        if action < 0.05:
            last = rng.randrange(-1, 40)
            scene.rewind(last)
            model = {frame: state for frame, state in model.items() if frame <= last}
        elif action < 0.1:
            scene.close()
            reader.refresh()
        else:
            frame = rng.choice([None, rng.randrange(30)])
            state = dict.fromkeys(rng.sample("abc", rng.randint(1, 3)), step)
            scene.write(state, frame=frame)
            model.setdefault(max(model, default=-1) + 1 if frame is None else frame, {}).update(
                state
            )
    scene.write({"a": 0}, frame=99)
    model[99] = {"a": 0}
    scene.close()
    reader.refresh()
    indexed = Scene.at(scene.path)
    os.remove(f"{scene.path}/store/index")
    for stored in (scene, reader, indexed, Scene.at(scene.path)):
        assert {frame: stored.read(frame=frame) for frame in stored.frames} == model
        assert stored.frames_with("b") == sorted(f for f, state in model.items() if "b" in state)


def test_a_batch_splits_and_joins_the_leading_axis(create, assert_same):
    with create(count=3, properties={"re": 100}) as batch:
        state = {"u": np.arange(6.0).reshape(3, 2), "e": np.arange(3), "t": 0.5, "z": np.array(1)}
        batch.write(state, time=0.5)
        batch.write({**state, "fluid": Fluid(np.ones(3), size=np.ones(5))})
        batch.write_static({"mesh": np.eye(3)})
        batch[1].put_properties(seed=1)
        with pytest.raises(ValueError, match=r"'u' has the shape \(2,\).*must be 3"):
            batch.write({"u": np.ones(2)})
        assert_same(batch.read(), {**state, "mesh": np.eye(3)})
        assert batch.read({"fluid": Fluid(0)}, -1)["fluid"].size.shape == (5,)
        assert batch.read_frames("u").shape == (2, 3, 2)
        assert (batch.frames, batch.times, batch.properties) == ([0, 1], [0.5, None], {"re": 100})
    assert_same(Scene.at(batch.paths[2]).read_array("u", 0), np.array([4.0, 5.0]))
    batch.remove()
    assert Scene.list(os.path.dirname(batch.paths[0])) == []


def test_a_batch_that_was_interrupted_between_scenes_falls_back_into_step(create):
    with create(count=2) as batch:
        batch[0].write({"a": np.array(9)})
        batch.write({"a": np.array([1, 2])})
        assert [scene.frames for scene in batch] == [[0], [0]]
        assert batch.read_array("a", -1).tolist() == [1, 2]


def test_renamed_states_that_meet_at_a_constant_are_refused_if_it_differs(scene):
    @dataclass
    class Grid:
        u: object
        dx: float = struct.constant(1.0)

    scene.write(Grid(1, 0.5), Grid("coarse"), 0)
    scene.write(Grid(2, 0.25), Grid("coarse"), 0)
    scene.write(Grid(3, 0.25), Grid("same"), 0)
    for names in (Grid("fine"), Grid("same"), None):
        with pytest.raises(ValueError, match="constant 'dx', which belongs to 'coarse'"):
            scene.write(Grid(4, 0.125), names, 0)
    assert scene.read() == {"coarse": 2, "same": 3, "dx": 0.25}
    scene.write({"a": Grid(1, 0.5), "b": Grid(2, 0.5)}, frame=1)
    scene.write({"a": Grid(3, 0.25)}, frame=1)
    assert scene.read(frame=1) == {"a": {"u": 3, "dx": 0.25}, "b": {"u": 2, "dx": 0.5}}
