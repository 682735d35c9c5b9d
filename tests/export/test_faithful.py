"""What a scene says of its leaves survives each route between formats, or the loss is named."""

import glob
import json
import os
import pathlib

import h5py
import numpy as np
import pytest
import xarray as xr
import yaml
from numpy.testing import assert_allclose, assert_array_equal

import simlog
from simlog import Dataset
from simlog.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*Zarr (V|format )3")

GRID = {"bounds": {"x": [0, 2], "y": [0, 1]}}
PROPERTIES = {"nu": 0.01, "solver": {"é": [1, "a"]}, "seed": None, "fast": True, "box": [[0, 1]]}
_random = np.random.default_rng(0)


def random(*shape):
    return _random.random(shape, np.float32)


def through_zarr(scene):
    return simlog.convert(scene, "a.zarr")


def through_xarray(scene):
    return xr.open_dataset(scene.path, engine="simlog")


def through_netcdf(scene):
    through_xarray(scene).to_netcdf("a.nc", engine="h5netcdf")
    return "a.nc"


def loaded(path):
    from the_well.data import WellDataset

    return WellDataset(path, well_split_name="train")


def boundaries(path):
    sides = loaded(path)[0]["boundary_conditions"].tolist()
    return [[["wall", "open", "periodic"][int(side)] for side in axis] for axis in sides]


@pytest.mark.parametrize("route", [through_zarr, through_xarray, through_netcdf])
def test_annotations_times_and_properties_come_back(record, route):
    mesh = {"points": "points", "cells": "cells", "cell_type": "triangle"}
    sides = {"x": "periodic", "y": [0, "outflow"]}
    said = {
        "v": {"dims": ["y", "x", "vector"], "components": ["y", "x"], "boundary": sides, **GRID},
        "w": {"dims": ["vector", "y", "x"], "pseudo": True, "units": "1/s", **GRID},
        "n": {"dims": ["y", "x"], "centering": "node", "bounds": [[0, 1], [0, 2]]},
        "c": {"dims": ["y", "x", "species"], "components": ["prey", "hunter"], **GRID},
        "heat": {"mesh": mesh, "centering": "node"},
    }
    shapes = {"v": (4, 6, 2), "w": (2, 4, 6), "n": (4, 6), "c": (4, 6, 2), "heat": (3,)}
    states = {n: {k: random(*shapes.get(k, (5, 7, 2))) for k in [*said, "bare"]} for n in (0, 3)}
    static = {"points": random(3, 2), "cells": np.array([[0, 1, 2]])}
    scene = record(states, dt=0.1, static=static, annotations=said, properties=PROPERTIES)
    back = simlog.Scene.at(simlog.convert(route(scene), "back"))
    assert (back.frames, back.times, back.properties) == ([0, 3], scene.times, PROPERTIES)
    assert {name: back.annotations.get(name) for name in states[3]} == said | {"bare": None}
    assert set(back.fieldnames) == set(scene.fieldnames)
    for name, array in states[3].items():
        assert_array_equal(back.read_array(name, 3), array, strict=True)


@pytest.mark.parametrize("chunks", [None, {}])
def test_attributes_are_those_that_netcdf_can_hold(record, chunks):
    said = {"u": {"dims": "xy", "bounds": [[0, 2], [0, 1]], "boundary": {"x": "periodic"}}}
    properties = PROPERTIES | {"huge": 2**70, "one": [3], "cells": [4, 4], "name": "[1]"}
    scene = record([{"u": random(4, 4)}], properties=properties, annotations=said)
    dataset = xr.open_dataset(scene.path, engine="simlog", chunks=chunks)
    assert (dataset.seed, dataset.fast, dataset.box) == ("null", 1, "[[0, 1]]")
    assert (dataset.nu, dataset.cells) == (0.01, [4, 4])
    assert json.loads(dataset.u.domain_bounds) == [[0, 2], [0, 1]]
    dataset.to_zarr("a.zarr", consolidated=False)
    xr.concat([dataset] * 2, "run").to_netcdf("both.nc", engine="h5netcdf")
    dataset.to_netcdf("classic.nc", engine="scipy")
    with xr.open_dataset("classic.nc", engine="scipy") as classic:
        assert Dataset.open(classic)[0].properties == properties
        assert Dataset.open(classic)[0].properties["fast"] is True


