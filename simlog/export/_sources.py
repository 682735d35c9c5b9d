"""What a conversion reads: one scene, several, or another tool's arrays."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from simlog._foreign import Member, Reading, find_runs, holds_scenes
from simlog._storage import Storage, storage_at
from simlog._store import SCENE_NAME, inherit_listing, is_scene, open_store, scene_name
from simlog.data import Dataset
from simlog.errors import InputError
from simlog.proto.scene_pb2 import Manifest
from simlog.scene import Run, Scene, canonical, reopened, store_of

# Each with its name, which is "" if it is to stand alone.
Named: TypeAlias = list[tuple[str, Run]]


def find(
    source: Any, format: str | None, options: Mapping[str, Any] | None, reading: Reading
) -> tuple[Named, list[str]]:
    """The runs, and notes for the user."""
    is_path = isinstance(source, str | os.PathLike) and not isinstance(source, Run)
    notes: list[str] = []
    alone = is_path or isinstance(source, Run | Mapping) or hasattr(source, "dims")
    if is_path and holds_scenes(storage := storage_at(source, options)):
        source, notes = _at(storage)
        alone, options = isinstance(source, Scene), None
    if isinstance(source, list | tuple | Dataset) and not source:
        raise InputError("There are no scenes to convert.")
    runs, more = find_runs(source, reading, options)
    if format is not None and (other := next((r for r in runs if isinstance(r, Member)), None)):
        raise InputError(f"source_format is for scenes, and {other.path} is none.")
    # A trajectory of a file that counts them stays one of several, however many there are.
    is_counted = isinstance(runs[0], Member) and "#" in os.path.basename(runs[0].path)
    is_picked = source is runs[0] or (is_path and "#" in os.path.basename(str(source)))
    if alone and len(runs) == 1 and (is_picked or not is_counted):
        return [("", reopened(runs[0], format))], notes + more
    return _named([reopened(run, format) for run in runs]), notes + more


def _at(storage: Storage) -> tuple[Scene | Dataset, list[str]]:
    names = storage.list() or []
    if is_scene(storage) or "store" in names:
        open_store(storage, None)
        return Scene(storage), []
    scenes = Dataset.load(storage.address, storage_options=storage.options)
    taken = {os.path.basename(scene.path) for scene in scenes}
    others = [
        n for n in sorted(names) if not (SCENE_NAME.fullmatch(n) or n in taken or n[0] == ".")
    ]
    listed = ", ".join(others[:8]) + ", ..." * (len(others) > 8)
    note = f"{storage.path} also holds {listed}. Only its scenes are converted."
    return scenes, [note] if others else []


def _named(runs: Sequence[Run]) -> Named:
    """Scenes keep the names that they are listed under, unless two share one or one has none."""
    names = [os.path.basename(run.path) for run in runs]
    if len(set(names)) < len(names) or not all(map(_is_listed, runs, names)):
        names = [scene_name(number) for number in range(len(runs))]
    return list(zip(names, runs, strict=True))


def _is_listed(run: Run, name: str) -> bool:
    if SCENE_NAME.fullmatch(name) or not isinstance(run, Scene):
        return isinstance(run, Scene)
    inherit_listing(copy := Manifest(), store_of(run))
    return copy.listed_as == name


def among(
    runs: Named, split: Mapping[str, Any], notes: list[str]
) -> tuple[Named, list[str | None]]:
    """Those of the runs that are in one of the splits, and the name of each one's."""
    known, sides = {canonical(run) for _, run in runs}, dict[str, str]()
    for side, part in split.items():
        is_empty = isinstance(part, list | tuple | Dataset) and not part
        for run in [] if is_empty else find_runs(part, Reading(), None)[0]:
            if (key := canonical(run)) not in known:
                raise InputError(f"{run.path} is in the split {side!r}, but not in the source.")
            if sides.setdefault(key, side) != side:
                raise InputError(f"{run.path} is in both splits {sides[key]!r} and {side!r}.")
    if "train" not in sides.values():
        raise InputError("The split 'train' has no scenes, and the statistics come from those.")
    if others := [run.path for _, run in runs if canonical(run) not in sides]:
        listed = ", ".join(others[:3]) + ", ..." * (len(others) > 3)
        notes.append(f"Left out {len(others)} of the scenes, which are in no split: {listed}.")
    kept = [(name, run) for name, run in runs if canonical(run) in sides]
    return kept, [sides[canonical(run)] for _, run in kept]
