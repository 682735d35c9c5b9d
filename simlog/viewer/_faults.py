"""Each frame's range, and what has gone wrong in a run: values that are not finite, and damage."""

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._picture import first_fault
from simlog.errors import InputError, SimlogError
from simlog.scene import Scene
from simlog.tools import Verification, verify
from simlog.viewer import _grids, _meshes
from simlog.viewer._comparing import ShownRuns
from simlog.viewer._kinds import kind_of
from simlog.viewer._library import Library
from simlog.viewer._probing import exact, pin_of, place_text
from simlog.viewer._question import Answer, Question
from simlog.viewer._recording import Recording, RunField
from simlog.viewer._scan import Rows

# So many values may be read unasked, where no ranges are stored.
_CHEAP, _CHEAP_REMOTELY = 1 << 27, 1 << 21
# The frames and the values up to which a scene is verified: any, and one known to be damaged.
_SMALL, _WORTH_VERIFYING = (1 << 12, 1 << 24), (1 << 18, 1 << 29)
_CELLS_AROUND_A_FAULT = 24


class Faults(NamedTuple):
    frames: NDArray[np.int64]  # the first, and at least one in each stretch that has any
    leaf: str  # that is not finite in the first
    unchecked: int  # leaves that are too costly to search
    done: float


def is_cheap(run: Recording, name: str, frames: int) -> bool:
    """Whether that many frames' ranges are stored, or take little reading."""
    is_local = run.source.requests == 1
    if run.source.keeps_ranges and is_local and not run.survey.can_miss(run.panel(name).leaves[0]):
        return True
    return math.prod(run.panel(name).shape) * frames <= (_CHEAP if is_local else _CHEAP_REMOTELY)


def ranges(run: Recording, name: str, deadline: float, part: slice = slice(None)) -> Rows:
    """Each frame's least and greatest finite value, and its count of faults."""
    frames = run.frames_with(name)
    key = "ranges", name, part.start, part.stop, _can_tell_land(frames)
    return run.scan(key, frames[part], 3, lambda some: run.ranges(name, some), deadline)


def known_range(run: Recording, name: str, frame: int) -> list[float] | None:
    """One frame's row of `ranges`, or None if that would take much reading."""
    frames = run.frames_with(name)
    position = int(np.searchsorted(frames, frame))
    if frame not in frames[position : position + 1]:
        return None
    scan = run.memory.kept.get((("ranges", name, None, None, _can_tell_land(frames)), 3))
    if scan and (row := scan.row(position)):
        return row
    with contextlib.suppress(SimlogError):  # Its panel says why.
        return run.ranges(name, [frame])[0].tolist() if scan and is_cheap(run, name, 1) else None
    return None


def _can_tell_land(frames: NDArray[np.int64]) -> bool:
    """Until a leaf has its second frame, the land in its first counts as a fault."""
    return len(frames) > 1


def _scanned(run: Recording, names: list[str], deadline: float) -> Rows:
    """For each frame, whether one of these leaves is not finite in it, and which is the first."""
    having = [run.frames_with(name) for name in names]

    def compute(frames: NDArray[np.int64]) -> NDArray[Any]:
        found = np.zeros((len(frames), 2))
        for n, name in reversed(list(enumerate(names))):
            first, last = np.searchsorted(having[n], [frames[0], frames[-1] + 1])
            if len(own := having[n][first:last]):
                found[np.searchsorted(frames, own[run.ranges(name, own)[:, 2] > 0])] = 1, n
        return found

    key = "faults", *names, *map(_can_tell_land, having)
    return run.scan(key, run.frames, 2, compute, deadline)


def _fallible(run: Recording) -> list[str]:
    """The leaves that can be NaN, in `verify`'s order. Numbers come last, as they have no cell."""
    found = [
        leaf
        for leaf in map(run.panel, run.names)
        if not leaf.is_static and leaf.has_floats
        if leaf.leaf and leaf.leaf.purpose != "detail" and len(leaf.leaves) == 1
    ]
    return [one.name for one in sorted(found, key=lambda one: math.prod(one.shape) == 1)]


