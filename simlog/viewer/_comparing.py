"""Several runs at once: their matching frames, their columns in a panel, and where they part."""

import bisect
import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from simlog._frames import Pairing, UnclearTimes, last_at_each_time, pair_frames, time_conversion
from simlog._model import Selection, counted
from simlog.errors import CorruptSceneError, InputError, MissingDataError, SimlogError
from simlog.tools import Difference, LeafComparer, Matched, Tolerances, match_frames
from simlog.viewer._kinds import kind_of
from simlog.viewer._library import Library
from simlog.viewer._question import Answer, Question
from simlog.viewer._recording import Recording, RunField, difference, run_field
from simlog.viewer._scan import parts_of

Made = TypeVar("Made")

_MOST_FINDINGS = 4  # before those in the frames
_MOST_AT_ONCE = 4096  # frames


class ShownRuns:
    """The runs of a question. The others are compared with the first, and timed by the lead."""

    def __init__(self, library: Library, question: Question) -> None:
        self.question, self.all = question, library.recordings(question)
        self.lead = self.all[0]
        if question.lead:
            self.lead = library.open(question.lead).with_dims(question.dims)
        self.why_not_by_time = next(
            filter(None, map(self._clock_fault, [self.lead, *self.all])), ""
        )
        self.by_time = question.by != "frame" and not self.why_not_by_time
        self.by = "time" if self.by_time else "frame"

    def _clock_fault(self, run: Recording) -> str:
        try:
            time_conversion(run.source, self.lead.source)
        except UnclearTimes:
            return f"the times of {run.name} cannot be put in the units of {self.lead.name}"
        return run.clock_fault

    def _pairs(self, a: Recording, b: Recording, leaf: str | None = None) -> Pairing:
        """The frames of `a` that `b` has too. With a leaf, of those frames that have it."""

        def pair() -> Pairing:
            ours, theirs = (run.frames if leaf is None else run.frames_with(leaf) for run in (a, b))
            if self._go_in_step(a, ours, b, theirs):
                count = min(len(ours), len(theirs))
                return Pairing(self.by, ours[:count], theirs[:count], np.empty(0), ours, theirs)
            if self.by_time:
                ours, theirs = (
                    last_at_each_time(a.source, ours),
                    last_at_each_time(b.source, theirs),
                )
            found = pair_frames(a.source, b.source, self.by, (ours, theirs))
            return dataclasses.replace(found, times=np.empty(0))  # It is kept, and `a` has those.

        return _kept_for_both(a, b, ("pairs", self.by, leaf), pair)

    def _go_in_step(
        self, a: Recording, ours: NDArray[np.int64], b: Recording, theirs: NDArray[np.int64]
    ) -> bool:
        """Whether the shorter's frames lie just where the other's first do, as in most sweeps.

        Then they are pairs as they stand, and no search needs room for each of them.
        """
        if self.by_time and not time_conversion(b.source, a.source).is_identity:
            return False
        for part in parts_of(max(len(ours), len(theirs)), overlap=1):
            places = [ours[part], theirs[part]]
            if self.by_time:
                places = [a.times_of(ours[part]), b.times_of(theirs[part])]
            shorter, longer = sorted(places, key=len)
            if not ((shorter == longer[: len(shorter)]).all() and (np.diff(longer) > 0).all()):
                return False
        return True

    def shared(self, run: Recording) -> Pairing:
        """The frames in which a later run has the question's leaf when the first has it too."""
        first = self.all[0]
        if not len((pairs := self._pairs(run, first, self.question.leaf)).frames):
            raise MissingDataError(f"{run.name} and {first.name} have no {self.by} in common.")
        return pairs

    def clock(self, run: Recording, frames: Any) -> Any:
        """Where frames of `run` lie along the axis that all runs share: the lead's."""
        own = run.clock(np.asarray(frames), self.by_time)
        return time_conversion(run.source, self.lead.source)(own) if self.by_time else own

    def position(self, run: Recording, frames: NDArray[np.int64], place: float) -> int:
        """How many of these frames of `run` lie at or before a place along that axis."""
        return bisect.bisect(frames, place, key=lambda frame: self.clock(run, [frame])[0])

    def nearest(self, run: Recording, frames: NDArray[np.int64], place: float) -> int:
        """Which of these frames of `run` lies nearest to a place along that axis."""
        if not len(frames):
            raise MissingDataError(f"{run.name} has no frames.")
        after = self.position(run, frames, place)
        around = frames[max(after - 1, 0) : after + 1]
        return int(around[np.abs(self.clock(run, around) - place).argmin()])

    def partner(self, run: Recording, frame: int, other: Recording) -> int | None:
        """The other run's frame at the same time, if it has one."""
        if run is other:
            return frame
        with contextlib.suppress(CorruptSceneError):  # A time is lost.
            if (pair := self._pairs(run, other).last_by(frame)) and pair[0] == frame:
                return pair[1]
        return None

    def frame_in(self, run: Recording) -> int:
        """The last frame of `run` by the timeline's time."""
        lead, frame = self.lead, self.question.frame
        if not len(run.frames) or not len(lead.frames):
            return frame
        if not lead.has(frame):
            raise MissingDataError(f"{lead.name} has no frame {frame}.")
        if (partner := self.partner(lead, frame, run)) is not None:
            return partner
        if not (count := self.position(run, run.frames, self.clock(lead, [frame])[0])):
            raise MissingDataError(f"{run.name} starts at {self.moment(run, run.frames[0])}.")
        return int(run.frames[count - 1])

    def current(self, run: Recording, leaf: str) -> int:
        """The last frame with the leaf by the timeline's time, so a rare leaf stays in sight."""
        frame, having = self.frame_in(run), run.frames_with(leaf)
        before = np.searchsorted(having, frame, "right")
        return int(having[before - 1]) if before else frame

    def moment(self, run: Recording, frame: int) -> str:
        return (self.by_time and run.time_text(frame)) or f"frame {frame}"

    def when(self, run: Recording, frame: int) -> str:
        """The label of a frame that is shown. Empty if it is of the timeline's time."""
        if not run.has(frame) or not self.lead.has(self.question.frame):
            return ""
        now = self.partner(self.lead, self.question.frame, run)
        if now is not None and np.ptp(self.clock(run, [frame, now])) == 0:
            return ""
        return f"as of {self.moment(run, frame)}"

    def field(self, run: Recording, frame: int | None = None) -> RunField:
        """At one of its own frames, or else at the question's."""
        leaf = self.question.leaf
        frame = self.current(run, leaf) if frame is None else frame
        return run_field(run, leaf, frame, self.question.part, self.units, self.space_units)

    @functools.cached_property
    def units(self) -> str | None:
        """Those of the question's leaf in the first run that has any. All are shown in them."""
        name = self.question.leaf
        leaves = (run.panel(name).leaf for run in self.all if name in run.names)
        return next((leaf.units for leaf in leaves if leaf and leaf.units), None)

    @functools.cached_property
    def space_units(self) -> dict[str, str]:
        """Likewise those of its positions."""
        name = self.question.leaf
        each = (run.panel(name).space_units for run in self.all[::-1] if name in run.names)
        return {key: units for own in each for key, units in own.items()}

    def difference(self, field: RunField, base: RunField | None = None) -> RunField:
        """A later run's field less the first run's, at the last time by then that both have."""
        first, run, leaf = self.all[0], field.recording, self.question.leaf
        if base is not None and base.recording is not first:
            base = None
        if first.panel(leaf).is_static:
            return difference(field, base or self.field(first, first.panel(leaf).probes[0]))
        if field.panel.is_static:
            return difference(field, base or self.field(first))
        pairs = self.shared(run)
        if (pair := pairs.last_by(field.frame)) is None:
            start = self.moment(run, pairs.frames[0])
            raise MissingDataError(f"The first that {run.name} and {first.name} share is {start}.")
        if field.frame != pair[0]:
            field = self.field(run, pair[0])
        if base is None or base.frame != pair[1]:
            base = self.field(first, pair[1])
        return difference(field, base)


