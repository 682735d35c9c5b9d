import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from simlog import EventReader, Scene, span, struct
from simlog.errors import IncompatibleStructs, InputError, InputTypeError, MissingDataError
from simlog.tf import Session, build_graph_input, placeholder

v1 = tf.compat.v1


def test_a_struct_of_fetches_is_evaluated_in_one_run(session):
    counter, noise, array = tf.Variable(0), tf.random.normal([3]), np.ones(2)
    weight = tf.Variable(2.0)
    session.initialize_variables()
    count = counter.assign_add(1).op
    fetches = {
        "a": noise,
        "b": (-noise, count, count),
        "w": weight,
        "as is": [None, array, "add:0"],
    }
    results = session.run(fetches)
    np.testing.assert_array_equal(results["a"], -results["b"][0])
    assert (results["b"][1:], results["w"], session.run(counter)) == ((None, None), 2, 1)
    assert list(map(id, results["as is"])) == list(map(id, fetches["as is"]))


def test_sparse_and_ragged_tensors_are_fetched_and_fed(session):
    sparse = v1.sparse_placeholder(tf.float32)
    value = v1.SparseTensorValue(np.array([[1]]), np.float32([5]), np.array([3]))
    fetches = [tf.sparse.to_dense(sparse), sparse, tf.ragged.constant([[1], [2, 3]])]
    dense, again, ragged = session.run(fetches, [({"s": sparse}, {"s": value})])
    assert (dense.tolist(), again.values.tolist()) == ([0, 5, 0], [5])
    assert ragged.to_list() == [[1], [2, 3]]


def test_callables_run_beside_tensors_and_constants_pass_through(session, fluid):
    inputs, _ = build_graph_input(fluid())
    with struct.unsafe():
        batch = struct.map(lambda leaf: leaf[None], fluid(3))
    state, doubled = session.run([inputs, lambda n: 2 * n], {inputs: batch, "n": 4})
    assert (struct.compare([state, batch]), doubled) == (set(), 8)


def test_feeds_are_matched_by_key_and_take_any_library_s_arrays(session):
    inputs = placeholder({"a": (2,), "b": [(2,), (2,)], "c": (1, 2)})
    values = {"c": [[7, 8]], "b": (jnp.array([3, 4]), torch.tensor([5.0, 6.0], requires_grad=True))}
    results = session.run(inputs, [(inputs, {**values, "a": np.float64([1, 2])})])
    assert np.concatenate(struct.flatten(results), None).tolist() == [1, 2, 3, 4, 5, 6, 7, 8]


def test_any_tensor_can_be_fed_by_itself_or_by_name(session):
    middle = tf.add(placeholder(()), 1, name="middle")
    text = placeholder((), tf.string)
    assert session.run(2 * middle, {middle: 4}) == 8
    assert session.run([2 * middle, text + "b"], {"middle:0": 5, text: b"\0"}) == [10, b"\0b"]


@pytest.mark.parametrize(
    ("change", "error", "text"),
    [
        ({"grid": {}}, IncompatibleStructs, r"missing \['grid.u'\], extra \[\]"),
        ({"grid": {"u": [1, 2], "v": 0}}, IncompatibleStructs, r"missing \[\], extra \['grid.v'\]"),
        ({"grid": np.ones(2)}, IncompatibleStructs, r"ndarray at 'grid'.*\['u'\]"),
        ({"grid": {"u": [1, 2, 3]}}, InputError, r"'grid.u'.*\(3,\).*\(2,\)"),
        ({"grid": {"u": None}}, InputTypeError, "'grid.u'.*None"),
        ({"grid": {"u": {"x": 1}}}, InputTypeError, "'grid.u'.*dict"),
        ({"grid": {"u": [1j, 2]}}, InputTypeError, "'grid.u'.*imaginary"),
        ({"n": 1.5}, InputTypeError, "'n'.*int32 cannot hold"),
        ({"n": np.int64(2**40)}, InputTypeError, "'n'.*int32 cannot hold"),
        ({"dx": 0.25}, InputError, "'dx'.*not a graph tensor"),
    ],
)
def test_a_feed_that_does_not_fit_names_its_leaf(session, change, error, text):
    inputs = {"grid": {"u": placeholder((2,))}, "n": placeholder((), np.int32), "dx": 0.5}
    good = {"grid": {"u": [1, 2]}, "n": 3.0, "dx": 0.5}
    assert session.run(inputs, [(inputs, good)])["n"] == 3
    with pytest.raises(error, match=text):
        session.run(inputs, [(inputs, good | change)])


