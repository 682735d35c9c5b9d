"""Uploading. The file that makes an upload count is sent under another name, and renamed last."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from simlog.errors import InputError, StorageError
from simlog.export._copy import file_names, listing
from simlog.scene import _directory, _manifest
from simlog.scene._files import PathLike
from simlog.scene._locations import files_at
from simlog.scene._npz_names import FRAME_FILE
from simlog.scene._remote import RemoteFiles

PENDING = ".pending"

_THREADS = 8


def upload(
    path: PathLike,
    url: str,
    storage_options: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Upload the local scene at `path`, so that `url` is that scene, or is no scene at all.

    The remains of an interrupted upload are removed. Anything else needs `overwrite`.
    """
    _directory.open_store(files_at(path), None).manifest  # noqa: B018  Fail before removing.
    remote = RemoteFiles(url, storage_options)
    there = listing(remote)
    interrupted = _manifest.NAME + PENDING in there and _manifest.NAME not in there
    if there and not (interrupted or overwrite):
        raise InputError(f"{remote.path} already exists. Choose another URL, or overwrite it.")
    clear(remote, there)
    send_scene(path, remote)
    publish(remote, [_manifest.NAME])


@contextlib.contextmanager
def _request(remote: RemoteFiles, action: str, name: str) -> Iterator[str]:
    try:
        with remote.request(action, name) as path:
            yield path
    except FileNotFoundError as error:  # As for a bucket that does not exist.
        raise StorageError(f"Cannot {action} {remote.path}/{name}: {error}") from error


def _each(action: Callable[[str], None], names: Sequence[str]) -> None:
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(action, names))


def delete(remote: RemoteFiles, name: str) -> None:
    with contextlib.suppress(FileNotFoundError), remote.request("remove", name) as path:
        remote.system.rm_file(path)


def clear(remote: RemoteFiles, names: Collection[str], seals: Collection[str] = ()) -> None:
    """Remove files, in such an order that what remains never looks finished."""
    manifests = [name for name in names if f"/{name}".endswith(f"/{_manifest.NAME}")]
    # Frame files with no `store/` beside them would pass for one of PhiFlow's own scenes.
    frames = [name for name in names if FRAME_FILE.fullmatch(name.rpartition("/")[2])]
    folders = {name[: name.rfind("/") + 1] for name in frames}
    guards = {name + PENDING for name in (*manifests, *(f + _manifest.NAME for f in folders))}
    _each(lambda name: put_bytes(remote, name, b""), sorted(guards))
    first = {*manifests, *seals}
    last = guards | {name for name in names if name.endswith(PENDING)}
    for group in (first, set(names) - first - last, last):
        _each(lambda name: delete(remote, name), sorted(group))


def _put(remote: RemoteFiles, name: str, put: Callable[[str], None]) -> None:
    with _request(remote, "upload", name) as path:
        try:
            put(path)
        except FileNotFoundError:
            # Object stores need no directories, and would take this as a wish for a new bucket.
            if remote.system.async_impl:
                raise
            remote.system.makedirs(os.path.dirname(path), exist_ok=True)
            put(path)


def put_bytes(remote: RemoteFiles, name: str, data: bytes) -> None:
    _put(remote, name, lambda path: remote.system.pipe_file(path, data))


def send(directory: str, remote: RemoteFiles, names: Sequence[str], seals: Collection[str]) -> None:
    """Upload files. Those in `seals` do not get their names until `publish`."""

    def put(name: str) -> None:
        target = name + PENDING if name in seals else name
        _put(remote, target, lambda path: remote.system.put_file(f"{directory}/{name}", path))

    _each(put, names)


def send_scene(path: PathLike, remote: RemoteFiles) -> None:
    """Upload a scene, which is none until its manifest is published."""
    files = files_at(path)
    manifest = _directory.open_store(files, None).manifest  # PhiFlow's own scenes get one here.
    put_bytes(remote, _manifest.NAME + PENDING, _manifest.to_bytes(manifest))
    for names in store_first(file_names(files)):
        send(files.path, remote, [name for name in names if name != _manifest.NAME], ())


def store_first(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The index and the sync mark go before the log, which may grow but never lags behind them."""
    first = [name for name in names if name.startswith("store/") and not name.endswith(".log")]
    return first, sorted(set(names) - set(first))


def publish(remote: RemoteFiles, seals: Sequence[str]) -> None:
    def rename(name: str) -> None:
        with _request(remote, "upload", name) as path:
            if remote.system.async_impl:  # `mv` would first list and glob, in many requests.
                remote.system.cp_file(path + PENDING, path)
                remote.system.rm_file(path + PENDING)
            else:
                remote.system.mv(path + PENDING, path)

    _each(rename, seals)
