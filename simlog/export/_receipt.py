"""The list of the files that a conversion wrote. `overwrite` deletes those, and no others."""

import json
import re
import secrets
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from simlog._storage import Status, Storage, in_order
from simlog._store import MANIFEST, PENDING, RECEIPT, UPLOADING
from simlog.errors import UNPARSABLE

_ANNOUNCEMENT = re.compile(rf"{re.escape(UPLOADING)}/[0-9a-f]+\.json")
_ZARR_ARRAY = re.compile(r"((?:[^/]+/)?frame/)zarr\.json")
# What opening a scene, or showing a folder, leaves behind.
_DISPOSABLE = re.compile(rf"(.*/)?(store/[^/]+\.lock|{MANIFEST}{PENDING}|\.DS_Store)")


def write_receipt(destination: Storage, files: Mapping[str, Status]) -> None:
    """Note the files of a finished conversion, each as it is now."""
    # Zarr's readers warn of a stray file in a group, but not of one beside an array's chunks.
    folder = next((match[1] for match in map(_ZARR_ARRAY.fullmatch, files) if match), "")
    stamps = {name: _stamp(status) for name, status in files.items()}
    destination.replace(folder + RECEIPT, json.dumps(stamps).encode())


def announce(destination: Storage, names: Iterable[str]) -> None:
    """Note files before they are uploaded, so that they are known after an interruption."""
    name = f"{UPLOADING}/{secrets.token_hex(8)}.json"
    destination.replace(name, json.dumps(dict.fromkeys(names)).encode())


def announced(destination: Storage, files: Collection[str]) -> dict[str, Any]:
    """The names that the announcements among `files` give."""
    return _read(destination, filter(_ANNOUNCEMENT.fullmatch, files))


def is_bookkeeping(name: str) -> bool:
    return name.rpartition("/")[2] == RECEIPT or name.startswith(f"{UPLOADING}/")


def not_converted(destination: Storage, files: Mapping[str, Status]) -> list[str]:
    """Those of a destination's files that no conversion wrote, or that have changed since."""
    stamps = _read(destination, (name for name in files if name.endswith(RECEIPT)))
    uploads = announced(destination, files)
    return [
        name
        for name, status in files.items()
        if stamps.get(name) != _stamp(status)
        and name not in uploads
        and name.removesuffix(PENDING) not in uploads
        and not (is_bookkeeping(name) or _DISPOSABLE.fullmatch(name))
    ]


def _stamp(status: Status) -> list[object]:
    return [status.size, str(status.version)]


def _read(destination: Storage, names: Iterable[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for text in in_order(destination.read, list(names), destination.requests):
        try:
            found.update(json.loads(text or b""))
        except UNPARSABLE:  # Then it vouches for no file.
            continue
    return found
