"""TensorFlow: graph sessions and inputs, gradients, debug watches and `tf.data` pipelines.

Importing this leaves eager mode as it is. Build graphs inside `with tf.Graph().as_default():`.
"""

from simlog.tf._dataset import dataset
from simlog.tf._debug import DebugGraph, GatedTensor, WatchedRun
from simlog.tf._gradients import gradients
from simlog.tf._inputs import build_graph_input, dataset_handle, placeholder
from simlog.tf._session import Session

__all__ = [
    "DebugGraph",
    "GatedTensor",
    "Session",
    "WatchedRun",
    "build_graph_input",
    "dataset",
    "dataset_handle",
    "gradients",
    "placeholder",
]
