"""Scenes as directories: making, recognising, listing and removing them."""

import contextlib
import errno
import functools
import os
import re
import secrets
from collections.abc import Callable, Mapping
from typing import Any

from simlog._format.journal import (
    DESCRIPTION,
    FRAME_FILE,
    MANIFEST,
    PENDING_MANIFEST,
    VERSION,
    Catalog,
    Store,
    editing,
    manifest_and_fold,
    manifest_bytes,
    read_manifest,
    segment_numbers,
)
from simlog._format.log import LogStore
from simlog._model import properties_bytes
from simlog._storage import Disk, Lock, Storage, attempt, in_order
from simlog.errors import (
    CorruptSceneError,
    FormatVersionError,
    InputError,
    SceneNotFoundError,
    StorageError,
)
from simlog.proto.scene_pb2 import Manifest

SCENE_NAME = re.compile(r"sim_(\d{6,})", re.ASCII)

_NOT_CONTENT = (".DS_Store", "lost+found")


def scene_name(number: int) -> str:
    return f"sim_{number:06d}"


def inner_path(name: str, what: str) -> str:
    """`name` without doubled or trailing slashes, if it stays inside the folder that it is in."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if not parts or ".." in parts or name.startswith("/") or "\0" in name or "\\" in name:
        raise InputError(f"The {what} {name!r} must be a relative path inside the scene.")
    return "/".join(parts)


def _numbered(names: list[str]) -> list[tuple[int, str]]:
    return sorted((int(match[1]), match[0]) for match in map(SCENE_NAME.fullmatch, names) if match)


def next_number(directory: Storage) -> int:
    matches = filter(None, map(SCENE_NAME.fullmatch, directory.list() or []))
    return max((int(match[1]) for match in matches), default=-1) + 1


# By path, the number that this process last gave to a scene in a directory that has many.
_last_numbers: dict[str, int] = {}
_MANY_SCENES = 256


def _first_candidate(directory: Disk) -> int:
    """`next_number`, but to list many scenes for each new one would take quadratic time."""
    last = _last_numbers.get(directory.path)
    if last is not None and directory.exists(scene_name(last)):
        return last + 1
    return next_number(directory)


def start_scene(
    place: Disk,
    manifest: Manifest,
    properties: Mapping[str, Any],
    furnish: Callable[[Disk], None] | None = None,
) -> None:
    """Make an empty and durable scene in a folder that nobody sees yet."""
    place.make_folder("store")
    place.write(MANIFEST, [manifest_bytes(manifest)])
    place.write(DESCRIPTION, [properties_bytes(properties)])
    if furnish is not None:
        furnish(place)
    place.sync_each([MANIFEST, DESCRIPTION, "store", ""])


def create_scene(
    directory: Storage,
    manifest: Manifest,
    properties: Mapping[str, Any],
    number: int | None = None,
    furnish: Callable[[Disk], None] | None = None,
) -> Disk:
    """Make a scene under the first free number from `number`, or after the highest in use.

    Among hundreds of scenes, it is the first free one after the last that this process made.
    It is built under a hidden name and then renamed, which only one of several racers can do.
    `furnish` gets the hidden folder, to add files that the scene must never be seen without.
    """
    if not isinstance(directory, Disk):
        raise InputError(
            f"Scenes are recorded on a local disk, and {directory.path} is a URL. Record locally, "
            "then upload with `simlog convert`."
        )
    hidden = f".creating-{secrets.token_hex(8)}"
    building = directory.child(hidden)
    with attempt(f"create a scene in {directory.path}"):
        try:
            is_next = number is None
            start_scene(building, manifest, properties, furnish)
            number = _first_candidate(directory) if number is None else number
            while not _claim(directory, hidden, scene_name(number)):
                number += 1
        except BaseException:
            building.delete_folder(ignore_errors=True)
            raise
        if is_next and number >= _MANY_SCENES:
            _last_numbers[directory.path] = number
        directory.sync()
    return directory.child(scene_name(number))


def claim_scene(place: Disk, manifest: Manifest, properties: Mapping[str, Any]) -> None:
    """Make a scene at exactly this place, unless there is one.

    The folder may be a mount point or the current directory, so it is filled and not replaced.
    The manifest is there first under another name, and the scene exists once it has its own.
    """
    with attempt(f"create a scene at {place.path}"):
        place.make_folder()
        with editing(place):
            if is_vacant(place):
                place.write(PENDING_MANIFEST, [manifest_bytes(manifest)], durable=True)
                place.sync("store")
                place.write(DESCRIPTION, [properties_bytes(properties)], durable=True)
                place.sync()
                place.rename(PENDING_MANIFEST, MANIFEST)
                place.sync("store")
        Disk(os.path.dirname(place.path)).sync()


def is_vacant(place: Storage) -> bool:
    """Whether it holds nothing, or only what `claim_scene` has begun."""
    if not place.can_record:
        return False
    names = {name for name in place.list() or () if name not in _NOT_CONTENT}
    inner = {f"store/{name}" for name in place.list("store") or () if not name.endswith(".lock")}
    if PENDING_MANIFEST in inner:
        names.discard(DESCRIPTION)
    return names <= {"store"} and inner <= {PENDING_MANIFEST}


def _claim(directory: Disk, hidden: str, name: str) -> bool:
    try:
        directory.rename(hidden, name)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
            return False
        raise
    return True


def is_scene(storage: Storage) -> bool:
    try:
        return read_manifest(storage) is not None or _format_without_manifest(storage) is not None
    except (CorruptSceneError, FormatVersionError):  # Opening it says so.
        return True


def _is_being_uploaded(storage: Storage, names: list[str]) -> bool:
    """Where a scene cannot be renamed into place, its manifest comes last."""
    return "store" in names and not storage.can_record


def _format_without_manifest(storage: Storage) -> str | None:
    names = storage.list() or []
    if _is_being_uploaded(storage, names) or (DESCRIPTION in names and is_vacant(storage)):
        return None
    has_files = any(map(FRAME_FILE.fullmatch, names))
    if "store" in names and segment_numbers(storage):
        return "npz" if has_files else "log"
    if DESCRIPTION in names and not has_files and storage.list("store") == []:
        return "log"  # It was folded, and has lost its one file.
    named = SCENE_NAME.fullmatch(os.path.basename(storage.path))
    return "unlogged" if has_files or (named and DESCRIPTION in names) else None


def scenes_in(directory: Storage) -> list[Storage]:
    return [storage for storage, _ in listing(directory)]


def listing(directory: Storage) -> list[tuple[Storage, int | None]]:
    """The numbered scenes, then by name those that `Scene.open` made, with their identities."""
    names = directory.list()
    if names is None:
        raise SceneNotFoundError(f"There is no directory {directory.path}.")
    numbered = [name for _, name in _numbered(names)]
    others = sorted({name for name in names if name[:1] not in "."} - {*numbered})
    found = in_order(functools.partial(_listed, directory), numbered + others, directory.requests)
    return list(filter(None, found))


def _listed(directory: Storage, name: str) -> tuple[Storage, int | None] | None:
    storage = directory.child(name)
    is_numbered = SCENE_NAME.fullmatch(name) is not None
    try:
        manifest = read_manifest(storage)
    except (CorruptSceneError, FormatVersionError):  # Opening it says so.
        return storage, None
    except StorageError as error:  # Another user's folder is not one of these scenes.
        if is_numbered or not isinstance(error.__cause__, PermissionError):
            raise
        return None
    if manifest is None:
        return (storage, None) if is_numbered and _format_without_manifest(storage) else None
    is_listed = is_numbered or manifest.listed or manifest.listed_as == name
    return (storage, manifest.identity) if is_listed else None


def inherit_from(copy: Manifest, source: Store) -> None:
    """Its origin, and its listing: under the source's name alone, and so never beside it."""
    with contextlib.suppress(CorruptSceneError):
        copy.origin = source.manifest.origin or source.manifest.identity
        name = os.path.basename(source.path)
        copy.listed_as = name if source.manifest.listed else source.manifest.listed_as


