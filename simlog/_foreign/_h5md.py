"""H5MD: each quantity is a group of its `value`, `step` and `time`."""

import os
from typing import Any

import numpy as np

from simlog._foreign._attributes import ORIGINAL
from simlog._foreign.containers import Array, Tree, held, last, listed
from simlog._model import XYZ

_VECTORS = ("position", "image", "velocity", "force", "forces", "momentum")


def matches_layout(tree: Tree) -> bool:
    return "version" in tree.attrs.get("h5md", {})


def with_named_axes(tree: Tree) -> Tree:
    """Laid out as an export is: a dimension for each list of steps, and an array for a quantity."""
    elements = [os.path.dirname(path) for path in tree.arrays if last(path) == "value"]
    elements = [path for path in elements if f"{path}/step" in tree.arrays]
    arrays = {
        path: _named(tree, path, array, [])
        for path, array in tree.arrays.items()
        if os.path.dirname(path) not in elements
    }
    dims: dict[bytes, str] = {}  # by their steps
    for path in elements:
        value = tree.arrays[f"{path}/value"]
        if value.obstacle or not value.ndim:
            arrays[path] = value
            continue
        steps = _counted(tree.arrays[f"{path}/step"], value.shape[0]).astype(np.int64)
        value = value._replace(shape=(len(steps), *value.shape[1:]))
        if (np.diff(steps, prepend=-1) <= 0).any():  # Some writers do not keep count.
            steps = np.arange(len(steps))
        dim = dims.setdefault(steps.tobytes(), f"frame_{len(dims)}")
        arrays[path] = _named(tree, path, value, [dim])
        arrays[dim] = _along(tree, dim, "frame", steps, {})
        if time := tree.arrays.get(f"{path}/time"):
            attrs = {"units": time.attrs["unit"]} if "unit" in time.attrs else {}
            if attrs or f"time_{dim}" not in arrays:
                arrays[f"time_{dim}"] = _along(tree, dim, "time", _counted(time, len(steps)), attrs)
    return tree._replace(arrays=arrays)


def _counted(clock: Array, count: int) -> Any:
    """The steps or times of `count` rows. A single number is the interval between two rows."""
    values = clock.whole()
    if values.ndim:
        return values[:count]
    return np.arange(count) * values.item() + listed(clock.attrs.get("offset", 0))[0]


def _along(tree: Tree, dim: str, name: str, values: Any, attrs: dict[str, Any]) -> Array:
    attrs = attrs | {ORIGINAL + "name": name}
    return held(tree.file, name, values)._replace(dims=(dim,), attrs=attrs)


def _named(tree: Tree, path: str, array: Array, dims: list[str]) -> Array:
    attrs = {"units" if key == "unit" else key: one for key, one in array.attrs.items()}
    group, name = os.path.split(path)
    if os.path.dirname(group) == "particles":
        dims = [*dims, "particle", *(["vector"] if name in _VECTORS else [])]
        attrs |= _box(tree, f"{group}/box") if name == "position" else {}
    dims += [f"dim_{n}" for n in range(array.ndim)]
    return array._replace(dims=tuple(dims[: array.ndim]), attrs=attrs)


def _box(tree: Tree, path: str) -> dict[str, Any]:
    """H5MD gives the box no origin, so its edges are a leaf and no bounds."""
    kinds = dict(zip(XYZ, listed(tree.attrs.get(path, {}).get("boundary")), strict=False))
    sides = {dim: kind for dim, kind in kinds.items() if kind == "periodic"}
    return {"boundary": "periodic" if sides == kinds else sides} if sides else {}
