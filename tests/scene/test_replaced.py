"""What a run has put in the place of the script's objects comes back, or is refused by name."""

import collections
import dataclasses
import enum
import functools
import logging

import numpy as np
import pytest
import scipy.sparse

from simlog import Scene
from simlog.errors import IncompatibleStructs

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def restart(tmp_path):
    def run(start, step, script=None, **options):
        """One step and a checkpoint, and then a new start, from `script` if it was edited."""
        with Scene.open(tmp_path) as scene:
            state = scene.resume(start())
            scene.checkpoint(step(state) or state)
        with Scene.open(tmp_path) as scene:
            return scene.resume((script or start)(), **options)

    return run


@dataclasses.dataclass
class Sheep:
    energy: float


@dataclasses.dataclass
class Wolf:
    energy: float


def local_class(name):
    return dataclasses.make_dataclass(name, ["energy"])


def heat(x):
    return x + 1


def quench(x):
    return x - 100


def shift(by):
    return lambda x: x + by


Up, Down = enum.IntEnum("Up", "A B", module=__name__), enum.IntEnum("Down", "A B", module=__name__)


@pytest.mark.parametrize("classes", [(Sheep, Wolf), (local_class("Ewe"), local_class("Fox"))])
def test_items_that_have_moved_up_keep_their_classes(restart, classes):
    prey, hunter = classes
    state = restart(
        lambda: {"agents": [prey(1), prey(2), prey(3), hunter(10), hunter(20)]},
        lambda state: {"agents": state["agents"][2:]},
    )
    assert state["agents"] == [prey(3), hunter(10), hunter(20)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (Sheep(1), Wolf(2)),
        (Sheep(1), {"energy": 2}),
        ({"energy": 1}, Wolf(2)),
        (Up.A, Down.B),
        (None, collections.Counter(a=2)),
        (heat, quench),
        (None, quench),
        (heat, None),
        (np.sin, np.cos),
        (Sheep, Wolf),
        ([heat, quench, abs], [quench, abs]),
        ([], [heat, 1]),
    ],
)
def test_what_the_run_has_put_in_a_place_comes_back(restart, before, after):
    found = restart(lambda: {"x": before}, lambda state: {"x": after})["x"]
    assert type(found) is type(after) and found == after


def test_the_state_itself_may_change_its_class(restart):
    assert restart(lambda: Sheep(1), lambda state: Wolf(2)) == Wolf(2)


def test_a_class_that_the_run_has_brought_in_and_the_program_lacks_is_refused(restart):
    with pytest.raises(IncompatibleStructs, match=r"no type for 'x \(.*Fox\)"):
        restart(lambda: {"x": Sheep(1)}, lambda state: {"x": local_class("Fox")(2)})


def test_a_renamed_class_resumes_wherever_its_items_are_now(restart):
    old, new = local_class("Dog"), local_class("Hound")
    state = restart(
        lambda: [Sheep(1), old(2)], lambda _: [old(3), Sheep(4), old(5)], lambda: [Sheep(1), new(2)]
    )
    assert state == [new(3), Sheep(4), new(5)]


def test_a_population_that_starts_in_another_order_is_no_edit(restart):
    state = restart(lambda: [Sheep(1), Wolf(2)], lambda _: None, lambda: [Wolf(0), Sheep(0)])
    assert state == [Sheep(1), Wolf(2)]


@pytest.mark.parametrize(("old", "new"), [(Sheep(1), Wolf(1)), (heat, quench)])
def test_another_class_or_function_in_the_script_is_an_edit(restart, tmp_path, old, new):
    with pytest.raises(IncompatibleStructs, match="'x' was .*(Sheep|heat), and is .*(Wolf|quench)"):
        restart(lambda: {"x": old}, lambda _: None, lambda: {"x": new})
    with Scene.open(tmp_path) as scene:
        assert scene.resume({"x": new}, edits="ignore") == {"x": old}
        assert scene.resume({"x": new}, edits="take") == {"x": new}


