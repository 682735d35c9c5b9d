"""Time is found, or its absence is."""

import h5netcdf
import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import simlog
from simlog import Dataset
from simlog.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

U = np.random.default_rng(0).random((4, 7, 6), np.float32)
T = [0, 0.25, 0.5, 10]
HOURS = {"units": "hours since 2020-01-01"}


def netcdf(path, **variables):
    """Each is (dims, values, attributes)."""
    xr.Dataset(variables).to_netcdf(path, engine="h5netcdf")
    return path


@pytest.mark.parametrize(
    ("others", "time"),
    [
        ({}, None),
        ({"time": ((), 36.0, HOURS)}, 36),
        ({"time": ("time", [36.0], HOURS)}, 36),
        ({"t": ((), 280.0, {"units": "K"})}, None),
        ({"time": ("lat", np.arange(7.0), HOURS)}, None),  # when each row was scanned
        (
            {
                "time": ((), 0.0, HOURS | {"standard_name": "forecast_reference_time"}),
                "valid_time": ((), 6.0, HOURS),
            },
            6,
        ),
    ],
)
def test_named_axes_without_time_are_one_frame(others, time):
    variables = {"u": (("lat", "lon"), U[0]), "lon": ("lon", np.arange(6.0)), **others}
    for source in (xr.Dataset(variables), netcdf("a.nc", **variables)):
        (run,) = Dataset.open(source)
        assert run.times == [time] and run.describe("u").dims == ("lat", "lon")
        assert_array_equal(run.read_frames("u"), U[:1])


def test_one_date_of_any_calendar_is_the_time_of_a_snapshot():
    dates = xr.date_range("1970-02-30", periods=2, calendar="360_day", use_cftime=True)
    (run,) = Dataset.open(xr.DataArray(U[:2], {"time": dates}, ("time", "y", "x"))[1])
    assert (run.times, run.calendar) == ([60 * 86400], "360_day")


def test_unnamed_axes_are_one_frame_if_the_file_or_the_user_says_so(hdf5):
    for options in ({}, {"scene_axis": 0}):
        with pytest.raises(InputError, match="Pass time_axis.*time_axis=False"):
            Dataset.open({"u": np.zeros((3, 8, 8))}, **options)
    with pytest.raises(InputError, match="Pass time_axis"):
        Dataset.open({"u": U[0, 0]})
    runs = Dataset.open({"u": U}, scene_axis=0, time_axis=False)
    assert_array_equal([run.read_frames("u") for run in runs], U[:, None])
    for arrays, attrs in (({"t": [2.5]}, {}), ({}, {"/": {"Time": 2.5}}), ({}, {"u": {"t": 2.5}})):
        (run,) = Dataset.open(hdf5("a.h5", {"u": U} | arrays, attrs))
        assert run.times == [2.5] and run.read_array("u", 0).shape == U.shape


def test_a_file_for_each_step_is_one_run(hdf5):
    for n, time in zip((0, 2, 10, 11), T, strict=True):
        arrays = {f"PartType{kind}/Coordinates": U[n % 4, : n + kind + 1, :3] for kind in (0, 1)}
        hdf5(f"out/snap_{n}.hdf5", arrays, {"Header": {"Time": time, "Redshift": -n, "Box": 2}})
    for source in ("out", "out/snap_*", [f"out/snap_{n}.hdf5" for n in (0, 10, 11, 2)]):
        (run,) = Dataset.open(source)
        assert (run.frames, run.times) == ([0, 2, 10, 11], T) and run.path.endswith("snap_*.hdf5")
    assert_array_equal(run.read_array("PartType1.Coordinates", 2), U[2, :4, :3])
    assert run.read_frames("Header.Redshift").tolist() == [0, -2, -10, -11]
    assert run.properties == {"attributes": {"Header": {"Box": 2}}}
    assert simlog.Scene.at(simlog.convert("out", "copy")).times == T


@pytest.mark.parametrize(
    ("times", "runs"),
    [
        ({"member_1": 5, "member_2": 5}, [[5], [5]]),
        ({"a_1": 0, "b_2": 1}, [[0], [1]]),
        ({"u_0.5": 0.5, "u_0.25": 0.25}, [[0.25, 0.5]]),
        ({"u_2020-12-31": 0, "u_2021-01-01": 24, "u_2021-01-02": 48}, [[0, 24, 48]]),
        ({"d1_0": 0, "d1_1": 1, "d2_0": 0, "d2_1": 2}, [[0, 1], [0, 2]]),
        ({"s0_r1": 0, "s0_r2": 0, "s1_r1": 1, "s1_r2": 1}, [[0, 1], [0, 1]]),
    ],
)
def test_only_the_steps_of_one_run_are_joined(hdf5, times, runs):
    for name, time in times.items():
        hdf5(f"out/{name}.h5", {"u": U[0], "t": float(time)})
    assert [run.times for run in Dataset.open("out")] == runs


