"""One stored write of either version: where its tiles lie, and the reading of a leaf from them."""

import abc
import functools
import itertools
import math
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog import records
from simlog._codec import codec
from simlog._format.journal import PACK, Row, Segments, WritePlan
from simlog._format.log._tile_caches import MOST_CACHED_BYTES, CachedTile, TileCache
from simlog._model import Extremes, Form, Node, Picks, Piece, Shape, pieces, take
from simlog._storage import each, threads_for
from simlog.records import Buffer

FETCH_AT_ONCE = 256 << 20

_KEPT_SCRATCH = 2 << 20


@functools.lru_cache(maxsize=256)
def _codec_names(bits: int) -> frozenset[str]:
    return frozenset(codec(n).name for n in range(64) if bits >> n & 1)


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


class CodedTiles(NamedTuple):
    """A leaf whose tiles are there already: another scene's, or those of a table of parts."""

    column: Column
    payloads: list[bytes]


class _TileRead(NamedTuple):
    piece: Piece
    known: CachedTile | None  # what the first of the writes is predicted from
    writes: "list[Write]"  # to be decoded, in this order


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

    columns: Mapping[int, Column]  # by the leaf's index
    sizes: Sequence[int]  # of each block's payload; known once `columns` is
    offsets: Sequence[int]  # of each block; likewise
    identity: Hashable = None  # of a write that others may be predicted from
    depth = 0  # the writes since the keyframe

    def __init__(self, segments: Segments, row: Row, plan: WritePlan) -> None:
        self.handle, self.row, self.plan = segments.handle(row.segment), row, plan
        self.packed: Buffer | None = None if plan.pack_bytes else b""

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

    def is_chained(self, index: int, dtype: np.dtype[Any]) -> bool:
        """Whether a column's tiles may be predicted from earlier writes, or later ones from it."""
        return False

    def chain(self, index: int, reached: Hashable) -> "list[Write]":
        """The writes up to this one, from the one with the identity `reached` or the keyframe."""
        return [self]

    def pack(self) -> Buffer:
        if self.packed is None:
            pack = np.empty(self.plan.pack_bytes, np.uint8)
            self.fill_column(PACK, pack, None)
            self.packed = pack
        return self.packed

    def fill(
        self, node: Node, out: NDArray[Any], picks: Picks | None, cache: TileCache | None = None
    ) -> None:
        """Read a leaf, or only the tiles of it that hold what is picked."""
        if node.index in self.plan.packed:
            shape, offset = self.plan.forms[node.index].shape, self.plan.packed[node.index]
            out[...] = take(np.ndarray(shape, node.dtype, self.pack(), offset), picks)
        else:
            self.fill_column(node.index, out if out.ndim else out.reshape(1), picks, cache)

    def fill_column(
        self, index: int, out: NDArray[Any], picks: Picks | None, cache: TileCache | None = None
    ) -> None:
        column, is_chained = self.columns[index], self.is_chained(index, out.dtype)
        if column.blocks == 1 and not (picks or column.lead or is_chained):
            self.decode(column.first, out, None)
            return
        if not is_chained or out.nbytes > MOST_CACHED_BYTES:
            cache = None

        def plan(piece: Piece) -> _TileRead:
            if not is_chained:
                return _TileRead(piece, None, [self])
            known = cache and cache.take(column.first + piece.number)
            writes = self.chain(index, known.write if known else None)
            if known and known.write == writes[0].identity:
                return _TileRead(piece, known, writes[1:])
            return _TileRead(piece, None, writes)

        def read(job: _TileRead) -> None:
            piece, known, writes = job
            target = out[piece.place]
            is_whole = target.shape == piece.shape and set(map(type, piece.picks)) == {range}
            if known:
                tile, context = known.values, known.context
            elif is_whole and target.flags.c_contiguous and cache is None:
                tile, context = target, []
            else:
                tile, context = np.empty(piece.shape, out.dtype), []
            for write in writes:
                block = write.columns[index].first + piece.number
                values = tile.reshape(piece.shape[column.lead :])
                write.decode(block, values, context if is_chained else None)
            if tile is not target:
                target[...] = take(tile, piece.picks)
            if cache is not None:
                cache.put(column.first + piece.number, CachedTile(self.identity, tile, context))

        remaining = map(plan, pieces(column.shape, column.tile, picks))
        size = math.prod(column.tile) * out.itemsize * (self.depth + 1 if is_chained else 1)
        while some := list(itertools.islice(remaining, FETCH_AT_ONCE // size + 1)):
            blocks = [
                (write, write.columns[index].first + job.piece.number)
                for job in some
                for write in job.writes
            ]
            self.handle.expect([(w.offsets[n], w.sizes[n] + records.OVERHEAD) for w, n in blocks])
            threads = threads_for(len(blocks) * math.prod(column.tile) * out.itemsize)
            # Threads work far apart, as two that touch one fresh huge page would both clear it.
            apart = -(-len(some) // threads)
            each(read, [job for first in range(apart) for job in some[first::apart]], threads)

    def sized_form(self, node: Node) -> Form:
        form, size = self.plan.forms[node.index], self.plan.sizes[node.index]
        index = PACK if node.index in self.plan.packed else node.index
        if not size or index not in self.columns:  # The pack lies in the entry.
            return form._replace(stored_bytes=size, codecs=frozenset(["raw"] if size else []))
        column = self.described(index)
        stored = sum(self.sizes[column.first : column.first + column.blocks])
        return form._replace(
            stored_bytes=round(stored * size / self.plan.pack_bytes) if index == PACK else stored,
            codecs=_codec_names(column.codecs),
            is_lossy=column.is_lossy,
            extremes=column.extremes,
        )
