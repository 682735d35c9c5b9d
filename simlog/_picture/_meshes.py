"""Views of a mesh: flat, from outside, cut by a plane, or as a curve if it has one coordinate."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._model import CELL_TYPES, STATIC, XYZ, Mesh, MeshArrays, Survey, centering_on
from simlog._picture._cells import conversion
from simlog._picture._choosing import has_one_coordinate, is_bare
from simlog._picture._facets import (
    Facets,
    corner_values,
    mesh_focus,
    outer_faces,
    section,
    surface,
)
from simlog._picture._field import Field, edges_around
from simlog._picture._missing import as_gaps, present
from simlog._picture._ranges import crowd
from simlog._picture._raster import keep_extremes, raster
from simlog._picture._views import (
    Arrows,
    CurveView,
    FieldView,
    Image,
    Pixels,
    Ruler,
    Window,
    one_in_each_square,
    padded,
    placeable,
)
from simlog._picture._wording import number_text
from simlog.errors import InputError


class MeshSeries:
    """A mesh over the frames of a picture, with what those have in common."""

    def __init__(self, survey: Survey, mesh: Mesh, frames: Sequence[int]) -> None:
        self.survey, self.mesh, self._frames = survey, mesh, frames
        self.dimension = CELL_TYPES[mesh.cell_type].dimension
        self.units = survey.annotation(mesh.points).units
        self._faces: tuple[NDArray[Any], tuple[NDArray[Any], NDArray[Any]]] | None = None

    @functools.cached_property
    def plane(self) -> tuple[int, ...]:
        """The two axes in which it lies. Empty if it leaves them in any of the frames."""
        if self.dimension == 3:
            return ()
        is_static = self.mesh.points in self.survey.static.leaves
        level = {0, 1, 2}
        for frame in self._frames[:1] if is_static else self._frames:
            points = self.survey.read_mesh(self.mesh, frame).points
            if points.shape[1] < 3:
                return 0, 1
            points = points[placeable(points)]
            level = {axis for axis in level if len(np.unique(points[:, axis])) < 2}
            if not level:
                return ()
        return tuple(sorted({0, 1, 2} - {max(level)}))

    @property
    def spanned(self) -> tuple[int, ...]:
        """The axes along which a place on it has coordinates."""
        return (0,) if has_one_coordinate(self.mesh, self.survey) else self.plane or (0, 1, 2)

    def faces(self, mesh: MeshArrays) -> tuple[NDArray[Any], NDArray[Any]]:
        """The outer ones, which are slow to find, and last until the cells change."""
        known = self._faces
        if known is None or not np.array_equal(known[0], mesh.cells):
            known = self._faces = mesh.cells, outer_faces(mesh)
        return known[1]


class MeshField:
    """One frame of a field with its mesh. `at` cuts the field's other axes, such as a batch.

    The mesh's points are converted to `units`.
    """

    def __init__(
        self,
        series: MeshSeries,
        field: Field,
        frame: int,
        at: Mapping[str, int] = {},
        units: str | None = None,
    ) -> None:
        leaf, mesh = field.leaf, series.survey.read_mesh(series.mesh, frame)
        assert leaf.rows is not None
        self.series, self.field, self.rows = series, field, leaf.rows.name
        self.at = {name: n for name, n in field.same_place(field, at).items() if name != self.rows}
        self.is_bare, self.centering = is_bare(leaf), leaf.centering or "cell"
        if not self.is_bare:
            counts = leaf.rows.length, len(mesh.points), len(mesh.cells)
            what = repr(leaf.name) if frame == STATIC else f"{leaf.name!r} at frame {frame}"
            self.centering = centering_on(series.mesh, leaf.centering, [counts], what)
        points = np.pad(mesh.points.astype(float), [(0, 0), (0, 3 - mesh.points.shape[1])])
        points = conversion(series.units, units, repr(series.mesh.points))(points)
        self.units, sound = series.units and (units or series.units), placeable(points)
        self.ends = crowd(points[sound])  # along x, y and z
        self.mesh = mesh._replace(points=np.where(sound[:, None], points, np.nan))

    @functools.cached_property
    def places(self) -> NDArray[Any]:
        """Where each value lies."""
        points = self.mesh.points
        return points if self.centering == "node" else points[self.mesh.cells].mean(axis=1)

    @functools.cached_property
    def values(self) -> NDArray[Any]:
        if self.is_bare:
            return np.zeros(len(self.places))
        return self.field.values(self.at, [self.rows]).astype(np.float64)

    @functools.cached_property
    def unmasked_values(self) -> NDArray[Any]:
        """The values with a finite one in place of each that is missing, for arithmetic."""
        others = present(self.values)
        return np.ma.filled(self.values, next(iter(others[np.isfinite(others)]), 0.0))

    @property
    def notes(self) -> tuple[str, ...]:
        long = (name for name in self.at if self.field.sizes[name] > 1 and not self.is_bare)
        return tuple(f"{name} index {self.at[name]}" for name in long)

    def focus(self, before: Sequence[float] | None = None) -> list[float]:
        """Where to cut a solid along x, y and z."""
        middle = [low / 2 + high / 2 for low, high in self.ends]
        corners = corner_values(self.mesh, self.unmasked_values, self.centering)
        return mesh_focus(self.mesh, corners, middle, before or middle)

    def position_text(self, axis: int, position: float) -> str:
        low, high = self.ends[axis]
        return f"{number_text(position, (high - low) / 100)} {self.units or ''}".strip()

    def _ruler(self, axis: int, margin: float) -> Ruler:
        return Ruler(XYZ[axis], padded(*self.ends[axis], margin), XYZ[axis], self.units)

    def curve(self) -> CurveView:
        """A mesh with one coordinate is a grid of uneven cells."""
        if np.isnan(self.places).any():
            raise InputError("Some nodes of a mesh with one coordinate are at NaN or infinity.")
        order = self.places[:, 0].argsort()
        centres, values = self.places[order, 0], self.values[order]
        edges = edges_around(centres, closed=True)
        if self.centering == "cell":
            ends = np.sort(self.mesh.points[self.mesh.cells[order], 0], axis=1)
            edges = np.append(ends[:, 0], ends[-1, 1])
        x = self._ruler(0, 0)._replace(ends=padded(edges[0], edges[-1], 0))
        return CurveView(x, centres, edges, lambda cells: values[cells], self.notes)

    def flat(self, across: int, up: int, cut_at: float | None = None) -> "MeshView":
        """The view along the third axis. With `cut_at`, a solid is cut there."""
        margin = 0.04 if self.series.dimension == 1 else 0.0
        x, y = self._ruler(across, margin), self._ruler(up, margin)
        cut = None if cut_at is None else (3 - across - up, cut_at)
        return MeshView(self, x, y, np.eye(3)[:, [across, up]], cut)

    def aslant(self, eye: NDArray[Any], note: str = "") -> "MeshView":
        """The view of its surface from a direction. `eye` is a matrix from `oblique`."""
        points = self.mesh.points
        across, up = (padded(*ends) for ends in crowd(points[placeable(points)] @ eye[:, :2]))
        view = MeshView(self, Ruler("", across), Ruler("", up), eye)
        view.notes += (note,) if note else ()
        return view


class MeshView(FieldView):
    y: Ruler

    def __init__(
        self,
        on: MeshField,
        x: Ruler,
        y: Ruler,
        eye: NDArray[Any],  # takes x, y, z to rightward, upward and, if aslant, towards the eye
        cut: tuple[int, float] | None = None,  # the axis across which it is cut, and where
    ) -> None:
        self.on, self.x, self.y, self.eye, self.cut = on, x, y, eye, cut
        self.notes = on.notes
        if cut is not None:
            self.notes += (f"{XYZ[cut[0]]} = {on.position_text(*cut)}",)
        self.is_aslant = eye.shape[1] == 3
        self.is_whole = cut is None and not self.is_aslant  # whether it shows every value

    def values(self) -> NDArray[Any]:
        return self.on.values

    @functools.cached_property
    def points(self) -> NDArray[Any]:
        """Where each value is seen."""
        return self.on.places @ self.eye[:, :2]

    def _facets(self, values: NDArray[Any], centering: str) -> Facets:
        mesh = self.on.mesh
        if self.cut is None:
            found = surface(mesh, self.on.series.faces(mesh), values, centering)
        else:
            corners = corner_values(mesh, values, centering)
            if self.on.field.has_labels:
                corners = np.broadcast_to(corners[:, :1], corners.shape)
            found = section(mesh, corners, *self.cut)
        return found._replace(corners=found.corners @ self.eye)

    @functools.cached_property
    def facets(self) -> Facets:
        """The values of one that touches a missing cell or node are masked."""
        on = self.on
        facets = self._facets(on.unmasked_values, on.centering)
        if not np.ma.is_masked(on.values):
            return facets
        shares = self._facets(np.ma.getmaskarray(on.values).astype(float), on.centering).values
        mask = np.broadcast_to(shares.any(axis=1, keepdims=True), shares.shape)
        return facets._replace(values=np.ma.MaskedArray(facets.values, mask))

    def raster(self, window: Window, pixels: Pixels) -> Image:
        """An image. Where cells are finer than pixels, each pixel has its most extreme value."""
        found = raster(self.facets, window, pixels[::-1], blend=not self.on.field.has_labels)
        if self.is_whole and self.is_finer_than(pixels):
            keep_extremes(found, self.points, self.on.values, window)
        return found

    def is_finer_than(self, pixels: Pixels) -> bool:
        return len(self.facets.values) > pixels[0] * pixels[1] / 4

    def arrows(self, window: Window, counts: Pixels) -> Arrows | None:
        on, directions = self.on, self.on.field.directions
        if on.is_bare or not self.is_whole or not {self.x.name, self.y.name} <= set(directions):
            return None
        kept = one_in_each_square(self.points, window, counts)
        parts = [directions[ruler.name] for ruler in (self.x, self.y)]
        vectors = on.field.entries(on.at, [on.rows])[kept][:, parts].astype(np.float64)
        return Arrows(self.points[kept], as_gaps(vectors), on.values[kept])

    def pick(self, point: Sequence[float], room: Sequence[float]) -> int | None:
        """The cell under a point, or the nearest of its nodes. `room` is a pixel's two sides."""
        cells, rows = self.on.mesh.cells, np.arange(len(self.points))
        if self.on.series.dimension > 1:
            facets = self._facets(np.arange(len(cells), dtype=float), "cell")
            (x, y), (dx, dy) = point, room
            pixel = raster(facets, ((x - dx, x + dx), (y - dy, y + dy)), (1, 1))
            if not pixel.covered.any():
                return None
            cell = round(pixel.values.item())
            rows = cells[cell] if self.on.centering == "node" else np.array([cell])
        apart = np.hypot(*(self.points[rows] - point).T)
        return int(rows[np.nan_to_num(apart, nan=np.inf).argmin()])
