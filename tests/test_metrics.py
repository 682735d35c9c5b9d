import itertools
import tracemalloc
import types
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pint
import pytest
import torch
import xarray as xr
from the_well.benchmark.metrics import spatial, spectral

from simlog import Dataset, Scene, metrics
from simlog.errors import InputError, InputTypeError, MissingDataError

LIBRARIES = {"numpy": np.asarray, "jax": jnp.asarray, "torch": torch.from_numpy}
SCORES = {"mse": spatial.MSE, "nrmse": spatial.NRMSE, "vrmse": spatial.VRMSE}


def pair(*shape, dtype="f4"):
    truth, error = np.random.default_rng(0).normal(size=(2, *shape))
    return (truth + 2 + 0.3 * error).astype(dtype), (truth + 2).astype(dtype)


def meta(count):
    return types.SimpleNamespace(n_spatial_dims=count)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("space", [(9,), (6, 5), (4, 5, 3)])
def test_scores_agree_with_the_wells(library, space):
    a, b = pair(2, 3, *space, 3)
    b[..., 0], b[..., 1] = 0.5, 0.001 * b[..., 1]  # where its eps counts
    axes, x, y = range(2, 2 + len(space)), *map(LIBRARIES[library], (a, b))
    for name, theirs in SCORES.items():
        ours = getattr(metrics, name)(x, y, axes=axes, **({} if name == "mse" else {"eps": 1e-7}))
        assert type(ours) is type(x) and ours.dtype == x.dtype
        np.testing.assert_allclose(ours, theirs()(a, b, meta(len(space))), rtol=1e-5)
    biased = spatial.PearsonR()(a, b, meta(len(space))) / (1 - 1 / np.prod(space))
    np.testing.assert_allclose(metrics.correlation(x, y, axes=axes), biased, atol=1e-3)


@pytest.mark.parametrize("library", LIBRARIES)
def test_analytic_values_in_any_dtype(library):
    array, wave = LIBRARIES[library], np.exp(2j * np.pi * np.arange(16) / 16).astype("c8")
    a, b = pair(5, 7)
    assert metrics.correlation(array(1e-9 * a), b) == pytest.approx(
        np.corrcoef(a.flat, b.flat)[0, 1]
    )
    assert metrics.correlation(array(1j * wave), wave) == pytest.approx(0, abs=1e-6)
    assert metrics.nrmse(array(0 * wave), wave) == pytest.approx(1)
    assert metrics.mse(array(np.uint8([0, 0])), array(np.uint8([200, 0]))) == 20_000
    assert metrics.mse(array(np.float16([600])), np.float16([0])) == 360_000
    np.testing.assert_array_equal(metrics.mse(array(a), b, axes=()), (a - b) ** 2)


def test_gradients_pass_through_every_score():
    a, b = pair(4, 6)
    for score in [metrics.mse, metrics.nrmse, metrics.vrmse, metrics.correlation, None]:
        loss = (lambda x: metrics.spectrum(x)[1][2]) if score is None else lambda x: score(x, b)  # noqa: B023
        x = torch.tensor(a, requires_grad=True)
        loss(x).backward()
        assert x.grad.any()
        np.testing.assert_allclose(jax.jit(jax.grad(loss))(a), x.grad, atol=1e-6)


def test_long_float32_axes_keep_their_digits():
    truth = np.full((1 << 21, 2), 0.1, "f4")
    np.testing.assert_allclose(metrics.mse(0 * truth, truth, axes=0), 0.01, rtol=1e-6)


def test_bad_operands_are_refused():
    a, b = pair(4, 4)
    with pytest.raises(InputError, match=r"\(4, 4\) and the truth \(4, 1\)"):
        metrics.mse(a, b[:, :1])
    for axes in (2, (0, 0), "x"):
        with pytest.raises(InputError, match="axes must be"):
            metrics.mse(a, b, axes=axes)
    with pytest.raises(InputTypeError, match="prediction must be an array"):
        metrics.mse({"u": a}, b)
    with pytest.raises(InputTypeError, match="one kind"):
        metrics.mse(jnp.asarray(a), torch.from_numpy(b))


