"""Libraries' objects in batches, trajectories, annotations, summaries, times and properties."""

import argparse
import collections
import datetime as dt
import enum
import types

import ase.build
import astropy.units as au
import attrs
import dask.array as da
import meshio
import numpy as np
import pandas as pd
import pde
import pint
import pytest
import skfem
import unyt
import xarray as xr
from scipy import sparse

from simlog import EventReader, Scene, SummaryWriter, diff
from simlog.errors import InputError, InputTypeError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

Phase = enum.Enum("Phase", "SOLID LIQUID")
UNITS = {"pint": pint.UnitRegistry().Quantity, "unyt": unyt.unyt_array, "astropy": au.Quantity}
VALUES = np.arange(24.0).reshape(2, 3, 4)


@pytest.fixture(params=UNITS)
def quantity(request):
    return lambda value, unit: UNITS[request.param](np.asarray(value, float), unit)


@attrs.define
class Particles:
    x: np.ndarray
    phase: Phase


def runs():
    coords = {"run": [7, 8], "time": [0.0, 0.5, 1.0], "x": np.linspace(0.5, 3.5, 4)}
    heat = xr.DataArray(VALUES, coords, attrs={"units": "K", "range": np.array([0, 9])})
    return xr.Dataset({"heat": heat, "depth": ("x", VALUES[0, 0])})


@pytest.mark.parametrize("format", ["log", "npz"])
def test_a_batch_splits_arrays_and_repeats_objects(tmp_path, quantity, format):
    state = {
        "q": quantity(VALUES, "km"),
        "m": np.ma.masked_greater(VALUES, 20),
        "lazy": da.from_array(VALUES),
        "p": Particles(VALUES, Phase.LIQUID),
        "ds": runs(),
        "eye": sparse.eye_array(2, format="csr"),
        "atoms": ase.build.molecule("H2"),
        "table": pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}),
    }
    with Scene.create(tmp_path, count=2, format=format) as batch:
        batch.write(state)
    for index, got in [(np.s_[:], batch.read(state)), (1, batch[1].read(state))]:
        assert (got["q"] == state["q"][index]).all() and got["p"].phase is Phase.LIQUID
        assert got["m"].tolist() == state["m"][index].tolist()
        assert got["lazy"].compute().tolist() == got["p"].x.tolist() == VALUES[index].tolist()
        xr.testing.assert_identical(got["ds"], runs().isel(run=index))
        assert got["eye"].toarray().tolist() == [[1, 0], [0, 1]] and got["atoms"] == state["atoms"]
        assert got["table"].equals(state["table"])


def test_write_frames_splits_xarray_by_the_name_of_the_first_axis(tmp_path):
    with Scene.create(tmp_path, count=2) as batch:
        batch.write_frames(runs())
    xr.testing.assert_identical(batch[1].read(runs(), 2), runs().isel(run=1, time=2))
    xr.testing.assert_identical(batch.read(runs(), 2), runs().isel(time=2))
    heat = runs().heat[0]
    with Scene.create(tmp_path) as scene:
        scene.write_frames({"heat": heat}, times=heat.time)
        with pytest.raises(InputError, match=r"transpose\('run', ...\)"):
            scene.write_frames(runs().assign(other=runs().heat.T))
    xr.testing.assert_identical(scene.read({"heat": heat}, 1)["heat"], heat[1])
    described = {"dims": ["x"], "units": "K", "bounds": {"x": [0, 4]}}
    assert scene.annotations["heat"] == scene.annotations["heat.values"] == described


def test_write_frames_splits_stacks_and_refuses_single_objects(tmp_path, quantity):
    state = {"q": quantity([1, 2], "km"), "m": np.ma.masked_equal([1, 2], 2), "p": Phase.LIQUID}
    with Scene.create(tmp_path) as scene:
        scene.write_frames(state)
        with pytest.raises(InputTypeError, match="cannot split 'a', which is one object"):
            scene.write_frames({**state, "a": sparse.eye_array(2)})
    got = scene.read(state, 1)
    assert (got["q"], got["m"].tolist(), got["p"]) == (quantity(2, "km"), None, Phase.LIQUID)
    assert scene.frames == [0, 1]


