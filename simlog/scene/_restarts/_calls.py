"""A script's calls of `simulate`, and which checkpoint holds the result of each."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from simlog._store import Recorder, Saved, open_checkpoint
from simlog.errors import CorruptSceneError, InputError
from simlog.scene._restarts._checkpoint import Progress

KEPT_RESULTS = 20  # A script may call `simulate` in a long loop, so only its first results stay.


class Call(NamedTuple):
    steps: float
    until: float
    # Gets the state, its progress unless at step 0, and whether the script has given that state.
    # It tells whether any step is left to take, and may raise, as nothing has been withdrawn yet.
    start_from: Callable[[Any, Progress | None, bool], bool]


@dataclass
class Calls:
    """Where a script stands among them, until it closes the scene.

    Attributes:
        number: That of the call under way, or else of the next.
        is_behind: Whether the last one gave a stored result, which an earlier start got beyond.
        serial: That of the checkpoint with the last stored result that was given.
        began_at: The last frame and the event files' sizes as the call under way was first made.
    """

    number: int = 0
    is_behind: bool = False
    serial: int = -1
    began_at: tuple[int, dict[str, int]] | None = None


class Position(NamedTuple):
    """Of a checkpoint. Earlier releases stored no `call` and no `until`."""

    call: int | None
    step: int
    reached: float
    until: float  # An end before this may have been reached a step earlier.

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
    found = progress.read(dict.fromkeys(progress.keys() & {"call", "step", "slack", "until"}))
    reached = moment.time + found["slack"]
    return Position(found.get("call"), found["step"], reached, found.get("until", -math.inf))


def result_of(
    recorder: Recorder, newest: Saved, calls: Calls, call: Call
) -> tuple[Saved | None, int]:
    """The checkpoint with its result, or None if it goes on from `newest`; and its number.

    A script may have dropped its first stages, so its first call takes the number that it finds.
    """

    def is_own(at: Position) -> bool:
        return not calls.number or at.call in (None, calls.number)

    if (last := position_of(recorder, newest)) is None:
        return None, calls.number
    if last.call != calls.number or last.has_ended(call):
        for saved in (one for one in recorder.checkpoints if calls.serial < one.serial):
            with contextlib.suppress(CorruptSceneError):
                at = position_of(recorder, saved) if saved <= newest else None
                if at and is_own(at) and at.has_ended(call) and not at.is_past(call):
                    return saved, at.call or calls.number
    if is_own(last) and not last.has_ended(call):
        return None, last.call or calls.number
    raise InputError(
        f"{recorder.store.path} has gone on to step {last.step}, and no checkpoint holds the state "
        "that this call of simulate ends with. Nothing was changed. To go on, begin the script "
        "with a call that ends at or after that step. The results of a script's first "
        f"{KEPT_RESULTS} calls stay, and those of calls with a label or keep=None."
    )
