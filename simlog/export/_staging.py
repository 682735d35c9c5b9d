"""Where a conversion's files go. They appear at the destination when all of them are complete."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from simlog._storage import Disk, Storage, disk_of, move_in, scratch, staged
from simlog._store import (
    FRAME_FILE,
    MANIFEST,
    PENDING,
    WRITE_LOCK,
    clear,
    file_names,
    publish,
    send,
    send_scene,
    take_lock,
)
from simlog.errors import InputError, StorageError

# At a URL, where nothing can be hidden, this file says whose the unfinished files are.
_MARKER = ".converting"
# The files without which a reader sees no scene, Zarr group, Well data or VTK series.
_SEAL = re.compile(
    r"([^/]+/)?(store/manifest|[^/]+\.pvd)|(sim_\d+/)?zarr\.json|stats\.yaml|data/\w+/.+\.hdf5"
)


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

    def deliver(self, workspace: Disk, folder: str) -> list[str]:
        """Move a part into `folder` of the destination. Returns the files that await `publish`."""
        move_in(workspace, self.root.child(folder))
        return []


class SealedUpload(NamedTuple):
    """The same at a URL."""

    destination: Storage

    def workspace(self) -> contextlib.AbstractContextManager[Disk]:
        return scratch()

    def deliver(self, workspace: Disk, folder: str) -> list[str]:
        names, prefix = file_names(workspace), folder and f"{folder}/"
        remote = self.destination.child(folder)
        if MANIFEST in names:
            send_scene(workspace, remote)
            return [prefix + MANIFEST]
        seals = [name for name in names if name == "zarr.json" or _SEAL.fullmatch(prefix + name)]
        send(workspace, remote, names, seals)
        return [prefix + name for name in seals]


Stage = HiddenFolder | SealedUpload


def require_free(destination: Storage, overwrite: bool) -> None:
    if destination.can_record:
        listed = destination.list()
        top = {""} if listed is None and destination.exists() else set(listed or ())
    else:  # Only its files tell what a server holds.
        names = destination.walk()
        if _MARKER in names and not any(map(_SEAL.fullmatch, names)):
            return
        top = {name.partition("/")[0] for name in names}
    if top and not overwrite:
        raise InputError(
            f"{destination.path} already exists. Choose another destination, or replace it with "
            "overwrite=True (--overwrite)."
        )
    if top and not _is_output(destination, top):
        raise InputError(
            f"{destination.path} holds files that no conversion writes, so it is not overwritten. "
            "Remove it yourself, or choose another destination."
        )


def _is_output(destination: Storage, top: set[str]) -> bool:
    """A slip of the hand must not let `overwrite` delete just any directory."""
    if top & {"zarr.json", ".zgroup", _MARKER}:
        return True
    if {"manifest", "manifest" + PENDING} & set(destination.list("store") or ()):
        return True
    patterns = (
        r"sim_\d{6,}|\.(creating|removing)-\w+",
        r"data|stats\.yaml",
        r"(grid|particles|values)(_\d+)?(\.pvd)?|scene\.json",
        rf"{FRAME_FILE.pattern}|description\.json|src",
    )
    if top == {"data"} or top <= {"src", "description.json"}:
        return False
    names = top - {".DS_Store"}
    if any(all(re.fullmatch(pattern, name) for name in names) for pattern in patterns):
        return True
    marks = (
        MANIFEST,
        "scene.json",
    )  # of scenes that have names of their own, or of their VTK files
    return all(any(destination.exists(f"{name}/{mark}") for mark in marks) for name in names)


def _may_replace(destination: Storage, overwrite: bool) -> bool:
    require_free(destination, overwrite)
    # A writer would go on recording into files that have been deleted.
    for name in ("", *(destination.list() or ())) if overwrite else ():
        if destination.child(name).exists(WRITE_LOCK):
            take_lock(destination.child(name)).release()
    return overwrite


@contextlib.contextmanager
def building(destination: Storage, overwrite: bool, seals: Sequence[str]) -> Iterator[Stage]:
    """The caller gathers in `seals` what `deliver` returns."""
    require_free(destination, overwrite)
    if destination.can_record:
        with staged(disk_of(destination), lambda: _may_replace(destination, overwrite)) as hidden:
            yield HiddenFolder(hidden)
        return
    old = [name for name in destination.walk() if name != _MARKER]
    destination.replace(_MARKER, b"")
    clear(destination, old, list(filter(_SEAL.fullmatch, old)))
    yield SealedUpload(destination)
    publish(destination, [name for name in seals if "/" in name])
    publish(destination, [name for name in seals if "/" not in name])
    destination.delete(_MARKER)
