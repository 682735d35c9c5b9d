"""Regions of one frame and of many, held against NumPy."""

import itertools
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from simlog import Scene
from simlog._model import Form, Kind, Source
from simlog.errors import InputError, InputTypeError, MissingDataError
from simlog.scene import _gathering, _reading, store_of

pytestmark = pytest.mark.usefixtures("poisoned")

SHAPES = {
    "cube": [(5, 4, 6)] * 3,
    "line": [(9,)] * 3,
    "point": [()] * 3,
    "empty": [(3, 0, 2)] * 3,
    "four": [(3, 4, 2, 5)] * 3,
    "changing": [(5, 4), (7, 4), (5, 4), (6, 3)],
}
LEAVES = {
    name: [np.arange(np.prod(s), dtype="f4").reshape(s) + 1000 * n for n, s in enumerate(shapes)]
    for name, shapes in SHAPES.items()
}


@pytest.fixture(scope="module", params=["log", "npz"])
def recorded(request, tmp_path_factory):
    with Scene.create(tmp_path_factory.mktemp("runs"), format=request.param) as scene:
        for n in range(4):
            scene.write({k: np.asarray(v[n]) for k, v in LEAVES.items() if n < len(v)})
    return scene


@st.composite
def indices(draw, shape):
    """Mostly valid for `shape`, and of every kind that NumPy knows."""
    common = draw(hnp.array_shapes(min_dims=1, max_dims=3, min_side=0, max_side=3))
    common = common if draw(st.integers(0, 9)) == 0 else tuple(side + 1 for side in common)
    items, axis = [], 0
    for _ in range(draw(st.integers(0, len(shape) + 1))):
        size = shape[axis] if axis < len(shape) else 1
        inside = st.integers(-size, max(size - 1, 0))
        kinds = ["int", "slice", "array"] * 3 + ["mask"] * 2 + ["other", "other", "bad"]
        kind = draw(st.sampled_from(kinds if axis < len(shape) else ["other"] * 3 + ["int"]))
        if kind == "int":
            item = draw(st.sampled_from([int, np.int32, np.array]))(draw(inside))
        elif kind == "slice":
            item = draw(st.slices(size + 1))
        elif kind == "array":
            sides = [draw(st.sampled_from([side, side, 1])) for side in common]
            sides = sides[draw(st.integers(0, len(sides) - 1)) :]
            item = draw(hnp.arrays("i2", sides, elements=inside, fill=st.nothing()))
            item = item.tolist() if draw(st.booleans()) else item
        elif kind == "mask":
            sides = shape[axis : axis + draw(st.integers(1, 3))]
            item = draw(hnp.arrays(bool, sides, fill=st.nothing()))
            axis += len(sides) - 1
        elif kind == "other":
            item = draw(st.sampled_from([None, None, ..., ..., True, False]))
            axis += draw(st.integers(0, 1)) - 1 if item is ... else -1
        else:
            bad = [size, [size], 0.5, [0.5], "x", slice(0, 1, 0), slice(0.5), [[0], [0, 0]], 2**70]
            item = draw(st.sampled_from([*bad, np.ones(size + 1, bool), [], {}]))
        items.append(item)
        axis += 1
    is_bare = len(items) == 1 and items[0] is not None and draw(st.booleans())
    return items[0] if is_bare else tuple(items)


def numpys(compute):
    try:
        return compute()
    except (IndexError, TypeError, ValueError, OverflowError):
        return None


@settings(max_examples=300)
@given(data=st.data())
def test_any_index_gives_what_numpy_does_or_fails_where_it_does(recorded, assert_same, data):
    name = data.draw(st.sampled_from([*LEAVES, "cube", "four"]))
    leaves = [np.asarray(leaf) for leaf in LEAVES[name]]
    frames = data.draw(st.lists(st.integers(0, len(leaves) - 1), min_size=1, max_size=4))
    index = data.draw(indices(leaves[frames[0]].shape))
    sides = data.draw(st.lists(st.integers(1, 4), min_size=4, max_size=4))
    with pytest.MonkeyPatch.context() as patch:
        # With tiny tiles, these leaves are read in as many pieces as large ones.
        for limit in ("_BYTES_AT_ONCE", "_BOX_BYTES", "_READ_COST"):
            patch.setattr(_reading, limit, data.draw(st.sampled_from([0, 40, 200, 10**6])))
        for limit in ("_DENSE_MASK", "_DENSE_POINTS"):
            patch.setattr(_gathering, limit, data.draw(st.sampled_from([1, 1, 64])))
        tile = lambda frame, name: tuple(sides[: leaves[0].ndim])  # noqa: E731
        patch.setattr(
            store_of(recorded), "tile", data.draw(st.sampled_from([tile, lambda *_: None]))
        )
        for read, compute in [
            (
                lambda: recorded.read_array(name, frames[0], region=index),
                lambda: leaves[frames[0]][index],
            ),
            (
                lambda: recorded.read_frames(name, frames, region=index),
                lambda: np.stack([leaves[frame][index] for frame in frames]),
            ),
        ]:
            if (wanted := numpys(compute)) is None:
                with pytest.raises(InputError, match=name):
                    read()
            else:
                assert_same(read(), wanted)


