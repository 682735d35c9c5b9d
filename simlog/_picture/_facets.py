"""The geometry of drawing a mesh: its faces as triangles, its surface, and cuts through it."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import MeshArrays

_FACES = {
    "tetra": [[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]],
    "hexahedron": [
        [0, 3, 2, 1], [4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7],
    ],
}  # fmt: skip
_TETRAHEDRA = {
    "tetra": [[0, 1, 2, 3]],
    "hexahedron": [[0, a, b, 6] for a, b in itertools.pairwise([1, 2, 3, 7, 4, 5, 1])],
}
_SIMPLICES = {"line": [[0, 1]], "triangle": [[0, 1, 2]], "quad": [[0, 1, 2], [2, 3, 0]]}
_SIMPLICES |= _TETRAHEDRA
_SLACK = 0.2  # of a cell, by which a point on a curved boundary may lie outside a coarser mesh
# By how many corners of a tetrahedron lie below a plane, the edges that the plane crosses, in turn.
_CROSSED = {
    1: [[0, 1], [0, 2], [0, 3]],
    2: [[0, 2], [0, 3], [1, 3], [1, 2]],
    3: [[0, 3], [1, 3], [2, 3]],
}


class Facets(NamedTuple):
    """Triangles, or pieces of lines, with a value at each corner."""

    corners: NDArray[np.float64]  # [facets, 3 or 2, axes]
    values: NDArray[np.float64]  # [facets, 3 or 2]
    # [facets, 3]: whether the side opposite each corner is an edge of the mesh.
    outlined: NDArray[np.bool]


def triangles(corners: NDArray[Any], values: NDArray[Any], outlined: bool) -> Facets:
    """A quad becomes two triangles, whose common side is no edge."""
    if corners.shape[1] < 4:
        return Facets(corners, values, np.full((len(corners), 3), outlined))
    halves = [0, 1, 2, 2, 3, 0]
    sides = np.tile([outlined, False, outlined], (2 * len(corners), 1))
    corners = corners[:, halves].reshape(-1, 3, corners.shape[2])
    return Facets(corners, values[:, halves].reshape(-1, 3), sides)


def outer_faces(mesh: MeshArrays) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """The nodes of each face that only one cell has, and that cell. A flat cell is its own face."""
    if mesh.cell_type not in _FACES:
        return mesh.cells, np.arange(len(mesh.cells))
    table = _FACES[mesh.cell_type]
    faces = mesh.cells[:, table].reshape(-1, len(table[0]))
    keys = np.sort(faces, axis=1)
    order = np.lexsort(keys.T)
    differs = np.ones(len(faces) + 1, bool)
    differs[1:-1] = (keys[order[1:]] != keys[order[:-1]]).any(axis=1)
    alone = order[differs[:-1] & differs[1:]]
    return faces[alone], alone // len(table)


def corner_values(mesh: MeshArrays, values: NDArray[Any], centering: str) -> NDArray[Any]:
    """[cells, corners]"""
    if centering == "node":
        return values[mesh.cells]
    return np.broadcast_to(values[:, None], mesh.cells.shape)


def surface(
    mesh: MeshArrays,
    faces: tuple[NDArray[np.int64], NDArray[np.intp]],
    values: NDArray[Any],
    centering: str,
) -> Facets:
    """What can be seen from outside. `faces` are from `outer_faces`, and last while cells do."""
    nodes, owners = faces
    own = values[nodes] if centering == "node" else values[owners, None].repeat(nodes.shape[1], 1)
    return triangles(mesh.points[nodes], own, True)


def _crossing(heights: NDArray[Any], place: float) -> Any:
    return (heights < place).any(axis=1) & (heights >= place).any(axis=1)


def section(mesh: MeshArrays, values: NDArray[Any], axis: int, place: float) -> Facets:
    """The cut through a volume mesh where `axis` is `place`. `values` are `corner_values`."""
    met = _crossing(mesh.points[mesh.cells, axis], place)
    table = _TETRAHEDRA[mesh.cell_type]
    # Positions and values are interpolated alike, so a value is a fourth coordinate.
    both = np.concatenate([mesh.points[mesh.cells[met]], values[met, :, None]], axis=2)
    both = both[:, table].reshape(-1, 4, 4)
    both = np.take_along_axis(both, both[:, :, axis].argsort(axis=1)[:, :, None], axis=1)
    below, parts = (both[:, :, axis] < place).sum(axis=1), []
    for count, edges in _CROSSED.items():
        start, end = np.moveaxis(both[below == count][:, edges], 2, 0)
        with np.errstate(invalid="ignore", over="ignore"):
            share = ((place - start[..., axis]) / (end[..., axis] - start[..., axis]))[..., None]
            cut = (1 - share) * start + share * end
        parts.append(triangles(cut[..., :3], cut[..., 3], False))
    return Facets(*map(np.concatenate, zip(*parts, strict=True)))


def cell_around(mesh: MeshArrays, point: NDArray[Any]) -> int | None:
    """The cell that holds a point, or nearly does."""
    corners = mesh.points[mesh.cells]
    low, high = corners.min(axis=1), corners.max(axis=1)
    sizes = (high - low).max(axis=1, initial=0)
    room = _SLACK * sizes[:, None]
    near = np.flatnonzero(
        ((low - room <= point) & (point <= high + room)).all(axis=1) & (sizes > 0)
    )
    if not len(near):
        return None
    simplices = corners[near][:, _SIMPLICES[mesh.cell_type]]  # [cells, simplices, corners, axes]
    sides, offsets = simplices[:, :, 1:] - simplices[:, :, :1], point - simplices[:, :, :1]
    weights = offsets @ np.linalg.pinv(sides)
    outside = np.maximum(-weights.min(axis=(2, 3)), weights.sum(axis=(2, 3)) - 1)
    above = np.linalg.norm(weights @ sides - offsets, axis=(2, 3)) / sizes[near, None]
    misses = (np.maximum(outside, 0) + above).min(axis=1)
    return int(near[misses.argmin()]) if misses.min() <= _SLACK else None


def stays(interest: float, best: float, is_middle: bool) -> bool:
    """Whether a slice is good enough. One that has found a feature is slow to move on."""
    return interest >= (0.9 if is_middle else 0.75) * best


def mesh_focus(
    mesh: MeshArrays, values: NDArray[Any], middle: Sequence[float], before: Sequence[float]
) -> list[float]:
    """Where to cut a volume mesh along each axis, as `focus` says it for a grid."""
    finite = np.isfinite(values).all(axis=1)
    if not len(finite):
        return list(before)
    with np.errstate(over="ignore", invalid="ignore"):
        odd = np.abs(values - np.median(values)) if finite.all() else ~np.isfinite(values) * 1.0
    cell = odd.max(axis=1).argmax()
    # Just inside the cell, since a plane through a node may miss the mesh.
    weights = (odd[cell] == odd[cell].max()) + 0.01
    feature = np.average(mesh.points[mesh.cells[cell]], 0, weights).tolist()

    def interest(axis: int, place: float) -> float:
        cut = section(mesh, values, axis, place).values
        if not cut.size:
            return -1.0
        return float(np.ptp(cut / 2)) if np.isfinite(cut).all() else np.inf

    return [
        old if stays(interest(axis, old), interest(axis, new), old == middle[axis]) else new
        for axis, (old, new) in enumerate(zip(before, feature, strict=True))
    ]


def oblique(turn: float, tilt: float) -> NDArray[np.float64]:
    """The matrix that takes x, y, z to rightward, upward and towards the eye. Angles in degrees."""
    (cos, up), (sin, high) = np.cos(np.radians([turn, tilt])), np.sin(np.radians([turn, tilt]))
    return np.array([[-sin, -cos * high, cos * up], [cos, -sin * high, sin * up], [0, up, high]])
