"""What the two stores have in common. Both keep a log; they differ in where the leaves lie."""

import abc
import contextlib
import json
import math
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from simlog import records
from simlog.errors import CorruptSceneError, InputTypeError, MissingDataError, suggest
from simlog.proto.scene_pb2 import Entry, Manifest
from simlog.scene import _leaves, _manifest, _scan
from simlog.scene._appender import Appender
from simlog.scene._capture import Snapshot
from simlog.scene._catalog import Catalog
from simlog.scene._files import Files, Handle, close_all
from simlog.scene._layout import Layout, Node
from simlog.scene._rows import STATIC, Row
from simlog.scene._settings import Tolerance
from simlog.scene._view import View

Result = TypeVar("Result")

_MAX_ENTRY = 1 << 26


class Frame(NamedTuple):
    number: int
    view: View
    rows: list[Row]  # of each of the view's layouts


class StoredLeaf(abc.ABC):
    """One leaf of one frame, of which nothing has been decoded yet. Valid inside `Store.open`."""

    __slots__ = ("dtype", "node", "shape")

    node: Node
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @abc.abstractmethod
    def read_into(self, out: NDArray[Any], first_row: int = 0) -> None:
        """Fill the C-contiguous `out`, which has this dtype, from `first_row` of axis 0 onward."""

    @abc.abstractmethod
    def damage(self, reason: str) -> CorruptSceneError:
        """An error that names this leaf's file, frame and name."""

    @abc.abstractmethod
    def stored_bytes(self) -> int:
        """Its size on disk; for one of several leaves in a block, its share."""

    @abc.abstractmethod
    def codecs(self) -> set[str]:
        """The names of the codecs that it was stored with."""

    def about(self) -> dict[str, Any]:
        """What the array adapter said of the leaf."""
        return json.loads(self.node.about or "{}")

    def array(self) -> NDArray[Any]:
        out = np.empty(self.shape, self.dtype)
        if out.dtype.itemsize != self.dtype.itemsize:  # NumPy widens the dtypes S0 and U0.
            return np.ndarray(self.shape, self.dtype, bytearray())
        self.read_into(out)
        return out

    def value(self) -> Any:
        """The Python value that was written."""
        array = self.array()
        try:
            return _leaves.decode(self.node.kind, array)
        except ValueError as error:
            raise self.damage(str(error)) from error


class Opened:
    """Leaves, and the files that they need. It is lighter than an ExitStack."""

    __slots__ = ("handles", "leaves")

    def __init__(self) -> None:
        self.handles: dict[int, Handle] = {}  # by segment
        self.leaves: list[list[StoredLeaf]] = []

    def __enter__(self) -> list[list[StoredLeaf]]:
        return self.leaves

    def __exit__(self, *exception: object) -> None:
        close_all(self.handles)


