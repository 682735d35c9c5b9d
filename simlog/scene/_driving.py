"""What `Session.simulate` needs of a scene beyond its public calls."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

from simlog._storage import handlers_wait, uninterrupted
from simlog.scene._restarts import Call, checked_keep, checked_label
from simlog.scene._scene import Scene
from simlog.tracing import span

State = TypeVar("State")


class DrivenScene:
    """A scene in which a session runs a job. Its checkpoints also hold the job's progress.

    Attributes:
        writers: The processes that write it.
    """

    def __init__(self, scene: Scene, keep: Any, label: Any) -> None:
        self._scene = scene
        self._restarts = scene._restarts()
        self._keep, self._label = checked_keep(keep), checked_label(label)
        self.writers = self._restarts.writers

    def time(self, given: Any) -> float | None:
        """In the scene's time units."""
        time = (clock := self._scene._clock()).time(given)
        clock.save()
        return time

    def last_frame(self) -> int:
        return self.writers.on_first("write", lambda: self._restarts.recorder().next_frame() - 1)

    @contextlib.contextmanager
    def driving(self) -> Iterator[None]:
        """A job that fails is not finished, even if its script goes on to close the scene."""
        history = self._restarts.history
        history.is_driven = True
        try:
            yield
        except BaseException as error:
            history.end(error)
            raise
        else:
            history.calls = history.calls._replace(number=history.calls.number + 1)
        finally:
            history.is_driven = False

    @handlers_wait
    def resume(self, state: State, edits: Any, call: Call) -> State:
        with span("scene.resume", category="scene"):
            return self._restarts.resume(state, None, edits, call)

    @uninterrupted
    def checkpoint(self, state: Any, progress: Any, time: float, *, is_last: bool) -> None:
        with span("scene.checkpoint", category="scene"):
            keep, label = (None, self._label) if is_last else (self._keep, None)
            calls = self._restarts.history.calls
            progress = {**progress, "call": calls.number, "start": calls.start}
            self._restarts.checkpoint(state, keep, label, None, progress, time)
