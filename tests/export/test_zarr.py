import json

import numpy as np
import pytest
import xarray as xr
import zarr

import simlog
from simlog.errors import InputError
from simlog.export import _variables

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("compression", [None, "none", "small"])
def test_xarray_opens_what_the_engine_shows(smoke, tmp_path, compression):
    scene, arrays = smoke()
    path = simlog.convert(scene.path, tmp_path / "out.zarr", compression=compression)
    assert json.loads((tmp_path / "out.zarr/zarr.json").read_text())["zarr_format"] == 3
    dataset = xr.open_zarr(path)
    for name, array in arrays.items():
        np.testing.assert_array_equal(dataset[name].values, array, strict=True)
    xr.testing.assert_identical(dataset, xr.open_dataset(scene.path, engine="simlog"))


def test_awkward_leaves_arrive_whole(record, tmp_path):
    states = [
        {
            "fluid": {"ρ u": np.full((n, 2), n + 1j)},
            "zero": np.full(3, -0.0),
            "empty": np.ones((0, 2)),
            "count": 2**60 + n,
            "note": "ü" * n,
            "when": np.datetime64("2021-03-04", "s") + n,
            **({"rare": np.float16(n)} if n == 1 else {}),
        }
        for n in (2, 0, 1)
    ]
    scene = record(states, static={"label": "static", "c": 3})
    dataset = xr.open_zarr(simlog.convert(scene, tmp_path / "out.zarr"))
    xr.testing.assert_identical(dataset, xr.open_dataset(scene.path, engine="simlog"))
    assert dataset["count"].values.tolist() == [2**60 + 2, 2**60, 2**60 + 1]
    assert np.signbit(dataset.zero.values).all()


def test_large_scene_is_written_a_chunk_at_a_time(record, tmp_path, monkeypatch):
    monkeypatch.setattr(_variables, "_CHUNK_BYTES", 1000)
    random = np.random.default_rng(0)
    large, small = random.random((7, 30, 20)), random.random((7, 40))
    scene = record([{"large": a, "small": b} for a, b in zip(large, small, strict=True)])
    group = zarr.open_group(simlog.convert(scene, tmp_path / "out.zarr"), mode="r")
    assert (group["large"].chunks, group["small"].chunks) == ((1, 15, 10), (3, 40))
    np.testing.assert_array_equal(group["large"][:], large)
    np.testing.assert_array_equal(group["small"][:], small)


@pytest.mark.parametrize("remote", [False, True])
def test_directory_becomes_a_group_for_each_scene(smoke, tmp_path, url, remote):
    _, (_, arrays) = smoke(0), smoke(1, count=3)
    path = simlog.convert(tmp_path / "runs", url if remote else tmp_path / "out", format="zarr")
    tree = xr.open_datatree(path, engine="zarr")
    assert tree["sim_000001"].attrs["viscosity"] == 1.5
    for dataset in (
        tree["sim_000001"],
        xr.open_zarr(path, group="sim_000001"),
        xr.open_zarr(f"{path}/sim_000001"),
    ):
        np.testing.assert_array_equal(dataset.velocity, arrays["velocity"])


def test_what_zarr_cannot_hold_is_named_before_anything_is_written(record, tmp_path):
    odd = {"rng": np.random.default_rng(0), "../up": 1, "U": 2, "rows": np.zeros(2, "i4,f4")}
    scene = record([{"u": np.ones(3), **odd}])
    with pytest.raises(InputError, match="Zarr cannot hold.*--skip-unsupported") as caught:
        simlog.convert(scene, tmp_path / "out.zarr")
    assert all(repr(name) in str(caught.value) for name in odd)
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    assert list(xr.open_zarr(simlog.convert(scene, tmp_path / "a.zarr", exclude=odd))) == ["u"]
    with pytest.warns(UserWarning, match="cannot hold 'rng' \\(it is a random generator\\)"):
        path = simlog.convert(scene, tmp_path / "b.zarr", skip_unsupported=True)
    assert list(xr.open_zarr(path)) == ["u"]


def test_files_that_stay_behind_are_named(record, tmp_path):
    with record([{"u": 1.0}], properties={"coordinates": "polar"}) as scene:
        scene.summaries("sim").scalar("loss", 1.0, 0)
    with pytest.warns(UserWarning) as notes:
        path = simlog.convert(scene, tmp_path / "out.zarr")
    assert str(notes[0].message) == "Zarr has no place for summary/."
    assert xr.open_zarr(path).attrs == {"coordinates_": "polar"}
