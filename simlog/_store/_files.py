"""A scene as files: which there are, and copying them."""

import os
import re
from collections.abc import Iterable, Sequence

from simlog._format.journal import DESCRIPTION, FRAME_FILE, Store
from simlog._storage import Disk, Storage, attempt
from simlog._store._checkpoints import Saved, checkpoints_in
from simlog._store._directory import inner_path
from simlog.errors import StorageError

# In the result of a conversion: the list of its files, and at a URL the folder for work under way.
RECEIPT = ".simlog-converted.json"
UPLOADING = ".simlog-converting"

# Locks, what `Storage.replace` leaves behind when it is killed, and a conversion's own notes.
_TRANSIENT = re.compile(
    r"store/([^/]*\.(tmp|pending)|.*\.lock|checkpoints/\..*)|(.*/)?\.[^/]+\.[0-9a-f]{8}\.tmp"
    rf"|{re.escape(RECEIPT)}|{re.escape(UPLOADING)}/.*"
)
# What else lies in `store/`, such as the mark of a sweep's unfinished run, travels with a scene.
_LOG_FILE = re.compile(
    r"store/(manifest|index|mark|obsolete|\d+\.log|(annotations|pending|replaced|parts|checkpoints)/.*)"
)
_LEAF_FILE = re.compile(rf"{FRAME_FILE.pattern}|static/[^/]+\.npz")


def file_names(storage: Storage) -> list[str]:
    """Every file below a folder, without locks and temporary files."""
    names = list(storage.walk(follow_links=True))
    if not storage.can_record:  # A server's names need not stay inside the folder.
        names = [inner_path(name, "file") for name in names]
    return [name for name in names if not _TRANSIENT.fullmatch(name)]


def side_files(store: Store) -> list[str]:
    """The files that hold no frames, checkpoints or properties, such as summaries."""
    return [
        name
        for name in file_names(store.storage)
        if not (_LOG_FILE.fullmatch(name) or name == DESCRIPTION)
        and (store.format == "log" or not _LEAF_FILE.fullmatch(name))
    ]


def is_recorded(name: str) -> bool:
    """Whether simlog gives a scene's file that name, and so not a user."""
    is_events = name.startswith("summary/") and ".tfevents." in name
    is_own = name.startswith("store/") or name == DESCRIPTION
    return is_own or is_events or _LEAF_FILE.fullmatch(name) is not None


def event_files(storage: Storage, folder: str = "summary") -> list[str]:
    """The event files at any depth below `folder`."""
    return [name for name in storage.walk(folder) if "tfevents" in os.path.basename(name)]


def summary_keys(storage: Storage) -> list[str]:
    folders = {os.path.dirname(name) for name in event_files(storage)}
    return sorted(folder.removeprefix("summary/") for folder in folders - {"summary"})


def store_first(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The index and the sync mark go before the log, which may grow but never lags behind them."""
    first = [name for name in names if name.startswith("store/") and not name.endswith(".log")]
    return first, sorted(set(names) - set(first))


def copy_named_files(source: Storage, names: Sequence[str], target: Disk) -> None:
    for name in names:
        with attempt(f"copy {source.path}/{name}"):
            target.make_folder(os.path.dirname(name))
            source.download(name, f"{target.path}/{name}")


def copy_checkpoints(source: Storage, chosen: Iterable[Saved], target: Disk) -> None:
    """One that a running writer deletes meanwhile is passed over."""
    for saved in chosen:
        names = [f"{saved.name}/{name}" for name in file_names(source.child(saved.name))]
        try:
            copy_named_files(source, names, target)
        except StorageError:
            if saved in checkpoints_in(source):
                raise
        if saved not in checkpoints_in(source):
            target.delete_folder(saved.name, ignore_errors=True)


def copy_side_files(source: Store, target: Disk) -> None:
    """Copy them, and `description.json` byte for byte."""
    copy_named_files(source.storage, side_files(source), target)
    description = source.storage.read(DESCRIPTION)
    if description is not None:
        with attempt(f"write {target.path}/{DESCRIPTION}"):
            target.write(DESCRIPTION, [description], durable=True)
