"""Decoding several leaves at once, on several cores."""

from typing import Any

from numpy.typing import NDArray

from simlog.scene._blocks import PARALLEL_BYTES
from simlog.scene._store import StoredLeaf
from simlog.scene._threads import share, thread_count

# Smaller leaves do not repay a thread, and larger ones share out their own blocks.
WORTH_A_JOB = range(1 << 16, PARALLEL_BYTES)
BYTES_A_THREAD = 1 << 20

Job = tuple[StoredLeaf, NDArray[Any]]  # a leaf, and where it goes


def fill(jobs: list[Job], local: bool) -> None:
    """Does `leaf.read_into(out)` for each job. Threads repay only on a local disk."""
    shares = sum([out.nbytes for _, out in jobs]) // BYTES_A_THREAD
    if shares < 2 or not local:
        for leaf, out in jobs:
            leaf.read_into(out)
    else:
        jobs.sort(key=lambda job: -job[1].nbytes)
        share(lambda leaf, out: leaf.read_into(out), jobs, min(thread_count(), shares) - 1)
