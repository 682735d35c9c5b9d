"""PDEBench's files, in which nothing but the arrays' names tells the axes."""

import os
import re
from typing import Any

from simlog._foreign._builder import TrajectoryBuilder
from simlog._foreign._cutting import ReadOptions, cut
from simlog._foreign._source import ForeignSource
from simlog._foreign._steps import beside, numbered_groups, subtrees
from simlog._foreign.containers import Array, Tree
from simlog._model import XYZ
from simlog.errors import import_extra

# Only the names of its files tell the boundaries.
_BOUNDARIES = {
    "periodic": re.compile(r"[123]D_CFD_.*_periodic_|1D_(Advection|Burgers)_Sols_|ReacDiff_Nu"),
    "open": re.compile(r"[123]D_CFD_.*_trans_"),
}


def matches_layout(tree: Tree) -> bool:
    return _is_stacked(tree) or _is_incompressible(tree) or _has_seeds(tree)


def _is_stacked(tree: Tree) -> bool:
    """Each field is one array of trajectories, times and space."""
    axes = 2 + sum(f"{dim}-coordinate" in tree.arrays for dim in XYZ)
    named = (one for path, one in tree.arrays.items() if path in ("tensor", "density", "Vx"))
    return "x-coordinate" in tree.arrays and any(one.ndim >= axes for one in named)


def _is_incompressible(tree: Tree) -> bool:
    return {"velocity", "particles", "t"} <= tree.arrays.keys() and tree.arrays["t"].ndim == 2


def _has_seeds(tree: Tree) -> bool:
    first = next(iter(numbered_groups(tree)), "")
    return first.isdecimal() and {f"{first}/data", f"{first}/grid/x"} <= tree.arrays.keys()


def read(tree: Tree, reading: ReadOptions) -> list[ForeignSource]:
    if _is_stacked(tree) or _is_incompressible(tree):
        return _finished(_stacked(tree, reading), "")
    inner, rest = subtrees(tree, list(numbered_groups(tree)))
    reading = reading._replace(time_axis="time", scene_axis=None)
    found = []
    for seed, own in inner.items():
        arrays = {path.removeprefix("grid/"): array for path, array in own.arrays.items()}
        space = [dim for dim in XYZ if dim in arrays]
        for path, array in arrays.items():
            if path in ("t", *space):
                arrays[path] = array._replace(dims=("time" if path == "t" else path,))
            elif path == "data":
                arrays[path] = _field(array, ["time"], {dim: arrays[dim].shape[0] for dim in space})
        builder = cut(beside(own._replace(arrays=arrays), rest), reading)
        builder.properties.setdefault("seed", int(seed))
        found += _finished(builder, seed)
    return found


def _field(array: Array, first: list[str], grid: dict[str, int], last: str = "channel") -> Array:
    """The diffusion-reaction solver has its axes in the order y, x, which shows if they differ."""
    sizes = array.shape[len(first) :][: len(grid)]
    for space in (list(grid), list(grid)[::-1]):
        if sizes == tuple(map(grid.get, space)) and array.ndim <= len(first) + len(grid) + 1:
            return array._replace(dims=(*first, *space, last)[: array.ndim])
    why = f"its shape {array.shape} does not fit the coordinates; layout='arrays' takes it"
    return array._replace(obstacle=why)


def _stacked(tree: Tree, reading: ReadOptions) -> TrajectoryBuilder:
    arrays, first = dict(tree.arrays), ["sample", "time"]
    if _is_stacked(tree):
        named = {dim: arrays.get(f"{dim}-coordinate") for dim in XYZ}
        grid = {dim: one.shape[0] for dim, one in named.items() if one is not None}
        clock = "t-coordinate"
    else:
        grid, clock = dict(zip(XYZ, arrays["velocity"].shape[2:-1], strict=False)), "t"
    for path, array in tree.arrays.items():
        last = "vector" if path in ("velocity", "force") else "channel"
        if path == clock:
            arrays[path] = array._replace(dims=tuple(first[-array.ndim :]))
        elif path.endswith("-coordinate") and array.ndim == 1:
            arrays[path] = array._replace(dims=(path.removesuffix("-coordinate"),))
        elif array.ndim > len(grid):
            is_constant = array.ndim == 1 + len(grid) + (last == "vector")
            arrays[path] = _field(array, first[: 2 - is_constant], grid, last)
    steps = [one.shape[1] for path, one in arrays.items() if one.dims[:2] == tuple(first)]
    times = arrays.get(clock)
    # Its solvers write one time more than they write frames, and Darcy flow has one frame of many.
    if steps and times is not None and times.ndim == 1 and times.shape[0] > steps[0]:
        unused = {"unused": times.whole()[steps[0] :].tolist()}
        arrays[clock] = times._replace(shape=(steps[0],), attrs=times.attrs | unused)
    return cut(tree._replace(arrays=arrays), reading.or_else("time", "sample"))


def _finished(builder: TrajectoryBuilder, label: str) -> list[ForeignSource]:
    builder.properties = _settings(builder.properties.get("config")) | builder.properties
    name = os.path.basename(builder.tree.file.path)
    for boundary, pattern in _BOUNDARIES.items():
        for leaf, said in builder.annotations.items() if pattern.match(name) else ():
            if "x" in said.get("dims", ()) and not leaf.endswith("-coordinate"):
                said.setdefault("boundary", boundary)
    if name.startswith("1D_Burgers_") and "tensor" in builder.annotations:
        builder.annotations["tensor"]["pseudo"] = True  # A velocity: its mirror image is -u(-x).
    return builder.trajectories("pdebench", label=label)


def _settings(config: Any) -> dict[str, Any]:
    """The solver's parameters, from the YAML text of all settings."""
    if not isinstance(config, str):
        return {}
    yaml = import_extra("yaml", "hdf5")
    try:
        found = yaml.load(config, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError:
        return {}  # The text itself is a property.
    found = found.get("sim", found) if isinstance(found, dict) else {}
    items = found.items() if isinstance(found, dict) else ()
    return {str(key): one for key, one in items if isinstance(one, str | int | float)}
