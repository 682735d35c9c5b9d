"""Plain arrays in HDF5, NetCDF-4, Zarr, .npy and memory: how they are found, cut and read."""

import multiprocessing
import operator
import os
import pickle
import subprocess
import sys
import uuid
from concurrent.futures import ProcessPoolExecutor

import fsspec
import h5py
import hdf5plugin
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import simlog
from simlog import Dataset
from simlog.errors import InputError, InputTypeError, SceneNotFoundError, StorageError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

U = np.random.default_rng(0).random((3, 5, 8, 6), np.float32)
T = np.arange(5) / 4


KINDS = "flat chunks zarr npy fortran npz deflated netcdf3 matlab dict xarray"


@pytest.fixture(params=KINDS.split())
def stored(request, hdf5):
    """Stores one array as `unnamed`, in each kind of source."""

    def stored(array):
        kind, named = request.param, {"unnamed": array}
        if kind in ("flat", "chunks"):
            chunks = {"chunks": (2,) * array.ndim, "compression": 1} if kind == "chunks" else {}
            return hdf5("a.h5", named, **chunks)
        if kind == "zarr":
            zarr.create_array("a.zarr", data=array, chunks=(4,) * array.ndim, overwrite=True)
            return "a.zarr"
        if kind in ("npy", "fortran"):
            np.save("a.npy", np.asfortranarray(array) if kind == "fortran" else array)
            return "a.npy"
        if kind in ("npz", "deflated"):
            (np.savez if kind == "npz" else np.savez_compressed)("a.npz", **named)
            return "a.npz"
        if kind == "netcdf3":
            file = xr.Dataset(
                {"unnamed": xr.DataArray(array), "between": ("dim_0", array.T[0, 0, 0])}
            )
            file.to_netcdf("a.nc", engine="scipy", unlimited_dims="dim_0")
            return "a.nc"
        if kind == "matlab":
            scipy.io.savemat("a.mat", named)
            return "a.mat"
        return named if kind == "dict" else xr.DataArray(array)

    return stored


def test_any_region_along_any_axes_is_what_numpy_gives(stored):
    rng = np.random.default_rng(1)

    def index(size):
        low, high = sorted(rng.integers(size + 1, size=2).tolist())
        listed = rng.integers(size, size=3).tolist()
        return [slice(None), slice(low, high), slice(high, None, -2), low % size, listed][
            rng.integers(5)
        ]

    source = stored(U)
    for scene, time in ((0, 1), (1, 0), (3, 1), (0, 3)):
        run = Dataset.open(source, scene_axis=scene, time_axis=time)[2]
        wanted = np.moveaxis(U, (scene, time), (0, 1))[2]
        assert_array_equal(run.read(frame=-1)["unnamed"], wanted[-1], strict=True)
        for frames in ([0, 1, 2], [2, 0, 0], [0, 2], [1]) * 2:
            region = tuple(map(index, wanted.shape[1:]))
            found = run.read_frames("unnamed", frames, region=region)
            assert_array_equal(found, np.stack([wanted[n][region] for n in frames]), strict=True)


@pytest.mark.parametrize("storage", [{}, {"chunks": (1, 8, 16, 64)}])
def test_opening_and_small_regions_read_little_of_a_large_file(hdf5, storage):
    def bytes_read():
        with open("/proc/self/io") as file:
            return int(file.readline().split()[1])

    u = np.random.default_rng(0).integers(0, 99, (2, 64, 256, 256), np.int16)
    Dataset.open(hdf5("a.h5", {"u": u, "t": [0, 1]}))
    with h5py.File("b.h5", "w", userblock_size=512) as file:
        file.create_dataset("u", data=u, **storage)
    before = bytes_read()
    (run,) = Dataset.open("b.h5", time_axis=0)
    assert run.annotations == {} and bytes_read() - before < 100_000
    for region in (np.s_[8:16, 100:110, 5:9], np.ix_([0, 63], [0, 1, 255], [0, 255])):
        assert_array_equal(run.read_array("u", 1, region=region), u[1][region])
    assert bytes_read() - before < 500_000


