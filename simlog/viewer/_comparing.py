"""Several runs at once: their matching frames, their columns in a panel, and where they part."""

import functools
import time
from collections.abc import Callable, Hashable, Mapping
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from simlog._frames import nearest_position, pair_frames, pair_series, time_conversion
from simlog.errors import InputError, MissingDataError, SimlogError
from simlog.tools import diff
from simlog.viewer import _grids, _meshes, _particles
from simlog.viewer._fields import RunField, difference, run_field
from simlog.viewer._library import Library
from simlog.viewer._question import Answer, Question
from simlog.viewer._recording import Recording

Made = TypeVar("Made")


class ShownRuns:
    """The runs of a question. The first is the one that the others are compared with."""

    def __init__(self, library: Library, question: Question) -> None:
        self.question, self.all = question, library.recordings(question)
        self.lead = library.open(question.lead) if question.lead else self.all[0]
        self.by_time = question.by != "frame" and all(run.has_clock for run in self.all)

    def partners(self, a: Recording, b: Recording) -> dict[int, int]:
        """For frames of `a` with the question's leaf, those of `b` with it at the same time."""
        leaf = self.question.leaf

        def pair() -> dict[int, int]:
            among = a.frames_with(leaf), b.frames_with(leaf)
            return pair_frames(a.source, b.source, "time", among).partner_of

        return _kept(a, b, ("pairs", leaf), pair)

    def frame_in(self, run: Recording, frame: int, of: Recording) -> int:
        """The frame of `run` that is shown beside one of `of`: by time, the nearest."""
        if run is of or not self.by_time:
            if len(run.frames) and not run.has(frame):
                raise MissingDataError(f"{run.name} has no frame {frame}.")
            return frame
        when = float(time_conversion(of.source, run.source)(of.times_of(frame)))
        nearest = nearest_position(run.times, when, run.source.time_units())
        if nearest is None:
            raise MissingDataError(f"{run.name} has no frame at the time {when:g}.")
        return int(run.frames[nearest])

    def clock(self, run: Recording, frames: Any) -> Any:
        """Where frames of `run` lie along the axis that all runs share: the lead's."""
        own = run.clock(frames, self.by_time)
        return time_conversion(run.source, self.lead.source)(own) if self.by_time else own

    def nearest(self, run: Recording, leaf: str, place: float) -> int:
        """The frame of `run` with that leaf that lies nearest to a place along that axis."""
        if self.by_time:
            place = float(time_conversion(self.lead.source, run.source)(place))
        return run.nearest(leaf, place, self.by_time)

    def on_timeline(self, run: Recording, frames: Any) -> Any:
        """The positions among the lead's frames that are nearest to these of `run`."""
        is_timed = self.by_time and run is not self.lead
        own = self.clock(run, frames) if is_timed else run.clock(frames, False)
        known = self.lead.clock(self.lead.frames, is_timed)
        return np.searchsorted(known[:-1] / 2 + known[1:] / 2, own)

    def shown_as(self, run: Recording, frame: int) -> int:
        """The lead's frame at which the timeline shows one of `run`."""
        return int(self.lead.frames[self.on_timeline(run, np.array([frame]))[0]])

    def current(self, run: Recording, leaf: str) -> int:
        """The run's frame for the question's. A leaf that few frames have stays in sight."""
        frame, having = self.frame_in(run, self.question.frame, self.lead), run.frames_with(leaf)
        before = np.searchsorted(having, frame, "right")
        return int(having[before - 1]) if before else frame

    def field(self, run: Recording, frame: int | None = None) -> RunField:
        """At one of its own frames, or else at the question's."""
        leaf = self.question.leaf
        frame = self.current(run, leaf) if frame is None else frame
        return run_field(run, leaf, frame, self.question.part, self.units)

    @functools.cached_property
    def units(self) -> str | None:
        """Those of the question's leaf in the first run that has any. All are shown in them."""
        name = self.question.leaf
        leaves = (run.panel(name).leaf for run in self.all if name in run.names)
        return next((leaf.units for leaf in leaves if leaf and leaf.units), None)

    def difference(self, field: RunField, base: RunField | None = None) -> RunField:
        """A later run's field less the first run's."""
        first, run, frame = self.all[0], field.recording, field.frame
        if self.by_time and (frame := self.partners(run, first).get(frame, -1)) < 0:
            when = run.times_of(field.frame)
            raise MissingDataError(f"{first.name} has no frame at the time {when:g}.")
        is_read = base is not None and base.frame == frame and base.recording is first
        return difference(field, base if base and is_read else self.field(first, frame))


class Column(NamedTuple):
    run: int
    is_difference: bool
    field: RunField | str  # or why there is none


def kind_of(field: RunField) -> ModuleType:
    """Each has `cuts`, `sliders`, `tiles`, `pick` and `place`."""
    if field.leaf.mesh:
        return _meshes
    return _particles if field.panel.kind == "particles" else _grids


