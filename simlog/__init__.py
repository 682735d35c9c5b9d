"""Record a simulation's states, restart from them, view them and feed them to training."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from simlog import data, errors, losses, metrics, struct
    from simlog import tf as tf
    from simlog import tools as tools
    from simlog._model import Mesh
    from simlog.arrays import Shard
    from simlog.cluster import sweep
    from simlog.data import BatchReader, Dataset, DataStream, SourceStream
    from simlog.errors import CorruptSceneError, MissingDataError, SimlogError
    from simlog.export import convert
    from simlog.scene import Relative, Scene, SceneBatch
    from simlog.session import Every, Session
    from simlog.summary import EventReader, Monitor, SummaryWriter, Tensorboard
    from simlog.tools import diff, info, render, repair, verify
    from simlog.tracing import span
    from simlog.viewer import view

__version__ = "0.3.0"

__all__ = [
    "BatchReader",
    "CorruptSceneError",
    "DataStream",
    "Dataset",
    "EventReader",
    "Every",
    "Mesh",
    "MissingDataError",
    "Monitor",
    "Relative",
    "Scene",
    "SceneBatch",
    "Session",
    "Shard",
    "SimlogError",
    "SourceStream",
    "SummaryWriter",
    "Tensorboard",
    "convert",
    "data",
    "diff",
    "errors",
    "info",
    "losses",
    "metrics",
    "render",
    "repair",
    "span",
    "struct",
    "sweep",
    "verify",
    "view",
]

# Names load on first use, so that a program pays only for the parts that it needs.
_SUBMODULES = ("data", "errors", "losses", "metrics", "struct", "tf", "tools")
_NAMES = {
    "_model": ("Mesh",),
    "arrays": ("Shard",),
    "cluster": ("sweep",),
    "data": ("BatchReader", "DataStream", "Dataset", "SourceStream"),
    "errors": ("CorruptSceneError", "MissingDataError", "SimlogError"),
    "export": ("convert",),
    "scene": ("Relative", "Scene", "SceneBatch"),
    "session": ("Every", "Session"),
    "summary": ("EventReader", "Monitor", "SummaryWriter", "Tensorboard"),
    "tools": ("diff", "info", "render", "repair", "verify"),
    "tracing": ("span",),
    "viewer": ("view",),
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}


def __dir__() -> list[str]:
    return sorted({*__all__, "__version__"})


def _load(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"simlog.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'simlog' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"simlog.{_HOMES[name]}"), name)
    return value


if not TYPE_CHECKING:  # A type checker would accept every misspelt name.
    __getattr__ = _load
