"""Draws a planned picture with Matplotlib. No global state of Matplotlib's is left changed."""

import io
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import font_manager, style, ticker
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from simlog._model import STATIC, printable, shortened, spread
from simlog._picture import NAN_COLOUR, Scale, palette, shrunk
from simlog.tools._layout import HEADING, LEFT, MARGIN, Block, Cell, Times, View, caption
from simlog.tools._subjects import Panel

_INK, _FAINT, _RULE, _LINE, _GROUND = "#1b1f24", "#59636e", "#c4cad1", "#2166ac", "#f6f7f9"
_FONT = "DejaVu Sans"
_STYLE = {
    "text.parse_math": False,  # A leaf may be called "$x$".
    "font.family": _FONT,
    "font.size": 8.5,
    "text.color": _INK,
    "axes.edgecolor": _RULE,
    "axes.linewidth": 0.6,
    "axes.labelcolor": _FAINT,
    "axes.labelpad": 2,
    "axes.formatter.limits": (-3, 5),
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (
        ("color", _RULE), ("labelcolor", _FAINT), ("labelsize", 7.5), ("major.size", 2.5),
        ("major.pad", 2),
    )},
}  # fmt: skip
_ARROWS_ACROSS, _MOST_SAMPLES, _MOST_POINTS = 14, 2048, 200_000


def _plain(text: str, length: int = 80) -> str:
    """What the font lacks is spelt out, since all such letters would look alike."""
    font = font_manager.get_font(font_manager.findfont(_FONT))
    letters = (
        one if font.get_char_index(ord(one)) else ascii(one)[1:-1] for one in printable(text)
    )
    return shortened("".join(letters), length)


def _marks(scale: Scale) -> tuple[Any, list[str]]:
    """Ticks as fractions of a scale. Matplotlib's own overflow on a run that has blown up."""
    reach, span = max(-scale.low, scale.high), scale.high - scale.low
    if not (1e-100 < reach < 1e100 and span > 1e-3 * reach):
        return [1, 0.5, 0], scale.labels()
    values = ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(scale.low, scale.high)
    values = values[(values >= scale.low - 1e-9 * span) & (values <= scale.high + 1e-9 * span)]
    texts = [f"{value if abs(value) > 1e-9 * span else 0:.5g}" for value in values]
    return scale.fractions(values), [text.replace("-", "−", text[0] == "-") for text in texts]


def _edges(centres: NDArray[Any]) -> NDArray[Any]:
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5]) * max(1.0, abs(centres[0]) * 1e-6)
    middles = (centres[1:] + centres[:-1]) / 2
    return np.concatenate([[2 * centres[0] - middles[0]], middles, [2 * centres[-1] - middles[-1]]])


