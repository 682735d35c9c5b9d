"""`Scene.open`: making the scene at a path, or checking the one that is there."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from simlog._model import shortened, value_text
from simlog._storage import Storage, disk_of
from simlog._store import checked_format, claim_scene, is_vacant, new_manifest
from simlog.errors import InputError


def claim(
    place: Storage, format: str | None, settings: Mapping[str, Any], properties: Mapping[str, Any]
) -> None:
    if is_vacant(place):
        manifest = new_manifest(checked_format(format or "log"), **settings)
        manifest.listed = True
        claim_scene(disk_of(place), manifest, properties)


def require_properties(path: str, given: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
    """A run may have added properties of its own, so those that were not given are passed over."""
    faults = [
        fault for key, value in given.items() for fault in _differences(key, value, stored, key)
    ]
    if faults:
        more = f"; and {len(faults) - 8} more" * (len(faults) > 8)
        raise InputError(
            f"{path} was recorded with other properties: {'; '.join(faults[:8])}{more}. Open "
            "another path for a new run, or change the stored ones with put_properties."
        )


def _differences(name: str, value: Any, stored: Mapping[str, Any], key: str) -> Iterator[str]:
    if key not in stored:
        yield f"it has no {name!r}"
    elif isinstance(value, dict) and isinstance(inner := stored[key], dict):
        for one in value:
            yield from _differences(f"{name}.{one}", value[one], inner, one)
        yield from (f"it also has '{name}.{one}'" for one in inner if one not in value)
    elif value != stored[key] and json.dumps(value) != json.dumps(stored[key]):  # NaN is itself.
        was, now = (shortened(value_text(one), 60) for one in (stored[key], value))
        yield f"{name!r} is {was} there, and {now} here"
