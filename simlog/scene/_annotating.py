"""Storing what `annotate` was told."""

import json
from typing import Any

from simlog._model import NUMERIC, Survey
from simlog._store import Store, declared_in
from simlog.errors import InputError
from simlog.proto.scene_pb2 import Manifest


def annotate(store: Store, name: str, values: dict[str, Any]) -> None:
    leaf = Survey(store).leaves.get(name)
    # Text, files from elsewhere and those in PhiFlow 1's convention do not show their axes here.
    nodes = leaf.nodes if leaf and store.format != "phiflow1" else []
    axes = {node.ndim for node in nodes if node.dtype is not None and node.kind in NUMERIC}
    if "dims" in values and axes and len(values["dims"]) not in axes:
        raise InputError(f"The leaf {name!r} has {min(axes)} axes, but dims is {values['dims']}.")

    def change(manifest: Manifest) -> None:
        stored = declared_in(manifest, store.storage)
        stored[name] = {**stored.get(name, {}), **values}
        manifest.annotations = json.dumps(stored)

    store.edit_manifest(change)
