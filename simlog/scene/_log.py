"""The default store, whose leaves lie in the log itself."""

import itertools
import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog import records
from simlog.errors import CorruptSceneError, InputError
from simlog.proto.scene_pb2 import Entry
from simlog.records import BadRecord, Buffer, ShortRecord
from simlog.scene import _blocks, _codecs
from simlog.scene._appender import Appender
from simlog.scene._capture import Snapshot
from simlog.scene._catalog import damage, segment_name
from simlog.scene._codecs import Codec
from simlog.scene._files import Handle
from simlog.scene._layout import Layout, Node
from simlog.scene._rows import Row
from simlog.scene._settings import Tolerance
from simlog.scene._store import Frame, Store, StoredLeaf, read_entry, row_bytes
from simlog.scene._threads import share, thread_count

# From a URL, a write up to this size is fetched whole even for one leaf: a request costs more.
_FETCH_WHOLE = 4 << 20
_FETCH_AT_ONCE = 256 << 20
_MAX_RATIO = 1 << 16  # No codec does better, even on zeros.

DAMAGE = (ShortRecord, BadRecord, ValueError, FileNotFoundError)


class _Scratch(threading.local):
    """Room for one compressed block. Fresh pages would cost more than reading into them."""

    room = memoryview(b"")

    def take(self, size: int) -> memoryview:
        if size > 2 * _blocks.BLOCK_BYTES:
            return memoryview(bytearray(size))
        if size > len(self.room):
            self.room = memoryview(bytearray(2 * size))
        return self.room[:size]


_scratch = _Scratch()


def _reason(error: Exception) -> str:
    return "the file is missing" if isinstance(error, FileNotFoundError) else str(error)


class LogStore(Store):
    def adapt(self, snapshot: Snapshot) -> Snapshot:
        return Snapshot(*snapshot[:3], _blocks.plan_of(snapshot))

    def append(
        self,
        appender: Appender,
        entry: Entry,
        snapshot: Snapshot,
        compression: str,
        tolerance: Tolerance,
    ) -> None:
        _, layout, arrays, plan = snapshot
        entry.write.shapes = plan.encoded_shapes
        blocks = _blocks.encode(layout, plan, arrays, compression, tolerance)
        appender.commit(appender.write(entry, layout, blocks), layout)

    def _open(
        self,
        frames: Sequence[Frame],
        wanted: list[list[tuple[int, Node]]],
        handles: dict[int, Handle],
    ) -> list[list[StoredLeaf]]:
        ahead = {} if self.files.is_local else _ranges(frames, wanted)
        writes: dict[Row, Write] = {}

        def open_write(row: Row, layout: Layout, name: str) -> Write:
            file = segment_name(row.segment)
            try:
                if row.segment not in handles:
                    handle = handles[row.segment] = self.files.open(file)
                    handle.expect(ahead.get(row.segment, ()))
                if row not in writes:
                    path = f"{self.files.path}/{file}"
                    writes[row] = Write(handles[row.segment], path, row, layout)
            except DAMAGE as error:
                raise damage(f"{self.files.path}/{file}", row.frame, name, _reason(error)) from None
            return writes[row]

        result = []
        for frame, leaves in zip(frames, wanted, strict=True):
            parts: dict[int, Write] = {}
            for part, node in leaves:
                if part not in parts:
                    parts[part] = open_write(frame.rows[part], frame.view.layouts[part], node.name)
            found: list[StoredLeaf] = [LogLeaf(parts[part], node) for part, node in leaves]
            result.append(found)
        return result


def _ranges(
    frames: Sequence[Frame], wanted: list[list[tuple[int, Node]]]
) -> dict[int, list[tuple[int, int]]]:
    ranges: dict[int, list[tuple[int, int]]] = {}
    budget = _FETCH_AT_ONCE
    for frame, leaves in zip(frames, wanted, strict=True):
        parts = [part for part, _ in leaves]
        for part in set(parts):
            row = frame.rows[part]
            count = len(frame.view.layouts[part].leaves)
            # Of a lone leaf in a lone frame, only a region may be wanted.
            everything = parts.count(part) >= count and (count > 1 or len(frames) > 1)
            whole = row.blocks <= (budget if everything else min(budget, _FETCH_WHOLE))
            before = row.blocks if whole else 0
            budget -= before
            if row.length:
                ranges.setdefault(row.segment, []).append(
                    (row.offset - before, before + row.length)
                )
    return ranges


