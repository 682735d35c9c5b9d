"""Scenes: recorded runs, and the stores that hold their frames."""

from simlog.scene._batch import SceneBatch
from simlog.scene._scene import Scene
from simlog.scene._settings import Relative

__all__ = ["Relative", "Scene", "SceneBatch"]
