"""A folder behind a URL, through fsspec."""

import contextlib
import copy
import email.utils
import hashlib
import os
import secrets
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from simlog._secrets import printable_cause, secret_options, split_secrets, without_secrets
from simlog._storage._caches import OPTION, FolderCache, MemoryCache, memory
from simlog._storage._forks import after_fork
from simlog._storage._interface import Handle, Status, Storage
from simlog._storage._locks import Lock
from simlog._storage._remote_files import CachedFile, LiveFile
from simlog.errors import InputError, MissingExtraError, SimlogError, StorageError, import_extra

_S3 = ("s3://", "s3a://")
# What changes when a file does. Each of fsspec's backends has its own word for it.
_VERSIONS = ("ETag", "etag", "mtime", "Last-Modified", "last_modified", "created")
_END_BYTES = 64
_MOST_STATUSES = 100_000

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
    request_bytes = 16 << 10

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self._address = url.rstrip("/")
        self.path = split_secrets(self._address)[0].rstrip("/")
        self.options = options
        self.can_list = not url.startswith(("http://", "https://"))
        self.takes_ranges = not any(f"{web}://" in url for web in ("http", "https"))  # so far
        self._begin()
        self._connect()

    def _begin(self) -> None:
        self._statuses: dict[str, Status] = {}  # of the files that are read through the cache
        self._token = secrets.token_hex(8)  # What is cached in memory serves this object alone.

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
        options = {key: value for key, value in (self.options or {}).items() if key != OPTION}
        if self.path.startswith(_S3):
            import_extra("s3fs", "s3")
            # Cached listings would give old sizes, and fill the memory over many scenes.
            options["use_listings_cache"] = False
        caching = import_extra("fsspec.implementations.cached", "s3").CachingFileSystem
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
        # Where one of fsspec's own caches keeps its copies.
        self._copies = self._system.storage[-1] if isinstance(self._system, caching) else None
        _systems[id(self._system)] = self._system

    def _fail(
        self, kind: type[SimlogError], action: str, reason: str, cause: Exception
    ) -> NoReturn:
        """A backend's errors may repeat the URL and the options."""
        known = [*split_secrets(self._address)[1], *secret_options(self.options or {})]
        message = f"Cannot {action}: {without_secrets(reason, known)}"
        raise kind(message) from printable_cause(cause, known)

    @property
    def system(self) -> Any:
        """The fsspec file system. Its connections do not survive a fork."""
        if self._process != os.getpid():
            self._connect()
        return self._system

    @property
    def at_once(self) -> int:
        """The requests for one file. Only the asynchronous backends are safe for that."""
        return self.requests if self.system.async_impl else 1

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """fsspec's own caches show a copy to other threads and processes while they make it."""
        with contextlib.ExitStack() as stack:
            if self._copies is not None:
                os.makedirs(self._copies, exist_ok=True)
                stack.callback(Lock(f"{self._copies}/simlog.lock", wait=True).release)
            yield

    @contextlib.contextmanager
    def request(self, action: str, name: str) -> Iterator[str]:
        """Yield the file system's path for `name`, and make every failure but absence clear."""
        try:
            with self._turn():
                yield f"{self.root}/{name}".rstrip("/")
        except SimlogError:
            raise
        except FileNotFoundError as error:
            raise FileNotFoundError(without_secrets(str(error))) from printable_cause(error)
        except Exception as error:  # Each backend has exceptions of its own.
            self._fail(StorageError, f"{action} {self.child(name).path}", _reason(error), error)

    def child(self, name: str) -> "Remote":
        child = copy.copy(self)
        child._begin()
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
        """Short where the file ends. A plain web server ignores the range, and sends it all."""
        with self.request("read", name) as path:
            try:
                return self.system.cat_file(path, start=start, end=stop)
            except Exception as error:
                if _starts_past_the_end(error):
                    return b""
                raise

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
        if self.takes_ranges:
            return LiveFile(self, name)
        self.status(name, anew=True)  # Each read might fetch the whole file, so it is kept.
        return self.open_cached(name)

    # The cache.

    @property
    def cache(self) -> FolderCache | MemoryCache:
        return (self.options or {}).get(OPTION, memory)

    def cache_key(self, name: str, status: Status | None) -> str:
        owner = None if self.cache.is_shared else self._token
        return hashlib.sha256(repr((self.canonical(), name, status, owner)).encode()).hexdigest()[
            :32
        ]

    def open_cached(self, name: str) -> Handle:
        return CachedFile(self, name)

    def read_cached(self, name: str) -> bytes | None:
        if self.cache.is_shared:
            try:
                file = self.open_cached(name)
                return bytes(file.read(0, file.size()))
            except FileNotFoundError:
                return None
        key = self.cache_key(name, None)  # To ask for its version would double the requests.
        data = memory.get(key, [0], 0).get(0) or self.read(name)
        if data is not None:
            memory.put(key, {0: data})
        return data

    def zarr_store(self) -> Any:
        from simlog._storage._zarr_store import UrlStore

        return UrlStore(self)

    def drop_cached(self) -> bool:
        for name, status in list(self._statuses.items()):
            if isinstance(self.cache, FolderCache):
                self.cache.drop(self.cache_key(name, status), status.size)
            if self._copies is not None:  # A kill may have cut it short.
                with contextlib.suppress(FileNotFoundError), self.request("read", name) as path:
                    os.unlink(f"{self._copies}/{self.system.hash_name(path)}")
        self._begin()
        return True

    def status(self, name: str, *, anew: bool = False) -> Status:
        """As the server last told it."""
        if anew or (status := self._statuses.get(name)) is None:
            if len(self._statuses) >= _MOST_STATUSES:
                self._statuses = {}
            status = self.ask_status(name)
            if (known := self._statuses.get(name)) and known[:2] == status[:2]:
                return known
            self._statuses[name] = status
        return status

    def ask_status(self, name: str) -> Status:
        try:
            with self.request("read", name) as path:
                self.system.invalidate_cache(path)
                entry = self.system.info(path)
        except FileNotFoundError:
            # Over HTTP, fsspec reports every failure here as absence. A read tells them apart.
            self.read_range(name, 0, 1)
            entry = {}
        if (size := entry.get("size")) is None:
            raise StorageError(f"Cannot read {self.child(name).path}: the server gives no size.")
        version = told = _version(entry)
        if version is None and size and self.can_list:  # Its ends must tell, as far as they can.
            starts = 0, max(size - _END_BYTES, 0)
            version = tuple(self.read_range(name, at, min(at + _END_BYTES, size)) for at in starts)
        # A web server's times are whole seconds, so a new file may yet change and keep its time.
        date = email.utils.parsedate_tz(version) if isinstance(version, str) else None
        is_new = date and time.time() - email.utils.mktime_tz(date) < 2
        # Where the version cannot be trusted, cached bytes serve this opening alone.
        return Status(size, version, self._token if is_new or told is None else None)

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
    return next(filter(None, map(entry.get, _VERSIONS)), None)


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
