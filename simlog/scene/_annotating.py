"""Storing what `annotate` was told."""

import json
from typing import Any

from simlog._model import NUMERIC, Survey, axes_of, mesh_axes, mesh_of
from simlog._store import Store, declared_in
from simlog.errors import InputError
from simlog.proto.scene_pb2 import Manifest


def annotate(store: Store, name: str, values: dict[str, Any]) -> None:
    survey = Survey(store)
    leaf = survey.leaves.get(name)
    # Text, files from elsewhere and those in PhiFlow 1's convention do not show their axes here.
    nodes = leaf.nodes if leaf and store.format != "phiflow1" else []
    axes = {node.ndim for node in nodes if node.dtype is not None and node.kind in NUMERIC}
    if "dims" in values and axes and len(values["dims"]) not in axes:
        raise InputError(f"The leaf {name!r} has {min(axes)} axes, but dims is {values['dims']}.")
    said = {**survey.source.declared().get(name, {}), **values}
    if axes and said.keys() & {"components", "mesh"}:
        _check_against_shapes(survey, name, {**survey.about(name), **values})

    def change(manifest: Manifest) -> None:
        stored = declared_in(manifest, store.storage)
        stored[name] = {**stored.get(name, {}), **values}
        manifest.annotations = json.dumps(stored)

    store.edit_manifest(change)


def _check_against_shapes(survey: Survey, name: str, about: dict[str, Any]) -> None:
    """Leaves that are yet to be written are checked when they are drawn or exported."""

    def shapes(leaf: str) -> list[tuple[int, ...]]:
        return [form.shape for form in survey.leaves[leaf].forms if form.is_numeric]

    for shape in shapes(name):
        axes_of(shape, about, repr(name))
    if (mesh := mesh_of(about)) and {mesh.points, mesh.cells} <= survey.leaves.keys():
        words = survey.about(mesh.points), survey.about(mesh.cells)
        for pair in zip(shapes(mesh.points), shapes(mesh.cells), strict=False):
            mesh_axes(mesh, *pair, *words)
