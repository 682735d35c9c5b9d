from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import fsspec
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

import simlog
from simlog.errors import InputError, StorageError

VALUES = np.random.default_rng(0).random((3, 5, 8, 6)).astype(np.float32)


@pytest.fixture
def hdf5(tmp_path):
    def hdf5(arrays, **attrs):
        with h5py.File(tmp_path / "in.h5", "w") as file:
            file.update(arrays)
            file.attrs.update(attrs)
        return tmp_path / "in.h5"

    return hdf5


@pytest.fixture
def imported(tmp_path):
    return lambda path, **options: simlog.Scene.at(
        simlog.convert(path, tmp_path / "out", **options)
    )


@pytest.mark.parametrize("format", ["log", "npz"])
def test_hdf5_arrays_become_frames(hdf5, imported, assert_same, format):
    arrays = {"fluid/u": VALUES[0], "t": np.arange(5) / 4, "mask": np.eye(8, 6), "dt": 0.25}
    arrays["phase"] = np.array(list("abcdé"), h5py.string_dtype())
    path = hdf5(arrays, reynolds=np.float32(100), solver=np.bytes_("euler"))
    with h5py.File(path, "a") as file:
        file["fluid/u"].attrs.update(units="m/s", sensors=[1, 2])
    with pytest.warns(UserWarning, match="'mask' is stored once"):
        scene = imported(path, format=format)
    assert (scene.format, scene.times) == (format, [0, 0.25, 0.5, 0.75, 1])
    wanted = {
        "fluid": {"u": VALUES[0, 4]},
        "phase": "é",
        "dt": np.array(0.25),
        "mask": np.eye(8, 6),
    }
    assert_same(scene.read(frame=4), wanted)
    assert scene.annotations == {"fluid.u": {"units": "m/s"}}
    others = {"fluid.u": {"sensors": [1, 2]}}
    assert scene.properties == {"reynolds": 100, "solver": "euler", "attributes": others}


def test_time_axis_may_be_any_and_lookalikes_can_be_static(hdf5, imported):
    path = hdf5({"u": np.moveaxis(VALUES[0], 0, -1), "weights": np.arange(5)})
    scene = imported(path, time_axis=-1, static="weights", frames=slice(1, None, 2), exclude=())
    assert scene.frames == [1, 3]
    np.testing.assert_array_equal(scene.read_frames("u"), VALUES[0, 1::2], strict=True)
    assert scene.read_array("weights", 1).tolist() == [0, 1, 2, 3, 4]


def test_scene_axis_gives_a_scene_for_each_trajectory(hdf5, tmp_path):
    path = hdf5({"u": VALUES, "t": np.arange(5.0), "nu": [1, 2, 3], "x": np.arange(8)})
    scenes = simlog.Scene.list(simlog.convert(path, tmp_path / "out", scene_axis=0))
    assert [scene.read_array("nu", 0) for scene in scenes] == [1, 2, 3]
    np.testing.assert_array_equal([scene.read_frames("u") for scene in scenes], VALUES)
    assert scenes[2].times == [0, 1, 2, 3, 4]


def test_dimension_scales_name_the_axes(hdf5, imported):
    path = hdf5(
        {"u": np.moveaxis(VALUES[0, :, :5], 0, 1), "time": np.arange(5.0), "x": np.arange(5.0)}
    )
    with h5py.File(path, "a") as file:
        for axis, name in enumerate(["x", "time"]):
            file[name].make_scale(name)
            file["u"].dims[axis].attach_scale(file[name])
        file["u"].dims[2].label = "y"
    scene = imported(path)
    np.testing.assert_array_equal(scene.read_frames("u"), VALUES[0, :, :5])
    assert scene.annotations["u"] == {"dims": ["x", "y"], "bounds": {"x": [-0.5, 4.5]}}
    assert scene.read_array("x", 0).shape == (5,)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_written_by_xarray(tmp_path, imported, version):
    dataset = xr.Dataset(
        {"u": (("x", "time", "y"), np.moveaxis(VALUES[0], 0, 1), {"units": "K"})},
        {"time": np.arange(5) / 2, "y": [0, 1, 4, 9, 16, 25.0]},
        {"title": "heat"},
    )
    dataset.to_zarr(tmp_path / "in", zarr_format=version, consolidated=False)
    scene = imported(tmp_path / "in")
    back = xr.open_dataset(scene.path, engine="simlog").swap_dims(frame="time").drop_vars("frame")
    xr.testing.assert_equal(back.transpose("x", "time", "y"), dataset)
    assert (back.u.units, back.title) == ("K", "heat")


