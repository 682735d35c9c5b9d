"""One npz file: a zip archive of npy members.

`zipfile` reads the directory. The members are written and inflated here, because it can use
neither ISA-L nor several cores.
"""

import ast
import functools
import math
import os
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from isal import isal_zlib
from numpy.lib import format as npy
from numpy.typing import NDArray

from simlog._codec import octets
from simlog._model import is_extended
from simlog._storage import after_fork, in_order
from simlog.errors import UNPARSABLE, Malformed
from simlog.records import Buffer

_COMMENT = b"simlog"
_CHUNK = 1 << 20
_READ_STEP = 1 << 17  # fits the cache
_ZIP64_FROM = 0xFFFFFFFF
_MAX_RATIO = 1032  # Deflate cannot do better.
_MAX_HEADER = 1 << 20
_MAX_SMALL_MEMBER = 1 << 24
_SECTOR = 512

_LOCAL = struct.Struct("<4s5H3I2H")
_CENTRAL = struct.Struct("<4s6H3I5H2I")
_END = struct.Struct("<4s4H2IH")
_END64 = struct.Struct("<4sQ2H2I4Q4sIQI")  # with its locator
_JANUARY_1980 = 33  # One date for all, so that equal arrays give equal files.


def encode(members: Mapping[str, NDArray[Any]], compression: str, threads: int) -> list[Buffer]:
    """The file, in pieces."""
    pieces: list[Buffer] = []
    directory, offset = b"", 0
    for name, array in members.items():
        header = _header(array.dtype, array.shape)
        values = octets(np.ascontiguousarray(array)) if array.nbytes else np.empty(0, np.uint8)
        body: list[Buffer] = [header, values]
        method = zipfile.ZIP_STORED if compression == "none" else zipfile.ZIP_DEFLATED
        if method == zipfile.ZIP_DEFLATED:
            deflate = functools.partial(_deflate, compression, header, values)
            body = list(in_order(deflate, range(0, len(values) or 1, _CHUNK), threads))
        size, packed = len(header) + len(values), sum(map(len, body))
        crc = isal_zlib.crc32(values.data, isal_zlib.crc32(header))
        local, central = _records(f"{name}.npy".encode(), method, crc, size, packed, offset)
        pieces += (local, *body)
        directory += central
        offset += len(local) + packed
    return [*pieces, directory + _end(len(members), len(directory), offset)]


def _deflate(compression: str, header: bytes, values: NDArray[np.uint8], start: int) -> bytes:
    """Chunks that end on a byte boundary join into one stream, so each can have its own core."""
    library: Any = zlib if compression == "small" else isal_zlib
    packer = library.compressobj(9 if compression == "small" else 1, zlib.DEFLATED, -15, 9)
    parts = [] if start else [packer.compress(header)]
    parts.append(packer.compress(values[start : start + _CHUNK].data))
    last = start + _CHUNK >= len(values)
    return b"".join([*parts, packer.flush(library.Z_FINISH if last else library.Z_FULL_FLUSH)])


def _records(
    name: bytes, method: int, crc: int, size: int, packed: int, offset: int
) -> tuple[bytes, bytes]:
    """A member's local header, and its line in the directory."""
    version, near, far = 20, b"", b""
    if max(size, packed, offset) >= _ZIP64_FROM:
        near = struct.pack("<2H2Q", 1, 16, size, packed)
        far = struct.pack("<2H3Q", 1, 24, size, packed, offset)
        version, size, packed, offset = 45, 0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF
    shared = (version, 0, method, 0, _JANUARY_1980, crc, packed, size, len(name))
    local = _LOCAL.pack(b"PK\3\4", *shared, len(near))
    central = _CENTRAL.pack(b"PK\1\2", version, *shared, len(far), 0, 0, 0, 0, offset)
    return local + name + near, central + name + far


