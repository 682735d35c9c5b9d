import numpy as np
import pytest
import tensorflow as tf
import torch

from simlog import BatchReader, Dataset, Scene, SourceStream, struct
from simlog.errors import CorruptSceneError, IncompatibleStructs, InputError, InputTypeError
from simlog.tf import build_graph_input, dataset_handle, placeholder


def test_placeholders_are_named_by_leaf_path(graph):
    shapes = {"grid": [(None, 3), ()], "_odd key": [None, 2], "any": None, "t": tf.TensorShape([1])}
    found = [(p.name, p.shape, p.dtype) for p in struct.flatten(placeholder(shapes))]
    assert found == [
        ("grid.0:0", (None, 3), tf.float32),
        ("grid.1:0", (), tf.float32),
        ("._odd_key:0", (None, 2), tf.float32),
        ("any:0", tf.TensorShape(None), tf.float32),
        ("t:0", (1,), tf.float32),
    ]
    typed = placeholder({"a": (), "b": ()}, {"b": "int64", "a": np.float16})
    assert struct.dtype(typed) == {"a": tf.float16, "b": tf.int64}


def test_inputs_take_their_types_from_any_state(graph):
    state = {"t": 0.5, "n": 1, "label": "a", "none": None, "x": torch.ones(2, dtype=torch.bfloat16)}
    inputs, names = build_graph_input(state)
    assert names == {"t": "t", "n": "n", "label": "label", "none": None, "x": "x"}
    assert inputs.pop("none") is None
    assert struct.flatten(struct.dtype(inputs)) == [tf.float64, tf.int64, tf.string, tf.bfloat16]
    assert inputs["x"].shape == (None, 2)
    assert build_graph_input(np.ones(3))[1] == "unnamed"


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: placeholder({"a": np.ones(3)}), InputTypeError, "'a'.*staticshape"),
        (lambda: placeholder({"a": (-1, 2)}), InputTypeError, r"'a'.*\(None, 64\)"),
        (lambda: placeholder({"a": ()}, "floaty"), InputTypeError, "floaty.*'a'"),
        (lambda: placeholder({"a": ()}, {"b": int}), IncompatibleStructs, r"missing \['a'\]"),
        (lambda: dataset_handle({"a": ()}, int, 2), InputError, "'a' needs a batch axis"),
        (lambda: dataset_handle((None,), int, 0), InputError, "at least 1"),
        (lambda: dataset_handle({}, int), InputError, "at least one leaf"),
        (lambda: build_graph_input({"a": object()}), InputTypeError, "object.*'a'"),
        (lambda: build_graph_input({"a": 1}, "queue"), InputError, "'queue'"),
    ],
)
def test_bad_inputs_are_explained(graph, call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_a_batch_feeds_the_placeholders_as_it_is(session, fluid, recorded):
    inputs, names = build_graph_input(fluid())
    batch = BatchReader(recorded, names)[2:5]
    assert struct.compare([session.run(inputs, {inputs: batch}), batch]) == set()
    assert batch.density[:, 0].tolist() == [2, 3, 4]


@pytest.mark.parametrize("input_type", ["placeholder", "dataset_handle"])
def test_frames_take_a_batch_of_windows_or_a_list(session, fluid, recorded, input_type):
    frames, feeding = build_graph_input(fluid(), input_type, frames=3)
    names = feeding if input_type == "placeholder" else feeding["names"]
    windows = BatchReader(recorded, names, frames=3)[[1, 5]]
    singles = [BatchReader(recorded, names)[[1 + i, 5 + i]] for i in range(3)]
    for feeds in ([(frames, windows)], {tuple(frames): windows}, [(frames, singles)]):
        assert struct.compare([session.run(frames, feeds), singles]) == set()


def test_frames_of_a_list_state_are_not_mistaken_for_its_items(session):
    frames, _ = build_graph_input([0.0, 0.0], frames=2)
    a, b = np.array([[1.0, 2.0]]), np.array([[3.0, 4.0]])
    assert np.ravel(session.run(frames, [(frames, [a, b])])).tolist() == [1, 3, 2, 4]


def test_a_dataset_of_the_user_s_own_fits_a_handle(session):
    frames, handle = dataset_handle({"b": (None, 2), "a": (None,)}, np.float32, frames=3)
    b, a = np.arange(24, dtype="f4").reshape(4, 3, 2), -np.arange(12, dtype="f4").reshape(4, 3)
    elements = tf.data.Dataset.from_tensor_slices((b, a)).batch(4)
    value = session.run(tf.compat.v1.data.make_one_shot_iterator(elements).string_handle())
    expected = [{"b": b[:, i], "a": a[:, i]} for i in range(3)]
    assert struct.compare([session.run(frames, {handle: value}), expected]) == set()


def test_the_feed_alone_switches_between_readers(session, fluid, recorded):
    (first, second), feeding = build_graph_input(fluid(), "dataset_handle", frames=2)
    assert feeding["shapes"].velocity == ((None, 4, 2),)
    assert (feeding["dtypes"].velocity, feeding["frames"]) == ((tf.float64,), 2)
    near = session.reader_handle(BatchReader(recorded, feeding["names"], frames=2), 5)
    # Other containers, another order and another type: only the keys count.
    fields = {"velocity": ["velocity.0"], "density": SourceStream("density") * np.float64(10)}
    far = session.reader_handle(BatchReader(recorded, fields, frames=2, stride=8), 2, loop=False)

    def pairs(handle):
        fetches = [first.density[:, 0], second.velocity[0][:, 0, 0]]
        return np.transpose(session.run(fetches, {feeding["iterator_handle"]: handle})).tolist()

    assert pairs(near)[-1] == [4, -5]
    assert pairs(far) == [[0, -8], [10, -9]]
    assert pairs(near) == [[5, -6], [6, -7], [7, -8], [8, -9]]
    assert pairs(near)[0] == [0, -1]
    with pytest.raises(tf.errors.OutOfRangeError):
        pairs(far)


def test_a_trace_shows_the_loading_behind_a_handle(session, recorded):
    density, handle = dataset_handle((None, 4), np.float32)
    feeds = {handle: session.reader_handle(BatchReader(recorded, "density"), 2)}
    session.run(density, feeds)
    with session.profiler() as profiler:
        session.run(density, feeds)
    assert ("load batch", "data", 1) in [cost[:3] for cost in profiler.costs()]


def test_a_reader_that_does_not_fit_is_refused_at_once(session, recorded):
    reader = BatchReader(recorded, {"x": "density"})
    with pytest.raises(InputError, match="0 dataset handles"):
        session.reader_handle(reader)
    _, windows = dataset_handle({"x": (None, 4)}, np.float32, frames=2)
    _, other = dataset_handle({"y": (None, 4)}, np.float32)
    fixed, fixed_handle = dataset_handle({"x": (8, 4)}, np.float32)
    with pytest.raises(InputError, match="3 dataset handles"):
        session.reader_handle(reader)
    with pytest.raises(InputError, match=r"\(None, 4\) at 'x'.*frames=2"):
        session.reader_handle(reader, iterator_handle=windows)
    with pytest.raises(IncompatibleStructs, match=r"missing \['y'\], extra \['x'\]"):
        session.reader_handle(reader, iterator_handle=other)
    with pytest.raises(InputError, match="string placeholder"):
        session.reader_handle(reader, iterator_handle=fixed)
    feeds = {fixed_handle: session.reader_handle(reader, 8, iterator_handle=fixed_handle)}
    session.run(fixed, feeds)
    with pytest.raises(InputError, match=r"\(2, 4\) at 'x'.*last='skip'"):
        session.run(fixed, feeds)


def test_damaged_data_raises_the_reader_s_own_error(session, tmp_path):
    values = np.random.default_rng(0).random((100, 10_000))
    with Scene.create(tmp_path / "damaged", compression="none") as scene:
        for row in values:
            scene.write({"x": row})
    for path in filter(lambda path: path.is_file(), (tmp_path / "damaged").rglob("*")):
        path.write_bytes(path.read_bytes().replace(values[1, :2].tobytes(), bytes(16)))
    x, handle = dataset_handle((None, 10_000), np.float64)
    feeds = {handle: session.reader_handle(BatchReader(Dataset.load(tmp_path / "damaged"), "x"))}
    np.testing.assert_array_equal(session.run(x, feeds), values[:1])
    with pytest.raises(CorruptSceneError, match="frame 1"):
        session.run(x, feeds)
