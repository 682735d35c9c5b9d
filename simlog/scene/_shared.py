"""A scene that several ranks write together. The first rank is its writer, as far as locks go."""

import collections
import contextlib
import dataclasses
import functools
import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from simlog._model import STATIC, Snapshot, capture, frame_number
from simlog._storage import (
    PathLike,
    core_set,
    disk_of,
    handlers_wait,
    share_cores,
    storage_at,
    uninterrupted,
)
from simlog._store import Recorder, Saved, Store, open_checkpoint, open_store
from simlog._store.ranks import Request, SharedRecorder, Team, require_same, team_of
from simlog.arrays import Boxes, reading_as
from simlog.errors import InputError, SceneNotFoundError, SimlogError, listed, warn
from simlog.scene._checkpoints import State, checked_keep, newest_sound, own_leaves
from simlog.scene._choosing import Choice, checked_frame
from simlog.scene._splitting import Stacks, split_frames
from simlog.scene._summaries import key_list
from simlog.scene._times import Clock
from simlog.tracing import span

if TYPE_CHECKING:
    from simlog.scene._scene import Scene
    from simlog.summary import SummaryWriter
else:
    Scene = object  # It needs this module, and mixes `Together` in itself.

_REFUSALS = {
    "background": "a frame must exist for all ranks or for none when write returns",
    "count": "a batch has one writer. Split the communicator, and make a scene for each part",
    "format": "an npz file holds a whole leaf. Use format='log', to which `simlog convert` copies",
}


def open_together(
    cls: type["Together"],
    comm: Any,
    opening: Callable[..., Any],
    path: PathLike,
    options: Mapping[str, Any],
) -> Scene:
    """The first rank opens it with `opening`, and the others then open what it has found."""
    team, call = team_of(comm), f"Scene.{opening.__name__}"
    url_options = options.get("storage_options")

    def own() -> tuple[Any, ...]:
        for name in _REFUSALS:
            if options.get(name) not in (None, False, "log"):
                raise _refusal(name, options[name])
        same = {k: v for k, v in options.items() if k not in ("properties", "storage_options")}
        cores = os.uname().nodename, tuple(sorted(core_set()))
        return repr((storage_at(path, url_options).canonical(), same)), cores

    def decide(reports: list[tuple[Any, ...]]) -> tuple[Any, ...]:
        require_same(call, [arguments for arguments, _ in reports])
        scene = opening(path, **options)
        if scene.format != "log":
            raise _refusal("format", scene.format)
        if scene._store.catalog.version < 2:
            raise InputError(
                f"comm needs format version 2, and {scene.path} has version 1. Copy it with "
                "`simlog convert`, and go on with the copy."
            )
        sharers = collections.Counter(cores for _, cores in reports)
        here = scene._store.catalog.position
        trusted = here.segment, here.offset
        return scene._storage.address, scene._settings, scene._identity.number, sharers, trusted

    found, settings, identity, sharers, trusted = team.agree(call, own, decide)
    share_cores(sharers[own()[1]])
    scene = cls(storage_at(found, url_options), None, settings, identity=identity)
    scene._join(team, trusted)
    team.on_each(call, scene._require_in_sight)
    return scene


def _refusal(name: str, value: Any) -> InputError:
    return InputError(f"{name}={value!r} cannot be used with comm: {_REFUSALS[name]}.")