@pytest.mark.parametrize("score", [metrics.nrmse, metrics.vrmse])
@pytest.mark.parametrize("size", [0, 1])
def test_a_perfect_prediction_scores_zero_and_has_no_gradient(score, size):
    truth = size * pair(6)[1]
    x = torch.tensor(truth, requires_grad=True)
    score(x, truth).backward()
    assert score(truth, truth) == 0 and x.grad.tolist() == [0] * 6
    assert jax.grad(score)(jnp.asarray(truth), truth).tolist() == [0] * 6
    assert score(truth + 1, 0 * truth) == np.inf


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_wave_has_its_power_in_its_shell(library):
    y, x = 2 * np.pi / 32 * np.mgrid[:16, :32]
    fields = np.float32([2 * np.sin(3 * x + 4 * y), 3 + np.cos(6 * y)])
    k, power = metrics.spectrum(LIBRARIES[library](np.moveaxis(fields, 0, 1)), axes=(0, 2))
    wanted = np.zeros((2, 24))
    wanted[0, 5], wanted[1, 0], wanted[1, 6] = 2, 9, 0.5
    assert k.tolist() == list(range(24))
    np.testing.assert_allclose(power, wanted, atol=1e-5)
    assert metrics.spectrum(np.cos(6 * y), lengths=(1, 1))[1].argmax() == 3


def test_the_spectrum_agrees_with_the_wells_in_the_same_shells():
    field = pair(12, 12, 12, 1)[0]
    k, power = metrics.spectrum(field[..., 0])
    edges = torch.arange(len(k) + 1).sub(0.5).mul(2 * np.pi / 12)
    _, mean, _, counts = spectral.power_spectrum(
        torch.from_numpy(field), meta(3), edges, return_counts=True
    )
    np.testing.assert_allclose(power, mean[:, 0] * counts[:-1] / 12**6, rtol=1e-4)
    assert power.sum() == pytest.approx(np.mean(field**2), 1e-5)


@pytest.fixture
def run(tmp_path):
    def record(times=None, **leaves):
        with Scene.create(tmp_path) as scene:
            scene.write_static({"mask": np.ones(3)})
            for n, values in enumerate(zip(*leaves.values(), strict=True)):
                frame = dict(zip(leaves, values, strict=True)) | {"note": "text"}
                scene.write(frame, time=None if times is None else times[n])
        return scene

    return record


def test_a_rollout_is_scored_by_leaf_and_time(run):
    a, b = pair(9, 6, 5, 2)
    truth = run(np.cumsum([0.1] * 9), u=b, p=b[..., 0], extra=b)
    prediction = run(np.float32([0.3, 0.6, 0.9]), u=a[2::3], p=a[2::3, ..., 0])
    scores = metrics.evaluate(prediction, truth.path)
    assert list(scores) == ["u", "p"] and list(metrics.evaluate(prediction, truth, "p")) == ["p"]
    table = pd.DataFrame(scores["u"])
    np.testing.assert_allclose(table[["time", "frame"]].T, [[0.3, 0.6, 0.9], [0, 1, 2]])
    for name, theirs in SCORES.items():
        wanted = theirs()(a[2::3], b[2::3], meta(2))
        np.testing.assert_allclose(table[name], wanted.mean(-1), rtol=1e-5)
        np.testing.assert_allclose(scores["p"][name], wanted[:, 0], rtol=1e-5)


def test_frames_without_times_are_matched_by_number_and_may_change_shape(run):
    sizes = [np.ones(n) for n in (5, 5, 7)]
    prediction = run(q=[n * one for n, one in enumerate(sizes)])
    assert metrics.evaluate(prediction, run(q=sizes))["q"]["mse"].tolist() == [1, 0, 1]
    assert metrics.table(prediction, run(q=sizes))["time"].tolist() == [0, 1, 2]
    for both in itertools.permutations([prediction, run([4, 5, 6], q=sizes)]):
        with pytest.raises(InputError, match=f"only one has times.*Write {prediction.path}"):
            metrics.evaluate(*both)


def test_what_cannot_be_scored_is_named(run):
    a, b = pair(3, 6, 6)
    truth = run([0, 1, 2], u=b)
    with pytest.warns(UserWarning, match="1 of the 3 frames.*frame 1"):
        assert metrics.evaluate(run([0, 1.5, 2], u=a), truth)["u"]["time"].tolist() == [0, 2]
    with pytest.warns(UserWarning, match=r"\['v'\] are not scored"):
        metrics.evaluate(run([0, 1, 2], u=a, v=a), truth)
    with pytest.raises(InputError, match="no time in common"):
        metrics.evaluate(run([5, 6, 7], u=a), truth)
    with (
        pytest.raises(InputError, match="frames 1 and 2 of .* have the same time"),
        warnings.catch_warnings(action="ignore"),
    ):
        metrics.evaluate(truth, run([0, 1, 1], u=a))
    with pytest.raises(MissingDataError, match="'v'"):
        metrics.evaluate(run(v=a), truth, ["v"])
    with pytest.raises(InputError, match="Cannot score 'u'.*shape"):
        metrics.evaluate(run([0, 1, 2], u=a[:, :5]), truth)