@pytest.mark.parametrize("dtype", [">f4", "?", "c8", "f2", "S3", [("a", "i2"), ("b", "f8")]])
def test_values_keep_their_dtype(hdf5, dtype):
    array = (U[0] * 3).astype("i1").astype(dtype)
    (run,) = Dataset.open(hdf5("a.h5", {"u": array, "t": T}))
    assert_array_equal(run.read_frames("u", region=np.s_[1::2, 2]), array[:, 1::2, 2], strict=True)


def test_netcdf_is_decoded_as_xarray_decodes_it(written):
    runs, wanted = Dataset.open(written / "ocean.nc"), xr.load_dataset(written / "ocean.nc")
    assert_array_equal([run.read_frames("sst") for run in runs], wanted.sst.values, strict=True)
    assert runs[1].times == [0, 6, 12]
    assert runs[1].properties == {
        "title": "ocean",
        "mixing": 0.02,
        "attributes": {"time": {"units": "hours since 2020-01-01"}},
    }
    said = {"dims": ["lat", "lon"], "units": "K", "bounds": {"lat": [-15, 15]}}
    said["fill_value"] = "nan"
    assert runs[1].annotations["sst"] == said
    for options in ({}, {"decode_cf": False}, {"chunks": {}}):
        with xr.open_dataset(written / "ocean.nc", **options) as dataset:
            run = pickle.loads(pickle.dumps(Dataset.open(dataset)[1]))
            assert_array_equal(run.read_frames("sst"), wanted.sst[1].values, strict=True)
            assert (run.times, run.annotations["sst"]) == ([0, 6, 12], said)
    with pytest.warns(UserWarning, match="'sst' is packed.*_FillValue and scale_factor"):
        raw = Dataset.open(written / "ocean.nc", decode=False)[0]
    assert raw.read_array("sst", 0)[0, :2].tolist() == [-999, 1]
    scenes = simlog.Scene.list(simlog.convert(written / "ocean.nc", "a"))
    assert_array_equal(scenes[1].read_frames("sst"), wanted.sst[1].values, strict=True)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [{"_FillValue": -9999.0}, {"_FillValue": -1, "dtype": "i2", "scale_factor": 0.01}, {}],
)
def test_zarr_is_decoded_as_xarray_decodes_it(version, encoding):
    u = xr.DataArray(np.where(U[0] < 0.2, np.nan, U[0]), dims=("time", "y", "x"), name="u")
    u.to_dataset().to_zarr("a", zarr_format=version, encoding={"u": encoding}, consolidated=False)
    wanted = xr.open_zarr("a", consolidated=False).u.values
    assert_array_equal(Dataset.open("a")[0].read_frames("u"), wanted, strict=True)


def test_decoding_never_rounds_an_integer(hdf5):
    path = hdf5("a.h5", {"id": [2**60 + 1, -1], "t": [0, 1]}, {"id": {"_FillValue": -1}})
    with pytest.raises(InputError, match="would round.*decode=False"):
        Dataset.open(path)[0].read_frames("id")


def test_an_xarray_object_gives_dates_labels_and_parameters():
    days = np.datetime64("1970-01-02") + np.arange(5)
    dataset = xr.Dataset(
        {"v": (("run", "component", "date", "x"), np.moveaxis(U[:, :, :2], 1, 2))},
        {"date": days, "component": ["y", "x"], "solver": ("run", ["a", "b", "c"])},
    )
    run = Dataset.open(dataset)[1]
    assert_array_equal(run.read_frames("v"), U[1, :, :2])
    assert run.times == [86400.0 * n for n in range(1, 6)]
    assert run.annotations["v"] == {"dims": ["component", "x"], "components": ["y", "x"]}
    assert run.properties["solver"] == "b"
    assert run.properties["attributes"]["date"]["units"] == "seconds since 1970-01-01"


def test_a_dict_gives_subtrees_times_and_parameters_and_can_be_annotated():
    given = {"flow": {"u": U}, "t": T, "nu": [0.1, 0.2, 0.3], "x": np.arange(8.0)}
    run = Dataset.open(given, scene_axis=0, static=["x", "nu"])[2]
    assert (run.times, run.properties) == (T.tolist(), {"nu": 0.3})
    assert_array_equal(run.read({"flow": {"u": None}}, 4)["flow"]["u"], U[2, 4])
    run.annotate("flow.u", dims="xy", boundary="periodic")
    again = pickle.loads(pickle.dumps(run))
    assert again == run and again.annotations["flow.u"]["dims"] == ["x", "y"]
    assert run != Dataset.open(given | {"flow": {"u": -U}}, scene_axis=0, static=["x", "nu"])[2]
    assert "flow.u" in run._repr_html_() and run.ranges("flow.u").max[0] == U[2, 0].max()
    with pytest.raises(InputError, match="has 2 axes, but dims is"):
        run.annotate("flow.u", dims="xyz")


