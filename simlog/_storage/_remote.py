"""A folder behind a URL, through fsspec."""

import contextlib
import copy
import hashlib
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from simlog._secrets import printable_cause, secret_options, split_secrets, without_secrets
from simlog._storage._forks import after_fork
from simlog._storage._interface import Handle, Status, Storage, scatter
from simlog._storage._threads import in_order
from simlog.errors import InputError, MissingExtraError, SimlogError, StorageError, import_extra
from simlog.records import Buffer

_S3 = ("s3://", "s3a://")

# A forked child shares its parent's sockets and the list of those that the parent waits on. If the
# child collected a file system that it has inherited, the parent would stop hearing its answers.
_systems: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_forking: list[Any] = []
_inherited: list[Any] = []

after_fork(
    lambda: _inherited.extend(_forking),
    before=lambda: _forking.extend(ref() for ref in _systems.valuerefs()),
    after_in_parent=_forking.clear,
)


class Remote(Storage):
    requests = 16
    request_bytes = 4 << 20

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self._address = url.rstrip("/")
        self.path = split_secrets(self._address)[0].rstrip("/")
        self.options = options
        self.can_list = not url.startswith(("http://", "https://"))
        self._connect()

    @property
    def address(self) -> str:
        return self._address

    def canonical(self) -> str:
        """Two files may differ in their queries alone, as in `download?id=1`."""
        queries = [one for one in split_secrets(self._address)[1] if f"?{one}" in self._address]
        if not queries:
            return self.path
        return f"{self.path}?{hashlib.sha256(repr(queries).encode()).hexdigest()}"

    def _connect(self) -> None:
        fsspec = import_extra("fsspec", "s3")
        options = dict(self.options or {})
        if self.path.startswith(_S3):
            import_extra("s3fs", "s3")
            # Cached listings would give old sizes, and fill the memory over many scenes.
            options["use_listings_cache"] = False
        try:
            self._system, root = fsspec.url_to_fs(self._address, **options)
        except ImportError as error:  # fsspec's message names the package for the protocol.
            self._fail(MissingExtraError, f"open {self.path}", str(error), error)
        except (ValueError, TypeError) as error:
            self._fail(InputError, f"open {self.path}", str(error), error)
        except Exception as error:  # Some backends connect at once.
            self._fail(StorageError, f"open {self.path}", _reason(error), error)
        self.root: str = root.rstrip("/")
        self._process = os.getpid()
        _systems[id(self._system)] = self._system

    def _fail(
        self, kind: type[SimlogError], action: str, reason: str, cause: Exception
    ) -> NoReturn:
        """A backend's errors may repeat the URL and the options."""
        secrets = [*split_secrets(self._address)[1], *secret_options(self.options or {})]
        message = f"Cannot {action}: {without_secrets(reason, secrets)}"
        raise kind(message) from printable_cause(cause, secrets)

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
        except SimlogError:
            raise
        except FileNotFoundError as error:
            raise FileNotFoundError(without_secrets(str(error))) from printable_cause(error)
        except Exception as error:  # Each backend has exceptions of its own.
            self._fail(StorageError, f"{action} {self.child(name).path}", _reason(error), error)

    def child(self, name: str) -> "Remote":
        child = copy.copy(self)
        if name:
            child.path, child.root = _inside(self.path, name), f"{self.root}/{name}"
            child._address = _inside(self._address, name)
        return child

    def exists(self, name: str = "") -> bool:
        with self.request("read", name) as path:
            self.system.invalidate_cache(path)
            return self.system.exists(path)

    def has_file(self, name: str) -> bool:
        try:
            self.read_range(name, 0, 1)
        except FileNotFoundError:
            return False
        except StorageError as error:
            # A bucket that hides its names answers thus for those that it lacks.
            if getattr(error.__context__, "status", None) != 403:
                raise
            return False
        return True

    def read(self, name: str) -> bytes | None:
        try:
            if self.path.startswith(_S3):  # Without a range, s3fs first asks for the size.
                return self.read_range(name, 0, None)
            with self.request("read", name) as path:
                return self.system.cat_file(path)
        except FileNotFoundError:
            return None

    def read_range(self, name: str, start: int, stop: int | None) -> bytes:
        """Short where the file ends, like a local read."""
        with self.request("read", name) as path:
            try:
                data = self.system.cat_file(path, start=start, end=stop)
            except Exception as error:
                if _starts_past_the_end(error):
                    return b""
                raise
        # A plain web server ignores the range, and sends the whole file.
        return data[start:stop] if stop is not None and len(data) > stop - start else data

    def list(self, name: str = "") -> list[str] | None:
        try:
            with self.request("list", name) as path:
                self.system.invalidate_cache(path)
                found = [entry.rstrip("/") for entry in self.system.ls(path, detail=False)]
                # A server may show one name as both a file and a folder.
                return sorted({entry.rpartition("/")[2] for entry in found if entry != path})
        except FileNotFoundError:
            return None

    def open(self, name: str) -> Handle:
        return _RemoteHandle(self, name)

    def walk(self, name: str = "", *, follow_links: bool = False) -> dict[str, Status]:
        with contextlib.suppress(FileNotFoundError), self.request("list", name) as root:
            self.system.invalidate_cache()
            # Some servers list a folder as if it were an object, for a while after it is emptied.
            return {
                path[len(self.root) + 1 :]: Status(entry["size"] or 0, _version(entry))
                for path, entry in sorted(self.system.find(root, detail=True).items())
                if entry.get("type") != "directory" and not path.endswith("/")
            }
        return {}

    def _send(self, action: str, name: str, send: Callable[[str], None]) -> None:
        try:
            with self.request(action, name) as path:
                # Object stores need no folders, and would take this as a wish for a new bucket.
                if not self.system.async_impl:
                    self.system.makedirs(os.path.dirname(path), exist_ok=True)
                send(path)
        except FileNotFoundError as error:  # As for a bucket that does not exist.
            raise StorageError(f"Cannot {action} {self.path}/{name}: {error}") from error

    def replace(self, name: str, data: bytes, *, durable: bool = True) -> None:
        self._send("upload", name, lambda path: self.system.pipe_file(path, data))

    def create(self, name: str, data: bytes) -> bool:
        """Write a file unless it exists. Returns whether it now holds `data`, which is unique."""
        try:
            self._send("write", name, lambda path: self.system.pipe_file(path, data, mode="create"))
        except StorageError:
            # Servers differ in how they refuse, and a request that is repeated meets its own file.
            if (stored := self.read(name)) is None:
                raise
            return stored == data
        return True

    def rename(self, name: str, to: str) -> None:
        def move(path: str) -> None:
            if self.system.async_impl:  # `mv` would first list and glob, in many requests.
                self.system.cp_file(f"{self.root}/{name}", path)
                self.system.rm_file(f"{self.root}/{name}")
            else:
                self.system.mv(f"{self.root}/{name}", path)

        self._send("upload", to, move)

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError), self.request("remove", name) as path:
            self.system.rm_file(path)

    def sync(self, name: str = "") -> None:
        """The server has answered for each file as it came."""

    def download(self, name: str, path: str) -> None:
        with self.request("read", name) as source:
            self.system.get_file(source, path)

    def upload(self, path: str, name: str) -> None:
        """Copy a file from a path on this machine."""
        self._send("upload", name, lambda target: self.system.put_file(path, target))


