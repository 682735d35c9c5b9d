"""Extended XYZ as ASE reads it."""

import os

import ase.build
import ase.data
import ase.io
import numpy as np
import pytest
from ase.calculators.singlepoint import SinglePointCalculator
from numpy.testing import assert_array_equal

import simlog
from simlog.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

_random = np.random.default_rng(0)


def exported(scene, **options):
    return ase.io.read(simlog.convert(scene, "a.xyz", **options), ":")


def atoms(count):
    """In a skewed cell. With 3 or 6 of them, the cell or the stress has a row for each."""
    made = ase.Atoms(
        _random.integers(1, 119, count),
        _random.random((count, 3)),
        momenta=_random.random((count, 3)),
        cell=_random.random((3, 3)),
        pbc=[True, False, True],
        info={"phase": "melt"},
    )
    results = {"forces": _random.random((count, 3)), "stress": _random.random(6)}
    made.calc = SinglePointCalculator(made, energy=_random.random(), **results)
    return made


@pytest.mark.parametrize("counts", [[1, 1], [3, 3], [6, 6], [40, 5, 41]], ids=str)
def test_recorded_atoms_are_the_same_to_the_last_bit(record, counts, assert_comes_back):
    given = list(map(atoms, counts))
    scene = record([{"atoms": one} for one in given], dt=0.1, properties={"seed": 7})
    for frame, (got, wanted) in enumerate(zip(exported(scene), given, strict=True)):
        assert got == wanted
        assert got.info.items() >= {"time": frame * 0.1, "phase": "melt", "seed": 7}.items()
        for quantity in ("get_momenta", "get_forces", "get_stress", "get_potential_energy"):
            assert_array_equal(getattr(got, quantity)(), getattr(wanted, quantity)())
    assert_comes_back(scene, "a.xyz")


def test_each_element_has_its_symbol(record):
    scene = record([{"pos": np.zeros((119, 3))}], static={"numbers": np.arange(119)})
    with open(simlog.convert(scene, "a.xyz")) as file:
        assert [line.split()[0] for line in list(file)[2:]] == ase.data.chemical_symbols


def dust(counts=(7, 0, 5)):
    """Particles in an upright plane, whose number changes."""
    return [
        {
            "position": _random.random((count, 2), "f4"),
            "velocity": _random.random((count, 2)),
            "id": np.arange(count) * 2**30,
            "is_wet": np.arange(count) % 2 == 0,
            "kind": np.array(["sand", "ash"] * count, "U4")[:count],
            "note": ['say "hi" \\ =\n', "T", "1"][frame],
            "loss/train": 0.5,
            "drift": np.array([0.5, np.nan]),
        }
        for frame, count in enumerate(counts)
    ]


UPRIGHT = {"dims": ["particle", "vector"], "components": ["z", "x"]}
IN_BOX = {"bounds": {"x": (-1, 3), "z": (2, 4)}, "boundary": {"x": "periodic", "z": "wall"}}
DUST = {"position": UPRIGHT | IN_BOX, "velocity": UPRIGHT}


def test_particles_have_their_leaves_and_their_box(record, assert_comes_back):
    states = dust()
    static, clock = {"g": 9.81}, {"time_units": "days since 2000-01-01", "calendar": "noleap"}
    scene = record(states, dt=0.1, static=static, annotations=DUST, **clock)
    for got, state in zip(exported(scene), states, strict=True):
        for array, name in ((got.positions, "position"), (got.arrays["velocity"], "velocity")):
            assert_array_equal(array[:, [2, 0]], state[name])
            assert not array[:, 1].any()
        for name in ("id", "is_wet", "kind"):
            assert got.arrays[name].tolist() == state[name].tolist()
        assert got.info["note"] == state["note"]
        assert_array_equal(got.info["drift"], state["drift"])
        assert_array_equal(got.cell, np.diag([4, 0, 2]))
        assert (got.info["Origin"].tolist(), got.pbc.tolist()) == ([-1, 0, 2], [True, False, False])
    assert_comes_back(scene, "a.xyz")


