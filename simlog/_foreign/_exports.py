"""Undoes what simlog's own exports to NetCDF and Zarr had to do to a run."""

import itertools
from typing import Any

import numpy as np

from simlog._foreign._attributes import ADDED, ORIGINAL
from simlog._foreign._builder import TrajectoryBuilder
from simlog._foreign._leaf_readers import ArraySlice, Excerpt
from simlog._foreign.containers import Array, Tree, leaf_name, leaf_paths

_NAME = ORIGINAL + "name"


def _frame_axes(tree: Tree, prefix: str = "") -> list[str]:
    """The dimensions that have an array of frame numbers."""
    first = tree.arrays.get(f"{prefix}frame")
    axes = [first.dims[0]] if first and first.dims in (("frame",), ("time",)) else []
    others = (one for one in tree.arrays.values() if one.attrs.get(_NAME) == "frame")
    return list(map(str, axes if prefix else [*axes, *(one.dims[0] for one in others if one.ndim)]))


def is_export(tree: Tree, prefix: str = "") -> bool:
    return bool(_frame_axes(tree, prefix))


def _added(attrs: dict[str, Any]) -> list[str]:
    return str(attrs.get(ADDED, "")).split()


def _without_added(attrs: dict[str, Any]) -> dict[str, Any]:
    added = (_NAME, ADDED, *_added(attrs))
    return {key: one for key, one in attrs.items() if key not in added}


def series_of(tree: Tree) -> list[Tree]:
    """A tree for each axis of frames, in which that is `frame`, and arrays have their own names."""
    axes = list(dict.fromkeys(_frame_axes(tree)))
    root = _without_added(tree.attrs[""])
    if set(str(root.get("coordinates")).split()) <= tree.arrays.keys():
        del root["coordinates"]
    trees = {axis: tree._replace(arrays={}, attrs=tree.attrs | {"": root}) for axis in axes}
    shapes = {one.dims for one in tree.arrays.values()}
    used = {axis: {dim for dims in shapes if axis in dims for dim in dims} for axis in axes}
    for path, array in tree.arrays.items():
        if ADDED in tree.attrs[""]:  # An export is whole, and says itself which frames have a leaf.
            array = array._replace(zero_fill=None)
        dims = tuple("frame" if dim in axes else dim for dim in array.dims)
        name = str(array.attrs.get(_NAME, leaf_name(path)))
        if "_FillValue" in _added(array.attrs):  # It only marks padding.
            array = array._replace(nan_is_missing=False)
        # A coordinate goes with the series that have its axis, and other static arrays with all.
        own = [axis for axis in axes if axis in array.dims]
        own = own or [axis for axis in axes if array.dims == (path,) and path in used[axis]]
        for arrays in (trees[axis].arrays for axis in own or axes):
            renamed = array._replace(dims=dims, attrs=_without_added(array.attrs))
            arrays[leaf_name(path) if name in arrays else name] = renamed
    paths = leaf_paths({name for one in trees.values() for name in one.arrays})
    return [
        one._replace(arrays={paths[name]: array for name, array in one.arrays.items()})
        for one in trees.values()
    ]


def undo(builder: TrajectoryBuilder, tree: Tree) -> None:
    """Remove what the export added from `builder`, which holds one series of `tree`."""
    made_up = {
        leaf_name(path) for path, one in tree.arrays.items() if "values" in _added(one.attrs)
    }
    builder.drop_time_attributes()
    cuts = {name: part for name, part in builder.parts.items() if isinstance(part, ArraySlice)}
    spare, needed = set[str](), set[str | None]()
    for name, part in cuts.items():
        said = builder.annotations[name]
        links = said.get("coordinates", {}).values()
        placed = [builder.annotations[one].get("dims") for one in links if one in cuts]
        for dim, own in zip(part.dims, said.get("dims") or part.dims, strict=True):
            if dim not in cuts or dim == name or cuts[dim].moves:
                continue
            is_labels = cuts[dim].form.dtype.kind in "UT" and "components" in said
            if dim != own or is_labels or (dim in made_up and [dim] in placed):
                spare.add(dim)
            elif dim in made_up and (intervals := _intervals(said.get("bounds", []), dim)):
                spare.add(dim)
                if not any(_fills(cuts[dim].array, *one) for one in intervals):
                    del said["bounds"]  # The file has been cut since.
                    needed.update(part.dims)
    for name in spare.difference(needed):
        builder.remove(name)
    _take_off_padding(builder, cuts, made_up)
    for name in list(builder.parts):  # Such as a leaf `time`, which made room for the times.
        own = builder.attributes[name].pop(ORIGINAL + "leaf", None)
        if own == name.rstrip("_") and own not in builder.parts:
            builder.rename(name, own)


def _intervals(bounds: Any, dim: str) -> list[Any]:
    """The intervals in `bounds` that may belong to the axis `dim`."""
    return bounds if isinstance(bounds, list) else [bounds[dim]] if dim in bounds else []


def _fills(coordinate: Array, low: float, high: float) -> bool:
    """Whether its values are the centres or the nodes of even cells from `low` to `high`."""
    values, count = coordinate.whole(), coordinate.shape[0]
    centres, nodes = np.linspace(low, high, 2 * count + 1)[1::2], np.linspace(low, high, count)
    return values.dtype.kind in "fiu" and any(
        np.allclose(values, one, rtol=0, atol=1e-9 * abs(high - low)) for one in (centres, nodes)
    )


def _take_off_padding(
    builder: TrajectoryBuilder, cuts: dict[str, ArraySlice], made_up: set[str]
) -> None:
    """Cut each frame to the lengths in `<dim>_count`, and drop it where `<leaf>_present` is 0."""
    # Beside a leaf with such a name, they have underscores added.
    added, used = {name.rstrip("_"): name for name in made_up & cuts.keys()}, {}

    def column(name: str, default: int) -> list[int]:
        part = cuts[added[name]] if name in added else None
        if part is None or not part.moves or part.kept or part.form.dtype.kind not in "biu":
            return [default] * len(builder.numbers)
        used[added[name]] = True
        return part.array.whole().tolist()

    for name, part in cuts.items():
        helpers = [f"{name}_present", *(f"{dim}_count" for dim in part.dims)]
        if not part.moves or not added.keys() & helpers or name not in builder.parts:
            continue
        columns = list(map(column, helpers, (1, *part.form.shape)))
        dtype = builder.attributes[name].pop(ORIGINAL + "dtype", part.form.dtype)
        if np.dtype(dtype).kind not in "fc":
            builder.annotations[name].pop("fill_value", None)
        builder.stretches[name], start = [], 0
        for (is_present, *shape), rows in itertools.groupby(zip(*columns, strict=False)):
            frames = range(start, start := start + len(list(rows)))
            if is_present:
                shape = np.minimum(shape, part.form.shape).astype(int).tolist()
                own = Excerpt(part, frames.start, tuple(shape), np.dtype(dtype))
                builder.stretches[name].append((frames, own))
    for name in used:
        builder.remove(name)
