"""`verify`: every checksum of a scene, and its first values that are not finite."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simlog._foreign import Opener, scenes_at
from simlog._model import STATIC, Source, Survey, counted, is_extended
from simlog._storage import PathLike
from simlog._store import Examination
from simlog.errors import SimlogError
from simlog.scene import Scene, storage_of
from simlog.tools._differences import is_fill_value
from simlog.tools._options import StorageOptions
from simlog.tools._report import Directory, Report, bar, complaint, lines_of
from simlog.tools._text import damage_lines, place_text


@dataclass
class Damage:
    """One damaged place in a scene.

    Attributes:
        file: Its path, relative to the scene.
        reason: What is wrong, in words.
        frame: None if it is in no known frame.
        leaves: The leaves that it costs. Empty where they are not known.
        offset: The byte in the file, for damage outside of any frame.
        static: Whether it is in the static leaves.
        checkpoint: If it is in a checkpoint, that one's `.frame`.
    """

    file: str
    reason: str
    frame: int | None
    leaves: tuple[str, ...]
    offset: int | None
    static: bool
    checkpoint: int | None = None


@dataclass
class NotFinite:
    """The first frame in which a leaf holds NaN or infinity.

    Attributes:
        frame: Its number, or None for a static leaf.
        leaf: The leaf's name.
        nan: How many of its values are NaN.
        infinite: How many are infinite.
        position: The index of the first such value.
        static: Whether the leaf is.
    """

    frame: int | None
    leaf: str
    nan: int
    infinite: int
    position: tuple[int, ...]
    static: bool

    def __str__(self) -> str:
        counts = {"NaN": self.nan, "infinite": self.infinite}
        found = " and ".join(counted(n, f"{kind} value") for kind, n in counts.items() if n)
        where = f", the first at {list(self.position)}" if self.position else ""
        return f"{place_text([self.frame], [self.leaf])}: {found}{where}"


@dataclass(repr=False)
class Verification(Report):
    """What `verify` finds in a scene. It prints as `simlog verify` does.

    Attributes:
        path: The scene.
        frames: How many are known to have been written.
        damage: A `Damage` for each place.
        doubtful_frames: Those that a lost write may have replaced.
        not_finite: With `finite=True`, a `NotFinite` for each leaf, the earliest first.
        error: Why a scene in a directory could not be checked, or None.
        checkpoints: How many were checked.
    """

    path: str
    frames: int = 0
    damage: list[Damage] = field(default_factory=list)
    doubtful_frames: list[int] = field(default_factory=list)
    not_finite: list[NotFinite] = field(default_factory=list)
    error: SimlogError | None = None
    checkpoints: int = 0

    @property
    def ok(self) -> bool:
        """Whether nothing was found."""
        return not (self.damage or self.not_finite or self.error)


def verify(
    path: Scene | PathLike,
    *,
    finite: bool = False,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> Verification | Directory[Verification]:
    """Check every checksum of a scene, or of each scene in a directory, and name all damage.

    The unfinished last write of a killed or running simulation is not damage. Nothing is changed.

    Args:
        path: A scene, or the path or URL of a scene or of a directory of them.
        finite: Also find where a NaN or an infinity first appears in each leaf. Missing cells do
            not count.
        storage_options: For a URL, as fsspec takes them. A `Scene` keeps its own.
        progress: Draw a bar on stderr while the work lasts.

    Returns:
        A `Verification`, or a `Directory` of them. Either prints as `simlog verify` does, and
        has `.ok`. Damage raises nothing.

    Raises:
        SceneNotFoundError: There is neither a scene nor a directory of them.

    Example:
        >>> with simlog.Scene.create("runs") as scene:
        ...     scene.write_frames({"u": np.array([[1.0, 2.0], [3.0, np.nan]])})
        >>> simlog.verify(scene).ok
        True
        >>> print(simlog.verify(scene, finite=True).not_finite[0])
        frame 1, leaf 'u': 1 NaN value, the first at [1]
    """
    return verify_each(path, lambda scene: None, bool(finite), storage_options, progress)


def verify_each(
    path: Scene | PathLike,
    done: Callable[[Verification], None],
    finite: bool,
    storage_options: StorageOptions,
    progress: bool,
) -> Verification | Directory[Verification]:
    """`verify`, which gives `done` each scene's result as soon as it has it."""
    place = Opener(storage_options=storage_options).scene(path)
    listed = scenes_at(storage_of(place), unfinished=True)
    listed.warn()
    scenes = [run for run in listed.runs if isinstance(run, Scene)]
    if listed.is_one:
        done(one := _of_scene(place, finite, progress))
        return one
    found = []
    with bar(progress, "verifying", len(scenes), "scene") as steps:
        for scene in scenes:
            try:
                one = _of_scene(scene, finite, progress)
            except SimlogError as error:
                failed = {"path": scene.path, "ok": False, "error": str(error)}
                one = Verification(scene.path, error=error)._worded([complaint(error)], failed)
            found.append(one)
            done(one)
            steps.update()
    lines = [line for one in found for line in lines_of(one)]
    lines.append(f"{sum(one.ok for one in found)} of {counted(len(found), 'scene')} passed.")
    directory = Directory(place.path, found, all(one.ok for one in found))
    return directory._worded(lines, {"path": place.path, "scenes": found})


