"""Checkpoints: taking one, and going back to one."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from simlog._model import Snapshot, whole_number
from simlog._storage import Disk, Storage, disk_of
from simlog._store import (
    Recorder,
    Saved,
    Store,
    checkpoints_in,
    compacted_segment,
    open_checkpoint,
    open_store,
    publish_checkpoint,
    start_checkpoint,
)
from simlog.errors import CorruptSceneError, MissingDataError, SceneNotFoundError, warn
from simlog.proto.scene_pb2 import Moment
from simlog.scene._restore import restore
from simlog.scene._summaries import Summaries


@dataclass(frozen=True)
class Checkpoint:
    """One of `scene.checkpoints`."""

    frame: int  # the scene's last frame when it was taken, or -1
    _saved: Saved = field(repr=False)
    _scene: Storage = field(repr=False, compare=False)
    _require_scene: Callable[[], object] = field(repr=False, compare=False)

    def read(self, obj: Any = None) -> Any:
        """The state, as `Scene.read` would give it. The scene and `obj` stay as they are.

        Raises:
            MissingDataError: It lacks a leaf of the template, or has been deleted since.
            CorruptSceneError: It is damaged.
        """
        try:
            return read_state(open_checkpoint(self._scene, self._saved), restore, obj)
        except (CorruptSceneError, SceneNotFoundError):
            self._require_scene()
            if self._saved in checkpoints_in(self._scene):
                raise
        raise MissingDataError(
            f"The checkpoint after frame {self.frame} of {self._scene.path} has been deleted, by "
            "newer ones or by a rewind. `scene.checkpoints` has those that are left."
        )


def read_state(store: Store, build: Callable[..., Any], template: Any) -> Any:
    (frame,) = store.resolve([0])
    return build(store, frame, template, functools.partial(store.leaves_of, frame))


def checked_keep(keep: int | None) -> int | None:
    return None if keep is None else whole_number("keep", keep, 1)


@dataclass
class Restarts:
    """The steps of `checkpoint` and `resume`, for the process that holds the scene."""

    store: Store
    recorder: Recorder
    summaries: Summaries

    def take(self, snapshot: Snapshot, keep: int | None) -> None:
        with self.recorder.held():
            try:
                place = self.start()
                with contextlib.closing(Recorder(open_store(place, None))) as recorder:
                    recorder.write(snapshot, 0, None, exact=True)
                self.publish(place, keep)
            finally:
                self.recorder.delete_checkpoints()

    def start(self) -> Disk:
        """Make all that came before durable, and an empty checkpoint that nobody sees."""
        self.recorder.flush()
        self.summaries.flush()
        catalog, manifest = self.store.catalog, self.store.manifest
        moment = Moment(
            identity=manifest.identity,
            segment=catalog.position.segment,
            last_frame=catalog.rows.last_frame(),
            event_files=self.summaries.sizes(),
        )
        return start_checkpoint(self.store, manifest.compression, moment)

    def publish(self, place: Disk, keep: int | None) -> None:
        scene = disk_of(self.store.storage)
        publish_checkpoint(scene, place, self.recorder.next_frame() - 1)
        self.recorder.delete_checkpoints(checkpoints_in(scene)[:-keep] if keep else ())

    def candidates(self) -> list[Saved]:
        """The checkpoints, the best first. None for a scene that has yet to begin."""
        saved = checkpoints_in(self.store.storage)
        if not saved and len(frames := self.store.frames()):
            raise MissingDataError(
                f"{self.store.path} has frames up to {frames[-1]} but no checkpoint, and a frame "
                "may be lossy or hold only a part of the state. Call resume before the first "
                "write. To start anew, call rewind(-1). If the last frame is all of the state, "
                "call checkpoint(scene.read(state, frame=-1, strict=True))."
            )
        return sorted(saved, key=lambda one: (self._is_ahead(one), -one.serial))

    def _is_ahead(self, saved: Saved) -> bool:
        """Whether it has frames before it that the scene, being a copy, lacks."""
        last = self.store.catalog.rows.last_frame()
        if saved.frame <= last:
            return False
        try:
            moment = open_checkpoint(self.store.storage, saved).manifest.moment
        except CorruptSceneError:  # Reading it will say so.
            return False
        is_same_log = moment.identity == self.store.manifest.identity and not compacted_segment(
            self.store.storage, moment.segment
        )
        return is_same_log and moment.last_frame > last

    def return_to(self, saved: Saved) -> None:
        """Withdraw all that came after it. If that is cut short, the next call finishes it."""
        storage = self.store.storage
        later = [one for one in reversed(checkpoints_in(storage)) if one > saved]
        if any(map(self._is_ahead, [saved, *later])):
            cost = "leaves a gap in them" if self._is_ahead(saved) else "is not the newest"
            warn(
                f"{self.store.path} lacks frames that were written before its newest checkpoint. "
                f"It goes on from the one after frame {saved.frame}, which {cost}."
            )
        moment = open_checkpoint(storage, saved).manifest.moment
        self.recorder.delete_checkpoints(later)
        self.recorder.rewind(saved.frame)
        self.recorder.flush()
        self.summaries.withdraw_since(moment.event_files)


def newest_sound(
    path: str, candidates: list[Saved], read: Callable[[Saved], Any]
) -> tuple[Saved, Any]:
    """The first that `read` finds no damage in, and what it gave."""
    failures: list[tuple[Saved, CorruptSceneError]] = []
    for saved in candidates:
        try:
            state = read(saved)
        except CorruptSceneError as error:
            failures.append((saved, error))
            continue
        for lost, error in failures:
            warn(
                f"The checkpoint after frame {lost.frame} of {path} is damaged: "
                f"{error.reason or error}. It goes on from the one after frame {saved.frame}."
            )
        return saved, state
    raise CorruptSceneError(
        f"Every checkpoint of {path} is damaged, so it cannot be resumed. Nothing was withdrawn. "
        "`simlog verify` names the damage."
    ) from failures[0][1]
