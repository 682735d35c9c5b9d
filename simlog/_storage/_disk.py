"""A folder on this machine."""

import builtins
import contextlib
import errno
import functools
import operator
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from simlog._storage import _growing
from simlog._storage._growing import GrowingFile
from simlog._storage._interface import Handle, Status, Storage, attempt, scatter
from simlog._storage._locks import Lock, is_locked
from simlog._storage._threads import each, threads_to_wait
from simlog.errors import storage_error
from simlog.records import Buffer

_SYNCS_AT_ONCE = 4


class DiskHandle:
    __slots__ = ("_path", "descriptor")

    def __init__(self, path: str) -> None:
        self._path = path
        try:
            self.descriptor: Any = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            raise
        except NotADirectoryError as error:
            raise FileNotFoundError(errno.ENOENT, error.strerror, path) from None
        except OSError as error:
            raise storage_error(f"open {path}", error) from error

    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def read(self, offset: int, length: int) -> Buffer:
        try:
            data = os.pread(self.descriptor, length, offset)
            while len(data) < length and (
                more := os.pread(self.descriptor, length - len(data), offset + len(data))
            ):
                data += more
        except OSError as error:
            raise storage_error(f"read {self._path}", error) from error
        return memoryview(data)

    def read_into(self, offset: int, buffers: Sequence[Buffer]) -> int:
        wanted = sum(map(len, buffers))
        try:
            is_small = wanted <= _growing.MOST_BYTES_A_CALL
            count = os.preadv(self.descriptor, buffers, offset) if is_small else 0
        except OSError as error:
            raise storage_error(f"read {self._path}", error) from error
        return count if count == wanted else scatter(self.read(offset, wanted), buffers)

    def expect(self, ranges: Sequence[tuple[int, int]]) -> None:
        """The kernel reads ahead by itself."""

    def close(self) -> None:
        os.close(self.descriptor)


@contextlib.contextmanager
def _written(path: str, buffers: Sequence[Buffer]) -> Iterator[int]:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    try:
        _growing.write_all(descriptor, buffers)
        yield descriptor
    finally:
        os.close(descriptor)


