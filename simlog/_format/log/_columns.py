"""The columns of a write's entry, which say how each large leaf is cut and what its tiles take."""

import array
import functools
import itertools
import math
import struct
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from simlog import records
from simlog._codec import MOST_TILE_BYTES
from simlog._format.journal import PACK, Cursor, WritePlan, unknown_feature, varints
from simlog._format.log._write import Column
from simlog._model import Extremes, Shape, ordinary
from simlog.errors import Malformed
from simlog.records import Buffer

PLACE_FIELDS = 4  # In a table of parts, before the box: file, offset, length and tiles' bytes.

_RANGED, _LOSSY, _PARTED, _LIMITED, _RESERVED = 1, 2, 4, 8, 0xF0
TABLE = np.dtype("<i8")
_OCTET = np.dtype(np.uint8)


@functools.lru_cache(maxsize=64)
def _number_format(dtype: np.dtype[Any]) -> str:
    return {"i": "<qq", "u": "<QQ", "b": "<QQ"}.get(ordinary(dtype).kind, "<dd")


def column_bytes(column: Column, dtype: np.dtype[Any], sizes: bytes) -> bytes:
    data = bytearray([0 if column.extremes is None else _RANGED])
    if column.is_lossy:
        data[0] |= _LOSSY | _LIMITED
    if column.parts:
        data[0] |= _PARTED
        data += varints(column.parts)
    data += varints(column.codecs, column.lead, *column.tile[column.lead :])
    if column.extremes is not None:
        *ends, nonfinite = column.extremes
        data += struct.pack(_number_format(dtype), *(math.nan if e is None else e for e in ends))
        data += varints(nonfinite)
    return bytes(data + sizes)


def _extremes(cursor: Cursor, dtype: np.dtype[Any]) -> Extremes:
    least, greatest = struct.unpack(_number_format(dtype), cursor.take(16))
    return (least, greatest, cursor.varint()) if least == least else (None, None, cursor.varint())


@functools.lru_cache(maxsize=256)
def _count_of_tiles(shape: Shape, lead: int, tile: Shape, item_size: int) -> int:
    pairs = list(zip(shape, tile, strict=True))
    is_small = math.prod(tile) <= max(MOST_TILE_BYTES // item_size, 1)
    if lead >= len(shape) or not is_small or not all(0 < b <= a for a, b in pairs):
        raise Malformed("its tiles do not fit its shapes")
    return math.prod(-(-size // side) for size, side in pairs)


class ColumnIndex(NamedTuple):
    """What it takes to find one column without parsing those before it."""

    starts: "array.array[int]"  # of each column, in the entry
    first_blocks: "array.array[int]"
    sizes: "array.array[int]"  # of each block's payload
    offsets: "array.array[int]"  # of each block, and of the entry
    value_bytes: int  # that the write's own tiles hold


class Columns(Mapping[int, Column]):
    """By the leaf's index. Each is parsed when it is first asked for. Raises Malformed."""

    def __init__(self, plan: WritePlan, entry: Buffer, is_parted: bool, path: str) -> None:
        self._plan, self._entry, self._is_parted, self._path = plan, entry, is_parted, path
        self._parsed: dict[int, Column] = {}
        self.index: ColumnIndex

    def scan(self, start: int, first_offset: int) -> ColumnIndex:
        """Check all of them, from `start` in the entry. Their tiles begin at `first_offset`."""
        cursor, value_bytes = Cursor(self._entry, start), self._plan.total_bytes
        starts, first_blocks, sizes = array.array("I"), array.array("I"), array.array("I")
        for leaf in self:
            starts.append(cursor.at)
            first_blocks.append(len(sizes))
            self._parsed[leaf] = column = self._parse(leaf, cursor, len(sizes))
            sizes.extend(struct.unpack(f"<{column.blocks}I", cursor.take(4 * column.blocks)))
            if column.parts:
                value_bytes += math.prod(column.shape) * TABLE.itemsize - self._plan.sizes[leaf]
        if cursor.at != len(self._entry):
            raise Malformed("its shapes do not fit its entry")
        framed = (size + records.OVERHEAD for size in sizes)
        offsets = array.array("q", itertools.accumulate(framed, initial=first_offset))
        return ColumnIndex(starts, first_blocks, sizes, offsets, value_bytes)

    def __getitem__(self, leaf: int) -> Column:
        if leaf not in self._parsed:
            number = self._plan.column_numbers[leaf]
            cursor = Cursor(self._entry, self.index.starts[number])
            self._parsed[leaf] = self._parse(leaf, cursor, self.index.first_blocks[number])
        return self._parsed[leaf]

    def __iter__(self) -> Iterator[int]:
        return iter(self._plan.column_numbers)

    def __len__(self) -> int:
        return len(self._plan.column_numbers)

    def _parse(self, leaf: int, cursor: Cursor, first_block: int) -> Column:
        """Up to the sizes of its tiles."""
        shape: tuple[int, ...] = (self._plan.pack_bytes,)
        dtype: np.dtype[Any] = _OCTET
        if leaf != PACK:
            shape, dtype = self._plan.forms[leaf].shape or (1,), self._plan.forms[leaf].dtype
        if (flags := cursor.fixed(1)) & _RESERVED:
            raise unknown_feature(self._path)
        parts, item_size = cursor.varint() if flags & _PARTED else 0, dtype.itemsize
        if flags & _PARTED:
            if not (self._is_parted and parts and leaf != PACK and self._plan.forms[leaf].shape):
                raise Malformed("its parts do not fit its shapes")
            shape, item_size = (parts, PLACE_FIELDS + 2 * len(shape)), TABLE.itemsize
        codecs, lead = cursor.varint(), cursor.varint()
        tile = tuple([1 if axis < lead else cursor.varint() for axis in range(len(shape))])
        blocks = _count_of_tiles(shape, lead, tile, item_size)
        found = _extremes(cursor, dtype) if flags & _RANGED else None
        is_lossy = bool(flags & _LOSSY)
        return Column(first_block, blocks, shape, tile, lead, codecs, is_lossy, found, parts)
