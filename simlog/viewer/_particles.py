"""Particles as tiles, or over another leaf's."""

import contextlib
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import XYZ, Interval, as_reals, bounds_by_dim, counted
from simlog._picture import Raster, crowd, healthy_range, keep_extremes
from simlog.errors import InputError, SimlogError
from simlog.viewer._fields import Difference, Field
from simlog.viewer._question import Answer, Question
from simlog.viewer._tiles import Axis, Tile, padded, placeable, tile_for, titled, to_one_scale

_MOST_DOTS = 20_000  # More are drawn as an image, which has the rarest value of each pixel.
_REACH = 12  # pixels, within which the cursor is on a particle


def _rows(field: Field) -> str:
    return next(iter(field.sizes))


def _names(field: Field) -> list[str]:
    return field.leaf.directions or list(XYZ[: len(field.leaf.entries)])


def positions(field: Field) -> NDArray[np.float64]:
    """A difference lies where the first run's particles do."""
    field = field.base if isinstance(field, Difference) else field
    field.hold()
    return field.entries({}, [_rows(field)]).astype(np.float64)


def colours(field: Field, question: Question) -> NDArray[Any] | None:
    if isinstance(field, Difference):
        return field.values({}, [_rows(field)])
    if not question.colour:
        return None
    recording, count = field.recording, field.sizes[_rows(field)]
    with recording.reading(field.frame):
        stored = recording.source.leaves(field.frame, [question.colour])[question.colour]
    values = as_reals(stored.value, repr(question.colour)).astype(np.float64)
    values = values.T if values.ndim == 2 and len(values) != count else values
    if values.shape[:1] != (count,):
        raise InputError(f"{question.colour!r} has no value for each of the {count} particles.")
    values = values.reshape(count, -1) if count else np.empty((0, 1))
    return values[:, 0] if values.shape[1] == 1 else np.hypot.reduce(values, axis=1)


def _extents(field: Field) -> dict[str, Interval]:
    """The same in every frame, so that a film stands still. Escaped particles do not count."""
    subject, names, seen = field.leaf.subject, _names(field), []
    for frame in subject.shown:
        with contextlib.suppress(SimlogError):  # That frame says so when it is shown.
            points = positions(Field(field.recording, subject.name, frame))
            seen += [crowd(points[placeable(points)])] * bool(placeable(points).any())
    bounds, found = bounds_by_dim(subject.about, names), {}
    for n, name in enumerate(names):
        low, high = healthy_range([one[n] for one in seen]) if seen else (0.0, 1.0)
        room = subject.domain.get(name)
        fits = room is not None and room[0] <= low and high <= room[1]
        ends = sorted(bounds.get(name) or (room if fits else None) or padded(low, high))
        found[name] = (ends[0], ends[1]) if ends[0] < ends[1] else padded(*ends)
    return found


def _empty_tiles(field: Field, question: Question) -> list[Tile]:
    key = "extents", field.leaf.name, tuple(field.leaf.subject.shown)
    extents, units = field.recording.keep(key, lambda: _extents(field)), field.leaf.subject.units
    axes = [Axis(name, titled(name, units), extents[name]) for name in sorted(extents)]
    pairs = itertools.combinations(axes, 2)
    return to_one_scale([tile_for(x, y, question, is_even=True) for x, y in pairs])


def cuts(field: Field, question: Question) -> dict[str, int]:
    return {}


def sliders(field: Field, at: Mapping[str, int]) -> list[Answer]:
    return []


def place(field: Field, at: Mapping[str, int]) -> dict[str, float]:
    return dict(zip(_names(field), positions(field)[at[_rows(field)]].tolist(), strict=True))


def tiles(field: Field, at: Mapping[str, int], question: Question) -> list[Tile]:
    found, points, values = (
        _empty_tiles(field, question),
        positions(field),
        colours(field, question),
    )
    for tile in found:
        flat = _projected(tile, field, points)
        inside, lost = tile.holds(flat), int((~np.isfinite(points)).any(axis=1).sum())
        own = None if values is None else values[inside]
        if inside.sum() <= _MOST_DOTS:
            tile.marks.append(("dot", flat[inside], own))
        else:
            shape = tile.pixels[1] // 2 + 1, tile.pixels[0] // 2 + 1
            image = Raster(np.zeros(shape), np.zeros(shape, bool), np.empty(0), np.empty(0))
            keep_extremes(
                image, flat[inside], np.zeros(inside.sum()) if own is None else own, tile.window
            )
            tile.image, tile.covered = image.values, image.covered
            tile.box = (*tile.window[0], *tile.window[1][::-1])
        outside = len(points) - int((inside | ~np.isfinite(points).all(axis=1)).sum())
        tile.remark(counted(len(points), "particle"))
        tile.remark(f"{outside:,} out of view" * bool(outside))
        tile.remark(f"{lost:,} not finite" * bool(lost))
    return found


def _projected(tile: Tile, field: Field, points: NDArray[Any]) -> NDArray[Any]:
    if not {tile.x.name, tile.y.name} <= {*(names := _names(field))}:
        raise InputError(f"{field.leaf.name!r} has no {tile.x.name} and {tile.y.name}.")
    return points[:, [names.index(tile.x.name), names.index(tile.y.name)]]


def add_dots(tile: Tile, field: Field, near: Mapping[str, Interval]) -> None:
    """Over a slice lie only those that are `near` it."""
    points = positions(field)
    flat = _projected(tile, field, points)
    inside = tile.holds(flat)
    for n, name in enumerate(_names(field)):
        if name in near:
            inside &= (points[:, n] >= near[name][0]) & (points[:, n] <= near[name][1])
    flat = flat[inside]
    if (step := len(flat) // _MOST_DOTS + 1) > 1:
        tile.remark(f"1 in {step} of {field.leaf.name}")
    tile.marks.append(("speck", flat[::step], None))


def pick(field: Field, at: Mapping[str, int], question: Question) -> dict[str, int] | None:
    every = _empty_tiles(field, question)
    tile = every[min(question.view, len(every) - 1)]
    apart = (_projected(tile, field, positions(field)) - question.point) / np.ptp(tile.window, 1)
    distances = np.nan_to_num(np.hypot(*(apart * tile.pixels).T), nan=np.inf)
    if distances.min(initial=np.inf) > _REACH:
        return None
    return {_rows(field): int(distances.argmin())}
