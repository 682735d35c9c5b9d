"""A checkpoint holds all of a state, also what lies outside its fields, or is refused by name."""

import collections
import dataclasses
import functools
import logging
import random
import types
from fractions import Fraction

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simlog import Scene
from simlog.errors import IncompatibleStructs, InputTypeError

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def restart(tmp_path_factory):
    def run(start, step):
        """One step, a checkpoint, and a new start. Gives the script's state and the resumed one."""
        with Scene.create(tmp_path_factory.mktemp("runs")) as scene:
            step(state := scene.resume(start()))
            scene.checkpoint(state)
        with Scene.at(scene.path) as scene:
            return (script := start()), scene.resume(script)

    return run


STREAMS = {
    "generator": lambda: np.random.default_rng(0),
    "philox": lambda: np.random.Generator(np.random.Philox(0)),
    "legacy": lambda: np.random.RandomState(0),
    "python": lambda: random.Random(0),
}


@pytest.mark.parametrize("make", STREAMS.values(), ids=STREAMS)
def test_a_random_stream_is_restored_in_place(restart, make):
    unbroken = make()
    unbroken.random()
    script, state = restart(lambda: {"rng": make()}, lambda state: state["rng"].random())
    assert state["rng"] is script["rng"] and script["rng"].random() == unbroken.random()


def test_a_generator_spawns_no_child_twice(restart):
    _, state = restart(lambda: [np.random.default_rng(0)], lambda state: state[0].spawn(2))
    assert state[0].spawn(1)[0].random() == np.random.default_rng(0).spawn(3)[2].random()


def test_items_that_the_run_has_added_share_the_scripts_generator(restart):
    def spawn(state):
        state["agents"].append({"rng": state["rng"]})

    script, state = restart(lambda: {"agents": [], "rng": np.random.default_rng(0)}, spawn)
    assert state["agents"][0]["rng"] is state["rng"] is script["rng"]


def test_reading_and_a_refused_resume_leave_a_generator_alone(tmp_path):
    rngs = [np.random.default_rng(1), np.random.Generator(np.random.Philox(1))]
    with Scene.open(tmp_path) as scene:
        scene.checkpoint([np.random.default_rng(0), np.random.default_rng(0)])
        scene.checkpoints[0].read(rngs)
        with pytest.raises(IncompatibleStructs, match="Generator at '1' cannot load"):
            scene.resume(rngs)
    assert rngs[0].random() == np.random.default_rng(1).random()


class Controller:
    def __init__(self, gain=1.0):
        self.gain, self.total, self.log = gain, 0.0, logging.getLogger("control")

    def __call__(self, error):
        self.total += self.gain * error
        self.last = error
        return self.total


class Grid:
    def __init__(self):
        self.x, self.inside = np.arange(3.0), np.s_[1:-1]


@dataclasses.dataclass
class Solver:
    u: float = 0.0

    def __post_init__(self):
        self.steps, self.seen, self.grid, self.log = 0, set(), Grid(), logging.getLogger("solver")
        self.advance = self._advance

    def _advance(self):
        self.steps += 1
        self.seen.add((self.steps, "a"))
        self.grid.x += 1
        self.history = [Solver.__name__] * self.steps


def test_attributes_beside_the_fields_go_on(restart):
    script, state = restart(Solver, lambda state: state.advance())
    assert (state.steps, state.history, state.seen) == (1, ["Solver"], {(1, "a")})
    assert state.grid.x[state.grid.inside].tolist() == [2] and state.log is script.log
    state.advance()
    assert state is script and state.steps == 2


def test_a_checkpoint_gives_those_attributes_to_a_copy(tmp_path):
    saved, template = {"s": Solver(), "c": Controller()}, {"s": Solver(), "c": Controller()}
    saved["s"].advance()
    saved["c"](2.0)
    with Scene.open(tmp_path) as scene:
        scene.checkpoint(saved)
    got = scene.checkpoints[0].read(template)
    assert (got["s"].steps, got["s"].grid.x[0], got["c"].total) == (1, 1, 2)
    assert (template["s"].steps, template["s"].grid.x[0], template["c"].total) == (0, 0, 0)


