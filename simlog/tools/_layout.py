"""Plans a picture: each leaf's one colour scale and extents, and where its panels go."""

import math
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from simlog._model import STATIC, Interval, Source, TimeUnits, counted
from simlog._picture import (
    DIVERGING,
    LABELS,
    SEQUENTIAL,
    FieldView,
    MeshView,
    ParticleView,
    Scale,
    ValueRange,
    Window,
    healthy_range,
    holds_labels,
    time_text,
)
from simlog.tools._options import refusal
from simlog.tools._subjects import Subject

# All lengths are in inches.
MARGIN, TITLE, HEADING, CAPTION = 0.3, 0.62, 0.3, 0.22
REMARK, _LETTER = 0.16, 0.066  # a further line of a heading, and the width of one of its letters
LEFT, BELOW, GAP, BAR = 0.55, 0.5, 0.08, 0.95
_SHEET, _LARGEST_CELL, _FILM_CELL = 11.4, 3.6, 2.7

NOTE = 0.14
MOST_POINTS = 200_000
_ERRORS = "Reds"


class Times(NamedTuple):
    by_frame: Mapping[int, float]  # NaN where a frame has none
    units: TimeUnits | None
    step: float  # the least between two that are shown

    @property
    def label(self) -> str:
        return f"time [{self.units.text}]" if self.units else "time"

    def caption(self, frame: int) -> str:
        if frame not in self.by_frame:
            return "static"
        if math.isnan(time := self.by_frame[frame]):
            return f"frame {frame}"
        name = "" if self.units and self.units.has_dates else "t = "
        return f"frame {frame},  {name}{time_text(time, self.units, self.step)}"


class Framing(NamedTuple):
    """The axes around one view of a leaf, which are the same in all frames."""

    across: str
    up: str
    notes: tuple[str, ...]
    extent: Window
    downward: bool = False
    eye: Any = None  # of a mesh that is seen aslant, and has no axes

    @property
    def aspect(self) -> float:
        """Height over width. A sliver would show nothing, so it is stretched."""
        width, height = (abs(high - low) for low, high in self.extent)
        return min(max(height / width, 0.2), 2.0) if self.up or self.eye is not None else 0.62


class Cell(NamedTuple):
    view: int
    frame: int | None  # None: the frame that a film is at, or in a history all of them
    box: tuple[float, float, float, float]  # left, top, width, height, from the block's corner
    first: bool  # in its row
    captioned: bool
    labelled: bool = True  # whether its lower axis is, if it is the first


@dataclass
class LeafBlock:
    """All that is drawn of one leaf."""

    subject: Subject
    frames: list[int]
    history: bool  # whether time is an axis
    views: list[Framing] = field(default_factory=list)
    scale: Scale = Scale(0.0, 1.0, SEQUENTIAL)
    ranges: ValueRange = field(default_factory=ValueRange)
    has_strays: bool = False  # particles or nodes whose position is not finite
    beyond: list[Interval] = field(default_factory=list)  # for each view's axes, all their range
    lags: bool = False  # whether some frames of a film show an earlier frame of it
    skipped: int = 0  # frames of a history, between those that it shows
    reach: float = 0.0  # the value that has the longest arrow
    most: int = 0  # values in a panel
    cells: list[Cell] = field(default_factory=list)
    corner: tuple[float, float] = (0.0, 0.0)
    size: tuple[float, float] = (0.0, 0.0)
    lines: list[str] = field(default_factory=list)  # beside its name, and then below

    def note_room(self, view: int) -> float:
        """Above each cell, for what differs from frame to frame: a slice's place, or an extreme."""
        clips = not view and any(self.scale.clips(self.ranges.low, self.ranges.high))
        varies = any(note.endswith("varies") for note in self.views[view].notes)
        is_noted = varies or (clips and not self.subject.is_bare)
        return NOTE if (is_noted or self.lags) and not self.history else 0.0

    @property
    def common_notes(self) -> list[str]:
        return [one for one in self.views[0].notes if all(one in v.notes for v in self.views)]

    @property
    def is_coloured(self) -> bool:
        kind = self.subject.kind
        return not self.subject.is_bare and kind != "number" and (kind != "line" or self.history)


def times_of(source: Source, blocks: Sequence[LeafBlock]) -> Times:
    frames = sorted({frame for block in blocks for frame in block.frames} - {STATIC})
    by_frame = dict(zip(source.frames().tolist(), source.times().tolist(), strict=True))
    steps = np.diff(np.unique([by_frame[frame] for frame in frames]))
    return Times(by_frame, source.time_units(), float(np.nanmin(steps, initial=math.inf)))


def _union(intervals: Sequence[Interval]) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def _steady_union(intervals: Sequence[Interval]) -> Interval:
    """Without those that are far larger than is usual, as when a mesh has blown up."""
    return healthy_range(intervals, far=20)


