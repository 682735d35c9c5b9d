"""Paints one frame's values into a cell of a picture, with Matplotlib."""

import math
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from numpy.typing import NDArray

from simlog._picture import (
    NAN_COLOUR,
    Facets,
    Scale,
    fitted,
    in_pixels,
    keep_extremes,
    pixel_starts,
    raster,
)
from simlog.tools._layout import MOST_POINTS, Block, Cell
from simlog.tools._panels import Panel, edges_around

INK, FAINT, RULE, LINE, GROUND = "#1b1f24", "#59636e", "#c4cad1", "#2166ac", "#f6f7f9"
WARNING = "#9a3412"
ALARM = tuple(part / 255 for part in NAN_COLOUR)
_LIGHTNESS = (0.3, 0.59, 0.11)
_BARE = (214, 224, 236)
_ARROWS_ACROSS, _MOST_RINGS, _SPECK = 14, 12, 0.06  # A speck is this many inches across.


def pixels_of(axes: Any) -> tuple[int, int]:
    """The rows and columns that a cell surely has. With more, Matplotlib would drop some."""
    return max(int(axes.bbox.height) - 1, 1), max(int(axes.bbox.width) - 1, 1)


def colours(scale: Scale, values: NDArray[Any]) -> NDArray[np.uint8]:
    return scale.colours(np.where(np.isfinite(values), values, np.nan))


def centres(ends: tuple[float, float], count: int) -> NDArray[Any]:
    return ends[0] + (np.arange(count) + 0.5) / count * (ends[1] - ends[0])


def curve(axes: Any, x: NDArray[Any], scale: Scale, values: NDArray[Any], marker: str = "") -> Any:
    finite = np.isfinite(values)
    gaps = axes.vlines(x[~finite], -1, 2, color=ALARM, lw=1.5)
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


def image(axes: Any, rgb: NDArray[Any], bad: NDArray[np.bool], extent: Any) -> list[Any]:
    """`rgb` has no more rows and columns than the cell. `bad` says which are not finite."""
    across, up = extent
    artists = [axes.imshow(rgb, extent=(*across, *up), aspect="auto", interpolation="nearest")]
    cell = min(axes.bbox.height / bad.shape[0], axes.bbox.width / bad.shape[1]) / axes.figure.dpi
    if cell < _SPECK and 0 < bad.sum() * cell**2 < _MOST_RINGS * _SPECK**2:
        rows, columns = np.nonzero(bad)
        x, y = centres(across, bad.shape[1]), centres(up[::-1], bad.shape[0])
        artists += _rings(axes, x[columns], y[rows])
    return artists


def _arrows(
    axes: Any, block: Block, cell: Cell, places: Any, parts: Any, ground: NDArray[Any]
) -> Any:
    spacing = max(cell.box[2:]) / _ARROWS_ACROSS
    with np.errstate(all="ignore"):
        # Beyond the scale an arrow grows no more, or a blow-up would cover the picture.
        reach = np.maximum(block.reach, np.hypot(*parts))
        u, v = (np.ma.masked_invalid(one / reach) for one in parts)
    lightness = colours(block.scale, ground).reshape(-1, 3) @ _LIGHTNESS
    inks = np.where(lightness[:, None] > 150, [0, 0, 0, 0.75], [1, 1, 1, 0.85])
    shape = {"units": "inches", "width": 0.011, "headwidth": 3.6, "minlength": 0.5, "pivot": "mid"}
    return axes.quiver(
        *places, u, v, color=inks, scale=0.65 / spacing, scale_units="inches", **shape
    )


