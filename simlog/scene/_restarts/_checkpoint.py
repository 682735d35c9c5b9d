"""A checkpoint as users see it, and reading the state in it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simlog._model import Node, Region, Shown, Stored, Wanted, decode
from simlog._storage import Storage, in_order
from simlog._store import Saved, Store, checkpoints_in, moment_of, open_checkpoint
from simlog.arrays import reading_as
from simlog.errors import (
    CorruptSceneError,
    InputError,
    MissingDataError,
    SceneNotFoundError,
    listed,
    warn,
)
from simlog.scene._restarts._in_place import GivenObjects, InPlace
from simlog.scene._restore import load, restore
from simlog.scene._writers import PROGRESS_FRAME


@dataclass(frozen=True)
class Checkpoint:
    """One of `scene.checkpoints`.

    Attributes:
        frame: The scene's last frame when it was taken, or -1.
        time: That frame's time, or None.
        label: As it was given to `checkpoint`, or None.
        score: Likewise.
    """

    frame: int
    time: float | None = field(compare=False)
    label: str | None = field(compare=False)
    score: float | None = field(compare=False)
    _saved: Saved = field(repr=False)
    _scene: Storage = field(repr=False, compare=False)
    _require_scene: Callable[[], object] = field(repr=False, compare=False)
    _share: tuple[int, int] = field(repr=False, compare=False)  # the reader's rank, of how many

    def read(self, obj: Any = None) -> Any:
        """The state, as `Scene.read` would give it. The scene and `obj` stay as they are.

        Args:
            obj: A template that gives the types. Without it, the state is plain containers.

        Raises:
            MissingDataError: It lacks a leaf of the template, or has been deleted since.
            CorruptSceneError: It is damaged.
        """
        try:
            store = open_checkpoint(self._scene, self._saved)
            (frame,) = store.resolve([0])
            load_own = functools.partial(_load_own, store, frame, obj, *self._share, warn)
            completing = GivenObjects().completing(InPlace.read(store, *self._share), {}, "read")
            with reading_as(*self._share):
                return restore(store, frame, obj, load_own, completing=completing)
        except (CorruptSceneError, SceneNotFoundError):
            self._require_scene()
            if self._saved in checkpoints_in(self._scene):
                raise
        raise MissingDataError(
            f"The checkpoint after frame {self.frame} of {self._scene.path} has been deleted, by "
            "newer ones or by a rewind. `scene.checkpoints` has those that are left."
        )


def listed_checkpoints(
    scene: Storage, require_scene: Callable[[], object], share: tuple[int, int]
) -> list[Checkpoint]:
    def described(saved: Saved) -> Checkpoint:
        moment = moment_of(scene, saved)
        time = moment.time if moment.HasField("time") else None
        score = moment.score if moment.HasField("score") else None
        label = moment.label or None
        return Checkpoint(saved.frame, time, label, score, saved, scene, require_scene, share)

    found = list(in_order(described, checkpoints_in(scene), scene.requests))
    require_scene()
    return found


class Progress:
    """What a session has saved beside a state: its step, and its running means."""

    def __init__(self, store: Store, rank: int, ranks: int) -> None:
        self._store, self._share, self.moment = store, (rank, ranks), store.manifest.moment
        (self._frame,) = store.resolve([PROGRESS_FRAME])

    def keys(self) -> set[Any]:
        return {node.key for node in self._frame.view.top}

    def read(self, template: Any) -> Any:
        load_some = functools.partial(load, self._store, self._frame, template)
        with reading_as(*self._share):
            return restore(self._store, self._frame, template, load_some)


def loaded_state(
    store: Store, template: Any, rank: int, ranks: int
) -> tuple[Node, dict[str, Stored]]:
    """All of a checkpoint's state, as one rank resumes it."""

    def refuse(message: str) -> None:
        raise InputError(
            f"{message} It cannot be resumed on {ranks}. For a run that may change its ranks, make "
            "such leaves shards, or the same on all ranks."
        )

    (frame,) = store.resolve([0])
    names = list(frame.view.leaves)
    return frame.view.own_root, _load_own(store, frame, template, rank, ranks, refuse, names)


def _load_own(
    store: Store,
    frame: Shown,
    template: Any,
    rank: int,
    ranks: int,
    complain: Callable[[str], None],
    names: Sequence[str],
) -> dict[str, Stored]:
    """Where the ranks differed, each gets its own value. On another number of them, rank 0's."""
    found = load(store, frame, template, names)
    own = {name: number for name, number in _own_names(store).items() if name in found}
    for name, number in own.items():
        shapes = store.leaves(1, [f"shapes.{number}"])[f"shapes.{number}"].array
        if len(shapes) != ranks:
            complain(
                f"The checkpoint in {store.path} holds a value of {listed(list(own))} for each of "
                f"{len(shapes)} ranks, and any other number of them reads only rank 0's."
            )
            break
        ends = [0, *np.cumsum(shapes.prod(axis=1)).tolist()]
        region = Region((ends[-1],), (range(ends[rank], ends[rank + 1]),))
        (values,) = store.read([1], [Wanted(f"values.{number}", None, region)]).values()
        array, form = values.array.reshape(shapes[rank]), found[name].form
        found[name] = Stored(form._replace(shape=array.shape), array, decode(form.kind, array))
    return found


def _own_names(store: Store) -> dict[str, int]:
    if 1 not in store.frames():
        return {}
    keys = [key for key in store.view(1).leaves if key.startswith("names.")]
    return {one.value: number for number, one in enumerate(store.leaves(1, keys).values())}
