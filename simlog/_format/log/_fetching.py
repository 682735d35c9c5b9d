"""Asking a server for all that a read needs, in a few rounds of requests."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import cast

from simlog import records
from simlog._format.journal import DAMAGE, PACK, Frame, LeafGroup, Row, Segments, stored_plan
from simlog._format.log._tiled_write import TiledWrite
from simlog._format.log._write import FETCH_AT_ONCE, Write
from simlog._model import Wanted, pieces
from simlog.errors import CorruptSceneError


def fetch_ahead(
    segments: Segments,
    parts: Sequence[tuple[Frame, LeafGroup]],
    wanted: Sequence[Wanted],
    usual_shapes: dict[int, bytes],
    write_of: Callable[[Frame, LeafGroup], Write],
) -> None:
    """First the entries, then those that they are predicted from, and last the tiles."""
    with contextlib.suppress(*DAMAGE, CorruptSceneError):  # The read itself will name the damage.
        segments.expect(_entries(parts, wanted, usual_shapes, segments.storage.request_bytes))
        writes = [(write_of(frame, group), group) for frame, group in parts]
        level = [cast(TiledWrite, write) for write, group in writes if _is_chained(write, group)]
        while bases := [(write, write.head.base) for write in level if write.head.base]:
            segments.expect_bytes((write.row.segment, *base[:2]) for write, base in bases)
            level = [write.base for write, _ in bases]
        segments.expect_bytes(_tiles(writes, wanted))


def _entries(
    parts: Sequence[tuple[Frame, LeafGroup]],
    wanted: Sequence[Wanted],
    usual_shapes: dict[int, bytes],
    spare_bytes: int,
) -> Iterator[tuple[Row, int]]:
    """A write's tiles come with its entry if they are few, or all wanted."""
    budget = FETCH_AT_ONCE
    for frame, group in parts:
        row, layout = frame.rows[group.index], frame.view.layouts[group.index]
        is_wanted = row.blocks <= spare_bytes
        if not is_wanted and (shapes := usual_shapes.get(row.structure)):
            whole = {node.index for n, node in group.leaves if wanted[n].region is None}
            is_wanted = whole.issuperset(stored_plan(layout, shapes).large)
        before = row.blocks if is_wanted and row.blocks <= budget else 0
        budget -= before
        yield row, before


def _columns(write: Write, group: LeafGroup) -> Iterator[tuple[int, int]]:
    """Each leaf's position among the wanted, and its column, unless it lies in the entry."""
    for n, node in group.leaves:
        index = PACK if node.index in write.plan.packed else node.index
        if index in write.columns:
            yield n, index


def _is_chained(write: Write, group: LeafGroup) -> bool:
    forms = write.plan.forms
    return any(write.is_chained(index, forms[index].dtype) for _, index in _columns(write, group))


def _tiles(
    writes: Sequence[tuple[Write, LeafGroup]], wanted: Sequence[Wanted]
) -> Iterator[tuple[int, int, int]]:
    """The segment, offset and length of each, as far as memory allows."""
    total, seen = 0, set()
    for write, group in writes:
        for n, index in _columns(write, group):
            column, region = write.columns[index], wanted[n].region
            picks = None
            if region and index != PACK and not column.parts:
                if region.shape != write.plan.forms[index].shape:
                    continue
                picks = region.picks
            is_chained = write.is_chained(index, write.plan.forms[index].dtype)
            numbers = [piece.number for piece in pieces(column.shape, column.tile, picks)]
            for one in write.chain(index, None) if is_chained else [write]:
                for block in (one.columns[index].first + number for number in numbers):
                    tile = one.row.segment, one.offsets[block], one.sizes[block] + records.OVERHEAD
                    if tile not in seen:
                        seen.add(tile)
                        total += tile[2]
                        if total > FETCH_AT_ONCE:
                            return
                        yield tile
