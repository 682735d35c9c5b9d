"""What the log says once it has been read: which writes make up each frame, and where they lie."""

import bisect
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from simlog import records
from simlog._model import STATIC, Frames, Layout, View, parse_layout, structure_id, view_of
from simlog._storage import handlers_wait
from simlog._store.journal._names import segment_name
from simlog._store.journal._rows import MAX_FRAME, ROW_BYTES, Row, Rows, row_bytes
from simlog.errors import CorruptSceneError, Malformed, damaged
from simlog.proto import scene_pb2

_MAX_NAMED_LOSSES = 100_000


class Gap(NamedTuple):
    """Lost changes of which nothing says what they were."""

    segment: int
    offset: int
    revises: bool  # whether one may have replaced or rewound a frame written before it


class _Listing:
    """All frames at once."""

    def __init__(self, table: NDArray[Any]) -> None:
        self._table = table = table[bisect.bisect_left(table["frame"], 0) :]
        frames = table["frame"].copy()
        is_newest = np.append(frames[1:] != frames[:-1], True)[: len(table)]
        self._stops = None if is_newest.all() else np.flatnonzero(is_newest) + 1
        self.newest = table if self._stops is None else table[is_newest]  # a row for each frame
        self.frames: NDArray[np.int64] = frames if self._stops is None else frames[is_newest]

    def sole_rows(self, frames: Frames) -> NDArray[Any] | None:
        if self._stops is not None or not len(self.frames):
            return None
        if frames is self.frames:
            return self._table
        frames, first = np.asarray(frames), self.frames[0]
        has_gaps = self.frames[-1] - first >= len(self.frames)
        positions = self.frames.searchsorted(frames) if has_gaps else frames - first
        positions = np.minimum(np.maximum(positions, 0), len(self.frames) - 1)
        return self._table.take(positions) if (self.frames[positions] == frames).all() else None

    @functools.cached_property
    def groups(self) -> list[NDArray[np.int64]]:
        """The frames that are made of the same structures."""
        structures = self._table["structure"]
        if self._stops is None and (structures == structures[:1]).all():
            return [self.frames] if len(structures) else []
        stops = range(1, len(structures) + 1) if self._stops is None else self._stops.tolist()
        groups: dict[bytes, list[int]] = {}
        for frame, start, stop in zip(self.frames.tolist(), [0, *stops], stops, strict=False):
            groups.setdefault(structures[start:stop].tobytes(), []).append(frame)
        return list(map(np.array, groups.values()))