@pytest.mark.parametrize("new", [lambda: lambda x: x - 100, lambda: shift(-100)])
def test_a_function_that_the_program_has_no_name_for_is_refused(restart, new):
    with pytest.raises(IncompatibleStructs, match="has the function .*<lambda>.* at 'f'"):
        restart(lambda: {"f": shift(1)}, lambda state: {"f": new()})


def test_a_lambda_comes_back_from_elsewhere_in_the_state(restart):
    def start():
        return {"f": shift(1), "later": [shift(-100)]}

    assert restart(start, lambda state: state.update(f=state["later"].pop()))["f"](0) == -100


def test_a_lambda_may_be_edited_again_and_again(tmp_path):
    for by in (1, 2, 3):
        with Scene.open(tmp_path) as scene:
            scene.checkpoint(state := scene.resume({"f": shift(by)}))
        assert state["f"](0) == by


def pair():
    count = 0

    def add():
        nonlocal count
        count += 1

    return {"add": add, "get": lambda: count}


def test_a_closure_is_the_same_function_after_another_has_changed_its_variable(restart):
    assert restart(pair, lambda state: state["add"]())["get"]() == 1


@dataclasses.dataclass
class Oven:
    u: float = 0.0

    def __post_init__(self):
        self.advance, self.law = self.warm, functools.partial(heat)
        self.tools = {"log": logging.getLogger("oven"), "f": heat}

    def warm(self):
        self.u += 1

    def cool(self):
        self.u -= 1


def test_a_method_and_a_partial_function_that_the_run_has_chosen_come_back(restart):
    def switch(oven):
        oven.u, oven.advance, oven.law = 10, oven.cool, functools.partial(quench)

    oven = restart(Oven, switch)
    oven.advance()
    assert (oven.u, oven.law(0), oven.tools) == (9, -100, Oven().tools)


def test_a_function_that_the_script_has_added_is_taken(restart):
    state = restart(lambda: {"f": [heat]}, lambda _: None, lambda: {"f": [heat, abs], "g": quench})
    assert state == {"f": [heat, abs], "g": quench}


def test_reading_a_checkpoint_shows_no_names_of_functions(restart, tmp_path):
    restart(lambda: {"u": 1, "f": heat, "g": lambda: shift}, lambda _: None)
    assert Scene.at(tmp_path).checkpoints[-1].read() == {"u": 1}


def test_a_deque_and_a_defaultdict_that_the_run_has_added_come_back(restart):
    def add(state):
        state["window"] = collections.deque([1, 2], maxlen=2)
        state["counts"]["a"] = collections.defaultdict(list, b=[1])

    state = restart(lambda: {"window": None, "counts": {}}, add)
    state["window"].append(3)
    assert list(state["window"]) == [2, 3]
    assert (state["counts"]["a"]["b"], state["counts"]["a"]["c"]) == ([1], [])


def test_a_recarray_and_a_matrix_keep_their_classes(restart):
    def start():
        return [
            np.rec.fromarrays([np.ones(2)], names="x"),
            np.array([[1, 2], [3, 4]]).view(np.matrix),
        ]

    records, matrix = restart(start, lambda _: None)
    assert records.x.tolist() == [1, 1] and type(matrix) is np.matrix


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)])
def test_an_array_keeps_the_order_of_its_axes_in_memory(restart, axes):
    u = np.random.default_rng(0).random((30, 40, 50), "f4").transpose(axes)
    (found,) = restart(lambda: [u * 0], lambda _: [u])
    assert (found.strides, found.sum()) == (u.strides, u.sum()) and np.array_equal(found, u)


@pytest.mark.parametrize("format", ["csr", "csc", "lil", "dok", "dia"])
def test_a_sparse_matrix_keeps_the_format_that_the_run_has_given_it(restart, format):
    start = scipy.sparse.coo_matrix(np.triu(np.ones((3, 3))))
    (found,) = restart(lambda: [start], lambda state: [(2 * state[0]).asformat(format)])
    assert type(found) is getattr(scipy.sparse, f"{format}_matrix")
    assert np.array_equal(found.toarray(), 2 * start.toarray())


def test_a_function_that_the_run_has_removed_stays_away(restart):
    state = restart(lambda: {"f": heat, "more": [heat]}, lambda state: {"more": state["more"]})
    assert state == {"more": [heat]}
