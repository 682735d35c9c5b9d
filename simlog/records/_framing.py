"""TFRecord framing, shared by event files and scene files.

A record is a little-endian uint64 length, the checksum of those eight bytes, the payload, and the
checksum of the payload.
"""

import functools
import struct
from typing import Any, TypeAlias

from crc32c import crc32c

from simlog.errors import Malformed

# Anything with the buffer protocol whose `len` counts bytes: bytes, memoryview, a uint8 array.
Buffer: TypeAlias = Any

HEAD = 12
TAIL = 4
OVERHEAD = HEAD + TAIL

_LENGTH = struct.Struct("<Q")
_CRC = struct.Struct("<I")
_HEAD = struct.Struct("<QI")


class ShortRecord(Malformed):
    """The bytes end inside a record. At the end of a growing file that is normal."""


class BadRecord(Malformed):
    """A checksum does not match."""


def checksum(data: Buffer) -> int:
    """The masked CRC-32C of `data`."""
    crc = crc32c(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@functools.lru_cache(maxsize=1024)
def head(length: int) -> bytes:
    """The bytes that go before a payload of `length` bytes."""
    return _HEAD.pack(length, checksum(_LENGTH.pack(length)))


def tail(payload: Buffer) -> bytes:
    """The bytes that go after `payload`."""
    return checksum(payload).to_bytes(TAIL, "little")


def frame(payload: Buffer) -> bytes:
    """`payload` as one record."""
    return b"".join((head(len(payload)), payload, tail(payload)))


def payload_length(data: Buffer, offset: int = 0) -> int:
    """The checked length of the record that starts at `offset`."""
    if len(data) - offset < HEAD:
        raise ShortRecord("the file ends inside a record")
    length, crc = _HEAD.unpack_from(data, offset)
    if crc != checksum(data[offset : offset + 8]):
        raise BadRecord("a record's length fails its checksum")
    return length


def unframe(data: Buffer, offset: int = 0) -> Buffer:
    """The checked payload of the record that starts at `offset`, as a slice of `data`."""
    end = offset + HEAD + payload_length(data, offset)
    if len(data) < end + TAIL:
        raise ShortRecord("the file ends inside a record")
    payload = data[offset + HEAD : end]
    if _CRC.unpack_from(data, end)[0] != checksum(payload):
        raise BadRecord("a record fails its checksum")
    return payload
