"""From whatever a user has to its trajectories: find the files, tell each one's layout, read it."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from simlog._foreign import _dedalus, _groups, _openpmd, _pdebench, _well
from simlog._foreign._arrays import Arrays
from simlog._foreign._cutting import Reading
from simlog._foreign._finding import Place, places
from simlog._foreign._flat import npy_tree
from simlog._foreign._hdf5 import hdf5_tree
from simlog._foreign._member import Member
from simlog._foreign._memory import is_in_memory, memory_tree
from simlog._foreign._tree import Tree
from simlog._foreign._zarr import zarr_tree
from simlog._model import leaf_names, require_leaves, shortened
from simlog._secrets import without_secrets
from simlog._storage import in_order, options_for
from simlog.errors import InputError, InputTypeError, MissingDataError, suggest, warn
from simlog.scene import Run, Scene

LAYOUTS = ("well", "pdebench", "openpmd", "arrays")

_TREES = {"hdf5": hdf5_tree, "zarr": zarr_tree, "npy": npy_tree}
_MARKS = {
    "well": (_well.is_it, "the attribute n_trajectories and the group dimensions"),
    "pdebench": (_pdebench.is_it, "a tensor beside x-coordinate, or groups with data and grid/x"),
    "openpmd": (_openpmd.is_it, "the attribute openPMD and the group data"),
}
_MOST_WARNINGS = 12


def open_runs(
    source: Any,
    *,
    layout: str | None = None,
    time_axis: int | str | None = None,
    scene_axis: int | str | None = None,
    static: str | Iterable[str] = (),
    decode: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> list[Run]:
    """The members of `Dataset.open`."""
    reading = Reading(layout, time_axis, scene_axis, leaf_names(static, "static"), decode)
    runs, notes = find_runs(source, reading, storage_options)
    for note in warnings_for(runs, notes):
        warn(note)
    return runs


def warnings_for(runs: Sequence[Run], notes: list[str]) -> list[str]:
    """What one who reads them in place should know."""
    sources = [run._store for run in runs if isinstance(run, Member)]
    reasons = {name: (one.path, why) for one in sources for name, why in one.obstacles.items()}
    left_out = [f"Left out {name!r} of {path}: {why}." for name, (path, why) in reasons.items()]
    all_ = list(
        dict.fromkeys([*left_out, *(note for one in sources for note in one.notes), *notes])
    )
    rest = all_[_MOST_WARNINGS:]
    return all_[:_MOST_WARNINGS] + [
        shortened(f"And {len(rest)} more: {' '.join(rest)}", 2000)
    ] * bool(rest)


def find_runs(
    source: Any, reading: Reading, options: Mapping[str, Any] | None
) -> tuple[list[Run], list[str]]:
    """At least one, and notes on what was passed over. Each member has notes of its own."""
    _check(reading, options)
    is_one = isinstance(source, str | os.PathLike | Run) or is_in_memory(source)
    given = [source] if is_one else getattr(source, "scenes", source)
    if not isinstance(given, Iterable) or isinstance(given, bytes) or hasattr(given, "shape"):
        raise _no_source(source)
    given, notes = list(given), list[str]()
    found: list[Run | Place | Tree] = []
    for number, (one, own) in enumerate(zip(given, options_for(options, *given), strict=True)):
        if isinstance(one, Run):
            found.append(one)
        elif isinstance(one, str | os.PathLike):
            found += places(one, own, notes)
        elif is_in_memory(one):
            found.append(memory_tree(one, "" if is_one else f"{number} "))
        else:
            raise _no_source(one)
    if not found:
        raise InputError("There is nothing to open: the list is empty.")
    requests = max(one.storage.requests if isinstance(one, Place) else 1 for one in found)
    opened = list(in_order(_opened, found, requests))
    # The files of a series are read together, where the first of them stands.
    groups: dict[tuple[str | int, str | None], list[Any]] = {}
    for number, (one, place) in enumerate(zip(opened, found, strict=True)):
        key = _series(one, reading) if isinstance(one, Tree) else None
        label = place.label if isinstance(place, Place) else None
        groups.setdefault((key or number, label), []).append(one)
    runs: list[Run] = []
    for (_, label), group in groups.items():
        if isinstance(group[0], Run):
            runs += group
        else:
            runs += map(Member, _labelled(_read(group, reading), label))
    arrays = [
        os.path.basename(one.storage.path)
        for one in found
        if isinstance(one, Place) and one.kind == "npy"
    ]
    if len({re.sub(r"\d+", "", name) for name in arrays}) > 1:
        notes.append(
            f"Took the .npy files {', '.join(arrays[:3])} for different trajectories. If they are "
            "arrays of the same, give a dict of np.load(path, mmap_mode='r')."
        )
    _require_used(runs, reading, any(isinstance(one, Tree) for one in opened))
    return runs, notes


def _check(reading: Reading, options: Any) -> None:
    if reading.layout not in (None, *LAYOUTS):
        raise InputError(f"layout must be one of {LAYOUTS}, not {reading.layout!r}.")
    for axis in (reading.time_axis, reading.scene_axis):
        if not isinstance(axis, int | str | None) or isinstance(axis, bool):
            raise InputTypeError(f"An axis is given by its position or its name, not {axis!r}.")
    if not isinstance(reading.decode, bool):
        raise InputTypeError(f"decode must be True or False, not {reading.decode!r}.")
    if not isinstance(options, Mapping | None):  # They may be secret, so are not repeated.
        raise InputTypeError("storage_options must be a dict, such as {'anon': True}.")


def _no_source(given: Any) -> InputTypeError:
    hint = " Give an array a name, as in {'u': array}." * hasattr(given, "shape")
    return InputTypeError(
        "A source is a path, a scene, an xarray object, a dict of arrays, or a list of those, "
        f"not {shortened(without_secrets(repr(given)), 80)}.{hint}"
    )


def _opened(found: Run | Place | Tree) -> Run | Tree:
    if not isinstance(found, Place):
        return found
    return Scene(found.storage) if found.kind == "scene" else _TREES[found.kind](found.storage)


def _layout(tree: Tree, reading: Reading) -> str:
    if reading.layout is None:
        return next((name for name, (is_it, _) in _MARKS.items() if is_it(tree)), "arrays")
    if reading.layout != "arrays" and not _MARKS[reading.layout][0](tree):
        raise InputError(
            f"{tree.file.path} does not have the layout {reading.layout!r}, which has "
            f"{_MARKS[reading.layout][1]}. Leave layout out, or pass layout='arrays'."
        )
    return reading.layout


def _series(tree: Tree, reading: Reading) -> str | None:
    layout = _layout(tree, reading)
    if layout == "openpmd":
        return _openpmd.series(tree)
    return _dedalus.series(tree) if _dedalus.is_it(tree) else None


def _read(trees: list[Tree], reading: Reading) -> list[Arrays]:
    trees = list({tree.file.path: tree for tree in trees}.values())
    tree, layout = trees[0], _layout(trees[0], reading)
    if layout == "openpmd":
        return _openpmd.read(trees, reading)
    _dedalus.refuse_part(tree)
    if _dedalus.is_it(tree):
        return _dedalus.read(trees, reading)
    readers = {"well": _well.read, "pdebench": _pdebench.read, "arrays": _groups.read}
    if not (found := readers[layout](tree, reading)):
        raise InputError(f"{tree.file.path} has no trajectories: its scene axis is empty.")
    return found


def _labelled(found: list[Arrays], label: str | None) -> list[Arrays]:
    if label is None:
        return found
    if chosen := [one for one in found if one.path.endswith(f"#{label}")]:
        return chosen
    hint = suggest(label, [one.label for one in found if one.label])
    raise MissingDataError(f"{found[0].files[0].path} has no trajectory {label!r}.{hint}")


def _require_used(runs: list[Run], reading: Reading, any_files: bool) -> None:
    if not any_files:
        if reading[:4] != Reading()[:4]:
            raise InputError(
                "layout, time_axis, scene_axis and static are for HDF5 and Zarr and other arrays, "
                "not for scenes."
            )
    elif reading.static:
        sources = [run._store for run in runs if isinstance(run, Member)]
        names = dict.fromkeys(name for one in sources for name in (*one.paths, *one.obstacles))
        require_leaves(reading.static, list(names), sources[0].files[0].path, "static")
