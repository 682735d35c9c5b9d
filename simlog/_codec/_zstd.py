"""zstd, with contexts for each thread. The compiled core calls back to here.

So the core needs no zstd library to link with, and builds wherever there is a compiler.
"""

import threading

import zstandard

from simlog.records import Buffer


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def compress(data: Buffer) -> bytes:
    return _contexts.compressor.compress(data)


def decompress(frame: Buffer, capacity: int) -> bytes:
    """Nothing unless `frame` is one sound frame that states a size of at most `capacity`."""
    try:
        if not 0 < zstandard.frame_content_size(frame) <= capacity:
            return b""
        return _contexts.decompressor.decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError:
        return b""
