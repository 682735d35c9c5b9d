"""What a template leaves out, and how a checkpoint comes back in the types of a state."""

import collections
import dataclasses
import datetime
import enum
import functools
import logging
import threading
import tracemalloc
import types
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simlog import Scene, struct
from simlog.errors import IncompatibleStructs, InputError

pytestmark = pytest.mark.filterwarnings("error")

Phase = enum.Enum("Phase", "HEATING COOLING")


@dataclasses.dataclass
class Body:
    x: float = 0.0
    tags: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Spring:
    k: float = 0.0


@dataclasses.dataclass
class Holder:
    u: float = 0.0
    fixed: object = struct.constant(None)


class Counter:
    """It refuses to count backwards."""

    def __init__(self, count=0):
        self.count = count

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        if state["count"] < 0:
            raise ValueError("negative")
        self.count = state["count"]


@pytest.fixture(scope="module")
def resume(tmp_path_factory):
    def run(saved, template, **options):
        with Scene.create(tmp_path_factory.mktemp("runs")) as scene:
            scene.checkpoint(saved)
        with Scene.at(scene.path) as scene:
            return scene.resume(template, **options)

    return run


@pytest.fixture
def stored(tmp_path):
    def write(state):
        with Scene.create(tmp_path) as scene:
            scene.write(state)
        return scene

    return write


@pytest.mark.parametrize(
    ("state", "template", "message"),
    [
        ({"a": [1, 2, 3]}, {"a": [0]}, "list at 'a' has 1 of the 3"),
        ({"a": (1, 2)}, {"a": ()}, "tuple at 'a' has 0 of the 2"),
        ({"a": {"m": 1}}, {"a": {}}, "dict at 'a' has 0 of the 1"),
        ({"a": np.ones(2)}, {"a": []}, "list at 'a' is empty where a leaf"),
        ({"a": [1, print, 3]}, {"a": [0, print]}, "has 2 of the 3"),
        (Body(1.0, [1]), Body(), "list at 'tags' has 0 of the 1"),
        ([1, 2], [0], "list at the root has 1 of the 2"),
        ({"a": 1}, {}, "dict at the root has 0 of the 1"),
    ],
)
def test_a_template_that_cuts_items_off_is_pointed_out(stored, state, template, message):
    scene = stored(state)
    with pytest.warns(UserWarning, match=message) as seen:
        scene.read(template)
    assert [one.filename for one in seen] == [__file__]
    with pytest.raises(IncompatibleStructs, match="leaves out"):
        scene.read(template, strict=True)


def test_choosing_by_key_or_name_is_silent_unless_strict(stored):
    scene = stored({"a": [1, 2], "b": {"c": 3, "d": []}})
    assert scene.read({"a": {1: 0}, "b": {"c": 0}}) == {"a": {1: 2}, "b": {"c": 3}}
    assert scene.read(["a.1"]) == [2]
    with pytest.raises(IncompatibleStructs, match=r"leaves out 'a.0', 'b.d' of frame 0"):
        scene.read({"a": {1: 0}, "b": {"c": 0}}, strict=True)


def test_a_strict_read_asks_for_constants_but_not_for_static_leaves(stored):
    scene = stored({"h": Holder(1.0, (1, 2)), "none": []})
    scene.write_static({"x": np.ones(2)})
    assert scene.read({"h": Holder(), "none": []}, strict=True)["h"] == Holder(1.0, (1, 2))
    with pytest.raises(IncompatibleStructs, match="'h.fixed.0'"):
        scene.read({"h": {"u": 0}, "none": []}, strict=True)
    scene.close()


class Solver:
    def __init__(self, held):
        self.held = held

    def __call__(self):
        return self.held() if callable(self.held) else self.held


@pytest.mark.parametrize(
    "make",
    [
        Solver,
        lambda array: Solver(Solver(array)),
        lambda array: functools.partial(np.abs, array),
    ],
)
def test_a_frame_holds_the_arrays_of_a_callable_object(stored, make):
    template = make(np.zeros(2))
    got = stored({"f": make(np.ones(2)), "u": 1}).read({"f": template})["f"]
    assert (got().tolist(), template().tolist()) == ([1, 1], [0, 0])
    with pytest.warns(UserWarning, match="The constant 'fixed' is not stored"):
        stored(Holder(1.0, template))


@pytest.mark.parametrize(
    "tool",
    [
        *(np.sin, Solver, Solver(0.5), Solver(np.ones(2)).__call__, functools.partial(max, 1)),
        *(logging.getLogger("x"), threading.Lock(), np, np.dtype("f4"), Path("here"), object()),
    ],
)
def test_a_constant_that_is_no_data_is_left_to_the_template_in_silence(stored, tool):
    assert stored(Holder(1.0, tool)).read(Holder(0.0, Path("there"))) == Holder(1.0, Path("there"))


def test_a_scene_as_a_constant_is_no_data(stored):
    assert stored(Holder(1.0, stored({"u": np.ones(2)}))).read() == {"u": 1.0}


class Settings:
    def __init__(self):
        self.dt, self.folder = 0.1, Path()