def test_xarray_shows_nodes_and_components_where_they_are(record):
    said = {
        "cells": {"dims": ["x"], "bounds": [0, 1]},
        "nodes": {"dims": ["x"], "bounds": [0, 1], "centering": "node"},
        "a": {"dims": ["x", "vector"], "components": ["y", "x"]},
        "b": {"dims": ["x", "vector"]},
    }
    state = {"cells": random(5), "nodes": random(5), "a": random(5, 2), "b": random(5, 2)}
    scene = record([state], annotations=said)
    for dataset in (through_xarray(scene), xr.open_zarr(through_zarr(scene))):
        assert_allclose(dataset.cells.x, [0.1, 0.3, 0.5, 0.7, 0.9])
        assert_allclose(dataset.nodes.x_nodes, [0, 0.25, 0.5, 0.75, 1])
        assert_array_equal(dataset.a.sel(vector="x")[0], state["a"][:, 1])
        assert "vector" not in dataset.b.coords


@pytest.mark.parametrize("route", [None, through_zarr, through_netcdf])
@pytest.mark.parametrize("labels", [{}, {"dim_item_names": [None, None, ("y", "x")]}])
def test_a_staggered_grid_reaches_the_well_alike_by_any_route(route, labels):
    os.mkdir("sim_000000")
    faces = np.stack(np.meshgrid(np.arange(9.0), 10 * np.arange(7.0), indexing="ij"), -1)
    for frame in (0, 1):
        np.savez(
            f"sim_000000/v_{frame:06d}.npz",
            data=faces.astype("f4"),
            dim_names=["y", "x", "vector"],
            dim_types=["spatial", "spatial", "channel"],
            field_type="StaggeredGrid",
            lower=[0, 0],
            upper=[8, 6],
            extrapolation={"type": "periodic"},
            **{key: np.array(one, object) for key, one in labels.items()},
        )
    scene = simlog.Scene.at("sim_000000")
    source = simlog.convert(route(scene), "between") if route else scene
    with pytest.warns(UserWarning, match="averaged to the cells: 'v'"):
        sample = loaded(simlog.convert(source, "well", format="well"))[0]
    assert_array_equal(sample["input_fields"][0], sample["space_grid"].numpy() * [10, 1])
    assert boundaries("well") == [["periodic"] * 2] * 2


@pytest.mark.parametrize("order", ["pv", "vp"])
def test_the_velocity_decides_the_wells_boundaries_and_each_field_keeps_its_own(record, order):
    said = {
        "p": {"dims": "xy", "boundary": {"x-": "neumann", "x+": 0, "y": "neumann"}, **GRID},
        "v": {"dims": "x y vector", "boundary": [[1, "outflow"], "no-slip"], **GRID},
    }
    state = {name: random(8, 6, *[2] * (name == "v")) for name in order}
    with pytest.warns(UserWarning, match="it gets that of 'v', and that of 'p' is kept only"):
        simlog.convert(record([state] * 2, annotations=said), "well", format="well")
    assert boundaries("well") == [["wall", "open"], ["wall", "wall"]]
    back = Dataset.open("well")[0].annotations
    assert back["p"]["boundary"] == said["p"]["boundary"]
    assert back["v"]["boundary"] == {"x": [1, "outflow"], "y": "no-slip"}


def test_the_well_holds_nodes_channels_profiles_and_orders_and_gives_them_back(record):
    nodes = {"centering": "node", "boundary": "periodic", **GRID}
    said = {
        "v": {"dims": "vector y x", "components": "yx", **nodes},
        "w": {"dims": "yx", "pseudo": True, **nodes},
        "c": {"dims": "y x channel", "components": ["prey", "hunter"], **nodes},
        "depth": {"dims": "y"},
    }
    state = {"v": random(2, 5, 9), "w": random(5, 9), "c": random(5, 9, 2), "depth": random(5)}
    scene = record([state] * 2, dt=0.5, annotations=said, properties=PROPERTIES)
    with pytest.warns(UserWarning, match="no pseudo-quantities.*'w'"):
        simlog.convert(scene, "well", format="well")
    with pytest.warns(UserWarning, match="no pseudo-quantities.*'w'"):
        simlog.convert("well", "again", format="well")
    scalars = [state["w"], *np.moveaxis(state["c"], -1, 0), state["depth"][:, None].repeat(9, 1)]
    for path in ("well", "again"):
        dataset = loaded(path)
        assert dataset.metadata.field_names[0] == ["w", "c_prey", "c_hunter", "depth"]
        assert_array_equal(dataset[0]["input_fields"][0], np.stack([*scalars, *state["v"][::-1]]).T)
        assert dataset[0]["space_grid"][[0, -1], [0, -1]].tolist() == [[0, 0], [2, 1]]
        assert dataset.metadata.constant_scalar_names == ["nu", "fast"]
        (back,) = Dataset.open(path)
        assert back.annotations["w"] == {"dims": ["x", "y"], "pseudo": True, **nodes}
        assert back.times == [0, 0.5] and back.properties.items() >= PROPERTIES.items()


