"""Data that is not there is never a number."""

import os
import shutil

import dask.array
import h5netcdf
import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from simlog import Dataset
from simlog.errors import InputError, StorageError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

U = np.arange(1.0, 49).reshape(4, 12)
NEVER_WRITTEN = {"f4": 9.969209968386869e36, "i2": -32767, "i4": -2147483647}


def netcdf3(values, attrs):
    with scipy.io.netcdf_file("a.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", values.shape[1])
        variable = file.createVariable("u", values.dtype, ("time", "x"))
        variable[:] = values
        for key, value in attrs.items():
            setattr(variable, key, value)
    return "a.nc"


def netcdf4(values, attrs):
    """With the fill value that netCDF's library gives HDF5."""
    with h5netcdf.File("a.nc", "w") as file:
        file.dimensions = {"time": len(values), "x": values.shape[1]}
        fill = NEVER_WRITTEN.get(values.dtype.str[1:])
        file.create_variable("u", ("time", "x"), data=values, fillvalue=fill)
    with h5py.File("a.nc", "a") as file:
        file["u"].attrs.pop("_FillValue", None)
        file["u"].attrs.update(attrs)
    return "a.nc"


f4, i2 = np.float32, np.int16
NAN = np.nan
CODINGS = {
    "never written": (f4([1, NEVER_WRITTEN["f4"], 3]), {}, [1, NAN, 3]),
    "never written, packed": (i2([2, -32767, 6]), {"scale_factor": f4(0.5)}, [1, NAN, 3]),
    "never written, whole": (i2([2, -32767, 6]), {}, [2, NAN, 6]),
    "own fill value": (i2([-32767, 5, 7]), {"_FillValue": i2(5)}, [-32767, NAN, 7]),
    "several": (f4([1, 2, 3]), {"_FillValue": f4(1), "missing_value": f4([2, 9])}, [NAN, NAN, 3]),
    "range": (f4([0.1, 0.2, 0.3]), {"valid_range": np.array([0.1, 0.2])}, [0.1, 0.2, NAN]),
    "min": (np.int32([-1, 0, 1]), {"valid_min": np.int32(0)}, [NAN, 0, 1]),
    "packed max": (i2([1, 9, 10]), {"valid_max": i2(9), "scale_factor": f4(-2)}, [-2, -18, NAN]),
    "unpacked range": (
        i2([-100, 0, 100]),
        {"valid_range": f4([150, 300]), "add_offset": f4(250)},
        [150, 250, NAN],
    ),
    "wide": (np.int32([1, 70000, 3]), {"scale_factor": 2, "valid_max": np.int32(3)}, [2, NAN, 6]),
    "unsigned": (
        i2([-7, -6, -5]),
        {"_Unsigned": "true", "valid_range": i2([0, -6]), "scale_factor": f4(1)},
        [65529, 65530, NAN],
    ),
}


@pytest.mark.parametrize(("stored", "attrs", "meant"), CODINGS.values(), ids=CODINGS)
def test_every_way_to_a_variable_finds_the_same_missing_cells(stored, attrs, meant):
    def check(source):
        (run,) = Dataset.open(source)
        assert_allclose(run.read_frames("u"), [meant] * 2, rtol=1e-7)
        assert run.annotations["u"]["fill_value"] == "nan"
        assert "u" not in run.properties.get("attributes", {})

    check(netcdf3(np.stack([stored] * 2), attrs))
    check(netcdf4(np.stack([stored] * 2), attrs))
    with h5py.File("a.nc") as file:
        check({"u": file["u"]})
    if "missing_value" not in attrs:  # xarray warns of several fill values.
        with xr.open_dataset("a.nc", engine="h5netcdf") as opened:
            check(opened)


def test_unsigned_holds_in_both_directions():
    for stored, said, meant in ((np.int8, "true", np.uint8), (np.uint8, "false", np.int8)):
        values = np.array([[1, 200]]).astype(stored)
        (run,) = Dataset.open(netcdf4(values, {"_Unsigned": said}))
        assert_array_equal(run.read_frames("u"), values.view(meant), strict=True)


def test_what_was_all_written_keeps_its_integers_and_its_blow_ups():
    (run,) = Dataset.open(netcdf3(U.astype("i4"), {}))
    assert_array_equal(run.read_frames("u"), U.astype("i4"), strict=True)
    assert "fill_value" not in Dataset.open(netcdf3(f4([[1, NAN]]), {}))[0].annotations["u"]
    large = np.ones((5, 40_000), "i4")
    large[2, 5] = NEVER_WRITTEN["i4"]
    with pytest.raises(InputError, match="never written.*decode=False"):
        Dataset.open(netcdf4(large, {}))[0].read_frames("u")
    large[-1, -1] = NEVER_WRITTEN["i4"]
    assert np.isnan(Dataset.open(netcdf4(large, {}))[0].read_frames("u")).sum() == 2


def joint(steps, columns=(np.s_[:6], np.s_[6:]), dtype="f8", name="u"):
    layout = h5py.VirtualLayout(U.shape, dtype)
    for rank, (count, own) in enumerate(zip(steps, columns, strict=True)):
        with h5py.File(f"rank{rank}.h5", "w") as file:
            file.create_dataset(name, data=U[:count, own].astype(dtype), maxshape=(None, 6))
        layout[:, own] = h5py.VirtualSource(f"rank{rank}.h5", "u", (4, 6))[:4]
    with h5py.File("joint.h5", "w") as file:
        file.create_virtual_dataset("u", layout)
        file["t"] = np.arange(4.0)
    return "joint.h5"


