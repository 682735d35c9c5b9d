"""A script's calls of `simulate`, and which checkpoint holds the result of each.

Those checkpoints stay for good, since a restarted script may derive anything from a result.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from simlog._store import Recorder, Saved, open_checkpoint
from simlog.errors import CorruptSceneError, InputError
from simlog.scene._restarts._checkpoint import Progress


class Call(NamedTuple):
    steps: float
    until: float
    # Gets the state, its progress unless at step 0, and whether the script has given that state.
    # It tells whether any step is left to take, and may raise, as nothing has been withdrawn yet.
    start_from: Callable[[Any, Progress | None, bool], bool]


class Calls(NamedTuple):
    """Where a script stands among them, until it closes the scene."""

    number: int = 0  # that of the call under way, or else of the next
    start: bytes = b""  # the outline of the state that this call began with, unless it is the first
    is_behind: bool = False  # The last one gave a stored result, which an earlier start got beyond.
    serial: int = -1  # that of the checkpoint with the last stored result that was given


class Position(NamedTuple):
    """Of a checkpoint. Earlier releases stored only the step."""

    reached: float
    step: int
    until: float = -math.inf  # An end before this may have been reached a step earlier.
    call: int = 0
    start: bytes = b""

    def has_ended(self, call: Call) -> bool:
        return self.step >= call.steps or self.reached >= call.until

    def is_past(self, call: Call) -> bool:
        return self.step > call.steps or self.until > call.until


def position_of(recorder: Recorder, saved: Saved) -> Position | None:
    """None if `simulate` did not take it."""
    store = open_checkpoint(recorder.store.storage, saved)
    if not (moment := store.manifest.moment).has_progress:
        return None
    progress = Progress(store, 0, max(moment.ranks, 1))
    found = progress.read(dict.fromkeys(progress.keys() & {"slack", *Position._fields}))
    return Position(moment.time + found.pop("slack"), **found)


def result_of(recorder: Recorder, newest: Saved, calls: Calls, call: Call) -> tuple[Saved, Calls]:
    """The checkpoint that has its result or that it goes on from, and which call took that.

    A script may have dropped its first stages, so its first call takes the number that it finds.
    """

    def is_own(at: Position) -> bool:
        return calls.number in (0, at.call)

    if (last := position_of(recorder, newest)) is None:
        return newest, Calls()
    is_new = last.call < calls.number and not calls.is_behind
    if not is_new and (last.call != calls.number or last.has_ended(call)):
        for saved in (one for one in recorder.checkpoints if calls.serial < one.serial):
            with contextlib.suppress(CorruptSceneError):
                at = position_of(recorder, saved) if saved <= newest else None
                if at and is_own(at) and at.has_ended(call) and not at.is_past(call):
                    return saved, Calls(at.call, at.start, saved != newest, saved.serial)
    if is_new or (is_own(last) and not last.has_ended(call)):
        return newest, Calls(last.call, last.start)
    raise InputError(
        f"{recorder.store.path} has gone on to step {last.step}, and no checkpoint holds the state "
        "that this call of simulate ends with. Nothing was changed. To go on, begin the script "
        "with a call that ends at or after that step."
    )
