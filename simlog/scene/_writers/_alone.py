"""The one process that writes a scene."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from simlog._model import Snapshot, capture
from simlog._storage import Disk
from simlog._store import Recorder, open_store
from simlog._store.ranks import Request

Result = TypeVar("Result")

# The frames of a checkpoint beside its state.
PROGRESS_FRAME = 2  # a session's step and running means
IN_PLACE_FRAME = 3  # what the run has changed in the script's own objects


class Writers:
    """The processes that write a scene. The first holds its lock, and here it is the only one.

    Attributes:
        is_stale: Whether the first may have changed the scene since this one read it.
        trusted: The place in the log up to which the first has checked the ranks' parts.
    """

    rank, count, is_alone = 0, 1, True
    is_stale, trusted = False, (0, 0)

    def on_first(self, call: str, act: Callable[[], Result], *arguments: Any) -> Result:
        """The first acts for all, which have given the same `arguments`. All get the result."""
        return act()

    def on_each(self, call: str, act: Callable[[], Result]) -> Result:
        """Each acts. An error in one is raised in all."""
        return act()

    def agree(
        self, call: str, own: Callable[[], Any], decide: Callable[[list[Any]], Result]
    ) -> Result:
        """Each reports with `own`, and all get what the first decides from the reports."""
        return decide([own()])

    def capture(self, state: Any, names: Any = None, *, checkpoint: bool = False) -> Snapshot:
        return capture(state, names, checkpoint=checkpoint, ranks=not self.is_alone)

    def write(
        self, call: str, request: Callable[[], Request], recorder: Callable[[], Recorder]
    ) -> None:
        checked = request()
        recorder().write(*checked)

    def write_checkpoint(
        self, place: Disk, state: Snapshot, beside: Mapping[int, Snapshot]
    ) -> None:
        with contextlib.closing(Recorder(open_store(place, None))) as recorder:
            for frame, snapshot in {0: state, **beside}.items():
                recorder.write(snapshot, frame, None, exact=True)

    def differing(self, snapshot: Snapshot | None) -> list[str]:
        """The leaves that are no shards, and are not the same for all."""
        return []

    def close_parts(self) -> None:
        """Let go of the file that this process writes beside the log, without a word to others."""

    def leave_by(self, error: BaseException, *, is_shared: bool = False) -> None:
        """This process leaves by an exception. Unless all do, the others may be waiting for it."""
