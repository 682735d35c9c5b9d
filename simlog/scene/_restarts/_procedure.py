"""The steps of `checkpoint` and `resume`, the same for one writer and for many ranks."""

import contextlib
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from simlog._model import Snapshot, whole_number
from simlog._storage import Storage, WriteAheadDisk
from simlog._store import EarlierView, Recorder, Saved, Store, moment_of, open_checkpoint
from simlog.arrays import reading_as, to_numpy
from simlog.errors import IncompatibleStructs, InputError, InputTypeError, SimlogError, listed, warn
from simlog.proto.scene_pb2 import Moment
from simlog.scene._restarts._calls import KEPT_RESULTS, Call, Calls, position_of, result_of
from simlog.scene._restarts._checkpoint import Checkpoint, Progress, loaded_state
from simlog.scene._restarts._choosing import (
    candidates,
    has_finished,
    lacks_frames,
    newest_sound,
    with_progress,
)
from simlog.scene._restarts._edits import Change, Edit, Merger, edits_between, named
from simlog.scene._restarts._history import History, Postponed
from simlog.scene._restarts._outline import (
    Outline,
    outline_bytes,
    outline_of,
    parsed_outline,
    stored_outline,
)
from simlog.scene._restarts._tuning import tuning_edits
from simlog.scene._restore import resumed
from simlog.scene._writers import Writers

Result = TypeVar("Result")


class EventFiles(Protocol):
    """What a restart needs of a scene's summaries."""

    def flush(self) -> None: ...
    def sizes(self) -> dict[str, int]: ...
    def withdraw_since(self, sizes: Any) -> None: ...


