"""Writes in a scene of format version 2: the columns that follow an entry's head."""

import functools
import math
import struct
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._codec import MOST_TILE_BYTES, decode_tile, tile_type
from simlog._model import Extremes, Form, Layout, Node, Shape, ordinary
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

PLACE_FIELDS = 4  # In a table of parts, before the box: file, offset, length and tiles' bytes.

_RANGED, _LOSSY, _PARTED, _LIMITED, _RESERVED = 1, 2, 4, 8, 0xF0
_TABLE = np.dtype("<i8")
_OCTET = np.dtype(np.uint8)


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
        self.place, self.catalog = place, catalog
        self.identity, self.depth = (marker, row.segment, place), self.head.depth or 0
        self._another = functools.partial(Write2, segments, catalog, row, layout)
        if self.head.blocks is None:
            self.packed = self._body.take(plan.pack_bytes)
            if plan.large or self._body.at != len(self._body.data):
                raise Malformed("its shapes do not fit its entry")
        elif self._bytes_here() > min(self.head.blocks, place.offset) * MAX_RATIO:
            raise Malformed("its shapes declare more values than its blocks can hold")

    def _bytes_here(self) -> int:
        """Of the values that its own tiles hold."""
        size = self.plan.total_bytes
        for index, column in self.columns.items() if self.head.is_parted else ():
            if column.parts:
                size += math.prod(column.shape) * _TABLE.itemsize - self.plan.sizes[index]
        return size

    def is_parted(self, index: int) -> bool:
        return self.head.is_parted and index in self.columns and self.columns[index].parts > 0

    def table(self, index: int) -> NDArray[np.int64]:
        """A row for each part of a leaf: its place, then its box's start, then its box's shape."""
        table, form = np.empty(self.columns[index].shape, _TABLE), self.plan.forms[index]
        self.fill_column(index, table, None)
        starts, sizes = np.split(table[:, PLACE_FIELDS:], 2, axis=1)
        volumes = sizes.prod(axis=1, dtype=float)
        if not (
            ((table >= 0) & (table < 1 << 61)).all()
            and (table[:, 0] <= 1 << 32).all()
            and (sizes > 0).all()
            and (starts + sizes <= form.shape).all()
            and volumes.sum() == form.size
            and (volumes * form.dtype.itemsize / MAX_RATIO <= table[:, 2] + table[:, 3]).all()
        ):
            raise Malformed("its parts do not fit its shapes")
        return table

    def sized_form(self, node: Node) -> Form:
        form = super().sized_form(node)
        if not self.is_parted(node.index):
            return form
        return form._replace(stored_bytes=int(self.table(node.index)[:, 2:4].sum()))

    @functools.cached_property
    def columns(self) -> dict[int, Column]:  # type: ignore[override]
        if self.head.blocks is None:
            return {}
        plan, cursor = self.plan, Cursor(self._body.data, self._body.at)
        arrays: dict[int, tuple[Shape, np.dtype[Any]]] = (
            {PACK: ((plan.pack_bytes,), _OCTET)} if plan.pack_bytes else {}
        )
        arrays |= {n: (plan.forms[n].shape or (1,), plan.forms[n].dtype) for n in plan.large}
        columns: dict[int, Column] = {}
        sizes: list[int] = []
        for index, (shape, dtype) in arrays.items():
            if (flags := cursor.fixed(1)) & _RESERVED:
                raise unknown_feature(self.catalog.path)
            parts, item_size = cursor.varint() if flags & _PARTED else 0, dtype.itemsize
            if flags & _PARTED:
                if not (
                    self.head.is_parted and parts and index != PACK and plan.forms[index].shape
                ):
                    raise Malformed("its parts do not fit its shapes")
                shape, item_size = (parts, PLACE_FIELDS + 2 * len(shape)), _TABLE.itemsize
            codecs, lead = cursor.varint(), cursor.varint()
            tile = tuple(1 if axis < lead else cursor.varint() for axis in range(len(shape)))
            pairs = list(zip(shape, tile, strict=True))
            is_small = math.prod(tile) <= max(MOST_TILE_BYTES // item_size, 1)
            if lead >= len(shape) or not is_small or not all(0 < b <= a for a, b in pairs):
                raise Malformed("its tiles do not fit its shapes")
            found = _extremes(cursor, dtype) if flags & _RANGED else None
            blocks = math.prod(-(-size // side) for size, side in pairs)
            columns[index] = Column(
                len(sizes), blocks, shape, tile, lead, codecs, bool(flags & _LOSSY), found, parts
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

    @functools.cached_property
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

    def is_chained(self, index: int, dtype: np.dtype[Any]) -> bool:
        is_predictable = index != PACK and tile_type(dtype) is not None
        return self.head.depth is not None and is_predictable and not self.columns[index].parts

    def chain(self, index: int, reached: Hashable) -> list[Write]:
        cut, writes = self.columns[index][1:5], [self]
        while writes[-1].head.base is not None and writes[-1].identity != reached:
            base = writes[-1].base
            if index not in base.columns or base.columns[index][1:5] != cut:
                raise Malformed("the write that it is predicted from has other tiles")
            writes.append(base)
        return [*reversed(writes)]
