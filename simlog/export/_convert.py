"""`convert`: look at every scene, refuse what cannot be held, write, and publish."""

import contextlib
import functools
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from simlog._foreign import SPLITS, Opener
from simlog._frames import with_needed_frames
from simlog._model import (
    Selection,
    Survey,
    Tolerance,
    covers,
    leaf_names,
    require_leaves,
)
from simlog._storage import (
    Disk,
    PathLike,
    Storage,
    checked_executor,
    is_url,
    options_for,
    results,
    storage_at,
)
from simlog._store import FORMATS as STORES
from simlog._store import checked_format, new_manifest
from simlog.errors import InputError, MissingDataError, listed, warn
from simlog.export import _sources, _staging
from simlog.export._netcdf import NetcdfTarget
from simlog.export._stores import StoresTarget
from simlog.export._target import Advance, FileTarget, FolderTarget, Options, Plan, Target
from simlog.export._vtk import VtkTarget
from simlog.export._well import WellTarget
from simlog.export._xyz import XyzTarget
from simlog.export._zarr import ZarrTarget
from simlog.scene import Run, Scene, source_of

_EXPORTS: dict[str | None, type[FileTarget | FolderTarget]] = {
    "netcdf": NetcdfTarget,
    "xyz": XyzTarget,
    "zarr": ZarrTarget,
    "well": WellTarget,
    "vtk": VtkTarget,
}
FORMATS = (*STORES, *_EXPORTS)
_SUFFIXES = {".nc": "netcdf", ".nc4": "netcdf", ".xyz": "xyz", ".extxyz": "xyz", ".zarr": "zarr"}

_LISTED = 12


def convert(
    source: PathLike | Scene | Iterable[Scene | PathLike] | Any,
    destination: PathLike,
    *,
    format: str | None = None,
    fields: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    frames: Iterable[int] | slice | None = None,
    skip_unsupported: bool = False,
    compression: str | None = None,
    tolerance: Tolerance = None,
    split: Sequence[float] | Mapping[str, Iterable[Run]] | None = None,
    positions: str | Iterable[str] = (),
    source_format: str | None = None,
    time_axis: int | str | None = None,
    scene_axis: int | str | None = None,
    static: str | Iterable[str] = (),
    overwrite: bool = False,
    executor: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    destination_options: Mapping[str, Any] | None = None,
    keyframes: int | None = None,
    layout: str | None = None,
    decode: bool = True,
    dtype: Any = None,
) -> str:
    """Write scenes, or other programs' files, in another format or with another codec.

    The result appears whole or not at all. Whatever is left behind is named in a warning.

    Args:
        source: A scene, a directory of scenes, a `Dataset`, or whatever `Dataset.open` reads.
        destination: The path or URL of a new directory; for "netcdf" and "xyz", of a new file.
        format: "netcdf", "xyz", "zarr", "vtk", "well", "log", "npz" or "phiflow1". By default it
            follows the suffix `.nc`, `.xyz` or `.zarr`, and is otherwise the source's store.
        fields: The leaves or subtrees to take, with the coordinates, masks and meshes that they
            need. By default, all.
        exclude: Those to leave out.
        frames: Frame numbers, or a slice of the list of frames. By default, all.
        skip_unsupported: Whether to go on without the leaves that the format cannot hold.
        compression: "none", "fast" or "small".
        tolerance: For "log": the error allowed, as in `Scene.create`.
        split: For "well": the fractions for train, valid and test, or a dict of datasets under
            those names.
        positions: For "vtk" and "xyz": the leaves that hold the positions of particles.
        source_format: "phiflow1" reads npz scenes with PhiFlow 1's axes.
        time_axis: As in `Dataset.open`.
        scene_axis: As in `Dataset.open`.
        static: As in `Dataset.open`.
        overwrite: Whether to replace an earlier conversion at `destination`. If a file there is
            anyone else's, or one in a directory has changed since, the call is refused.
        executor: A `concurrent.futures.Executor` or a Dask client, which converts a scene in each
            task. One file is written by the caller.
        storage_options: For fsspec, where either end is a URL.
        destination_options: The destination's, if the two ends differ.
        keyframes: For "log": as in `Scene.create`. By default, the source's.
        layout: As in `Dataset.open`.
        decode: As in `Dataset.open`.
        dtype: For "well": "float32" or "float64".

    Returns:
        The destination's path.

    Raises:
        SceneNotFoundError: There is nothing at `source`.
        InputError: The format cannot hold a leaf, or an option does not suit it. Nothing has been
            written then.

    Example:
        >>> with simlog.Scene.create("runs") as scene:
        ...     _ = scene.write_frames({"u": np.zeros((10, 64))})
        >>> simlog.Scene.at(convert(scene, "thinned", frames=slice(0, None, 5))).frames
        [0, 5]
    """
    if destination_options is None and is_url(destination):
        destination_options = storage_options
    place = storage_at(destination, destination_options)
    target = _target(
        Options(
            format=format or _format_by_suffix(place.path),
            name=os.path.basename(place.path),
            compression=compression,
            tolerance=tolerance,
            positions=leaf_names(positions, "positions"),
            split=_fractions(split),
            dtype=_precision(dtype),
            keyframes=keyframes,
            to_url=is_url(destination),
        )
    )
    selection, executor = Selection.checked(fields, exclude, frames), checked_executor(executor)
    paths = source if isinstance(source, list | tuple) else [source]
    source_options = next(
        filter(None, options_for(storage_options, *paths, destination)[:-1]), None
    )
    opener = Opener(layout, time_axis, scene_axis, static, decode, source_options)
    scenes, notes = _sources.find(source, source_format and checked_format(source_format), opener)
    splits: list[str | None] = [None] * len(scenes)
    if isinstance(split, Mapping):
        scenes, splits = _sources.among(scenes, split, notes)
    for path in dict.fromkeys(one.path for _, run in scenes for one in source_of(run).storages()):
        _require_apart(path, place)
    if isinstance(target, FileTarget):
        _staging.require_free_file(place, overwrite, target.signature)
    else:
        _staging.require_free(place, overwrite)

    with _bar("checking", len(scenes), "scene") as bar:
        examine = functools.partial(_examine, target, selection)
        examined = list(results(examine, scenes, executor, lambda _: bar.update()))
    plans = [plan for plan, _ in examined]
    for plan, name in zip(plans, splits, strict=True):
        plan.split = name
    known = list(dict.fromkeys(name for _, names in examined for name in names))
    require_leaves(selection.exclude, known, "the source", "exclude")
    require_leaves(target.options.positions, known, "the source", "positions")
    skipped = _skipped(target, plans, skip_unsupported)
    target.arrange(plans)

    with _bar("converting", sum(len(plan.frames) for plan in plans), "frame") as bar:
        if isinstance(target, FileTarget):
            with _staging.building_file(place, overwrite, target.signature) as file:
                target.write(plans, file, bar.update)
        else:
            with _staging.building(place, overwrite) as stage:
                _write_folder(target, plans, stage, executor, bar.update)
    for note in dict.fromkeys([*skipped, *notes, *(one for plan in plans for one in plan.notes)]):
        warn(note)
    return place.path


