"""The stored values at one place: in one frame, and over time."""

import contextlib
import dataclasses
import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import Conversion, unit_conversion
from simlog._picture import CutLine, faults
from simlog.errors import InputError, SimlogError
from simlog.viewer import _grids, _meshes, _particles
from simlog.viewer._comparing import ShownRuns, columns_of, kind_of, same_cell, same_place
from simlog.viewer._fields import RunField, run_field
from simlog.viewer._library import Library
from simlog.viewer._question import Answer, Question
from simlog.viewer._recording import Recording

_CELLS_AROUND_A_FAULT = 24
_MOST_ENTRIES = 9
MOST_CURVES = 16  # of one run


def exact(value: Any) -> str:
    """The shortest text that reads back as this value in its dtype."""
    return "missing" if np.ma.is_masked(value) else re.sub("^nan$", "NaN", str(value))


def probe(library: Library, question: Question) -> Answer:
    """What all the runs have under a point of one tile."""
    runs, frame = ShownRuns(library, question), None
    pointed = runs.all[min(question.column, len(runs.all) - 1)]
    if question.mode == "spacetime":
        frame = runs.nearest(pointed, pointed.frames_with(question.leaf), question.point[1])
        question = dataclasses.replace(question, lead=pointed.name, frame=frame, mode="")
        runs = ShownRuns(library, question)
    if question.line:
        point = CutLine(question.line).points(question.point[0]).tolist()
        question = dataclasses.replace(question, point=point)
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
                when = "" if field.panel.is_static else runs.when(field.recording, field.frame)
                row = {"run": run, "difference": is_difference, "values": values, "when": when}
                rows.append(row)
    notes = [] if frame is None else [f"frame {frame}"]
    if own.panel.is_between_faces:
        notes.append("between its faces")
    return {
        "at": same_place(first, own, at),
        "index": own.index_text(at),
        "place": {} if kind is _particles else kind.place(own, at),
        "lead": runs.lead.name,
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


class Track(NamedTuple):
    """A small leaf of one run, or one place of a large one."""

    run: Recording
    name: str
    picks: tuple[range, ...] | None  # None for the whole leaf
    labels: list[str]
    convert: Conversion

    @property
    def key(self) -> Hashable:
        """Tracks of one run that have the same key have the same values."""
        return self.name, self.picks, self.convert

    def read(self, frames: NDArray[np.int64]) -> NDArray[Any]:
        """[frames, labels], masked where they are missing."""
        panel = self.run.panel(self.name)
        if self.picks and panel.is_between_faces:
            each = [
                run_field(self.run, self.name, n).cells.read(self.picks) for n in frames.tolist()
            ]
            values = self.convert(np.ma.stack(each))
        else:
            values = self.convert(
                np.ma.stack([self._stored(leaf, frames) for leaf in panel.leaves], -1)
            )
        if panel.is_complex:
            values = np.ma.stack([values.real, values.imag], -1)
        if values.size != len(frames) * len(self.labels):
            raise InputError("It has another shape.")
        return values.reshape(len(frames), -1)

    def _stored(self, leaf: str, frames: NDArray[np.int64]) -> NDArray[Any]:
        picks = self.picks[:-1] if self.picks and leaf != self.name else self.picks
        region = tuple(slice(pick.start, pick.stop) for pick in picks) if picks else None
        values = self.run.run.read_frames(leaf, frames, region=region)
        is_number = (isinstance(one, int | float) for one in values.flat)
        if values.dtype.kind in "SUT" or (values.dtype == object and not all(is_number)):
            raise InputError("It holds no numbers.")
        missing = self.run.survey.missing_cells(leaf, frames, values, picks)
        return np.ma.MaskedArray(values, False if missing is None else missing)


def tracks_of(runs: ShownRuns) -> tuple[dict[int, Track], list[str]]:
    """By the positions of the runs that have one, and why the others have none."""
    question, first, tracks, errors = runs.question, None, {}, []
    for n, run in enumerate(runs.all):
        try:
            panel, picks = run.panel(question.leaf), None
            if panel.kind != "number":
                field = run_field(run, panel.name, panel.probes[-1])
                first = first or field
                at = field.same_place(first, question.at)
                if field.leaf.rows:
                    at |= {name: question.at[name] for name in at.keys() & question.at}
                picks = tuple(field.ranges(at))
            units = panel.leaf.units if panel.leaf else None
            convert = unit_conversion(units, runs.units) if units and runs.units else Conversion()
            tracks[n] = Track(run, panel.name, picks, panel.entries, convert)
        except SimlogError as error:
            errors.append(str(error))
    return tracks, errors
