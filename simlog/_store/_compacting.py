"""Writing a log anew, with only the writes that show, or showed at a checkpoint."""

import contextlib
import copy
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._format.journal import (
    DAMAGE,
    FRAMES_AT_ONCE,
    INDEX,
    PARTS,
    VERSION,
    Appender,
    Catalog,
    Row,
    Segments,
    Store,
    compacted_segment,
    place_of,
    rows_in,
    segment_name,
    segment_numbers,
    table_of,
)
from simlog._model import STATIC
from simlog._storage import Disk, Storage
from simlog._store._checkpoints import Saved
from simlog._store._moments import Positions, note_positions, overwritten, positions_in
from simlog.proto.scene_pb2 import Position

_UNFINISHED = "store/compacted.pending"
_FETCHED_WHOLE = 256 << 10  # From a URL, many writes up to this size come in one request.

Frames = NDArray[np.int64]
Advance = Callable[[int], object]


def has_withdrawn(store: Store) -> bool:
    """Whether any write in the log has been rewound or replaced."""
    catalog = store.catalog
    return catalog.position.trail.changes > sum(map(len, catalog.rows.tables()))


def is_compact(store: Store) -> bool:
    here = store.catalog.position
    if has_withdrawn(store) or segment_numbers(store.storage) not in ([], [here.segment]):
        return False
    sizes = [status.size for status in store.storage.walk(segment_name(here.segment)).values()]
    return sum(sizes) == here.offset


def compact(store: Store, dropped: Frames, advance: Advance) -> Appender:
    """Put one new segment in the place of all. Returns its appender.

    Renaming it is what makes it count. Until then a failure costs nothing.
    """
    storage, segment, catalog = store.storage, store.next_segment(), Catalog(store.path)
    appender = store.appender_type(storage, catalog, segment, _UNFINISHED, compacted=True)

    def commit() -> None:
        appender.file.sync()
        appender.require_in_place()
        storage.delete(INDEX)  # An older release would go on from it, and miss the change.
        storage.sync("store")
        appender.file.rename(os.path.basename(segment_name(segment)))
        appender.sync()

    try:
        moved, history = _transfer(store, appender, dropped, advance)
        note_positions(storage, moved, kept=set(store.catalog.markers.values()))
        store.replace_log(commit, dropped, history)
        store.show(catalog)
        _delete_before(storage, segment)
    except BaseException:
        with contextlib.closing(appender):
            if appender.file.is_in_place():
                storage.delete(_UNFINISHED)
        raise
    return appender


def upgrade(store: Store) -> None:
    """Bring a scene of an earlier format version up to date. The caller holds the scene's lock.

    From version 1 it is a compaction, so a kill leaves the old log or the new. The manifest
    follows. Segments of version 2 stay as they are.
    """
    catalog = store.catalog
    if catalog.version == 1:
        try:
            store.sync_inherited()
            store.recover()
            with contextlib.closing(compact(store, np.empty(0, np.int64), int)) as appender:
                appender.sync(is_last=catalog.is_closed)
            store.storage.replace(INDEX, store.catalog.to_index())
        except BaseException:
            store.forget()
            raise
    if store.manifest.version < VERSION:
        store.edit_manifest(lambda manifest: setattr(manifest, "version", VERSION))


def copy_log(store: Store, place: Disk, advance: Advance) -> Positions:
    """Give a new scene the writes of `store`, with the same values and settings.

    Returns where the checkpoints stand in its log.
    """
    catalog = Catalog(place.path)
    with contextlib.closing(store.appender_type(place, catalog, 1, segment_name(1))) as appender:
        moved, _ = _transfer(store, appender, np.empty(0, np.int64), advance)
        appender.sync(is_last=True)
    place.replace(INDEX, catalog.to_index())
    return moved


def tidy(storage: Storage) -> None:
    """Delete what a killed compaction has left. The caller holds the scene's lock."""
    storage.delete(_UNFINISHED)
    if segment := compacted_segment(storage):
        _delete_before(storage, segment)


def _delete_before(storage: Storage, segment: int) -> None:
    names = [segment_name(number) for number in segment_numbers(storage) if number < segment]
    for name in storage.list(PARTS) or ():
        if (number := name.partition(".")[0]).isdecimal() and int(number) < segment:
            names.append(f"{PARTS}/{name}")
    if names:
        storage.sync("store")
    for name in names:
        storage.delete(name)


def _history(store: Store, positions: Positions) -> list[Row]:
    """The writes that a return to a checkpoint would show in frames that have changed since."""
    catalog = store.catalog
    if not (saved := overwritten(catalog, positions)):
        return []
    ascending = sorted((positions[one] for one in saved), key=place_of)
    store.recall_replaced(place_of(ascending[0]))
    frames = catalog.written_since(ascending[0], max(one.frame for one in saved))
    shown = [row for frame in frames for row in catalog.rows.at(frame)]
    return [*shown, *catalog.replaced_after(list(map(place_of, ascending)))]


def _transfer(
    store: Store, appender: Appender, dropped: Frames, advance: Advance
) -> tuple[Positions, list[Row]]:
    """Returns where the checkpoints stand in the new log, and the `_history` that it has too."""
    positions = positions_in(store)
    history = _history(store, positions)
    catalog, target = store.catalog, appender.catalog
    catalog.require_whole()
    waiting = sorted(positions, key=lambda saved: place_of(positions[saved]), reverse=True)
    moved: dict[Saved, Position] = {}
    shown = {
        row.place for frame in {row.frame for row in history} for row in catalog.rows.at(frame)
    }
    replaced = table_of(row for row in history if row.place not in shown)
    table = np.concatenate([catalog.rows.table(), replaced])
    with Segments(store.storage) as segments:
        add = store.transfer(segments, appender)
        for rows in _in_order_of_the_log(table, dropped):
            segments.expect((row, row.blocks) for row in rows if row.blocks <= _FETCHED_WHOLE)
            for row in rows:
                while waiting and place_of(positions[waiting[-1]]) <= row.place:
                    moved[waiting.pop()] = copy.copy(target.position)
                (layout,) = catalog.layouts([row])
                is_new = row.frame != STATIC and not target.rows.newest(row.frame)
                try:
                    add(row, layout)
                except DAMAGE as error:
                    raise segments.damage(row, None, error) from None
                segments.make_room()
                advance(is_new)
            segments.forget()
    return moved | dict.fromkeys(waiting, copy.copy(target.position)), history


def _in_order_of_the_log(table: NDArray[Any], dropped: Frames) -> Iterator[list[Row]]:
    table = table[~np.isin(table["frame"], dropped)]
    table = table[np.lexsort((table["offset"], table["segment"]))]
    for start in range(0, len(table), FRAMES_AT_ONCE):
        yield rows_in(table[start : start + FRAMES_AT_ONCE])