class Picture:
    """Make and use it inside `styled`. `advance` is called for each frame that is drawn."""

    def __init__(
        self, size: tuple[float, float], dpi: int, times: Times, advance: Callable[[], Any]
    ) -> None:
        self.size, self.times, self.advance = size, times, advance
        self.figure = Figure(figsize=size, dpi=dpi, facecolor="white")
        self.canvas = FigureCanvasAgg(self.figure)

    def text(self, x: float, y: float, text: str, **font: Any) -> Any:
        """`y` is the baseline, in inches from the top. The text is cut at the right margin."""
        room = int((self.size[0] - MARGIN - x) * 72 / (0.56 * font.get("size", 8.5)))
        room = 80 if "ha" in font else max(room, 4)
        return self.figure.text(x / self.size[0], 1 - y / self.size[1], _plain(text, room), **font)

    def axes(self, block: Block, box: tuple[float, float, float, float]) -> Any:
        (width, height), (x, y) = self.size, block.corner
        bottom = 1 - (y + box[1] + box[3]) / height
        return self.figure.add_axes(((x + box[0]) / width, bottom, box[2] / width, box[3] / height))

    def title(self, title: str, subtitle: str) -> None:
        self.text(MARGIN + LEFT, MARGIN + 0.16, title, size=14, weight="bold")
        self.text(MARGIN + LEFT, MARGIN + 0.39, subtitle, size=9, color=_FAINT)

    def furnish(self, block: Block) -> list[tuple[Cell, Any]]:
        """All of a block that is the same in every frame."""
        x, y = block.corner[0] + LEFT, block.corner[1] + HEADING - 0.09
        name = shortened(block.subject.name, int(block.size[0] * 7))
        heading = self.text(x, y, name, size=10.5, weight="bold")
        x += heading.get_window_extent().width / self.figure.dpi + 0.12
        notes = _common_notes(block.views)
        notes += ["magenta: NaN"] * (block.has_nan and block.is_coloured)
        notes += ["some are at NaN or infinity"] * block.has_strays
        if block.subject.form == "particles" and block.most > _MOST_POINTS:
            notes.append(f"a sample of up to {block.most:,}")
        self.text(x, y, ", ".join(notes), color=_FAINT)
        cells = [(cell, self._frame_cell(block, cell)) for cell in block.cells]
        if block.is_coloured:
            self._colour_bar(block)
        return cells

    def _frame_cell(self, block: Block, cell: Cell) -> Any:
        axes, view = self.axes(block, cell.box), block.views[cell.view]
        is_cloud = block.subject.form == "particles"
        units = f" [{block.subject.units}]" * bool(is_cloud and block.subject.units)
        axes.set(xlim=view.extent[0], ylim=view.extent[1], autoscale_on=False)
        axes.set_facecolor(_GROUND if is_cloud else "white")
        for axis, inches in ((axes.xaxis, cell.box[2]), (axes.yaxis, cell.box[3])):
            count = min(max(2, round(inches * 1.3)), 8)
            axis.set_major_locator(ticker.MaxNLocator(count, steps=[1, 2, 5, 10]))
        if cell.first:
            own = [note for note in view.note.split(", ") if note not in _common_notes(block.views)]
            cut = f"   ({', '.join(own)})" * any(own)
            axes.set_xlabel(_plain(view.across + units + cut, 40))
            axes.set_ylabel(_plain(view.up + units, 30))
        else:
            axes.set(xticks=[], yticks=[])
        if not block.is_coloured:
            axes.set(ylim=(-0.05, 1.05), ylabel=_plain(block.subject.units, 20))
            axes.set_yticks(*_marks(block.scale))
            axes.grid(axis="y", color=_RULE, linewidth=0.4)
        if cell.captioned and cell.frame is not None:
            left, top = (a + b for a, b in zip(block.corner, cell.box, strict=False))
            text = caption(cell.frame, self.times)
            size = min(8.5, cell.box[2] * 72 / (0.58 * len(text)))
            self.text(left, top - 0.07, text, color=_FAINT, size=size)
        return axes

    def _colour_bar(self, block: Block) -> None:
        top, bottom = block.cells[0].box[1], max(c.box[1] + c.box[3] for c in block.cells)
        right = max(cell.box[0] + cell.box[2] for cell in block.cells)
        axes = self.axes(block, (right + 0.14, top, 0.12, min(max(bottom - top, 0.6), 4.2)))
        colours = palette(block.scale.colormap)[255::-1, None]
        axes.imshow(colours, extent=(0, 1, 0, 1), aspect="auto", interpolation="bilinear")
        axes.set_xticks([])
        axes.set_yticks(*_marks(block.scale))
        axes.yaxis.set(ticks_position="right", label_position="right")
        if block.subject.form != "particles":
            axes.set_ylabel(_plain(block.subject.units, 20), labelpad=4)

    def history(self, block: Block, axes: Any) -> None:
        """A number, or a curve as colours, over time."""
        clock = np.array([self.times.get(frame) for frame in block.frames], float)
        timed = bool(np.isfinite(clock).all() and (np.diff(clock) > 0).all())
        clock = clock if timed else np.array(block.frames, float)
        width = min(block.most, _MOST_SAMPLES) or 1
        across = _centres(block.views[0].extent[0], width)
        fractions = np.full(len(clock), np.nan)
        colours = np.full((len(clock), width, 3), 255, np.uint8)
        for row, frame in enumerate(block.frames):
            for panel in block.subject.panels(frame):
                if panel.extent is None:
                    fractions[row] = block.scale.fractions(panel.values)[0]
                    continue
                values, (low, high) = _fewer(panel.values), panel.extent[0]
                cells = np.floor((across - low) / (high - low) * len(values)).astype(int)
                inside = (cells >= 0) & (cells < len(values))
                colours[row, inside] = block.scale.colours(values[cells[inside]])
            self.advance()
        label, edges = "time" if timed else "frame", _edges(clock)
        if not timed:
            axis = axes.xaxis if block.subject.form == "number" else axes.yaxis
            axis.get_major_locator().set_params(integer=True)
        if block.subject.form == "number":
            axes.set(xlabel=label, xlim=edges[[0, -1]])
            _curve(axes, clock, fractions, marker="." if len(clock) < 40 else "")
            return
        ends = block.views[0].extent[0]
        colours = colours if ends[0] < ends[1] else colours[:, ::-1]
        axes.pcolorfast(np.linspace(min(ends), max(ends), width + 1), edges, colours)
        axes.set(ylabel=label, xlim=ends, ylim=edges[[0, -1]])

    def pixels(self) -> Image.Image:
        return Image.fromarray(np.asarray(self.canvas.buffer_rgba())).convert("RGB")