def test_joined_files_keep_what_differs_between_them():
    for n in range(2):
        clock = ("time", [0.0, 1.0], {"units": f"days since 2020-01-0{1 + 2 * n}"})
        grid = {"y": ("y", np.arange(7)), "depth": (("y", "x"), U[n])}
        netcdf(f"{n}.nc", u=(("time", "y", "x"), U[2 * n : 2 * n + 2]), time=clock, **grid)
    assert len(Dataset.open("*.nc")) == 2
    (run,) = Dataset.open("*.nc", time_axis="files")
    assert run.times == [0, 1, 2, 3]
    assert_array_equal(run.read_frames("u"), U)
    assert_array_equal(run.read_frames("depth"), U[[0, 0, 1, 1]])
    for n in (20, 0, 100, 10):
        np.save(f"u{n}.npy", U[0] + n)
    (run,) = Dataset.open("*.npy", time_axis="files")
    assert_array_equal(run.read_frames("unnamed"), [U[0] + n for n in (0, 10, 20, 100)])


def test_the_functions_of_fenicsx_lie_on_their_mesh_at_their_times(hdf5):
    arrays = {"Mesh/m/geometry": U[0, :, :2], "Mesh/m/topology": [[0, 1, 2], [2, 3, 6]]}
    names = ["-0_5", "1_0000000000000001e-05", "2", "10"]
    arrays |= {f"Function/u/{name}": U[n, :, :1] for n, name in enumerate(names)}
    (run,) = Dataset.open(hdf5("a.h5", arrays | {"Function/p/2": U[0, :2, :1]}))
    assert run.times == [-0.5, 1e-5, 2, 10] and run.frames_with("Function.p") == [2]
    assert_array_equal(run.read_frames("Function.u"), U[:, :, :1])
    assert [run.describe(f"Function.{name}").kind for name in "up"] == ["mesh", "mesh"]


def test_arrays_named_by_their_iteration_are_frames(hdf5):
    steps = [0, 8, 16, 100]
    arrays = {f"timeseries/1/{step}": U[n, None] for n, step in enumerate(steps)}
    arrays |= {f"timeseries/t/{step}": time for step, time in zip(steps, T, strict=True)}
    with pytest.warns(UserWarning, match="Julia's objects"):
        (run,) = Dataset.open(hdf5("a.jld2", arrays | {"timeseries/1/serialized/location": 1}))
    assert (run.frames, run.times, run.fieldnames) == (steps, T, ["timeseries.1"])
    assert_array_equal(run.read_frames("timeseries.1"), U[:, None])
    arrays = {f"u_{step:04d}": U[n] for n, step in enumerate(steps)} | {"time": T}
    (run,) = Dataset.open(hdf5("b.h5", arrays))
    assert (run.frames, run.times, run.fieldnames) == (steps, T, ["u"])
    for names in (("u_0", "u_1"), ("sample_000", "sample_001")):
        with pytest.raises(InputError, match="Pass time_axis"):
            Dataset.open(dict.fromkeys(names, U))


@pytest.mark.parametrize(
    ("dim", "clocks", "units"),
    [
        ("time_step", {"time_whole": (T, {})}, None),
        ("t", {"time_counter": (T, {})}, None),
        ("time_counter", {"time_counter": ([0] * 4, {}), "time_centered": (T, HOURS)}, HOURS),
        ("record", {"when": (T, HOURS | {"standard_name": "time"})}, HOURS),
    ],
)
def test_a_solvers_clock_gives_the_times(dim, clocks, units):
    variables = {name: (dim, *one) for name, one in clocks.items()}
    (run,) = Dataset.open(xr.Dataset({"u": ((dim, "y", "x"), U), **variables}))
    assert (run.times, run.time_units) == (T, units and units["units"])


@pytest.mark.parametrize("year", ["2021", "0001"])
def test_wrf_has_dates_as_text_and_a_curvilinear_grid(year):
    dates = np.array([f"{year}-02-28_23:00:00", f"{year}-03-01_03:00:00"], "S")
    dims = ("Time", "south_north", "west_east")
    grid = {"XLONG": (dims, U[:2], {"units": "degree_east"})}
    grid["XLAT"] = (dims, U[2:], {"units": "degree_north"})
    field = (dims, U[:2], {"coordinates": "XLONG XLAT"})
    (run,) = Dataset.open(netcdf("a.nc", Times=("Time", dates), T2=field, **grid))
    said = {"units": run.time_units, "calendar": run.calendar}
    found = xr.coders.CFDatetimeCoder(use_cftime=True).decode(xr.Variable("t", run.times, said))
    assert [one.isoformat("_") for one in found.values] == dates.astype(str).tolist()
    assert run.annotations["T2"]["coordinates"] == {"x": "XLONG", "y": "XLAT"}