def test_xarrays_whose_axes_are_in_another_order_are_refused():
    square = xr.DataArray(pair(4, 4)[0], dims=("x", "y"))
    assert metrics.mse(square, square) == 0
    with pytest.raises(InputError, match="Transpose one"):
        metrics.mse(square.T, square)
    line = xr.DataArray(np.arange(4.0), {"x": np.arange(4)}, "x")
    with pytest.raises(InputError, match="'x' in different orders"):
        metrics.mse(line[::-1], line)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("unit", [1e-24, 1e24])
def test_relative_scores_do_not_depend_on_the_unit(library, unit):
    a, b = pair(5, 7)
    x, y = (LIBRARIES[library](one * np.float32(unit)) for one in (a, b))
    for score in (metrics.nrmse, metrics.vrmse, metrics.correlation):
        np.testing.assert_allclose(score(x, y), score(a, b), rtol=1e-5)
    assert metrics.nrmse(0 * y, y) == 1


@pytest.mark.parametrize(
    ("about", "message"),
    [
        ({"bounds": [(0, 2), (0, 1)]}, "lies elsewhere.*along x, 0 to 2 against 0 to 1"),
        ({"units": "s"}, "from 's' to 'm'"),
        ({"dims": "xz"}, r"\['x', 'y'\] in .* \['x', 'z'\] in"),
    ],
)
def test_scenes_that_cannot_be_lined_up_are_refused(run, about, message):
    prediction, truth = (run(u=one) for one in pair(2, 8, 8))
    truth.annotate("u", dims="xy", bounds=[(0, 1), (0, 1)], units="m")
    prediction.annotate("u", dims="xy", bounds=[(-1 / 14, 15 / 14), (0, 1)])  # around nodes
    metrics.evaluate(prediction, truth)
    prediction.annotate("u", **{"bounds": [(0, 1), (0, 1)], **about})
    with pytest.raises(InputError, match=message):
        metrics.evaluate(prediction, truth)


def test_a_prediction_is_brought_to_the_truths_units_axes_and_components(run):
    a, b = pair(2, 6, 6, 2)
    wanted = metrics.evaluate(run(u=a), truth := run(u=b))["u"]
    bounds = {"x": (0, 1), "y": (0, 1)}
    truth.annotate("u", dims="xyc", components=["p", "q"], units="m", bounds=bounds)
    other = run(u=a[:, ::-1, :, ::-1].transpose(0, 3, 2, 1).astype(float) / 1000)
    other.annotate(
        "u", dims="cyx", components=["q", "p"], units="km", bounds=bounds | {"x": (1, 0)}
    )
    for score, found in metrics.evaluate(other, truth)["u"].items():
        np.testing.assert_allclose(found, wanted[score], rtol=1e-6)


def test_missing_cells_count_in_no_score_of_a_scene(run):
    a, b = pair(2, 8, 8, 2)
    land = np.zeros(b.shape, bool)
    land[:, :3] = land[1, ..., 1] = True
    scores = metrics.evaluate(run(u=a), run(u=np.ma.array(np.where(land, 1e20, b), mask=land)))
    assert list(scores) == ["u"]
    for name in ("mse", "nrmse", "vrmse", "correlation"):
        sea = getattr(metrics, name)(a[:, 3:], b[:, 3:], axes=(1, 2))
        np.testing.assert_allclose(scores["u"][name], [sea[0].mean(), sea[1, 0]], rtol=1e-4)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("name", ["mse", "nrmse", "vrmse", "correlation"])
def test_masked_cells_count_in_no_score_of_arrays(library, name):
    (a, b), score = pair(4, 9), getattr(metrics, name)
    mask = np.arange(9) < np.array([[0], [3], [5], [9]])
    b[2], a[1, 0] = 0.1, np.inf
    found = score(LIBRARIES[library](a), np.ma.masked_array(b, mask), axes=1)
    wanted = [score(x[~hidden], y[~hidden]) for x, y, hidden in zip(a, b, mask[:3], strict=False)]
    np.testing.assert_allclose(found, [*wanted, np.nan], rtol=1e-5)