class Column(NamedTuple):
    run: int
    is_difference: bool
    field: RunField | str  # or why there is none


def result_or_reason(make: Callable[..., Made], *arguments: Any) -> Made | str:
    """What `make` returns, or its error's text, which is shown beside the other runs."""
    try:
        return make(*arguments)
    except SimlogError as error:
        return str(error)


def columns_of(runs: ShownRuns) -> tuple[list[Column], RunField]:
    """A panel's columns, and the first field among them, in which the question's `at` counts."""
    question = runs.question
    is_timeless = question.mode == "spacetime"

    def field_of(run: Recording) -> RunField:
        return runs.field(run, run.panel(question.leaf).probes[-1] if is_timeless else None)

    fields = [result_or_reason(field_of, run) for run in runs.all]
    first = next((one for one in fields if isinstance(one, RunField)), None)
    if first is None:
        raise InputError(fields[0])
    for n, one in enumerate(fields):
        if isinstance(one, RunField) and _form(one) != _form(first):
            fields[n] = f"In {one.recording.name} it has the shape {one.leaf.shape}."
    columns = [Column(n, False, one) for n, one in enumerate(fields)]
    for n, one in enumerate(fields[1:] if question.difference else (), 1):
        found = one if isinstance(one, str) else result_or_reason(runs.difference, one, first)
        columns.append(Column(n, True, found))
    return columns, first


