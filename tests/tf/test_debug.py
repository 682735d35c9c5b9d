import numpy as np
import pytest
import tensorflow as tf

from simlog.errors import InputError, InputTypeError
from simlog.tf import DebugGraph, placeholder


@pytest.fixture
def model(session):
    x = placeholder({"x": (2,)})["x"]
    folded = tf.add(1.0, 2.0, name="folded")
    _, second = tf.split(x * folded, 2, name="parts")
    return x, folded, second, tf.exp(second, name="y")


def test_gated_tensors_are_listed_with_their_values(session, model):
    x, folded, second, y = model
    weight = tf.Variable(5.0, name="weight")
    session.initialize_variables()
    run = session.watch({"y": y}, {x: [1, 0]}, tensors=[second, folded, weight, x], gated=True)
    assert run.results == {"y": [1]}
    assert [value.tolist() for value in run.values] == [[0], 3, 5, [1, 0]]
    (graph,) = run.graphs
    assert "__copy_parts_1" in [node.name for node in graph.graph_def.node]
    assert sorted(graph.gated_tensors()) == [
        ("_arg_x_0_0", "_Arg", 0, "DebugIdentity"),
        ("folded", "Const", 0, "DebugIdentity"),
        ("parts", "Split", 1, "DebugIdentity"),
        ("weight/Read/ReadVariableOp", "ReadVariableOp", 0, "DebugIdentity"),
    ]


def test_nothing_is_listed_where_nothing_is_gated_and_dumps_are_kept(session, model, tmp_path):
    x, _, second, y = model
    (graph,) = session.watch(y, {x: [1, 2]}, tensors=second, url=f"file://{tmp_path}").graphs
    before = graph.graph_def.SerializeToString(deterministic=True)
    assert graph.gated_tensors() == []
    assert graph.graph_def.SerializeToString(deterministic=True) == before
    assert DebugGraph(session.graph.as_graph_def()).gated_tensors() == []
    (dump,) = tmp_path.rglob("parts_1_DebugIdentity_*")
    event = tf.compat.v1.Event.FromString(dump.read_bytes())
    assert tf.make_ndarray(event.summary.value[0].tensor).tolist() == [6]


def test_each_debug_op_has_its_own_entry(session, model):
    x, *_, y = model
    ops = ["DebugNanCount", "DebugNumericSummary(mute_if_healthy=true)"]
    with session.profiler() as profiler:
        run = session.watch(y, {x: [0, np.nan]}, tensors=y, debug_ops=ops, gated=True)
    assert len(run.graphs[0].gated_tensors()) == 2
    assert run.graphs[0].gated_tensors("DebugNanCount") == [("y", "Exp", 0, "DebugNanCount")]
    assert "y" in [cost.name for cost in profiler.costs()]


def test_bad_watches_are_explained(session, model):
    y = model[-1]
    with pytest.raises(InputError, match="file:///"):
        session.watch(y, tensors=y, url="dumps")
    with pytest.raises(InputError, match="no graph tensor"):
        session.watch(y, tensors="y")
    with pytest.raises(InputTypeError, match="Operation at 'a'"):
        session.watch(y, tensors={"a": y.op})
    with pytest.raises(InputTypeError, match="takes a GraphDef"):
        DebugGraph(session.graph)
