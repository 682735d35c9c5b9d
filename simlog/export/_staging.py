"""Where a conversion's files go. They appear at the destination when all of them are complete."""

import contextlib
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from simlog.errors import InputError, StorageError
from simlog.export import _upload
from simlog.export._copy import file_names, listing
from simlog.scene import _manifest
from simlog.scene._files import Files, LocalFiles, attempt, sync_path
from simlog.scene._locks import FileLock
from simlog.scene._npz_names import FRAME_FILE
from simlog.scene._recorder import take_lock
from simlog.scene._remote import RemoteFiles

# At a URL, where nothing can be hidden, this file says whose the unfinished files are.
_MARKER = ".converting"
# The files without which a reader sees no scene, Zarr group, Well data or VTK series.
_SEAL = re.compile(
    r"(sim_\d+/)?(store/manifest|zarr\.json|[^/]+\.pvd)|stats\.yaml|data/\w+/.+\.hdf5"
)


class Stage(NamedTuple):
    """A destination under construction. It can be sent to other processes."""

    root: str  # a hidden local directory, or the URL itself
    is_local: bool
    storage_options: Mapping[str, Any] | None = None

    @contextlib.contextmanager
    def workspace(self) -> Iterator[str]:
        """An empty local directory, in which to make one part."""
        if self.is_local and not os.path.isdir(self.root):
            raise StorageError(
                f"This worker cannot see {self.root}. A local destination needs a disk that all "
                "workers share. Without one, convert to a URL."
            )
        parent = os.path.dirname(self.root) if self.is_local else tempfile.gettempdir()
        with attempt(f"write in {parent}"), tempfile.TemporaryDirectory(dir=parent) as path:
            yield path

    def deliver(self, workspace: str, folder: str) -> list[str]:
        """Move a part into `folder` of the destination. Returns the files that await `publish`."""
        names = file_names(LocalFiles(workspace))
        if self.is_local:
            _sync_tree(workspace)
            target = os.path.join(self.root, folder)
            os.makedirs(target, exist_ok=True)
            for name in os.listdir(workspace):
                # A task that is run again finds what its first attempt delivered.
                shutil.rmtree(f"{target}/{name}", ignore_errors=True)
                os.replace(f"{workspace}/{name}", f"{target}/{name}")
            sync_path(target)
            return []
        remote = RemoteFiles(f"{self.root}/{folder}", self.storage_options)
        prefix = folder and f"{folder}/"
        if _manifest.NAME in names:
            _upload.send_scene(workspace, remote)
            return [prefix + _manifest.NAME]
        seals = [name for name in names if _SEAL.fullmatch(prefix + name)]
        _upload.send(workspace, remote, names, seals)
        return [prefix + name for name in seals]


def _sync_tree(path: str) -> None:
    for folder, _, names in os.walk(path):
        for name in (*names, ""):
            sync_path(os.path.join(folder, name))


def require_free(destination: Files, overwrite: bool) -> None:
    if isinstance(destination, RemoteFiles):
        names = listing(destination)
        if _MARKER in names and not any(map(_SEAL.fullmatch, names)):
            return
        top = {name.partition("/")[0] for name in names}
    else:
        listed = destination.list()
        top = {""} if listed is None and os.path.lexists(destination.path) else set(listed or ())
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


def _is_output(destination: Files, top: set[str]) -> bool:
    """A slip of the hand must not let `overwrite` delete just any directory."""
    if top & {"zarr.json", ".zgroup", _MARKER}:
        return True
    if {"manifest", "manifest" + _upload.PENDING} & set(destination.list("store") or ()):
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
    return any(all(re.fullmatch(pattern, name) for name in names) for pattern in patterns)


@contextlib.contextmanager
def staged(path: str, *, overwrite: bool = False) -> Iterator[str]:
    """An empty hidden directory that is renamed to `path` if the block ends without an error."""
    require_free(LocalFiles(path), overwrite)
    if os.path.ismount(path) or (os.path.isdir(path) and os.path.samefile(path, os.curdir)):
        raise InputError(
            f"The result is renamed into place, which would displace {path}, a mount point or the "
            "current directory. Name a new directory inside it."
        )
    parent, name = os.path.split(os.path.realpath(path))
    prefix = f".{name[:100]}.converting-"
    hidden = f"{parent}/{prefix}{secrets.token_hex(8)}"
    with contextlib.ExitStack() as cleanup:
        with attempt(f"create {path}"):
            os.makedirs(parent, exist_ok=True)
            _remove_abandoned(parent, prefix)
            os.makedirs(f"{hidden}/new")
            cleanup.callback(shutil.rmtree, hidden, ignore_errors=True)
            cleanup.callback(FileLock(f"{hidden}/lock", wait=True).release)
        yield f"{hidden}/new"
        require_free(LocalFiles(path), overwrite)
        with attempt(f"create {path}"):
            _swap(hidden, f"{parent}/{name}", overwrite)
            sync_path(parent)


def _swap(hidden: str, path: str, overwrite: bool) -> None:
    if not (overwrite and os.path.exists(path)):
        os.rename(f"{hidden}/new", path)
        return
    # A writer would go on recording into files that have been deleted.
    for scene in (path, *(f"{path}/{name}" for name in os.listdir(path))):
        if os.path.exists(f"{scene}/store/write.lock"):
            take_lock(scene).release()
    try:
        os.rename(path, f"{hidden}/old")
        os.rename(f"{hidden}/new", path)
    except BaseException:
        if not os.path.exists(path):
            os.rename(f"{hidden}/old", path)
        raise


def _remove_abandoned(parent: str, prefix: str) -> None:
    """What a killed conversion left. One that still runs holds its lock."""
    for name in os.listdir(parent):
        if re.fullmatch(re.escape(prefix) + "[0-9a-f]{16}", name):
            with contextlib.suppress(BlockingIOError, FileNotFoundError, PermissionError):
                FileLock(f"{parent}/{name}/lock", wait=False).release()
                shutil.rmtree(f"{parent}/{name}", ignore_errors=True)


@contextlib.contextmanager
def building(destination: Files, overwrite: bool, seals: Sequence[str]) -> Iterator[Stage]:
    """The caller gathers in `seals` what `Stage.deliver` returns."""
    if not isinstance(destination, RemoteFiles):
        with staged(destination.path, overwrite=overwrite) as path:
            yield Stage(path, is_local=True)
        return
    require_free(destination, overwrite)
    old = [name for name in listing(destination) if name != _MARKER]
    _upload.put_bytes(destination, _MARKER, b"")
    _upload.clear(destination, old, list(filter(_SEAL.fullmatch, old)))
    yield Stage(destination.path, False, destination.storage_options)
    _upload.publish(destination, [name for name in seals if "/" in name])
    _upload.publish(destination, [name for name in seals if "/" not in name])
    _upload.delete(destination, _MARKER)
