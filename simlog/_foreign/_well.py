"""The Well's files, whose attributes say which axes each array has."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from simlog._foreign._attributes import parsed
from simlog._foreign._builder import TrajectoryBuilder
from simlog._foreign._cutting import ReadOptions, cut
from simlog._foreign._leaf_readers import ArraySlice, LeafReader, Repeated, Stacked
from simlog._foreign._source import ForeignSource
from simlog._foreign.containers import Array, Tree, leaf_name, listed, plain
from simlog.errors import InputError

SPLITS = ("train", "valid", "test")

_RANKS = {"t0_fields": 0, "t1_fields": 1, "t2_fields": 2}
_GROUPS = (*_RANKS, "scalars", "dimensions")
_VECTORS = ["vector", "vector_2"]
_BOUNDARIES = "boundary_conditions"


def matches_layout(tree: Tree) -> bool:
    return {"n_trajectories", "n_spatial_dims"} <= tree.attrs[""].keys() and bool(
        tree.attrs.get("dimensions", {}).get("spatial_dims")
    )


def read(tree: Tree, reading: ReadOptions) -> list[ForeignSource]:
    space = listed(tree.attrs["dimensions"]["spatial_dims"])
    if absent := [dim for dim in ("time", *space) if f"dimensions/{dim}" not in tree.arrays]:
        raise InputError(
            f"{tree.file.path} lacks dimensions/{absent[0]}, which The Well's files have. "
            "To read its arrays as they are, pass layout='arrays'."
        )
    grid = {dim: tree.arrays[f"dimensions/{dim}"].shape[-1] for dim in space}
    arrays, ranks = {}, {}
    for path, array in _in_order(tree):
        group, _, name = path.partition("/")
        name = name if group in _GROUPS and name not in arrays else path
        arrays[name] = _named(tree, path, array, grid)
        if group in _RANKS:
            ranks[leaf_name(name)] = _RANKS[group]
    attrs = {path: one for path, one in tree.attrs.items() if path not in _GROUPS}
    has_samples = any("sample" in one.dims for one in arrays.values())
    builder = cut(
        tree._replace(arrays=arrays, attrs=attrs),
        reading.or_else("time", "sample" if has_samples else None),
    )
    if isinstance(own := parsed(builder.properties.get("properties")), dict):  # from our export
        del builder.properties["properties"]
        builder.drop_time_attributes()
    else:
        own = {}
    for name, part in list(builder.parts.items()):
        assert isinstance(part, ArraySlice)
        if name in ranks:
            _fill_out(builder, name, part, ranks[name], grid)
        elif part.array.path.startswith("scalars/") and not part.moves and part.form.size == 1:
            values = part.array.whole() if name not in own else np.empty(0)
            builder.parameters[name] = plain(values.reshape(-1)) or [own[name]]
            builder.parts[name] = part.fixing(0, 0) if part.form.shape == (1,) else part
    builder.properties = own | builder.properties | own
    _take_boundaries(builder, tree, grid, [name for name in ranks if name in builder.parts])
    folder, split = os.path.split(os.path.dirname(tree.file.path))
    is_free = builder.properties.get("split", split) in SPLITS
    if split in SPLITS and os.path.basename(folder) == "data" and is_free:
        builder.properties["split"] = split
    found = builder.trajectories("well")
    if (builder.scenes or 1) == 1 and reading.scene_axis is None:
        return [replace(found[0], path=tree.file.path, label="")]
    return found


def _in_order(tree: Tree) -> list[tuple[str, Array]]:
    """The dimensions have the first claim to a name. Fields come as The Well's loader has them."""
    groups = ("dimensions", *_RANKS, "scalars")
    named = {g: listed(tree.attrs.get(g, {}).get("field_names")) for g in groups}

    def place(item: tuple[str, Array]) -> tuple[int, int]:
        group, _, name = item[0].partition("/")
        if group not in groups:
            return len(groups), 0
        return groups.index(group), [*named[group], name].index(name)

    return sorted(tree.arrays.items(), key=place)


def _named(tree: Tree, path: str, array: Array, grid: dict[str, int]) -> Array:
    group, _, name = path.partition("/")
    flags = tree.attrs.get(os.path.dirname(path), {}) | array.attrs
    dims: list[Any] = ["sample"] if flags.get("sample_varying") else []
    if group == "dimensions":
        dims += ["time", name] if array.ndim > len(dims) + 1 else [name]
        dims = dims[-array.ndim :]
    else:
        dims += ["time"] if flags.get("time_varying") else []
    attrs = {key: one for key, one in array.attrs.items() if not key.endswith("_varying")}
    obstacle = array.obstacle
    if group in _RANKS:
        axes = _field_axes(array.shape[len(dims) :], _RANKS[group], grid, flags)
        if axes is None:
            obstacle = obstacle or f"its shape {array.shape} does not fit its attributes"
        dims += axes or ()
        if "boundary" in attrs:
            attrs["boundary"] = parsed(attrs["boundary"])
    elif name.endswith("/mask"):
        dims += listed(flags.get("associated_dims"))
    dims += [f"dim_{n}" for n in range(array.ndim)]
    return array._replace(dims=tuple(dims[: array.ndim]), attrs=attrs, obstacle=obstacle)


