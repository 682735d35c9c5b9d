"""What a reader and a loader do under torch's DataLoader. Nothing here imports torch first."""

import inspect
import multiprocessing
import multiprocessing.context
import os
import re
import secrets
import sys
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from simlog.arrays import like
from simlog.errors import InputError
from simlog.struct import Trace, Walk, rebuild


class SharedNumber:
    """64 bits in memory that a DataLoader's workers share with the process that started them.

    Any other copy has a number of its own.
    """

    def __init__(self, value: int = 0) -> None:
        self.process, self._last = os.getpid(), value
        # Once the parent has dropped this object, the memory may go to another. The token tells.
        self._token = secrets.randbits(64) | 1
        self._cell = multiprocessing.RawArray("Q", [value, self._token])

    def get(self) -> int:
        value, token = self._cell[:]
        if token == self._token:
            self._last = value
        return self._last

    def set(self, value: int) -> None:
        self._last = value
        if self._cell[1] == self._token:
            self._cell[0] = value

    def __reduce__(self) -> tuple[Any, ...]:
        if multiprocessing.context.get_spawning_popen() is None:
            return SharedNumber, (self.get(),)
        return object.__new__, (SharedNumber,), vars(self)


def group_of_workers() -> int | None:
    """In a DataLoader's worker, a number that only those share that were started beside it.

    A DataLoader starts its workers in a row, and multiprocessing numbers them in their names, as in
    "Process-7". Their seeds also count up by one, but repeat if a program sets torch's seed again.
    """
    data = sys.modules.get("torch.utils.data")
    worker = data and data.get_worker_info()
    if not worker:
        return None
    numbered = re.search(r"Process-(?:\d+:)*(\d+)$", multiprocessing.current_process().name)
    return (int(numbered[1]) if numbered else worker.seed) - worker.id


def key_from_torch() -> int | None:
    """If a DataLoader is asking for examples, a key for their random choices from torch's seed.

    A DataLoader tells its dataset of no epoch. Through a `ConcatDataset`, or without a batch size,
    it calls `reader[i]` just as a user does, who must get the same example twice. So only the
    stack tells. The key comes from torch's generator, as torchvision's random crops do.
    """
    fetching = sys.modules.get("torch.utils.data._utils.fetch")
    frame = inspect.currentframe() if fetching else None
    while frame is not None and frame.f_globals is not vars(fetching):
        frame = frame.f_back
    return int(sys.modules["torch"].randint(1, 2**62, (), device="cpu")) if frame else None


class _ListedArray(np.ndarray):
    """One example's part of a list, which torch must not stack."""


class _ListedFrames(list[Any]):
    """The same for a window."""


class _RaggedArray(np.ndarray):
    """One whose shape differs between examples. A user's function may yet even that out."""

    place = "a part of the examples"


def ragged_paths(examples: list[Any]) -> set[str]:
    shapes: dict[str, set[Any]] = {}
    for example in examples:
        for leaf in Walk().leaves(Trace(example)):
            if type(leaf.value) is np.ndarray:
                shapes.setdefault(leaf.path(), set()).add(leaf.value.shape)
    return {path for path, found in shapes.items() if len(found) > 1}


def collatable(examples: list[Any], listed: Container[str], ragged: Mapping[str, str]) -> list[Any]:
    """The examples, so that torch's `default_collate` takes them, and so does a user's function.

    `listed` has the paths of those parts that are not to be stacked, and `ragged` names those that
    cannot be.
    """
    if not examples or _prepared(Trace(examples[0]), listed, ragged) is examples[0]:
        return examples
    return [_prepared(Trace(example), listed, ragged) for example in examples]


def _prepared(node: Trace, listed: Container[str], ragged: Mapping[str, str]) -> Any:
    value, walk = node.value, Walk()
    is_array = isinstance(value, np.ndarray)
    if node.path() in listed or (is_array and value.dtype.kind in "OSU"):
        if not isinstance(value, np.ndarray | list):
            return value
        marked = value.view(_ListedArray) if isinstance(value, np.ndarray) else _ListedFrames(value)
        _collators().setdefault(type(marked), _collate_lists)
        return marked
    if isinstance(value, np.ndarray | np.generic) and _is_extended(value):
        return _tensor(value)
    if is_array and node.path() in ragged:
        value = value.view(_RaggedArray)
        value.place = ragged[node.path()]
        _collators().setdefault(_RaggedArray, _collate_ragged)
        return value
    kind = walk.kind(node)
    if value is None or (kind and not isinstance(value, dict | list | tuple)):
        _collators().setdefault(type(value), _collate_struct)
    if kind is None:
        return value
    children = walk.children(kind, node)
    made = {
        one.key: one.value if one.is_constant else _prepared(one, listed, ragged)
        for one in children
    }
    if all(made[one.key] is one.value for one in children):
        return value
    return rebuild(kind, node, made, validate=False)


def _collators() -> Any:
    """torch's table of how to stack each type, which it lets libraries add to."""
    from torch.utils.data._utils.collate import default_collate_fn_map

    return default_collate_fn_map


def _is_extended(value: Any) -> bool:
    """As bfloat16 is, which torch has and does not take from NumPy."""
    return value.dtype.type.__module__ == "ml_dtypes"


def _tensor(value: Any) -> Any:
    import torch

    if isinstance(value, list):
        return list(map(_tensor, value))
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "OSU":
        return np.asarray(value) if isinstance(value, np.ndarray) else value
    return like(torch.empty(0, device="cpu"), np.asarray(value))


def _collate_lists(parts: Sequence[Any], *, collate_fn_map: Any) -> list[Any]:
    return list(map(_tensor, parts))


def _collate_ragged(parts: Sequence[Any], *, collate_fn_map: Any) -> Any:
    if len(shapes := {part.shape for part in parts}) > 1:
        raise InputError(
            f"Cannot stack {parts[0].place}, which has the shapes {sorted(shapes)}. Use "
            "PaddedStream or ListStream, or pass a collate_fn."
        )
    return _tensor(np.stack(parts))


def _collate_struct(examples: Sequence[Any], *, collate_fn_map: Any) -> Any:
    """For None, and the containers that torch does not know. Constants are the first example's."""
    from torch.utils.data._utils.collate import collate

    first, walk = Trace(examples[0]), Walk()
    if (kind := walk.kind(first)) is None:
        if any(example is not None for example in examples):
            raise InputError(
                "Cannot stack a part of the examples that is None in only some of them."
            )
        return None
    items, stacks = list(map(kind.split, examples)), {}
    for child in walk.children(kind, first):
        values = [one[child.key] for one in items]
        is_kept = child.is_constant
        stacks[child.key] = (
            child.value if is_kept else collate(values, collate_fn_map=collate_fn_map)
        )
    return rebuild(kind, first, stacks, validate=False)
