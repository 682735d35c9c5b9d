"""One state whose arrays have a leading axis, as the states of several scenes or frames."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import CONTAINERS, Item, Kind, Snapshot, decode, snapshot
from simlog.arrays import Boxes
from simlog.errors import InputError, InputTypeError


class Stacks(NamedTuple):
    """Successive frames, as `Recorder.write_frames` takes them."""

    first: Snapshot
    arrays: list[NDArray[Any]]  # for each array of `first`, that of all frames
    length: int

    def frames(self, times: Any) -> Iterator[tuple[Snapshot, float | None]]:
        """One by one, each with its time."""
        for number in range(self.length):
            time = None if times is None or np.isnan(times[number]) else float(times[number])
            yield self.first._replace(arrays=[stack[number, ...] for stack in self.arrays]), time


class _Leaf(NamedTuple):
    position: int  # among the items
    name: str
    array: NDArray[Any]
    is_split: bool


def _divided(
    whole: Snapshot, who: str, instead: str, *, repeats: bool
) -> tuple[list[Item], list[_Leaf]]:
    """The items as a part describes them, and which leaves are split.

    With `repeats`, an object that has no leading axis, such as a model, goes whole to every part.
    """
    items, nodes = list(map(Item._make, whole.items)), list(whole.layout.root.walk())
    decided: dict[int, bool] = {}
    for span in whole.wholes:
        if any('"xarray"' in items[n].about for n in span):
            decided |= _by_axis_name(items, span, f"{who} cannot split {nodes[span[0]].name!r}")
        elif repeats or items[span[0]].shared or all(items[n].kind is not Kind.ARRAY for n in span):
            decided |= dict.fromkeys(span, False)
        else:
            raise InputTypeError(
                f"{who} cannot split {nodes[span[0]].name!r}, which is one object and not a stack "
                f"of them. {instead}, store it with write_static, or pass its arrays."
            )
    leaves = []
    for position, (item, node) in enumerate(zip(items, nodes, strict=True)):
        if '"dims"' in item.about and not item.shared and position not in decided:
            raise InputTypeError(
                f"{who} cannot split {node.name!r}, nor other objects whose axes have names, such "
                f"as PhiFlow's. {instead}."
            )
        if item.kind not in CONTAINERS:
            array = whole.arrays[node.index]
            # A JAX key is stored with one more axis than it has, for its words.
            axes = array.ndim - bool(item.about and "jax_key" in json.loads(item.about))
            is_split = item.kind is Kind.ARRAY and axes > 0 and not item.shared
            leaves.append(_Leaf(position, node.name, array, decided.get(position, is_split)))
    return items, leaves


def _by_axis_name(items: list[Item], span: range, refusal: str) -> dict[int, bool]:
    """An xarray object loses its first variable's first axis. What lacks that axis stays whole."""
    abouts = {n: json.loads(items[n].about) for n in span if '"dims"' in items[n].about}
    data = (n for n, one in abouts.items() if one["dims"] and "xarray" in one)
    first = next((n for n in data if abouts[n]["xarray"]["is"] == "data"), None)
    is_split = dict.fromkeys(span, False)
    if first is None or items[first].shared:
        return is_split
    axis = abouts[first]["dims"][0]
    for position, about in abouts.items():
        if axis in about["dims"][1:]:
            raise InputError(
                f"{refusal}: {axis!r} is not the first axis of all its variables. Pass its "
                f"transpose({axis!r}, ...)."
            )
        if axis in about["dims"]:
            is_split[position], about["dims"] = True, about["dims"][1:]
            about.get("xarray", {}).setdefault("split", []).append(axis)
            for key in ("bounds", "coordinates"):
                if rest := {dim: one for dim, one in about.pop(key, {}).items() if dim != axis}:
                    about[key] = rest
            items[position] = items[position]._replace(about=json.dumps(about))
    return is_split


def split_scenes(whole: Snapshot, count: int) -> list[Snapshot]:
    """The snapshot of each of `count` scenes."""
    instead = "Write each part to its own scene of the batch"
    items, leaves = _divided(whole, "A SceneBatch", instead, repeats=True)
    for position, name, array, is_split in leaves:
        if is_split and len(array) != count:
            raise InputError(
                f"The leaf {name!r} has the shape {array.shape}, but its first axis must be "
                f"{count}, the number of scenes. Mark it constant, or write it to each scene."
            )
        item = items[position]
        items[position] = item._replace(size=item.size - is_split, shared=not is_split)
    parts = (
        [one.array[n, ...] if one.is_split else one.array for one in leaves] for n in range(count)
    )
    return [snapshot(tuple(items), arrays)._replace(wholes=whole.wholes) for arrays in parts]


