"""meshio's meshes, with their data on points and cells."""

from collections import Counter
from typing import Any

import meshio
import numpy as np

from simlog.arrays import Encoded, content_of

_OTHERS = ("field_data", "point_sets", "cell_sets", "gmsh_periodic", "info")
_DRAWN = ("line", "triangle", "quad", "tetra", "hexahedron")

shown = None


def handles(cls: type) -> bool:
    return issubclass(cls, meshio.Mesh)


def _keys(blocks: list[Any]) -> list[str]:
    """triangle, line, line_1, ..."""
    seen: Counter[str] = Counter()
    keys = []
    for block in blocks:
        keys.append(f"{block.type}_{seen[block.type]}" if seen[block.type] else block.type)
        seen[block.type] += 1
    return keys


def _on(key: str, block: Any, **more: str) -> dict[str, Any]:
    mesh = {"points": "points", "cells": f"cells.{key}", "cell_type": block.type}
    return {"mesh": mesh, **more} if block.type in _DRAWN else {}


def encode(value: Any) -> Encoded:
    blocks = dict(zip(_keys(value.cells), value.cells, strict=True))
    # Blocks of fewer dimensions are the boundary.
    main = max(blocks, key=lambda key: (blocks[key].dim, len(blocks[key])), default=None)
    nodes = {} if main is None else _on(main, blocks[main], centering="node")
    content = {
        "points": value.points,
        "cells": {
            key: Encoded(
                block.data, {"meshio": block.type, "tags": list(block.tags), **_on(key, block)}
            )
            for key, block in blocks.items()
        },
        "point_data": {
            name: Encoded(np.asanyarray(one), nodes) for name, one in value.point_data.items()
        },
        "cell_data": {
            name: {
                key: Encoded(np.asanyarray(one), _on(key, blocks[key], centering="cell"))
                for key, one in zip(blocks, arrays, strict=True)
            }
            for name, arrays in value.cell_data.items()
        },
    }
    others = {name: getattr(value, name) for name in _OTHERS}
    empty = [name for name, one in others.items() if one is None or (type(one) is dict and not one)]
    return Encoded(content | {name: one for name, one in others.items() if name not in empty})


def decode(template: Any, stored: Encoded) -> Any:
    blocks = stored.content["cells"].values()
    content = content_of(stored)
    mesh = object.__new__(type(template))
    meshio.Mesh.__init__(
        mesh,
        content["points"],
        [meshio.CellBlock(one.about["meshio"], one.content, one.about["tags"]) for one in blocks],
        content["point_data"],
        {name: list(arrays.values()) for name, arrays in content["cell_data"].items()},
        **{name: content[name] for name in _OTHERS if name in content},
    )
    return mesh
