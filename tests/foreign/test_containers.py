"""NetCDF-3, npz, MATLAB's files, XYZ, and HDF5 in its less usual states."""

import multiprocessing
import os
import pathlib

import ase
import ase.io
import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import simlog
from simlog import Dataset
from simlog._foreign import Opener
from simlog.errors import InputError, StorageError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

U = np.random.default_rng(0).random((5, 7, 3))
T = np.arange(5) / 4


@pytest.mark.parametrize("names", [["odd"], ["odd", "u", "label"]])
def test_the_records_of_netcdf3_are_padded_unless_they_have_one_variable(names):
    label = np.array(["a", "bcd", "", "ef", "g"], "S3")
    arrays = {"odd": (U[:, 0] * 99).astype("i2"), "u": U, "label": label.view("S1").reshape(5, 3)}
    dims = {"odd": ("time", "x"), "u": ("time", "y", "x"), "label": ("time", "letters")}
    with scipy.io.netcdf_file("a.nc", "w", version=2) as file:
        file.title = "classic"
        for dim, length in {"time": None, "y": 7, "x": 3, "letters": 3}.items():
            file.createDimension(dim, length)
        for name in names:
            file.createVariable(name, arrays[name].dtype, dims[name])[:] = arrays[name]
    (run,) = Dataset.open("a.nc")
    assert run.properties == {"title": "classic"}
    for name in names[:2]:
        assert_array_equal(run.read_frames(name), arrays[name], strict=True)
    if "label" in names:
        assert [run.read_array("label", n) for n in run.frames] == label.astype(str).tolist()


@pytest.mark.parametrize("version", [5, 7.3])
def test_matlabs_arrays_are_as_in_matlab(version):
    wave = np.moveaxis(U + 1j * U[::-1], 0, -1)
    arrays = {"wave": wave, "t": T[:, None], "x": np.arange(7.0)[None], "ok": (T > 0.3)[None]}
    if version == 5:
        scipy.io.savemat("a.mat", arrays | {"p": {"nu": 0.5, "name": "heat"}}, do_compression=True)
    else:
        arrays |= {"wave": wave.copy().view([("real", "f8"), ("imag", "f8")]), "p/nu": [[0.5]]}
        arrays |= {"ok": arrays["ok"].view("u1"), "p/name": np.uint16([list(b"heat")])}
        with h5py.File("a.mat", "w", userblock_size=512) as file:
            for name, array in arrays.items():
                kind = {"ok": b"logical", "p/name": b"char"}.get(name, b"double")
                file.create_dataset(name, data=np.transpose(array)).attrs["MATLAB_class"] = kind
    (run,) = Dataset.open("a.mat")
    assert run.times == T.tolist() and run.read()["p"] == {"nu": 0.5, "name": "heat"}
    assert_array_equal(run.read_frames("wave"), np.moveaxis(wave, -1, 0), strict=True)
    assert_array_equal(run.read_frames("ok"), T > 0.3, strict=True)


def test_an_open_group_gives_its_arrays_text_and_attributes(hdf5):
    with h5py.File(hdf5("a.h5", {"u": U, "t": T, "code": "heat"}, {"/": {"nu": 1}})) as file:
        (run,) = Dataset.open(file)
        assert (run.read()["code"], run.properties, run.times) == ("heat", {"nu": 1}, T.tolist())


def test_pickled_objects_are_never_loaded():
    np.savez("a.npz", u=U, t=T, settings={"nu": 1})
    with pytest.warns(UserWarning, match="Left out 'settings'.*pickled"):
        assert Dataset.open("a.npz")[0].fieldnames == ["u"]


