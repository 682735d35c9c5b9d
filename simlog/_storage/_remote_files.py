"""Reading a file at a URL: from the server as it is now, or by blocks through a cache."""

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from simlog._storage._caches import BLOCK, MEMORY_BYTES, PAGE, Blocks, runs
from simlog._storage._interface import FileChanged, scatter
from simlog._storage._threads import each, in_order
from simlog.records import Buffer

if TYPE_CHECKING:
    from simlog._storage._remote import Remote


class LiveFile:
    descriptor: int | None = None

    def __init__(self, remote: "Remote", name: str) -> None:
        self._remote, self._name = remote, name

    def size(self) -> int:
        return self._remote.status(self._name, anew=True).size

    def read(self, offset: int, length: int) -> Buffer:
        data = self._remote.read_range(self._name, offset, offset + length) if length else b""
        return (
            memoryview(data)[offset : offset + length] if len(data) > length else memoryview(data)
        )

    def read_into(self, offset: int, buffers: Sequence[Buffer]) -> int:
        return scatter(self.read(offset, sum(map(len, buffers))), buffers)

    def expect(self, ranges: Sequence[tuple[int, int]]) -> None:
        """There is nowhere to keep them."""

    def close(self) -> None:
        """Nothing is open."""


class CachedFile(LiveFile):
    """One version of a file. It holds the blocks that it has read, whatever the cache drops.

    The version is asked for again before cached and fresh bytes meet. A cached entry could
    otherwise lead to the tiles of another scene that has taken the URL.
    """

    def __init__(self, remote: "Remote", name: str) -> None:
        super().__init__(remote, name)
        self._status = remote.status(name)
        self._cache, self._key = remote.cache, remote.cache_key(name, self._status)
        self._held: Blocks = {}
        self._has_used_cache = False

    def size(self) -> int:
        return self._status.size

    def _blocks(self, offset: int, length: int) -> range:
        stop = min(offset + length, self._status.size)
        return range(offset // BLOCK, -(-stop // BLOCK)) if offset < stop else range(0)

    def read(self, offset: int, length: int) -> Buffer:
        blocks = self._blocks(offset, length)
        data = b"".join(map(self._hold(blocks).__getitem__, blocks))
        return memoryview(data)[offset % BLOCK :][:length]

    def expect(self, ranges: Sequence[tuple[int, int]]) -> None:
        blocks: list[int] = []
        gap = self._remote.request_bytes // BLOCK
        for run in filter(None, itertools.starmap(self._blocks, sorted(ranges))):
            is_near = blocks and run.start - blocks[-1] <= gap + 1
            blocks += range(blocks[-1] + 1, run.stop) if is_near else run
        self._hold(blocks)

    def close(self) -> None:
        self._held = {}

    def _hold(self, blocks: Sequence[int]) -> Blocks:
        """Returns at least these blocks, which ascend."""
        held = self._held
        if all(map(held.__contains__, blocks)):
            return held
        if len(held) * BLOCK > MEMORY_BYTES:
            held = self._held = {block: held[block] for block in blocks if block in held}
        missing = self._look_up(blocks, held)
        if not missing:
            return held
        if not self._remote.takes_ranges:
            # The answer may be the whole file, which must then not be asked for many times at once.
            self._fill(0, runs(missing)[0][:PAGE], held)
        pages = [list(some) for _, some in itertools.groupby(missing, lambda block: block // PAGE)]
        each(lambda some: self._fill(some[0] // PAGE, some, held), pages, self._remote.at_once)
        return held

    def _look_up(self, blocks: Iterable[int], held: Blocks) -> list[int]:
        """Returns those that are not in the cache either."""
        lacking = [block for block in blocks if block not in held]
        found = self._cache.get(self._key, lacking, self._status.size)
        self._has_used_cache |= bool(found)
        held.update(found)
        return [block for block in lacking if block not in found]

    def _fill(self, page: int, blocks: Iterable[int], held: Blocks) -> None:
        with self._cache.filling(self._key, page):
            fetched: Blocks = {}
            missing = runs(self._look_up(blocks, held))
            for some in in_order(self._fetch, missing, self._remote.at_once):
                fetched |= some
            # Bytes of two versions must not meet, in this read or in another process's.
            if fetched and (self._has_used_cache or self._cache.is_shared):
                self._require_unchanged()
            self._cache.put(self._key, fetched)
            held.update(fetched)

    def _fetch(self, blocks: range) -> Blocks:
        size = self._status.size
        start, stop = blocks.start * BLOCK, min(blocks.stop * BLOCK, size)
        data = self._remote.read_range(self._name, start, stop)
        if len(data) != stop - start:  # A plain web server sends the whole file.
            if len(data) != size:
                raise self._changed()
            start = 0
        elif len(data) < size:
            self._remote.takes_ranges = True
        return {(start + at) // BLOCK: data[at : at + BLOCK] for at in range(0, len(data), BLOCK)}

    def _require_unchanged(self) -> None:
        if self._remote.ask_status(self._name)[:2] != self._status[:2]:
            raise self._changed()

    def _changed(self) -> FileChanged:
        path = self._remote.child(self._name).path
        return FileChanged(f"{path} has changed since it was opened. Open it again.")
