"""A panel's tiles for one frame of some runs."""

import math
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from simlog._model import Axis, Interval, counted
from simlog._picture import (
    CurveView,
    Scale,
    ValueRange,
    edges_around,
    grid_view,
    history_image,
    notable_frames,
    padded,
    ruler_of,
)
from simlog.errors import CorruptSceneError, InputError, SimlogError
from simlog.viewer import _grids, _particles, _scales
from simlog.viewer._comparing import ShownRuns, columns_of, result_or_reason
from simlog.viewer._faults import ranges
from simlog.viewer._kinds import cut_of, kind_of, same_place, tiles_of
from simlog.viewer._library import Library
from simlog.viewer._probing import cell_of
from simlog.viewer._question import Answer, Question
from simlog.viewer._recording import Recording, RunField, run_field
from simlog.viewer._tiles import Tile, axis_of, tile_for, time_axis, window_of

_MOST_FRAMES, _MOST_VALUES = 2048, 1 << 24  # against time
_NEAR = 0.02  # of a volume's depth, within which particles lie over a slice


def picture(library: Library, question: Question) -> Answer:
    runs = ShownRuns(library, question)
    columns, first = columns_of(runs)
    fields = [one.field for one in columns if isinstance(one.field, RunField)]
    leaf = first.panel
    # Slices go to where the runs differ.
    sliders = kind_of(first).sliders(fields[-1] if fields[-1].base else first, question)
    at = question.at | {one.name: one.index for one in sliders}

    def range_of(field: RunField) -> ValueRange:
        if not question.line:
            return _scales.of_frame(field, question)
        found = ValueRange(log=question.stretch == "log")
        found.add([cut_of(field, same_place(field, first, at), question)[0].values()])
        return found

    scales = [_scale(fields, range_of, question, n) for n in range(1 + columns[-1].is_difference)]
    shown: list[list[NDArray[Any]]] = [[] for _ in scales]
    answers = []
    for run, is_difference, field in columns:
        tiles = (
            field if isinstance(field, str) else result_or_reason(_tiles, runs, field, first, at)
        )
        answer: Answer = {"run": run, "difference": is_difference, "tiles": [], "error": ""}
        if isinstance(tiles, str):
            answer["error"] = tiles
        elif isinstance(field, RunField):
            shown[is_difference] += [values for tile in tiles for values in tile.values()]
            answer["tiles"] = [tile.painted(scales[is_difference]) for tile in tiles]
            answer["pin"] = _pinned(field, question)
        answers.append(answer)
    if not any(one["tiles"] for one in answers):
        raise InputError(answers[0]["error"])
    return {
        "columns": answers,
        "scales": list(map(_scales.described, scales, shown)),
        "plain": leaf.is_bare or (leaf.kind == "particles" and not question.colour),
        "sliders": list(map(vars, sliders)),
    }


def _pinned(field: RunField, question: Question) -> dict[str, float] | None:
    """Where to mark the pin, by the names of the tiles' axes."""
    try:
        return kind_of(field).place(field, cell_of(field, question.pin)) if question.pin else None
    except SimlogError:  # Its history says why.
        return None


def _scale(
    fields: list[RunField],
    range_of: Callable[[RunField], ValueRange],
    question: Question,
    number: int,
) -> Scale:
    """The first is for values and the second for differences. By default it is the frame's own."""
    if number < len(question.scales):
        return Scale(*question.scales[number])
    own = [one for one in fields if bool(one.base) == bool(number)]
    each = [result_or_reason(range_of, one) for one in own]
    sound = [one for one in each if not isinstance(one, str)]
    return _scales.scale_of(sound, question, is_difference=bool(number))


def _tiles(runs: ShownRuns, field: RunField, first: RunField, at: Mapping[str, int]) -> list[Tile]:
    question, run, at = runs.question, field.recording, same_place(field, first, at)
    if question.mode == "spacetime" and len(field.panel.space) == 1:

        def field_at(frame: int) -> RunField:
            own = runs.field(run, frame)
            return runs.difference(own) if field.base else own

        return [_against_time(runs, field, at, field_at)]
    tiles = tiles_of(field, at, question)
    frames = {field.panel.name: field.frame}
    if question.colour in run.names and not field.base:
        leaf = run.panel(question.colour).leaves[0]
        frames[question.colour] = run.survey.frame_with(leaf, field.frame)
    for name in () if field.base else question.over:
        try:
            other = field
            if name != field.panel.name:
                other = run_field(run, name, runs.current(run, name), space_units=runs.space_units)
            for tile in tiles[:3]:
                _overlay(tile, field, at, other)
            frames[name] = other.frame
        except SimlogError as error:
            tiles[0].remark(str(error))
    tiles[0].note = ", ".join(filter(None, [_moments(runs, field, frames), tiles[0].note]))
    return tiles


