"""The steps of `checkpoint` and `resume`, the same for one writer and for many ranks."""

import contextlib
import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from simlog._model import Snapshot
from simlog._storage import Storage, WriteAheadDisk
from simlog._store import (
    EarlierView,
    Recorder,
    Repeated,
    Saved,
    Store,
    moment_of,
    open_checkpoint,
)
from simlog.errors import InputError, SimlogError, listed, warn
from simlog.proto.scene_pb2 import Moment
from simlog.scene._restarts._additions import LaterAdditions
from simlog.scene._restarts._arguments import (
    checked_choice,
    checked_keep,
    checked_label,
    checked_score,
)
from simlog.scene._restarts._calls import Call, Calls, result_of
from simlog.scene._restarts._checkpoint import Progress
from simlog.scene._restarts._choosing import (
    candidates,
    has_finished,
    lacks_frames,
    newest_sound,
    with_progress,
)
from simlog.scene._restarts._history import History
from simlog.scene._restarts._in_place import InPlace
from simlog.scene._restarts._outline import (
    outline_bytes,
    outline_of,
)
from simlog.scene._restarts._reading import Restored, read_state
from simlog.scene._restarts._repeats import (
    Marks,
    Rerun,
    Write,
    are_doubled,
    last_frame_of,
    marks_beside,
    marks_of,
)
from simlog.scene._writers import IN_PLACE_FRAME, PROGRESS_FRAME, Writers

Result = TypeVar("Result")


class EventFiles(Protocol):
    """What a restart needs of a scene's summaries."""

    def join_job(self) -> None: ...
    def sizes(self) -> dict[str, int]: ...
    def withdraw_since(self, sizes: Any, at_end: Any) -> None: ...


