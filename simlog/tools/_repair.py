"""`repair`: a copy of what is sound in a scene, and a list of what was lost."""

import collections
import contextlib
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass

from simlog._foreign import Opener
from simlog._model import STATIC, counted, properties_bytes
from simlog._storage import Disk, PathLike, Storage, attempt, disk_of, is_url, staged
from simlog._store import (
    CHECKPOINTS,
    DESCRIPTION,
    MANIFEST,
    Copy,
    Examination,
    Store,
    checked_format,
    copy_checkpoints,
    copy_side_files,
    event_files,
    inherit_from,
    new_manifest,
    note_recoded,
    side_files,
)
from simlog.errors import CorruptSceneError, InputError
from simlog.proto.scene_pb2 import Manifest
from simlog.scene import Scene, storage_of
from simlog.summary import blank_damage
from simlog.tools._options import StorageOptions, locate, refusal
from simlog.tools._report import Report, bar
from simlog.tools._text import checkpoint_text, damage_lines, place_text
from simlog.tools._verify import Damage, damage_of, examine

_BAD_DESCRIPTION = "description.damaged.json"


@dataclass(repr=False)
class Repair(Report):
    """What `repair` did. It prints as `simlog repair` does.

    Attributes:
        path: The new scene.
        frames: How many that has.
        damage: A `Damage` for each place in the original.
        lost: What that cost, in words.
        doubtful_frames: Those that a lost write may have replaced.
    """

    path: str
    frames: int
    damage: list[Damage]
    lost: list[str]
    doubtful_frames: list[int]

    @property
    def ok(self) -> bool:
        """Whether the original had no damage. The copy never has any."""
        return not self.damage