def _fractions(split: Any) -> tuple[float, ...] | None:
    if split is None:
        return None
    if isinstance(split, Mapping):
        if "train" not in split or not split.keys() <= {*SPLITS}:
            raise InputError(
                f"As a dict, split has datasets under 'train', and under 'valid' or 'test' if you "
                f"wish, not under {list(split)}."
            )
        return (1,)
    fractions = tuple(split) if isinstance(split, Iterable) else ()
    if not (0 < len(fractions) <= 3 and fractions[0]):
        raise InputError(
            f"split is the fractions for train, valid and test, such as (0.8, 0.1, 0.1), not "
            f"{split!r}."
        )
    return fractions


def _precision(dtype: Any) -> str | None:
    if dtype is not None and dtype not in ("float32", "float64", np.float32, np.float64):
        raise InputError(f"dtype must be 'float32' or 'float64', not {dtype!r}.")
    return None if dtype is None else np.dtype(dtype).name


def _format_by_suffix(path: str) -> str | None:
    suffix = os.path.splitext(path)[1].lower()
    if suffix in (".h5", ".hdf5", ".npz", ".pvd", ".vtk", ".vti", ".vtp"):
        raise InputError(
            f"{path} looks like a file, and the formats of one file are .nc and .xyz. For a "
            f"directory, name the format (--to), one of {FORMATS}."
        )
    return _SUFFIXES.get(suffix)


def _target(options: Options) -> FileTarget | FolderTarget:
    format = options.format
    if format is not None and format not in FORMATS:
        raise InputError(f"format must be one of {FORMATS}, not {format!r}.")
    new_manifest(
        format or "log",
        compression=options.compression or "fast",
        tolerance=options.tolerance,
        keyframes=1 if options.keyframes is None else options.keyframes,
    )
    if options.split is not None and format != "well":
        raise InputError(
            "split is for the format 'well'. For scenes, convert Dataset.split's parts."
        )
    if options.dtype and format != "well":
        raise InputError("dtype is for the format 'well'.")
    if options.positions and format not in ("vtk", "xyz"):
        raise InputError("positions is for the formats 'vtk' and 'xyz'.")
    return _EXPORTS.get(format, StoresTarget)(options)