def _end(count: int, size: int, offset: int) -> bytes:
    wide = b""
    if offset >= _ZIP64_FROM:
        record = (b"PK\6\6", 44, 45, 45, 0, 0, count, count, size, offset)
        wide, offset = _END64.pack(*record, b"PK\6\7", 0, offset + size, 1), 0xFFFFFFFF
    return wide + _END.pack(b"PK\5\6", 0, 0, count, count, size, offset, len(_COMMENT)) + _COMMENT


@functools.lru_cache(maxsize=1024)
def _header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    described: Any = f"|V{dtype.itemsize}"  # for fields that overlap, which npy cannot describe
    if is_extended(dtype):
        described = np.dtype(f"u{dtype.itemsize}").str
    else:
        try:
            fields = npy.dtype_to_descr(npy.drop_metadata(dtype))
            npy.descr_to_dtype(fields)
            described = fields
        except (ValueError, TypeError):
            pass
    text = repr({"descr": described, "fortran_order": False, "shape": shape}).encode()
    version, width = (1, 2) if text.isascii() and len(text) < 65000 else (3, 4)
    text += b" " * (-(9 + width + len(text)) % 64) + b"\n"
    return npy.magic(version, 0) + len(text).to_bytes(width, "little") + text


def is_unfinished(data: bytes) -> bool:
    """Whether a file of ours looks as if power failed before it reached the disk."""
    sectors = np.frombuffer(data, np.uint8, len(data) // _SECTOR * _SECTOR).reshape(-1, _SECTOR)
    return not data.endswith(_COMMENT) or not sectors.any(axis=1).all()


class Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


# Python 3.11's parser keeps one count of its depth for all threads, and fails if they meet in it.
_parsing = threading.RLock()


@after_fork
def _renew_lock() -> None:
    global _parsing
    _parsing = threading.RLock()


@functools.lru_cache(maxsize=1024)
def _parse(data: bytes, encoding: str) -> Header:
    try:
        with _parsing:
            fields = ast.literal_eval(data.decode(encoding).strip())
        shape, dtype = tuple(fields["shape"]), npy.descr_to_dtype(fields["descr"])
        header = Header(dtype, shape, bool(fields["fortran_order"]))
    except (SyntaxError, MemoryError, *UNPARSABLE) as error:
        raise Malformed("an array's header is malformed") from error
    sound = all(type(size) is int and size >= 0 for size in shape) and len(shape) < 64
    if not sound or dtype.shape or math.prod(filter(None, shape)) * (dtype.itemsize or 1) >> 62:
        raise Malformed(f"an array has the impossible shape {shape}")
    return header


class Member:
    """An array's header, and its bytes as a stream."""

    def __init__(self, file: BinaryIO, info: zipfile.ZipInfo, position: int) -> None:
        self._chunks = _chunks(file, info, position)
        self._held = memoryview(b"")
        self.left = info.file_size
        start = self.read(8)
        if not start.startswith(npy.MAGIC_PREFIX) or start[6] not in (1, 2, 3):
            raise Malformed(f"its member {info.filename!r} is not a NumPy array")
        length = int.from_bytes(self.read(2 if start[6] == 1 else 4), "little")
        if length > _MAX_HEADER:
            raise Malformed("an array's header is too long")
        self.header = _parse(self.read(length), "utf-8" if start[6] == 3 else "latin-1")
        if not self.header.dtype.hasobject and self.header.nbytes != self.left:
            raise Malformed(f"the shape {self.header.shape} does not fit {self.left} bytes")

    def _take(self, count: int) -> Iterator[memoryview]:
        if count > self.left:
            raise Malformed("an array ends early")
        self.left -= count
        while count:
            self._held = self._held or memoryview(next(self._chunks))
            piece, self._held = self._held[:count], self._held[count:]
            count -= len(piece)
            yield piece
        if not self.left:
            next(self._chunks, None)  # The checksum is tested after the last chunk.

    def read(self, count: int) -> bytes:
        return b"".join(self._take(count))

    def skip(self, count: int) -> None:
        for _ in self._take(count):
            pass

    def read_into(self, out: NDArray[Any]) -> None:
        """Fill the C-contiguous `out` with the next bytes."""
        target, start = octets(out).data if out.nbytes else memoryview(b""), 0
        for piece in self._take(out.nbytes):
            target[start : start + len(piece)] = piece
            start += len(piece)


def _chunks(file: BinaryIO, info: zipfile.ZipInfo, position: int) -> Iterator[bytes]:
    """Exactly as many bytes as the directory declares, or Malformed."""
    end, left, crc = position + info.compress_size, info.file_size, 0
    inflater = isal_zlib.decompressobj(-15) if info.compress_type else None
    step = 4096  # A short first step serves those who want only the header.
    while left:
        data = inflater.unconsumed_tail if inflater else b""
        if not data:
            file.seek(position)
            data = file.read(min(step, end - position))
            position += len(data)
        try:
            chunk = inflater.decompress(data, min(step, left)) if inflater else data[:left]
        except isal_zlib.error as error:  # type: ignore[misc]
            raise Malformed(f"it cannot be decompressed ({error})") from error
        if not chunk and (not data or (inflater and inflater.eof)):
            raise Malformed("an array ends early")
        left, crc, step = left - len(chunk), isal_zlib.crc32(chunk, crc), _READ_STEP
        yield chunk
    if crc != info.CRC:
        raise Malformed("an array fails its checksum")


class Archive:
    """Whatever is wrong with the bytes raises Malformed, with the reason."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = file.seek(0, os.SEEK_END)
        try:
            with zipfile.ZipFile(file) as directory:
                infos, comment = directory.infolist(), directory.comment
        except (zipfile.BadZipFile, NotImplementedError, struct.error, *UNPARSABLE) as error:
            raise Malformed("it is cut short, or is not an npz file") from error
        # No checksum covers the directory, and one wrong byte there can hide or rename a member.
        file.seek(self.size - len(comment) - _END.size)
        end = _END.unpack(file.read(_END.size)) if infos else ()
        if not infos or end[4] not in (len(infos), 0xFFFF):
            raise Malformed("its directory is empty or incomplete")
        # A loss of power may have cut the comment short, or zeroed its end.
        self.is_ours = end[7] == len(_COMMENT) and _COMMENT.startswith(comment.rstrip(b"\0"))
        self._infos = {info.filename.removesuffix(".npy"): info for info in infos}
        self._starts = {name: self._start(info) for name, info in self._infos.items()}
        self.names = list(self._infos)

    def _start(self, info: zipfile.ZipInfo) -> int:
        """Where a member's bytes begin."""
        if 0 <= info.header_offset <= self.size - _LOCAL.size - info.compress_size:
            self._file.seek(info.header_offset)
            magic, *_, length, extra = _LOCAL.unpack(self._file.read(_LOCAL.size))
            name = self._file.read(length)
            encoding = "utf-8" if info.flag_bits & 0x800 else "cp437"
            if (magic, name) == (b"PK\3\4", info.orig_filename.encode(encoding)):
                return info.header_offset + _LOCAL.size + length + extra
        raise Malformed("a member is not where its directory says")

    def is_deflated(self, name: str) -> bool:
        return self._infos[name].compress_type == zipfile.ZIP_DEFLATED

    def member(self, name: str) -> Member:
        info = self._infos[name]
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Malformed(f"its member {name!r} is compressed in a way that NumPy never uses")
        if info.file_size > _MAX_RATIO * info.compress_size:
            raise Malformed(f"its member {name!r} declares more bytes than the file can hold")
        return Member(self._file, info, self._starts[name])

    def small(self, name: str) -> tuple[Header, bytes]:
        """The whole of a member that describes the array."""
        member = self.member(name)
        if member.left > _MAX_SMALL_MEMBER:
            raise Malformed(f"its member {name!r} is too large to be a description")
        return member.header, member.read(member.left)
