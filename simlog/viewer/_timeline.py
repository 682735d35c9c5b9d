"""What a run holds, and how its frames have fared."""

import bisect
import contextlib
import math

import numpy as np
from numpy.typing import NDArray

from simlog._model import few_frames
from simlog._picture import healthy_range, padded, pixel_starts
from simlog.errors import CorruptSceneError, MissingDataError, SimlogError
from simlog.viewer._comparing import ShownRuns
from simlog.viewer._faults import faults_in, is_cheap, known_range, ranges
from simlog.viewer._library import Library, flattened
from simlog.viewer._question import Answer, Question
from simlog.viewer._recording import Recording
from simlog.viewer._scan import parts_of

_MOST_LEAVES = 5000
_MOST_DAMAGE = 100


def contents(library: Library, question: Question) -> Answer:
    run, *_ = library.recordings(question)
    notes, properties, names = [], [], run.names
    try:
        properties = list(flattened(run.run.properties))
    except SimlogError as error:
        notes.append(str(error))
    if len(names) > _MOST_LEAVES:
        notes.append(f"Only the first {_MOST_LEAVES:,} of {len(names):,} leaves are listed.")
    for frame in few_frames(run.frames):  # for all leaves at once, which is quicker
        with contextlib.suppress(CorruptSceneError), run.reading(frame):
            run.survey.look([frame], names[:_MOST_LEAVES])
    leaves = [run.panel(name).described() for name in names[:_MOST_LEAVES]]
    best = max(leaves, key=lambda one: one["merit"], default=None)
    return {
        "revision": run.revision,
        "frames": _progressions(run.frames),
        "start": _start(run, best["name"]) if best and best["merit"] > 2 else None,
        "checkpoints": run.checkpoints,
        "writing": run.is_being_written,
        "leaves": leaves,
        "properties": properties,
        "notes": notes,
    }


def _progressions(frames: NDArray[np.int64]) -> NDArray[np.float64]:
    """The position and the number of each frame at which the step changes, and of the last."""
    if not len(frames):
        return np.empty((0, 2))
    parts = parts_of(len(frames), overlap=2)
    inner = [np.flatnonzero(np.diff(frames[part], 2)) + part.start + 1 for part in parts]
    turns = np.concatenate([[0], *inner, [len(frames) - 1]])[: len(frames)]
    return np.stack([turns, frames[turns]], 1, dtype=np.float64)


def _start(run: Recording, name: str) -> int | None:
    """The frame to open on, unless it is the last. There may be nothing left to see in that."""

    def is_lost(frame: int) -> bool:
        try:
            with run.reading(frame):
                ((_, _, nonfinite),) = run.ranges(name, [frame])
        except SimlogError:
            return True
        return bool(nonfinite * 2 > math.prod(run.panel(name).shape))

    frames = run.frames_with(name)
    if not len(frames):
        return None
    last = len(frames) - 1
    if run.is_being_written or not is_cheap(run, name, 1) or not is_lost(frames[last]):
        return None if frames[last] == run.frames[-1] else int(frames[last])
    return int(frames[max(bisect.bisect_left(frames, True, hi=last, key=is_lost) - 1, 0)])


def overview(library: Library, question: Question) -> Answer:
    """For stretches of the timeline: one leaf's range, and what has gone wrong in any leaf."""
    runs, deadline = ShownRuns(library, question), question.deadline()
    lead = runs.lead
    if not (count := min(len(lead.frames), question.size[0])):
        raise MissingDataError(f"{lead.name} has no frames.")
    starts = pixel_starts(len(lead.frames), count)
    low, high, done = np.full(count, np.nan), np.full(count, np.nan), 1.0
    faulty, damaged = np.zeros(count, np.uint8), np.zeros(count, np.uint8)
    ends, firsts, damage, unchecked = None, [], [], 0

    # Each stretch ends halfway to the next one's first frame.
    turns = sum(runs.clock(lead, lead.frames[starts[1:] - n]) / 2 for n in (0, 1))
    start, end = runs.clock(lead, lead.frames[[0, -1]])
    start, end = padded(start, end, 0.5 / count)

    def stretch_of(run: Recording, frames: NDArray[np.int64]) -> NDArray[np.intp]:
        """Another run's frames beyond the timeline's ends are in none."""
        if run is lead:
            return np.searchsorted(starts, np.searchsorted(lead.frames, frames), "right") - 1
        places = runs.clock(run, frames)
        return np.searchsorted(turns, places[(start <= places) & (places <= end)])

    def located(run: Recording, frame: int) -> Answer:
        return {"run": run.name, "frame": frame, "place": runs.clock(run, [frame])[0]}

    if question.leaf in lead.names and lead.panel(question.leaf).kind != "text":
        rows = ranges(lead, question.leaf, deadline)
        np.fmin.at(low, stretch_of(lead, rows.frames), rows.values[:, 0])
        np.fmax.at(high, stretch_of(lead, rows.frames), rows.values[:, 1])
        finite, done = np.stack([low, high], 1)[np.isfinite(low)], rows.done
        ends = healthy_range(finite) if len(finite) else None
    for run in runs.all:
        faults = faults_in(run, question.leaf, deadline)
        done, unchecked = min(done, faults.done), unchecked + faults.unchecked
        faulty[stretch_of(run, faults.frames)] = 1
        firsts += [located(run, frame) | {"leaf": faults.leaf} for frame in faults.frames[:1]]
        met = sorted(dict(run.memory.damage).items())
        damaged[stretch_of(run, np.array([frame for frame, _ in met], np.int64))] = 1
        damage += [located(run, frame) | {"text": text} for frame, text in met[:_MOST_DAMAGE]]
    first = min(firsts, key=lambda one: one["place"], default=None)
    marks = {"low": low, "high": high, "ends": ends, "faulty": faulty, "damaged": damaged}
    return {"done": done, "first": first, "damage": damage, "unchecked": unchecked, **marks}


def moment(library: Library, question: Question) -> Answer:
    """One frame's time, and the range of a leaf in it if that is known."""
    runs = ShownRuns(library, question)
    run = runs.lead
    answer: Answer = {"time": "", "place": None, "untimed": runs.why_not_by_time}
    if not run.has(question.frame):
        return answer
    answer["time"] = run.time_text(question.frame)
    answer["place"] = runs.clock(run, [question.frame])[0]
    answer["damage"] = sum(len(one.memory.damage) for one in runs.all)
    if question.leaf in run.names:
        answer["range"] = known_range(run, question.leaf, question.frame)
    return answer


def counterpart(library: Library, question: Question) -> Answer:
    """The frame of a run that lies nearest to the timeline's, for the timeline to go over to."""
    runs = ShownRuns(library, question)
    place = runs.clock(runs.lead, [question.frame])[0]
    return {"frame": runs.nearest(runs.all[0], runs.all[0].frames, place)}
