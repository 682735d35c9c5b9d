"""Views of a grid: a curve, a plane, or slices through a volume."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simlog._model import Axis, Interval, runs_downward
from simlog._picture import _field
from simlog._picture._choosing import drawn_axes
from simlog._picture._facets import stays, triangles
from simlog._picture._field import Field, Picks, edges_around
from simlog._picture._missing import as_gaps
from simlog._picture._raster import raster
from simlog._picture._shrinking import pixel_extremes, pixel_starts, shrunk, standing_out
from simlog._picture._views import (
    Arrows,
    CurveView,
    FieldView,
    Image,
    Pixels,
    Ruler,
    Window,
    one_in_each_square,
    span,
    visible,
)
from simlog._picture._wording import number_text
from simlog.errors import InputError

Plane: TypeAlias = Callable[[range, range], NDArray[Any]]  # takes rows and columns


def grid_views(field: Field, at: Mapping[str, int], cut: Collection[str] = ()) -> list[FieldView]:
    """One view, or three slices of a volume. `at` has an index for each axis that is cut."""
    axes = drawn_axes(field.leaf, cut)
    groups = [axes] if len(axes) < 3 else itertools.combinations(axes, 2)
    return [grid_view(field, group, at) for group in groups]


def grid_view(field: Field, axes: Sequence[Axis], at: Mapping[str, int]) -> FieldView:
    at = field.same_place(field, at)
    if len(axes) == 1:
        name = axes[0].name

        def read(cells: range) -> NDArray[Any]:
            return field.values({**at, name: cells}, [name])

        x, notes = ruler_of(field, axes[0]), _cut_notes(field, axes, at)
        return CurveView(x, field.centres(name), field.edges(name), read, notes)
    is_curved = any(axis.direction in field.leaf.curvilinear for axis in axes)
    return (CurvedPlaneView if is_curved else PlaneView)(field, axes[0], axes[1], at)


def ruler_of(field: Field, axis: Axis) -> Ruler:
    names = axis.name, axis.coordinate or ""
    downward = axis.counts_down or any(runs_downward(name, axis.units) for name in names)
    ends, is_placed = span(field.edges(axis.name)[[0, -1]]), field.is_placed(axis.name)
    units = axis.units if is_placed else None
    return Ruler(axis.name, ends, axis.direction, units, is_placed, downward)


def position_text(field: Field, name: str, index: int) -> str:
    """Where a cell lies along an axis, with the axis's units."""
    width = abs(np.diff(field.edges(name)[index : index + 2]).item())
    return (
        f"{number_text(field.centres(name)[index], width)} {field.axes[name].units or ''}".strip()
    )


def _cut_notes(field: Field, drawn: Sequence[Axis], at: Mapping[str, int]) -> tuple[str, ...]:
    """Beside axes in metres, a bare "z=12" would read as a place."""
    return tuple(
        f"{name} = {position_text(field, name, at[name])}"
        if field.is_placed(name)
        else f"{name} index {at[name]}"
        for name, axis in field.axes.items()
        if axis.length > 1 and axis not in drawn
    )