def test_feeds_that_would_have_no_effect_are_refused(session):
    x, variable = placeholder(()), tf.Variable(1.0)
    with tf.Graph().as_default():
        foreign = placeholder(())
    for feeds, text in [
        ({"x": 1}, "no fetch is a callable"),
        ({"nowhere:0": 1}, "no tensor of the graph"),
        ([(x, 1), ([x], [2])], "two values"),
        ([(np.ones(2), np.ones(2))], "holds no graph tensor"),
        ([(variable, 2)], "variable.assign"),
        ({variable.name: 2}, "variable's handle"),
        ({placeholder((), tf.string): 2}, "takes strings"),
        ([({"far": foreign}, {"far": 1})], "'far'.*another graph"),
    ]:
        with pytest.raises((InputError, InputTypeError), match=text):
            session.run(x, feeds)
    with pytest.raises(InputError, match="'far'.*another graph"):
        session.run({"near": x, "far": foreign}, {x: 1})


def test_each_key_gets_one_run_with_the_graph(session, scene):
    x = placeholder({"x": ()})["x"]
    v1.summary.scalar("double", 2 * x)
    merged = v1.summary.merge_all()
    for key, value in [("train", 1), (0, 2), ("train", 3)]:
        assert session.run([x], {x: value}, key, merged_summary=merged) == [value]
    session.close()
    assert sorted(os.listdir(scene.subpath("summary"))) == ["0", "train"]
    for key, expected in [("train", [(0, 2), (1, 6)]), (0, [(0, 4)])]:
        run = EventAccumulator(scene.subpath(f"summary/{key}")).Reload()
        assert [(point.step, point.value) for point in run.Scalars("double")] == expected
        assert "x" in [node.name for node in run.Graph().node]
        assert run.Tags()["run_metadata"] == []


@pytest.mark.parametrize(
    "summary",
    [
        lambda x: {"a": x, "b": 2.0},
        lambda x: [v1.summary.scalar("a", x), v1.summary.scalar("b", 2.0)],
        lambda x: {"v1": v1.summary.scalar("a", x), "b": tf.constant(2.0)},
        lambda x: lambda result: {"a": result, "b": 2.0},
    ],
    ids=["struct", "list of summaries", "mixed", "function"],
)
def test_every_form_of_summary_comes_from_the_run_that_gave_the_results(session, scene, summary):
    noise = tf.random.normal(())
    result = session.run(noise, None, "sim", 5, summary(noise))
    run = EventReader(scene.subpath("summary/sim"))
    assert [(p.step, p.value) for tag in "ab" for p in run.scalars(tag)] == [(5, result), (5, 2)]


def test_a_trace_holds_the_operations_inside_their_runs(session, scene):
    x = placeholder((200, 200))
    y = tf.reduce_sum(tf.matmul(x, x, name="product"))
    with session.profiler() as profiler, span("all"):
        for _ in range(2):
            session.run(y, {x: np.ones((200, 200))}, "train", None, {"y": y})
            y = tf.negative(y, name="added")
    events = json.loads(Path(profiler.path).read_text())["traceEvents"]
    runs, products = ([e for e in events if e["name"] == name] for name in ("run", "product"))
    assert len(runs) == 2
    for run, product in zip(runs, products, strict=True):
        assert (
            run["ts"] <= product["ts"] <= product["ts"] + product["dur"] <= run["ts"] + run["dur"]
        )
        assert "MatMul" in product["args"]["op"]
    assert ("product", "op", 2) in [cost[:3] for cost in profiler.costs()]
    run = EventAccumulator(scene.subpath("summary/train")).Reload()
    assert run.Tags()["run_metadata"] == ["step_0", "step_1"]
    traced = [
        node.node_name for node in run.RunMetadata("step_1").step_stats.dev_stats[0].node_stats
    ]
    assert "added" in traced
    assert "added" in [node.name for node in run.Graph().node]