@pytest.mark.parametrize(
    ("arrays", "option"),
    [
        ({"u": U}, "time_axis.*scene_axis"),
        ({"u": U[0]}, "time_axis"),
        ({"u": U, "t": T}, "time_axis.*scene_axis"),
        ({"u": U[0], "t": np.arange(7)}, "time_axis"),
        ({"u": U[:, :3], "t": T[:3]}, "time_axis.*scene_axis"),
        ({"u": U[0, :, :5, :5], "t": T, "mask": np.eye(5)}, "time_axis"),
        ({"a0/u": U[0], "a1/u": U[1]}, "time_axis='groups'.*scene_axis='groups'"),
    ],
)
def test_what_is_unclear_is_refused_with_the_option_to_pass(hdf5, arrays, option):
    with pytest.raises(InputError, match=option):
        Dataset.open(hdf5("a.h5", arrays))


def test_a_conversion_guesses_no_time_axis(hdf5):
    with pytest.raises(InputError, match="Pass time_axis"):
        simlog.convert(hdf5("a.h5", {"u": U[0]}), "a")
    with pytest.raises(InputError, match="Pass time_axis"):
        simlog.convert(hdf5("b.h5", {"u": U, "t": T}), "b")
    snapshot = simlog.convert(xr.Dataset({"u": (("y", "x"), U[0, 0])}), "c")
    assert_array_equal(simlog.Scene.at(snapshot).read_frames("u"), U[0, :1])


def test_a_coordinate_as_long_as_the_times_is_not_cut(hdf5):
    arrays = {"u": U[0, :, :5], "t": T, "x": np.arange(6) + 0.5, "y": np.arange(5) + 0.5}
    (run,) = Dataset.open(hdf5("a.h5", arrays), time_axis=0)
    assert run.read_array("y", 0).shape == (5,)
    assert run.annotations["u"] == {"dims": ["y", "x"], "bounds": {"x": [0, 6], "y": [0, 5]}}


def test_an_array_that_may_be_static_or_not_is_pointed_out():
    arrays = {"u": U[0, :, :5, :5], "mask": np.eye(5)}
    with pytest.warns(UserWarning, match="'mask' has the shape of one frame of 'u'.*static"):
        Dataset.open(arrays, time_axis=0)
    assert Dataset.open(arrays, time_axis=0, static="mask")[0].read()["mask"].shape == (5, 5)


def test_the_nodes_of_a_tree_may_be_trajectories():
    nodes = {
        name: xr.Dataset({"u": (("time", "x"), U[0, : len(name), 0])}) for name in ("ab", "cde")
    }
    runs = Dataset.open(xr.DataTree.from_dict(nodes), scene_axis="groups")
    assert [len(run.frames) for run in runs] == [2, 3]


