"""Paints one frame's values into a cell of a picture, with Matplotlib."""

import math
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from numpy.typing import NDArray

from simlog._picture import (
    NAN_COLOUR,
    CurveView,
    Facets,
    FieldView,
    MeshView,
    ParticleView,
    PlaneView,
    Scale,
    Window,
    as_gaps,
    faults,
    in_pixels,
)
from simlog.tools._layout import MOST_POINTS, Cell, LeafBlock

INK, FAINT, RULE, LINE, GROUND = "#1b1f24", "#59636e", "#c4cad1", "#2166ac", "#f6f7f9"
WARNING = "#9a3412"
ALARM = tuple(part / 255 for part in NAN_COLOUR)
_LIGHTNESS = (0.3, 0.59, 0.11)
_BARE = (214, 224, 236)
_MOST_SHAPES = 5000  # In a PDF or an SVG, more become pixels.
_ARROWS_ACROSS, _MOST_RINGS, _SPECK = 14, 12, 0.06  # A speck is this many inches across.


def pixels_of(axes: Any) -> tuple[int, int]:
    """The columns and rows that a cell surely has. With more, Matplotlib would drop some."""
    return max(int(axes.bbox.width) - 1, 1), max(int(axes.bbox.height) - 1, 1)


def colours(scale: Scale, values: NDArray[Any]) -> NDArray[np.uint8]:
    return scale.colours(values + np.where(faults(values), np.nan, 0))


def centres(ends: tuple[float, float], count: int) -> NDArray[Any]:
    return ends[0] + (np.arange(count) + 0.5) / count * (ends[1] - ends[0])


def curve(axes: Any, x: NDArray[Any], scale: Scale, values: NDArray[Any], marker: str = "") -> Any:
    gaps = axes.vlines(x[faults(values)], -1, 2, color=ALARM, lw=1.5)
    values = as_gaps(values)
    finite = np.isfinite(values)
    # What is beyond the scale leaves the picture.
    fractions = scale.fractions(values) + 0.3 * (values > scale.high) - 0.3 * (values < scale.low)
    fractions[~finite] = np.nan
    artists = [gaps, *axes.plot(x, fractions, color=LINE, linewidth=1.4, marker=marker)]
    for beyond, sign, y in ((values > scale.high, "^", 1), (values < scale.low, "v", 0)):
        if (beyond := beyond & finite).any():
            artists.append(
                axes.scatter(
                    x[beyond], [y] * beyond.sum(), 36, WARNING, marker=sign, lw=0, zorder=3
                )
            )
    return artists


