"""A panel's tiles for one frame of some runs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._picture import Scale
from simlog.errors import InputError, SimlogError
from simlog.viewer import _grids, _particles, _scales, _spacetime
from simlog.viewer._comparing import Company, columns_of, kind_of, same_place, tried
from simlog.viewer._fields import Difference, Field
from simlog.viewer._library import Library
from simlog.viewer._question import Answer, Question
from simlog.viewer._tiles import Tile

_NEAR = 0.02  # of a volume's depth, within which particles lie over a slice


def picture(library: Library, question: Question) -> Answer:
    company = Company(library, question)
    columns, first = columns_of(company)
    fields = [one.field for one in columns if isinstance(one.field, Field)]
    kind, leaf = kind_of(first), first.leaf
    # Slices go to where the runs differ.
    at = kind.cuts(fields[-1] if isinstance(fields[-1], Difference) else first, question)
    scales = [_scale(fields, question, n) for n in range(1 + columns[-1].is_difference)]
    shown: list[list[NDArray[Any]]] = [[] for _ in scales]
    answers = []
    for run, is_difference, field in columns:
        tiles = field if isinstance(field, str) else tried(_tiles, company, field, first, at)
        answer: Answer = {"run": run, "difference": is_difference, "tiles": [], "error": ""}
        if isinstance(tiles, str):
            answer["error"] = tiles
        elif isinstance(field, Field):
            shown[is_difference] += [values for tile in tiles for values in tile.values()]
            answer["tiles"] = [tile.painted(scales[is_difference]) for tile in tiles]
            answer["pin"] = _pinned(field, first, question.pin)
        answers.append(answer)
    if not any(one["tiles"] for one in answers):
        raise InputError(answers[0]["error"])
    return {
        "columns": answers,
        "scales": list(map(_scales.described, scales, shown)),
        "plain": leaf.subject.is_bare or (leaf.panel == "particles" and not question.colour),
        "sliders": kind.sliders(first, at),
    }


def _scale(fields: list[Field], question: Question, number: int) -> Scale:
    """The first is for values and the second for differences. By default it is the frame's own."""
    if number < len(question.scales):
        return Scale(*question.scales[number])
    own = [one for one in fields if isinstance(one, Difference) == bool(number)]
    each = [tried(_scales.of_frame, one, question) for one in own]
    sound = [one for one in each if not isinstance(one, str)]
    return _scales.scale_of(sound, question, is_difference=bool(number))


def _pinned(field: Field, first: Field, pin: Mapping[str, int]) -> dict[str, float] | None:
    """Particles and meshes move, and may have lost it."""
    if pin.keys() != field.sizes.keys():
        return None
    at = same_place(field, first, pin)
    is_there = all(at[name] < size for name, size in field.sizes.items())
    return kind_of(field).place(field, at) if is_there else None


def _tiles(company: Company, field: Field, first: Field, at: Mapping[str, int]) -> list[Tile]:
    question, run, at = company.question, field.recording, same_place(field, first, at)
    if question.mode == "spacetime" and len(field.leaf.space) == 1:

        def field_at(frame: int) -> Field:
            own = company.field(run, frame)
            return company.difference(own) if isinstance(field, Difference) else own

        return [_spacetime.tile(field, at, question, company.by_time, field_at)]
    tiles: list[Tile] = kind_of(field).tiles(field, at, question)
    if field.frame != company.frame_in(run, question.frame, company.lead):
        tiles[0].remark(f"as of frame {field.frame}")
    elif company.by_time and run is not company.lead:
        when = f"{run.times_of(field.frame):.6g}"
        tiles[0].remark(f"time {when}" * (when != f"{company.lead.times_of(question.frame):.6g}"))
    for name in () if isinstance(field, Difference) else question.over:
        try:
            other = (
                field if name == field.leaf.name else Field(run, name, company.current(run, name))
            )
            for tile in tiles[:3]:
                _overlay(tile, field, at, other)
        except SimlogError as error:
            tiles[0].remark(str(error))
    return tiles


def _overlay(tile: Tile, field: Field, at: Mapping[str, int], other: Field) -> None:
    if other.leaf.panel != "particles":
        if kind_of(other) is not kind_of(field):
            raise InputError(f"{other.leaf.name!r} lies on another kind of grid.")
        kind_of(other).add_arrows(tile, other, same_place(other, field, at))
        return
    near = {}
    if kind_of(field) is _grids and field.leaf.panel == "volume":
        (name,) = {*field.leaf.space} - {tile.x.name, tile.y.name}
        edges = field.edges(name)
        low, high = sorted(edges[at[name] :][:2])
        near[name] = low - _NEAR * np.ptp(edges), high + _NEAR * np.ptp(edges)
    _particles.add_dots(tile, other, near)
