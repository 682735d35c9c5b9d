"""NetCDF as xarray, the format's own C library and a CF checker see it."""

import os
import warnings

import numpy as np
import pytest
import xarray as xr
from compliance_checker.suite import CheckSuite
from netCDF4 import Dataset
from numpy.testing import assert_array_equal

import simlog
from simlog.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

_random = np.random.default_rng(0)
SEA = np.arange(6 * 8).reshape(6, 8) % 5 > 0
MAP = {"bounds": {"lat": (60, 0), "lon": (100, 140)}}


@pytest.fixture(scope="module")
def ocean(tmp_path_factory):
    """Numbers at each step, and at every third a map, a volume and a curvilinear grid."""
    row, column = np.mgrid[:5, :7]
    clock = {"time_units": "hours since 2000-02-28", "calendar": "noleap"}
    named = {"attributes": {"T": {"standard_name": "sea_water_temperature"}}, "nu": 0.1}
    with simlog.Scene.create(tmp_path_factory.mktemp("runs"), properties=named, **clock) as scene:
        scene.write_static({"sea": SEA, "depth": np.geomspace(5, 500, 5)})
        scene.write_static({"longitude": 10.0 + column + row / 3, "latitude": 40.0 + row})
        for step in range(7):
            fields = {"T": np.full((5, 6, 8), 280 + step, "f4"), "h": np.ones((5, 7))}
            fields |= {"box": np.ones((5, 6, 7))}
            scene.write({"energy": step / 2, **({} if step % 3 else fields)}, time=12 * step)
        scene.annotate("T", dims="depth lat lon", units="K", valid="sea", **MAP)
        scene.annotate("h", dims=["j", "i"], coordinates={"x": "longitude", "y": "latitude"})
        scene.annotate("box", bounds=[(0, 1)] * 3, bounds_units="m")
        scene.annotate("depth", units="m")
    return scene


def cf_faults(path):
    """What the checker asks for or recommends. It has the table of standard names with it."""
    suite = CheckSuite()
    suite.load_all_available_checkers()
    with Dataset(path) as file:
        ((results, crashes),) = suite.run_all(file, ["cf:1.11"]).values()
    assert not crashes
    faults, results = [], list(results)
    for result in results:
        results += result.children
        faults += result.msgs if result.value[0] < result.value[1] else []
    return faults


def test_a_cf_checker_finds_nothing_but_what_the_run_leaves_open(ocean):
    faults = cf_faults(simlog.convert(ocean, "a.nc"))
    # CF would have a kelvin say whether it is a difference, and the axes j and i before time.
    assert [one for one in faults if "units_metadata" not in one and "h's spatio" not in one] == []
    with Dataset("a.nc", "a") as file:
        file["lat"].units = "K"
    assert any("lat" in one for one in {*cf_faults("a.nc")} - {*faults})


def test_each_series_has_an_axis_of_dates_and_each_field_its_coordinates(ocean):
    dataset = xr.load_dataset(simlog.convert(ocean, "a.nc"), engine="netcdf4")
    assert (dataset.energy.dims, dataset.T.dims) == (("time",), ("time_T", "depth", "lat", "lon"))
    assert str(dataset.time_T.values[1]) == "2000-03-01 12:00:00"  # There is no leap day.
    assert dataset.frame_T.values.tolist() == [0, 3, 6] and dataset.nu == 0.1
    assert_array_equal(dataset.T.sel(time_T="2000-03-01")[0, 0], np.where(SEA, 283, np.nan))
    assert dataset.T.attrs["standard_name"] == "sea_water_temperature"
    assert (dataset.lat.units, dataset.lat.values[0]) == ("degrees_north", 55)
    assert dataset.h.encoding["coordinates"] == "longitude latitude frame_T"
    assert dataset.T.encoding["coordinates"] == "frame_T"
    with Dataset("a.nc") as file:
        assert_array_equal(file["T"][0, 0].mask, ~SEA)


