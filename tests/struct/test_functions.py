import asyncio
import collections
import functools
import threading
import time
import types
from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlog import MissingDataError, SimlogError, struct


@dataclass(frozen=True, slots=True)
class Grid:
    data: object
    dx: object = struct.constant(1.0)


@dataclass
class Positive:
    value: float

    def __validate__(self):
        if self.value < 0:
            raise ValueError("negative")


class Pair:
    def __init__(self, left, right):
        self.left, self.right = left, right


struct.register(
    Pair, lambda p: {"left": p.left, "right": p.right}, lambda p, parts: type(p)(**parts)
)

Point = collections.namedtuple("Point", "x y")

trees = st.recursive(
    st.integers() | st.none() | st.text(max_size=2),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.builds(Point, inner, inner)
        | st.builds(Grid, inner)
        | st.dictionaries(st.text(max_size=2) | st.integers(), inner, max_size=3)
    ),
    max_leaves=12,
)


@given(trees)
def test_flatten_unflatten_map_and_zip_agree(tree):
    leaves = struct.flatten(tree)
    assert struct.unflatten(leaves, tree) == tree
    assert struct.flatten(struct.map(repr, tree)) == [repr(leaf) for leaf in leaves]
    assert struct.flatten(struct.zip([tree, struct.names(tree)])) == [
        (trace.value, trace.path()) for trace in struct.flatten(tree, trace=True)
    ]
    assert struct.compare([tree, struct.map(lambda leaf: leaf, tree)]) == set()


@pytest.mark.parametrize("leaf", ["text", b"x", None, 1, np.ones(2), {1}, Grid, len])
def test_other_things_are_leaves(leaf):
    assert not struct.isstruct(leaf)
    assert struct.flatten([leaf])[0] is leaf


class Attributes(dict):
    def __init__(self, required, **items):
        super().__init__(**items)
        self.__dict__ = self


