"""A scene's TensorBoard runs: one writer for each summary key."""

import contextlib
import numbers
import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from simlog._model import Survey
from simlog._storage import Storage, uninterrupted
from simlog._store import Annotations, Store, checkpoints_in, inner_path, open_store, read_manifest
from simlog.errors import InputTypeError, listed, suggest, warn

if TYPE_CHECKING:
    from simlog.summary import SceneNotes, SummaryWriter

Key = str | int


def key_list(keys: Key | Iterable[Key]) -> list[Key]:
    return list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]


def _in_folder(sizes: Mapping[str, int], folder: str) -> dict[str, int]:
    return {os.path.basename(k): size for k, size in sizes.items() if os.path.dirname(k) == folder}


class _LastWritten:
    """Reads masks and coordinates for pictures. With a store of its own, it waits for no write."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._store: Store | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _LastWritten, (self._storage,)

    def __call__(self, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        if not names:
            return {}
        store = self._store = self._store or open_store(self._storage, None)
        store.refresh()
        survey = Survey(store)
        return {
            name: survey.last_written(name, sys.maxsize) for name in names if survey.has_leaf(name)
        }


class _Author:
    """Apart from `Summaries`, since a writer that referred to those would outlive its scene."""

    def __init__(self, storage: Storage) -> None:
        self.is_job, self._has_job, self._storage = False, False, storage

    def is_guest(self) -> bool:
        if not (self.is_job or self._has_job):
            self._has_job = bool(checkpoints_in(self._storage))
        return self._has_job and not self.is_job


class Summaries:
    def __init__(
        self, storage: Storage, require_scene: Callable[[], object], admits: Callable[[], bool]
    ) -> None:
        self.require_scene = require_scene
        self._admits = admits  # asked before each event. False while the script repeats itself.
        self.lock = threading.RLock()
        self._storage = storage
        self._writers: dict[str, SummaryWriter] = {}
        self._declared = Annotations(storage)
        self._last_written = _LastWritten(storage)
        self._author = _Author(storage)

    def _folder(self, key: Key) -> str:
        if not isinstance(key, str | numbers.Integral):
            raise InputTypeError(f"A summary key is a str or an int, not {key!r}.")
        return f"summary/{inner_path(str(key), 'summary key')}"

    def writer(self, key: Key) -> "SummaryWriter":
        return self._writer(self._folder(key))

    def _writer(self, folder: str) -> "SummaryWriter":
        path = f"{self._storage.path}/{folder}"
        writer = self._writers.get(path)
        return self._start(path, writer) if writer is None or writer.closed else writer

    @uninterrupted
    def _start(self, path: str, before: "SummaryWriter | None") -> "SummaryWriter":
        from simlog.summary import scene_writer

        with self.lock:
            if self._writers.get(path) is before or path not in self._writers:
                self._writers[path] = scene_writer(
                    path, self.require_scene, self._notes(), self._admits, self._author.is_guest
                )
            return self._writers[path]

    def silent(self, key: Key) -> "SummaryWriter":
        """The writer for every rank but the first. It checks its input, and writes nothing."""
        from simlog.summary import silent_writer

        path = f"{self._storage.path}/{self._folder(key)}"
        if path not in self._writers or self._writers[path].closed:
            self._writers[path] = silent_writer(path, self._notes())
        return self._writers[path]

    def join_job(self) -> None:
        """Flush. A return to a checkpoint withdraws what is logged from here on, until `close`."""
        self._author.is_job = True
        self.flush()  # Each tag's next point then takes the way that asks.

    def sizes(self) -> dict[str, int]:
        """Of all event files, by their paths in the scene.

        A checkpoint notes these and not a step, since tags may count in different units.
        """
        found = self._storage.walk("summary").items()
        return {name: one.size for name, one in found if "tfevents" in os.path.basename(name)}

    def withdraw_since(self, sizes: Mapping[str, int], at_end: Mapping[str, int] | None) -> None:
        """Withdraw the job's steps since the files had `sizes`. When it ended they had `at_end`."""
        now = self.sizes()
        if short := sorted({os.path.dirname(n) for n in sizes if now.get(n, 0) < sizes[n]}):
            warn(
                f"{self._storage.path} lacks summaries that were logged before its checkpoint, as "
                f"a copy of a running scene may. There will be a gap in {listed(short)}."
            )
        grown = [name for name, size in now.items() if size > sizes.get(name, 0)]
        for folder in sorted(set(map(os.path.dirname, grown))):
            from simlog.summary import withdraw_since

            ended = None if at_end is None else _in_folder(at_end, folder)
            withdraw_since(self._writer(folder), _in_folder(sizes, folder), ended)

    def _notes(self) -> "SceneNotes":
        from simlog.summary import SceneNotes

        manifest = read_manifest(self._storage)
        return SceneNotes(self._declared.declared(manifest) if manifest else {}, self._last_written)

    def refresh(self) -> None:
        """Tell the writers what the annotations are now."""
        with self.lock:
            if self._writers:
                from simlog.summary import set_notes

                said = self._notes()
                for writer in self._writers.values():
                    set_notes(writer, said)

    def existing(self, keys: Iterable[Key]) -> list[Key]:
        """The keys that have a folder. A job that was killed early may lack some, without error."""
        given = {key: self._storage.list(self._folder(key)) is not None for key in keys}
        others = set(self._storage.list("summary") or ()) - set(map(str, given))
        for key, exists in given.items():
            if not exists and (hint := suggest(str(key), sorted(others))).endswith("?"):
                warn(f"{self._storage.path} has no summary key {key!r}.{hint}")
        return [key for key, exists in given.items() if exists]

    def flush(self) -> None:
        with contextlib.ExitStack() as steps:  # One failure must not skip the others.
            for writer in self._writers.copy().values():
                if not writer.closed:
                    steps.callback(writer.flush)

    def close(self) -> None:
        with contextlib.ExitStack() as steps, self.lock:
            self._author.is_job = False
            while self._writers:
                steps.callback(self._writers.popitem()[1].close)