def test_our_own_zarr_comes_back(smoke, tmp_path, imported):
    scene, arrays = smoke()
    back = imported(simlog.convert(scene, tmp_path / "in.zarr"))
    assert (back.frames, back.times, back.properties) == (
        scene.frames,
        scene.times,
        scene.properties,
    )
    assert back.annotations["density"] == scene.annotations["density"]
    np.testing.assert_array_equal(back.read_frames("velocity"), arrays["velocity"], strict=True)


def test_bare_zarr_array_is_read_in_whole_chunks(tmp_path, imported, monkeypatch):
    zarr.create_array(tmp_path / "in", data=VALUES[0], chunks=(2, 8, 6))
    sizes, get = [], zarr.Array.__getitem__
    monkeypatch.setattr(zarr.Array, "__getitem__", lambda *a: sizes.append(len(get(*a))) or get(*a))
    np.testing.assert_array_equal(
        imported(tmp_path / "in", time_axis=0).read_frames("unnamed"), VALUES[0]
    )
    assert sizes == [4, 1]


@pytest.mark.parametrize("kind", ["hdf5", "zarr"])
def test_source_may_be_a_url(hdf5, imported, url, kind):
    if kind == "hdf5":
        fsspec.filesystem("memory").pipe(f"{url}/in", hdf5({"u": VALUES[0]}).read_bytes())
    else:
        zarr.create_group(f"{url}/in").create_array("u", data=VALUES[0])
    np.testing.assert_array_equal(imported(f"{url}/in", time_axis=0).read_frames("u"), VALUES[0])


def test_what_a_scene_cannot_hold_is_named(hdf5, imported):
    path = hdf5({"u": VALUES[0], "t": np.arange(5), "alias": h5py.SoftLink("/u")})
    with h5py.File(path, "a") as file:
        file.create_dataset("ragged", (5,), h5py.vlen_dtype(int))
    with pytest.raises(InputError, match="A scene cannot hold 'ragged' \\(it holds references"):
        imported(path)
    with pytest.warns(UserWarning, match="The link 'alias' is not followed"):
        assert imported(path, exclude="ragged").fieldnames == ["u"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_axis": 3}, "No array in .* has the time_axis 3"),
        ({"time_axis": "step"}, "No array in .* has the time_axis 'step'"),
        ({"time_axis": 0, "scene_axis": 0}, "are the same axis of 'u'"),
        ({}, "Cannot tell which axis counts frames"),
    ],
)
def test_axes_that_do_not_fit_are_refused(hdf5, imported, options, message):
    with pytest.raises(InputError, match=message):
        imported(hdf5({"u": VALUES[0]}), **options)


def test_truncated_file_is_a_clear_error(hdf5, imported, tmp_path):
    path = hdf5({"u": VALUES[0]})
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(StorageError, match="Cannot read .*in.h5"):
        imported(path)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("dt", [0.5, None])
def test_a_leaf_named_t_survives_our_own_zarr(record, tmp_path, imported, dt):
    scene = record([{"u": np.ones(4), "t": 10.0 + n} for n in range(3)], dt=dt)
    back = imported(simlog.convert(scene, tmp_path / "in.zarr"))
    assert (back.times, back.read_frames("t").tolist()) == (scene.times, [10, 11, 12])


def test_the_likeliest_name_gives_the_times_and_the_others_stay_leaves(hdf5, imported):
    steps = np.arange(5.0)
    scene = imported(hdf5({"a/time": steps + 20, "t": steps + 10, "time": steps, "u": VALUES[0]}))
    assert scene.times == steps.tolist()
    assert (scene.read_array("t", 1), scene.read_array("a.time", 1)) == (11, 21)


def test_the_times_outvote_a_large_mesh(hdf5, imported):
    path = hdf5({"u": VALUES[0], "t": np.arange(5.0), "mesh": np.ones((900, 3))})
    with pytest.warns(UserWarning, match="'mesh' is stored once"):
        scene = imported(path)
    np.testing.assert_array_equal(scene.read_frames("u"), VALUES[0], strict=True)


def test_frames_keep_their_times_when_only_static_arrays_are_taken(hdf5, imported):
    scene = imported(hdf5({"u": VALUES[0], "t": np.arange(5) / 4, "dt": 0.25}), fields="dt")
    assert (scene.fieldnames, scene.times) == (["dt"], [0, 0.25, 0.5, 0.75, 1])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_other_processes_can_be_sent_arrays_of_text_and_of_references(hdf5, imported):
    path = hdf5({"u": VALUES[0], "phase": np.array(list("abcde"), h5py.string_dtype())})
    with h5py.File(path, "a") as file:
        file["links"] = np.array([file["u"].ref] * 5, h5py.ref_dtype)
    with ProcessPoolExecutor(1, get_context("fork")) as executor:
        scene = imported(path, exclude="links", time_axis=0, executor=executor)
    assert scene.read_array("phase", 4) == "e"
