"""diff, info and verify go by what the leaves mean."""

import numpy as np
import pytest

import simlog
from simlog import Scene
from simlog.errors import InputError

U = np.arange(30.0).reshape(5, 6)
SEA = U % 4 > 0


@pytest.fixture
def run(tmp_path):
    def record(*values, static=None, time_units=None, **annotation):
        with Scene.create(tmp_path, time_units=time_units) as scene:
            scene.annotate("u", **annotation)
            if static:
                scene.write_static(static)
            for step, u in enumerate(values):
                scene.write({"u": u}, time=step)
        return scene

    return record


def test_a_kilometre_is_a_thousand_metres(run):
    km = run(U, units="km")
    assert simlog.diff(km, run(1000 * U, units="m")).equal
    found = simlog.diff(km, run(U, units="m")).first
    assert found.largest == pytest.approx(29 - 0.029) and "29.0 in A, 0.029 in B" in found.what


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_rounding_of_a_conversion_is_no_difference(run, dtype):
    celsius = np.linspace(-1, 1, 50)
    a = run(celsius.astype(dtype), units="degC")
    assert simlog.diff(a, run((celsius + 273.15).astype(dtype), units="K")).equal
    assert not simlog.diff(a, run((celsius + 273.16).astype(dtype), units="K")).equal


def test_axes_and_components_are_lined_up(run):
    u = np.random.default_rng(0).random((5, 5, 2))
    a = run(u, dims=["y", "x", "c"], components=["prey", "predator"], bounds={"y": (0, 1)})
    other = {"dims": ["c", "x", "y"], "components": ["predator", "prey"], "bounds": {"y": (1, 0)}}
    assert simlog.diff(a, run(u[::-1, :, ::-1].T, **other)).equal
    assert not simlog.diff(run(u[..., 0], dims="yx"), run(u[..., 0], dims="xy")).equal


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        ({"units": "m"}, {"units": "s"}, "from 's' to 'm'"),
        ({"dims": "yx"}, {"dims": "zx"}, r"\['y', 'x'\] in .*\['z', 'x'\] in"),
    ],
)
def test_what_cannot_be_lined_up_is_refused_with_both_sides(run, a, b, words):
    with pytest.raises(InputError, match=words):
        simlog.diff(run(U, **a), run(U, **b))


def test_equal_values_on_another_domain_differ(run):
    a, b = (run(U, dims="yx", bounds={"x": (0, end)}) for end in (1, 2))
    assert simlog.diff(a, b).first.what == "lies elsewhere: along x, 0 to 1 against 0 to 2"


def test_missing_cells_are_not_compared(run):
    masked = [np.ma.array(np.where(SEA, U, fill), mask=~SEA, fill_value=fill) for fill in (0, 1e20)]
    assert simlog.diff(*map(run, masked)).equal
    a, b, c = (
        run(np.where(SEA, u, land), static={"sea": SEA}, valid="sea")
        for u, land in ((U, np.nan), (U, 1e20), (1.1 * U, 1e20))
    )
    assert simlog.diff(a, b).equal
    assert simlog.diff(c, b).first.relative == pytest.approx(0.1)


def test_a_cell_that_is_missing_on_one_side_differs(run):
    a, b = run(U, static={"sea": SEA}), run(U + ~SEA, static={"sea": SEA}, valid="sea")
    assert simlog.diff(a, b).first.what == "8 of 30 values; at [0, 0], 0.0 in A, missing in B"


def test_land_is_no_blow_up(run):
    ocean, blown = np.where(SEA, U, np.nan), np.where(SEA & (U != 7), U, np.nan)
    masked = [np.ma.array(one, mask=~SEA, fill_value=np.nan) for one in (ocean, blown)]
    for scene in (run(ocean, blown, static={"sea": SEA}, valid="sea"), run(*masked)):
        (found,) = simlog.verify(scene, finite=True).not_finite
        assert (found.frame, found.nan, found.position) == (1, 1, (1, 1))


def test_dates_show_as_dates(run):
    a, b = (run(U, U + n, U + n, time_units="days since 2020-02-28") for n in (0, 1))
    assert "time 2020-02-28 00:00:00 to 2020-03-01 00:00:00" in str(simlog.info(a))
    assert "First difference at 2020-02-29 00:00:00, frame 1" in str(simlog.diff(a, b))
    later = run(U, time_units="hours since 2020-02-29")
    what = simlog.diff(a, later).first.what
    assert what == "2020-02-28 00:00:00 in A, 2020-02-29 00:00:00 in B"


def test_info_tells_what_a_leaf_is_taken_for(run):
    found = simlog.info(run(U, static={"sea": SEA}, dims="yx", units="K", valid="sea"))
    assert found.leaves["u"].kind == "grid"
    lines = {line.split()[0]: line for line in str(found).splitlines() if line}
    assert lines["u"].endswith("K, grid, can have missing cells") and "(y=5, x=6)" in lines["u"]
    assert lines["sea"].endswith("mask")
