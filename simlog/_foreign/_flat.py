"""Arrays whose values lie side by side in a file, which are read without any library."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog._foreign._tree import NO_ARRAY, Array, File, Tree, reading
from simlog._model import Picks, take
from simlog._storage import Handle, Storage
from simlog.errors import InputError, StorageError

_CALL_BYTES = 16 << 10  # A system call takes about as long as moving this many.
_SPAN_BYTES = 16 << 20  # the most that is read at once for a part of it
_SPANS_AT_ONCE = 16


class SingleFile(File):
    """An array's address is its offset."""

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
        handle = self.storage.open("")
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


def _stamp(handle: Handle) -> tuple[int, int]:
    if handle.descriptor is None:
        return handle.size(), 0
    status = os.fstat(handle.descriptor)
    return status.st_size, status.st_mtime_ns


def _read(handle: Handle, array: Array, picks: Picks, out: NDArray[Any], call: int) -> None:
    """Each index along the first axes takes one call, which reads a span across the others."""
    stride = span = wanted = out.itemsize
    start, calls, strides = array.address, out.size, [0] * len(picks)
    best = calls * (call + span), len(picks), span, True
    for axis in reversed(range(len(picks))):
        pick, strides[axis] = picks[axis], stride
        start += int(pick[0]) * stride
        span += int(pick[-1] - pick[0]) * stride
        stride, wanted, calls = stride * array.shape[axis], wanted * len(pick), calls // len(pick)
        is_dense = span == wanted and best[1] == axis + 1 and best[3] and type(pick) is range
        cost = calls * (call + span * (1 if is_dense else 2))
        if cost <= best[0] and (is_dense or span <= _SPAN_BYTES):
            best = cost, axis, span, is_dense
    _, split, span, is_dense = best
    offsets = [start]
    for pick, stride in zip(picks[:split], strides, strict=False):
        offsets = [one + int(index - pick[0]) * stride for one in offsets for index in pick]
    if is_dense:
        room: Any = out.reshape(-1).view(np.uint8).data
        for number, offset in enumerate(_announced(handle, offsets, span)):
            _fill(handle, offset, room[number * span : (number + 1) * span])
        return
    inner = picks[split:]
    within = [_from_zero(pick) for pick in inner]
    sizes = [int(pick[-1]) + 1 for pick in within]
    rows = out.reshape(len(offsets), *map(len, inner))
    room = np.empty(span, np.uint8)
    spanned = np.ndarray(sizes, out.dtype, room, strides=strides[split:])
    for number, offset in enumerate(_announced(handle, offsets, span)):
        _fill(handle, offset, room.data)
        rows[number] = take(spanned, within)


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


class _Npy(SingleFile):
    is_fortran = False

    def read(self, array: Array, picks: Picks, out: NDArray[Any]) -> None:
        if not self.is_fortran:
            super().read(array, picks, out)
            return
        turned = np.empty(out.shape[::-1], out.dtype)
        super().read(array._replace(shape=array.shape[::-1]), picks[::-1], turned)
        out[...] = turned.T


def npy_tree(storage: Storage) -> Tree:
    file, npy = _Npy(storage), np.lib.format
    with reading(file.path), contextlib.closing(file.open()) as handle:
        head = _Head(handle)
        version = npy.read_magic(head)
        if version[0] > 2:
            raise InputError(f"{file.path} has records with names beyond Latin-1. Rename them.")
        header = npy.read_array_header_1_0 if version[0] == 1 else npy.read_array_header_2_0
        shape, file.is_fortran, dtype = header(head)
        obstacle = NO_ARRAY if dtype.hasobject else None
        if not obstacle and head.offset + math.prod(shape) * dtype.itemsize > file.stamp[0]:
            raise EOFError("the file ends before its values do")
    array = Array(file, "unnamed", shape, dtype, (None,) * len(shape), {}, address=head.offset)
    return Tree(file, {"unnamed": array._replace(obstacle=obstacle)}, {"": {}}, [])


class _Head:
    """The start of a file, for NumPy to parse."""

    def __init__(self, handle: Handle) -> None:
        self._handle, self.offset = handle, 0

    def read(self, count: int) -> bytes:
        data = bytes(self._handle.read(self.offset, count))
        self.offset += len(data)
        return data
