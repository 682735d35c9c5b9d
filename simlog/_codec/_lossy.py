"""Error-bounded coding of floats: multiples of a step, checked value by value against the bound."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._codec import _residuals, _zstd
from simlog._codec._core import core
from simlog._model import Loss, extremes
from simlog.errors import Malformed
from simlog.records import Buffer

# The step, the multiple that is subtracted from all, the width of the integers, the count of
# values that are listed apart, and the size of their compressed list.
_HEAD = struct.Struct("<dqBII")


def can_lose(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" and dtype.itemsize in (4, 8) and dtype.isnative


def finite_range(array: NDArray[Any]) -> tuple[float, float] | None:
    """The least and the greatest finite value of floats that can lose, if there are any."""
    least, greatest, _ = core().value_range(array) if core() else extremes(array)
    return None if least is None or greatest is None else (least, greatest)


def encode(block: NDArray[Any], loss: Loss) -> bytes | None:
    """None where this coding cannot keep every value within the bound."""
    real, limits = block.dtype.type, np.finfo(block.dtype)
    given = values = np.ascontiguousarray(_residuals.planar(block))
    with np.errstate(all="ignore"):
        is_listed = ~(np.isfinite(given) & (given >= loss.least) & (given <= loss.greatest))
        if is_listed.all():
            return None
        if is_listed.any():
            values = np.where(is_listed, given.flat[is_listed.argmin()], given)
        low, high = float(values.min()), float(values.max())
        # The margin covers the rounding of the check, and the slack that of the arithmetic.
        limit = min(loss.bound, float(limits.max) / 8) * (1 - 2.0**-20)
        slack = 2 * float(limits.eps) * max(-low, high)
        if slack > limit / 2 or limit < float(limits.smallest_normal) / float(limits.eps):
            return None
        step = real(2 * (limit - slack))
        multiples = values / step
        np.rint(multiples, out=multiples)
        decoded = multiples * step
        if not float(np.abs(decoded - values).max()) <= limit:
            return None
        # A multiple beyond the range gives way to the range's end.
        is_beyond = (decoded < low) | (decoded > high)
        listed = np.where(is_listed, given, decoded.clip(low, high))[is_listed | is_beyond]
        specials = b""
        if len(listed):
            places = np.packbits(is_listed | is_beyond)
            specials = _zstd.compress(places.tobytes() + listed.tobytes())
        centre = int(multiples.flat[0])
        multiples -= real(centre)
        width = next(
            w for w in (2, 4, 8) if high / float(step) - low / float(step) < 2 ** (8 * w - 2)
        )
        integers = multiples.astype(f"i{width}")
    head = _HEAD.pack(step, centre, width, len(listed), len(specials))
    return b"".join((head, specials, _residuals.encode(integers)))


def decode(data: Buffer, out: NDArray[Any]) -> None:
    if len(data) < _HEAD.size or not can_lose(out.dtype):
        raise Malformed("a lossy block is malformed")
    step, centre, width, count, size = _HEAD.unpack_from(data)
    if width not in (2, 4, 8) or count > out.size:
        raise Malformed("a lossy block is malformed")
    target = _residuals.planar(out)
    values = _residuals.decode(data[_HEAD.size + size :], target.shape, width).astype(out.dtype)
    with np.errstate(all="ignore"):
        values += out.dtype.type(centre)
        values *= out.dtype.type(step)
    if count:
        mask_size = (out.size + 7) // 8
        packed = data[_HEAD.size : _HEAD.size + size]
        specials = _residuals.decompress(packed, mask_size + count * out.itemsize)
        special = np.unpackbits(specials[:mask_size], count=out.size).view(bool)
        if np.count_nonzero(special) != count:
            raise Malformed("a lossy block is malformed")
        values[special.reshape(values.shape)] = specials[mask_size:].view(out.dtype)
    _residuals.deliver(values, out)
