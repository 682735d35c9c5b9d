"""Where in the log each checkpoint was taken, also after the log has been written anew."""

import bisect
import contextlib
import copy
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from simlog._format.journal import (
    MANIFEST,
    Catalog,
    Place,
    Row,
    Store,
    compacted_segment,
    is_from,
    manifest_bytes,
    place_of,
    read_manifest,
    rows_in,
    table_of,
)
from simlog._storage import Storage
from simlog._store._checkpoints import Saved, checkpoints_in, manifest_of, moment_of
from simlog._store._directory import open_store
from simlog.errors import CorruptSceneError, MissingDataError
from simlog.proto.scene_pb2 import Manifest, Moment, Position

Positions = Mapping[Saved, Position]


def moment_now(store: Store) -> Moment:
    here = store.catalog.position
    return Moment(
        identity=store.manifest.identity,
        segment=here.segment,
        offset=here.offset,
        marker=here.marker,
        changes=here.trail.changes,
        last_frame=store.catalog.rows.last_frame(),
    )


def position_in(store: Store, moment: Moment) -> Position | None:
    """None if nothing tells which of the store's writes came after the moment."""
    own = Position(segment=moment.segment, offset=moment.offset, marker=moment.marker)
    own.trail.changes = moment.changes
    for position in (*moment.moved, own):
        if position.marker and store.catalog.markers.get(position.segment) == position.marker:
            return position
    if not moment.segment:  # There was no log. Any frames were another program's files.
        return own if moment.last_frame < 0 else None
    is_same_scene = not moment.marker and moment.identity == store.identity
    if not is_same_scene or compacted_segment(store.storage, moment.segment):
        return None
    own.marker = store.catalog.markers.get(own.segment, 0)
    return own


def positions_in(store: Store) -> dict[Saved, Position]:
    """Of the scene's checkpoints, as far as they are known."""
    positions = {}
    for saved in checkpoints_in(store.storage):
        if (position := position_in(store, moment_of(store.storage, saved))) is not None:
            positions[saved] = position
    return positions


class Repeated(NamedTuple):
    """How far a restarted job has made its writes after a checkpoint again. Those stay."""

    frame: int  # the last that they have
    place: Place  # just behind them


def way_back(
    store: Store, saved: Saved, repeated: Repeated | None = None
) -> tuple[int, Position | None]:
    """The last frame that stays, and the position from which the job's writes to the rest go.

    That is None if there are none. Otherwise the store's catalog then knows what those frames
    were before. Raises if that is lost.
    """
    moment = manifest_of(store.storage, saved).moment
    if moment.overwritten:
        raise _cannot_return(store, saved, "this copy of the scene lacks what was there before")
    frame, position = saved.frame, position_in(store, moment)
    if position is not None and repeated is not None:
        frame, (position.segment, position.offset) = repeated.frame, repeated.place
    if position is None or not store.catalog.written_since(position, frame):
        return frame, None
    store.recall_replaced(place_of(position))
    if lost := store.lacks(store.catalog.as_before(position, frame)):
        raise _cannot_return(store, saved, f"{lost} has been deleted or replaced")
    return frame, position


def writes_after(store: Store, saved: Saved) -> list[Row]:
    """The job's after a checkpoint, in their order, as far as the log still has them."""
    if (position := position_in(store, moment_of(store.storage, saved))) is None:
        return []
    catalog, place = store.catalog, place_of(position)
    tables = list(catalog.rows.tables())
    if catalog.position.trail.revised > position.trail.changes:
        store.recall_replaced(place)
        tables.append(table_of(row for row, _ in catalog.replaced.from_place(place)))
    rows = (row for one in tables for row in rows_in(catalog.of_the_job(one[is_from(one, place)])))
    return sorted(rows, key=lambda row: row.place)


