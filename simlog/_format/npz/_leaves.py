"""Reading one leaf from its npz file."""

import contextlib
import functools
import io
import math
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import crc32c
import numpy as np
from numpy.typing import NDArray

from simlog._format.journal import Replaced, damage
from simlog._format.npz import _phiflow
from simlog._format.npz._archive import Archive, Member
from simlog._format.npz._names import PENDING_FOLDER, REPLACED_FOLDER, file_name, pending_name
from simlog._model import Delivery, Form, Kind, Picks, Wanted, pieces, take
from simlog._storage import Disk, Storage, attempt
from simlog.errors import Malformed

# The kinds whose bytes are UTF-8. Their files hold NumPy's text, so that `np.load` shows it.
TEXTUAL = frozenset({Kind.TEXT, Kind.GENERATOR, Kind.STRINGS})
_TRUSTED_BYTES = 1 << 30  # The file must confirm a larger size before memory is taken for it.
_SLAB_BYTES = 1 << 20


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

    @property
    def replaced(self) -> str:
        return REPLACED_FOLDER + self.pending.removeprefix(PENDING_FOLDER)

    def fetch_replaced(self, read: Callable[[str], bytes | None]) -> bytes | None:
        """The file's bytes from where they were set aside, if they are there and sound."""
        data = read(self.replaced)
        return data if data and self.checksum in (None, crc32c.crc32c(data)) else None

    def fetch(self, read: Callable[[str], bytes | None]) -> tuple[bytes | None, bool]:
        """The file's bytes, if there are any, and whether they are the ones that were written."""
        # The last look finds a file that was renamed between the first and the second.
        for name in (self.name, self.pending, self.replaced, self.name):
            data = read(name)
            if self.checksum is None or (data is not None and crc32c.crc32c(data) == self.checksum):
                return data, data is not None
        return data, False


class LeafFile(NamedTuple):
    storage: Storage
    format: str
    # Says whether the log, read to its end, still has a leaf in a given place.
    is_current: Callable[[Place], bool]
    name: str
    place: Place | None  # None has no file: the log says all there is to say.
    logged: Form | None  # Of another program's file, only the file itself says what is in it.

    def describe(self, sizes: bool) -> Form:
        form = self.logged
        if self.place and (form is None or sizes or form.nbytes > _TRUSTED_BYTES):
            with self._archive(self.place, check=False) as archive:
                form, _ = self._member(self.place, archive)
                if sizes:
                    codec = "deflate" if archive.is_deflated(archive.names[-1]) else "raw"
                    form = form._replace(stored_bytes=archive.size, codecs=frozenset([codec]))
        assert form is not None
        return self._shown(form)

    def deliver(self, delivery: Delivery, wanted: Wanted, position: int) -> None:
        if self.place is None:
            delivery.put(wanted, position, self.describe(False), lambda out, picks: None)
            return
        with self._archive(self.place, check=True) as archive:
            form, member = self._member(self.place, archive)
            fill = functools.partial(self._fill, member, form)
            delivery.put(wanted, position, self._shown(form), fill)
            if self.logged is None:  # Then only the member's own checksum vouches for it.
                member.skip(member.left)

    def _is_phiflow1(self, form: Form) -> bool:
        return self.format == "phiflow1" and _phiflow.has_phiflow1_axes(form)

    def _shown(self, form: Form) -> Form:
        """PhiFlow 1 reads a leaf with a batch axis, and with its last axis reversed."""
        if self._is_phiflow1(form):
            return form._replace(shape=_phiflow.phiflow1_shape(form.shape))
        return form

    @contextlib.contextmanager
    def _archive(self, place: Place, *, check: bool) -> Iterator[Archive]:
        """Without `check`, the file is read only where it is looked at, if that costs no more."""
        path = f"{self.storage.path}/{place.name}"
        try:
            with attempt(f"read {path}"), self._opened(place, check) as file:
                yield Archive(file)
        except Malformed as error:
            if not self.is_current(place):
                message = f"{path} was written again or rewound while it was being read."
                raise Replaced(message) from None
            raise damage(path, place.frame, self.name, error) from None

    def _opened(self, place: Place, check: bool) -> BinaryIO:
        if isinstance(self.storage, Disk) and not (check and place.checksum is not None):
            with contextlib.suppress(FileNotFoundError):
                return self.storage.stream(place.name)
        # Another program's file has no checksum, which would show that a cached one is stale.
        read = self.storage.read if place.checksum is None else self.storage.read_cached
        data, sound = place.fetch(read)
        if data is None or not sound:
            raise Malformed("the file is missing" if data is None else "it fails its checksum")
        return io.BytesIO(data)

    def _member(self, place: Place, archive: Archive) -> tuple[Form, Member]:
        form, member = self.logged, archive.member(_phiflow.array_member(archive))
        if form is not None:
            if form.nbytes > member.left or (
                form.nbytes < member.left and form.kind not in TEXTUAL
            ):
                raise Malformed(f"it does not hold an array of the shape {form.shape}")
            return form, member
        if archive.is_ours and not self.is_current(place):
            raise Malformed("it is a later write's")
        dtype, shape, _ = member.header
        if dtype.hasobject:
            raise Malformed("its array is a pickle of Python objects, which is never run")
        return Form(Kind.ARRAY, dtype, shape, _phiflow.about(archive, shape, self.format)), member

    def _fill(self, member: Member, form: Form, out: NDArray[Any], picks: Picks | None) -> None:
        shape = form.shape
        if form.kind in TEXTUAL:
            out[...] = _utf8(member, len(out))
        elif member.header.fortran or self._is_phiflow1(form):
            whole = np.empty(shape[::-1] if member.header.fortran else shape, form.dtype)
            member.read_into(whole)
            whole = whole.T if member.header.fortran else whole
            if self._is_phiflow1(form):
                whole = whole.reshape(self._shown(form).shape)[..., ::-1]
            out[...] = take(whole, picks)
        elif not picks or not out.size:
            member.read_into(out)
        else:
            row = math.prod(shape[1:]) * form.dtype.itemsize
            rows, end = max(_SLAB_BYTES // row, 1), member.left
            for piece in pieces(shape, (rows, *shape[1:]), picks):
                member.skip(piece.number * rows * row - (end - member.left))
                member.read_into(slab := np.empty(piece.shape, form.dtype))
                out[piece.place] = take(slab, piece.picks)


def _utf8(member: Member, size: int) -> NDArray[np.uint8]:
    try:
        text = member.read(member.left).decode("utf-32-le", "surrogatepass")
    except UnicodeDecodeError as error:
        raise Malformed("its text holds a number that is no character") from error
    data = np.frombuffer(text.encode("utf-8", "surrogatepass"), np.uint8)
    if len(data) != size:
        raise Malformed("its text has another length than was written")
    return data
