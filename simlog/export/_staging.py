"""Where a conversion's files go. They appear at the destination when all of them are complete."""

import contextlib
import functools
import json
import os
import re
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

from simlog._storage import (
    Disk,
    Remote,
    Status,
    Storage,
    attempt,
    disk_of,
    each,
    in_order,
    move_in,
    scratch,
    staged,
)
from simlog._store import (
    MANIFEST,
    PENDING,
    RECEIPT,
    UPLOADING,
    WRITE_LOCK,
    clear,
    file_names,
    publish,
    send,
    send_scene,
    take_lock,
)
from simlog.errors import UNPARSABLE, InputError, StorageError, listed

# At a URL, a new result waits here until it is complete and the old one can go.
_WAITING = f"{UPLOADING}/new/"
# The files without which a reader sees no scene, Zarr group, Well data or VTK series.
_SEAL = re.compile(
    r"([^/]+/)?(store/manifest|[^/]+\.pvd)|(sim_\d+/)?zarr\.json|stats\.yaml|data/\w+/.+\.hdf5"
)
_ANNOUNCEMENT = re.compile(rf"{re.escape(UPLOADING)}/[0-9a-f]+\.json")
_ZARR_ARRAY = re.compile(r"((?:[^/]+/)?frame/)zarr\.json")
# What opening a scene, or showing a folder, leaves behind.
_DISPOSABLE = re.compile(rf"(.*/)?(store/[^/]+\.lock|{MANIFEST}{PENDING}|\.DS_Store)")
_HEAD_BYTES = 1 << 20


class HiddenFolder(NamedTuple):
    """A destination under construction on a disk. It can be sent to other processes."""

    root: Disk

    def workspace(self) -> contextlib.AbstractContextManager[Disk]:
        """An empty local directory, in which to make one part."""
        if not self.root.is_folder():
            raise StorageError(
                f"This worker cannot see {self.root.path}. A local destination needs a disk that "
                "all workers share. Without one, convert to a URL."
            )
        return scratch(os.path.dirname(self.root.path))

    def deliver(self, workspace: Disk, folder: str) -> None:
        """Move a part into `folder` of the destination."""
        move_in(workspace, self.root.child(folder))


class SealedUpload(NamedTuple):
    """The same at a URL. The seals are sent under other names."""

    destination: Remote
    below: str  # the folder that takes the files for now, with its slash

    def workspace(self) -> contextlib.AbstractContextManager[Disk]:
        return scratch()

    def deliver(self, workspace: Disk, folder: str) -> None:
        names, prefix = file_names(workspace), folder and f"{folder}/"
        if not self.below:
            _announce(self.destination, [prefix + name for name in names])
        remote = self.destination.child(f"{self.below}{folder}".rstrip("/"))
        if MANIFEST in names:
            send_scene(workspace, remote)
            return
        seals = [name for name in names if name == "zarr.json" or _SEAL.fullmatch(prefix + name)]
        send(workspace, remote, names, seals)


Stage = HiddenFolder | SealedUpload


def require_free(destination: Storage, overwrite: bool) -> list[str]:
    """Raise unless all that is there may be deleted. Returns the names of its files."""
    top = _unlocked_names(destination, overwrite) if destination.can_record else []
    files = destination.walk(follow_links=True)
    if files and not overwrite and not _is_interrupted(files):
        raise _exists(destination)
    if others := _not_converted(destination, files) if files else top:
        raise InputError(
            f"{destination.path} is not overwritten, as it holds files that no conversion is known "
            f"to have written, or that have changed since: {listed(others)}. Move them away, "
            "remove the directory yourself, or choose another destination."
        )
    return list(files)


def _unlocked_names(folder: Storage, overwrite: bool) -> list[str]:
    """What a local destination holds at its top, after the checks that need no walk through it."""
    names = folder.list()
    if names is None and folder.exists():
        raise InputError(
            f"{folder.path} already exists as a file, which is not overwritten. A conversion "
            "writes a directory: choose another destination."
        )
    if names and not overwrite:
        raise _exists(folder)
    # A writer would go on recording into files that have been deleted.
    for name in ("", *(names or ())):
        if folder.child(name).exists(WRITE_LOCK):
            take_lock(folder.child(name)).release()
    return names or []


def _exists(destination: Storage) -> InputError:
    return InputError(
        f"{destination.path} already exists. Choose another destination, or replace an earlier "
        "conversion with overwrite=True (--overwrite)."
    )


def _is_interrupted(names: Collection[str]) -> bool:
    """Whether they are the remains of an upload, in which no reader sees a result."""
    is_begun = any(name.startswith(f"{UPLOADING}/") for name in names)
    return is_begun and not any(map(_SEAL.fullmatch, names))


@contextlib.contextmanager
def building(destination: Storage, overwrite: bool) -> Iterator[Stage]:
    """What is delivered inside the block becomes the destination at its end."""
    if isinstance(destination, Remote):
        yield from _building_at_url(destination, overwrite)
        return
    with staged(disk_of(destination), lambda: bool(require_free(destination, overwrite))) as hidden:
        yield HiddenFolder(hidden)
        _write_receipt(hidden, hidden.walk())


