"""The stored values at one place of a picture, and the place of a frame's first fault."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from simlog._picture import faults
from simlog.errors import InputError, SimlogError
from simlog.viewer import _grids, _meshes, _particles
from simlog.viewer._comparing import ShownRuns, columns_of, kind_of, same_cell, same_place
from simlog.viewer._curves import exact
from simlog.viewer._fields import RunField
from simlog.viewer._library import Library
from simlog.viewer._question import Answer, Question

_CELLS_AROUND_A_FAULT = 24
_MOST_ENTRIES = 9


def probe(library: Library, question: Question) -> Answer:
    """What all the runs have under a point of one tile."""
    runs, frame = ShownRuns(library, question), None
    pointed = runs.all[min(question.column, len(runs.all) - 1)]
    if question.mode == "spacetime":
        own_frame = pointed.nearest(question.leaf, question.point[1], runs.by_time)
        frame = runs.shown_as(pointed, own_frame)
        question = dataclasses.replace(question, frame=frame, mode="")
        runs = ShownRuns(library, question)
    columns, first = columns_of(runs)
    own = runs.field(pointed)
    kind = kind_of(own)
    if (at := kind.pick(own, same_place(own, first, question.at), question)) is None:
        return {"at": None}
    rows = []
    for run, is_difference, field in columns:
        with contextlib.suppress(SimlogError):  # Its tile says why.
            if isinstance(field, RunField) and (there := same_cell(field, own, at)):
                values = list(_readings(field, there, question))
                rows.append({"run": run, "difference": is_difference, "values": values})
    notes = [] if frame is None else [f"frame {frame}"]
    if own.panel.is_between_faces:
        notes.append("between its faces")
    return {
        "at": same_place(first, own, at),
        "index": own.index_text(at),
        "place": {} if kind is _particles else kind.place(own, at),
        "frame": frame,
        "rows": rows,
        "note": ", ".join(notes),
    }


def _readings(
    field: RunField, at: Mapping[str, int], question: Question
) -> Iterator[tuple[str, str]]:
    """Each value at a place, with all its digits."""
    entries, values = field.panel.entries, field.entries(at, [], exact=True)
    if field.part == "magnitude" and field.panel.parts:
        yield "magnitude", _rounded(field.values(at, []))
    colours = _particles.colours(field, question) if field.panel.kind == "particles" else None
    if colours is not None:
        yield (
            "distance" if field.base else question.colour,
            _rounded(colours[next(iter(at.values()))]),
        )
    order = list(range(len(entries)))
    if len(entries) > _MOST_ENTRIES:
        order.sort(key=lambda n: entries[n] != field.part)
    yield from ((entries[n], exact(values[n])) for n in order[:_MOST_ENTRIES])


def _rounded(value: Any) -> str:
    return exact(value if np.ma.is_masked(value) else f"{float(value):.8g}")


def fault(library: Library, question: Question) -> Answer:
    """Where a frame's first value that is not finite lies, and how to look at it."""
    runs = ShownRuns(library, question)
    field = runs.field(runs.all[0])
    if (at := field.first_fault()) is None:
        raise InputError(f"All values of {question.leaf!r} are finite at frame {field.frame}.")
    kind, zoom, cuts = kind_of(field), {}, {}
    place = kind.place(field, at)
    if kind is _meshes:
        cuts = at | _meshes.cuts_through(field, place)
    elif kind is _grids:
        cuts = at
        for name in () if field.leaf.curvilinear else field.panel.space:
            edges, side = field.edges(name), 2 * _CELLS_AROUND_A_FAULT + 1
            if min(field.sizes[one] for one in field.panel.space) > 4 * side:
                start = min(max(at[name] - _CELLS_AROUND_A_FAULT, 0), len(edges) - side - 1)
                zoom[name] = sorted(edges[[start, start + side]].tolist())
    entries = field.entries(at, [])
    bad = int(faults(entries).argmax())
    return {
        "cuts": cuts,
        "zoom": zoom,
        "pin": at,
        "place": place,
        "index": field.index_text(at),
        "part": field.panel.entries[bad],
        "value": exact(entries[bad]),
    }
