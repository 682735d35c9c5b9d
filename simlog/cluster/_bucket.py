"""A sweep's scenes at a URL. Each is recorded on its worker's disk, and uploaded when finished.

Nothing shows at a scene's URL until then, so its number is reserved in a plan, a file in `.sweep/`.
"""

import json
import os
import re
import secrets
import tempfile
from collections.abc import Callable, Sequence
from typing import NamedTuple

from simlog._storage import Disk, Remote, Storage, attempt, in_order, lease
from simlog._store import (
    MANIFEST,
    UNFINISHED,
    is_scene,
    next_number,
    open_store,
    scene_name,
    scenes_in,
    upload,
)
from simlog.cluster import _scenes
from simlog.cluster._parameters import ParameterSet, key_of
from simlog.cluster._scenes import SceneOptions
from simlog.errors import CorruptSceneError, InputError, StorageError
from simlog.scene import Scene

_FOLDER = ".sweep"
_PLAN = re.compile(r"(\d{6,})\.json", re.ASCII)


class _Reservation(NamedTuple):
    number: int
    # Names the workers' folders. It is random, so that a sweep at a URL that has been emptied
    # does not resume what an earlier one left on their disks.
    token: str


class ReservedRun(NamedTuple):
    """The place of a run that is yet to be uploaded."""

    directory: Remote
    reservation: _Reservation
    parameters: ParameterSet
    options: SceneOptions
    scratch: str | None

    @property
    def scene(self) -> Remote:
        return self.directory.child(scene_name(self.reservation.number))

    def _is_uploaded(self) -> bool:
        if self.scene.read(MANIFEST) is None:
            return False
        if _scenes.stored_key(self.scene) != self.parameters.key:
            raise InputError(
                f"Another scene has been put at {self.scene.path}, which was reserved for this "
                "run. Run the sweep again to give the run a new number."
            )
        return True

    def complete(self, simulate: Callable[[Scene], None], wait: bool) -> None:
        number, token = self.reservation
        scratch = os.path.abspath(os.path.expanduser(self.scratch or tempfile.gettempdir()))
        folder = Disk(f"{scratch}/simlog-{token}-{number}")
        with attempt(f"create {folder.path}"):
            folder.make_private()
        try:
            with _scenes.locked(folder, "run.lock", wait=wait):
                if not self._is_uploaded():
                    self._record_and_upload(folder, simulate)
        except StorageError:
            if not self._is_uploaded():  # Another run may have finished, and removed the folder.
                raise
        folder.delete_folder(ignore_errors=True)

    def _record_and_upload(self, folder: Disk, simulate: Callable[[Scene], None]) -> None:
        name = scene_name(self.reservation.number)
        local = folder.child(name)
        if not is_scene(local):
            local = _scenes.create(folder, self.reservation.number, self.parameters, self.options)
        _scenes.record(local, simulate, self.options.background)
        # Two machines' recordings of one set differ in their bytes, and must not be mixed.
        owner = str(open_store(local, None).manifest.identity)
        with lease(self.directory, f"{_FOLDER}/{name}", owner, self._is_uploaded) as ours:
            if ours:
                upload(local, self.scene)


def _finished_key(scene: Storage) -> str | None:
    """`simlog convert` also uploads unfinished scenes, which cannot be resumed at a URL."""
    key = _scenes.stored_key(scene)
    return key if key and scene.read(UNFINISHED) is None else None


def _read_plans(directory: Remote) -> tuple[dict[str, _Reservation], int]:
    """The newest reservation of each key, and the first number that none has."""
    reserved, end = {}, 0
    matches = filter(None, map(_PLAN.fullmatch, directory.list(_FOLDER) or ()))
    for after, name in sorted((int(match[1]), f"{_FOLDER}/{match[0]}") for match in matches):
        try:
            plan = json.loads(directory.read(name) or b"")
            first, token = plan["first"], bytes.fromhex(plan["token"]).hex()
            for number, described in enumerate(plan["sets"], first):
                reserved[key_of(described)] = _Reservation(number, token)
            end = max(end, after + 1, first + len(plan["sets"]))
        except (ValueError, KeyError, TypeError) as error:
            raise CorruptSceneError(
                f"Cannot read {directory.path}/{name}: {error!r}. Remove it while no sweep is "
                "running. Finished scenes are not affected."
            ) from None
    return reserved, end


def places(
    directory: Remote, sets: Sequence[ParameterSet], options: SceneOptions, scratch: str | None
) -> list[Storage | ReservedRun]:
    """Each set's finished scene, or its run. Those that have no number get one."""
    while True:
        reserved, end = _read_plans(directory)
        listed = scenes_in(directory) if directory.list() is not None else []
        keys = in_order(_finished_key, listed, directory.requests)
        uploaded = dict(reversed(list(zip(keys, listed, strict=True))))
        taken = {os.path.basename(scene.path) for scene in listed}
        reserved = {
            key: one for key, one in reserved.items() if scene_name(one.number) not in taken
        }
        new = [one for one in sets if one.key not in uploaded and one.key not in reserved]
        if not new:
            break
        # A plan is named by where the last one ended, so of two sweeps that race only one gets
        # its plan in. The other sees it in its next round.
        first, token = max(end, next_number(directory)), secrets.token_hex(8)
        plan = {"token": token, "first": first, "sets": [one.described for one in new]}
        if directory.create(f"{_FOLDER}/{end:06d}.json", json.dumps(plan).encode()):
            reserved.update({one.key: _Reservation(n, token) for n, one in enumerate(new, first)})
            break
    return [
        uploaded.get(one.key) or ReservedRun(directory, reserved[one.key], one, options, scratch)
        for one in sets
    ]