def faults_in(run: Recording, watched: str, deadline: float) -> Faults:
    """The leaf `watched` is searched whatever that costs."""
    every = _fallible(run)
    names = [one for one in every if one == watched or is_cheap(run, one, len(run.frames))]
    rows = _scanned(run, names, deadline)
    bad = np.flatnonzero(rows.values[:, 0] > 0)
    leaf = names[int(rows.values[bad[0], 1])] if len(bad) else ""
    return Faults(rows.frames[bad], leaf, len(every) - len(names), rows.done)


def fault(library: Library, question: Question) -> Answer:
    """A frame's first value that is not finite, as `verify` names it, and how to look at it."""
    runs = ShownRuns(library, question)
    run = runs.lead
    panel, frame = run.panel(question.leaf), question.frame
    with run.reading(frame):
        found = first_fault(run.survey, panel.leaves[0], frame)
    if found is None:
        raise InputError(f"All values of {panel.name!r} are finite at frame {frame}.")
    index, value = found
    answer: Answer = {"index": ", ".join(map(str, index)), "value": exact(value), "view": None}
    with contextlib.suppress(InputError):  # A number, for one, has no picture.
        answer["view"] = _view_of(runs.field(run, frame), index, value)
    return answer


def _view_of(field: RunField, index: tuple[int, ...], value: Any) -> Answer:
    # The last face of a staggered grid belongs to the last cell.
    at = {name: min(index[axis.index], axis.length - 1) for name, axis in field.axes.items()}
    parts = [axis for axis in field.leaf.axes if axis.role == "component"]
    entry = np.ravel_multi_index(
        [0, *(index[one.index] for one in parts)], [1, *(one.length for one in parts)]
    )
    if field.cells.is_complex:
        entry = 2 * entry + np.isfinite(value.real)
    kind, zoom, cuts = kind_of(field), {}, {}
    if kind is _meshes:
        field = _meshes.last_placed(field, at)
        cuts = at | _meshes.cuts_through(field, kind.place(field, at))
    elif kind is _grids:
        cuts = at
        for name in () if field.leaf.curvilinear else field.panel.space:
            edges, side = field.edges(name), 2 * _CELLS_AROUND_A_FAULT + 1
            if min(field.sizes[one] for one in field.panel.space) > 4 * side:
                start = min(max(at[name] - _CELLS_AROUND_A_FAULT, 0), len(edges) - side - 1)
                zoom[name] = sorted(edges[[start, start + side]].tolist())
    return {
        "cuts": cuts,
        "zoom": zoom,
        "pin": pin_of(field, at),
        "place": place_text(field, at),
        "part": field.panel.entries[int(entry)] if field.panel.parts else "",
    }


def damage(library: Library, question: Question) -> Answer:
    """How many frames `verify` finds damaged. Of a large scene, only how many reads have met."""
    count, is_whole, notes = 0, True, []
    for run in library.recordings(question):
        if (found := _verification(run)) is None:
            is_whole &= not run.memory.damage
        else:
            for one in found.damage:
                if one.frame is None:
                    notes.append(f"{one.file} of {run.name} is damaged: {one.reason}.")
                else:
                    text = f"Frame {one.frame} of {run.name} is damaged: {one.reason}."
                    run.memory.damage.setdefault(one.frame, text)
            for frame in found.doubtful_frames:
                run.memory.damage.setdefault(
                    frame, f"A lost write may have replaced frame {frame}."
                )
        count += len(run.memory.damage)
    return {"count": count, "whole": is_whole, "notes": notes[:100]}


def _verification(run: Recording) -> Verification | None:
    scene = run.run
    if not isinstance(scene, Scene) or run.is_being_written or run.source.requests > 1:
        return None
    most_frames, most_values = _WORTH_VERIFYING if run.memory.damage else _SMALL
    leaves = run.survey.leaves.values()
    values = sum(math.prod(run.panel(one.name).shape) * one.frames for one in leaves)
    if len(run.frames) > most_frames or values > most_values:
        return None
    with contextlib.suppress(SimlogError):  # Whatever reads it says why.
        found = run.keep(("verification", run.revision), lambda: verify(scene))
        return found if isinstance(found, Verification) else None
    return None