class Start(NamedTuple):
    restored: Restored
    saved: Saved
    calls: Calls
    has_work: bool  # whether it goes on from `saved`
    is_given: bool = False  # whether it is a new stage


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

        def prepared() -> tuple[Moment, Snapshot, dict[int, Snapshot], InPlace]:
            if self.history.is_driven and progress is None:
                raise InputError(
                    "simulate takes the checkpoints of its job, between steps. To label one, end "
                    "a call there, as in simulate(advance, state, until=100, label='spun up')."
                )
            marks = Moment(label=checked_label(label), score=checked_score(score), time=time)
            marks.kept, marks.has_progress = checked_keep(keep) is None, progress is not None
            beside = {} if progress is None else {PROGRESS_FRAME: self._capture(progress)}
            snapshot = self._capture(state)
            return marks, snapshot, beside, self.history.given.changes(state, marks.has_progress)

        marks, snapshot, beside, in_place = writers.on_each("checkpoint", prepared)
        if self._repeats_checkpoint(snapshot, in_place, marks):
            return
        if not self.history.calls.is_behind:
            if frame := in_place.frame(writers):
                beside[IN_PLACE_FRAME] = self._capture(frame)
            self._take(snapshot, beside, marks, checked_keep(keep))
        elif label is not None:
            writers.on_first("checkpoint", lambda: self.admits([label], self._labels()))

    def _labels(self) -> list[str]:
        return [moment_of(self.storage, one).label for one in self.recorder().checkpoints]

    def admits(self, names: Iterable[str] = (), stored: Iterable[str] = ()) -> bool:
        """Prepare for a change. A script that is behind repeats a stored one, so it is skipped."""
        history = self.history
        if history.calls.is_behind and (new := sorted(set(names).difference(stored))):
            raise InputError(
                f"Cannot store {listed(new)}: {self.storage.path} has gone on beyond the end of "
                "this call of simulate. Store it after the job's last call, or open the scene anew."
            )
        if history.postponed and not (history.calls.is_behind or self.writers.rank):
            with self.recorder().held():
                if waiting := history.postponed:
                    self._go_back(waiting.saved, (), waiting.repeated)
        return not history.calls.is_behind

    def admits_events(self) -> bool:
        """Like `admits`, but the frames stay: a finished job may only be logging its result."""
        history = self.history
        if history.postponed and not (history.calls.is_behind or self.writers.rank):
            with self.recorder().held():
                if history.postponed:
                    self._withdraw_events(history.postponed.saved)
        return not history.calls.is_behind

    def _withdraw_events(self, saved: Saved) -> None:
        if self.history.has_later_events:
            sizes = moment_of(self.storage, saved).event_files
            self.summaries.withdraw_since(sizes, self.history.events_at_end())
            self.history.has_later_events = False

    def _capture(self, state: Any) -> Snapshot:
        return self.writers.capture(state, checkpoint=True)

    def _take(
        self, snapshot: Snapshot, beside: Mapping[int, Snapshot], marks: Moment, keep: int | None
    ) -> None:
        with contextlib.ExitStack() as held:

            def start() -> str:
                held.enter_context((recorder := self.recorder()).held())
                self.admits()
                held.callback(recorder.checkpoints.discard_unfinished)
                return recorder.checkpoints.start(self._moment(marks)).path

            path = self.writers.on_first("checkpoint", start, keep, marks.label)
            self.writers.write_checkpoint(WriteAheadDisk(path), snapshot, beside)
            self.writers.on_first("checkpoint", lambda: self._publish(keep))

    def _moment(self, marks: Moment) -> Moment:
        """Make all that came before durable, and tell where the scene stands."""
        recorder = self.recorder()
        moment = recorder.moment()
        self.summaries.join_job()
        moment.event_files.update(self.summaries.sizes())
        moment.ranks = self.writers.count
        # Each checkpoint has the outline, so a taken edit counts from the next one, even at a kill.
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
        choice = writers.on_each("resume", lambda: checked_choice(checkpoint, edits))
        writers.on_each("resume", lambda: history.given.meet(state))
        history.repeated_to, history.rerun, history.is_ending = None, None, False
        with contextlib.ExitStack() as held:

            def chosen() -> tuple[list[Saved], bool]:
                held.enter_context((recorder := self.recorder()).held())
                return candidates(recorder, history, choice)

            found, is_unbegun = writers.on_first("resume", chosen, choice, edits)
            is_again = call and writers.agree("resume", lambda: self._is_first_state(state), all)
            calls = Calls() if is_again else history.calls
            if is_unbegun:
                if call is not None:
                    writers.on_each("resume", lambda: call.start_from(state, None, False))
                history.calls = Calls()
                self._begin(state, found)
                history.given.watch(None)
                return state

            def read(newest: Saved) -> Start:
                if call is not None:
                    return self._start_of(call, calls, newest, state, edits)
                restored = self._read(newest, state, edits)
                is_asked_for = choice is not None or bool(restored.taken)  # another course
                return Start(restored, newest, Calls(calls.number), is_asked_for)

            newest, start = newest_sound(self.storage.path, found, read)
            must_wait = writers.on_first("resume", lambda: self._go_on(newest, start, call))
            history.calls, history.postponed = start.calls, None
            history.start = start.restored.outline
            history.given.watch(start.restored.in_place)
            history.repeated_to, history.is_ending = writers.on_first(
                "resume", lambda: (history.repeated_to, history.is_ending)
            )
            if must_wait:
                writers.on_each("resume", lambda: self._wait_at(start.saved))
            return start.restored.state

    def _wait_at(self, saved: Saved) -> None:
        history = self.history
        history.postponed = EarlierView(self.store(), saved)
        if history.repeated_to is not None and not self.writers.rank:
            history.rerun = Rerun(self.store(), history.postponed)

    def _is_first_state(self, state: Any) -> bool:
        """Whether the first call was given the same, bit for bit. So it is in a cell run again."""
        history, digest = self.history, hashlib.sha256()
        with contextlib.suppress(SimlogError):  # An abstract state has no values.
            snapshot = self._capture(state)
            parts = (part for boxes in snapshot.boxes.values() for _, part in boxes.held)
            for array in (*snapshot.arrays, *parts):
                digest.update(array.tobytes())
        if not history.calls.number:
            history.first_states.add(digest.digest())
        return digest.digest() in history.first_states

    def _start_of(self, call: Call, calls: Calls, newest: Saved, state: Any, edits: Any) -> Start:
        """A stage that has no checkpoint yet starts from the script's state."""

        def find() -> tuple[Saved | None, Calls]:
            source = with_progress(self.recorder(), newest)
            return result_of(self.recorder(), source, calls, call) if source else (None, Calls())

        source, now = self.writers.on_first("resume", find)
        saved = source if source and now.serial >= 0 else newest
        if is_given := now.number < calls.number:
            snapshot = self.writers.on_each("resume", lambda: self._capture(state))
            outline = self.writers.on_first("resume", lambda: outline_bytes(outline_of(snapshot)))
            now, restored = Calls(calls.number), Restored(state, outline, [], None)
        else:
            own_start = now.start if calls.number else b""
            restored = self._read(saved, state, edits, own_start)
        if calls.number:  # The job's start is that of its first call.
            now = now._replace(start=restored.outline)
            restored = restored._replace(outline=self.history.start)
        has_work = self.writers.on_each(
            "resume", lambda: call.start_from(restored.state, self._progress(source), is_given)
        )
        return Start(restored, saved, now, has_work and not is_given, is_given)

    def _go_on(self, newest: Saved, start: Start, call: Call | None) -> bool:
        """Withdraw what must go, or tell that this waits for the job's first change.

        `resume` cannot tell whether a script that had ended will go on. So it only shows the scene
        as it was at the checkpoint.
        """
        recorder, history = self.recorder(), self.history
        history.has_later_events = True
        is_whole = newest == max(recorder.checkpoints) and not lacks_frames(recorder.store, newest)
        is_at_end = is_whole and not start.has_work
        may_wait = is_at_end and not (call or history.is_under_way)
        recorder.join_job()
        self.summaries.join_job()
        if start.calls.is_behind:
            return True
        if may_wait and self._has_ended(newest):
            history.is_ending = True
            if self._has_more(newest):
                history.repeated_to = newest.frame
                return True
        is_sound = start.is_given or history.is_under_way or has_finished(recorder, history)
        if not (is_at_end and call and is_sound):
            self._go_back(newest, start.restored.taken)
        elif not history.is_under_way:
            if start.is_given:
                history.begin(recorder.next_frame(), ())
            else:
                history.repeated_to = newest.frame
        return False

    def repeats(
        self, writes: Callable[[], Iterable[Write]], frame: int | None, exact: bool
    ) -> bool:
        """Whether a finished job made just these writes the first time. If not, it is going on."""
        history, own = self.history, self.writers.on_each("write", lambda: list(writes()))
        after, view = history.repeated_to, history.postponed
        assert after is not None

        def find() -> tuple[int | None, Repeated | None]:
            if view and history.rerun:
                return after if history.rerun.repeats(own, frame, exact) else None, view.repeated
            if history.is_under_way:
                return None, None
            return last_frame_of(self.store(), after, own, exact), None

        history.repeated_to, repeated = self.writers.on_first("write", find)
        if view:
            view.repeated = repeated
        return history.repeated_to is not None

    def _repeats_checkpoint(self, snapshot: Snapshot, in_place: InPlace, marks: Moment) -> bool:
        """Whether a finished job takes one of its last again, and nothing else has changed."""
        history, writers = self.history, self.writers

        def repeated_marks() -> list[Marks]:
            return marks_beside(self.storage, snapshot, in_place, writers.rank, writers.count)

        def settle() -> tuple[bool, bool]:
            """Whether the scene is as at the newest, and whether frames had to go for that."""
            with (recorder := self.recorder()).held():
                saved = max(recorder.checkpoints)
                if history.postponed:
                    return history.postponed.last_frame == saved.frame, False
                if has_doubled := are_doubled(recorder.store, saved.frame):
                    recorder.rewind(saved.frame)
                return not recorder.has_written_since(saved), has_doubled

        if not history.is_ending:
            return False
        found = writers.agree("checkpoint", repeated_marks, lambda each: min(each, key=len))
        is_unchanged, has_doubled = (
            writers.on_first("checkpoint", settle) if found else (False, False)
        )
        history.is_ending = bool(found) and not has_doubled
        return is_unchanged and marks_of(marks) in found

    def _progress(self, saved: Saved | None) -> Progress | None:
        if saved is None:
            return None
        return Progress(open_checkpoint(self.storage, saved), self.writers.rank, self.writers.count)

    def _begin(self, state: Any, earlier: list[Saved]) -> None:
        """Keep the script's state as the first checkpoint, in place of any `earlier` one."""
        snapshot = self.writers.on_each("resume", lambda: self._capture(state))
        self.history.start = outline_bytes(outline_of(snapshot))

        def withdraw() -> None:
            if earlier:
                self.history.has_later_events = True
                self._go_back(earlier[0], ())
            else:
                self.history.begin(0, ())

        self.writers.on_first("resume", withdraw)
        self._take(snapshot, {}, Moment(is_first=True), keep=None)
        self.writers.on_first("resume", lambda: self.recorder().checkpoints.delete(earlier))

    def _has_ended(self, saved: Saved) -> bool:
        """One that has only revised frames since may have failed after its last step."""
        recorder = self.recorder()
        if recorder.next_frame() == saved.frame + 1 and recorder.has_written_since(saved):
            return True
        return has_finished(recorder, self.history) and not self._added(saved.frame).are_the_runs

    def _added(self, last: int) -> LaterAdditions:
        return LaterAdditions(self.recorder().store, last, self.history.last() is not None)

    def _has_more(self, saved: Saved) -> bool:
        logged = sum(moment_of(self.storage, saved).event_files.values())
        is_written = self.recorder().has_written_since(saved)
        return is_written or sum(self.summaries.sizes().values()) > logged

    def _go_back(
        self, saved: Saved, taken: Sequence[str], repeated: Repeated | None = None
    ) -> None:
        """Withdraw all that came after it. If that is cut short, the next call finishes it."""
        recorder = self.recorder()
        if any(lacks_frames(recorder.store, one) for one in recorder.checkpoints if one >= saved):
            has_gap = lacks_frames(recorder.store, saved)
            warn(
                f"{self.storage.path} lacks frames that were written before its newest checkpoint. "
                f"It goes on from the one after frame {saved.frame}, which "
                f"{'leaves a gap in them' if has_gap else 'is not the newest'}."
            )
        is_finished = saved == max(recorder.checkpoints) and has_finished(recorder, self.history)
        self._added((repeated or saved).frame).require_none(is_finished)
        recorder.return_to(saved, repeated)
        self._withdraw_events(saved)
        self.history.begin(recorder.next_frame(), taken)
        self.history.postponed = self.history.rerun = None

    def _read(
        self, saved: Saved, state: Any, edits: str | None, own_start: bytes = b""
    ) -> Restored:
        given = self.history.given
        return read_state(
            self.recorder, self.storage, self.writers, saved, state, edits, own_start, given
        )
