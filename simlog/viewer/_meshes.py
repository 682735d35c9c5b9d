"""Meshes as tiles: flat, as a surface that can be turned, and cut three ways."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import CELL_TYPES, XYZ, Interval, centering_on
from simlog._picture import (
    Facets,
    corner_values,
    crowd,
    in_pixels,
    keep_extremes,
    mesh_focus,
    oblique,
    raster,
    section,
    surface,
)
from simlog.viewer._fields import Difference, Field
from simlog.viewer._question import Answer, Question
from simlog.viewer._scan import telling
from simlog.viewer._tiles import (
    Axis,
    Line,
    Tile,
    arrow_room,
    arrows,
    chart_for,
    padded,
    placeable,
    tile_for,
    titled,
    to_one_scale,
)

_STEPS = 1000  # of a slider that moves a cut
_ANGLES = {"turn": (360, 305), "tilt": (181, 114)}  # each slider's steps, and where it starts
_MOST_PIXELS = 1 << 19  # Drawing triangles without a graphics card takes time by the pixel.


class _View(NamedTuple):
    tile: Tile
    eye: NDArray[Any]  # takes x, y, z to rightward, upward and perhaps towards the eye
    cut: int | None = None  # the axis across which it is cut


class _Geometry:
    """A field's mesh in one frame."""

    def __init__(self, field: Field) -> None:
        self.subject = subject = field.leaf.subject
        with field.recording.reading(field.frame):
            mesh = subject.mesh_at(field.frame)
        points = np.pad(mesh.points.astype(float), [(0, 0), (0, 3 - mesh.points.shape[1])])
        self.ends = crowd(points[sound := placeable(points)])
        self.mesh = mesh._replace(points=np.where(sound[:, None], points, np.nan))
        self.dimension = CELL_TYPES[mesh.cell_type].dimension
        self.is_cut = self.dimension == 3 and not subject.is_bare
        self.plane = subject.plane if self.dimension < 3 else ()
        self.rows = field.axes.names[field.axes.rows or 0]
        if not subject.is_bare and subject.mesh:
            counts = field.sizes[self.rows], len(mesh.points), len(mesh.cells)
            centering_on(subject.mesh, subject.centering, [counts], repr(subject.name))

    def places(self) -> NDArray[Any]:
        points = self.mesh.points
        return points if self.subject.centering == "node" else points[self.mesh.cells].mean(axis=1)

    def values(self, field: Field, at: Mapping[str, int]) -> NDArray[Any]:
        if self.subject.is_bare:
            return np.zeros(len(self.mesh.cells))
        return field.values(_others(field, at), [self.rows]).astype(np.float64)

    def cut_at(self, axis: int, at: Mapping[str, int]) -> float:
        low, high = self.ends[axis]
        return low + (high - low) * (min(at.get(XYZ[axis], _STEPS // 2), _STEPS - 1) + 0.5) / _STEPS

    def views(self, at: Mapping[str, int], question: Question) -> list[_View]:
        def flat(i: int, j: int, cut: int | None = None) -> _View:
            margin, units = 0.04 * (self.dimension == 1), self.subject.length_units
            x, y = (
                Axis(XYZ[n], titled(XYZ[n], units), padded(*self.ends[n], margin)) for n in (i, j)
            )
            tile = tile_for(x, y, question, is_even=True)
            tile.remark("" if cut is None else f"{XYZ[cut]} = {self.cut_at(cut, at):.4g}")
            return _View(tile, np.eye(3)[:, [i, j]], cut)

        if self.plane:
            return [flat(*self.plane)]
        turn, tilt = (at.get(name, start) for name, (_, start) in _ANGLES.items())
        eye = oblique(turn, tilt - 90)
        middle, reach = np.mean(self.ends, 1) @ eye, math.hypot(*np.ptp(self.ends, 1)) / 2
        x, y = (
            Axis(name, "", padded(middle[n] - reach, middle[n] + reach, 0))
            for n, name in enumerate(["across", "up"])
        )
        outside = _View(tile_for(x, y, question, is_even=True), eye)
        if not self.is_cut:
            return [outside]
        cuts = [flat(0, 1, 2), flat(2, 1, 0), flat(0, 2, 1)]
        to_one_scale([one.tile for one in cuts])
        return [*cuts, outside]

    def facets(self, view: _View, at: Mapping[str, int], values: NDArray[Any], on: str) -> Facets:
        mesh = self.mesh
        if view.cut is None:
            found = surface(mesh, self.subject.faces(mesh), values, on)
        else:
            own = corner_values(mesh, values, on)
            found = section(mesh, own, view.cut, self.cut_at(view.cut, at))
        return found._replace(corners=found.corners @ view.eye)


def _geometry(field: Field) -> _Geometry:
    return _Geometry(field.base if isinstance(field, Difference) else field)


def _others(field: Field, at: Mapping[str, int]) -> dict[str, int]:
    """An index for each axis that is neither the mesh's nor one of components."""
    rows = field.axes.names[field.axes.rows or 0]
    return {name: index for name, index in field.same_place(field, at).items() if name != rows}


def cuts(field: Field, question: Question) -> dict[str, int]:
    geometry, at = _geometry(field), dict(question.at)
    at |= {} if geometry.subject.is_bare else _others(field, at)
    if not geometry.plane:
        at |= {name: min(at.get(name, start), n - 1) for name, (n, start) in _ANGLES.items()}
    if geometry.is_cut and {*XYZ} - at.keys():
        values = corner_values(
            geometry.mesh, geometry.values(field, at), geometry.subject.centering
        )
        middle = np.mean(geometry.ends, 1).tolist()
        found = mesh_focus(geometry.mesh, values, middle, middle)
        for name, one, (low, high) in zip(XYZ, found, geometry.ends, strict=True):
            share = np.nan_to_num(np.divide(one - low, high - low), nan=0.5)
            at.setdefault(name, int(np.clip(share * _STEPS, 0, _STEPS - 1)))
    return at


def sliders(field: Field, at: Mapping[str, int]) -> list[Answer]:
    geometry, found = _geometry(field), []
    for axis, name in enumerate(XYZ * geometry.is_cut):
        found.append((name, _STEPS, geometry.cut_at(axis, at)))
    for name, (count, _) in () if geometry.plane else _ANGLES.items():
        found.append((name, count, at[name] - 90 * (name == "tilt")))
    for name in () if geometry.subject.is_bare else _others(field, at):
        found += [(name, field.sizes[name], at[name])] * (field.sizes[name] > 1)
    return [{"name": n, "count": count, "index": at[n], "place": one} for n, count, one in found]


def place(field: Field, at: Mapping[str, int]) -> dict[str, float]:
    geometry = _geometry(field)
    point = geometry.places()[at[geometry.rows]]
    return {XYZ[n]: float(point[n]) for n in geometry.plane or range(3)}


def places_along(field: Field) -> NDArray[Any]:
    """Of a mesh that has one coordinate."""
    return _geometry(field).places()[:, 0]


def cuts_through(field: Field, places: Mapping[str, float]) -> dict[str, int]:
    geometry = _geometry(field)
    return {
        name: int(
            np.clip(np.nan_to_num((places[name] - low) / (high - low)) * _STEPS, 0, _STEPS - 1)
        )
        for name, (low, high) in zip(XYZ * geometry.is_cut, geometry.ends, strict=False)
    }


def tiles(field: Field, at: Mapping[str, int], question: Question) -> list[Tile]:
    geometry = _geometry(field)
    values, on = geometry.values(field, at), geometry.subject.centering
    if field.leaf.panel == "line":
        return [_curve(geometry, values, question)]
    views = geometry.views(at, question)
    for view in views:
        tile, facets = view.tile, geometry.facets(view, at, values, on)
        if geometry.dimension == 1:
            ends = facets.corners[..., :2].reshape(-1, 4)
            own = None if geometry.subject.is_bare else facets.values.mean(axis=1)
            tile.marks.append(("segment", ends, own))
            continue
        shrink = min(math.sqrt(_MOST_PIXELS / math.prod(tile.pixels)), 1)
        width, height = (max(int(side * shrink), 1) for side in tile.pixels)
        image = raster(facets, tile.window, (height, width))
        if geometry.plane:
            keep_extremes(image, geometry.places() @ view.eye, values, tile.window)
        tile.image, tile.covered = image.values, image.covered
        tile.box = (*tile.window[0], *tile.window[1][::-1])
        light = 1 if view.eye.shape[1] == 2 else 0.55 + 0.45 * image.facing
        tile.shade = light * (1 - 0.3 * image.edges)
    return [view.tile for view in views]


def _curve(geometry: _Geometry, values: NDArray[Any], question: Question) -> Tile:
    x = Axis("x", titled("x", geometry.subject.length_units), padded(*geometry.ends[0], 0))
    tile = chart_for(x, question)
    places = geometry.places()[:, 0]
    order = places.argsort()
    first, last = np.searchsorted(places[order], tile.window[0])
    order = order[max(first - 1, 0) : last + 1]
    kept = order[telling(values[order], 2 * tile.pixels[0])]
    tile.lines.append(Line("", places[kept], values[kept]))
    return tile


def add_arrows(tile: Tile, field: Field, at: Mapping[str, int]) -> None:
    """One in each square of a lattice. Only a flat mesh has them."""
    geometry, names = _geometry(field), [tile.x.name, tile.y.name]
    if geometry.plane and {*names} <= {*field.leaf.directions}:
        room, places = arrow_room(tile), geometry.places()[:, list(map(XYZ.index, names))]
        inside = np.flatnonzero(tile.holds(places))
        lattice = np.stack(in_pixels(places[inside], tile.window, tile.pixels[::-1]), 1) // room
        kept = inside[np.unique(lattice, axis=0, return_index=True)[1]]
        vectors = field.entries(_others(field, at), [geometry.rows])[kept].astype(float)
        arrows(tile, places[kept], vectors[:, list(map(field.leaf.directions.index, names))], room)


def pick(field: Field, at: Mapping[str, int], question: Question) -> dict[str, int] | None:
    """The cell under a point, or the nearest of its nodes."""
    geometry, (x, y) = _geometry(field), question.point
    if geometry.subject.is_bare:
        return None
    if field.leaf.panel == "line":
        apart = np.abs(geometry.places()[:, 0] - x)
        return {**_others(field, at), geometry.rows: int(np.nan_to_num(apart, nan=np.inf).argmin())}
    every = geometry.views(at, question)
    view, cells = every[min(question.view, len(every) - 1)], geometry.mesh.cells
    rows = np.arange(len(geometry.places()))
    if geometry.dimension > 1:
        facets = geometry.facets(view, at, np.arange(len(cells), dtype=float), "cell")
        dx, dy = np.ptp(view.tile.window, 1) / view.tile.pixels
        pixel: tuple[Interval, Interval] = (x - dx, x + dx), (y - dy, y + dy)
        if not (image := raster(facets, pixel, (1, 1))).covered.any():
            return None
        cell = round(image.values.item())
        rows = cells[cell] if geometry.subject.centering == "node" else np.array([cell])
    apart = np.hypot(*((geometry.places()[rows] @ view.eye)[:, :2] - (x, y)).T)
    row = int(rows[np.nan_to_num(apart, nan=np.inf).argmin()])
    return {**_others(field, at), geometry.rows: row}