def examine(scene: Scene, progress: bool, finder: "NotFiniteFinder | None" = None) -> Examination:
    """`verify` and `repair` share this, so they cannot disagree on what is sound."""
    while True:
        examination = Examination(storage_of(scene), scene.format)
        with bar(progress, os.path.basename(scene.path), len(examination.frames)) as steps:
            examination.run(finder.start(examination.store) if finder else None, steps.update)
        if not examination.is_outdated():
            return examination


def damage_of(examination: Examination) -> list[Damage]:
    return [
        Damage(file, why, None if frame == STATIC else frame, leaves, at, frame == STATIC, after)
        for file, why, frame, leaves, at, after in examination.damage
    ]


class NotFiniteFinder:
    """Notes the first frame in which each leaf is not finite, in a cell that is not missing."""

    def __init__(self) -> None:
        self.first: dict[str, NotFinite] = {}
        self.maybe_land: list[str] = []  # the leaves whose NaNs a picture would take for land

    def start(self, source: Source) -> Callable[[int, str, Any], None]:
        survey = functools.cache(lambda: Survey(source))

        def visit(frame: int, name: str, value: Any) -> None:
            if name in self.first or not (found := _not_finite(frame, name, value)):
                return
            # Where damage hides which cells are missing, all of them count.
            with contextlib.suppress(SimlogError):
                found = _not_finite(frame, name, _without_missing(survey(), frame, name, value))
                if found and survey().land(name):
                    self.maybe_land.append(name)
            if found:
                self.first[name] = found

        return visit


def _without_missing(survey: Survey, frame: int, name: str, value: Any) -> Any:
    if is_fill_value(survey, name):
        return None
    array = np.asarray(value)
    missing = survey.missing_cells(name, [frame], array[None]) if not array.dtype.names else None
    return array if missing is None else np.where(missing[0], np.zeros((), array.dtype), array)


def _not_finite(frame: int, name: str, value: Any) -> NotFinite | None:
    if not isinstance(value, np.ndarray | np.generic | float | complex):
        return None
    array = np.asarray(value)
    if array.dtype.names:
        fields = (_not_finite(frame, name, array[field]) for field in array.dtype.names)
        return next(filter(None, fields), None)
    if array.dtype.kind not in "fc" and not is_extended(array.dtype):
        return None
    finite = np.isfinite(array)
    if finite.all():
        return None
    nan = int(np.count_nonzero(np.isnan(array)))
    index = tuple(map(int, np.unravel_index(finite.argmin(), array.shape)))
    infinite, static = array.size - int(np.count_nonzero(finite)) - nan, frame == STATIC
    return NotFinite(None if static else frame, name, nan, infinite, index, static)


def _of_scene(scene: Scene, finite: bool, progress: bool) -> Verification:
    finder = NotFiniteFinder()
    examination = examine(scene, progress, finder if finite else None)
    doubtful, not_finite = sorted(examination.doubtful - {STATIC}), list(finder.first.values())
    found = Verification(
        scene.path, len(examination.frames), damage_of(examination), doubtful, not_finite
    )
    found.checkpoints = len(examination.checkpoints)
    keys = ["path", "ok", "frames", "checkpoints", "damage", "doubtful_frames"]
    if finite:
        keys.append("not_finite")
    data = {key: getattr(found, key) for key in keys}
    lines = list(_lines(found, examination, finite))
    for name in finder.maybe_land:
        lines.append(f"  If that is land, say so with annotate({name!r}, fill_value=np.nan).")
    return found._worded(lines, data)


def _lines(found: Verification, examination: Examination, finite: bool) -> Iterator[str]:
    path, frames = found.path, examination.frames
    checkpoints = counted(found.checkpoints, "checkpoint") if found.checkpoints else ""
    if examination.damage:
        yield f"{path}: DAMAGED"
        yield from damage_lines(examination)
        if examination.doubtful:
            yield f"  A lost write may have replaced {place_text(examination.doubtful)}."
        harmed = {*examination.sound, *examination.doubtful}
        sound = sum(int(frame) not in harmed for frame in frames)
        known = "known frame" if examination.has_gaps else "frame"
        also = (
            f", and {sum(examination.checkpoints.values())} of {checkpoints},"
            if checkpoints
            else ""
        )
        yield (
            f"  {sound:,} of {counted(len(frames), known)}{also} are sound. "
            "`simlog repair` copies what is sound to a new scene."
        )
    else:
        also = ", all finite" if finite and found.ok else ""
        also += f", nor in {checkpoints}" if checkpoints else ""
        yield f"{path}: no damage in {counted(len(frames), 'frame')}{also}"
    for number, one in enumerate(found.not_finite):
        yield f"  {'then' if number else 'first not finite'} at {one}"
