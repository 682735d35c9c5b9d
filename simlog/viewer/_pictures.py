"""A panel's tiles for one frame of some runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._picture import Scale, edges_around, image_of, ruler_of, telling
from simlog.errors import InputError, MissingDataError, SimlogError
from simlog.viewer import _grids, _particles, _scales
from simlog.viewer._comparing import (
    ShownRuns,
    columns_of,
    cut_of,
    kind_of,
    same_cell,
    same_place,
    tried,
)
from simlog.viewer._faults import ranges
from simlog.viewer._fields import RunField, run_field
from simlog.viewer._library import Library
from simlog.viewer._question import Answer, Question
from simlog.viewer._recording import Recording
from simlog.viewer._scan import salvaged
from simlog.viewer._tiles import Tile, TileAxis, axis_of, curve_tile, tile_for

_MOST_FRAMES, _MOST_VALUES = 2048, 1 << 26  # against time
_NEAR = 0.02  # of a volume's depth, within which particles lie over a slice


def picture(library: Library, question: Question) -> Answer:
    runs = ShownRuns(library, question)
    columns, first = columns_of(runs)
    fields = [one.field for one in columns if isinstance(one.field, RunField)]
    kind, leaf = kind_of(first), first.panel
    # Slices go to where the runs differ.
    at = kind.cuts(fields[-1] if fields[-1].base else first, question)
    scales = [_scale(fields, question, n) for n in range(1 + columns[-1].is_difference)]
    shown: list[list[NDArray[Any]]] = [[] for _ in scales]
    answers = []
    for run, is_difference, field in columns:
        tiles = field if isinstance(field, str) else tried(_tiles, runs, field, first, at)
        answer: Answer = {"run": run, "difference": is_difference, "tiles": [], "error": ""}
        if isinstance(tiles, str):
            answer["error"] = tiles
        elif isinstance(field, RunField):
            shown[is_difference] += [values for tile in tiles for values in tile.values()]
            answer["tiles"] = [tile.painted(scales[is_difference]) for tile in tiles]
            pin = same_cell(field, first, question.pin)
            answer["pin"] = None if pin is None else kind.place(field, pin)
        answers.append(answer)
    if not any(one["tiles"] for one in answers):
        raise InputError(answers[0]["error"])
    return {
        "columns": answers,
        "scales": list(map(_scales.described, scales, shown)),
        "plain": leaf.is_bare or (leaf.kind == "particles" and not question.colour),
        "sliders": kind.sliders(first, at),
    }


def _scale(fields: list[RunField], question: Question, number: int) -> Scale:
    """The first is for values and the second for differences. By default it is the frame's own."""
    if number < len(question.scales):
        return Scale(*question.scales[number])
    own = [one for one in fields if bool(one.base) == bool(number)]
    each = [tried(_scales.of_frame, one, question) for one in own]
    sound = [one for one in each if not isinstance(one, str)]
    return _scales.scale_of(sound, question, is_difference=bool(number))


def _tiles(runs: ShownRuns, field: RunField, first: RunField, at: Mapping[str, int]) -> list[Tile]:
    question, run, at = runs.question, field.recording, same_place(field, first, at)
    if question.mode == "spacetime" and len(field.panel.space) == 1:

        def field_at(frame: int) -> RunField:
            own = runs.field(run, frame)
            return runs.difference(own) if field.base else own

        return [_against_time(runs, field, at, field_at)]
    if question.line:
        tiles = [curve_tile(cut_of(field, at, question), question)]
    else:
        tiles = kind_of(field).tiles(field, at, question)
    if not field.panel.is_static:
        tiles[0].remark(runs.when(run, field.frame))
    for name in () if field.base else question.over:
        try:
            other = (
                field if name == field.panel.name else run_field(run, name, runs.current(run, name))
            )
            for tile in tiles[:3]:
                _overlay(tile, field, at, other)
        except SimlogError as error:
            tiles[0].remark(str(error))
    return tiles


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
    question, recording, (across,) = runs.question, field.recording, field.panel.space
    frames = recording.frames_with(field.panel.name)
    if field.base:
        frames = runs.shared(recording).frames
    places = runs.clock(recording, frames)
    label, ends = runs.by, edges_around(places)[[0, -1]]
    up = TileAxis("when", label, (float(ends[0]), float(ends[1])))
    found = tile_for(axis_of(ruler_of(field, field.axes[across])), up, question, is_even=False)
    first, last = np.searchsorted(places, found.window[1])
    chosen = np.arange(max(first - 1, 0), min(last + 1, len(frames)))
    most = max(min(_MOST_FRAMES, _MOST_VALUES // field.leaf.size), 8)
    if (count := len(chosen)) > most:
        chosen = chosen[_telling_frames(recording, field.panel.name, chosen, most)]
        found.remark(f"{len(chosen):,} of {count:,} frames, with the extremes")
    lacking: list[int] = []

    def plane(rows: range, columns: range) -> NDArray[Any]:
        def read(some: Sequence[int]) -> Any:
            try:
                each = [fields_at(int(frame)) for frame in some]
            except MissingDataError as error:
                raise InputError(str(error)) from None
            if any(one.sizes != field.sizes for one in each):
                raise InputError("It has another shape.")
            return [one.values({**at, across: columns}, [across]) for one in each]

        parts: list[NDArray[Any]] = []
        for some, values in salvaged(frames[chosen[rows]], read, recording.memory.damage):  # type: ignore[arg-type]
            lacking.extend(some if values is None else ())
            parts += [np.full(len(columns), np.nan)] if values is None else values
        return np.ma.stack(parts) if any(map(np.ma.is_masked, parts)) else np.stack(parts)

    edges = field.edges(across), edges_around(places[chosen])
    found.show(image_of(plane, *edges, found.window, found.pixels), labelled=True)
    if lacking:
        found.remark(f"unreadable frames show as NaN: {len(lacking):,}, from {lacking[0]}")
    return found


def _telling_frames(recording: Recording, name: str, chosen: NDArray[Any], most: int) -> Any:
    low, high, faults = ranges(recording, name, np.inf).values[chosen].T
    picks = (telling(np.where(faults > 0, np.nan, one), most // 3) for one in (low, high))
    return np.union1d(np.union1d(*picks), np.linspace(0, len(chosen) - 1, most // 3).astype(int))