def test_each_quantity_of_h5md_has_its_own_steps(hdf5):
    at, energy = "particles/all/position", "observables/energy"
    arrays = {f"{at}/value": U[:2, :, :3], f"{at}/step": 50, f"{at}/time": 0.5}
    arrays |= {f"{energy}/value": U[:3, 0, 0], f"{energy}/step": [400, 425, 450]}
    arrays |= {f"{energy}/time": [2, 2.25, 2.5], "particles/all/mass": [1.0, 2.0]}
    attrs = {"h5md": {"version": [1, 1]}, f"{at}/step": {"offset": 400}}
    attrs |= {f"{at}/time": {"offset": 2.0, "unit": "ps"}, f"{at}/value": {"unit": "nm"}}
    (run,) = Dataset.open(hdf5("a.h5", arrays, attrs))
    assert (run.frames, run.times, run.time_units) == ([400, 425, 450], [2, 2.25, 2.5], "ps")
    found = run.describe("particles.all.position")
    assert (list(found.frames), found.kind, found.units) == ([400, 450], "points", "nm")
    assert_array_equal(run.read_frames("particles.all.position"), U[:2, :, :3])
    assert run.read_array("particles.all.mass", 425).tolist() == [1, 2]


@pytest.mark.parametrize("times", [np.c_[T], np.array([T]), [*T, 11]])
def test_times_may_be_a_column_a_row_or_one_ahead(times):
    (run,) = Dataset.open({"u": U, "t": times})
    assert (run.times, run.fieldnames) == (T, ["u"])
    assert_array_equal(run.read_frames("u"), U)


def test_a_last_axis_as_long_as_the_times_counts_frames():
    (run,) = Dataset.open({"u": np.moveaxis(U, 0, -1), "t": T})
    assert_array_equal(run.read_frames("u"), U)


def test_a_writer_that_was_stopped_leaves_each_array_its_own_frames():
    with h5netcdf.File("a.nc", "w") as file:
        file.dimensions = {"time": None, "x": 6}
        file.resize_dimension("time", 4)
        file.create_variable("time", ("time",), data=T)
        for name in "uv":
            file.create_variable(name, ("time", "x"), data=U[:, 0])
    with h5py.File("a.nc", "a") as file:
        file["u"].resize(3, axis=0), file["v"].resize(2, axis=0)
    with pytest.warns(UserWarning, match="'v' is only in the first 2 frames"):
        (run,) = Dataset.open("a.nc")
    assert run.times == T[:3] and run.frames_with("v") == [0, 1]
    assert_array_equal(run.read_frames("u"), U[:3, 0])


def hdf5(path, header=(), **arrays):
    with h5py.File(path, "w") as file:
        file.create_group("Header").attrs.update(header)
        file.update(arrays)
    return path


@pytest.mark.parametrize("folder", [".", "snapdir_{:03}"])
def test_the_parts_of_a_gadget_snapshot_are_one_frame(tmp_path, folder):
    for step in range(3):
        (place := tmp_path / folder.format(step)).mkdir(exist_ok=True)
        for part, rows in enumerate(np.split(U[step], [3, 3])):
            header = {"Time": T[step], "NumFilesPerSnapshot": 3, "NumPart_ThisFile": [len(rows)]}
            arrays = {"PartType1/Coordinates": rows} if len(rows) else {}
            path = hdf5(place / f"snap_{step:03}.{part}.hdf5", header, **arrays)
    for (run,) in (Dataset.open(tmp_path), Dataset.open(Dataset.open(tmp_path)[0].path)):
        assert run.times == T[:3]
        for rows in (np.s_[:], np.s_[1::3], np.s_[4:], [0, 2, 6]):
            assert_array_equal(
                run.read_frames("PartType1.Coordinates", region=(rows,)), U[:3, rows]
            )
    with pytest.raises(InputError, match="in 3 files, not in the 1 given"):
        Dataset.open(path)


def test_the_times_of_particles_do_not_cut_a_snapshot(tmp_path):
    (run,) = Dataset.open(hdf5(tmp_path / "a.h5", {"Time": 9.0}, u=U, time=[3.0, 1, 7, 2]))
    assert run.times == [9]
    assert_array_equal(run.read_array("u", 0), U)


