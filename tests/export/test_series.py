"""Leaves at their own rates: nothing is padded, and an export costs what its data costs."""

import os
import pathlib
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXML import vtkXMLTableReader

import simlog
from simlog.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

STEPS = np.arange(400)
FRAMES = {"energy": STEPS, "u": STEPS[9::50], "mean": STEPS[109::100]}
_random = np.random.default_rng(0)
VALUES = {name: _random.random((len(FRAMES[name]), 24, 32), "f4") for name in ("u", "mean")}
VALUES["energy"] = np.float32(STEPS / 7)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with simlog.Scene.create(tmp_path_factory.mktemp("runs"), time_units="s") as scene:
        scene.write_static({"sea": np.ones((24, 32), bool)})
        for step in STEPS:
            due = {name: np.flatnonzero(frames == step) for name, frames in FRAMES.items()}
            state = {name: VALUES[name][rows[0]] for name, rows in due.items() if len(rows)}
            scene.write(state, time=step / 8)
        scene.annotate("u", dims="yx", units="K")
    return scene


def exported(scene, route, folder):
    if route == "zarr":
        return simlog.convert(scene, folder / "a.zarr")
    xr.open_dataset(scene.path, engine="simlog").to_netcdf(folder / "a.nc", engine="h5netcdf")
    return folder / "a.nc"


@pytest.mark.parametrize("route", ["netcdf", "zarr"])
def test_each_series_has_its_own_axis_and_comes_back(scene, tmp_path, route):
    path = exported(scene, route, tmp_path)
    dataset = xr.load_dataset(path, engine="zarr" if route == "zarr" else "h5netcdf")
    (back,) = simlog.Dataset.open(path)
    for name, suffix in {"energy": "", "u": "_u", "mean": "_mean"}.items():
        assert dataset[name].dims[0] == f"frame{suffix}"
        assert_array_equal(dataset[name], VALUES[name], strict=True)
        assert_array_equal(dataset[name][f"frame{suffix}"], FRAMES[name])
        assert_array_equal(dataset[name][f"time{suffix}"], FRAMES[name] / 8)
        assert back.describe(name) == scene.describe(name)
        assert_array_equal(back.read_frames(name, back.frames_with(name)), VALUES[name])
    assert (sorted(back.fieldnames), back.time_units) == (sorted(scene.fieldnames), "s")
    assert route == "netcdf" or back.properties == scene.properties
    assert simlog.Dataset.open(dataset[["u"]])[0].times == (FRAMES["u"] / 8).tolist()


def test_the_leaves_of_one_series_lie_along_frame(scene, tmp_path):
    alone = xr.open_zarr(simlog.convert(scene, tmp_path / "a.zarr", fields="u"))
    assert dict(alone.sizes) == {"frame": 8, "y": 24, "x": 32}
    together = xr.open_zarr(simlog.convert(scene, tmp_path / "b.zarr", frames=FRAMES["mean"]))
    assert {together[name].dims[0] for name in FRAMES} == {"frame"}


def test_series_keep_their_own_counts_and_are_read_lazily(record):
    states = [{"a": np.ones(5 + n)} | ({"b": np.ones(5 + n)} if n % 2 else {}) for n in range(4)]
    said = {name: {"dims": ["particle"]} for name in "ab"}
    dataset = xr.open_dataset(record(states, annotations=said).path, engine="simlog", chunks={})
    assert dataset.a.particle_count.values.tolist() == [5, 6, 7, 8]
    assert dataset.b.particle_b_count.values.tolist() == [6, 8]
    assert dataset.b.count("particle_b").values.tolist() == [6, 8]


def test_vtk_has_a_collection_for_each_series_and_a_table_of_numbers(scene, tmp_path, read_vtk):
    folder = pathlib.Path(simlog.convert(scene, tmp_path / "out", format="vtk"))
    assert sum(len(names) for *_, names in os.walk(folder)) == 8 + 3 + 5
    for name, collection in (("u", "grid"), ("mean", "grid_2")):
        steps = list(ElementTree.parse(folder / f"{collection}.pvd").iter("DataSet"))
        assert [float(one.get("timestep")) for one in steps] == (FRAMES[name] / 8).tolist()
        arrays = read_vtk(folder / steps[-1].get("file"))
        assert arrays.keys() == {name, "sea", "energy", "TimeValue", "Points"}
        assert_array_equal(arrays[name], VALUES[name][-1].ravel())
    reader = vtkXMLTableReader()
    reader.SetFileName(folder / "table.vtt")
    reader.Update()
    for name, wanted in (("energy", VALUES["energy"]), ("TimeValue", STEPS / 8)):
        assert_array_equal(vtk_to_numpy(reader.GetOutput().GetColumnByName(name)), wanted)


@pytest.mark.parametrize("static", [{"g": 9.81}, {"sea": np.ones((5, 6))}])
def test_a_run_of_only_numbers_is_one_table_in_vtk(record, tmp_path, static, read_vtk):
    scene = record([{"e": n / 2} for n in range(50)], static=static)
    simlog.convert(scene, tmp_path / "out", format="vtk")
    (step,) = (tmp_path / "out").glob("*/*")
    assert static.keys() <= read_vtk(step).keys()
    reader = vtkXMLTableReader()
    reader.SetFileName(tmp_path / "out/table.vtt")
    reader.Update()
    assert_array_equal(vtk_to_numpy(reader.GetOutput().GetColumnByName("e")), np.arange(50) / 2)


def test_a_static_mesh_is_written_only_with_its_fields(record, tmp_path):
    static = {"p": np.array([[0.0, 0], [1, 0], [0, 1]]), "c": np.array([[0, 1, 2]])}
    states = [{"e": 1.0} | ({} if n % 10 else {"u": np.ones(3)}) for n in range(30)]
    said = {"u": {"mesh": simlog.Mesh("p", "c", "triangle")}}
    simlog.convert(record(states, static=static, annotations=said), tmp_path / "out", format="vtk")
    assert sorted(os.listdir(tmp_path / "out/mesh")) == [f"mesh_{n:06d}.vtu" for n in (0, 10, 20)]


def test_the_well_has_the_frames_of_its_fields(scene, tmp_path):
    with pytest.raises(InputError, match="'mean' .some frames of 'u' lack it"):
        simlog.convert(scene, tmp_path / "out", format="well")
    with pytest.warns(UserWarning, match="only in the frames of 'u': 'energy'"):
        simlog.convert(scene, tmp_path / "out", format="well", exclude="mean")
    with h5py.File(*(tmp_path / "out").glob("data/train/*")) as file:
        assert_array_equal(file["dimensions/time"], FRAMES["u"] / 8)
        assert_array_equal(file["t0_fields/u"][0], VALUES["u"].swapaxes(1, 2))
        assert_array_equal(file["scalars/energy"][0], VALUES["energy"][FRAMES["u"]])


@pytest.mark.parametrize("format", ["log", "zarr", "vtk"])
def test_a_slice_never_silently_empties_a_series(scene, tmp_path, format):
    with pytest.raises(InputError, match="passes over every frame .* 'u'"):
        simlog.convert(scene, tmp_path / "a", format=format, frames=slice(None, None, 10))
    assert not (tmp_path / "a").exists()
    simlog.convert(scene, tmp_path / "a", format=format, frames=slice(9, None, 50))
    with pytest.warns(UserWarning, match="Left out 'mean', which none of the chosen frames has"):
        simlog.convert(scene, tmp_path / "b", format=format, frames=slice(20))