def measure(block: LeafBlock, advance: Callable[[], Any]) -> None:
    """Read the block's frames once, to find the scale and the extents that suit all of them."""
    subject, seen, reached = block.subject, [], []
    block.ranges = ValueRange(log=subject.log, labels=_shows_labels(block))
    for frame, shown in zip(block.frames, subject.views(block.frames), strict=True):
        values = [view.values() for view in shown]
        if views := list(map(_framing, shown)):
            seen.append(views)
            if [view[:2] for view in views] != [view[:2] for view in seen[0]]:
                raise refusal(
                    f"The axes of {subject.name!r} change at frame {frame}, so one picture cannot "
                    "show it. Choose frames with ",
                    "frames=",
                    ".",
                )
            block.most = max(block.most, *(one.size for one in values))
            if scattered := [view for view in shown if isinstance(view, MeshView | ParticleView)]:
                block.has_strays |= not np.isfinite(scattered[0].points).all()
                reached.append(list(map(_reach, scattered)))
        # The views of a mesh or of particles all have the same values.
        block.ranges.add(values[:1] if reached else values)
        advance()
    union = _steady_union if reached else _union
    for views in zip(*seen, strict=True):
        across, up = (union([view.extent[n] for view in views]) for n in (0, 1))
        notes = tuple(map(_over_all_frames, zip(*(view.notes for view in views), strict=False)))
        block.views.append(views[0]._replace(extent=(across, up), notes=notes))
    block.beyond = [_union(ends) for view in zip(*reached) for ends in zip(*view)]  # noqa: B905
    block.views = block.views or [Framing("", "", (), ((0.0, 1.0), (0.0, 1.0)))]
    _set_scale(block, block.ranges)


def _shows_labels(block: LeafBlock) -> bool:
    """Whether its colours stand for names, such as those of phases."""
    subject = block.subject
    name = subject.color_by if subject.kind == "particles" else subject.name
    if name is None or not block.is_coloured or subject.role == "error":
        return False
    origin = subject.truth or subject.origin
    return origin.survey.has_leaf(name) and holds_labels(origin.survey, name)


def _over_all_frames(notes: Sequence[str]) -> str:
    """A slice follows the feature, and the middle of an axis moves if its length changes."""
    return notes[0] if len(set(notes)) == 1 else re.sub(r"(= )?\S+$", "varies", notes[0])


def _reach(view: MeshView | ParticleView) -> list[Interval]:
    points = view.points[~np.isnan(view.points[:, 0])]
    ends = zip(points.T, view.window, strict=True)
    return [(one.min(initial=max(own)), one.max(initial=min(own))) for one, own in ends]


def _set_scale(block: LeafBlock, ranges: ValueRange) -> None:
    subject, (low, high) = block.subject, ranges.healthy()
    block.reach, block.scale = high, ranges.scale(subject.colormap, subject.limits)
    if subject.limits is None and not block.is_coloured and not subject.log and low < high:
        block.scale = block.scale._replace(low=low, high=high)  # An axis need not be centred.


def share(prediction: LeafBlock, truth: LeafBlock, error: LeafBlock) -> None:
    """Put the three on one scale. The error's lies around zero, and is as wide as the others'."""
    for block in (prediction, truth):
        _set_scale(block, truth.ranges.beside(prediction.ranges))
    if len({len(block.views) for block in (prediction, truth, error)}) == 1:
        for n, (ours, true) in enumerate(zip(prediction.views, truth.views, strict=True)):
            across, up = map(_steady_union, zip(true.extent, ours.extent, strict=True))
            for block in (prediction, truth, error):
                block.views[n] = block.views[n]._replace(extent=(across, up))
    subject, scale = error.subject, truth.scale
    if subject.limits or subject.log or not error.is_coloured or subject.kind == "particles":
        return
    half = scale.high / 2 - scale.low / 2
    is_size = "magnitude" in error.views[0].notes
    error.reach = truth.reach
    error.scale = Scale(0.0, 2 * half, _ERRORS) if is_size else Scale(-half, half, DIVERGING)
    error.scale = error.scale._replace(colormap=subject.colormap or error.scale.colormap)


def _framing(view: FieldView) -> Framing:
    up, downward = (view.y.label, view.y.downward) if view.y else ("", False)
    eye = view.eye if isinstance(view, MeshView) and view.is_aslant else None
    return Framing(view.x.label, up, view.notes, view.window, downward, eye)


def number(value: float) -> str:
    return re.sub("^-", "−", f"{value + 0.0:.3g}")


