"""scikit-fem's meshes. They are dataclasses that keep what they have computed in attributes."""

import dataclasses
from typing import Any

import numpy as np
import skfem
from skfem.generic_utils import OrientedBoundary

from simlog.arrays import Encoded

_CELL_TYPES = {
    "RefLine": "line",
    "RefTri": "triangle",
    "RefQuad": "quad",
    "RefTet": "tetra",
    "RefHex": "hexahedron",
}
_HEXAHEDRON = [0, 3, 6, 2, 1, 5, 7, 4]  # the rows of `t` in the order of meshio and VTK

shown = None


def handles(cls: type) -> bool:
    return issubclass(cls, skfem.Mesh)


def _fields(mesh: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(mesh) if field.name != "elem"]


def encode(value: Any) -> Encoded:
    content = {name: getattr(value, name) for name in _fields(value)}
    # As leaves, they would be series in each picture and export.
    flags = {name: one for name, one in content.items() if one is None or type(one) is bool}
    content = {name: one for name, one in content.items() if name not in flags}
    points: dict[str, Any] = {"dims": ["vector", "node"], "skfem": value.elem.__name__}
    points["flags"] = flags
    cells: dict[str, Any] = {"dims": ["corner", "cell"]}
    cell_type = _CELL_TYPES.get(getattr(value.elem.refdom, "__name__", ""))
    # The cells of a periodic mesh do not index its points.
    if cell_type and not value.elem.__name__.endswith("DG"):
        mesh = {"points": "doflocs", "cells": "t", "cell_type": cell_type}
        cells |= {"mesh": mesh}
        cells |= {"corners": _HEXAHEDRON} if cell_type == "hexahedron" else {}
    content["doflocs"], content["t"] = Encoded(value.doflocs, points), Encoded(value.t, cells)
    if value.boundaries:
        content["_boundaries"] = {
            name: {"facets": np.asarray(one), "ori": one.ori} if hasattr(one, "ori") else one
            for name, one in value.boundaries.items()
        }
    return Encoded(content)


def decode(template: Any, stored: Encoded) -> Any:
    points = stored.content["doflocs"]
    if isinstance(points, Encoded) and points.about["skfem"] != template.elem.__name__:
        raise ValueError(f"its cells are of the kind {points.about['skfem']}")
    # Without the constructor, which would sort the corners of an adaptively refined mesh.
    mesh = object.__new__(type(template))
    mesh.elem = template.elem
    parts = stored.content | (points.about["flags"] if isinstance(points, Encoded) else {})
    for name in _fields(template):
        part = parts[name]
        setattr(mesh, name, part.content if isinstance(part, Encoded) else part)
    for name, one in (mesh.boundaries or {}).items():
        if isinstance(one, dict):
            mesh.boundaries[name] = OrientedBoundary(one["facets"], one["ori"])
    return mesh
