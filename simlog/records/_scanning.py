"""Finds and checks the records of a file, many at a time."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from simlog.records._framing import (
    HEAD,
    OVERHEAD,
    TAIL,
    BadRecord,
    Buffer,
    ShortRecord,
    payload_length,
)

_BLOCK = 1 << 22
# No record reaches 4 GiB, so the upper half of a length is zero, and the lower half is not.
_POSSIBLE_HEAD = re.compile(rb"(?s)(?=(?!\0{4}).{4}\0{4})")


class Block(NamedTuple):
    """A stretch of a file, and the sound records in it."""

    offset: int  # Of `data` in the file.
    data: bytes
    starts: NDArray[np.int64]  # Of the payloads in `data`.
    lengths: NDArray[np.int64]
    damage: list[tuple[int, str]]  # Offsets in the file, and what is wrong there.
    end: int  # The offset in the file at which reading goes on.
    lost: bool  # Whether `end` lies in damaged bytes, and not at the start of a record.


def gather(data: bytes, starts: NDArray[np.int64], dtype: str) -> NDArray[Any]:
    """The values of `dtype` that begin at each of `starts`, which need not be aligned."""
    count = max(0, len(data) - np.dtype(dtype).itemsize + 1)
    return np.ndarray((count,), dtype, data, strides=(1,))[starts]


def next_head(data: bytes, position: int) -> tuple[int, bool]:
    """The first sound length from `position` on, or else the place to search on from."""
    for candidate in _POSSIBLE_HEAD.finditer(data, position):
        try:
            payload_length(data, candidate.start())
        except BadRecord:
            continue
        except ShortRecord:
            break
        return candidate.start(), False
    return max(position, len(data) - HEAD + 1), True


def _split(data: bytes, offset: int, lost: bool) -> Block:
    starts: list[int] = []
    crcs: list[int] = []
    damage = []
    checked: dict[bytes, int] = {}  # Most records have one of a few lengths.
    position, lost = next_head(data, 0) if lost else (0, False)
    size = len(data)
    while not lost:
        start = position + HEAD
        length = checked.get(head := data[position:start])
        if length is None:
            try:
                length = checked[head] = payload_length(head)
            except ShortRecord:
                break
            except BadRecord as error:
                damage.append((offset + position, str(error)))
                position, lost = next_head(data, position + 1)
                continue
        end = start + length
        if end + TAIL > size:
            break
        starts.append(start)
        crcs.append(crc32c(data[start:end]))
        position = end + TAIL
    at, crc = np.fromiter(starts, np.int64), np.fromiter(crcs, np.uint32)
    extent = gather(data, at - HEAD, "<i8")
    masked = ((crc >> 15) | (crc << 17)) + np.uint32(0xA282EAD8)
    sound = masked == gather(data, at + extent, "<u4")
    damage += [(offset + start - HEAD, "a record fails its checksum") for start in at[~sound]]
    return Block(offset, data, at[sound], extent[sound], damage, offset + position, lost)


def blocks(
    read: Callable[[int, int], Buffer], offset: int, size: int, lost: bool = False
) -> Iterator[Block]:
    """The records between `offset` and `size`. One that is not yet whole is left for later.

    `read` takes an offset and a length.
    """
    wanted = _BLOCK
    while size - offset >= OVERHEAD:
        data = bytes(read(offset, min(wanted, size - offset)))
        block = _split(data, offset, lost)
        if block.end > offset:
            yield block
            offset, lost, wanted = block.end, block.lost, _BLOCK
        elif len(data) < wanted:
            return
        else:
            lost, wanted = False, payload_length(data) + OVERHEAD
            if wanted > size - offset:
                return
