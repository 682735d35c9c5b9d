"""A sweep's scenes on a disk: making them, finding them again, and running one to its end."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from simlog._model import Tolerance, properties_bytes
from simlog._storage import Disk, Storage, attempt, disk_of
from simlog._store import (
    UNFINISHED,
    checked_format,
    create_scene,
    new_manifest,
    next_number,
    scenes_in,
    take_lock,
)
from simlog.cluster._parameters import ParameterSet, key_of
from simlog.cluster._rerun import run_in
from simlog.errors import CorruptSceneError, SceneLockedError, StorageError
from simlog.proto.scene_pb2 import Manifest
from simlog.scene import Scene

# The properties cannot say which set a scene belongs to: a run may add to them or change them.
PARAMETERS = "sweep.json"

_DYING_SECONDS = 10.0


class RunIsBusy(Exception):
    """Another process is running this set."""


class SceneOptions(NamedTuple):
    format: str
    compression: str
    tolerance: Tolerance
    background: bool
    keyframes: int

    def manifest(self) -> Manifest:
        format = checked_format(self.format)
        return new_manifest(
            format, compression=self.compression, tolerance=self.tolerance, keyframes=self.keyframes
        )


def create(
    directory: Storage, number: int, parameters: ParameterSet, options: SceneOptions
) -> Disk:
    from simlog.summary import SummaryWriter

    def furnish(scene: Disk) -> None:
        scene.write(UNFINISHED, [b"Run the sweep again to finish.\n"], durable=True)
        scene.write(PARAMETERS, [properties_bytes(parameters.described)], durable=True)
        # TensorBoard takes as metrics the scalars at or below the run that holds the hparams, so
        # they go above every summary key.
        with SummaryWriter(f"{scene.path}/summary") as writer:
            writer.hparams(parameters.properties)

    return create_scene(directory, options.manifest(), parameters.properties, number, furnish)


def stored_key(scene: Storage) -> str | None:
    """The key of the scene's parameter set; None if no sweep made the scene."""
    data = scene.read(PARAMETERS)
    try:
        return None if data is None else key_of(json.loads(data))
    except ValueError as error:
        raise CorruptSceneError(
            f"Cannot read {scene.path}/{PARAMETERS}: {error}. It must hold the scene's parameter "
            "set as JSON. Correct it, or remove the scene to have it run again."
        ) from None


@contextlib.contextmanager
def locked(folder: Disk, name: str, *, wait: bool) -> Iterator[None]:
    with attempt(f"lock {folder.path}/{name}"):
        try:
            lock = folder.lock(name, wait=wait)
        except BlockingIOError:
            raise RunIsBusy from None
    try:
        yield
    finally:
        lock.release()


def record(place: Storage, simulate: Callable[[Scene], None], background: bool) -> None:
    """Run the scene to its end, unless that has been done. The caller keeps other runs out."""
    if place.read(UNFINISHED) is None:
        return
    _outwait_writer(place)
    run_in(place, simulate, background)
    with attempt(f"mark {place.path} as finished"):
        place.delete(UNFINISHED)
        place.sync("store")


def _outwait_writer(scene: Storage) -> None:
    """A killed process does not lose all its locks at the same instant."""
    deadline = time.monotonic() + _DYING_SECONDS
    while True:
        try:
            return take_lock(scene).release()
        except SceneLockedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


class RunOnDisk(NamedTuple):
    """The place of a run whose directory all workers share."""

    scene: Disk
    background: bool

    def complete(self, simulate: Callable[[Scene], None], wait: bool) -> None:
        """Finish the run, at most once. Without `wait`, raise RunIsBusy if another is at it."""
        if not self.scene.exists():
            raise StorageError(
                "This worker cannot see the run's scene. A local directory must be on a disk that "
                "all workers share. Without one, give the sweep a URL."
            )
        with locked(self.scene, "store/run.lock", wait=wait):
            record(self.scene, simulate, self.background)


def places(
    directory: Disk, sets: Sequence[ParameterSet], options: SceneOptions
) -> Iterator[Storage | RunOnDisk]:
    """Each set's finished scene, or its run. Those that have no scene get one."""
    with attempt(f"create {directory.path}"):
        directory.make_folder()
    with locked(directory, ".sweep.lock", wait=True):
        known = {stored_key(scene): scene for scene in reversed(scenes_in(directory))}
        number = next_number(directory)
        for one in sets:
            if one.key not in known:
                known[one.key] = create(directory, number, one, options)
                number += 1
            scene = disk_of(known[one.key])
            yield scene if scene.read(UNFINISHED) is None else RunOnDisk(scene, options.background)
