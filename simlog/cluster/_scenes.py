"""A sweep's scenes on a disk: making them, finding them again, and running one to its end."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from simlog.cluster._parameters import ParameterSet, key_of
from simlog.cluster._resumed import for_run
from simlog.errors import CorruptSceneError, SceneLockedError, StorageError
from simlog.proto.scene_pb2 import Manifest
from simlog.scene import Scene, _directory, _manifest, _properties, _settings
from simlog.scene._directory import UNFINISHED
from simlog.scene._files import Files, LocalFiles, attempt, sync_path, write_file
from simlog.scene._locks import FileLock
from simlog.scene._recorder import take_lock
from simlog.scene._settings import Tolerance

# The properties cannot say which set a scene belongs to: a run may add to them or change them.
PARAMETERS = "sweep.json"

_DYING_SECONDS = 10.0


class Busy(Exception):
    """Another process is running this set."""


class Options(NamedTuple):
    format: str
    compression: str
    tolerance: Tolerance
    background: bool

    def manifest(self) -> Manifest:
        manifest = _manifest.new(_manifest.checked_format(self.format))
        _settings.apply({"compression": self.compression, "tolerance": self.tolerance}, manifest)
        return manifest


def create(directory: Files, number: int, described: Mapping[str, Any], options: Options) -> Files:
    from simlog.summary import SummaryWriter

    def furnish(path: str) -> None:
        write_file(f"{path}/{UNFINISHED}", [b"Run the sweep again to finish.\n"], durable=True)
        write_file(f"{path}/{PARAMETERS}", [_properties.to_bytes(described)], durable=True)
        # TensorBoard takes as metrics the scalars at or below the run that holds the hparams, so
        # they go above every summary key.
        with SummaryWriter(f"{path}/summary") as writer:
            writer.hparams(described)

    return _directory.create(directory, options.manifest(), described, number, furnish)


def stored_key(scene: Files) -> str | None:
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
def locked(path: str, *, wait: bool) -> Iterator[None]:
    with attempt(f"lock {path}"):
        try:
            lock = FileLock(path, wait=wait)
        except BlockingIOError:
            raise Busy from None
    try:
        yield
    finally:
        lock.release()


def record(path: str, simulate: Callable[[Scene], None], background: bool) -> None:
    """Run the scene to its end, unless that has been done. The caller keeps other runs out."""
    if LocalFiles(path).read(UNFINISHED) is None:
        return
    _outwait_writer(path)
    with for_run(path, background) as scene:
        simulate(scene)
    with attempt(f"mark {path} as finished"):
        os.unlink(f"{path}/{UNFINISHED}")
        sync_path(f"{path}/store")


def _outwait_writer(path: str) -> None:
    """A killed process does not lose all its locks at the same instant."""
    deadline = time.monotonic() + _DYING_SECONDS
    while True:
        try:
            return take_lock(path).release()
        except SceneLockedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


class OnDisk(NamedTuple):
    """The place of a run whose directory all workers share."""

    scene: Files
    background: bool

    def is_finished(self) -> bool:
        return self.scene.read(UNFINISHED) is None

    def complete(self, simulate: Callable[[Scene], None], wait: bool) -> None:
        path = self.scene.path
        if not os.path.isdir(path):
            raise StorageError(
                "This worker cannot see the run's scene. A local directory must be on a disk that "
                "all workers share. Without one, give the sweep a URL."
            )
        with locked(f"{path}/store/run.lock", wait=wait):
            record(path, simulate, self.background)


def places(directory: Files, sets: Sequence[ParameterSet], options: Options) -> Iterator[OnDisk]:
    """The place of each set. Those that have no scene get one."""
    with attempt(f"create {directory.path}"):
        os.makedirs(directory.path, exist_ok=True)
    with locked(f"{directory.path}/.sweep.lock", wait=True):
        known = {stored_key(scene): scene for scene in reversed(_directory.scenes_in(directory))}
        number = _directory.next_number(directory)
        for one in sets:
            if one.key not in known:
                known[one.key] = create(directory, number, one.described, options)
                number += 1
            yield OnDisk(known[one.key], options.background)
