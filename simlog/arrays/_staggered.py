"""Staggered grids as they are stored: N+1 values along each axis, for each component."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.errors import InputError


def centred(array: NDArray[Any], space: Sequence[int], components: int) -> NDArray[Any]:
    """The values at the cells' centres. Component `n` lies on the faces across `space[n]`."""
    parts = []
    for faces, across in zip(np.split(array, len(space), components), space, strict=True):
        lower = [slice(-1 if axis in space else None) for axis in range(array.ndim)]
        upper = [slice(1, None) if axis == across else one for axis, one in enumerate(lower)]
        parts.append(0.5 * faces[tuple(lower)] + 0.5 * faces[tuple(upper)])
    return np.concatenate(parts, components)


def at_centres(array: NDArray[Any], about: Mapping[str, Any]) -> NDArray[Any]:
    """`array`, centred if its adapter says that it is staggered."""
    if not about.get("staggered"):
        return array
    dims = list(about["dims"])
    space = about.get("labels", {}).get("vector") or about["bounds"]
    if (
        "vector" not in dims
        or {*space} - {*dims}
        or array.shape[dims.index("vector")] != len(space)
    ):
        raise InputError(
            f"A staggered grid of the shape {array.shape} with the axes {dims} lacks a component "
            f"for each of {list(space)}."
        )
    return centred(array, [dims.index(dim) for dim in space], dims.index("vector"))