def open_store(storage: Storage, format: str | None) -> Store:
    try:
        manifest, fold = manifest_and_fold(storage)
        stored = manifest.format if manifest else _format_without_manifest(storage)
    except CorruptSceneError:
        manifest = fold = None
        stored = "npz" if any(map(FRAME_FILE.fullmatch, storage.list() or [])) else "log"
    if stored is None:
        raise _not_a_scene(storage)
    if stored == "unlogged":
        stored = "npz" if format in (None, "log") else str(format)
        manifest = Manifest(version=VERSION, format=stored, compression="fast", unlogged=True)
    if format is not None and (format == "log") != (stored == "log"):
        raise InputError(
            f"{storage.path} has the format {stored!r}, not {format!r}. "
            "`simlog convert` changes it."
        )
    store = _store(storage, manifest, format or stored)
    if fold is not None:
        store.show_fold(fold)
    return store


def empty_store(storage: Storage, manifest: Manifest) -> Store:
    """Of a scene that has just been made."""
    store = _store(storage, manifest, manifest.format)
    store.show(Catalog(storage.path))
    return store


def _store(storage: Storage, manifest: Manifest | None, format: str) -> Store:
    if format == "log":
        return LogStore(storage, manifest)
    from simlog._format.npz import NpzStore  # Late, as it brings zipfile and ISA-L.

    return NpzStore(storage, manifest, format)