def _rings(axes: Any, x: NDArray[Any], y: NDArray[Any]) -> list[Any]:
    """Around a few small places, which the eye would miss. One ring does for those close by."""
    seen = axes.transData.transform(np.column_stack([x, y])) / axes.figure.dpi
    _, some = np.unique(seen // (2 * _SPECK), axis=0, return_index=True)
    if not 0 < len(some) <= 3 * _MOST_RINGS:
        return []
    near = np.linalg.norm(seen[some] - seen[some, None], axis=2) < 3 * _SPECK
    some = some[~np.tril(near, -1).any(axis=1)]
    if len(some) > _MOST_RINGS:
        return []
    look = {"facecolors": "none", "clip_on": False, "zorder": 5}
    pen = max(1.7, 2.6 * 72 / axes.figure.dpi)
    return [
        axes.scatter(x[some], y[some], 130, edgecolors=colour, linewidths=width, **look)
        for colour, width in (("white", pen + 1.5), ([ALARM], pen))
    ]


def image(axes: Any, rgb: NDArray[Any], bad: NDArray[np.bool], box: Any) -> list[Any]:
    """`rgb` has no more rows and columns than the cell. `bad` says which are not finite.

    `box` says where the columns start and end, and then the rows.
    """
    look = {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
    artists = [axes.imshow(rgb, extent=box, **look)]
    cell = min(axes.bbox.height / bad.shape[0], axes.bbox.width / bad.shape[1]) / axes.figure.dpi
    if cell < _SPECK and 0 < bad.sum() * cell**2 < _MOST_RINGS * _SPECK**2:
        rows, columns = np.nonzero(bad)
        x, y = centres(box[:2], bad.shape[1]), centres(box[2:], bad.shape[0])
        artists += _rings(axes, x[columns], y[rows])
    return artists


def _arrows(axes: Any, block: LeafBlock, cell: Cell, view: FieldView) -> list[Any]:
    spacing, framing = max(cell.box[2:]) / _ARROWS_ACROSS, block.views[cell.view]
    across, up = (max(round(inches / spacing), 1) for inches in cell.box[2:])
    if (arrows := view.arrows(framing.extent, (across, up))) is None:
        return []
    with np.errstate(all="ignore"):
        # Beyond the scale an arrow grows no more, or a blow-up would cover the picture.
        reach = np.maximum(block.reach, np.hypot(*arrows.vectors.T))
        turned = view.as_drawn(arrows.vectors, framing.extent, cell.box[2:])
        u, v = np.ma.masked_invalid(turned.T / reach)
    lightness = colours(block.scale, arrows.ground) @ _LIGHTNESS
    inks = np.where(lightness[:, None] > 150, [0, 0, 0, 0.75], [1, 1, 1, 0.85])
    shape = {"units": "inches", "width": 0.011, "headwidth": 3.6, "minlength": 0.5, "pivot": "mid"}
    size = {"scale": 0.65 / spacing, "scale_units": "inches"}
    return [
        axes.quiver(*arrows.places.T, u, -v if framing.downward else v, color=inks, **size, **shape)
    ]


def _lines(axes: Any, block: LeafBlock, facets: Facets) -> Any:
    """Each in pieces, so that the colour can change along it."""
    count = int(np.clip(2000 // max(len(facets.values), 1), 1, 16))
    marks = np.linspace(0, 1, count + 1)
    ends = facets.corners[:, :1] + marks[:, None] * (facets.corners[:, 1:] - facets.corners[:, :1])
    pieces = np.stack([ends[:, :-1], ends[:, 1:]], 2).reshape(-1, 2, ends.shape[2])
    with np.errstate(invalid="ignore"):
        shares = centres((0, 1), count)
        values = (facets.values[:, :1] * (1 - shares) + facets.values[:, 1:] * shares).ravel()
    order = np.lexsort([pieces[:, 0, -1] * (pieces.shape[2] == 3), faults(values)])
    inks = FAINT if block.subject.is_bare else colours(block.scale, values[order]) / 255
    width = float(np.clip(30 / math.sqrt(len(facets.values) + 1), 0.6, 2.6))
    lines = LineCollection(pieces[order, :, :2], colors=inks, linewidths=width, capstyle="round")
    lines.set_rasterized(len(order) > _MOST_SHAPES)
    return axes.add_collection(lines, autolim=False)


def _rare(values: NDArray[Any]) -> NDArray[np.intp]:
    """Where the least and the greatest finite value are."""
    finite = np.ma.masked_invalid(values)
    return np.unique([finite.argmin(), finite.argmax()])


def _faces(axes: Any, block: LeafBlock, view: MeshView, extent: Window) -> list[Any]:
    columns, rows = pixels_of(axes)
    # Coarse cells are drawn large and reduced, for smooth edges. Fine ones would be washed out.
    is_fine = view.is_finer_than((columns, rows))
    zoom = 1 if is_fine else 2
    found = view.raster(extent, (zoom * columns, zoom * rows))
    bad, is_bare = faults(found.values), block.subject.is_bare
    rgb = np.array(_BARE) if is_bare else colours(block.scale, found.values)
    ink = np.where(rgb @ _LIGHTNESS < 70, 135, 0)[..., None]  # Edges show on dark colours too.
    share = (0.6 if is_bare else 0.35) * found.edges[..., None]
    rgb = (rgb + share * (ink - rgb)) * (0.76 + 0.24 * found.facing[..., None])
    rgb = np.where(found.covered[..., None], rgb, 255)
    corners = list(np.ndindex(zoom, zoom))
    rgb = np.mean([rgb[i::zoom, j::zoom] for i, j in corners], axis=0).round().astype(np.uint8)
    bad = np.any([bad[i::zoom, j::zoom] for i, j in corners], axis=0)
    if view.is_whole and not is_bare:  # A coarse mesh may have been refined at its peak.
        rare = _rare(view.values())
        across, down = in_pixels(view.points[rare], extent, (rows, columns))
        seen = (np.minimum(across, down) > 0) & (across < columns - 1) & (down < rows - 1)
        places = down[seen].round().astype(int), across[seen].round().astype(int)
        rgb[places] = colours(block.scale, view.values()[rare][seen])
    rgb[bad] = NAN_COLOUR
    artists = image(axes, rgb, bad & (view.cut is not None), found.box)
    if not is_fine and not bad.any():
        artists[0].set_interpolation("bilinear")  # Or a straight edge would have a step in it.
    return artists


def _particles(axes: Any, block: LeafBlock, cell: Cell, view: ParticleView) -> list[Any]:
    values, bad = view.values(), faults(view.values())
    # The extremes, and then what is not finite, are always in the sample, and lie on top.
    rare = _rare(values)
    usual = np.arange(0, len(values), math.ceil(len(values) / MOST_POINTS))
    some = np.concatenate([usual[~np.isin(usual, rare)], rare, np.flatnonzero(bad)])
    area = np.clip(0.3 * 72**2 * cell.box[2] * cell.box[3] / max(block.most, 1) / 2, 0.5, 20)
    inks = colours(block.scale, values[some]) / 255
    return [
        axes.scatter(
            *view.points[some].T, s=area, c=inks, linewidths=0, rasterized=len(some) > _MOST_SHAPES
        )
    ]


def _strays(axes: Any, block: LeafBlock, cell: Cell, points: NDArray[Any]) -> list[Any]:
    """A cross at the edge, towards each point that is beyond it."""
    low, high = np.transpose(block.views[cell.view].extent)
    beyond = points[((points < low) | (points > high)).any(axis=1)][:200].clip(low, high)
    look = {"marker": "X", "color": INK, "edgecolors": "white", "clip_on": False, "zorder": 5}
    return [axes.scatter(*beyond.T, 36, linewidths=0.5, **look)] if len(beyond) else []


def _plane(axes: Any, block: LeafBlock, cell: Cell, view: PlaneView) -> list[Any]:
    if (found := view.image(block.views[cell.view].extent, pixels_of(axes))) is None:
        return []
    rgb = colours(block.scale, found.values)
    rgb[~found.covered] = 255
    return image(axes, rgb, faults(found.values) & found.covered, found.box)


def paint(axes: Any, block: LeafBlock, cell: Cell, view: FieldView) -> list[Any]:
    """Returns the artists."""
    if isinstance(view, CurveView):
        x, values = view.samples(block.views[cell.view].extent[0], 4 * pixels_of(axes)[0])
        return curve(axes, x, block.scale, values)
    if isinstance(view, PlaneView):
        return _plane(axes, block, cell, view) + _arrows(axes, block, cell, view)
    assert isinstance(view, MeshView | ParticleView)
    if isinstance(view, ParticleView):
        artists = _particles(axes, block, cell, view)
    elif view.facets.corners.shape[1] == 2:
        artists = [_lines(axes, block, view.facets)]
    else:
        artists = _faces(axes, block, view, block.views[cell.view].extent)
        if view.cut is not None:
            return artists
    # Also around those that a surface hides.
    artists += _rings(axes, *view.points[faults(view.values()) & np.isfinite(view.points[:, 0])].T)
    return artists + _arrows(axes, block, cell, view) + _strays(axes, block, cell, view.points)
