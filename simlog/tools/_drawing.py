"""Draws a planned picture with Matplotlib. No global state of Matplotlib's is left changed."""

import bisect
import io
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import font_manager, style, ticker
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from simlog._model import STATIC, XYZ, printable, shortened, spread
from simlog._picture import (
    LABELS,
    CurveView,
    FieldView,
    Scale,
    date_ticks,
    edges_around,
    faults,
    finite_range,
    history_image,
    palette,
    pixel_starts,
    shrunk,
)
from simlog.tools import _films
from simlog.tools._layout import HEADING, LEFT, MARGIN, REMARK, Cell, LeafBlock, Times, number
from simlog.tools._painting import (
    FAINT,
    GROUND,
    INK,
    RULE,
    WARNING,
    colours,
    curve,
    image,
    paint,
    pixels_of,
)

_FONT = "DejaVu Sans"
_STYLE = {
    "text.parse_math": False,  # A leaf may be called "$x$".
    "font.family": [_FONT, "sans-serif"],
    # Text stays text, which can be found and edited.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "simlog",  # The same picture is the same file.
    "font.size": 8.5,
    "text.color": INK,
    "axes.edgecolor": RULE,
    "axes.linewidth": 0.6,
    "axes.labelcolor": FAINT,
    "axes.labelpad": 2,
    "axes.formatter.limits": (-3, 5),
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (
        ("color", RULE), ("labelcolor", FAINT), ("labelsize", 7.5), ("major.size", 2.5),
        ("major.pad", 2),
    )},
}  # fmt: skip
# The frame in which a leaf was written, and its views. None before its first.
_Moment = tuple[int, Sequence[FieldView] | None]
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def _plain(text: str, length: int = 80) -> str:
    """What the font lacks is spelt out, since all such letters would look alike."""
    font = font_manager.get_font(font_manager.findfont(_FONT))
    letters = (
        one if font.get_char_index(ord(one)) else ascii(one)[1:-1] for one in printable(text)
    )
    return shortened("".join(letters), length)


def _marks(scale: Scale) -> tuple[Any, list[str]]:
    """Ticks as fractions of a scale. Matplotlib's own overflow on a run that has blown up."""
    if scale.colormap == LABELS:  # Without classes, the values take the colours in turn.
        return scale.fractions(np.array(scale.classes)), [f"{one:.12g}" for one in scale.classes]
    if scale.linear is not None and (marks := _decades(scale)):
        return scale.fractions(np.array(list(marks))), list(marks.values())
    reach, span = max(-scale.low, scale.high), scale.high - scale.low
    if not (1e-100 < reach < 1e100 and span > 1e-3 * reach):
        marks_at = np.array([scale.high, scale.low / 2 + scale.high / 2, scale.low])
        return scale.fractions(marks_at), scale.labels()
    values = ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(scale.low, scale.high)
    values = values[(values >= scale.low - 1e-9 * span) & (values <= scale.high + 1e-9 * span)]
    texts = [f"{value if abs(value) > 1e-9 * span else 0:.5g}" for value in values]
    return scale.fractions(values), [text.replace("-", "−", text[0] == "-") for text in texts]


