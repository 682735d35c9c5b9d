"""Files behind a URL, read through fsspec."""

import contextlib
import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from simlog.errors import InputError, SimlogError, StorageError, import_extra
from simlog.records import Buffer
from simlog.scene._files import Files, Handle, scatter

# A request costs about as much time as this many bytes, so smaller gaps are read through.
_GAP = 4 << 20


class RemoteFiles:
    is_local = False

    def __init__(self, url: str, storage_options: Mapping[str, Any] | None) -> None:
        self.path = url.rstrip("/")
        self.storage_options = storage_options
        self._connect()

    def _connect(self) -> None:
        fsspec = import_extra("fsspec", "s3")
        if self.path.startswith(("s3://", "s3a://")):
            import_extra("s3fs", "s3")
        try:
            self._system, self.root = fsspec.url_to_fs(self.path, **(self.storage_options or {}))
        except (ValueError, TypeError) as error:
            raise InputError(f"Cannot open {self.path}: {error}") from error
        self._process = os.getpid()

    @property
    def system(self) -> Any:
        """The fsspec file system. Its connections do not survive a fork."""
        if self._process != os.getpid():
            self._connect()
        return self._system

    @contextlib.contextmanager
    def request(self, action: str, name: str) -> Iterator[str]:
        """Yield the file system's path for `name`, and make every failure but absence clear."""
        try:
            yield f"{self.root}/{name}".rstrip("/")
        except (FileNotFoundError, SimlogError):
            raise
        except Exception as error:  # Each backend has exceptions of its own.
            reason = str(error) or type(error).__name__
            raise StorageError(f"Cannot {action} {self.path}/{name}: {reason}") from error

    def child(self, name: str) -> Files:
        child = copy.copy(self)
        child.path, child.root = f"{self.path}/{name}", f"{self.root}/{name}"
        return child

    def read(self, name: str) -> bytes | None:
        try:
            with self.request("read", name) as path:
                return self.system.cat_file(path)
        except FileNotFoundError:
            return None

    def list(self, name: str = "") -> list[str] | None:
        try:
            with self.request("list", name) as path:
                self.system.invalidate_cache(path)
                found = [entry.rstrip("/") for entry in self.system.ls(path, detail=False)]
                return [entry.rpartition("/")[2] for entry in found if entry != path]
        except FileNotFoundError:
            return None

    def open(self, name: str) -> Handle:
        return _RemoteHandle(self, name)


class _RemoteHandle:
    def __init__(self, files: RemoteFiles, name: str) -> None:
        self._files = files
        self._name = name
        self._held: list[tuple[int, int, Buffer]] = []

    def size(self) -> int:
        with self._files.request("read", self._name) as path:
            return self._files.system.size(path)

    def _holding(self, offset: int, length: int) -> Buffer | None:
        for start, stop, data in self._held:
            if start <= offset and offset + length <= stop:
                return data[offset - start : offset - start + length]
        return None

    def _fetch(self, start: int, stop: int) -> Buffer:
        with self._files.request("read", self._name) as path:
            return memoryview(self._files.system.cat_file(path, start=start, end=stop))

    def read(self, offset: int, length: int) -> Buffer:
        held = self._holding(offset, length) if length else b""
        return self._fetch(offset, offset + length) if held is None else held

    def read_into(self, offset: int, buffers: Sequence[Buffer]) -> int:
        return scatter(self.read(offset, sum(map(len, buffers))), buffers)

    def expect(self, ranges: Sequence[tuple[int, int]]) -> None:
        if all(self._holding(offset, length) is not None for offset, length in ranges):
            return
        merged: list[list[int]] = []
        for offset, length in sorted(ranges):
            if merged and offset - merged[-1][1] <= _GAP:
                merged[-1][1] = max(merged[-1][1], offset + length)
            else:
                merged.append([offset, offset + length])
        self._held = [(start, stop, self._fetch(start, stop)) for start, stop in merged]

    def close(self) -> None:
        self._held = []
