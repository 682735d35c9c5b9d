"""Events that pass their checksums, but do not hold what their kind requires."""

import pytest

from simlog import CorruptSceneError, EventReader, records
from simlog.proto.event_pb2 import Event


def tensor(plugin, shape, **values):
    value = {
        "tag": "t",
        "metadata": {"plugin_data": {"plugin_name": plugin}},
        "tensor": {"tensor_shape": {"dim": [{"size": size} for size in shape]}, **values},
    }
    return Event(summary={"value": [value]})


@pytest.mark.parametrize(
    ("event", "read"),
    [
        (Event(graph_def=b"\xff"), lambda reader: reader.graph()),
        (Event(meta_graph_def=b"\xff"), lambda reader: reader.meta_graph()),
        (
            Event(tagged_run_metadata={"tag": "t", "run_metadata": b"\xff"}),
            lambda reader: reader.run_metadata("t"),
        ),
        (tensor("histograms", [2], dtype=2, double_val=[1, 2]), lambda r: r.histograms("t")),
        (tensor("other", [2**40], dtype=2, double_val=[1]), lambda r: r.tensors("t")),
        (tensor("other", [2], dtype=2, tensor_content=b"123"), lambda r: r.tensors("t")),
        (tensor("other", [1], dtype=6, int_val=[300]), lambda r: r.tensors("t")),
        (tensor("text", [1], dtype=3, int_val=[1]), lambda r: r.text("t")),
        (tensor("text", [2**40, 0], dtype=7), lambda r: r.text("t")),
        (tensor("audio", [1, 2], dtype=3, int_val=[1]), lambda r: r.audio("t")),
    ],
)
def test_a_malformed_event_is_reported_as_damage(tmp_path, event, read):
    (tmp_path / "events.out.tfevents.1").write_bytes(records.frame(event.SerializeToString()))
    with pytest.raises(CorruptSceneError, match="holds a malformed event"):
        read(EventReader(tmp_path))
