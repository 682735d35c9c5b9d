"""xarray, and each export as the format's own reader sees it."""

import os
import pathlib
from xml.etree import ElementTree

import ase.io
import h5py
import numpy as np
import pytest
import xarray as xr
import yaml
from numpy.testing import assert_allclose, assert_array_equal
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkFiltersCore import vtkCellCenters
from vtkmodules.vtkIOXML import vtkXMLGenericDataObjectReader

import simlog

pytestmark = pytest.mark.filterwarnings("ignore:The Well")

DATES = np.array(["2020-01-01T00", "2020-01-01T06", "2020-01-01T12"], "M8[ns]")


@pytest.fixture(autouse=True)
def without_syncing(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.mark.parametrize("format", ["xarray", "zarr", "netcdf"])
def test_xarray_zarr_and_netcdf(case, scene, tmp_path, format):
    if format == "zarr":
        dataset = xr.open_zarr(simlog.convert(scene, tmp_path / "out.zarr"), chunks=None)
    elif format == "netcdf":
        dataset = xr.load_dataset(simlog.convert(scene, tmp_path / "out.nc"), engine="netcdf4")
        dataset = dataset.swap_dims(time="frame")
    else:
        dataset = xr.open_dataset(scene.path, engine="simlog")
    u = dataset["u" if format == "netcdf" and not case.is_split else case.leaves[0]]
    if case.is_split:
        parts = dataset[case.leaves].to_dataarray("vector").transpose(..., "vector")
        u = parts.assign_coords(vector=list(case.components))
    assert u.dims == ("frame", *case.dims)
    assert_array_equal(u, case.stored(case.shown), strict=True)
    assert_array_equal(u.time, DATES)
    if case.components:
        usual = ["x", "y", "z"] if "y" in case.directions else ["x", "z"]
        labels = u.coords[case.dim("c")].values if case.dim("c") in u.coords else usual
        assert tuple(labels[: u.sizes[case.dim("c")]]) == case.components
    for direction in case.directions:
        if case.is_curvilinear:
            coordinate = u.coords[case.said["coordinates"][direction]]
            assert coordinate.dims == case.dims
            assert_array_equal(coordinate, case.positions[direction])
        elif direction in case.positions:
            assert_allclose(u[case.dim(direction)], case.positions[direction])
        else:
            assert case.dim(direction) not in u.coords


def read_vtk(folder, step):
    """A step as points with their arrays, whether the file has points or cells."""
    (collection,) = pathlib.Path(folder).glob("*.pvd")
    entry = list(ElementTree.parse(collection).iter("DataSet"))[step]
    reader = vtkXMLGenericDataObjectReader()
    reader.SetFileName(f"{folder}/{entry.get('file')}")
    reader.Update()
    data = reader.GetOutput()
    cells = range(data.GetNumberOfCells() if data.HasAnyBlankCells() else 0)
    is_hidden = np.array([not data.IsCellVisible(n) for n in cells])
    data.GetCellData().RemoveArray("vtkGhostType")
    if data.GetCellData().GetNumberOfArrays():
        centres = vtkCellCenters()
        centres.SetInputData(data)
        centres.Update()
        data = centres.GetOutput()
    points = np.array([data.GetPoint(n) for n in range(data.GetNumberOfPoints())])
    return points, is_hidden, lambda name: vtk_to_numpy(data.GetPointData().GetArray(name))


def test_vtk(case, scene, tmp_path):
    points, is_hidden, array = read_vtk(simlog.convert(scene, tmp_path / "out", format="vtk"), 1)
    places = np.zeros((*case.grid, 3))
    for direction in case.directions:
        places[..., "xyz".index(direction)] = case.places(direction, first=0.5)
    distances = np.abs(places[..., None, :] - points).max(-1)
    assert len(points) == case.missing.size and distances.min(-1).max() < 1e-6
    nearest = distances.argmin(-1)
    assert np.flatnonzero(is_hidden).tolist() == sorted(nearest[case.missing])
    for label, wanted in zip(
        case.components or [""], np.moveaxis(case.shown[1], -1, 0), strict=True
    ):
        if case.is_vector:
            got = array("u")[:, "xyz".index(label)]
        else:
            got = array(f"u_{label}" if label else case.leaves[0])
        assert_array_equal(got[nearest], wanted)


def test_the_well(case, scene, tmp_path):
    folder = pathlib.Path(simlog.convert(scene, tmp_path / "out", format="well"))
    means = yaml.safe_load((folder / "stats.yaml").read_text())["mean"]
    with h5py.File(*folder.glob("data/train/*")) as file:
        dims = list(file["dimensions"].attrs["spatial_dims"])
        by_name = {case.dim(direction): direction for direction in case.directions}
        order = [by_name[dim] for dim in dims]
        axes = [case.directions.index(direction) for direction in order]
        wanted = case.shown.transpose(0, *(axis + 1 for axis in axes), -1)
        if case.is_vector and sorted(case.components) == sorted(order):
            fields = {"t1_fields/u": wanted[..., [case.components.index(one) for one in order]]}
        else:
            labels = case.said.get("components", range(len(case.components)))
            names = [f"u_{label}" for label in labels] or case.leaves
            fields = {f"t0_fields/{name}": wanted[..., n] for n, name in enumerate(names)}
        for path, values in fields.items():
            assert_array_equal(file[path][0], values, strict=True)
            mean = np.nanmean(values.astype("f8"), tuple(range(1 + len(order))))
            assert_allclose(means[path.partition("/")[2]], mean)
        for dim, direction in by_name.items():
            if case.is_curvilinear:
                stored = file["t0_fields"][case.said["coordinates"][direction]][0]
                assert_array_equal(stored, case.positions[direction].transpose(axes))
            elif direction in case.positions:
                assert_allclose(file["dimensions"][dim], case.positions[direction])
        assert file["dimensions/time"].attrs["units"] == "hours since 2020-01-01"


@pytest.mark.parametrize("route", ["npz", "netcdf"])
def test_a_copy_of_the_leaf_alone_means_the_same(case, scene, tmp_path, route):
    if route == "npz":
        path = simlog.convert(scene, tmp_path / "copy", format="npz", fields=case.leaves)
    else:
        file = simlog.convert(scene, tmp_path / "a.nc", fields=case.leaves)
        path = simlog.convert(file, tmp_path / "copy")
    copy = simlog.Scene.at(path)
    assert copy.time_units == "hours since 2020-01-01"
    for name in case.leaves:
        assert copy.describe(name) == scene.describe(name)
        got, wanted = (xr.open_dataset(one.path, engine="simlog")[name] for one in (copy, scene))
        xr.testing.assert_allclose(got, wanted)
    if case.gaps:
        u = xr.open_dataset(copy.path, engine="simlog")[case.leaves[0]]
        assert np.isnan(u.encoding["_FillValue"])


@pytest.mark.parametrize(
    ("said", "directions"),
    [
        ({}, "xyz"),
        ({}, "xy"),
        ({"dims": ["particle", "vector"], "components": "zx"}, "zx"),
        ({"dims": ["vector", "particle"], "components": "zyx"}, "zyx"),
    ],
    ids=str,
)
def test_particles_lie_alike_in_xyz_vtk_and_netcdf(tmp_path, said, directions):
    values = np.random.default_rng(0).random((2, 12, len(directions)))
    wanted = np.zeros((2, 12, 3))
    wanted[..., list(map("xyz".index, directions))] = values
    is_turned = said.get("dims") == ["vector", "particle"]
    position, velocity = values.swapaxes(1, 2) if is_turned else values
    with simlog.Scene.open(tmp_path / "run") as scene:
        scene.write({"position": position, "velocity": velocity})
        for name in scene.fieldnames if said else ():
            scene.annotate(name, **said)
    files = [simlog.convert(scene, tmp_path / name) for name in ("a.xyz", "a.nc")]
    atoms = ase.io.read(files[0])
    assert_array_equal([atoms.positions, atoms.arrays["velocity"]], wanted)
    points, _, array = read_vtk(simlog.convert(scene, tmp_path / "out", format="vtk"), 0)
    assert_array_equal([points, array("velocity")], wanted)
    for (back,) in map(simlog.Dataset.open, files):
        assert back.describe("velocity") == scene.describe("velocity")
        assert_array_equal(back.read_array("velocity", 0), velocity)
