"""meshio's meshes, with their data on points and cells. Blocks of one type are stored joined."""

from typing import Any

import meshio
import numpy as np
from numpy.typing import NDArray

from simlog.arrays import Encoded, content_of, free_key
from simlog.errors import InputTypeError

_OTHERS = ("field_data", "point_sets", "cell_sets", "gmsh_periodic", "info")
_DRAWN = ("line", "triangle", "quad", "tetra", "hexahedron")
# The type of its dimension that can stand for any other, and the corners that make it one.
# Cells of a higher order have their corners first.
_AS_BOXES = {
    "line": ("line", [0, 1]),
    "triangle": ("quad", [0, 1, 2, 2]),
    "quad": ("quad", [0, 1, 2, 3]),
    "tetra": ("hexahedron", [0, 1, 2, 2, 3, 3, 3, 3]),
    "pyramid": ("hexahedron", [0, 1, 2, 3, 4, 4, 4, 4]),
    "wedge": ("hexahedron", [0, 1, 2, 2, 3, 4, 5, 5]),
    "hexahedron": ("hexahedron", [0, 1, 2, 3, 4, 5, 6, 7]),
}

shown = None


def handles(cls: type) -> bool:
    return issubclass(cls, meshio.Mesh)


def _groups(mesh: Any) -> dict[str, list[int]]:
    """The blocks that can be joined without a change, under triangle, line, line_1 and so on."""
    alike: dict[Any, list[int]] = {}
    for n, block in enumerate(mesh.cells):
        arrays = [block.data, *(blocks[n] for blocks in mesh.cell_data.values())]
        is_table = all(type(one) is np.ndarray and one.shape[:1] == (len(block),) for one in arrays)
        form = tuple((one.dtype, one.shape[1:]) for one in arrays) if is_table else n
        alike.setdefault((block.type, form), []).append(n)
    groups: dict[str, list[int]] = {}
    for (cell_type, _), members in alike.items():
        groups[free_key(cell_type, groups)] = members
    return groups


def _joined(arrays: list[Any], members: list[int]) -> Any:
    return np.concatenate([arrays[n] for n in members]) if members[1:] else arrays[members[0]]


def _on(cells: str, cell_type: str) -> dict[str, Any]:
    return {"mesh": {"points": "points", "cells": cells, "cell_type": cell_type}}


def _outline(blocks: list[Any]) -> tuple[NDArray[Any], str] | None:
    """Cells of several types, or of a higher order, as those of one type that a Mesh can name."""
    known = [(one, _AS_BOXES.get(one.type.rstrip("0123456789"))) for one in blocks]
    parts = [(np.asarray(one.data)[:, box[1]], box[0]) for one, box in known if box]
    return (np.concatenate([cells for cells, _ in parts]), parts[0][1]) if parts else None


def encode(value: Any) -> Encoded:
    if any(len(blocks) != len(value.cells) for blocks in value.cell_data.values()):
        raise InputTypeError("its cell_data needs one array for each block of cells")
    groups = _groups(value)
    types = {key: value.cells[members[0]].type for key, members in groups.items()}
    places = {key: _on(f"cells.{key}", one) for key, one in types.items() if one in _DRAWN}
    content: dict[str, Any] = {"points": value.points, "cells": {}}
    for key, members in groups.items():
        about = {"meshio": types[key], "blocks": [[n, list(value.cells[n].tags)] for n in members]}
        if members[1:]:
            about["sizes"] = [len(value.cells[n]) for n in members]
        cells = _joined([block.data for block in value.cells], members)
        content["cells"][key] = Encoded(cells, about | places.get(key, {}))
    # Blocks of fewer dimensions are the boundary.
    dimension = max((block.dim for block in value.cells), default=0)
    inner = [key for key, members in groups.items() if value.cells[members[0]].dim == dimension]
    whole = places.get(inner[0], {}) if len(inner) == 1 else {}
    if not whole and (outline := _outline([value.cells[n] for key in inner for n in groups[key]])):
        whole = _on("outline", outline[1])
        content = {"outline": Encoded(outline[0], whole), **content}  # An export's first mesh.
        places |= {inner[0]: whole} if len(inner) == 1 else {}
    on_nodes = whole and whole | {"centering": "node"}
    content["point_data"] = {
        name: Encoded(np.asanyarray(one), on_nodes) for name, one in value.point_data.items()
    }
    in_cells = {key: place | {"centering": "cell"} for key, place in places.items()}
    content["cell_data"] = {
        name: {
            key: Encoded(np.asanyarray(_joined(blocks, members)), in_cells.get(key, {}))
            for key, members in groups.items()
        }
        for name, blocks in value.cell_data.items()
    }
    others = {name: getattr(value, name) for name in _OTHERS}
    empty = [name for name, one in others.items() if one is None or (type(one) is dict and not one)]
    return Encoded(content | {name: one for name, one in others.items() if name not in empty})


def decode(template: Any, stored: Encoded) -> Any:
    content, blocks = content_of(stored), []
    for key, (_, about) in stored.content["cells"].items():
        ends = np.cumsum([0, *about["sizes"]]).tolist() if "sizes" in about else [None, None]
        for (n, tags), start, stop in zip(about["blocks"], ends[:-1], ends[1:], strict=True):
            block = meshio.CellBlock(about["meshio"], content["cells"][key][start:stop], tags)
            blocks.append((n, block, key, slice(start, stop)))
    blocks.sort(key=lambda one: one[0])
    mesh = object.__new__(type(template))
    meshio.Mesh.__init__(
        mesh,
        content["points"],
        [block for _, block, _, _ in blocks],
        content["point_data"],
        {
            name: [joined[key][rows] for _, _, key, rows in blocks]
            for name, joined in content["cell_data"].items()
        },
        **{name: content[name] for name in _OTHERS if name in content},
    )
    return mesh
