"""Reading through the compiled core, which takes many writes of one structure in one call.

What it does not read, for damage or for any other reason, is left to `Reading`.
"""

import array
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._codec import core, tile_shape, tile_type
from simlog._format.journal import (
    DAMAGE,
    ROW_BYTES,
    Catalog,
    LeafGroup,
    Row,
    Segments,
    WritePlan,
    row_at,
    stored_plan,
)
from simlog._format.log._tile_caches import MOST_CACHED_BYTES, TileCache
from simlog._format.log._tiled_write import MAX_RATIO, TiledWrite
from simlog._model import (
    Delivery,
    Form,
    Frames,
    Kind,
    Layout,
    Shape,
    Stored,
    Wanted,
    decode,
    fits,
    structure_cache,
)
from simlog._storage import THREADED_BYTES, Storage, threads_for
from simlog.errors import Malformed
from simlog.records import Buffer

_ROW_COST = 512  # Finding and checking an entry takes as long as decoding this many bytes.
_PIECES_A_THREAD, _SHARE_BYTES = 8, 1 << 16


class _Leaf(NamedTuple):
    n: int  # its position among those that are wanted
    form: Form
    place: tuple[int, ...]  # `LeafRegion` in reader.h, up to the picks
    whole: bytes  # the same with them
    sides: Shape  # of the tiles that a large leaf is likely to have
    cost: int  # the bytes that are decoded for all of it


def _region_of(leaf: _Leaf, picks: Any) -> tuple[bytes, Shape, int] | None:
    """A `LeafRegion`, its shape, and roughly the bytes decoded for it. None for listed picks."""
    fields, cost = list(leaf.place), leaf.form.dtype.itemsize if leaf.cost else 0
    for size, side, pick in zip(leaf.form.shape, leaf.sides, picks, strict=True):
        if type(pick) is not range:
            return None
        count = len(pick)
        step = pick.step if count > 1 else 1
        fields += size, pick.start, count, step
        cost *= min(size, count * side, count * step + side)
    return array.array("q", fields).tobytes(), tuple(fields[len(leaf.place) + 2 :: 4]), cost


class _ReadPlan(NamedTuple):
    plan: WritePlan
    described: bytes  # `plan` in reader.h
    leaves: list[_Leaf]


@structure_cache(lambda plan: len(plan.large))
def _described(plan: WritePlan) -> bytes:
    """`plan` in reader.h."""
    arrays: list[Shape] = [(plan.pack_bytes,)] if plan.pack_bytes else []
    arrays += [plan.forms[index].shape or (1,) for index in plan.large]
    fields = [plan.pack_bytes, len(arrays), *(n for shape in arrays for n in (len(shape), *shape))]
    return array.array("q", fields).tobytes()


@structure_cache(lambda layout, shapes, group: len(group.leaves))
def _recipe(layout: Layout, shapes: bytes, group: LeafGroup) -> _ReadPlan | None:
    """None if the core lacks the codecs of a wanted leaf. Raises Malformed."""
    plan = stored_plan(layout, shapes)
    columns, described, leaves = plan.column_numbers, _described(plan), []
    for n, node in group.leaves:
        form, column = plan.forms[node.index], columns.get(node.index, -1)
        number = 0 if column < 0 else tile_type(form.dtype)
        if number is None or not form.dtype.itemsize:
            return None
        place = column, plan.packed.get(node.index, 0), number, form.dtype.itemsize, len(form.shape)
        whole = array.array("q", [*place, *(n for size in form.shape for n in (size, 0, size, 1))])
        sides, cost = (
            (form.shape, 0) if column < 0 else (tile_shape(form.shape, form.dtype), form.nbytes)
        )
        leaves.append(_Leaf(n, form, place, whole.tobytes(), sides, cost))
    return _ReadPlan(plan, described, leaves)


def probe_of(
    catalog: Catalog, layout: Layout, group: LeafGroup, row: Row
) -> tuple[Any, ...] | None:
    """What the core's `read_region` needs for one array, in the writes that are like `row`."""
    try:
        recipe = _recipe(layout, catalog.usual_shapes[row.structure], group)
    except Malformed:
        return None
    if (
        recipe is None
        or (leaf := recipe.leaves[0]).form.kind is not Kind.ARRAY
        or not leaf.form.nbytes
    ):
        return None
    most = THREADED_BYTES / leaf.form.dtype.itemsize
    marker = catalog.markers.get(row.segment, 0)
    return marker, recipe.described, leaf.whole, leaf.sides, most, np.empty, leaf.form.dtype


class WriteBatch:
    """Writes in one segment that have one structure, and the positions of their frames."""

    __slots__ = ("first", "group", "layout", "positions", "rows")

    def __init__(
        self, layout: Layout, group: LeafGroup, first: Row, rows: Buffer, positions: Frames
    ) -> None:
        self.layout, self.group, self.first = layout, group, first
        self.rows, self.positions = rows, positions

    def only(self, indices: Sequence[int]) -> "WriteBatch":
        rows = b"".join([self.rows[n * ROW_BYTES : (n + 1) * ROW_BYTES] for n in indices])
        positions = [int(self.positions[n]) for n in indices]
        return WriteBatch(self.layout, self.group, row_at(rows, 0), rows, positions)


