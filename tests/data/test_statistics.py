import dataclasses
import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from simlog import Dataset, Scene
from simlog.errors import InputError, InputTypeError, MissingDataError


def check(found, frames, components=()):
    """Against NumPy on all frames at once, whose `components` axes are kept apart."""
    stack = np.array(frames, float)
    axes = tuple(axis for axis in range(stack.ndim) if axis - 1 not in components)
    wanted = {name: getattr(stack, name)(axes) for name in ("min", "max", "mean", "std")}
    wanted["rms"] = np.sqrt((stack**2).mean(axes))
    for name, value in wanted.items():
        assert getattr(found, name).dtype == np.float64
        np.testing.assert_allclose(getattr(found, name).squeeze(), value, 1e-9, 1e-13, err_msg=name)
    assert found.count * wanted["min"].size == stack.size


def steps(*scenes):
    pairs = (pair for frames in scenes for pair in itertools.pairwise(frames))
    return [np.array(b, float) - np.array(a, float) for a, b in pairs]


@pytest.mark.parametrize(
    ("shape", "dims", "components", "result"),
    [
        ((), None, (), ()),
        ((3,), None, (0,), (3,)),
        ((3, 16, 12), None, (0,), (3, 1, 1)),
        ((8, 8), None, (), ()),
        ((8, 8, 2), None, (2,), (2,)),
        ((300, 200, 3), None, (2,), (3,)),
        ((8, 3), "x y", (), ()),
        ((3,), "vector", (0,), (3,)),
        ((7, 5, 3), "channel y x", (0,), (7, 1, 1)),
        ((7, 5, 3), "field y x", (0,), (7, 1, 1)),
        ((5, 2, 3), "x vector_i vector_j", (1, 2), (2, 3)),
    ],
)
def test_statistics_equal_numpys(record, shape, dims, components, result):
    rng = np.random.default_rng(0)
    scenes = [list(rng.normal(n, n, (n, *shape)).astype("f4")) for n in (7, 1, 3)]
    dataset = record(*([{"u": u} for u in frames] for frames in scenes))
    for scene in dataset if dims else ():
        scene.annotate("u", dims=dims)
    found = dataset.statistics()["u"]
    assert found.mean.shape == found.delta.std.shape == result
    check(found, list(itertools.chain(*scenes)), components)
    check(found.delta, steps(*scenes), components)


@pytest.mark.parametrize("format", ["log", "npz"])
@pytest.mark.parametrize("dtype", ["u1", "?", "f2", ">f4", ml_dtypes.bfloat16])
def test_narrow_dtypes_neither_wrap_nor_overflow(record, dtype, format):
    frames = [np.array([250, 0, 3, n, 9]).astype(dtype) for n in (200, 0, 100)]
    found = record([{"u": u} for u in frames], format=format).statistics("u")["u"]
    check(found, frames)
    check(found.delta, steps(frames))


def test_a_large_offset_costs_no_digits(record):
    noise = np.random.default_rng(0).integers(-8, 8, (2, 300, 5)) / 8
    found = record(*([{"p": 1e9 + u} for u in part] for part in noise)).statistics()["p"]
    np.testing.assert_allclose(found.std, noise.std(), rtol=1e-7)


def test_differences_need_two_successive_frames_of_one_shape(record):
    x = [np.arange(2.0 * n).reshape(n, 2) ** power for power, n in enumerate([2, 2, 0, 3, 3, 3])]
    frames = [{"x": one, "once": None} for one in x]
    frames.insert(5, {"once": 1.0})
    found = record(frames).statistics()
    check(found["x"], np.concatenate(x), (0,))
    check(found["x"].delta, np.concatenate(steps(x[:2], x[3:5])), (0,))
    assert (found["once"].mean, found["once"].delta) == (1, None)


def test_components_that_differ_between_frames_are_pooled(record):
    frames = [np.arange(5.0 * n).reshape(5, n) + n for n in (2, 2, 3, 9)]
    found = record([{"u": u} for u in frames]).statistics()["u"]
    check(found, np.concatenate(frames, axis=None))
    assert found.delta.mean.shape == ()


def test_static_leaves_count_in_every_frame(record):
    dataset = record([{"u": 0}] * 3, static={"m": 1.0}) + record([{"u": 0}], static={"m": 5.0})
    check(dataset.statistics()["m"], [1, 1, 1, 5])
    check(dataset.statistics()["m"].delta, [0, 0])


def test_complex_nan_and_infinite_values(record):
    rows = zip([3 + 4j, 1j], [1, np.nan], [np.inf, 1], strict=True)
    found = record([{"z": z, "nan": a, "inf": b} for z, a, b in rows]).statistics()
    z = found["z"]
    np.testing.assert_allclose([z.min, z.max, z.mean], [1, 5, 1.5 + 2.5j])
    np.testing.assert_allclose([z.std, z.rms], [np.std([3 + 4j, 1j]), 13**0.5])
    assert np.isnan(dataclasses.astuple(found["nan"])[:5]).all()
    assert (found["inf"].min, found["inf"].max, found["inf"].mean) == (1, np.inf, np.inf)