class Store(abc.ABC):
    """A snapshot of a scene's frames, which `refresh` and this process's writes bring forward."""

    def __init__(self, files: Files, manifest: Manifest | None, format: str) -> None:
        self.files = files
        self.format = format
        self.lock = threading.RLock()  # around every use of the catalog
        self._manifest = manifest
        self._catalog: Catalog | None = None

    @property
    def manifest(self) -> Manifest:
        """Frames can be read without it, so a scene that has lost it raises only here."""
        if self._manifest is None:
            raise _manifest.lost(self.files)
        return self._manifest

    def edit_manifest(self, change: Callable[[Manifest], None]) -> None:
        self._manifest = _manifest.edit(self.files, self.manifest, change)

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
        index = self.files.read("store/index")
        return (index and Catalog.from_index(self.files.path, index)) or Catalog(self.files.path)

    def _advance(self, catalog: Catalog) -> None:
        _scan.advance(catalog, self.files, None)

    def forget(self) -> None:
        """Drop the catalog, so that its next use reads it from the files."""
        self._catalog = None

    def refresh(self) -> None:
        with self.lock:
            catalog, self._catalog = self._catalog, None
            if self._manifest is not None:
                before = self._manifest
                self._manifest = _manifest.read(self.files) or before
                if self._manifest.identity != before.identity or before.unlogged:
                    catalog = None
            if catalog is not None:
                self._advance(catalog)
            self._catalog = catalog or self._load()

    # Reading.

    def frame(self, number: int) -> Frame:
        """Negative numbers count from the end."""
        number = frame_number(number)
        with self.lock:
            catalog = self.catalog
            if number == -1:
                catalog.require_whole()
                found = catalog.rows.last_frame()
            elif number < 0:
                frames = catalog.frames()
                found = int(frames[number]) if -number <= len(frames) else STATIC
            else:
                found = number
            resolved = None if found == STATIC else catalog.resolve(found)
            if resolved is None:
                raise self._missing_frame(number, catalog.frames())
        return Frame(found, *resolved)

    def static(self) -> Frame:
        """The static leaves, as if they were a frame."""
        with self.lock:
            resolved: Any = self.catalog.resolve(STATIC)
        return Frame(STATIC, *resolved)

    def _missing_frame(self, number: int, frames: NDArray[np.int64]) -> MissingDataError:
        held = "It has no frames."
        if len(frames):
            held = f"It has {len(frames)}, from {frames[0]} to {frames[-1]}."
            if frames[0] < number < frames[-1]:
                after = int(np.searchsorted(frames, number))
                held += f" The nearest are {frames[after - 1]} and {frames[after]}."
        return MissingDataError(f"{self.files.path} has no frame {number}. {held}")

    def missing_leaf(self, frame: Frame, name: str) -> MissingDataError:
        place, hint = f"at frame {frame.number}", suggest(name, frame.view.leaves)
        return MissingDataError(f"{self.files.path} has no leaf {name!r} {place}.{hint}")

    def open(self, frames: Sequence[Frame], names: Sequence[str] | None) -> Opened:
        """For each frame, the leaves with these names, or all its leaves."""
        wanted = []
        for frame in frames:
            leaves = frame.view.leaves
            try:
                wanted.append([leaves[name] for name in (leaves if names is None else names)])
            except KeyError as error:
                raise self.missing_leaf(frame, error.args[0]) from None
        opened = Opened()
        try:
            opened.leaves = self._open(frames, wanted, opened.handles)
        except BaseException:
            opened.__exit__()
            raise
        return opened

    @abc.abstractmethod
    def _open(
        self,
        frames: Sequence[Frame],
        wanted: list[list[tuple[int, Node]]],
        handles: dict[int, Handle],
    ) -> list[list[StoredLeaf]]:
        """`wanted` holds, for each frame, each leaf with the position of its row.

        Files that must stay open go into `handles`.
        """

    def about(self, frame: Frame, node: Node) -> dict[str, Any]:
        """What the array adapter said of a leaf or a compound object in this frame."""
        return json.loads(node.about or "{}")

    def consistently(self, read: Callable[[], Result]) -> Result:
        """Call `read`. A store whose files can be replaced under a reader calls it again then."""
        return read()

    def read(
        self,
        numbers: Sequence[int],
        names: Sequence[str] | None,
        consume: Callable[[list[list[StoredLeaf]]], Result],
    ) -> Result:
        """What `consume` makes of the named leaves of each frame. It may be called again."""

        def attempt() -> Result:
            with self.open([self.frame(number) for number in numbers], names) as leaves:
                return consume(leaves)

        return self.consistently(attempt)

    # Writing. The recorder calls these; from `begin` on it holds the scene's lock and `self.lock`.

    def adapt(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot as this store will hold it. Raises for what it cannot hold."""
        return snapshot

    def admit(self, layout: Layout) -> None:  # noqa: B027
        """Raise if `layout` cannot be stored beside what the scene holds."""

    def begin(self) -> Appender:
        """Start a segment. The catalog has just been refreshed."""
        return Appender(self.files, self.catalog)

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


def read_entry(handle: Handle, row: Row) -> Entry:
    """Raises ShortRecord, BadRecord or ValueError if the entry of `row` is not in its place."""
    if not 0 < row.length <= _MAX_ENTRY or not row.blocks <= row.offset < 2**62:
        raise ValueError("its entry is lost")
    try:
        entry = Entry.FromString(records.unframe(handle.read(row.offset, row.length)))
    except DecodeError as error:
        raise ValueError("its entry is malformed") from error
    write = entry.write
    if (entry.offset, write.frame, write.structure) != (row.offset, row.frame, row.structure):
        raise ValueError("another write's entry is in its place")
    return entry


def frame_number(frame: Any) -> int:
    if type(frame) is int:
        return frame
    if not isinstance(frame, bool):
        with contextlib.suppress(TypeError):
            return operator.index(frame)
    raise InputTypeError(f"A frame number must be an integer, not {frame!r}.")


def row_bytes(leaf: StoredLeaf) -> int:
    return math.prod(leaf.shape[1:]) * leaf.dtype.itemsize