def _decades(scale: Scale) -> dict[float, str]:
    """The marks of a logarithmic scale, or none if it is too short for powers of ten."""
    top = math.floor(math.log10(max(-scale.low, scale.high)) + 1e-9)
    bottom = math.ceil(math.log10(10 * scale.linear if scale.linear else scale.low) - 1e-9)
    powers = range(
        top, bottom - 1, -math.ceil(max(top - bottom + 1, 1) / (3 if scale.linear else 6))
    )
    marks = {10.0**n: "10" + str(n).translate(_RAISED) for n in powers}
    if scale.linear:
        marks |= {0.0: "0"} | {-value: f"−{text}" for value, text in marks.items()}
    marks = {value: text for value, text in marks.items() if not any(scale.clips(value, value))}
    return marks if len(marks) > 1 else {}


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

    def axes(self, block: LeafBlock, box: tuple[float, float, float, float]) -> Any:
        (width, height), (x, y) = self.size, block.corner
        bottom = 1 - (y + box[1] + box[3]) / height
        return self.figure.add_axes(((x + box[0]) / width, bottom, box[2] / width, box[3] / height))

    def title(self, title: str, subtitle: str) -> None:
        self.text(MARGIN + LEFT, MARGIN + 0.16, title, size=14, weight="bold")
        self.text(MARGIN + LEFT, MARGIN + 0.39, subtitle, size=9, color=FAINT)

    def furnish(self, block: LeafBlock) -> list[tuple[Cell, Any]]:
        """Draw what is the same in every frame. Returns each of the block's cells with its axes."""
        x, y = block.corner[0] + LEFT, block.corner[1] + HEADING - 0.09
        name = shortened(block.subject.title, int(block.size[0] * 9))
        heading = self.text(x, y, name, size=10.5, weight="bold")
        beside, *below = block.lines
        self.text(
            x + heading.get_window_extent().width / self.figure.dpi + 0.12, y, beside, color=FAINT
        )
        for n, line in enumerate(below, 1):
            warns = "clipped" in line or "outside" in line
            self.text(x, y + n * REMARK, line, color=WARNING if warns else FAINT)
        cells = [(cell, self._frame_cell(block, cell)) for cell in block.cells]
        if block.is_coloured:
            self._colour_bar(block)
        return cells

    def _frame_cell(self, block: LeafBlock, cell: Cell) -> Any:
        axes, view = self.axes(block, cell.box), block.views[cell.view]
        is_cloud = block.subject.kind == "particles"
        axes.set(xlim=view.extent[0], ylim=view.extent[1], autoscale_on=False)
        axes.yaxis.set_inverted(view.downward)
        # The frame must not cover the outermost pixels.
        axes.spines[:].set_position(("outward", 0.3 + 54 / self.figure.dpi))
        axes.set_facecolor(GROUND if is_cloud else "white")
        for axis, inches in ((axes.xaxis, cell.box[2]), (axes.yaxis, cell.box[3])):
            count = min(max(2, round(inches * 1.3)), 8)
            axis.set_major_locator(ticker.MaxNLocator(count, steps=[1, 2, 5, 10]))
        own = [note for note in view.notes if note not in block.common_notes]
        if view.eye is not None:
            axes.set_axis_off()
            if cell.first:
                self._triad(block, cell)
        elif cell.first:
            cut = f"   ({', '.join(own)})" if own else ""
            axes.set_xlabel(_plain(view.across + cut, 40))
            axes.set_ylabel(_plain(view.up, 30))
            axes.xaxis.set_visible(cell.labelled)
        else:
            axes.set(xticks=[], yticks=[])
        if not block.is_coloured and not block.subject.is_bare:
            axes.set(ylim=(-0.05, 1.05), ylabel=_plain(block.subject.leaf.units or "", 20))
            axes.set_yticks(*_marks(block.scale))
            axes.grid(axis="y", color=RULE, linewidth=0.4)
        if cell.captioned and cell.frame is not None:
            left, top = (a + b for a, b in zip(block.corner, cell.box, strict=False))
            text = self.times.caption(cell.frame)
            size = min(8.5, cell.box[2] * 72 / (0.58 * len(text)))
            self.text(left, top - 0.07 - block.note_room(cell.view), text, color=FAINT, size=size)
        return axes

    def _triad(self, block: LeafBlock, cell: Cell) -> None:
        """Where x, y and z point in a view that has no axes."""
        x = block.corner[0] + cell.box[0] - 0.3
        y = block.corner[1] + cell.box[1] + cell.box[3] - 0.2
        for name, (right, up, _) in zip(XYZ, block.views[cell.view].eye, strict=True):
            across, down = np.array([x, x + 0.2 * right]), np.array([y, y - 0.2 * up])
            line = Line2D(across / self.size[0], 1 - down / self.size[1], color=FAINT, lw=0.7)
            self.figure.add_artist(line)
            place = {"ha": "center", "va": "center", "size": 7.5, "color": FAINT}
            self.text(x + 0.28 * right, y - 0.28 * up, name, **place)

    def _colour_bar(self, block: LeafBlock) -> None:
        top, bottom = block.cells[0].box[1], max(c.box[1] + c.box[3] for c in block.cells)
        right = max(cell.box[0] + cell.box[2] for cell in block.cells)
        axes = self.axes(block, (right + 0.14, top, 0.12, min(max(bottom - top, 0.6), 4.2)))
        ramp = palette(block.scale.colormap)[255::-1, None]
        axes.imshow(ramp, extent=(0, 1, 0, 1), aspect="auto", interpolation="bilinear")
        tip = 0.1 * self.figure.dpi / axes.bbox.height
        for end, clips in enumerate(block.scale.clips(block.ranges.low, block.ranges.high)):
            if clips:  # A point at the end says that values go on.
                y = [end, end + (tip if end else -tip), end]
                axes.fill([0, 0.5, 1], y, color=ramp[-1 + end, 0] / 255, lw=0, clip_on=False)
        places, texts = _marks(block.scale)
        # Of distinct colours, only those show that stand for a value.
        axes.set(xlim=(0, 1), ylim=(0, places[-1] + places[0] if block.scale.classes else 1))
        axes.set_xticks([])
        axes.set_yticks(places, texts)
        axes.yaxis.set(ticks_position="right", label_position="right")
        if block.subject.kind != "particles" or block.subject.role == "error":
            axes.set_ylabel(_plain(block.subject.leaf.units or "", 20), labelpad=4)

    def history(self, block: LeafBlock, axes: Any) -> None:
        """A number, or a curve as colours, over time."""
        clock = np.array([self.times.by_frame.get(frame) for frame in block.frames], float)
        timed = bool(np.isfinite(clock).all() and (np.diff(clock) > 0).all())
        clock = clock if timed else np.array(block.frames, float)
        is_number = block.subject.kind == "number"
        edges = edges_around(clock, closed=timed and not is_number)
        self._mark_time(axes.xaxis if is_number else axes.yaxis, clock if timed else None)
        pixels, views = pixels_of(axes), list[Any]()
        for shown in block.subject.views(block.frames):
            views.append(_reduced(shown[0], 4 * pixels[0]) if shown else None)
            self.advance()
        if is_number:
            axes.set(xlim=edges[[0, -1]])
            there = np.array([view is not None for view in views])
            values = np.ma.concatenate([np.empty(0), *(view.values() for view in views if view)])
            curve(axes, clock[there], block.scale, values, "." if len(clock) < 40 else "")
            return
        window = block.views[0].extent[0], (edges[0], edges[-1])
        axes.set(xlim=window[0], ylim=window[1])
        if found := history_image(views, edges, window, pixels):
            image(axes, colours(block.scale, found.values), faults(found.values), found.box)

    def _mark_time(self, axis: Any, times: NDArray[Any] | None) -> None:
        """Without `times`, it counts frames."""
        units = self.times.units
        if times is None:
            axis.get_major_locator().set_params(integer=True)
            axis.set_label_text("frame")
            return
        axis.set_label_text(_plain(self.times.label))
        if units and units.has_dates:
            ticks, start = date_ticks(units, (times[0], times[-1]), 8)
            if ticks:
                axis.set_ticks(*zip(*ticks, strict=True))
                axis.set_label_text(f"time {start}".strip())

    def pixels(self) -> Image.Image:
        return Image.fromarray(np.asarray(self.canvas.buffer_rgba())).convert("RGB")


