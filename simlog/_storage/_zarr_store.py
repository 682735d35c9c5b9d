"""A Zarr store that reads through a `Storage`, and so through its cache. It imports zarr."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from typing import Any, NoReturn

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from simlog._storage._interface import Storage

_METADATA = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")


class UrlStore(Store):
    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, storage: Storage) -> None:
        super().__init__(read_only=True)
        self._storage = storage

    def __eq__(self, other: object) -> bool:
        return self is other

    def __str__(self) -> str:
        return self._storage.path

    def _read(self, key: str, wanted: ByteRequest | None) -> Any:
        if wanted is None:
            return (self._storage.read if key.endswith(_METADATA) else self._storage.read_cached)(
                key
            )
        try:
            file = self._storage.open_cached(key)
        except FileNotFoundError:
            return None
        with contextlib.closing(file):
            if isinstance(wanted, RangeByteRequest):
                return file.read(wanted.start, wanted.end - wanted.start)
            if isinstance(wanted, OffsetByteRequest):
                return file.read(wanted.offset, file.size())
            return file.read(max(file.size() - wanted.suffix, 0), wanted.suffix)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        data = await asyncio.to_thread(self._read, key, byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._storage.has_file, key)

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread(self._storage.list, prefix) or ():
            yield name

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("Reading arrays needs neither changes nor deep listings.")

    set = delete = list = list_prefix = _refuse
