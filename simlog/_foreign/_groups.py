"""Plain arrays, also where numbered groups count the trajectories or the frames."""

import collections
import re

import numpy as np

from simlog._foreign._attributes import ORIGINAL, time_units_in
from simlog._foreign._builder import TrajectoryBuilder
from simlog._foreign._cutting import CLOCKS, ReadOptions, cut, named_time, time_lengths
from simlog._foreign._joining import interleaved, joined, one_frame, varying
from simlog._foreign._parts import ArraySlice
from simlog._foreign._source import ForeignSource
from simlog._foreign._tree import Tree, last, leaf_name
from simlog._model import XYZ, TimeUnits
from simlog.errors import InputError

GROUPS = "groups"  # in place of an axis

_NUMBERED = re.compile(r"((?:[^/]*/)*?)([^/\d]*)(\d{1,18})(?=/)")
_STEP = re.compile(r"(step|iter|iteration|frame|time|timestep|t|snap|snapshot|cycle)[\W_]*", re.I)


def numbered_groups(tree: Tree) -> dict[str, int]:
    """The paths and numbers of the largest family of groups such as run_0, run_1, ..., in order."""
    families: dict[tuple[str, str], dict[str, int]] = collections.defaultdict(dict)
    for match in filter(None, map(_NUMBERED.match, tree.arrays)):
        families[match[1], match[2]][match[0]] = int(match[3])
    family = max(families.values(), key=len, default={})
    return dict(sorted(family.items(), key=lambda item: item[1]))


def subtrees(tree: Tree, groups: list[str]) -> tuple[dict[str, Tree], Tree]:
    """Each of some sibling groups as a tree of its own, and the rest."""
    depth = groups[0].count("/") + 1
    inner = {group: Tree(tree.file, {}, {"": {}}, tree.notes) for group in groups}
    rest = Tree(tree.file, {}, {}, tree.notes)

    def place(path: str) -> tuple[Tree, str]:
        names = path.split("/")
        owner = inner.get("/".join(names[:depth]))
        return (rest, path) if owner is None else (owner, "/".join(names[depth:]))

    for path, array in tree.arrays.items():
        owner, path = place(path)
        owner.arrays[path] = array
    for path, attrs in tree.attrs.items():
        owner, path = place(path)
        owner.attrs[path] = attrs
    return inner, rest


def beside(own: Tree, rest: Tree) -> Tree:
    """A group with what the file has for all groups."""
    attrs = rest.attrs | own.attrs | {"": rest.attrs[""] | own.attrs[""]}
    hidden = own.arrays.keys() & rest.arrays.keys()
    notes = [f"{path!r} of the file is left out, as its groups have their own." for path in hidden]
    return Tree(own.file, own.arrays | rest.arrays | own.arrays, attrs, own.notes + notes)


def read(tree: Tree, reading: ReadOptions) -> list[ForeignSource]:
    tops = list(dict.fromkeys(path.partition("/")[0] for path in tree.arrays))
    if tops and reading.scene_axis is None and all(_is_export(tree, f"{top}/") for top in tops):
        return _each(*subtrees(tree, tops), reading)
    groups = numbered_groups(tree)
    is_asked = GROUPS in (reading.time_axis, reading.scene_axis)
    named = [top for top in tops if top not in tree.arrays]
    if reading.scene_axis == GROUPS and reading.time_axis != GROUPS and named and not groups:
        return _each(*subtrees(tree, named), reading)
    if is_asked and not groups:
        raise InputError(f"{tree.file.path} has no groups with numbers, such as run_0 and run_1.")
    if reading.time_axis == GROUPS and reading.scene_axis is not None:
        raise InputError(f"time_axis={GROUPS!r} makes one trajectory, and takes no scene_axis.")
    if not groups:
        return _plain(tree, reading)
    inner, rest = subtrees(tree, list(groups))
    name, first = next(iter(inner.items()))
    prefix = last(name).rstrip("0123456789")
    has_clock = bool(named_time(first.arrays) or time_lengths(first.arrays))
    is_several = len(groups) > 1 and all(one.arrays.keys() & first.arrays for one in inner.values())
    is_open = is_several and reading.scene_axis is None
    is_step = not has_clock and (_STEP.fullmatch(prefix) or _time(first) is not None)
    if reading.time_axis == GROUPS or (is_open and is_step and reading.time_axis is None):
        return [_frames(inner, rest, groups, reading)]
    is_each = has_clock or (reading.time_axis is not None and not time_lengths(rest.arrays))
    if reading.scene_axis == GROUPS or (is_open and is_each):
        return _each(inner, rest, reading)
    if is_open and reading.time_axis is None and not named_time(tree.arrays):
        raise InputError(
            f"Cannot tell what the groups {name!r}, ... of {tree.file.path} count. Pass "
            f"time_axis={GROUPS!r} if each is a frame, or scene_axis={GROUPS!r} if each is a "
            "trajectory. With time_axis as a position, they are parts of one."
        )
    return _plain(tree, reading)


def _each(groups: dict[str, Tree], rest: Tree, reading: ReadOptions) -> list[ForeignSource]:
    reading = reading._replace(scene_axis=None)
    return [
        one
        for path, own in groups.items()
        for one in _plain(beside(own, rest), reading, last(path))
    ]


