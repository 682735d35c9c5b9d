import collections
import dataclasses
import itertools
import pickle
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simlog import BatchReader, CorruptSceneError, Dataset, Scene, SimlogError, struct
from simlog.data import FrameStream, SceneIndexStream, TimeStream, _windows
from simlog.errors import InputError, InputTypeError, MissingDataError, SceneNotFoundError

# For each scene, by frame number, whether the frame has the leaf.
HOLES = st.lists(
    st.sets(st.sampled_from([0, 4, 8, 12, 13, 17])).map(
        lambda lacking: {n: n not in lacking for n in range(18)}
    ),
    max_size=2,
)


@settings(max_examples=15)
@given(HOLES)
def test_windows_never_cross_an_end_or_a_hole(record, scenes):
    scenes = [dict.fromkeys(range(0, 80, 10), 1), *scenes]
    dataset = record(*({n: {"u" if has else "v": n} for n, has in s.items()} for s in scenes))
    runs = [
        (number, list(run))
        for number, scene in enumerate(scenes)
        for has, run in itertools.groupby(sorted(scene), scene.get)
        if has
    ]
    fields = [SceneIndexStream(), "u", FrameStream()]
    for frames, stride, shift in [(1, 1, 1), (2, 1, 1), (3, 2, 1), (2, 1, 3), ("all", 2, 1)]:
        wanted = [(scene, run[::stride]) for scene, run in runs]
        if frames != "all":
            slices = ((s, run[n::stride]) for s, run in runs for n in range(0, len(run), shift))
            wanted = [(scene, rest[:frames]) for scene, rest in slices if len(rest) >= frames]
        reader = BatchReader(dataset, fields, frames=frames, stride=stride, shift=shift)
        assert len(reader) == len(wanted)
        assert [(s, u.tolist(), n.tolist()) for s, u, n in reader] == [(s, n, n) for s, n in wanted]


def test_a_number_gives_an_example_and_a_slice_or_list_a_batch(counted):
    reader = BatchReader(counted, "id")
    assert (len(reader), reader[5], reader[-1], reader[np.int32(1)]) == (15, 100, 206, 1)
    assert reader[3:9:2].tolist() == [3, 100, 102]
    assert reader[[14, 0, -1]].tolist() == reader[np.array([14, 0, 14])].tolist() == [206, 0, 206]
    windows = BatchReader(counted, "u", frames=2)
    assert [windows[i].shape for i in (0, [0], slice(4), [], slice(0))] == [
        (2, 6, 2),
        *((n, 2, 6, 2) for n in (1, 4, 0, 0)),
    ]
    for index in (15, -16, [0, 15]):
        with pytest.raises(IndexError, match="has 15 examples") as caught:
            reader[index]
        assert isinstance(caught.value, SimlogError)
    for index in (1.0, "u", [[0]], [True, False], None):
        with pytest.raises(InputTypeError, match="a number, a slice or a list"):
            reader[index]


@dataclasses.dataclass(frozen=True)
class State:
    u: object
    unit: str = struct.constant("m/s")

    def __validate__(self):
        assert self.u.shape == (6, 2)


def test_a_batch_has_the_structure_of_the_fields_and_other_leaves_pass_through(counted):
    Pair = collections.namedtuple("Pair", "x y")
    state, weights = State(np.zeros((6, 2))), np.ones(3)
    fields = {"state": struct.names(state), "pair": Pair("id", None), "rest": [0.5, weights]}
    batch = BatchReader(counted, fields)[1:3]
    assert (type(batch["state"]), batch["state"].unit) == (State, "m/s")
    assert batch["state"].u[:, 0].tolist() == [[1, 1.5], [2, 2.5]]
    assert (batch["pair"].x.tolist(), batch["pair"].y) == ([1, 2], None)
    assert batch["rest"][0] == 0.5 and batch["rest"][1] is weights


@pytest.mark.parametrize("options", [{}, {"compression": "none"}, {"format": "npz"}], ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 2), (40, 40), (300, 300)], ids=str)
def test_every_path_gives_the_bits_that_were_written(record, assert_same, shape, options):
    rng = np.random.default_rng(0)
    dtypes = [np.dtype(one) for one in ("f4", ">i2", "?", "c8", ml_dtypes.bfloat16)]
    names = [dtype.name for dtype in dtypes]
    frames = [{d.name: np.array(rng.integers(0, 9, shape), d) for d in dtypes} for _ in range(5)]
    reader = BatchReader(record(frames[:2], frames[2:], **options), names, frames=2)
    for name, dtype, array in zip(names, dtypes, reader[[2, 0]], strict=True):
        wanted = [[frames[n + t][name] for t in (0, 1)] for n in (3, 0)]
        assert_same(array, np.array(wanted, dtype.type))
        assert array.flags.writeable and array.flags.c_contiguous


def test_large_leaves_are_found_in_any_order_and_selection(record):
    rng = np.random.default_rng(0)
    frames = [{f"u{n}": rng.random(9000) for n in range(20)} for _ in range(2)]
    dataset = record(frames, compression="none")
    for names in (list(frames[0]), ["u3", "u2", "u7", "u8", "u10"]):
        wanted = [[frame[name] for frame in frames] for name in names]
        np.testing.assert_array_equal(BatchReader(dataset, names, frames=2)[0], wanted)


