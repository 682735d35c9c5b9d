"""A directory's files, on this machine or behind a URL. No descriptor is held for long."""

import contextlib
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from simlog.errors import SimlogError, storage_error
from simlog.records import Buffer, write_all

PathLike: TypeAlias = str | os.PathLike[str]


class Handle(Protocol):
    """An open file. Reads are by position, so threads may share it, and are short at its end."""

    def size(self) -> int: ...
    def read(self, offset: int, length: int) -> Buffer: ...
    def read_into(self, offset: int, buffers: Sequence[Buffer]) -> int: ...
    def expect(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Say which (offset, length) will be read next, so that they can come in one request."""

    def close(self) -> None: ...


class Files(Protocol):
    """Names are relative and use `/`. Failures other than absence raise StorageError."""

    path: str
    is_local: bool
    storage_options: Mapping[str, Any] | None

    def child(self, name: str) -> "Files": ...
    def read(self, name: str) -> bytes | None:
        """The whole file; None if it is absent."""

    def list(self, name: str = "") -> list[str] | None:
        """The names in a directory; None if it is absent."""

    def open(self, name: str) -> Handle:
        """Raises FileNotFoundError, now or at the first read, if the file is absent."""


@contextlib.contextmanager
def attempt(action: str) -> Iterator[None]:
    """Turn the system's errors into StorageError: "Cannot <action>: <reason>"."""
    try:
        yield
    except OSError as error:
        if isinstance(error, SimlogError):
            raise
        raise storage_error(action, error) from error


class LocalHandle:
    __slots__ = ("_descriptor", "_path")

    def __init__(self, path: str) -> None:
        self._path = path
        try:
            self._descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            raise
        except OSError as error:
            raise storage_error(f"open {path}", error) from error

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def read(self, offset: int, length: int) -> Buffer:
        try:
            data = os.pread(self._descriptor, length, offset)
            while len(data) < length and (
                more := os.pread(self._descriptor, length - len(data), offset + len(data))
            ):
                data += more
        except OSError as error:
            raise storage_error(f"read {self._path}", error) from error
        return memoryview(data)

    def read_into(self, offset: int, buffers: Sequence[Buffer]) -> int:
        try:
            count = os.preadv(self._descriptor, buffers, offset)
        except OSError as error:
            raise storage_error(f"read {self._path}", error) from error
        wanted = sum(map(len, buffers))
        return count if count == wanted else scatter(self.read(offset, wanted), buffers)

    def expect(self, ranges: Sequence[tuple[int, int]]) -> None:
        """The kernel reads ahead by itself."""

    def close(self) -> None:
        os.close(self._descriptor)


def close_all(handles: dict[Any, Handle]) -> None:
    """Close and forget them."""
    while handles:
        handles.popitem()[1].close()


def scatter(data: Buffer, buffers: Sequence[Buffer]) -> int:
    """Spread `data` over `buffers` as far as it goes, and return its length."""
    start = 0
    for buffer in buffers:
        piece = data[start : start + len(buffer)]
        memoryview(buffer)[: len(piece)] = piece
        start += len(piece)
    return start


class LocalFiles:
    is_local = True
    storage_options: Mapping[str, Any] | None = None

    def __init__(self, path: str) -> None:
        self.path = path

    def child(self, name: str) -> Files:
        return LocalFiles(os.path.join(self.path, name))

    def read(self, name: str) -> bytes | None:
        try:
            with open(f"{self.path}/{name}", "rb", buffering=0) as file:
                return file.readall()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise storage_error(f"read {self.path}/{name}", error) from error

    def list(self, name: str = "") -> list[str] | None:
        try:
            return os.listdir(f"{self.path}/{name}")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise storage_error(f"list {self.path}/{name}", error) from error

    def open(self, name: str) -> Handle:
        return LocalHandle(f"{self.path}/{name}")


def sync_path(path: str) -> None:
    """Make a file's bytes, or a directory's names, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_file(path: str, buffers: Sequence[Buffer], *, durable: bool) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    try:
        write_all(descriptor, buffers)
        if durable:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(path: str, data: bytes, *, durable: bool = True) -> None:
    """Give `path` new contents. Readers see the old or the new, never a mixture."""
    directory, name = os.path.split(path)
    temporary = os.path.join(directory, f".{name}.{secrets.token_hex(4)}.tmp")
    with attempt(f"write {path}"):
        try:
            write_file(temporary, [data], durable=durable)
            os.replace(temporary, path)
        except BaseException:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary)
            raise
        if durable:
            sync_path(directory)
