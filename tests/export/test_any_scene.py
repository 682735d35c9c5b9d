"""Whatever the shapes and annotations, an export either is refused by name or can be read."""

import pathlib

import numpy as np
import pytest
import xarray as xr
from vtkmodules.vtkIOXML import vtkXMLGenericDataObjectReader

import simlog
from simlog.errors import InputError

NAMES = ["a", "x", "position", "time", "b.c", "frame", "y"]
DIMS = ["x", "y", "z", "particle", "vector", "frame", "q", "time"]


def random_scene(record, seed):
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
    return record(states, dt=1 if seed % 2 else None, static=static, annotations=annotations)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(20))
def test_random_scene(record, tmp_path, capfd, seed):
    scene = random_scene(record, seed)
    shown = xr.open_dataset(scene.path, engine="simlog")
    path = simlog.convert(scene, tmp_path / "out.zarr")
    xr.testing.assert_equal(xr.open_zarr(path, chunks=None), shown)
    if any("frame" in one.dims for one in shown.data_vars.values()):
        assert simlog.Scene.at(simlog.convert(path, tmp_path / "back")).frames == [0, 1, 2]
    for format in ("well", "vtk"):
        try:
            simlog.convert(scene, tmp_path / format, format=format, skip_unsupported=True)
        except InputError as error:
            assert "cannot hold" in str(error) or "needs a field on a grid" in str(error)
    for file in pathlib.Path(tmp_path, "vtk").glob("*/*"):
        reader = vtkXMLGenericDataObjectReader()
        reader.SetFileName(file)
        reader.Update()
    assert "ERR" not in capfd.readouterr().err  # VTK's readers report only there.
