"""From a checkpoint and the script's state to the state to go on with, with its edits."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from simlog._model import Snapshot, capture
from simlog._storage import Storage
from simlog._store import Recorder, Saved, open_checkpoint
from simlog.arrays import reading_as
from simlog.errors import CorruptSceneError, IncompatibleStructs, InputError, SimlogError, listed
from simlog.proto.scene_pb2 import Moment
from simlog.scene._restarts._checkpoint import loaded_state
from simlog.scene._restarts._edits import Change, Edit, Merger, edits_between, named
from simlog.scene._restarts._in_place import GivenObjects, InPlace
from simlog.scene._restarts._outline import (
    Outline,
    is_outline_of,
    outline_bytes,
    outline_of,
    parsed_outline,
    stored_outline,
)
from simlog.scene._restarts._tuning import tuning_edits
from simlog.scene._restore import resumed
from simlog.scene._writers import Writers


class Restored(NamedTuple):
    state: Any
    outline: bytes  # of the state that the run began with
    taken: list[str]  # the edits
    in_place: InPlace | None  # None for a state that the script has given


def read_state(
    recorder: Callable[[], Recorder],
    storage: Storage,
    writers: Writers,
    saved: Saved,
    state: Any,
    edits: str | None,
    own_start: bytes,
    given: GivenObjects,
) -> Restored:
    place = f"the checkpoint in {storage.path}/{saved.name}"

    def load() -> tuple[Moment, InPlace, Any, Any]:
        store = open_checkpoint(storage, saved)
        root, values = loaded_state(store, state, writers.rank, writers.count)
        return store.manifest.moment, InPlace.read(store, writers.rank, writers.count), root, values

    moment, in_place, root, values = writers.on_each("resume", load)
    moment.start = own_start or moment.start
    script = writers.on_each("resume", lambda: _script(writers, state, moment, edits))
    if moment.ranks == 1 < writers.count and (names := writers.differing(script)):
        raise InputError(
            f"The ranks' states differ in {listed(names)}, but one rank wrote {place}, so all "
            "would get its values. Make such leaves shards, or the same on all ranks; or "
            "resume with edits='ignore', and seed each random stream anew."
        )

    def judged() -> tuple[list[Edit], bytes]:
        recorder().has_written_since(saved)  # It raises if there is no way back.
        if script is None:
            return [], moment.start
        outline = outline_of(script)
        try:
            return _edits(storage, moment, outline, lambda: stored_outline(root, values), edits)
        except IncompatibleStructs:
            if not is_newest_state(outline):
                raise
        return [], moment.start

    def is_newest_state(script: Outline) -> bool:
        """A job that goes back to its best checkpoint passes the state that it has grown since."""
        if (newest := max(recorder().checkpoints)) == saved:
            return False
        with contextlib.suppress(CorruptSceneError, InputError):
            store = open_checkpoint(storage, newest)
            if store.manifest.moment.start == moment.start:
                return script == stored_outline(*loaded_state(store, state, 0, writers.count))
        return False

    found, start = writers.on_first("resume", judged)

    def build() -> Any:
        tree, leaves, from_script = root, values, set()
        if found and script is not None:
            merger = Merger(storage.path, values, script, found)
            tree = merger.merged(root, script.layout.root)
            leaves, from_script = merger.values, merger.from_script
        objects = given.objects
        later = given.changed(objects)  # by this process, which may have gone beyond the checkpoint
        kept = {
            path: (objects[path], is_changed or later.get(path, False))
            for path, is_changed in in_place.kept.items()
            if path in objects
        }
        completing = given.completing(in_place, objects, edits)
        is_vetted, accepts_losses = bool(moment.start or edits), edits == "ignore"
        with reading_as(writers.rank, writers.count):
            return resumed(
                place, tree, leaves, state, kept, from_script, is_vetted, accepts_losses, completing
            )

    taken = [str(edit) for edit in found if edit.change is not Change.FUNCTION]
    return Restored(writers.on_each("resume", build), start, taken, in_place)


def _script(writers: Writers, state: Any, moment: Moment, edits: str | None) -> Snapshot | None:
    """None if it is not to be compared. An abstract state still gives the types."""
    if edits == "ignore":
        return None
    try:
        return capture(state, checkpoint=True, ranks=not writers.is_alone, to_compare=True)
    except SimlogError as error:
        if not (moment.start or edits):
            return None
        error.add_note("To resume without looking for edits, pass edits='ignore'.")
        raise


def _edits(
    storage: Storage,
    moment: Moment,
    script: Outline,
    stored: Callable[[], Outline],
    mode: str | None,
) -> tuple[list[Edit], bytes]:
    """Those to take, and the outline of the start from then on. Raises for the others."""
    if not moment.start:  # What the run has changed itself cannot be told from an edit.
        found = list(edits_between(stored(), script, None)) if mode == "take" else []
        wanted = (Change.ADDED, Change.CONSTANT, Change.FUNCTION)
        return [edit for edit in found if edit.change in wanted], outline_bytes(script)
    if is_outline_of(moment.start, script):
        return [], moment.start
    start, now = parsed_outline(moment.start), stored()
    found = [*edits_between(start, script, now), *tuning_edits(start, script, now)]
    if not (reported := [edit for edit in found if edit.change is not Change.FUNCTION]):
        return found, outline_bytes(script) if found else moment.start
    if mode == "take":
        return found, outline_bytes(script)
    raise IncompatibleStructs(
        f"The starting state is not the one that {storage.path} began with: "
        f"{named(reported)}. Nothing was changed. Resume with edits='take' to go on with the "
        "script's constants and keys, or with edits='ignore' to go on as stored, or open "
        "another path for a new run."
    )