@pytest.mark.parametrize(
    ("steps", "columns", "absent"),
    [
        ((4, 2), (np.s_[:6], np.s_[6:]), np.s_[2:, 6:]),
        ((3, 4), (np.s_[::2], np.s_[1::2]), np.s_[3:, ::2]),
        ((4,), (np.s_[:6],), np.s_[:, 6:]),
    ],
)
def test_cells_that_no_part_of_a_virtual_dataset_has_are_missing(steps, columns, absent):
    wanted = U.copy()
    wanted[absent] = NAN
    with pytest.warns(UserWarning, match="lack some"):
        (run,) = Dataset.open(joint(steps, columns))
    assert_array_equal(run.read_frames("u"), wanted)
    assert_array_equal(run.read_frames("u", [3, 0], region=[1, 8]), wanted[[3, 0]][:, [1, 8]])
    with h5py.File("joint.h5") as file:
        assert_array_equal(Dataset.open(dict(file))[0].read_frames("u"), wanted)


def test_a_part_that_lacks_its_array_or_goes_later_is_an_error():
    with pytest.raises(InputError, match="rank0.h5, which has no 'u'"):
        Dataset.open(joint((4, 4), name="v"))
    with pytest.raises(InputError, match="do not have all"):
        Dataset.open(joint((4, 3), dtype="i4"))
    (run,) = Dataset.open(joint((4, 4)))
    assert_array_equal(run.read_frames("u"), U)
    os.remove("rank1.h5")
    with pytest.raises(StorageError, match="rank1.h5 has changed or gone"):
        run.read()


def test_external_storage_ends_where_its_file_does():
    U.ravel()[:30].tofile("raw.bin")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("u", U.shape, U.dtype, external=[("raw.bin", 0, h5py.h5f.UNLIMITED)])
    with pytest.warns(UserWarning, match="lack some"):
        (run,) = Dataset.open("a.h5", time_axis=0)
    assert_array_equal(run.read_frames("u"), np.where(U <= 24, U, NAN))


@pytest.mark.parametrize(("version", "gone"), [(3, "a.zarr"), (2, "a.zarr/u")])
def test_a_zarr_array_that_has_gone_is_an_error(version, gone):
    group = zarr.open_group("a.zarr", mode="w", zarr_format=version)
    group["u"], group["zeros"] = U, 0 * U
    (run,) = Dataset.open("a.zarr", time_axis=0)
    assert run.read()["u"].all() and not run.read_frames("zeros").any()
    (given,) = Dataset.open({"u": group["u"]}, time_axis=0)
    shutil.move(gone, "archive")
    with pytest.raises(StorageError, match="Cannot read 'u'"):
        given.read()
    with pytest.raises(StorageError, match="'u' of .*a.zarr has been moved or deleted"):
        run.read_frames("u")


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_the_mask_of_a_dask_array_marks_missing_cells(dtype):
    masked = dask.array.ma.masked_greater(dask.array.from_array(U.astype(dtype), 3), 30)
    for source in ({"u": masked}, xr.Dataset({"u": (("time", "x"), masked)})):
        (run,) = Dataset.open(source, time_axis=0)
        assert_array_equal(run.read_frames("u"), f4(np.where(U > 30, NAN, U)), strict=True)
        assert run.ranges("u").max[2] == 30


@pytest.mark.parametrize("unwritten", [np.s_[0, 0], np.s_[1]], ids=["start", "chunks"])
def test_the_default_fill_is_found_far_from_the_end(tmp_path, unwritten):
    expected = np.ones((3, 2, 1 << 16), "f4")
    expected[unwritten] = np.nan
    with h5netcdf.File(tmp_path / "a.nc", "w") as file:
        file.dimensions = dict(zip(("time", "y", "x"), expected.shape, strict=True))
        chunks = (1, 2, 1 << 15)
        u = file.create_variable("u", ("time", "y", "x"), "i2", fillvalue=-32767, chunks=chunks)
        del u.attrs["_FillValue"]
        for row in map(tuple, np.argwhere(expected[..., 0] == 1)):
            u[row] = 1
    (run,) = Dataset.open(tmp_path / "a.nc")
    assert run.annotations["u"]["fill_value"] == "nan"
    assert_array_equal(run.read_frames("u"), expected)


@pytest.mark.parametrize(("dtype", "fill"), [("f4", -9999), ("f4", np.nan), ("i2", -1)])
def test_chunks_of_hdf5_that_were_never_written_are_missing(dtype, fill):
    with h5py.File("a.h5", "w") as file:
        file["t"] = np.arange(4.0)
        file.create_dataset("u", U.shape, dtype, chunks=(1, 12), fillvalue=fill)[:3] = U[:3]
    dataset = Dataset.open("a.h5")
    assert np.isnan(dataset[0].read_array("u", 3)).all()
    assert dataset.statistics("u")["u"].mean == U[:3].mean()
    with h5py.File("a.h5") as file:
        assert np.isnan(Dataset.open(file)[0].read_array("u", 3)).all()
