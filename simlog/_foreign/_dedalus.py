"""Dedalus's files: plain arrays with dimension scales, in sets that make one run between them."""

import collections
import os
import re
from dataclasses import replace

import numpy as np

from simlog._foreign._builder import TrajectoryBuilder
from simlog._foreign._cutting import ReadOptions, cut
from simlog._foreign._joining import joined
from simlog._foreign._leaf_readers import ArraySlice
from simlog._foreign._source import ForeignSource
from simlog._foreign.containers import Array, Tree
from simlog.errors import InputError

_VECTORS = ("vector", "vector_2", "vector_3", "vector_4")


def matches_layout(tree: Tree) -> bool:
    return {"handler_name", "set_number"} <= tree.attrs[""].keys() and "tasks" in tree.attrs


def refuse_part(tree: Tree) -> None:
    """Refuse a file that holds only one process's box of each field."""
    tasks = [one for path, one in tree.arrays.items() if path.startswith("tasks/")]
    if any("global_shape" in one.attrs for one in tasks):
        raise InputError(
            f"{tree.file.path} holds what one process of a Dedalus run wrote. Open the joint file "
            "beside its folder, which Dedalus 2 makes with merge_process_files."
        )


def series(tree: Tree) -> str:
    """A pattern that is the same for all files of one run."""
    return re.sub(r"_s\d+(?=\.\w+$)", "_s*", tree.file.path)


def read(trees: list[Tree], reading: ReadOptions) -> list[ForeignSource]:
    trees = sorted(trees, key=lambda tree: tree.attrs[""]["set_number"])
    pieces, count = [], 0
    for tree in trees:
        builder = _set(tree, reading)
        if len(trees) == 1:
            return builder.trajectories("arrays")
        for key in ("set_number", "writes"):
            builder.properties.pop(key, None)
        (piece,) = builder.trajectories("arrays")
        pieces.append(replace(piece, numbers=range(count, count := count + len(piece.numbers))))
    whole = joined(pieces, series(trees[0]), reading.static)
    numbers = [tree.attrs[""]["set_number"] for tree in trees]
    if absent := sorted(set(range(numbers[0], numbers[-1])).difference(numbers)):
        whole.notes.append(f"{whole.path} lacks the set {absent[0]}, so its times have a gap.")
    return [whole]


def _set(tree: Tree, reading: ReadOptions) -> TrajectoryBuilder:
    tasks = {path: one for path, one in tree.arrays.items() if path.startswith("tasks/")}
    used: dict[str, set[str]] = collections.defaultdict(set)  # by label, the scales
    directions: dict[int, str] = {}  # by axis, counted from the last
    for task in tasks.values():
        for axis, (dim, scales) in enumerate(zip(task.dims, task.scales, strict=False)):
            if axis and dim and dim != "constant":
                used[dim].update(one for one in scales if tree.arrays[one].ndim == 1)
                on_grid = task.attrs.get("grid_space") or [True] * task.ndim
                directions[axis - task.ndim] = dim if on_grid[axis - task.ndim] else dim[1:]
    # A scale is named by a hash of its values.
    names = {min(scales): dim for dim, scales in used.items() if len(scales) == 1}
    arrays = {}
    for path, array in tree.arrays.items():
        if path in tasks:
            array = _named(array)
            if "scales/sim_time" in tree.arrays and array.ndim:  # A task starts with one empty row.
                rows = min(array.shape[0], tree.arrays["scales/sim_time"].shape[0])
                array = array._replace(shape=(rows, *array.shape[1:]))
        elif not any(array.dims):
            # The scale of a wavenumber has all the axes of the tasks in coefficient space.
            own = (one.dims[-array.ndim :] for one in tasks.values() if (path,) in one.scales)
            array = array._replace(dims=next(own, tuple(f"dim_{n}" for n in range(array.ndim))))
        arrays[names.get(path, path)] = array
    arrays.pop("scales/constant", None)  # It stands in for the scale of an axis that has none.
    builder = cut(tree._replace(arrays=arrays), reading)
    periodic = {
        dim for dim, scales in used.items() if scales and _is_fourier(tree, dim, min(scales))
    }
    for name, part in builder.parts.items():
        if isinstance(part, ArraySlice) and part.array.path in tasks:
            said, dims = builder.annotations[name], part.dims
            order = [directions[axis] for axis in sorted(directions)]
            if "vector" in dims and part.form.shape[dims.index("vector")] == len(order):
                said["components"] = order
            if sides := {dim: "periodic" for dim in dims if dim in periodic}:
                said["boundary"] = "periodic" if len(sides) == len(order) else sides
    return builder


def _named(task: Array) -> Array:
    """Give each axis its own name. A tensor's have no labels, and averaged ones share one."""
    dims: list[str | None] = []
    vectors = iter(_VECTORS)
    for axis, dim in enumerate(task.dims):
        dims.append(f"{dim}_{axis}" if dim in dims else dim or next(vectors, None))
    return task._replace(dims=tuple(dims))


def _is_fourier(tree: Tree, dim: str, scale: str) -> bool:
    """Of Dedalus's bases, the periodic one and Dedalus 2's SinCos have an even grid."""
    array = tree.arrays[scale]
    if array.dtype.kind != "f" or array.shape[0] < 4 or os.path.basename(scale)[:1] == "k":
        return False
    steps = np.diff(points := array.whole())
    if not np.allclose(steps, steps[0], rtol=1e-9, atol=0):
        return False
    # Dedalus 2 stores the wavenumbers. The first fits a whole wave in, or for SinCos half of one.
    if (wavenumbers := tree.arrays.get(f"scales/k{dim}")) and wavenumbers.shape > (1,):
        return bool(np.isclose(wavenumbers.whole()[1] * steps[0] * len(points), 2 * np.pi))
    return not np.isclose(points[0], steps[0] / 2, rtol=1e-9, atol=0)