class Disk(Storage):
    can_record = True

    def __init__(self, path: str) -> None:
        self.path = path

    def _at(self, name: str) -> str:
        return f"{self.path}/{name}" if name else self.path

    def child(self, name: str) -> "Disk":
        return Disk(os.path.join(self.path, name) if name else self.path)

    def canonical(self) -> str:
        return os.path.realpath(self.path)

    def exists(self, name: str = "") -> bool:
        return os.path.lexists(self._at(name))

    def is_folder(self, name: str = "") -> bool:
        return os.path.isdir(self._at(name))

    def is_link(self) -> bool:
        return os.path.islink(self.path)

    def list(self, name: str = "") -> list[str] | None:
        try:
            return os.listdir(self._at(name))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise storage_error(f"list {self._at(name)}", error) from error

    def has_hole(self, start: int, stop: int) -> bool:
        """Whether the file system knows that some of these bytes of a file were never written."""
        with contextlib.suppress(OSError), open(self.path, "rb", buffering=0) as file:
            return os.lseek(file.fileno(), start, os.SEEK_HOLE) < stop
        return False

    def walk(self, name: str = "", *, follow_links: bool = False) -> dict[str, Status]:
        def below(folder: str, ancestors: builtins.list[str]) -> Iterator[tuple[str, Status]]:
            for inner in self.list(folder) or ():
                inner = f"{folder}/{inner}" if folder else inner
                if not os.path.isdir(path := self._at(inner)):
                    yield inner, _status(path)
                # A link may lead back up.
                elif (real := os.path.realpath(path)) not in ancestors and (
                    follow_links or not os.path.islink(path)
                ):
                    yield from below(inner, [*ancestors, real])

        with attempt(f"list {self._at(name)}"):
            if os.path.isfile(self._at(name)):
                return {name: _status(self._at(name))}
            return dict(sorted(below(name, [os.path.realpath(self._at(name))])))

    def read(self, name: str) -> bytes | None:
        try:
            with open(self._at(name), "rb", buffering=0) as file:
                return file.readall()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise storage_error(f"read {self._at(name)}", error) from error

    def open(self, name: str) -> Handle:
        return DiskHandle(self._at(name))

    open_cached = open

    def stream(self, name: str) -> BinaryIO:
        """A seekable file object, for other libraries. Raises FileNotFoundError if it is absent."""
        return open(self._at(name), "rb")

    def new_stream(self, name: str) -> BinaryIO:
        """A seekable file object, for other libraries to write to."""
        return open(self._at(name), "w+b")

    def make_folder(self, name: str = "", *, parents: bool = True) -> None:
        if parents:
            os.makedirs(self._at(name), exist_ok=True)
            return
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._at(name))

    def make_private(self) -> None:
        """Make the folder, for this user alone."""
        os.makedirs(self.path, mode=0o700, exist_ok=True)

    def write(self, name: str, buffers: Sequence[Buffer], *, durable: bool = False) -> None:
        """Write a file that nobody reads yet."""
        with _written(self._at(name), buffers) as descriptor:
            if durable:
                _growing.sync(descriptor)

    def write_ahead(self, name: str, buffers: Sequence[Buffer]) -> None:
        """Write a file that will soon be synced."""
        with _written(self._at(name), buffers) as descriptor:
            if hasattr(os, "posix_fadvise"):
                # Linux starts on the pages at once and keeps them, so the sync has little to do.
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def replace(self, name: str, data: bytes, *, durable: bool = True) -> None:
        path, name = os.path.split(self._at(name))
        folder, temporary = Disk(path), f".{name}.{secrets.token_hex(4)}.tmp"
        with attempt(f"write {path}/{name}"):
            try:
                folder.write(temporary, [data], durable=durable)
                folder.rename(temporary, name)
            except BaseException:
                folder.delete(temporary)
                raise
            if durable:
                folder.sync()

    def rename(self, name: str, to: str) -> None:
        """A folder takes the place of an empty one only."""
        os.replace(self._at(name), self._at(to))

    def link(self, name: str, to: str) -> None:
        os.link(self._at(name), self._at(to))

    def refer(self, path: str, name: str) -> None:
        """Stand in for a copy that would only be read and deleted."""
        os.symlink(path, self._at(name))

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._at(name))

    def delete_folder(self, name: str = "", *, ignore_errors: bool = False) -> None:
        shutil.rmtree(self._at(name), ignore_errors=ignore_errors)

    def sync(self, name: str = "") -> None:
        _growing.sync_path(self._at(name))

    def sync_each(self, names: Sequence[str], files: Sequence[GrowingFile] = ()) -> None:
        """In any order. Side by side, they take little longer than one."""
        syncs = [one.sync for one in files] + [functools.partial(self.sync, n) for n in names]
        each(operator.call, syncs, threads_to_wait(_SYNCS_AT_ONCE))

    def download(self, name: str, path: str) -> None:
        shutil.copyfile(self._at(name), path)

    def append(self, name: str, head: bytes) -> GrowingFile:
        """A file that begins with `head`, as no other does. Raises FileExistsError."""
        return GrowingFile(self._at(name), head)

    def append_again(self, name: str, size: int) -> GrowingFile | None:
        """Go on in a file of `append`'s. None unless it has that size, and belongs to no copy."""
        status = os.stat(self._at(name))
        if status.st_size != size or status.st_nlink > 1 or os.path.islink(self._at(name)):
            return None
        with contextlib.closing(self.open(name)) as file:
            head = bytes(file.read(0, min(size, 64)))
        return GrowingFile(self._at(name), head, exists=True)

    def lock(self, name: str, *, wait: bool) -> Lock:
        return Lock(self._at(name), wait=wait)

    def is_locked(self, name: str) -> bool | None:
        return is_locked(self._at(name))


def _status(path: str) -> Status:
    try:
        status = os.stat(path)
    except FileNotFoundError:  # A broken link, or a writer's temporary file.
        return Status(0, None)
    return Status(status.st_size, status.st_mtime_ns, status.st_ino)
