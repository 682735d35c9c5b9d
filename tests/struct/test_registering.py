"""`register` alone, the remedies that errors name, and other packages' adapters."""

import array
import dataclasses
import decimal
import fractions
import functools
import re
import threading
import uuid

import numpy as np
import pytest

import simlog
from simlog import Scene, struct
from simlog.errors import InputTypeError


@pytest.fixture
def round_trip(tmp_path):
    def run(state, template=None):
        with Scene.create(tmp_path) as scene:
            scene.write(state)
        return scene.read(template)

    return run


def test_register_alone_takes_slots_and_attributes_but_no_caches(round_trip):
    class Base:
        __slots__ = ("__hidden", "never", "x")

        def hide(self, value):
            self.__hidden = value

    class Solver(Base):
        def __init__(self, x):
            self.x, self.dt, self.rate = x, x / 10, self.slope
            self.hide(-x)

        def slope(self):
            return self.x

        @functools.cached_property
        def twice(self):
            return 2 * self.x

    struct.register(Base)
    template = Solver(1.0)
    assert template.twice == 2
    assert round_trip(Solver(5.0)) == {"_Base__hidden": -5, "x": 5, "dt": 0.5}
    got = round_trip(Solver(5.0), template)
    assert (type(got), got.x, got.dt, got.twice, got.rate()) == (Solver, 5, 0.5, 10, 5)
    assert vars(struct.map(lambda leaf: 0, got)) == {"dt": 0, "rate": 0}


def test_register_alone_keeps_a_dataclasss_constants():
    @dataclasses.dataclass
    class Grid:
        u: float
        dx: float = struct.constant(1.0)

    struct.register(Grid)
    assert struct.flatten(Grid(2.0)) == [2.0]


@pytest.mark.parametrize("base", [set, decimal.Decimal, dict, np.ndarray, type(threading.local())])
def test_register_alone_refuses_a_class_whose_data_it_cannot_see(base):
    with pytest.raises(InputTypeError, match="elsewhere than in attributes"):
        struct.register(type("Mine", (base,), {}))


def refusal(round_trip, value):
    with pytest.raises(InputTypeError, match="Cannot store the leaf 'a.0'") as error:
        round_trip({"a": [value]})
    return str(error.value)


@pytest.mark.parametrize(
    ("value", "back"),
    [
        ({1, 2}, set),
        (frozenset("ab"), frozenset),
        (array.array("d", [0.1]), lambda items: array.array("d", items)),
        (range(1, 9, 2), lambda parts: range(*parts)),
        (slice(None, 2), lambda parts: slice(*parts)),
        (bytearray(b"a\0"), bytearray),
        (fractions.Fraction(1, 3), lambda parts: fractions.Fraction(*parts)),
        (decimal.Decimal("0.10000000000000000001"), decimal.Decimal),
        (uuid.UUID(int=5), uuid.UUID),
        (np.dtype(">f4"), np.dtype),
        (np.array([1, None]), lambda items: np.array(items, object)),
    ],
)
def test_the_conversion_that_an_error_names_keeps_the_value(round_trip, value, back):
    (remedy,) = re.findall(r"Store (.*?\))[.,]", refusal(round_trip, value))
    assert np.all(back(round_trip(eval(remedy))) == value)


def test_the_registrations_that_an_error_names_keep_the_value(round_trip):
    class Grid:
        def __init__(self, n):
            self.x = np.arange(n)

    class Solver:
        def __init__(self, n):
            self.grids, self.rhs = [Grid(n)], np.sin

    calls = re.findall(r"simlog\.\S+?\)", refusal(round_trip, Solver(3)))
    for call in calls:
        eval(call, {"simlog": simlog, "Grid": Grid, "Solver": Solver})
    assert round_trip(Solver(3), Solver(1)).grids[0].x.tolist() == [0, 1, 2]


def test_registering_alone_is_not_named_where_it_would_fail(round_trip):
    class Node:
        pass

    locked, cyclic = Node(), Node()
    locked.lock, cyclic.next = threading.Lock(), cyclic
    for value in (locked, cyclic):
        assert "register(Node, split, join)" in refusal(round_trip, value)


def test_an_array_like_does_not_lose_its_other_attributes_in_silence(round_trip):
    class Field:
        def __init__(self, values, time):
            self.values, self.time = values, time

        def __array__(self, dtype=None, copy=None):
            return self.values

    with (
        pytest.warns(UserWarning, match="A NumPy array stands in"),
        pytest.warns(UserWarning, match=r"attributes \['time', 'values'\]"),
    ):
        assert round_trip(Field(np.ones(2), 3.0), Field(None, 0.0)).tolist() == [1, 1]


def test_another_package_adds_an_adapter_through_its_entry_point(tmp_path, run_python):
    files = {
        "lattice.py": "class Lattice:\n    def __init__(self, f, tau): self.f, self.tau = f, tau",
        "broken.py": "class Thing: pass",
        "lattice_simlog.py": """
from lattice import Lattice
from simlog.arrays import Encoded
def handles(cls): return issubclass(cls, Lattice)
def encode(value): return Encoded({"f": Encoded(value.f, {"units": "kg"}), "tau": value.tau})
def decode(template, stored): return Lattice(stored.content["f"].content, stored.content["tau"])
""",
        "lattice-1.dist-info/METADATA": "Name: lattice\nVersion: 1",
        "lattice-1.dist-info/entry_points.txt": (
            "[simlog.adapters]\nlattice = lattice_simlog\nbroken = nowhere"
        ),
    }
    (tmp_path / "lattice-1.dist-info").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    printed = run_python(
        """
        import sys, numpy as np, simlog, broken
        from lattice import Lattice
        scene = simlog.Scene.create("runs")
        scene.write({"u": np.ones(2), "t": np.float32(1), "f": print})
        assert "lattice_simlog" not in sys.modules
        scene.write({"l": Lattice(np.ones(2), 0.6)})
        got = scene.read({"l": Lattice(None, None)}, 1)["l"]
        print(got.f, got.tau, scene.annotations)
        try:
            scene.write({"b": broken.Thing()})
        except simlog.SimlogError as error:
            print(error)
        """
    )
    assert printed.startswith("[1. 1.] 0.6 {'l.f': {'units': 'kg'}}")
    assert "leaf 'b': the adapter 'nowhere' for broken cannot be loaded" in printed
