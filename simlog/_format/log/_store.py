"""The default store, whose leaves lie in the log itself."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from simlog._codec import core
from simlog._format.journal import (
    DAMAGE,
    FRAMES_AT_ONCE,
    PARTS,
    WRITE_LOCK,
    Appender,
    Catalog,
    Complete,
    Frame,
    LeafGroup,
    Outdated,
    Row,
    Segments,
    Store,
    is_torn,
    place_of,
    row_at,
    row_bytes,
    segment_name,
    segment_size,
    stored_plan,
)
from simlog._format.log._appending import TileAppender
from simlog._format.log._fetching import fetch_ahead
from simlog._format.log._native_reading import NativeReading, WriteBatch, probe_of
from simlog._format.log._parts import part_rows
from simlog._format.log._reading import Reading
from simlog._format.log._tile_caches import ReadOrder, TileCaches, new_caches
from simlog._format.log._tiled_write import TiledWrite
from simlog._format.log._transfer import Transfer
from simlog._format.log._version1 import Version1Write, upgrade_write
from simlog._format.log._write import Write
from simlog._model import (
    STATIC,
    Apart,
    Coding,
    Delivery,
    Form,
    Frames,
    Layout,
    Shape,
    Snapshot,
    Wanted,
)
from simlog._storage import Disk, Storage, in_order
from simlog.errors import CorruptSceneError, Malformed
from simlog.proto import scene_pb2

_MANY_FRAMES = 16  # From here on, NumPy finds the frames' rows more quickly than a loop.
_WHOLE_TABLES = 1024  # From here on, it pays to ask whether the frames lie in spans.
_MOST_PROBES = 256


class LogStore(Store):
    appender_type = TileAppender
    keeps_ranges = True

    def __init__(self, storage: Storage, manifest: scene_pb2.Manifest | None) -> None:
        super().__init__(storage, manifest, "log")
        self._has_descriptors = isinstance(storage, Disk)
        self._probes: dict[tuple[Any, ...], tuple[str, Any]] = {}
        self._order = ReadOrder()
        self._is_taking_over = False

    @property
    def _is_parted(self) -> bool:
        return self._manifest is not None and self._manifest.parted

    # Writing.

    def take_over(self) -> bool:
        self._is_taking_over = True
        try:
            self.refresh()
        finally:
            self._is_taking_over = False
        # Readers do not check the parts of a locked scene, so a new start must say where it ends.
        here = self.catalog.position
        return self._is_parted and here.offset < (segment_size(self.storage, here.segment) or 0)

    def sync_inherited(self) -> None:
        here = self.catalog.position
        if place_of(here) > place_of(self.catalog.durable):  # Killed ranks have synced nothing.
            names, prefix = self.storage.list(PARTS) or (), f"{here.segment:06d}."
            if files := [f"{PARTS}/{name}" for name in names if name.startswith(prefix)]:
                for name in (*files, PARTS, "store"):
                    self.storage.sync(name)
        super().sync_inherited()

    def transfer(self, segments: Segments, appender: Appender) -> Callable[[Row, Layout], None]:
        if self.catalog.version == 1:
            return functools.partial(upgrade_write, self, segments, cast(TileAppender, appender))
        return Transfer(segments, self.catalog, appender).add

    def append(
        self, appender: Appender, snapshot: Snapshot, frame: int, time: float | None, coding: Coding
    ) -> None:
        cast(TileAppender, appender).add(snapshot, frame, time, coding)

    # Reading.

    def parts_of(self, catalog: Catalog, rows: Iterable[Row]) -> list[Row]:
        """Where the parts of these writes lie, as far as they are sound."""
        found: list[Row] = []
        with Segments(self.storage) as segments:
            for row in rows if self._is_parted else ():
                with contextlib.suppress(*DAMAGE, CorruptSceneError):
                    write = TiledWrite(segments, catalog, row, catalog.layouts([row])[0])
                    for index in filter(write.is_parted, write.plan.large):
                        found += part_rows(write, write.table(index))
        return found

    def _completeness(self) -> Complete | None:
        """A loss of power may have kept an entry and not all the parts before it."""

        @functools.cache
        def has_writer() -> bool:
            """Then it has written or checked them, and a reader is spared all ranks' output."""
            return not self._is_taking_over and bool(self.storage.is_locked(WRITE_LOCK))

        def complete(so_far: Catalog, row: Row) -> bool:
            if (row.segment, row.offset) < self.trusted or has_writer():
                return True
            if not any(is_torn(self.storage, part) for part in self.parts_of(so_far, [row])):
                return True
            if self.was_compacted(so_far):
                raise Outdated
            return False

        return complete if self._is_parted and self._has_descriptors else None

    def _drop_lacking(self, catalog: Catalog) -> None:
        """A copy, or another machine, may have an entry and not yet all the parts before it."""
        if not self._is_parted or catalog.gaps:
            return
        durable, frames = catalog.durable, list[int]()
        size = functools.cache(lambda number: segment_size(self.storage, number) or 0)
        while (frame := catalog.rows.from_the_end(len(frames) + 1)) != STATIC:
            rows = catalog.rows.at(frame)
            if not durable.open and rows[0][2:4] < place_of(durable):
                break
            parts = self.parts_of(catalog, rows)
            ends = {part.segment: part.offset + part.length for part in sorted(parts)}
            if all(map(operator.ge, in_order(size, ends, self.requests), ends.values())):
                break
            frames.append(frame)
        if frames and not self.was_compacted(catalog):
            catalog.drop_lacking(range(frames[-1], frames[0] + 1))

    def _known(self) -> Catalog:
        with self.lock:
            return self.catalog

    def _keyframes(self) -> int:
        """Only a hint: each entry says for itself what it is predicted from."""
        return 1 if self._manifest is None else self._manifest.keyframes or 1

    def release_memory(self) -> None:
        if self._catalog is not None:
            self._catalog.column_indices = {}
        self._order = ReadOrder()

    def _caches(self, names: tuple[str, ...], first: int, last: int) -> TileCaches | None:
        """For a read of the frames from `first` to `last`."""
        if self._keyframes() == 1:
            return None
        with self.lock:
            ends_scene = last >= self.catalog.rows.last_frame()
            return self._order.caches_for(names, first, last, ends_scene=ends_scene)

    def forms(
        self, frames: Sequence[Frame], names: tuple[str, ...], sizes: bool
    ) -> list[list[Form]]:
        result, catalog = [], self._known()
        with Segments(self.storage) as segments:
            pairs = [(frame, self.leaf_groups(frame, names)) for frame in frames]
            segments.expect((frame.rows[group.index], 0) for frame, own in pairs for group in own)
            for frame, own in pairs:
                forms: list[Any] = [None] * len(names)
                for group in own:
                    write = _write(segments, catalog, frame, group)
                    try:
                        for n, node in group.leaves:
                            forms[n] = (
                                write.sized_form(node) if sizes else write.plan.forms[node.index]
                            )
                    except DAMAGE as error:
                        raise segments.damage(write.row, node.name, error) from None
                result.append(forms)
                segments.make_room()
        return result

    def usual_form(self, frame: int, name: str) -> Form | None:
        with self.lock, contextlib.suppress(Malformed):
            found = self.catalog.resolve(frame)
            if found and (leaf := found[0].leaves.get(name)):
                (view, rows), (write, node) = found, leaf
                shapes = self.catalog.usual_shapes[rows[write].structure]
                return stored_plan(view.layouts[write], shapes).forms[node.index]
        return None

    def tile(self, frame: int, name: str) -> Shape | None:
        return self.consistently(lambda: self._tile(frame, name))

    def _tile(self, frame: int, name: str) -> Shape | None:
        (found,), catalog = self.resolve([frame]), self._known()
        (group,) = self.leaf_groups(found, (name,))
        with Segments(self.storage) as segments:
            write = _write(segments, catalog, found, group)
            try:
                column = write.columns.get(group.leaves[0][1].index)
            except DAMAGE as error:
                raise segments.damage(write.row, name, error) from None
        return column.tile if column and not column.parts else None

    def _is_native(self, catalog: Catalog) -> bool:
        return catalog.version > 1 and self._has_descriptors and core() is not None

    def _read(self, frames: Frames, wanted: Sequence[Wanted], delivery: Delivery) -> Apart:
        batches, names = None, tuple([one.name for one in wanted])
        if len(frames) < _MANY_FRAMES:
            self.fetch(self.resolve(frames), wanted, delivery, 0)
            return delivery.apart
        if len(frames) >= _WHOLE_TABLES and self._read_spans(frames, wanted, delivery.rows):
            return {}
        with self.lock:
            catalog = self.catalog
            if self._is_native(catalog) and (table := catalog.sole_rows(frames)) is not None:
                batches = list(self._batches(table, names))
        if batches is None:
            return super()._read(frames, wanted, delivery)
        caches = self._caches(names, int(frames[0]), int(frames[-1]))
        left = self._read_natively(catalog, batches, wanted, delivery, caches)
        for start in range(0, len(left), FRAMES_AT_ONCE):
            some = left[start : start + FRAMES_AT_ONCE]
            found = self.resolve([int(frames[position]) for position in some])
            self._read_plainly(
                catalog, list(zip(some, found, strict=True)), wanted, delivery, caches
            )
        return delivery.apart

    def _read_spans(self, frames: Frames, wanted: Sequence[Wanted], rows: Frames) -> bool:
        """Read successive frames a table at a time. False unless each leaf went to its `out`."""
        if type(rows) is not range or rows.step != 1:
            return False
        with self.lock:
            catalog = self.catalog
            if not self._is_native(catalog) or (spans := catalog.spans(frames)) is None:
                return False
            table, repeats = spans
            batches = list(self._batches(table, tuple([one.name for one in wanted])))
        places = repeats[:, 0].cumsum() - repeats[:, 0] + rows.start
        delivery = Delivery(len(table), np.column_stack([places, repeats]))
        return not (self._read_natively(catalog, batches, wanted, delivery, None) or delivery.apart)

    def glance(self, frame: int, name: str, index: Any) -> NDArray[Any] | None:
        # A point takes the core some 20 µs, and `read` would add several times as much.
        with self.lock:
            catalog = self.catalog
            found = catalog.resolve(frame)
        if found is None or (leaf := found[0].leaves.get(name)) is None:
            return None
        row = found[1][leaf[0]]
        key = name, row.structure, row.segment, catalog.markers.get(row.segment)
        if (known := self._probes.get(key)) is None:
            known = self._probe(catalog, Frame(frame, *found), name, row)
            self._probes = {**self._probes, key: known} if len(self._probes) < _MOST_PROBES else {}
        file, probe = known
        if probe is None:
            return None
        try:
            handle = self.storage.open(file)
        except FileNotFoundError:
            return None
        try:
            caches = self._caches((name,), frame, frame)
            cache = None if caches is None else caches[row.structure].native
            return core().read_region(probe, handle.descriptor, row, index, cache)
        finally:
            handle.close()

    def _probe(self, catalog: Catalog, frame: Frame, name: str, row: Row) -> tuple[str, Any]:
        """The row's file, and what the core needs to read the leaf there, if it can."""
        (group,), is_native = self.leaf_groups(frame, (name,)), self._is_native(catalog)
        probe = (
            probe_of(catalog, frame.view.layouts[group.index], group, row) if is_native else None
        )
        return segment_name(row.segment), probe

    def _batches(self, table: NDArray[Any], names: tuple[str, ...]) -> Iterator[WriteBatch]:
        """Of frames that are one write each, from their rows."""
        alike: list[Any] = [range(len(table))]
        if not core().are_alike(table.view(np.uint8)):
            keys = np.stack([table["structure"], table["segment"]], axis=1)
            order = np.lexsort(keys.T)
            edges = np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1
            alike = sorted(np.split(order, edges), key=lambda some: some[0])
        for positions in alike:
            own = (table if len(alike) == 1 else table.take(positions)).view(np.uint8).data
            (frame,) = self.resolve([row_at(own, 0).frame])
            for group in self.leaf_groups(frame, names):
                row = frame.rows[group.index]
                rows = row_bytes([row]) * len(positions) if group.index else own
                yield WriteBatch(frame.view.layouts[group.index], group, row, rows, positions)

    def fetch(
        self, frames: Sequence[Frame], wanted: Sequence[Wanted], delivery: Delivery, first: int
    ) -> None:
        catalog, left = self._known(), range(first, first + len(frames))
        names = tuple([one.name for one in wanted])
        caches = self._caches(names, frames[0].number, frames[-1].number) if frames else None
        if self._is_native(catalog):
            batches = self._batches_of(frames, names, left)
            left = self._read_natively(catalog, batches, wanted, delivery, caches)  # type: ignore[assignment]
        if left:
            self._read_plainly(
                catalog, [(n, frames[n - first]) for n in left], wanted, delivery, caches
            )

    def _batches_of(
        self, frames: Sequence[Frame], names: tuple[str, ...], positions: range
    ) -> list[WriteBatch]:
        alike: dict[tuple[Any, ...], tuple[list[Row], list[int]]] = {}
        batches = []
        for position, frame in zip(positions, frames, strict=True):
            for group in self.leaf_groups(frame, names):
                layout, row = frame.view.layouts[group.index], frame.rows[group.index]
                if len(frames) == 1:
                    batches.append(WriteBatch(layout, group, row, row_bytes((row,)), positions))
                    continue
                rows, some = alike.setdefault((layout, group, row.segment, row.structure), ([], []))
                rows.append(row)
                some.append(position)
        for (layout, group, _, _), (rows, some) in alike.items():
            own = positions if len(some) == len(positions) else some
            batches.append(WriteBatch(layout, group, rows[0], row_bytes(rows), own))
        return batches

    def _read_natively(
        self,
        catalog: Catalog,
        batches: Iterable[WriteBatch],
        wanted: Sequence[Wanted],
        delivery: Delivery,
        caches: TileCaches | None,
    ) -> list[int]:
        """Returns the positions of the frames that are left."""
        left: list[int] = []
        reading = NativeReading(self.storage, catalog, wanted, delivery, self._keyframes())
        try:
            for batch in batches:
                left += reading.read(
                    batch, None if caches is None else caches[batch.first.structure]
                )
                reading.make_room()
        finally:
            reading.close()
        return sorted(set(left)) if left else left

    def _read_plainly(
        self,
        catalog: Catalog,
        frames: list[tuple[int, Frame]],
        wanted: Sequence[Wanted],
        delivery: Delivery,
        caches: TileCaches | None,
    ) -> None:
        if caches is None and self._keyframes() > 1 and len(frames) > 1:
            caches = new_caches()  # The core follows a chain through one read by itself.
        names = tuple([one.name for one in wanted])
        with Segments(self.storage) as segments:
            if self.storage.request_bytes:
                parts = [
                    (one, group) for _, one in frames for group in self.leaf_groups(one, names)
                ]
                write_of = functools.partial(_write, segments, catalog)
                fetch_ahead(segments, parts, wanted, catalog.usual_shapes, write_of)
            reading = Reading(segments, wanted, delivery, self._is_native(catalog), caches)
            for position, frame in frames:
                for group in self.leaf_groups(frame, names):
                    reading.add(_write(segments, catalog, frame, group), group, position)
            reading.finish()


def _write(segments: Segments, catalog: Catalog, frame: Frame, group: LeafGroup) -> Write:
    row, layout = frame.rows[group.index], frame.view.layouts[group.index]
    try:
        if catalog.version == 1:
            return Version1Write(segments, row, layout)
        return TiledWrite(segments, catalog, row, layout)
    except DAMAGE as error:
        raise segments.damage(row, group.leaves[0][1].name, error) from None
