"""Reading one leaf from its npz file."""

import contextlib
import dataclasses
import io
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import crc32c
import numpy as np
from numpy.typing import NDArray

from simlog.errors import CorruptSceneError
from simlog.scene import _npz_phiflow
from simlog.scene._catalog import damage
from simlog.scene._files import Files, attempt
from simlog.scene._layout import Node
from simlog.scene._leaves import Kind
from simlog.scene._npz_archive import Archive, Header, Member
from simlog.scene._npz_names import file_name, pending_name
from simlog.scene._store import StoredLeaf, row_bytes

# The kinds whose bytes are UTF-8. Their files hold NumPy's text, so that `np.load` shows it.
TEXTUAL = frozenset({Kind.TEXT, Kind.GENERATOR, Kind.STRINGS})
_TRUSTED_BYTES = 1 << 30  # The file must confirm a larger size before memory is taken for it.
_AHEAD = 15  # files fetched from a URL together with the one that is asked for


class Replaced(CorruptSceneError):
    """The leaf's file belongs to a later write than the reader knows of."""


class Place(NamedTuple):
    """Where one leaf of one frame lies."""

    stem: str
    frame: int
    checksum: int | None  # of the whole file; None for another program's

    @property
    def name(self) -> str:
        return file_name(self.stem, self.frame)

    @property
    def pending(self) -> str:
        return pending_name(self.stem, self.frame, self.checksum or 0)

    def fetch(self, read: Callable[[str], bytes | None]) -> tuple[bytes | None, bool]:
        """The file's bytes, if there are any, and whether they are the ones that were written."""
        # The third look finds a file that was renamed between the first and the second.
        for name in (self.name, self.pending, self.name):
            data = read(name)
            if self.checksum is None or (data is not None and crc32c.crc32c(data) == self.checksum):
                return data, data is not None
        return data, False


class Source:
    """What the leaves of one read share. From a URL it fetches several of their files at once.

    `is_current` says whether the log, read to its end, still has a leaf in a given place.
    """

    def __init__(
        self, files: Files, places: Iterable[Place], is_current: Callable[[Place], bool]
    ) -> None:
        self.files = files
        self.is_current = is_current
        self._coming = {} if files.is_local else dict.fromkeys(place.name for place in places)
        self._held: dict[str, bytes | None] = {}

    def read(self, name: str) -> bytes | None:
        if name in self._coming:
            names = [name, *itertools.islice((n for n in self._coming if n != name), _AHEAD)]
            with ThreadPoolExecutor(len(names)) as pool:
                self._held.update(zip(names, pool.map(self.files.read, names), strict=True))
            self._coming = {n: None for n in self._coming if n not in self._held}
        return self._held.pop(name) if name in self._held else self.files.read(name)


class _Located(StoredLeaf):
    def __init__(self, node: Node, file: str, frame: int) -> None:
        self.node, self.dtype = node, node.dtype
        self._file, self._frame = file, frame

    def damage(self, reason: str) -> CorruptSceneError:
        return damage(self._file, self._frame, self.node.name, reason)


class NoneLeaf(_Located):
    """It has no file: the log says all there is to say."""

    shape = (0,)

    def read_into(self, out: NDArray[Any], first_row: int = 0) -> None:
        """There are no bytes."""

    def stored_bytes(self) -> int:
        return 0

    def codecs(self) -> set[str]:
        return set()