class PlaneView(FieldView):
    y: Ruler

    def __init__(self, field: Field, across: Axis, up: Axis, at: Mapping[str, int]) -> None:
        self.field, self.at, self.across, self.up = field, at, across.name, up.name
        self.x, self.y = ruler_of(field, across), ruler_of(field, up)
        self.notes = _cut_notes(field, [across, up], at)

    def plane(self, rows: range, columns: range) -> NDArray[Any]:
        picks: Picks = {**self.at, self.up: rows, self.across: columns}
        return self.field.values(picks, [self.up, self.across])

    def values(self) -> NDArray[Any]:
        return self.plane(*(range(self.field.sizes[name]) for name in (self.up, self.across)))

    def image(self, window: Window, pixels: Pixels) -> Image | None:
        """None if the window shows no cell."""
        edges = self.field.edges(self.across), self.field.edges(self.up)
        return _image_of(self.plane, *edges, window, pixels)

    def pick(self, point: Sequence[float]) -> dict[str, int] | None:
        """The cell under a point."""
        column, row = map(self.field.cell, (self.across, self.up), point)
        return None if column is None or row is None else {self.across: column, self.up: row}

    def arrows(self, window: Window, counts: Pixels) -> Arrows | None:
        names, picks, kept = (self.up, self.across), {}, []
        for name, ends, count in zip(names, window[::-1], counts[::-1], strict=True):
            cells = visible(self.field.edges(name), ends)
            step = max(round(len(cells) / count), 1)
            picks[name] = cells[max(len(cells) - 1, 0) % step // 2 :: step]
            kept.append(np.arange(len(picks[name])))
            if cells and self.field.axes[name].is_stretched:
                picks[name], wanted = (
                    cells,
                    ends[0] + (np.arange(count) + 0.5) / count * np.ptp(ends),
                )
                apart = np.abs(self.field.centres(name)[cells] - wanted[:, None])
                kept[-1] = np.unique(apart.argmin(axis=1))
        y, x = (
            self.field.centres(name)[picks[name]][some]
            for name, some in zip(names, kept, strict=True)
        )
        places = np.stack(np.meshgrid(x, y), -1).reshape(-1, 2)
        return self._arrows_at(places, picks, np.ix_(*kept))

    def _arrows_at(
        self, places: NDArray[Any], picks: Mapping[str, range], kept: Any
    ) -> Arrows | None:
        directions, order = self.field.directions, [self.up, self.across]
        if not len(places) or not {self.x.direction, self.y.direction} <= set(directions):
            return None
        entries = self.field.entries({**self.at, **picks}, order)[kept]
        parts = [directions[ruler.direction] for ruler in (self.x, self.y)]
        vectors = as_gaps(entries[..., parts].astype(np.float64)).reshape(-1, 2)
        return Arrows(places, vectors, self.field.values({**self.at, **picks}, order)[kept].ravel())


class CurvedPlaneView(PlaneView):
    """A plane of a curvilinear grid. Its cells are quadrilaterals around their positions."""

    def __init__(self, field: Field, across: Axis, up: Axis, at: Mapping[str, int]) -> None:
        super().__init__(field, across, up, at)
        self._centres = np.stack([self._positions(across), self._positions(up)], -1)
        closed = field.leaf.centering == "node"
        corners = edges_around(edges_around(self._centres, closed).swapaxes(0, 1), closed)
        self._corners = corners.swapaxes(0, 1)
        known = self._corners[np.isfinite(self._corners).all(axis=-1)]
        if not len(known) or not np.ptp(known, axis=0).all():
            raise InputError(f"The coordinates of {field.leaf.name!r} span no area.")
        self.x, self.y = self._placed(self.x, known[:, 0]), self._placed(self.y, known[:, 1])

    def _positions(self, axis: Axis) -> NDArray[Any]:
        """[rows, columns]"""
        field, drawn = self.field, (self.up, self.across)
        if axis.direction and axis.direction in field.leaf.curvilinear:
            values = field.curved_positions(axis.direction, self.at, drawn)
            return values if field.axes[self.up].index < field.axes[self.across].index else values.T
        return np.meshgrid(*map(field.centres, drawn), indexing="ij")[drawn.index(axis.name)]

    def _placed(self, ruler: Ruler, corners: NDArray[Any]) -> Ruler:
        if (leaf := self.field.leaf.curvilinear.get(ruler.direction or "")) is None:
            return ruler
        name = leaf.rpartition(".")[2]
        return Ruler(name, span(corners), ruler.direction, downward=runs_downward(name))

    def image(self, window: Window, pixels: Pixels) -> Image | None:
        """Cells that are finer than pixels are shrunk first, as those of a straight grid are."""
        low, high = np.transpose(window)
        is_near = _cells_that_touch(self._corners, low, high)
        if not is_near.any():
            return None
        rows, columns = (np.flatnonzero(is_near.any(axis=n)) for n in (1, 0))
        spans = range(rows[0], rows[-1] + 1), range(columns[0], columns[-1] + 1)
        starts = [pixel_starts(len(one), max(min(pixels) // 2, 1)) for one in spans]
        lines = [
            one.start + np.append(own, len(one)) for one, own in zip(spans, starts, strict=True)
        ]
        quads = np.stack(_four_corners(self._corners[np.ix_(*lines)]), 2).reshape(-1, 4, 2)
        numbers = np.arange(float(len(quads)))[:, None].repeat(4, 1)
        cells = raster(triangles(quads, numbers, False), window, pixels[::-1])
        values = shrunk(self.plane(*spans), starts).ravel()[cells.values.astype(np.intp)]
        return cells._replace(values=values)

    def pick(self, point: Sequence[float]) -> dict[str, int] | None:
        if not _cells_that_touch(self._corners, point, point).any():
            return None
        apart = np.hypot(*np.moveaxis((self._centres - point) / np.ptp(self.window, 1), -1, 0))
        row, column = np.unravel_index(np.nanargmin(apart), apart.shape)
        return {self.across: int(column), self.up: int(row)}

    def arrows(self, window: Window, counts: Pixels) -> Arrows | None:
        places = self._centres.reshape(-1, 2)
        kept = one_in_each_square(places, window, counts)
        picks = {name: range(self.field.sizes[name]) for name in (self.up, self.across)}
        return self._arrows_at(places[kept], picks, np.unravel_index(kept, self._centres.shape[:2]))


def _four_corners(corners: NDArray[Any]) -> list[NDArray[Any]]:
    return [corners[:-1, :-1], corners[:-1, 1:], corners[1:, 1:], corners[1:, :-1]]


def _cells_that_touch(corners: NDArray[Any], low: Any, high: Any) -> NDArray[np.bool]:
    four = _four_corners(corners)
    least, greatest = functools.reduce(np.minimum, four), functools.reduce(np.maximum, four)
    return ((greatest >= low) & (least <= high)).all(axis=-1)


def _sampling(
    edges: NDArray[Any], window: Interval, pixels: int
) -> tuple[range, NDArray[np.intp], Interval]:
    """The cells in sight, the first of them for each pixel, and where the pixels start and end."""
    if not (cells := visible(edges, window)):
        return cells, np.empty(0, np.intp), window
    edges = edges[cells.start : cells.stop + 1]
    even = np.linspace(edges[0], edges[-1], len(edges))
    is_even = np.abs(edges - even).max() <= abs(edges[-1] - edges[0]) / 4 / pixels
    edges = edges if is_even else edges.clip(*window)
    room = max(int(pixels * min(abs(edges[-1] - edges[0]) / (window[1] - window[0]), 1)), 1)
    starts = pixel_starts(len(cells), max(room, min(len(cells), 2)), None if is_even else edges)
    return cells, starts, (float(edges[0]), float(edges[-1]))


def _image_of(
    plane: Plane, across: NDArray[Any], up: NDArray[Any], window: Window, pixels: Pixels
) -> Image | None:
    """A plane shrunk to pixels, a strip at a time. `across` and `up` are the cells' edges."""
    columns, lefts, x = _sampling(across, window[0], pixels[0])
    rows, tops, y = _sampling(up, window[1], pixels[1])
    if not (columns and rows):
        return None
    strips = []
    count = math.ceil(len(rows) * len(columns) / _field.AT_ONCE)
    for some in np.array_split(np.arange(len(tops)), min(count, len(tops))):
        first, after = tops[some[0]], np.append(tops, len(rows))[some[-1] + 1]
        values = plane(rows[first : max(after, tops[some[-1]] + 1)], columns)
        strips.append(pixel_extremes(values, [tops[some] - first, lefts]))
    values = standing_out(*map(np.vstack, zip(*strips, strict=True)))
    return Image(values, (*x, *y), np.ones(values.shape, bool))


def history_image(
    curves: Sequence[CurveView | None], up: NDArray[Any], window: Window, pixels: Pixels
) -> Image | None:
    """A curve for each frame, as colours against time. `up` are the frames' edges.

    Each lies where its own cells do. Beyond it, and for None, the values are masked.
    """
    if not (known := [curve.edges for curve in curves if curve]):
        return None
    is_alike = all(np.array_equal(edges, known[0]) for edges in known)
    across = known[0] if is_alike else np.linspace(*window[0], pixels[0] + 1)

    def row(curve: CurveView | None, columns: range) -> NDArray[Any]:
        if curve is None:
            return np.ma.masked_all(len(columns))
        return curve.read(columns) if is_alike else _resampled(curve, across)[columns]

    def plane(rows: range, columns: range) -> NDArray[Any]:
        each = [row(curves[n], columns) for n in rows]
        return np.ma.stack(each) if any(map(np.ma.is_masked, each)) else np.stack(each)

    return _image_of(plane, across, up, window, pixels)


def _resampled(curve: CurveView, across: NDArray[Any]) -> NDArray[Any]:
    """A value for each of the pixels that have these rising edges."""
    step = 1 if curve.edges[0] < curve.edges[-1] else -1
    edges, values = curve.edges[::step], curve.values()[::step]
    found, pixels = np.ma.masked_all(len(across) - 1), visible(across, span(edges))
    cells = visible(edges, span(across))
    if pixels and cells:
        starts = np.searchsorted(edges, across[pixels], "right") - 1 - cells.start
        found[pixels] = shrunk(values[cells.start : cells.stop], [starts.clip(0, len(cells) - 1)])
    return found


def focus(
    field: Field, fixed: Mapping[str, int], before: Mapping[str, int] | None = None
) -> dict[str, int]:
    """Where to cut the axes that are not `fixed`: at a fault, or else where values vary most.

    A cut stays where it was `before`, or in the middle, while that shows nearly as much. An axis
    that is not in space, such as a batch, moves only for a fault.
    """
    drawn = [axis.name for axis in drawn_axes(field.leaf, fixed)]
    free = [name for name, size in field.sizes.items() if size > 1 and name not in fixed]
    cut = [name for name in free if len(drawn) == 3 or name not in drawn]
    found = dict(fixed)
    groups = [[name] for name in cut if name not in drawn] + [[n for n in cut if n in drawn]]
    for names in filter(None, groups):
        for name, interest in _interests(field, found, names, names[0] in drawn).items():
            size = field.sizes[name]
            index = min((before or {}).get(name, size // 2), size - 1)
            if not stays(interest[index], interest.max(), index == size // 2):
                best = np.flatnonzero(interest == interest.max())
                index = int(best[len(best) // 2])
            found[name] = index
    return found


def _interests(
    field: Field, fixed: Mapping[str, int], names: Sequence[str], is_in_space: bool
) -> dict[str, NDArray[Any]]:
    """By axis, how much there is to see in each slice across it. It reads a slab at a time."""
    lows = {name: np.full(field.sizes[name], np.inf) for name in names}
    highs = {name: -low for name, low in lows.items()}
    have_sound = {name: np.zeros(field.sizes[name], bool) for name in names}
    for picks in field.slabs(fixed):
        values = field.values({**fixed, **picks}, list(picks))
        for_least, for_greatest = np.ma.filled(values, np.inf), np.ma.filled(values, -np.inf)
        for name in names:
            others = tuple(n for n, other in enumerate(picks) if other != name)
            own = slice(picks[name].start, picks[name].stop)
            low, high = for_least.min(others), for_greatest.max(others)
            lows[name][own] = np.minimum(lows[name][own], low)
            highs[name][own] = np.maximum(highs[name][own], high)
            is_sound = np.isfinite(low).all() and np.isfinite(high).all()
            have_sound[name][own] |= is_sound or np.isfinite(for_least).any(others)
    found = {}
    for name in names:
        with np.errstate(invalid="ignore"):
            spread = np.where(lows[name] > highs[name], 0, highs[name] / 2 - lows[name] / 2)
        found[name] = spread if is_in_space else np.zeros(len(spread))
        if not np.isfinite(spread).all():
            # Of slices with faults, one that has other values too says more.
            found[name] = ~np.isfinite(spread) * (1.0 + 2 * have_sound[name])
    return found
