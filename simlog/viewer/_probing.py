"""The stored values at one place: in one frame, and over time."""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import XYZ, Region, Wanted
from simlog._picture import (
    Coordinate,
    CutLine,
    MeshField,
    NoSuchPlace,
    Place,
    cell_at,
    conversion,
    entry_labels,
    finite_range,
    number_text,
    place_of,
    position_text,
)
from simlog.errors import InputError, SimlogError
from simlog.viewer import _grids, _meshes, _particles
from simlog.viewer._comparing import ShownRuns, columns_of, result_or_reason
from simlog.viewer._kinds import cell_under, kind_of, same_place
from simlog.viewer._library import Library
from simlog.viewer._question import Answer, Question
from simlog.viewer._recording import Recording, RunField, run_field

_MOST_ENTRIES = 9
MOST_CURVES = 16  # of one run


def exact(value: Any) -> str:
    """The shortest text that reads back as this value in its dtype."""
    return "missing" if np.ma.is_masked(value) else re.sub("^nan$", "NaN", str(value))


def _mesh_under(field: RunField) -> MeshField | None:
    """A mesh's own nodes and cells are followed by their numbers, as particles are."""
    return _meshes.on_mesh(field) if field.leaf.mesh and not field.panel.is_bare else None


def pin_of(field: RunField, at: Mapping[str, int]) -> Place:
    return place_of(field, at, _mesh_under(field))


def cell_of(field: RunField, pin: Sequence[Any]) -> dict[str, int]:
    """Raises NoSuchPlace."""
    return cell_at(field, [Coordinate(*one) for one in pin], _mesh_under(field))


def place_text(field: RunField, at: Mapping[str, int]) -> str:
    """Empty for a particle, which has only its index."""
    texts = {}
    if field.leaf.mesh:
        on, place = _meshes.on_mesh(field), _meshes.place(field, at)
        texts = {name: on.position_text(XYZ.index(name), place[name]) for name in place}
    elif kind_of(field) is _grids:
        place, curved = _grids.place(field, at), field.leaf.curvilinear
        for direction, leaf in curved.items():
            low, high = finite_range([field.cells.curvilinear(direction)]) or (0, 0)
            name = leaf.rpartition(".")[2]
            texts[name] = number_text(place[name], (high - low) / max(field.leaf.shape))
        for name, axis in field.axes.items():
            if axis.direction not in curved:
                texts[name] = position_text(field, name, at[name])
    return ", ".join(f"{name} {text}" for name, text in sorted(texts.items()))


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
    if (at := cell_under(own, same_place(own, first, question.at), question)) is None:
        return {"at": None}
    rows, pin = [], pin_of(own, at)
    for run, is_difference, field in columns:
        with contextlib.suppress(SimlogError):  # Its tile says why.
            if isinstance(field, RunField):
                there = at if field.recording is pointed and not field.base else cell_of(field, pin)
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
        "place": place_text(own, at),
        "pin": pin,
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
        value = colours[next(iter(at.values()))]
        yield ("distance", _rounded(value)) if field.base else (question.colour, _colour(value))
    order = list(range(len(entries)))
    if len(entries) > _MOST_ENTRIES:
        order.sort(key=lambda n: entries[n] != field.part)
    yield from ((entries[n], exact(values[n])) for n in order[:_MOST_ENTRIES])


def _colour(value: Any) -> str:
    """Integers have become floats."""
    return exact(value).removesuffix(".0")


def _rounded(value: Any) -> str:
    return exact(value if np.ma.is_masked(value) else f"{float(value):.8g}")