def _reduced(view: FieldView, most: int) -> FieldView:
    """A curve of at most so many cells, so that those of all frames fit into memory."""
    if not isinstance(view, CurveView) or len(view.centres) <= most:
        return view
    starts = pixel_starts(len(view.centres), most)
    values, edges = shrunk(view.values(), [starts]), view.edges[[*starts, -1]]
    return CurveView(view.x, view.centres[starts], edges, values.__getitem__)


def _show(
    axes: Any,
    block: LeafBlock,
    cell: Cell,
    shown: Sequence[FieldView] | None,
    more: Sequence[str] = (),
) -> list[Any]:
    """Add one frame to a cell, with `more` notes. Returns the artists."""
    if not shown:  # It is None before the leaf's first frame.
        word = "not yet written" if shown is None else "empty"
        place = {"transform": axes.transAxes, "ha": "center", "va": "center"}
        return [axes.text(0.5, 0.5, word, color=FAINT, **place)]
    view, usual = shown[cell.view], block.views[cell.view].notes
    notes = [*more, *(note for note in view.notes if note not in usual)]
    below = above = False
    if not block.subject.is_bare and not cell.view:
        low, high = finite_range(one.values() for one in shown) or block.scale[:2]
        below, above = block.scale.clips(low, high)
        if below:
            notes.append(f"min {number(low)}")
        if above:
            notes.append(f"max {number(high)}")
    artists = paint(axes, block, cell, view)
    if notes:
        text = _plain(", ".join(notes))
        size = min(7.0, cell.box[2] * 72 / (0.58 * len(text)))
        look = {"size": size, "color": WARNING if below or above else FAINT}
        place = {"xycoords": "axes fraction", "textcoords": "offset points"}
        artists.append(axes.annotate(text, (0, 1), (0, 3), **place, **look))
    return artists


