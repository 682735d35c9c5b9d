"""One stored write of either version: where its tiles lie, and the reading of a leaf from them."""

import abc
import itertools
import math
import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog import records
from simlog._codec import codec
from simlog._model import Extremes, Form, Node, Picks, Piece, Shape, pieces, take
from simlog._storage import each, threads_for
from simlog._store.journal import Plan, Row, Segments
from simlog.errors import Malformed
from simlog.records import Buffer

FETCH_AT_ONCE = 256 << 20
PACK = -1  # in place of a leaf's index

_KEPT_SCRATCH = 2 << 20


class Column(NamedTuple):
    """The tiles of a large leaf, or of the pack. Each is a block."""

    first: int  # the number of its first block in the write
    blocks: int
    shape: Shape  # with at least one axis
    tile: Shape
    lead: int  # A codec is not shown this many first axes, along which a tile has one index.
    codecs: int = 0  # a bit for each number
    is_lossy: bool = False
    extremes: Extremes | None = None
    # If the leaf lies in parts, how many. The tiles are then those of their table, and the three
    # fields above speak of the parts.
    parts: int = 0


class Kept(NamedTuple):
    """A leaf whose tiles are there already: another scene's, or those of a table of parts."""

    column: Column
    payloads: list[bytes]


class _Scratch(threading.local):
    """Room for one compressed block. Fresh pages would cost more than reading into them."""

    room = memoryview(b"")

    def take(self, size: int) -> memoryview:
        if size > _KEPT_SCRATCH:
            return memoryview(bytearray(size))
        if size > len(self.room):
            self.room = memoryview(bytearray(2 * size))
        return self.room[:size]


_scratch = _Scratch()


class Write(abc.ABC):
    """Where it is damaged, it raises Malformed."""

    columns: dict[int, Column]  # by the leaf's index

    def __init__(self, segments: Segments, row: Row, plan: Plan) -> None:
        self.handle, self.row, self.plan = segments.handle(row.segment), row, plan
        self.packed: Buffer | None = None if plan.pack_bytes else b""

    def place_blocks(self, sizes: list[int], entry: int, total: int) -> None:
        """They take the `total` bytes before the offset `entry`."""
        framed = [size + records.OVERHEAD for size in sizes]
        self.sizes, self.offsets = sizes, list(itertools.accumulate(framed, initial=entry - total))
        if total > entry or self.offsets[-1] != entry:
            raise Malformed("its shapes do not fit its blocks")

    def payload(self, block: int) -> Buffer:
        """It lasts until this thread's next call."""
        record = _scratch.take(self.sizes[block] + records.OVERHEAD)
        return records.unframe(record[: self.handle.read_into(self.offsets[block], (record,))])

    @abc.abstractmethod
    def decode(self, block: int, out: NDArray[Any], context: list[Any] | None) -> None:
        """Fill the C-contiguous `out`."""

    def described(self, index: int) -> Column:
        """A column with its codecs."""
        return self.columns[index]

    def chain(self, index: int, dtype: np.dtype[Any]) -> "list[Write]":
        """The writes that it takes to decode a column, from the keyframe to this one."""
        return [self]

    def pack(self) -> Buffer:
        if self.packed is None:
            pack = np.empty(self.plan.pack_bytes, np.uint8)
            self.fill_column(PACK, pack, None)
            self.packed = pack
        return self.packed

    def fill(self, node: Node, out: NDArray[Any], picks: Picks | None) -> None:
        """Read a leaf, or only the tiles of it that hold what is picked."""
        if node.index in self.plan.packed:
            shape, offset = self.plan.forms[node.index].shape, self.plan.packed[node.index]
            out[...] = take(np.ndarray(shape, node.dtype, self.pack(), offset), picks)
        else:
            self.fill_column(node.index, out if out.ndim else out.reshape(1), picks)

    def fill_column(self, index: int, out: NDArray[Any], picks: Picks | None) -> None:
        column, chain = self.columns[index], self.chain(index, out.dtype)
        if column.blocks == len(chain) == 1 and not (picks or column.lead):
            self.decode(column.first, out, None)
            return

        def read(piece: Piece) -> None:
            target = out[piece.place]
            is_whole = target.shape == piece.shape and set(map(type, piece.picks)) == {range}
            tile = target if is_whole and target.flags.c_contiguous else None
            tile = np.empty(piece.shape, out.dtype) if tile is None else tile
            context: list[Any] | None = [] if len(chain) > 1 else None
            for write in chain:
                block = write.columns[index].first + piece.number
                write.decode(block, tile.reshape(piece.shape[column.lead :]), context)
            if tile is not target:
                target[...] = take(tile, piece.picks)

        remaining = pieces(column.shape, column.tile, picks)
        size = math.prod(column.tile) * out.itemsize * len(chain)
        while some := list(itertools.islice(remaining, FETCH_AT_ONCE // size + 1)):
            blocks = [(one, one.columns[index].first + p.number) for one in chain for p in some]
            self.handle.expect([(w.offsets[n], w.sizes[n] + records.OVERHEAD) for w, n in blocks])
            threads = threads_for(len(some) * size)
            # Threads work far apart, as two that touch one fresh huge page would both clear it.
            apart = -(-len(some) // threads)
            each(read, [piece for first in range(apart) for piece in some[first::apart]], threads)

    def sized_form(self, node: Node) -> Form:
        form, size = self.plan.forms[node.index], self.plan.sizes[node.index]
        index = PACK if node.index in self.plan.packed else node.index
        if not size or index not in self.columns:  # The pack lies in the entry.
            return form._replace(stored_bytes=size, codecs=frozenset(["raw"] if size else []))
        column = self.described(index)
        stored = sum(self.sizes[column.first : column.first + column.blocks])
        return form._replace(
            stored_bytes=round(stored * size / self.plan.pack_bytes) if index == PACK else stored,
            codecs=frozenset(codec(n).name for n in range(64) if column.codecs >> n & 1),
            is_lossy=column.is_lossy,
            extremes=column.extremes,
        )