class Tiled(Source):
    """A leaf of two frames in cubic tiles, which notes the tiles that each read touches."""

    path = "tiled"
    frames = times = properties = declared = revision = views = None

    def __init__(self, leaf, side):
        self.leaf, self.side, self.touched, self.reads = leaf, side, [], 0

    def view(self, frame):
        return None

    def tile(self, frame, name):
        return (self.side,) * self.leaf.ndim

    def describe(self, frames, names, *, sizes=False):
        return [[Form(Kind.ARRAY, self.leaf.dtype, self.leaf.shape)]]

    def read(self, frames, wanted, rows=None):
        ((_, out, region),) = wanted
        out[:] = self.leaf[np.ix_(*region.picks)]
        self.touched += itertools.product(*({n // self.side for n in p} for p in region.picks))
        self.reads += 1
        return {}


SCATTERED = np.random.default_rng(0).integers(0, 128, (3, 60))
BALL = np.sum((np.indices((128,) * 3) - 60) ** 2, axis=0) < 55**2
SPECKS = np.random.default_rng(1).random((128,) * 3) < 1e-4
LARGE = {
    "points": tuple(SCATTERED),
    "diagonal": (np.arange(128),) * 3,
    "lines": (SCATTERED[0], slice(None, None, -1), SCATTERED[2]),
    "outer product": np.ix_(*SCATTERED),
    "ball": BALL,
    "specks": SPECKS,
    "columns": (..., BALL[60]),
}


@pytest.mark.parametrize("index", LARGE.values(), ids=LARGE)
def test_many_points_take_few_reads_and_touch_no_tile_twice(index):
    source = Tiled(np.arange(128**3, dtype="i4").reshape((128,) * 3), 16)
    (got,) = _reading.read_frames(source, "u", np.array([0]), index)
    assert np.array_equal(got, source.leaf[index])
    assert len(set(source.touched)) == len(source.touched) and source.reads <= 16


def test_a_few_points_touch_only_their_own_tiles():
    source = Tiled(np.arange(128**3, dtype="i4").reshape((128,) * 3), 16)
    index = [0, 127, 1, 64], [0, 127, 2, 3], [5, 100, 5, 127]
    (got,) = _reading.read_frames(source, "u", np.array([0]), index)
    assert np.array_equal(got, source.leaf[index])
    assert sorted(source.touched) == [(0, 0, 0), (4, 0, 7), (7, 7, 6)]


@pytest.mark.parametrize("frames", [[0], [0, 1] * 10])
def test_listed_points_come_from_one_write_of_a_frame(tmp_path, monkeypatch, frames):
    with Scene.create(tmp_path) as scene:
        scene.write_frames({"u": np.zeros((2, 1024, 1024), "f4")})
        place, writes = _gathering.Gathering.place, itertools.count(1)

        def rewrite_between_boxes(*arguments):
            place(*arguments)
            scene.write({"u": np.full((1024, 1024), next(writes), "f4")}, frame=0)

        monkeypatch.setattr(_gathering.Gathering, "place", rewrite_between_boxes)
        corners = scene.read_frames("u", frames, region=([0, -1, 0], [0, -1, -1]))
    assert next(writes) > 3 and (corners == corners[:, :1]).all()


def peak_of(read):
    tracemalloc.start()
    try:
        return read(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_scattered_points_take_far_less_memory_than_the_leaf(tmp_path):
    leaf = np.arange(2048**2, dtype="f8").reshape(2048, 2048)
    with Scene.create(tmp_path) as scene:
        scene.write_frames({"u": np.broadcast_to(leaf, (2, *leaf.shape))})
    for index in (np.diag_indices(2048), np.eye(2048, dtype=bool), leaf % 50 == 0):
        got, peak = peak_of(lambda index=index: scene.read_frames("u", region=index))
        assert np.array_equal(got, [leaf[index]] * 2)
        assert peak < leaf.nbytes / 4


def test_choosing_many_frames_runs_no_python_for_each(tmp_path, monkeypatch):
    with Scene.create(tmp_path) as scene:
        scene.write_frames({"q": np.zeros((2000, 3))})
    scene.read_frames("q", range(-2000, 0), region=1)  # NumPy imports a module for it.
    asked = []
    monkeypatch.setattr(store_of(scene), "read", lambda frames, _: asked.append(frames) or {})
    for frames in (range(2000), range(-2000, 0), np.arange(2000, dtype="u2"), list(range(2000))):
        calls = []
        sys.setprofile(lambda *event, calls=calls: calls.append(event[1]))
        try:
            scene.read_frames("q", frames, region=1)
        finally:
            sys.setprofile(None)
        assert np.array_equal(asked.pop(), np.arange(2000))
        assert len(calls) < 2000


def test_frames_are_chosen_by_number_and_a_slice_by_position(scene):
    for frame in (2, 4, 6):
        scene.write({"u": np.arange(3) + frame}, frame=frame)
    for frames, wanted in [
        (range(6, 0, -2), [7, 5, 3]),
        (np.array([-1, 2, 2]), [7, 3, 3]),
        ([-3] * 20, [3] * 20),
        (iter([np.int8(4)]), [5]),
        (slice(1, None), [5, 7]),
        (range(0), []),
    ]:
        assert scene.read_frames("u", frames, region=1).tolist() == wanted
    assert scene.read_frames("u", [], region=np.s_[None, :2]).shape == (0, 1, 2)
    for absent in ([3], [-4], [-4] * 20, [2**70], np.array([2**64 - 1], "u8")):
        with pytest.raises(MissingDataError, match=f"no frame {absent[0]}"):
            scene.read_frames("u", absent, region=1)
    for wrong in (2, np.array(2), [2.0], [True], np.ones(2, bool), [[2]], slice(0.5)):
        with pytest.raises(InputTypeError):
            scene.read_frames("u", wrong)


def test_regions_stack_across_dtypes_and_an_error_names_the_frame_where_they_do_not(scene):
    for leaf in (np.arange(4, dtype="i2"), np.arange(6) / 2, np.arange(2, dtype="i2")):
        scene.write({"u": leaf})
    assert scene.read_frames("u", region=np.s_[1::-1]).tolist() == [[1, 0], [0.5, 0], [1, 0]]
    assert scene.read_frames("u", [0, 0], region=np.s_[::-1]).flags.c_contiguous
    with pytest.raises(InputError, match=r"'u'.*shape \(3,\) at first and \(2,\) at frame 2"):
        scene.read_frames("u", region=np.s_[:3])
    with pytest.raises(InputError, match=r"region 3 of 'u', of shape \(2,\), at frame 2"):
        scene.read_frames("u", region=3)


def test_a_region_may_name_a_field_or_cut_text(scene):
    records = np.array([(1, 2.5), (3, 4.5)], [("id", "i4"), ("mass", "f8")])
    for text in ("first", "second"):
        scene.write({"records": records, "text": text})
    assert scene.read_frames("records", region="mass").tolist() == [[2.5, 4.5]] * 2
    assert scene.read_frames("records", region=[1]).tolist() == [[(3, 4.5)]] * 2
    assert scene.read_frames("text", region=np.s_[:2]).tolist() == ["fi", "se"]
    with pytest.raises(InputError, match="'charge' of 'records'"):
        scene.read_array("records", 0, region="charge")


def test_a_batch_takes_the_region_of_each_scene(create):
    u = np.arange(3 * 4 * 5).reshape(3, 4, 5)
    with create(count=3) as batch:
        batch.write_frames({"u": u, "nu": 0.5, "note": "text"})
        batch[0].write({"u": u[0, 0]})
        assert np.array_equal(batch.read_frames("u", region=[4, 0]), u.swapaxes(0, 1)[..., [4, 0]])
        assert np.array_equal(batch.read_frames("u", np.s_[::2], region=1), u[:, ::2, 1].T)
        assert np.array_equal(batch.read_array("u", -1, region=np.s_[:2]), u[:, -1, :2])
        assert batch.read_frames("u", [], region=1).shape == (0, 3)
        assert batch.read_frames("note", [0, -1]).tolist() == ["text"] * 2
        assert batch.read_frames("nu").tolist() == [0.5] * 4
        batch[2].write({"nu": 1}, frame=0)
        assert batch.read_frames("nu", [0]).tolist() == [[0.5, 0.5, 1]]
