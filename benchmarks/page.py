"""Puts a run's figures into docs/performance.md and its chart.

The page chooses its comparisons: a line names one by two cells, and the others are rewritten.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bench_settings import DEFAULT, SETTINGS, UNITS
from benchmarks.harness import Row, figure

PAGE = Path(__file__).parents[1] / "docs/performance.md"
_LINE = re.compile(r"^\| ([^|]+) \| ([^|]+) \|[^|]+\|[^|]+\| ([\d.,]+) \|[^|\n]*\|$", re.MULTILINE)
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
    from matplotlib.figure import Figure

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


def _settings_table(rows: Sequence[Row]) -> str:
    cells = {}
    for row in rows:
        if row.peer == DEFAULT:
            setting, _, work = row.work.rpartition(", ")
            cells[setting, work], cells[DEFAULT, work] = row.ours, row.theirs
    lines = ["| Setting | Write, µs | Read, µs | Size, kB |", "|---|--:|--:|--:|"]
    lines += [
        f"| {setting} | {' | '.join(figure(cells[setting, work]) for work in UNITS)} |"
        for setting in SETTINGS
    ]
    return "\n".join(lines)


def ratios() -> dict[tuple[str, str], float]:
    """Those that the page shows, by the work and the peer."""
    lines = _LINE.finditer(PAGE.read_text("utf-8"))
    return {(line[1], line[2]): float(line[3].replace(",", "")) for line in lines}


def _with_table(text: str, name: str, table: str) -> str:
    before, rest = text.split(f"<!-- {name} -->\n")
    return f"{before}<!-- {name} -->\n\n{table}\n\n{rest[rest.index('<!-- end -->') :]}"


def update(rows: Sequence[Row]) -> list[tuple[str, str]]:
    """Returns the page's comparisons that are not among the rows, and so stay as they are."""
    lines = {(row.work, row.peer): row.line() for row in rows}
    text = _LINE.sub(lambda line: lines.get((line[1], line[2]), line[0]), PAGE.read_text("utf-8"))
    if costs := _costs(rows):
        text = _with_table(text, "sizes", _sizes_table(costs))
        _chart(costs)
    if any(row.peer == DEFAULT for row in rows):
        text = _with_table(text, "settings", _settings_table(rows))
    PAGE.write_text(text, "utf-8")
    return [key for key in ratios() if key not in lines]
