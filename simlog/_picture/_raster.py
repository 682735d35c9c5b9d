"""Triangles to pixels. Values are interpolated, not colours, so each pixel is on the scale.

Matplotlib cannot do this job: it interpolates colours, and has no depth buffer.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._picture._facets import Facets
from simlog._picture._views import Image, Window

_AT_ONCE = 1 << 20  # rows of triangles, or pixels
_FINEST, _COARSE = 6.0, 16.0  # pixels across a cell, at which its edges vanish and show in full
_PEN = 1.5  # pixels from an edge, at which its line has faded
_LIGHT = (-0.35, 0.62, 0.7)  # from above the left shoulder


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
    points: NDArray[Any], extent: Window, shape: tuple[int, int]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The column and the row of each point. A pixel's centre is a whole number."""
    (left, right), (bottom, top) = extent
    column = (points[..., 0] - left) / (right - left) * shape[1] - 0.5
    return column, (points[..., 1] - top) / (bottom - top) * shape[0] - 0.5


@np.errstate(all="ignore")
def raster(facets: Facets, extent: Window, shape: tuple[int, int], *, blend: bool = True) -> Image:
    """Corners are rightward, upward and perhaps towards the eye. The nearest triangle shows.

    Unless values `blend`, a pixel has that of the nearest corner.
    """
    # Arrays are [corner, triangle], since NumPy is slow along a short last axis.
    x, y = (np.ascontiguousarray(one.T) for one in in_pixels(facets.corners, extent, shape))
    # A corner's weight at a pixel is `a * column + b * row + c`.
    a, b = np.roll(y, -1, 0) - np.roll(y, 1, 0), np.roll(x, 1, 0) - np.roll(x, -1, 0)
    c = -a * np.roll(x, -1, 0) - b * np.roll(y, -1, 0)
    area = (a * x).sum(axis=0)
    a, b, c = a / area, b / area, c / area
    is_deep = facets.corners.shape[2] == 3
    depths = facets.corners[..., 2].T if is_deep else np.zeros(x.shape)
    shown = _nearest(a, b, c, y, depths, shape)
    covered = (shown >= 0).reshape(shape)
    found = Image.blank(extent, shape)._replace(
        covered=covered, edges=np.zeros(shape), facing=np.ones(shape)
    )
    own, (rows, columns) = shown[shown >= 0], np.nonzero(covered)
    weights = (a.take(own, 1) * columns + b.take(own, 1) * rows + c.take(own, 1)).clip(0, 1)
    corners = np.ma.getdata(facets.values).T.take(own, 1)
    if blend:
        values = (weights * corners).sum(axis=0) / weights.sum(axis=0)
    else:
        values = np.take_along_axis(corners, weights.argmax(axis=0)[None], 0)[0]
    found.values[covered] = values.clip(corners.min(axis=0), corners.max(axis=0))
    heights = np.where(facets.outlined.T, 1 / np.hypot(a, b), np.nan)
    apart = np.fmin.reduce(weights * heights.take(own, 1), axis=0, initial=np.inf)
    clarity = ((np.sqrt(np.abs(area)) - _FINEST) / (_COARSE - _FINEST)).clip(0, 1)
    found.edges[covered] = (1 - apart / _PEN).clip(0, 1) * clarity[own]
    if is_deep:
        first, second, third = np.moveaxis(facets.corners, 1, 0)
        normals = np.cross(second - first, third - first)
        light = np.abs(normals @ _LIGHT) / np.linalg.norm(normals, axis=1)
        found.facing[covered] = np.nan_to_num(light).clip(0, 1)[own]
    if np.ma.is_masked(facets.values):
        missing = covered & np.ma.getmaskarray(facets.values)[shown, 0].reshape(shape)
        return found._replace(values=np.ma.MaskedArray(found.values, missing))
    return found


def _nearest(a: Any, b: Any, c: Any, y: Any, depths: Any, shape: tuple[int, int]) -> NDArray[Any]:
    """For each pixel the triangle that shows, or -1. The work is that of the pixels covered."""
    sound = np.flatnonzero(np.isfinite(a + b + c).all(axis=0))
    shown, nearest = np.full(shape[0] * shape[1], -1), np.full(shape[0] * shape[1], -np.inf)
    for some, rows in _runs(*_between(y.min(axis=0)[sound], y.max(axis=0)[sound], shape[0])):
        own = sound[some]
        across, rest = a.take(own, 1), b.take(own, 1) * rows + c.take(own, 1)
        left = np.where(across > 1e-12, -rest / across, -np.inf).max(axis=0)
        right = np.where(across < -1e-12, -rest / across, np.inf).min(axis=0)
        slope, offset = ((one * depths.take(own, 1)).sum(axis=0) for one in (across, rest))
        for spans, columns in _runs(*_between(left, right, shape[1])):
            pixels, depth = rows[spans] * shape[1] + columns, slope[spans] * columns + offset[spans]
            np.fmax.at(nearest, pixels, depth)
            front = depth == nearest[pixels]
            shown[pixels[front]] = own[spans[front]]
    return shown


@np.errstate(all="ignore")
def keep_extremes(image: Image, points: NDArray[Any], values: NDArray[Any], extent: Window) -> None:
    """Cells smaller than a pixel can fall between its centres. Give each pixel its rarest value."""
    height, width = image.values.shape
    columns, rows = in_pixels(points, extent, (height, width))
    seen = ~np.ma.getmaskarray(values)
    seen &= np.abs(columns - width / 2) <= width / 2 + 1
    seen &= np.abs(rows - height / 2) <= height / 2 + 1
    rows, columns = rows[seen].round().clip(0, height - 1), columns[seen].round().clip(0, width - 1)
    pixels, values = (rows * width + columns).astype(np.intp), np.ma.getdata(values)[seen]
    lone = (~image.covered | np.ma.getmaskarray(image.values)).flat[pixels]
    image.values[np.unravel_index(pixels[lone], (height, width))] = values[lone]
    flat = np.ma.getdata(image.values).reshape(-1)
    image.covered.flat[pixels] = True
    usual = np.median(values[np.isfinite(values)]) if np.isfinite(values).any() else 0.0
    low, high = flat.copy(), flat.copy()
    np.minimum.at(low, pixels, values)
    np.maximum.at(high, pixels, values)
    flat[:] = np.where(usual - low > high - usual, low, high)
