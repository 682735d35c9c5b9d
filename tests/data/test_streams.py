import dataclasses
import pickle

import numpy as np
import pytest

from simlog import BatchReader, Scene, SourceStream
from simlog.data import (
    FrameStream,
    ListStream,
    MapStream,
    NormalizedStream,
    PaddedStream,
    PropertyStream,
    SceneIndexStream,
    StaticStream,
    TimeStream,
)
from simlog.errors import InputError, InputTypeError, MissingDataError

FORMULAS = [
    lambda u, t, nu: (u + 1) * 2 - u / 4,
    lambda u, t, nu: 1 - 3 / (2 + u) + 2 ** (u % 3) + (-u) ** 2 // 7 + 9 // (u + 1) + 9 % (u + 1),
    lambda u, t, nu: abs(-u) * nu + t,
    lambda u, t, nu: np.float32(2) * u - np.array([1, 2], np.float32),
    lambda u, t, nu: np.ones((3, 1, 1)) * u * t,
    lambda u, t, nu: np.maximum(np.log1p(u), nu).astype("f2"),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_arithmetic_is_that_of_each_frame(counted, assert_same, formula):
    stream = formula(SourceStream("u"), TimeStream(), PropertyStream("nu"))
    reader = pickle.loads(pickle.dumps(BatchReader(counted, stream, frames=2)))
    wanted = [
        [
            formula(scene.read_array("u", f), np.float64(f / 4), np.float64(scene.properties["nu"]))
            for f in (1, 2)
        ]
        for scene in counted[:2]
    ]
    assert_same(reader[[1, 5]], np.array(wanted))


def test_a_function_sees_one_frame_and_cannot_change_it(counted):
    stream = MapStream(lambda u, mesh: u.max() + mesh[:2], "u", StaticStream("mesh"))
    assert BatchReader(counted, stream, frames=2)[[4]].tolist() == [
        [[100.5, 101.5], [101.5, 102.5]]
    ]
    with pytest.raises(ValueError, match="read-only"):
        BatchReader(counted, MapStream(lambda u: u.__iadd__(1), "u"))[0]


def test_a_stream_that_is_used_twice_is_computed_once(counted):
    rng = np.random.default_rng(0)
    noisy = MapStream(lambda u: rng.normal(u), "u")
    once, twice = BatchReader(counted, [noisy, noisy * 2])[:]
    np.testing.assert_array_equal(once * 2, twice)


def test_what_belongs_to_the_scene_has_no_axis_for_frames(counted):
    fields = [FrameStream(), TimeStream(), SceneIndexStream(), PropertyStream("nu") * 2]
    fields += [PropertyStream("solver.name"), StaticStream("mesh"), "mesh"]
    reader = BatchReader(counted, fields, frames=2, stride=2)
    *small, static, repeated = reader[[1, 3]]
    assert [array.tolist() for array in small] == [
        [[1, 3], [0, 2]],
        [[0.25, 0.75], [0, 0.5]],
        [0, 1],
        [2, 5],
        ["rk1", "rk2.5"],
    ]
    assert static.tolist() == repeated[:, 1].tolist() == [[0, 1, 2, 3, 4, 5]] * 2
    assert reader[[0]][3].dtype == np.float64  # Although this scene's value is an int.


def test_what_a_scene_lacks_is_named(counted, tmp_path):
    with pytest.raises(MissingDataError, match="sim_000000 has no property 'nuu'.*'nu'"):
        BatchReader(counted, PropertyStream("nuu"))
    with pytest.raises(InputError, match="is a dict.*'solver.name'"):
        BatchReader(counted, PropertyStream("solver"))
    with pytest.raises(MissingDataError, match="no static leaf 'u'.*SourceStream"):
        BatchReader(counted, StaticStream("u"))
    with Scene.create(tmp_path) as scene:
        scene.write({"u": 1})
    with pytest.raises(MissingDataError, match="no time at frame 0"):
        BatchReader(scene, TimeStream())[0]


def test_misuse_of_streams_names_the_repair(counted):
    with pytest.raises(InputTypeError, match=r"SourceStream\('id'\)"):
        SourceStream("u") * "id"
    with pytest.raises(InputTypeError, match="MapStream"):
        np.add.reduce(SourceStream("u"))
    with pytest.raises(InputTypeError, match="a function and its inputs"):
        MapStream("u", np.abs)
    with pytest.raises(InputTypeError, match="must return an array"):
        BatchReader(counted, MapStream(lambda u: None, "u"))[0]
    with pytest.raises(ValueError, match=r"\(6,2\) \(6,\)") as caught:
        BatchReader(counted, SourceStream("u") * StaticStream("mesh"))[:]
    assert "(SourceStream('u') * StaticStream('mesh')) for frame 0" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("method", "wanted"),
    [
        ("std", lambda u: (u - u.mean((0, 1))) / u.std((0, 1))),
        ("rms", lambda u: u / np.sqrt((u**2).mean((0, 1)))),
        ("range", lambda u: (u - u.min((0, 1))) / np.ptp(u, (0, 1))),
    ],
)
def test_normalisation_and_its_inverse(counted, method, wanted):
    statistics = counted.statistics()
    for given in (statistics, statistics["u"], dataclasses.asdict(statistics["u"])):
        stream = NormalizedStream("u", given, method=method)
        u, normal, back = BatchReader(counted, ["u", stream, stream.inverse(stream)])[:]
        assert normal.dtype == back.dtype == np.float32
        np.testing.assert_allclose(normal, wanted(u.astype(float)), atol=1e-6)
        np.testing.assert_allclose([back, stream.inverse(normal)], [u, u], atol=1e-4)


