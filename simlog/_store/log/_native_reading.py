"""Reading through the compiled core, which takes many writes of one structure in one call.

What it does not read, for damage or for any other reason, is left to `Reading`.
"""

import array
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._codec import contexts_for, core, tile_shape, tile_type
from simlog._model import (
    Delivery,
    Form,
    Frames,
    Kind,
    Layout,
    Picks,
    Stored,
    Wanted,
    decode,
    fits,
    structure_cache,
)
from simlog._storage import in_order, threads_for
from simlog._store.journal import (
    DAMAGE,
    ROW_BYTES,
    Catalog,
    Part,
    Plan,
    Row,
    Segments,
    row_at,
    stored_plan,
)
from simlog._store.log._version2 import MAX_RATIO, Write2
from simlog.errors import Malformed
from simlog.records import Buffer

_ROW_COST = 512  # Finding and checking an entry takes as long as decoding this many bytes.
_MOST_REMEMBERED = 64 << 20  # of values in a frame; their contexts take three times as much


class _Leaf(NamedTuple):
    n: int  # its position among those that are wanted
    number: int  # among the layout's leaves
    form: Form
    place: tuple[int, ...]  # `Part` in reader.c, up to the picks
    whole: bytes  # the same with them
    tile: tuple[int, ...] | None  # how a large leaf is likely to be cut


def _described(place: tuple[int, ...], shape: tuple[int, ...], picks: Any) -> bytes:
    fields = list(place)
    for size, pick in zip(shape, picks, strict=True):
        fields += size, pick.start, len(pick), pick.step if len(pick) > 1 else 1
    return array.array("q", fields).tobytes()


@structure_cache(lambda plan, part: len(plan.sizes))
def _recipe(plan: Plan, part: Part) -> tuple[bytes, list[_Leaf]] | None:
    """The plan and the wanted leaves as the core takes them. None if it lacks one's codecs."""
    shapes: list[tuple[int, ...]] = [(plan.pack_bytes,)] * (plan.pack_bytes > 0)
    columns = {index: n for n, index in enumerate(plan.large, len(shapes))}
    shapes += [plan.forms[index].shape or (1,) for index in plan.large]
    fields = [plan.pack_bytes, len(shapes), *(n for shape in shapes for n in (len(shape), *shape))]
    leaves = []
    for n, node in part.leaves:
        form, column = plan.forms[node.index], columns.get(node.index, -1)
        number = 0 if column < 0 else tile_type(form.dtype)
        if number is None or not form.dtype.itemsize:
            return None
        place = column, plan.packed.get(node.index, 0), number, form.dtype.itemsize, len(form.shape)
        whole = _described(place, form.shape, map(range, form.shape))
        tile = None if column < 0 else tile_shape(form.shape, form.dtype)
        leaves.append(_Leaf(n, node.index, form, place, whole, tile))
    return array.array("q", fields).tobytes(), leaves


def _cost(leaf: _Leaf, picks: Picks | None) -> int:
    """About how many bytes are decoded for it."""
    if leaf.tile is None or picks is None:
        return leaf.form.nbytes
    axes = zip(leaf.form.shape, leaf.tile, picks, strict=True)
    spans = (
        min(size, len(pick) * side, int(pick[-1] - pick[0]) + side) for size, side, pick in axes
    )
    return math.prod(spans) * leaf.form.dtype.itemsize


class Memory:
    """Where reading some leaves has got to, so that the next frame needs no keyframe."""

    def __init__(self) -> None:
        self.last = (0, 0)  # the segment and the offset of the last entry that was read
        self.key: object = None  # what the contexts are of
        self.contexts: dict[int, NDArray[np.uint8]] = {}

    def resume(self, row: Row, key: object, make: Callable[[], dict[int, Any]]) -> int:
        """The entry that the contexts have reached: 1 for none yet, and 0 if there are none."""
        reach = 4 * (row.blocks + row.length) + 4096
        if not (row.segment, row.offset - reach) < self.last < (row.segment, row.offset):
            self.key, self.contexts = None, {}  # For a random frame, one context is quicker.
            return 0
        if key == self.key:
            return self.last[1]
        self.contexts, self.key = make(), key
        return 1


class Run(NamedTuple):
    """Writes in one segment that have one structure, and where their frames are to go."""

    layout: Layout
    part: Part
    rows: Buffer
    positions: Frames

    def only(self, indices: Sequence[int]) -> "Run":
        rows = b"".join([self.rows[n * ROW_BYTES : (n + 1) * ROW_BYTES] for n in indices])
        return self._replace(rows=rows, positions=[int(self.positions[n]) for n in indices])


