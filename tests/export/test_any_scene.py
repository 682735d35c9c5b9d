"""Whatever the shapes and annotations, each leaf is exported with its values or refused by name."""

import itertools
import pathlib
import re
import warnings

import h5py
import numpy as np
import pytest
import xarray as xr
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXML import vtkXMLTableReader

import simlog
from simlog.errors import InputError

NAMES = ["a", "x", "position", "time", "b.c", "frame", "y"]
DIMS = ["x", "y", "z", "particle", "vector", "frame", "q", "time"]
SEEDS = range(30)


def random_leaves(seed):
    """Three frames, the static leaves, and the annotations."""
    random = np.random.default_rng(seed)
    states, static, annotations = [{}, {}, {}], {}, {}
    for name in random.choice(NAMES, 3, replace=False).tolist():
        shape = random.choice([0, 1, 2, 3, 5, 5, 5], random.integers(4))
        dtype = random.choice(["f4", "f8", "i4", "?", "f2", "U3"])
        annotations[name] = {}
        if len(shape) and random.random() < 0.5:
            annotations[name]["dims"] = random.choice(DIMS, len(shape), replace=False).tolist()
        if len(shape) and random.random() < 0.3:
            annotations[name]["bounds"] = [(0, 1)] * random.integers(1, len(shape) + 1)
        habit = random.choice(["steady", "steady", "static", "growing", "gappy"])
        for frame, state in enumerate([static] if habit == "static" else states):
            grown = shape + frame * (habit == "growing") * (np.arange(len(shape)) == 0)
            if (habit, frame) != ("gappy", 1):
                state[name] = random.integers(9, size=grown).astype(dtype)
    # Those that may place an axis rise, so that no export has to turn it round.
    static = {name: np.sort(one) if one.ndim == 1 else one for name, one in static.items()}
    return states, static, annotations


@pytest.fixture(params=SEEDS)
def seed(request):
    return request.param


@pytest.fixture(params=["alone", "beside a grid"])
def leaves(request, seed):
    """The grid `u` is one that both formats hold, so a scene with it has to be exported."""
    states, static, annotations = random_leaves(seed)
    if request.param == "beside a grid":
        annotations["u"] = {"dims": ["x", "y"]}
        for frame, state in enumerate(states):
            state["u"] = np.arange(25.0).reshape(5, 5) + 100 * frame
    return states, static, annotations


@pytest.fixture
def export(record, tmp_path, seed, leaves):
    """Returns the folder, or None if the scene was refused, and the leaves named as left out."""
    states, static, annotations = leaves
    scene = record(states, dt=1 if seed % 2 else None, static=static, annotations=annotations)

    def export(format):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                path = simlog.convert(scene, tmp_path / "out", format=format, skip_unsupported=True)
            except InputError as error:
                assert re.search("cannot hold|needs a field on a grid", str(error))
                assert "u" not in annotations, error
                return None, set(annotations)
        notes = " ".join(str(one.message) for one in caught if "cannot hold" in str(one.message))
        return pathlib.Path(path), set(re.findall(r"'([\w.]+)' \(", notes))

    return export


