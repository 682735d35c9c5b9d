"""Opener: from a scene, a folder, a file or a URL to the runs that it holds."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from simlog._foreign import _dedalus, _groups, _openpmd, _pdebench, _well, _xyz, containers
from simlog._foreign._clocks import is_clock
from simlog._foreign._cutting import FILES, ReadOptions
from simlog._foreign._files import gadget_pattern, gadget_snapshot, runs_of_files
from simlog._foreign._finding import Location, holds_scenes, places
from simlog._foreign._member import Member
from simlog._foreign._source import ForeignSource
from simlog._foreign.containers import Tree, is_in_memory, last, leaf_name
from simlog._model import leaf_names, printable, require_leaves, shortened
from simlog._secrets import without_secrets
from simlog._storage import Storage, in_order, options_for, storage_at
from simlog._store import SCENE_NAME, UNFINISHED, is_scene, scenes_in
from simlog.errors import (
    InputError,
    InputTypeError,
    MissingDataError,
    SceneNotFoundError,
    SimlogError,
    suggest,
    warn,
)
from simlog.scene import Run, Scene, for_each, reopened, storage_of

LAYOUTS = ("well", "pdebench", "openpmd", "arrays")

_TREES = {
    "hdf5": containers.hdf5_tree,
    "netcdf3": containers.netcdf3_tree,
    "zarr": containers.zarr_tree,
    "npy": containers.npy_tree,
    "npz": containers.npz_tree,
    "matlab": containers.matlab_tree,
}
_MARKS = {
    "well": (_well.matches_layout, "the attribute n_trajectories and the group dimensions"),
    "pdebench": (
        _pdebench.matches_layout,
        "a tensor beside x-coordinate, or groups with data and grid/x",
    ),
    "openpmd": (_openpmd.matches_layout, "the attribute openPMD and the group data"),
}
_MOST_WARNINGS = 12


class Found(NamedTuple):
    runs: list[Run]  # at least one, unless some files are unreadable
    notes: list[str]  # on what was passed over. Each run's source has notes of its own.
    opened: Sequence[Member]  # those of the runs that were read from other programs' files just now
    is_one: bool  # The source names one run, and not a collection that happens to hold one.
    unreadable: Mapping[str, SimlogError] = {}  # by path, the files that were left out for an error

    def warnings(self) -> list[str]:
        """The notes of the search and of all runs, as at most a screenful of texts."""
        sources = [run._source for run in self.runs if isinstance(run, Member)]
        reasons = {name: (one.path, why) for one in sources for name, why in one.obstacles.items()}
        left_out = [f"Left out {name!r} of {path}: {why}." for name, (path, why) in reasons.items()]
        own_notes = [note for one in sources for note in one.notes]
        every = list(dict.fromkeys([*left_out, *own_notes, *self.notes]))
        shown, rest = every[:_MOST_WARNINGS], every[_MOST_WARNINGS:]
        if rest:
            shown.append(shortened(f"And {len(rest)} more: {' '.join(rest)}", 2000))
        return shown

    def warn(self) -> None:
        for text in self.warnings():
            warn(printable(text))


class Opener:
    """Holds the options of `Dataset.open`, which every front end takes."""

    def __init__(
        self,
        layout: str | None = None,
        time_axis: int | str | None = None,
        scene_axis: int | str | None = None,
        static: str | Iterable[str] = (),
        decode: bool = True,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if layout not in (None, *LAYOUTS):
            raise InputError(f"layout must be one of {LAYOUTS}, not {layout!r}.")
        for axis in (None if time_axis is False else time_axis, scene_axis):
            if not isinstance(axis, int | str | None) or isinstance(axis, bool):
                raise InputTypeError(f"An axis is given by its position or its name, not {axis!r}.")
        if not isinstance(decode, bool):
            raise InputTypeError(f"decode must be True or False, not {decode!r}.")
        if not isinstance(storage_options, Mapping | None):  # They may be secret, so are not shown.
            raise InputTypeError("storage_options must be a dict, such as {'anon': True}.")
        self._reading = ReadOptions(
            layout, time_axis, scene_axis, leaf_names(static, "static"), decode
        )
        self.storage_options = storage_options

    def find(self, source: Any, *, leave_out_unreadable: bool = False) -> Found:
        """Every run in a source of `Dataset.open`. Unfinished runs in a folder are left out.

        With `leave_out_unreadable`, a file's error is returned and not raised.
        """
        found = _find(source, self._reading, self.storage_options, leave_out_unreadable)
        if not found.unreadable:
            self.require_options_used(found.opened)
        return found

    def find_scenes_first(self, source: Any, *, unfinished: bool = False) -> Found:
        """As `find`, but a folder that holds scenes stands for those alone, sound or not."""
        found = _find_scenes_first(source, self._reading, self.storage_options, unfinished)
        self.require_options_used(found.opened)
        return found

    def one_of_each(self, *sources: Any) -> list[Run]:
        """A run for each, with all that has been written so far. Warns of what is left out."""
        self._require_runs_or_paths(sources, Run)
        runs: list[Run] = []
        opened: list[Member] = []
        for source, options in zip(
            sources, options_for(self.storage_options, *sources), strict=True
        ):
            found = _find_scenes_first(source, self._reading, options, unfinished=True)
            if len(found.runs) > 1:
                raise InputError(
                    f"{source} holds {len(found.runs)} trajectories. Name one as `simlog info` "
                    f"lists them, such as {found.runs[0].path!r}."
                )
            found.warn()
            runs.append(reopened(found.runs[0]))
            opened += found.opened
        self.require_options_used(opened)
        return runs

    def scene(self, source: Any) -> Scene:
        """For a tool that takes scenes only. The first use of a path says if there is none."""
        self._require_runs_or_paths([source], Scene)
        if isinstance(source, Scene):
            return reopened(source)
        return Scene(storage_at(source, self.storage_options))

    def _require_runs_or_paths(self, sources: Sequence[Any], kind: type) -> None:
        for source in sources:
            if not isinstance(source, (kind, str, os.PathLike)):
                shown = shortened(without_secrets(repr(source)), 80)
                raise InputTypeError(f"Give one Scene, or a path, not {shown}.")
            if source == "":
                raise InputError("A path cannot be empty. The current directory is '.'.")
        if self.storage_options and not any(map(_is_path, sources)):
            raise InputError("storage_options are for URLs. A Scene has its own, from Scene.at.")

    def require_options_used(self, opened: Sequence[Member]) -> None:
        """An option that applies to none of the runs that were opened is a mistake."""
        files = [run._source for run in opened]
        if not files and self._reading._replace(decode=True) != ReadOptions():
            raise InputError(
                "layout, time_axis, scene_axis and static are for other programs' files, not for "
                "scenes."
            )
        if files and self._reading.static:
            names = dict.fromkeys(name for one in files for name in (*one.paths, *one.obstacles))
            require_leaves(self._reading.static, list(names), files[0].files[0].path, "static")


def scenes_at(storage: Storage, *, unfinished: bool) -> Found:
    """The scenes of a directory, or else the scene at that place."""
    names = [] if is_scene(storage) else storage.list() or []
    folders = set(filter(SCENE_NAME.fullmatch, names))
    scenes = list(map(Scene, scenes_in(storage))) if names else []
    if not scenes and not folders:
        # If it is no scene either, its first use says what is there instead.
        return Found([Scene(storage)], [], [], is_one=True)
    strays = sorted(folders - {os.path.basename(scene.path) for scene in scenes})
    notes = [f"{storage.path}/{name} is not a scene, and is left out." for name in strays]
    kept: list[Run] = []
    marks = for_each(
        lambda scene: None if unfinished else storage_of(scene).read(UNFINISHED), scenes
    )
    for scene, mark in zip(scenes, marks, strict=True):
        if mark is None:
            kept.append(scene)
        else:
            notes.append(f"Left out {scene.path}, whose run is unfinished.")
    if not kept:
        raise SceneNotFoundError(f"None of the folders in {storage.path} is a finished scene.")
    return Found(kept, notes, [], is_one=False)


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and not isinstance(source, Run)


def _find_scenes_first(
    source: Any, reading: ReadOptions, options: Mapping[str, Any] | None, unfinished: bool
) -> Found:
    if (
        _is_path(source)
        and os.fspath(source)
        and holds_scenes(storage := storage_at(source, options))
    ):
        return scenes_at(storage, unfinished=unfinished)
    return _find(source, reading, options)


def _find(
    source: Any, reading: ReadOptions, options: Mapping[str, Any] | None, is_lenient: bool = False
) -> Found:
    is_one = isinstance(source, str | os.PathLike | Run) or is_in_memory(source)
    given = [source] if is_one else getattr(source, "scenes", source)
    if not isinstance(given, Iterable) or isinstance(given, bytes) or hasattr(given, "shape"):
        raise _no_source(source)
    given, notes = list(given), list[str]()
    found: list[Run | Location | Tree] = []
    for number, (one, own) in enumerate(zip(given, options_for(options, *given), strict=True)):
        if isinstance(one, Run):
            found.append(one)
        elif isinstance(one, str | os.PathLike):
            found += places(one, own, notes)
        elif is_in_memory(one):
            found.append(containers.memory_tree(one, "" if is_one else f"{number} "))
        else:
            raise _no_source(one)
    if not found:
        raise InputError("There is nothing to open: the list is empty.")
    errors: dict[str, SimlogError] = {}
    read = _read_all(found, reading, errors if is_lenient else None)
    if not read:
        return Found([], notes, [], False, errors)
    sources = [one for one in read if isinstance(one, ForeignSource)]
    longer = runs_of_files(sources, reading.static, is_asked=reading.time_axis == FILES)
    runs: list[Run] = []
    members: dict[ForeignSource, Member] = {}
    for one in read:
        if isinstance(one, Run):
            runs.append(one)
        elif (whole := longer.get(one, one)) not in members:
            runs.append(members.setdefault(whole, Member(_noting_restart(whole))))
    arrays = [
        os.path.basename(one.storage.path)
        for one in found
        if isinstance(one, Location) and one.kind == "npy"
    ]
    if len({re.sub(r"\d+", "", name) for name in arrays}) > 1 and reading.time_axis != FILES:
        notes.append(
            f"Took the .npy files {', '.join(arrays[:3])} for different trajectories. If they are "
            "arrays of the same, give a dict of np.load(path, mmap_mode='r')."
        )
    # A trajectory of a file that counts them stays one of several, however many there are.
    is_counted = isinstance(runs[0], Member) and "#" in os.path.basename(runs[0].path)
    is_picked = source is runs[0] or (_is_path(source) and "#" in os.path.basename(source))
    is_one = is_one and len(runs) == 1 and (is_picked or not is_counted)
    return Found(runs, notes, list(members.values()), is_one, errors)


def _noting_restart(source: ForeignSource) -> ForeignSource:
    if source.clock is None or not (np.diff(source.clock) < 0).any():
        return source
    path = source.files[0].path if source.label else source.path
    note = f"The times of {path} go back, as after a restart. All its frames are kept."
    return replace(source, notes=[*source.notes, note])


def _no_source(given: Any) -> InputTypeError:
    hint = " Give an array a name, as in {'u': array}." if hasattr(given, "shape") else ""
    return InputTypeError(
        "A source is a path, a scene, an xarray object, a dict of arrays, or a list of those, "
        f"not {shortened(without_secrets(repr(given)), 80)}.{hint}"
    )


@contextlib.contextmanager
def _collecting(errors: dict[str, SimlogError] | None, place: Any) -> Iterator[None]:
    try:
        yield
    except SimlogError as error:
        if errors is None or not isinstance(place, Location):
            raise
        errors[place.storage.path] = error


def _read_all(
    found: list[Run | Location | Tree], reading: ReadOptions, errors: dict[str, SimlogError] | None
) -> list[Run | ForeignSource]:
    def opened(one: Run | Location | Tree) -> tuple[Any, str | None]:
        """The opened file, and the key of the series of files that it belongs to, if any."""
        with _collecting(errors, one):
            own = _opened(one, reading)
            return own, _series(own, reading) if isinstance(own, Tree) else None
        return None, None

    requests = max(one.storage.requests if isinstance(one, Location) else 1 for one in found)
    # The files of a series are read together, where the first of them stands.
    groups: dict[tuple[str | int, str | None], tuple[Any, list[Any]]] = {}
    for number, (one, key) in enumerate(in_order(opened, found, requests)):
        if one is not None:
            label = place.label if isinstance(place := found[number], Location) else None
            groups.setdefault((key or number, label), (place, []))[1].append(one)
    runs: list[Run | ForeignSource] = []
    for (_, label), (place, group) in groups.items():
        with _collecting(errors, place):
            runs += _labelled(_read(group, reading), label) if isinstance(group[0], Tree) else group
    return runs


def _opened(found: Run | Location | Tree, reading: ReadOptions) -> Run | Tree | ForeignSource:
    if not isinstance(found, Location):
        return _decoded(found, reading.decode) if isinstance(found, Tree) else found
    if isinstance(found.kind, SimlogError):
        raise found.kind
    if found.kind in _TREES:
        return _decoded(_TREES[found.kind](found.storage), reading.decode)
    return Scene(found.storage) if found.kind == "scene" else _xyz.read(found.storage)


def _decoded(tree: Tree, decode: bool) -> Tree:
    """Decode the packed and missing values of all arrays, or only of times and coordinates."""
    for path, array in tree.arrays.items():
        array = array if decode else array._replace(zero_fill=None)
        if decode or array.dims == (last(path),) or (array.ndim < 2 and is_clock(path, array)):
            tree.arrays[path] = containers.decoded(array)
            continue
        tree.arrays[path], keys = containers.undecoded(array)
        if keys:
            tree.notes.append(
                f"{leaf_name(path)!r} is packed, and is taken as it is stored, without its "
                f"{' and '.join(keys)}. Those are among the properties."
            )
    return tree


def _layout(tree: Tree, reading: ReadOptions) -> str:
    if reading.layout is None:
        return next(
            (name for name, (matches_layout, _) in _MARKS.items() if matches_layout(tree)), "arrays"
        )
    if reading.layout != "arrays" and not _MARKS[reading.layout][0](tree):
        raise InputError(
            f"{tree.file.path} does not have the layout {reading.layout!r}, which has "
            f"{_MARKS[reading.layout][1]}. Leave layout out, or pass layout='arrays'."
        )
    return reading.layout


def _series(tree: Tree, reading: ReadOptions) -> str | None:
    layout = _layout(tree, reading)
    if layout == "openpmd":
        return _openpmd.series(tree)
    return _dedalus.series(tree) if _dedalus.matches_layout(tree) else gadget_pattern(tree)


def _read(trees: list[Tree], reading: ReadOptions) -> list[ForeignSource]:
    trees = list({tree.file.path: tree for tree in trees}.values())
    tree, layout = trees[0], _layout(trees[0], reading)
    if layout == "openpmd":
        return _openpmd.read(trees, reading)
    _dedalus.refuse_part(tree)
    if _dedalus.matches_layout(tree):
        return _dedalus.read(trees, reading)
    if pattern := gadget_pattern(tree):
        return gadget_snapshot(trees, pattern, reading)
    readers = {"well": _well.read, "pdebench": _pdebench.read, "arrays": _groups.read}
    if not (found := readers[layout](tree, reading)):
        raise InputError(f"{tree.file.path} has no trajectories: its scene axis is empty.")
    return found


def _labelled(found: list[ForeignSource], label: str | None) -> list[ForeignSource]:
    if label is None:
        return found
    if chosen := [one for one in found if one.path.endswith(f"#{label}")]:
        return chosen
    hint = suggest(label, [one.label for one in found if one.label])
    raise MissingDataError(f"{found[0].files[0].path} has no trajectory {label!r}.{hint}")
