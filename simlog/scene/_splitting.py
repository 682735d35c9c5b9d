"""One state whose arrays have a leading axis, as the states of several scenes or frames."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog._model import CONTAINERS, Item, Kind, Snapshot, decode, snapshot
from simlog.errors import InputError, InputTypeError


class Stacks(NamedTuple):
    """Successive frames, as `Recorder.write_frames` takes them."""

    first: Snapshot
    arrays: list[NDArray[Any]]  # for each array of `first`, that of all frames
    length: int


class _Leaf(NamedTuple):
    position: int  # among the items
    name: str
    array: NDArray[Any]
    is_split: bool


def _leaves(whole: Snapshot, who: str, instead: str) -> Iterator[_Leaf]:
    nodes = zip(map(Item._make, whole.items), whole.layout.root.walk(), strict=True)
    for position, (item, node) in enumerate(nodes):
        if '"dims"' in item.about and not item.shared:
            raise InputTypeError(
                f"{who} cannot split {node.name!r}, nor other objects whose axes have names, such "
                f"as PhiFlow's. {instead}."
            )
        if item.kind not in CONTAINERS:
            array = whole.arrays[node.index]
            # A JAX key is stored with one more axis than it has, for its words.
            axes = array.ndim - bool(item.about and "jax_key" in json.loads(item.about))
            is_split = item.kind is Kind.ARRAY and axes > 0 and not item.shared
            yield _Leaf(position, node.name, array, is_split)


def split_scenes(whole: Snapshot, count: int) -> list[Snapshot]:
    """The snapshot of each of `count` scenes."""
    leaves = list(_leaves(whole, "A SceneBatch", "Write each part to its own scene of the batch"))
    items = list(map(Item._make, whole.items))
    for position, name, array, is_split in leaves:
        if is_split and len(array) != count:
            raise InputError(
                f"The leaf {name!r} has the shape {array.shape}, but its first axis must be "
                f"{count}, the number of scenes. Mark it constant, or write it to each scene."
            )
        item = items[position]
        items[position] = item._replace(size=item.size - is_split, shared=not is_split)
    return [
        snapshot(tuple(items), [one.array[n, ...] if one.is_split else one.array for one in leaves])
        for n in range(count)
    ]


def split_frames(whole: Snapshot, times: int | None, scenes: int | None = None) -> list[Stacks]:
    """The frames of one scene, or of each of `scenes`; nothing if there are no frames.

    `times` is how many times were given. No array is copied.
    """
    for leaf in _leaves(whole, "write_frames", "Write each frame with write"):
        item = Item._make(whole.items[leaf.position])
        if item.kind is Kind.STRINGS and not item.shared and decode(item.kind, leaf.array).ndim:
            raise InputTypeError(
                f"write_frames cannot split the leaf {leaf.name!r}, whose strings have no fixed "
                "width. Convert it with np.array(leaf.tolist()), or mark it constant."
            )
    parts = [whole] if scenes is None else split_scenes(whole, scenes)
    found = [_stacks(part, times, in_batch=scenes is not None) for part in parts]
    return [stacks for stacks in found if stacks is not None]


def _stacks(whole: Snapshot, times: int | None, in_batch: bool) -> Stacks | None:
    leaves = list(_leaves(whole, "write_frames", "Write each frame with write"))
    count = _frame_count([leaf for leaf in leaves if leaf.is_split], times, in_batch)
    if not count:
        return None
    items, stacks = list(map(Item._make, whole.items)), []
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