@dataclass
class Restarts:
    """Only the first writer uses the recorder, the summaries and the history."""

    storage: Storage
    writers: Writers
    recorder: Callable[[], Recorder]
    summaries: EventFiles
    history: History
    store: Callable[[], Store]  # with all that is on the disk

    def checkpoint(
        self,
        state: Any,
        keep: Any,
        label: Any,
        score: Any,
        progress: Any = None,
        time: float | None = None,
    ) -> None:
        """`progress` is a session's, and `time` the simulated time that it has reached."""
        writers = self.writers

        def prepared() -> tuple[Moment, Snapshot, Snapshot | None]:
            if self.history.is_driven and progress is None:
                raise InputError(
                    "simulate takes the checkpoints of its job, between steps. To label one, end "
                    "a call there, as in simulate(advance, state, until=100, label='spun up')."
                )
            marks = Moment(label=checked_label(label), score=_score(score), time=time)
            marks.kept, marks.has_progress = checked_keep(keep) is None, progress is not None
            return marks, self._capture(state), progress and self._capture(progress)

        marks, snapshot, beside = writers.on_each("checkpoint", prepared)
        if not self.history.calls.is_behind:  # Or else an earlier start took it, in its place.
            self._take(snapshot, beside, marks, checked_keep(keep))

    def _capture(self, state: Any) -> Snapshot:
        return self.writers.capture(state, checkpoint=True)

    def _take(
        self, snapshot: Snapshot, progress: Snapshot | None, marks: Moment, keep: int | None
    ) -> None:
        with contextlib.ExitStack() as held:

            def start() -> str:
                held.enter_context((recorder := self.recorder()).held())
                self.withdraw()
                held.callback(recorder.checkpoints.discard_unfinished)
                return recorder.checkpoints.start(self._moment(marks)).path

            path = self.writers.on_first("checkpoint", start, keep, marks.label)
            self.writers.write_checkpoint(WriteAheadDisk(path), snapshot, progress)
            self.writers.on_first("checkpoint", lambda: self._publish(keep))

    def _moment(self, marks: Moment) -> Moment:
        """Make all that came before durable, and tell where the scene stands."""
        recorder = self.recorder()
        moment = recorder.moment()
        self.summaries.flush()
        moment.event_files.update(self.summaries.sizes())
        moment.ranks = self.writers.count
        moment.start = self.history.start or recorder.checkpoints.latest_start()
        if moment.last_frame >= 0:
            (time,) = recorder.store.times([moment.last_frame])
            moment.MergeFrom(Moment(time=None if math.isnan(time) else time))
        moment.MergeFrom(marks)
        return moment

    def _publish(self, keep: int | None) -> None:
        recorder = self.recorder()
        recorder.checkpoints.publish(recorder.next_frame() - 1, keep)

    def resume(
        self, state: Result, checkpoint: Any, edits: Any, call: Call | None = None
    ) -> Result:
        writers, history = self.writers, self.history
        choice = writers.on_each("resume", lambda: _choice(checkpoint, edits))
        with contextlib.ExitStack() as held:

            def chosen() -> tuple[list[Saved], bool]:
                held.enter_context((recorder := self.recorder()).held())
                return candidates(recorder, history, choice)

            found, is_unbegun = writers.on_first("resume", chosen, choice, edits)
            if is_unbegun:
                if call is not None:
                    writers.on_each("resume", lambda: call.start_from(state, None, False))
                history.calls, history.postponed = Calls(), None
                self._begin(state, found)
                return state
            if call is not None and self._follows_on(found[0], state, call):
                return state

            def read(newest: Saved) -> tuple[Saved, Calls, bool, Any, bytes, list[str]]:
                if call is None:
                    result = self._read(newest, state, edits)
                    is_asked_for = choice is not None or bool(result[2])  # another course
                    return newest, Calls(history.calls.number), is_asked_for, *result
                saved, source, calls = writers.on_first("resume", lambda: self._find(newest, call))
                result = self._read(saved, state, edits)
                has_work = writers.on_each(
                    "resume", lambda: call.start_from(result[0], self._progress(source), False)
                )
                return saved, calls, has_work, *result

            newest, result = newest_sound(self.storage.path, found, read)
            shown, calls, has_work, restored, start, taken = result

            def go_on() -> tuple[dict[str, int], bool] | None:
                history.postponed = None
                is_redone = history.is_under_way and not calls.is_behind
                if has_work or is_redone or not self._can_wait(newest, call is not None):
                    self._go_on(newest, start, taken)
                    return None
                return self.summaries.sizes(), self.recorder().writes_since(shown)[1]

            waiting = writers.on_first("resume", go_on)
            history.calls, history.postponed = calls, None
            if waiting is not None:
                view = writers.on_each(
                    "resume", lambda: EarlierView(self.store(), shown, waiting[1])
                )
                history.postponed = Postponed(newest, start, taken, waiting[0], view)
            return restored

    def _find(self, newest: Saved, call: Call) -> tuple[Saved, Saved | None, Calls]:
        """The checkpoints with a call's state and its progress, and where the script then is."""
        if (source := with_progress(self.recorder(), newest)) is None:
            return newest, None, Calls()
        result, number = result_of(self.recorder(), source, self.history.calls, call)
        if result is None:
            return newest, source, Calls(number)
        return result, result, Calls(number, result != source, result.serial)

    def _follows_on(self, newest: Saved, state: Any, call: Call) -> bool:
        """Begin a later call from the script's state, unless it has a checkpoint already."""
        writers, history, calls = self.writers, self.history, self.history.calls
        if not calls.number or calls.is_behind:
            return False

        def last_result() -> Saved | None:
            source = with_progress(self.recorder(), newest)
            at = source and position_of(self.recorder(), source)
            return source if at and (at.call or 0) < calls.number else None

        if (source := writers.on_first("resume", last_result)) is None:
            return False
        writers.on_each("resume", lambda: call.start_from(state, self._progress(source), True))
        snapshot = writers.on_each("resume", lambda: self._capture(state))

        def begin() -> None:
            self.withdraw()
            recorder = self.recorder()
            if calls.number <= KEPT_RESULTS:
                recorder.keep(source)
            if calls.began_at is not None:  # It has failed, and the script tries again.
                recorder.rewind(calls.began_at[0])
                self.summaries.withdraw_since(calls.began_at[1])
            calls.began_at = recorder.next_frame() - 1, self.summaries.sizes()
            if not history.is_under_way:
                history.begin(recorder.next_frame(), b"", ())
            history.start = outline_bytes(outline_of(snapshot))

        writers.on_first("resume", begin)
        return True

    def _progress(self, saved: Saved | None) -> Progress | None:
        if saved is None:
            return None
        return Progress(open_checkpoint(self.storage, saved), self.writers.rank, self.writers.count)

    def _begin(self, state: Any, earlier: list[Saved]) -> None:
        """Keep the script's state as the first checkpoint, in place of any `earlier` one."""
        snapshot = self.writers.on_each("resume", lambda: self._capture(state))
        start = outline_bytes(outline_of(snapshot))

        def withdraw() -> None:
            if earlier:
                self._return_to(earlier[0])
            self.history.begin(0, start, ())

        self.writers.on_first("resume", withdraw)
        self._take(snapshot, None, Moment(is_first=True), keep=None)
        self.writers.on_first("resume", lambda: self.recorder().checkpoints.delete(earlier))

    def _can_wait(self, saved: Saved, has_ended: bool) -> bool:
        """Whether what came after it may have been added to a job that has no more to do."""
        recorder = self.recorder()
        if saved != next(reversed(recorder.checkpoints)) or lacks_frames(recorder.store, saved):
            return False
        if has_ended:
            return True
        is_written, _ = recorder.writes_since(saved)
        sizes = moment_of(self.storage, saved).event_files
        if has_finished(recorder, self.history):
            return is_written or sum(self.summaries.sizes().values()) > sum(sizes.values())
        # It may have failed after its last step. Its curves do not tell, so those go at once.
        if can_wait := is_written and recorder.next_frame() == saved.frame + 1:
            self.summaries.withdraw_since(sizes)
        return can_wait

    def withdraw(self) -> None:
        """Do what `resume` has postponed, as the scene is about to change."""
        if self.history.postponed is None or self.writers.rank:
            return
        with self.recorder().held():
            if (waiting := self.history.postponed) is not None:
                # Logging tells no one, and replaces its tags' later steps. So those runs stay.
                now = self.summaries.sizes()
                grown = now.items() - waiting.event_files.items()
                folders = {os.path.dirname(name) for name, _ in grown}
                kept = {name: now[name] for name in now if os.path.dirname(name) in folders}
                self._go_on(waiting.saved, waiting.start, waiting.edits, kept)
                self.history.postponed = None

    def renew_view(self) -> None:
        """The log has been written anew, with the same values."""
        waiting = self.history.postponed
        if self.writers.on_first("compact", lambda: waiting is not None) and waiting:
            self.writers.on_each("compact", lambda: waiting.view.renew(self.store()))

    def _go_on(
        self, saved: Saved, start: bytes, taken: Sequence[str], kept: dict[str, int] | None = None
    ) -> None:
        self._return_to(saved, kept)
        self.history.begin(self.recorder().next_frame(), start, taken)

    def _return_to(self, saved: Saved, kept: dict[str, int] | None = None) -> None:
        """Withdraw all that came after it. If that is cut short, the next call finishes it."""
        recorder = self.recorder()
        if any(lacks_frames(recorder.store, one) for one in recorder.checkpoints if one >= saved):
            has_gap = lacks_frames(recorder.store, saved)
            warn(
                f"{self.storage.path} lacks frames that were written before its newest checkpoint. "
                f"It goes on from the one after frame {saved.frame}, which "
                f"{'leaves a gap in them' if has_gap else 'is not the newest'}."
            )
        event_files = moment_of(self.storage, saved).event_files
        recorder.return_to(saved)
        self.summaries.withdraw_since({**event_files, **(kept or {})})

    def _read(self, saved: Saved, state: Any, edits: str | None) -> tuple[Any, bytes, list[str]]:
        """The state to go on with, the outline of its start, and the edits that were taken."""
        writers, place = self.writers, f"the checkpoint in {self.storage.path}/{saved.name}"

        def load() -> tuple[Moment, Any, Any]:
            store = open_checkpoint(self.storage, saved)
            return store.manifest.moment, *loaded_state(store, state, writers.rank, writers.count)

        moment, root, values = writers.on_each("resume", load)
        script = writers.on_each("resume", lambda: self._script(state, moment, edits))
        if moment.ranks == 1 < writers.count and (names := writers.differing(script)):
            raise InputError(
                f"The ranks' states differ in {listed(names)}, but one rank wrote {place}, so all "
                "would get its values. Make such leaves shards, or the same on all ranks; or "
                "resume with edits='ignore', and seed each random stream anew."
            )

        def judged() -> tuple[list[Edit], bytes]:
            self.recorder().writes_since(saved)  # It raises if there is no way back.
            if script is None:
                return [], moment.start
            return self._edits(
                moment, outline_of(script), lambda: stored_outline(root, values), edits
            )

        found, start = writers.on_first("resume", judged)

        def build() -> Any:
            tree, leaves, from_script = root, values, set()
            if found and script is not None:
                merger = Merger(self.storage.path, values, script, found)
                tree = merger.merged(root, script.layout.root)
                leaves, from_script = merger.values, merger.from_script
            is_vetted, accepts_losses = bool(moment.start or edits), edits == "ignore"
            with reading_as(writers.rank, writers.count):
                return resumed(place, tree, leaves, state, from_script, is_vetted, accepts_losses)

        taken = [str(edit) for edit in found if edit.change is not Change.FUNCTION]
        return writers.on_each("resume", build), start, taken

    def _script(self, state: Any, moment: Moment, edits: str | None) -> Snapshot | None:
        """None if it is not to be compared. An abstract state still gives the types."""
        if edits == "ignore":
            return None
        try:
            return self._capture(state)
        except SimlogError as error:
            if not (moment.start or edits):
                return None
            error.add_note("To resume without looking for edits, pass edits='ignore'.")
            raise

    def _edits(
        self, moment: Moment, script: Outline, stored: Callable[[], Outline], mode: str | None
    ) -> tuple[list[Edit], bytes]:
        """Those to take, and the outline of the start from then on. Raises for the others."""
        if not moment.start:  # What the run has changed itself cannot be told from an edit.
            found = list(edits_between(stored(), script, None)) if mode == "take" else []
            wanted = (Change.ADDED, Change.CONSTANT, Change.FUNCTION)
            return [edit for edit in found if edit.change in wanted], outline_bytes(script)
        start = parsed_outline(moment.start)
        if script == start:
            return [], moment.start
        now = stored()
        found = [*edits_between(start, script, now), *tuning_edits(start, script, now)]
        if not (reported := [edit for edit in found if edit.change is not Change.FUNCTION]):
            return found, outline_bytes(script) if found else moment.start
        if mode == "take":
            return found, outline_bytes(script)
        raise IncompatibleStructs(
            f"The starting state is not the one that {self.storage.path} began with: "
            f"{named(reported)}. Nothing was changed. Resume with edits='take' to go on with the "
            "script's constants and keys, or with edits='ignore' to go on as stored, or open "
            "another path for a new run."
        )


def checked_keep(keep: Any) -> int | None:
    return None if keep is None else whole_number("keep", keep, 1)


def checked_label(label: Any) -> str | None:
    if label is not None and not isinstance(label, str):
        raise InputTypeError(f"label must be a str, not {label!r}.")
    if label is not None and not (0 < len(label) <= 1000 and label.isprintable()):
        raise InputError(f"label must be 1 to 1,000 printable characters, not {label[:40]!r}.")
    return label


def _score(score: Any) -> float | None:
    if score is None:
        return None
    number = to_numpy(score)
    if number.size != 1 or number.dtype.kind in "cOSUTmM":
        raise InputTypeError(f"score must be one real number, not {score!r}.")
    return float(number.item())


def _choice(checkpoint: Any, edits: Any) -> str | Saved | None:
    if not (edits is None or (isinstance(edits, str) and edits in ("take", "ignore"))):
        raise InputError(f"edits must be None, 'take' or 'ignore', not {edits!r}.")
    if isinstance(checkpoint, Checkpoint):
        return checkpoint._saved
    if not isinstance(checkpoint, str | None):
        raise InputTypeError(
            f"checkpoint must be a label or one of scene.checkpoints, not {checkpoint!r}."
        )
    return checkpoint
