"""Collects the regions of one block, saves them as a trace and ranks them by cost."""

import itertools
import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, Self

from simlog import tracing
from simlog._storage import Disk, attempt
from simlog.errors import InputError, SimlogError
from simlog.session._timeline import Region, chrome_events, place


class Cost(NamedTuple):
    """All regions of a trace that have one name and category.

    Attributes:
        name: That of the span, callable or operation.
        category: Such as "span", "callable" or "op".
        calls: How many regions there were.
        seconds: Their whole time.
        own_seconds: The same, less the regions inside them.
    """

    name: str
    category: str
    calls: int
    seconds: float
    own_seconds: float


class Profiler:
    """The trace of one `with session.profiler()` block.

    Attributes:
        path: The saved Chrome trace, once the block has ended. None without a scene or directory.
    """

    def __init__(
        self, directory: str | os.PathLike[str] | None, require_place: Callable[[], object] = bool
    ) -> None:
        """A private constructor."""
        self._require_place = require_place
        self.path: str | None = None
        self._directory = None if directory is None else Disk(str(Path(directory).absolute()))
        self._regions: list[Region] = []
        self._start: int | None = None
        self._thread = ""

    def __enter__(self) -> Self:
        if self._start is not None:
            raise InputError("This profiler has been used. Call session.profiler() for a new one.")
        self._thread = threading.current_thread().name
        self._start = time.perf_counter_ns()
        tracing.active.sinks += (self._record,)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        tracing.active.sinks = tuple(sink for sink in tracing.active.sinks if sink != self._record)
        if self._directory is None:
            return
        try:
            self._require_place()
            self.path = self._save(self._directory)
        except SimlogError as failure:
            if error is None:
                raise
            error.add_note(str(failure))  # The block's own error matters more.

    def _record(self, name: str, category: str, start: int, end: int) -> None:
        self._add([Region(str(name), str(category), start, end, self._thread)])

    def costs(self) -> list[Cost]:
        """Give a `Cost` for each name, the one with the most time of its own first."""
        sums: dict[tuple[str, str], list[int]] = {}
        for item in place(self._regions):
            row = sums.setdefault((item.region.name, item.region.category), [0, 0, 0])
            row[0] += 1
            row[1] += item.region.end - item.region.start
            row[2] += item.own
        costs = [Cost(*key, n, total / 1e9, own / 1e9) for key, (n, total, own) in sums.items()]
        return sorted(costs, key=lambda cost: -cost.own_seconds)

    def table(self, limit: int = 10) -> str:
        """Give the costliest entries as text to print.

        Args:
            limit: The greatest number of rows.
        """
        lines = [f"{'own ms':>10} {'total ms':>10} {'calls':>7}  {'category':<10} name"]
        lines += [
            f"{cost.own_seconds * 1e3:10.3f} {cost.seconds * 1e3:10.3f} {cost.calls:7}  "
            f"{cost.category:<10} {cost.name}"
            for cost in self.costs()[:limit]
        ]
        return "\n".join(lines)

    def _add(self, regions: Iterable[Region]) -> None:
        start = self._start or 0
        for region in regions:
            if region.start < start:  # It was already open when the block began.
                region = region._replace(start=start, end=max(region.end, start))
            self._regions.append(region)

    def _save(self, folder: Disk) -> str:
        events = ",\n".join(map(json.dumps, chrome_events(place(self._regions), self._start or 0)))
        trace = f'{{"displayTimeUnit": "ms", "traceEvents": [\n{events}\n]}}\n'
        with attempt(f"save the trace in {folder.path}"):
            name = _save_next(folder, trace.encode())
        return os.path.join(folder.path, name)


def report(regions: list[Region]) -> None:
    """Hand regions that ran elsewhere on behalf of this thread to its profilers."""
    for sink in tracing.active.sinks:
        if isinstance(profiler := getattr(sink, "__self__", None), Profiler):
            profiler._add(regions)


def _save_next(folder: Disk, data: bytes) -> str:
    folder.make_folder()
    matches = (re.fullmatch(r"trace_(\d+)\.json", name) for name in folder.list() or ())
    numbers = itertools.count(max((int(match[1]) for match in matches if match), default=-1) + 1)
    while True:
        name = f"trace_{next(numbers)}.json"
        try:
            folder.append(name, data).close()
            return name
        except FileExistsError:  # Another thread or process took this number.
            continue
