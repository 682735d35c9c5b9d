"""A scene's TensorBoard runs: one writer for each summary key."""

import contextlib
import numbers
import threading
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from simlog._storage import Storage
from simlog._store import declared_in, inner_path, read_manifest
from simlog.errors import InputTypeError, suggest

if TYPE_CHECKING:
    from simlog.summary import SummaryWriter

Key = str | int


def key_list(keys: Key | Iterable[Key]) -> list[Key]:
    return [keys] if isinstance(keys, str | int) else list(keys)


class Summaries:
    def __init__(self, storage: Storage) -> None:
        self.lock = threading.RLock()
        self._storage = storage
        self._writers: dict[str, SummaryWriter] = {}

    def _folder(self, key: Key) -> str:
        if not isinstance(key, str | numbers.Integral):
            raise InputTypeError(f"A summary key is a str or an int, not {key!r}.")
        return f"summary/{inner_path(str(key), 'summary key')}"

    def writer(self, key: Key) -> "SummaryWriter":
        path = f"{self._storage.path}/{self._folder(key)}"
        writer = self._writers.get(path)
        if writer is None or writer.closed:
            from simlog.summary import SummaryWriter, set_annotated_dims

            with self.lock:
                if self._writers.get(path) is writer:
                    dims = self._annotated_dims()
                    self._writers[path] = SummaryWriter(path)
                    set_annotated_dims(self._writers[path], dims)
                writer = self._writers[path]
        return writer

    def _annotated_dims(self) -> dict[str, Any]:
        manifest = read_manifest(self._storage)
        annotations = declared_in(manifest, self._storage) if manifest else {}
        return {name: one["dims"] for name, one in annotations.items() if "dims" in one}

    def refresh(self) -> None:
        """Tell the writers what the annotations are now."""
        with self.lock:
            if self._writers:
                from simlog.summary import set_annotated_dims

                dims = self._annotated_dims()
                for writer in self._writers.values():
                    set_annotated_dims(writer, dims)

    def existing(self, keys: Iterable[Key]) -> list[Key]:
        """Those that have a run. A run that was killed early may lack some, so it is no error."""
        given = {key: self._storage.list(self._folder(key)) is not None for key in keys}
        others = set(self._storage.list("summary") or ()) - set(map(str, given))
        for key, exists in given.items():
            if not exists and (hint := suggest(str(key), sorted(others))).endswith("?"):
                warnings.warn(
                    f"{self._storage.path} has no summary key {key!r}.{hint}", stacklevel=3
                )
        return [key for key, exists in given.items() if exists]

    def flush(self) -> None:
        with contextlib.ExitStack() as steps:  # One failure must not skip the others.
            for writer in self._writers.copy().values():
                if not writer.closed:
                    steps.callback(writer.flush)

    def close(self) -> None:
        with contextlib.ExitStack() as steps, self.lock:
            while self._writers:
                steps.callback(self._writers.popitem()[1].close)
