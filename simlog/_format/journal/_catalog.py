"""What the log says once it has been read: which writes make up each frame, and where they lie."""

import bisect
import itertools
import math
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from simlog import records
from simlog._format.journal._listing import Listing, listing_of
from simlog._format.journal._manifest import VERSION
from simlog._format.journal._names import segment_name
from simlog._format.journal._replaced import ReplacedWrites
from simlog._format.journal._rows import (
    MAX_FRAME,
    ROW_BYTES,
    Place,
    Row,
    Rows,
    is_from,
    row_bytes,
)
from simlog._format.journal._tables import Table
from simlog._frames import Timeline
from simlog._model import (
    STATIC,
    Frames,
    Layout,
    Overlay,
    View,
    overlay_of,
    parse_layout,
    structure_id,
    view_of,
)
from simlog._storage import handlers_wait
from simlog.errors import CorruptSceneError, Malformed, damaged
from simlog.proto import scene_pb2

_MAX_NAMED_LOSSES = 100_000
_FEW_WRITES = 8  # For a frame with more, what follows from them is kept and not found again.


class Outdated(Exception):
    """The files do not go on from the catalog, so the log must be read from its beginning."""


class Writes(NamedTuple):
    """Those of one frame."""

    overlay: Overlay
    rows: dict[int, Row]  # by their numbers in the overlay


class Gap(NamedTuple):
    """Lost changes of which nothing says what they were."""

    segment: int
    offset: int
    revises: bool  # whether one may have replaced or rewound a frame written before it