def test_a_vector_that_the_well_cannot_hold_as_one_is_named(record):
    said = {"b": {"dims": "x y vector", "components": "zyx"}}
    state = {"b": random(8, 6, 3)}
    with pytest.warns(UserWarning, match="become scalar fields: 'b'"):
        path = simlog.convert(record([state] * 2, annotations=said), "well", format="well")
    assert_array_equal(Dataset.open(path)[0].read_array("b_x", 0), state["b"][..., 2])


def test_the_well_gets_float32_on_request_and_float64_aloud(record):
    scene = record([{"u": np.full((8, 6), 0.1), "n": 3}] * 2, dt=0.1)
    with pytest.warns(UserWarning, match="written as float64: 'u', 'n'"):
        simlog.convert(scene, "wide", format="well")
    simlog.convert(scene, "narrow", format="well", dtype="float32")
    with h5py.File(*glob.glob("narrow/data/train/*")) as file:
        names = ("t0_fields/u", "scalars/n", "dimensions/time", "dimensions/x")
        assert {file[name].dtype for name in names} == {np.dtype("f4")}
    for value in (1e39, np.int32(2**24 + 1)):
        with pytest.raises(InputError, match="float32 cannot hold"):
            scene = record([{"u": np.full((8, 6), value)}] * 2)
            simlog.convert(scene, "lossy", format="well", dtype=np.float32)


def test_the_well_takes_datasets_as_its_split(record):
    scenes = [record([{"u": np.full((8, 6), n, "f4")}] * 2) for n in range(4)]
    split = {"train": simlog.Dataset(scenes[1:3]), "valid": [], "test": [scenes[0].path]}
    with pytest.warns(UserWarning, match="in no split: .*sim_000003"):
        simlog.convert("runs", "well", format="well", split=split)
    found = [os.path.relpath(path, "well/data") for path in sorted(glob.glob("well/data/*/*"))]
    assert found == ["test/sim_000000.hdf5", "train/sim_000001.hdf5", "train/sim_000002.hdf5"]
    assert yaml.safe_load(pathlib.Path("well/stats.yaml").read_text())["mean"] == {"u": 1.5}
    for split, message in [
        ({"train": scenes, "test": scenes[:1]}, "in both splits"),
        ({"train": scenes, "val": []}, "not under .*'val'"),
        ({"train": [], "test": scenes}, "'train' has no scenes"),
        ({"train": [simlog.Scene.create("other")]}, "not in the source"),
    ]:
        with pytest.raises(InputError, match=message):
            simlog.convert("runs", "more", format="well", split=split)


def test_pdebench_goes_straight_to_the_well():
    u = random(3, 4, 8, 6)
    with h5py.File("a.hdf5", "w") as file:
        file.update({"density": u, "t-coordinate": np.arange(5.0)})
        file.update({"x-coordinate": np.arange(8.0), "y-coordinate": np.arange(6.0) ** 2})
    sample = loaded(simlog.convert("a.hdf5", "well", format="well"))[3]
    assert_array_equal(sample["input_fields"][0, ..., 0], u[1, 0])
    assert sample["space_grid"][-1, -1].tolist() == [7, 25] and "constant_fields" not in sample


def test_the_zarr_of_several_scenes_comes_back_as_several(record):
    for count in (2, 3):
        record([{"u": random(4)}] * count, properties={"count": count})
    scenes = simlog.Scene.list(simlog.convert(simlog.convert("runs", "a.zarr"), "back"))
    assert [(len(one.frames), one.properties) for one in scenes] == [
        (n, {"count": n}) for n in (2, 3)
    ]


def test_padding_comes_off_again(record):
    arrays = [random(6), random(7)]
    (back,) = Dataset.open(through_zarr(record([{"u": one} for one in arrays])))
    assert back.fieldnames == ["u"]
    for frame, array in enumerate(arrays):
        assert_array_equal(back.read_array("u", frame), array, strict=True)


def test_zarrs_attributes_are_strict_json(record):
    properties = {"limit": np.inf, "fit": {"error": [np.nan]}, "word": "NaN"}
    scene = record([{"u": random(4)}], properties=properties)
    scene.annotate("u", boundary={"x": np.inf})
    path = through_zarr(scene)
    for file in pathlib.Path(path).rglob("zarr.json"):
        json.loads(file.read_text(), parse_constant=pytest.fail)
    (back,) = Dataset.open(path)
    assert repr(back.properties) == repr(scene.properties)
    assert back.annotations == scene.annotations


def test_units_that_only_look_like_those_of_dates_leave_the_values_alone(record):
    said = {"age": {"units": "days since start"}, "due": {"units": "days since 2000-01-01"}}
    path = through_zarr(record([{"age": np.arange(4.0), "due": 1.0}], annotations=said))
    dataset = xr.open_zarr(path)
    assert_array_equal(dataset.age[0], np.arange(4.0), strict=True)
    assert dataset.due == np.datetime64("2000-01-02")
    assert Dataset.open(path)[0].annotations == said