class Together(Scene):
    """Its collective calls wrap those of `Scene`, which the first rank makes for all."""

    _team: Team
    _is_stale = False  # on another rank: the first has changed the scene since it was read

    def _join(self, team: Team, trusted: tuple[int, int]) -> None:
        self._trusted = trusted
        self._team, self._shared = team, SharedRecorder(team, self._storage)
        self._share = team.rank, team.size
        self._is_writer = not team.rank
        weakref.finalize(self, self._shared.finalize)

    def _require_in_sight(self) -> None:
        try:
            self._identity.require()
        except SceneNotFoundError:
            raise SceneNotFoundError(
                f"Rank {self._team.rank} does not see the scene that rank 0 has opened at "
                f"{self.path}. It must be on a file system that all ranks share."
            ) from None

    @property
    def _store(self) -> Store:
        is_stale, self._is_stale = self._is_stale and self._opened is not None, False
        store = super()._store
        store.trusted = self._trusted
        if is_stale:
            store.refresh()
        return store

    def _new_recorder(self, settings: Any) -> Recorder:
        return Recorder(self._store, settings, watches_time=True, syncs_itself=False)

    def _on_first(self, call: str, act: Callable[[], Any], *arguments: Any) -> Any:
        """Once all ranks' parts are durable."""
        self._is_stale = not self._is_writer
        self._team.on_each(call, self._shared.sync)
        return self._team.on_first(call, act, *arguments)

    # Writing.

    def _write_together(self, call: str, request: Callable[[], Request]) -> None:
        def checked() -> Request:
            found = request()
            if self._is_writer:
                self._units.check(found[0].layout, lambda: self._store)
                self._require_own_constants(*found[:2])
            return found

        self._is_stale = not self._is_writer
        if names := self._shared.write(call, checked, self._recording):
            warn(
                f"{listed(names)} differs between the ranks, and a frame of {self.path} takes rank "
                "0's. Reduce it over the ranks, or make it a Shard. This is said once for a leaf."
            )

    @uninterrupted
    def write(
        self,
        obj: Any,
        names: Any = None,
        frame: int | None = None,
        *,
        time: Any = None,
        exact: bool = False,
    ) -> None:
        def request() -> Request:
            clock = Clock(self)
            found = capture(obj, names, ranks=True), checked_frame(frame), clock.time(time), exact
            clock.save()
            return found

        with span("scene.write", category="scene"):
            self._write_together("write", request)

    @uninterrupted
    def write_static(self, obj: Any) -> None:
        self._write_together("write_static", lambda: (capture(obj, ranks=True), STATIC, None, True))

    @handlers_wait
    def write_frames(self, obj: Any, *, times: Any = None) -> None:
        found: list[Any] = []

        def own() -> str:
            clock = Clock(self)
            found.extend([whole := capture(obj, ranks=True), floats := clock.times(times)])
            found.append(
                split_frames(_for_splitting(whole), None if floats is None else len(floats))
            )
            clock.save()
            return f"{sum(stacks.length for stacks in found[2])} frames"

        self._team.agree("write_frames", own, functools.partial(require_same, "write_frames"))
        whole, floats, split = found
        for stacks in split:
            for number in range(stacks.length):
                time = None if floats is None or np.isnan(floats[number]) else float(floats[number])
                request = functools.partial(_frame_of, whole, stacks, number, time)
                uninterrupted(self._write_together)("write_frames", request)

    @uninterrupted
    def rewind(self, frame: int, *, summaries: Iterable[str | int] = ()) -> None:
        frame, keys = self._team.on_each(
            "rewind", lambda: (frame_number(frame), key_list(summaries))
        )
        self._on_first("rewind", functools.partial(super().rewind, frame, summaries=keys), frame)

    @handlers_wait
    def compact(self, *, keep: Choice = None) -> None:
        self._team.on_each("compact", self._shared.close)
        self._on_first("compact", functools.partial(super().compact, keep=keep))

    @uninterrupted
    def flush(self) -> None:
        self._on_first("flush", super().flush)

    @uninterrupted
    def close(self) -> None:
        try:
            self._on_first("close", super().close)
        finally:
            self._close_alone()

    def _close_alone(self) -> None:
        with contextlib.ExitStack() as steps:
            steps.callback(super().close)
            self._shared.close()

    def __exit__(self, *exception: Any) -> None:
        if exception[1] is None:
            self.close()
            return
        self._team.left_by(exception[1])
        self._close_alone()

    # Restarting.

    @uninterrupted
    def checkpoint(self, state: Any, *, keep: int | None = 3) -> None:
        team, own = self._team, contextlib.ExitStack()
        with span("scene.checkpoint", category="scene"), own:
            keep, snapshot = team.on_each(
                "checkpoint",
                lambda: (checked_keep(keep), capture(state, checkpoint=True, ranks=True)),
            )

            def start() -> str:
                restarts = self._restarts()
                own.enter_context(restarts.recorder.held())
                own.callback(restarts.recorder.delete_checkpoints)
                return restarts.start(team.size).path

            place = disk_of(storage_at(self._on_first("checkpoint", start, keep)))
            shared = SharedRecorder(team, place)
            own.callback(shared.finalize)

            @functools.cache
            def recorder() -> Recorder:
                made = Recorder(open_store(place, None), syncs_itself=False)
                return own.enter_context(contextlib.closing(made))

            def write(frame: int, snapshot: Callable[[], Snapshot]) -> list[str]:
                request = lambda: (snapshot(), frame, None, True)  # noqa: E731
                return shared.write("checkpoint", request, recorder, is_checkpoint=True)

            if names := write(0, lambda: snapshot):
                write(1, lambda: own_leaves(snapshot, names))

            def publish(_: object) -> None:
                recorder().close()
                self._restarts().publish(place, keep)

            team.agree("checkpoint", shared.close, publish)

    @handlers_wait
    def resume(self, state: State) -> State:
        def candidates() -> list[Saved]:
            with (restarts := self._restarts()).recorder.held():
                return restarts.candidates()

        def return_to(saved: Saved) -> int:
            self._restarts().return_to(saved)
            return open_checkpoint(self._storage, saved).manifest.moment.ranks

        def read(saved: Saved) -> State:
            return self._team.on_each("resume", lambda: self._resumed(saved, state))

        with span("scene.resume", category="scene"):
            if not (found := self._on_first("resume", candidates)):
                self.checkpoint(state)
                return state
            saved, restored = newest_sound(self.path, found, read)
            if self._on_first("resume", lambda: return_to(saved)) == 1 < self._team.size:
                self._warn_of_sameness(state)
            return restored

    def _warn_of_sameness(self, template: Any) -> None:
        """One rank's checkpoint cannot tell which leaves several would each have of their own."""
        snapshot = None
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(SimlogError):
            snapshot = capture(template, ranks=True)  # A template need not be fit to be stored.
        if names := self._shared.differing("resume", snapshot):
            warn(
                f"The ranks' states differ in {listed(names)}, but one rank wrote the checkpoint "
                f"of {self.path}, so all now have its values. Seed a random stream anew."
            )

    # What needs no other rank.

    def read(self, obj: Any = None, frame: int = 0, *, strict: bool = False) -> Any:
        with reading_as(*self._share):
            return super().read(obj, frame, strict=strict)

    def summaries(self, key: str | int) -> "SummaryWriter":
        return super().summaries(key) if self._is_writer else self._summaries.silent(key)

    def put_properties(self, update: Mapping[str, Any] | None = None, **more: Any) -> None:
        if self._is_writer:
            super().put_properties(update, **more)

    def annotate(self, name: str, **annotations: Any) -> None:
        self._is_stale = not self._is_writer
        if self._is_writer:
            super().annotate(name, **annotations)

    def remove(self) -> None:
        self._shared.finalize()
        if self._is_writer:
            super().remove()


