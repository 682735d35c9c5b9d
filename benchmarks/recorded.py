"""The solvers' frames, kept in the system's temporary directory because solving takes a while."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import solvers, workloads
from benchmarks.workloads import Frame

_SOURCES = ("recorded.py", "solvers.py", "workloads.py")
_COUNT = 16


def _cached(name: str, solve: Callable[[], list[Frame]]) -> list[Frame]:
    source = b"".join(Path(__file__).with_name(one).read_bytes() for one in _SOURCES)
    digest = hashlib.sha256(source + np.__version__.encode()).hexdigest()[:16]
    path = Path(tempfile.gettempdir(), f"simlog-frames-{digest}-{name}.npz")
    if not path.exists():
        frames, unfinished = solve(), path.with_suffix(f".{os.getpid()}.npz")
        np.savez(unfinished, allow_pickle=False, **workloads.stacked(frames))
        unfinished.replace(path)
    with np.load(path) as file:
        return workloads.unstacked(dict(file))


def turbulence() -> list[Frame]:
    """64 frames of 1 MiB."""
    return _cached("turbulence", workloads.turbulence)


def runs() -> dict[str, list[Frame]]:
    """16 frames of turbulence and of each solver, at every step and at every 16th."""
    found = {}
    for every, words in ((1, "every step"), (16, "every 16th step")):
        solves: dict[str, Callable[[], list[Frame]]] = {
            "turbulence": partial(workloads.turbulence, frames=_COUNT, every=every),
            **{one.__name__: partial(solvers.frames, one(), every, _COUNT) for one in solvers.ALL},
        }
        for name, solve in solves.items():
            found[f"{name}, {words}"] = _cached(f"{name}-{every}", solve)
    return found