@pytest.mark.parametrize("data", [{1}, Fraction(1, 3), range(3), np.array([None]), Settings()])
def test_a_constant_that_is_data_and_cannot_be_stored_is_pointed_out(stored, data):
    with pytest.warns(UserWarning, match="The constant 'fixed' is not stored"):
        assert stored(Holder(1.0, data)).read() == {"u": 1.0}


def doubling(levels):
    state = [0.5]
    for _ in range(levels):
        state = [state, state]
    return state


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"x": [0.5] * 3_000_000},
        lambda: [[0.5] * 1000] * 11_000,
        lambda: Body(0.0, collections.deque([1] * 2_000_000)),
        lambda: doubling(100),
    ],
)
def test_a_state_of_too_many_nodes_is_refused_in_little_memory(tmp_path, make):
    state, scene = make(), Scene.create(tmp_path)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="more than 1048576 nodes"):
            scene.write(state)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_keys_that_would_overfill_an_entry_are_refused(tmp_path):
    with pytest.raises(InputError, match="exceed 64 MiB"):
        Scene.create(tmp_path).write([{"k" * 4000: None}] * 17_000)


trees = st.recursive(
    st.none() | st.integers() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=8,
)


def is_comparable(saved, template):
    """No list stands where the other has a dict."""
    if {type(saved), type(template)} == {list, dict}:
        return False
    if isinstance(saved, dict) and isinstance(template, dict):
        return all(is_comparable(saved[key], template[key]) for key in saved.keys() & template)
    both = isinstance(saved, list) and isinstance(template, list)
    return not both or all(map(is_comparable, saved, template))


@settings(max_examples=120)
@given(trees, trees)
def test_lists_and_dicts_take_the_checkpoints_items(resume, assert_same, saved, template):
    if is_comparable(saved, template):
        assert_same(resume({"x": saved}, {"x": template}), {"x": saved})
    else:
        with pytest.raises(IncompatibleStructs, match="does not fit the checkpoint in"):
            resume({"x": saved}, {"x": template})


def test_an_extra_item_takes_the_type_of_the_sibling_that_is_like_it(resume):
    saved = {
        "parts": [Body(1.0), Spring(2.0), Spring(3.0), Body(4.0, [1, 2]), None, {"x": 1}],
        "named": {"b": Body(5.0)},
        "nested": [{"p": Phase.HEATING}, {"p": Phase.COOLING, "n": 1}],
        "by phase": collections.defaultdict(list, {Phase.COOLING: [1], Phase.HEATING: []}),
    }
    template = {
        "parts": [Body(), Spring()],
        "named": {"a": Body()},
        "nested": [{"p": Phase.HEATING}],
        "by phase": collections.defaultdict(list, {Phase.HEATING: []}),
    }
    state = resume(saved, template)
    assert state == saved and state["by phase"].default_factory is list
    assert template["parts"] == [Body(), Spring()]


# No other test has a class of these names, so that they can be found.
Link = collections.namedtuple("Link", "a b")
Season = enum.Enum("Season", "WET DRY")


def test_an_item_without_a_type_in_the_state_gets_its_stored_class(resume):
    saved = {
        "a": [Body(1.0), Spring(2.0)],
        "b": [Season.DRY, Link(1, Spring(2.0)), Path("out"), datetime.date(2020, 1, 2)],
        "c": types.SimpleNamespace(by_season={Season.WET: [Spring(3.0)]}),
    }
    state = resume(saved, {"a": [Body()], "b": [], "c": None})
    assert state == saved and type(state["b"][1]) is Link
    masked = resume({"m": np.ma.masked_less([1, 2], 2)}, {"m": None})["m"]
    assert masked.tolist() == [None, 2]


def test_an_item_whose_class_cannot_be_found_is_refused_unless_plain_values_will_do(resume):
    @dataclasses.dataclass
    class Local:
        x: float

    with pytest.raises(IncompatibleStructs, match=r"no type for 'a.0 \(.*Local\)'.*'ignore'"):
        resume({"a": [Local(1.0)]}, {"a": []})
    with pytest.warns(UserWarning, match="no type for"):
        assert resume({"a": [Local(1.0)]}, {"a": []}, edits="ignore") == {"a": [{"x": 1.0}]}


@pytest.mark.parametrize(
    ("saved", "template", "message"),
    [
        ({"u": 1, "v": 2}, {"u": 0}, "dict at the root lacks 'v'"),
        ({"u": 1}, {"u": 0, "v": []}, "has 'v', which is not stored"),
        ({"b": {"x": 1.0}}, {"b": Spring()}, "Spring at 'b' lacks 'b.x' and has 'b.k'"),
        ({"h": {"u": 1.0}}, {"h": Holder()}, "has 'h.fixed'"),
        ({"n": types.SimpleNamespace(a=1)}, {"n": types.SimpleNamespace()}, "lacks 'n.a'"),
        ({"b": 1.0}, {"b": Body()}, "has a Body, where a single value is stored"),
        ((1, 2), (0,), "tuple at the root lacks '1'"),
    ],
)
def test_a_field_or_top_level_key_of_one_side_alone_is_an_error(resume, saved, template, message):
    with pytest.raises(IncompatibleStructs, match=f"the checkpoint in .*{message}"):
        resume(saved, template)