class Catalog:
    """Not safe for threads: its store holds a lock around each use."""

    def __init__(self, path: str, version: int = VERSION) -> None:
        self.path, self.version = path, version
        self.rows = Rows()
        self.structures: dict[int, bytes] = {}
        self.usual_shapes: dict[int, bytes] = {}  # by structure; empty without tiles
        self.markers: dict[int, int] = {}  # by segment
        self.position = scene_pb2.Position()  # how far the log has been read
        self.durable = scene_pb2.Position()  # the furthest that the mark or the index vouches for
        self.table: Table | None = None  # in which `position` lies, for a scan to go on with
        self.gaps: list[Gap] = []
        self.lacking = range(0)  # frames at the end that were dropped, as their files are absent
        self.replaced = ReplacedWrites((0, 0))
        self.column_indices: dict[Hashable, Any] = {}  # what readers remember of wide entries
        self.timeline: Timeline | None = None  # It may lack the last frames, and has no stale one.
        self._static: tuple[list[Row], tuple[Layout, ...]] | None = None
        self._writes: dict[int, Writes] = {}  # by frame
        self._resolved: dict[int, tuple[View, list[Row]]] = {}  # likewise
        self._last_view: tuple[int | None, Any] = None, None  # with its frame's one structure
        self._listing: Listing | None = None
        # While these live, the view of a frame with one more write can build on them.
        self._recent_views: deque[View] = deque(maxlen=4)

    @classmethod
    def from_index(cls, path: str, data: bytes) -> "Catalog | None":
        """None if the index is damaged, in which case the log itself must be read."""
        catalog = cls(path)
        try:
            index = scene_pb2.Index.FromString(records.unframe(memoryview(data)))
            catalog.version = index.version or 1
            if catalog.version == 1:
                catalog.rows = Rows.of_version_1(index.pages)
            else:
                catalog.rows = Rows(index.first_frames, index.pages)
        except (Malformed, DecodeError, CorruptSceneError):
            return None
        catalog.vouch(index.position)
        catalog.position.CopyFrom(index.position)
        catalog.position.open = False
        catalog.markers.update(index.markers)
        since = place_of(index.replaced_since) if index.HasField("replaced_since") else None
        catalog.replaced = ReplacedWrites(since, index.replaced)
        for structure, shapes in itertools.zip_longest(
            index.structures, index.usual_shapes, fillvalue=b""
        ):
            catalog.declare(structure, shapes)
        return catalog

    def to_index(self) -> bytes:
        index = scene_pb2.Index(
            position=self.position,
            structures=self.structures.values(),
            first_frames=self.rows.first_frames,
            pages=self.rows.packed_pages(),
            version=VERSION,
            usual_shapes=self.usual_shapes.values(),
            markers=self.markers,
        )
        index.position.open = self.durable.open
        if (since := self.replaced.since) is not None:
            index.replaced_since.segment, index.replaced_since.offset = since
            index.replaced = bytes(self.replaced.data)
        return records.frame(index.SerializeToString())

    @property
    def is_closed(self) -> bool:
        """Whether the last writer closed the scene."""
        return place_of(self.durable) == place_of(self.position) and not self.durable.open

    def vouch(self, position: scene_pb2.Position | None) -> None:
        if position is not None and place_of(position) >= place_of(self.durable):
            self.durable.CopyFrom(position)

    def anew(self) -> "Catalog":
        """One that has read nothing yet."""
        catalog = Catalog(self.path, self.version)
        catalog.vouch(self.durable)
        return catalog

    # Changes, in the order of the log.

    def declare(self, structure: bytes, usual_shapes: bytes = b"") -> int:
        """Returns the structure's id."""
        key = structure_id(structure + usual_shapes)
        self.structures[key], self.usual_shapes[key] = structure, usual_shapes
        return key

    def extend(self, rows: bytes, step: int) -> None:
        """Add writes that go on with the trail's run, each `step` above the highest frame."""
        self.rows.extend(rows)
        self._listing = None
        trail, count = self.position.trail, len(rows) // ROW_BYTES
        trail.changes += count
        trail.count, trail.step, trail.frame = trail.count + count, step, trail.frame + count * step

    def add(self, row: Row) -> None:
        trail = self.position.trail
        trail.changes += 1
        self._listing = None
        previous, count = trail.frame, trail.count
        step = row.frame - previous
        if row.frame > self.rows.last_frame():
            self.rows.extend(row_bytes([row]))
        else:
            self._overlay(row)
            trail.revised = trail.changes
        alike = count and trail.structure == row.structure and previous != STATIC
        if alike and step > 0 and (count == 1 or step == trail.step):
            trail.count, trail.step = count + 1, step
        else:
            trail.count, trail.step, trail.structure = 1, 0, row.structure
        trail.frame = row.frame

    def _overlay(self, row: Row) -> None:
        if row.length and math.isnan(row.time) and (newest := self.rows.newest(row.frame)):
            row = row._replace(time=newest.time)
        replaced = []
        if (layout := self.layout(row.structure)) is not None:
            overlay, rows = self.writes(row.frame)
            if row.frame in self._writes:
                rows[overlay.count] = row
                replaced = [rows.pop(number) for number in overlay.add(layout)]
            else:
                shown = overlay_of((*overlay.first_layouts, layout)).layouts
                replaced = [old for number, old in rows.items() if number not in shown]
        self.rows.add(row, replaced)
        self.replaced.add(replaced, row.place)
        self._changed(row.frame)

    def _changed(self, frame: int) -> None:
        self._resolved.pop(frame, None)
        if frame == STATIC:
            self._static, self._last_view, self._resolved = None, (None, None), {}
        if self.timeline is not None:
            self.timeline.drop_from(max(frame, 0))

    def _drop_after(self, frame: int) -> None:
        self.rows.drop_after(frame)
        self.replaced.drop_after(frame)
        if self.timeline is not None:
            self.timeline.drop_from(frame + 1)
        self._writes = {n: writes for n, writes in self._writes.items() if n <= frame}
        self._listing, self._resolved = None, {}

    def rewind(self, frame: int, back_to: scene_pb2.Position | None = None) -> None:
        """With `back_to`, the other frames lose the job's writes from there on. Raises Outdated."""
        if back_to is not None:
            for number, rows in self.as_before(back_to, frame).items():
                self.show(number, rows)
            self.replaced.drop_from(place_of(back_to))
        self._drop_after(frame)
        trail = self.position.trail
        trail.changes += 1
        trail.count, trail.revised = 0, trail.changes

    def show(self, frame: int, rows: Iterable[Row]) -> None:
        """Make a frame of just these writes."""
        self.rows.put(frame, self._showing(rows))
        self._writes.pop(frame, None)
        self._listing = None
        self._changed(frame)

    def drop_lacking(self, frames: range) -> None:
        self._drop_after(frames.start - 1)
        self.lacking = frames

    def shortfall(self) -> str | None:
        """What a copy of a running scene lacks of that which its mark vouches for."""
        here, durable = self.position, self.durable
        if self.lacking and durable.open and self.lacking.start <= durable.trail.frame:
            first, last = self.lacking.start, self.lacking[-1]
        elif place_of(here) < place_of(durable) and here.trail.changes != durable.trail.changes:
            first, last = self.rows.last_frame() + 1, durable.trail.frame
            if last < first or durable.trail.revised > here.trail.changes:
                return "its last writes"
        else:
            return None
        return f"frame {last}" if first == last else f"the frames from {first} to {last}"

    def catch_up(self, trail: scene_pb2.Trail) -> None:
        """Account for the changes that `trail` knows of, but whose entries were not found."""
        here = self.position
        lost = trail.changes - here.trail.changes
        if lost <= 0:
            return
        named = min(lost, trail.count, _MAX_NAMED_LOSSES)
        first = trail.frame - (named - 1) * trail.step
        if not (first >= STATIC and trail.frame <= MAX_FRAME):
            named = 0
        if named < lost:
            revises = trail.revised > here.trail.changes
            self.gaps.append(Gap(max(here.segment, 1), here.offset, revises))
        for count in range(named):
            frame = first + count * trail.step
            self.add(Row(frame, trail.structure, here.segment, here.offset, 0, 0, math.nan))
        here.trail.CopyFrom(trail)

    # Questions.

    def layout(self, structure: int) -> Layout | None:
        try:
            return parse_layout(self.structures[structure])
        except (KeyError, Malformed):
            return None

    def layouts(self, rows: Sequence[Row]) -> tuple[Layout, ...]:
        try:
            return tuple([parse_layout(self.structures[row.structure]) for row in rows])
        except (KeyError, Malformed) as error:
            row = next(row for row in rows if self.layout(row.structure) is None)
            reason = "its structure is lost" if isinstance(error, KeyError) else str(error)
            raise self.damage(row, reason) from None

    def writes(self, frame: int) -> Writes:
        """A frame's writes, but for those whose structure is lost. Do not change them."""
        if frame in self._writes:
            return self._writes[frame]
        rows, layouts = dict[int, Row](), list[Layout]()
        for row in self.rows.at(frame):
            if (layout := self.layout(row.structure)) is not None:
                rows[len(layouts)] = row
                layouts.append(layout)
        if len(rows) <= _FEW_WRITES and frame != STATIC:  # Each write asks for the static ones.
            return Writes(overlay_of(tuple(layouts)), rows)
        self._writes[frame] = Writes(Overlay(tuple(layouts)), rows)
        return self._writes[frame]

    def is_addition(self, structure: int) -> bool:
        return (layout := self.layout(structure)) is not None and layout.is_addition

    def of_the_job(self, table: NDArray[Any]) -> NDArray[Any]:
        """These rows without the additions."""
        added = filter(self.is_addition, np.unique(table["structure"]).tolist())
        return table[~np.isin(table["structure"], np.fromiter(added, np.uint64))]

    def written_since(self, position: scene_pb2.Position, frame: int) -> set[int]:
        """The frames up to `frame`, the static one too, that the job wrote from `position` on."""
        place, last = place_of(position), self.rows.newest(frame)
        # A write that revises nothing is above all others, so it could only be the last of these.
        is_last_older = frame == STATIC or (last is not None and last.place < place)
        if is_last_older and self.position.trail.revised <= position.trail.changes:
            return set()
        later = (self.of_the_job(one[is_from(one, place)])["frame"] for one in self.rows.tables())
        return {number for frames in later for number in frames[frames <= frame].tolist()}

    def replaced_after(self, places: Sequence[Place]) -> Iterator[Row]:
        """The replaced rows that a return to one of these ascending places may show again."""
        for row, by in self.replaced.from_place(places[0]):
            if row.place < places[bisect.bisect(places, by) - 1] or self.is_addition(row.structure):
                yield row

    def as_before(self, position: scene_pb2.Position, frame: int) -> dict[int, list[Row]]:
        """The rows of the frames of `written_since`, without those writes. Raises Outdated."""
        place = place_of(position)
        found = {
            number: [
                row
                for row in self.rows.at(number)
                if row.place < place or self.is_addition(row.structure)
            ]
            for number in self.written_since(position, frame)
        }
        if not found:
            return {}
        if not self.replaced.reaches(place):
            raise Outdated
        for row in self.replaced_after([place]):
            if row.frame in found:
                found[row.frame].append(row)
        return {number: self._showing(rows) for number, rows in found.items()}

    def _showing(self, given: Iterable[Row]) -> list[Row]:
        """In the order of the log, and without those that later ones hide."""
        rows = sorted(given, key=lambda row: row.place)
        layouts = tuple(filter(None, (self.layout(row.structure) for row in rows)))
        if len(layouts) < len(rows):
            return rows
        return [rows[number] for number in overlay_of(layouts).layouts]

    def _layers(self, frame: int) -> tuple[list[Row], tuple[Layout, ...]]:
        """A frame's rows, and their layouts."""
        writes = self._writes.get(frame)
        # The overlay lacks the rows whose structure is lost, and those must raise.
        if writes and self.rows.count(frame) == len(writes.rows) == len(writes.overlay.layouts):
            return list(writes.rows.values()), tuple(writes.overlay.layouts.values())
        rows = self.rows.at(frame)
        return rows, self.layouts(rows)

    def _static_writes(self) -> tuple[list[Row], tuple[Layout, ...]]:
        if self._static is None:
            self._static = self._layers(STATIC)
        return self._static

    def resolve(self, frame: int) -> tuple[View, list[Row]] | None:
        """A frame's view, and the row of each of its layouts. None if there is no such frame."""
        if frame in self._resolved and not self.gaps:
            return self._resolved[frame]
        if frame == STATIC or frame in self._writes:
            rows, layouts = ([], ()) if frame == STATIC else self._layers(frame)
        elif len(rows := self.rows.at(frame)) == 1 and not self.gaps:
            if rows[0].structure != self._last_view[0]:
                self._last_view = rows[0].structure, self._view(rows, self.layouts(rows))
            return self._last_view[1], rows + self._static_writes()[0]
        else:
            layouts = self.layouts(rows)
        for gap in self.gaps:
            older = any(row.place < gap[:2] for row in rows)
            if (not rows and frame != STATIC) or (gap.revises and older):
                raise self._gap_error(gap, f"frame {frame} may be among them")
        if not rows and frame != STATIC:
            return None
        resolved = self._view(rows, layouts), rows + self._static_writes()[0]
        if frame == STATIC or len(rows) > _FEW_WRITES:
            self._resolved[frame] = resolved
        return resolved

    def _view(self, rows: list[Row], layouts: tuple[Layout, ...]) -> View:
        static, static_layouts = self._static_writes()
        try:
            view = view_of(layouts, static_layouts)
        except Malformed as error:
            raise self.damage((rows or static)[-1], str(error)) from None
        self._recent_views.append(view)
        return view

    def require_whole(self) -> None:
        if self.gaps:
            raise self._gap_error(self.gaps[0], "its frames cannot be listed or added to")

    def _listed(self) -> Listing:
        self.require_whole()
        return self._listing or self._list()

    @handlers_wait
    def _list(self) -> Listing:
        self._listing = listing_of(self.rows)
        return self._listing

    def frames(self) -> NDArray[np.int64]:
        return self._listed().frames

    def times(self) -> NDArray[np.float64]:
        listing = self._listed()
        for row in listing.newest[listing.newest["length"] == 0][:1]:
            raise self.damage(Row(*row.tolist()), "its time is lost")
        return listing.times()

    def views(self) -> list[tuple[View, NDArray[np.int64]]]:
        """Each distinct view, in the order of its first frame, with the frames that show it."""
        listing = self._listed()
        if listing.views is None:
            listing.views = [
                (self._view(*self._layers(int(frames[0]))), frames) for frames in listing.groups
            ]
        return listing.views

    def sole_rows(self, frames: Frames) -> NDArray[Any] | None:
        """The row of each frame, if each has one and it pays to find them all at once."""
        return self._listed().sole_rows(frames) if self._repays_listing(frames) else None

    def spans(self, frames: Frames) -> tuple[NDArray[Any], NDArray[np.int64]] | None:
        """The same as spans: the first row of each, and its count and step."""
        return self._listed().spans(frames) if self._repays_listing(frames) else None

    def _repays_listing(self, frames: Frames) -> bool:
        is_costly = self._listing is None and self.rows.is_longer_than(64 * len(frames))
        return not (self.gaps or is_costly)

    def damage(self, row: Row, reason: str, leaf: str | None = None) -> CorruptSceneError:
        return damage(f"{self.path}/{segment_name(row.segment)}", row.frame, leaf, reason)

    def _gap_error(self, gap: Gap, consequence: str) -> CorruptSceneError:
        return CorruptSceneError(
            f"{self.path}/{segment_name(gap.segment)} has lost writes after byte {gap.offset}, and "
            f"{consequence}. `simlog repair` copies what is sound to a new scene."
        )


def place_of(position: scene_pb2.Position) -> Place:
    return position.segment, position.offset


def damage(file: str, frame: int, leaf: str | None, cause: object) -> CorruptSceneError:
    """`cause` is the reason, or the error that gives it."""
    reason = "the file is missing" if isinstance(cause, FileNotFoundError) else str(cause)
    place = "the static leaves" if frame == STATIC else f"frame {frame}"
    if leaf is not None:
        place = f"the static leaf {leaf!r}" if frame == STATIC else f"{place}, leaf {leaf!r}"
    advice = "`simlog repair` copies what is sound to a new scene."
    return damaged(file, reason, f"{file} is damaged at {place}: {reason}. {advice}")
