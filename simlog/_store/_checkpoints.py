"""A scene's checkpoints as files. Each is a small scene, which appears and goes by a rename."""

import re
import secrets
from collections.abc import Iterable
from typing import NamedTuple

from simlog._storage import Disk, Storage, attempt, disk_of
from simlog._store._directory import start_scene
from simlog._store.journal import CHECKPOINTS, Store, new_manifest, read_manifest
from simlog._store.log import LogStore
from simlog.errors import damaged
from simlog.proto.scene_pb2 import Moment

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


def open_checkpoint(scene: Storage, saved: Saved) -> Store:
    """Its frame 0 is the state. Raises CorruptSceneError."""
    place = scene.child(saved.name)
    if (manifest := read_manifest(place)) is None:
        raise damaged(place.path, "its manifest is missing", f"{place.path} has lost its manifest.")
    store = LogStore(place, manifest)
    if 0 not in store.frames():
        raise damaged(place.path, "its state is missing", f"{place.path} has lost its state.")
    return store


def start_checkpoint(scene: Store, compression: str, moment: Moment) -> Disk:
    """An empty one, under a hidden name. The caller holds the scene's lock."""
    place = disk_of(scene.storage).child(f"{CHECKPOINTS}/{_UNFINISHED}{secrets.token_hex(4)}")
    manifest = new_manifest("log", compression=compression)
    manifest.moment.CopyFrom(moment)
    with attempt(f"write a checkpoint in {scene.path}"):
        start_scene(place, manifest, {})
    return place


def publish_checkpoint(scene: Disk, place: Disk, frame: int) -> None:
    serial = max((one.serial for one in checkpoints_in(scene)), default=-1) + 1
    hidden = place.path.rpartition("/")[2]
    name = f"{serial:06d}_after_{frame}_{hidden.removeprefix(_UNFINISHED)}"
    with attempt(f"write a checkpoint in {scene.path}"):
        place.sync()
        scene.child(CHECKPOINTS).rename(hidden, name)
        scene.sync(CHECKPOINTS)
        scene.sync("store")


def delete_checkpoints(scene: Disk, doomed: Iterable[Saved] = ()) -> None:
    """These, in order, and what was left unfinished. The caller holds the scene's lock."""
    with attempt(f"delete checkpoints in {scene.path}"):
        for saved in doomed:
            scene.rename(saved.name, f"{CHECKPOINTS}/{_UNFINISHED}{secrets.token_hex(4)}")
        if hidden := [name for name in _names(scene) if name.startswith(_UNFINISHED)]:
            scene.sync(CHECKPOINTS)
        for name in hidden:
            # NFS keeps a file that a reader has open. It goes the next time.
            scene.delete_folder(f"{CHECKPOINTS}/{name}", ignore_errors=True)