def test_extended_xyz_is_read_as_ase_reads_it():
    for n in range(3):
        atoms = ase.Atoms("HeO"[: 3 - n % 2], U[n, : 2 - n % 2], cell=[2, 3, 4], pbc=[1, 1, 0])
        atoms.new_array("free", np.arange(len(atoms)) > 0)
        atoms.info |= {"Time": n / 2, "heat": 1.5 * n, "code": "a b"}
        ase.io.write("a.xyz", atoms, append=True)
    with open("a.xyz", "a") as file:
        file.write("2\n\nH 0 0 0\n")
    with pytest.warns(UserWarning, match="last frame .* is not complete"):
        (run,) = Dataset.open("a.xyz")
    assert run.times == [0, 0.5, 1] and run.properties["code"] == "a b"
    for frame, atoms in zip(run.frames, ase.io.read("a.xyz", "0:3"), strict=True):
        state = run.read(frame=frame)
        assert_allclose(state["positions"], atoms.positions)
        assert_array_equal(state["free"], atoms.arrays["free"], strict=True)
        assert (list(state["species"]), state["heat"]) == (list(atoms.symbols), atoms.info["heat"])
    assert run.annotations["positions"]["bounds"] == {"x": [0, 2], "y": [0, 3], "z": [0, 4]}
    assert run.annotations["positions"]["boundary"] == {"x": "periodic", "y": "periodic"}


def test_coordinates_that_an_export_made_up_are_leaves_only_once_it_has_been_cut():
    with simlog.Scene.open("run") as scene:
        scene.write({"u": U[0]})
        scene.annotate("u", dims="yx", bounds={"y": (0, 7), "x": (0, 3)})
    (whole,) = Dataset.open(simlog.convert("run", "a.nc"))
    assert (whole.fieldnames, whole.annotations) == (["u"], scene.annotations)
    (part,) = Dataset.open(xr.load_dataset("a.nc", engine="h5netcdf").isel(y=slice(2, 6)))
    assert part.annotations["u"]["bounds"] == {"y": [2, 6], "x": [0, 3]}


def _write(swmr, pipe):
    with h5py.File("a.h5", "w", libver="latest", userblock_size=1 << 16) as file:
        u = file.create_dataset("u", data=U[:3], maxshape=(None, 7, 3))
        if swmr:
            file.swmr_mode = True
        for count in (3, 5):
            u.resize(count, axis=0)
            u[:] = U[:count]
            u.flush() if swmr else file.flush()
            pipe.send(None)
            pipe.recv()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("swmr", [True, False])
def test_a_file_is_read_while_its_writer_holds_it(swmr):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    writer = context.Process(target=_write, args=(swmr, theirs), daemon=True)
    writer.start()
    theirs.close()
    try:
        ours.recv()
        (first,) = Dataset.open("a.h5", time_axis=0)
        assert_array_equal(first.read_frames("u"), U[:3])
        os.utime("a.h5", (0, 0))
        ours.send(None)
        ours.recv()
        assert_array_equal(Dataset.open("a.h5", time_axis=0)[0].read_frames("u"), U)
        if swmr:
            assert_array_equal(first.read_frames("u"), U[:3])
    finally:
        writer.kill()
        writer.join()


def test_a_filter_that_is_not_installed_is_named(hdf5):
    with h5py.File(hdf5("a.h5", {"u": U, "t": T}), "a") as file:
        file.create_dataset("v", U.shape, "f4", compression=300, allow_unknown_filter=True)
    with pytest.warns(UserWarning, match="Left out 'v'.*needs the filter 300"):
        Dataset.open("a.h5")


@pytest.mark.parametrize(
    ("name", "start", "advice"),
    [
        ("a.grib", b"GRIB", "dict of arrays"),
        ("a.xdmf", b"<?", "HDF5"),
        ("a.nc", b"CDF\5", "nccopy"),
    ],
)
def test_any_other_file_is_said_to_exist(name, start, advice):
    pathlib.Path(name).write_bytes(start * 99)
    for call in (Dataset.open, simlog.info, lambda path: simlog.convert(path, "out")):
        with pytest.raises(InputError, match=f"{name} (exists|is NetCDF).*{advice}"):
            call(name)


def test_unreadable_files_can_be_left_out(hdf5):
    hdf5("runs/good.h5", {"u": U, "t": T}), hdf5("runs/unclear.h5", {"u": U})
    pathlib.Path("runs/new.h5").touch()
    with pytest.raises(StorageError, match="new.h5"):
        Dataset.open("runs")
    found = Opener().find("runs", leave_out_unreadable=True)
    assert [os.path.basename(run.path) for run in found.runs] == ["good.h5"]
    assert sorted(map(os.path.basename, found.unreadable)) == ["new.h5", "unclear.h5"]
    assert not Opener(time_axis=0).find("runs/new.h5", leave_out_unreadable=True).runs
