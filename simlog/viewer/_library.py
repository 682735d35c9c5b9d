"""The runs under a path, as they come and go. A request can name only what is listed here."""

import contextlib
import functools
import itertools
import json
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

from simlog._foreign import Member, Reading, find_runs, warnings_for
from simlog._model import shortened
from simlog._storage import Disk, Storage, in_order, storage_at
from simlog._store import WRITE_LOCK, is_scene
from simlog.errors import InputError, MissingDataError, SceneNotFoundError, SimlogError
from simlog.scene import Run, Scene, source_of, storage_of
from simlog.viewer._question import Answer, Question
from simlog.viewer._recording import Recording

_DEEPEST = 4  # folders between the path and a scene
_MOST_OPEN = 12
_ROW_SECONDS = 2  # for which a row of the table counts as fresh
_ZARR = {"zarr.json", ".zgroup", ".zarray"}


class Library:
    def __init__(self, source: Any, reading: Reading, options: Mapping[str, Any] | None) -> None:
        self._source, self._reading, self._options = source, reading, options
        self._root: Storage | None = None
        if isinstance(source, Scene):
            self._root = storage_of(source)
        elif isinstance(source, str | os.PathLike) and os.fspath(source):
            self._root = storage_at(source, options)
        self.title = self._root.path.partition("?")[0] if self._root else type(source).__name__
        self._places: dict[str, Storage | Run] = {}
        self._foreign: tuple[object, list[Run], list[str]] = None, [], []
        self._open: dict[str, Recording] = {}  # the most recently used last
        self._rows: dict[str, tuple[float, Answer]] = {}
        self._listing, self._opening = threading.Lock(), threading.Lock()
        self._notes: list[str] = []
        self._list(is_first=True)

    def _list(self, *, is_first: bool = False) -> None:
        start, root = time.monotonic(), self._root
        notes: list[str] = []
        others: list[str] = []
        scenes = list(self._scenes(root, 0, others, notes)) if root else []
        places: list[Storage | Run] = [*scenes]
        if is_first and scenes and not others and self._reading[:4] != Reading()[:4]:
            raise InputError("layout, time_axis, scene_axis and static are not for scenes.")
        if others or not root:
            try:
                runs, more = self._others(others)
                notes += [one for one in more if not (scenes and "eft out" in one)]
                places += [one for one in runs if not scenes or isinstance(one, Member)]
            except SimlogError as error:
                # A folder may be given its first scene later.
                may_come = isinstance(error, SceneNotFoundError) and root and root.list()
                if is_first and not (scenes or may_come):
                    raise
                notes += [] if isinstance(error, SceneNotFoundError) else [str(error)]
                places += [] if may_come else self._foreign[1]
        self._places = _named(places, root.path if root else "")
        self._notes = list(dict.fromkeys(notes))[:12]
        # Looking for new runs takes at most a tenth of the time.
        self._due = time.monotonic() + max(0.5, 10 * (time.monotonic() - start))

    def _scenes(
        self, folder: Storage, depth: int, others: list[str], notes: list[str]
    ) -> Iterator[Storage]:
        """Also those whose run is unfinished, which a dataset leaves out."""
        if depth and self._leads_out(folder):
            notes.append(f"{folder.path} is left out: it is a link that leads out of the path.")
            return
        is_file = re.search(r"\.(h5|hdf5|nc|npy|zarr)($|[?#])", folder.path)
        try:
            names = None if is_file and folder.request_bytes else folder.list()
            is_one = bool(names) and is_scene(folder)
        except SimlogError as error:
            if not depth:
                raise
            notes.append(str(error))
            return
        if names is None or _ZARR.intersection(names):
            others.append(folder.path)
        elif is_one:
            yield folder
        elif depth < _DEEPEST:
            children = [folder.child(name) for name in sorted(names) if name[0] != "."]
            for found in in_order(
                lambda child: list(self._scenes(child, depth + 1, others, notes)),
                children,
                folder.requests,
            ):
                yield from found

    def _leads_out(self, place: Storage) -> bool:
        root = self._root
        if not isinstance(root, Disk) or not root.is_folder():
            return False
        return not f"{place.canonical()}/".startswith(f"{root.canonical().rstrip('/')}/")

    def _others(self, files: list[str]) -> tuple[list[Run], list[str]]:
        """Other programs' files are slow to open, so that is done only when they have changed."""

        def stamp(runs: list[Run]) -> object:
            members = (one for one in runs if isinstance(one, Member))
            return sorted(files), repr([source_of(one).revision() for one in members])

        with contextlib.suppress(SimlogError):  # A file has gone.
            if self._foreign[0] == stamp(self._foreign[1]):
                return self._foreign[1:]
        try:
            runs, notes = find_runs(self._source, self._reading, self._options)
        except SceneNotFoundError:
            if hasattr(self, "_due"):
                self._foreign = stamp([]), [], []
            raise
        runs = [run for run in runs if not any(map(self._leads_out, _files(run)))]
        self._foreign = stamp(runs), runs, warnings_for(runs, notes)
        return self._foreign[1:]

    def _run(self, name: str) -> Run:
        if (place := self._places.get(name)) is None:
            raise MissingDataError(f"There is no run {shortened(name, 80)!r} in {self.title}.")
        # A handle of our own, which no writer shares.
        place = storage_of(place) if isinstance(place, Scene) else place
        return Scene(place) if isinstance(place, Storage) else place

    def open(self, name: str, *, refresh: bool = False) -> Recording:
        run = self._run(name)
        with self._opening:
            found = self._open.pop(name, None)
            if found is not None and refresh:
                found = found.refreshed(run)
            self._open[name] = found = found or Recording(name, run)
            while len(self._open) > _MOST_OPEN:
                del self._open[next(iter(self._open))]
        return found

    def recordings(self, question: Question) -> list[Recording]:
        if not question.runs:
            raise InputError("The question names no run.")
        return list(map(self.open, question.runs))

    def pulse(self, question: Question) -> Answer:
        """What has changed. The page asks every second."""
        if time.monotonic() > self._due and self._listing.acquire(blocking=False):
            try:
                self._list()
            finally:
                self._listing.release()
        revisions = []
        for name in question.runs:
            try:
                revisions.append(self.open(name, refresh=True).revision)
            except SimlogError as error:
                revisions.append(str(error))
        names = list(self._places)
        listing = str(hash(tuple(names)))
        found = {"title": self.title, "listing": listing, "revisions": revisions}
        return found | {"notes": self._notes, "names": None if listing == question.known else names}

    def table(self, question: Question) -> Answer:
        """A row for each run, as far as they have been read. The oldest rows are read anew."""
        deadline, names = question.deadline(), list(self._places)
        rows = self._rows = {name: self._rows[name] for name in names if name in self._rows}
        for name in sorted(names, key=lambda name: rows.get(name, (0,))[0]):
            now = time.monotonic()
            if now > deadline or (name in rows and now < rows[name][0] + _ROW_SECONDS):
                break
            rows[name] = now, self._row(name)
        found = [rows[name][1] for name in names if name in rows]
        return {"rows": found, "done": len(found) / len(names) if names else 1}

    def _row(self, name: str) -> Answer:
        row: Answer = {"name": name, "properties": []}
        try:
            run = self._run(name)
            row["properties"] = list(flattened(run.properties))
            row["frames"] = len(frames := source_of(run).frames())
            row["time"] = source_of(run).times(frames[-1:])[0] if len(frames) else None
            row["writing"] = isinstance(run, Scene) and storage_of(run).is_locked(WRITE_LOCK)
        except SimlogError as error:
            row["error"] = str(error)
        return row


def _files(run: Run) -> list[Storage]:
    if isinstance(run, Scene):
        return [storage_of(run)]
    files = getattr(source_of(run), "files", ())
    return [one.storage for one in files if hasattr(one, "storage")]


def _named(places: list[Storage | Run], root: str) -> dict[str, Storage | Run]:
    """By as much of their paths as tells them apart."""
    paths = [re.sub(r"\?[^#]*", "", one.path) if "://" in one.path else one.path for one in places]
    if not all(path.startswith(f"{root}/") for path in paths) or not root:
        folders = [path.partition("#")[0].split("/")[:-1] for path in paths]
        shared = itertools.takewhile(lambda names: len({*names}) == 1, zip(*folders, strict=False))
        root = "/".join(names[0] for names in shared)
    names = map(functools.partial(_below, root), paths)
    return dict(zip(names, places, strict=True))


def _below(root: str, path: str) -> str:
    return path.removeprefix(root).lstrip("/")


def flattened(properties: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """As text, since JavaScript's numbers would round a seed."""
    for key, value in properties.items():
        if isinstance(value, dict) and value:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield prefix + key, shortened(text, 200)
