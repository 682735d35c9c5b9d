"""A tile: one view of one run's leaf, with no more in it than its pixels can show."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import Interval
from simlog._picture import Scale
from simlog.viewer._question import Answer, Question

# A colour is sent as a byte: one of so many levels, or one of two codes. See paint.js.
LEVELS, NOT_FINITE, NOTHING = 254, 254, 255
_FLATTEST = 8  # A domain that is more oblong than this is stretched to fill its tile.
_LEAST_SHARE = 0.4
_SHORTEST_ARROW = 2  # pixels
_FARTHEST = 1e150  # An axis that reaches further overflows.


class Axis(NamedTuple):
    name: str  # Axes of one name are zoomed together.
    label: str  # Without one, it is not drawn.
    ends: Interval  # of everything, rising
    downward: bool = False


class Line(NamedTuple):
    label: str
    x: NDArray[Any]
    y: NDArray[Any]  # NaN or infinite where the value is
    run: int = 0
    entry: int = 0


@dataclass
class Tile:
    x: Axis
    y: Axis
    window: tuple[Interval, Interval]
    is_even: bool  # whether lengths are alike along both axes
    pixels: tuple[int, int]  # across, and up
    share: float = 1  # of the room that it could fill
    note: str = ""
    # An image: where its first and last columns and rows end, and its values by row and column.
    box: tuple[float, float, float, float] = (0, 1, 0, 1)
    image: NDArray[Any] | None = None
    covered: NDArray[np.bool] | None = None
    shade: NDArray[Any] | None = None  # from 0 for black to 1
    labels: list[str] = field(default_factory=list)  # for each cell, where they are that large
    # Points or segments, each with their coordinates and perhaps their values.
    marks: list[tuple[str, NDArray[Any], NDArray[Any] | None]] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)

    def remark(self, note: str) -> None:
        self.note = ", ".join(filter(None, [self.note, note]))

    def holds(self, points: NDArray[Any]) -> NDArray[np.bool]:
        (left, right), (bottom, top) = self.window
        x, y = points[:, 0], points[:, 1]
        return (x >= left) & (x <= right) & (y >= bottom) & (y <= top)

    def values(self) -> list[NDArray[Any]]:
        """All that its scale has to show."""
        found = [values for *_, values in self.marks if values is not None]
        if self.image is not None:
            found.append(self.image if self.covered is None else self.image[self.covered])
        return found + [line.y for line in self.lines]

    def painted(self, scale: Scale) -> Answer:
        answer: Answer = {
            "x": self.x._asdict(),
            "y": self.y._asdict(),
            "even": self.is_even,
            "share": self.share,
            "note": self.note,
            "lines": [line._asdict() for line in self.lines],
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
            image = levels(self.image, scale)
            if self.covered is not None:
                image[~self.covered] = NOTHING
            answer["image"] = {
                "box": self.box,
                "width": image.shape[1],
                "levels": image,
                "shade": None if self.shade is None else (self.shade * 255).astype(np.uint8),
                "labels": self.labels,
            }
        return answer


def tile_for(x: Axis, y: Axis, question: Question, *, is_even: bool) -> Tile:
    """An empty one. `is_even` says that both axes measure the same."""
    across, up = (_window(axis, question) for axis in (x, y))
    width, height = question.size
    if is_even := is_even and 1 / _FLATTEST <= _length(x.ends) / _length(y.ends) <= _FLATTEST:
        aspect = min(max(_length(across) / _length(up), 1 / _FLATTEST), _FLATTEST)
        width, height = int(min(width, height * aspect)), int(min(height, width / aspect))
    return Tile(x, y, (across, up), bool(is_even), (max(width, 1), max(height, 1)))


def chart_for(x: Axis, question: Question) -> Tile:
    """An empty one for curves, whose values run upward."""
    return tile_for(x, Axis("", "", (0, 1)), question, is_even=False)


def to_one_scale(tiles: list[Tile]) -> list[Tile]:
    """Shrink empty views of one space until a length is as long in each."""
    if all(tile.is_even for tile in tiles):
        zooms = [tile.pixels[0] / _length(tile.window[0]) for tile in tiles]
        for tile, zoom in zip(tiles, zooms, strict=True):
            share = tile.share = max(min(zooms) / zoom, _LEAST_SHARE)
            tile.pixels = max(int(tile.pixels[0] * share), 1), max(int(tile.pixels[1] * share), 1)
    return tiles


def _window(axis: Axis, question: Question) -> Interval:
    low, high = question.zoom.get(axis.name, axis.ends)
    return (low, high) if max(-low, high) < _FARTHEST else axis.ends


def _length(ends: Interval) -> float:
    return ends[1] - ends[0]


def padded(low: float, high: float, share: float = 0.03) -> Interval:
    margin = share * (high - low) if low < high else 0.5 * max(1.0, abs(low))
    return float(low - margin), float(high + margin)


def placeable(points: NDArray[Any]) -> NDArray[np.bool]:
    return (np.abs(points) < _FARTHEST).all(axis=1)


def titled(name: str, units: str) -> str:
    return f"{name} [{units}]" if units else name


def levels(values: NDArray[Any], scale: Scale) -> NDArray[np.uint8]:
    found = scale.fractions(values)
    found *= LEVELS - 1
    found += 0.5
    found[~np.isfinite(values)] = NOT_FINITE
    return found.astype(np.uint8)


def arrows(tile: Tile, places: NDArray[Any], vectors: NDArray[Any], room: float) -> None:
    """Add arrows, of which the longest that is no outlier takes up `room` pixels."""
    lengths = np.hypot(*vectors.T)
    sound = np.isfinite(lengths) & (lengths > 0) & tile.holds(places)
    if sound.any():
        longest = min(lengths[sound].max(), 2 * np.quantile(lengths[sound], 0.98))
        sound &= lengths * room >= _SHORTEST_ARROW * longest
        vectors = vectors[sound] / np.maximum(lengths[sound], longest)[:, None]
        units = [
            _length(ends) / count for ends, count in zip(tile.window, tile.pixels, strict=True)
        ]
        half = vectors * units * room / 2
        tile.marks.append(("arrow", np.hstack([places[sound] - half, places[sound] + half]), None))
        tile.remark(f"longest arrow {longest:.3g}")


def arrow_room(tile: Tile) -> float:
    """In pixels, between two arrows."""
    return max(math.sqrt(tile.pixels[0] * tile.pixels[1]) / 22, 16)