def test_quantities_are_scored_in_the_truths_units():
    units, metres = pint.UnitRegistry(), np.array([1000.0, 3000.0])
    assert metrics.mse(np.array([1.0, 2.0]) * units.km, metres * units.m) == 1000**2 / 2
    kelvin, celsius = (
        xr.DataArray([t], attrs={"units": u}) for t, u in [(274.15, "K"), (0, "degC")]
    )
    assert metrics.mse(kelvin, celsius) == pytest.approx(1)


@pytest.mark.parametrize(
    ("shape", "axis", "dims"),
    [
        ((6, 16, 16), 0, None),
        ((24, 24, 12), 2, None),
        ((5, 64), 0, None),
        ((3, 16, 16), 0, "field y x"),
        ((20, 8, 8), 0, "field y x"),
        ((3, 16), 0, "field x"),
        ((1, 5, 32, 32), 1, None),
        ((8, 3, 32, 32), 1, None),
        ((5, 8, 128), 0, None),
        ((200, 12), 1, "node feature"),
        ((3,), 0, None),
    ],
)
def test_a_large_channel_hides_no_other(run, shape, axis, dims):
    truth = pair(2, *shape)[1]
    np.moveaxis(truth, axis + 1, 0)[0] *= 1500
    scenes = run(u=np.where(np.indices(shape)[axis], 0, truth)), run(u=truth)
    if dims:
        scenes[1].annotate("u", dims=dims)
    np.testing.assert_allclose(metrics.evaluate(*scenes)["u"]["nrmse"], 1 - 1 / shape[axis])


def test_a_test_set_is_one_table_in_one_set_of_units(run):
    a, b = pair(2, 3, 6, 6)
    land = np.broadcast_to(np.arange(6) < 2, b[0].shape)
    truths = Dataset([run([0, 1, 2], u=np.where(land, 1e20, b[0])), run([0, 1, 2], u=b[1] * 1000)])
    truths[0].annotate("u", fill_value=1e20, units="km")
    truths[1].annotate("u", units="m")
    predictions = [run([1, 2], u=a[0, 1:]), run([2], u=a[1, 2:] * 1000)]
    table = metrics.table(predictions, truths)
    assert list(table) == ["scene", "leaf", "time", "mse", "nrmse", "vrmse", "correlation"]
    assert table.iloc[:, :3].values.tolist() == [[0, "u", 1], [0, "u", 2], [1, "u", 2]]
    errors = (a - b) ** 2
    wanted = [*errors[0, 1:, :, 2:].mean((1, 2)), errors[1, 2].mean()]
    np.testing.assert_allclose(table["mse"], wanted, rtol=1e-5)
    with pytest.raises(InputError, match="1 predictions and 2 truths"):
        metrics.table(predictions[:1], truths)


def test_a_longer_test_set_takes_no_more_memory():
    def peak(frames):
        u = np.broadcast_to(pair(256, 256, dtype=float)[0], (frames, 256, 256))
        runs = Dataset.open({"u": u}, time_axis=0)
        tracemalloc.start()
        try:
            assert len(metrics.table(runs, runs)) == frames
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(36) < 1.1 * peak(20)


@pytest.mark.parametrize("lost", [np.s_[:0], np.s_[-1, 0, 0, 0], np.s_[-1]])
def test_related_species_are_scored_apart_whatever_the_last_frame_lacks(run, lost):
    rng = np.random.default_rng(0)
    truth = 3 + rng.normal(size=(3, 1, 32, 32)) + 0.3 * rng.normal(size=(3, 6, 32, 32))
    truth *= 3.0 ** -np.arange(6).reshape(6, 1, 1)
    prediction, wanted = truth + 1e-3, (1e-3 / truth.std((2, 3), ddof=1)).mean(1)
    truth[lost] = np.nan
    scores = metrics.evaluate(run(u=prediction), run(u=truth))["u"]
    np.testing.assert_allclose(scores["vrmse"][:2], wanted[:2])


@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("said", [{"units": "m"}, {"fill_value": np.nan}])
def test_a_rollout_that_blows_up_scores_infinity(run, value, said):
    b = pair(3, 6, 6)[1]
    b[:, 0] = np.nan
    a = b + 1
    a[1, 3, 3] = a[2] = value
    prediction, truth = run(u=a), run(u=b)
    prediction.annotate("u", **said)
    truth.annotate("u", fill_value=np.nan)
    table = metrics.table(prediction, truth)
    assert table["mse"][0] == pytest.approx(1)
    assert table.iloc[1:, 3:].values.tolist() == [[np.inf, np.inf, np.inf, 0]] * 2
