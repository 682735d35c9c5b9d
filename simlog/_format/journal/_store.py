"""What the two stores have in common. Both keep a log; they differ in where the leaves lie."""

import abc
import contextlib
import functools
import itertools
import math
import threading
import time as clock
import weakref
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from simlog import records
from simlog._format.journal import _manifest, _scan
from simlog._format.journal._annotations import Annotations
from simlog._format.journal._appender import Appender
from simlog._format.journal._catalog import Catalog, Gap, Outdated, place_of
from simlog._format.journal._description import read_properties
from simlog._format.journal._fold import Fold, read_fold
from simlog._format.journal._frame import Frame, LeafGroup, leaf_groups
from simlog._format.journal._locking import EDIT_LOCK, WRITE_LOCK, editing
from simlog._format.journal._names import INDEX, MANIFEST, MARK, segment_name, segment_numbers
from simlog._format.journal._plan import plan_of
from simlog._format.journal._rows import Place, Row
from simlog._format.journal._segments import Segments
from simlog._frames import Latest, timeline_of
from simlog._model import (
    STATIC,
    Apart,
    Coding,
    Delivery,
    Form,
    Frames,
    Layout,
    Snapshot,
    Source,
    TimeUnits,
    View,
    Wanted,
    frame_number,
)
from simlog._storage import FileChanged, Storage, after_fork, handlers_wait
from simlog.errors import CorruptSceneError, InputError, SceneNotFoundError, StorageError, warn
from simlog.proto.scene_pb2 import Manifest, Position

Result = TypeVar("Result")

FRAMES_AT_ONCE = 256
_MAX_ATTEMPTS = 1000

_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


class Replaced(CorruptSceneError):
    """A leaf's file belongs to a later write than the reader knows of."""