def test_threads_trace_their_own_runs_at_the_same_time(graph):
    barrier = threading.Barrier(2, timeout=60)
    waits = [tf.numpy_function(barrier.wait, [], tf.int64, name=name) for name in "ab"]
    config = v1.ConfigProto(inter_op_parallelism_threads=2, use_per_session_threads=True)

    def trace(wait):
        with parallel.profiler() as profiler:
            parallel.run(wait)
        return {cost.name for cost in profiler.costs()}

    with v1.Session(config=config) as raw, ThreadPoolExecutor(2) as pool:
        parallel = Session(None, raw)
        assert list(pool.map(trace, waits)) == [{"run", "a"}, {"run", "b"}]


def test_variables_are_saved_and_restored_in_a_moved_scene(tmp_path):
    with Scene.create(tmp_path) as scene, tf.Graph().as_default(), Session(scene) as session:
        weight = tf.Variable([1.0, 2.0], name="weight")
        session.initialize_variables()
        session.save()
        session.run(weight.assign([3.0, 4.0]))
        directory = session.save()
    assert [path.name for path in Path(directory).glob("*.index")] == ["variables-1.index"]
    moved = Path(scene.path).rename(tmp_path / "moved[1]")
    with Scene.at(moved) as scene, tf.Graph().as_default(), Session(scene) as session:
        weight = tf.Variable([0.0, 0.0], name="weight")
        session.restore()
        assert session.run(weight).tolist() == [3, 4]
        tf.Variable(0.0, name="weights")
        with pytest.raises(MissingDataError, match="no variable 'weights'. Did you mean 'weight'"):
            session.restore()
    with tf.Graph().as_default(), Session(None) as session:
        tf.Variable([0.0], name="weight")
        with pytest.raises(InputError, match=r"'weight'.*\(1,\).*\(2,\)"):
            session.restore(moved / "checkpoint")
        with pytest.raises(MissingDataError, match="no checkpoint"):
            session.restore(tmp_path)
        with pytest.raises(InputError, match="name a directory"):
            session.save()


def test_a_session_works_outside_the_graph_s_block(tmp_path):
    with tf.Graph().as_default() as graph:
        weight = tf.Variable(2.0)
        three = tf.constant(3)
    with Session(None, graph=graph) as session:
        session.initialize_variables()
        session.restore(session.save(tmp_path))
        assert session.run([weight, tf.constant(1)], None, "unlogged", 0, {"w": weight}) == [2, 1]
    with Session(None) as session:
        with pytest.raises(InputError, match="graph=graph"):
            session.initialize_variables()
        assert session.run(three) == 3
        assert session.graph is graph


def test_keras_variables_are_fetched(session):
    layer = tf.keras.layers.Dense(1, kernel_initializer="ones")
    output = layer(tf.ones((1, 2)))
    session.initialize_variables()
    output, (kernel, bias) = session.run([output, layer.weights])
    assert (output.tolist(), kernel.tolist(), bias.tolist()) == ([[2]], [[1], [1]], [0])


def test_closing_leaves_the_user_s_session_open(graph):
    one = tf.constant(1)
    with v1.Session() as theirs:
        with Session(None, theirs) as session:
            assert session.run(one) == 1
        assert theirs.run(one) == 1
    with pytest.raises(InputError, match="closed"):
        session.run(one)


def test_eager_mode_stays_on():
    assert tf.executing_eagerly()
    with pytest.raises(InputError, match=r"tf.Graph\(\).as_default"):
        placeholder((2,))


def test_without_tensorflow_the_error_names_the_extra():
    program = "import sys; sys.modules['tensorflow'] = None; import simlog.tf"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install ".[tensorflow]"' in result.stderr
