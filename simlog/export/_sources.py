"""What a conversion reads: one scene, several, or another tool's arrays."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from simlog._foreign import Arrays, arrays_in, container_kind
from simlog._storage import Storage, storage_at
from simlog._store import SCENE_NAME, open_store, scene_name
from simlog.data import Dataset
from simlog.errors import InputError, InputTypeError, SceneNotFoundError
from simlog.scene import Scene, reopened


class Cutting(NamedTuple):
    """How arrays become scenes and frames."""

    time_axis: int | str | None
    scene_axis: int | str | None
    static: tuple[str, ...]


class Sources(NamedTuple):
    scenes: list[tuple[str, Scene | Arrays]]  # with the name "" if it is to stand alone
    notes: Sequence[str] = ()


def find(
    source: Any, format: str | None, storage_options: Mapping[str, Any] | None, cutting: Cutting
) -> Sources:
    for axis in cutting[:2]:
        if not isinstance(axis, int | str | None) or isinstance(axis, bool):
            raise InputTypeError(f"An axis is given by its position or its name, not {axis!r}.")
    if isinstance(source, str | os.PathLike) and not isinstance(source, Scene):
        storage = storage_at(source, storage_options)
        if kind := container_kind(storage):
            if format is not None:
                raise InputError(f"source_format is for scenes, and {storage.path} is none.")
            return Sources(list(arrays_in(storage, kind, *cutting)))
        found = _at(storage)
    elif isinstance(source, Scene):
        found = Sources([("", reopened(source))])
    elif isinstance(source, Iterable) or hasattr(source, "scenes"):
        found = Sources(_named([reopened(scene) for scene in Dataset(source)]))
    else:
        raise InputTypeError(f"convert takes a path, a Scene or a Dataset, not {source!r}.")
    if cutting != (None, None, ()):
        raise InputError("time_axis, scene_axis and static are for HDF5 and Zarr, not for scenes.")
    if format is None:
        return found
    scenes: list[Any] = [(name, reopened(one, format)) for name, one in found.scenes]  # type: ignore[arg-type]
    return found._replace(scenes=scenes)


def _at(storage: Storage) -> Sources:
    names = storage.list()
    if not any(map(SCENE_NAME.fullmatch, names or ())):
        if not names:
            raise SceneNotFoundError(
                f"There is no scene, directory of scenes, HDF5 file or Zarr store at "
                f"{storage.path}."
            )
        open_store(storage, None)
        return Sources([("", Scene(storage))])
    scenes = Dataset.load(storage.path, storage_options=storage.options)
    others = [n for n in sorted(names or ()) if not (SCENE_NAME.fullmatch(n) or n[0] == ".")]
    listed = ", ".join(others[:8]) + ", ..." * (len(others) > 8)
    note = f"{storage.path} also holds {listed}. Only its scenes are converted."
    return Sources(_named(scenes), [note] if others else ())


def _named(scenes: Sequence[Scene]) -> list[tuple[str, Any]]:
    """Scenes keep their numbers, unless two have the same or one has none."""
    if not scenes:
        raise InputError("There are no scenes to convert.")
    names = [os.path.basename(scene.path) for scene in scenes]
    if len(set(names)) < len(names) or not all(map(SCENE_NAME.fullmatch, names)):
        names = [scene_name(number) for number in range(len(scenes))]
    return list(zip(names, scenes, strict=True))
