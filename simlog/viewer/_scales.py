"""The range of a panel: over a frame or over the runs, and such that a blow-up blanks nothing."""

import contextlib
import functools
import math
import time
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._picture import (
    DIVERGING,
    LABELS,
    SEQUENTIAL,
    Scale,
    ValueRange,
    faults,
    finite_range,
    notable_frames,
    palette,
    present,
    sample_with_extremes,
    scale_for,
)
from simlog.errors import SimlogError
from simlog.viewer import _particles
from simlog.viewer._comparing import ShownRuns
from simlog.viewer._faults import ranges
from simlog.viewer._library import Library
from simlog.viewer._question import Answer, Question
from simlog.viewer._recording import Recording, RunField
from simlog.viewer._tiles import LEVELS, levels

_SAMPLE = 1 << 16  # values of a frame, beside its extremes
_MOST_FRAMES, _MOST_VALUES = 256, 1 << 25  # that are read for the range of a run
_MOST_PLAIN_FRAMES = 64  # if the scene has stored where the extremes are


def _shows_labels(field: RunField, question: Question) -> bool:
    if field.base or question.stretch or question.colormap:
        return question.colormap == LABELS and not field.base
    if field.panel.kind == "particles" and question.colour:
        return field.recording.panel(question.colour).has_labels
    return field.has_labels


def of_frame(field: RunField, question: Question) -> ValueRange:
    def look() -> ValueRange:
        found = ValueRange(log=question.stretch == "log", labels=_shows_labels(field, question))
        parts: Iterable[NDArray[Any] | None] = []
        count = _SAMPLE
        if field.panel.kind == "particles":
            parts = [_particles.colours(field, question)]
        elif not field.panel.is_bare:
            field.hold()
            slabs = list(field.slabs())
            parts = (field.values(picks, list(picks)) for picks in slabs)
            count = max(_SAMPLE // max(len(slabs), 1), 256)
        found.add(
            np.unique(present(one)) if found.labels else sample_with_extremes(one, count)
            for one in parts
            if one is not None
        )
        return found

    return field.recording.keep((*_colouring(question), field.leaf.units, *field.versions), look)


def _colouring(question: Question) -> tuple[Hashable, ...]:
    looks = (
        question.stretch == "log",
        bool(question.stretch or question.colormap),
        question.colormap == LABELS,
    )
    return question.leaf, question.part, question.colour, question.colour_units, *looks


def scale_of(
    each: Sequence[ValueRange], question: Question, *, is_difference: bool = False
) -> Scale:
    """`each` are in the order of time."""
    found = ValueRange(log=question.stretch == "log", labels=all(one.labels for one in each))
    for one in each:
        found.extend(one)
    limits = None if is_difference else question.limits
    colormap = None if is_difference else question.colormap or None
    if question.stretch == "log" or found.labels or (limits and not question.stretch):
        return found.scale(colormap, limits)
    if limits:
        default = DIVERGING if question.stretch == "diverging" else SEQUENTIAL
        return Scale(*limits, colormap or default)
    low, high = found.healthy()
    signed = {"linear": False, "diverging": True}.get(question.stretch)
    if is_difference:
        signed = question.part != "magnitude" and (low < 0 or high == 0 or not question.colour)
    return scale_for(low, high or float(low == 0), colormap, signed=signed)


def described(scale: Scale, shown: Sequence[NDArray[Any]]) -> Answer:
    """With what the values that are shown have beyond it."""
    low, high = finite_range(shown) or scale[:2]
    below, above = scale.clips(low, high)
    return {
        "low": scale.low,
        "high": scale.high,
        "linear": scale.linear,
        "below": low if below else None,
        "above": high if above else None,
        "faults": any(faults(values).any() for values in shown),
        "palette": _palette(scale.colormap),
        "classes": _classes(scale, shown) if scale.colormap == LABELS else None,
    }


def _classes(scale: Scale, shown: Sequence[NDArray[Any]]) -> list[Answer]:
    """A frame that was not read for the scale may have other labels."""
    own = levels(np.array(scale.classes), scale).tolist()
    names = {level: f"{value:.15g}" for level, value in zip(own, scale.classes, strict=True)}
    for values in shown if names else ():
        for level in levels(np.unique(present(values)), scale).tolist():
            names.setdefault(level, "other")
    return [{"label": name, "level": level} for level, name in names.items() if level < LEVELS]


def _palette(colormap: str) -> NDArray[np.uint8]:
    return palette(colormap)[[*np.linspace(0, 255, LEVELS).round().astype(int), 256]]


def _frames_to_read(run: Recording, question: Question, deadline: float) -> list[int] | None:
    """None until each frame's range is known, if they are too many to read them all."""
    leaf, frames = run.panel(question.leaf), run.frames_with(question.leaf)
    if not len(frames) or (leaf.is_static and not question.colour):
        return frames[-1:].tolist()
    is_plain = len(leaf.entries) == 1 and not question.difference
    most = _MOST_PLAIN_FRAMES if is_plain else _MOST_FRAMES
    most = max(min(most, _MOST_VALUES // max(math.prod(leaf.shape), 1)), 4)
    if len(frames) <= most:
        return frames.tolist()
    rows = ranges(run, question.colour or question.leaf, deadline)
    if rows.done < 1:
        return None
    # A colour holds until it is written again.
    known = frames[np.searchsorted(frames, rows.frames).clip(0, len(frames) - 1)]
    return notable_frames(frames, most, rows.values, known).tolist()


def over_run(library: Library, question: Question) -> Answer:
    """One scale for all frames of all the runs, and one for their differences."""
    runs, deadline = ShownRuns(library, question), question.deadline()
    jobs = []
    for run in runs.all:
        with contextlib.suppress(SimlogError):  # Its tile says why.
            if (frames := _frames_to_read(run, question, deadline)) is None:
                return {"done": 0}
            jobs += [(n / len(frames), frame, run) for n, frame in enumerate(frames)]
    values, differences, first = [], [], runs.all[0]
    # A run that grows may come to have the frame that another's is compared with.
    base = question.difference and (first.name, first.revision, runs.by_time)

    def look(run: Recording, frame: int) -> list[ValueRange]:
        found = []
        with contextlib.suppress(SimlogError):  # That frame says so when it is shown.
            found.append(of_frame(field := runs.field(run, frame), question))
            if question.difference and run is not first:
                found.append(of_frame(runs.difference(field), question))
        return found

    has_looked = False
    for n, (_, frame, run) in enumerate(sorted(jobs, key=lambda job: job[0])):
        key = "look", *_colouring(question), runs.units, base, run.version(frame)
        if key not in run.memory.kept:
            if has_looked and time.monotonic() > deadline:
                return {"done": n / len(jobs)}
            has_looked = True
        found = run.keep(key, functools.partial(look, run, frame))
        values += found[:1]
        differences += found[1:]
    scales = [scale_of(values, question)] if values else []
    if differences:
        scales.append(scale_of(differences, question, is_difference=True))
    return {"done": 1, "scales": scales}
