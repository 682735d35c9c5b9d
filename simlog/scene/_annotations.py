"""What a leaf's axes mean: their names, the units, the bounds and the boundary."""

import json
import math
from collections.abc import Mapping
from typing import Any

from simlog.errors import InputError, InputTypeError
from simlog.proto.scene_pb2 import Manifest
from simlog.scene import _manifest
from simlog.scene._leaves import NUMERIC
from simlog.scene._properties import to_json
from simlog.scene._store import Store
from simlog.struct._trace import Trace

KEYS = ("dims", "units", "bounds", "boundary")
_LETTERS = set("txyzc")  # "xy" names two axes, and "time" one.


def checked(name: str, given: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(name, str):
        raise InputTypeError(f"annotate takes the name of a leaf, not {name!r}.")
    values = to_json(Trace({k: v for k, v in given.items() if v is not None}), "annotation")
    if isinstance(values.get("dims"), str):
        text = values["dims"]
        values["dims"] = list(text) if set(text) <= _LETTERS else text.replace(",", " ").split()
    dims, bounds = values.get("dims", []), values.get("bounds", [])
    if not isinstance(dims, list) or not all(isinstance(dim, str) and dim for dim in dims):
        raise InputTypeError(f"The dims of {name!r} must be a name for each axis, not {dims!r}.")
    if len(set(dims)) < len(dims):
        raise InputError(f"The dims of {name!r} repeat a name: {dims}.")
    if not isinstance(values.get("units", ""), str):
        raise InputTypeError(f"The units of {name!r} must be text, not {values['units']!r}.")
    if _is_interval(bounds):
        bounds = values["bounds"] = [bounds]
    intervals = list(bounds.values()) if isinstance(bounds, dict) else bounds
    if not isinstance(intervals, list) or not all(map(_is_interval, intervals)):
        raise InputError(
            f"The bounds of {name!r} must be a finite (lower, upper) for each axis in space, as a "
            f"list or as a dict by the axis's name, not {bounds!r}."
        )
    return values


def _is_interval(pair: Any) -> bool:
    return (
        isinstance(pair, list)
        and len(pair) == 2
        and all(isinstance(end, int | float) and math.isfinite(end) for end in pair)
    )


def update(store: Store, name: str, values: dict[str, Any]) -> None:
    with store.lock:
        views = [view for view, _ in store.catalog.views()] + [store.static().view]
    leaves = [view.leaves[name][1] for view in views if name in view.leaves]
    # Text, files from elsewhere and those in PhiFlow 1's convention do not show their axes here.
    known = [leaf for leaf in leaves if leaf.dtype is not None and leaf.kind in NUMERIC]
    axes = {leaf.ndim for leaf in known if store.format != "phiflow1"}
    if "dims" in values and axes and len(values["dims"]) not in axes:
        raise InputError(f"The leaf {name!r} has {min(axes)} axes, but dims is {values['dims']}.")

    def change(manifest: Manifest) -> None:
        stored = _manifest.annotations(manifest, store.files)
        stored[name] = {**stored.get(name, {}), **values}
        manifest.annotations = json.dumps(stored)

    store.edit_manifest(change)


def collect(store: Store) -> dict[str, dict[str, Any]]:
    """What the leaves say of themselves, overlaid with what `annotate` was told."""
    found: dict[str, dict[str, Any]] = {}
    with store.lock:
        views = [view for view, _ in store.catalog.views()] + [store.static().view]
    for view in views:
        for node in (*view.containers.values(), *(node for _, node in view.leaves.values())):
            about = json.loads(node.about or "{}")
            parts = {f"{node.name}.{key}": one for key, one in about.get("parts", {}).items()}
            for name, described in {node.name: about, **parts}.items():
                if values := {key: described[key] for key in KEYS if key in described}:
                    found.setdefault(name, values)
    for name, values in _manifest.annotations(store.manifest, store.files).items():
        found[name] = {**found.get(name, {}), **values}
    return found


def bounds_by_dim(annotation: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    """The bounds by the name of their axis. A list of bounds belongs to the first dims."""
    bounds = annotation.get("bounds") or {}
    if not isinstance(bounds, dict):
        bounds = dict(zip(annotation.get("dims", ()), bounds, strict=False))
    return {dim: (float(lower), float(upper)) for dim, (lower, upper) in bounds.items()}
