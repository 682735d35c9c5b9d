"""A cut: the values of a plane or a mesh along a straight line, as a curve."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._picture._field import cells_at
from simlog._picture._grids import CurvedPlaneView, Plane, PlaneView
from simlog._picture._meshes import MeshView
from simlog._picture._views import CurveView, FieldView, span
from simlog.errors import InputError

_SAMPLES = 513  # along a line through cells that are no rectangles. The middle one lies on it.
_AT_ONCE = 256  # cells of the line. The box around them is read.


class CutLine:
    """A line in a view. A place on it is given by x (`axis` 0) or y (1), whichever varies more."""

    def __init__(self, ends: Sequence[float]) -> None:
        """`ends` are x and y of one end, and then of the other."""
        points = np.reshape(ends, (2, 2)).astype(np.float64)
        self.axis = int(np.ptp(points, axis=0).argmax())
        self.start, self.end = points[np.argsort(points[:, self.axis])]
        self.step = self.end - self.start

    def points(self, places: Any) -> NDArray[np.float64]:
        """[..., 2], for places along its axis."""
        shares = (np.asarray(places) - self.start[self.axis]) / self.step[self.axis]
        return self.start + shares[..., None] * self.step

    def crossings(self, edges: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
        """The places where it starts, passes from one cell of a grid to the next, and ends."""
        each = [(edges[n] - self.start[n]) / self.step[n] for n in (0, 1) if self.step[n]]
        shares = np.unique(np.concatenate([[0, 1], *each]).clip(0, 1))
        shares = shares[np.diff(shares, prepend=-1) > 1e-12]  # At a corner it crosses two edges.
        return self.start[self.axis] + shares * self.step[self.axis]


def cut_view(view: FieldView, line: CutLine) -> CurveView:
    """A curve with a value for each cell that the line passes, masked where there is none."""
    edges, plane = _rectangles(view, line)
    crossings = line.crossings(edges)
    middles = crossings[:-1] / 2 + crossings[1:] / 2
    columns, rows = map(cells_at, edges, line.points(middles).T)
    if not len(inside := np.flatnonzero((columns >= 0) & (rows >= 0))):
        raise InputError("The line passes no cell.")

    def read(cells: range) -> NDArray[Any]:
        parts = [np.empty(0)]
        for start in cells[::_AT_ONCE]:
            some = inside[start : min(start + _AT_ONCE, cells.stop)]
            box = [range(one.min(), one.max() + 1) for one in (rows[some], columns[some])]
            parts.append(plane(*box)[rows[some] - box[0].start, columns[some] - box[1].start])
        return np.ma.concatenate(parts)

    ruler = view.y if line.axis else view.x
    assert ruler is not None
    bounds = crossings[inside[0] : inside[-1] + 2]
    return CurveView(
        ruler._replace(ends=span(crossings)), middles[inside], bounds, read, view.notes
    )


def _rectangles(view: FieldView, line: CutLine) -> tuple[list[NDArray[Any]], Plane]:
    """The edges and the values of a straight grid's cells, or else of pixels around the line."""
    if isinstance(view, PlaneView) and not isinstance(view, CurvedPlaneView):
        return [view.field.edges(view.across), view.field.edges(view.up)], view.plane
    sides = np.ptp(view.window, 1)
    middle, reach = line.start + line.step / 2, sides * np.abs(line.step / sides).max() / 2
    across, up = zip(middle - reach, middle + reach, strict=True)
    image = None
    if isinstance(view, CurvedPlaneView):
        image = view.image((across, up), (_SAMPLES, _SAMPLES))
    elif isinstance(view, MeshView) and view.on.series.dimension > 1 and not view.is_aslant:
        image = view.raster((across, up), (_SAMPLES, _SAMPLES))
    if image is None:
        raise InputError("The line passes no cell.")
    values = np.ma.masked_where(~image.covered, image.values)
    edges = [np.linspace(image.box[n], image.box[n + 1], _SAMPLES + 1) for n in (0, 2)]
    return edges, lambda rows, columns: values[np.ix_(rows, columns)]