class FileLeaf(_Located):
    def __init__(self, source: Source, place: Place, node: Node, shape: tuple[int, ...]) -> None:
        super().__init__(node, f"{source.files.path}/{place.name}", place.frame)
        self.shape = shape
        self._source, self._place = source, place
        self._fetched: bytes | None = None
        if shape and math.prod(shape) * self.dtype.itemsize > _TRUSTED_BYTES:
            with self._archive(check=False) as archive:
                self._member(archive)

    def _member(self, archive: Archive) -> Member:
        member = archive.member(_npz_phiflow.array_member(archive))
        size = math.prod(self.shape) * self.dtype.itemsize
        if size > member.left or (size < member.left and self.node.kind not in TEXTUAL):
            raise ValueError(f"it does not hold an array of the shape {self.shape}")
        return member

    def _replaced(self) -> Replaced:
        return Replaced(f"{self._file} was written again or rewound while it was being read.")

    def _fault(self, reason: str) -> CorruptSceneError:
        return self.damage(reason) if self._source.is_current(self._place) else self._replaced()

    @contextlib.contextmanager
    def _archive(self, *, check: bool) -> Iterator[Archive]:
        """Without `check`, a local file is read only where it is looked at."""
        try:
            with attempt(f"read {self._file}"), contextlib.ExitStack() as resources:
                file = None
                if self._source.files.is_local and not (check and self._place.checksum is not None):
                    with contextlib.suppress(FileNotFoundError):
                        file = resources.enter_context(open(self._file, "rb"))
                yield Archive(file or io.BytesIO(self._bytes()))
        except ValueError as error:
            raise self._fault(str(error)) from None

    def _bytes(self) -> bytes:
        if self._fetched is not None:
            return self._fetched
        data, sound = self._place.fetch(self._source.read)
        if data is None or not sound:
            raise ValueError("the file is missing" if data is None else "it fails its checksum")
        if not self._source.files.is_local:
            self._fetched = data
        return data

    def read_into(self, out: NDArray[Any], first_row: int = 0) -> None:
        if out.dtype != self.dtype or not out.flags.c_contiguous:
            raise TypeError("read_into needs a C-contiguous array of the leaf's dtype")
        with self._archive(check=True) as archive:
            self._decode(archive, out, first_row)

    def _decode(self, archive: Archive, out: NDArray[Any], first_row: int) -> None:
        member = self._member(archive)
        if self.node.kind in TEXTUAL:
            text = member.read(member.left).decode("utf-32-le", "surrogatepass")
            data = np.frombuffer(text.encode("utf-8", "surrogatepass"), np.uint8)
            out[...] = data[first_row : first_row + len(out)]
        elif member.header.fortran:
            whole = np.empty(self.shape[::-1], self.dtype)
            member.read_into(whole)
            out[...] = whole.T[first_row : first_row + len(out)] if out.ndim else whole
        else:
            member.skip(first_row and first_row * row_bytes(self))
            member.read_into(out)
            if self._place.checksum is None:  # Then only the member's own checksum vouches for it.
                member.skip(member.left)

    def stored_bytes(self) -> int:
        with self._archive(check=False) as archive:
            return archive.size

    def codecs(self) -> set[str]:
        with self._archive(check=False) as archive:
            return {"deflate" if archive.is_deflated(archive.names[-1]) else "raw"}


class ForeignLeaf(FileLeaf):
    """A file that another program wrote. Only the file itself says what is in it."""

    def __init__(self, source: Source, place: Place, node: Node, format: str) -> None:
        super().__init__(source, place, node, ())
        with self._archive(check=False) as archive:
            self._header = self._header_in(archive)
            self.dtype, self.shape, _ = self._header
            about = _npz_phiflow.about(archive, self.shape, format)
        self.node = dataclasses.replace(node, dtype=self.dtype, ndim=len(self.shape), about=about)

    def _header_in(self, archive: Archive) -> Header:
        if archive.is_ours and not self._source.is_current(self._place):
            raise self._replaced()
        header = archive.member(_npz_phiflow.array_member(archive)).header
        if header.dtype.hasobject:
            raise ValueError("its array is a pickle of Python objects, which is never run")
        return header

    def _decode(self, archive: Archive, out: NDArray[Any], first_row: int) -> None:
        if self._header_in(archive) != self._header:
            raise self._replaced()
        super()._decode(archive, out, first_row)


class Phiflow1Leaf(StoredLeaf):
    """A leaf as PhiFlow 1 reads it: with a batch axis, and its last axis reversed."""

    def __init__(self, stored: StoredLeaf) -> None:
        self._stored = stored
        self.dtype, self.shape = stored.dtype, _npz_phiflow.phiflow1_shape(stored.shape)
        self.node = dataclasses.replace(stored.node, ndim=len(self.shape))

    def read_into(self, out: NDArray[Any], first_row: int = 0) -> None:
        whole = self._stored.array().reshape(self.shape)
        out[...] = whole[first_row : first_row + len(out), ..., ::-1]

    def damage(self, reason: str) -> CorruptSceneError:
        return self._stored.damage(reason)

    def stored_bytes(self) -> int:
        return self._stored.stored_bytes()

    def codecs(self) -> set[str]:
        return self._stored.codecs()
