"""What `diff` prints."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from simlog._model import TimeUnits, counted, shortened, spread, value_text
from simlog.tools._differences import Difference
from simlog.tools._text import frames_text, place_text, table

if TYPE_CHECKING:
    from simlog.tools._diff import Comparison

_GROWTH_ROWS, _BAR = 12, 24


def _time(time: float, units: TimeUnits | None) -> str:
    if math.isnan(time):
        return "-"
    return f"{time:g}" if units is None else units.show(time)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"


def _frame(one: Difference) -> str:
    return "static" if one.frame is None else str(one.frame)


def _leaf(one: Difference) -> str:
    return "(time)" if one.leaf is None else one.leaf


def comparison_lines(
    found: "Comparison", times: Mapping[int, float], units: TimeUnits | None, by: str
) -> Iterator[str]:
    """`times` has those of the frames that were compared."""
    yield f"A: {found.a}"
    yield f"B: {found.b}"
    if by == "time":
        yield "Frames are matched by time, and numbered as in A."
    for key, pair in found.properties.items():
        a, b = (shortened(value_text(pair.get(side, "absent")), 40) for side in "ab")
        yield f"Property {key!r}: {a} in A, {b} in B"
    for side, frames in (("A", found.only_in_a), ("B", found.only_in_b)):
        if frames:
            yield f"Only in {side}: {frames_text(frames)}"
    compared = counted(found.frames, "frame") + ("" if found.equal else " in common")
    largest = {one.leaf: one for one in found.largest_by_leaf}
    if not largest:
        yield f"No difference in {compared}."
        return
    if (first := found.first) is None:
        top = max(largest.values(), key=lambda one: one.largest or 0)
        place = place_text([top.frame], [_leaf(top)])
        yield f"Within tolerance in {compared}."
        yield f"The largest difference is {top.largest or 0:.3g}, at {place}."
        return
    place = place_text([first.frame], [_leaf(first)])
    if units and first.frame is not None and not math.isnan(times[first.frame]):
        place = f"{units.show(times[first.frame])}, {place}"
    yield f"First difference at {place}: {first.what}"
    yield ""
    rows = [("leaf", "from frame", "max |a-b|", "at frame", "at first")]
    for one in found.first_by_leaf:
        top = largest[one.leaf]
        at = _frame(top) if top.largest else "-"
        rows.append((_leaf(one), _frame(one), _number(top.largest), at, one.what))
    yield from table(rows, right=(1, 2, 3))
    worst = {one.frame: one for one in found.growth if one.frame is not None}
    later = [frame for frame in times if frame >= (first.frame or 0)]
    if worst and len(later) > 1:
        yield ""
        yield from _growth({n: worst.get(n) for n in spread(later, _GROWTH_ROWS)}, times, units)


def _growth(
    shown: Mapping[int, Difference | None], times: Mapping[int, float], units: TimeUnits | None
) -> Iterator[str]:
    ratios = {frame: one.relative or 0 for frame, one in shown.items() if one}
    logs = {frame: math.log10(ratio) for frame, ratio in ratios.items() if 0 < ratio < math.inf}
    low, high = min(logs.values(), default=0) - 1, max(logs.values(), default=0)
    rows = [
        ("frame", "time", "worst leaf", "max |a-b|", "relative L2", "(log scale)" if logs else "")
    ]
    for frame, one in shown.items():
        time = _time(times[frame], units)
        cells = (_leaf(one), _number(one.largest), _number(one.relative)) if one else ("", "0", "0")
        length = math.ceil(_BAR * (logs[frame] - low) / (high - low)) if frame in logs else 0
        rows.append((str(frame), time, *cells, "#" * length))
    return table(rows, right=(0, 1, 3, 4))
