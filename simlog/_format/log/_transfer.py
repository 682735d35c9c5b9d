"""Taking writes from one log to another, with their tiles as they are."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from simlog import records
from simlog._format.journal import DAMAGE, PACK, Appender, Catalog, EntryPlace, Head, Row, Segments
from simlog._format.log._columns import column_bytes
from simlog._format.log._parts import part_catalog, part_layout, part_rows, table_column
from simlog._format.log._tiled_write import TiledWrite
from simlog._model import Layout


class Transfer:
    """It must be given the writes in the order of the log."""

    def __init__(self, segments: Segments, catalog: Catalog, appender: Appender) -> None:
        self._segments, self._catalog, self._appender = segments, catalog, appender
        # Where the writes that others may be predicted from now lie, by segment and old offset.
        self._moved: dict[tuple[int, int], EntryPlace] = {}

    def add(self, row: Row, layout: Layout) -> None:
        """Raises one of DAMAGE."""
        write = TiledWrite(self._segments, self._catalog, row, layout)
        tables = {index: write.table(index) for index in filter(write.is_parted, write.plan.large)}
        for index, table in tables.items():
            self._move_parts(write, index, table)
        if tables:  # Its file may have been closed to make room for theirs.
            write = TiledWrite(self._segments, self._catalog, row, layout)
        structure = self._appender.structure(layout, self._catalog.usual_shapes[row.structure])
        usual = self._appender.catalog.usual_shapes[structure]
        self._hide_bases(write, usual)
        head, body = self._put_tiles(write, usual, tables)
        head, size = head._replace(time=row.time), write.plan.total_bytes
        self._note(write, self._appender.finish(row.frame, structure, head, body, size))

    def _move_parts(self, write: TiledWrite, index: int, table: NDArray[np.int64]) -> None:
        """Into the segment itself. `table` is changed to say so."""
        form = write.plan.forms[index]
        layout, _ = part_layout(form.dtype, len(form.shape))
        for row, line in zip(part_rows(write, table), table, strict=True):
            catalog = part_catalog(write, row, tuple(line[-len(form.shape) :].tolist()))
            try:
                part = TiledWrite(self._segments, catalog, row, layout)
                self._hide_bases(part, part.plan.encoded_shapes)
                line[:3] = 0, *self._hide(part, part.plan.encoded_shapes)[:2]
            except DAMAGE as error:
                shown = row._replace(frame=write.row.frame)
                raise self._segments.damage(shown, None, error) from None
            self._segments.make_room()

    def _hide_bases(self, write: TiledWrite, usual: bytes) -> None:
        """Those that it is predicted from, and that are frames no more."""
        missing = []
        while (base := write.head.base) and (write.row.segment, base.offset) not in self._moved:
            missing.append(write := write.base)
        for one in reversed(missing):
            self._hide(one, usual)

    def _hide(self, write: TiledWrite, usual: bytes) -> EntryPlace:
        self._note(write, place := self._appender.finish_hidden(*self._put_tiles(write, usual, {})))
        return place

    def _put_tiles(
        self, write: TiledWrite, usual: bytes, tables: Mapping[int, NDArray[np.int64]]
    ) -> tuple[Head, bytes]:
        """Returns the head and the body that go with them."""
        segment, base, shapes = write.row.segment, write.head.base, write.plan.encoded_shapes
        start, described = self._appender.offset, []
        for index, column in write.columns.items():
            if index in tables:
                column, payloads = table_column(tables[index], column)
                sizes = list(map(len, payloads))
                found: Iterable[records.Buffer] = map(records.frame, payloads)
            else:
                sizes = list(write.sizes[column.first : column.first + column.blocks])
                found = self._segments.records(segment, write.offsets[column.first], sizes)
            for record in found:
                self._appender.put([record])
            dtype = np.dtype(np.uint8) if index == PACK else write.plan.forms[index].dtype
            described.append(column_bytes(column, dtype, np.array(sizes, "<u4").tobytes()))
        head = write.head._replace(
            shapes=None if shapes == usual else shapes,
            base=base and self._moved[segment, base.offset],
            blocks=self._appender.offset - start if described else None,
        )
        return head, b"".join(described) if described else bytes(write.pack())

    def _note(self, write: TiledWrite, place: EntryPlace) -> None:
        if write.head.depth is not None:
            self._moved[write.row.segment, write.place.offset] = place