def _version(entry: Mapping[str, Any]) -> object:
    """What changes when a file does. Each of fsspec's backends has its own word for it."""
    return next((entry[key] for key in ("ETag", "etag", "mtime", "created") if key in entry), None)


def _inside(url: str, name: str) -> str:
    """In a chain such as `zip://runs::s3://bucket/all.zip`, the first path is the one meant."""
    links = url.split("::")
    first = next((n for n, link in enumerate(links) if "://" in link), -1)
    links[first] += name if links[first].endswith("/") else f"/{name}"
    return "::".join(links)


def _reason(error: Exception) -> str:
    reason = (str(error) or type(error).__name__).rstrip(".")
    return f"{reason}. Check the connection, the URL and storage_options."


def _starts_past_the_end(error: Exception) -> bool:
    """Whether the server answered with status 416, as botocore or aiohttp report it."""
    response = getattr(error.__cause__, "response", None)
    if isinstance(response, dict):
        return bool(response.get("ResponseMetadata", {}).get("HTTPStatusCode") == 416)
    return getattr(error, "status", None) == 416


class _RemoteHandle:
    descriptor: int | None = None

    def __init__(self, remote: Remote, name: str) -> None:
        self._remote = remote
        self._name = name
        self._held: list[tuple[int, int, Buffer]] = []

    def size(self) -> int:
        with self._remote.request("read", self._name) as path:
            self._remote.system.invalidate_cache(path)
            try:
                size = self._remote.system.size(path)
            except FileNotFoundError:
                # Over HTTP, fsspec reports every failure here as absence. A read tells them apart.
                self._remote.read_range(self._name, 0, 1)
                size = None
            if size is None:
                raise OSError("The server does not give the file's size")
            return size

    def _holding(self, offset: int, length: int) -> Buffer | None:
        for start, stop, data in self._held:
            if start <= offset and offset + length <= stop:
                return data[offset - start : offset - start + length]
        return None

    def _fetch(self, start: int, stop: int) -> Buffer:
        return memoryview(self._remote.read_range(self._name, start, stop))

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
            if merged and offset - merged[-1][1] <= self._remote.request_bytes:
                merged[-1][1] = max(merged[-1][1], offset + length)
            else:
                merged.append([offset, offset + length])

        def fetch(span: list[int]) -> tuple[int, int, Buffer]:
            return span[0], span[1], self._fetch(*span)

        # Only the asynchronous backends are safe for threads.
        parallel = len(merged) > 1 and self._remote.system.async_impl
        self._held = list(in_order(fetch, merged, self._remote.requests if parallel else 1))

    def close(self) -> None:
        self._held = []
