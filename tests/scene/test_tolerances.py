"""What a tolerance leaves alone: the range, missing cells, and the leaves that place others."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simlog
from benchmarks.thread_ranks import on_threads
from simlog import Relative, Scene, Shard

Y, X = np.mgrid[-1:1:64j, -1:1:96j]
SEA = X + Y > -0.7
BLOB = 1e-6 + np.exp(-20 * (X**2 + Y**2))
_rng = np.random.default_rng(0)
POINTS, TRIANGLES = 0.01 * _rng.random((900, 2)), np.arange(900).reshape(300, 3)
HEAT = _rng.normal(300, 10, 900)


@pytest.fixture(params=["core", "no core"])
def either_core(request, without_core):
    with contextlib.nullcontext() if request.param == "core" else without_core():
        yield


def assert_lossy_within(got, written, bound):
    assert 0 < np.abs(got.astype(float) - written).max() <= bound
    assert written.min() <= got.min() and got.max() <= written.max()


@settings(max_examples=40)
@given(
    seed=st.integers(0, 1000),
    dtype=st.sampled_from(["f4", "f8"]),
    offset=st.sampled_from([0, 1e-42, 1e-30, 1e-6, -1.0004, 273.15]),
    tolerance=st.sampled_from([1e-3, 0.3, 40.0, Relative(1e-2)]),
    keyframes=st.sampled_from([1, 3]),
)
def test_no_value_leaves_the_range(record, either_core, seed, dtype, offset, tolerance, keyframes):
    rng = np.random.default_rng(seed)
    waves = [np.sin(rng.uniform(1, 9) * X * Y + n / 9) for n in range(5)]
    fields = np.array([offset + one.clip(0, rng.uniform(0.3, 2)) for one in waves], dtype)
    fields[rng.random(fields.shape) < rng.choice([0, 0.01])] = rng.choice([np.nan, np.inf])
    scene = record([{"u": one} for one in fields], tolerance=tolerance, keyframes=keyframes)
    for got, written in zip(scene.read_frames("u"), fields, strict=True):
        is_finite = np.isfinite(written)
        np.testing.assert_array_equal(got[~is_finite], written[~is_finite])
        got, written = got[is_finite].astype(float), written[is_finite].astype(float)
        bound = tolerance.fraction * np.ptp(written) if tolerance == Relative(1e-2) else tolerance
        assert np.abs(got - written).max() <= bound
        assert written.min() <= got.min() and got.max() <= written.max()


@pytest.mark.parametrize("sign", [1, -1])
def test_subnormal_values_keep_their_sign(record, either_core, sign):
    tiny = (sign * 1e-40 * (1 + BLOB)).astype("f4")
    got = record([{"u": tiny}], tolerance=1e-3).read_array("u", 0)
    assert tiny.min() <= got.min() and got.max() <= tiny.max()


def test_both_readers_keep_each_component_in_its_own_range(record, without_core):
    state = np.stack([BLOB, np.sin(9 * X), -BLOB], axis=-1)
    scene = record([{"q": state}], tolerance=1e-3)
    got = scene.read_array("q", 0)
    for component in range(3):
        assert_lossy_within(got[..., component], state[..., component], 1e-3)
    with without_core():
        assert np.array_equal(Scene.at(scene.path).read_array("q", 0), got)


@pytest.mark.parametrize("land", [1e20, -999.0, 0.0, np.nan])
@pytest.mark.parametrize("tolerance", [1e-3, Relative(1e-3)])
def test_masked_cells_count_in_no_range(record, either_core, land, tolerance):
    frames = [np.ma.array(np.where(SEA, BLOB * n, land), mask=~SEA) for n in (1, 1, 1, 0.5)]
    scene = record([{"u": one} for one in frames], tolerance=tolerance, keyframes=4)
    for n, written in enumerate(frames):
        got = scene.read({"u": written}, n)["u"]
        assert np.array_equal(got.mask, ~SEA)
        bound = 1e-3 * (np.ptp(written.data[SEA]) if tolerance == Relative(1e-3) else 1)
        assert_lossy_within(got.data[SEA], written.data[SEA], bound)
        np.testing.assert_allclose(got.data[~SEA], land, rtol=0, atol=bound)


@pytest.mark.parametrize("where", ["static", "the same write", "an earlier write", "nowhere"])
@pytest.mark.parametrize("background", [False, True])
def test_cells_that_are_not_valid_count_in_no_range(where, background):
    layers = np.where(SEA, [15 + BLOB, 10 + BLOB], 1e20)
    with Scene.create("runs", tolerance=Relative(1e-3), background=background) as scene:
        scene.annotate("T", dims="zyx", valid="sea")
        if where == "static":
            scene.write_static({"sea": SEA})
        for frame in range(5):
            if where == "an earlier write":
                scene.write({"sea": SEA})
            beside = {"sea": SEA} if where == "the same write" else {}
            scene.write({"T": layers, **beside}, frame=frame)
    for got in scene.read_frames("T"):
        if where == "nowhere":
            assert np.array_equal(got, layers)
        else:
            assert_lossy_within(got[:, SEA], layers[:, SEA], 6e-3)


@pytest.mark.parametrize("fill", [-999.0, 1e20, 0.0])
def test_a_conversion_keeps_fill_values_and_counts_them_in_no_range(fill):
    with Scene.create("runs") as scene:
        scene.write_frames({"u": np.stack([np.where(SEA, BLOB, fill)] * 4)})
        scene.annotate("u", fill_value=fill)
    for got in Scene.at(simlog.convert(scene, "copy", tolerance=Relative(1e-3))).read_frames("u"):
        assert np.array_equal(got == fill, ~SEA)
        error = np.abs(got - BLOB)[SEA].max()
        assert error == 0 if fill == 0 else 0 < error <= 1e-3


@pytest.mark.parametrize("mask", ["static shards", "joined shards", "whole"])
def test_ranks_keep_the_range_of_their_valid_cells(mask):
    field = np.where(SEA, BLOB, -999.0)

    def job(comm):
        rows = np.s_[:40] if comm.rank == 0 else np.s_[40:]
        with Scene.open("run", comm=comm, tolerance=Relative(1e-3), keyframes=4) as scene:
            scene.annotate("u", valid="sea")
            beside = {"sea": SEA if mask == "whole" else Shard(SEA[rows])}
            if mask == "static shards":
                scene.write_static({"sea": Shard(SEA[rows], (rows.start or 0, 0), SEA.shape)})
                beside = {}
            for _ in range(3):
                scene.write({"u": Shard(field[rows]), "plain": Shard(BLOB[rows]), **beside})

    on_threads(2, job)
    for frame in range(3):
        got = Scene.at("run").read(frame=frame)
        assert_lossy_within(got["u"][SEA], BLOB[SEA], 1e-3)
        assert_lossy_within(got["plain"], BLOB, 1e-3)


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(
    "said", [{"mesh": simlog.Mesh("grid.p", "grid.t", "triangle")}, {"coordinates": {"x": "depth"}}]
)
def test_positions_are_exact_from_their_annotation_on(said, background):
    state = {"T": HEAT, "depth": np.sort(POINTS[:, 0]), "grid": {"p": POINTS, "t": TRIANGLES}}
    name, written = ("grid.p", POINTS) if "mesh" in said else ("depth", state["depth"])
    with Scene.create("runs", tolerance=0.01, background=background) as scene:
        for frame in range(12):
            if frame == 6:
                scene.rewind(-1)
                scene.annotate("T", **said)
            scene.write(state)
    assert (scene.read_frames(name) == written).all()
    assert_lossy_within(scene.read_array("T", -1), HEAT, 0.01)
    exact = Scene.at(simlog.convert(scene, "exact"))
    assert (
        Scene.at(simlog.convert(exact, "copy", tolerance=0.1)).read_frames(name) == written
    ).all()


def test_points_and_degrees_are_exact_before_they_are_annotated(record):
    scene = record([{"points": POINTS, "cells": TRIANGLES, "lon": X, "u": Y}], tolerance=0.01)
    got = scene.read()
    assert np.array_equal(got["points"], POINTS) and np.array_equal(got["lon"], X)
    assert_lossy_within(got["u"], Y, 0.01)


@pytest.mark.parametrize(("name", "is_exact"), [("grid", True), ("grid.p", False)])
def test_only_a_tolerance_that_names_the_points_themselves_applies(name, is_exact):
    with Scene.create("runs", tolerance={name: 1e-4}) as scene:
        scene.annotate("T", mesh=simlog.Mesh("grid.p", "grid.t", "triangle"))
        scene.write({"T": HEAT, "grid": {"p": POINTS, "t": TRIANGLES}})
    assert np.array_equal(scene.read_array("grid.p", 0), POINTS) == is_exact


@pytest.mark.heavy
def test_other_libraries_meshes_and_coordinates_are_exact(record):
    import meshio
    import skfem
    import xarray as xr

    state = {
        "a": meshio.Mesh(POINTS, [("triangle", TRIANGLES)], {"T": HEAT}),
        "b": skfem.MeshTri().refined(4).scaled(np.pi),
        "c": xr.DataArray(HEAT, coords={"s": np.sort(POINTS[:, 0]), "h": ("s", HEAT)}, dims="s"),
    }
    got = record([state] * 4, tolerance=0.01).read(state, frame=-1)
    assert np.array_equal(got["a"].points, POINTS) and np.array_equal(got["b"].p, state["b"].p)
    assert got["c"].coords.equals(state["c"].coords)
    assert_lossy_within(got["a"].point_data["T"], HEAT, 0.01)
    assert_lossy_within(got["c"].to_numpy(), HEAT, 0.01)


COPIES = {
    "absolute": (0.01, [{"tolerance": 0.007}], 0.017),
    "twice": (0.01, [{"tolerance": 0.007}, {"tolerance": 0.013}], 0.03),
    "through an exact copy": (0.01, [{"compression": "small"}, {"tolerance": 0.007}], 0.017),
    "through npz": (0.01, [{"format": "npz"}, {"format": "log", "tolerance": 0.007}], 0.017),
    "by leaf": (0.01, [{"tolerance": {"u": 0.007}}], 0.017),
    "relative": (Relative(0.005), [{"tolerance": Relative(0.003)}], 0.016),
    "relative, then absolute": (Relative(0.005), [{"tolerance": 0.007}], 0.017),
    "absolute, then relative": (0.01, [{"tolerance": Relative(0.003)}], 0.016),
}


@pytest.mark.parametrize(("first", "conversions", "total"), COPIES.values(), ids=COPIES)
def test_a_copy_states_the_bound_that_holds_for_the_first_values(record, first, conversions, total):
    state = {"u": np.sin(30 * X * Y), "v": 3 * X}
    scene = record([state] * 2, tolerance=first)
    for number, options in enumerate(conversions):
        scene = Scene.at(simlog.convert(scene, f"copy{number}", **options))
    assert simlog.info(scene).tolerance == scene.tolerance
    for name, written in state.items():
        stated = scene.tolerance[name] if isinstance(scene.tolerance, dict) else scene.tolerance
        bound = stated.fraction * np.ptp(written) if isinstance(stated, Relative) else stated
        assert_lossy_within(scene.read_array(name, 1), written, bound)
        assert name != "u" or bound == pytest.approx(total, rel=0.02)


def test_a_copy_counts_a_tolerance_that_the_scene_had_earlier(record):
    scene = record([{"u": X}], tolerance=0.1)
    with Scene.at(scene.path, tolerance=None) as resumed:
        resumed.write({"u": X})
    assert Scene.at(simlog.convert(resumed, "copy", tolerance=0.01)).tolerance == 0.11


def test_the_fill_value_of_an_undecoded_data_array_counts_in_no_range(tmp_path):
    import xarray as xr

    heat = np.where(SEA, 280 + BLOB, 1e20)
    with Scene.create(tmp_path, tolerance=Relative(1e-3)) as scene:
        scene.write({"heat": xr.DataArray(heat, dims=("y", "x"), attrs={"_FillValue": 1e20})})
    assert np.abs(scene.read_array("heat.values", 0) - heat).max() <= 1e-3
    assert scene.ranges("heat").max[0] < 282


@pytest.mark.parametrize(
    ("said", "loss"),
    [
        ({"valid": "sea"}, "counted its missing cells"),
        ({"fill_value": 1e20}, "stored its fill values"),
        ({"dims": "yx", "coordinates": {"x": "east", "y": "north"}}, "positions in 'east'"),
    ],
)
def test_an_annotation_that_comes_too_late_for_the_tolerance_stops_the_job(tmp_path, said, loss):
    with Scene.create(tmp_path, tolerance=Relative(1e-3)) as scene:
        heat = np.where(SEA, 280 + BLOB, 1e20)
        scene.write({"heat": heat, "sea": SEA, "east": BLOB, "north": 2 * BLOB})
        with pytest.raises(simlog.errors.InputError, match=f"too late to annotate 'heat'.*{loss}"):
            scene.annotate("heat", **said)
        assert "heat" not in scene.annotations
    with pytest.warns(UserWarning, match=loss):
        Scene.at(scene.path).annotate("heat", **said)


@pytest.mark.parametrize("land", [np.nan, 280.5])
def test_a_late_annotation_that_would_have_changed_nothing_is_taken(tmp_path, land):
    with Scene.create(tmp_path, tolerance=Relative(1e-3)) as scene:
        scene.write({"heat": np.where(SEA, 280 + BLOB, land), "sea": SEA})
        scene.annotate("heat", valid="sea", fill_value=-999)
    assert scene.annotations["heat"]["valid"] == "sea"
