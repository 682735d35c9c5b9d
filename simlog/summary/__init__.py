"""TensorBoard runs: write them, read them back and serve them, without TensorFlow."""

from simlog.summary._entries import Audio, Histogram, Image, Scalar, Tensor, Text
from simlog.summary._files import blank_damage as blank_damage
from simlog.summary._input import as_step as as_step
from simlog.summary._logged_arrays import SceneNotes as SceneNotes
from simlog.summary._monitor import Monitor
from simlog.summary._reader import EventReader
from simlog.summary._tensorboard import LaunchError as LaunchError
from simlog.summary._tensorboard import Tensorboard
from simlog.summary._values import hparams_summary as hparams_summary
from simlog.summary._writer import SummaryWriter
from simlog.summary._writer import log_together as log_together
from simlog.summary._writer import scene_writer as scene_writer
from simlog.summary._writer import set_notes as set_notes
from simlog.summary._writer import silent_writer as silent_writer
from simlog.summary._writer import withdraw_since as withdraw_since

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
