"""The codecs. Each block records its own, so any may decline a block and new ones can be added."""

import ctypes
import enum
import functools
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.records import Buffer
from simlog.scene import _lossy, _residuals

COMPRESSIONS = ("none", "fast", "small")

# Compression must save this share of a block, or reading it back is not worth the time.
_WORTHWHILE = 1 / 32
_BLOSC_HEAD = struct.Struct("<4xI4xI")  # the decoded and the encoded size


class Codec(enum.IntEnum):
    """The numbers are part of the format."""

    RAW = 0
    BLOSC = 1
    ZSTD = 2
    DELTA = 3
    QUANTISED = 4


@functools.cache
def _blosc() -> Any:
    import blosc

    # These settings are the library's only ones, and change speed alone. Releasing the GIL also
    # selects its lock-free entry points, which work after a fork and ignore BLOSC_* variables.
    blosc.set_releasegil(True)
    blosc.set_nthreads(1)
    return blosc


def octets(block: NDArray[Any]) -> NDArray[np.uint8]:
    """The bytes of a C-contiguous array, without a copy."""
    return np.frombuffer(block, np.uint8)


def encode(block: NDArray[Any], compression: str, bound: float) -> tuple[Codec, Buffer]:
    """`block` is C-contiguous and not empty. `bound` is the error allowed; 0 for none."""
    raw = octets(block)
    if bound and (data := _lossy.encode(block, bound)) and len(data) < len(raw):
        return Codec.QUANTISED, data
    if compression == "none" or len(raw) > 1 << 30:
        return Codec.RAW, raw
    if compression == "fast":
        width = block.itemsize if block.itemsize < 256 else 1
        shuffle = _blosc().NOSHUFFLE if _is_sparse(block) else _blosc().SHUFFLE
        codec, data = Codec.BLOSC, _blosc().compress(raw, width, 5, shuffle, "lz4")
    else:
        codec, data = _smallest(block, raw)
    return (codec, data) if len(data) < len(raw) * (1 - _WORTHWHILE) else (Codec.RAW, raw)


def _is_sparse(block: NDArray[Any]) -> bool:
    """Whether floats are mostly plateaus. Shuffling bytes would repeat each edge in each plane."""
    if block.dtype.kind != "f" or block.itemsize > 8:
        return False
    bits = block.ravel().view(f"u{block.itemsize}")
    step = len(bits) // 256 | 1  # odd, so that it does not follow a column
    same = bits[:-1:step] == bits[1::step]
    return 2 * int(np.count_nonzero(same)) > len(same)


def _smallest(block: NDArray[Any], raw: Buffer) -> tuple[Codec, bytes]:
    integers = _as_integers(block)
    if integers is None:
        return Codec.ZSTD, _residuals.compress(raw)
    values = np.ascontiguousarray(_residuals.planar(integers))
    data = _residuals.encode(_order(values) if block.dtype.kind in "fc" else values)
    # Differences smear the edges of sparse fields and hide repeated values.
    if len(data) > len(raw) * 0.4 and len(_residuals.compress(raw[:16384])) > 16384 * 0.7:
        return Codec.DELTA, data
    plain = _residuals.compress(raw)
    return (Codec.ZSTD, plain) if len(plain) < len(data) else (Codec.DELTA, data)


def _as_integers(block: NDArray[Any]) -> NDArray[Any] | None:
    if block.dtype.kind == "c":
        block = block.reshape(*block.shape, 1).view(block.real.dtype)
    if block.dtype.kind in "fiumM" and block.itemsize <= 8 and block.dtype.isnative:
        return block.view(f"i{block.itemsize}")
    return None


def _order(bits: NDArray[Any]) -> NDArray[Any]:
    """Map floats' bits to integers in the floats' order. It is its own inverse."""
    flips = bits >> (8 * bits.itemsize - 1)
    flips &= np.iinfo(bits.dtype).max
    flips ^= bits
    return flips


def decode(codec: int, data: Buffer, out: NDArray[Any]) -> None:
    """Fill the C-contiguous `out`. Raises ValueError if `data` does not hold such a block."""
    if codec == Codec.BLOSC:
        # The library trusts the sizes in its own header.
        if len(data) < _BLOSC_HEAD.size or _BLOSC_HEAD.unpack_from(data) != (out.nbytes, len(data)):
            raise ValueError("a block declares the wrong size")
        try:
            first = ctypes.c_char.from_buffer(octets(out).data)  # `out.ctypes` is slower.
            _blosc().decompress_ptr(data, ctypes.addressof(first))
        except _blosc().blosc_extension.error as error:
            raise ValueError(f"a block cannot be decompressed ({error})") from error
    elif codec == Codec.RAW and len(data) == out.nbytes:
        octets(out)[:] = np.frombuffer(data, np.uint8)
    elif codec == Codec.ZSTD:
        octets(out)[:] = _residuals.decompress(data, out.nbytes)
    elif codec == Codec.DELTA and (integers := _as_integers(out)) is not None:
        values = _residuals.decode(data, _residuals.planar(integers).shape, integers.itemsize)
        _residuals.deliver(_order(values) if out.dtype.kind in "fc" else values, integers)
    elif codec == Codec.QUANTISED:
        _lossy.decode(data, out)
    else:
        raise ValueError(f"codec {codec} is unknown, or does not fit the block")