def _require_apart(source: str, destination: Storage) -> None:
    one = f"{source if is_url(source) else Disk(source).canonical()}/"
    other = f"{destination.canonical()}/"
    if one.startswith(other) or other.startswith(one):
        raise InputError(
            f"The destination {destination.path} overlaps the source {source}. Convert to another "
            "place, and move the result afterwards."
        )


def _bar(title: str, total: int, unit: str) -> Any:
    return tqdm(desc=title, total=total, unit=unit, disable=None, delay=0.5, leave=False)


def _examine(
    target: Target, selection: Selection, named: tuple[str, Run]
) -> tuple[Plan, list[str]]:
    name, run = named
    source = source_of(run)
    unread, notes = source.obstacles, source.notes
    names = list(dict.fromkeys([*run.fieldnames, *unread]))
    frames = selection.numbers(run.frames, run.path)
    chosen = {*selection.names(names, run.path)}
    if selection.fields is not None:
        chosen = _with_serving(Survey(source), target, chosen, selection.exclude)
    if selection.frames is not None:
        frames = with_needed_frames(Survey(source), frames, chosen).tolist()
    plan = Plan(run, name, frames, [one for one in names if one in chosen], name, notes=list(notes))
    if selection.frames is not None:
        _check_series(plan, selection.frames)
    plan.obstacles = {leaf: why for leaf, why in unread.items() if leaf in chosen}
    target.examine(plan)
    return plan, names


def _check_series(plan: Plan, given: slice | Sequence[int]) -> None:
    """Refuse a step that passes over all frames of some leaves. A range without them is noted."""
    source, chosen = source_of(plan.source), set(plan.leaves)
    within = source.frames()[given.start : given.stop] if isinstance(given, slice) else plan.frames
    for series in Survey(source).series:
        names = [name for name in series.names if name in chosen]
        if not names or np.isin(series.frames, plan.frames).any():
            continue
        if np.isin(series.frames, within).any():
            raise InputError(
                f"The step of frames passes over every frame of {plan.source.path} that has "
                f"{listed(names)}. Name the frames, as in scene.frames_with({names[0]!r})[::10], "
                "or leave those leaves out with exclude (--exclude)."
            )
        plan.notes.append(f"Left out {listed(names)}, which none of the chosen frames has.")


def _with_serving(
    survey: Survey, target: Target, names: set[str], exclude: Collection[str]
) -> set[str]:
    """`names`, and the leaves without which they would lose their places or their missing cells."""
    chosen, added = set(names), set(filter(survey.has_leaf, names))
    while added:
        needed = set[str | None](target.needs(survey, added))
        for name in added:
            needed |= {other for other, _ in survey.said.needed_by(name)}
            with contextlib.suppress(InputError, MissingDataError):  # A copy needs no meaning.
                needed |= {axis.coordinate for axis in survey.describe(name).axes}
        found = filter(survey.has_leaf, filter(None, needed - chosen))
        added = {name for name in found if not covers(exclude, name)}
        chosen |= added
    return chosen


def _skipped(target: Target, plans: Sequence[Plan], allowed: bool) -> list[str]:
    """Raise for the leaves that cannot be written, or say that they are left out."""
    reasons: dict[str, str] = {}
    for plan in plans:
        for name, reason in plan.obstacles.items():
            where = f" in {plan.name}" if plan.name else ""
            reasons.setdefault(name, f"{name!r}{where} ({reason})")
    if not reasons:
        return []
    texts = list(reasons.values())
    # All are named, but not all with their reason.
    text = "; ".join([*texts[:_LISTED], *map(repr, list(reasons)[_LISTED:])])
    is_import = source_of(plans[0].source).folder is None and target.options.format not in _EXPORTS
    title = "A scene" if is_import else target.title
    if any(plan.leaves and plan.obstacles.keys() >= set(plan.leaves) for plan in plans):
        raise InputError(f"{title} cannot hold {text}, and that leaves nothing to convert.")
    if not allowed:
        raise InputError(
            f"{title} cannot hold {text}. Nothing was written. To go on without, use exclude "
            "(--exclude) or skip_unsupported=True (--skip-unsupported)."
        )
    return [f"{title} cannot hold {text}. The rest was converted."]


def _write_folder(
    target: FolderTarget,
    plans: Sequence[Plan],
    stage: _staging.Stage,
    executor: Any,
    advance: Advance,
) -> None:
    here = executor is None  # Then the bar can move with each frame.
    write = functools.partial(_write, target, stage, advance if here else int)
    written = list(results(write, plans, executor, lambda n: here or advance(len(plans[n].frames))))
    with stage.workspace() as workspace:
        target.finish(plans, written, workspace)
        stage.deliver(workspace, "")


def _write(target: FolderTarget, stage: _staging.Stage, advance: Advance, plan: Plan) -> Any:
    with stage.workspace() as workspace:
        result = target.write(plan, workspace, advance)
        stage.deliver(workspace, plan.folder)
        return result
