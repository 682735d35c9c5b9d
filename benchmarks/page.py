"""Puts a full run's rows into docs/performance.md, as tables and a chart."""

import re
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import HEADER, Row, figure

PAGE = Path(__file__).parents[1] / "docs/performance.md"
_FRAME_ROW = re.compile(r'(.+), (default|"none"), (write|read|size|close)')


def _costs(rows: Sequence[Row]) -> dict[tuple[str, str], dict[str, float]]:
    """The frame benchmarks' costs by workload and kind of work, and then by store."""
    costs: dict[tuple[str, str], dict[str, float]] = {}
    for row in rows:
        if match := _FRAME_ROW.fullmatch(row.work):
            stores = costs.setdefault((match[1], match[3]), {})
            stores.update({f"simlog, {match[2]}": row.ours, row.peer: row.theirs})
    return costs


def _sizes_table(costs: dict[tuple[str, str], dict[str, float]]) -> str:
    columns = [key for key in costs if key[1] == "size"]
    stores = dict.fromkeys(store for key in columns for store in costs[key])
    lines = [
        "| Store | " + " | ".join(name for name, _ in columns) + " |",
        "|---|" + "--:|" * len(columns),
    ]
    for store in stores:
        cells = (figure(costs[key][store]) for key in columns)
        lines.append(f"| {store} | {' | '.join(cells)} |")
    return "\n".join(lines)


def _chart(costs: dict[tuple[str, str], dict[str, float]]) -> None:
    workloads = list(dict.fromkeys(name for name, _ in costs))
    picture = Figure(figsize=(13, 6), layout="constrained")
    grid = picture.subplots(2, len(workloads))
    for row, work in zip(grid, ("write", "read"), strict=True):
        for axes, name in zip(row, workloads, strict=True):
            stores = sorted(costs[name, work].items(), key=lambda item: -item[1])
            colours = [
                "#e8710a" if store.startswith("simlog") else "#9aa5b1" for store, _ in stores
            ]
            bars = axes.barh(*zip(*stores, strict=True), color=colours, log=True)
            axes.bar_label(bars, [figure(cost) for _, cost in stores], padding=3, fontsize=8)
            axes.set_xlim(stores[-1][1] / 3, stores[0][1] * 8)
            axes.set_title(f"{name}: {work}", loc="left", fontsize=11)
            axes.tick_params(labelsize=8)
            axes.spines[["top", "right"]].set_visible(False)
    picture.supxlabel("µs a frame, on a logarithmic scale; shorter is better", fontsize=10)
    picture.savefig(PAGE.parent / "images/performance.png", dpi=110)


def update(rows: Sequence[Row]) -> None:
    costs = _costs(rows)
    _chart(costs)
    others = [row for row in rows if row.target is None]
    others = [row for row in others if not _FRAME_ROW.fullmatch(row.work) or "close" in row.work]
    tables = {
        "targets": "\n".join([HEADER, *(row.line() for row in rows if row.target is not None)]),
        "sizes": _sizes_table(costs),
        "others": "\n".join([HEADER, *(row.line() for row in others)]),
    }
    text = PAGE.read_text("utf-8")
    for name, table in tables.items():
        before, rest = text.split(f"<!-- {name} -->\n")
        text = f"{before}<!-- {name} -->\n{table}\n{rest[rest.index('<!-- end -->') :]}"
    PAGE.write_text(text, "utf-8")
