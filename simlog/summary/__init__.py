"""TensorBoard runs: write them, read them back and serve them, without TensorFlow."""

from simlog.summary._entries import Audio, Histogram, Image, Scalar, Tensor, Text
from simlog.summary._monitor import Monitor
from simlog.summary._reader import EventReader
from simlog.summary._tensorboard import Tensorboard
from simlog.summary._writer import SummaryWriter

__all__ = [
    "Audio",
    "EventReader",
    "Histogram",
    "Image",
    "Monitor",
    "Scalar",
    "SummaryWriter",
    "Tensor",
    "Tensorboard",
    "Text",
]
