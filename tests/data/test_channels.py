import itertools
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import simlog
from simlog import BatchReader, Dataset, Scene
from simlog.data import Channels, Flip, NormalizedStream, PaddedStream, Rotate90
from simlog.errors import InputError, MissingDataError

RNG = np.random.default_rng(0)
P = RNG.normal(1e3, 50, (4, 6, 6)).astype("f4")
V = RNG.normal([1, -2], [2, 3], (4, 6, 6, 2)).astype("f4")
STACK = np.concatenate([P[..., None], V], -1).astype(float)
NORMAL = (STACK - STACK.mean((0, 1, 2))) / STACK.std((0, 1, 2))
LIBRARIES = {"numpy": np.asarray, "jax": jnp.asarray, "torch": torch.from_numpy}


@pytest.fixture(scope="module")
def flow(record):
    return record([{"p": p, "v": v} for p, v in zip(P, V, strict=True)])


@pytest.mark.parametrize(
    ("library", "axis"), [*itertools.product(["numpy", "torch"], [0, 1, -1]), ("jax", -1)]
)
def test_leaves_become_normalised_channels_and_come_back(flow, library, axis):
    channels = Channels(["p", "v"], flow.statistics(), axis=axis)
    assert channels.names == ["p", "v.x", "v.y"]
    wanted = np.moveaxis(NORMAL, -1, axis % 3 + 1)
    assert_allclose(BatchReader(flow, channels, frames=2)[1], wanted[1:3], atol=1e-5)
    for rows in (0, np.array([[0, 1], [3, 2]])):
        leaves = {"v": LIBRARIES[library](V[rows]), "p": LIBRARIES[library](P[rows])}
        packed = channels.pack(leaves | {"v": V[rows]})
        assert type(packed) is type(leaves["p"]) and packed.dtype == leaves["p"].dtype
        assert_allclose(packed, wanted[rows], atol=1e-5)
        for name, back in channels.unpack(packed).items():
            assert type(back) is type(packed) and back.shape == leaves[name].shape
            assert_allclose(back, leaves[name], rtol=1e-6, atol=1e-5)


def test_gradients_and_jit_pass_through(flow):
    channels = Channels(["p", "v"], flow.statistics(), method="range")

    def total(p):
        packed = channels.pack({"p": p, "v": V})
        return packed.sum() + channels.unpack(packed)["p"].sum()

    total(p := torch.tensor(P, requires_grad=True)).backward()
    assert_allclose([p.grad, jax.jit(jax.grad(total))(P)], 1 + 1 / np.ptp(P), rtol=1e-6)


def test_any_leaf_on_the_grid_makes_channels_and_so_does_a_number(record):
    stress, n = RNG.random((2, 2, 6, 6)).astype("f4"), RNG.integers(9, size=(6, 6))
    frame = {"n": n, "v": V[0].transpose(1, 0, 2), "stress": stress, "nu": 0.25}
    dataset = record([frame])
    dataset[0].annotate("n", dims="yx")
    dataset[0].annotate("v", dims="xyc", components=["a", "b"])
    dataset[0].annotate("stress", dims=["vector", "vector2", "y", "x"])
    channels = Channels(frame)
    reader = pickle.loads(pickle.dumps(BatchReader(dataset, channels)))
    assert " ".join(channels.names) == "n v.a v.b stress.x.x stress.x.y stress.y.x stress.y.y nu"
    wanted = [n, *np.moveaxis(V[0], -1, 0), *stress.reshape(4, 6, 6), np.full((6, 6), 0.25)]
    packed = reader[0]
    assert packed.dtype == np.float32
    assert_array_equal([packed, channels.pack(frame)], [wanted, wanted])
    np.testing.assert_equal(channels.unpack(packed), frame)


def test_without_a_dataset_the_first_frame_tells_the_axes():
    channels = Channels(["p", "v"], {"p": {"mean": 1, "std": 2}, "v": {"mean": 0, "std": [1, 4]}})
    with pytest.raises(InputError, match="does not know its leaves' axes yet"):
        channels.unpack(STACK)
    channels.pack({"p": P[0], "v": V[0]})
    wanted = np.moveaxis((STACK - [1, 0, 0]) / [2, 1, 4], -1, 1)
    assert_allclose(channels.pack({"p": P, "v": V}), wanted, rtol=1e-6)


def test_unnamed_channels_are_normalised_each_by_itself(record):
    u = RNG.normal(size=(6, 16, 16)) * 10.0 ** np.arange(6)[:, None, None]
    dataset = record([{"u": u}])
    channels = Channels("u", dataset.statistics(), axis=-1)
    assert channels.names == [f"u.{n}" for n in range(6)]
    assert_allclose(BatchReader(dataset, channels)[0].std((0, 1)), np.ones(6))


