"""Reading a write with tiles: its entry, its parts, and the writes that it is predicted from."""

import functools
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._codec import decode_tile, tile_type
from simlog._format.journal import (
    PACK,
    TIME_BYTES,
    Catalog,
    EntryPlace,
    Row,
    Segments,
    stored_plan,
)
from simlog._format.log._columns import PLACE_FIELDS, TABLE, Columns
from simlog._format.log._write import Column, Write
from simlog._model import Form, Layout, Node
from simlog.errors import Malformed

MAX_RATIO = 1 << 18  # The largest tile in the smallest record.

_WIDE = 32  # From this many columns on, where they lie in an entry is remembered,
_MOST_REMEMBERED = 2_000_000  # for about so many in all, at 20 bytes each.


class TiledWrite(Write):
    """`place` is that of a write that the one in `row` is predicted from."""

    def __init__(
        self,
        segments: Segments,
        catalog: Catalog,
        row: Row,
        layout: Layout,
        place: EntryPlace | None = None,
    ) -> None:
        marker = catalog.markers.get(row.segment, 0)
        if place is None:
            place, parsed = segments.own_entry(row, marker)
        else:
            parsed = segments.sealed_entry(row.segment, place)
        *_, history, self.head, self._body = parsed
        shapes = self.head.shapes
        plan = stored_plan(
            layout, catalog.usual_shapes[row.structure] if shapes is None else shapes
        )
        super().__init__(segments, row, plan)
        self.place, self.catalog = place, catalog
        self.identity, self.depth = (marker, row.segment, place), self.head.depth or 0
        self._another = functools.partial(TiledWrite, segments, catalog, row, layout)
        if self.head.blocks is None:
            self.packed = self._body.take(plan.pack_bytes)
            rest = len(self._body.data) - self._body.at
            if plan.large or rest not in ((0,) if history else (0, TIME_BYTES)):
                raise Malformed("its shapes do not fit its entry")
        elif self._bytes_here() > min(self.head.blocks, place.offset) * MAX_RATIO:
            raise Malformed("its shapes declare more values than its blocks can hold")

    def _bytes_here(self) -> int:
        """Of the values that its own tiles hold."""
        columns = self.columns if self.head.is_parted else None
        return columns.index.value_bytes if isinstance(columns, Columns) else self.plan.total_bytes

    def is_parted(self, index: int) -> bool:
        return self.head.is_parted and index in self.columns and self.columns[index].parts > 0

    def table(self, index: int) -> NDArray[np.int64]:
        """A row for each part of a leaf: its place, then its box's start, then its box's shape."""
        table, form = np.empty(self.columns[index].shape, TABLE), self.plan.forms[index]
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
    def columns(self) -> Mapping[int, Column]:  # type: ignore[override]
        if self.head.blocks is None:
            return {}
        columns = Columns(self.plan, self._body.data, self.head.is_parted, self.catalog.path)
        known, entry = self.catalog.column_indices, self.place.offset
        index = known.get(self.identity) or columns.scan(self._body.at, entry - self.head.blocks)
        if self.head.blocks > entry or index.offsets[-1] != entry:
            raise Malformed("its shapes do not fit its blocks")
        if len(columns) >= _WIDE and len(known) * len(columns) < _MOST_REMEMBERED:
            known[self.identity] = index
        columns.index, self.sizes, self.offsets = index, index.sizes, index.offsets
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
    def base(self) -> "TiledWrite":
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