def test_small_leaves_are_found_wherever_each_write_put_them(record):
    a, b = np.arange(3.0), np.arange(3.0) + 10
    dataset = record([{"a": a, "b": b}, {"b": b + 1, "a": a + 1}, {"c": 0, "a": a + 2, "b": b}])
    with dataset[0] as scene:
        scene.write({"b": b + 2}, frame=2)
    wanted = [[a, a + 1, a + 2], [b, b + 1, b + 2]]
    for chosen in ([0], [1], [2], [0, 1], [0, 1, 2]):
        batch = BatchReader(dataset, ["a", "b"])[chosen]
        np.testing.assert_array_equal(batch, np.array(wanted)[:, chosen])


def test_a_leaf_has_one_dtype_in_all_batches_and_text_is_stacked(record):
    reader = BatchReader(record([{"t": 0, "s": "a"}, {"t": 0.5, "s": "bc"}]), ["t", "s"])
    assert reader[:1][0].dtype == np.float64
    assert [column.tolist() for column in reader[:]] == [[0, 0.5], ["a", "bc"]]


def test_scenes_from_other_programs_are_read(tmp_path):
    (folder := tmp_path / "sim_000000").mkdir()
    for frame in range(3):
        np.savez_compressed(folder / f"u_{frame:06d}.npz", np.full((4, 3), frame, np.float32))
    reader = BatchReader(Dataset.load(tmp_path), "u", frames=2)
    assert reader[:][:, :, 0, 0].tolist() == [[0, 1], [1, 2]]
    assert (reader.batch_spec().shape, reader.batch_spec().dtype) == ((None, 2, 4, 3), np.float32)


def test_arrays_are_the_callers_own_for_as_long_as_any_view_lives(record):
    reader = BatchReader(record([{"u": np.full((256, 256), n)} for n in range(6)]), ["u", "u"])
    first, second = reader[0]
    first += 9
    assert (second == 0).all()
    kept = [reader[n][0][3:4].T for n in range(3)] + [memoryview(reader[3][0])]
    for n in range(6):
        assert (reader[n][0] == n).all()
    assert [np.unique(view).tolist() for view in kept] == [[0], [1], [2], [3]]


@pytest.mark.parametrize("size", [3, 2000, 20_000, 200_000])
def test_damage_raises_with_the_frame_and_spares_the_others(record, size):
    rng = np.random.default_rng(0)
    frames = [{"a": rng.random(size), "b": rng.random(size)} for _ in range(3)]
    dataset = record(frames, compression="none")
    log = Path(dataset[0].path, "store/000001.log")
    data = bytearray(log.read_bytes())
    data[data.index(frames[1]["a"][:3].tobytes())] ^= 1
    log.write_bytes(data)
    reader = BatchReader(dataset, ["a", "b"])
    with pytest.raises(CorruptSceneError, match="frame 1, leaf 'a'"):
        reader[:]
    np.testing.assert_array_equal(reader[2][0], frames[2]["a"])
    if size > 3:  # A large leaf that is not asked for is not even read.
        np.testing.assert_array_equal(BatchReader(dataset, "b")[1], frames[1]["b"])


def test_a_reader_has_the_frames_that_existed_when_it_was_made(tmp_path):
    with Scene.create(tmp_path, background=True) as scene:
        scene.write({"u": 0})
        dataset = Dataset.load(tmp_path)
        early = BatchReader(scene, "u")
        scene.write({"u": 1})
        assert (
            BatchReader(scene, "u")[:].tolist() == BatchReader(dataset, "u")[:].tolist() == [0, 1]
        )
    assert early[:].tolist() == pickle.loads(pickle.dumps(early))[:].tolist() == [0]


def test_scenes_beyond_the_limit_are_opened_as_needed_and_must_be_the_same(record, monkeypatch):
    monkeypatch.setattr(_windows, "_FRAMES_KEPT_OPEN", 50)
    dataset = record(*([{"u": n}] for n in range(4)))
    reader = BatchReader(dataset, "u")
    shutil.rmtree(dataset[3].path)
    with Scene.create(Path(dataset[0].path).parent) as other:
        other.write({"u": -1})
    assert reader[:3].tolist() == [0, 1, 2]
    with pytest.raises(SceneNotFoundError, match="sim_000003"):
        reader[3]


@pytest.mark.usefixtures("unfolded")
def test_reading_creates_and_changes_no_file(record):
    dataset = record([{"u": 1.0}] * 3)
    root = Path(dataset[0].path).parent
    (root / "sim_000000/store/index").unlink()
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    list(BatchReader(dataset, ["u", TimeStream()]).all_batches(2))
    dataset.statistics()
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == before


def test_a_reader_without_examples_says_why(counted):
    with pytest.warns(UserWarning, match="no scene has more than 7 frames"):
        reader = BatchReader(counted, "u", frames=8)
    assert list(reader.all_batches()) == []
    with pytest.warns(UserWarning, match="no scenes"):
        assert len(BatchReader(counted[:0], "u")) == 0


@pytest.mark.parametrize(
    ("fields", "options", "error", "text"),
    [
        ("mesch", {}, MissingDataError, "None of the 3 scenes has a leaf 'mesch'.*'mesh'"),
        ({"u": np.ones(3)}, {}, InputError, "struct.names"),
        ("u", {"frames": 0}, InputError, "frames must be at least 1"),
        ("u", {"frames": 2.0}, InputTypeError, "frames must be a whole number"),
        ("u", {"frames": "whole"}, InputError, "'all'"),
        ("u", {"frames": "all", "shift": 2}, InputError, "no shift"),
        ("u", {"stride": 2}, InputError, "shift=2"),
        ("u", {"shift": 0}, InputError, "shift must be at least 1"),
    ],
)
def test_bad_arguments_are_refused_at_once(counted, fields, options, error, text):
    with pytest.raises(error, match=text):
        BatchReader(counted, fields, **options)
