"""Checking writes and handing them to the recorders, for one scene or for those of a batch.

Every scene is checked before any is changed, so a write that is refused leaves no trace.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from simlog._model import STATIC, Snapshot, capture, frame_number
from simlog._storage import uninterrupted
from simlog._store import require_own_constants
from simlog._store.ranks import Request, require_same
from simlog.errors import InputError
from simlog.scene._restarts import Write
from simlog.scene._splitting import split_frames, split_shards

if TYPE_CHECKING:
    from simlog.scene._scene import Scene


@uninterrupted
def write(scene: "Scene", obj: Any, names: Any, frame: int | None, time: Any, exact: bool) -> None:
    """`Scene.write`, for a state that the recorder's fast path has not taken."""

    def request() -> Request:
        snapshot = scene._writers.capture(obj, names)
        check_constants(scene, snapshot, frame)
        return checked_requests([scene], [snapshot], frame, time, exact)[0]

    def given() -> list[Write]:
        return [(scene._writers.capture(obj, names), scene._clock().time(time))]

    is_valid = frame is None or (isinstance(frame, int | np.integer) and frame >= 0)
    if not (
        scene._is_repeated(obj, names) or (is_valid and _is_stored(scene, given, frame, exact))
    ):
        scene._writers.write("write", request, scene._recording)


def write_static(scene: "Scene", obj: Any) -> None:
    writers = scene._writers

    def request() -> Request:
        snapshot = writers.capture(obj)
        if scene._history.postponed is not None and not writers.rank:
            shown, _ = scene._store.catalog.writes(STATIC)
            if not all(map(shown.has, snapshot.layout.names)):
                scene._admits()
        return snapshot, STATIC, None, True

    def given() -> list[Write]:
        return [(writers.capture(obj), None)]

    if not (scene._is_repeated(obj) or _is_stored(scene, given, STATIC, exact=True)):
        writers.write("write_static", request, scene._own_recorder)


def _is_stored(
    scene: "Scene",
    writes: Callable[[], Iterable[Write]],
    frame: int | None = None,
    exact: bool = False,
) -> bool:
    """Whether a finished job, which has been started again, made these writes the first time."""
    history = scene._history
    # After simulate nothing is hidden, so to write a frame that exists again does no harm.
    if history.repeated_to is None or (frame is not None and history.postponed is None):
        return False
    return scene._restarts().repeats(writes, frame, exact)


def check_constants(scene: "Scene", snapshot: Snapshot, frame: int | None) -> None:
    """It waits for queued writes only if constants go to a frame that may exist."""
    if scene._writers.rank or frame is None:
        return
    has_constants = any(leaf.shared for leaf in snapshot.layout.leaves)
    if has_constants and 0 <= frame_number(frame) < scene._recording().next_frame():
        require_own_constants(scene._store, snapshot, frame_number(frame))


def checked_requests(
    scenes: Sequence["Scene"], parts: Sequence[Snapshot], frame: int | None, time: Any, exact: bool
) -> list[Request]:
    """The write of each scene's part, with the time in that scene's units."""
    if frame is not None and (frame := frame_number(frame)) < 0:
        raise InputError(f"Frame numbers are never negative, and {frame} is.")
    clocks, requests = [scene._clock() for scene in scenes], []
    for scene, part, clock in zip(scenes, parts, clocks, strict=True):
        _check_meaning(scene, part, frame)
        requests.append((part, frame, clock.time(time), exact))
    for clock in clocks:
        clock.save()
    return requests


def write_frames(
    scenes: Sequence["Scene"],
    obj: Any,
    times: Any,
    batch_turn: contextlib.AbstractContextManager[int] | None = None,
) -> None:
    """A batch passes `batch_turn`, which keeps other writes out and gives the first frame."""
    clocks = [scene._clock() for scene in scenes]
    times = list(times) if isinstance(times, Iterator) else times
    floats = [clock.times(times) for clock in clocks]
    length = None if floats[0] is None else len(floats[0])
    if not (parts := split_frames(capture(obj), length, len(scenes) if batch_turn else None)):
        return
    if not batch_turn and _is_stored(scenes[0], lambda: parts[0].frames(floats[0])):
        return
    with batch_turn or contextlib.nullcontext() as frame:
        for scene, stacks in zip(scenes, parts, strict=True):
            _check_meaning(scene, stacks.first, frame)
        for scene, stacks, clock, own_times in zip(scenes, parts, clocks, floats, strict=True):
            clock.save()
            scene._recording().write_frames(*stacks, own_times, frame)


def write_frames_on_ranks(scene: "Scene", obj: Any, times: Any) -> None:
    writers, clock, call = scene._writers, scene._clock(), "write_frames"
    frames = writers.on_each(call, lambda: split_shards(writers.capture(obj), clock.times(times)))
    writers.agree(call, lambda: f"{len(frames)} frames", functools.partial(require_same, call))
    if _is_stored(scene, lambda: frames):
        return
    writers.on_each(call, clock.save)

    def request(part: Snapshot, time: float | None) -> Request:
        return checked_requests([scene], [part], None, time, exact=False)[0]

    for part, time in frames:
        uninterrupted(writers.write)(call, functools.partial(request, part, time), scene._recording)


def _check_meaning(scene: "Scene", snapshot: Snapshot, frame: int | None) -> None:
    """Units and axes must line up with those of earlier frames. The first rank checks for all."""
    if not scene._writers.rank:
        scene._agreement.require(lambda: scene._store, snapshot, frame)