def test_a_checkpoint_holds_all_that_inference_needs(record, tmp_path):
    train = record([{"v": v} for v in V])
    train[0].annotate("v", dims=["y", "x", "vector"], units="m/s", bounds=[(0, 1), (0, 1)])
    trained = Channels("v", train.statistics(), axis=-1)
    with Scene.open(tmp_path) as run:
        run.checkpoint({"channels": trained})
    other = record([{"v": v[::-1, :, ::-1].T * 100} for v in V])
    about = {"components": ["y", "x"], "units": "cm/s", "bounds": {"y": (1, 0), "x": (0, 1)}}
    other[0].annotate("v", dims=["vector", "x", "y"], **about)
    for names in ("v", []):
        loaded = run.checkpoints[-1].read({"channels": Channels(names)})["channels"]
        assert loaded.names == ["v.x", "v.y"] and loaded.state_dict() == trained.state_dict()
        assert_array_equal(loaded.unpack(V)["v"], trained.unpack(V)["v"])
        assert_allclose(BatchReader(other, loaded)[:], NORMAL[..., 1:], atol=1e-5)
    early = BatchReader(other, late := Channels("v"))
    late.load_state_dict(trained.state_dict())
    with pytest.raises(InputError, match="Make it after"):
        early[0]
    with Scene.open(tmp_path) as run:
        assert run.resume({"channels": Channels("v")})["channels"].names == loaded.names
    with pytest.raises(InputError, match=r"has the leaves \['v'\]"):
        Channels("p").load_state_dict(trained.state_dict())


@pytest.mark.parametrize("augment", [[], [Flip(), Rotate90()]])
@pytest.mark.parametrize("way", ["masked", "valid", -999, np.nan])
def test_missing_cells_become_zero_and_show_in_the_mask(record, way, augment):
    land = RNG.random((6, 6)) < 0.3
    v = np.where(land[..., None], np.float32(1e20 if isinstance(way, str) else way), V)
    v = np.ma.masked_greater(v, 1e19) if way == "masked" else v
    dataset = record([{"v": one, "land": land} for one in v], static={"sea": ~land})
    said = {"masked": {}, "valid": {"valid": "sea"}}.get(way, {"fill_value": way})
    dataset[0].annotate("v", dims=["y", "x", "vector"], **said)
    dataset[0].annotate("land", dims="yx")
    channels = Channels("v", dataset.statistics(), axis=-1)
    fields = [channels, channels.mask, NormalizedStream("v", dataset.statistics("v")), "land"]
    reader = BatchReader(dataset, fields, crop=4 if augment else None, augment=augment)
    packed, mask, normal, turned_land = reader[:]
    assert_array_equal([mask, packed != 0], [np.stack([~turned_land] * 2, -1)] * 2)
    assert_array_equal(packed, normal)
    if augment:
        return
    assert_allclose(packed[:, ~land].std((0, 1)), 1, rtol=1e-5)
    if way == "valid":
        with pytest.raises(InputError, match="'v.x' would have the value .*e\\+19"):
            channels.pack({"v": v})
    else:
        assert_array_equal(channels.pack({"v": v}), packed)
    if not isinstance(way, str):
        channels.load_state_dict(channels.state_dict())
        assert_allclose(channels.pack({"v": torch.from_numpy(v)}), packed, atol=1e-6)


def test_nan_that_is_not_said_to_be_missing_reaches_no_model(flow, record):
    broken = record([{"p": P[0]}, {"p": P[1] * np.nan}])
    with pytest.raises(InputError, match="In frame 1 of .*'p' would have the value nan"):
        BatchReader(broken, Channels("p", flow.statistics()))[:]
    with pytest.raises(InputError, match="fill_value=np.nan"):
        Channels("p", broken.statistics())


def test_particles_are_packed_and_then_padded(record):
    frames = [{"x": np.ones((n, 2)), "m": np.full(n, 2.0)} for n in (5, 7)]
    batch = BatchReader(record(frames), PaddedStream(Channels(["x", "m"], axis=-1)))[:]
    assert batch.sum(1).tolist() == [[5, 5, 10], [7, 7, 14]]


@pytest.mark.parametrize(("level", "dims"), [(0, None), (2, None), (0, "zyx"), (2, "xyz")])
def test_beside_a_surface_each_level_is_a_channel(record, level, dims):
    volume = np.random.default_rng(0).normal(size=(5, 6, 6))
    stored = volume.T if dims == "xyz" else np.moveaxis(volume, 0, level)
    runs = record([{"p": P[0], "t": stored}])
    if dims:
        with runs[0] as scene:
            scene.annotate("p", dims=("y", "x"))
            scene.annotate("t", dims=tuple(dims))
    channels, loaded = Channels(["p", "t"], runs.statistics()), Channels([])
    packed = BatchReader(runs, channels)[0]
    assert channels.names == ["p", "t.0", "t.1", "t.2", "t.3", "t.4"]
    assert_allclose(packed[1:], (volume - volume.mean()) / volume.std(), atol=1e-5)
    loaded.load_state_dict(channels.state_dict())
    assert_allclose(loaded.unpack(packed)["t"], stored, atol=1e-5)


