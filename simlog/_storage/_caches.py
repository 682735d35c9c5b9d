"""Where the bytes that came from a URL are kept: in this process's memory, or in a folder.

Both hold numbered blocks under a key, which names one version of one file.
"""

import collections
import contextlib
import numbers
import os
import re
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from simlog import records
from simlog._storage._forks import after_fork
from simlog._storage._interface import attempt
from simlog._storage._locks import Lock
from simlog.errors import InputError, InputTypeError

BLOCK = 4096
PAGE = 8192  # So many blocks of a file share a file in a cache's folder, and its lock.
MEMORY_BYTES = 256 << 20
OPTION = "simlog_cache"  # The storage option that holds a FolderCache, and so takes it to workers.

_ENTRY_BYTES = 256  # what Python needs to keep one block
_SLOT = 4 + BLOCK
_PAGE_FILE = re.compile(r"[0-9a-f]{32}\.\d+")

Blocks: TypeAlias = dict[int, bytes]


def runs(blocks: Iterable[int]) -> list[range]:
    """Ascending numbers, with neighbours joined."""
    found: list[range] = []
    for block in blocks:
        start = found.pop().start if found and found[-1].stop == block else block
        found.append(range(start, block + 1))
    return found


class MemoryCache:
    """It drops the blocks that were used longest ago."""

    is_shared = False

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._blocks: collections.OrderedDict[tuple[str, int], bytes] = collections.OrderedDict()
        self._bytes = 0
        self._lock = threading.RLock()

    def get(self, key: str, blocks: Iterable[int], size: int) -> Blocks:
        found = {}
        with self._lock:
            for block in blocks:
                if (data := self._blocks.pop((key, block), None)) is not None:
                    found[block] = self._blocks[key, block] = data
        return found

    def put(self, key: str, blocks: Blocks) -> None:
        with self._lock:
            for block, data in blocks.items():
                if (key, block) not in self._blocks:
                    self._blocks[key, block] = data
                    self._bytes += len(data) + _ENTRY_BYTES
            while self._blocks and self._bytes > MEMORY_BYTES:
                self._bytes -= len(self._blocks.popitem(last=False)[1]) + _ENTRY_BYTES

    def filling(self, key: str, page: int) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


memory = MemoryCache()
after_fork(memory.clear)


class FolderCache:
    """Any number of processes may share it. It drops the pages that were filled longest ago.

    A page is a sparse file with a slot for each block: its checksum, then its bytes. So a block
    that is absent, half written or damaged looks the same, and reading needs no lock.
    """

    is_shared = True

    def __init__(self, path: str, limit: Any) -> None:
        self._path, self._limit = path, limit and int(limit)

    def __repr__(self) -> str:
        return f"FolderCache({self._path!r}, {self._limit})"

    def _page(self, key: str, page: int) -> str:
        return f"{self._path}/{key}.{page}"

    def _stretches(self, key: str, blocks: Iterable[int]) -> Iterator[tuple[str, int, range]]:
        """The file and the offset of each run of slots."""
        for run in runs(blocks):
            for page in range(run.start // PAGE, run[-1] // PAGE + 1):
                own = range(max(run.start, page * PAGE), min(run.stop, (page + 1) * PAGE))
                yield self._page(key, page), own.start % PAGE * _SLOT, own

    def _using(self) -> contextlib.AbstractContextManager[None]:
        return attempt(f"use the cache in {self._path}")

    def get(self, key: str, blocks: Iterable[int], size: int) -> Blocks:
        """`size` is the remote file's, and tells how long its last block is."""
        found = {}
        for path, offset, run in self._stretches(key, blocks):
            with self._using(), contextlib.suppress(FileNotFoundError), open(path, "rb", 0) as file:
                slots = os.pread(file.fileno(), len(run) * _SLOT, offset)
                for block, at in zip(run, range(0, len(slots), _SLOT), strict=False):
                    data = slots[at + 4 : at + 4 + min(BLOCK, size - block * BLOCK)]
                    if slots[at : at + 4] == records.tail(data):
                        found[block] = data
        return found

    def put(self, key: str, blocks: Blocks) -> None:
        with self._using():
            for path, offset, run in self._stretches(key, sorted(blocks)):
                slots = b"".join(records.tail(blocks[block]) + blocks[block] for block in run)
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                    file.seek(offset)
                    file.write(slots)
                self._count(len(slots) + BLOCK)  # The disk rounds it up.

    @contextlib.contextmanager
    def filling(self, key: str, page: int) -> Iterator[None]:
        """Others who lack blocks of the page wait meanwhile, and may then find them."""
        with self._using():
            os.makedirs(self._path, exist_ok=True)
            lock = Lock(self._page(key, page), wait=True)
        try:
            yield
        finally:
            lock.release()

    def drop(self, key: str, size: int) -> None:
        for page in range(size // (PAGE * BLOCK) + 1):
            with self._using(), contextlib.suppress(FileNotFoundError):
                os.unlink(self._page(key, page))

    def _count(self, added: int) -> None:
        """The file `used` holds a running total, so that the pages are seldom listed."""
        path = f"{self._path}/simlog.used"
        lock = Lock(path, wait=True)
        try:
            with open(path, "r+b" if os.path.exists(path) else "wb+") as file:
                used = int.from_bytes(file.read(8), "little") + added
                limit = self._limit or (shutil.disk_usage(self._path).free + used) // 2
                if used > limit:
                    used = self._shrink(limit - limit // 10)
                file.seek(0)
                file.write(used.to_bytes(8, "little"))
        finally:
            lock.release()

    def _shrink(self, most: int) -> int:
        """Returns the bytes that are left. Files that are no pages are not touched."""
        pages = []
        for name in filter(_PAGE_FILE.fullmatch, os.listdir(self._path)):
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(path := f"{self._path}/{name}")
                pages.append((status.st_mtime_ns, status.st_blocks * 512, path))
        used = sum(size for _, size, _ in pages)
        for _, size, path in sorted(pages):
            if used <= most:
                break
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            used -= size
        return used


def cache_option(folder: Any, limit: Any) -> Mapping[str, FolderCache]:
    """The storage option for a user's `cache` and `cache_bytes`."""
    if folder is None:
        if limit is not None:
            raise InputError("cache_bytes limits the folder that `cache` names. Give that too.")
        return {}
    if not isinstance(folder, str | os.PathLike):
        raise InputTypeError(f"cache must be the path of a folder, not a {type(folder).__name__}.")
    if not os.fspath(folder) or "://" in os.fsdecode(folder):
        raise InputError("cache must be a folder on a local disk.")
    if limit is not None and not (isinstance(limit, numbers.Real) and 1 <= float(limit) < 2**63):
        raise InputError(f"cache_bytes must be a number above 0, not {limit!r}.")
    path = os.path.abspath(os.path.expanduser(os.fsdecode(folder)))
    return {OPTION: FolderCache(path, limit)}