class NativeReading(Segments):
    """One read, with the files that it has open."""

    __slots__ = ("_catalog", "_delivery", "_keyframes", "_wanted")

    def __init__(
        self,
        storage: Storage,
        catalog: Catalog,
        wanted: Sequence[Wanted],
        delivery: Delivery,
        keyframes: int = 1,
    ) -> None:
        Segments.__init__(self, storage)
        self._catalog, self._wanted, self._delivery = catalog, wanted, delivery
        self._keyframes = keyframes

    def read(self, batch: WriteBatch, cache: TileCache | None) -> Sequence[int]:
        """Returns the positions of the frames that are left."""
        # Most writes have the usual shapes, so those are tried before any entry is looked at.
        unusual = self._read(batch, self._catalog.usual_shapes[batch.first.structure], True, cache)
        if not unusual:
            return ()
        left, others = list[int](), dict[bytes, list[int]]()
        for index in unusual:
            try:
                shapes = self._write(batch, index).head.shapes
            except DAMAGE:
                shapes = None
            (left if shapes is None else others.setdefault(shapes, [])).append(index)
        for shapes, some in others.items():
            left += [some[n] for n in self._read(batch.only(some), shapes, False, cache)]
        return [int(batch.positions[index]) for index in left]

    def _write(self, batch: WriteBatch, index: int) -> TiledWrite:
        return TiledWrite(self, self._catalog, row_at(batch.rows, index), batch.layout)

    def _read(
        self, batch: WriteBatch, shapes: bytes, is_usual: bool, cache: TileCache | None
    ) -> Sequence[int]:
        """Read the writes that have these shapes. Returns the indices of the rest."""
        count, first = len(batch.positions), batch.first
        try:
            recipe = _recipe(batch.layout, shapes, batch.group)
            descriptor = self.handle(first.segment).descriptor
            if (
                recipe is None
                or recipe.plan.total_bytes > (first.blocks + first.length) * MAX_RATIO
            ):
                return range(count)
        except DAMAGE:
            return range(count)
        placed: list[Any] = []
        stacked: list[Any] = []
        apart, total = [], _ROW_COST
        for leaf in recipe.leaves:
            n, form, _, described, _, cost = leaf
            name, out, region = self._wanted[n]
            shape = form.shape
            if region is not None:
                if not region.suits(form) or not (picked := _region_of(leaf, region.picks)):
                    return range(count)
                described, shape, cost = picked
            wants = placed
            if out is None or not fits(out, form, shape):
                out, wants = np.empty((count, *shape) if count > 1 else shape, form.dtype), stacked
                apart.append((name, form, out))
            if out.size:
                wants.append((described, out))
                total += cost
        fixed = (
            descriptor,
            self._catalog.markers.get(first.segment, 0),
            recipe.described,
            shapes,
            is_usual,
        )
        if not (placed or stacked):
            return range(count)
        places, left = _places(self._delivery.rows, batch.positions), []
        spanned = 0
        if isinstance(places, np.ndarray) and places.ndim > 1:  # A span costs what its bytes do.
            spanned = int(places[:, 1].sum()) * row_at(batch.rows, count - 1).length
        tiles = None if cache is None or total > MOST_CACHED_BYTES else cache.native
        # A stretch of predicted frames must first decode those before it, and a cache follows one.
        least_stretch = 1 + 4 * (self._keyframes - 1) if tiles is None else count
        division = _division(count, total, threads_for(total * count + spanned), least_stretch)
        if placed:
            left = _read_writes((*fixed, tuple(placed), tiles), batch.rows, places, division)
        if stacked:
            left += _read_writes(
                (*fixed, tuple(stacked), tiles), batch.rows, range(count), division
            )
        return self._hand_over(batch, apart, set(left)) if apart or left else ()

    def _hand_over(
        self, batch: WriteBatch, apart: list[tuple[str, Form, NDArray[Any]]], left: set[int]
    ) -> Sequence[int]:
        is_stacked, found = len(batch.positions) > 1, self._delivery.apart
        for index, position in enumerate(batch.positions):
            try:
                for name, form, out in () if index in left else apart:
                    own = out[index, ...] if is_stacked else out
                    value = own if form.kind is Kind.ARRAY else decode(form.kind, own)
                    found[name, int(position)] = Stored(form, own, value)
            except Malformed:
                left.add(index)
        return sorted(left) if left else ()


def _places(rows: Frames, positions: Frames) -> range | NDArray[np.int64]:
    if type(rows) is not range or rows.step != 1:
        return np.asarray(rows, np.int64)[positions]
    if type(positions) is range:
        return rows[positions.start : positions.stop]
    return np.asarray(positions, np.int64) + rows.start


def _division(count: int, cost: int, threads: int, least_stretch: int) -> tuple[int, int, int]:
    """The threads, the stretches of frames and the shares of tiles, for `read_writes`.

    There are several pieces for each thread, since one may start late. Cuts between frames come
    first, as a cut between tiles makes each side read the frame's entry.
    """
    if threads == 1 or sys.is_finalizing():  # Then a helper would be ended as it calls zstd.
        return 1, 1, 1
    pieces = _PIECES_A_THREAD * threads
    stretches = min(max(count // least_stretch, 1), pieces)
    return threads, stretches, min(-(-pieces // stretches), -(-cost // _SHARE_BYTES))


def _read_writes(fixed: tuple[Any, ...], rows: Buffer, places: Any, division: Any) -> list[int]:
    listed, first = (None, places.start) if type(places) is range else (places, 0)
    return core().read_writes(*fixed, rows, listed, first, division)
