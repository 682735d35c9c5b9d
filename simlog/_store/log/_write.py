"""One stored write: its entry, and the decoding of its blocks."""

import itertools
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog import records
from simlog._codec import RAW, codec, octets
from simlog._model import Form, Layout, Node, Picks, Piece, pieces, take
from simlog._storage import each, threads_for
from simlog._store.journal import BLOCK_BYTES, Row, Segments, stored_plan
from simlog.errors import Malformed
from simlog.records import BadRecord, Buffer, ShortRecord

FETCH_AT_ONCE = 256 << 20
_MAX_RATIO = 1 << 16  # No codec does better, even on zeros.


class _Scratch(threading.local):
    """Room for one compressed block. Fresh pages would cost more than reading into them."""

    room = memoryview(b"")

    def take(self, size: int) -> memoryview:
        if size > 2 * BLOCK_BYTES:
            return memoryview(bytearray(size))
        if size > len(self.room):
            self.room = memoryview(bytearray(2 * size))
        return self.room[:size]


_scratch = _Scratch()


class Write:
    """One write's entry, and access to its blocks. Where they are damaged it raises Malformed."""

    __slots__ = ("_pack", "codecs", "handle", "offsets", "plan", "row", "sizes")

    def __init__(self, segments: Segments, row: Row, layout: Layout) -> None:
        write = segments.entry(row)
        self.handle, self.row = segments.handle(row.segment), row
        self.plan = plan = stored_plan(layout, write.shapes)
        self.codecs, self.sizes = write.codecs[:], write.sizes[:]
        framed = [size + records.OVERHEAD for size in self.sizes]
        self.offsets = list(itertools.accumulate(framed, initial=row.offset - row.blocks))
        if not plan.blocks == len(self.codecs) == len(framed) or self.offsets[-1] != row.offset:
            raise Malformed("its shapes do not fit its blocks")
        if plan.total_bytes > row.blocks * _MAX_RATIO:
            raise Malformed("its shapes declare more values than its blocks can hold")
        self._pack: Buffer | None = None if plan.pack_bytes else b""

    def pack(self) -> Buffer:
        if self._pack is None:
            if self.codecs[0] == RAW and self.sizes[0] == self.plan.pack_bytes:
                self._pack = self._payload(0)
            else:
                pack = np.empty(self.plan.pack_bytes, np.uint8)
                self.decode(0, pack)
                self._pack = pack
        return self._pack

    def _payload(self, block: int) -> Buffer:
        data = self.handle.read(self.offsets[block], self.sizes[block] + records.OVERHEAD)
        return records.unframe(data)

    def decode(self, block: int, out: NDArray[Any]) -> None:
        number, size = self.codecs[block], self.sizes[block]
        if size > out.nbytes:
            raise Malformed("a block is larger than its values")
        if number != RAW or size != out.nbytes:
            record = _scratch.take(size + records.OVERHEAD)
            count = self.handle.read_into(self.offsets[block], (record,))
            codec(number).decode(records.unframe(record[:count]), out)
            return
        head, payload, tail = bytearray(records.HEAD), octets(out), bytearray(records.TAIL)
        count = self.handle.read_into(self.offsets[block], (head, payload, tail))
        if count < size + records.OVERHEAD:
            raise ShortRecord("the file ends inside a record")
        if head != records.head(size) or tail != records.tail(payload):
            raise BadRecord("a record fails its checksum")

    def fill(self, node: Node, out: NDArray[Any], picks: Picks | None) -> None:
        """Read a leaf, or only the tiles of it that hold what is picked."""
        if node.index in self.plan.packed:
            shape, offset = self.plan.forms[node.index].shape, self.plan.packed[node.index]
            out[...] = take(np.ndarray(shape, node.dtype, self.pack(), offset), picks)
            return
        cut = self.plan.cuts[node.index]
        if cut.blocks == 1 and not picks:
            self.decode(cut.first, out if out.ndim else out.reshape(1))
            return

        def read(piece: Piece) -> None:
            target = out[piece.place]
            is_whole = target.shape == piece.shape and set(map(type, piece.picks)) == {range}
            tile = target if is_whole and target.flags.c_contiguous else None
            tile = np.empty(piece.shape, node.dtype) if tile is None else tile
            self.decode(cut.first + piece.number, tile.reshape(piece.shape[cut.lead :]))
            if tile is not target:
                target[...] = take(tile, piece.picks)

        remaining = pieces(cut.shape, cut.tile, picks)
        while some := list(itertools.islice(remaining, FETCH_AT_ONCE // BLOCK_BYTES)):
            blocks = [cut.first + piece.number for piece in some]
            self.handle.expect(
                [(self.offsets[n], self.sizes[n] + records.OVERHEAD) for n in blocks]
            )
            threads = threads_for(len(some) * BLOCK_BYTES)
            # Threads work far apart, as two that touch one fresh huge page would both clear it.
            apart = -(-len(some) // threads)
            each(read, [piece for first in range(apart) for piece in some[first::apart]], threads)

    def sized_form(self, node: Node) -> Form:
        plan, cut = self.plan, self.plan.cuts.get(node.index)
        size = plan.sizes[node.index]
        blocks = slice(cut.first, cut.first + cut.blocks) if cut else slice(int(size > 0))
        stored = sum(self.sizes[blocks])
        codecs = set(map(codec, self.codecs[blocks]))
        return plan.forms[node.index]._replace(
            stored_bytes=stored if cut or not size else round(stored * size / plan.pack_bytes),
            codecs=frozenset(one.name for one in codecs),
            is_lossy=any(one.is_lossy for one in codecs),
        )
