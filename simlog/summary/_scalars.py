"""The fast path for events that hold one plain scalar, which are most of a run's events.

Such an event is a wall time, a step unless it is 0, bytes that depend only on the tag, and a
float32. So the core can write it, and NumPy can read many, without protobuf.
"""

import functools
import itertools
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from simlog.proto.event_pb2 import Event
from simlog.records import Block, gather

_WALL_TIME_KEY, _STEP_KEY = 0x09, 0x10
_SHORTEST, _LONGEST = 21, 400


class Scalars(NamedTuple):
    """One tag's plain scalars in a block."""

    tag: str
    rows: NDArray[np.intp]  # Which of the block's records they are.
    steps: NDArray[Any]
    wall_times: NDArray[Any]
    values: NDArray[Any]


@functools.lru_cache(maxsize=4096)
def tag_bytes(tag: str) -> bytes:
    """What lies between the step and the value."""
    event = Event()
    event.summary.value.add(tag=tag, simple_value=0.0)
    return event.SerializeToString()[:-4]


def _tag_in(middle: bytes) -> str | None:
    try:
        values = Event.FromString(middle + bytes(4)).summary.value
    except DecodeError:
        return None
    return values[0].tag if values and tag_bytes(values[0].tag) == middle else None


def _steps(data: NDArray[np.uint8], at: NDArray[np.int64]) -> NDArray[np.int64]:
    """Decode the step fields at `at`, and move `at` past them."""
    steps = np.zeros(len(at), np.uint64)
    going = np.flatnonzero(data[at] == _STEP_KEY)
    at[going] += 1
    for shift in range(0, 70, 7):
        byte = data[at[going]]
        steps[going] |= (byte & 0x7F).astype(np.uint64) << np.uint64(shift)
        at[going] += 1
        going = going[byte > 0x7F]
    return steps.view(np.int64)


def plain_scalars(block: Block) -> list[Scalars]:
    """The records of `block` that are plain scalars, by tag."""
    data = np.frombuffer(block.data, np.uint8)
    fits = (block.lengths >= _SHORTEST) & (block.lengths <= _LONGEST)
    rows = np.flatnonzero(fits & (data[block.starts] == _WALL_TIME_KEY))
    starts = block.starts[rows]
    middles, values_at = starts + 9, starts + block.lengths[rows] - 4
    steps = _steps(data, middles)
    widths = values_at - middles
    # The key of `simple_value` comes just before the value.
    widths[data[values_at - 1] != 0x15] = 0
    found = []
    for width in np.unique(widths[widths > 0]).tolist():
        chosen = np.flatnonzero(widths == width)
        numbers: dict[bytes, int] = defaultdict(itertools.count().__next__)
        keys = gather(block.data, middles[chosen], f"V{width}").tolist()
        groups = np.fromiter(map(numbers.__getitem__, keys), np.intp, len(keys))
        ordered = chosen[np.argsort(groups, kind="stable")]
        parts = np.split(ordered, np.bincount(groups).cumsum()[:-1])
        for middle, part in zip(numbers, parts, strict=True):
            if (tag := _tag_in(middle)) is not None:
                wall_times = gather(block.data, starts[part] + 1, "<f8")
                values = gather(block.data, values_at[part], "<f4")
                found.append(Scalars(tag, rows[part], steps[part], wall_times, values))
    return found