def is_rearranged(got, wanted):
    """Whether `got` is `wanted`, but for the order of the axes and padding with zeros."""

    def values(array):
        return [value for value in np.ravel(array).tolist() if value != 0]

    orders = itertools.permutations(range(np.ndim(wanted)))
    return np.size(got) >= np.size(wanted) and any(
        values(got) == values(np.transpose(wanted, order)) for order in orders
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_zarr_and_netcdf_hold_what_xarray_shows(record, tmp_path, seed):
    """The two share their variables and their writer, so they take turns."""
    states, static, annotations = random_leaves(seed)
    scene = record(states, dt=1 if seed % 2 else None, static=static, annotations=annotations)
    shown = xr.open_dataset(scene.path, engine="simlog")
    if seed % 4 < 2:
        path = simlog.convert(scene, tmp_path / "out.zarr")
        xr.testing.assert_equal(xr.open_zarr(path, chunks=None), shown)
    else:
        path = simlog.convert(scene, tmp_path / "out.nc")
        stored = xr.load_dataset(path, engine="netcdf4")
        assert stored.variables.keys() == shown.variables.keys()
        for name, variable in shown.variables.items():
            np.testing.assert_array_equal(stored[name], variable)
    if any("frame" in one.dims for one in shown.data_vars.values()):
        back = simlog.Scene.at(simlog.convert(path, tmp_path / "back"))
        assert back.frames == [frame for frame, state in enumerate(states) if state]


def test_well_holds_each_leaf_that_it_does_not_name(export, leaves):
    states, static, annotations = leaves
    path, skipped = export("well")
    stored = {}
    for name in path.glob("data/train/*.hdf5") if path else ():
        with h5py.File(name) as file:
            for group in ("scalars", "t0_fields", "t1_fields", "t2_fields"):
                stored |= {key: file[group][key][0] for key in file[group].attrs["field_names"]}
            axes = {key: one[()] for key, one in file["dimensions"].items()}
    assert path is None or set(annotations) - skipped
    for name in set(annotations) - skipped:
        parts = [one for key, one in stored.items() if re.fullmatch(rf"{name}(_\d+)*", key)]
        if name in static:
            assert is_rearranged(parts or axes[name], static[name]), name
        else:
            for row, frame in enumerate(map(int, axes["time"])):
                assert is_rearranged([one[row] for one in parts], states[frame][name]), name
    if "u" in stored:  # It may be a profile of a larger grid.
        np.testing.assert_array_equal(
            np.squeeze(stored["u"]), [states[int(t)]["u"] for t in axes["time"]]
        )


def read_table(file, time):
    reader = vtkXMLTableReader()
    reader.SetFileName(file)
    reader.Update()
    table = reader.GetOutput()
    columns = {
        one.GetName(): vtk_to_numpy(one).copy()
        if one.IsNumeric()
        else np.array(list(map(one.GetValue, range(one.GetNumberOfValues()))))
        for one in map(table.GetColumn, range(table.GetNumberOfColumns()))
    }
    return {name: one[columns["TimeValue"] == time] for name, one in columns.items()}


def test_vtk_holds_each_leaf_that_it_does_not_name(export, leaves, read_vtk):
    states, static, annotations = leaves
    path, skipped = export("vtk")
    for frame, state in enumerate(states):
        meshes = {one: read_vtk(one) for one in path.glob(f"*/*_{frame:06d}.*")} if path else {}
        points = [one["Points"] for file, one in meshes.items() if file.suffix == ".vtp"]
        rows = [read_table(one, frame) for one in path.glob("*.vtt")] if path else []
        for name, wanted in ((static if meshes else {}) | state).items():
            if name in skipped:
                # Numbers with no annotation are always a grid, particles or a value of the frame,
                # unless the axis that is guessed to hold their components grows.
                plain = wanted.size and wanted.dtype.kind != "U" and not annotations[name]
                plain = plain and np.shape(states[-1].get(name)) == np.shape(states[0].get(name))
                assert not plain and name != "u", name
            else:
                # The positions of particles lose their name, and so do those along an axis.
                if name in static and name in ("x", "y") and wanted.ndim == 1:
                    axis = (
                        one["Points"].reshape(-1, 3)[:, "xy".index(name)] for one in meshes.values()
                    )
                    if any(set(one) == set(wanted.tolist()) for one in axis):
                        continue
                found = [one[name] for one in (*meshes.values(), *rows) if name in one] or points
                assert any(is_rearranged(one, wanted) for one in found), (name, frame)
        if "u" in state:
            (found,) = (one["u"] for one in meshes.values() if "u" in one)
            np.testing.assert_array_equal(found, state["u"].ravel("F"))  # x runs fastest