@pytest.mark.parametrize(("names", "symbols"), [(["O", "H"], "OH"), (["A", "B"], "X2")])
def test_species_that_are_no_elements_do_not_stop_ase(record, names, symbols):
    static = {"species": np.array(names), "box": np.array([2.0, 3, 4])}
    scene = record([{"pos": np.ones((2, 3)), "v": np.ones((2, 3)), "m": np.ones(2)}], static=static)
    (got,) = exported(scene, fields="v")
    assert str(got.symbols) == symbols and got.cell.lengths().tolist() == [2, 3, 4]
    assert list(got.arrays.get("species_", names)) == names and "m" not in got.arrays


def test_positions_may_have_a_leaf_for_each_direction(record, assert_comes_back):
    state = {"position": {"x": np.arange(9.0), "y": np.ones(9)}}
    said = {name: {"dims": ["particle"]} for name in ("position.x", "position.y")}
    (got,) = exported(scene := record([state], annotations=said))
    assert_comes_back(scene, "a.xyz")
    assert got.positions[-1].tolist() == [8, 1, 0]


def test_frames_are_those_of_the_particles(record):
    states = [{"e": n / 2} | ({} if n % 3 else {"pos": np.ones((5, 3))}) for n in range(7)]
    states[0]["box"] = 9.0
    with pytest.warns(UserWarning, match="taken only in those: 'e'"):
        found = exported(record(states))
    assert [(one.info["frame"], one.info["e"]) for one in found] == [(0, 0), (3, 1.5), (6, 3)]
    assert_array_equal(found[-1].cell, 9 * np.eye(3))


def test_what_xyz_cannot_hold_is_named(record):
    odd = {
        "u": np.ones((9, 9)),
        "z": 1j,
        "name": np.array(["a b"] * 30),
        "points": np.ones((25, 3)),
    }
    scene = record([{"pos": np.ones((30, 3)), **odd}])
    with pytest.raises(InputError, match="XYZ cannot hold") as caught:
        exported(scene)
    assert all(f"{name!r} (" in str(caught.value) for name in odd)
    with pytest.raises(InputError, match="has no leaf with their positions"):
        exported(scene, fields="u")
    record([{"pos": np.ones((5, 3))}])
    with pytest.raises(InputError, match="holds one run, and the source has 2"):
        exported("runs", fields="pos")
    assert os.listdir() == ["runs"]
    with pytest.warns(UserWarning, match="cannot hold"):
        assert len(exported(scene, positions="points", skip_unsupported=True)[0]) == 25


def test_named_positions_make_a_column_of_a_vector_in_separate_leaves(record):
    scene = record([{"b": np.ones((5, 2)), "vx": np.arange(5.0), "vy": np.full(5, 7.0)}])
    (frame,) = exported(scene, positions="b")
    assert_array_equal(frame.arrays["v"], [(n, 7, 0) for n in range(5)])


@pytest.mark.parametrize("fields", [None, "m"])
@pytest.mark.parametrize("form", ["masked", "split"])
def test_named_positions_may_lie_in_several_leaves(record, form, fields):
    points = _random.random((5, 2))
    given = np.ma.array(points) if form == "masked" else {"x": points[:, 0], "y": points[:, 1]}
    state = {"a": np.ones((5, 3)), "b": given, "m": np.arange(5)}
    scene = record([state], annotations={"m": {"dims": ["particle"]}})
    (frame,) = exported(scene, positions="b", fields=fields)
    assert_array_equal(frame.positions[:, :2], points)
    assert_array_equal(frame.arrays["m"], range(5))


def test_named_positions_that_are_no_array_are_refused(record):
    scene = record([{"pos": np.ones((5, 3)), "b": {"mass": np.ones(5)}}])
    with pytest.raises(simlog.MissingDataError, match="has no leaf 'b'"):
        exported(scene, positions="b")
