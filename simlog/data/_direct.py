"""The fast path for large leaves whose shape stays the same.

Copying a frame pushes the interpreter out of the cache, so each line of Python between two copies
costs several times its usual. Here a frame is one job with few lines, and the jobs go to threads.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog import records
from simlog.data._windows import Window, Windows
from simlog.errors import CorruptSceneError
from simlog.scene._blocks import PARALLEL_BYTES, Plan
from simlog.scene._catalog import segment_name
from simlog.scene._files import Handle, close_all
from simlog.scene._fill import BYTES_A_THREAD
from simlog.scene._layout import Layout, Node
from simlog.scene._leaves import NUMERIC
from simlog.scene._log import DAMAGE, LogLeaf, LogStore, Write
from simlog.scene._rows import Row
from simlog.scene._threads import share, thread_count
from simlog.scene._view import View

_LEAST_BYTES = 1 << 16  # in a frame
_OPEN_FILES = 8
_MOST_BUFFERS = 256


class _Unlike(ValueError):
    """This path does not apply."""


class _Recipe(NamedTuple):
    plan: Plan
    nodes: list[Node]
    size: int  # of the wanted leaves in one frame
    # If these leaves are adjacent records: their numbers, and the leaves' positions in that order.
    blocks: slice | None
    order: list[int]
    raw_sizes: list[int]


@functools.lru_cache(maxsize=64)
def _source(view: View, names: tuple[str, ...]) -> tuple[int, Layout]:
    """The one write of a frame that holds all these leaves."""
    parts = {view.leaves[name][0] if name in view.leaves else None for name in names}
    if len(parts) > 1 or (part := parts.pop()) is None:
        raise _Unlike
    return part, view.layouts[part]


@functools.lru_cache(maxsize=64)
def _recipe(layout: Layout, plan: Plan, names: tuple[str, ...]) -> _Recipe:
    by_name = {node.name: node for node in layout.leaves}
    nodes = [by_name[name] for name in names]
    sizes = [plan.sizes[node.index] for node in nodes]
    if sum(sizes) < _LEAST_BYTES or not all(sizes) or max(sizes) >= PARALLEL_BYTES:
        raise _Unlike
    if any(node.kind not in NUMERIC for node in nodes):
        raise _Unlike
    cuts = sorted(
        (cut.first, position)
        for position, node in enumerate(nodes)
        if (cut := plan.cuts.get(node.index)) and cut.blocks == 1
    )
    order = [position for _, position in cuts]
    adjacent = 0 < 3 * len(cuts) <= _MOST_BUFFERS and cuts[-1][0] - cuts[0][0] == len(cuts) - 1
    blocks = slice(cuts[0][0], cuts[-1][0] + 1) if adjacent else None
    return _Recipe(plan, nodes, sum(sizes), blocks, order, [sizes[one] for one in order])


class _Batch:
    def __init__(self, index: Windows, shape: tuple[int, int], layout: Layout, plan: Plan) -> None:
        self.layout = layout
        self.recipe = recipe = _recipe(layout, plan, index.needs.leaves)
        self.arrays = {
            node.name: index.memory[node.name].empty(shape + plan.shapes[node.index], node.dtype)
            for node in recipe.nodes
        }
        self._length = shape[1]
        self._targets = list(self.arrays.values())
        self._octets = [np.frombuffer(self._targets[one], np.uint8).data for one in recipe.order]

    def read(self, number: int, handle: Handle, row: Row) -> None:
        """Fill in frame `number`, counted through the batch."""
        write, recipe = Write(handle, "", row, self.layout), self.recipe
        if write.plan is not recipe.plan and write.plan.shapes != recipe.plan.shapes:
            raise _Unlike
        done: Sequence[int] = ()
        # Compression that does not shrink a block is not used, so the sizes rule out most others.
        if (blocks := recipe.blocks) and write.sizes[blocks] == recipe.raw_sizes:
            done = () if any(write.codecs[blocks]) else recipe.order
        if done and blocks:
            self._read_raw(number, handle, write.offsets[blocks.start], write.offsets[blocks.stop])
        if len(done) < len(recipe.nodes):
            where = (*divmod(number, self._length), ...)
            for position, node in enumerate(recipe.nodes):
                if position not in done:
                    LogLeaf(write, node).read_into(self._targets[position][where])

    def _read_raw(self, number: int, handle: Handle, start: int, stop: int) -> None:
        """Adjacent uncompressed records, in one system call."""
        buffers: list[Any] = []
        for octets, size in zip(self._octets, self.recipe.raw_sizes, strict=True):
            payload = octets[number * size : (number + 1) * size]
            buffers += bytearray(records.HEAD), payload, bytearray(records.TAIL)
        if handle.read_into(start, buffers) != stop - start:
            raise records.ShortRecord
        while buffers:  # The last is still in the cache.
            tail, payload, head = buffers.pop(), buffers.pop(), buffers.pop()
            if tail != records.tail(payload) or head != records.head(len(payload)):
                raise records.BadRecord


def read_direct(index: Windows, windows: Sequence[Window]) -> dict[str, NDArray[Any]] | None:
    """Each leaf of the reader as (examples, frames, ...), or None if this path does not apply."""
    handles: dict[tuple[int, int], Handle] = {}
    try:
        return _read(index, windows, handles)
    except (*DAMAGE, CorruptSceneError):
        return None  # The plain path reports any damage, with its place.
    finally:
        close_all(handles)


def _read(
    index: Windows, windows: Sequence[Window], handles: dict[tuple[int, int], Handle]
) -> dict[str, NDArray[Any]]:
    names, length = index.needs.leaves, len(windows[0].frames)
    batch: Any = None
    jobs: list[tuple[int, Handle, Row]] = []

    def finish() -> None:
        threads = min(thread_count(), len(jobs) * batch.recipe.size // BYTES_A_THREAD)
        share(batch.read, jobs, threads - 1)
        jobs.clear()

    for example, (scene, numbers) in enumerate(windows):
        store = index.store(scene)
        if type(store) is not LogStore or len(numbers) != length:
            raise _Unlike
        with store.lock:
            frames = list(map(store.catalog.resolve, numbers))
        for number, frame in enumerate(frames, example * length):
            if frame is None:
                raise _Unlike
            part, layout = _source(frame[0], names)
            row = frame[1][part]
            handle = handles.get((scene, row.segment))
            if handle is None:
                if len(handles) == _OPEN_FILES:
                    finish()
                    close_all(handles)
                handle = handles[scene, row.segment] = store.files.open(segment_name(row.segment))
            if batch is None:
                plan = Write(handle, "", row, layout).plan
                batch = _Batch(index, (len(windows), length), layout, plan)
            if layout.id != batch.layout.id:
                raise _Unlike
            jobs.append((number, handle, row))
    finish()
    return batch.arrays
