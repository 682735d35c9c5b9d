"""Arrays that are views of one buffer: finding them, and making them so again."""

import itertools
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

Key = TypeVar("Key")

_ON_DEVICE = "__cuda_array_interface__"
_ALIGNMENT = 64  # Vectorised sums may depend on it.


class Placement(NamedTuple):
    """Where an array lies in one of several buffers, in bytes."""

    buffer: int
    buffer_size: int
    offset: int
    strides: tuple[int, ...]


def _groups(arrays: Mapping[Key, NDArray[Any]]) -> Iterator[list[Key]]:
    """Those whose ranges of addresses overlap, each group with its lowest first."""
    bounds = {key: byte_bounds(array) for key, array in arrays.items() if array.nbytes}
    group: list[Key] = []
    end = 0
    for key in sorted(bounds, key=bounds.__getitem__):
        low, high = bounds[key]
        if group and low >= end:
            yield group
            group = []
        group.append(key)
        end = max(end, high)
    if group:
        yield group


def overlapping(arrays: Mapping[int, NDArray[Any]]) -> dict[int, Placement]:
    """The placements of the arrays through which a change can reach another."""
    found = {}
    for group in _groups(arrays):
        members = [arrays[key] for key in group]
        if len(set(map(id, members))) > 1 and any(one.flags.writeable for one in members):
            start = byte_bounds(members[0])[0] // _ALIGNMENT * _ALIGNMENT
            size = max(byte_bounds(one)[1] for one in members) - start
            for key, one in zip(group, members, strict=True):
                found[key] = Placement(min(group), size, one.ctypes.data - start, one.strides)
    return found


def placed(array: NDArray[Any], at: Placement, buffers: dict[int, NDArray[Any]]) -> NDArray[Any]:
    """A copy of `array` in one of `buffers`. Raises ValueError if it does not fit there."""
    if at.buffer not in buffers:
        buffers[at.buffer] = np.zeros(at.buffer_size, np.uint8)
    view: NDArray[Any] = np.ndarray(
        array.shape, array.dtype, buffers[at.buffer], at.offset, at.strides
    )
    view[...] = array
    return view


def overlapping_on_devices(values: Mapping[Key, Any]) -> tuple[Key, Key] | None:
    """Two arrays on a GPU that share memory. Their copies on the host do not show it."""
    # NumPy only compares these arrays' addresses, and never reads from them.
    stand_ins = {}
    for key, value in values.items():
        is_on_device = hasattr(type(value), _ON_DEVICE) and not getattr(value, "is_cpu", False)
        # JAX's arrays never change, so it does not matter what they share.
        if is_on_device and not hasattr(value, "addressable_shards"):
            said = getattr(value.detach() if hasattr(value, "detach") else value, _ON_DEVICE, None)
            if said is not None and 0 not in said["shape"]:
                interface = {
                    part: said.get(part) for part in ("shape", "typestr", "data", "strides")
                }
                stand_ins[key] = np.asarray(SimpleNamespace(__array_interface__=interface))
    for group in _groups(stand_ins):
        for first, second in itertools.combinations(group, 2):
            if np.shares_memory(stand_ins[first], stand_ins[second]):
                return first, second
    return None
