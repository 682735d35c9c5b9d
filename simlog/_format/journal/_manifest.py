"""The file that says what a scene is: its format, version, codec settings and annotations."""

import secrets
from collections.abc import Callable
from typing import Any

from google.protobuf.message import DecodeError

from simlog import records
from simlog._format.journal._locking import editing
from simlog._format.journal._names import MANIFEST
from simlog._model import TimeUnits, apply_settings
from simlog._storage import Storage, attempt
from simlog.errors import (
    CorruptSceneError,
    FormatVersionError,
    InputError,
    Malformed,
    SceneNotFoundError,
)
from simlog.proto.scene_pb2 import Manifest

VERSION = 3
FORMATS = ("log", "npz", "phiflow1")


def check_version(version: int, path: str) -> None:
    if version > VERSION:
        raise FormatVersionError(
            f"{path} has format version {version}, and this simlog reads up to version {VERSION}. "
            "Upgrade simlog to open it."
        )


def checked_format(format: str) -> str:
    if format not in FORMATS:
        raise InputError(f"format must be one of {FORMATS}, not {format!r}.")
    return format


def new_manifest(format: str, time_units: TimeUnits | None = None, **settings: Any) -> Manifest:
    """For a new scene. Raises for a format or a setting that is not valid."""
    manifest = Manifest(version=VERSION, identity=secrets.randbits(64), compression="fast")
    manifest.format = format
    apply_settings(settings, manifest)
    if time_units is not None:
        put_time_units(manifest, time_units)
    return manifest


def time_units_in(manifest: Manifest) -> TimeUnits | None:
    if not manifest.time_units:
        return None
    return TimeUnits(manifest.time_units, manifest.calendar or "standard")


def put_time_units(manifest: Manifest, units: TimeUnits) -> None:
    manifest.time_units = units.text
    manifest.calendar = "" if units.calendar == "standard" else units.calendar


def manifest_bytes(manifest: Manifest) -> bytes:
    return records.frame(manifest.SerializeToString()) * 2


def read_manifest(storage: Storage) -> Manifest | None:
    """None if there is no manifest."""
    data = storage.read(MANIFEST)
    if data is None:
        return None
    for offset in (0, len(data) // 2):
        try:
            manifest = Manifest.FromString(records.unframe(data, offset))
        except (Malformed, DecodeError):
            continue
        check_version(manifest.version, storage.path)
        if manifest.format in FORMATS:
            return manifest
    raise lost(storage)


def require_scene(storage: Storage, identity: int) -> Manifest | None:
    """The manifest, unless the scene that was opened has gone from its path.

    Another program's scene has the identity 0, and no manifest until simlog first changes it.
    """
    stored = read_manifest(storage)
    if identity:
        is_same = stored is not None and stored.identity == identity
    else:
        is_same = storage.exists() if stored is None else stored.format != "log"
    if not is_same:
        raise SceneNotFoundError(
            f"The scene that was opened at {storage.path} has been removed or moved. "
            "Open it, or the one that is there now, with Scene.at."
        )
    return stored


def lost(storage: Storage, name: str = MANIFEST) -> CorruptSceneError:
    return CorruptSceneError(
        f"{storage.path}/{name} is damaged or missing, and with it the scene's settings and "
        "annotations. `simlog repair` copies the frames to a new scene."
    )


def edit(storage: Storage, fallback: Manifest, change: Callable[[Manifest], None]) -> Manifest:
    """Apply `change` to the stored manifest, or to `fallback` in a scene that has none yet."""
    require_scene(storage, fallback.identity)  # before a lock file is made
    with attempt(f"change {storage.path}"), editing(storage):
        stored = require_scene(storage, fallback.identity)
        manifest = stored or Manifest.FromString(fallback.SerializeToString())
        manifest.identity = manifest.identity or secrets.randbits(64)
        change(manifest)
        storage.replace(MANIFEST, manifest_bytes(manifest))
    return manifest