def _form(field: RunField) -> object:
    return field.panel.kind, kind_of(field), field.panel.views


def _kept_for_both(a: Recording, b: Recording, key: Hashable, make: Callable[[], Made]) -> Made:
    """What follows from two runs, until either of them changes."""
    revisions = a.revision, b.revision
    kept: dict[str, Any] = a.keep((key, b.name), dict)
    if kept.get("revisions") != revisions:
        kept.update(value=make(), revisions=revisions)
    return kept["value"]


def parting(library: Library, question: Question) -> Answer:
    """What `simlog diff` says of two runs. It goes on from `frame`, and says how far it came.

    A difference in the static leaves, or a leaf that one run lacks, does not end the search.
    """
    runs, deadline = ShownRuns(library, question), question.deadline()
    if len(runs.all) != 2:
        raise InputError("Choose two runs to compare.")
    a, b = runs.all
    matched = _kept_for_both(a, b, ("matched", runs.by), lambda: _matched(runs))
    comparer = LeafComparer(a.survey, b.survey, Tolerances(question.tolerance, 0))
    findings = []
    if question.frame == 0:
        early = itertools.chain(comparer.in_static_leaves(matched.groups), matched.unpaired)
        findings += [
            {
                "text": f"The static leaf {one.leaf}: {one.what}.",
                "leaf": a.listed_name(one.leaf or ""),
            }
            if one.frame is None
            else {"text": f"The leaf {one.leaf}: {one.what}."}
            for one in itertools.islice(_beyond_tolerance(early), _MOST_FINDINGS)
        ]
    frames = matched.compared
    start, step = int(np.searchsorted(frames, question.frame)), 1
    while start < len(frames):
        some = frames[start : start + step]
        groups = [group.between(some[0], some[-1]) for group in matched.groups]
        if found := next(_beyond_tolerance(comparer.in_frames(groups)), None):
            return {"done": 1, "findings": [*findings, _first_difference(runs, matched, found)]}
        start, step = start + len(some), min(2 * step, _MOST_AT_ONCE)
        if start < len(frames) and time.monotonic() > deadline:
            return {"done": start / len(frames), "next": frames[start], "findings": findings}
    within = f" beyond {question.tolerance:g}" if question.tolerance else ""
    text = f"The leaves that both write show no difference{within} in {_extent(runs, matched)}."
    return {"done": 1, "findings": [*findings, {"text": text}]}


def _matched(runs: ShownRuns) -> Matched:
    a, b = (run.survey for run in runs.all)
    try:
        return match_frames(a, b, runs.by, list(a.leaves | b.leaves), Selection(), common=False)
    except InputError as error:
        advice = " Perhaps match the runs by frame." if runs.by_time else ""
        raise InputError(f"{str(error).partition('. ')[0]}.{advice}") from None


def _beyond_tolerance(differences: Iterator[Difference]) -> Iterator[Difference]:
    return (one for one in differences if one.differs)


def _extent(runs: ShownRuns, matched: Matched) -> str:
    a, b = (len(run.frames) for run in runs.all)
    shared = counted(len(matched.compared), "frame")
    return f"the {shared} in common by {runs.by}, of {a:,} in A and {b:,} in B"


def _first_difference(runs: ShownRuns, matched: Matched, found: Difference) -> Answer:
    assert found.frame is not None and found.leaf is not None
    a, frame = runs.all[0], found.frame
    group = next(group for group in matched.groups if found.leaf in group.names)
    (partner,) = group.between(frame, frame).partners
    whose = f" (frame {frame} of A, {partner} of B)" if runs.by_time else ""
    count = np.searchsorted(matched.compared, frame, "right")
    text = (
        f"First difference at {runs.moment(a, frame)}{whose}, in {found.leaf}: {found.what}. "
        f"Compared {count:,} of {_extent(runs, matched)}."
    )
    return {"text": text, "leaf": a.listed_name(found.leaf), "frame": frame}