def tried(make: Callable[..., Made], *arguments: Any) -> Made | str:
    """One run's failure is shown in its place, beside the others."""
    try:
        return make(*arguments)
    except SimlogError as error:
        return str(error)


def same_place(field: RunField, other: RunField, at: Mapping[str, int]) -> dict[str, int]:
    """`at` counts in `other`. Grids are matched by their coordinates, and all else by index."""
    return field.same_place(other, at) if kind_of(field) is _grids else dict(at)


def same_cell(field: RunField, other: RunField, at: Mapping[str, int]) -> dict[str, int] | None:
    """`same_place`, if it has that. Particles and meshes move, and may have lost it."""
    if at.keys() != field.sizes.keys():
        return None
    found = same_place(field, other, at)
    return found if all(found[name] < size for name, size in field.sizes.items()) else None


def columns_of(runs: ShownRuns) -> tuple[list[Column], RunField]:
    """And the first field that there is, whose indices the question's `at` counts in."""
    question = runs.question
    is_timeless = question.mode == "spacetime"

    def field_of(run: Recording) -> RunField:
        return runs.field(run, run.panel(question.leaf).probes[-1] if is_timeless else None)

    def difference_of(field: RunField) -> RunField:
        if is_timeless:  # Any frame that both have stands for all.
            run, base = field.recording, runs.all[0]
            pairs = runs.partners(run, base) if runs.by_time else None
            shared = pairs or np.intersect1d(run.frames, base.frames)
            field = runs.field(run, int(next(iter(shared), field.frame)))
        return runs.difference(field, first)

    fields = [tried(field_of, run) for run in runs.all]
    first = next((one for one in fields if isinstance(one, RunField)), None)
    if first is None:
        raise InputError(fields[0])
    for n, one in enumerate(fields):
        if isinstance(one, RunField) and _form(one) != _form(first):
            fields[n] = f"In {one.recording.name} it has the shape {one.leaf.shape}."
    columns = [Column(n, False, one) for n, one in enumerate(fields)]
    for n, one in enumerate(fields[1:] if question.difference else (), 1):
        columns.append(Column(n, True, one if isinstance(one, str) else tried(difference_of, one)))
    return columns, first


def _form(field: RunField) -> object:
    return field.panel.kind, kind_of(field), field.panel.views


def _kept(a: Recording, b: Recording, key: Hashable, make: Callable[[], Made]) -> Made:
    """What follows from two runs, until either of them changes."""
    revisions = a.revision, b.revision
    kept: dict[str, Any] = a.keep((key, b.name), dict)
    if kept.get("revisions") != revisions:
        kept.update(value=make(), revisions=revisions)
    return kept["value"]


def _paired_frames(a: Recording, b: Recording, names: list[str]) -> set[int]:
    """The frames of `a` that have one of these leaves at a time when `b` has it too."""

    def pair() -> set[int]:
        series = pair_series(a.survey, b.survey, names, "time")
        return {frame for _, pairing in series for frame in pairing.partner_of}

    return _kept(a, b, "paired frames", pair)


def parting(library: Library, question: Question) -> Answer:
    """The first frame from `frame` on in which a run differs from the first, or how far it came."""
    runs, deadline = ShownRuns(library, question), question.deadline()
    first, *others = runs.all
    if not others:
        raise InputError("Choose a second run to compare with.")
    common = {
        run: [
            name
            for name, leaf in first.survey.leaves.items()
            if name in run.survey.leaves and not leaf.static
        ]
        for run in others
    }
    if not all(common.values()):
        raise InputError("The runs have no leaf in common that changes from frame to frame.")
    frames, step = first.frames[first.frames >= question.frame], 4
    while len(frames):
        some, frames, step = frames[:step].tolist(), frames[step:], min(step * 2, 4096)
        found = []
        for run, names in common.items():
            pairs = _paired_frames(first, run, names) if runs.by_time else None
            shared = [one for one in some if (run.has(one) if pairs is None else one in pairs)]
            by = "time" if runs.by_time else "frame"
            options = {"atol": question.tolerance, "fields": names, "frames": shared, "by": by}
            if shared and (one := diff(first.run, run.run, **options).first) and one.leaf:  # type: ignore[arg-type]
                found.append((one.frame or shared[0], run.name, one.leaf, one.what))
        if found:
            frame, name, leaf, what = min(found)
            frame = runs.shown_as(first, frame)
            return {"done": 1, "found": {"frame": frame, "run": name, "leaf": leaf, "what": what}}
        if len(frames) and time.monotonic() > deadline:
            return {"done": 1 - len(frames) / len(first.frames), "next": frames[0]}
    if runs.by_time and not all(_paired_frames(first, run, common[run]) for run in others):
        raise InputError("The runs have no time in common. Match them by frame.")
    return {"done": 1, "found": None}