class NativeReading:
    def __init__(
        self, segments: Segments, catalog: Catalog, wanted: Sequence[Wanted], delivery: Delivery
    ) -> None:
        self._segments, self._catalog = segments, catalog
        self._wanted, self._delivery = wanted, delivery

    def read(self, run: Run, memory: Memory | None) -> list[int]:
        """Returns the positions of the frames that are left."""
        usual = self._catalog.usual_shapes[row_at(run.rows, 0).structure]
        # Most writes have the usual shapes, so those are tried before any entry is looked at.
        left, others = list[int](), dict[bytes, list[int]]()
        for index in self._read(run, usual, memory, is_usual=True):
            try:
                shapes = self._write(run, index).head.shapes
            except DAMAGE:
                shapes = None
            (left if shapes is None else others.setdefault(shapes, [])).append(index)
        for shapes, some in others.items():
            left += [some[n] for n in self._read(run.only(some), shapes, memory, is_usual=False)]
        return [int(run.positions[index]) for index in left]

    def _write(self, run: Run, index: int) -> Write2:
        return Write2(self._segments, self._catalog, row_at(run.rows, index), run.layout)

    def _contexts(self, run: Run, leaves: list[_Leaf]) -> dict[int, Any]:
        columns = self._write(run, 0).columns
        large = (leaf for leaf in leaves if leaf.tile and leaf.number in columns)
        return {
            leaf.n: contexts_for(
                columns[leaf.number].tile, leaf.form.dtype, columns[leaf.number].blocks
            )
            for leaf in large
        }

    def _read(
        self, run: Run, shapes: bytes, memory: Memory | None, *, is_usual: bool
    ) -> Sequence[int]:
        """Read the writes that have these shapes. Returns the indices of the rest."""
        count, first = len(run.positions), row_at(run.rows, 0)
        try:
            plan = stored_plan(run.layout, shapes)
            descriptor = self._segments.handle(first.segment).descriptor
            recipe = _recipe(plan, run.part)
            if recipe is None or plan.total_bytes > (first.blocks + first.length) * MAX_RATIO:
                return range(count)
            resume, contexts = 0, {}
            if memory is not None and plan.total_bytes <= _MOST_REMEMBERED:
                make = functools.partial(self._contexts, run, recipe[1])
                resume = memory.resume(first, (first.structure, shapes), make)
                contexts = memory.contexts
        except DAMAGE:
            return range(count)
        placed, stacked, apart, cost = list[Any](), list[Any](), [], _ROW_COST
        for leaf in recipe[1]:
            name, out, region = self._wanted[leaf.n]
            described, shape = leaf.whole, leaf.form.shape
            if region is not None:
                if not region.suits(leaf.form) or not set(map(type, region.picks)) <= {range}:
                    return range(count)
                described, shape = _described(leaf.place, shape, region.picks), region.sizes
            is_placed = out is not None and fits(out, leaf.form, shape)
            if out is None or not is_placed:
                out = np.empty((count, *shape) if count > 1 else shape, leaf.form.dtype)
                apart.append((name, leaf.form, out))
            if out.size:
                (placed if is_placed else stacked).append((described, out, contexts.get(leaf.n)))
                cost += _cost(leaf, region and region.picks) if leaf.tile else 0
        call = functools.partial(
            core().read_writes,
            descriptor,
            self._catalog.markers.get(first.segment, 0),
            recipe[0],
            shapes,
            is_usual,
        )
        threads, left = threads_for(cost * count), []
        if placed:
            places = _places(self._delivery.rows, run.positions)
            left = _shared(
                functools.partial(call, tuple(placed), resume), run.rows, places, threads, resume
            )
        if stacked or not placed:
            left += _shared(
                functools.partial(call, tuple(stacked), resume),
                run.rows,
                range(count),
                threads,
                resume,
            )
        if memory is not None:
            last = row_at(run.rows, count - 1)
            memory.last = last.segment, last.offset
            memory.key = None if left else memory.key
        return sorted(self._hand_over(run, apart, set(left))) if apart or left else ()

    def _hand_over(
        self, run: Run, apart: list[tuple[str, Form, NDArray[Any]]], left: set[int]
    ) -> set[int]:
        count, found = len(run.positions), self._delivery.apart
        for index, position in enumerate(map(int, run.positions)):
            try:
                for name, form, out in () if index in left else apart:
                    own = out[index, ...] if count > 1 else out
                    value = own if form.kind is Kind.ARRAY else decode(form.kind, own)
                    found[name, position] = Stored(form, own, value)
            except Malformed:
                left.add(index)
        return left


def _places(rows: Frames, positions: Frames) -> range | NDArray[np.int64]:
    if type(rows) is range and type(positions) is range and rows.step == 1:
        return rows[positions.start : positions.stop]
    return (
        np.asarray(rows, np.int64)[positions]
        if type(rows) is not range
        else rows.start + rows.step * np.asarray(positions, np.int64)
    )


def _shared(
    call: Callable[..., list[int]], rows: Buffer, places: Any, threads: int, by_tiles: int
) -> list[int]:
    """Share the frames out among the threads, or if they are few, each frame's tiles."""

    def read(job: tuple[int, int, int, int]) -> list[int]:
        start, stop, share, shares = job
        where = (None, places[start]) if type(places) is range else (places[start:stop], 0)
        left = call(memoryview(rows)[start * ROW_BYTES : stop * ROW_BYTES], *where, share, shares)
        return [start + index for index in left]

    count = len(places)
    if threads == 1:
        return read((0, count, 0, 1))
    jobs = [(count * n // threads, count * (n + 1) // threads, 0, 1) for n in range(threads)]
    if by_tiles or (count % threads and count < 8 * threads):
        jobs = [(0, count, share, threads) for share in range(threads)]
    return [index for left in in_order(read, jobs, threads) for index in left]
