"""Arrays whose values lie side by side in a file, which are read without any library."""

import abc
import contextlib
import functools
import io
import itertools
import math
import operator
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._foreign.containers._tree import Array, File, reading
from simlog._model import Picks, Shape, take
from simlog._storage import Handle, Storage
from simlog.errors import StorageError

_CALL_BYTES = 16 << 10  # A system call takes about as long as moving this many.
_SPAN_BYTES = 16 << 20  # the most that is read at once for a part of it
_SPANS_AT_ONCE = 16
_READ_AHEAD = 64 << 10  # To a server, each of a library's many small reads would be a request.
_FILES_UNPACKED = 4


class SingleFile(File):
    """One file, on a disk or at a URL. An array's address is the offset of its values."""

    storage: Storage

    def __init__(self, storage: Storage) -> None:
        self.storage, self.path, self.requests = storage, storage.path, storage.requests
        with reading(self.path), contextlib.closing(storage.open("")) as handle:
            self.stamp = _stamp(handle)

    def canonical(self) -> str:
        return self.storage.canonical()

    def revision(self) -> object:
        with reading(self.path), contextlib.closing(self.storage.open("")) as handle:
            return self.stamp if handle.descriptor is None else _stamp(handle)

    def open(self) -> Handle:
        handle = self.storage.open_cached("")
        # Its arrays may lie elsewhere by now. To ask a server each time would double the requests.
        if handle.descriptor is not None and _stamp(handle) != self.stamp:
            handle.close()
            raise StorageError(f"{self.path} has changed since it was opened. Open it again.")
        return handle

    def read(self, array: Array, picks: Picks, out: NDArray[Any]) -> None:
        handle = self.open()
        try:
            _read(handle, array, picks, out, self.storage.request_bytes or _CALL_BYTES)
        finally:
            handle.close()

    @contextlib.contextmanager
    def stream(self) -> Iterator[io.BufferedReader]:
        """A file object, for a library that parses the file."""
        with reading(self.path), contextlib.closing(self.open()) as handle:
            yield Stream(handle, self.stamp[0]).buffered()

    def require_bytes(self, count: int) -> None:
        if count > self.stamp[0]:
            raise EOFError("the file ends before its values do")


class PackedFile(SingleFile):
    """An array whose address is a name can only be unpacked whole. The last files' are kept."""

    @abc.abstractmethod
    def unpack(self, name: str) -> dict[str, NDArray[Any]]:
        """Unpack the array of that name, and any others that come with it."""

    def read(self, array: Array, picks: Picks, out: NDArray[Any]) -> None:
        if not isinstance(array.address, str):
            super().read(array, picks, out)
            return
        arrays = _unpacked(self)
        if array.address not in arrays:
            arrays.update(self.unpack(array.address))
        out[...] = take(arrays[array.address], picks)


@functools.lru_cache(maxsize=_FILES_UNPACKED)
def _unpacked(file: PackedFile) -> dict[str, NDArray[Any]]:
    return {}


class Stream(io.RawIOBase):
    """A handle as a file object. The handle may be exchanged between reads."""

    def __init__(self, handle: Handle, size: int) -> None:
        self.handle, self._size, self._offset = handle, size, 0

    def buffered(self) -> io.BufferedReader:
        return io.BufferedReader(self, _READ_AHEAD)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._offset = offset + (0, self._offset, self._size)[whence]
        return self._offset

    def tell(self) -> int:
        return self._offset

    def readinto(self, buffer: Any) -> int:
        # Past the end, a plain web server's whole file could not be told from the range asked for.
        room = memoryview(buffer).cast("B")[: max(self._size - self._offset, 0)]
        count = self.handle.read_into(self._offset, [room])
        self._offset += count
        return count


def _stamp(handle: Handle) -> tuple[int, int]:
    if handle.descriptor is None:
        return handle.size(), 0
    status = os.fstat(handle.descriptor)
    return status.st_size, status.st_mtime_ns


class _ReadPlan(NamedTuple):
    """Each index along the first axes takes one call, which reads a span across the others."""

    strides: list[int]
    split: int  # how many axes are the first
    span: int  # in bytes
    is_dense: bool  # whether all of a span is wanted


@functools.lru_cache(maxsize=256)
def _plan(
    shape: Shape, itemsize: int, record: int, counts: Shape, reaches: Shape, call: int
) -> _ReadPlan:
    """`reaches` go from each axis's first index to its last, negated if those are listed."""
    strides = [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if record:
        strides[0] = record
    plans = []
    for split in range(len(shape) + 1):
        span = itemsize + sum(map(operator.mul, map(abs, reaches[split:]), strides[split:]))
        is_even = all(
            n == 1 or far > 0 for n, far in zip(counts[split:], reaches[split:], strict=True)
        )
        is_dense = is_even and span == itemsize * math.prod(counts[split:])
        if is_dense or span <= _SPAN_BYTES:
            cost = math.prod(counts[:split]) * (call + span * (1 if is_dense else 2))
            plans.append((cost, _ReadPlan(strides, split, span, is_dense)))
    return min(plans)[1]


def _read(handle: Handle, array: Array, picks: Picks, out: NDArray[Any], call: int) -> None:
    reaches = tuple([p[-1] - p[0] if type(p) is range else int(p[0] - p[-1]) for p in picks])
    plan = _plan(array.shape, out.itemsize, array.record_bytes, out.shape, reaches, call)
    strides, split, span, is_dense = plan
    start = array.address + int(sum(map(operator.mul, [pick[0] for pick in picks], strides)))
    if is_dense and span == out.nbytes:
        _fill(handle, start, out.reshape(-1).view(np.uint8).data)
        return
    offsets = [start]
    for pick, stride in zip(picks[:split], strides, strict=False):
        offsets = [one + int(index - pick[0]) * stride for one in offsets for index in pick]
    if is_dense:
        room: Any = out.reshape(-1).view(np.uint8).data
        for number, offset in enumerate(_announced(handle, offsets, span)):
            _fill(handle, offset, room[number * span : (number + 1) * span])
        return
    within = [_from_zero(pick) for pick in picks[split:]]
    sizes = [abs(reach) + 1 for reach in reaches[split:]]
    rows = out.reshape(len(offsets), *out.shape[split:])
    room = np.empty(span, np.uint8)
    spanned = np.ndarray(sizes, out.dtype, room, strides=strides[split:])
    is_listed = any(type(pick) is not range for pick in within)
    picked = spanned if is_listed else take(spanned, within)  # a view, which shows each new span
    for number, offset in enumerate(_announced(handle, offsets, span)):
        _fill(handle, offset, room.data)
        rows[number] = take(spanned, within) if is_listed else picked


def _from_zero(pick: Any) -> Any:
    return range(0, pick[-1] - pick[0] + 1, pick.step) if type(pick) is range else pick - pick[0]


def _announced(handle: Handle, offsets: list[int], span: int) -> Iterator[int]:
    """A server gets the requests for several at once."""
    if handle.descriptor is not None:
        return iter(offsets)

    def some(start: int) -> list[int]:
        group = offsets[start : start + _SPANS_AT_ONCE]
        handle.expect([(offset, span) for offset in group])
        return group

    return itertools.chain.from_iterable(map(some, range(0, len(offsets), _SPANS_AT_ONCE)))


def _fill(handle: Handle, offset: int, room: Any) -> None:
    if handle.read_into(offset, [room]) < len(room):
        raise EOFError("the file ends before its values do")
