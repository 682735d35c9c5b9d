"""Grids as tiles: a curve, a plane, or three slices and a projection."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Interval, runs_downward
from simlog._picture import focus, pixel_extremes, pixel_starts, standing_out
from simlog.errors import InputError
from simlog.viewer._fields import AT_ONCE, Field, Picks
from simlog.viewer._question import Answer, Question
from simlog.viewer._scan import telling
from simlog.viewer._tiles import (
    Axis,
    Line,
    Tile,
    arrow_room,
    arrows,
    chart_for,
    tile_for,
    titled,
    to_one_scale,
)

Plane = Callable[[range, range], NDArray[Any]]  # takes rows and columns

_MOST_PROJECTED = 1 << 28
_LABELLED = 56  # pixels across a cell, from which its value is written in it
_MOST_LABELS = 600


def views(field: Field, question: Question) -> list[tuple[str, ...]]:
    """The axes of each tile. A projection also has the one that it runs along."""
    if len(space := field.leaf.space) < 3:
        return [tuple(space)]
    x, y, z = space
    along = question.mode.partition(" ")[2]
    along = along if along in space else z
    return [(x, y), (z, y), (x, z), (*(name for name in space if name != along), along)]


def _cut_axes(field: Field) -> list[str]:
    drawn = field.leaf.space if len(field.leaf.space) < 3 else []
    return [name for name, size in field.sizes.items() if size > 1 and name not in drawn]


def cuts(field: Field, question: Question) -> dict[str, int]:
    """Where the user has not said: at a value that is not finite, or else at the feature."""
    found: dict[str, int] = {}
    if {*_cut_axes(field)} - question.at.keys() and field.size:
        names = list(field.sizes)
        if field.size <= 4 * AT_ONCE:
            field.hold()
            values = field.values({}, names)
            # Slices stay where they first were while that shows nearly as much.
            key = "focus", field.leaf.name, field.part
            found = focus(values, names, field.recording.keep(key, lambda: focus(values, names)))
        elif field.recording.run.ranges(field.leaf.name, [field.frame]).nonfinite[0]:
            found = field.first_fault() or {}
    return field.same_place(field, found | question.at)


def sliders(field: Field, at: Mapping[str, int]) -> list[Answer]:
    places = place(field, at)
    return [
        {"name": name, "count": field.sizes[name], "index": at[name], "place": places[name]}
        for name in sorted(_cut_axes(field))
    ]


def place(field: Field, at: Mapping[str, int]) -> dict[str, float]:
    return {name: float(field.centres(name)[index]) for name, index in at.items()}


def axis_of(field: Field, name: str) -> Axis:
    edges, survey = field.edges(name), field.recording.survey
    units = survey.about(name).get("units", "") if name in field.leaf.subject.coordinates else ""
    label = titled(name, units) if field.is_placed(name) else f"{name} index"
    low, high = sorted((float(edges[0]), float(edges[-1])))
    return Axis(name, label, (low, high), runs_downward(name))


def _empty_tile(field: Field, across: str, up: str, question: Question) -> Tile:
    x, y = axis_of(field, across), axis_of(field, up)
    is_even = field.is_placed(across) == field.is_placed(up)
    is_even &= x.label.partition("[")[2] == y.label.partition("[")[2]  # their units
    return tile_for(x, y, question, is_even=is_even)


def tiles(field: Field, at: Mapping[str, int], question: Question) -> list[Tile]:
    every = views(field, question)
    if len(every[0]) == 1:
        return [_curve(field, at, chart_for(axis_of(field, *every[0]), question))]
    found = to_one_scale([_empty_tile(field, one[0], one[1], question) for one in every])
    if len(every) > 1:
        field.hold()
    for tile, (across, up, *along) in zip(found, every, strict=True):
        if along:
            plane = _projection(field, at, tile, along[0], question.mode.startswith("mean"))
        else:
            plane = _slice(field, at, across, up)
            for name in sorted({*_cut_axes(field)} - {across, up}):
                where = f"= {field.centres(name)[at[name]]:.4g}"
                tile.remark(f"{name} {where if field.is_placed(name) else f'index {at[name]}'}")
        fill(tile, plane, field.edges(across), field.edges(up))
    return found


def _slice(field: Field, at: Mapping[str, int], across: str, up: str) -> Plane:
    return lambda rows, columns: field.values({**at, up: rows, across: columns}, [up, across])


def _projection(field: Field, at: Mapping[str, int], tile: Tile, along: str, mean: bool) -> Plane:
    across, up, depth = tile.x.name, tile.y.name, field.sizes[along]
    tile.remark(f"{'mean' if mean else 'extreme'} along {along}")
    seen = (
        _visible(field.edges(one), ends)
        for one, ends in zip((across, up), tile.window, strict=True)
    )
    if math.prod(map(len, seen)) * depth > _MOST_PROJECTED:
        tile.remark(f"left out: zoom in to {_MOST_PROJECTED:,} cells")
        return lambda rows, columns: np.empty(0)

    def plane(rows: range, columns: range) -> NDArray[Any]:
        step = max(AT_ONCE // (len(rows) * len(columns)), 1)
        total, low, high = 0.0, np.inf, -np.inf
        for start in range(0, depth, step):
            picks: Picks = {**at, up: rows, across: columns, along: range(depth)[start:][:step]}
            values = field.values(picks, [along, up, across])
            if mean:
                total = total + values.sum(0, np.float64)
            else:
                low, high = np.minimum(low, values.min(0)), np.maximum(high, values.max(0))
        return np.divide(total, depth) if mean else np.where(-low > high, low, high)

    return plane


def _visible(edges: NDArray[Any], window: Interval) -> range:
    sign = 1 if edges[0] < edges[-1] else -1
    low, high = sorted(sign * end for end in window)
    first, last = np.searchsorted(sign * edges, low, "right"), np.searchsorted(sign * edges, high)
    return range(max(int(first) - 1, 0), min(int(last), len(edges) - 1))


def _sampling(
    edges: NDArray[Any], window: Interval, pixels: int
) -> tuple[range, NDArray[np.intp], Interval]:
    """The cells in sight, the first of them for each pixel, and where the pixels start and end."""
    if not (cells := _visible(edges, window)):
        return cells, np.empty(0, np.intp), window
    edges = edges[cells.start : cells.stop + 1]
    is_even = np.allclose(
        edges, np.linspace(edges[0], edges[-1], len(edges)), 0, np.ptp(edges) / 4 / pixels
    )
    edges = edges if is_even else edges.clip(*window)
    room = max(int(pixels * min(np.ptp(edges) / (window[1] - window[0]), 1)), 1)
    starts = pixel_starts(len(cells), max(room, min(len(cells), 2)), None if is_even else edges)
    return cells, starts, (float(edges[0]), float(edges[-1]))


def fill(tile: Tile, plane: Plane, across: NDArray[Any], up: NDArray[Any]) -> None:
    """Give the tile its image, reading a strip at a time. `across` and `up` are cells' edges."""
    columns, lefts, x = _sampling(across, tile.window[0], tile.pixels[0])
    rows, tops, y = _sampling(up, tile.window[1], tile.pixels[1])
    if not (columns and rows):
        return
    strips = []
    count = math.ceil(len(rows) * len(columns) / AT_ONCE)
    for some in np.array_split(np.arange(len(tops)), min(count, len(tops))):
        first, after = tops[some[0]], np.append(tops, len(rows))[some[-1] + 1]
        values = plane(rows[first : max(after, tops[some[-1]] + 1)], columns)
        if not values.size:
            return
        strips.append(pixel_extremes(values, [tops[some] - first, lefts]))
    tile.image, tile.box = standing_out(*map(np.vstack, zip(*strips, strict=True))), (*x, *y)
    is_large = len(lefts) * _LABELLED <= tile.pixels[0] and len(tops) * 20 <= tile.pixels[1]
    if is_large and tile.image.size <= _MOST_LABELS:
        tile.labels = [f"{value:.4g}".replace("nan", "NaN") for value in tile.image.flat]


