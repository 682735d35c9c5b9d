"""A scene's checkpoints as files. Each is a small scene, which appears and goes by a rename."""

import contextlib
import itertools
import math
import re
import secrets
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from simlog._format.journal import CHECKPOINTS, Store, new_manifest, read_manifest
from simlog._format.log import LogStore
from simlog._storage import Disk, Storage, attempt, disk_of
from simlog._store._directory import start_scene
from simlog._store._retention import Nonfinite, Retention, nonfinite_in
from simlog.errors import CorruptSceneError, damaged
from simlog.proto.scene_pb2 import Manifest, Moment

# The name says what it takes to list and withdraw one, so that works for a damaged one too.
_NAME = re.compile(r"(\d{6,18})_after_(-1|\d{1,19})_[0-9a-f]{8}", re.ASCII)
_UNFINISHED = ".unfinished-"


class Saved(NamedTuple):
    serial: int
    frame: int
    name: str  # of its folder, in the scene


def checkpoints_in(scene: Storage) -> list[Saved]:
    """Oldest first."""
    matches = filter(None, map(_NAME.fullmatch, _names(scene)))
    return sorted(Saved(int(one[1]), int(one[2]), f"{CHECKPOINTS}/{one[0]}") for one in matches)


def _names(scene: Storage) -> list[str]:
    return scene.list(CHECKPOINTS) or []


def manifest_of(scene: Storage, saved: Saved) -> Manifest:
    """Raises CorruptSceneError."""
    place = scene.child(saved.name)
    if (manifest := read_manifest(place)) is None:
        raise damaged(place.path, "its manifest is missing", f"{place.path} has lost its manifest.")
    return manifest


def moment_of(scene: Storage, saved: Saved) -> Moment:
    """An empty one if its manifest is damaged or gone. Opening the checkpoint says so."""
    try:
        return manifest_of(scene, saved).moment
    except CorruptSceneError:
        return Moment()


def open_checkpoint(scene: Storage, saved: Saved) -> Store:
    """Its frame 0 is the state. Raises CorruptSceneError."""
    place = scene.child(saved.name)
    store = LogStore(place, manifest_of(scene, saved))
    if 0 not in store.frames():
        raise damaged(place.path, "its state is missing", f"{place.path} has lost its state.")
    return store


class Checkpoints:
    """A scene's checkpoints, oldest first, for the writer that holds its lock.

    Nobody else changes them meanwhile, so they are listed once.

    Attributes:
        last_frame: The highest of their frames, or -1.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._scene = store, disk_of(store.storage)
        self._saved = dict.fromkeys(checkpoints_in(self._scene))
        self._hidden = [name for name in _names(self._scene) if name.startswith(_UNFINISHED)]
        self._retention: Retention[Saved] | None = None  # made when it is first needed
        self.last_frame = max((one.frame for one in self._saved), default=-1)
        self.discard_unfinished()

    def __iter__(self) -> Iterator[Saved]:
        return iter(self._saved)

    def __reversed__(self) -> Iterator[Saved]:
        return reversed(self._saved)

    def __len__(self) -> int:
        return len(self._saved)

    def latest_start(self) -> bytes:
        """The outline of the run's start, as the newest has it, or else the one before."""
        starts = (moment_of(self._scene, one).start for one in itertools.islice(reversed(self), 2))
        return next(filter(None, starts), b"")

    def start(self, moment: Moment) -> Disk:
        """An empty one, under a hidden name."""
        place = self._scene.child(f"{CHECKPOINTS}/{self._hidden_name()}")
        manifest = new_manifest("log", compression=self._store.manifest.compression)
        manifest.moment.CopyFrom(moment)
        with attempt(f"write a checkpoint in {self._scene.path}"):
            start_scene(place, manifest, {})
        return place

    def publish(self, frame: int, keep: int | None) -> None:
        """Show the one that was started last, and only then delete those that it makes needless."""
        hidden, newest = self._hidden[-1], next(reversed(self), None)
        serial = 0 if newest is None else newest.serial + 1
        name = f"{serial:06d}_after_{frame}_{hidden.removeprefix(_UNFINISHED)}"
        saved = Saved(serial, frame, f"{CHECKPOINTS}/{name}")
        with attempt(f"write a checkpoint in {self._scene.path}"):
            self._scene.sync(f"{CHECKPOINTS}/{hidden}")
            self._scene.child(CHECKPOINTS).rename(hidden, name)
            self._hidden.pop()
            self._saved[saved], self.last_frame = None, max(frame, self.last_frame)
            self._scene.sync(CHECKPOINTS)
            self._scene.sync("store")
        retention, self._retention = self._retention, None  # After a failure it is made anew.
        if retention is not None:
            retention.add(saved, moment_of(self._scene, saved))
        elif keep is not None:
            retention = Retention(self._nonfinite)
            for one in self:
                retention.add(one, moment_of(self._scene, one))
        if retention is not None and keep is not None:
            self._remove(retention.take_needless(keep))
        self._retention = retention

    def _nonfinite(self, saved: Saved) -> Nonfinite:
        try:
            return nonfinite_in(open_checkpoint(self._scene, saved))
        except CorruptSceneError:
            return math.inf, math.inf

    def delete(self, doomed: Iterable[Saved]) -> None:
        """These, in order."""
        if doomed := list(doomed):
            self._retention = None
            try:
                self._remove(doomed)
            finally:
                self.last_frame = max((one.frame for one in self._saved), default=-1)

    def _remove(self, doomed: Iterable[Saved]) -> None:
        with attempt(f"delete checkpoints in {self._scene.path}"):
            for saved in doomed:
                with contextlib.suppress(FileNotFoundError):  # A user may have made room.
                    self._scene.rename(saved.name, f"{CHECKPOINTS}/{self._hidden_name()}")
                del self._saved[saved]
        self.discard_unfinished()

    def _hidden_name(self) -> str:
        self._hidden.append(f"{_UNFINISHED}{secrets.token_hex(4)}")
        return self._hidden[-1]

    def discard_unfinished(self) -> None:
        """Delete those that were begun, or half deleted."""
        hidden, self._hidden = self._hidden, []
        if hidden and self._scene.exists(CHECKPOINTS):
            with attempt(f"delete checkpoints in {self._scene.path}"):
                self._scene.sync(CHECKPOINTS)
        for name in hidden:
            # NFS keeps a file that a reader has open. It goes with the next writer.
            self._scene.delete_folder(f"{CHECKPOINTS}/{name}", ignore_errors=True)