class EarlierView:
    """A scene as it would be after a return to a checkpoint, though nothing has been withdrawn."""

    def __init__(self, whole: Store, saved: Saved) -> None:
        self.saved = saved
        self.repeated: Repeated | None = None
        self._place = place_of(whole.catalog.position)  # It holds until the log changes.
        self._store: Store | None = None  # None if nothing is hidden
        self._made_for: tuple[Manifest, Repeated | None] | None = None

    @property
    def last_frame(self) -> int:
        return (self.repeated or self.saved).frame

    def of(self, whole: Store) -> Store:
        if self._place != place_of(whole.catalog.position):
            return whole
        with whole.lock:
            if self._made_for != (whole.manifest, self.repeated):
                self._store = self._cut(whole)
                self._made_for = copy.copy(whole.manifest), self.repeated
        return self._store or whole

    def repeat(self, row: Row, whole: Store) -> None:
        """Show the next of the job's writes too."""
        before = self.repeated
        self.repeated = Repeated(max(self.last_frame, row.frame), (row.segment, row.offset + 1))
        if self._store and self._made_for and self._made_for == (whole.manifest, before):
            with whole.lock, self._store.lock:
                catalog, now = self._store.catalog, whole.catalog.rows.at(row.frame)
                added = [one for one in now if catalog.is_addition(one.structure)]
                rows = {one.place: one for one in (*catalog.rows.at(row.frame), row, *added)}
                catalog.show(row.frame, rows.values())
            self._made_for = self._made_for[0], self.repeated

    def _cut(self, whole: Store) -> Store | None:
        frame, back_to = way_back(whole, self.saved, self.repeated)
        if back_to is None and frame >= whole.catalog.rows.last_frame():
            return None
        store = open_store(whole.storage, whole.format)
        store.trusted = whole.trusted
        return cut(store, *way_back(store, self.saved, self.repeated))


def cut(store: Store, frame: int, back_to: Position | None) -> Store:
    """Make a store that only reads show the scene as after that rewind."""
    trail = copy.copy(store.catalog.position.trail)
    store.catalog.rewind(frame, back_to)
    store.catalog.position.trail.CopyFrom(trail)  # A refresh compares it with the log's.
    return store


def _cannot_return(store: Store, saved: Saved, reason: str) -> MissingDataError:
    return MissingDataError(
        f"{store.path} cannot go back to its checkpoint after frame {saved.frame}: earlier frames "
        f"or static leaves were written to after it, and {reason}. Nothing was withdrawn. To go on "
        f"and keep those writes, call rewind({saved.frame}), and then "
        "checkpoint(scene.checkpoints[-1].read(state))."
    )


def overwritten(catalog: Catalog, positions: Positions) -> list[Saved]:
    """The checkpoints whose frames or static leaves the job wrote to after them."""
    if not positions:
        return []
    table = catalog.of_the_job(catalog.rows.table())
    table = table[np.lexsort((table["offset"], table["segment"]))]
    lowest = np.minimum.accumulate(table["frame"][::-1])[::-1]  # of the frames from each row on
    found = []
    for saved, position in positions.items():
        first = bisect.bisect_left(
            table, place_of(position), key=lambda row: (row["segment"], row["offset"])
        )
        if first < len(table) and lowest[first] <= saved.frame:
            found.append(saved)
    return found


def note_positions(scene: Storage, positions: Positions, kept: Collection[int] = ()) -> None:
    """Tell the checkpoints their places in a new log. `kept` has the markers of the old one."""
    for saved, position in positions.items():

        def change(moment: Moment, position: Position = position) -> None:
            earlier = [one for one in moment.moved if one.marker in kept]
            moment.ClearField("moved")
            moment.moved.extend([*earlier, position])

        _edit(scene, saved, change)


def note_recoded(source: Store, copy: Store) -> None:
    """For the checkpoints of a copy that has each frame of `source` as one new write."""
    positions = positions_in(source)
    for saved in overwritten(source.catalog, positions):
        _edit(copy.storage, saved, lambda moment: setattr(moment, "overwritten", True))
    note_positions(copy.storage, dict.fromkeys(positions, copy.catalog.position))


def _edit(scene: Storage, saved: Saved, change: Callable[[Moment], None]) -> None:
    """One that is damaged or absent is passed over."""
    place = scene.child(saved.name)
    with contextlib.suppress(CorruptSceneError):
        if (manifest := read_manifest(place)) is not None:
            change(manifest.moment)
            place.replace(MANIFEST, manifest_bytes(manifest))
