"""The files of the npz store as a writer sees them: staged, moved into place, deleted."""

import contextlib
import json
import os
from collections.abc import Callable, Collection, Iterable
from typing import Any

import crc32c
import numpy as np
from numpy.typing import NDArray

from simlog.errors import CorruptSceneError, InputError
from simlog.records import Buffer, write_all
from simlog.scene import _npz_archive, _npz_phiflow
from simlog.scene._blocks import PARALLEL_BYTES
from simlog.scene._capture import Snapshot
from simlog.scene._files import Files, replace_file
from simlog.scene._layout import Node
from simlog.scene._npz_leaves import TEXTUAL, Place
from simlog.scene._npz_names import FRAME_FILE, PENDING_FOLDER, STATIC_FOLDER, stems
from simlog.scene._npz_syncing import Syncer
from simlog.scene._rows import STATIC
from simlog.scene._threads import in_order

# The files that a write or a rewind is about to delete, in case its process dies first.
_OBSOLETE = "store/obsolete"
_LINK = f"{PENDING_FOLDER}/link"
_WORTH_A_THREAD = 1 << 17


def _members(node: Node, array: NDArray[Any]) -> dict[str, NDArray[Any]]:
    if node.kind in TEXTUAL:
        text = array.tobytes().decode("utf-8", "surrogatepass")
        array = np.ndarray((), f"<U{len(text)}", text.encode("utf-32-le", "surrogatepass"))
    if _npz_phiflow.is_grid(node):
        return {**_npz_phiflow.grid_members(node), "data": array}
    return {"arr_0": array}


def _write(path: str, pieces: list[Buffer]) -> None:
    with open(path, "wb", buffering=0) as file:
        write_all(file.fileno(), pieces)
        if hasattr(os, "posix_fadvise"):
            # Linux starts on the pages at once and keeps them, so the next sync has little to do.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Folder:
    """One scene's directory, for the process that holds its lock."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._path = files.path
        self.syncer = Syncer(files.path)

    def vacate(self, names: Iterable[str]) -> None:
        """Clear names that the log does not use, but never of another program's arrays."""
        stale = [name for name in names if os.path.exists(f"{self._path}/{name}")]
        for path in (f"{self._path}/{name}" for name in stale):
            try:
                with open(path, "rb") as file:
                    foreign = not _npz_archive.Archive(file).is_ours
            except ValueError:  # What a loss of power has left of one of ours.
                foreign = False
            if foreign:
                raise InputError(
                    f"Cannot write {path}: another program has put a file there since simlog first "
                    "wrote to this scene. Move it away, or write other frames."
                )
        self._delete_for_good(stale)

    def stage(self, snapshot: Snapshot, frame: int, compression: str) -> list[Place | None]:
        """Write each leaf's file under its pending name."""
        leaves, arrays, names = snapshot.layout.leaves, snapshot.arrays, stems(snapshot.layout)
        places: list[Place | None] = [None] * len(leaves)

        def write(index: int) -> None:
            mapper: Any = in_order if arrays[index].nbytes >= PARALLEL_BYTES else map
            members = _members(leaves[index], arrays[index])
            pieces, checksum = _npz_archive.encode(members, compression, mapper), 0
            for piece in pieces:
                checksum = crc32c.crc32c(piece, checksum)
            place = places[index] = Place(names[index] or "", frame, checksum)
            _write(f"{self._path}/{place.pending}", pieces)

        # A large leaf spreads its own chunks over the threads, so it cannot wait on one of them.
        indices = [index for index, name in enumerate(names) if name]
        medium = {n for n in indices if _WORTH_A_THREAD <= arrays[n].nbytes < PARALLEL_BYTES}
        try:
            for _ in (in_order if len(medium) > 1 else map)(write, medium):
                pass
            for index in indices:
                if index not in medium:
                    write(index)
            if frame == STATIC:
                os.makedirs(f"{self._path}/{STATIC_FOLDER}", exist_ok=True)
        except BaseException:  # A full disk should get its room back.
            self._delete(place.pending for place in places if place)
            raise
        self.syncer.add(filter(None, places), sum(array.nbytes for array in arrays))
        return places

    def publish(self, places: Iterable[Place | None]) -> None:
        for place in filter(None, places):
            os.replace(f"{self._path}/{place.pending}", f"{self._path}/{place.name}")

    def publish_synced(self, places: Iterable[Place | None]) -> None:
        """Files that a sync has vouched for keep their pending names until the others are durable.

        A loss of power need not keep both halves of a rename between two folders.
        """
        found, link = list(filter(None, places)), f"{self._path}/{_LINK}"
        for place in found:
            source = f"{self._path}/{place.pending}"
            self._delete([_LINK])
            with contextlib.suppress(OSError):  # A disk without hard links gets a plain rename.
                os.link(source, link)
                source = link
            os.replace(source, f"{self._path}/{place.name}")
        if found:
            self.syncer.sync_names()
        self._delete([_LINK, *(place.pending for place in found)])

    def condemn(self, names: Collection[str]) -> None:
        if names:
            replace_file(f"{self._path}/{_OBSOLETE}", json.dumps(sorted(names)).encode())

    def delete_condemned(self, names: Collection[str]) -> None:
        self._delete_for_good(names)
        self._delete([_OBSOLETE])

    def _delete_for_good(self, names: Collection[str]) -> None:
        """If one came back after a loss of power, it would pass for a newer file, damaged."""
        if names:
            self._delete(names)
            self.syncer.sync_names()

    def _delete(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self._path}/{name}")

    def recover(self, live: Callable[[int], list[Place]]) -> None:
        """Finish or undo what the last writer left. `live` gives the places of a frame's leaves."""
        try:
            condemned = json.loads(self._files.read(_OBSOLETE) or "[]")
            frames = {name: _frame_of(name) for name in condemned}
        except (ValueError, TypeError, AttributeError):  # Then a few stale files stay, unseen.
            frames = {}
        dead = []
        for name, frame in frames.items():
            with contextlib.suppress(CorruptSceneError):  # What may be needed is kept.
                if all(place.name != name for place in live(frame)):
                    dead.append(name)
        self.delete_condemned(dead)
        os.makedirs(f"{self._path}/{PENDING_FOLDER}", exist_ok=True)
        for name in self._files.list(PENDING_FOLDER) or ():
            pending, number = f"{PENDING_FOLDER}/{name}", name.partition(".")[0]
            if number.removeprefix("-").isdecimal():
                with contextlib.suppress(CorruptSceneError):
                    self.publish_synced(p for p in live(int(number)) if p.pending == pending)
                    self._delete([pending])


def _frame_of(name: str) -> int:
    """Raises AttributeError for a name that is no leaf's file."""
    folder, _, inner = name.partition("/")
    if folder == STATIC_FOLDER and inner.endswith(".npz") and "/" not in inner:
        return STATIC
    return int(FRAME_FILE.fullmatch(name).group(2))  # type: ignore[union-attr]