class Write:
    """One write's entry, and access to its blocks."""

    __slots__ = ("_pack", "codecs", "file", "handle", "offsets", "plan", "row", "sizes")

    def __init__(self, handle: Handle, file: str, row: Row, layout: Layout) -> None:
        write = read_entry(handle, row).write
        self.handle, self.file, self.row = handle, file, row
        self.plan = plan = _blocks.stored_plan(layout, write.shapes)
        self.codecs, self.sizes = write.codecs[:], write.sizes[:]
        framed = [size + records.OVERHEAD for size in self.sizes]
        self.offsets = list(itertools.accumulate(framed, initial=row.offset - row.blocks))
        if not plan.blocks == len(self.codecs) == len(framed) or self.offsets[-1] != row.offset:
            raise ValueError("its shapes do not fit its blocks")
        if plan.total_bytes > row.blocks * _MAX_RATIO:
            raise ValueError("its shapes declare more values than its blocks can hold")
        self._pack: Buffer | None = None if plan.pack_bytes else b""

    def pack(self) -> Buffer:
        if self._pack is None:
            if self.codecs[0] == Codec.RAW and self.sizes[0] == self.plan.pack_bytes:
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
        codec, size = self.codecs[block], self.sizes[block]
        if size > out.nbytes:
            raise ValueError("a block is larger than its values")
        if codec != Codec.RAW or size != out.nbytes:
            record = _scratch.take(size + records.OVERHEAD)
            count = self.handle.read_into(self.offsets[block], (record,))
            _codecs.decode(codec, records.unframe(record[:count]), out)
            return
        head, payload, tail = bytearray(records.HEAD), _codecs.octets(out), bytearray(records.TAIL)
        count = self.handle.read_into(self.offsets[block], (head, payload, tail))
        if count < size + records.OVERHEAD:
            raise ShortRecord("the file ends inside a record")
        if head != records.head(size) or tail != records.tail(payload):
            raise BadRecord("a record fails its checksum")


class LogLeaf(StoredLeaf):
    __slots__ = ("_write",)

    def __init__(self, write: Write, node: Node) -> None:
        self._write = write
        self.node = node
        self.dtype = node.dtype
        self.shape = write.plan.shapes[node.index]

    def damage(self, reason: str) -> CorruptSceneError:
        return damage(self._write.file, self._write.row.frame, self.node.name, reason)

    def read_into(self, out: NDArray[Any], first_row: int = 0) -> None:
        write = self._write
        skip = first_row and first_row * row_bytes(self)
        offset = write.plan.packed.get(self.node.index)
        try:
            if offset is not None:
                out[...] = np.ndarray(out.shape, self.dtype, write.pack(), offset + skip)
                return
            if out.dtype != self.dtype or not out.flags.c_contiguous:
                raise TypeError("read_into needs a C-contiguous array of the leaf's dtype")
            cut = write.plan.cuts[self.node.index]
            if cut.blocks == 1 and out.shape == self.shape:
                write.decode(cut.first, out if out.ndim else out.reshape(1))
            elif out.size:
                self._read_blocks(cut, out.reshape(-1), skip // self.dtype.itemsize)
        except InputError:  # A ValueError too, but no fault of the file's.
            raise
        except DAMAGE as error:
            raise self.damage(_reason(error)) from None

    def _read_blocks(self, cut: _blocks.Cut, flat: NDArray[Any], start: int) -> None:
        """Fill `flat` with the leaf's elements from number `start` on."""
        write, stop = self._write, start + flat.size
        length, *inner = self.shape[cut.axis :]
        row = math.prod(inner)

        def block_of(element: int) -> int:
            outer, rows = divmod(element // row, length)
            return outer * cut.runs + rows // cut.rows

        def read(number: int) -> None:
            outer, run = divmod(number, cut.runs)
            shape = (min(cut.rows, length - run * cut.rows), *inner)
            low = (outer * length + run * cut.rows) * row
            high = low + shape[0] * row
            if start <= low and high <= stop:
                write.decode(cut.first + number, flat[low - start : high - start].reshape(shape))
                return
            whole = np.empty(shape, self.dtype)
            write.decode(cut.first + number, whole)
            first, last = max(low, start), min(high, stop)
            flat[first - start : last - start] = whole.reshape(-1)[first - low : last - low]

        numbers = range(block_of(start), block_of(stop - 1) + 1)
        group = _FETCH_AT_ONCE // _blocks.BLOCK_BYTES
        for some in (numbers[n : n + group] for n in range(0, len(numbers), group)):
            begin, end = write.offsets[cut.first + some.start], write.offsets[cut.first + some.stop]
            write.handle.expect([(begin, end - begin)])
            threads = thread_count() if flat.nbytes >= 2 * _blocks.BLOCK_BYTES else 1
            # Threads work far apart, as two that touch one fresh huge page would both clear it.
            apart = -(-len(some) // threads)
            order = [number for first in range(apart) for number in some[first::apart]]
            share(read, zip(order), threads - 1)

    def _blocks(self) -> slice:
        cut = self._write.plan.cuts.get(self.node.index)
        size = self._write.plan.sizes[self.node.index]
        return slice(cut.first, cut.first + cut.blocks) if cut else slice(int(size > 0))

    def stored_bytes(self) -> int:
        plan, size = self._write.plan, sum(self._write.sizes[self._blocks()])
        if size and self.node.index in plan.packed:
            return round(size * plan.sizes[self.node.index] / plan.pack_bytes)
        return size

    def codecs(self) -> set[str]:
        names = {codec.value: codec.name.lower() for codec in Codec}
        return {names.get(codec, "unknown") for codec in self._write.codecs[self._blocks()]}
