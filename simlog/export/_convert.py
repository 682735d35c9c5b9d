"""`convert`: look at every scene, refuse what cannot be held, write, and publish."""

import functools
import importlib
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tqdm import tqdm

from simlog._foreign import Arrays
from simlog._model import Selection, Tolerance, leaf_names, require_leaves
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
from simlog.errors import InputError
from simlog.export import _sources, _staging
from simlog.export._target import Advance, Options, Plan, Target
from simlog.scene import Scene

_EXPORTS = {"zarr": "ZarrTarget", "well": "WellTarget", "vtk": "VtkTarget"}
FORMATS = (*STORES, *_EXPORTS)

_LISTED = 12


def convert(
    source: PathLike | Scene | Iterable[Scene | PathLike],
    destination: PathLike,
    *,
    format: str | None = None,
    fields: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    frames: Iterable[int] | slice | None = None,
    skip_unsupported: bool = False,
    compression: str | None = None,
    tolerance: Tolerance = None,
    split: Sequence[float] | None = None,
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
) -> str:
    """Write a scene, a directory of scenes, or HDF5 or Zarr arrays to `destination`.

    `format` is "log", "npz", "phiflow1", "zarr", "well" or "vtk". The destination, whose path is
    returned, appears complete or not at all. Leaves that the format cannot hold raise an error
    before anything is written, unless they are excluded or `skip_unsupported` is set. Whatever
    else is left behind is named in a warning. docs/exports.md describes each option.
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
            split=None if split is None else tuple(split),
            keyframes=keyframes,
            to_url=is_url(destination),
        )
    )
    selection, executor = Selection.checked(fields, exclude, frames), checked_executor(executor)
    scenes, notes = _sources.find(
        source,
        source_format and checked_format(source_format),
        options_for(storage_options, source, destination)[0],
        (time_axis, scene_axis, leaf_names(static, "static")),
    )
    for _, scene in scenes:
        _require_apart(scene.path, place)
        if isinstance(scene, Arrays) and target.options.format in _EXPORTS:
            raise InputError(
                f"{scene.path} converts to a scene only. Export that in a second step."
            )
    _staging.require_free(place, overwrite)

    with _bar("checking", len(scenes), "scene") as bar:
        examine = functools.partial(_examine, target, selection)
        examined = list(results(examine, scenes, executor, lambda _: bar.update()))
    plans = [plan for plan, _ in examined]
    known = list(dict.fromkeys(name for _, names in examined for name in names))
    require_leaves(selection.exclude, known, "the source", "exclude")
    require_leaves(target.options.positions, known, "the source", "positions")
    skipped = _skipped(target, plans, skip_unsupported)
    target.arrange(plans)

    seals: list[str] = []
    with (
        _staging.building(place, overwrite, seals) as stage,
        _bar("converting", sum(len(plan.frames) for plan in plans), "frame") as bar,
    ):
        here = executor is None  # Then the bar can move with each frame.
        write = functools.partial(_write, target, stage, bar.update if here else int)
        written = list(
            results(write, plans, executor, lambda n: here or bar.update(len(plans[n].frames)))
        )
        seals += (name for _, names in written for name in names)
        with stage.workspace() as workspace:
            target.finish(plans, [result for result, _ in written], workspace)
            seals += stage.deliver(workspace, "")
    for note in dict.fromkeys([*skipped, *notes, *(one for plan in plans for one in plan.notes)]):
        warnings.warn(note, stacklevel=2)
    return place.path


def _format_by_suffix(path: str) -> str | None:
    suffix = os.path.splitext(path)[1].lower()
    if suffix in (".h5", ".hdf5", ".nc", ".npz", ".pvd", ".vtk", ".vti", ".vtp"):
        raise InputError(
            f"A conversion writes a directory, and {path} looks like a file. Name the format "
            f"(--to), one of {FORMATS}."
        )
    return "zarr" if suffix == ".zarr" else None


def _target(options: Options) -> Target:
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
    if options.split is not None and not (0 < len(options.split) <= 3 and options.split[0]):
        raise InputError(
            f"split is the fractions for train, valid and test, such as (0.8, 0.1, 0.1), not "
            f"{options.split}."
        )
    if options.positions and format != "vtk":
        raise InputError("positions is for the format 'vtk'.")
    module, name = (format, _EXPORTS[format]) if format in _EXPORTS else ("stores", "StoreTarget")
    return getattr(importlib.import_module(f"simlog.export._{module}"), name)(options)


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
    target: Target, selection: Selection, named: tuple[str, Scene | Arrays]
) -> tuple[Plan, list[str]]:
    name, source = named
    if isinstance(source, Arrays):
        names, held = list(source.cuts), source.numbers
    else:
        names, held = source.fieldnames, source.frames
    frames = selection.numbers(held, source.path)
    plan = Plan(source, name, frames, selection.names(names, source.path))
    if isinstance(source, Arrays):
        plan.notes += source.notes
        plan.obstacles |= {n: why for n, why in source.obstacles.items() if n in plan.leaves}
    target.examine(plan)
    return plan, names


def _skipped(target: Target, plans: Sequence[Plan], allowed: bool) -> list[str]:
    """Raise for the leaves that cannot be written, or say that they are left out."""
    reasons: dict[str, str] = {}
    for plan in plans:
        for name, reason in plan.obstacles.items():
            reasons.setdefault(name, f"{name!r}{f' in {plan.name}' * bool(plan.name)} ({reason})")
    if not reasons:
        return []
    listed = list(reasons.values())
    # All are named, but not all with their reason.
    text = "; ".join([*listed[:_LISTED], *map(repr, list(reasons)[_LISTED:])])
    title = "A scene" if isinstance(plans[0].source, Arrays) else target.title
    if any(plan.leaves and plan.obstacles.keys() >= set(plan.leaves) for plan in plans):
        raise InputError(f"{title} cannot hold {text}, and that leaves nothing to convert.")
    if not allowed:
        raise InputError(
            f"{title} cannot hold {text}. Nothing was written. To go on without, use exclude "
            "(--exclude) or skip_unsupported=True (--skip-unsupported)."
        )
    return [f"{title} cannot hold {text}. The rest was converted."]


def _write(
    target: Target, stage: _staging.Stage, advance: Advance, plan: Plan
) -> tuple[Any, list[str]]:
    with stage.workspace() as workspace:
        result = target.write(plan, workspace, advance)
        return result, stage.deliver(workspace, plan.folder)
