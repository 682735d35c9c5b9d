"""Views of particles: one in the plane, and in space one along each axis."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import Interval, Survey
from simlog._picture._cells import StoredCells, conversion
from simlog._picture._choosing import arrow_directions
from simlog._picture._field import Field, magnitudes
from simlog._picture._missing import as_gaps
from simlog._picture._ranges import healthy_range
from simlog._picture._views import FieldView, Ruler, padded
from simlog.errors import InputError, SimlogError

_OVERSHOOT = 0.01  # of a box, by which particles may leave it before the view widens
_SMALLEST = 20  # times smaller than its path, below which the view follows a cloud


class ParticleView(FieldView):
    y: Ruler

    def __init__(self, x: Ruler, y: Ruler, points: NDArray[Any], colours: NDArray[Any]) -> None:
        self.x, self.y, self.points, self._colours = x, y, points, colours

    def values(self) -> NDArray[Any]:
        return self._colours


def positions_of(field: Field) -> tuple[NDArray[np.float64], Any]:
    """[particles, directions], and which particles are not missing."""
    entries = field.entries({}, list(field.sizes)).astype(np.float64)
    return as_gaps(entries), ~np.ma.getmaskarray(entries).any(axis=1)


def colours_of(
    survey: Survey, name: str, frame: int, count: int, units: str | None = None
) -> NDArray[Any]:
    """Another leaf's value as last written, or its magnitude, for each of so many particles."""
    frame = survey.frame_with(survey.describe(name).leaves[0], frame)
    field = Field(StoredCells(survey, name, frame, units=units))
    leaf = field.leaf
    rows = leaf.rows or next((axis for axis in leaf.axes if axis.length == count), None)
    if rows is None or rows.length != count or rows.role == "component":
        raise InputError(
            f"{name!r} has the shape {leaf.shape}, and no value for each of the {count} particles."
        )
    order = [rows.name, *(other for other in field.sizes if other != rows.name)]
    entries = field.entries({}, order).reshape(count, -1 if count else 1)
    return entries[:, 0] if entries.shape[1] == 1 else magnitudes(entries)


def domain_of(survey: Survey, units: str | None = None) -> dict[str, Interval]:
    """The bounds of a run's grids, by direction. Particles in `units` are drawn within them."""
    found: dict[str, Interval] = {}
    for name in survey.leaves:
        with contextlib.suppress(SimlogError):  # That leaf says so when it is drawn.
            if survey.annotation(name).bounds:
                leaf = survey.describe(name)
                boxes = [(key, ends, leaf.units) for key, ends in leaf.box.items()]
                for key, ends, own in boxes + [
                    (a.direction, a.bounds, a.units) for a in leaf.space
                ]:
                    if key and ends:
                        found.setdefault(key, tuple(conversion(own, units, key)(ends)))
    return found


def steady_crowd(seen: Sequence[Sequence[Interval]], now: Sequence[Interval]) -> list[Interval]:
    """By direction, what to show of a cloud: all that it was `seen` to cover, and where it is.

    So a film stands still, unless the cloud would be a mere dot on its path.
    """
    current, crowds = np.array(now), np.array(seen or [now])
    paths = np.array([healthy_range(along) for along in crowds.swapaxes(0, 1)])
    widths = np.ptp(crowds, 2).max(axis=1)
    _, width = healthy_range(np.stack([np.zeros_like(widths), widths], 1))
    if np.ptp(paths, 1).max() > _SMALLEST * width > 0:
        paths = current.mean(1, keepdims=True) + width * np.array([-0.6, 0.6])
    low, high = np.minimum(paths[:, 0], current[:, 0]), np.maximum(paths[:, 1], current[:, 1])
    return list(zip(low.tolist(), high.tolist(), strict=True))


def particle_rulers(
    field: Field, crowd: Sequence[Interval], domain: Mapping[str, Interval]
) -> list[Ruler]:
    """By direction: the leaf's own bounds or else the domain's, widened to hold the `crowd`."""
    rulers = []
    for direction, (low, high) in zip(arrow_directions(field.leaf), crowd, strict=True):
        start, end = sorted(field.leaf.box.get(direction) or domain.get(direction) or (0, 0))
        slack = _OVERSHOOT * (end - start)
        ends = (start, end)
        if not (start < end and start - slack <= low and high <= end + slack):
            is_own = direction in field.leaf.box and low <= end and start <= high
            ends = padded(min(start, low), max(end, high)) if is_own else padded(low, high)
        rulers.append(Ruler(direction, ends, direction, field.leaf.units))
    return rulers


def particle_views(
    rulers: Sequence[Ruler], points: NDArray[Any], colours: NDArray[Any]
) -> list[ParticleView]:
    order = sorted(range(len(rulers)), key=lambda n: rulers[n].name)
    return [
        ParticleView(rulers[i], rulers[j], points[:, [i, j]], colours)
        for i, j in itertools.combinations(order, 2)
    ]
