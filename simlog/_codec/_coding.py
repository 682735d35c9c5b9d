"""Format 2's tiles: a payload begins with its codec's number, and a large leaf has many."""

import functools
import math
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog import records
from simlog._codec._codecs import RAW, codec, encode_block
from simlog._codec._core import core
from simlog._codec._tiling import MOST_TILE_BYTES, tile_shape
from simlog._model import EXACT, Extremes, Loss, Shape, extremes, is_numeric
from simlog.errors import Malformed
from simlog.records import Buffer

METHODS = {"none": 0, "fast": 1, "small": 2}

_TYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16"]  # as in tile.h
_BATCH_BYTES = 1 << 20


@functools.lru_cache(maxsize=256)
def tile_type(dtype: np.dtype[Any]) -> int | None:
    """The core's number for a dtype. None if it does not know what the values mean."""
    code = "u1" if dtype.kind == "b" else dtype.str[1:]
    is_plain = dtype.isnative and dtype.isbuiltin != 2 and dtype.char not in "gG"
    return _TYPES.index(code) if is_plain and code in _TYPES else None


def _for_tile_codecs(tile: NDArray[Any]) -> NDArray[Any] | None:
    """The tile itself, its bits as integers, as for float16 or dates, or None if neither fits."""
    if tile.nbytes > MOST_TILE_BYTES:
        return None
    if tile_type(tile.dtype) is not None:
        return tile
    return tile.view(f"i{tile.itemsize}") if tile.itemsize in (1, 2, 4, 8) else None


def encode_tile(tile: NDArray[Any], compression: str, loss: Loss = EXACT) -> bytes:
    """A payload that stands alone."""
    if not loss.bound and (values := _for_tile_codecs(tile)) is not None and (native := core()):
        return native.encode_tile(values, METHODS[compression])[0]
    number, data = encode_block(np.ascontiguousarray(tile), compression, loss)
    return b"".join((bytes([number]), data))


def decode_tile(payload: Buffer, out: NDArray[Any], context: list[Any] | None = None) -> None:
    """Fill `out`, which may have any strides. Raises Malformed.

    `context` starts empty at a keyframe, and takes in each write of this tile.
    """
    if not len(payload):
        raise Malformed("a tile is empty")
    known = codec(payload[0])
    if known.decode is not None and (payload[0] != RAW or context is None):
        if context is not None:
            raise Malformed("a tile's codec takes no part in a prediction")
        whole = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
        known.decode(payload[1:], whole)
        if whole is not out:
            out[...] = whole
    elif (values := _for_tile_codecs(out)) is None:
        raise Malformed("a tile's codec does not fit its dtype or its size")
    elif native := core():
        if context == []:
            context.append(bytearray(native.context_size(values)))
        native.decode_tile(payload, values, context and context[0])
    else:
        from simlog._codec import _tiles

        _tiles.decode(payload, values, context)


class Coded(NamedTuple):
    """Some successive tiles of a leaf."""

    records: list[Buffer]
    sizes: bytes  # of each payload, as uint32
    codecs: int  # a bit for each number
    extremes: Extremes | None

    @classmethod
    def of(cls, payloads: list[bytes], values: Sequence[NDArray[Any]] = ()) -> "Coded":
        """From the tiles' payloads, and the values that they hold between them."""
        return cls(
            [part for one in payloads for part in (records.head(len(one)), one, records.tail(one))],
            struct.pack(f"<{len(payloads)}I", *map(len, payloads)),
            sum({1 << one[0] for one in payloads}),
            joined(map(stored_extremes, values)),
        )


def stored_extremes(values: NDArray[Any]) -> Extremes | None:
    """None for a dtype whose range a column cannot hold."""
    return extremes(values) if is_numeric(values.dtype) and values.dtype.char not in "gG" else None


def joined(ranges: Iterable[Extremes | None]) -> Extremes | None:
    if len(parts := list(filter(None, ranges))) < 2:
        return parts[0] if parts else None
    known = [part for part in parts if part[0] is not None]
    least = min((part[0] for part in known), default=None)  # type: ignore[type-var]
    greatest = max((part[1] for part in known), default=None)  # type: ignore[type-var]
    return least, greatest, sum(part[2] for part in parts)


class Coder:
    """Codes one leaf, write after write, in batches of tiles that threads may take at once."""

    def __init__(
        self,
        shape: Shape,
        dtype: np.dtype[Any],
        *,
        compact: bool,
        predicts: bool,
        raw: bool = False,
    ) -> None:
        self.shape = shape or (1,)
        self.tile = tile_shape(self.shape, dtype, compact=compact, raw=raw)
        self.type = tile_type(dtype) if core() else None
        self._counts = [-(-size // side) for size, side in zip(self.shape, self.tile, strict=True)]
        tiles, self._tile_bytes = math.prod(self._counts), math.prod(self.tile) * dtype.itemsize
        step = max(_BATCH_BYTES // self._tile_bytes, 1)
        self.batches = [range(n, min(n + step, tiles)) for n in range(0, tiles, step)]
        # Each batch has its own, so that the number of threads changes no byte.
        self._hints: dict[int, bytearray] = {}
        self.contexts = None
        if predicts and self.type is not None:
            self.contexts = _contexts_for(self.tile, dtype, tiles)

    def encode(
        self, array: NDArray[Any], batch: range, compression: str, loss: Loss, depth: int | None
    ) -> Coded:
        """`depth` counts the writes since the keyframe. With None the write stands apart."""
        if self.type is None:
            tiles = [array.reshape(self.shape)[self._place(number)] for number in batch]
            return Coded.of([encode_tile(tile, compression, loss) for tile in tiles], tiles)
        native = core()
        room = np.empty(len(batch) * (self._tile_bytes + 1 + records.OVERHEAD), np.uint8)
        used, *rest = native.encode_tiles(
            array, self.tile, batch.start, batch.stop, METHODS[compression], loss,
            None if depth is None else self.contexts, not depth,
            self._hints.setdefault(batch.start, bytearray(native.HINT_SIZE)), room,
        )  # fmt: skip
        return Coded([room[:used]], *rest)

    def _place(self, number: int) -> tuple[slice, ...]:
        corner = zip(np.unravel_index(number, self._counts), self.tile, strict=True)
        return tuple(slice(index * side, (index + 1) * side) for index, side in corner)


def _contexts_for(tile: Shape, dtype: np.dtype[Any], count: int) -> NDArray[np.uint8]:
    """Room for what the core remembers of `count` tiles, laid out as `context_stride` has it."""
    return np.empty(count * (-(-core().context_size(np.empty(tile, dtype)) // 64) * 64), np.uint8)