def test_only_numbers_have_statistics(record):
    dataset = record([{"speed": 1.0, "label": "a", "none": np.zeros(0)}])
    assert list(dataset.statistics()) == ["speed"]
    with pytest.raises(InputTypeError, match="'label' .* does not hold numbers"):
        dataset.statistics("label")
    with pytest.raises(InputError, match="'none' is empty"):
        dataset.statistics("none")
    with pytest.raises(MissingDataError, match="Did you mean 'speed'"):
        dataset.statistics(["sped"])
    with pytest.raises(InputError, match="without scenes"):
        dataset[:0].statistics()
    assert dataset.statistics([]) == {}


def test_statistics_are_kept_until_a_scene_changes(record):
    dataset = record([{"u": np.full((2, 2), n)} for n in (1.0, 3.0)])
    first = dataset.statistics()["u"]
    assert dataset.statistics("u")["u"] is first and not first.mean.flags.writeable
    changes = [
        (lambda scene: scene.write({"u": np.full((2, 2), 8.0)}), [4, 4]),
        (lambda scene: scene.write({"u": np.full((2, 2), 4.0)}, frame=0), [5, 5]),
        (lambda scene: scene.rewind(0), [4, 4]),
        (lambda scene: scene.annotate("u", dims="y x"), 4),
    ]
    for change, mean in changes:
        with Scene.at(dataset[0].path) as scene:
            change(scene)
            assert dataset.statistics()["u"].mean.tolist() == mean


def test_a_file_that_another_program_replaces_counts_as_a_change(tmp_path):
    (folder := tmp_path / "sim_000000").mkdir()
    np.savez(folder / "u_000000.npz", np.ones(5))
    dataset = Dataset.load(tmp_path)
    assert dataset.statistics()["u"].mean == 1
    np.savez(folder / "u_000000.npz", np.full(6, 2.0))
    assert dataset.statistics()["u"].mean == 2


def dask_client():
    from distributed import Client

    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    return Client(processes=False, n_workers=1, **loopback)


@pytest.mark.parametrize(
    "start",
    [
        lambda: ThreadPoolExecutor(3),
        lambda: ProcessPoolExecutor(2, multiprocessing.get_context("spawn")),
        pytest.param(dask_client, marks=pytest.mark.heavy),
    ],
    ids=["threads", "processes", "dask"],
)
def test_an_executor_gives_the_same_bits(record, assert_same, start):
    rng = np.random.default_rng(0)
    dataset = record(*([{"u": rng.random((9, 2))} for _ in range(n)] for n in (30, 2, 5, 1)))
    with start() as executor:
        found = dataset.statistics(executor=executor)["u"]
    assert_same(dataclasses.asdict(found), dataclasses.asdict(Dataset(dataset).statistics()["u"]))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        *(((6, 16, 16), 0), ((5, 12, 12, 12), 0), ((5, 64), 0), ((16, 16, 6), 2)),
        *(((1, 5, 32, 32), 1), ((8, 3, 32, 32), 1), ((5, 8, 128), 0), ((20, 64, 64), 0)),
        ((500, 10), 1),
    ],
)
def test_unnamed_channels_of_different_sizes_are_kept_apart(record, shape, axis):
    u = np.random.default_rng(0).normal(size=shape)
    check(record([{"u": u}]).statistics()["u"], [u])
    np.moveaxis(u, axis, 0)[0] += 1e3
    found = record([{"u": 0 * u}, {"u": u}], [{"u": 0 * u}]).statistics()["u"]
    check(found, [0 * u, u, 0 * u], (axis,))
    check(found.delta, [u], (axis,))
    assert np.broadcast_shapes(found.mean.shape, shape) == shape


def test_a_thin_volume_is_one_field(record):
    z, y, x = np.ogrid[-2:2:8j, -2:2:16j, -2:2:16j]
    blob = np.exp(-(x**2 + y**2 + z**2))
    for u in (blob, blob + z, (4 - z**2) * np.sin(x + y + z)):
        check(record([{"u": u}]).statistics()["u"], [u])


def test_a_front_across_many_planes_makes_no_channels(record):
    z, y, x = np.ogrid[:32, :64, :64]
    u = np.where(z < 12, 1000, 1) * (2 + np.sin((x + y + z) / 9))
    check(record([{"u": u}]).statistics()["u"], [u])


def test_channels_are_found_beside_components_and_before_a_missing_frame(record):
    u = np.random.default_rng(0).normal(size=(6, 16, 16, 2)) * 9.0 ** np.c_[:6][..., None, None]
    dataset = record([{"u": u}, {"u": u * np.nan}])
    dataset[0].annotate("u", fill_value=np.nan)
    check(dataset.statistics()["u"], [u], (0, 3))