def _common_notes(views: Sequence[View]) -> list[str]:
    notes = [view.note.split(", ") for view in views]
    return [note for note in notes[0] if note and all(note in other for other in notes)]


def _centres(ends: tuple[float, float], count: int) -> NDArray[Any]:
    return ends[0] + (np.arange(count) + 0.5) / count * (ends[1] - ends[0])


def _fewer(values: NDArray[Any]) -> NDArray[Any]:
    """Means of neighbours, where there are more samples than a picture has pixels."""
    table = values.reshape(len(values), -1)
    for axis, size in enumerate(table.shape):
        if size > _MOST_SAMPLES:
            table = shrunk(table, axis, math.ceil(size / _MOST_SAMPLES))
    return table if values.ndim == 2 else table[:, 0]


def _curve(axes: Any, x: NDArray[Any], fractions: NDArray[Any], marker: str = "") -> list[Any]:
    gaps = axes.vlines(x[np.isnan(fractions)], -1, 2, color=np.divide(NAN_COLOUR, 255), lw=0.8)
    return [gaps, *axes.plot(x, fractions, color=_LINE, linewidth=1.4, marker=marker)]


def _arrows(axes: Any, block: Block, cell: Cell, panel: Panel) -> Any:
    assert panel.arrows is not None and panel.extent is not None
    width, height = cell.box[2:]
    spacing = max(width, height) / _ARROWS_ACROSS
    picks, places = [], []
    (left, right), (bottom, top) = panel.extent
    sides = zip(panel.values.shape, (height, width), ((top, bottom), (left, right)), strict=True)
    for size, inches, ends in sides:
        stride = max(1, round(size * spacing / inches))
        picks.append(np.arange((size - 1) % stride // 2, size, stride))
        places.append(_centres(ends, size)[picks[-1]])
    chosen = np.ix_(*picks)
    with np.errstate(all="ignore"):
        u, v = (np.ma.masked_invalid(one[chosen] / block.reach) for one in panel.arrows)
    lightness = block.scale.colours(panel.values[chosen]).reshape(-1, 3) @ [0.3, 0.59, 0.11]
    colours = np.where(lightness[:, None] > 150, [0, 0, 0, 0.75], [1, 1, 1, 0.85])
    shape = {"units": "inches", "width": 0.011, "headwidth": 3.6, "minlength": 0.5, "pivot": "mid"}
    return axes.quiver(
        *places[::-1], u, v, color=colours, scale=0.65 / spacing, scale_units="inches", **shape
    )


def _show(axes: Any, block: Block, cell: Cell, panels: Sequence[Panel] | None) -> list[Any]:
    """Add one frame to a cell, and return the artists. `panels` is None if it lacks the leaf."""
    if not panels:
        word = "not in this frame" if panels is None else "empty"
        place = {"transform": axes.transAxes, "ha": "center", "va": "center"}
        return [axes.text(0.5, 0.5, word, color=_FAINT, **place)]
    panel = panels[cell.view]
    assert panel.extent is not None
    if panel.points is not None:
        every = slice(None, None, math.ceil(len(panel.points) / _MOST_POINTS))
        area = np.clip(0.3 * 72**2 * cell.box[2] * cell.box[3] / max(block.most, 1) / 2, 0.5, 20)
        colours = block.scale.colours(panel.values[every]) / 255
        return [axes.scatter(*panel.points[every].T, s=area, c=colours, linewidths=0)]
    values = _fewer(panel.values)
    if not panel.up:
        return _curve(axes, _centres(panel.extent[0], len(values)), block.scale.fractions(values))
    extent = (*panel.extent[0], *panel.extent[1])
    image = axes.imshow(block.scale.colours(values), extent=extent, aspect="auto")
    return [image, *([_arrows(axes, block, cell, panel)] if panel.arrows else [])]


def styled() -> Any:
    return style.context(["default", _STYLE])


def sheet(picture: Picture, blocks: Sequence[Block]) -> bytes:
    """A PNG file."""
    for block in blocks:
        cells = picture.furnish(block)
        if block.history:
            picture.history(block, cells[0][1])
            continue
        for frame in block.frames:
            panels = block.subject.panels(frame)
            for cell, axes in cells:
                if cell.frame == frame:
                    _show(axes, block, cell, panels)
            picture.advance()
    picture.canvas.draw()
    file = io.BytesIO()
    picture.pixels().save(file, "PNG")
    return file.getvalue()


def film(picture: Picture, blocks: Sequence[Block], fps: float) -> bytes:
    """A GIF file. The labels are drawn once, and each frame over a copy of them."""
    frames = sorted({frame for block in blocks for frame in block.frames} - {STATIC}) or [STATIC]
    cells = [picture.furnish(block) for block in blocks]
    for block, own in zip(blocks, cells, strict=True):
        if block.history:
            picture.history(block, own[0][1])
    picture.canvas.draw()
    background = picture.canvas.copy_from_bbox(picture.figure.bbox)

    def draw(frame: int) -> Image.Image:
        picture.canvas.restore_region(background)
        place = (MARGIN + LEFT, MARGIN + 0.39)
        artists = [picture.text(*place, caption(frame, picture.times), size=9, color=_FAINT)]
        for block, own in zip(blocks, cells, strict=True):
            at = STATIC if block.frames == [STATIC] else frame
            if block.history:
                artists.append(_cursor(own[0][1], frame, picture.times))
                continue
            panels = block.subject.panels(at) if at in block.frames else None
            for cell, axes in own:
                artists += _show(axes, block, cell, panels)
        for artist in artists:
            picture.figure.draw_artist(artist)
            artist.remove()
        return picture.pixels()

    # With one palette for all frames, nothing flickers.
    samples = np.concatenate([np.asarray(draw(frame)) for frame in spread(frames, 3)])
    colours = _gif_palette(Image.fromarray(samples), blocks)
    images = []
    for frame in frames:
        images.append(draw(frame).quantize(palette=colours, dither=Image.Dither.NONE))
        picture.advance()
    file = io.BytesIO()
    options = {"append_images": images[1:], "duration": 1000 / fps, "loop": 0, "optimize": False}
    images[0].save(file, "GIF", save_all=True, **options)
    return file.getvalue()


def _cursor(axes: Any, frame: int, times: Times) -> Any:
    now = times.get(frame) if axes.get_xlabel() == "time" else frame
    return axes.axvline(math.nan if now is None else now, color=_INK, linewidth=0.8)


def _gif_palette(samples: Image.Image, blocks: Sequence[Block]) -> Image.Image:
    """Most entries go to the colour maps, so that no part of one is lost for being rare."""
    maps = sorted({block.scale.colormap for block in blocks if block.is_coloured})
    steps = np.linspace(0, 255, 200 // max(len(maps), 1)).round().astype(int)
    fixed = [(255, 255, 255), NAN_COLOUR, *(tuple(c) for n in maps for c in palette(n)[steps])]
    rest = samples.quantize(256 - len(fixed), Image.Quantize.FASTOCTREE).getpalette() or []
    result = Image.new("P", (1, 1))
    result.putpalette([*(int(part) for colour in fixed for part in colour), *rest][:768])
    return result
