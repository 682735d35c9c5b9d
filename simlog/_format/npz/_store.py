"""The store in PhiFlow's layout: a file for each leaf and frame, and a log that vouches for them.

A write stages its files under pending names, appends its entry, and then renames them. Readers
know each file by its checksum and look under both names, so the entry alone makes a frame exist.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from simlog._format.journal import (
    DAMAGE,
    MARK,
    Appender,
    Catalog,
    Complete,
    Frame,
    Row,
    Segments,
    Store,
    advance,
    is_from,
    place_of,
    read_manifest,
    read_mark,
    require_scene,
    stored_plan,
)
from simlog._format.npz import _foreign, _names
from simlog._format.npz._archive import is_unfinished
from simlog._format.npz._fitting import adapted
from simlog._format.npz._leaves import LeafFile, Place
from simlog._format.npz._writing import Folder
from simlog._model import (
    STATIC,
    Coding,
    Delivery,
    Form,
    Layout,
    Node,
    Shape,
    Snapshot,
    Wanted,
    view_of,
)
from simlog._storage import Storage, disk_of, each, in_order, threads_for
from simlog.errors import CorruptSceneError, InputError, Malformed
from simlog.proto.scene_pb2 import Manifest, Position, Write


class _Write:
    """What an entry says of its leaves. Raises Malformed if it does not fit its layout."""

    def __init__(self, layout: Layout, frame: int, entry: Write | None) -> None:
        checksums: Sequence[int | None] = [None] * len(layout.leaves)
        self.forms: Sequence[Form | None] = [None] * len(layout.leaves)
        if entry is not None and not _is_foreign(layout):
            self.forms = stored_plan(layout, entry.shapes).forms
            checksums = entry.file_checksums
        if len(checksums) != len(layout.leaves):
            raise Malformed("its checksums do not fit its structure")
        self.places = [
            Place(stem, frame, checksum) if stem else None
            for stem, checksum in zip(_names.stems(layout), checksums, strict=True)
        ]


def _is_foreign(layout: Layout) -> bool:
    return bool(layout.leaves) and layout.leaves[0].dtype is None


def _visible(layouts: tuple[Layout, ...]) -> Iterable[tuple[int, Node]]:
    return view_of(layouts, ()).leaves.values()


def _file_names(layouts: tuple[Layout, ...], frame: int) -> set[str]:
    """The files of a frame that is made of these writes."""
    stems = (_names.stems(layouts[part])[node.index] for part, node in _visible(layouts))
    return {_names.file_name(stem, frame) for stem in stems if stem}


class NpzStore(Store):
    def __init__(self, storage: Storage, manifest: Manifest | None, format: str) -> None:
        super().__init__(storage, manifest, format)
        self._folder: Folder  # from `sync_inherited` on
        self._forget_names()

    def _forget_names(self) -> None:
        self._owners: dict[str, str] | None = None
        self._admitted: Layout | None = None

    # The catalog.

    @property
    def _unlogged(self) -> bool:
        return self._manifest is not None and self._manifest.unlogged

    def _load(self, catalog: Catalog | None = None) -> Catalog:
        self._forget_names()
        if self._unlogged:
            listed = _foreign.listed_catalog(self.storage, self.format)
            # If a writer has come meanwhile, the listing may show half of one of its frames.
            self._manifest = require_scene(self.storage, self.manifest.identity) or self._manifest
            if self._unlogged:
                return listed
        return super()._load(catalog)

    def _drop_lacking(self, catalog: Catalog) -> None:
        """A copy has the files that there were when it began, and a log that may have gone on."""
        if not catalog.durable.open or catalog.gaps:
            return
        frames: list[int] = []
        while (frame := catalog.rows.from_the_end(len(frames) + 1)) != STATIC:
            places = self._live(catalog, frame, lenient=True)
            found = [any(map(self.storage.has_file, (p.name, p.pending, p.name))) for p in places]
            if not all(found):
                frames.append(frame)
            if any(found) or not found:
                break
        # A writer at work may have rewound or compacted them a moment ago.
        revised = catalog.position.trail.revised
        is_unchanged = frames and self._whole_log().position.trail.revised <= revised
        if is_unchanged and not self.was_compacted(catalog):
            catalog.drop_lacking(range(frames[-1], frames[0] + 1))

    def _completeness(self) -> Complete:
        ahead = Catalog(self.path)  # the log to its end, read only if a file is lost

        def complete(so_far: Catalog, row: Row) -> bool:
            lost = set(filter(self._was_cut_off, self._places_in(so_far, row)))
            if not lost:
                return True
            # A later write or rewind may have removed the files. It synced them beforehand.
            advance(ahead, self.storage, None)
            return lost.isdisjoint(self._live(ahead, row.frame, lenient=True))

        return complete

    def _places_in(self, catalog: Catalog, row: Row) -> list[Place]:
        try:
            (layout,) = catalog.layouts([row])
            return list(filter(None, self._writes({row: (layout, None)})[row].places))
        except CorruptSceneError:  # That is damage, which reading the frame reports.
            return []

    def _was_cut_off(self, place: Place) -> bool:
        if place.checksum is None:
            return False
        data, sound = place.fetch(self.storage.read)
        return not sound and (data is None or is_unfinished(data))

    def _whole_log(self) -> Catalog:
        """What the entries say now, whatever has become of their files."""
        return self._advanced(self._indexed())

    def _writes(
        self, parts: Mapping[Row, tuple[Layout, str | None]], *, lenient: bool = False
    ) -> dict[Row, _Write]:
        """Read the entries of these rows. Each has its layout, and a leaf to name in an error."""
        writes = {}
        with Segments(self.storage) as segments:
            segments.expect((row, 0) for row in parts)
            for row, (layout, leaf) in parts.items():
                try:
                    entry = None if _is_foreign(layout) else segments.entry(row)
                    writes[row] = _Write(layout, row.frame, entry)
                    segments.make_room()
                except DAMAGE as error:
                    if not lenient:
                        raise segments.damage(row, leaf, error) from None
        return writes

    def _live(self, catalog: Catalog, frame: int, *, lenient: bool = False) -> list[Place]:
        """The places of the leaves that a frame shows. `lenient` passes over damaged entries."""
        return self._shown_by(catalog, catalog.rows.at(frame), lenient=lenient)

    def _shown_by(self, catalog: Catalog, rows: list[Row], *, lenient: bool) -> list[Place]:
        if lenient:
            rows = [row for row in rows if row.structure in catalog.structures]
        leaves = [(rows[part], node) for part, node in _visible(catalog.layouts(rows))]
        return self._places(catalog, leaves, lenient=lenient)

    def _places(
        self, catalog: Catalog, leaves: list[tuple[Row, Node]], *, lenient: bool
    ) -> list[Place]:
        layouts = {row: (catalog.layouts([row])[0], None) for row, _ in leaves}
        writes = self._writes(layouts, lenient=lenient)
        places = (writes[row].places[node.index] for row, node in leaves if row in writes)
        return list(filter(None, places))

    # Reading.

    def _is_current(self, place: Place) -> bool:
        if self._unlogged and (read_manifest(self.storage) or self.manifest).unlogged:
            return True
        return place in self._live(self._whole_log(), place.frame, lenient=True)

    def _files(self, frames: Sequence[Frame], names: tuple[str, ...]) -> list[list[LeafFile]]:
        writes = self._writes(
            {
                frame.rows[group.index]: (frame.view.layouts[group.index], group.leaves[0][1].name)
                for frame in frames
                for group in self.leaf_groups(frame, names)
            }
        )

        def file(frame: Frame, name: str) -> LeafFile:
            part, node = frame.view.leaves[name]
            write = writes[frame.rows[part]]
            place, form = write.places[node.index], write.forms[node.index]
            return LeafFile(self.storage, self.format, self._is_current, name, place, form)

        return [[file(frame, name) for name in names] for frame in frames]

    def tile(self, frame: int, name: str) -> Shape | None:
        """A file is inflated anew for each region."""
        return self.describe([frame], [name])[0][0].shape

    def forms(
        self, frames: Sequence[Frame], names: tuple[str, ...], sizes: bool
    ) -> list[list[Form]]:
        files = itertools.chain.from_iterable(self._files(frames, names))
        forms = list(in_order(lambda file: file.describe(sizes), files, self.requests))
        return [forms[n * len(names) : (n + 1) * len(names)] for n in range(len(frames))]

    def fetch(
        self, frames: Sequence[Frame], wanted: Sequence[Wanted], delivery: Delivery, first: int
    ) -> None:
        jobs = [
            (file, one, position)
            for position, files in enumerate(
                self._files(frames, tuple(w.name for w in wanted)), first
            )
            for file, one in zip(files, wanted, strict=True)
        ]
        # The size of another program's file shows only in where it is to go.
        sizes = (
            file.logged.nbytes if file.logged else 0 if one.out is None else one.out[:1].nbytes
            for file, one, _ in jobs
        )
        threads = max(self.requests, threads_for(sum(sizes)))
        each(lambda job: job[0].deliver(delivery, *job[1:]), jobs, threads)

    def revision(self) -> object:
        if not self._unlogged:
            return super().revision()
        # Other programs keep no log, and overwrite their files in place.
        return super().revision(), self.storage.walk()

    # Writing.

    def adapt(self, snapshot: Snapshot) -> Snapshot:
        return super().adapt(adapted(snapshot, self.format))

    def admit(self, layout: Layout) -> None:
        if layout is self._admitted:
            return
        try:
            self._claim(layout)
        except InputError:  # The leaf in the way may have been replaced or rewound since.
            self._forget_names()
            self._claim(layout)
        self._admitted = layout

    def _claim(self, layout: Layout) -> None:
        if self._owners is None:
            owners: dict[str, str] = {}
            views = [view for view, _ in self.views()] + [self.view(STATIC)]
            for known in {one for view in views for one in view.layouts}:
                _names.claim(owners, known, check=False)
            self._owners = owners
        _names.claim(self._owners, layout, check=True)

    def begin(self) -> Appender:
        listed = self.catalog if self._unlogged else None
        if listed:
            self.edit_manifest(lambda manifest: None)  # A log without one would count as damaged.
            _foreign.discard_log(self.storage)
            self._catalog = Catalog(self.path)
        appender = super().begin()
        try:
            if listed:
                _foreign.adopt(listed, appender)
                self.edit_manifest(lambda manifest: manifest.ClearField("unlogged"))
            self.recover()
        except BaseException:
            appender.close()
            raise
        return appender

    def recover(self) -> None:
        self._folder.recover(functools.cache(functools.partial(self._live, self.catalog)))

    def transfer(self, segments: Segments, appender: Appender) -> Callable[[Row, Layout], None]:
        def add(row: Row, layout: Layout) -> None:
            write = segments.entry(row)
            if not math.isnan(row.time):  # It may be that of an earlier write to the frame.
                write.time = row.time
            appender.list_files(write, layout)

        return add

    def sync_inherited(self) -> None:
        mark = read_mark(self.storage.read(MARK) or b"") or Position()
        table = self.catalog.rows.table()
        frames = {STATIC, *table["frame"][is_from(table, place_of(mark))].tolist()}
        self._folder = Folder(disk_of(self.storage))
        for frame in frames:
            self._folder.syncer.add(self._live(self.catalog, frame, lenient=True), 0)
        if self.catalog.position.segment:
            self._folder.syncer.sync()
        super().sync_inherited()

    def append(
        self, appender: Appender, snapshot: Snapshot, frame: int, time: float | None, coding: Coding
    ) -> None:
        layout = snapshot.layout
        overlay, rows = self.catalog.writes(frame)
        replaced = [(rows[write], node) for write, node in overlay.replaced_by(layout).values()]
        stems = (_names.stems(self.catalog.layouts([row])[0])[node.index] for row, node in replaced)
        before = {_names.file_name(stem, frame) for stem in stems if stem}
        after = _file_names((layout,), frame)
        self._folder.vacate(after - before)
        needed = [(row, node) for row, node in replaced if row.place < self.checkpointed]
        self._folder.set_aside(self._places(self.catalog, needed, lenient=True))
        places = self._folder.stage(snapshot, frame, coding.compression)
        write = Write(frame=frame, time=time, shapes=snapshot.plan.encoded_shapes)
        write.file_checksums.extend((place and place.checksum) or 0 for place in places)
        commit = functools.partial(appender.list_files, write, layout)
        if before:
            self._supersede(appender, commit, before - after)
            self._folder.publish_synced(places)
        else:
            commit()
            self._folder.publish(places)

    def lacks(self, rows: Mapping[int, list[Row]]) -> str | None:
        lost = (p for p in self._returning(rows) if p.fetch_replaced(self.storage.read) is None)
        return next((place.name for place in lost), None)

    def _returning(self, rows: Mapping[int, list[Row]]) -> list[Place]:
        """The files that these frames would show with these rows, and do not show now."""
        found: list[Place] = []
        for frame, then in rows.items():
            now = set(self._live(self.catalog, frame, lenient=True))
            found += [p for p in self._shown_by(self.catalog, then, lenient=False) if p not in now]
        return found

    def rewind(self, appender: Appender, frame: int, back_to: Position | None = None) -> None:
        catalog = self.catalog
        frames = catalog.frames()
        obsolete = self._names(frames[frames > frame])
        earlier = {} if back_to is None else catalog.as_before(back_to, frame)
        for number, rows in earlier.items():
            now = _file_names(catalog.layouts(catalog.rows.at(number)), number)
            obsolete |= now - _file_names(catalog.layouts(rows), number)
        returning = self._returning(earlier)
        self._folder.stage_again(returning)
        self._supersede(appender, lambda: appender.rewind(frame, back_to), obsolete)
        self._folder.publish_synced(returning)
        self._forget_names()

    def _names(self, numbers: NDArray[np.int64]) -> set[str]:
        """Of the files of these frames."""
        return {
            name
            for view, frames in self.catalog.views()
            for number in np.intersect1d(frames, numbers, assume_unique=True).tolist()
            for name in _file_names(view.frame_layouts, number)
        }

    def _supersede(self, appender: Appender, log: Callable[[], None], obsolete: set[str]) -> None:
        def commit() -> None:
            log()
            appender.sync()

        self._delete_after(commit, obsolete)

    def replace_log(
        self, commit: Callable[[], None], dropped: NDArray[np.int64], history: list[Row]
    ) -> None:
        leaves = [(row, leaf) for row in history for leaf in self.catalog.layouts([row])[0].leaves]
        needed = self._places(self.catalog, leaves, lenient=True)
        self._delete_after(commit, self._names(dropped))
        self._folder.delete_replaced(but=needed)

    def _delete_after(self, commit: Callable[[], None], obsolete: set[str]) -> None:
        """Old files may go only once a loss of power can no longer bring their entries back."""
        self._folder.syncer.sync()
        self._folder.condemn(obsolete)
        commit()
        self._folder.delete_condemned(obsolete)

    def sync(self, appender: Appender, is_last: bool) -> None:
        self._folder.syncer.sync()
        appender.sync(is_last=is_last)