def _not_a_scene(storage: Storage) -> SceneNotFoundError:
    names, path = storage.list(), storage.path
    if names is None and storage.can_record and storage.exists():
        return SceneNotFoundError(f"{path} is a file, not a scene. `simlog convert` makes it one.")
    if names is None:
        return SceneNotFoundError(f"There is no scene at {path}: no such directory.")
    if inside := scenes_in(storage) or [storage.child(name) for _, name in _numbered(names)]:
        return SceneNotFoundError(
            f"{path} is not a scene, but a directory of them. Open one, such as "
            f"{inside[0].path}, or use Scene.list."
        )
    # This hint is not worth a request for each name.
    folders = [] if storage.request_bytes else sorted(n for n in names if n[0] != ".")
    if below := [f"{path}/{name}" for name in folders if _holds_scenes(storage, name)]:
        return SceneNotFoundError(
            f"{path} is not a scene, and its scenes lie one level further down, in "
            f"{', '.join(below[:4])}{', ...' * (len(below) > 4)}"
        )
    upload = " Its upload may be unfinished." * _is_being_uploaded(storage, names)
    return SceneNotFoundError(f"{path} is not a scene: it has no {MANIFEST}.{upload}")


def _holds_scenes(storage: Storage, name: str) -> bool:
    try:
        return bool(_numbered(storage.list(name) or []))
    except OSError:  # A folder that cannot be listed gives no hint.
        return False


def check_removable(scene: Disk, format: str) -> None:
    """Another program's scene is known only by its file names, so be sure before deleting it."""
    path = scene.path
    if scene.is_link():
        raise InputError(f"{path} is a link. Remove the link, or the scene that it points to.")
    names = scene.list() or []
    named = SCENE_NAME.fullmatch(os.path.basename(path))
    if _numbered(names) or not (named or format == "log" or DESCRIPTION in names):
        raise InputError(f"{path} may hold more than one scene's files, so it is not removed.")


def remove_scene(scene: Disk, lock: Lock) -> None:
    """The scene vanishes at once, so that an interruption leaves no half of it."""
    folder, name = os.path.split(scene.path)
    parent, hidden = Disk(folder), f".removing-{secrets.token_hex(8)}"
    with attempt(f"remove {scene.path}"):
        try:
            parent.rename(name, hidden)
        finally:  # NFS cannot delete a folder in which a file is open.
            lock.release()
        parent.delete_folder(hidden)