class Track:
    """A small leaf of one run, or one place of a large one."""

    def __init__(self, run: Recording, name: str, pin: Sequence[Any], runs: ShownRuns) -> None:
        self.run, self.name, self._pin, self._panel = run, name, pin, run.panel(name)
        leaf = self._panel.leaf
        self.labels = entry_labels(leaf) if leaf and self._panel.is_bare else self._panel.entries
        self._convert = conversion(leaf.units if leaf else None, runs.units, repr(name))
        self._space_units = runs.space_units
        # Tracks of one run that have the same key have the same values.
        self.key: Hashable = name, tuple(map(tuple, pin)), self._convert, *runs.space_units.items()

    def picks(self, frame: int) -> tuple[range, ...]:
        """Where the place lies in one frame. Raises NoSuchPlace."""
        field = run_field(self.run, self.name, frame, space_units=self._space_units)
        return tuple(field.ranges(cell_of(field, self._pin)))

    def read(self, frames: NDArray[np.int64]) -> NDArray[Any]:
        """[frames, labels], masked where they are missing or the frame has no such place."""
        if not self._pin:
            return self._values(frames, None)
        if self._keeps_its_grid:  # Describing each frame would take far longer than reading it.
            with contextlib.suppress(InputError):
                return self._values(frames, self.picks(int(frames[0])))
        parts = []
        for alike in self._on_one_grid(frames):
            try:
                parts.append(self._values(alike, self.picks(int(alike[0]))))
            except NoSuchPlace:
                parts.append(np.ma.masked_all((len(alike), len(self.labels))))
        return np.ma.concatenate(parts)

    @functools.cached_property
    def _placing_leaves(self) -> list[str]:
        """Its mesh and its coordinates, as far as they change."""
        survey = self.run.survey
        needed = survey.said.needed_by(self._panel.leaves[0])
        placing = (name for name, purpose in needed if purpose in ("mesh", "coordinate"))
        return [name for name in placing if not survey.is_constant(name)]

    @property
    def _keeps_its_grid(self) -> bool:
        """Unless its shape changes, which a read finds out."""
        said = {node.about for node in self.run.survey.nodes_of(self._panel.leaves[0])}
        return len(said) == 1 and not (self._placing_leaves or self._panel.is_between_faces)

    def _on_one_grid(self, frames: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        """They are parted wherever the leaf's shape, bounds, mesh or coordinates may change."""
        forms = [form[:4] for (form,) in self.run.source.describe(frames, self._panel.leaves[:1])]
        changes = np.array([one != other for one, other in itertools.pairwise(forms)], bool)
        for written in map(self.run.survey.frames_of, self._placing_leaves):
            changes |= np.diff(np.searchsorted(written, frames, "right")) > 0
        return np.split(frames, np.flatnonzero(changes) + 1)

    def _values(self, frames: NDArray[np.int64], picks: tuple[range, ...] | None) -> NDArray[Any]:
        panel = self._panel
        if picks and panel.is_between_faces:
            fields = (run_field(self.run, self.name, frame) for frame in frames.tolist())
            values = np.ma.stack([field.cells.read(picks) for field in fields])
        else:
            values = np.ma.stack([self._stored(leaf, frames, picks) for leaf in panel.leaves], -1)
        values = self._convert(values)
        if panel.is_complex:
            values = np.ma.stack([values.real, values.imag], -1)
        if values.size != len(frames) * len(self.labels):
            raise InputError("It has another shape.")
        return values.reshape(len(frames), -1)

    def _stored(
        self, leaf: str, frames: NDArray[np.int64], picks: tuple[range, ...] | None
    ) -> NDArray[Any]:
        if picks is None:
            values = self.run.run.read_frames(leaf, frames)
            is_number = (isinstance(one, int | float) for one in values.flat)
            if values.dtype.kind in "SUT" or (values.dtype == object and not all(is_number)):
                raise InputError("It holds no numbers.")
        else:
            form = self.run.survey.form(leaf, int(frames[0]))
            picks = picks[: len(form.shape)]  # A vector in separate leaves has one axis more.
            values = np.empty((len(frames), *map(len, picks)), form.dtype)
            if self.run.source.read(frames, [Wanted(leaf, values, Region(form.shape, picks))]):
                raise InputError("It has another shape or type in some frames.")
        return np.ma.asarray(self.run.survey.masked(leaf, frames, values, picks))


def tracks_of(runs: ShownRuns) -> tuple[dict[int, Track], list[str]]:
    """By the positions of the runs that have one, and why the others have none.

    Without a pin, the place is that of the indices `at` in the first run.
    """
    question, tracks, errors = runs.question, {}, []
    pin: Sequence[Any] = question.pin
    for n, run in enumerate(runs.all):
        try:
            panel = run.panel(question.leaf)
            if panel.kind == "number":
                tracks[n] = Track(run, panel.name, (), runs)
                continue
            if not pin:
                field = runs.field(run, panel.probes[-1])
                pin = pin_of(field, field.same_place(field, question.at))
            track = Track(run, panel.name, pin, runs)
            reasons = [result_or_reason(track.picks, frame) for frame in panel.probes]
            if all(isinstance(one, str) for one in reasons):
                raise InputError(f"{run.name} has no such history. {reasons[0]}")
            tracks[n] = track
        except SimlogError as error:
            errors.append(str(error))
    return tracks, errors
