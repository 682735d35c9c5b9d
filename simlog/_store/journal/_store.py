"""What the two stores have in common. Both keep a log; they differ in where the leaves lie."""

import abc
import math
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from simlog._model import (
    STATIC,
    Apart,
    Delivery,
    Form,
    Frames,
    Layout,
    Node,
    Snapshot,
    Source,
    Stored,
    Tolerance,
    View,
    Wanted,
    frame_number,
    structure_cache,
    trim_caches,
)
from simlog._storage import Storage, after_fork
from simlog._store.journal import _manifest, _scan
from simlog._store.journal._appender import Appender
from simlog._store.journal._catalog import Catalog
from simlog._store.journal._description import read_properties
from simlog._store.journal._names import INDEX
from simlog._store.journal._rows import Row
from simlog.errors import CorruptSceneError, SceneNotFoundError
from simlog.proto.scene_pb2 import Entry, Manifest

Result = TypeVar("Result")

_FRAMES_AT_ONCE = 256

_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


class Replaced(CorruptSceneError):
    """A leaf's file belongs to a later write than the reader knows of."""


class Frame(NamedTuple):
    number: int
    view: View
    rows: list[Row]  # of each of the view's layouts


class Part:
    """Those of some leaves that one write of a frame holds."""

    __slots__ = ("index", "leaves")

    def __init__(self, index: int) -> None:
        self.index = index  # of the write among the frame's
        self.leaves: list[tuple[int, Node]] = []  # each with its position among those asked for


class Store(Source):
    """A snapshot of a scene's frames, which `refresh` and this process's writes bring forward."""

    def __init__(self, storage: Storage, manifest: Manifest | None, format: str) -> None:
        self.storage = storage
        self.path, self.requests = storage.path, storage.requests
        self.format = format
        self.lock = threading.RLock()  # around every use of the catalog
        self.identity = manifest and manifest.identity
        self._manifest = manifest
        self._catalog: Catalog | None = None
        _stores.add(self)
        weakref.finalize(self, trim_caches).atexit = False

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

    def _load(self) -> Catalog:
        catalog = self._indexed()
        self._advance(catalog)
        return catalog

    def _indexed(self) -> Catalog:
        """What the index says; nothing, if it is absent or damaged."""
        index = self.storage.read(INDEX)
        return (index and Catalog.from_index(self.path, index)) or Catalog(self.path)

    def _advance(self, catalog: Catalog) -> None:
        _scan.advance(catalog, self.storage, None)

    def forget(self) -> None:
        """Drop the catalog, so that its next use reads it from the files."""
        self._catalog = None

    def refresh(self) -> None:
        with self.lock:
            catalog, self._catalog = self._catalog, None
            if self._manifest is not None:
                before = self._manifest
                self._manifest = _manifest.read_manifest(self.storage) or before
                if self._manifest.identity != before.identity or before.unlogged:
                    catalog = None
            if catalog is not None:
                self._advance(catalog)
            self._catalog = catalog or self._load()

    def salvage(self, catalog: Catalog) -> None:
        """Show `catalog` in place of what the log says."""
        self._catalog = catalog

    def require_same_scene(self) -> None:
        """Refuse to change a scene that took the place of the one that was opened."""
        known, stored = self.manifest, _manifest.read_manifest(self.storage)
        if known.identity and (stored is None or stored.identity != known.identity):
            raise SceneNotFoundError(
                f"The scene that was opened at {self.path} has been removed. "
                "Open the path again with Scene.at."
            )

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

    def properties(self) -> dict[str, Any]:
        return read_properties(self.storage)

    def declared(self) -> dict[str, dict[str, Any]]:
        return _manifest.declared_in(self.manifest, self.storage)

    def revision(self) -> object:
        return str(self.catalog.position), self.manifest.identity, self.manifest.annotations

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

    def parts(self, frame: Frame, names: tuple[str, ...]) -> list[Part]:
        try:
            return _parts(frame.view, names)
        except KeyError as error:
            raise self.missing_leaf(frame.number, frame.view, error.args[0]) from None

    def consistently(self, read: Callable[[], Result]) -> Result:
        """Call `read`. A store whose files can be replaced under a reader calls it again then."""
        return read()

    def describe(
        self, frames: Frames, names: Sequence[str], *, sizes: bool = False
    ) -> list[list[Form]]:
        return self.consistently(lambda: self.forms(self.resolve(frames), tuple(names), sizes))

    def read(self, frames: Frames, wanted: Sequence[Wanted], rows: Frames | None = None) -> Apart:
        def attempt() -> Apart:
            delivery = Delivery(len(frames), rows)
            for start in range(0, len(frames), _FRAMES_AT_ONCE):
                some = self.resolve(frames[start : start + _FRAMES_AT_ONCE])
                self.fetch(some, wanted, delivery, start)
            return delivery.apart

        return self.consistently(attempt)

    def leaves_of(self, frame: Frame, names: Sequence[str]) -> dict[str, Stored]:
        """Some leaves of a frame as it was resolved, whatever has been written since."""
        delivery = Delivery(1, None)
        self.fetch([frame], list(map(Wanted, names)), delivery, 0)
        return {name: delivery.apart[name, 0] for name in names}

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
        return snapshot

    def admit(self, layout: Layout) -> None:
        """Raise if `layout` cannot be stored beside what the scene holds."""

    def begin(self) -> Appender:
        """Start a segment. The catalog has just been refreshed."""
        return Appender(self.storage, self.catalog)

    @abc.abstractmethod
    def append(
        self,
        appender: Appender,
        entry: Entry,
        snapshot: Snapshot,
        compression: str,
        tolerance: Tolerance,
    ) -> None:
        """Store one write, whose frame and time are in `entry`."""

    def rewind(self, appender: Appender, frame: int) -> None:
        appender.rewind(frame)

    def sync(self, appender: Appender) -> None:
        appender.sync()


@structure_cache(lambda view, names: len(names))
def _parts(view: View, names: tuple[str, ...]) -> list[Part]:
    parts: dict[int, Part] = {}
    for position, name in enumerate(names):
        index, node = view.leaves[name]
        if index not in parts:
            parts[index] = Part(index)
        parts[index].leaves.append((position, node))
    return list(parts.values())


@after_fork
def _renew_locks() -> None:
    """Another thread may have held one when the process forked."""
    for store in _stores:
        store.lock = threading.RLock()