class Catalog:
    """Not safe for threads: its store holds a lock around each use."""

    def __init__(self, path: str, version: int = 1) -> None:
        self.path, self.version = path, version
        self.rows = Rows()
        self.structures: dict[int, bytes] = {}
        self.usual_shapes: dict[int, bytes] = {}  # by structure; empty in version 1
        self.markers: dict[int, int] = {}  # by segment
        self.position = scene_pb2.Position()  # how far the log has been read
        self.durable = scene_pb2.Position()  # the furthest that the mark or the index vouches for
        self.gaps: list[Gap] = []
        self.lacking = range(0)  # frames at the end that were dropped, as their files are absent
        self._static: list[Row] | None = None
        self._last_view: tuple[int | None, Any] = None, None  # with its frame's one structure
        self._listing: _Listing | None = None

    @classmethod
    def from_index(cls, path: str, data: bytes) -> "Catalog | None":
        """None if the index is damaged, in which case the log itself must be read."""
        catalog = cls(path)
        try:
            index = scene_pb2.Index.FromString(records.unframe(memoryview(data)))
            catalog.version = index.version or 1
            catalog.rows = Rows(index.first_frames, index.pages, catalog.version)
        except (Malformed, DecodeError, CorruptSceneError):
            return None
        catalog.vouch(index.position)
        catalog.position.CopyFrom(index.position)
        catalog.position.open = False
        catalog.markers.update(index.markers)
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
            pages=self.rows.packed_pages(self.version),
        )
        index.position.open = self.durable.open
        if self.version > 1:
            index.version = self.version
            index.usual_shapes.extend(self.usual_shapes.values())
            index.markers.update(self.markers)
        return records.frame(index.SerializeToString())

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
        self._static, self._last_view = None, (None, None)
        earlier = self.rows.at(row.frame)
        if earlier and row.length and math.isnan(row.time):
            row = row._replace(time=earlier[-1].time)
        new = self.layout(row.structure)
        kept = [
            old
            for old in earlier
            if not (new and (layout := self.layout(old.structure)) and new.replaces(layout))
        ]
        self.rows.put(row.frame, [*kept, row])

    def rewind(self, frame: int) -> None:
        self.rows.drop_after(frame)
        self._listing = None
        trail = self.position.trail
        trail.changes += 1
        trail.count, trail.revised = 0, trail.changes

    def drop_lacking(self, frames: range) -> None:
        self.rows.drop_after(frames.start - 1)
        self.lacking, self._listing = frames, None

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

    def static(self) -> list[Row]:
        if self._static is None:
            self._static = self.rows.at(STATIC)
        return self._static

    def resolve(self, frame: int) -> tuple[View, list[Row]] | None:
        """A frame's view, and the row of each of its layouts. None if there is no such frame."""
        rows, static = [] if frame == STATIC else self.rows.at(frame), self.static()
        if len(rows) == 1 and not self.gaps:
            if rows[0].structure != self._last_view[0]:
                self._last_view = rows[0].structure, self._view(rows, static)
            return self._last_view[1], rows + static
        for gap in self.gaps:
            older = any((row.segment, row.offset) < gap[:2] for row in rows)
            if (not rows and frame != STATIC) or (gap.revises and older):
                raise self._gap_error(gap, f"frame {frame} may be among them")
        if not rows and frame != STATIC:
            return None
        return self._view(rows, static), rows + static

    def _view(self, rows: list[Row], static: list[Row]) -> View:
        try:
            return view_of(self.layouts(rows), self.layouts(static) if static else ())
        except Malformed as error:
            raise self.damage((rows or static)[-1], str(error)) from None

    def require_whole(self) -> None:
        if self.gaps:
            raise self._gap_error(self.gaps[0], "its frames cannot be listed or added to")

    def _listed(self) -> "_Listing":
        self.require_whole()
        return self._listing or self._list()

    @handlers_wait
    def _list(self) -> "_Listing":
        self._listing = _Listing(self.rows.table())
        return self._listing

    def frames(self) -> NDArray[np.int64]:
        return self._listed().frames

    def times(self) -> NDArray[np.float64]:
        newest = self._listed().newest
        for row in newest[newest["length"] == 0][:1]:
            raise self.damage(Row(*row.tolist()), "its time is lost")
        return newest["time"].copy()

    def views(self) -> list[tuple[View, NDArray[np.int64]]]:
        """Each distinct view, in the order of its first frame, with the frames that show it."""
        groups, static = self._listed().groups, self.static()
        return [(self._view(self.rows.at(int(frames[0])), static), frames) for frames in groups]

    def sole_rows(self, frames: Frames) -> NDArray[Any] | None:
        """The row of each frame, if each has one and it pays to find them all at once."""
        if self.gaps or (self._listing is None and self.rows.is_longer_than(64 * len(frames))):
            return None
        return self._listed().sole_rows(frames)

    def damage(self, row: Row, reason: str, leaf: str | None = None) -> CorruptSceneError:
        return damage(f"{self.path}/{segment_name(row.segment)}", row.frame, leaf, reason)

    def _gap_error(self, gap: Gap, consequence: str) -> CorruptSceneError:
        return CorruptSceneError(
            f"{self.path}/{segment_name(gap.segment)} has lost writes after byte {gap.offset}, and "
            f"{consequence}. `simlog repair` copies what is sound to a new scene."
        )


def place_of(position: scene_pb2.Position) -> tuple[int, int]:
    return position.segment, position.offset


def damage(file: str, frame: int, leaf: str | None, cause: object) -> CorruptSceneError:
    """`cause` is the reason, or the error that gives it."""
    reason = "the file is missing" if isinstance(cause, FileNotFoundError) else str(cause)
    place = "the static leaves" if frame == STATIC else f"frame {frame}"
    if leaf is not None:
        place = f"the static leaf {leaf!r}" if frame == STATIC else f"{place}, leaf {leaf!r}"
    advice = "`simlog repair` copies what is sound to a new scene."
    return damaged(file, reason, f"{file} is damaged at {place}: {reason}. {advice}")
