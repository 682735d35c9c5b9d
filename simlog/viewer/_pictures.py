"""A panel's tiles for one frame of some runs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._picture import Scale
from simlog.errors import InputError, SimlogError
from simlog.viewer import _grids, _particles, _scales, _spacetime
from simlog.viewer._comparing import ShownRuns, columns_of, kind_of, same_cell, same_place, tried
from simlog.viewer._fields import RunField, run_field
from simlog.viewer._library import Library
from simlog.viewer._question import Answer, Question
from simlog.viewer._tiles import Tile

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

        return [_spacetime.tile(field, at, question, runs.by_time, field_at)]
    tiles: list[Tile] = kind_of(field).tiles(field, at, question)
    if field.frame != runs.frame_in(run, question.frame, runs.lead):
        tiles[0].remark(f"as of frame {field.frame}")
    elif runs.by_time and run is not runs.lead:
        when = f"{run.times_of(field.frame):.6g}"
        if when != f"{runs.lead.times_of(question.frame):.6g}":
            tiles[0].remark(f"time {when}")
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