def test_strings_are_values_and_never_names(resume):
    assert resume({"a": "b", "b": "x"}, {"a": "b", "b": "a"}) == {"a": "b", "b": "x"}


def test_what_was_left_out_comes_from_the_state(resume):
    saved = {"f": lambda: 1, "steps": [1, lambda: 2, 3, 4], "h": Holder(1.0, Path("old"))}
    template = {"f": max, "steps": [0, max], "h": Holder(0.0, Path("new"))}
    assert resume(saved, template) == {
        **template,
        "steps": [1, max, 3, 4],
        "h": Holder(1.0, Path("new")),
    }
    with pytest.raises(IncompatibleStructs, match="has the function .* at 'hooks.f'"):
        resume({"hooks": {"f": lambda: 1}}, {"hooks": {}})


@dataclasses.dataclass
class Spectral:
    n: int

    def __post_init__(self):
        self.k = np.arange(self.n)

    @functools.cached_property
    def squares(self):
        return np.arange(self.n) ** 2


def test_an_array_beside_the_fields_is_in_a_checkpoint_and_not_in_a_frame(resume, stored):
    saved, template = Spectral(3), Spectral(2)
    assert len(template.squares) == 2
    state = resume(saved, template)
    assert (len(state.squares), len(state.k), len(template.k)) == (3, 3, 2)
    with pytest.warns(UserWarning, match="array in its attribute 'k', and a frame holds only"):
        assert stored(saved).fieldnames == ["n"]


def test_resume_loads_in_place_and_read_into_a_copy(resume, stored):
    template = {"c": Counter(), "more": [Counter()]}
    saved = {"c": Counter(1), "more": [Counter(2), Counter(3)]}
    assert stored(saved).read({"c": template["c"]})["c"].count == 1 and template["c"].count == 0
    state = resume(saved, template)
    assert state["c"] is template["c"] and state["more"][0] is template["more"][0]
    assert [one.count for one in (state["c"], *state["more"])] == [1, 2, 3]


@pytest.mark.parametrize("last", [Counter(-1), {"k": 0.0}])
def test_a_resume_that_fails_changes_no_object(resume, last):
    template = {"first": Counter(7), "last": Counter(8)}
    with pytest.raises(IncompatibleStructs, match="Counter at 'last' cannot load"):
        resume({"first": Counter(1), "last": last}, template)
    assert [one.count for one in template.values()] == [7, 8]


def test_an_object_that_the_state_holds_twice_is_one_again(resume):
    rng, u, bodies = np.random.default_rng(0), np.zeros(2), [Body(1.0), Body(2.0)]
    saved = {"r": [rng, rng], "u": [u, u.copy(), u], "all": bodies, "pair": (bodies[1], bodies[0])}
    template = {"r": [], "u": [u] * 3, "all": [Body()], "pair": (Body(), None)}
    state = resume(saved, template)
    assert state["r"][0] is state["r"][1]
    assert state["u"][0] is state["u"][2] and state["u"][0] is not state["u"][1]
    assert state["all"] == bodies and list(map(id, state["pair"])) == list(
        map(id, state["all"][::-1])
    )


def test_a_fortran_array_keeps_its_order_and_so_the_bits_of_its_sums(resume):
    u = np.random.default_rng(0).random((300, 200)).T
    assert u.sum(axis=0).tobytes() != u.copy().sum(axis=0).tobytes()
    assert resume({"u": u}, {"u": None})["u"].sum(axis=0).tobytes() == u.sum(axis=0).tobytes()


def test_a_checkpoint_reads_as_a_frame_would(tmp_path):
    state = {
        "h": Holder(1.0, Body(2.0, [Phase.COOLING])),
        "c": Counter(3),
        "d": collections.deque([1]),
    }
    with Scene.create(tmp_path) as scene:
        scene.write(state)
        scene.checkpoint(state)
    assert scene.checkpoints[0].read() == scene.read()
    got = scene.checkpoints[0].read({"h": Holder(0.0, Body(0.0, [Phase.HEATING])), "c": Counter()})
    assert (got["h"], got["c"].count) == (state["h"], 3)


def test_a_dataclass_with_a_state_dict_is_resumed_through_it(tmp_path):
    @dataclasses.dataclass
    class Sampler(Counter):
        size: int = 1
        count = 0

    saved, template = Sampler(2), Sampler()
    saved.count = 5
    with Scene.create(tmp_path) as scene:
        scene.write({"s": saved})
        scene.checkpoint({"s": saved})
        assert scene.read({"s": template})["s"].size == 2
        assert scene.checkpoints[0].read({"s": template})["s"].count == 5 != template.count
        assert scene.resume({"s": template})["s"] is template and template.count == 5


def test_a_constant_that_refers_back_to_the_state_refers_to_the_new_one(resume):
    def system(count):
        whole = Body()
        whole.tags += [Holder(1.0, whole) for _ in range(count)]
        return whole

    template = system(1)
    state = resume(system(2), template)
    assert [one.fixed is state for one in state.tags] == [True, True]
    assert template.tags[0].fixed is template
