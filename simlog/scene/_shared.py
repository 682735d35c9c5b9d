"""A scene that several ranks write together. The first rank is its writer, as far as locks go."""

import collections
import contextlib
import dataclasses
import functools
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from simlog._model import STATIC, Snapshot, capture, frame_number
from simlog._storage import (
    Disk,
    PathLike,
    core_set,
    handlers_wait,
    share_cores,
    storage_at,
    uninterrupted,
)
from simlog._store import Recorder, Store, open_store
from simlog._store.ranks import Request, SharedRecorder, Team, require_same, team_of
from simlog.arrays import Boxes, reading_as
from simlog.errors import InputError, SceneNotFoundError
from simlog.scene._choosing import Choice, checked_frame
from simlog.scene._restarts import Writers, own_leaves
from simlog.scene._splitting import Stacks, split_frames
from simlog.scene._summaries import key_list
from simlog.scene._times import Clock
from simlog.tracing import span

if TYPE_CHECKING:
    from simlog.scene._scene import Scene
    from simlog.summary import SummaryWriter
else:
    Scene = object  # It needs this module, and mixes `Together` in itself.

Result = TypeVar("Result")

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


class Ranks(Writers):
    """The ranks that write one scene.

    Attributes:
        is_stale: Whether the first rank may have changed the scene since this one read it.
    """

    def __init__(self, team: Team, parts: SharedRecorder) -> None:
        self.rank, self.count, self.is_stale = team.rank, team.size, False
        self._team, self._parts = team, parts

    def on_first(self, call: str, act: Callable[[], Result], *arguments: Any) -> Result:
        """Once all ranks' parts are durable."""
        self.is_stale = self.rank > 0
        self._team.on_each(call, self._parts.sync)
        return self._team.on_first(call, act, *arguments)

    def on_each(self, call: str, act: Callable[[], Result]) -> Result:
        return self._team.on_each(call, act)

    def capture(self, state: Any) -> Snapshot:
        return capture(state, checkpoint=True, ranks=True)

    def write_checkpoint(self, place: Disk, snapshot: Snapshot) -> None:
        with contextlib.ExitStack() as files:
            shared = SharedRecorder(self._team, place)
            files.callback(shared.finalize)

            @functools.cache
            def recorder() -> Recorder:
                made = Recorder(open_store(place, None), syncs_itself=False)
                return files.enter_context(contextlib.closing(made))

            def write(frame: int, part: Callable[[], Snapshot]) -> list[str]:
                request = lambda: (part(), frame, None, True)  # noqa: E731
                return shared.write("checkpoint", request, recorder, is_checkpoint=True)

            if names := write(0, lambda: snapshot):
                write(1, lambda: own_leaves(snapshot, names))
            self._team.agree("checkpoint", shared.close, lambda _: recorder().close())

    def differing(self, snapshot: Snapshot | None) -> list[str]:
        return self._parts.differing("resume", snapshot)


class Together(Scene):
    """Its collective calls wrap those of `Scene`, which the first rank makes for all."""

    _team: Team
    _writers: Ranks

    def _join(self, team: Team, trusted: tuple[int, int]) -> None:
        self._trusted = trusted
        self._team, self._shared = team, SharedRecorder(team, self._storage)
        self._writers = Ranks(team, self._shared)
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
        is_stale, self._writers.is_stale = (
            self._writers.is_stale and self._opened is not None,
            False,
        )
        store = super()._store
        store.trusted = self._trusted
        if is_stale:
            store.refresh()
        return store

    def _new_recorder(self, settings: Any) -> Recorder:
        return Recorder(self._store, settings, watches_time=True, syncs_itself=False)

    # Writing.

    def _write_together(self, call: str, request: Callable[[], Request]) -> None:
        def checked() -> Request:
            found = request()
            if self._is_writer:
                self._agreement.require(self, found[0], found[1])
                self._require_own_constants(*found[:2])
            return found

        self._writers.is_stale = not self._is_writer
        self._shared.write(call, checked, self._recording)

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
        self._writers.on_first(
            "rewind", functools.partial(super().rewind, frame, summaries=keys), frame
        )

    @handlers_wait
    def compact(self, *, keep: Choice = None) -> None:
        self._team.on_each("compact", self._shared.close)
        self._writers.on_first("compact", functools.partial(super().compact, keep=keep))

    @uninterrupted
    def flush(self) -> None:
        self._writers.on_first("flush", super().flush)

    @uninterrupted
    def _close(self, error: BaseException | None) -> None:
        with contextlib.ExitStack() as steps:
            steps.callback(self._shared.close)
            if error is not None:
                self._team.left_by(error)
                super()._close(error)
                return
            try:
                self._writers.on_first("close", functools.partial(super()._close, None))
            except BaseException as failure:
                error = failure
                raise
            finally:
                super()._close(error)

    # What needs no other rank.

    def read(self, obj: Any = None, frame: int = 0, *, strict: bool = False) -> Any:
        with reading_as(self._team.rank, self._team.size):
            return super().read(obj, frame, strict=strict)

    def summaries(self, key: str | int) -> "SummaryWriter":
        return super().summaries(key) if self._is_writer else self._summaries.silent(key)

    def put_properties(self, update: Mapping[str, Any] | None = None, **more: Any) -> None:
        if self._is_writer:
            super().put_properties(update, **more)

    def annotate(self, name: str, **annotations: Any) -> None:
        self._writers.is_stale = not self._is_writer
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