def _head(block: LeafBlock, width: float) -> float:
    """Word all that the picture alone would hide. Returns the height of the heading."""
    subject, ranges = block.subject, block.ranges
    notes, remarks = block.common_notes, []
    if subject.role == "error" and ranges.low <= ranges.high and subject.kind != "particles":
        notes += ["prediction − truth", f"at most {number(max(-ranges.low, ranges.high))}"]
    if block.scale.linear is not None and not subject.is_bare:
        notes.append("log scale")
    if block.scale.colormap == LABELS and not block.scale.classes:
        notes.append(f"labels from {ranges.low:.12g} to {ranges.high:.12g}, colours in turn")
    if ranges.has_missing and block.is_coloured:
        notes.append("grey: missing")
    faults = {"NaN": ranges.has_nan, "infinity": ranges.has_infinity}
    if any(faults.values()):
        notes.append(f"magenta: {' or '.join(word for word in faults if faults[word])}")
    if block.has_strays:
        notes.append("some are at NaN or infinity")
    if subject.kind == "particles" and block.most > MOST_POINTS:
        notes.append(f"a sample of up to {block.most:,}")
    if any(block.scale.clips(ranges.low, ranges.high)) and not subject.is_bare:
        remarks.append(f"scale clipped: values span {number(ranges.low)} to {number(ranges.high)}")
    ends = [ends for view in block.views for ends in view.extent]
    if any(own[0] < low or own[1] > high for own, (low, high) in zip(block.beyond, ends)):  # noqa: B905
        reach = number(np.abs(block.beyond).max())
        remarks.append(f"view clipped: some lie outside (×), as far as {reach}")
    if subject.hides:
        remarks.append("there is NaN or infinity outside this slice")
    if block.skipped:
        notes.append(
            f"{counted(len(block.frames), 'frame')} of {len(block.frames) + block.skipped:,}"
        )
    letters = int(width / _LETTER)
    beside = ", ".join(notes)
    fits = len(beside) + 1.5 * len(subject.title) + 2 <= letters
    texts = remarks if fits else [beside, *remarks]
    below = [line for text in texts for line in textwrap.wrap(text, letters)]
    block.lines = [beside if fits else "", *below]
    return HEADING + REMARK * len(below)


def arrange_sheet(blocks: Sequence[LeafBlock], columns: int) -> tuple[float, float]:
    """A column for each frame, a row for each view, and the leaves one below another."""
    columns = min(columns, max((len(b.frames) for b in blocks if not b.history), default=3))
    width = min(_LARGEST_CELL, max(_SHEET / columns - GAP, 1.2))
    full = max(columns, 2) * (width + GAP) - GAP
    top, shown = MARGIN + TITLE, None
    for block in blocks:
        room = full if block.history else min(len(block.frames), columns) * (width + GAP)
        y = _head(block, max(room, 3.0) + BAR / 2)
        if block.history:
            height = 1.7 if block.subject.kind == "number" else 2.4 if block.subject.role else 4.2
            block.cells.append(Cell(0, None, (LEFT, y, full, height), True, False))
            y += height + BELOW
        for start in range(0, 0 if block.history else len(block.frames), columns):
            frames = block.frames[start : start + columns]
            for n, view in enumerate(block.views):
                captioned, shown = frames != shown, frames
                y += CAPTION * captioned + block.note_room(n)
                # The axis below the error does for the two rows above it.
                is_alone = len(block.views) == 1 and len(block.frames) <= columns
                labelled = not is_alone or block.subject.role in ("", "error")
                height = min(width * view.aspect, 1.3 * _LARGEST_CELL)
                for column, frame in enumerate(frames):
                    box = (LEFT + column * (width + GAP), y, height / view.aspect, height)
                    block.cells.append(Cell(n, frame, box, not column, captioned, labelled))
                y += height + (BELOW if view.eye is None and labelled else (1 + 2 * labelled) * GAP)
        shown = None if block.history else shown
        right = max(cell.box[0] + cell.box[2] for cell in block.cells)
        block.corner, block.size = (MARGIN, top), (right + BAR, y)
        top += y
    return max(5.0, 2 * MARGIN + max(block.size[0] for block in blocks)), top + MARGIN / 2


def arrange_film(blocks: Sequence[LeafBlock]) -> tuple[float, float]:
    """Each leaf's views side by side, and the leaves in lines like words."""
    count = sum(len(block.views) for block in blocks)
    width = 4.2 if count == 1 else _FILM_CELL
    room = _SHEET + 2 if count != 4 else 2 * (LEFT + width + BAR)
    # Pictures that stand side by side start at one height.
    widths = [sum(min(width, 1.25 * width / v.aspect) + LEFT for v in b.views) for b in blocks]
    head = max(map(_head, blocks, widths))
    head += max(block.note_room(n) for block in blocks for n in range(len(block.views)))
    left, top, bottom, right = MARGIN, MARGIN + TITLE, 0.0, 0.0
    for block in blocks:
        x = 0.0
        for n, view in enumerate(block.views):
            height = min(width * view.aspect, 1.25 * width)
            box = (x + LEFT, head, height / view.aspect, height)
            block.cells.append(Cell(n, None, box, True, False))
            x += LEFT + box[2] + GAP
        block.size = (x - GAP + BAR, head + max(cell.box[3] for cell in block.cells) + BELOW)
        is_full = left + block.size[0] > MARGIN + room + GAP
        if left > MARGIN and (is_full or block.subject.role == "prediction"):
            left, top = MARGIN, bottom
        block.corner = (left, top)
        left += block.size[0]
        right, bottom = max(right, left), max(bottom, top + block.size[1])
    return max(5.0, right + MARGIN), bottom + MARGIN / 2