def test_normalising_constants_and_integers(record):
    dataset = record(
        [{"c": np.full(7, 0.1), "n": np.uint8(n), "i": np.int32(10**9 + n)} for n in (0, 2)]
    )
    fields = [NormalizedStream(name, dataset.statistics()) for name in "cni"]
    constant, *integers = BatchReader(dataset, fields)[:]
    assert not constant.any()
    assert [(one.tolist(), one.dtype) for one in integers] == [([-1, 1], np.float32)] * 2


def test_unusable_statistics_are_refused(counted):
    with pytest.raises(InputError, match="its std is nan"):
        NormalizedStream("u", {"mean": 0, "std": np.nan})
    with pytest.raises(InputTypeError, match=r"keys \['mean', 'std'\]"):
        NormalizedStream("u", {"mean": 0})
    with pytest.raises(MissingDataError, match="no statistics of 'v'"):
        NormalizedStream("v", counted.statistics())
    with pytest.raises(InputError, match="say which statistics"):
        NormalizedStream(SourceStream("u") * 2, counted.statistics())


@pytest.fixture(scope="module")
def particles(record):
    return record(*([{"x": np.full((n, 2), n, "i2")} for n in ns] for ns in ([1, 0, 3], [2, 2])))


def test_a_size_that_varies_names_the_leaf_and_both_shapes(particles):
    assert BatchReader(particles, "x")[3:].shape == (2, 2, 2)
    with pytest.raises(InputError, match=r"'x'.*\(1, 2\) in frame 0 of .*\(3, 2\) in frame 2 of"):
        BatchReader(particles, "x")[[0, 2]]
    with pytest.raises(InputError, match=r"'x'.*\(3, 1, 2\).*\(2, 2, 2\).*differ in length"):
        BatchReader(particles, "x", frames="all")[:]


def test_padding_comes_with_a_mask(particles):
    padded = PaddedStream(SourceStream("x") * 2, fill=-1)
    x, mask = BatchReader(particles, [padded, padded.mask])[:3]
    assert x.dtype == np.int16 and x[..., 1].tolist() == [[2, -1, -1], [-1, -1, -1], [6, 6, 6]]
    np.testing.assert_array_equal(mask, x[..., 0] > 0, strict=True)
    fixed = PaddedStream("x", size=(4, 3))
    x, mask = BatchReader(particles, [fixed, fixed.mask], frames=2)[[1]]
    assert x.shape == mask.shape == (1, 2, 4, 3) and (x.sum(), mask.sum()) == (18, 6)


def test_trajectories_are_padded_to_the_longest(particles):
    x, frames = PaddedStream("x"), PaddedStream(FrameStream(), axes=0, fill=-1)
    batch = BatchReader(particles, [x.mask, frames, frames.mask], frames="all")[:]
    assert batch[0].sum(axis=2).tolist() == [[1, 0, 3], [2, 2, 0]]
    assert batch[1].tolist() == [[0, 1, 2], [0, 1, -1]]
    np.testing.assert_array_equal(batch[2], batch[1] >= 0)
    with pytest.raises(InputError, match="Pad its result"):
        BatchReader(particles, x * FrameStream(), frames="all")[:]


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"size": 2}, r"\(3, 2\) in frame 2.*nothing is cut off"),
        ({"axes": 0}, "pad more axes"),
        ({"axes": 3}, "too few axes"),
        ({"fill": np.nan}, "int16, which cannot hold nan"),
    ],
)
def test_padding_never_loses_a_value(particles, options, text):
    with pytest.raises(InputError, match=text):
        BatchReader(particles, PaddedStream("x", **options))[:]


def test_lists_keep_each_size(particles):
    assert [x.shape for x in BatchReader(particles, ListStream("x"))[:3]] == [
        (1, 2),
        (0, 2),
        (3, 2),
    ]
    trajectories = BatchReader(particles, ListStream("x"), frames="all")
    assert [[x.sum() for x in frames] for frames in trajectories[:]] == [[2, 0, 18], [8, 8]]
    assert [len(x) for x in trajectories[1]] == [2, 2]


def test_the_spec_has_none_where_a_size_varies(counted, particles):
    def specs(*arguments, **options):
        return [(s.shape, s.dtype) for s in BatchReader(*arguments, **options).batch_spec()]

    fields = ["u", PropertyStream("nu"), PaddedStream("u") * 2, PaddedStream("u", size=9).mask]
    assert specs(counted, fields, frames=3) == [
        ((None, 3, 6, 2), "f4"),
        ((None,), "f8"),
        ((None, 3, None, 2), "f4"),
        ((None, 3, 9), "?"),
    ]
    assert specs(counted, ["u"], frames="all") == [((None, None, 6, 2), "f4")]
    assert specs(counted[:1], ["u"], frames="all", stride=2) == [((None, 3, 6, 2), "f4")]
    assert specs(particles, ["x"]) == [((None, None, 2), "i2")]
    with pytest.raises(InputTypeError, match="PaddedStream"):
        specs(particles, [ListStream("x")])