def test_numbered_groups_are_frames_or_trajectories(hdf5):
    arrays = {f"out/step_{n}/u": U[0, n // 5] for n in (0, 5, 10)} | {"mask": np.eye(8, 6)}
    attrs = {f"out/step_{n}": {"time": n / 2, "cfl": n + 0.5, "code": "a"} for n in (0, 5, 10)}
    (run,) = Dataset.open(hdf5("a.h5", arrays, attrs))
    assert (run.frames, run.times, run.properties) == ([0, 5, 10], [0, 2.5, 5], {"code": "a"})
    assert_array_equal(run.read_frames("u"), U[0, :3])
    assert run.read_frames("cfl").tolist() == [0.5, 5.5, 10.5] and "mask" in run.read()
    assert len(Dataset.open("a.h5", scene_axis="groups", time_axis=0, static="mask")) == 3

    arrays = {f"run{n}/{name}": one for n in (2, 10) for name, one in (("u", U[n % 3]), ("t", T))}
    runs = Dataset.open(hdf5("b.h5", arrays, {"run10": {"nu": 0.5}}))
    assert_array_equal([run.read_frames("u") for run in runs], U[[2, 1]])
    assert [run.properties for run in runs] == [{}, {"nu": 0.5}]


def test_folders_patterns_lists_and_scenes_open_together(hdf5):
    for n in (10, 2, 1):
        hdf5(f"data/part[{n % 2}]/run_{n}.h5", {"u": U[n % 3], "t": T}, {"/": {"n": n}})
    with simlog.Scene.create("data/runs", properties={"n": 0}) as scene:
        scene.write({"u": U[0, 0]})
    os.symlink("..", "data/runs/up")

    def numbers(source):
        return [run.properties["n"] for run in Dataset.open(source)]

    assert numbers("data") == [2, 10, 1, 0]
    assert numbers("data/part[0]") == [2, 10]
    assert numbers("data/**/run_?.h5") == [2, 1]
    assert numbers([scene, "data/*/run_1*.h5", scene.path]) == [0, 10, 1, 0]
    with open("data/more.mat", "w"), pytest.warns(UserWarning, match="more.mat is left out"):
        Dataset.open("data")
    for absent in ("nothing", "data/*.nc"):
        with pytest.raises(SceneNotFoundError, match="There is no scene"):
            Dataset.open(absent)
    with pytest.raises(InputError, match="not for scenes"):
        Dataset.open("data/runs/sim_000000", time_axis=0)
    with pytest.raises(InputTypeError, match="Give an array a name"):
        Dataset.open(U)


def test_urls_open_as_files_folders_and_patterns(hdf5):
    root = f"memory://{uuid.uuid4().hex}"
    np.save("b.npy", U[1])
    fsspec.filesystem("memory").put_file(hdf5("a.h5", {"unnamed": U[0]}), f"{root}/a.h5")
    fsspec.filesystem("memory").put_file("b.npy", f"{root}/b.npy")
    zarr.create_array(f"{root}/c.zarr", data=U[2])
    for source in (root, f"{root}/*"):
        assert_array_equal(
            [run.read_frames("unnamed") for run in Dataset.open(source, time_axis=0)], U
        )
    fsspec.filesystem("memory").rm(root, recursive=True)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_what_their_parent_has_opened(hdf5, method):
    zarr.create_array("c.zarr", data=U[2])
    paths = [hdf5("a.h5", {"unnamed": U[0]}), hdf5("b.h5", {"unnamed": U[1]}, compression=1)]
    runs = Dataset.open([*paths, "c.zarr"], time_axis=0)
    read = operator.methodcaller("read_frames", "unnamed")
    assert_array_equal(list(map(read, runs)), U)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert_array_equal(list(pool.map(read, runs)), U)


def test_no_file_stays_open_and_a_changed_one_is_noticed(hdf5):
    for n in range(80):
        hdf5(f"many/{n}.h5", {"u": U[0] + n, "t": T}, compression=1)
    before = len(os.listdir("/proc/self/fd"))
    runs = Dataset.open("many")
    for n, run in [*enumerate(runs)] * 2:
        assert_array_equal(run.read_array("u", 2), U[0, 2] + n)
    assert len(os.listdir("/proc/self/fd")) <= before
    hdf5("many/79.h5", {"v": U[1], "u": U[0], "t": T})
    with pytest.raises(StorageError, match="79.h5 has changed since it was opened"):
        runs[79].read()


def test_a_program_finds_hdf5plugins_filters_and_ends_cleanly(hdf5):
    hdf5("a.h5", {"u": np.ones((5, 99)), "t": T}, **hdf5plugin.Zstd())
    code = "import simlog; run = simlog.Dataset.open('a.h5')[0]; run.read()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("stored", ["flat", "npy", "npz", "netcdf3", "matlab"], indirect=True)
@pytest.mark.parametrize("keep", [0, 4, -100])
def test_a_file_that_was_cut_short_is_a_clear_error(stored, keep):
    name = stored(U)
    os.truncate(name, keep % os.path.getsize(name))
    with pytest.raises(StorageError, match=f"Cannot read .*{name}"):
        Dataset.open(name, time_axis=0)


def test_a_temperature_is_no_clock():
    (run,) = Dataset.open({"T": T + 300, "Time": T, "u": U[0]})
    assert (run.times, run.read_array("T", 0)) == (T.tolist(), 300)


def test_data_arrays_in_a_dict_share_their_coordinates_or_are_refused():
    u = xr.DataArray(U[0, :, 0], {"time": T, "x": np.arange(6.0)})
    assert Dataset.open({"u": u, "v": -u})[0].fieldnames == ["u", "v", "x"]
    with pytest.raises(InputError, match="Two different arrays are named 'x'"):
        Dataset.open({"u": u, "v": u.assign_coords(x=u.x + 0.5)})


def test_arrays_in_memory_are_one_trajectory_only_if_they_are_the_same_arrays():
    blank, spot = np.zeros((2, 5, 32, 32))
    spot[:, 15, 15] = 1
    a, b = (Dataset.open({"u": u}, time_axis=0) for u in (blank, spot))
    assert [len(part) for part in (a + b).split(0.5, 0.5)] == [1, 1]
    twice = Dataset.open([{"u": spot}, {"u": blank}, {"u": spot}], time_axis=0)
    assert sorted(len(part) for part in twice.split(0.5, 0.5)) == [1, 2]
    labelled = xr.Dataset({"u": (("time", "y", "x"), spot)})
    assert Dataset.open(labelled)[0] == Dataset.open(labelled)[0]


def test_statistics_follow_an_array_that_the_program_changes():
    dataset = Dataset.open({"u": (u := np.zeros((5, 8, 8)))}, time_axis=0)
    assert dataset.statistics()["u"].mean == 0
    u += 1
    assert dataset.statistics()["u"].mean == 1


@pytest.mark.parametrize("shape", [(3, 16, 16, 10), (3, 8, 8, 8, 10)])
def test_a_square_grid_before_the_frames_is_not_cut_along_space(shape):
    with pytest.raises(InputError, match="Pass time_axis"):
        Dataset.open({"u": np.zeros(shape)}, scene_axis=0)
    assert len(Dataset.open({"u": np.zeros(shape)}, scene_axis=0, time_axis=-1)[0].frames) == 10


def test_times_that_go_back_are_pointed_out():
    with pytest.warns(UserWarning, match="go back, as after a restart"):
        Dataset.open({"u": np.zeros((5, 4, 4)), "t": [0.0, 1, 2, 1, 2]})


def test_values_in_other_files_are_read_and_those_files_are_known(hdf5):
    u = np.arange(24.0).reshape(2, 3, 4)
    u.tofile("raw.bin")
    layout = h5py.VirtualLayout(u.shape, u.dtype)
    layout[...] = h5py.VirtualSource(os.path.abspath(hdf5("parts/a.h5", {"u": u})), "u", u.shape)
    with h5py.File("joint.h5", "w") as file:
        file.create_virtual_dataset("u", layout)
        file.create_dataset("v", u.shape, u.dtype, external=[("raw.bin", 0, u.nbytes)])
    (run,) = Dataset.open("joint.h5", time_axis=0)
    assert_array_equal([run.read_frames("u"), run.read_frames("v")], [u, u])
    (file,) = simlog.scene.source_of(run).files
    assert sorted(map(os.path.relpath, file.elsewhere)) == ["parts/a.h5", "raw.bin"]
    layout = h5py.VirtualLayout(u.shape, u.dtype)
    layout[...] = h5py.VirtualSource("joint.h5", "u", u.shape)
    with h5py.File("outer.h5", "w") as file:
        file.create_virtual_dataset("u", layout)
    (file,) = simlog.scene.source_of(Dataset.open("outer.h5", time_axis=0)[0]).files
    assert sorted(map(os.path.relpath, file.elsewhere)) == ["joint.h5", "parts/a.h5"]


@pytest.mark.parametrize("order", "CF")
def test_a_memory_map_goes_to_a_worker_without_its_values(order):
    np.save("u.npy", u := np.arange(4 * 64 * 64.0).reshape(4, 64, 64).copy(order))
    mapped = np.load("u.npy", mmap_mode="r")
    whole, part = (pickle.dumps(Dataset.open({"u": a}, time_axis=0)) for a in (mapped, mapped[1:]))
    assert len(whole) < u.nbytes / 10
    assert_array_equal(pickle.loads(whole)[0].read_frames("u"), u)
    assert_array_equal(pickle.loads(part)[0].read_frames("u"), u[1:])


def test_an_attribute_that_only_shares_an_annotations_name_stays_an_attribute(hdf5):
    path = hdf5("a.h5", {"u": np.zeros((5, 8, 2))}, {"u": {"components": "wind"}})
    (run,) = Dataset.open(path, time_axis=0)
    assert not run.annotations and run.properties["attributes"] == {"u": {"components": "wind"}}


@pytest.mark.parametrize("library", ["h5py", "zarr", "dask"])
def test_the_arrays_of_other_libraries_are_read_only_when_they_are_used(hdf5, library):
    import dask.array

    with h5py.File(hdf5("a.h5", {"u": np.zeros((4, 32, 32))}), "a") as file:
        stored = zarr.zeros((4, 32, 32)) if library == "zarr" else file["u"]
        given = dask.array.from_array(stored, 16) if library == "dask" else stored
        (run,) = Dataset.open({"u": given}, time_axis=0)
        stored[...] = 1
        assert run.read_frames("u", region=np.s_[3:20, 5]).tolist() == [[1] * 17] * 4


def _sum_of(run, results):
    results.put(run.read_frames("u").sum())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_dasks_arrays_are_read_in_a_forked_worker():
    (run,) = Dataset.open(xr.Dataset({"u": (("time", "x"), np.ones((4, 8)))}).chunk(time=1))
    assert run.read_frames("u").sum() == 32  # This starts Dask's threads.
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    worker = context.Process(target=_sum_of, args=(run, results), daemon=True)
    worker.start()
    try:
        assert results.get(timeout=60) == 32
    finally:
        worker.kill()
        worker.join()


def test_a_file_brings_its_time_units_and_calendar(hdf5):
    clock = {"units": "days since 2000-01-01", "calendar": "360_day"}
    path = hdf5("a.h5", {"u": U[0], "t": T}, {"t": clock})
    for run in (Dataset.open(path)[0], simlog.Scene.at(simlog.convert(path, "copy"))):
        assert (run.time_units, run.calendar, run.times) == (*clock.values(), list(T))
    assert Dataset.open(hdf5("b.h5", {"u": U[0], "t": T}))[0].time_units is None
    dates = xr.DataArray(U[0], {"time": np.arange(5).astype("M8[D]")}, ("time", "y", "x"))
    (run,) = Dataset.open(dates)
    assert (run.time_units, run.times[1]) == ("seconds since 1970-01-01", 86400)


def test_steps_in_several_units_come_in_those_of_the_first(hdf5):
    arrays = {"step_0/u": [1.0, 2], "step_0/t": 30.0, "step_1/u": [500, 250], "step_1/t": 1.0}
    units = dict(zip(arrays, ["km", "min", "m", "hour"], strict=True))
    attrs = {path: {"units": one} for path, one in units.items()}
    (run,) = Dataset.open(hdf5("a.h5", arrays, attrs))
    assert (run.time_units, run.times, run.annotations["u"]) == ("min", [30, 60], {"units": "km"})
    assert run.read_frames("u").tolist() == [[1, 2], [0.5, 0.25]]
    with pytest.raises(InputError, match="'kg'.*'km'"):
        Dataset.open(hdf5("b.h5", arrays, attrs | {"step_1/u": {"units": "kg"}}))


@pytest.mark.parametrize("route", ["masked", "netcdf", "xarray", "zarr 2", "zarr 3"])
@pytest.mark.parametrize("fill", [np.nan, -999])
def test_fill_values_and_masks_are_missing_cells(route, fill):
    land = np.broadcast_to(np.eye(8, 6, dtype=bool), U[0].shape)
    u = np.where(land, np.nan, U[0])
    dataset = xr.Dataset({"u": (("time", "y", "x"), u)}, {"x": np.arange(6.0) ** 2})
    dataset.u.encoding["_FillValue"] = fill
    dataset.to_netcdf("a.nc", engine="h5netcdf")
    source = {"masked": {"u": np.ma.masked_array(U[0], land)}, "netcdf": "a.nc"}.get(route)
    if route == "xarray":
        source = xr.load_dataset("a.nc", engine="h5netcdf")
    elif source is None:
        dataset.to_zarr(source := "a.zarr", zarr_format=int(route[-1]), consolidated=False)
    (run,) = Dataset.open(source, time_axis=0)
    assert_array_equal(run.read_frames("u"), u)
    assert [name for name, said in run.annotations.items() if "fill_value" in said] == ["u"]
