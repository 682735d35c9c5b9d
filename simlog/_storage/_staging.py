"""A folder that is built under a hidden name, and appears whole or not at all."""

import contextlib
import os
import re
import secrets
from collections.abc import Callable, Iterator

from simlog._storage._disk import Disk
from simlog._storage._interface import attempt
from simlog.errors import InputError


@contextlib.contextmanager
def staged(place: Disk, may_replace: Callable[[], bool] = bool) -> Iterator[Disk]:
    """An empty hidden folder that is renamed to `place` if the block ends without an error.

    `may_replace` is asked just before, and says whether what is there by then may go.
    """
    path = place.path
    if os.path.ismount(path) or (os.path.isdir(path) and os.path.samefile(path, os.curdir)):
        raise InputError(
            f"The result is renamed into place, which would displace {path}, a mount point or the "
            "current directory. Name a new directory inside it."
        )
    folder, name = os.path.split(place.canonical())
    parent, prefix = Disk(folder), f".{name[:100]}.converting-"
    hidden = prefix + secrets.token_hex(8)
    with contextlib.ExitStack() as cleanup:
        with attempt(f"create {path}"):
            _remove_abandoned(parent, prefix)
            parent.make_folder(f"{hidden}/new")
            cleanup.callback(parent.delete_folder, hidden, ignore_errors=True)
            cleanup.callback(parent.lock(f"{hidden}/lock", wait=True).release)
        yield parent.child(f"{hidden}/new")
        with attempt(f"create {path}"):
            try:
                if may_replace() and parent.exists(name):
                    parent.rename(name, f"{hidden}/old")
                parent.rename(f"{hidden}/new", name)
            finally:
                if parent.exists(f"{hidden}/old") and not parent.exists(name):
                    parent.rename(f"{hidden}/old", name)
            parent.sync()


def _remove_abandoned(parent: Disk, prefix: str) -> None:
    """What a killed process left. One that still runs holds its lock."""
    for name in parent.list() or ():
        if re.fullmatch(re.escape(prefix) + "[0-9a-f]{16}", name):
            with contextlib.suppress(BlockingIOError, FileNotFoundError, PermissionError):
                parent.lock(f"{name}/lock", wait=False).release()
                parent.delete_folder(name, ignore_errors=True)


def move_in(source: Disk, target: Disk) -> None:
    """Make all that `source` holds durable, and move it into `target` on the same disk."""
    for folder, _, names in os.walk(source.path):
        for name in (*names, ""):
            Disk(folder).sync(name)
    target.make_folder()
    for name in source.list() or ():
        # A task that is run again finds what its first attempt delivered.
        target.delete_folder(name, ignore_errors=True)
        os.replace(f"{source.path}/{name}", f"{target.path}/{name}")
    target.sync()