def _is_export(tree: Tree, prefix: str = "") -> bool:
    """Whether it is laid out as simlog shows a scene in xarray."""
    frame = tree.arrays.get(f"{prefix}frame")
    return frame is not None and frame.dims == ("frame",)


def _plain(tree: Tree, reading: ReadOptions, label: str = "") -> list[ForeignSource]:
    each = []
    for own in _series_of_export(tree) if reading.time_axis in (None, "frame") else [tree]:
        builder = cut(own, reading)
        if _is_export(own):
            _undo_export(builder)
        else:
            _name_by_lengths(builder)
        each.append(builder.trajectories("arrays", label=label))
    return each[0] if len(each) == 1 else list(map(interleaved, zip(*each, strict=True)))


def _series_of_export(tree: Tree) -> list[Tree]:
    """A tree for each axis of frames, in which that and its times have their usual names."""
    key = ORIGINAL + "name"
    axes = [path for path, one in tree.arrays.items() if one.attrs.get(key) == "frame"]
    axes = [path for path in axes if tree.arrays[path].dims == (path,)]
    if not axes:
        return [tree]
    axes = ["frame", *axes] if _is_export(tree) else axes
    root = {name: one for name, one in tree.attrs[""].items() if name != "coordinates"}
    trees = {axis: tree._replace(arrays={}, attrs=tree.attrs | {"": root}) for axis in axes}
    for path, array in tree.arrays.items():
        own = [axis for axis in axes if axis in array.dims]
        attrs = {name: one for name, one in array.attrs.items() if name != key}
        dims = tuple("frame" if dim in own else dim for dim in array.dims)
        for axis in own or axes:
            trees[axis].arrays[array.attrs.get(key, path)] = array._replace(dims=dims, attrs=attrs)
    return list(trees.values())


def _name_by_lengths(builder: TrajectoryBuilder) -> None:
    """Arrays named x, y, z name the axes of a field, if its shape allows only one order."""
    shapes = {name: part.form.shape for name, part in builder.parts.items()}
    axes = [dim for dim in XYZ if len(shapes.get(dim, ())) == 1 and not builder.parts[dim].moves]
    names = {shapes[dim][0]: dim for dim in axes}
    if len(names) < len(axes) or any("dims" in one for one in builder.annotations.values()):
        return
    fields = [name for name in shapes if name not in axes and sorted(shapes[name]) == sorted(names)]
    for name in (*fields, *axes) if fields and names else ():
        builder.annotations[name]["dims"] = [names[size] for size in shapes[name]]


def _undo_export(builder: TrajectoryBuilder) -> None:
    """Drop the coordinates that only served axes which the export had renamed, or labelled."""
    builder.drop_time_attributes()
    cuts = {name: part for name, part in builder.parts.items() if isinstance(part, ArraySlice)}
    for name, part in cuts.items():
        said = builder.annotations.get(name, {})
        for dim, own in zip(part.dims, said.get("dims") or part.dims, strict=True):
            other = cuts.get(str(dim))
            is_labels = other and other.form.dtype.kind in "UT" and "components" in said
            if other and other is not part and not other.moves and (dim != own or is_labels):
                builder.remove(str(dim))
    padded = [name for name in cuts if name.endswith(("_count", "_present"))]
    dims = {*cuts, *(dim for part in cuts.values() for dim in part.dims)}
    if padded := [name for name in padded if name.rpartition("_")[0] in dims]:
        builder.notes.append(
            "Leaves that changed shape or were None in some frames keep their padding. "
            f"The leaves {', '.join(map(repr, padded))} tell it from the values."
        )


def _time(group: Tree) -> tuple[float, TimeUnits | None] | None:
    """What a group says is its time."""
    for name in CLOCKS[1:]:
        value, array = group.attrs[""].get(name), group.arrays.get(name)
        if array is not None and array.shape == () and array.dtype.kind in "fiu":
            return float(array.whole()), time_units_in(array.attrs)
        if isinstance(value, int | float):
            return float(value), None
    return None


def _frames(
    inner: dict[str, Tree], rest: Tree, numbers: dict[str, int], reading: ReadOptions
) -> ForeignSource:
    pieces, attrs = [], [one.attrs[""] for one in inner.values()]
    changing = varying(attrs)
    for (group, own), number in zip(inner.items(), numbers.values(), strict=True):
        kept = {key: one for key, one in own.attrs[""].items() if key not in changing}
        tree = beside(own._replace(attrs=own.attrs | {"": kept}), rest)
        builder = TrajectoryBuilder(tree, reading.decode, [number])
        if time := _time(own):
            builder.times, builder.time_units = np.array([[time[0]]]), time[1]
        builder.add_all(tree.arrays)
        builder.add_values({key: own.attrs[""].get(key) for key in changing if key not in CLOCKS})
        shared = {path for path in rest.arrays if path not in own.arrays}
        pieces.append(
            one_frame(builder, "arrays", group, (*reading.static, *map(leaf_name, shared)))
        )
    return joined(pieces, rest.file.path)
