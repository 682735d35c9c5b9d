"""Reads the Blosc 1 buffers that earlier releases wrote: LZ4, with or without a shuffle of bytes.

The libraries that hold all of Blosc keep threads and settings for the whole process, and numcodecs
also fixes multiprocessing's start method. So only LZ4 comes from a library.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.errors import Malformed
from simlog.records import Buffer

# The flags, an item's size, the decoded size, a block's decoded size, and the buffer's own size
_HEAD = struct.Struct("<2xBBIII")
_SHUFFLED, _COPIED, _UNSPLIT, _LZ4 = 0x01, 0x02, 0x10, 0x20


def decode(data: Buffer, out: NDArray[Any]) -> None:
    """Fill a C-contiguous array. Raises Malformed."""
    data, target = memoryview(data), np.frombuffer(out, np.uint8)
    if len(data) < _HEAD.size:
        raise Malformed("a block is cut short")
    flags, width, size, block_size, own_size = _HEAD.unpack_from(data)
    if (size, own_size) != (out.nbytes, len(data)):
        raise Malformed("a block declares the wrong size")
    if flags & _COPIED and own_size == _HEAD.size + size:
        target[:] = np.frombuffer(data, np.uint8, offset=_HEAD.size)
        return
    if flags & ~(_SHUFFLED | _UNSPLIT) != _LZ4:
        raise Malformed("a block has options of Blosc that simlog never used")
    if not width or not block_size or size % width or block_size % width:
        raise Malformed("a block does not hold whole items")
    for number, start in enumerate(range(0, size, block_size)):
        block = target[start : start + block_size]
        # A shuffled block has byte 0 of every item, then byte 1, and so on.
        is_shuffled = flags & _SHUFFLED and width > 1
        stored = np.empty_like(block) if is_shuffled else block
        streams = 1 if flags & _UNSPLIT or len(block) < block_size else width
        at = _number_at(data, _HEAD.size + 4 * number)
        for stream in stored.reshape(streams, -1):
            at = _read_stream(data, at, stream)
        if is_shuffled:
            for byte, plane in enumerate(stored.reshape(width, -1)):
                block[byte::width] = plane


def _number_at(data: memoryview, at: int) -> int:
    if at + 4 > len(data):
        raise Malformed("a block is cut short")
    return int.from_bytes(data[at : at + 4], "little")


def _read_stream(data: memoryview, at: int, out: NDArray[np.uint8]) -> int:
    """Returns where the next stream begins."""
    import cramjam  # Only older scenes need it.

    end = at + 4 + _number_at(data, at)
    if end > len(data):
        raise Malformed("a block is cut short")
    stream = data[at + 4 : end]
    if len(stream) == len(out):  # It did not shrink.
        out[:] = np.frombuffer(stream, np.uint8)
        return end
    try:
        size = cramjam.lz4.decompress_block_into(stream, out.data, len(out))
    except cramjam.DecompressionError as error:
        raise Malformed(f"a block cannot be decompressed ({error})") from error
    if size != len(out):
        raise Malformed("a block cannot be decompressed to its size")
    return end
