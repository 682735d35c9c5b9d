import os
import pathlib
import uuid

import fsspec
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simlog
from simlog._model import Survey
from simlog.scene import source_of


@pytest.fixture(autouse=True)
def without_syncing():
    """No test here cuts the power, and a conversion syncs each of its files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture
def record(tmp_path):
    """Makes the next scene in `runs` from a list of states, or a dict of them by frame."""

    def record(states, *, dt=None, static=None, annotations=None, **options):
        with simlog.Scene.create(tmp_path / "runs", **options) as scene:
            if static is not None:
                scene.write_static(static)
            for frame, state in states.items() if isinstance(states, dict) else enumerate(states):
                scene.write(state, frame=frame, time=None if dt is None else frame * dt)
            for name, annotation in (annotations or {}).items():
                scene.annotate(name, **annotation)
        return scene

    return record


@pytest.fixture
def smoke(record):
    """Makes a scene on an 8 by 6 grid, and returns it with its arrays stacked over the frames."""

    def smoke(seed=0, count=5, **options):
        random = np.random.default_rng(seed)
        arrays = {
            "density": random.normal(3, 2, (count, 8, 6)).astype(np.float32),
            "velocity": random.normal([1, -4], [1, 3], (count, 8, 6, 2)).astype(np.float32),
            "energy": random.random(count),
        }
        grid = {"bounds": [(0, 2), (-3, 3)], "boundary": {"x": "periodic", "y": ["wall", "open"]}}
        scene = record(
            {2 * n: {name: one[n] for name, one in arrays.items()} for n in range(count)},
            dt=0.25,
            static={"solid": np.eye(8, 6, dtype=bool)},
            annotations={
                "density": {"dims": ("x", "y"), "units": "kg/m^3", **grid},
                "velocity": {"dims": ("x", "y", "vector"), **grid},
                "solid": {"dims": ("x", "y")},
            },
            properties={"viscosity": 0.5 + seed, "solver": {"name": "<stable> & fluids"}},
            **options,
        )
        return scene, arrays

    return smoke


@pytest.fixture
def assert_comes_back():
    """Checks that an export is read as the same run. Only missing cells may have other values."""

    def check(scene, path):
        (back,) = simlog.Dataset.open(path)
        assert sorted(back.fieldnames) == sorted(scene.fieldnames)
        assert (back.frames, back.times) == (scene.frames, scene.times)
        assert (back.time_units, back.calendar) == (scene.time_units, scene.calendar)
        assert back.properties == scene.properties
        ours, theirs = (Survey(source_of(run)) for run in (scene, back))
        for name in scene.fieldnames:
            assert back.frames_with(name) == scene.frames_with(name), name
            for frame in scene.frames_with(name):
                got, wanted = (np.asarray(run.read_array(name, frame)) for run in (back, scene))
                if ours.can_miss(name):
                    got, wanted = (one.read(name, frame) for one in (theirs, ours))
                    assert_array_equal(got.mask, wanted.mask, name)
                    assert_array_equal(got.compressed(), wanted.compressed(), name)
                elif wanted.dtype.kind in "UT":
                    assert got.tolist() == wanted.tolist(), name
                else:
                    assert_array_equal(got, wanted, name, strict=wanted.dtype != np.float16)
            assert back.describe(name) == scene.describe(name), name

    return check


@pytest.fixture
def read_vtk(capfd):
    """Reads a data set with VTK's own reader: its arrays by name, and its points."""
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkIOXML import vtkXMLGenericDataObjectReader

    def values(array):
        if array.GetNumberOfTuples() <= 0:  # VTK counts below zero on some grids without cells.
            return np.zeros(0)
        if array.IsNumeric():
            return vtk_to_numpy(array).copy()
        return np.array([array.GetValue(n) for n in range(array.GetNumberOfValues())], str)

    def read(file):
        reader = vtkXMLGenericDataObjectReader()
        reader.SetFileName(file)
        reader.Update()
        assert "ERR" not in capfd.readouterr().err  # VTK's readers report only there.
        mesh = reader.GetOutput()
        points = [mesh.GetPoint(n) for n in range(mesh.GetNumberOfPoints())]
        found = {"Points": np.array(points)}
        for data in (mesh.GetFieldData(), mesh.GetPointData(), mesh.GetCellData()):
            for array in map(data.GetAbstractArray, range(data.GetNumberOfArrays())):
                found[array.GetName()] = values(array)
        return found

    return read


@pytest.fixture
def url():
    root = f"memory://{uuid.uuid4().hex}"
    yield root
    if fsspec.filesystem("memory").exists(root):
        fsspec.filesystem("memory").rm(root, recursive=True)


@pytest.fixture(scope="session")
def phiflow_scenes():
    return pathlib.Path(__file__).parents[1] / "fixtures"
