"""What simlog asks of a place that holds files."""

import abc
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from simlog.errors import SimlogError, StorageError, storage_error
from simlog.records import Buffer


class Handle(Protocol):
    """An open file. Reads are by position, so threads may share it, and are short at its end."""

    descriptor: int | None  # for the compiled core; None unless the file is on a disk

    def size(self) -> int: ...
    def read(self, offset: int, length: int) -> Buffer: ...
    def read_into(self, offset: int, buffers: Sequence[Buffer]) -> int: ...
    def expect(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Say which (offset, length) will be read next, so that they can come in one request."""

    def close(self) -> None: ...


class FileChanged(StorageError):
    """A file at a URL is no longer the one whose bytes have been cached."""


class Status(NamedTuple):
    size: int
    version: object  # changes when the file does
    identity: object = None  # where it is known: stays as the file grows, but not if it is replaced


class Storage(abc.ABC):
    """A folder, on a disk or behind a URL. Names are relative, use `/`, and "" is its own path.

    A read that fails, other than by absence, raises StorageError. A change that fails raises
    OSError, and the caller says with `attempt` what it was doing.
    """

    path: str  # to show and to store: a URL's password and query are left out
    options: Mapping[str, Any] | None = None
    requests = 1  # how many are worth having under way at once
    request_bytes = 0  # so many bytes that nobody wants are fetched to save a request
    # Whether it is a Disk, which locks, appends, and renames a folder in one step.
    can_record = False
    can_list = True  # A web host may hide its folders, or show a page of its own for them.

    @property
    def address(self) -> str:
        """What opens this place again, together with `options`. It may be secret: never show it."""
        return self.path

    @abc.abstractmethod
    def child(self, name: str) -> "Storage": ...

    def canonical(self) -> str:
        """A path that is the same for all ways to this place."""
        return self.path

    # Reading.

    @abc.abstractmethod
    def exists(self, name: str = "") -> bool: ...

    def has_file(self, name: str) -> bool:
        """Like `exists`, but raises where a server fails to answer."""
        return self.exists(name)

    @abc.abstractmethod
    def list(self, name: str = "") -> list[str] | None:
        """The names in a folder; None if it is absent."""

    @abc.abstractmethod
    def walk(self, name: str = "", *, follow_links: bool = False) -> dict[str, Status]:
        """The files at any depth below a folder, by their names in this storage, in order.

        A file gives itself.
        """

    @abc.abstractmethod
    def read(self, name: str) -> bytes | None:
        """The whole file; None if it is absent."""

    @abc.abstractmethod
    def open(self, name: str) -> Handle:
        """Raises FileNotFoundError, now or at the first read, if the file is absent."""

    # At a URL these go through a cache, and so may show a file as it was when it was first read.

    def read_cached(self, name: str) -> bytes | None:
        return self.read(name)

    def open_cached(self, name: str) -> Handle:
        """Its reads may raise FileChanged, until `drop_cached` is called."""
        return self.open(name)

    def zarr_store(self) -> Any:
        """This place, for zarr to read."""
        return self.path

    def drop_cached(self) -> bool:
        """Returns whether the next read may give other bytes for it."""
        return False

    # Changing. On a disk, a file's folder must have been made.

    @abc.abstractmethod
    def replace(self, name: str, data: bytes, *, durable: bool = True) -> None:
        """Give a file new contents. Readers see the old or the new, never a mixture."""

    @abc.abstractmethod
    def rename(self, name: str, to: str) -> None:
        """It takes the place of a file that has the new name."""

    @abc.abstractmethod
    def delete(self, name: str) -> None:
        """The file may be absent."""

    @abc.abstractmethod
    def sync(self, name: str = "") -> None:
        """Make a file's bytes, or a folder's names, durable."""

    @abc.abstractmethod
    def download(self, name: str, path: str) -> None:
        """Copy a file to a path on this machine."""

    def is_locked(self, name: str) -> bool | None:
        """Whether a process holds that lock. None where that cannot be known."""
        return None


@contextlib.contextmanager
def attempt(action: str) -> Iterator[None]:
    """Turn the system's errors into StorageError: "Cannot <action>: <reason>"."""
    try:
        yield
    except OSError as error:
        if isinstance(error, SimlogError):
            raise
        raise storage_error(action, error) from error


def scatter(data: Buffer, buffers: Sequence[Buffer]) -> int:
    """Spread `data` over `buffers` as far as it goes, and return its length."""
    start = 0
    for buffer in buffers:
        piece = data[start : start + len(buffer)]
        memoryview(buffer)[: len(piece)] = piece
        start += len(piece)
    return start
