"""Triangles to pixels. Values are interpolated, not colours, so each pixel is on the scale."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import Interval
from simlog._picture._meshes import Facets

_AT_ONCE = 1 << 20  # rows of triangles, or pixels
_FINEST, _COARSE = 6.0, 16.0  # pixels across a cell, at which its edges vanish and show in full


class Raster(NamedTuple):
    """Each is [rows, columns], with the top row first."""

    values: NDArray[np.float64]
    covered: NDArray[np.bool]
    edges: NDArray[np.float64]  # how much of the pixel an edge of the mesh takes, from 0 to 1
    facing: NDArray[np.float64]  # how far its triangle is turned to the light, from 0 to 1


def _runs(starts: NDArray[Any], stops: NDArray[Any]) -> Any:
    """Each range's number and each of its members, some ranges at a time."""
    counts = np.maximum(stops - starts, 0)
    marks = np.searchsorted(np.cumsum(counts), np.arange(_AT_ONCE, counts.sum(), _AT_ONCE))
    for some in np.split(np.arange(len(counts)), marks):
        owners = np.repeat(some, counts[some])
        firsts = np.repeat(np.cumsum(counts[some]) - counts[some], counts[some])
        yield owners, starts[owners] + np.arange(len(owners)) - firsts


def _between(low: NDArray[Any], high: NDArray[Any], count: int) -> tuple[NDArray[Any], ...]:
    ends = np.ceil(low - 1e-7), np.floor(high + 1e-7) + 1
    return tuple(end.clip(0, count).astype(np.intp) for end in ends)


def in_pixels(
    points: NDArray[Any], extent: tuple[Interval, Interval], shape: tuple[int, int]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The column and the row of each point. A pixel's centre is a whole number."""
    (left, right), (bottom, top) = extent
    column = (points[..., 0] - left) / (right - left) * shape[1] - 0.5
    return column, (points[..., 1] - top) / (bottom - top) * shape[0] - 0.5


@np.errstate(all="ignore")
def raster(facets: Facets, extent: tuple[Interval, Interval], shape: tuple[int, int]) -> Raster:
    """Corners are rightward, upward and perhaps towards the eye. The nearest triangle shows."""
    x, y = in_pixels(facets.corners, extent, shape)
    # A corner's weight at a pixel is `a * column + b * row + c`.
    a, b = np.roll(y, -1, 1) - np.roll(y, 1, 1), np.roll(x, 1, 1) - np.roll(x, -1, 1)
    c = -a * np.roll(x, -1, 1) - b * np.roll(y, -1, 1)
    area = (a * x).sum(axis=1, keepdims=True)
    a, b, c = a / area, b / area, c / area
    sound = np.flatnonzero(np.isfinite(a + b + c).all(axis=1))
    is_deep = facets.corners.shape[2] == 3
    depths = facets.corners[..., 2] if is_deep else np.zeros(x.shape)
    shown, nearest = np.full(shape[0] * shape[1], -1), np.full(shape[0] * shape[1], -np.inf)
    for some, rows in _runs(*_between(y[sound].min(axis=1), y[sound].max(axis=1), shape[0])):
        own = sound[some]
        rest = b[own] * rows[:, None] + c[own]
        zero = -rest / a[own]
        left = np.where(a[own] > 1e-12, zero, -np.inf).max(axis=1)
        right = np.where(a[own] < -1e-12, zero, np.inf).min(axis=1)
        slope, offset = (a[own] * depths[own]).sum(axis=1), (rest * depths[own]).sum(axis=1)
        for spans, columns in _runs(*_between(left, right, shape[1])):
            pixels, depth = rows[spans] * shape[1] + columns, slope[spans] * columns + offset[spans]
            np.fmax.at(nearest, pixels, depth)
            front = depth == nearest[pixels]
            shown[pixels[front]] = own[spans[front]]
    covered = (shown >= 0).reshape(shape)
    own, (rows, columns) = shown[shown >= 0], np.nonzero(covered)
    weights = (a[own] * columns[:, None] + b[own] * rows[:, None] + c[own]).clip(0, 1)
    heights = 1 / np.hypot(a[own], b[own])
    apart = np.where(facets.outlined[own], weights * heights, np.inf).min(axis=1)
    clarity = ((np.sqrt(np.abs(area[own, 0])) - _FINEST) / (_COARSE - _FINEST)).clip(0, 1)
    found = Raster(np.zeros(shape), covered, np.zeros(shape), np.ones(shape))
    corners = facets.values[own]
    values = (weights * corners).sum(axis=1) / weights.sum(axis=1)
    found.values[covered] = values.clip(corners.min(axis=1), corners.max(axis=1))
    found.edges[covered] = (1 - apart / 1.5).clip(0, 1) * clarity
    if is_deep:
        first, second, third = np.moveaxis(facets.corners, 1, 0)
        normals = np.cross(second - first, third - first)
        light = np.abs(normals @ [-0.35, 0.62, 0.7]) / np.linalg.norm(normals, axis=1)
        found.facing[covered] = np.nan_to_num(light[own]).clip(0, 1)
    return found


@np.errstate(all="ignore")
def keep_extremes(
    image: Raster, points: NDArray[Any], values: NDArray[Any], extent: tuple[Interval, Interval]
) -> None:
    """Cells smaller than a pixel can fall between its centres. Give each pixel its rarest value."""
    height, width = image.values.shape
    columns, rows = in_pixels(points, extent, (height, width))
    inside = (np.abs(columns - width / 2) <= width / 2 + 1) & (
        np.abs(rows - height / 2) <= height / 2 + 1
    )
    rows, columns = (
        rows[inside].round().clip(0, height - 1),
        columns[inside].round().clip(0, width - 1),
    )
    pixels, values = (rows * width + columns).astype(np.intp), values[inside]
    flat = image.values.reshape(-1)
    lone = ~image.covered.flat[pixels]
    flat[pixels[lone]] = values[lone]
    image.covered.flat[pixels] = True
    usual = np.median(values[np.isfinite(values)]) if np.isfinite(values).any() else 0.0
    low, high = flat.copy(), flat.copy()
    np.minimum.at(low, pixels, values)
    np.maximum.at(high, pixels, values)
    flat[:] = np.where(usual - low > high - usual, low, high)