def _field_axes(
    shape: tuple[int, ...], rank: int, grid: dict[str, int], flags: dict[str, Any]
) -> list[str] | None:
    """The specification omits the axes along which a field does not vary, and has a tensor in one.

    The loader needs them all, with a length of 1, and a tensor in two.
    """
    varying = dict(zip(grid, listed(flags.get("dim_varying")), strict=False))
    for vectors in (_VECTORS[:rank], ["tensor"] if rank == 2 else _VECTORS[:rank]):
        for space in (list(grid), [dim for dim in grid if varying.get(dim, True)]):
            allowed = [(grid[dim], grid[dim] if varying.get(dim, True) else 1) for dim in space]
            fits = all(size in sizes for size, sizes in zip(shape, allowed, strict=False))
            is_square = vectors != ["tensor"] or shape[-1:] == (len(grid) ** 2,)
            if fits and is_square and len(shape) == len(space) + len(vectors):
                return space + vectors
    return None


def _fill_out(
    builder: TrajectoryBuilder, name: str, stored: ArraySlice, rank: int, grid: dict[str, int]
) -> None:
    """Give a field the whole grid, and an axis for each of its ranks."""
    part: LeafReader = stored
    dims, count = stored.dims, len(grid)
    if not set(dims) <= {*grid, *_VECTORS, "tensor"}:
        return  # The user has chosen other axes.
    if dims[-1:] == ["tensor"]:
        entries = [stored.fixing(-1, index) for index in range(count**2)]
        part = Stacked([Stacked(entries[column::count]) for column in range(count)])
        dims = dims[:-1] + _VECTORS
    whole = [*grid, *_VECTORS[:rank]]
    shape = (*grid.values(), *part.form.shape[len(dims) - rank :])
    if part.form.shape != shape:
        part = Repeated(part, shape, [whole.index(str(dim)) for dim in dims])
    builder.parts[name], said = part, builder.annotations[name]
    said["dims"] = whole
    if rank and shape[-1] == count:
        said.setdefault("components", list(grid))


def _take_boundaries(
    builder: TrajectoryBuilder, tree: Tree, grid: dict[str, int], fields: list[str]
) -> None:
    found: list[tuple[list[str], list[dict[str, str]]]] = []  # the fields; by scene, the sides
    for path, attrs in tree.attrs.items():
        name, dims = leaf_name(f"{path}/mask"), listed(attrs.get("associated_dims"))
        part = builder.parts.get(name)
        if os.path.dirname(path) != _BOUNDARIES or not isinstance(part, ArraySlice):
            continue
        if part.moves or part.form.shape != tuple(grid.get(dim) for dim in dims):
            builder.notes.append(
                f"The boundary {path!r} changes in time, or does not fit the grid. It is the leaf "
                f"{name!r}, and in no annotation."
            )
            continue
        masks = part.array.whole().reshape(-1, *part.form.shape).astype(bool)
        kind = str(attrs.get("bc_type")).lower()
        kind = next((one for one in ("wall", "open", "periodic") if kind.startswith(one)), kind)
        found.append(
            (listed(attrs.get("associated_fields")), [_sides(m, dims, kind) for m in masks])
        )
    scenes = max((len(each) for _, each in found), default=0)
    for name in fields if found else ():
        boundaries = []
        for scene in range(scenes):
            # As in the loader: open unless something is said, and what others have goes for all.
            sides = {dim + end: "open" for dim in grid for end in "-+"}
            for _, each in sorted(found, key=lambda one: (name in one[0], not one[0])):
                sides |= each[scene % len(each)]
            boundaries.append(_shortest(sides, grid))
        if all(one == boundaries[0] for one in boundaries):
            builder.annotations[name].setdefault("boundary", boundaries[0])
        else:
            builder.scene_annotations[name] = [{"boundary": one} for one in boundaries]


def _sides(mask: Any, dims: list[str], kind: str) -> dict[str, str]:
    """As in the loader, a wall must cover its whole side, and for the others a part is enough."""
    if kind == "periodic" and len(dims) == 1:
        return {dims[0] + end: kind for end in "-+"}
    covered = np.all if kind == "wall" else np.any
    ends = ((axis, dim, end) for axis, dim in enumerate(dims) for end in (0, -1))
    return {dim + "-+"[end]: kind for axis, dim, end in ends if covered(mask.take(end, axis))}


def _shortest(sides: dict[str, str], grid: dict[str, int]) -> Any:
    if len(kinds := set(sides.values())) == 1:
        return kinds.pop()
    boundary: dict[str, str] = {}
    for dim in grid:
        lower, upper = sides[f"{dim}-"], sides[f"{dim}+"]
        boundary |= {dim: lower} if lower == upper else {f"{dim}-": lower, f"{dim}+": upper}
    return boundary