def test_the_lane_follows_objects_whose_parts_change(tmp_path, assert_same):
    def state(n):
        extra = {"late": n} if n > 30 else {}
        window = collections.deque([1.0 * n] * min(n // 10, 2), 2)
        return types.SimpleNamespace(p=Particles(np.full(2, n), n // 20 or None), w=window, **extra)

    with Scene.create(tmp_path) as scene:
        for n in range(40):
            scene.write(state(n))
    for n in range(40):
        one = state(n)
        assert_same(scene.read(frame=n), vars(one) | {"p": attrs.asdict(one.p), "w": list(one.w)})


def test_a_unit_becomes_the_annotation_and_wins_over_the_templates(tmp_path, quantity):
    with Scene.create(tmp_path) as scene:
        scene.write({"v": quantity([36], "km/s"), "bare": np.ones(1)})
    assert quantity(1, scene.annotations["v"]["units"]) == quantity(1, "km/s")
    got = scene.read({"v": quantity(0, "kg"), "bare": quantity(0, "kg")})
    assert got["v"].to("m/s") == quantity([36_000], "m/s") and type(got["bare"]) is np.ndarray


def test_frames_in_two_units_stack_in_the_first(tmp_path, quantity):
    with Scene.create(tmp_path) as scene:
        scene.write({"x": quantity(1, "km")})
    with Scene.at(scene.path) as scene:
        scene.write({"x": quantity(2, "km")})
        scene.write({"x": quantity(3, "m")})
    assert scene.read_frames("x").tolist() == [1, 2, 0.003]


def test_times_with_units_become_seconds_in_a_scene_without_time_units(tmp_path, quantity):
    with Scene.create(tmp_path) as scene:
        scene.write(0, time=quantity(5, "ms"))
        scene.write(0, time=quantity(1, "s"))
        scene.write_frames(np.zeros(2), times=quantity([1, 2], "min"))
        scene.write_frames(np.zeros(2), times=[quantity(200, "s"), quantity(4, "min")])
        scene.write(0, time=xr.DataArray(2, attrs={"units": "days"}))
        with pytest.raises(InputError, match="'m.*' cannot be converted to 's'"):
            scene.write(0, time=quantity(500, "m"))
    assert scene.times == [0.005, 1, 60, 120, 200, 240, 172_800] and scene.time_units == "s"


def test_times_are_converted_to_the_units_of_the_scene(tmp_path, quantity):
    with Scene.create(tmp_path, time_units="ms") as scene:
        scene.write_frames(np.zeros(2), times=[quantity(9, "us"), quantity(0.1, "ms")])
        scene.write(0, time=quantity(np.float32(2), "min"))
    assert scene.times == [0.009, 0.1, 120_000]


def test_bounds_keep_their_ratios_across_ends_and_axes(tmp_path, quantity):
    bounds = {
        "x": (quantity(500, "m"), quantity(2, "km")),
        "y": quantity([0, 3], "km"),
        "angle": (0, quantity(90, "degree")),
    }
    scene = Scene.create(tmp_path)
    scene.annotate("u", bounds=bounds)
    units = scene.annotations["u"]["bounds_units"]
    assert [quantity(1, one) for one in units.values()] == [
        quantity(1, one) for one in ("m", "m", "degree")
    ]
    assert scene.annotations["u"]["bounds"] == {"x": [500, 2000], "y": [0, 3000], "angle": [0, 90]}
    with pytest.raises(InputError, match="bounds of 'u' from 's.*' to 'm"):
        scene.annotate("u", bounds=[(quantity(0, "m"), quantity(1, "s"))])


def test_bounds_are_compared_in_one_unit(tmp_path, quantity):
    def run(**bounds):
        with Scene.create(tmp_path) as scene:
            scene.annotate("u", dims="yx", **bounds)
            scene.write({"u": np.ones((4, 6))})
        return scene

    kilometre = run(bounds=[(0, quantity(1, "km")), quantity([0, 2], "km")])
    assert diff(kilometre, run(bounds=[(0, 1000), (0, 2000)], bounds_units="m")).equal
    assert diff(kilometre, run(bounds=quantity([[0, 1000], [0, 2000]], "m"))).equal
    assert not diff(kilometre, run(bounds=[(0, 1), (0, 2)], bounds_units="m")).equal
    with pytest.raises(InputError, match="leave out bounds_units"):
        run(bounds=quantity([[0, 1], [0, 2]], "km"), bounds_units="m")
    with pytest.raises(InputTypeError, match="bounds_units of 'u' must be text"):
        run(bounds=[(0, 1), (0, 2)], bounds_units=1000)


def test_an_annotation_that_would_lose_its_unit_is_refused(tmp_path, quantity):
    scene = Scene.create(tmp_path)
    inflow = {"x-": {"type": "constant", "value": quantity(3, "km")}}
    for given in ({"fill_value": quantity(-1, "km")}, {"boundary": inflow}):
        with pytest.raises(InputTypeError, match="is a quantity in 'k.*units in which the leaf"):
            scene.annotate("u", units="m", **given)
    assert not scene.annotations


def test_properties_keep_their_units(tmp_path, quantity):
    given = argparse.Namespace(box=quantity([1, 2], "km"), day=dt.date(2024, 1, 2))
    stored = Scene.create(tmp_path, properties=given).properties
    assert stored["box"]["value"] == [1, 2] and stored["day"] == "2024-01-02"
    assert quantity(1, stored["box"]["units"]) == quantity(1, "km")


def test_fields_and_meshes_describe_themselves(tmp_path):
    grid = pde.CartesianGrid([(0, 1), (0, 2)], 4, periodic=True)
    points, cells = (
        np.array([[0.0, 0], [1, 0], [0, 1]]),
        [("line", [[0, 1]]), ("triangle", [[0, 1, 2]])],
    )
    with Scene.create(tmp_path) as scene:
        scene.write({"v": pde.VectorField(grid, 1.0), "fem": skfem.MeshHex()})
        scene.write(meshio.Mesh(points, cells, {"u": points[:, 0]}), names="m", frame=0)
    found, bounds = scene.annotations, {"x": [0, 1], "y": [0, 2]}
    assert found["v"] == {"dims": ["vector", "x", "y"], "bounds": bounds, "boundary": "periodic"}
    mesh = {"points": "m.points", "cells": "m.cells.triangle", "cell_type": "triangle"}
    assert found["m.point_data.u"] == {"mesh": mesh, "centering": "node"}
    assert found["fem.t"]["mesh"]["cell_type"] == "hexahedron"


def test_summaries_log_the_numbers_in_objects(tmp_path, quantity):
    state = types.SimpleNamespace(
        speed=quantity(3, "km/s"),
        window=collections.deque([5.0]),
        heat=runs().heat[0].rename(time="y"),
        c=pde.ScalarField(pde.UnitGrid([4, 4]), VALUES[0, 0]),
        table=pd.DataFrame({"n": pd.array([1, 2, 3], "Int64")}),
        p=Particles(np.ones(5), Phase.SOLID),
    )
    with SummaryWriter(tmp_path) as writer:
        writer.log(state, 0)
        writer.scalar("mass", quantity(2, "kg"), 0)
    run = EventReader(tmp_path)
    assert [run.scalars(tag)[0].value for tag in ("speed", "window/0", "mass")] == [3, 5, 2]
    assert run.images("heat") and run.images("c")
    assert run.histograms("table/n") and run.histograms("p/x")
