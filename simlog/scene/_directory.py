"""Scenes as directories: making, recognising, listing and removing them."""

import errno
import glob
import os
import re
import secrets
import shutil
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from simlog.errors import CorruptSceneError, InputError, SceneNotFoundError
from simlog.proto.scene_pb2 import Manifest
from simlog.scene import _manifest, _properties, _scan
from simlog.scene._files import Files, attempt, sync_path, write_file
from simlog.scene._log import LogStore
from simlog.scene._npz_names import FRAME_FILE
from simlog.scene._store import Store

SCENE_NAME = re.compile(r"sim_(\d{6,})", re.ASCII)
UNFINISHED = "store/unfinished"  # in a sweep's scene, until its run has finished

_REMOTE_THREADS = 16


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


def next_number(directory: Files) -> int:
    taken = _numbered(directory.list() or [])
    return taken[-1][0] + 1 if taken else 0


def create(
    directory: Files,
    manifest: Manifest,
    properties: Mapping[str, Any],
    number: int | None = None,
    furnish: Callable[[str], None] | None = None,
) -> Files:
    """Make a scene under the first free number from `number`, or after the highest in use.

    It is built under a hidden name and then renamed, which only one of several racers can do.
    `furnish` gets the hidden path, to add files that the scene must never be seen without.
    """
    if not directory.is_local:
        raise InputError(
            f"Scenes are recorded on a local disk, and {directory.path} is a URL. Record locally, "
            "then upload with `simlog convert`."
        )
    building = f"{directory.path}/.creating-{secrets.token_hex(8)}"
    with attempt(f"create a scene in {directory.path}"):
        try:
            os.makedirs(f"{building}/store")
            write_file(f"{building}/{_manifest.NAME}", [_manifest.to_bytes(manifest)], durable=True)
            description = _properties.to_bytes(properties)
            write_file(f"{building}/{_properties.NAME}", [description], durable=True)
            if furnish is not None:
                furnish(building)
            sync_path(f"{building}/store")
            sync_path(building)
            number = next_number(directory) if number is None else number
            while not _claim(building, f"{directory.path}/{scene_name(number)}"):
                number += 1
        except BaseException:
            shutil.rmtree(building, ignore_errors=True)
            raise
        sync_path(directory.path)
    return directory.child(scene_name(number))


def _claim(building: str, path: str) -> bool:
    try:
        os.rename(building, path)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
            return False
        raise
    return True


def is_scene(files: Files) -> bool:
    return files.read(_manifest.NAME) is not None or _format_without_manifest(files) is not None


def _format_without_manifest(files: Files) -> str | None:
    names = files.list() or []
    if "store" in names and _scan.segment_numbers(files):
        if not files.is_local:  # The manifest is uploaded last.
            return None
        return "npz" if any(map(FRAME_FILE.fullmatch, names)) else "log"
    if "store" in names and not files.is_local:
        return None
    named = SCENE_NAME.fullmatch(os.path.basename(files.path))
    if any(map(FRAME_FILE.fullmatch, names)) or (named and _properties.NAME in names):
        return "unlogged"
    return None


def scenes_in(directory: Files) -> list[Files]:
    names = directory.list()
    if names is None:
        raise SceneNotFoundError(f"There is no directory {directory.path}.")
    candidates = [directory.child(name) for _, name in _numbered(names)]
    if directory.is_local:
        return [files for files in candidates if is_scene(files)]
    with ThreadPoolExecutor(_REMOTE_THREADS) as pool:
        found = list(pool.map(is_scene, candidates))
    return [files for files, is_one in zip(candidates, found, strict=True) if is_one]


def open_store(files: Files, format: str | None) -> Store:
    try:
        manifest = _manifest.read(files)
        stored = manifest.format if manifest else _format_without_manifest(files)
    except CorruptSceneError:
        manifest = None
        stored = "npz" if any(map(FRAME_FILE.fullmatch, files.list() or [])) else "log"
    if stored is None:
        raise _not_a_scene(files)
    if stored == "unlogged":
        stored = "npz" if format in (None, "log") else str(format)
        manifest = Manifest(
            version=_manifest.VERSION, format=stored, compression="fast", unlogged=True
        )
    if format is not None and (format == "log") != (stored == "log"):
        raise InputError(
            f"{files.path} has the format {stored!r}, not {format!r}. `simlog convert` changes it."
        )
    if stored == "log":
        return LogStore(files, manifest, stored)
    from simlog.scene._npz import NpzStore

    return NpzStore(files, manifest, format or stored)


def _not_a_scene(files: Files) -> SceneNotFoundError:
    names = files.list()
    if names is None:
        return SceneNotFoundError(f"There is no scene at {files.path}: no such directory.")
    if inside := _numbered(names):
        return SceneNotFoundError(
            f"{files.path} is not a scene, but a directory of them. Open one, such as "
            f"{files.path}/{inside[0][1]}, or use Scene.list."
        )
    if files.is_local and (below := sorted(glob.glob("*/sim_*/", root_dir=files.path))):
        folders = list(dict.fromkeys(f"{files.path}/{one.partition('/')[0]}" for one in below))
        return SceneNotFoundError(
            f"{files.path} is not a scene, and its scenes lie one level further down, in "
            f"{', '.join(folders[:4])}{', ...' * (len(folders) > 4)}"
        )
    upload = " Its upload may be unfinished." if "store" in names and not files.is_local else ""
    return SceneNotFoundError(f"{files.path} is not a scene: it has no {_manifest.NAME}.{upload}")


def check_removable(store: Store) -> None:
    """Another program's scene is known only by its file names, so be sure before deleting it."""
    path = store.files.path
    if os.path.islink(path):
        raise InputError(f"{path} is a link. Remove the link, or the scene that it points to.")
    names = store.files.list() or []
    named = SCENE_NAME.fullmatch(os.path.basename(path))
    if _numbered(names) or not (named or store.format == "log" or _properties.NAME in names):
        raise InputError(f"{path} may hold more than one scene's files, so it is not removed.")


def remove(files: Files) -> None:
    """The scene vanishes at once, so that an interruption leaves no half of it."""
    hidden = f"{os.path.dirname(files.path)}/.removing-{secrets.token_hex(8)}"
    with attempt(f"remove {files.path}"):
        os.rename(files.path, hidden)
        shutil.rmtree(hidden)
