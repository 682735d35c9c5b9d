"""TensorFlow's record of one run, as regions of a trace."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

from simlog.session import Region
from simlog.tf._library import v1

# The runtime's own nodes, which pass values in and out and cost nothing.
_PLUMBING = ("_SOURCE", "_arg_", "_retval_")

_device_tracer = threading.Lock()


@contextlib.contextmanager
def trace_level() -> Iterator[int]:
    """FULL_TRACE for one run at a time, and a trace without the GPU's kernels for those beside it.

    A process has one device tracer, and TensorFlow fails a second run that asks for it. Waiting
    could deadlock runs that depend on each other.
    """
    if not _device_tracer.acquire(blocking=False):
        yield v1.RunOptions.SOFTWARE_TRACE
        return
    try:
        yield v1.RunOptions.FULL_TRACE
    finally:
        _device_tracer.release()


def operations(metadata: Any) -> list[Region]:
    """A region for each operation in a RunMetadata that FULL_TRACE has just filled."""
    # TensorFlow reads the wall clock, and spans a monotonic one.
    offset = time.time_ns() - time.perf_counter_ns()
    regions = []
    for device in metadata.step_stats.dev_stats:
        track = f"TensorFlow {device.device.rpartition('/device:')[2]}"
        for node in device.node_stats:
            if node.node_name.startswith(_PLUMBING):
                continue
            start = (node.all_start_nanos or 1000 * node.all_start_micros) - offset
            end = start + max(node.all_end_rel_nanos or 1000 * node.all_end_rel_micros, 0)
            operation, _, inputs = node.timeline_label.partition(" = ")[2].partition("(")
            details = {"op": operation, "inputs": inputs.removesuffix(")")}
            regions.append(Region(node.node_name, "op", start, end, track, details, nests=False))
    return regions
