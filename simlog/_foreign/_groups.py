"""Plain arrays, and what their groups count: trajectories, frames, or nothing."""

import collections
import os
from dataclasses import replace

from simlog._foreign import _exports, _h5md
from simlog._foreign._builder import TrajectoryBuilder
from simlog._foreign._clocks import clock_rank, date_dimensions, is_clock, moment, time_dimension
from simlog._foreign._cutting import FILES, GROUPS, ReadOptions, cut, time_lengths
from simlog._foreign._joining import by_own_clocks, interleaved, on_one_clock
from simlog._foreign._leaf_readers import ArraySlice
from simlog._foreign._source import ForeignSource
from simlog._foreign._steps import (
    Steps,
    arrays_as_steps,
    beside,
    frames_of,
    names_steps,
    numbered_groups,
    subtrees,
)
from simlog._foreign.containers import Tree, last
from simlog._model import XYZ
from simlog.errors import InputError


def read(tree: Tree, reading: ReadOptions) -> list[ForeignSource]:
    time_axis, scene_axis, place = reading.time_axis, reading.scene_axis, tree.file.path
    if time_axis == GROUPS and scene_axis is not None:
        raise InputError(f"time_axis={GROUPS!r} makes one trajectory, and takes no scene_axis.")
    if _h5md.matches_layout(tree) and reading.layout is None:
        return _plain(_h5md.with_named_axes(tree), reading)
    tops = list(dict.fromkeys(path.partition("/")[0] for path in tree.arrays))
    if tops and scene_axis is None and all(_exports.is_export(tree, f"{top}/") for top in tops):
        return _each(*subtrees(tree, tops), reading)
    groups = numbered_groups(tree)
    if scene_axis == GROUPS:
        if not (names := list(groups) or [top for top in tops if top not in tree.arrays]):
            raise InputError(f"{place} has no groups, such as run_0 and run_1.")
        return _each(*subtrees(tree, names), reading)
    if not groups:
        return _plain(tree, reading)
    inner, rest = subtrees(tree, list(groups))
    name, first = next(iter(inner.items()))
    are_alike = len(groups) > 1 and all(one.arrays.keys() & first.arrays for one in inner.values())
    has_clock = bool(time_dimension(first.arrays)) or max(time_lengths(first.arrays), default=0) > 1
    is_step = not has_clock and (names_steps(name) or moment(first) is not None)
    is_open, is_free = are_alike and scene_axis is None, time_axis in (None, FILES)
    if time_axis == GROUPS or (is_open and is_free and is_step):
        if len(trees := dict(zip(groups.values(), inner.values(), strict=True))) < len(groups):
            raise InputError(f"Two of the groups {name!r}, ... of {place} have the same number.")
        return [frames_of(Steps(trees, rest, float in map(type, trees)), reading)]
    if not is_open or time_axis is False:
        return _plain(tree, reading)
    if has_clock or (not is_free and not time_lengths(rest.arrays)):
        return _each(inner, rest, reading)
    # Beside the file's own time they are parts of a frame, as Gadget's types of particles are.
    if time_axis is None and not time_dimension(tree.arrays) and moment(rest) is None:
        raise InputError(
            f"Cannot tell what the groups {name!r}, ... of {place} count. Pass "
            f"time_axis={GROUPS!r} if each is a frame, or scene_axis={GROUPS!r} if each is a "
            "trajectory. With time_axis as a position, or False, they are parts of one."
        )
    return _plain(tree, reading)


def _each(groups: dict[str, Tree], rest: Tree, reading: ReadOptions) -> list[ForeignSource]:
    reading = reading._replace(scene_axis=None)
    return [
        one
        for path, own in groups.items()
        for one in _plain(beside(own, rest), reading, last(path))
    ]


def _plain(tree: Tree, reading: ReadOptions, label: str = "") -> list[ForeignSource]:
    if _exports.is_export(tree) and reading.time_axis in (None, "frame", "time", FILES):
        each = []
        for own in _exports.series_of(tree):
            _exports.undo(builder := cut(own, reading._replace(time_axis="frame")), tree)
            each.append(builder.trajectories("arrays", label=label))
        return each[0] if len(each) == 1 else list(map(interleaved, zip(*each, strict=True)))
    is_free = reading.time_axis in (None, GROUPS, FILES) and reading.scene_axis is None
    if is_free and (steps := arrays_as_steps(tree, is_asked=reading.time_axis == GROUPS)):
        run = frames_of(steps, reading)
        return [replace(run, path=f"{run.path}#{label}", label=label) if label else run]
    if reading.time_axis == GROUPS:
        raise InputError(
            f"{tree.file.path} has no groups or arrays with numbers, such as step_0 and step_1."
        )
    is_open = reading.time_axis in (None, FILES) and not reading.static
    if is_open and len(axes := date_dimensions(tree.arrays)) > 1:
        each = [_plain(_along(tree, one, axes), reading, label) for one in axes]
        return [interleaved(on_one_clock(series)) for series in zip(*each, strict=True)]
    _name_by_lengths(builder := cut(tree, reading))
    runs = builder.trajectories("arrays", label=label)
    if owners := _other_clocks(builder):
        return [by_own_clocks(run, owners) for run in runs]
    return runs


def _other_clocks(builder: TrajectoryBuilder) -> dict[str, list[str]]:
    """By each leaf that is a group's own clock, the leaves that lie nearest to it."""
    if builder.clock_path is None or not isinstance(builder.numbers, range):
        return {}
    cuts = {name: one for name, one in builder.parts.items() if isinstance(one, ArraySlice)}
    moving = {builder.paths[name]: name for name, one in cuts.items() if one.moves}
    arrays = {path: cuts[name].array for path, name in moving.items()}
    paths = [path for path, one in arrays.items() if one.ndim == 1 and is_clock(path, one)]
    paths.sort(key=lambda path: clock_rank(path, arrays[path]), reverse=True)
    clocks = {os.path.dirname(path): path for path in [*paths, builder.clock_path]}
    found = collections.defaultdict(list)
    for path, name in moving.items():
        group = os.path.dirname(path)
        while group and group not in clocks:
            group = os.path.dirname(group)
        if clocks.get(group) in moving:
            found[moving[clocks[group]]].append(name)
    return {clock: names for clock, names in found.items() if len(names) > 1}


def _along(tree: Tree, axis: str, axes: list[str]) -> Tree:
    """The tree without the arrays that lie along the other `axes`."""
    others = set(axes) - {axis}
    return tree._replace(arrays={p: a for p, a in tree.arrays.items() if others.isdisjoint(a.dims)})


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