def test_what_does_not_fit_is_named(flow):
    channels = Channels(["p", "v"], flow.statistics())
    for leaves, error, text in [
        ({"p": P}, MissingDataError, "no leaf 'v'"),
        ({"p": P, "v": V[..., :1]}, InputError, "'v' has the shape .* does not end with"),
        ({"p": P[:, :1], "v": V}, InputError, "different cells"),
        ({"p": P[:3], "v": V}, InputError, "axes before those of a frame differ"),
    ]:
        with pytest.raises(error, match=text):
            channels.pack(leaves)
    with pytest.raises(InputError, match="should have the 3 channels"):
        channels.unpack(STACK)
    with pytest.raises(InputError, match="no axis 3"):
        Channels("p", flow.statistics(), axis=3)
    with pytest.raises(MissingDataError, match="no statistics of 'q'"):
        Channels("q", flow.statistics())


def test_a_vector_in_separate_leaves_goes_by_its_name():
    leaves = {"p": P, "v_y": V[..., 1], "v_x": V[..., 0]}
    runs = Dataset.open(leaves, time_axis=0)
    channels = Channels(["p", "v"], runs.statistics(), axis=-1)
    assert channels.names == ["p", "v_x", "v_y"]
    assert_allclose(BatchReader(runs, channels)[:], NORMAL, atol=1e-4)


def test_pickled_statistics_still_know_a_frames_axes(flow):
    channels = Channels(["p", "v"], pickle.loads(pickle.dumps(flow.statistics())), axis=-1)
    assert_allclose(channels.pack({"p": P, "v": V}), NORMAL, atol=1e-5)


@pytest.mark.parametrize("name", ["fluid.p", "fluid.p.data"])
def test_pack_takes_nested_states_and_masked_leaves(record, name):
    state = {"fluid": {"p": np.ma.array(P[0], mask=np.eye(6))}, "walls": [P[1]]}
    dataset = record([state])
    channels = Channels([name, "walls.0"], dataset.statistics())
    wanted = [np.ma.filled((u - u.mean()) / u.std(), 0) for u in (state["fluid"]["p"], P[1])]
    for given in (state, dataset[0].read(frame=0)):
        assert_allclose(channels.pack(given), wanted, atol=1e-5)


def test_each_entry_of_a_short_leaf_has_its_own_scale(record):
    dataset = record([{"s": s} for s in RNG.normal(size=(20, 3)) * [1, 100, 1e4]])
    assert_allclose(BatchReader(dataset, Channels("s", dataset.statistics()))[:].std(0), 1)


@pytest.mark.parametrize("method", ["std", "range"])
def test_rounding_is_not_magnified_and_small_variations_are(record, method):
    times, wave = 0.1 * np.arange(41), np.arange(40) % 2
    leaves = {"dt": np.diff(times), "single": np.resize(np.diff(times[:4].astype("f4")), 40)}
    leaves |= {"p": 1e9 + wave / 128, "heat": np.float32(300.5 + wave / 128)}
    dataset = Dataset.open(leaves, time_axis=0)
    packed = BatchReader(dataset, Channels(leaves, dataset.statistics(), method=method))[:]
    wanted = 2 * wave - 1 if method == "std" else wave
    assert_allclose(packed.T, [0 * wave, 0 * wave, wanted, wanted], atol=1e-6)


@pytest.mark.heavy
@pytest.mark.parametrize("timed", [False, True])
def test_the_guides_rollout_scores_an_exact_model_as_exact(tmp_path, monkeypatch, timed):
    monkeypatch.chdir(tmp_path)
    for units, dims, u in [("K", "yx", P[0] + 273.15), ("degC", "xy", P[1].T)]:
        with Scene.create("truths") as scene:
            scene.annotate("u", units=units, dims=dims)
            for n in range(3):
                scene.write({"u": np.roll(u, n, dims.index("x"))}, time=n / 2 if timed else None)
    test = Dataset.load("truths")
    guide = (Path(__file__).parents[2] / "docs/train.md").read_text()
    names = {"simlog": simlog, "torch": torch, "test": test, "model": lambda u: u.roll(1, -1)}
    names["channels"] = Channels("u", test.statistics())
    exec(guide[guide.index("for truth in test:") : guide.index("print(scores")], names)
    assert_allclose(names["scores"]["vrmse"], [0] * 4, atol=1e-4)
