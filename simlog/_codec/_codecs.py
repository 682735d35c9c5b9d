"""The codecs by their numbers. Each block records its own, so any may decline a block."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._codec import _blosc, _lossy, _residuals, _zstd
from simlog._model import Loss
from simlog.errors import Malformed
from simlog.records import Buffer

# The numbers are part of the format.
RAW, _BLOSC, _ZSTD, _DELTA, _QUANTISED = range(5)

# Compression must save this share of a block, or reading it back is not worth the time.
_WORTHWHILE = 1 / 32


class Codec(NamedTuple):
    name: str
    # Fills a C-contiguous array. Raises Malformed if the bytes do not hold such a block.
    # None for format 2's own codecs, which take a context: see `decode_tile`.
    decode: Callable[[Buffer, NDArray[Any]], None] | None = None
    is_lossy: bool = False


def octets(block: NDArray[Any]) -> NDArray[np.uint8]:
    """The bytes of a C-contiguous array, without a copy."""
    return np.frombuffer(block, np.uint8)


def encode_block(block: NDArray[Any], compression: str, loss: Loss) -> tuple[int, Buffer]:
    """`block` is C-contiguous and not empty."""
    raw = octets(block)
    if loss.bound and (data := _lossy.encode(block, loss)) and len(data) < len(raw):
        return _QUANTISED, data
    if compression == "none" or len(raw) > 1 << 30:
        return RAW, raw
    number, data = _smallest(block, raw)
    return (number, data) if len(data) < len(raw) * (1 - _WORTHWHILE) else (RAW, raw)


def _smallest(block: NDArray[Any], raw: Buffer) -> tuple[int, bytes]:
    integers = _as_integers(block)
    if integers is None:
        return _ZSTD, _zstd.compress(raw)
    values = np.ascontiguousarray(_residuals.planar(integers))
    data = _residuals.encode(_order(values) if block.dtype.kind in "fc" else values)
    # Differences smear the edges of sparse fields and hide repeated values.
    if len(data) > len(raw) * 0.4 and len(_zstd.compress(raw[:16384])) > 16384 * 0.7:
        return _DELTA, data
    plain = _zstd.compress(raw)
    return (_ZSTD, plain) if len(plain) < len(data) else (_DELTA, data)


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


def _decode_raw(data: Buffer, out: NDArray[Any]) -> None:
    if len(data) != out.nbytes:
        raise Malformed("a block has the wrong size")
    octets(out)[:] = np.frombuffer(data, np.uint8)


def _decode_zstd(data: Buffer, out: NDArray[Any]) -> None:
    octets(out)[:] = _residuals.decompress(data, out.nbytes)


def _decode_delta(data: Buffer, out: NDArray[Any]) -> None:
    integers = _as_integers(out)
    if integers is None:
        raise Malformed("a block's codec does not fit its dtype")
    values = _residuals.decode(data, _residuals.planar(integers).shape, integers.itemsize)
    _residuals.deliver(_order(values) if out.dtype.kind in "fc" else values, integers)


def _decode_unknown(data: Buffer, out: NDArray[Any]) -> None:
    raise Malformed("a block's codec is unknown")


_CODECS = {
    RAW: Codec("raw", _decode_raw),
    _BLOSC: Codec("blosc", _blosc.decode),
    _ZSTD: Codec("zstd", _decode_zstd),
    _DELTA: Codec("delta", _decode_delta),
    _QUANTISED: Codec("quantised", _lossy.decode, is_lossy=True),
    5: Codec("planes"),
    6: Codec("planes+zstd"),
    7: Codec("zstd"),
    8: Codec("shuffle+zstd"),
    10: Codec("rows+zstd"),  # In a log, 9 begins an entry.
}
_UNKNOWN = Codec("unknown", _decode_unknown)


def codec(number: int) -> Codec:
    return _CODECS.get(number, _UNKNOWN)