def _moments(runs: ShownRuns, field: RunField, frames: Mapping[str, int]) -> str:
    """The times of the leaves in a picture, unless all are of the timeline's."""
    run = field.recording
    moments = {
        name: runs.moment(run, frame)
        for name, frame in frames.items()
        if not run.panel(name).is_static
    }
    if len({*moments.values()}) > 1 or (moments and field.panel.is_static):
        return ", ".join(f"{name} at {moment}" for name, moment in moments.items())
    return runs.when(run, field.frame) if moments else ""


def _overlay(tile: Tile, field: RunField, at: Mapping[str, int], other: RunField) -> None:
    if other.panel.kind != "particles":
        if kind_of(other) is not kind_of(field):
            raise InputError(f"{other.panel.name!r} lies on another kind of grid.")
        kind_of(other).add_arrows(tile, other, same_place(other, field, at))
        return
    near = {}
    if kind_of(field) is _grids and field.panel.kind == "volume":
        for axis in field.leaf.space:
            if axis.direction not in (tile.x.direction, tile.y.direction, *field.leaf.curvilinear):
                edges = field.edges(axis.name)
                low, high = sorted(edges[at[axis.name] :][:2])
                near[axis.direction] = low - _NEAR * np.ptp(edges), high + _NEAR * np.ptp(edges)
    _particles.add_dots(tile, other, near)


def _against_time(
    runs: ShownRuns, field: RunField, at: Mapping[str, int], fields_at: Callable[[int], RunField]
) -> Tile:
    """`fields_at` gives what is drawn for one of the run's frames."""
    question, run, (across,) = runs.question, field.recording, field.panel.space
    frames = runs.shared(run).frames if field.base else run.frames_with(field.panel.name)
    up = time_axis(_times_of_all(runs), runs.by_time, runs.lead.source.time_units())
    first, last = (runs.position(run, frames, one) for one in window_of(up, question))
    frames = frames[max(first - 1, 0) : last + 1]
    chosen = _frames_to_read(run, field, frames)
    rulers: dict[Axis, CurveView] = {}  # Frames share their edges, which may be many.
    unread: list[int] = []

    def curve(frame: int) -> CurveView | None:
        try:
            own = fields_at(frame)
            if not own.leaf.size:
                return None
        except SimlogError:
            unread.append(frame)
            return None
        axis, cuts = own.axes[across], own.same_place(field, at)
        if axis not in rulers:
            rulers[axis] = cast(CurveView, grid_view(own, [axis], cuts))

        def read(cells: range) -> NDArray[Any]:
            try:
                return own.values({**cuts, across: cells}, [across])
            except CorruptSceneError:
                unread.append(frame)
                return np.ma.masked_all(len(cells))

        return CurveView(rulers[axis].x, rulers[axis].centres, rulers[axis].edges, read)

    curves, x = list(map(curve, chosen.tolist())), axis_of(ruler_of(field, field.axes[across]))
    ends = np.array([x.ends, *(one.x.ends for one in rulers.values())])
    found = tile_for(x._replace(ends=(ends.min(), ends.max())), up, question, is_even=False)
    edges = edges_around(runs.clock(run, chosen), closed=True)
    found.show(history_image(curves, edges, found.window, found.pixels), labelled=len(rulers) == 1)
    if len(chosen) < len(frames):
        found.remark(f"{len(chosen):,} of {len(frames):,} frames, with the extremes")
    if unread:
        found.remark(f"{counted(len(unread), 'frame')} cannot be read, from {min(unread)}")
    return found


def _times_of_all(runs: ShownRuns) -> Interval:
    """So that a time lies equally high in the picture of each run."""
    ends: list[float] = []
    leaf = runs.question.leaf
    for run in runs.all:
        if leaf in run.names and len(frames := run.frames_with(leaf)):
            ends.extend(edges_around(runs.clock(run, np.unique(frames[[0, -1]])), closed=True))
    return padded(min(ends, default=0), max(ends, default=1), 0)


def _frames_to_read(
    run: Recording, field: RunField, frames: NDArray[np.int64]
) -> NDArray[np.int64]:
    most = max(min(_MOST_FRAMES, _MOST_VALUES // max(math.prod(field.panel.shape), 1)), 8)
    if len(frames) <= most:
        return frames
    every = run.frames_with(field.panel.name)
    start, stop = np.searchsorted(every, [frames[0], frames[-1] + 1]).tolist()
    part = slice(start or None, stop if stop < len(every) else None)
    rows = ranges(run, field.panel.name, np.inf, part)
    known = frames[np.searchsorted(frames, rows.frames)] == rows.frames  # A difference has fewer.
    return notable_frames(frames, most, rows.values[known], rows.frames[known])
