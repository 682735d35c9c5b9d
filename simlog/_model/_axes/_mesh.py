"""Meshes, for the callers that still hold what is said of a leaf as a dict."""

from collections.abc import Mapping
from typing import Any

from simlog._model import _meaning
from simlog._model._meaning import Mesh, MeshArrays, parse_annotation


def mesh_of(about: Mapping[str, Any]) -> Mesh | None:
    return Mesh(**about["mesh"]) if about.get("mesh") else None


def mesh_axes(mesh: Mesh, points: Any, cells: Any, first: Any, second: Any) -> tuple[int, int]:
    said = parse_annotation(first), parse_annotation(second)
    return _meaning.mesh_axes(mesh, points, cells, *said)


def mesh_arrays(
    mesh: Mesh, points: Any, cells: Any, first: Any, second: Any, where: str = ""
) -> MeshArrays:
    said = parse_annotation(first), parse_annotation(second)
    return _meaning.mesh_arrays(mesh, points, cells, *said, where)
