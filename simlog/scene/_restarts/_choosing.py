"""Which checkpoint a job goes on from."""

from collections.abc import Callable
from typing import TypeVar

from simlog._store import Recorder, Saved, Store, compacted_segment, moment_of, open_checkpoint
from simlog.errors import CorruptSceneError, InputError, MissingDataError, suggest, warn
from simlog.scene._restarts._history import History

Result = TypeVar("Result")


def candidates(
    recorder: Recorder, history: History, choice: str | Saved | None
) -> tuple[list[Saved], bool]:
    """The checkpoints to try, the best first, and whether the run has yet to get past its first."""
    store, saved = recorder.store, list(recorder.checkpoints)
    if choice is not None:
        return [_chosen(store, saved, choice)], False
    last = store.catalog.rows.last_frame()
    if last >= 0 and not saved:
        raise MissingDataError(
            f"{store.path} has frames up to {last} but no checkpoint, and a frame may be lossy or "
            "hold only a part of the state. Call resume before the first write. To start anew, "
            "call rewind(-1). If the last frame is all of the state, call "
            "checkpoint(scene.read(state, frame=-1, strict=True))."
        )
    is_unbegun = all(moment_of(store.storage, one).is_first for one in reversed(saved))
    # A job may also take all its steps before its first frame, which is then its closing write.
    is_at_start = last >= 0 and saved[-1].frame < 0 and (is_unbegun or not history.last())
    if is_at_start and has_finished(recorder, history):
        raise InputError(
            f"{store.path} is finished: it has frames up to {last}, and was closed without an "
            "error. Its only checkpoint is from before them, so resuming would withdraw them all. "
            "Open another path for a new run, or call rewind(-1) first to run this one again. A "
            "job that takes a checkpoint at its end can be started again."
        )
    return sorted(saved, key=lambda one: (lacks_frames(store, one), -one.serial)), is_unbegun


def _chosen(store: Store, saved: list[Saved], choice: str | Saved) -> Saved:
    if isinstance(choice, Saved):
        if choice in saved:
            return choice
        raise MissingDataError(
            f"That checkpoint, after frame {choice.frame}, is not one of {store.path}: it has been "
            "deleted, or is another scene's. `scene.checkpoints` has those that can be resumed."
        )
    by_label = {moment_of(store.storage, one).label: one for one in saved}
    by_label.pop("", None)
    if choice not in by_label:
        raise MissingDataError(
            f"{store.path} has no checkpoint with the label {choice!r}.{suggest(choice, by_label)}"
        )
    return by_label[choice]


def with_progress(recorder: Recorder, saved: Saved) -> Saved | None:
    """The checkpoint that tells at which step of `simulate` this one is. None for step 0.

    One that was taken by hand after `simulate`, as to label it, is at the step of the one before.
    """
    store = recorder.store
    for one in reversed(recorder.checkpoints):
        if one <= saved and one.frame == saved.frame:
            moment = open_checkpoint(store.storage, one).manifest.moment
            if moment.has_progress:
                return one
            if moment.is_first and one == saved:
                return None
    raise InputError(
        f"The checkpoint after frame {saved.frame} of {store.path} was not taken by simulate, so "
        "its step is not known. Go on with resume and a loop of your own, or start a run in "
        "another scene from scene.checkpoints[-1].read(state)."
    )


def has_finished(recorder: Recorder, history: History) -> bool:
    """Without a history, a writer that closed the scene may have done so after its last step."""
    if (last := history.last()) is None:
        return recorder.was_closed
    return last.ended is not None and last.error is None


def lacks_frames(store: Store, saved: Saved) -> bool:
    """Whether the scene, being a copy, lacks frames that came before this checkpoint."""
    last = store.catalog.rows.last_frame()
    if saved.frame <= last:
        return False
    moment = moment_of(store.storage, saved)
    if moment.last_frame <= last or moment.identity != store.manifest.identity:
        return False
    return not compacted_segment(store.storage, moment.segment)  # That may have dropped them.


def newest_sound(
    path: str, candidates: list[Saved], read: Callable[[Saved], Result]
) -> tuple[Saved, Result]:
    """The first that `read` finds no damage in, and what it gave."""
    failures: list[tuple[Saved, CorruptSceneError]] = []
    for saved in candidates:
        try:
            state = read(saved)
        except CorruptSceneError as error:
            failures.append((saved, error))
            continue
        for lost, cause in failures:
            warn(
                f"The checkpoint after frame {lost.frame} of {path} is damaged: "
                f"{cause.reason or cause}. It goes on from the one after frame {saved.frame}."
            )
        return saved, state
    raise CorruptSceneError(
        f"Every checkpoint of {path} that could be resumed is damaged. Nothing was withdrawn. "
        "`simlog verify` names the damage."
    ) from failures[0][1]
