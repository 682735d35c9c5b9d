"""The ways to read: some leaves of a frame, a region of one, or its frames stacked."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.errors import InputError
from simlog.scene._fill import WORTH_A_JOB, Job, fill
from simlog.scene._leaves import NUMERIC, Kind
from simlog.scene._store import Frame, Store, StoredLeaf

_FRAMES_AT_ONCE = 64


def load_values(store: Store, frame: Frame, names: Sequence[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    jobs: list[Job] = []
    with store.open([frame], names) as (leaves,):
        for name, leaf in zip(names, leaves, strict=True):
            if leaf.node.kind is not Kind.ARRAY or not leaf.dtype.itemsize:
                values[name] = leaf.value()
                continue
            out = values[name] = np.empty(leaf.shape, leaf.dtype)
            if out.nbytes in WORTH_A_JOB:
                jobs.append((leaf, out))
            else:
                leaf.read_into(out)
        if jobs:
            fill(jobs, store.files.is_local)
    return values


def read_region(leaf: StoredLeaf, region: Any) -> Any:
    """`leaf[region]`, decoding only the rows that the region's first index spans."""
    first, *rest = region if isinstance(region, tuple) and region else (region,)
    try:
        if leaf.node.kind is Kind.ARRAY and leaf.shape and _is_basic(first):
            chosen = range(leaf.shape[0])[first]
            rows = chosen if isinstance(chosen, range) else range(chosen, chosen + 1)
            low, high = (min(rows[0], rows[-1]), max(rows[0], rows[-1]) + 1) if rows else (0, 0)
            slab = np.empty((high - low, *leaf.shape[1:]), leaf.dtype)
            leaf.read_into(slab, low)
            within: Any = slice(None, None, rows.step) if isinstance(chosen, range) else 0
            part = slab[(within, *rest)]
        else:
            part = slab = leaf.value()
            part = part[region]
    except (IndexError, TypeError) as error:
        raise InputError(
            f"Cannot take the region {region!r} of {leaf.node.name!r}, "
            f"of shape {leaf.shape}: {error}."
        ) from error
    # A view would keep all the rows alive.
    return part.copy() if isinstance(part, np.ndarray) and part.size < slab.size else part


def _is_basic(index: Any) -> bool:
    return isinstance(index, slice | numbers.Integral) and not isinstance(index, bool)


def read_stacked(store: Store, name: str, frames: Sequence[int]) -> NDArray[Any]:
    """`frames` is not empty."""
    stack: NDArray[Any] | None = None
    # Text, None, and numbers whose Python type changes, cannot be decoded in place.
    others: dict[int, Any] = {}

    def consume(start: int, group: list[list[StoredLeaf]]) -> None:
        nonlocal stack
        jobs: list[Job] = []
        for position, (leaf,) in enumerate(group, start):
            if leaf.node.kind not in NUMERIC:
                others[position] = leaf.value()
                continue
            if stack is None:
                stack = np.zeros((len(frames), *leaf.shape), leaf.dtype)
            if leaf.shape != stack.shape[1:]:
                raise InputError(
                    f"Cannot stack the leaf {name!r} of {store.files.path}: it has the shape "
                    f"{stack.shape[1:]} at first and {leaf.shape} at frame {frames[position]}. "
                    "Read its frames one by one."
                )
            out = stack[position, ...]
            if leaf.dtype != stack.dtype:
                others[position] = leaf.value()
            elif out.nbytes in WORTH_A_JOB:
                jobs.append((leaf, out))
            else:
                leaf.read_into(out)
        fill(jobs, store.files.is_local)

    for start in range(0, len(frames), _FRAMES_AT_ONCE):
        some = frames[start : start + _FRAMES_AT_ONCE]
        store.read(some, [name], lambda group, start=start: consume(start, group))  # type: ignore[misc]
    if stack is not None and not others:
        return stack
    values = [others[n] if stack is None or n in others else stack[n] for n in range(len(frames))]
    return join(values, f"the leaf {name!r} of {store.files.path}")


def join(values: list[Any], what: str) -> NDArray[Any]:
    """Stack values in their common dtype, or as objects where that would change one."""
    arrays = [np.asarray(value) for value in values]
    for array in arrays:
        if array.shape != arrays[0].shape:
            raise InputError(
                f"Cannot stack {what}: it has shapes {arrays[0].shape} and {array.shape}."
            )
    families = {"n" if one.dtype.kind in "biufc" else one.dtype.kind for one in arrays}
    if len(families) == 1 and not any(type(value) is bytes for value in values):
        same = all(one.dtype == arrays[0].dtype for one in arrays)
        stacked = np.stack(arrays, dtype=arrays[0].dtype if same else None)
        inexact = (
            stacked[n].tolist() != one.tolist()
            for n, one in enumerate(arrays)
            if one.dtype.kind in "iu" and one.dtype != stacked.dtype
        )
        if not any(inexact):
            return stacked
    objects = np.empty((len(values), *arrays[0].shape), object)
    for position, value in enumerate(values):
        objects[position] = value
    return objects
