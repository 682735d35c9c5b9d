"""A view: one way of looking at one frame. Whoever draws it says which window, and how large."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from simlog._model import Interval, unit_conversion
from simlog._picture._cells import plain_units
from simlog._picture._thinning import notable_points
from simlog.errors import SimlogError

Window: TypeAlias = tuple[Interval, Interval]  # across and up, both rising
Pixels: TypeAlias = tuple[int, int]  # across and up

FARTHEST = 1e150  # An axis that reaches further overflows.


class Ruler(NamedTuple):
    """An axis of a view."""

    name: str
    ends: Interval  # rising
    direction: str | None = None  # "x", "y" or "z"
    units: str | None = None
    is_placed: bool = True  # Otherwise it counts cells.
    downward: bool = False

    @property
    def label(self) -> str:
        return f"{self.name} [{self.units}]" if self.units else self.name

    @property
    def measure(self) -> str:
        """What it is measured in. Two rulers with one measure can be drawn to one scale."""
        return plain_units(self.units or "") if self.is_placed else "index"


class Image(NamedTuple):
    """A value for each pixel, by row and column. It is masked where cells are missing."""

    values: NDArray[Any]
    box: tuple[float, float, float, float]  # where the columns start and end, and then the rows
    covered: NDArray[np.bool]  # Around a mesh or between particles, a pixel shows nothing.
    # Of a mesh, from 0 to 1: how much of a pixel an edge takes, and how far it faces the light.
    edges: Any = 0.0
    facing: Any = 1.0

    @classmethod
    def blank(cls, window: Window, shape: tuple[int, int]) -> "Image":
        """An empty image that fills the window, with the top row first."""
        return cls(np.zeros(shape), (*window[0], *window[1][::-1]), np.zeros(shape, bool))


class Arrows(NamedTuple):
    places: NDArray[Any]  # [n, 2]
    vectors: NDArray[Any]  # [n, 2], towards greater positions. NaN where there is none.
    ground: NDArray[Any]  # the value under each


class FieldView(abc.ABC):
    x: Ruler
    y: Ruler | None = None  # None for a curve
    notes: tuple[str, ...] = ()  # such as "z = 0.25": where it lies along the other axes

    @abc.abstractmethod
    def values(self) -> NDArray[Any]:
        """All the values that its scale has to cover."""

    @property
    def window(self) -> Window:
        return self.x.ends, self.y.ends if self.y else (0.0, 1.0)

    def arrows(self, window: Window, counts: Pixels) -> Arrows | None:
        """About `counts` arrows along each axis. None unless it shows a vector in its plane."""
        return None

    def as_drawn(
        self, vectors: NDArray[Any], window: Window, size: Sequence[float]
    ) -> NDArray[Any]:
        """Vectors turned as the picture is stretched, unless its axes measure different things."""
        assert self.y is not None
        try:
            ratio = unit_conversion(self.y.measure, self.x.measure).scale
        except SimlogError:
            return vectors
        turned = vectors * (np.divide(size, np.ptp(window, 1)) / [1, ratio])
        lengths = np.hypot(*turned.T)
        return turned * (np.hypot(*vectors.T) / np.where(lengths, lengths, 1))[:, None]


class CurveView(FieldView):
    """Values along one axis. `read` gives those of a range of its cells."""

    def __init__(
        self,
        x: Ruler,
        centres: NDArray[Any],
        edges: NDArray[Any],
        read: Callable[[range], NDArray[Any]],
        notes: tuple[str, ...] = (),
    ) -> None:
        self.x, self.centres, self.edges, self.read, self.notes = x, centres, edges, read, notes

    def values(self) -> NDArray[Any]:
        return self.read(range(len(self.centres)))

    def samples(self, window: Interval, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """The positions and values of about so many cells, with all that stand out."""
        seen = visible(self.edges, window)
        cells = range(max(seen.start - 1, 0), min(seen.stop + 1, len(self.centres)))
        values = self.read(cells)
        kept = notable_points(values, count)
        return self.centres[cells.start + kept], values[kept]


def visible(edges: NDArray[Any], window: Interval) -> range:
    """The cells that reach into the window."""
    sign = 1 if edges[0] < edges[-1] else -1
    low, high = sorted(sign * end for end in window)
    first, last = np.searchsorted(sign * edges, low, "right"), np.searchsorted(sign * edges, high)
    return range(max(int(first) - 1, 0), min(int(last), len(edges) - 1))


def span(positions: NDArray[Any]) -> Interval:
    return float(positions.min()), float(positions.max())


def padded(low: float, high: float, share: float = 0.03) -> Interval:
    margin = share * (high - low) if low < high else 0.5 * max(1.0, abs(low))
    return float(low - margin), float(high + margin)


def placeable(points: NDArray[Any]) -> NDArray[np.bool]:
    return (np.abs(points) < FARTHEST).all(axis=1)


def inside(points: NDArray[Any], window: Window) -> NDArray[np.bool]:
    low, high = np.transpose(window)
    return ((points >= low) & (points <= high)).all(axis=1)


def one_in_each_square(places: NDArray[Any], window: Window, counts: Pixels) -> NDArray[np.intp]:
    """Of each square of a lattice, the place that is nearest its middle."""
    some = np.flatnonzero(inside(places, window))
    squares = (places[some] - np.min(window, 1)) / np.ptp(window, 1) * counts
    order = np.argsort(np.square(squares % 1 - 0.5).sum(axis=1))
    return some[order[np.unique(np.floor(squares[order]) @ [1, 1j], return_index=True)[1]]]
