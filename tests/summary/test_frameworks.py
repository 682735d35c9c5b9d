"""Other libraries' arrays, messages and event files."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorboardX
import tensorflow as tf
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter as TorchWriter

from simlog import EventReader
from simlog.errors import InputTypeError
from simlog.proto.tensor_pb2 import TensorProto
from simlog.summary._tensors import from_tensor

ARRAYS = {
    "jax bfloat16": lambda x: jnp.asarray(x, jnp.bfloat16),
    "jax float8": lambda x: jnp.asarray(x, jnp.float8_e5m2),
    "torch with gradient": lambda x: torch.tensor(x, requires_grad=True),
    "torch bfloat16": lambda x: torch.tensor(x).to(torch.bfloat16),
    "torch float8": lambda x: torch.tensor(x).to(torch.float8_e4m3fn),
    "tensorflow variable": tf.Variable,
    "tensorflow bfloat16": lambda x: tf.cast(x, tf.bfloat16),
}


@pytest.mark.parametrize("convert", ARRAYS.values(), ids=ARRAYS)
def test_a_frameworks_arrays_log_as_numpys_do(writer, read, curve, convert):
    grid = np.arange(20).reshape(4, 5) % 5 / 4
    for step, make in enumerate([np.asarray, convert]):
        writer.scalar("scalar", make(np.array(0.5)), step)
        writer.histogram("histogram", make(grid), step)
        writer.image("image", make(grid), step)
        writer.audio("audio", make(grid[:, :2]), step)
        writer.log({"field": make(grid), "points": make(grid[:, :3])}, step)
    reader = read()
    assert curve("scalar") == [(0, 0.5), (1, 0.5)]
    for first, second in [
        reader.histograms("histogram"),
        reader.images("image"),
        reader.images("field"),
        reader.audio("audio"),
        reader.points("points"),
    ]:
        np.testing.assert_array_equal(first[1], second[1])


def test_jax_keys_are_passed_over_and_tracers_are_refused_by_name(writer, read):
    writer.log({"key": jax.random.key(0), "x": jnp.ones(())}, jnp.asarray(4))
    assert [tag for tags in read().tags().values() for tag in tags] == ["x"]
    assert read().last_step == 4
    with pytest.raises(InputTypeError, match="'x'.*outside jit"):
        jax.jit(lambda x: writer.log({"x": x}, 5))(1.0)


def test_tensorflows_messages_reach_tensorboards_reader_whole(writer, run, read):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, (), name="x")
        summary, metadata = v1.summary.scalar("twice", 2 * x), v1.RunMetadata()
        options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
        serialized = session.run(summary, {x: 2}, options, metadata)
        meta_graph = v1.train.export_meta_graph()
    writer.add_summary(serialized, 1)
    writer.add_summary(v1.Summary.FromString(serialized), 2)
    writer.add_summary(tf.constant(serialized), 3)
    writer.add_event(v1.Event(step=4, wall_time=7.0, summary=v1.Summary.FromString(serialized)))
    writer.add_meta_graph(meta_graph)
    assert [node.name for node in read().graph().node] == [n.name for n in graph.get_operations()]
    writer.add_graph(graph)
    writer.add_run_metadata(metadata, "trace", 4)
    with pytest.raises(InputTypeError, match="GraphDef.*not RunMetadata"):
        writer.add_graph(metadata)

    theirs = EventAccumulator(str(run)).Reload()
    assert [(p.step, p.value) for p in theirs.Scalars("twice")] == [(s, 4) for s in (1, 2, 3, 4)]
    assert theirs.Scalars("twice")[-1].wall_time == 7
    for ours, peer, original in [
        (read().graph(), theirs.Graph(), graph.as_graph_def(add_shapes=True)),
        (read().meta_graph(), theirs.MetaGraph(), meta_graph),
        (read().run_metadata("trace"), theirs.RunMetadata("trace"), metadata),
    ]:
        for copy in (ours, peer):
            assert type(original).FromString(copy.SerializeToString()) == original


@pytest.mark.parametrize("peer", [TorchWriter, tensorboardX.SummaryWriter])
def test_reads_what_torch_and_tensorboardx_write(run, read, curve, peer):
    pixels = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
    with peer(str(run)) as theirs:
        for step in range(4):
            theirs.add_scalar("loss", step / 2, step)
        theirs.add_histogram("h", np.arange(10.0), 1)
        theirs.add_image("i", pixels, 1, dataformats="HWC")
        theirs.add_text("t", "é", 1)
        theirs.add_mesh("m", torch.ones(1, 2, 3), global_step=1)
    with peer(str(run), purge_step=2, filename_suffix="b") as theirs:
        theirs.add_scalar("other", 1, 2)
    reader = read()
    assert curve("loss") == [(0, 0), (1, 0.5)]
    assert reader.histograms("h")[0].counts.sum() == 10
    np.testing.assert_array_equal(reader.images("i")[0].pixels(), pixels)
    assert reader.text("t/text_summary")[0].value == ["é"]
    assert reader.points(*reader.tags()["points"])[0].value.tolist() == [[1, 1, 1]] * 2


def test_reads_any_tensor_that_tf_summary_writes(run, read):
    values = {"matrix": np.eye(2), "flags": np.array([True, False])}
    with tf.summary.create_file_writer(str(run)).as_default():
        for tag, value in values.items():
            tf.summary.write(tag, value, step=2)
        tf.summary.flush()
    assert read().tags()["tensors"] == ["flags", "matrix"]
    for tag, value in values.items():
        np.testing.assert_array_equal(read().tensors(tag)[0].value, value, strict=True)


@pytest.mark.parametrize(
    "name", ["half", "bfloat16", "double", "complex64", "int8", "int64", "uint16", "uint64", "bool"]
)
def test_tensors_decode_as_tensorflow_decodes_them(name):
    dtype = tf.as_dtype(name)
    array = np.arange(6).reshape(2, 3).astype(dtype.as_numpy_dtype)
    for proto in [tf.make_tensor_proto(array), tf.make_tensor_proto(array[0, 1], shape=(2, 2))]:
        ours = from_tensor(TensorProto.FromString(proto.SerializeToString()))
        np.testing.assert_array_equal(ours, tf.make_ndarray(proto), strict=True)


@pytest.mark.parametrize("peer", [TorchWriter, tensorboardX.SummaryWriter])
def test_points_that_a_peer_logged_under_one_step_can_all_be_read(run, peer):
    points = [(0, 1), (0, 2), (1, 3), (2, 4), (1, 5)]
    with peer(str(run)) as writer:
        for step, value in points:
            writer.add_scalar("loss", value, step)
            writer.add_text("note", str(value), step)
    assert [point[:2] for point in EventReader(run).scalars("loss")] == [(0, 2), (1, 5)]
    reader = EventReader(run, repeats="all")
    assert [point[:2] for point in reader.scalars("loss")] == sorted(points)
    assert [text.value for text in reader.text("note/text_summary")] == [[n] for n in "12354"]
    with pytest.raises(ValueError, match="repeats must be"):
        EventReader(run, repeats="first")
