"""Meshes: the two leaves that make one, and whether values lie on its nodes or in its cells."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model._meaning._names import CELLS, NODES, XYZ, names_components
from simlog.errors import InputError, InputTypeError, suggest

if TYPE_CHECKING:
    from simlog._model._meaning._annotation import Annotation

Centering = Literal["cell", "node"]


class CellType(NamedTuple):
    corners: int
    dimension: int
    vtk: int  # its number in VTK, whose order of corners is also meshio's


CELL_TYPES = {
    "line": CellType(2, 1, 3),
    "triangle": CellType(3, 2, 5),
    "quad": CellType(4, 2, 9),
    "tetra": CellType(4, 3, 10),
    "hexahedron": CellType(8, 3, 12),
}


@dataclass(frozen=True)
class Mesh:
    """Names the leaves that make up a mesh, for `Scene.annotate`.

    Each may be static or part of the frames, so a mesh can move or be refined. Either may also be
    transposed, as scikit-fem's are.

    Args:
        points: The leaf with the nodes' positions, of the shape (nodes, 1 to 3).
        cells: The leaf with each cell's nodes, counted from 0, of the shape (cells, corners). The
            corners are in the order of meshio and VTK.
        cell_type: "line", "triangle", "quad", "tetra" or "hexahedron".

    Raises:
        InputTypeError: An argument is not text.
        InputError: There is no such cell type, or one leaf is named twice.

    Example:
        >>> import simlog
        >>> with simlog.Scene.open("wedge") as scene:
        ...     scene.write_static({"xy": np.eye(3, 2), "corners": np.array([[0, 1, 2]])})
        ...     scene.write({"heat": np.array([300.0, 310.0, 305.0])})
        ...     scene.annotate("heat", mesh=simlog.Mesh("xy", "corners", "triangle"))
        >>> scene.annotations["heat"]["mesh"]["cells"]
        'corners'
    """

    points: str
    cells: str
    cell_type: str

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if not isinstance(value, str):
                raise InputTypeError(
                    f"A Mesh takes names, and its {key} is a {type(value).__name__}. Write the "
                    "arrays to the scene, and name them: Mesh('points', 'cells', 'triangle')."
                )
        if self.cell_type not in CELL_TYPES:
            raise InputError(
                f"The cell type must be one of {', '.join(CELL_TYPES)}, not {self.cell_type!r}."
                + suggest(self.cell_type, CELL_TYPES)
            )
        if self.points == self.cells:
            raise InputError(f"The leaf {self.points!r} cannot be both the points and the cells.")


def _row_axes(shape: tuple[int, ...], said: "Annotation", widths: range) -> list[int]:
    """The axes that could count the rows of a table, one of whose `widths` is the other axis."""
    axes = [axis for axis in (0, 1) if len(shape) == 2 and shape[1 - axis] in widths]
    dims = [dim.lower() for dim in said.dims or ()]
    if len(axes) == len(dims) == 2:
        named = [n for n in axes if dims[n] in NODES | CELLS or names_components(dims[1 - n])]
        # In a table of cells, "node" is a fair name for the corners.
        return [n for n in named if dims[n] in CELLS] or named or axes
    return axes


def mesh_axes(
    mesh: Mesh,
    points: tuple[int, ...],
    cells: tuple[int, ...],
    said_of_points: "Annotation",
    said_of_cells: "Annotation",
) -> tuple[int, int]:
    """From the two leaves' shapes, the axis that counts the nodes and that which counts cells."""
    corners, dimension, _ = CELL_TYPES[mesh.cell_type]
    points = (*points, 1) if len(points) == 1 else points
    of_points = _row_axes(points, said_of_points, range(dimension, 4))
    of_cells = _row_axes(cells, said_of_cells, range(corners, corners + 1))
    if not of_points:
        widths = " or ".join(map(str, range(dimension, 4)))
        raise InputError(
            f"The points of a {mesh.cell_type} mesh have the shape (nodes, {widths}), and "
            f"{mesh.points!r} has {points}."
        )
    if not of_cells:
        raise InputError(
            f"The cells of a {mesh.cell_type} mesh have the shape (cells, {corners}), and "
            f"{mesh.cells!r} has {cells}."
        )
    of_points = [axis for axis in of_points if points[axis] >= corners] or of_points
    # A square table lies as the other one does.
    both = [axis for axis in of_points if axis in of_cells]
    return (both[0], both[0]) if both else (of_points[0], of_cells[0])


class MeshArrays(NamedTuple):
    points: NDArray[Any]  # [nodes, 1 to 3], in the order x, y, z
    cells: NDArray[np.int64]  # [cells, corners], in VTK's order
    cell_type: str


def mesh_arrays(
    mesh: Mesh,
    points: NDArray[Any],
    cells: NDArray[Any],
    said_of_points: "Annotation",
    said_of_cells: "Annotation",
    where: str = "",
) -> MeshArrays:
    """One frame's mesh, checked. `where` is such as " at frame 3"."""
    nodes, rows = mesh_axes(mesh, points.shape, cells.shape, said_of_points, said_of_cells)
    if points.dtype.kind not in "fiu":
        raise InputError(f"The points {mesh.points!r} must be real numbers, not {points.dtype}.")
    if cells.dtype.kind not in "iu":
        raise InputError(f"The cells {mesh.cells!r} must be integers, not {cells.dtype}.")
    points = points[:, None] if points.ndim == 1 else np.moveaxis(points, nodes, 0)
    if cells.size and not 0 <= cells.min() <= cells.max() < len(points):
        counts_from_one = cells.min() == 1 and cells.max() == len(points)
        hint = " Nodes are counted from 0." if counts_from_one else ""
        raise InputError(
            f"The cells {mesh.cells!r} name the nodes {cells.min()} to {cells.max()}{where}, but "
            f"{mesh.points!r} has {len(points)}.{hint}"
        )
    labels = [label.lower() for label in said_of_points.components]
    if sorted(labels) == list(XYZ[: points.shape[1]]):
        points = points[:, np.argsort(labels)]
    cells = np.moveaxis(cells, rows, 0).astype(np.int64, copy=False)
    # A library with an order of its own says where it keeps each of VTK's corners.
    return MeshArrays(points, cells[:, said_of_cells.corners or slice(None)], mesh.cell_type)


def centering_on(
    mesh: Mesh, said: str | None, counts: Iterable[tuple[int, int, int]], what: str
) -> Centering:
    """Where a leaf's values lie. `counts` has its rows, the nodes and the cells, in some frames."""
    both: list[Centering] = ["node", "cell"]
    possible = [one for one in both if said in (None, one)]
    for rows, nodes, cells in counts:
        possible = [one for one in possible if rows == (nodes if one == "node" else cells)]
        if not possible:
            place = f"each {said}" if said else "each node or each cell"
            raise InputError(
                f"{what} needs a value for {place} of its mesh, and has {rows}. {mesh.points!r} "
                f"has {nodes} nodes, and {mesh.cells!r} {cells} cells."
            )
    if len(possible) > 1:
        raise InputError(
            f"The mesh of {what} has as many nodes as cells. Say where the values lie, with "
            "annotate(..., centering='node') or 'cell'."
        )
    return possible[0]
