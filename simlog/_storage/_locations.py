"""From a user's path or URL to its storage."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any, TypeAlias

from simlog._storage._caches import OPTION, cache_option
from simlog._storage._disk import Disk
from simlog._storage._interface import Storage, attempt
from simlog._storage._remote import Remote
from simlog.errors import InputError, InputTypeError

PathLike: TypeAlias = str | os.PathLike[str]

_URL = re.compile(r"(?!file://)[A-Za-z][A-Za-z0-9+.-]+(://|::)")
_FLATTENED_URL = re.compile(r"(https?|s?ftp|s3|gs):/")


def is_url(path: object) -> bool:
    return isinstance(path, str) and _URL.match(path) is not None


def storage_at(path: PathLike, options: Mapping[str, Any] | None = None) -> Storage:
    if not isinstance(path, str | os.PathLike):
        raise InputTypeError(f"A path must be a str or a Path, not a {type(path).__name__}.")
    text = os.fsdecode(path).removeprefix("file://")
    if is_url(text):
        return Remote(text, options)
    if isinstance(path, PurePath) and _FLATTENED_URL.match(text):
        raise InputError("A Path drops one of the two slashes of a URL. Pass the URL as a str.")
    if options and set(options) != {OPTION}:
        raise InputError(f"storage_options are for URLs, and {text!r} is a local path.")
    return Disk(os.path.abspath(os.path.expanduser(text)))


def with_cache(options: Mapping[str, Any] | None, folder: Any, limit: Any) -> Any:
    """A user's `storage_options`, `cache` and `cache_bytes` in one. Local paths need no cache."""
    cache = cache_option(folder, limit)
    return (
        {**(options or {}), **cache} if cache and isinstance(options, Mapping | None) else options
    )


def options_for(options: Mapping[str, Any] | None, *paths: object) -> list[Any]:
    """One set of options goes to those of the paths that are URLs; to all, if none is."""
    return [options if is_url(path) or not any(map(is_url, paths)) else None for path in paths]


def disk_of(storage: Storage) -> Disk:
    """`storage`, for one who means to record in it."""
    if not isinstance(storage, Disk):
        raise InputError(
            f"{storage.path} is a URL, which can only be read. Copy it with `simlog convert`."
        )
    return storage


@contextlib.contextmanager
def scratch(parent: str | None = None) -> Iterator[Disk]:
    """An empty folder, which is deleted afterwards."""
    parent = parent or tempfile.gettempdir()
    with (
        attempt(f"write in {parent}"),
        tempfile.TemporaryDirectory(None, "simlog-", parent) as path,
    ):
        yield Disk(path)
