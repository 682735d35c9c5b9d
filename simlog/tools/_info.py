"""`info`: what a scene, or a directory of them, holds."""

import collections
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from simlog._foreign import Opener
from simlog._model import (
    Description,
    Leaf,
    Relative,
    Survey,
    Tolerance,
    counted,
    shortened,
    size_text,
    value_text,
)
from simlog._storage import PathLike
from simlog._store import FORMATS, checkpoints_in, summary_keys
from simlog.errors import SimlogError
from simlog.scene import COLUMNS, Overview, Run, for_each, reopened, source_of
from simlog.tools._options import StorageOptions, locate
from simlog.tools._report import Directory, Report, bar, complaint
from simlog.tools._text import table

_LOCAL_FRAMES, _REMOTE_FRAMES = 2000, 8
_PROPERTY_COLUMNS = 6


@dataclass
class LeafInfo:
    """One leaf, over all frames.

    Attributes:
        dtype: Its type's name, or several joined by "or".
        shape: With None for a length that changes. None if the number of axes does.
        min_shape: The least length along each axis, or None likewise.
        max_shape: The greatest.
        static: Whether `write_static` stored it.
        frames: How many have it.
        stored_bytes: Its size on the disk.
        decoded_bytes: Its size in memory.
        codecs: The names of those that it is stored with.
        lossy: Whether it was stored within a tolerance, and not exactly.
        estimated: Whether shapes and sizes come from a sample of the frames.
        kind: As `Scene.describe` gives it. None if damage or a wrong annotation hides it.
    """

    dtype: str
    shape: tuple[int | None, ...] | None
    min_shape: tuple[int, ...] | None
    max_shape: tuple[int, ...] | None
    static: bool
    frames: int
    stored_bytes: int
    decoded_bytes: int
    codecs: list[str]
    lossy: bool
    estimated: bool
    kind: str | None = None


@dataclass(kw_only=True)
class ListedScene:
    """A scene in a directory. What damage hides is empty, or None.

    Attributes:
        path: The scene.
        format: As `Scene.format`.
        compression: As `Scene.compression`.
        tolerance: As `Scene.tolerance`.
        earlier_tolerances: The others that its frames may have been written with.
        keyframes: As `Scene.keyframes`.
        bytes: The size of all its files.
        frames: How many it has.
        first_frame: The lowest frame number.
        last_frame: The highest.
        first_time: The first time that a frame has.
        last_time: The last.
        time_units: As `Scene.time_units`.
        properties: As `Scene.properties`.
        summaries: The keys of its TensorBoard runs.
        leaves: The leaves' names.
        checkpoints: The `.frame` of each, oldest first.
        writing: Whether a writer is alive. None where locks cannot tell, as at a URL.
        damage: What was met on the way, in words. `verify` finds all.
    """

    path: str
    format: str | None = None
    compression: str | None = None
    tolerance: Tolerance = None
    earlier_tolerances: list[Tolerance] = field(default_factory=list)
    keyframes: int | None = None
    bytes: int = 0
    frames: int = 0
    first_frame: int | None = None
    last_frame: int | None = None
    first_time: float | None = None
    last_time: float | None = None
    time_units: str | None = None
    properties: dict[str, Any] = field(default_factory=dict)
    summaries: list[str] = field(default_factory=list)
    leaves: Collection[str] = ()
    checkpoints: list[int] = field(default_factory=list)
    writing: bool | None = None
    damage: list[str]

    @property
    def ok(self) -> bool:
        """Whether no damage was met."""
        return not self.damage


@dataclass(kw_only=True, repr=False)
class SceneInfo(Report, ListedScene):
    """What `info` finds in a scene. It has all that a `ListedScene` has, and prints as text.

    Attributes:
        leaves: A `LeafInfo` for each leaf, by name.
    """

    leaves: dict[str, LeafInfo]


def info(
    path: Run | PathLike,
    *,
    all_frames: bool = False,
    storage_options: StorageOptions = None,
    progress: bool = False,
    layout: str | None = None,
    time_axis: int | str | None = None,
    scene_axis: int | str | None = None,
    static: str | Iterable[str] = (),
    decode: bool = True,
) -> SceneInfo | Directory[ListedScene]:
    """Describe a scene's leaves, frames, properties and checkpoints, or list a directory's scenes.

    Args:
        path: A scene, or the path or URL of a scene or of a directory of them.
        all_frames: Look at every frame of a scene. Otherwise shapes and sizes come from 2,000
            frames, or 8 at a URL.
        storage_options: For a URL, as fsspec takes them. A `Scene` keeps its own.
        progress: Draw a bar on stderr while the work lasts.
        layout: For other programs' files, which are read in place as by `Dataset.open`.
        time_axis: Likewise.
        scene_axis: Likewise.
        static: Likewise.
        decode: Likewise.

    Returns:
        A `SceneInfo`, or a `Directory`. Either prints as `simlog info` does. Damage that is met
        raises nothing, but makes `.ok` false.

    Raises:
        SceneNotFoundError: There is neither a scene nor a directory of them.

    Example:
        >>> with simlog.Scene.open("runs/spray") as scene:
        ...     for count in (10, 20):
        ...         scene.write({"drops": np.zeros((count, 3))})
        >>> simlog.info("runs/spray").leaves["drops"].shape
        (None, 3)
    """
    opener = Opener(layout, time_axis, scene_axis, static, decode, storage_options)
    if isinstance(path, Run) or not isinstance(path, str | os.PathLike):
        return _of_scene(opener.one_of_each(path)[0], all_frames, progress)
    found = opener.find_scenes_first(path, unfinished=True)
    found.warn()
    if found.is_one or (len(found.runs) == 1 and found.opened):
        return _of_scene(found.runs[0], all_frames, progress)
    return _of_directory(locate(storage_options, path)[0].path, found.runs, progress)


