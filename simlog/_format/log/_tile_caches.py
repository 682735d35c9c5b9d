"""Decoded tiles that are kept while frames are read in order, so that each write is decoded once.

A kept tile says which write it is of, and serves only a write that is predicted from that one. So
what is decided here can cost time or memory, but never change a value.
"""

import collections
import functools
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from simlog._codec import core

MOST_CACHED_BYTES = 64 << 20  # of one frame's values, whose contexts take three times as much

_MOST_READERS = 256
_STEPS_IN_ORDER = 3  # So many steps forwards, of any length, seldom happen by chance.


class CachedTile(NamedTuple):
    write: Hashable
    values: NDArray[Any]
    context: list[Any]


class TileCache:
    """For the writes of one structure, or those of one rank's part. Threads may share it."""

    def __init__(self) -> None:
        self._tiles: dict[int, CachedTile] = {}

    @functools.cached_property
    def native(self) -> object:
        """The compiled reader's own."""
        return core().new_tile_cache()

    def take(self, block: int) -> CachedTile | None:
        return self._tiles.pop(block, None)

    def put(self, block: int, tile: CachedTile) -> None:
        if len(self._tiles) * tile.values.nbytes > MOST_CACHED_BYTES:
            self._tiles = {}
        self._tiles[block] = tile


TileCaches: TypeAlias = collections.defaultdict[Hashable, TileCache]


def new_caches() -> TileCaches:
    return collections.defaultdict(TileCache)


class _LastRead(NamedTuple):
    frame: int
    steps_forwards: int  # in a row
    caches: TileCaches | None


class ReadOrder:
    """Follows which frames each set of leaves is read from."""

    def __init__(self) -> None:
        self._reads: dict[tuple[str, ...], _LastRead] = {}

    def caches_for(
        self, names: tuple[str, ...], first: int, last: int, *, ends_scene: bool
    ) -> TileCaches | None:
        """For a read of the frames from `first` to `last`. None if it seems to be at random."""
        before = self._reads.pop(names, None)
        steps, caches = 0, None
        if before is not None and first >= before.frame:
            steps = before.steps_forwards + 1
            if first <= before.frame + 1 or steps >= _STEPS_IN_ORDER:
                caches = new_caches() if before.caches is None else before.caches
        if len(self._reads) >= _MOST_READERS:
            self._reads = {}
        if not ends_scene:
            self._reads[names] = _LastRead(last, steps, caches)
        return caches
