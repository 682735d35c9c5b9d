"""The files of the npz store as a writer sees them: staged, moved into place, deleted."""

import contextlib
import json
from collections.abc import Callable, Collection, Iterable
from typing import Any

import crc32c
import numpy as np
from numpy.typing import NDArray

from simlog._format.journal import FRAME_FILE
from simlog._format.npz import _archive, _phiflow
from simlog._format.npz._leaves import TEXTUAL, Place
from simlog._format.npz._names import PENDING_FOLDER, REPLACED_FOLDER, STATIC_FOLDER, stems
from simlog._format.npz._syncing import Syncer
from simlog._model import STATIC, Node, Snapshot
from simlog._storage import Disk, each, thread_count, threads_for
from simlog.errors import CorruptSceneError, InputError, Malformed

# The files that a write or a rewind is about to delete, in case its process dies first.
_OBSOLETE = "store/obsolete"
_LINK = f"{PENDING_FOLDER}/link"
_WORTH_A_THREAD = 1 << 17


def _members(node: Node, array: NDArray[Any]) -> dict[str, NDArray[Any]]:
    if node.kind in TEXTUAL:
        text = array.tobytes().decode("utf-8", "surrogatepass")
        array = np.ndarray((), f"<U{len(text)}", text.encode("utf-32-le", "surrogatepass"))
    if _phiflow.is_grid(node):
        return {**_phiflow.grid_members(node), "data": array}
    return {"arr_0": array}


class Folder:
    """One scene's directory, for the process that holds its lock."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self.syncer = Syncer(disk)

    def vacate(self, names: Iterable[str]) -> None:
        """Clear names that the log does not use, but never of another program's arrays."""
        stale = list(filter(self._disk.exists, names))
        for name in stale:
            try:
                with self._disk.stream(name) as file:
                    foreign = not _archive.Archive(file).is_ours
            except Malformed:  # What a loss of power has left of one of ours.
                foreign = False
            if foreign:
                raise InputError(
                    f"Cannot write {self._disk.path}/{name}: another program has put a file there "
                    "since simlog first wrote to this scene. Move it away, or write other frames."
                )
        self._delete_for_good(stale)

    def stage(self, snapshot: Snapshot, frame: int, compression: str) -> list[Place | None]:
        """Write each leaf's file under its pending name."""
        leaves, arrays, names = snapshot.layout.leaves, snapshot.arrays, stems(snapshot.layout)
        places: list[Place | None] = [None] * len(leaves)

        def write(index: int) -> None:
            threads = threads_for(arrays[index].nbytes // 2)
            members = _members(leaves[index], arrays[index])
            pieces, checksum = _archive.encode(members, compression, threads), 0
            for piece in pieces:
                checksum = crc32c.crc32c(piece, checksum)
            place = places[index] = Place(names[index] or "", frame, checksum)
            self._disk.write_ahead(place.pending, pieces)

        indices = [index for index, name in enumerate(names) if name]
        large = sum(arrays[index].nbytes >= _WORTH_A_THREAD for index in indices)
        try:
            each(write, indices, thread_count() if large > 1 else 1)
            if frame == STATIC:
                self._disk.make_folder(STATIC_FOLDER)
        except BaseException:  # A full disk should get its room back.
            self._delete(place.pending for place in places if place)
            raise
        self.syncer.add(filter(None, places), sum(array.nbytes for array in arrays))
        return places

    def set_aside(self, places: Iterable[Place]) -> None:
        """Keep a copy of files that are about to be replaced, unless they are damaged."""
        for place in places:
            data, is_sound = place.fetch(self._disk.read)
            if data is not None and is_sound:
                self._disk.make_folder(REPLACED_FOLDER)
                self._disk.replace(place.replaced, data)
                self._disk.sync("store")

    def stage_again(self, places: Collection[Place]) -> None:
        """As `stage`, for files that were set aside."""
        for place in places:
            if (data := place.fetch_replaced(self._disk.read)) is not None:
                self._disk.write_ahead(place.pending, [data])
        self.syncer.add(places, 0)

    def delete_replaced(self, but: Iterable[Place]) -> None:
        names = {f"{REPLACED_FOLDER}/{name}" for name in self._disk.list(REPLACED_FOLDER) or ()}
        self._delete(names - {place.replaced for place in but})

    def publish(self, places: Iterable[Place | None]) -> None:
        for place in filter(None, places):
            self._disk.rename(place.pending, place.name)

    def publish_synced(self, places: Iterable[Place | None]) -> None:
        """Files that a sync has vouched for keep their pending names until the others are durable.

        A loss of power need not keep both halves of a rename between two folders.
        """
        found = list(filter(None, places))
        for place in found:
            source = place.pending
            self._delete([_LINK])
            with contextlib.suppress(OSError):  # A disk without hard links gets a plain rename.
                self._disk.link(source, _LINK)
                source = _LINK
            self._disk.rename(source, place.name)
        if found:
            self.syncer.sync_names()
        self._delete([_LINK, *(place.pending for place in found)])

    def condemn(self, names: Collection[str]) -> None:
        if names:
            self._disk.replace(_OBSOLETE, json.dumps(sorted(names)).encode())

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
            self._disk.delete(name)

    def recover(self, live: Callable[[int], list[Place]]) -> None:
        """Finish or undo what the last writer left. `live` gives the places of a frame's leaves."""
        try:
            condemned = json.loads(self._disk.read(_OBSOLETE) or "[]")
            frames = {name: _frame_of(name) for name in condemned}
        except (ValueError, TypeError, AttributeError):  # Then a few stale files stay, unseen.
            frames = {}
        dead = []
        for name, frame in frames.items():
            with contextlib.suppress(CorruptSceneError):  # What may be needed is kept.
                if all(place.name != name for place in live(frame)):
                    dead.append(name)
        self.delete_condemned(dead)
        self._disk.make_folder(PENDING_FOLDER)
        for name in self._disk.list(PENDING_FOLDER) or ():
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
