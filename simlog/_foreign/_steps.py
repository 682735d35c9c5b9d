"""Frames that lie apart in one file: a group for each, or an array for each frame of each leaf."""

import collections
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from simlog._foreign._attributes import time_units_in
from simlog._foreign._clocks import Moment, is_clock, moment, read_times, time_dimension
from simlog._foreign._cutting import ReadOptions, names_scenes, snapshot, time_lengths
from simlog._foreign._joining import joined
from simlog._foreign._source import ForeignSource
from simlog._foreign.containers import Array, Tree, last, leaf_name

Number = int | float

_NUMBERED = re.compile(r"(\D*?)(-?\d{1,18}(?:\.\d+)?(?:e[-+]?\d+)?)", re.ASCII)
_STEP = re.compile(r"(step|iter|iteration|frame|time|timestep|t|snap|snapshot|cycle)[\W_]*", re.I)
_FENICSX, _OCEANANIGANS = "Function/", "timeseries/"
_FENICS = "VisualisationVector"  # It counts through all functions, and only its XDMF tells which.


class Steps(NamedTuple):
    trees: dict[Number, Tree]  # in order
    rest: Tree  # what the file has for all of them
    are_times: bool  # Otherwise the numbers are those of the frames.


def _split(name: str) -> tuple[str, str] | None:
    """A name's prefix and the number in which it ends, if it ends in one."""
    match = _NUMBERED.fullmatch(name)
    return match and (match[1], match[2])


def _numbers(prefix: str, family: dict[str, str]) -> dict[str, Number]:
    """A dash that follows the word in all their names, as in step-1 and step-2, is no sign."""
    if prefix[-1:] not in "_= " and all(text[0] == "-" for text in family.values()):
        family = {path: text[1:] for path, text in family.items()}
    return {path: int(text) if text.isdecimal() else float(text) for path, text in family.items()}


def _is_oceananigans(tree: Tree) -> bool:
    return f"{_OCEANANIGANS}t" in tree.attrs


def names_steps(path: str) -> bool:
    prefix, number = _split(last(path)) or ("", "0")
    return bool(_STEP.fullmatch(prefix)) or not (prefix or number.isdecimal())


def numbered_groups(tree: Tree) -> dict[str, Number]:
    """The paths and numbers of the largest family of groups such as run_0, run_1, ..., in order."""
    families: dict[tuple[str, str], dict[str, str]] = collections.defaultdict(dict)
    for folder in dict.fromkeys(
        map(os.path.dirname, () if _is_oceananigans(tree) else tree.arrays)
    ):
        names = folder.split("/")
        for depth, name in enumerate(names):
            if found := _split(name):
                families["/".join(names[:depth]), found[0]]["/".join(names[: depth + 1])] = found[1]
                break
    numbered = (_numbers(prefix, family) for (_, prefix), family in families.items())
    family = max(numbered, key=len, default={})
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
    """The tree of one group, together with what the file has for all groups."""
    attrs = rest.attrs | own.attrs | {"": rest.attrs[""] | own.attrs[""]}
    hidden = own.arrays.keys() & rest.arrays.keys()
    notes = [f"{path!r} of the file is left out, as its groups have their own." for path in hidden]
    return Tree(own.file, own.arrays | rest.arrays | own.arrays, attrs, own.notes + notes)


def _families(tree: Tree, is_asked: bool) -> Iterator[tuple[str, dict[Number, str]]]:
    """For each leaf that has an array for each step, the paths of those."""
    families: dict[tuple[str, str], dict[str, str]] = collections.defaultdict(dict)
    for path in tree.arrays:
        folder, name = os.path.split(path)
        if path.startswith(_FENICSX):  # It writes 0_25 for 0.25.
            name = re.sub(r"^(-?\d+)_", r"\1.", name)
        if found := _split(name):
            families[folder, found[0]][path] = found[1]
    for (folder, prefix), family in families.items():
        paths = {number: path for path, number in _numbers(prefix, family).items()}
        stem = prefix.rstrip("_-.= ")
        # t0 and t1 are no steps, and nor are the components u_0 and u_1.
        is_step = not prefix or bool(_STEP.fullmatch(prefix) and prefix != "t")
        is_padded = any(text.lstrip("-").startswith("00") for text in family.values())
        is_timed = moment(Tree(tree.file, {"": tree.arrays[paths[min(paths)]]}, {}, [])) is not None
        is_likely = (is_step or is_timed or is_padded) and not names_scenes(stem or last(folder))
        is_known = not prefix and folder.startswith((_FENICSX, _OCEANANIGANS))
        if is_known or (len(paths) > 1 and (is_asked or (is_likely and folder != _FENICS))):
            inside = (path for path in tree.arrays if path.startswith(f"{folder}/"))
            is_alone = is_step and folder and sum(1 for _ in inside) == len(paths)
            yield (
                folder if is_alone else os.path.join(folder, "unnamed" if is_step else stem),
                paths,
            )


