"""What a conversion reads: one scene, several, or another tool's arrays."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from simlog._foreign import arrays_in, container_kind
from simlog._storage import Storage, storage_at
from simlog._store import SCENE_NAME, open_store, scene_name
from simlog.data import Dataset
from simlog.errors import InputError, InputTypeError, SceneNotFoundError
from simlog.scene import Scene, reopened

# Each with its name, which is "" if it is to stand alone.
Named: TypeAlias = list[tuple[str, Any]]
# The time axis, the scene axis and the static arrays.
Cutting: TypeAlias = tuple[int | str | None, int | str | None, tuple[str, ...]]


def find(
    source: Any, format: str | None, options: Mapping[str, Any] | None, cutting: Cutting
) -> tuple[Named, list[str]]:
    """The scenes or `Arrays`, and notes for the user."""
    for axis in cutting[:2]:
        if not isinstance(axis, int | str | None) or isinstance(axis, bool):
            raise InputTypeError(f"An axis is given by its position or its name, not {axis!r}.")
    notes: list[str] = []
    if isinstance(source, Scene):
        scenes = [("", source)]
    elif isinstance(source, str | os.PathLike):
        storage = storage_at(source, options)
        if kind := container_kind(storage):
            if format is not None:
                raise InputError(f"source_format is for scenes, and {storage.path} is none.")
            return arrays_in(storage, kind, *cutting), notes
        scenes, notes = _at(storage)
    elif isinstance(source, Iterable) or hasattr(source, "scenes"):
        scenes = _named(Dataset(source))
    else:
        raise InputTypeError(f"convert takes a path, a Scene or a Dataset, not {source!r}.")
    if cutting != (None, None, ()):
        raise InputError("time_axis, scene_axis and static are for HDF5 and Zarr, not for scenes.")
    return [(name, reopened(scene, format)) for name, scene in scenes], notes


def _at(storage: Storage) -> tuple[Named, list[str]]:
    if not (names := storage.list()):
        raise SceneNotFoundError(
            f"There is no scene, directory of scenes, HDF5 file or Zarr store at {storage.path}."
        )
    if not any(map(SCENE_NAME.fullmatch, names)):
        open_store(storage, None)
        return [("", Scene(storage))], []
    scenes = Dataset.load(storage.path, storage_options=storage.options)
    others = [n for n in sorted(names) if not (SCENE_NAME.fullmatch(n) or n[0] == ".")]
    listed = ", ".join(others[:8]) + ", ..." * (len(others) > 8)
    note = f"{storage.path} also holds {listed}. Only its scenes are converted."
    return _named(scenes), [note] if others else []


def _named(scenes: Sequence[Scene]) -> Named:
    """Scenes keep their numbers, unless two have the same or one has none."""
    if not scenes:
        raise InputError("There are no scenes to convert.")
    names = [os.path.basename(scene.path) for scene in scenes]
    if len(set(names)) < len(names) or not all(map(SCENE_NAME.fullmatch, names)):
        names = [scene_name(number) for number in range(len(scenes))]
    return list(zip(names, scenes, strict=True))
