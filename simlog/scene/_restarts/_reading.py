"""From a checkpoint and the script's state to the state to go on with, with its edits."""

from collections.abc import Callable
from typing import Any

from simlog._model import Snapshot
from simlog._storage import Storage
from simlog._store import Recorder, Saved, open_checkpoint
from simlog.arrays import reading_as
from simlog.errors import IncompatibleStructs, InputError, SimlogError, listed
from simlog.proto.scene_pb2 import Moment
from simlog.scene._restarts._checkpoint import loaded_state
from simlog.scene._restarts._edits import Change, Edit, Merger, edits_between, named
from simlog.scene._restarts._in_place import InPlace, objects_of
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


def read_state(
    recorder: Callable[[], Recorder],
    storage: Storage,
    writers: Writers,
    saved: Saved,
    state: Any,
    edits: str | None,
    own_start: bytes,
) -> tuple[Any, bytes, list[str]]:
    """The state to go on with, the outline of its start, and the edits that were taken."""
    place = f"the checkpoint in {storage.path}/{saved.name}"

    def load() -> tuple[Moment, InPlace, Any, Any]:
        store = open_checkpoint(storage, saved)
        root, values = loaded_state(store, state, writers.rank, writers.count)
        return store.manifest.moment, InPlace.read(store), root, values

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
        recorder().writes_since(saved)  # It raises if there is no way back.
        if script is None:
            return [], moment.start
        return _edits(
            storage, moment, outline_of(script), lambda: stored_outline(root, values), edits
        )

    found, start = writers.on_first("resume", judged)

    def build() -> Any:
        tree, leaves, from_script = root, values, set()
        if found and script is not None:
            merger = Merger(storage.path, values, script, found)
            tree = merger.merged(root, script.layout.root)
            leaves, from_script = merger.values, merger.from_script
        objects = objects_of(state)
        with reading_as(writers.rank, writers.count):
            result = resumed(
                place,
                tree,
                leaves,
                state,
                in_place={path: objects[path] for path in in_place.paths if path in objects},
                from_template=from_script,
                is_vetted=bool(moment.start or edits),
                accepts_losses=edits == "ignore",
            )
        in_place.set_attributes(result)
        return result

    taken = [str(edit) for edit in found if edit.change is not Change.FUNCTION]
    return writers.on_each("resume", build), start, taken


def _script(writers: Writers, state: Any, moment: Moment, edits: str | None) -> Snapshot | None:
    """None if it is not to be compared. An abstract state still gives the types."""
    if edits == "ignore":
        return None
    try:
        return writers.capture(state, checkpoint=True)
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
        f"The starting state is not the one that {storage.path} began with: "
        f"{named(reported)}. Nothing was changed. Resume with edits='take' to go on with the "
        "script's constants and keys, or with edits='ignore' to go on as stored, or open "
        "another path for a new run."
    )