def test_the_file_is_read_as_the_same_run(ocean, smoke, record, assert_comes_back):
    clouds = [{"pos": _random.random((n, 3)), "id": np.arange(n)} for n in (7, 0, 5)]
    for n, scene in enumerate([ocean, smoke()[0], record(clouds, dt=1)]):
        assert_comes_back(scene, simlog.convert(scene, f"{n}.nc"))


def test_diff_finds_pythons_numbers_equal_to_their_export(record):
    scene = record([{"energy": n / 2, "step": n, "calm": True} for n in range(3)])
    assert simlog.diff(scene, simlog.convert(scene, "run.nc")).equal


def test_a_run_of_static_leaves_alone_is_read_back():
    with simlog.Scene.open("run") as scene:
        scene.write_static({"depth": np.ones((5, 6))})
    (run,) = simlog.Dataset.open(simlog.convert(scene, "run.nc"))
    assert (run.frames, run.fieldnames) == (scene.frames, scene.fieldnames)


@pytest.mark.parametrize("times", [[0, 1, 1], [0, None, 2], [None] * 3])
def test_times_that_do_not_rise_are_no_axis(times):
    with warnings.catch_warnings(action="ignore"), simlog.Scene.open("run") as scene:
        for time in times:
            scene.write({"u": 1.0}, time=time)
    dataset = xr.load_dataset(simlog.convert(scene, "a.nc"), engine="netcdf4")
    assert dataset.u.dims == ("frame",)
    assert_array_equal(dataset.coords.get("time", [np.nan] * 3), np.array(times, float))


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
def test_awkward_leaves_and_properties_arrive_whole(record, engine, assert_comes_back):
    state = {
        "loss/train": 0.5,
        "fluid": {"ρ u": np.arange(5, dtype="f2")},
        "blown": np.array([np.nan, np.inf, -0.0, 1, 2]),
        "count": 2**60 + 1,
        "calm": True,
        "note": "<é>",
        "empty": np.ones((0, 2)),
        "when": np.array(["2021-03-04", "NaT"], "M8[s]"),
        "wait": np.timedelta64(3, "ms"),
        "wave": np.full(5, 1 + 2j),
        "ice": np.ma.masked_array(np.arange(5), [0, 1, 0, 0, 0]),
    }
    properties = {"text": "é", "none": "", "nul": "a\0b", "list": [1, 2], "title": "Mine"}
    scene = record([state] * 2, properties=properties)
    path = simlog.convert(scene, "a.nc")
    assert_comes_back(scene, path)
    assert simlog.Scene.at(simlog.convert(path, "back")).read().keys() == state.keys()
    options = {"auto_complex": True} if engine == "netcdf4" else {}
    dataset = xr.load_dataset(path, engine=engine, **options).isel(frame=1)
    wanted = {"loss_train": 0.5, "fluid.ρ u": np.arange(5), "ice": [0, np.nan, 2, 3, 4]}
    for name, value in (wanted | {key: state[key] for key in list(state)[2:-1]}).items():
        assert_array_equal(dataset[name], value)
    assert dataset.calm.dtype == bool and "_FillValue" not in dataset.blown.encoding
    assert [dataset.attrs[key] for key in ("text", "nul", "title")] == ["é", '"a\\u0000b"', "Mine"]


def test_what_netcdf_cannot_hold_is_named(record):
    odd = {"rng": np.random.default_rng(0), "rows": np.zeros(2, "i4,f4"), "d": np.ones(5)}
    scene = record([{"u": 1.0, **odd}], annotations={"d": {"dims": ["a/b"]}})
    with pytest.raises(InputError, match="NetCDF cannot hold") as caught:
        simlog.convert(scene, "a.nc")
    assert all(repr(name) in str(caught.value) for name in odd)
    with pytest.raises(InputError, match="cannot hold a value of 'note'"):
        simlog.convert(record([{"note": "a\0b"}]), "a.nc")
    assert os.listdir() == ["runs"]


def test_several_runs_are_groups_of_one_file(smoke):
    _, (_, arrays) = smoke(0), smoke(1, count=3)
    with xr.open_datatree(simlog.convert("runs", "a.nc"), engine="netcdf4") as tree:
        assert tree["sim_000001"].attrs["viscosity"] == 1.5
        assert_array_equal(tree["sim_000001"].velocity, arrays["velocity"])
    assert [len(run.frames) for run in simlog.Dataset.open("a.nc")] == [5, 3]


