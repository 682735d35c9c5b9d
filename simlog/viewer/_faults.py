"""Each frame's range, and the frames in which something is not finite."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog.viewer._recording import Recording
from simlog.viewer._scan import Rows

_CHEAP = 1 << 27  # values, which may be read unasked where no ranges are stored


class Faults(NamedTuple):
    frames: NDArray[np.int64]  # the first, and at least one in each stretch that has any
    leaf: str  # that is not finite in the first
    unchecked: int  # leaves that are too costly to search
    done: float


def is_cheap(run: Recording, name: str, frames: int) -> bool:
    """Whether that many frames' ranges are stored, or take little reading."""
    is_local = run.source.requests == 1
    if run.source.keeps_ranges and is_local and not run.survey.can_miss(name):
        return True
    return math.prod(run.panel(name).shape) * frames <= _CHEAP >> 6 * (not is_local)


def ranges(run: Recording, name: str, deadline: float) -> Rows:
    """Each frame's least and greatest finite value, and its count of others."""
    frames = run.frames_with(name)
    return run.scan(("ranges", name), frames, 3, lambda some: run.ranges(name, some), deadline)


def _scanned(run: Recording, names: list[str], deadline: float) -> Rows:
    """For each frame, the first of these leaves that is not finite in it, or -1."""
    having = {name: run.frames_with(name) for name in names}

    def compute(frames: NDArray[np.int64]) -> NDArray[Any]:
        found = np.full(len(frames), -1)
        for n, name in reversed(list(enumerate(names))):
            first, last = np.searchsorted(having[name], [frames[0], frames[-1] + 1])
            if len(own := having[name][first:last]):
                found[np.searchsorted(frames, own[run.ranges(name, own)[:, 2] > 0])] = n
        return found

    return run.scan(("faults", *names), run.frames, 1, compute, deadline)


def _fallible(run: Recording) -> list[str]:
    """The leaves that can be NaN. Pictures come first, as they have a cell to point at."""
    found = [
        leaf
        for leaf in map(run.panel, run.names)
        if leaf.kind != "text" and not leaf.is_static and ("float" in leaf.type or leaf.is_complex)
        if leaf.leaf and leaf.leaf.purpose != "detail" and len(leaf.leaves) == 1
    ]
    return [one.name for one in sorted(found, key=lambda one: one.kind == "number")]


def faults_in(run: Recording, watched: str, deadline: float) -> Faults:
    """The leaf `watched` is searched whatever that costs."""
    every = _fallible(run)
    names = [one for one in every if one == watched or is_cheap(run, one, len(run.frames))]
    rows = _scanned(run, names, deadline)
    bad = np.flatnonzero(rows.values[:, 0] >= 0)
    leaf = names[int(rows.values[bad[0], 0])] if len(bad) else ""
    return Faults(rows.frames[bad], leaf, len(every) - len(names), rows.done)