def _curve(field: Field, at: Mapping[str, int], tile: Tile) -> Tile:
    name = tile.x.name
    seen = _visible(field.edges(name), tile.window[0])
    cells = range(max(seen.start - 1, 0), min(seen.stop + 1, field.sizes[name]))
    values = field.values({**at, name: cells}, [name])
    kept = telling(values, 2 * tile.pixels[0])
    tile.lines.append(Line("", field.centres(name)[cells.start + kept], values[kept]))
    return tile


def add_arrows(tile: Tile, field: Field, at: Mapping[str, int]) -> None:
    names, directions = [tile.x.name, tile.y.name], field.leaf.directions
    if not {*names} <= {*directions} & field.sizes.keys():
        raise InputError(f"{field.leaf.name!r} has no components along {' and '.join(names)}.")
    room, picks, gaps = arrow_room(tile), {}, []
    for name, window, pixels in zip(names, tile.window, tile.pixels, strict=True):
        if not (cells := _visible(field.edges(name), window)):
            return
        step = max(round(len(cells) * room / pixels), 1)
        picks[name] = cells[min(step // 2, len(cells) - 1) :: step]
        gaps.append(pixels * step / len(cells))
    vectors = field.entries({**at, **picks}, names)[..., list(map(directions.index, names))]
    places = np.meshgrid(*(field.centres(name)[picks[name]] for name in names), indexing="ij")
    room = 0.95 * min(*gaps, 2 * room)
    arrows(tile, np.stack(places, -1).reshape(-1, 2), vectors.reshape(-1, 2).astype(float), room)


def pick(field: Field, at: Mapping[str, int], question: Question) -> dict[str, int] | None:
    """The cell under a point. In a projection, that with the extreme."""
    every = views(field, question)
    view, found = every[min(question.view, len(every) - 1)], dict(at)
    for name, coordinate in zip(view, question.point, strict=False):
        if (index := field.cell(name, coordinate)) is None:
            return None
        found[name] = index
    for along in view[2:]:
        values = field.values({**found, along: range(field.sizes[along])}, [along])
        found[along] = int(np.abs(values).argmax())
    return found