class Fields(dict):
    time = 0.0


@attrs.define(slots=False)
class Attrs:
    u: float = 0.0


class Named(collections.namedtuple("Named", "u")):
    pass


@pytest.mark.parametrize(
    "start", [lambda: Fields(u=1), Attrs, lambda: Named(1), lambda: collections.UserDict(u=1)]
)
def test_an_attribute_of_any_container_with_keys_goes_on(restart, start):
    _, state = restart(start, lambda state: setattr(state, "time", 2.5))
    assert state == start() and state.time == 2.5


def test_a_callable_object_is_restored_in_place(restart):
    script, state = restart(lambda: {"control": Controller()}, lambda state: state["control"](5.0))
    assert state["control"] is script["control"]
    assert (script["control"].last, script["control"](1.0)) == (5, 6)


def test_a_stream_inside_a_partial_function_goes_on(restart):
    def start():
        return [functools.partial(lambda rng: rng.random(), rng=np.random.default_rng(0))]

    _, (kick,) = restart(start, lambda state: state[0]())
    assert kick() == np.random.default_rng(0).random(2)[1]


def counter():
    calls = 0

    def count():
        nonlocal calls
        calls += 1
        return calls

    return count


def with_memory():
    seen = []
    return lambda: seen.append(len(seen)) or len(seen)


def with_attribute():
    def count():
        count.calls += 1
        return count.calls

    count.calls = 0
    return count


def with_default():
    def count(calls=np.zeros(1)):  # noqa: B008
        calls += 1
        return calls.item()

    return count


def decorated():
    inner = counter()
    return functools.wraps(inner)(lambda: inner())


@dataclasses.dataclass
class Tally:
    total: int = 0

    def count(self):
        self.total += 1
        return self.total


FUNCTIONS = {
    "a generator's method": lambda: np.random.default_rng(0).random,
    "a built-in method": lambda: random.Random(0).random,
    "a list's method": lambda: [3, 2, 1, 0].pop,
    "a dataclass's method": lambda: Tally().count,
    "a closure over a generator": lambda: (lambda rng: lambda: rng.random())(random.Random(0)),
    "a closure over a list": with_memory,
    "a nonlocal number": counter,
    "an attribute": with_attribute,
    "a default": with_default,
    "a decorated function": decorated,
}


@pytest.mark.parametrize("make", FUNCTIONS.values(), ids=FUNCTIONS)
def test_what_a_function_holds_goes_on(restart, make):
    unbroken = make()
    unbroken()
    script, state = restart(lambda: {"u": 0, "f": make()}, lambda state: state["f"]())
    assert [state["f"](), script["f"]()] == [unbroken(), unbroken()]


@pytest.mark.parametrize("bind", [functools.partial, lambda f, *given: lambda: f(*given)])
def test_a_function_still_sees_what_the_script_has_lent_it(restart, bind):
    lent = []

    def start():
        lent[:] = [np.zeros(2), {"gain": 1}]
        forcing, options = lent
        return [bind(lambda: options["gain"] * forcing.sum())]

    _, (force,) = restart(start, lambda state: (lent[0].fill(1), lent[1].update(gain=3)))
    assert force() == 6
    lent[0][0], lent[1]["gain"] = 2, 4
    assert force() == 12


def test_a_function_goes_on_with_the_objects_that_resume_has_made_anew(restart):
    def start():
        tally, u = Tally(), np.zeros(2)
        tally.peek = lambda: tally.total
        return {"tally": tally, "u": u, "count": tally.count, "sum": lambda: u.sum()}

    _, state = restart(start, lambda state: (state["count"](), state["u"].fill(1)))
    state["u"] += 1
    assert (state["count"](), state["tally"].total, state["tally"].peek()) == (2, 2, 2)
    assert state["sum"]() == 4


