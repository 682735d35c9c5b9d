"""Which runs lie under the path that was given. Nothing outside it counts, whatever leads there."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from simlog._foreign import Member, Opener, is_remote_file
from simlog._storage import Disk, Storage, in_order, storage_at
from simlog._store import DESCRIPTION, FRAME_FILE, is_scene
from simlog.errors import InputError, SceneNotFoundError, SimlogError
from simlog.scene import Run, Scene, source_of, storage_of

Place: TypeAlias = Storage | Member  # A scene is opened when it is wanted.

_DEEPEST = 4  # folders between the path and a scene
_MOST_NOTES = 12
_ZARR = {"zarr.json", ".zgroup", ".zarray"}


class _Opened(NamedTuple):
    run: Run
    stamp: str  # of its files, when they were opened


def _stamp(run: Run) -> str:
    try:
        return repr(source_of(run).revision()) if isinstance(run, Member) else ""
    except SimlogError as error:  # Its file has gone.
        return str(error)


class Finder:
    def __init__(self, source: Any, opener: Opener) -> None:
        self._source, self._opener = source, opener
        self._root: Storage | None = None
        if isinstance(source, Scene):
            self._root = storage_of(source)
        elif isinstance(source, str | os.PathLike) and os.fspath(source):
            self._root = storage_at(source, opener.storage_options)
        self.title = self._root.path if self._root else type(source).__name__
        self._fence: list[str] = []  # All that is served lies at or below one of these.
        if isinstance(self._root, Disk) and self._root.is_folder():
            self._fence = [self._root.canonical()]
        self._is_folder = bool(self._fence)
        # Other programs' files are slow to open, so that is done only when they have changed.
        self._listed: list[str] | None = None
        self._others: dict[str, _Opened] = {}  # by path
        self._unreadable: Mapping[str, SimlogError] = {}
        self._remarks: list[str] = []

    def find(self, *, is_first: bool = False) -> tuple[dict[str, Place], list[str]]:
        """The runs by name, and notes on what was left out. Only the first call raises."""
        root, files, notes = self._root, list[str](), list[str]()
        places: list[Place] = list(self._scenes(root, 0, files, notes)) if root else []
        if is_first and places and not files:
            self._opener.require_options_used([])
        if files or not root:
            try:
                self._reopen(files)
            except SimlogError as error:
                # A folder may be given its first scene later.
                is_empty = isinstance(error, SceneNotFoundError)
                if is_first and not places and not (is_empty and root and root.list()):
                    raise
                self._others, self._unreadable = {}, {}
                self._listed, self._remarks = (files, []) if is_empty else (None, [str(error)])
            others = [one.run for one in self._others.values()]
            if is_first and not places and not others:
                self._require_hope()
            notes += map(str, self._unreadable.values())
            notes += [one for one in self._remarks if not (places and "eft out" in one)]
            scenes = [storage_of(one) for one in others if isinstance(one, Scene)]
            places = [*(places or scenes), *(one for one in others if type(one) is Member)]
        notes = list(dict.fromkeys(notes))
        if len(notes) > _MOST_NOTES:
            notes[_MOST_NOTES:] = [f"And {len(notes) - _MOST_NOTES:,} more such notes."]
        return _named(places, root.path if root else ""), notes

    def _scenes(
        self, folder: Storage, depth: int, files: list[str], notes: list[str]
    ) -> Iterator[Storage]:
        """Also those whose run is unfinished, which a dataset leaves out."""
        is_store_or_part = folder.request_bytes and re.search(r"\.zarr$|\.\w+#", folder.path)
        try:
            if depth:
                self._require_inside(folder)
            names = None if is_store_or_part or is_remote_file(folder) else folder.list()
            is_one = bool(names) and is_scene(folder)
        except SimlogError as error:
            if not depth:
                raise
            notes.append(str(error))
            return
        if names is None or _ZARR.intersection(names):
            files.append(folder.path)
        elif is_one:
            yield folder
        elif depth < _DEEPEST:
            children = [folder.child(name) for name in sorted(names) if name[0] != "."]
            for found in in_order(
                lambda child: list(self._scenes(child, depth + 1, files, notes)),
                children,
                folder.requests,
            ):
                yield from found
        elif names:
            notes.append(
                f"Any scene in {folder.path} is left out, as it lies more than {_DEEPEST} folders "
                "deep. Give a path nearer to it."
            )

    def _require_hope(self) -> None:
        """A folder's files may only be unfinished, but an option will stay wrong."""
        for error in self._unreadable.values():
            if isinstance(error, InputError) or not self._is_folder:
                raise error

    def _opens(self, path: str) -> bool:
        with contextlib.suppress(SimlogError):
            return not self._opener.find(path, leave_out_unreadable=True).unreadable
        return False

    def _reopen(self, files: list[str]) -> None:
        """The run of a file that has not changed stays, and with it all that is known of it."""
        old = self._others
        before = {path: _stamp(one.run) for path, one in old.items()}
        is_same = files == self._listed and all(old[path].stamp == before[path] for path in old)
        if is_same and not any(map(self._opens, self._unreadable)):
            return
        found = self._opener.find(self._source, leave_out_unreadable=True)
        if not self._is_folder:  # A file, a pattern or a list names each of its runs.
            self._fence = [one.canonical() for run in found.runs for one in _files(run)]
        # A file that is being written may be unreadable for a moment.
        others = {
            path: one
            for path, one in old.items()
            if any(file.path in found.unreadable for file in _files(one.run))
        }
        refusals = []
        for run in found.runs:
            try:
                if isinstance(run, Member):
                    self._require_own(run)
            except SimlogError as error:
                refusals.append(str(error))
                continue
            opened = _Opened(run, _stamp(run))
            if run.path in old and opened.stamp == old[run.path].stamp:
                opened = old[run.path]
            elif run.path in old and _stamp(old[run.path].run) != before[run.path]:
                opened = _Opened(run, "")  # It has changed again while it was opened.
            others[run.path] = opened
        if refusals and not others and not self._is_folder:
            raise InputError(f"{refusals[0]} Give a folder that holds both.")
        self._listed, self._others, self._unreadable = files, others, found.unreadable
        self._remarks = (
            refusals + found._replace(runs=[one.run for one in others.values()]).warnings()
        )

    def _require_inside(self, place: Storage, whose: str = "") -> None:
        if isinstance(place, Disk):
            path = f"{place.canonical()}/"
            if not any(path.startswith(f"{one.rstrip('/')}/") for one in self._fence):
                where = f"{whose} is not shown: {place.path}" if whose else f"{place.path}"
                raise InputError(f"{where} leads out of {self.title}.")

    def _require_links_inside(self, place: Storage, whose: str, seen: set[str]) -> None:
        if not isinstance(place, Disk):
            return
        if place.is_link():
            self._require_inside(place, whose)
        if (names := place.list()) and (real := place.canonical()) not in seen:
            seen.add(real)
            for name in names:
                self._require_links_inside(place.child(name), whose, seen)

    def _require_own(self, member: Member) -> None:
        """A Zarr store may hold links, and an HDF5 file may take its values from other files."""
        for file in _files(member):
            self._require_inside(file, member.path)
            self._require_links_inside(file, member.path, set())
        for path in source_of(member).linked_paths():
            if "%" in os.path.dirname(path):  # a pattern, which may match a link
                raise InputError(f"{member.path} is not shown: {path} may lead anywhere.")
            place = Disk(os.path.abspath(os.path.dirname(path) if "%" in path else path))
            self._require_inside(place, member.path)
            self._require_links_inside(place, member.path, set())

    def require_scene_inside(self, scene: Storage) -> None:
        """It may have become a link since it was found. The user's own files in it are not read."""
        if isinstance(scene, Disk):
            self._require_inside(scene)
            for name in scene.list() or ():
                if name in ("store", DESCRIPTION) or FRAME_FILE.fullmatch(name):
                    self._require_links_inside(scene.child(name), scene.path, set())


def _files(run: Run) -> list[Storage]:
    """A scene is not opened for this, since it may be damaged."""
    return [storage_of(run)] if isinstance(run, Scene) else source_of(run).storages()


def _named(places: list[Place], root: str) -> dict[str, Place]:
    """By as much of their paths as tells them apart."""
    paths = [one.path for one in places]
    if not root or not all(path.startswith(f"{root}/") for path in paths):
        folders = [path.partition("#")[0].split("/")[:-1] for path in paths]
        shared = itertools.takewhile(lambda names: len({*names}) == 1, zip(*folders, strict=False))
        root = "/".join(names[0] for names in shared)
    names = (path.removeprefix(root).lstrip("/") for path in paths)
    return dict(zip(names, places, strict=True))
