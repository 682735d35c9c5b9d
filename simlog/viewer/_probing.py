"""The stored values at one place of a picture, and the place of a frame's first fault."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from simlog.errors import InputError, SimlogError
from simlog.viewer import _grids, _meshes, _particles
from simlog.viewer._comparing import Company, columns_of, kind_of, same_place
from simlog.viewer._curves import exact
from simlog.viewer._fields import Difference, Field
from simlog.viewer._library import Library
from simlog.viewer._question import Answer, Question

_CELLS_AROUND_A_FAULT = 24
_MOST_ENTRIES = 9


def probe(library: Library, question: Question) -> Answer:
    """What all the runs have under a point of one tile."""
    company, frame = Company(library, question), None
    pointed = company.runs[min(question.column, len(company.runs) - 1)]
    if question.mode == "spacetime":
        own_frame = pointed.nearest(question.leaf, question.point[1], company.by_time)
        frame = company.shown_as(pointed, own_frame)
        question = dataclasses.replace(question, frame=frame, mode="")
        company = Company(library, question)
    columns, first = columns_of(company)
    own = company.field(pointed)
    kind = kind_of(own)
    if (at := kind.pick(own, same_place(own, first, question.at), question)) is None:
        return {"at": None}
    rows = []
    for run, is_difference, field in columns:
        with contextlib.suppress(SimlogError):  # Its tile says why.
            if isinstance(field, Field) and field.sizes.keys() == at.keys():
                there = same_place(field, own, at)
                if all(there[name] < size for name, size in field.sizes.items()):
                    values = list(_readings(field, there, question))
                    rows.append({"run": run, "difference": is_difference, "values": values})
    notes = [f"frame {frame}"] * (frame is not None) + ["between its faces"] * own.axes.staggered
    return {
        "at": same_place(first, own, at),
        "index": _index(own, at),
        "place": {} if kind is _particles else kind.place(own, at),
        "frame": frame,
        "rows": rows,
        "note": ", ".join(notes),
    }


def _index(field: Field, at: Mapping[str, int]) -> str:
    """As NumPy takes it."""
    return ", ".join(":" if isinstance(n, slice) else str(n) for n in field.index(at))


def _readings(field: Field, at: Mapping[str, int], question: Question) -> Iterator[tuple[str, str]]:
    """Each value at a place, with all its digits."""
    entries = field.leaf.entries
    if isinstance(field, Difference) or field.axes.staggered:
        values = field.entries(at, [])
    else:
        values = np.asarray(field.stored(field.index(at))).ravel()
        if field.leaf.is_complex:
            values = np.stack([values.real, values.imag], -1).ravel()
    if field.part == "magnitude" and field.leaf.parts:
        yield "magnitude", exact(f"{float(field.values(at, [])):.8g}")
    colours = _particles.colours(field, question) if field.leaf.panel == "particles" else None
    if colours is not None:
        name = "distance" if isinstance(field, Difference) else question.colour
        yield name, exact(f"{colours[next(iter(at.values()))]:.8g}")
    order = list(range(len(entries)))
    if len(entries) > _MOST_ENTRIES:
        order.sort(key=lambda n: entries[n] != field.part)
    yield from ((entries[n], exact(values[n])) for n in order[:_MOST_ENTRIES])


def fault(library: Library, question: Question) -> Answer:
    """Where a frame's first value that is not finite lies, and how to look at it."""
    company = Company(library, question)
    field = company.field(company.runs[0])
    if (at := field.first_fault()) is None:
        raise InputError(f"All values of {question.leaf!r} are finite at frame {field.frame}.")
    kind, zoom, cuts = kind_of(field), {}, {}
    place = kind.place(field, at)
    if kind is _meshes:
        cuts = at | _meshes.cuts_through(field, place)
    elif kind is _grids:
        cuts = at
        for name in field.leaf.space:
            edges, side = field.edges(name), 2 * _CELLS_AROUND_A_FAULT + 1
            if min(field.sizes[one] for one in field.leaf.space) > 4 * side:
                start = min(max(at[name] - _CELLS_AROUND_A_FAULT, 0), len(edges) - side - 1)
                zoom[name] = sorted(edges[[start, start + side]].tolist())
    entries = field.entries(at, [])
    bad = int(np.isfinite(entries).argmin())
    return {
        "cuts": cuts,
        "zoom": zoom,
        "pin": at,
        "place": place,
        "index": _index(field, at),
        "part": field.leaf.entries[bad],
        "value": exact(entries[bad]),
    }