def split_frames(whole: Snapshot, times: int | None, scenes: int | None = None) -> list[Stacks]:
    """The frames of one scene, or of each of `scenes`; nothing if there are no frames.

    `times` is how many times were given. No array is copied.
    """
    for leaf in _divided(whole, "write_frames", "Write each frame with write", repeats=False)[1]:
        item = Item._make(whole.items[leaf.position])
        is_own = not item.shared and not any(leaf.position in span for span in whole.wholes)
        if item.kind is Kind.STRINGS and is_own and decode(item.kind, leaf.array).ndim:
            raise InputTypeError(
                f"write_frames cannot split the leaf {leaf.name!r}, whose strings have no fixed "
                "width. Convert it with np.array(leaf.tolist()), or mark it constant."
            )
    parts = [whole] if scenes is None else split_scenes(whole, scenes)
    found = [_stacks(part, times, in_batch=scenes is not None) for part in parts]
    return [stacks for stacks in found if stacks is not None]


def _stacks(whole: Snapshot, times: int | None, in_batch: bool) -> Stacks | None:
    items, leaves = _divided(whole, "write_frames", "Write each frame with write", repeats=True)
    count = _frame_count([leaf for leaf in leaves if leaf.is_split], times, in_batch)
    if not count:
        return None
    stacks = []
    for position, _, array, is_split in leaves:
        stacks.append(array if is_split else np.broadcast_to(array, (count, *array.shape)))
        if is_split:
            # A frame holds what `write` would store for `array[n]`, and a batch keeps arrays.
            kind = Kind.NUMPY_SCALAR if array.ndim == 1 and not in_batch else Kind.ARRAY
            items[position] = items[position]._replace(kind=kind, size=array.ndim - 1)
    return Stacks(snapshot(tuple(items), [stack[0, ...] for stack in stacks]), stacks, count)


def _frame_count(leaves: list[_Leaf], times: int | None, in_batch: bool) -> int:
    axis = "second" if in_batch else "first"
    if not leaves and times is None:
        raise InputError(
            f"write_frames takes the frames from the {axis} axis of the arrays, and this state has "
            "no such array. Stack the frames' values, or use write for one frame."
        )
    count = len(leaves[0].array) if leaves else times or 0
    for leaf in leaves:
        if len(leaf.array) != count:
            raise InputError(
                f"The leaf {leaf.name!r} has {len(leaf.array)} frames along its {axis} axis, and "
                f"{leaves[0].name!r} has {count}. Mark what does not change as constant, or store "
                "it with write_static."
            )
    if times not in (None, count):
        raise InputError(
            f"There are {times} times for the {count} frames along the {axis} axis of "
            f"{leaves[0].name!r}. Give one time for each frame."
        )
    return count


def split_shards(whole: Snapshot, times: Any) -> list[tuple[Snapshot, float | None]]:
    """`split_frames` for a rank: its part of each frame, with the frame's time."""
    frames = []
    for stacks in split_frames(_for_splitting(whole), None if times is None else len(times)):
        for number, (frame, time) in enumerate(stacks.frames(times)):
            boxes = {
                index: one if whole.layout.leaves[index].shared else _at(one, number)
                for index, one in whole.boxes.items()
            }
            frames.append((frame._replace(boxes=boxes), time))
    return frames


def _for_splitting(whole: Snapshot) -> Snapshot:
    """Each shard as an array that has its length in time, and no other size to speak of."""
    arrays = list(whole.arrays)
    for index, boxes in whole.boxes.items():
        sample, leaf = boxes.sample, whole.layout.leaves[index]
        if boxes.shape is None and sample.ndim < 2 and not leaf.shared:
            raise InputError(
                f"The Shard {leaf.name!r} has only the axis of time, and none to join."
            )
        count = boxes.shape[0] if boxes.shape and len(boxes.shape) == sample.ndim else len(sample)
        arrays[index] = np.broadcast_to(
            np.zeros((), sample.dtype), (count, *[1] * (sample.ndim - 1))
        )
    return whole._replace(arrays=arrays)


def _at(boxes: Boxes, number: int) -> Boxes:
    """One frame of a shard, whose start and shape may leave out the axis of time."""
    if boxes.shape is None or len(boxes.shape) < boxes.sample.ndim:
        return dataclasses.replace(boxes, held=[(at, one[number, ...]) for at, one in boxes.held])
    held = [
        (at[1:], one[number - at[0], ...])
        for at, one in boxes.held
        if 0 <= number - at[0] < len(one)
    ]
    return Boxes(boxes.sample, boxes.shape[1:], held)