class Store(Source):
    """A snapshot of a scene's frames, which `refresh` and this process's writes bring forward."""

    appender_type = Appender

    def __init__(self, storage: Storage, manifest: Manifest | None, format: str) -> None:
        self.storage = self.folder = storage
        self.path, self.requests = storage.path, storage.requests
        self.format = format
        self.lock = threading.RLock()  # around every use of the catalog
        self.identity: int | None = None if manifest is None else manifest.identity
        self.origin = 0 if manifest is None else manifest.origin or manifest.identity
        self._manifest, self._checked_at = manifest, clock.monotonic()
        self._catalog: Catalog | None = None
        self._annotations = Annotations(storage)
        self.is_quiet = False  # for one who reports what it lacks in another way
        self._warned_of: str | None = None
        self.is_appending = False  # Then the writer alone brings the catalog forward.
        # The segment and offset up to which another rank has found the writes whole.
        self.trusted = 0, 0
        self.checkpointed = 0, 0  # for the writer: no checkpoint needs a write from here on
        _stores.add(self)

    @property
    def manifest(self) -> Manifest:
        """Frames can be read without it, so a scene that has lost it raises only here."""
        if self._manifest is None:
            raise _manifest.lost(self.storage)
        return self._manifest

    def edit_manifest(self, change: Callable[[Manifest], None]) -> None:
        self._manifest = _manifest.edit(self.storage, self.manifest, change)

    @property
    def catalog(self) -> Catalog:
        if self._catalog is None:
            self._catalog = self._load()
        return self._catalog

    def _load(self, catalog: Catalog | None = None) -> Catalog:
        """Bring a catalog, or else the index, up to the end of the log."""
        # Asking a server again for a manifest that it has just sent would tell nothing.
        is_known = self.storage.request_bytes and clock.monotonic() - self._checked_at < 1
        catalog = self._advanced(catalog or self._indexed(), checks_files=True)
        if self._manifest is None and not (catalog.position.segment or catalog.gaps):
            catalog.gaps.append(Gap(1, 0, revises=False))  # It may have been folded.
        self._drop_lacking(catalog)
        if not is_known:
            self.require_same_scene()
        if (lacking := catalog.shortfall()) and lacking != self._warned_of and not self.is_quiet:
            self._warned_of = lacking
            warn(
                f"{self.path} lacks {lacking}, which had been written. It seems to be a copy that "
                "was made while the scene was recorded. Copy it again to get them."
            )
        return catalog

    def _advanced(self, catalog: Catalog, *, checks_files: bool = False) -> Catalog:
        for _ in range(_MAX_ATTEMPTS):
            with contextlib.suppress(Outdated):
                _scan.advance(catalog, self.storage, self._completeness() if checks_files else None)
                return catalog
            catalog = catalog.anew()
        raise StorageError(f"The files in {self.path}/store are listed, but cannot be opened.")

    def _drop_lacking(self, catalog: Catalog) -> None:
        """Drop the last frames if what they keep outside the log has not come with it."""

    def _indexed(self) -> Catalog:
        """What the index says; nothing, if it is absent or damaged."""
        index = self.storage.read(INDEX)
        if index is None and (fold := read_fold(self.storage)):
            index = fold.index
        version = _manifest.VERSION if self._manifest is None else self._manifest.version
        return (index and Catalog.from_index(self.path, index)) or Catalog(self.path, version)

    def show_fold(self, fold: Fold) -> None:
        """The fold that held the manifest tells all, so nothing more need be read."""
        if catalog := Catalog.from_index(self.path, fold.index):
            catalog.position.offset = fold.mark.offset
            catalog.vouch(fold.mark)
            self._catalog = catalog

    @abc.abstractmethod
    def _completeness(self) -> _scan.Complete | None:
        """Tells whether a write has its files. It serves one attempt at reading the log."""

    def forget(self) -> None:
        """Drop the catalog, so that its next use reads it from the files."""
        self._catalog = None

    def refresh(self) -> None:
        with self.lock:
            before = self._manifest
            if before is not None:
                self._manifest = _manifest.require_scene(self.storage, before.identity) or before
                self._checked_at = clock.monotonic()
            if self._catalog is not None:
                if self.is_appending:
                    return
                self._require_same_log(self._catalog)
            catalog, self._catalog = self._catalog, None
            is_unlogged = before is not None and before.unlogged
            if catalog is not None and (is_unlogged or catalog.lacking or catalog.shortfall()):
                catalog = None
            self._catalog = self._load(catalog)

    def take_over(self) -> bool:
        """`refresh`, for one who has just taken the lock. True if a segment must begin at once."""
        self.refresh()
        return False

    def recall_replaced(self, place: Place) -> None:
        """Make the catalog know the writes that have been replaced from `place` on."""
        catalog = self.catalog
        if not catalog.replaced.reaches(place):
            whole = self._advanced(catalog.anew())
            whole.require_whole()
            catalog.replaced = whole.replaced

    def lacks(self, rows: Mapping[int, list[Row]]) -> str | None:
        """A file that frames of these writes would need, and that is gone."""
        return None

    def release_memory(self) -> None:
        """Drop what is kept only to make the next read quicker."""

    def show(self, catalog: Catalog) -> None:
        """Show `catalog` in place of the one that was read."""
        self._catalog = catalog

    def require_same_scene(self) -> None:
        """Raise if the scene has been moved or removed, as far as a manifest can tell."""
        if self._manifest is not None:
            with contextlib.suppress(CorruptSceneError):
                _manifest.require_scene(self.storage, self._manifest.identity)

    def _require_same_log(self, catalog: Catalog) -> None:
        if not catalog.shortfall() and _scan.has_diverged(self.storage, catalog.position):
            raise SceneNotFoundError(
                f"The scene that was opened at {self.path} has been replaced by an earlier copy of "
                "itself. Open the one that is there now with Scene.at."
            )

    def was_compacted(self, catalog: Catalog) -> bool:
        """Whether the segments that `catalog` speaks of have been replaced."""
        return _scan.compacted_segment(self.storage, catalog.position.segment) > 0

    # What describes the run.

    def frames(self) -> NDArray[np.int64]:
        with self.lock:
            return self.catalog.frames()

    def times(self, frames: Frames | None = None) -> NDArray[np.float64]:
        with self.lock:
            if frames is None:
                return self.catalog.times()
            rows = [one.rows[len(one.view.frame_layouts) - 1] for one in self.resolve(frames)]
            for row in rows:
                if not row.length and math.isnan(row.time):
                    raise self.catalog.damage(row, "its time is lost")
        return np.array([row.time for row in rows])

    @handlers_wait
    def latest(self, time: float) -> Latest:
        """Only the frames that have come or changed since the last call are looked at."""
        with self.lock:
            catalog = self.catalog
            catalog.require_whole()
            timeline, catalog.timeline = catalog.timeline, None  # An error leaves no half of one.
            if timeline is None or not timeline.stop:
                timeline = timeline_of(self)
            added = self.resolve(catalog.rows.frames_from(timeline.stop))
            for view, alike in itertools.groupby(added, lambda frame: frame.view):
                frames = np.array([frame.number for frame in alike])
                timeline.add(view, frames, self.times(frames))
            catalog.timeline = timeline
            return timeline.latest(time)

    def properties(self) -> dict[str, Any]:
        found = read_properties(self.storage)
        self.require_same_scene()
        return found

    def declared(self) -> dict[str, dict[str, Any]]:
        return self._annotations.declared(self.manifest)

    def annotate(self, name: str, values: dict[str, Any]) -> None:
        self.edit_manifest(functools.partial(self._annotations.add, name, values))

    def time_units(self) -> TimeUnits | None:
        return _manifest.time_units_in(self.manifest)

    def set_time_units(self, units: TimeUnits) -> None:
        """Give them to a scene that has none. Raises if it has others, since its times stay."""

        def change(manifest: Manifest) -> None:
            stored = _manifest.time_units_in(manifest)
            if stored is None:
                _manifest.put_time_units(manifest, units)
            elif not stored.is_same(units):
                raise InputError(
                    f"{self.path} has the time units {str(stored)!r}, not {str(units)!r}. Open it "
                    "without time_units, and pass times as quantities or dates to convert them."
                )

        stored = self.time_units()
        if stored is None or not stored.is_same(units):
            self.edit_manifest(change)

    def is_being_written(self) -> bool | None:
        return self.storage.is_locked(WRITE_LOCK)

    def writes(self, count: int | None = None) -> tuple[int, int]:
        found = checksum = 0
        with self.lock:
            for table in self.catalog.rows.tables():
                rows = table if count is None else table[: count - found]
                found, checksum = found + len(rows), zlib.crc32(rows.tobytes(), checksum)
        return found, checksum

    def revision(self) -> object:
        manifest = self.manifest
        return (
            str(self.catalog.position),
            manifest.identity,
            manifest.annotations,
            manifest.annotation_pages,
            manifest.time_units,
        )

    def views(self) -> list[tuple[View, NDArray[np.int64]]]:
        with self.lock:
            return self.catalog.views()

    def view(self, frame: int) -> View:
        return self.resolve([frame])[0].view

    # Reading.

    def numbered(self, frame: int) -> int:
        """The frame that a user means. Negative numbers count from the end."""
        if (frame := frame_number(frame)) >= 0:
            return frame
        with self.lock:
            self.catalog.require_whole()
            found = self.catalog.rows.from_the_end(-frame)
        if found == STATIC:
            raise self.missing_frame(frame)
        return found

    def resolve(self, frames: Frames) -> list[Frame]:
        found = []
        with self.lock:
            resolve = self.catalog.resolve
            for number in frames.tolist() if isinstance(frames, np.ndarray) else frames:
                if (resolved := resolve(number)) is None:
                    raise self.missing_frame(number)
                found.append(Frame(number, *resolved))
        return found

    def leaf_groups(self, frame: Frame, names: tuple[str, ...]) -> list[LeafGroup]:
        try:
            return leaf_groups(frame.view, names)
        except KeyError as error:
            raise self.missing_leaf(frame.number, frame.view, error.args[0]) from None

    def consistently(self, read: Callable[[], Result]) -> Result:
        for attempt in range(_MAX_ATTEMPTS):
            with self.lock:
                catalog = self.catalog
            try:
                result = read()
            except (CorruptSceneError, FileChanged) as error:
                self.require_same_scene()
                self._require_same_log(catalog)
                # The fault may lie in a cache alone.
                if self.storage.drop_cached() and (not attempt or isinstance(error, FileChanged)):
                    if not isinstance(error, FileChanged):  # So may that of the catalog.
                        self.forget()
                    continue
                if not (isinstance(error, Replaced) or self.was_compacted(catalog)):
                    raise
                self.refresh()
                continue
            if catalog.version == 1 or self.format != "log":
                # These entries have no seals, so another scene's bytes would pass.
                self.require_same_scene()
            return result
        return read()

    def describe(
        self, frames: Frames, names: Sequence[str], *, sizes: bool = False
    ) -> list[list[Form]]:
        return self.consistently(lambda: self.forms(self.resolve(frames), tuple(names), sizes))

    def read(self, frames: Frames, wanted: Sequence[Wanted], rows: Frames | None = None) -> Apart:
        return self.consistently(lambda: self._read(frames, wanted, Delivery(len(frames), rows)))

    def _read(self, frames: Frames, wanted: Sequence[Wanted], delivery: Delivery) -> Apart:
        for start in range(0, len(frames), FRAMES_AT_ONCE):
            some = self.resolve(frames[start : start + FRAMES_AT_ONCE])
            self.fetch(some, wanted, delivery, start)
        return delivery.apart

    def read_resolved(self, frames: Sequence[Frame], wanted: Sequence[Wanted]) -> Apart:
        delivery = Delivery(len(frames), None)
        self.fetch(frames, wanted, delivery, 0)
        return delivery.apart

    @abc.abstractmethod
    def forms(
        self, frames: Sequence[Frame], names: tuple[str, ...], sizes: bool
    ) -> list[list[Form]]:
        """One attempt at `describe`."""

    @abc.abstractmethod
    def fetch(
        self, frames: Sequence[Frame], wanted: Sequence[Wanted], delivery: Delivery, first: int
    ) -> None:
        """One attempt at a part of `read`, whose frames have the positions from `first` on."""

    # Writing. The recorder calls these; from `begin` on it holds the scene's lock and `self.lock`.

    def adapt(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot as this store will hold it. Raises for what it cannot hold."""
        return snapshot._replace(plan=plan_of(snapshot))

    def admit(self, layout: Layout) -> None:
        """Raise if `layout` cannot be stored beside what the scene holds."""

    def begin(self) -> Appender:
        """Start a segment. The catalog has just been refreshed."""
        storage, catalog = self.storage, self.catalog
        here = catalog.position
        if place_of(here) < place_of(catalog.durable):  # A copy goes on from what it has.
            storage.delete(INDEX)
            storage.delete(MARK)
            storage.sync("store")
            catalog.durable.Clear()
        self.sync_inherited()
        segment = self.next_segment()
        appender = self.appender_type(storage, catalog, segment, segment_name(segment))
        if catalog.lacking:
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(appender.close)
                appender.rewind(catalog.lacking.start - 1)
                catalog.lacking = range(0)
                on_failure.pop_all()
        return appender

    def next_segment(self) -> int:
        known = self.catalog.position.segment, self.catalog.durable.segment
        return max([*known, *segment_numbers(self.storage)]) + 1

    def sync_inherited(self) -> None:
        """A new segment vouches for all before it, including what a killed writer never synced."""
        here = self.catalog.position
        if self.storage.exists(earlier := segment_name(here.segment)):
            self.storage.sync(earlier)
            if here.segment > self.catalog.durable.segment:
                self.storage.sync("store")

    def recover(self) -> None:
        """Finish what a killed writer has left outside the log, once that is synced."""

    @abc.abstractmethod
    def append(
        self, appender: Appender, snapshot: Snapshot, frame: int, time: float | None, coding: Coding
    ) -> None:
        """Store one write."""

    def rewind(self, appender: Appender, frame: int, back_to: Position | None = None) -> None:
        appender.rewind(frame, back_to)

    def sync(self, appender: Appender, is_last: bool) -> None:
        appender.sync(is_last=is_last)

    def fold(self, appender: Appender) -> None:
        """The last `sync` of a scene that becomes one file. The lock is void afterwards."""
        appender.require_in_place()
        with editing(self.storage):
            manifest = _manifest.require_scene(self.storage, self.manifest.identity)
            appender.fold(records.frame((manifest or self.manifest).SerializeToString()))
            for name in (MANIFEST, EDIT_LOCK, WRITE_LOCK):
                self.storage.delete(name)

    def unfold(self) -> None:
        """Give it a manifest and a mark, unless it has. The caller holds the scene's lock."""
        is_first = self.format == "log" and self.catalog.position.segment == 1
        if is_first and not self.storage.has_file(MARK):
            self.edit_manifest(lambda manifest: None)

    @abc.abstractmethod
    def transfer(self, segments: Segments, appender: Appender) -> Callable[[Row, Layout], None]:
        """A function that appends one of this store's writes to another log, with the same values.

        It raises one of DAMAGE, or CorruptSceneError.
        """

    def replace_log(
        self, commit: Callable[[], None], dropped: NDArray[np.int64], history: list[Row]
    ) -> None:
        """`commit` durably puts in place a log that lacks these frames.

        A return to a checkpoint may need the replaced leaves of the writes in `history`.
        """
        commit()


@after_fork
def _renew_locks() -> None:
    """Another thread may have held one when the process forked."""
    for store in _stores:
        store.lock = threading.RLock()
