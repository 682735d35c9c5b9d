"""The store in PhiFlow's layout: a file for each leaf and frame, and a log that vouches for them.

A write stages its files under pending names, appends its entry, and then renames them. Readers
know each file by its checksum and look under both names, so the entry alone makes a frame exist.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from simlog.errors import CorruptSceneError, InputError, SceneNotFoundError
from simlog.proto.scene_pb2 import Entry, Manifest, Position
from simlog.records import BadRecord, ShortRecord
from simlog.scene import _blocks, _manifest, _npz_foreign, _npz_names, _npz_phiflow, _scan
from simlog.scene._appender import Appender
from simlog.scene._capture import Snapshot
from simlog.scene._catalog import Catalog, damage, segment_name
from simlog.scene._files import Files, Handle
from simlog.scene._layout import Layout, Node
from simlog.scene._npz_archive import is_unfinished
from simlog.scene._npz_leaves import (
    FileLeaf,
    ForeignLeaf,
    NoneLeaf,
    Phiflow1Leaf,
    Place,
    Replaced,
    Source,
)
from simlog.scene._npz_writing import Folder
from simlog.scene._rows import STATIC, Row
from simlog.scene._settings import Tolerance
from simlog.scene._store import Frame, Result, Store, StoredLeaf, read_entry
from simlog.scene._view import view_of

_MAX_ATTEMPTS = 1000


class _Write:
    """What an entry says of its leaves. Raises ValueError if it does not fit its layout."""

    def __init__(self, layout: Layout, frame: int, entry: Entry | None) -> None:
        checksums: Sequence[int | None] = [None] * len(layout.leaves)
        if entry is not None and not _is_foreign(layout):
            self.shapes = _blocks.stored_plan(layout, entry.write.shapes).shapes
            checksums = entry.write.file_checksums
        if len(checksums) != len(layout.leaves):
            raise ValueError("its checksums do not fit its structure")
        self.places = [
            Place(stem, frame, checksum) if stem else None
            for stem, checksum in zip(_npz_names.stems(layout), checksums, strict=True)
        ]


def _is_foreign(layout: Layout) -> bool:
    return bool(layout.leaves) and layout.leaves[0].dtype is None


def _visible(layouts: tuple[Layout, ...]) -> Iterable[tuple[int, Node]]:
    return view_of(layouts, ()).leaves.values()


def _file_names(layouts: tuple[Layout, ...], frame: int) -> set[str]:
    """The files of a frame that is made of these writes."""
    stems = (_npz_names.stems(layouts[part])[node.index] for part, node in _visible(layouts))
    return {_npz_names.file_name(stem, frame) for stem in stems if stem}


class NpzStore(Store):
    def __init__(self, files: Files, manifest: Manifest | None, format: str) -> None:
        super().__init__(files, manifest, format)
        self._folder = Folder(files)
        self._forget_names()

    def _forget_names(self) -> None:
        self._owners: dict[str, str] | None = None
        self._admitted: Layout | None = None

    # The catalog.

    @property
    def _unlogged(self) -> bool:
        return self._manifest is not None and self._manifest.unlogged

    def _load(self) -> Catalog:
        self._forget_names()
        if self._unlogged:
            catalog = _npz_foreign.listed_catalog(self.files, self.format)
            # If a writer has come meanwhile, the listing may show half of one of its frames.
            self._manifest = _manifest.read(self.files) or self._manifest
            if self._unlogged:
                return catalog
        return super()._load()

    def _advance(self, catalog: Catalog) -> None:
        self._forget_names()
        ahead = Catalog(self.files.path)  # the log to its end, read only if a file is lost

        def complete(so_far: Catalog, entry: Entry) -> bool:
            lost = set(filter(self._was_cut_off, self._places_in(so_far, entry)))
            if not lost:
                return True
            # A later write or rewind may have removed the files. It synced them beforehand.
            _scan.advance(ahead, self.files, None)
            return lost.isdisjoint(self._live(ahead, entry.write.frame, lenient=True))

        _scan.advance(catalog, self.files, complete)

    def _places_in(self, catalog: Catalog, entry: Entry) -> list[Place]:
        frame = entry.write.frame
        try:
            (layout,) = catalog.layouts([Row(frame, entry.write.structure, 0, 0, 0, 0, 0)])
            return list(filter(None, _Write(layout, frame, entry).places))
        except (ValueError, CorruptSceneError):  # That is damage, which reading the frame reports.
            return []

    def _was_cut_off(self, place: Place) -> bool:
        if place.checksum is None:
            return False
        data, sound = place.fetch(self.files.read)
        return not sound and (data is None or is_unfinished(data))

    def _whole_log(self) -> Catalog:
        """What the entries say now, whatever has become of their files."""
        catalog = self._indexed()
        _scan.advance(catalog, self.files, None)
        return catalog

    def _writes(
        self, parts: dict[Row, tuple[Layout, str | None]], *, lenient: bool = False
    ) -> dict[Row, _Write]:
        """Read the entries of these rows. Each has its layout, and a leaf to name in an error."""
        writes = {}
        with contextlib.ExitStack() as resources:
            handles = {}
            for row, (layout, leaf) in parts.items():
                file = segment_name(row.segment)
                try:
                    if row.segment not in handles and not _is_foreign(layout):
                        handle = handles[row.segment] = self.files.open(file)
                        resources.callback(handle.close)
                        near = (one for one in parts if one.segment == row.segment and one.length)
                        handle.expect([(one.offset, one.length) for one in near])
                    entry = None if _is_foreign(layout) else read_entry(handles[row.segment], row)
                    writes[row] = _Write(layout, row.frame, entry)
                except (ShortRecord, BadRecord, ValueError, FileNotFoundError) as error:
                    missing = isinstance(error, FileNotFoundError)
                    reason = "the file is missing" if missing else str(error)
                    if not lenient:
                        raise damage(f"{self.files.path}/{file}", row.frame, leaf, reason) from None
        return writes

    def _live(self, catalog: Catalog, frame: int, *, lenient: bool = False) -> list[Place]:
        """The places of the leaves that a frame shows. `lenient` passes over damaged entries."""
        rows = catalog.rows.at(frame)
        if lenient:
            rows = [row for row in rows if row.structure in catalog.structures]
        layouts = catalog.layouts(rows)
        pairs = zip(rows, layouts, strict=True)
        writes = self._writes({row: (layout, None) for row, layout in pairs}, lenient=lenient)
        found = ((rows[part], node.index) for part, node in _visible(layouts))
        return list(filter(None, (writes[row].places[n] for row, n in found if row in writes)))

    # Reading.

    def _is_current(self, place: Place) -> bool:
        if self._unlogged and (_manifest.read(self.files) or self.manifest).unlogged:
            return True
        return place in self._live(self._whole_log(), place.frame, lenient=True)

    def consistently(self, read: Callable[[], Result]) -> Result:
        for _ in range(_MAX_ATTEMPTS):
            try:
                return read()
            except Replaced:
                self.refresh()
        return read()

    def _open(
        self,
        frames: Sequence[Frame],
        wanted: list[list[tuple[int, Node]]],
        handles: dict[int, Handle],
    ) -> list[list[StoredLeaf]]:
        pairs = list(zip(frames, wanted, strict=True))
        writes = self._writes(
            {
                frame.rows[part]: (frame.view.layouts[part], node.name)
                for frame, leaves in pairs
                for part, node in reversed(leaves)
            }
        )
        found = [[(frame.rows[part], node) for part, node in leaves] for frame, leaves in pairs]
        places = (writes[row].places[node.index] for leaves in found for row, node in leaves)
        source = Source(self.files, filter(None, places), self._is_current)
        return [[self._leaf(source, row, writes[row], node) for row, node in one] for one in found]

    def _leaf(self, source: Source, row: Row, write: _Write, node: Node) -> StoredLeaf:
        place = write.places[node.index]
        leaf: StoredLeaf
        if place is None:
            return NoneLeaf(node, f"{self.files.path}/{segment_name(row.segment)}", row.frame)
        if place.checksum is None:
            leaf = ForeignLeaf(source, place, node, self.format)
        else:
            leaf = FileLeaf(source, place, node, write.shapes[node.index])
        if self.format == "phiflow1" and _npz_phiflow.has_phiflow1_axes(leaf.node):
            return Phiflow1Leaf(leaf)
        return leaf

    def about(self, frame: Frame, node: Node) -> dict[str, Any]:
        if node.index < 0 or node.dtype is not None:
            return super().about(frame, node)
        with self.open([frame], [node.name]) as ((leaf,),):
            return leaf.about()

    # Writing.

    def adapt(self, snapshot: Snapshot) -> Snapshot:
        if self.format == "phiflow1":
            snapshot = _npz_phiflow.to_phiflow1(snapshot)
        _check_alone(snapshot.layout)
        return snapshot._replace(plan=_blocks.plan_of(snapshot))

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
            views = [view for view, _ in self.catalog.views()] + [self.static().view]
            for known in {one for view in views for one in view.layouts}:
                _npz_names.claim(owners, known, check=False)
            self._owners = owners
        _npz_names.claim(self._owners, layout, check=True)

    def begin(self) -> Appender:
        listed = self.catalog if self._unlogged else None
        if listed:
            self.edit_manifest(lambda manifest: None)  # A log without one would count as damaged.
            _npz_foreign.discard_log(self.files)
            self._catalog = Catalog(self.files.path)
        self._sync_inherited()
        appender = super().begin()
        try:
            if listed:
                _npz_foreign.adopt(listed, appender)
                self.edit_manifest(lambda manifest: manifest.ClearField("unlogged"))
            self._folder.recover(functools.cache(functools.partial(self._live, self.catalog)))
        except BaseException:
            appender.close()
            raise
        return appender

    def _sync_inherited(self) -> None:
        """A new segment vouches for all before it, including what a killed writer never synced."""
        mark = _scan.read_mark(self.files.read("store/mark") or b"") or Position()
        table = self.catalog.table()
        later = (table["segment"] > mark.segment) | (
            (table["segment"] == mark.segment) & (table["offset"] >= mark.offset)
        )
        frames = {STATIC, *table["frame"][later].tolist()}
        self._folder = Folder(self.files)
        for frame in frames:
            self._folder.syncer.add(self._live(self.catalog, frame, lenient=True), 0)
        if self.catalog.position.segment:
            self._folder.syncer.sync()

    def append(
        self,
        appender: Appender,
        entry: Entry,
        snapshot: Snapshot,
        compression: str,
        tolerance: Tolerance,
    ) -> None:
        self._require_in_place(appender)
        frame, layout = entry.write.frame, snapshot.layout
        earlier = self.catalog.layouts(self.catalog.rows.at(frame))
        before = _file_names(earlier, frame) if earlier else set()
        obsolete = before - _file_names((*earlier, layout), frame) if before else before
        self._folder.vacate(_file_names((layout,), frame) - before)
        places = self._folder.stage(snapshot, frame, compression)
        entry.write.shapes = snapshot.plan.encoded_shapes
        entry.write.file_checksums.extend((place and place.checksum) or 0 for place in places)

        def commit() -> None:
            appender.commit(appender.write(entry, layout, ()), layout)

        if obsolete or (before and any(place and place.name in before for place in places)):
            self._supersede(appender, commit, obsolete)
            self._folder.publish_synced(places)
        else:
            commit()
            self._folder.publish(places)

    def rewind(self, appender: Appender, frame: int) -> None:
        self._require_in_place(appender)
        obsolete = {
            name
            for view, frames in self.catalog.views()
            for number in frames[frames > frame].tolist()
            for name in _file_names(view.frame_layouts, number)
        }
        self._supersede(appender, lambda: appender.rewind(frame), obsolete)

    def _supersede(self, appender: Appender, log: Callable[[], None], obsolete: set[str]) -> None:
        """Old files may go only once a loss of power can no longer bring their entries back."""
        self._folder.syncer.sync()
        self._folder.condemn(obsolete)
        log()
        appender.sync()
        self._folder.delete_condemned(obsolete)

    def _require_in_place(self, appender: Appender) -> None:
        if not appender.is_in_place():
            raise SceneNotFoundError(
                f"{self.files.path} was moved or deleted while it was written."
            )

    def sync(self, appender: Appender) -> None:
        self._folder.syncer.sync()
        appender.sync()


@functools.lru_cache(maxsize=64)
def _check_alone(layout: Layout) -> None:
    """Raise for what no npz scene can hold, whatever else is in it."""
    _npz_names.claim({}, layout, check=True)
    for node in filter(_npz_phiflow.is_grid, layout.leaves):
        _npz_phiflow.grid_members(node)
