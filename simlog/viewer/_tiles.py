"""A tile: one view of one run's leaf, with no more in it than its pixels can show.

The server shrinks and scales, so that an image travels as a byte for each pixel.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import Interval, TimeUnits
from simlog._picture import (
    FARTHEST,
    CurveView,
    FieldView,
    Image,
    Ruler,
    Scale,
    as_gaps,
    date_ticks,
    faults,
    finite_range,
    inside,
    notable_points,
    number_text,
)
from simlog.viewer._question import Answer, Question

# A colour is sent as a byte: one of so many levels, or one of two codes. See paint.js.
LEVELS, NOT_FINITE, NOTHING = 254, 254, 255
_FLATTEST = 8  # A domain that is more oblong than this is stretched to fill its tile.
_LEAST_SHARE = 0.4
_SHORTEST_ARROW = 2  # pixels
_LABELLED = 56  # pixels across a cell, from which its value is written in it
_MOST_LABELS = 600
_TICK_ROOM = 70  # pixels between two dates along an axis that runs across


class TileAxis(NamedTuple):
    name: str  # Axes of one name are zoomed together.
    label: str  # Without one, it is not drawn.
    ends: Interval  # of everything, rising
    downward: bool = False
    direction: str | None = None  # in space
    log: bool = False
    dates: TimeUnits | None = None  # what it counts, if that is dates

    def logarithmic(self, positions: NDArray[Any]) -> "TileAxis":
        """The axis as a logarithmic one from the least position above zero, if there is any."""
        low = float(positions[positions > 0].min(initial=np.inf))
        return self._replace(ends=(low, self.ends[1]), log=True) if low < self.ends[1] else self

    def described(self, window: Interval, ticks: int) -> Answer:
        """The page finds the ticks of numbers itself. It knows only one calendar."""
        found = self._asdict() | {"dates": None}
        if self.dates and not self.log:
            dates, offset = date_ticks(self.dates, window, max(ticks, 4))
            if dates:
                each = [{"value": value, "label": label} for value, label in dates]
                found |= {"label": "time", "dates": {"ticks": each, "offset": offset}}
        return found


def time_axis(ends: Interval, by_time: bool, units: TimeUnits | None) -> TileAxis:
    if not (by_time and units):
        return TileAxis("when", "time" if by_time else "frame", ends)
    return TileAxis("when", f"time [{units.text}]", ends, dates=units if units.has_dates else None)


@dataclass
class Slider:
    """It moves a slice, or turns a mesh."""

    name: str
    count: int
    index: int
    place: float
    text: str


class Line(NamedTuple):
    label: str
    x: NDArray[Any]
    y: NDArray[Any]  # NaN or infinite where the value is, and masked where it is missing
    run: int = 0
    entry: int = 0


@dataclass
class Tile:
    x: TileAxis
    y: TileAxis
    window: tuple[Interval, Interval]
    is_even: bool  # whether lengths are alike along both axes
    pixels: tuple[int, int]  # across, and up
    share: float = 1  # of the room that it could fill
    note: str = ""
    image: Image | None = None
    shade: NDArray[Any] | None = None  # from 0 for black to 1
    labels: list[str] = field(default_factory=list)  # for each cell, where they are that large
    # Points or segments, each with their coordinates and perhaps their values.
    marks: list[tuple[str, NDArray[Any], NDArray[Any] | None]] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)

    def remark(self, note: str) -> None:
        self.note = ", ".join(filter(None, [self.note, note]))

    def show(self, image: Image | None, *, labelled: bool = False) -> None:
        """With `labelled`, large cells have their values written in them."""
        self.image = image
        if image is not None and labelled and image.values.size <= _MOST_LABELS:
            rows, columns = image.values.shape
            if columns * _LABELLED <= self.pixels[0] and rows * 20 <= self.pixels[1]:
                self.labels = _labels(image.values)

    def add_line(self, line: Line) -> None:
        """Of its points, those that tell the most in each pixel."""
        pieces = [np.arange(len(line.x))]
        if self.x.log:  # Each octave is as wide as the others.
            shown = np.flatnonzero(line.x > 0)
            pieces = np.split(shown, 1 + np.flatnonzero(np.diff(np.frexp(line.x[shown])[1])))
        most = max(2 * self.pixels[0] // len(pieces), 8)
        kept = np.concatenate([piece[notable_points(line.y[piece], most)] for piece in pieces])
        self.lines.append(line._replace(x=line.x[kept], y=line.y[kept]))

    def add_marks(self, shape: str, places: NDArray[Any], values: NDArray[Any] | None) -> None:
        """Those whose value is missing are left out."""
        if values is not None:
            there = ~np.ma.getmaskarray(values)
            places, values = places[there], np.ma.getdata(values)[there]
        self.marks.append((shape, places, values))

    def add_arrows(self, view: FieldView, units: str | None) -> None:
        """The longest that is no outlier takes up the room between two."""
        room = max(math.sqrt(self.pixels[0] * self.pixels[1]) / 22, 16)
        across, up = (max(round(side / room), 1) for side in self.pixels)
        if (found := view.arrows(self.window, (across, up))) is None:
            return
        places, vectors, _ = found
        lengths = np.hypot(*vectors.T)
        sound = np.isfinite(lengths) & (lengths > 0) & inside(places, self.window)
        if not sound.any():
            return
        longest = min(lengths[sound].max(), 2 * np.quantile(lengths[sound], 0.98))
        room = 0.9 * min(math.sqrt(math.prod(self.pixels) / len(places)), 2 * room)
        sound &= lengths * room >= _SHORTEST_ARROW * longest
        vectors = vectors[sound] / np.maximum(lengths[sound], longest)[:, None]
        vectors = view.as_drawn(vectors, self.window, self.pixels)
        half = vectors * np.ptp(self.window, 1) / self.pixels * room / 2
        self.add_marks("arrow", np.hstack([places[sound] - half, places[sound] + half]), None)
        ends = dict.fromkeys(f"{one:.3g}" for one in (longest, lengths[sound].max()))
        self.remark(f"longest arrow {' to '.join(ends)} {units or ''}".strip())

    def values(self) -> list[NDArray[Any]]:
        """All that its scale has to show."""
        found = [values for *_, values in self.marks if values is not None]
        if self.image is not None:
            found.append(self.image.values[self.image.covered])
        return found + [line.y for line in self.lines]

    def painted(self, scale: Scale) -> Answer:
        answer: Answer = {
            "x": self.x.described(self.window[0], self.pixels[0] // _TICK_ROOM),
            "y": self.y.described(self.window[1], 2 * self.pixels[1] // _TICK_ROOM),
            "even": self.is_even,
            "share": self.share,
            "note": self.note,
            "lines": [
                line._asdict() | {"y": as_gaps(line.y), "missing": _marked(np.ma.getmask(line.y))}
                for line in self.lines
            ],
            "marks": [
                {
                    "shape": shape,
                    "places": places.astype(np.float64),
                    "levels": None if values is None else levels(values, scale),
                }
                for shape, places, values in self.marks
            ],
        }
        if self.image is not None:
            values, box, covered, *_ = self.image
            image = levels(values, scale)
            image[~covered] = NOTHING
            answer["image"] = {
                "box": box,
                "width": image.shape[1],
                "levels": image,
                "missing": _marked(np.ma.getmask(values) & covered),
                "shade": None if self.shade is None else (self.shade * 255).astype(np.uint8),
                "labels": self.labels,
            }
        return answer


def tile_for(x: TileAxis, y: TileAxis, question: Question, *, is_even: bool) -> Tile:
    """An empty tile. `is_even` says that both axes measure the same."""
    across, up = (window_of(axis, question) for axis in (x, y))
    width, height = question.size
    if is_even := is_even and 1 / _FLATTEST <= _length(x.ends) / _length(y.ends) <= _FLATTEST:
        aspect = min(max(_length(across) / _length(up), 1 / _FLATTEST), _FLATTEST)
        width, height = int(min(width, height * aspect)), int(min(height, width / aspect))
    return Tile(x, y, (across, up), bool(is_even), (max(width, 1), max(height, 1)))


def axis_of(ruler: Ruler, unnamed: str = "") -> TileAxis:
    label = ruler.label if ruler.is_placed else f"{ruler.name} index"
    return TileAxis(ruler.name or unnamed, label, ruler.ends, ruler.downward, ruler.direction)


def empty_tiles(views: Sequence[FieldView], question: Question) -> list[Tile]:
    """One for each view. Those with axes are shrunk until a length is as long in each."""
    tiles = [_empty_tile(view, question) for view in views]
    ruled = [tile for tile in tiles if tile.x.label]
    if all(tile.is_even for tile in ruled):
        zooms = [tile.pixels[0] / _length(tile.window[0]) for tile in ruled]
        for tile, zoom in zip(ruled, zooms, strict=True):
            share = tile.share = max(min(zooms) / zoom, _LEAST_SHARE)
            tile.pixels = max(int(tile.pixels[0] * share), 1), max(int(tile.pixels[1] * share), 1)
    return tiles


def _empty_tile(view: FieldView, question: Question) -> Tile:
    x, y = view.x, view.y
    if isinstance(view, CurveView):
        axis = axis_of(x)
        return chart_for(axis.logarithmic(view.centres) if question.logx else axis, question)
    assert y is not None
    is_even = x.measure == y.measure
    tile = tile_for(axis_of(x, "across"), axis_of(y, "up"), question, is_even=is_even)
    tile.remark(", ".join(view.notes))
    return tile


def chart_for(x: TileAxis, question: Question) -> Tile:
    """An empty tile for curves, whose values run upward."""
    return tile_for(x, TileAxis("", "", (0, 1)), question, is_even=False)


def window_of(axis: TileAxis, question: Question) -> Interval:
    low, high = question.zoom.get(axis.name, axis.ends)
    return (low, high) if max(-low, high) < FARTHEST else axis.ends


def _labels(values: NDArray[Any]) -> list[str]:
    """With enough digits to show how they differ, and all those of a whole number."""
    low, high = finite_range([values]) or (0, 0)
    step = (high / 10 - low / 10) or abs(high) * 1e-5
    return [
        ""
        if one is None
        else number_text(one, min(step, 10) if one % 1 == 0 and abs(one) < 1e9 else step)
        for one in values.ravel().tolist()
    ]


def _length(ends: Interval) -> float:
    return ends[1] - ends[0]


def _marked(mask: Any) -> NDArray[np.uint8] | None:
    return mask.astype(np.uint8) if mask.any() else None


def levels(values: NDArray[Any], scale: Scale) -> NDArray[np.uint8]:
    found = scale.fractions(values)
    found *= LEVELS - 1
    found += 0.5
    found[faults(values)] = NOT_FINITE
    if np.ma.is_masked(values):
        found[np.ma.getmaskarray(values)] = NOTHING
    return found.astype(np.uint8)