def _for_splitting(whole: Snapshot) -> Snapshot:
    """Each shard as an array that has its length in time, and no other size to speak of."""
    arrays = list(whole.arrays)
    for index, boxes in whole.boxes.items():
        sample, leaf = boxes.sample, whole.layout.leaves[index]
        if boxes.shape is None and sample.ndim < 2 and not leaf.shared:
            raise InputError(
                f"The Shard {leaf.name!r} has only the axis of time, and none to join."
            )
        count = boxes.shape[0] if boxes.shape and len(boxes.shape) == sample.ndim else len(sample)
        arrays[index] = np.broadcast_to(
            np.zeros((), sample.dtype), (count, *[1] * (sample.ndim - 1))
        )
    return whole._replace(arrays=arrays)


def _frame_of(whole: Snapshot, stacks: Stacks, number: int, time: float | None) -> Request:
    boxes = {
        index: one if whole.layout.leaves[index].shared else _at(one, number)
        for index, one in whole.boxes.items()
    }
    arrays = [stack[number, ...] for stack in stacks.arrays]
    return stacks.first._replace(arrays=arrays, boxes=boxes), None, time, False


def _at(boxes: Boxes, number: int) -> Boxes:
    """One frame of a shard, whose start and shape may leave out the axis of time."""
    if boxes.shape is None or len(boxes.shape) < boxes.sample.ndim:
        return dataclasses.replace(boxes, held=[(at, one[number, ...]) for at, one in boxes.held])
    held = [
        (at[1:], one[number - at[0], ...])
        for at, one in boxes.held
        if 0 <= number - at[0] < len(one)
    ]
    return Boxes(boxes.sample, boxes.shape[1:], held)