def _tolerance_data(tolerance: Tolerance) -> Any:
    if isinstance(tolerance, Mapping):
        return {"leaves": {name: _tolerance_data(one) for name, one in tolerance.items()}}
    if isinstance(tolerance, Relative):
        return {"relative": tolerance.fraction}
    return None if tolerance is None else {"absolute": tolerance}


def _files(scene: Run) -> dict[str, Any]:
    source = source_of(scene)
    storage = source.folder
    if storage is None:
        # It may share its file with other trajectories, so its leaves count, as they are decoded.
        survey = Survey(source)
        survey.look(scene.frames, sample=True)
        return {"bytes": sum(leaf.decoded_bytes for leaf in survey.leaves.values())}
    return {
        "bytes": sum(file.size for file in storage.walk().values()),
        "summaries": summary_keys(storage),
        "checkpoints": [one.frame for one in checkpoints_in(storage)],
        "writing": source.is_being_written(),
    }


def _listed(scene: Run, overview: Overview) -> ListedScene:
    frames: Sequence[int | None] = overview.frames or [None]
    times: Sequence[float | None] = overview.times or [None]
    return ListedScene(
        path=scene.path,
        format=scene.format,
        compression=overview.compression,
        tolerance=overview.tolerance,
        earlier_tolerances=overview.earlier_tolerances,
        keyframes=overview.keyframes,
        frames=len(overview.frames),
        first_frame=frames[0],
        last_frame=frames[-1],
        first_time=times[0],
        last_time=times[-1],
        time_units=overview.time_units.text if overview.time_units else None,
        properties=overview.properties,
        leaves=list(overview.leaves),
        **_files(scene),
        damage=list(overview.damage),
    )


def _listed_data(scene: ListedScene) -> dict[str, Any]:
    if scene.format is None:
        return {"path": scene.path, "damage": scene.damage}
    now, *earlier = map(_tolerance_data, [scene.tolerance, *scene.earlier_tolerances])
    return {**vars(scene), "tolerance": now, "earlier_tolerances": earlier}


def _leaf_info(leaf: Leaf, described: Description | None) -> LeafInfo:
    least = most = shape = None
    if len(extremes := leaf.extremes()) == 1:
        least, most = map(tuple, extremes[0])
        shape = tuple(a if a == b else None for a, b in zip(least, most, strict=True))
    return LeafInfo(
        dtype=" or ".join(leaf.types),
        shape=shape,
        min_shape=least,
        max_shape=most,
        static=leaf.static,
        frames=leaf.frames,
        stored_bytes=leaf.stored_bytes,
        decoded_bytes=leaf.decoded_bytes,
        codecs=sorted(leaf.codecs),
        lossy=leaf.lossy > 0,
        estimated=leaf.estimated,
        kind=described.kind if described else None,
    )


def _tree(overview: Overview) -> Iterator[Sequence[str]]:
    """A row for each leaf, indented below a row for each container."""
    order: dict[tuple[str, ...], int] = {}

    def place(leaf: Leaf) -> list[int]:
        return [order.setdefault(leaf.path[: n + 1], len(order)) for n in range(len(leaf.path))]

    shown = set()
    for leaf in sorted(overview.leaves.values(), key=place):
        for depth, key in enumerate(leaf.path[:-1]):
            if leaf.path[: depth + 1] not in shown:
                shown.add(leaf.path[: depth + 1])
                yield ["  " * depth + key, *[""] * (len(COLUMNS) - 1)]
        label = "  " * (len(leaf.path) - 1) + leaf.path[-1]
        yield [label, *overview.cells(leaf)]


def _of_scene(scene: Run, all_frames: bool, progress: bool) -> SceneInfo:
    overview = Overview(scene)
    is_remote = overview.is_remote
    usual = _REMOTE_FRAMES if is_remote else _LOCAL_FRAMES
    sample = overview.sample(None if all_frames else usual)
    with bar(progress, "reading", len(sample)) as steps:
        overview.look_at(sample, steps.update)
    leaves = {
        name: _leaf_info(leaf, overview.describe(name)) for name, leaf in overview.leaves.items()
    }
    listed = _listed(scene, overview)
    facts: dict[str, Any] = {**vars(listed), "leaves": leaves}
    found = SceneInfo(**facts)
    data = {name: vars(leaves[name]) | overview.annotations.get(name, {}) for name in leaves}
    lines = _scene_lines(found, overview, len(sample))
    return found._worded(lines, _listed_data(listed) | {"leaves": data})


