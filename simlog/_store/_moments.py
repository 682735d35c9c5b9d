"""Where in the log each checkpoint was taken, also after the log has been written anew."""

import bisect
import contextlib
import copy
from collections.abc import Callable, Collection, Mapping

import numpy as np

from simlog._format.journal import (
    MANIFEST,
    Catalog,
    Store,
    compacted_segment,
    manifest_bytes,
    place_of,
    read_manifest,
)
from simlog._model import STATIC
from simlog._storage import Storage
from simlog._store._checkpoints import Saved, checkpoints_in, manifest_of, moment_of
from simlog._store._directory import open_store
from simlog.errors import CorruptSceneError, MissingDataError
from simlog.proto.scene_pb2 import Moment, Position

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


def way_back(store: Store, saved: Saved) -> tuple[Position | None, bool]:
    """A checkpoint's position, and whether its frames or static leaves were written to after it.

    The store's catalog then knows what they were before. Raises if that is lost.
    """
    moment = manifest_of(store.storage, saved).moment
    if moment.overwritten:
        raise _cannot_return(store, saved, "this copy of the scene lacks what was there before")
    position = position_in(store, moment)
    if position is None or not store.catalog.written_since(position, saved.frame):
        return position, False
    store.recall_replaced(place_of(position))
    if lost := store.lacks(store.catalog.as_before(position, saved.frame)):
        raise _cannot_return(store, saved, f"{lost} has been deleted or replaced")
    return position, True


class EarlierView:
    """A scene as it was at a checkpoint, though nothing has been withdrawn."""

    def __init__(self, whole: Store, saved: Saved, keeps_static: bool) -> None:
        self.saved, self._keeps_static = saved, keeps_static
        self._place = place_of(whole.catalog.position)  # It holds until the log changes.
        self._store: Store | None = None
        self._manifest = whole.manifest
        self._last_kept: int | None = None

    def keep_up_to(self, frame: int) -> None:
        """Hide only the frames after it."""
        self._last_kept, self._store = frame, None

    def of(self, whole: Store) -> Store:
        if self._place != place_of(whole.catalog.position):
            return whole
        if self._store is None or self._manifest != whole.manifest:
            store = open_store(whole.storage, whole.format)
            store.trusted = whole.trusted
            position, is_revised = way_back(store, self.saved)
            catalog = store.catalog
            static, trail = catalog.rows.at(STATIC), copy.copy(catalog.position.trail)
            if self._last_kept is None:
                catalog.rewind(self.saved.frame, position if is_revised else None)
            else:
                catalog.rewind(self._last_kept, None)
            catalog.position.trail.CopyFrom(trail)  # A refresh compares it with the log's.
            if self._keeps_static:
                catalog.rows.put(STATIC, static)
            self._store, self._manifest = store, copy.copy(whole.manifest)
        return self._store


def _cannot_return(store: Store, saved: Saved, reason: str) -> MissingDataError:
    return MissingDataError(
        f"{store.path} cannot go back to its checkpoint after frame {saved.frame}: earlier frames "
        f"or static leaves were written to after it, and {reason}. Nothing was withdrawn. To go on "
        f"and keep those writes, call rewind({saved.frame}), and then "
        "checkpoint(scene.checkpoints[-1].read(state))."
    )


def overwritten(catalog: Catalog, positions: Positions) -> list[Saved]:
    """The checkpoints whose frames or static leaves were written to after them."""
    if not positions:
        return []
    table = catalog.rows.table()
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
