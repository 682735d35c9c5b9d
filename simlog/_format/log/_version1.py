"""The writes of a scene of format version 1: reading them, and taking them to a log of today."""

import itertools
import math
from typing import Any

from numpy.typing import NDArray

from simlog import records
from simlog._codec import RAW, codec, octets, stored_extremes
from simlog._format.journal import PACK, Frame, Row, Segments, Store, WritePlan, stored_plan
from simlog._format.log._appending import TileAppender
from simlog._format.log._write import CodedTiles, Column, Write
from simlog._model import Coding, Layout, Node, Snapshot, structure_cache, view_of
from simlog.errors import Malformed
from simlog.records import BadRecord, ShortRecord

_BLOCK_BYTES = 1 << 20
_MAX_RATIO = 1 << 16  # No codec does better, even on zeros.


@structure_cache(lambda plan: len(plan.sizes))
def _columns(plan: WritePlan) -> tuple[dict[int, Column], int]:
    """They follow from the shapes. Also returns the count of blocks."""
    first = int(plan.pack_bytes > 0)
    columns = {PACK: Column(0, 1, (plan.pack_bytes,), (plan.pack_bytes,), 0)} if first else {}
    for index in plan.large:
        shape = plan.forms[index].shape or (1,)
        axis, row_bytes = 0, plan.sizes[index] // shape[0]
        while row_bytes > _BLOCK_BYTES and axis + 1 < len(shape):
            axis += 1
            row_bytes //= shape[axis]
        rows = min(max(_BLOCK_BYTES // row_bytes, 1), shape[axis])
        blocks = math.prod(shape[:axis]) * -(-shape[axis] // rows)
        columns[index] = Column(first, blocks, shape, (*[1] * axis, rows, *shape[axis + 1 :]), axis)
        first += blocks
    return columns, first


class Version1Write(Write):
    def __init__(self, segments: Segments, row: Row, layout: Layout) -> None:
        write = segments.entry(row)
        super().__init__(segments, row, stored_plan(layout, write.shapes))
        self.columns, count = _columns(self.plan)
        self._codecs = write.codecs[:]
        if not count == len(self._codecs) == len(write.sizes):
            raise Malformed("its shapes do not fit its blocks")
        framed = (size + records.OVERHEAD for size in write.sizes)
        self.sizes = write.sizes[:]
        self.offsets = list(itertools.accumulate(framed, initial=row.offset - row.blocks))
        if row.blocks > row.offset or self.offsets[-1] != row.offset:
            raise Malformed("its shapes do not fit its blocks")
        if self.plan.total_bytes > row.blocks * _MAX_RATIO:
            raise Malformed("its shapes declare more values than its blocks can hold")

    def decode(self, block: int, out: NDArray[Any], context: list[Any] | None) -> None:
        number, size = self._codecs[block], self.sizes[block]
        if size > out.nbytes:
            raise Malformed("a block is larger than its values")
        if (decode := codec(number).decode) is None:
            raise Malformed("a block's codec is unknown")
        if number != RAW or size != out.nbytes:
            decode(self.payload(block), out)
            return
        head, payload, tail = bytearray(records.HEAD), octets(out), bytearray(records.TAIL)
        count = self.handle.read_into(self.offsets[block], (head, payload, tail))
        if count < size + records.OVERHEAD:
            raise ShortRecord("the file ends inside a record")
        if head != records.head(size) or tail != records.tail(payload):
            raise BadRecord("a record fails its checksum")

    def described(self, index: int) -> Column:
        column = self.columns[index]
        numbers = set(self._codecs[column.first : column.first + column.blocks])
        is_lossy = any(codec(number).is_lossy for number in numbers)
        return column._replace(codecs=sum(1 << min(n, 63) for n in numbers), is_lossy=is_lossy)

    def kept(self, node: Node) -> CodedTiles | None:
        """A lossy leaf's blocks as tiles. Coding it again would double its error."""
        if node.index in self.plan.packed or not (column := self.described(node.index)).is_lossy:
            return None
        numbers = range(column.first, column.first + column.blocks)
        return CodedTiles(column, [bytes([self._codecs[n]]) + self.payload(n) for n in numbers])


def upgrade_write(
    store: Store, segments: Segments, appender: TileAppender, row: Row, layout: Layout
) -> None:
    """Exact leaves are coded anew. Lossy ones keep their blocks, and so their values and size."""
    names = [leaf.name for leaf in layout.leaves]
    found = store.leaves_of(Frame(row.frame, view_of((layout,), ()), [row]), names)
    write, kept = Version1Write(segments, row, layout), {}
    for leaf in layout.leaves:
        if (tiles := write.kept(leaf)) is not None:
            column = tiles.column._replace(extremes=stored_extremes(found[leaf.name].array))
            kept[leaf.name] = tiles._replace(column=column)
    arrays = [found[name].array for name in names]
    snapshot = Snapshot((), layout, arrays, write.plan, kept=kept or None)
    time = None if math.isnan(row.time) else row.time
    appender.add(snapshot, row.frame, time, Coding(store.manifest.compression, None, 1))
