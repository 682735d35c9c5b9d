"""Checkpoints: taking one, and going back to one."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from simlog._model import Region, Snapshot, Stored, Wanted, capture, decode, whole_number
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
from simlog.arrays import Boxes, reading_as
from simlog.errors import (
    CorruptSceneError,
    InputError,
    MissingDataError,
    SceneNotFoundError,
    listed,
    warn,
)
from simlog.proto.scene_pb2 import Moment
from simlog.scene._restore import load, restore, resumed
from simlog.scene._summaries import Summaries

State = TypeVar("State")


@dataclass(frozen=True)
class Checkpoint:
    """One of `scene.checkpoints`.

    Attributes:
        frame: The scene's last frame when it was taken, or -1.
    """

    frame: int
    _saved: Saved = field(repr=False)
    _scene: Storage = field(repr=False, compare=False)
    _require_scene: Callable[[], object] = field(repr=False, compare=False)
    _share: tuple[int, int] = field(repr=False, compare=False)

    def read(self, obj: Any = None) -> Any:
        """The state, as `Scene.read` would give it. The scene and `obj` stay as they are.

        Args:
            obj: A template that gives the types. Without it, the state is plain containers.

        Raises:
            MissingDataError: It lacks a leaf of the template, or has been deleted since.
            CorruptSceneError: It is damaged.
        """
        try:
            return read_state(open_checkpoint(self._scene, self._saved), restore, obj, self._share)
        except (CorruptSceneError, SceneNotFoundError):
            self._require_scene()
            if self._saved in checkpoints_in(self._scene):
                raise
        raise MissingDataError(
            f"The checkpoint after frame {self.frame} of {self._scene.path} has been deleted, by "
            "newer ones or by a rewind. `scene.checkpoints` has those that are left."
        )


def own_leaves(snapshot: Snapshot, names: Sequence[str]) -> Snapshot:
    """A checkpoint's frame 1: each rank's values of these leaves, joined, and their shapes."""
    arrays = dict(zip((leaf.name for leaf in snapshot.layout.leaves), snapshot.arrays, strict=True))
    values = [arrays[name].reshape(-1) for name in names]
    shapes = [np.array([arrays[name].shape], np.int64) for name in names]
    own = capture({"names": list(names), "values": values, "shapes": shapes})
    joined = list(enumerate(own.arrays))[len(names) :]
    return own._replace(boxes={index: Boxes(one, None, [(None, one)]) for index, one in joined})


def read_state(
    store: Store, build: Callable[..., Any], template: Any, share: tuple[int, int]
) -> Any:
    """`share` is the reader's rank, and the number of ranks."""
    (frame,), (rank, ranks) = store.resolve([0]), share

    def load_own(names: Sequence[str]) -> dict[str, Stored]:
        found = load(store, frame, template, names)
        own = {name: number for name, number in _own_names(store).items() if name in found}
        for name, number in own.items():
            shapes = store.leaves(1, [f"shapes.{number}"])[f"shapes.{number}"].array
            if len(shapes) != ranks:
                _other_ranks(store.path, list(own), len(shapes), ranks, refuse=build is resumed)
                break
            ends = [0, *np.cumsum(shapes.prod(axis=1)).tolist()]
            region = Region((ends[-1],), (range(ends[rank], ends[rank + 1]),))
            (values,) = store.read([1], [Wanted(f"values.{number}", None, region)]).values()
            array, form = values.array.reshape(shapes[rank]), found[name].form
            found[name] = Stored(form._replace(shape=array.shape), array, decode(form.kind, array))
        return found

    with reading_as(rank, ranks):
        return build(store, frame, template, load_own)


def _own_names(store: Store) -> dict[str, int]:
    if 1 not in store.frames():
        return {}
    keys = [key for key in store.view(1).leaves if key.startswith("names.")]
    return {one.value: number for number, one in enumerate(store.leaves(1, keys).values())}


def _other_ranks(path: str, names: list[str], wrote: int, ranks: int, *, refuse: bool) -> None:
    cause = f"The checkpoint in {path} holds a value of {listed(names)} for each of {wrote} ranks"
    if refuse:
        raise InputError(
            f"{cause}, so it cannot be resumed on {ranks}. Resume on {wrote}. For a run that may "
            "change its ranks, make such leaves shards, or the same on all ranks."
        )
    warn(f"{cause}. These are rank 0's.")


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

    def start(self, ranks: int = 1) -> Disk:
        """Make all that came before durable, and an empty checkpoint that nobody sees."""
        self.recorder.flush()
        self.summaries.flush()
        catalog, manifest = self.store.catalog, self.store.manifest
        moment = Moment(
            identity=manifest.identity,
            segment=catalog.position.segment,
            offset=catalog.position.offset,
            ranks=ranks,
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
        return moment.last_frame > last and self._is_in_this_log(moment)

    def _is_in_this_log(self, moment: Moment) -> bool:
        is_same_scene = moment.identity == self.store.manifest.identity
        return is_same_scene and not compacted_segment(self.store.storage, moment.segment)

    def _warn_of_rewritten(self, saved: Saved, moment: Moment) -> None:
        """A rewind goes by the frames' numbers, so it cannot withdraw these."""
        frames: list[int] = []
        for rows in self.store.catalog.rows.tables():
            is_later = rows["offset"] >= np.where(
                rows["segment"] == moment.segment, moment.offset, 0
            )
            is_later &= rows["segment"] >= moment.segment
            frames += rows["frame"][is_later].tolist()
        frames = sorted({frame for frame in frames if 0 <= frame <= saved.frame})
        if frames and self._is_in_this_log(moment):
            warn(
                f"{self.store.path} goes on from its checkpoint after frame {saved.frame}. What "
                f"was written to earlier frames after that checkpoint stays: {listed(frames)}."
            )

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
        self._warn_of_rewritten(saved, moment)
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
        for lost, cause in failures:
            warn(
                f"The checkpoint after frame {lost.frame} of {path} is damaged: "
                f"{cause.reason or cause}. It goes on from the one after frame {saved.frame}."
            )
        return saved, state
    raise CorruptSceneError(
        f"Every checkpoint of {path} is damaged, so it cannot be resumed. Nothing was withdrawn. "
        "`simlog verify` names the damage."
    ) from failures[0][1]