def climate():
    """As a climate model writes it: with the bounds of cells and times, a height, and flags."""
    time = {"units": "days since 2000-01-01", "calendar": "360_day", "bounds": "time_bnds"}
    tas = {"standard_name": "air_temperature", "units": "K", "cell_methods": "time: mean"}
    flags = {"long_name": "soil", "flag_values": np.int8([0, 1]), "flag_meanings": "dry wet"}
    lat = {"units": "degrees_north", "standard_name": "latitude", "bounds": "lat_bnds"}
    edges, days = np.array([-90.0, -50, -10, 0, 30, 90]), 30.0 * np.arange(4)
    dims = ("time", "lat", "lon")
    variables = {
        "tas": (dims, _random.random((3, 5, 6), "f4"), tas | {"coordinates": "height"}),
        "soil": (dims, np.ones((3, 5, 6), "i1"), flags),
        "height": ((), 2.0, {"units": "m", "standard_name": "height", "positive": "up"}),
        "lat_bnds": (("lat", "bnds"), np.stack([edges[:-1], edges[1:]], 1)),
        "time_bnds": (("time", "bnds"), np.stack([days[:-1], days[1:]], 1)),
    }
    coordinates = {
        "time": ("time", days[1:] - 15, time),
        "lat": ("lat", edges[1:] / 2 + edges[:-1] / 2, lat),
        "lon": ("lon", 60.0 * np.arange(6), {"units": "degrees_east", "long_name": "Longitude"}),
    }
    return xr.Dataset(variables, coordinates, {"Conventions": "CF-1.11", "institution": "None"})


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
@pytest.mark.parametrize("field", ["tas", "soil"])
def test_a_field_of_a_file_keeps_its_attributes_and_what_they_name(name, field):
    source = climate()
    source.to_netcdf("in.nc", engine="netcdf4")
    path = simlog.convert(simlog.convert("in.nc", "scene"), name, fields=field)
    engine = "zarr" if name == "out.zarr" else "netcdf4"
    back = xr.load_dataset(path, engine=engine, decode_times=False, decode_coords=False)
    kept = {field, "lat", "lon", "time", "lat_bnds", "time_bnds"}
    kept |= {"height"} if field == "tas" else set()
    assert back.variables.keys() == kept | {"frame"} and back.institution == "None"
    for one in kept:
        assert_array_equal(back[one], source[one])
        for key, value in source[one].attrs.items():
            got = back[one].attrs[key]
            assert value in got.split() if key == "coordinates" else np.array_equal(got, value)
    if name == "out.nc" and field == "soil":
        assert back.soil.flag_values.dtype == np.int8


def test_a_file_and_its_export_are_the_same_run(assert_comes_back):
    climate().to_netcdf("in.nc", engine="netcdf4")
    (run,) = simlog.Dataset.open(simlog.convert("in.nc", "once.nc"))
    assert_comes_back(run, simlog.convert(run, "twice.nc"))
    assert simlog.diff("in.nc", "twice.nc").equal


def test_no_attribute_names_what_was_left_out():
    climate().to_netcdf("in.nc", engine="netcdf4")
    with Dataset(simlog.convert("in.nc", "out.nc", exclude="lat_bnds")) as file:
        assert "bounds" not in file["lat"].ncattrs() and file["time"].bounds == "time_bnds"


def test_a_recorded_dataset_keeps_its_attributes_and_coordinates(record):
    frame = xr.decode_cf(climate()[["tas", "height"]], decode_times=False).isel(time=0, drop=True)
    path = simlog.convert(record([frame] * 2), "out.nc", fields="tas")
    back = xr.load_dataset(path, engine="netcdf4").tas
    assert back.attrs.items() >= frame.tas.attrs.items()
    assert (back.height.values.tolist(), back.lon.long_name) == ([2, 2], "Longitude")