def _without_julias_objects(tree: Tree) -> Tree:
    """Drop Julia's serialized objects, and name the axes of fields, which HDF5 has reversed."""
    arrays = {
        path: one._replace(dims=("z", "y", "x")) if one.ndim == 3 else one
        for path, one in tree.arrays.items()
        if "serialized" not in path.split("/")
    }
    if len(arrays) < len(tree.arrays):
        tree.notes.append(f"Julia's objects under 'serialized' in {tree.file.path} are left out.")
    return tree._replace(arrays=arrays)


def arrays_as_steps(tree: Tree, *, is_asked: bool) -> Steps | None:
    tree = _without_julias_objects(tree) if _is_oceananigans(tree) else tree
    steps: dict[Number, dict[str, Array]] = collections.defaultdict(dict)
    rest, are_times = tree._replace(arrays=dict(tree.arrays)), False
    for leaf, paths in _families(tree, is_asked):
        are_times |= leaf.startswith(_FENICSX) or any(type(one) is float for one in paths)
        for number, path in paths.items():
            steps[number][leaf] = rest.arrays.pop(path)
    if not steps:
        return None
    # Beside a time axis, numbered arrays are parts of a frame, or trajectories.
    own, lengths = steps[min(steps)], time_lengths(rest.arrays)
    has_axis = any(
        set(one.shape[:1]) & {*lengths}
        for one in (*own.values(), *(a for a in rest.arrays.values() if a.ndim > 1))
    )
    if not is_asked and (has_axis or time_dimension(own | rest.arrays)):
        return None
    trees = {n: Tree(tree.file, steps[n], {"": {}}, tree.notes) for n in sorted(steps)}
    return Steps(trees, rest, are_times)


def _listed_times(steps: Steps) -> list[Moment | None]:
    """The steps' times: from an array beside them, or else from the numbers in their names."""
    for path, array in steps.rest.arrays.items():
        fits = array.shape == (len(steps.trees),) and is_clock(path, array)
        if fits and (found := read_times(array)):
            return [Moment(time, time_units_in(found[1].attrs), path) for time in found[0].tolist()]
    return [Moment(number) if steps.are_times else None for number in steps.trees]


def frames_of(steps: Steps, reading: ReadOptions) -> ForeignSource:
    pieces, listed = [], _listed_times(steps)
    for position, (number, own) in enumerate(steps.trees.items()):
        shared = [leaf_name(path) for path in steps.rest.arrays if path not in own.arrays]
        static = reading._replace(static=(*reading.static, *shared))
        builder = snapshot(beside(own, steps.rest), static, moment(own) or listed[position])
        builder.numbers = [position if steps.are_times else int(number)]
        pieces += builder.trajectories("arrays", label=str(number))
    return _on_their_mesh(joined(pieces, steps.rest.file.path, reading.static))


def _on_their_mesh(run: ForeignSource) -> ForeignSource:
    """Put FEniCSx's functions on the file's only mesh, if its shapes tell the type of cells."""
    meshes = [name for name in run.static if re.fullmatch(r"Mesh\.[^.]+\.geometry", name)]
    if len(meshes) != 1 or (cells := meshes[0].replace("geometry", "topology")) not in run.static:
        return run
    shapes = run.static[meshes[0]].form.shape + run.static[cells].form.shape
    if len(shapes) != 4:
        return run
    nodes, width, count, corners = shapes
    kind = {2: "line", 3: "triangle", 4: "quad", 8: "hexahedron"}.get(corners)
    if (corners, width) == (4, 3):  # A surface of quads has no more cells than nodes.
        kind = "tetra" if count > nodes else None
    if kind is None or (corners, width) == (8, 2):
        return run
    mesh, annotations = (
        {"points": meshes[0], "cells": cells, "cell_type": kind},
        dict(run.annotations),
    )
    for name, part in (item for span in run.spans for item in span.parts.items()):
        if name.startswith("Function.") and part.form.shape[:1] in ((nodes,), (count,)):
            annotations[name] = run.annotations.get(name, {}) | {"mesh": mesh}
    return replace(run, annotations=annotations)