def require_free_file(destination: Storage, overwrite: bool, signature: bytes) -> bool:
    """Raise unless it is absent, or may be replaced. Returns whether it is there."""
    if not destination.exists():
        return False
    if not overwrite:
        raise _exists(destination)
    if list(destination.walk()) == [""]:
        with contextlib.closing(destination.open("")) as file:
            if signature in bytes(file.read(0, _HEAD_BYTES)):
                return True
    raise InputError(
        f"{destination.path} is not overwritten, as it is no file that a conversion to this format "
        "wrote. Remove it yourself, or choose another destination."
    )


@contextlib.contextmanager
def building_file(destination: Storage, overwrite: bool, signature: bytes) -> Iterator[BinaryIO]:
    """As `building`, for one file."""
    check = functools.partial(require_free_file, destination, overwrite, signature)
    if isinstance(destination, Remote):
        with scratch() as folder:
            with folder.new_stream("file") as file:
                yield file
            check()
            destination.upload(f"{folder.path}/file", "")
        return
    with staged(disk_of(destination), check) as hidden, attempt(f"write {destination.path}"):
        hidden.delete_folder()  # The file takes its place.
        with hidden.new_stream("") as file:
            yield file
        hidden.sync()


def _building_at_url(destination: Remote, overwrite: bool) -> Iterator[Stage]:
    before = require_free(destination, overwrite)
    _announce(destination, [])
    if any(map(_SEAL.fullmatch, before)):
        stale = [name for name in before if name.startswith(_WAITING)]
        each(destination.delete, stale, destination.requests)
        yield SealedUpload(destination, _WAITING)
        _take_over(destination)
    else:
        _remove(destination, before)
        yield SealedUpload(destination, "")
    files = destination.walk()
    ours = _announced(destination, files)
    seals = [name for name in ours if name not in files and name + PENDING in files]
    publish(destination, [name for name in seals if "/" in name])
    publish(destination, [name for name in seals if "/" not in name])
    files = destination.walk()
    _write_receipt(destination, {name: files[name] for name in files if name in ours})
    notes = [name for name in files if name.startswith(f"{UPLOADING}/")]
    each(destination.delete, notes, destination.requests)


def _take_over(destination: Remote) -> None:
    """Remove the old result, and move the files that have waited into its place."""
    names = require_free(destination, overwrite=True)
    _remove(destination, [name for name in names if not name.startswith(f"{UPLOADING}/")])
    new = [name.removeprefix(_WAITING) for name in names if name.startswith(_WAITING)]
    _announce(destination, [name.removesuffix(PENDING) for name in new])
    # Frame files with no `store/` beside them would pass for one of PhiFlow's own scenes.
    first = {name for name in new if name.endswith(PENDING)}
    for group in (first, set(new) - first):
        each(lambda name: destination.rename(_WAITING + name, name), [*group], destination.requests)


def _remove(destination: Remote, names: Collection[str]) -> None:
    """The lists of the files go last, so that whatever an interruption leaves is still known."""
    files = [name for name in names if not _is_bookkeeping(name)]
    clear(destination, files, list(filter(_SEAL.fullmatch, files)))
    each(destination.delete, list(filter(_is_bookkeeping, names)), destination.requests)


# The list of the files that a conversion wrote. `overwrite` deletes those, and no others.


def _write_receipt(destination: Storage, files: Mapping[str, Status]) -> None:
    """Note the files of a finished conversion, each as it is now."""
    # Zarr's readers warn of a stray file in a group, but not of one beside an array's chunks.
    folder = next((match[1] for match in map(_ZARR_ARRAY.fullmatch, files) if match), "")
    stamps = {name: _stamp(status) for name, status in files.items()}
    destination.replace(folder + RECEIPT, json.dumps(stamps).encode())


def _announce(destination: Storage, names: Iterable[str]) -> None:
    """Note files before they are uploaded, so that they are known after an interruption."""
    name = f"{UPLOADING}/{secrets.token_hex(8)}.json"
    destination.replace(name, json.dumps(dict.fromkeys(names)).encode())


def _announced(destination: Storage, files: Collection[str]) -> dict[str, Any]:
    """The names that the announcements among `files` give."""
    return _read(destination, filter(_ANNOUNCEMENT.fullmatch, files))


def _is_bookkeeping(name: str) -> bool:
    return name.rpartition("/")[2] == RECEIPT or name.startswith(f"{UPLOADING}/")


def _not_converted(destination: Storage, files: Mapping[str, Status]) -> list[str]:
    """Those of a destination's files that no conversion wrote, or that have changed since."""
    stamps = _read(destination, (name for name in files if name.endswith(RECEIPT)))
    uploads = _announced(destination, files)
    return [
        name
        for name, status in files.items()
        if stamps.get(name) != _stamp(status)
        and name not in uploads
        and name.removesuffix(PENDING) not in uploads
        and not (_is_bookkeeping(name) or _DISPOSABLE.fullmatch(name))
    ]


def _stamp(status: Status) -> list[object]:
    return [status.size, str(status.version)]


def _read(destination: Storage, names: Iterable[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for text in in_order(destination.read, list(names), destination.requests):
        try:
            found.update(json.loads(text or b""))
        except UNPARSABLE:  # Then it vouches for no file.
            continue
    return found
