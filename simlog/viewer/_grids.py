"""Grids as tiles: a curve, a plane, or three slices and a projection."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog import _picture
from simlog._picture import CurvedPlaneView, CurveView, FieldView, Picks, PlaneView, visible
from simlog.errors import InputError
from simlog.viewer._fields import RunField
from simlog.viewer._question import Answer, Question
from simlog.viewer._tiles import Tile, curve_tile, empty_tile, to_one_scale

_MOST_PROJECTED = 1 << 28


class _Projection(PlaneView):
    """The mean or the extreme along a volume's third axis."""

    def __init__(self, field: RunField, at: Mapping[str, int], along: str, mean: bool) -> None:
        across, up = (field.axes[name] for name in field.panel.space if name != along)
        super().__init__(field, across, up, at)
        self.along, self._mean = along, mean
        self.notes = (f"{'mean' if mean else 'extreme'} along {along}",)

    def plane(self, rows: range, columns: range) -> NDArray[Any]:
        depth = range(self.field.sizes[self.along])
        step = max(_picture.AT_ONCE // (len(rows) * len(columns)), 1)
        total, low, high = 0.0, np.inf, -np.inf
        count = np.zeros((len(rows), len(columns)), int)
        for start in depth[::step]:
            picks = {self.up: rows, self.across: columns, self.along: depth[start:][:step]}
            values = self.field.values({**self.at, **picks}, [self.along, self.up, self.across])
            count += np.ma.count(values, 0) if np.ma.is_masked(values) else len(values)
            if self._mean:
                total = total + np.ma.filled(values, 0).sum(0, np.float64)
            else:
                low = np.minimum(low, np.ma.filled(values, np.inf).min(0))
                high = np.maximum(high, np.ma.filled(values, -np.inf).max(0))
        found = total / count if self._mean else np.where(-low > high, low, high)
        return found if count.all() else np.ma.MaskedArray(found, count == 0)

    def pick(self, point: Any) -> dict[str, int] | None:
        """The cell with the extreme."""
        if (found := super().pick(point)) is None:
            return None
        picks: Picks = {**self.at, **found, self.along: range(self.field.sizes[self.along])}
        return found | {self.along: int(np.abs(self.field.values(picks, [self.along])).argmax())}


def _views(field: RunField, at: Mapping[str, int], question: Question) -> list[FieldView]:
    axes = [field.axes[name] for name in field.panel.space]
    if len(axes) < 3:
        return [_picture.grid_view(field, axes, at)]
    x, y, z = axes
    slices = [_picture.grid_view(field, pair, at) for pair in ((x, y), (z, y), (x, z))]
    method, _, along = question.mode.partition(" ")
    along = along if along in field.panel.space else z.name
    projection = _Projection(field, at, along, method == "mean")
    if field.leaf.curvilinear:  # It is drawn by index, so nothing can be laid over it.
        projection.x = projection.x._replace(direction=None)
    return [*slices, projection]


def view_of(field: RunField, at: Mapping[str, int], question: Question) -> FieldView:
    """The one that the question names."""
    views = _views(field, at, question)
    return views[min(question.view, len(views) - 1)]


def _cut_axes(field: RunField) -> list[str]:
    drawn = field.panel.space if len(field.panel.space) < 3 else []
    return [name for name, size in field.sizes.items() if size > 1 and name not in drawn]


def cuts(field: RunField, question: Question) -> dict[str, int]:
    """Where the user has not said: at a value that is not finite, or else at the feature."""
    found: dict[str, int] = {}
    if {*_cut_axes(field)} - question.at.keys() and field.leaf.size:
        if field.hold():
            # Slices stay where they first were while that shows nearly as much.
            key = "focus", field.panel.name, field.part
            first = field.recording.keep(key, lambda: _picture.focus(field, {}))
            found = _picture.focus(field, {}, first)
        elif field.recording.ranges(field.panel.name, [field.frame])[0, 2]:
            found = field.first_fault() or {}
    return field.same_place(field, found | question.at)


def sliders(field: RunField, at: Mapping[str, int]) -> list[Answer]:
    return [
        {
            "name": name,
            "count": field.sizes[name],
            "index": at[name],
            "place": float(field.centres(name)[at[name]]),
        }
        for name in sorted(_cut_axes(field))
    ]


def place(field: RunField, at: Mapping[str, int]) -> dict[str, float]:
    """By the names of the tiles' axes."""
    found = {name: float(field.centres(name)[index]) for name, index in at.items()}
    index = tuple(at.get(name, 0) for name in field.leaf.dims)
    for direction, leaf in field.leaf.curvilinear.items():
        positions = np.broadcast_to(field.cells.curvilinear(direction), field.leaf.shape)
        found[leaf.rpartition(".")[2]] = float(positions[index])
    return found


def tiles(field: RunField, at: Mapping[str, int], question: Question) -> list[Tile]:
    views = _views(field, at, question)
    if isinstance(views[0], CurveView):
        return [curve_tile(views[0], question)]
    if len(views) > 1:
        field.hold()
    found = to_one_scale([empty_tile(view, question) for view in views])
    for tile, view in zip(found, views, strict=True):
        assert isinstance(view, PlaneView)
        if isinstance(view, _Projection) and _cells_behind(tile, view) > _MOST_PROJECTED:
            tile.remark(f"left out: zoom in to {_MOST_PROJECTED:,} cells")
        else:
            tile.show(
                view.image(tile.window, tile.pixels), labelled=not isinstance(view, CurvedPlaneView)
            )
    return found


def _cells_behind(tile: Tile, view: _Projection) -> int:
    columns = visible(view.field.edges(view.across), tile.window[0])
    rows = visible(view.field.edges(view.up), tile.window[1])
    return len(columns) * len(rows) * view.field.sizes[view.along]


def add_arrows(tile: Tile, field: RunField, at: Mapping[str, int]) -> None:
    by_direction = {axis.direction: axis for axis in field.leaf.space}
    directions = [tile.x.direction, tile.y.direction]
    if not set(directions) <= by_direction.keys() & field.directions.keys():
        names = f"{tile.x.name} and {tile.y.name}"
        raise InputError(f"{field.panel.name!r} has no components along {names}.")
    tile.add_arrows(_picture.grid_view(field, [by_direction[one] for one in directions], at))


def pick(field: RunField, at: Mapping[str, int], question: Question) -> dict[str, int] | None:
    """The cell under a point."""
    view = view_of(field, at, question)
    if isinstance(view, PlaneView):
        found = view.pick(question.point)
        return None if found is None else {**at, **found}
    index = field.cell(view.x.name, question.point[0])
    return None if index is None else {**at, view.x.name: index}
