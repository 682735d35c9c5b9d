"""Decoding several leaves at once: on several cores, and raw neighbours in one system call.

Copying a frame pushes the interpreter out of the cache, so all bookkeeping is done beforehand.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from simlog import records
from simlog.scene._blocks import PARALLEL_BYTES
from simlog.scene._codecs import Codec, octets
from simlog.scene._files import Handle
from simlog.scene._store import StoredLeaf
from simlog.scene._threads import share, thread_count

# Smaller leaves do not repay a thread, and larger ones share out their own blocks.
WORTH_A_JOB = range(1 << 16, PARALLEL_BYTES)
_BYTES_A_THREAD = 1 << 20
_MOST_LEAVES = 16  # in one call, so that threads can share a frame of many

Job = tuple[StoredLeaf, NDArray[Any]]  # a leaf, and where it goes


class _Stretch:
    """Adjacent records of one write."""

    def __init__(self, handle: Handle, offset: int) -> None:
        self.handle, self.offset, self.end = handle, offset, offset
        self.jobs: list[Job] = []
        self._buffers: list[Any] = []

    def add(self, job: Job) -> None:
        payload = octets(job[1])
        self.jobs.append(job)
        self._buffers += bytearray(records.HEAD), payload, bytearray(records.TAIL)
        self.end += len(payload) + records.OVERHEAD

    def __call__(self) -> None:
        whole = self.handle.read_into(self.offset, self._buffers) == self.end - self.offset
        for number in reversed(range(len(self.jobs))):  # The last is still in the cache.
            head, payload, tail = self._buffers[3 * number : 3 * number + 3]
            if not (whole and head == records.head(len(payload)) and tail == records.tail(payload)):
                leaf, out = self.jobs[number]
                leaf.read_into(out)  # The plain path reports the damage.


def fill(jobs: list[Job], local: bool) -> None:
    """Does what `leaf.read_into(out)` does for each job. Threads repay only on a local disk."""
    shares = sum([out.nbytes for _, out in jobs]) // _BYTES_A_THREAD
    if shares < 2:
        for leaf, out in jobs:
            leaf.read_into(out)
    else:
        share(operator.call, zip(_calls(jobs)), min(thread_count(), shares) - 1 if local else 0)


def _calls(jobs: list[Job]) -> list[Callable[[], None]]:
    """Calls that do these jobs between them, in any order and thread."""
    calls: list[Callable[[], None]] = []
    latest: dict[object, _Stretch] = {}
    for leaf, out in jobs:
        write: Any = getattr(leaf, "_write", None)  # Only the log's leaves have one.
        cut = write and write.plan.cuts.get(leaf.node.index)
        is_raw = cut and cut.blocks == 1 and write.codecs[cut.first] == Codec.RAW
        if not is_raw or write.sizes[cut.first] != out.nbytes:
            calls.append(functools.partial(leaf.read_into, out))
            continue
        offset, stretch = write.offsets[cut.first], latest.get(write)
        if stretch is None or stretch.end != offset or len(stretch.jobs) == _MOST_LEAVES:
            stretch = latest[write] = _Stretch(write.handle, offset)
            calls.append(stretch)
        stretch.add((leaf, out))
    return calls
