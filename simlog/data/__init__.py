"""From scenes to batches for training."""

from simlog.data._batches import Batches
from simlog.data._channels import Channels
from simlog.data._dataset import Dataset
from simlog.data._loader import Loader
from simlog.data._normalized import NormalizedStream
from simlog.data._ragged import ListStream, PaddedStream
from simlog.data._reader import ArraySpec as ArraySpec
from simlog.data._reader import BatchReader
from simlog.data._scene_streams import (
    FrameStream,
    PropertyStream,
    SceneIndexStream,
    StaticStream,
    TimeStream,
)
from simlog.data._space import Flip, Roll, Rotate90
from simlog.data._statistics import Statistics
from simlog.data._streams import DataStream, MapStream, SourceStream

# The names that are imported `as` themselves are for simlog's other packages, and are not public.
__all__ = [
    "BatchReader",
    "Batches",
    "Channels",
    "DataStream",
    "Dataset",
    "Flip",
    "FrameStream",
    "ListStream",
    "Loader",
    "MapStream",
    "NormalizedStream",
    "PaddedStream",
    "PropertyStream",
    "Roll",
    "Rotate90",
    "SceneIndexStream",
    "SourceStream",
    "StaticStream",
    "Statistics",
    "TimeStream",
]
