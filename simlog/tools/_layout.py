"""Plans a picture: each leaf's one colour scale and extents, and where its panels go."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from simlog._model import Interval
from simlog._picture import SEQUENTIAL, Scale, finite_range, fixed_scale, scale_for
from simlog.tools._options import refusal
from simlog.tools._subjects import Panel, Subject

Times = Mapping[int, float | None]  # by frame

# All lengths are in inches.
MARGIN, TITLE, HEADING, CAPTION = 0.3, 0.62, 0.3, 0.22
LEFT, BELOW, GAP, BAR = 0.55, 0.5, 0.08, 0.95
_SHEET, _LARGEST_CELL, _FILM_CELL = 11.4, 3.6, 2.7


class View(NamedTuple):
    """One way of looking at a leaf, the same in all frames."""

    across: str
    up: str
    note: str
    extent: tuple[Interval, Interval]

    @property
    def aspect(self) -> float:
        """Height over width. A sliver would show nothing, so it is stretched."""
        width, height = (abs(high - low) for low, high in self.extent)
        return min(max(height / width, 0.2), 2.0) if self.up else 0.62


class Cell(NamedTuple):
    view: int
    frame: int | None  # None: the frame that a film is at, or in a history all of them
    box: tuple[float, float, float, float]  # left, top, width, height, from the block's corner
    first: bool  # in its row
    captioned: bool


@dataclass
class Block:
    """All that is drawn of one leaf."""

    subject: Subject
    frames: list[int]
    history: bool  # whether time is an axis
    views: list[View] = field(default_factory=list)
    scale: Scale = Scale(0.0, 1.0, SEQUENTIAL)
    has_nan: bool = False
    has_strays: bool = False  # particles whose position is not finite
    reach: float = 0.0  # the greatest value, which is the length of the longest arrow
    most: int = 0  # values in a panel
    cells: list[Cell] = field(default_factory=list)
    corner: tuple[float, float] = (0.0, 0.0)
    size: tuple[float, float] = (0.0, 0.0)

    @property
    def is_coloured(self) -> bool:
        form = self.subject.form
        return form != "number" and (form != "curve" or self.history)


def _union(a: Interval, b: Interval) -> Interval:
    low, high = min(*a, *b), max(*a, *b)
    return (low, high) if a[0] <= a[1] else (high, low)


def measure(block: Block, advance: Callable[[], Any]) -> None:
    """Read the block's frames once, to find the scale and the extents that suit all of them."""
    ends: list[float] = []
    for frame in block.frames:
        panels = block.subject.panels(frame)
        views = [_view(panel) for panel in panels]
        known = block.views = block.views or views
        if views and [view[:2] for view in views] != [view[:2] for view in known]:
            raise refusal(
                f"The axes of {block.subject.name!r} change at frame {frame}, so one picture "
                "cannot show it. Choose frames with ",
                "frames=",
                ".",
            )
        for n, (view, panel) in enumerate(zip(views, panels, strict=True)):
            across, up = map(_union, known[n].extent, view.extent)
            # The middle of an axis moves if its length changes.
            note = view.note if view.note == known[n].note else re.sub(r"\d+", "varies", view.note)
            known[n] = view._replace(extent=(across, up), note=note)
            block.has_nan |= bool(np.isnan(panel.values).any())
            block.has_strays |= panel.points is not None and not np.isfinite(panel.points).all()
            block.most = max(block.most, panel.values.size)
        ends += finite_range(panel.values for panel in panels) or ()
        advance()
    block.views = block.views or [View("", "", "", ((0.0, 1.0), (0.0, 1.0)))]
    low, high = min(ends, default=0.0), max(ends, default=1.0)
    block.reach = high
    limits, colormap = block.subject.limits, block.subject.colormap
    block.scale = (
        scale_for(low, high, colormap) if limits is None else fixed_scale(limits, colormap)
    )
    if limits is None and not block.is_coloured and low < high:  # An axis need not be centred.
        block.scale = block.scale._replace(low=low, high=high)


def _view(panel: Panel) -> View:
    return View(panel.across, panel.up, panel.note, panel.extent or ((0.0, 1.0), (0.0, 1.0)))


def arrange_sheet(blocks: Sequence[Block], columns: int) -> tuple[float, float]:
    """A column for each frame, a row for each view, and the leaves one below another."""
    columns = min(columns, max((len(b.frames) for b in blocks if not b.history), default=3))
    width = min(_LARGEST_CELL, max(_SHEET / columns - GAP, 1.2))
    full = max(columns, 2) * (width + GAP) - GAP
    top, shown = MARGIN + TITLE, None
    for block in blocks:
        y = HEADING
        if block.history:
            height = 1.7 if block.subject.form == "number" else 4.2
            block.cells.append(Cell(0, None, (LEFT, y, full, height), True, False))
            y += height + BELOW
        for start in range(0, 0 if block.history else len(block.frames), columns):
            frames = block.frames[start : start + columns]
            for n, view in enumerate(block.views):
                captioned, shown = frames != shown, frames
                y += CAPTION * captioned
                height = min(width * view.aspect, 1.3 * _LARGEST_CELL)
                for column, frame in enumerate(frames):
                    box = (LEFT + column * (width + GAP), y, height / view.aspect, height)
                    block.cells.append(Cell(n, frame, box, not column, captioned))
                y += height + BELOW
        shown = None if block.history else shown
        right = max(cell.box[0] + cell.box[2] for cell in block.cells)
        block.corner, block.size = (MARGIN, top), (right + BAR, y)
        top += y
    return max(5.0, 2 * MARGIN + max(block.size[0] for block in blocks)), top + MARGIN / 2


def arrange_film(blocks: Sequence[Block]) -> tuple[float, float]:
    """Each leaf's views side by side, and the leaves in lines like words."""
    panels = sum(len(block.views) for block in blocks)
    width = 4.2 if panels == 1 else _FILM_CELL
    room = _SHEET + 2 if panels != 4 else 2 * (LEFT + width + BAR)
    left, top, bottom, right = MARGIN, MARGIN + TITLE, 0.0, 0.0
    for block in blocks:
        x = 0.0
        for n, view in enumerate(block.views):
            height = min(width * view.aspect, 1.25 * width)
            box = (x + LEFT, HEADING, height / view.aspect, height)
            block.cells.append(Cell(n, None, box, True, False))
            x += LEFT + box[2] + GAP
        block.size = (x - GAP + BAR, HEADING + max(cell.box[3] for cell in block.cells) + BELOW)
        if left > MARGIN and left + block.size[0] > MARGIN + room + GAP:
            left, top = MARGIN, bottom
        block.corner = (left, top)
        left += block.size[0]
        right, bottom = max(right, left), max(bottom, top + block.size[1])
    return max(5.0, right + MARGIN), bottom + MARGIN / 2


def caption(frame: int, times: Times) -> str:
    if frame not in times:
        return "static"
    return f"frame {frame}" + ("" if times[frame] is None else f",  t = {times[frame]:.5g}")
