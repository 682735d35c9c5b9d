"""Regions of time laid out in lanes, and their form in a Chrome trace."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple


class Region(NamedTuple):
    name: str
    category: str
    # Nanoseconds on the clock of `time.perf_counter_ns`.
    start: int
    end: int
    # Regions of one track ran on one thread, or at least on one device.
    track: str
    details: Mapping[str, Any] | None = None
    # False for work that runs side by side: what happens during it is not a part of it.
    nests: bool = True


@dataclasses.dataclass(slots=True)
class Placed:
    region: Region
    lane: int
    # The nanoseconds that no region inside this one accounts for.
    own: int


def place(regions: Iterable[Region]) -> list[Placed]:
    """Give each region the first lane of its track in which all regions nest or lie apart.

    Perfetto drops a slice that partly overlaps another, as asynchronous work does.
    """
    placed = []
    tracks: dict[str, list[list[Placed]]] = {}
    # Of two regions with the same bounds, the one reported later is the outer one.
    last_first = sorted(regions, key=lambda one: (-one.start, one.end))
    for region in reversed(last_first):
        lanes = tracks.setdefault(region.track, [])
        lane = next((i for i, stack in enumerate(lanes) if _fits(stack, region)), len(lanes))
        if lane == len(lanes):
            lanes.append([])
        stack = lanes[lane]
        item = Placed(region, lane, region.end - region.start)
        if stack:
            stack[-1].own -= item.own
        stack.append(item)
        placed.append(item)
    return placed


def _fits(stack: list[Placed], region: Region) -> bool:
    """Drop the regions that have ended from `stack`, and say whether the rest enclose `region`."""
    while stack and stack[-1].region.end <= region.start:
        stack.pop()
    return not stack or (region.nests and region.end <= stack[-1].region.end)


def chrome_events(placed: list[Placed], origin: int) -> Iterator[dict[str, Any]]:
    """The trace events of `placed`, with times in microseconds since `origin`."""
    process = os.getpid()
    yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": "simlog"}}
    rows: dict[tuple[str, int], int] = {}
    for item in placed:
        region = item.region
        row = rows.get((region.track, item.lane))
        if row is None:
            # Perfetto lists rows by number, and marks the process's own number as its main thread.
            row = rows[region.track, item.lane] = process + len(rows)
            label = f"{region.track} (lane {item.lane + 1})" if item.lane else region.track
            naming = {"ph": "M", "name": "thread_name", "pid": process, "tid": row}
            yield {**naming, "args": {"name": label}}
        yield {
            "ph": "X",
            "name": region.name,
            "cat": region.category,
            "pid": process,
            "tid": row,
            "ts": (region.start - origin) / 1000,
            "dur": (region.end - region.start) / 1000,
            "args": dict(region.details or {}),
        }
