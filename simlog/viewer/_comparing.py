"""Several runs at once: which of their frames belong together, and where they first part."""

import time
from typing import Any

import numpy as np

from simlog.errors import InputError, MissingDataError
from simlog.tools import diff, paired
from simlog.viewer._fields import Difference, Field
from simlog.viewer._library import Library
from simlog.viewer._question import Answer, Question
from simlog.viewer._recording import Recording


class Company:
    """The runs of a question. The first is the one that the others are compared with."""

    def __init__(self, library: Library, question: Question) -> None:
        self.question, self.runs = question, library.recordings(question)
        self.lead = library.open(question.lead) if question.lead else self.runs[0]
        self.by_time = question.by != "frame" and all(run.has_clock for run in self.runs)

    def partners(self, a: Recording, b: Recording) -> dict[int, int]:
        """For frames of `a`, those of `b` with the same time."""
        revisions = a.revision, b.revision
        kept: dict[str, Any] = a.keep(("pairs", b.name), dict)
        if kept.get("revisions") != revisions:
            kept.update(pairs=paired(a.run, b.run, "time"), revisions=revisions)
        return kept["pairs"]

    def frame_in(self, run: Recording, frame: int, of: Recording) -> int:
        """The frame of `run` that is shown beside one of `of`: by time, the nearest."""
        if run is of or not self.by_time:
            if len(run.frames) and not run.has(frame):
                raise MissingDataError(f"{run.name} has no frame {frame}.")
            return frame
        when = of.times_of(frame)
        nearest = int(np.nan_to_num(np.abs(run.times - when), nan=np.inf).argmin())
        step = np.ptp(run.times[max(nearest - 1, 0) : nearest + 2]) / 2
        if not abs(run.times[nearest] - when) <= step * 0.999 + 1e-6 * abs(when):
            raise MissingDataError(f"{run.name} has no frame at the time {when:g}.")
        return int(run.frames[nearest])

    def on_timeline(self, run: Recording, frames: Any) -> Any:
        """The positions among the lead's frames that are nearest to these of `run`."""
        is_timed = self.by_time and run is not self.lead
        own = run.clock(frames, is_timed)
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

    def field(self, run: Recording, frame: int | None = None) -> Field:
        """At one of its own frames, or else at the question's."""
        leaf = self.question.leaf
        return Field(
            run, leaf, self.current(run, leaf) if frame is None else frame, self.question.part
        )

    def difference(self, field: Field, base: Field | None = None) -> Difference:
        """A later run's field less the first run's."""
        first, run, frame = self.runs[0], field.recording, field.frame
        if self.by_time and (frame := self.partners(run, first).get(frame, -1)) < 0:
            when = run.times_of(field.frame)
            raise MissingDataError(f"{first.name} has no frame at the time {when:g}.")
        is_read = base is not None and base.frame == frame and base.recording is first
        return Difference(field, base if base and is_read else self.field(first, frame))


def parting(library: Library, question: Question) -> Answer:
    """The first frame from `frame` on in which a run differs from the first, or how far it came."""
    company, deadline = Company(library, question), question.deadline()
    first, *others = company.runs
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
            pairs = company.partners(first, run) if company.by_time else None
            shared = [one for one in some if (run.has(one) if pairs is None else one in pairs)]
            by = "time" if company.by_time else "frame"
            options = {"atol": question.tolerance, "fields": names, "frames": shared, "by": by}
            if shared and (one := diff(first.run, run.run, **options).first) and one.leaf:  # type: ignore[arg-type]
                found.append((one.frame or shared[0], run.name, one.leaf, one.what))
        if found:
            frame, name, leaf, what = min(found)
            frame = company.shown_as(first, frame)
            return {"done": 1, "found": {"frame": frame, "run": name, "leaf": leaf, "what": what}}
        if len(frames) and time.monotonic() > deadline:
            return {"done": 1 - len(frames) / len(first.frames), "next": frames[0]}
    if company.by_time and not all(company.partners(first, run) for run in others):
        raise InputError("The runs have no time in common. Match them by frame.")
    return {"done": 1, "found": None}