def _scene_lines(found: SceneInfo, overview: Overview, sampled: int) -> Iterator[str]:
    yield found.path
    decoded = size_text(sum(leaf.decoded_bytes for leaf in found.leaves.values()))
    rough = "~" if any(leaf.estimated for leaf in found.leaves.values()) else ""
    rows = [
        ("  frames", overview.frames_text() if found.ok or found.frames else "unknown"),
        ("  format", overview.storage_text()),
        ("  tolerance", overview.tolerance_text() if found.compression else "unknown"),
        ("  size", f"{size_text(found.bytes)} in all files, {rough}{decoded} decoded"),
        ("  summaries", ", ".join(found.summaries) or "none"),
        ("  checkpoints", _checkpoints_text(found.checkpoints)),
        ("  writer", {True: "alive", False: "none", None: "unknown"}[found.writing]),
    ]
    if found.format not in FORMATS:
        rows[2:] = [("  size", f"{rough}{decoded} decoded")]
    series = overview.series_texts()
    rows[1:1] = [("" if number else "  series", text) for number, text in enumerate(series)]
    yield from table(rows)
    if found.leaves:
        yield ""
        yield from table([COLUMNS, *_tree(overview)], right=(3, 4))
    if sampled < found.frames:
        yield f"~ from {sampled:,} of {found.frames:,} frames; --all-frames looks at all"
    yield from _values("property", {key: value_text(one) for key, one in found.properties.items()})
    if found.damage:
        more = " `simlog verify` names all the damage." if len(found.damage) > 1 else ""
        yield complaint(found.damage[0] + more)


def _checkpoints_text(frames: list[int]) -> str:
    shown = ["the start" if frame < 0 else f"frame {frame}" for frame in frames[-4:]]
    listed = ", ".join(["...", *shown] if len(frames) > 4 else shown)
    return f"{len(frames):,}, at {listed}" if frames else "none"


def _values(heading: str, texts: Mapping[str, str]) -> Iterator[str]:
    if texts:
        yield ""
        yield from table([(heading, "value"), *((k, shortened(texts[k], 100)) for k in texts)])


def _row(scene: Run) -> ListedScene:
    """One scene that cannot be opened must not hide the others."""
    scene = reopened(scene)  # Its index is dropped again once its row is made.
    try:
        return _listed(scene, Overview(scene))
    except SimlogError as error:
        return ListedScene(path=scene.path, damage=[str(error)])


def _of_directory(path: str, scenes: Sequence[Run], progress: bool) -> Directory[ListedScene]:
    rows = list(bar(progress, "reading", len(scenes), "scene", for_each(_row, scenes)))
    found = Directory(path, rows, all(row.ok for row in rows))
    data = {"path": path, "scenes": list(map(_listed_data, rows))}
    return found._worded(_directory_lines(found), data)


def _format_text(scene: ListedScene) -> str:
    parts = [scene.format or "?"]
    if scene.tolerance is not None or scene.earlier_tolerances:
        parts.append("lossy")
    if scene.writing:
        parts.append("writing")
    return ", ".join(parts)


def _directory_lines(found: Directory[ListedScene]) -> Iterator[str]:
    readable = [scene for scene in found.scenes if scene.format]
    values = collections.defaultdict(list)
    for scene in readable:
        for key, value in scene.properties.items():
            values[key].append(value_text(value))
    # What tells the runs apart gets a column. The rest is said once.
    common = {key: all_[0] for key, all_ in values.items() if all_ == all_[:1] * len(readable)}
    varying = [key for key in values if key not in common]
    keys = varying[:_PROPERTY_COLUMNS]
    rows: list[list[str]] = [["scene", "frames", "leaves", "size", "format", *keys]]
    for scene in found.scenes:
        cells = ["?"] * (4 + len(keys))
        if scene.format:
            cells = [
                f"{scene.frames:,}" if scene.ok or scene.frames else "?",
                f"{len(scene.leaves):,}",
                size_text(scene.bytes),
                _format_text(scene),
                *(shortened(value_text(scene.properties.get(key, "")), 24) for key in keys),
            ]
        is_inside = scene.path.startswith(f"{found.path}/")
        name = scene.path[len(found.path) + 1 :] if is_inside else os.path.basename(scene.path)
        rows.append([name, *cells])
    frames = counted(sum(scene.frames for scene in readable), "frame")
    size = size_text(sum(scene.bytes for scene in readable))
    yield f"{found.path}: {counted(len(found.scenes), 'scene')}, {frames}, {size}"
    yield ""
    yield from table(rows, right=(1, 2, 3))
    if varying[len(keys) :]:
        yield f"These differ too, and --json has them: {', '.join(varying[len(keys) :])}"
    yield from _values("in all scenes", common)
    yield from (complaint(scene.damage[0]) for scene in found.scenes if scene.damage)