def _grid_arrows(axes: Any, block: Block, cell: Cell, panel: Panel) -> Any:
    assert panel.arrows is not None and panel.extent is not None
    (width, height), picks, places = cell.box[2:], [], []
    spacing = max(width, height) / _ARROWS_ACROSS
    for axis, (inches, ends) in enumerate(
        ((height, panel.extent[1][::-1]), (width, panel.extent[0]))
    ):
        size, own = panel.values.shape[axis], panel.centres[axis]
        stride = max(1, round(size * spacing / inches))
        picks.append(np.arange((size - 1) % stride // 2, size, stride))
        if own is not None:
            wanted = centres(ends, len(picks[-1]))
            picks[-1] = np.unique(np.abs(own - wanted[:, None]).argmin(axis=1))
        places.append((centres(ends, size) if own is None else own)[picks[-1]])
    chosen = np.ix_(*picks)
    parts = [one[chosen] for one in panel.arrows]
    return _arrows(axes, block, cell, places[::-1], parts, panel.values[chosen])


def _mesh_arrows(axes: Any, block: Block, cell: Cell, panel: Panel) -> Any:
    """Of each square of a lattice, the node or cell that is nearest its middle."""
    assert panel.arrows is not None and panel.points is not None
    squares = axes.transData.transform(panel.points) / axes.figure.dpi
    squares /= max(cell.box[2:]) / _ARROWS_ACROSS
    order = np.argsort(np.square(squares % 1 - 0.5).sum(axis=1))
    order = order[np.isfinite(squares[order]).all(axis=1)]
    some = order[np.unique(np.floor(squares[order]) @ [1, 1j], return_index=True)[1]]
    parts = [one[some] for one in panel.arrows]
    return _arrows(axes, block, cell, panel.points[some].T, parts, panel.values[some])


def _lines(axes: Any, block: Block, facets: Facets) -> Any:
    """Each in pieces, so that the colour can change along it."""
    count = int(np.clip(2000 // max(len(facets.values), 1), 1, 16))
    marks = np.linspace(0, 1, count + 1)
    ends = facets.corners[:, :1] + marks[:, None] * (facets.corners[:, 1:] - facets.corners[:, :1])
    pieces = np.stack([ends[:, :-1], ends[:, 1:]], 2).reshape(-1, 2, ends.shape[2])
    with np.errstate(invalid="ignore"):
        shares = centres((0, 1), count)
        values = (facets.values[:, :1] * (1 - shares) + facets.values[:, 1:] * shares).ravel()
    order = np.lexsort([pieces[:, 0, -1] * (pieces.shape[2] == 3), ~np.isfinite(values)])
    inks = FAINT if block.subject.is_bare else colours(block.scale, values[order]) / 255
    width = float(np.clip(30 / math.sqrt(len(facets.values) + 1), 0.6, 2.6))
    lines = LineCollection(pieces[order, :, :2], colors=inks, linewidths=width, capstyle="round")
    return axes.add_collection(lines, autolim=False)


def _rare(values: NDArray[Any]) -> NDArray[np.intp]:
    """Where the least and the greatest finite value are."""
    finite = np.isfinite(values)
    least, greatest = np.where(finite, values, np.inf), np.where(finite, values, -np.inf)
    return np.unique([least.argmin(), greatest.argmax()])


def _faces(axes: Any, block: Block, panel: Panel, facets: Facets, extent: Any) -> list[Any]:
    assert panel.points is not None
    rows, columns = pixels_of(axes)
    # Coarse cells are drawn large and reduced, for smooth edges. Fine ones would be washed out.
    is_fine = len(facets.values) > rows * columns / 4
    zoom = 1 if is_fine else 2
    found = raster(facets, extent, (zoom * rows, zoom * columns))
    is_whole = panel.eye is None and not panel.is_cut
    if is_fine and is_whole:
        keep_extremes(found, panel.points, panel.values, extent)
    bad, is_bare = ~np.isfinite(found.values), block.subject.is_bare
    rgb = np.array(_BARE) if is_bare else colours(block.scale, found.values)
    ink = np.where(rgb @ _LIGHTNESS < 70, 135, 0)[..., None]  # Edges show on dark colours too.
    share = (0.6 if is_bare else 0.35) * found.edges[..., None]
    rgb = (rgb + share * (ink - rgb)) * (0.76 + 0.24 * found.facing[..., None])
    rgb = np.where(found.covered[..., None], rgb, 255)
    corners = list(np.ndindex(zoom, zoom))
    rgb = np.mean([rgb[i::zoom, j::zoom] for i, j in corners], axis=0).round().astype(np.uint8)
    bad = np.any([bad[i::zoom, j::zoom] for i, j in corners], axis=0)
    if is_whole and not is_bare:  # A coarse mesh may have been refined at its peak.
        rare = _rare(panel.values)
        across, down = in_pixels(panel.points[rare], extent, (rows, columns))
        seen = (np.minimum(across, down) > 0) & (across < columns - 1) & (down < rows - 1)
        places = down[seen].round().astype(int), across[seen].round().astype(int)
        rgb[places] = colours(block.scale, panel.values[rare][seen])
    rgb[bad] = NAN_COLOUR
    artists = image(axes, rgb, bad & panel.is_cut, extent)
    if not is_fine and not bad.any():
        artists[0].set_interpolation("bilinear")  # Or a straight edge would have a step in it.
    return artists


def _mesh(axes: Any, block: Block, cell: Cell, panel: Panel) -> list[Any]:
    assert panel.facets is not None and panel.points is not None
    facets, extent = panel.facets(), block.views[cell.view].extent
    bad, artists = ~np.isfinite(panel.values), []
    if facets.corners.shape[1] == 2:
        artists.append(_lines(axes, block, facets))
    else:
        artists += _faces(axes, block, panel, facets, extent)
    if not panel.is_cut:  # Also those that the surface hides.
        artists += _rings(axes, *panel.points[bad & np.isfinite(panel.points[:, 0])].T)
    return artists + ([_mesh_arrows(axes, block, cell, panel)] if panel.arrows else [])


def _particles(axes: Any, block: Block, cell: Cell, panel: Panel) -> list[Any]:
    assert panel.points is not None
    values, bad = panel.values, ~np.isfinite(panel.values)
    # The extremes, and then what is not finite, are always in the sample, and lie on top.
    rare = _rare(values)
    usual = np.arange(0, len(values), math.ceil(len(values) / MOST_POINTS))
    some = np.concatenate([usual[~np.isin(usual, rare)], rare, np.flatnonzero(bad)])
    area = np.clip(0.3 * 72**2 * cell.box[2] * cell.box[3] / max(block.most, 1) / 2, 0.5, 20)
    inks = colours(block.scale, values[some]) / 255
    dots = axes.scatter(*panel.points[some].T, s=area, c=inks, linewidths=0)
    return [dots, *_rings(axes, *panel.points[bad & np.isfinite(panel.points[:, 0])].T)]


def _strays(axes: Any, block: Block, cell: Cell, points: NDArray[Any]) -> list[Any]:
    """A cross at the edge, towards each point that is beyond it."""
    low, high = np.sort(block.views[cell.view].extent, axis=1).T
    beyond = points[((points < low) | (points > high)).any(axis=1)][:200].clip(low, high)
    look = {"marker": "X", "color": INK, "edgecolors": "white", "clip_on": False, "zorder": 5}
    return [axes.scatter(*beyond.T, 36, linewidths=0.5, **look)] if len(beyond) else []


def paint(axes: Any, block: Block, cell: Cell, panel: Panel) -> list[Any]:
    """Returns the artists."""
    assert panel.extent is not None
    if panel.points is not None:
        artists = (_mesh if panel.facets else _particles)(axes, block, cell, panel)
        return artists + ([] if panel.is_cut else _strays(axes, block, cell, panel.points))
    values, (rows, columns) = panel.values, pixels_of(axes)
    if not panel.up:
        x = centres(panel.extent[0], len(values)) if panel.centres[0] is None else panel.centres[0]
        if len(values) > 4 * columns:
            starts = pixel_starts(len(values), 2 * columns, edges_around(x))
            x, values = x[starts], fitted(values, [starts])
        return curve(axes, x, block.scale, values)
    # A grid that grows takes only a part of the cell.
    pairs = zip(panel.extent, block.views[cell.view].extent, strict=True)
    across, up = (abs((own[1] - own[0]) / (view[1] - view[0])) for own, view in pairs)
    room = max(int(rows * up), 1), max(int(columns * across), 1)
    values = fitted(values, list(map(pixel_starts, values.shape, room, panel.edges)))
    artists = image(axes, colours(block.scale, values), ~np.isfinite(values), panel.extent)
    return artists + ([_grid_arrows(axes, block, cell, panel)] if panel.arrows else [])