def test_an_axis_that_x_accounts_for_is_not_cut(tmp_path):
    axes = {dim: np.arange(size) for dim, size in zip("xyz", U.shape, strict=True)}
    with pytest.raises(InputError, match="time_axis"):
        Dataset.open(hdf5(tmp_path / "a.h5", u=U, t=T, **axes))


def test_a_field_that_is_a_frame_behind_keeps_its_frames(tmp_path):
    with pytest.warns(UserWarning, match="only in the first 4 frames"):
        (run,) = Dataset.open(hdf5(tmp_path / "a.h5", u=U, p=np.ones((5, 7, 6)), t=[*T, 11]))
    assert_array_equal([run.read_array("u", frame) for frame in range(4)], U)


@pytest.mark.parametrize("units", ["degrees_Celsius", "Kelvin", "°C", "deg F"])
def test_a_temperature_named_t_is_no_clock(units):
    profile = {"t": ("pressure", T, {"units": units}), "s": ("pressure", T)}
    assert Dataset.open(xr.Dataset(profile, {"time": 4.0}))[0].times == [4]


@pytest.mark.parametrize("name", ["time_{}/u", "t{}/u", "t={}/u", "u/{}"])
def test_times_in_names_keep_their_sign(hdf5, name):
    times = [-1.5, -0.5, 0.0, 0.5]
    (run,) = Dataset.open(hdf5("a.h5", {name.format(t): u for t, u in zip(times, U, strict=True)}))
    assert run.times == times
    assert_array_equal(run.read_frames("u"), U)


@pytest.mark.parametrize("name", ["step-{}/u", "u-000{}"])
def test_a_dash_in_all_names_is_no_sign(hdf5, name):
    (run,) = Dataset.open(hdf5("a.h5", {name.format(n): u for n, u in enumerate(U, 1)}))
    assert run.frames == [1, 2, 3, 4]
    assert_array_equal(run.read_frames("u"), U)


def test_the_clock_beside_the_fields_gives_the_times(hdf5):
    (run,) = Dataset.open(hdf5("a.h5", {"diag/t": np.arange(4.0), "flow/t": T, "flow/u": U}))
    assert (run.times, run.read_frames("diag.t").tolist()) == (T, [0, 1, 2, 3])


@pytest.mark.parametrize("main", ["flow/t", "t"])
def test_a_group_with_its_own_clock_has_its_leaves_at_its_own_times(hdf5, main):
    arrays = {main: T, "flow/u": U, "diag/t": np.arange(4.0), "diag/sums/e": U[:, 0, 0]}
    arrays |= {"same/t": np.add(T, 1e-7), "same/e": U[:, 1, 1], "x": np.arange(6.0)}
    (run,) = Dataset.open(hdf5("a.h5", arrays))
    assert run.times == [0, 0.25, 0.5, 1, 2, 3, 10]
    for name, times in {"flow.u": T, "same.e": T, "diag.sums.e": [0, 1, 2, 3]}.items():
        assert [run.times[frame] for frame in run.frames_with(name)] == times
        assert_array_equal(run.read_frames(name), arrays[name.replace(".", "/")])
    assert run.read_array("x", 3).tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("count", [2, 6])
def test_groups_may_each_have_a_dimension_named_time(count):
    flow = xr.Dataset({"u": (("time", "y", "x"), U)}, {"time": ("time", T, {"units": "s"})})
    minutes = ("time", np.arange(1.0, count + 1), {"units": "min"})
    diag = xr.Dataset({"e": ("time", np.ones(count))}, {"time": minutes})
    (run,) = Dataset.open({"flow": flow, "diag": diag})
    found = [[run.times[n] for n in run.frames_with(name)] for name in ("flow.u", "diag.e")]
    assert run.time_units == "s" and found == [T, [60 * (n + 1) for n in range(count)]]


def test_each_axis_of_dates_is_a_series():
    variables = {
        "u": (("time", "y", "x"), U),
        "rain": (("time1", "y", "x"), U[:2]),
        "time": ("time", [0.0, 12, 24, 36], HOURS),
        "time1": ("time1", [0.0, 0.25], {"units": "days since 2020-01-02"}),
    }
    (run,) = Dataset.open(netcdf("a.nc", **variables))
    assert run.times == [0, 12, 24, 30, 36]
    assert (run.frames_with("u"), run.frames_with("rain")) == ([0, 1, 2, 4], [2, 3])
    assert_array_equal(run.read_frames("rain"), U[:2])
    assert_array_equal(run.read_frames("u"), U)
