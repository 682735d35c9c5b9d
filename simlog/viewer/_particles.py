"""Particles as tiles, or over another leaf's."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog import _picture
from simlog._model import Interval, counted
from simlog._picture import Image, ParticleView, conversion, inside, placeable
from simlog.errors import InputError, SimlogError
from simlog.viewer._question import Question
from simlog.viewer._recording import RunField, run_field
from simlog.viewer._tiles import Slider, Tile

_MOST_DOTS = 20_000  # More are drawn as an image, which has the rarest value of each pixel.
_MOST_FRAMES, _MOST_READ = 16, 1 << 22  # frames and values, for the view of a run
_REACH = 12  # pixels, within which the cursor is on a particle


def _positions(field: RunField) -> tuple[NDArray[np.float64], NDArray[np.bool]]:
    """A difference lies where the first run's particles do."""
    own = field.base or field
    own.hold()
    return _picture.positions_of(own)


def colours(field: RunField, question: Question) -> NDArray[Any] | None:
    if field.base:
        return field.values({}, list(field.sizes))
    if not question.colour:
        return None
    (count,) = field.sizes.values()
    run, units = field.recording, question.colour_units or None
    with run.reading(field.frame):
        return _picture.colours_of(run.survey, question.colour, field.frame, count, units)


def _crowds(field: RunField) -> list[list[Interval]]:
    """Where the particles are in some frames. Escaped ones do not count."""
    run, name, seen = field.recording, field.panel.name, []
    frames = run.frames_with(name)
    step = _picture.stretch_length(
        len(frames), min(max(_MOST_READ // max(field.leaf.size, 1), 2), _MOST_FRAMES)
    )
    for frame in sorted({*frames[::step].tolist(), *field.panel.probes[-1:]}):

        def look(frame: int = frame) -> list[Interval]:
            with contextlib.suppress(SimlogError):  # That frame says so when it is shown.
                return _crowd(run_field(run, name, frame, units=field.leaf.units))
            return []

        seen.append(run.keep(("crowd", name, field.leaf.units, run.version(frame)), look))
    return list(filter(None, seen))


def _crowd(field: RunField) -> list[Interval]:
    points, _ = _positions(field)
    sound = points[placeable(points)]
    return _picture.crowd(sound) if len(sound) else []


def views(field: RunField, at: Mapping[str, int], question: Question) -> list[ParticleView]:
    values = colours(field, question)
    own, (points, _) = field.base or field, _positions(field)
    run, seen = own.recording, _crowds(own)
    now = _crowd(own) or (seen[-1] if seen else [(0, 1)] * points.shape[1])
    units = own.leaf.units
    domain = run.keep(("domain", units), lambda: _picture.domain_of(run.survey, units))
    rulers = _picture.particle_rulers(own, _picture.steady_crowd(seen, now), domain)
    return _picture.particle_views(
        rulers, points, np.zeros(len(points)) if values is None else values
    )


def sliders(field: RunField, question: Question) -> list[Slider]:
    return []


def place(field: RunField, at: Mapping[str, int]) -> dict[str, float]:
    (rows,), (points, _) = field.sizes, _positions(field)
    return dict(zip(_picture.arrow_directions(field.leaf), points[at[rows]].tolist(), strict=True))


def fill(tile: Tile, view: ParticleView, field: RunField, question: Question) -> None:
    (points, there), seen = _positions(field), inside(view.points, tile.window)
    places, values = view.points[seen], view.values()[seen]
    if len(places) <= _MOST_DOTS:
        tile.add_marks("dot", places, values if field.base or question.colour else None)
    else:
        image = Image.blank(tile.window, (tile.pixels[1] // 2 + 1, tile.pixels[0] // 2 + 1))
        _picture.keep_extremes(image, places, values, tile.window)
        tile.show(image)
    tile.remark(counted(int(there.sum()), "particle"))
    is_finite = np.isfinite(points).all(axis=1)
    for words, which in (("out of view", is_finite & ~seen), ("not finite", there & ~is_finite)):
        if which.any():
            tile.remark(f"{which.sum():,} {words}")


def add_dots(tile: Tile, field: RunField, near: Mapping[str | None, Interval]) -> None:
    """Over a slice lie only those that are `near` it, along some direction."""
    (points, _), columns = _positions(field), field.directions
    if not {tile.x.direction, tile.y.direction} <= columns.keys():
        raise InputError(f"{field.panel.name!r} has no {tile.x.name} and {tile.y.name}.")
    for direction, n in columns.items():
        wanted = field.space_units.get(direction or "")
        points[:, n] = conversion(field.leaf.units, wanted, repr(field.panel.name))(points[:, n])
    flat = points[:, [columns[tile.x.direction], columns[tile.y.direction]]]
    seen = inside(flat, tile.window)
    for direction in near.keys() & columns.keys():
        (low, high), along = near[direction], points[:, columns[direction]]
        seen &= (along >= low) & (along <= high)
    flat = flat[seen]
    if (step := len(flat) // _MOST_DOTS + 1) > 1:
        tile.remark(f"1 in {step} of {field.panel.name}")
    tile.add_marks("speck", flat[::step], None)


def pick(
    tile: Tile, view: ParticleView, field: RunField, point: Sequence[float]
) -> dict[str, int] | None:
    apart = (view.points - point) / np.ptp(tile.window, 1)
    distances = np.nan_to_num(np.hypot(*(apart * tile.pixels).T), nan=np.inf)
    if distances.min(initial=np.inf) > _REACH:
        return None
    return dict.fromkeys(field.sizes, int(distances.argmin()))
