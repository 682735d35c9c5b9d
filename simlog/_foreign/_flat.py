"""Arrays whose values lie side by side in a file, which are read without any library."""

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

from simlog._foreign._tree import NO_ARRAY, Array, File, Tree, reading
from simlog._model import Picks, Shape, take
from simlog._storage import Handle, Storage
from simlog.errors import InputError, StorageError

_CALL_BYTES = 16 << 10  # A system call takes about as long as moving this many.
_SPAN_BYTES = 16 << 20  # the most that is read at once for a part of it
_SPANS_AT_ONCE = 16
_NPY_HEAD_BYTES = 16 << 10  # NumPy refuses a longer header.


class SingleFile(File):
    """An array's address is its offset."""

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
def _plan(shape: Shape, itemsize: int, counts: Shape, reaches: Shape, call: int) -> _ReadPlan:
    """`reaches` go from each axis's first index to its last, negated if those are listed."""
    strides = [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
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
    strides, split, span, is_dense = _plan(array.shape, out.itemsize, out.shape, reaches, call)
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
        head = io.BytesIO(handle.read(0, _NPY_HEAD_BYTES))
        version = npy.read_magic(head)
        if version[0] > 2:
            raise InputError(f"{file.path} has records with names beyond Latin-1. Rename them.")
        header = npy.read_array_header_1_0 if version[0] == 1 else npy.read_array_header_2_0
        shape, file.is_fortran, dtype = header(head)
        obstacle = NO_ARRAY if dtype.hasobject else None
        if not obstacle and head.tell() + math.prod(shape) * dtype.itemsize > file.stamp[0]:
            raise EOFError("the file ends before its values do")
    array = Array(file, "unnamed", shape, dtype, (None,) * len(shape), {}, address=head.tell())
    return Tree(file, {"unnamed": array._replace(obstacle=obstacle)}, {"": {}}, [])
