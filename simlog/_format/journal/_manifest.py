"""The file that says what a scene is: its format, version, codec settings and annotations."""

import secrets
from collections.abc import Callable, Iterable
from typing import Any

from google.protobuf.message import DecodeError

from simlog import records
from simlog._format.journal._fold import Fold, read_fold
from simlog._format.journal._locking import editing
from simlog._format.journal._names import MANIFEST, MARK, PENDING_MANIFEST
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
from simlog.records import Buffer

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
    return manifest_and_fold(storage, indexed=False)[0]


def manifest_and_fold(
    storage: Storage, *, indexed: bool = True
) -> tuple[Manifest | None, Fold | None]:
    """The fold is there if the scene is one file, which no writer has touched since."""
    data = storage.read(MANIFEST)
    if data is None and storage.has_file(MARK):
        data = storage.read(MANIFEST)  # It may have been unfolded a moment ago.
    elif data is None and (fold := read_fold(storage, searches=True, indexed=indexed)):
        is_being_uploaded = not storage.can_record and storage.has_file(PENDING_MANIFEST)
        if not is_being_uploaded:
            return _first_sound(storage, fold.manifests), fold
    if data is None:
        return None, None
    return _first_sound(storage, [data, data[len(data) // 2 :]]), None


def _first_sound(storage: Storage, copies: Iterable[Buffer]) -> Manifest:
    for copy in copies:
        try:
            manifest = Manifest.FromString(records.unframe(copy))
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
        was_folded = not storage.has_file(MANIFEST)
        storage.replace(MANIFEST, manifest_bytes(manifest))
        # The mark's file says that the manifest in the log counts no more.
        if not storage.has_file(MARK) and (
            fold := read_fold(storage, searches=was_folded, indexed=False)
        ):
            storage.replace(MARK, records.frame(fold.mark.SerializeToString()))
    return manifest