def repair(
    scene: Scene | PathLike,
    destination: PathLike | None = None,
    *,
    doubtful: bool = False,
    whole_frames: bool = False,
    format: str | None = None,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> Repair:
    """Copy what is sound to a new scene, which appears whole or not at all. The original stays.

    Args:
        scene: A scene, or its path or URL.
        destination: The new scene's own local path. By default it is `<scene>_repaired`.
        doubtful: Also copy what a lost write may have replaced or rewound.
        whole_frames: Leave out the frames that have lost any leaf.
        format: The new scene's format, if not the original's.
        storage_options: For a URL, as fsspec takes them. A `Scene` keeps its own.
        progress: Draw a bar on stderr while the work lasts.

    Returns:
        A `Repair`, with the new scene's `.path` and what was `.lost`. It prints as `simlog repair`
        does.

    Raises:
        SceneNotFoundError: There is no such scene.
        InputError: The destination exists, is a URL, or lies in the original.

    Example:
        >>> with simlog.Scene.open("runs/jet") as scene:
        ...     scene.write({"u": np.ones(8)})
        >>> done = simlog.repair(scene)
        >>> done.path, done.frames, done.lost
        ('.../runs/jet_repaired', 1, [])
    """
    source = Opener(storage_options=storage_options).scene(scene)
    format = None if format is None else checked_format(format)
    target = _destination(storage_of(source), destination)
    examination = examine(source, progress)
    left_out = set() if doubtful else set(examination.doubtful)
    for frame, names in examination.sound.items():
        if not names or (whole_frames and frame != STATIC):
            left_out.add(frame)
    with staged(target) as building:
        copy, count = _copy_frames(examination, left_out, building, format, progress)
        _copy_files(examination, copy)
    damage, lost = damage_of(examination), list(_losses(examination, left_out))
    done = Repair(target.path, count, damage, lost, sorted(examination.doubtful - {STATIC}))
    return done._worded(_lines(done, source.path, examination, doubtful))


def _lines(done: Repair, source: str, examination: Examination, doubtful: bool) -> Iterator[str]:
    yield f"Wrote {counted(done.frames, 'frame')} to {done.path}"
    if done.ok:
        yield f"{source} has no damage, and nothing was lost."
        return
    yield "For a dataset to use the copy, move the original away and give the copy its name."
    yield f"Damage in {source}:"
    yield from damage_lines(examination)
    yield "Lost:" if done.lost else "Nothing was lost."
    yield from (f"  {line}" for line in done.lost)
    if examination.doubtful:
        fate = "Copied" if doubtful else "Left out, unless you pass --doubtful,"
        yield f"{fate} what a lost write may have replaced: {place_text(examination.doubtful)}"


def _destination(source: Storage, given: PathLike | None) -> Disk:
    path = f"{source.path}_repaired" if given is None else given
    if is_url(path):
        raise refusal(
            "A repaired scene is written to a local disk. Give a path as ",
            "destination",
            ", then upload it with `simlog convert`.",
            "DESTINATION",
        )
    (target,) = map(disk_of, locate(None, path))
    if f"{target.canonical()}/".startswith(f"{source.canonical()}/"):
        raise InputError(f"{target.path} is in the original scene, which is never changed.")
    if target.exists() and target.list() != []:
        raise InputError(f"{target.path} already exists. Choose another destination.")
    return target


def _copy_frames(
    examination: Examination, left_out: set[int], place: Disk, format: str | None, progress: bool
) -> tuple[Store, int]:
    """The new scene, and how many frames it has."""
    source, known, declared = examination.store, Manifest(), {}
    with contextlib.suppress(CorruptSceneError):  # The examination has reported it.
        declared = source.declared()
        known = source.manifest
    manifest = new_manifest(format or source.format)
    manifest.compression = known.compression or manifest.compression
    manifest.annotations = json.dumps(declared) if declared else ""
    manifest.time_units, manifest.calendar = known.time_units, known.calendar
    inherit_from(manifest, source)
    manifest.keyframes = known.keyframes if manifest.format == "log" else 0
    frames = [frame for frame in examination.frames.tolist() if frame not in left_out]
    with Copy(source, place, manifest) as copy, bar(progress, "copying", len(frames)) as steps:
        if STATIC not in left_out:
            copy.static(examination.sound.get(STATIC))
        for names, alike in itertools.groupby(frames, examination.sound.get):
            some = list(alike)
            copy.frames(some, names, list(map(examination.time, some)), steps.update)
    # The tolerance comes last, for a resumed run: quantising twice would double the error.
    lossy = Manifest(bounds=known.bounds, earlier_tolerances=known.earlier_tolerances)
    copy.store.edit_manifest(lambda new: new.MergeFrom(lossy))
    return copy.store, len(frames)


def _copy_files(examination: Examination, copy: Store) -> None:
    source, place = examination.store.storage, disk_of(copy.storage)
    damaged = {one.file for one in examination.damage}
    copy_side_files(examination.store, place)
    copy_checkpoints(source, [one for one, ok in examination.checkpoints.items() if ok], place)
    note_recoded(examination.store, copy)
    with attempt(f"write in {place.path}"):
        if DESCRIPTION in damaged and source.read(DESCRIPTION) is not None:
            place.rename(DESCRIPTION, _BAD_DESCRIPTION)
            place.replace(DESCRIPTION, properties_bytes({}))
        for name in damaged.intersection(event_files(place)):
            blank_damage(place, name)
        for name in (*side_files(copy), *place.walk(CHECKPOINTS)):
            place.sync(name)


def _losses(examination: Examination, left_out: set[int]) -> Iterator[str]:
    if whole := left_out & examination.sound.keys():
        yield place_text(whole)
    by_frame = collections.defaultdict(list)
    for one in examination.damage:
        if one.frame is not None and one.frame not in whole:
            by_frame[one.frame].append(one.leaves)
    by_leaves = collections.defaultdict(list)
    for frame, groups in by_frame.items():
        by_leaves[sum(groups, ()) if all(groups) else ()].append(frame)
    for leaves, frames in by_leaves.items():
        yield place_text(frames, leaves) + ("" if leaves else ": leaves whose names are not known")
    if untimed := examination.untimed - left_out:
        yield f"the time, if any, of {place_text(untimed)}"
    if examination.lacking:
        yield examination.lacking
    yield from (checkpoint_text(one.frame) for one, ok in examination.checkpoints.items() if not ok)
    if examination.has_gaps:
        yield "writes whose frames are not known"
    counts = collections.Counter(one.file for one in examination.damage)
    for one in examination.damage:
        if one.file == MANIFEST and one.offset is None:
            yield "the compression and tolerance settings, and the annotations"
    if DESCRIPTION in counts:
        is_there = examination.store.storage.read(DESCRIPTION) is not None
        yield "the properties" + (f"; their text is in {_BAD_DESCRIPTION}" if is_there else "")
    for name, count in counts.items():
        if name.startswith("summary/"):
            yield f"events in {counted(count, 'place')} of {name}"