def styled() -> Any:
    return style.context(["default", _STYLE])


def sheet(picture: Picture, blocks: Sequence[LeafBlock], suffix: str) -> bytes:
    """A PNG, PDF or SVG file."""
    for block in blocks:
        cells = picture.furnish(block)
        if block.history:
            picture.history(block, cells[0][1])
            continue
        for frame, shown in zip(block.frames, block.subject.views(block.frames), strict=True):
            for cell, axes in cells:
                if cell.frame == frame:
                    _show(axes, block, cell, shown)
            picture.advance()
    file = io.BytesIO()
    if suffix != ".png":
        undated = {"CreationDate" if suffix == ".pdf" else "Date": None}
        picture.figure.savefig(file, format=suffix[1:], metadata={"Creator": "simlog", **undated})
        return file.getvalue()
    picture.canvas.draw()
    info = PngImagePlugin.PngInfo()
    info.add_text("Software", "simlog")  # By this the command knows a picture that it may replace.
    picture.pixels().save(file, "PNG", pnginfo=info)
    return file.getvalue()


def film(
    picture: Picture, blocks: Sequence[LeafBlock], frames: Sequence[int], fps: int, suffix: str
) -> bytes:
    """A GIF or MP4 file. The labels are drawn once, and each frame over a copy of them."""
    cells = [picture.furnish(block) for block in blocks]
    for block, own in zip(blocks, cells, strict=True):
        if block.history:
            picture.history(block, own[0][1])
    picture.canvas.draw()
    background = picture.canvas.copy_from_bbox(picture.figure.bbox)

    def draw(frame: int, moments: Sequence[_Moment]) -> Image.Image:
        picture.canvas.restore_region(background)
        place = (MARGIN + LEFT, MARGIN + 0.39)
        artists = [picture.text(*place, picture.times.caption(frame), size=9, color=FAINT)]
        for block, own, (written, shown) in zip(blocks, cells, moments, strict=True):
            if block.history:
                artists.append(_cursor(own[0][1], frame, picture.times))
                continue
            is_earlier = block.lags and shown is not None and written != frame
            notes = [f"as of {picture.times.caption(written)}"] if is_earlier else []
            for cell, axes in own:
                artists += _show(axes, block, cell, shown, [] if cell.view else notes)
        for artist in artists:
            picture.figure.draw_artist(artist)
            artist.remove()
        return picture.pixels()

    def images(some: Sequence[int], advance: Callable[[], Any]) -> Iterator[Image.Image]:
        for frame, *moments in zip(some, *(_moments(block, some) for block in blocks), strict=True):
            yield draw(frame, moments)
            advance()

    if suffix == ".mp4":
        return _films.mp4(images(frames, picture.advance), fps)
    maps = sorted({block.scale.colormap for block in blocks if block.is_coloured})
    samples = list(images(spread(frames, 3), int))
    return _films.gif(images(frames, picture.advance), fps, samples, maps)


def _moments(block: LeafBlock, frames: Sequence[int]) -> Iterator[_Moment]:
    """For each frame of a film, the leaf as it was last written."""
    counts = [0 if block.history else bisect.bisect_right(block.frames, one) for one in frames]
    views = block.subject.views([block.frames[n - 1] for n in dict.fromkeys(counts) if n])
    for count, same in itertools.groupby(counts):
        moment = (block.frames[count - 1], next(views)) if count else (STATIC, None)
        yield from (moment for _ in same)


def _cursor(axes: Any, frame: int, times: Times) -> Any:
    now = frame if axes.get_xlabel() == "frame" else times.by_frame.get(frame, math.nan)
    return axes.axvline(now, color=INK, linewidth=0.8)