def test_the_engine_takes_xarrays_decoding_arguments(record):
    said = {"due": {"units": "days since 2000-01-01"}, "age": {"units": "hours"}}
    scene = record([{"due": 1.0, "age": 2.0}], annotations=said)
    keys = ("decode_cf", "decode_times", "mask_and_scale", "decode_coords", "concat_characters")
    for key in (*keys, "decode_timedelta", "use_cftime"):
        opened = xr.open_dataset(scene.path, engine="simlog", **{key: False})
        xr.testing.assert_identical(opened, through_xarray(scene))
    assert xr.open_datatree("runs", engine="simlog", decode_times=False)["sim_000000"].due == 1
    decoded = xr.open_dataset(scene.path, engine="simlog", decode_times=True, decode_timedelta=True)
    assert decoded.due == np.datetime64("2000-01-02") and decoded.age == np.timedelta64(2, "h")


@pytest.mark.parametrize("options", [{"chunks": {}}, {}])
def test_dask_tells_a_rewritten_scene_from_the_old_one(record, options):
    def name():
        return xr.open_dataset(scene.path, engine="simlog", **options).chunk({}).u.data.name

    scene = record([{"u": np.ones(4)}] * 2)
    before = name()
    assert name() == before
    with scene:
        scene.write({"u": np.zeros(4)}, frame=0)
        assert name() != before


@pytest.mark.parametrize("route", [through_zarr, through_xarray, through_netcdf])
def test_a_blow_up_does_not_come_back_as_missing_cells(record, route):
    counts = np.array([3, -(2**63) + 2, 5, 6, 7])
    state = {"blown": np.full(5, np.nan), "counts": counts}
    scene = record([state], annotations={"counts": {"fill_value": int(counts[1])}})
    (back,) = Dataset.open(route(scene))
    assert back.annotations == {"counts": {"fill_value": "nan"}}
    assert_array_equal(back.read_array("counts", 0), [3, np.nan, 5, 6, 7])


@pytest.mark.parametrize("route", [through_zarr, through_xarray, through_netcdf])
@pytest.mark.parametrize(
    "clock",
    [
        {"time_units": "s"},
        {"time_units": "days since 2000-02-29", "calendar": "360_day"},
        {"time_units": "months since 2000-01-01"},
    ],
)
def test_time_units_come_back(record, route, clock):
    scene = record([{"u": random(5)}] * 3, dt=1.5, **clock)
    (back,) = Dataset.open(route(scene))
    assert (back.times, back.calendar) == (scene.times, scene.calendar)
    assert (back.time_units, back.properties) == (scene.time_units, {})


def test_a_part_of_an_export_keeps_only_what_still_holds(record):
    said = {"u": {"dims": "zx", "coordinates": {"z": "height"}, "valid": "sea"}}
    static = {"height": np.arange(5.0) ** 2, "sea": np.ones((5, 6), bool)}
    state = {"u": random(5, 6), "bare": random(7, 8)}
    dataset = through_xarray(record([state], static=static, annotations=said))
    (level,) = Dataset.open(dataset[["u"]].isel(z=0))
    assert level.describe("u").dims == ("x",) and "valid" not in level.annotations["u"]
    (turned,) = Dataset.open(dataset.bare.transpose("frame", "x_bare", "y"))
    assert turned.describe("bare").dims == ("x_bare", "y")


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
@pytest.mark.parametrize(
    "state",
    [
        lambda n: {"pos": random(30, 3), "particle_count": 30 - 5 * n},
        lambda n: {"pos": random(30 + n, 3), "particle_count": 7},
        lambda n: {"ice": random(5, 6), "ice_present": n > 1},
        lambda n: {"u": random(5, 6), "solver": {"time": 100.0 + n, "frame": 10 * n}},
        lambda n: {"u": random(5, 6), "time": 100.0 + n, "frame": 10 * n},
    ],
)
def test_a_leaf_is_not_taken_for_what_an_export_adds(record, assert_comes_back, state, suffix):
    scene = record([state(n) for n in range(4)], dt=0.5)
    assert_comes_back(scene, simlog.convert(scene, f"a.{suffix}"))


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
@pytest.mark.parametrize("said", [GRID, {"coordinates": {"x": "xe", "y": "ye"}}])
def test_diff_finds_a_run_and_its_export_equal(record, said, suffix):
    static = {"xe": np.geomspace(1, 100, 9), "ye": np.linspace(0, 50, 7)}
    annotations = {"u": {"dims": "yx", **said}}
    scene = record([{"u": random(6, 8)}] * 2, dt=1, static=static, annotations=annotations)
    assert "No difference" in str(simlog.diff(scene, simlog.convert(scene, f"a.{suffix}")))
