"""Checks the bytes of a scene that reading its frames does not touch."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from simlog import records
from simlog._format.journal import (
    DESCRIPTION,
    INDEX,
    MANIFEST,
    MARK,
    Catalog,
    Outdated,
    Row,
    Store,
    advance,
    read_start,
    segment_name,
    segment_numbers,
)
from simlog._storage import Handle, Storage
from simlog._store._files import event_files
from simlog.errors import CorruptSceneError, Malformed

Stretches = dict[int, list[tuple[int, int]]]  # by segment, where each starts and stops


class Damage(NamedTuple):
    file: str  # relative to the scene
    reason: str
    frame: int | None = None
    leaves: tuple[str, ...] = ()  # empty where they are not known
    offset: int | None = None
    checkpoint: int | None = None  # if it is in one, the frame that it comes after


def _fault(data: bytes) -> str | None:
    """Why `data` is not exactly one sound record."""
    try:
        payload = records.unframe(data)
    except Malformed as error:
        return str(error)
    return "bytes follow its record" if len(payload) + records.OVERHEAD < len(data) else None


def check_manifest(store: Store) -> Iterator[Damage]:
    data = store.storage.read(MANIFEST)
    try:
        store.declared()
    except CorruptSceneError:
        state = "is missing" if data is None else "cannot be read"
        yield Damage(MANIFEST, f"it {state}, so the settings and annotations are lost")
        return
    if data is not None:  # Another program's scene has none.
        middle = len(data) // 2
        for offset, copy in ((0, data[:middle]), (middle, data[middle:])):
            if reason := _fault(copy):
                reason += "; the other copy is sound"
                yield Damage(MANIFEST, reason, offset=offset)


def check_mark_and_index(storage: Storage) -> Iterator[Damage]:
    # A writer makes the mark before the index, so they are read in the other order.
    index, mark = storage.read(INDEX), storage.read(MARK)
    if index is not None and (reason := _fault(index)):
        yield Damage(INDEX, f"{reason}; the log was read instead")
    if mark is None and index is not None:
        yield Damage(MARK, "the file is missing")
    elif mark is not None and (reason := _fault(mark)):
        yield Damage(MARK, reason)


def check_description(store: Store) -> Iterator[Damage]:
    """People edit it, so it has no checksum. Only its syntax can be checked."""
    # An npz scene may be another program's, which need not have written one.
    if store.format == "log" and store.storage.read(DESCRIPTION) is None:
        yield Damage(DESCRIPTION, "the file is missing")
    try:
        store.properties()
    except CorruptSceneError as error:
        yield Damage(DESCRIPTION, error.reason or str(error))


def check_events(storage: Storage) -> Iterator[Damage]:
    for name in event_files(storage):
        with contextlib.closing(storage.open(name)) as handle:
            for block in records.blocks(handle.read, 0, handle.size()):
                for offset, reason in sorted(block.damage):
                    yield Damage(name, reason, offset=int(offset))


def _segment_ends(storage: Storage, catalog: Catalog) -> dict[int, int]:
    """How far each segment counts. What follows that is a torn tail."""
    ends: dict[int, int] = {}
    for table in catalog.rows.tables():
        table = table[table["length"] > 0]
        segments, stops = table["segment"], table["offset"] + table["length"]
        for number in set(segments.tolist()):
            ends[number] = max(int(stops[segments == number].max()), ends.get(number, 0))
    here = catalog.position
    ends[here.segment] = here.offset
    # Each start says where the segment before it ended. Others were abandoned, and do not count.
    for number in reversed(segment_numbers(storage)):
        if number in ends and (start := read_start(storage, number)):
            ends[start.start.previous.segment] = start.start.previous.offset
    return {number: end for number, end in sorted(ends.items()) if number}


def note_checked(checked: Stretches, row: Row) -> None:
    stretches, start = checked.setdefault(row.segment, []), row.offset - row.blocks
    if stretches and stretches[-1][1] == start:
        start = stretches.pop()[0]
    stretches.append((start, row.offset + row.length))


def check_log(storage: Storage, catalog: Catalog, checked: Stretches) -> list[Damage]:
    """Every record of every segment, but for the stretches in `checked`."""
    if not any(_check_records(storage, catalog, checked)):
        return []

    # The withdrawn rows of a table are no records. Only a scan can tell them from damage.
    class Noting(Catalog):
        def add(self, row: Row) -> None:
            if row.length and not row.blocks:
                note_checked(checked, row)
            super().add(row)

    scanned = Noting(catalog.path, catalog.version)
    scanned.vouch(catalog.durable)
    with contextlib.suppress(Outdated):
        advance(scanned, storage, None)
    return list(_check_records(storage, catalog, checked))


def _check_records(storage: Storage, catalog: Catalog, checked: Stretches) -> Iterator[Damage]:
    # A file of parts counts as far as frames have parts in it.
    ends = {number: max(stretches)[1] for number, stretches in checked.items() if stretches}
    for number, end in (ends | _segment_ends(storage, catalog)).items():
        name = segment_name(number)
        try:
            with contextlib.closing(storage.open(name)) as handle:
                size, start = handle.size(), 0
                for stop, following in [*sorted(checked.get(number, ())), (end, end)]:
                    if start < min(stop, size):
                        yield from _check_stretch(handle, name, start, stop, size)
                    start = max(start, following)
        except FileNotFoundError:
            yield Damage(name, "the file is missing")
            continue
        if size < end:
            yield Damage(name, f"it is cut short, and should have {end} bytes", offset=size)


def _check_stretch(handle: Handle, name: str, start: int, stop: int, size: int) -> Iterator[Damage]:
    lost = False
    for block in records.blocks(handle.read, start, min(stop, size)):
        yield from (Damage(name, why, offset=int(at)) for at, why in sorted(block.damage))
        start, lost = block.end, block.lost
    if start < stop <= size and not lost:
        yield Damage(name, "a record overlaps the next", offset=start)
