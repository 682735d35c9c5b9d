"""Writes in a scene of format version 2: the columns that follow an entry's head."""

import functools
import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._codec import MOST_TILE_BYTES, decode_tile, tile_type
from simlog._model import Extremes, Layout, ordinary
from simlog._store.journal import (
    Base,
    Catalog,
    Cursor,
    Row,
    Segments,
    seal_of,
    stored_plan,
    unknown_feature,
    varints,
)
from simlog._store.log._write import PACK, Column, Write
from simlog.errors import Malformed

MAX_RATIO = 1 << 18  # The largest tile in the smallest record.

_RANGED, _LOSSY, _RESERVED = 1, 2, 0xFC
_OCTET = np.dtype(np.uint8)


def _number_format(dtype: np.dtype[Any]) -> str:
    return {"i": "<qq", "u": "<QQ", "b": "<QQ"}.get(ordinary(dtype).kind, "<dd")


def column_bytes(column: Column, dtype: np.dtype[Any], sizes: bytes) -> bytes:
    data = bytearray([_RANGED * (column.extremes is not None) | _LOSSY * column.is_lossy])
    data += varints(column.codecs, column.lead, *column.tile[column.lead :])
    if column.extremes is not None:
        *ends, nonfinite = column.extremes
        data += struct.pack(_number_format(dtype), *(math.nan if e is None else e for e in ends))
        data += varints(nonfinite)
    return bytes(data + sizes)


def _extremes(cursor: Cursor, dtype: np.dtype[Any]) -> Extremes:
    least, greatest = struct.unpack(_number_format(dtype), cursor.take(16))
    return (least, greatest, cursor.varint()) if least == least else (None, None, cursor.varint())


class Write2(Write):
    """`place` is that of a write that the one in `row` is predicted from."""

    def __init__(
        self,
        segments: Segments,
        catalog: Catalog,
        row: Row,
        layout: Layout,
        place: Base | None = None,
    ) -> None:
        marker = catalog.markers.get(row.segment, 0)
        place = place or Base(row.offset, row.length, seal_of(marker, row.offset, *row[:2]))
        *_, self.head, self._body = segments.sealed_entry(row.segment, place)
        shapes = self.head.shapes
        plan = stored_plan(
            layout, catalog.usual_shapes[row.structure] if shapes is None else shapes
        )
        super().__init__(segments, row, plan)
        self.place, self._path = place, segments.path
        self._another = functools.partial(Write2, segments, catalog, row, layout)
        if self.head.blocks is None:
            self.packed = self._body.take(plan.pack_bytes)
            if plan.large or self._body.at != len(self._body.data):
                raise Malformed("its shapes do not fit its entry")
        elif plan.total_bytes > min(self.head.blocks, place.offset) * MAX_RATIO:
            raise Malformed("its shapes declare more values than its blocks can hold")

    @property
    def body(self) -> bytes:
        """What its entry holds after the head."""
        return bytes(
            self._body.data[self._body.at :] if self.head.blocks is not None else self.pack()
        )

    @functools.cached_property
    def columns(self) -> dict[int, Column]:  # type: ignore[override]
        if self.head.blocks is None:
            return {}
        plan, cursor = self.plan, Cursor(self._body.data, self._body.at)
        arrays = {PACK: ((plan.pack_bytes,), _OCTET)} if plan.pack_bytes else {}
        arrays |= {n: (plan.forms[n].shape or (1,), plan.forms[n].dtype) for n in plan.large}  # type: ignore[misc]
        columns: dict[int, Column] = {}
        sizes: list[int] = []
        for index, (shape, dtype) in arrays.items():
            flags, codecs, lead = cursor.fixed(1), cursor.varint(), cursor.varint()
            if flags & _RESERVED:
                raise unknown_feature(self._path)
            tile = tuple(1 if axis < lead else cursor.varint() for axis in range(len(shape)))
            pairs = list(zip(shape, tile, strict=True))
            is_small = math.prod(tile) <= max(MOST_TILE_BYTES // dtype.itemsize, 1)
            if lead >= len(shape) or not is_small or not all(0 < b <= a for a, b in pairs):
                raise Malformed("its tiles do not fit its shapes")
            found = _extremes(cursor, dtype) if flags & _RANGED else None
            blocks = math.prod(-(-size // side) for size, side in pairs)
            columns[index] = Column(
                len(sizes), blocks, shape, tile, lead, codecs, bool(flags & _LOSSY), found
            )
            sizes += np.frombuffer(cursor.take(4 * blocks), "<u4").tolist()
        if cursor.at != len(cursor.data):
            raise Malformed("its shapes do not fit its entry")
        self.place_blocks(sizes, self.place.offset, self.head.blocks)
        return columns

    def decode(self, block: int, out: NDArray[Any], context: list[Any] | None) -> None:
        if self.sizes[block] > out.nbytes + 1:
            raise Malformed("a block is larger than its values")
        try:
            decode_tile(self.payload(block), out, context)
        except Malformed as error:
            raise self._blamed(self.place.offset, error) from None

    def _blamed(self, offset: int, error: Malformed) -> Malformed:
        if offset == self.row.offset:
            return error
        return Malformed(f"it is predicted from an earlier write, where {error}")

    def base(self) -> "Write2":
        """The write before this one in its chain."""
        assert self.head.base is not None
        try:
            write = self._another(self.head.base)
            write.columns  # noqa: B018  Its faults are found here.
        except Malformed as error:
            raise self._blamed(self.head.base.offset, error) from None
        depth = write.head.depth
        if depth is None or depth + 1 != self.head.depth:
            raise Malformed("the write that it is predicted from does not lead to it")
        return write

    @functools.cached_property
    def _earlier(self) -> "list[Write2]":
        chain, later = [], self
        while later.head.base is not None:
            chain.append(later := later.base())
        return chain[::-1]

    def chain(self, index: int, dtype: np.dtype[Any]) -> list[Write]:
        if index == PACK or tile_type(dtype) is None:
            return [self]
        cut = self.columns[index][1:5]
        if any(index not in one.columns or one.columns[index][1:5] != cut for one in self._earlier):
            raise Malformed("the write that it is predicted from has other tiles")
        return [*self._earlier, self]
