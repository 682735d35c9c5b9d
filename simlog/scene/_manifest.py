"""The file that says what a scene is: its format, version, codec settings and annotations."""

import json
import secrets
from collections.abc import Callable
from typing import Any

from google.protobuf.message import DecodeError

from simlog import records
from simlog.errors import CorruptSceneError, FormatVersionError, InputError
from simlog.proto.scene_pb2 import Manifest
from simlog.scene._files import Files, attempt, replace_file
from simlog.scene._locks import editing

VERSION = 1
NAME = "store/manifest"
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


def new(format: str) -> Manifest:
    identity = secrets.randbits(64)
    return Manifest(version=VERSION, identity=identity, format=format, compression="fast")


def to_bytes(manifest: Manifest) -> bytes:
    return records.frame(manifest.SerializeToString()) * 2


def read(files: Files) -> Manifest | None:
    """None if there is no manifest."""
    data = files.read(NAME)
    if data is None:
        return None
    for offset in (0, len(data) // 2):
        try:
            manifest = Manifest.FromString(records.unframe(data, offset))
        except (records.ShortRecord, records.BadRecord, DecodeError):
            continue
        check_version(manifest.version, files.path)
        if manifest.format in FORMATS:
            return manifest
    raise lost(files)


def lost(files: Files) -> CorruptSceneError:
    return CorruptSceneError(
        f"{files.path}/{NAME} is damaged or missing, and with it the scene's settings and "
        "annotations. `simlog repair` copies the frames to a new scene."
    )


def annotations(manifest: Manifest, files: Files) -> dict[str, dict[str, Any]]:
    try:
        stored = json.loads(manifest.annotations or "{}")
        return {name: dict(values.items()) for name, values in stored.items()}
    except (ValueError, AttributeError, RecursionError):
        raise lost(files) from None


def edit(files: Files, fallback: Manifest, change: Callable[[Manifest], None]) -> Manifest:
    """Apply `change` to the stored manifest, or to `fallback` in a scene that has none yet."""
    with attempt(f"change {files.path}"), editing(files.path):
        manifest = read(files) or Manifest.FromString(fallback.SerializeToString())
        manifest.identity = manifest.identity or secrets.randbits(64)
        change(manifest)
        replace_file(f"{files.path}/{NAME}", to_bytes(manifest))
    return manifest