def test_a_number_that_a_function_only_reads_is_the_scripts(restart):
    rates = iter([1, 2])

    def start():
        rate, count = next(rates), counter()
        return {"f": lambda: rate * count()}

    assert restart(start, lambda state: state["f"]())[1]["f"]() == 2 * 2


def test_reading_a_checkpoint_leaves_a_function_alone(tmp_path):
    (used := counter())()
    with Scene.open(tmp_path) as scene:
        scene.checkpoint({"u": 1, "f": used})
        assert scene.checkpoints[0].read({"u": 0, "f": counter()})["f"]() == 1


def test_a_closure_beside_an_array_goes_on_working_on_it(restart):
    @dataclasses.dataclass
    class Planned:
        def __post_init__(self):
            self.buffer = buffer = np.zeros(2)
            self.plan = lambda: np.add(buffer, 1, out=buffer)

    _, state = restart(Planned, lambda state: state.plan())
    state.plan()
    assert state.buffer.tolist() == [2, 2]


class Items(list):
    pass


def holding(owner, **attributes):
    vars(owner).update(attributes)
    return owner


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"s": holding(Solver(), t=Fraction(1, 3))}, "'s.t'.*constant\\(\\) field"),
        ({"c": holding(Controller(), data=bytearray(2))}, "'c.data'.*bytes\\(value\\)"),
        ({"items": holding(Items(), total=1)}, "Items at 'items'.*attribute 'total'"),
    ],
)
def test_what_cannot_be_held_is_refused_by_name(tmp_path, state, message):
    with Scene.open(tmp_path) as scene, pytest.raises(InputTypeError, match=message):
        scene.checkpoint(state)
    assert scene.checkpoints == []


CUTS = st.builds(
    slice, st.none() | st.integers(0, 5), st.none() | st.integers(0, 5), st.sampled_from([1, 2, -1])
)


@settings(max_examples=25)
@given(st.lists(st.tuples(CUTS, CUTS, st.booleans()), min_size=1, max_size=3), st.booleans())
def test_a_change_through_a_view_shows_where_it_did_before(restart, cuts, has_base):
    def start():
        base = np.arange(36.0).reshape(6, 6)
        views = [
            base[rows, columns].T if turn else base[rows, columns] for rows, columns, turn in cuts
        ]
        return [*views, base.view(complex)] if has_base else views

    def step(state):
        for number, view in enumerate(state):
            view *= number + 2

    unbroken = start()
    step(unbroken), step(unbroken)
    _, state = restart(start, step)
    step(state)
    assert [one.tolist() for one in state] == [one.tolist() for one in unbroken]


class OnDevice:
    """Stands in for a GPU's array, whose copy on the host has memory of its own."""

    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array.copy()

    @property
    def __cuda_array_interface__(self):
        return self._array.__array_interface__


def test_views_on_a_device_are_refused_only_if_they_overlap(tmp_path):
    base = np.zeros((4, 2))
    with Scene.open(tmp_path) as scene:
        scene.checkpoint({"x": OnDevice(base[:, 0]), "y": OnDevice(base[:, 1])})
        with pytest.raises(InputTypeError, match="'all' and 'y' .* share memory on a GPU"):
            scene.checkpoint({"all": OnDevice(base), "y": OnDevice(base[:, 1])})


def test_what_the_run_has_added_to_the_state_comes_back(restart):
    def step(state):
        state["result"], state["space"].extra = 1, 2
        del state["scratch"]

    _, state = restart(lambda: {"space": types.SimpleNamespace(a=0), "scratch": 0}, step)
    assert state == {"space": types.SimpleNamespace(a=0, extra=2), "result": 1}


def test_the_scripts_starting_array_is_not_overwritten_through_an_attribute(restart):
    @dataclasses.dataclass
    class Leapfrog:
        u: np.ndarray
        force: object = abs

        def __post_init__(self):
            self.previous = self.u

    def step(state):
        state.previous, state.u = state.u + 1, state.u + 2

    first = np.zeros(2)
    _, state = restart(lambda: Leapfrog(first), step)
    assert (first[0], state.previous[0], state.u[0]) == (0, 1, 2)
