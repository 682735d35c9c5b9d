"""What a conversion reads: one scene, several, or another tool's arrays."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from simlog._foreign import Member, Opener
from simlog._storage import Storage, storage_at
from simlog._store import SCENE_NAME, inherit_from, scene_name
from simlog.data import Dataset
from simlog.errors import InputError, listed
from simlog.proto.scene_pb2 import Manifest
from simlog.scene import Run, Scene, canonical, reopened, store_of

# Each with its name, which is "" if it is to stand alone.
Named: TypeAlias = list[tuple[str, Run]]


def find(source: Any, format: str | None, opener: Opener) -> tuple[Named, list[str]]:
    """The runs, and notes for the user."""
    found = opener.find_scenes_first(source)
    if format is not None and (
        other := next((r for r in found.runs if isinstance(r, Member)), None)
    ):
        raise InputError(f"source_format is for scenes, and {other.path} is none.")
    runs = [reopened(run, format) for run in found.runs]
    if found.is_one:
        return [("", runs[0])], found.notes
    notes = found.notes
    if isinstance(source, str | os.PathLike) and not found.opened:
        notes = notes + _notes_on_other_files(storage_at(source, opener.storage_options), runs)
    return _named(runs), notes


def _notes_on_other_files(folder: Storage, scenes: Sequence[Run]) -> list[str]:
    taken = {scene.path.removeprefix(f"{folder.path}/").partition("/")[0] for scene in scenes}
    names = sorted(folder.list() or [])
    others = [n for n in names if not (SCENE_NAME.fullmatch(n) or n in taken or n[0] == ".")]
    note = f"{folder.path} also holds {listed(others)}. Only its scenes are converted."
    return [note] if others else []


def _named(runs: Sequence[Run]) -> Named:
    """Scenes keep the names that they are listed under, unless two share one or one has none."""
    names = [os.path.basename(run.path) for run in runs]
    if len(set(names)) < len(names) or not all(map(_is_listed, runs, names)):
        names = [scene_name(number) for number in range(len(runs))]
    return list(zip(names, runs, strict=True))


def _is_listed(run: Run, name: str) -> bool:
    if SCENE_NAME.fullmatch(name) or not isinstance(run, Scene):
        return isinstance(run, Scene)
    inherit_from(copy := Manifest(), store_of(run))
    return copy.listed_as == name


def among(
    runs: Named, split: Mapping[str, Any], notes: list[str]
) -> tuple[Named, list[str | None]]:
    """Those of the runs that are in one of the splits, and the name of each one's."""
    known, sides = {canonical(run) for _, run in runs}, dict[str, str]()
    for side, part in split.items():
        is_empty = isinstance(part, list | tuple | Dataset) and not part
        for run in [] if is_empty else Opener().find(part).runs:
            if (key := canonical(run)) not in known:
                raise InputError(f"{run.path} is in the split {side!r}, but not in the source.")
            if sides.setdefault(key, side) != side:
                raise InputError(f"{run.path} is in both splits {sides[key]!r} and {side!r}.")
    if "train" not in sides.values():
        raise InputError("The split 'train' has no scenes, and the statistics come from those.")
    if others := [run.path for _, run in runs if canonical(run) not in sides]:
        notes.append(
            f"Left out {len(others)} of the scenes, which are in no split: {listed(others)}."
        )
    kept = [(name, run) for name, run in runs if canonical(run) in sides]
    return kept, [sides[canonical(run)] for _, run in kept]
