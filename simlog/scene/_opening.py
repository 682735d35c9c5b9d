"""Making scenes for `Scene.create` and `Scene.open`, and checking one that is there already."""

import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from simlog._model import TimeUnits, properties_of_each, shortened, value_text
from simlog._storage import Storage, disk_of
from simlog._store import (
    Store,
    checked_format,
    claim_scene,
    create_scene,
    empty_store,
    is_vacant,
    new_manifest,
)
from simlog.errors import InputError
from simlog.scene._script import copy_source


def create_stores(
    parent: Storage,
    format: str,
    time_units: TimeUnits | None,
    settings: Mapping[str, Any],
    properties: Any,
    count: int | None,
    with_source: bool,
) -> Iterator[Store]:
    """Make one scene in the next free folder, or the `count` scenes of a batch."""
    if count is not None and (not isinstance(count, numbers.Integral) or count < 1):
        raise InputError(f"count must be a whole number from 1 up, not {count!r}.")
    for own in properties_of_each(properties, count):
        manifest = new_manifest(checked_format(format), time_units, **settings)
        manifest.batched = count is not None
        storage = create_scene(parent, manifest, own, furnish=copy_source if with_source else None)
        yield empty_store(storage, manifest)


def create_if_vacant(
    place: Storage,
    format: str | None,
    time_units: TimeUnits | None,
    settings: Mapping[str, Any],
    properties: Mapping[str, Any],
) -> None:
    if is_vacant(place):
        manifest = new_manifest(checked_format(format or "log"), time_units, **settings)
        manifest.listed = True
        claim_scene(disk_of(place), manifest, properties)


def require_properties(path: str, given: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
    """A run may have added properties of its own, so those that were not given are passed over."""
    faults = [
        fault for key, value in given.items() for fault in _differences(key, value, stored, key)
    ]
    if faults:
        more = f"; and {len(faults) - 8} more" if len(faults) > 8 else ""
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
    elif not _is_same(value, stored[key]):
        was, now = (shortened(value_text(one), 60) for one in (stored[key], value))
        yield f"{name!r} is {was} there, and {now} here"


def _is_same(value: Any, stored: Any) -> bool:
    if isinstance(value, list) and isinstance(stored, list):
        return len(value) == len(stored) and all(map(_is_same, value, stored))
    if isinstance(value, dict) and isinstance(stored, dict):
        return value.keys() == stored.keys() and all(_is_same(value[k], stored[k]) for k in value)
    if isinstance(value, float) and isinstance(stored, float):
        # NaN is itself, and older scenes hold a float32's exact value instead of its printed one.
        with np.errstate(over="ignore"):
            return repr(stored) == repr(value) or stored in (value, float(np.float32(value)))
    return bool(value == stored)
