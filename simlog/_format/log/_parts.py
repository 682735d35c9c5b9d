"""Leaves that lie in parts. Each part is a hidden write of one array, which a table names.

So the codecs, the reader and compaction treat a rank's part as they do any other write.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._codec import encode_tile, joined
from simlog._format.journal import (
    DAMAGE,
    HIDDEN,
    Catalog,
    LeafGroup,
    Row,
    Segments,
    encode_shapes,
    part_file,
    row_bytes,
)
from simlog._format.log._columns import PLACE_FIELDS
from simlog._format.log._native_reading import NativeReading, WriteBatch
from simlog._format.log._tile_caches import MOST_CACHED_BYTES, TileCache, TileCaches
from simlog._format.log._tiled_write import TiledWrite
from simlog._format.log._write import CodedTiles, Column
from simlog._model import (
    UNNAMED,
    Delivery,
    Extremes,
    Kind,
    Layout,
    Node,
    Picks,
    Region,
    Shape,
    Wanted,
    layout_of,
)
from simlog._storage import each

_TABLE_ROWS = 1024  # in a tile


class WrittenPart(NamedTuple):
    """A part that has been written."""

    offset: int
    length: int
    blocks: int
    codecs: int
    is_lossy: bool
    extremes: Extremes | None


def table_column(table: NDArray[np.int64], described: Column) -> CodedTiles:
    """`described` gives the codecs, the loss and the range of the parts."""
    starts = range(0, len(table), _TABLE_ROWS)
    payloads = [encode_tile(table[start : start + _TABLE_ROWS], "fast") for start in starts]
    tile = min(len(table), _TABLE_ROWS), table.shape[1]
    column = described._replace(shape=table.shape, tile=tile, lead=0, parts=len(table))
    return CodedTiles(column, payloads)


def parted(parts: Sequence[tuple[int, Shape, Shape, WrittenPart]]) -> CodedTiles:
    """What a write holds of a leaf, from each part's rank, start, shape and place."""
    rows = [(rank + 1, *placed[:3], *start, *shape) for rank, start, shape, placed in parts]
    places = [part[3] for part in parts]
    codecs = functools.reduce(int.__or__, (placed.codecs for placed in places))
    is_lossy = any(placed.is_lossy for placed in places)
    extremes = joined(placed.extremes for placed in places)
    described = Column(0, 0, (), (), 0, codecs, is_lossy, extremes)
    return table_column(np.array(rows, np.int64), described)


@functools.lru_cache(maxsize=256)
def part_layout(dtype: np.dtype[Any], ndim: int) -> tuple[Layout, LeafGroup]:
    layout, whole = layout_of(((None, Kind.ARRAY, ndim, dtype, "", False, False),)), LeafGroup(0)
    whole.leaves.append((0, layout.root))
    return layout, whole


def part_rows(write: TiledWrite, table: NDArray[np.int64]) -> list[Row]:
    """A part's seal has its file's number where a frame's has the structure."""
    own, rows = write.row.segment, []
    for file, offset, length, blocks in table[:, :PLACE_FIELDS].tolist():
        number = part_file(own, file - 1) if file else own
        rows.append(Row(HIDDEN, number, number, offset, length, blocks, math.nan))
    return rows


def part_catalog(write: TiledWrite, row: Row, shape: Shape) -> Catalog:
    """All that a reader asks of a catalog, for one part of `write`."""
    catalog = Catalog(write.catalog.path)
    catalog.markers[row.segment] = write.catalog.markers.get(write.row.segment, 0)
    catalog.usual_shapes[row.structure] = encode_shapes([shape])
    return catalog


class PartedLeaf:
    """Raises one of DAMAGE for the table, and CorruptSceneError for a part."""

    def __init__(
        self,
        segments: Segments,
        write: TiledWrite,
        node: Node,
        is_native: bool,
        caches: TileCaches | None,
    ) -> None:
        self._storage, self._write, self._node = segments.storage, write, node
        self._table, self._is_native = write.table(node.index), is_native
        self._caches = caches

    def fill(self, out: NDArray[Any], picks: Picks | None) -> None:
        """Only the parts that hold something that is picked are opened."""
        picks = picks or tuple(map(range, out.shape))
        starts, sizes = np.split(self._table[:, PLACE_FIELDS:], 2, axis=1)
        lows, highs = _before(picks, starts), _before(picks, starts + sizes)
        hits = np.flatnonzero((lows < highs).all(axis=1))
        caches = self._caches if out.nbytes <= MOST_CACHED_BYTES else None

        def read(job: tuple[int, Row]) -> None:
            number, row = job
            place = tuple(map(slice, lows[number].tolist(), highs[number].tolist()))
            own = zip(picks, place, starts[number].tolist(), strict=True)
            within = tuple(_moved(pick[some], start) for pick, some, start in own)
            target = out[place]
            box = target if target.flags.c_contiguous else np.empty(target.shape, out.dtype)
            cache = None if caches is None else caches[self._node.name, number]
            self._read(row, Region(tuple(sizes[number].tolist()), within), box, cache)
            if box is not target:
                target[...] = box

        rows = part_rows(self._write, self._table[hits])
        each(read, zip(hits.tolist(), rows, strict=True), self._storage.requests)

    def _read(self, row: Row, region: Region, out: NDArray[Any], cache: TileCache | None) -> None:
        catalog = part_catalog(self._write, row, region.shape)
        layout, whole = part_layout(out.dtype, out.ndim)
        wanted = [Wanted(UNNAMED, out[None], region)]
        with NativeReading(self._storage, catalog, wanted, Delivery(1, None)) as reading:
            batch = WriteBatch(layout, whole, row, row_bytes([row]), range(1))
            if self._is_native and not reading.read(batch, cache):
                return
            try:
                TiledWrite(reading, catalog, row, layout).fill(
                    layout.root, out, region.picks, cache
                )
            except DAMAGE as error:
                shown = row._replace(frame=self._write.row.frame)
                raise reading.damage(shown, self._node.name, error) from None


def _before(picks: Picks, corners: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each corner and axis, how many picks lie before it."""
    return np.column_stack(
        [
            np.clip(-((pick.start - at) // pick.step), 0, len(pick))
            if type(pick) is range
            else np.searchsorted(pick, at)
            for pick, at in zip(picks, corners.T, strict=True)
        ]
    )


def _moved(pick: Any, start: int) -> Any:
    if type(pick) is range:
        return range(pick[0] - start, pick[-1] - start + 1, pick.step)
    return pick - start
