"""The kinds of summary, and how TensorBoard tells them apart."""

from collections.abc import Callable
from typing import TypeAlias

from simlog.proto import summary_pb2 as pb

Value: TypeAlias = pb.Summary.Value
# Takes a tag, and what was done to its data to make it fit.
Warn: TypeAlias = Callable[[str, str], None]

SCALARS = "scalars"
HISTOGRAMS = "histograms"
IMAGES = "images"
AUDIO = "audio"
TEXT = "text"
POINTS = "points"
TENSORS = "tensors"
RUN_METADATA = "run_metadata"
HPARAMS = "hparams"
GRAPH = "graph"
META_GRAPH = "meta_graph"

# Kinds that describe the whole run. A rewind leaves them alone.
STEPLESS = (HPARAMS, GRAPH, META_GRAPH)
STEPPED = (SCALARS, HISTOGRAMS, IMAGES, AUDIO, TEXT, POINTS, TENSORS, RUN_METADATA)

HPARAMS_TAG = "_hparams_/session_start_info"
GRAPH_TAG = "__run_graph__"  # TensorBoard's own name for it.
META_GRAPH_TAG = "__run_meta_graph__"

_PLUGINS = {
    SCALARS: ("scalars", pb.DATA_CLASS_SCALAR),
    HISTOGRAMS: ("histograms", pb.DATA_CLASS_TENSOR),
    IMAGES: ("images", pb.DATA_CLASS_BLOB_SEQUENCE),
    AUDIO: ("audio", pb.DATA_CLASS_BLOB_SEQUENCE),
    TEXT: ("text", pb.DATA_CLASS_TENSOR),
    POINTS: ("mesh", pb.DATA_CLASS_TENSOR),
    HPARAMS: ("hparams", pb.DATA_CLASS_TENSOR),
}
_BY_PLUGIN = {plugin: kind for kind, (plugin, _) in _PLUGINS.items()}
# TensorFlow 2 logs run metadata as a summary.
_BY_PLUGIN |= dict.fromkeys(("graph_run_metadata", "graph_run_metadata_graph"), RUN_METADATA)
_BY_FIELD = {"simple_value": SCALARS, "histo": HISTOGRAMS, "image": IMAGES, "audio": AUDIO}


def new_value(tag: str, kind: str, content: bytes = b"") -> Value:
    """A value, as yet without data, that says which dashboard it is for."""
    value = Value(tag=tag)
    value.metadata.plugin_data.plugin_name, value.metadata.data_class = _PLUGINS[kind]
    value.metadata.plugin_data.content = content
    return value


def kind_of(value: Value, earlier: str | None = None) -> str | None:
    """The kind of `value`, or None if it holds nothing.

    `earlier` is the kind that the tag had before: some writers name the dashboard only once.
    """
    field = value.WhichOneof("value")
    if field in _BY_FIELD:
        return _BY_FIELD[field]
    plugin = value.metadata.plugin_data.plugin_name
    if plugin == "hparams":
        return HPARAMS
    if field != "tensor":
        return None
    kind = _BY_PLUGIN.get(plugin, TENSORS) if plugin else earlier or TENSORS
    # A list of images starts with their width and height.
    return None if kind == IMAGES and len(value.tensor.string_val) <= 2 else kind