class Mirror(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__.update(items, unit="m")


class Tagged(list):
    def __init__(self, tag, items):
        super().__init__(items)
        self.tag = tag


@pytest.mark.parametrize(
    "obj",
    [
        collections.OrderedDict(b=1, a=2),
        collections.defaultdict(list, b=1, a=2),
        collections.Counter(b=1, a=2),
        collections.UserDict(b=1, a=2),
        collections.ChainMap({"a": 2}, {"b": 1}),
        types.MappingProxyType({"b": 1, "a": 2}),
        Attributes(0, b=1, a=2),
        Mirror(b=1, a=2),
        Tagged("t", [1, 2]),
        Point(1, 2),
        Pair(1, 2),
    ],
    ids=lambda obj: type(obj).__name__,
)
def test_types_survive_a_map_and_the_original_is_untouched(obj):
    mapped = struct.map(lambda x: 10 * x, obj)
    assert type(mapped) is type(obj)
    assert struct.flatten(mapped) == [10, 20]
    assert struct.flatten(obj) == [1, 2]


def test_subclasses_keep_their_extras():
    assert struct.map(str, collections.defaultdict(list, a=1))["new"] == []
    assert struct.map(str, Attributes(0, a=1)).a == "1"
    assert vars(struct.map(str, Mirror(a=1))) == {"a": "1", "unit": "m"}
    assert struct.map(str, Tagged("t", [1])).tag == "t"
    assert struct.map(abs, time.gmtime(0)) == time.gmtime(0)


def test_rebuilding_skips_init_and_drops_cached_values():
    calls = []

    @dataclass
    class State:
        x: int
        unset: int = field(init=False)

        def __post_init__(self):
            calls.append(1)
            self.extra = "kept"

        @functools.cached_property
        def double(self):
            return 2 * self.x

    state = State(1)
    assert state.double == 2
    mapped = struct.map(lambda x: x + 1, state)
    assert (mapped.x, mapped.double, mapped.extra, calls) == (2, 4, "kept", [1])


def test_item_conditions_split_variables_from_constants():
    state = {"grid": Grid([1, 2], dx=(3, 4)), "time": 5}
    assert struct.flatten(state) == [1, 2, 5]
    assert struct.flatten(state, item_condition=struct.CONSTANTS) == [3, 4]
    assert struct.flatten(state, item_condition=struct.ALL_ITEMS) == [1, 2, 3, 4, 5]
    assert struct.flatten(state, item_condition=lambda item: item.name != "grid") == [5]
    assert struct.map(str, state)["grid"].dx is state["grid"].dx
    changed = struct.unflatten([7, 8], state, item_condition=struct.CONSTANTS)
    assert changed == {"grid": Grid([1, 2], (7, 8)), "time": 5}
    with pytest.raises(TypeError, match="item_condition must be"):
        struct.flatten(state, item_condition="all")


def test_fields_keep_their_options():
    @dataclass
    class State:
        items: list = struct.variable(default_factory=list, metadata={"unit": "m"})

    assert State().items == []
    assert State.__dataclass_fields__["items"].metadata["unit"] == "m"


def test_leaf_condition_and_recursive_stop_the_descent():
    obj = {"shape": (None, 3), "more": [(2,), "x"]}
    assert struct.flatten(obj, struct.is_static_shape) == [(None, 3), (2,), "x"]
    assert struct.map(len, obj, recursive=False) == {"shape": 2, "more": 2}
    assert not struct.isstruct((1, 2), struct.is_static_shape)
    assert not any(map(struct.is_static_shape, [[1], (1.0,), (True,), ((1,),), Point(1, 2)]))


def test_traces_know_their_place():
    (trace,) = struct.flatten({"Vels": [Grid(9)]}, trace=True)
    assert (trace.value, trace.key, trace.name) == (9, "data", "data")
    assert (trace.parent.key, trace.parent.name) == (0, "0")
    assert trace.path("/") == "Vels/0/data"
    assert struct.map(lambda t: t.path(), [{"a": 0}], trace=True) == [{"a": "0.a"}]


def test_names_options():
    assert struct.names({"a": [0]}, basename="s", separator="/") == {"a": ["s/a/0"]}
    assert struct.names({"a": [0]}, full_path=False) == {"a": ["0"]}
    assert struct.names(0, basename="s") == "s"


def test_zip_matches_by_key_and_lists_what_differs():
    zipped = struct.zip([{"a": 1, "b": Grid(2)}, {"b": {"data": 20}, "a": 10}])
    assert struct.map(lambda x, y: x + y, zipped) == {"a": 11, "b": Grid(22)}
    with pytest.raises(struct.IncompatibleStructs) as error:
        struct.zip([{"s": {"a": 1, 1: 2}}, {"s": {"a": 1, "1": 2}}])
    assert "at 's'" in str(error.value)
    assert "missing keys [1] (s.1) and extra keys ['1']" in str(error.value)
    with pytest.raises(struct.IncompatibleStructs, match="at '0'.*a list.*a leaf"):
        struct.zip([[1], [[1]]])
    parents = struct.zip([{"a": [1]}, {"a": [1, 2]}], zip_parents_if_incompatible=True)
    assert struct.map(lambda x, y: x + y, parents) == {"a": [1, 1, 2]}


def test_unflatten_names_the_leaf_without_a_value():
    with pytest.raises(struct.IncompatibleStructs, match="2 leaves, but 1.*'b.0'"):
        struct.unflatten([1], {"a": 0, "b": [0]})
    with pytest.raises(struct.IncompatibleStructs, match="1 leaves, but 2"):
        struct.unflatten([1, 2], [0])


def test_shapes_and_dtypes():
    obj = {"a": np.zeros((2, 0), np.float16), "b": 1.5, "c": types.SimpleNamespace(shape=(None, 3))}
    assert struct.staticshape(obj) == {"a": (2, 0), "b": (), "c": (None, 3)}
    assert struct.shape(Grid(np.zeros(4))) == Grid((4,))
    assert struct.dtype([obj["a"], 1.5, True]) == [np.float16, np.float64, np.bool]


def test_compare_finds_keys_shapes_values_and_constants():
    record = np.array([(np.nan, 1)], "f4,i4")
    a = {"same": np.array([np.nan]), "shape": np.ones(1), "grid": Grid(1, 1), "kind": [1], "x": 0}
    b = {"same": np.array([np.nan]), "shape": np.ones(2), "grid": Grid(1, 2), "kind": 1, "y": 0}
    for obj in (a, b):
        obj.update(rng=np.random.default_rng(0), record=record.copy())
    assert struct.compare([a, b]) == {"shape", "grid.dx", "kind", "x", "y"}
    b["rng"].random()
    assert "rng" in struct.compare([a, b])


def test_copy_with_changes_only_its_paths():
    state = {"grid": Grid([1, 2]), "other": [3], "a.b": 4}
    changed = struct.copy_with(state, {"grid.data.1": 9, "grid.dx": 0.5, "a.b": [5]})
    assert changed == {"grid": Grid([1, 9], 0.5), "other": [3], "a.b": [5]}
    assert changed["other"] is state["other"]
    assert state["grid"] == Grid([1, 2])
    with pytest.raises(MissingDataError, match="no path 'grid.dxx'. Did you mean 'grid.dx'"):
        struct.copy_with(state, {"grid.dxx": 1})
    with pytest.raises(ValueError, match="both 'grid' and 'grid.dx'"):
        struct.copy_with(state, {"grid": 1, "grid.dx": 1})
    with pytest.raises(ValueError, match="names two nodes"):
        struct.copy_with({1: 0, "1": 0}, {"1": 1})


@pytest.mark.parametrize(
    "change",
    [
        lambda obj: struct.map(lambda x: -x, obj),
        lambda obj: struct.unflatten([-1], obj),
        lambda obj: struct.copy_with(obj, {"p.value": -1}),
    ],
)
def test_validation_runs_except_inside_unsafe(change):
    with pytest.raises(ValueError, match="negative\nwhile rebuilding the Positive at 'p'"):
        change({"p": Positive(1)})
    with struct.unsafe():
        assert change({"p": Positive(1)}) == {"p": Positive(-1)}


def test_descriptions_never_validate():
    bad = Positive(-1)
    assert struct.names(bad) == Positive("value")
    assert struct.shape(bad) == Positive(())
    assert struct.dtype(bad) == Positive(np.int64)
    assert struct.zip([bad, bad]) == Positive((-1, -1))


def test_unsafe_is_per_thread_and_task():
    def validates():
        try:
            struct.map(lambda x: -x, Positive(1))
        except ValueError:
            return True
        return False

    seen = []
    with struct.unsafe():
        thread = threading.Thread(target=lambda: seen.append(validates()))
        thread.start()
        thread.join()

    async def careless():
        with struct.unsafe():
            await asyncio.sleep(0)
            return validates()

    async def careful():
        return validates()

    async def both():
        return await asyncio.gather(careless(), careful())

    assert seen + asyncio.run(both()) == [True, False, True]


def test_an_error_in_the_function_names_the_leaf():
    with pytest.raises(ZeroDivisionError, match="in the leaf at 'a.1'"):
        struct.map(lambda x: 1 / x, {"a": [1, 0]})


@pytest.mark.parametrize(
    "function",
    [struct.flatten, struct.names, lambda x: struct.zip([x, x]), lambda x: struct.compare([x, x])],
)
def test_cycles_and_absurd_depth_are_refused_but_sharing_is_not(function):
    cycle = {"a": []}
    cycle["a"].append(cycle)
    with pytest.raises(SimlogError, match="cycle: 'a.0' is the same object as the root"):
        function(cycle)
    with pytest.raises(SimlogError, match="nested more than 128 deep"):
        function(functools.reduce(lambda inner, _: [inner], range(5000), 0))
    shared = [1]
    function([shared, shared])


def test_registration_covers_subclasses_and_checks_its_arguments():
    class Later(Pair):
        pass

    assert struct.flatten(struct.names(Later(1, 2))) == ["left", "right"]
    with pytest.raises(TypeError, match="class of your own"):
        struct.register(dict, len, len)

    class Wrong:
        pass

    struct.register(Wrong, lambda obj: [1], lambda obj, children: obj)
    with pytest.raises(TypeError, match="must return a dict of children"):
        struct.flatten(Wrong())
