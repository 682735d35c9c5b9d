"""Runs the `bench_<group>` modules and prints their rows as a Markdown table.

Each module has `run(directory) -> Iterable[Row]`, and gets an empty directory to write in.
"""

import argparse
import dataclasses
import importlib
import json
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import page
from benchmarks.harness import HEADER, Row, figure

GROUPS = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*"))
QUICK = ["checkpoints", "sizes", "summaries", "tiny", "volume", "windows"]
_NOISE = 0.75  # A ratio may fall to this share of an earlier one by chance.


def run_group(group: str) -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory(prefix="simlog-bench-") as directory:
        for row in importlib.import_module(f"benchmarks.bench_{group}").run(Path(directory)):
            print(row.line(), flush=True)
            rows.append(row)
    return rows


def measured(group: str) -> list[Row]:
    """A process for each group keeps one's threads and heap out of the next one's timings."""
    start = time.monotonic()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        rows = pool.submit(importlib.import_module("benchmarks.__main__").run_group, group).result()
    print(f"The group {group} took {time.monotonic() - start:.0f} s.", file=sys.stderr)
    return rows


def saved(paths: list[Path]) -> dict[str, list[Row]]:
    """Each group's rows from the last of these files that has it."""
    return {
        group: [Row(**row) for row in rows]
        for path in paths
        for group, rows in json.loads(path.read_text()).items()
    }


def falls(rows: list[Row], earlier: dict[tuple[str, str], float]) -> list[str]:
    return [
        f"{row.work}, against {row.peer}, fell from {figure(before)} to {figure(row.ratio)}."
        for row in rows
        if row.ratio < _NOISE * (before := earlier.get((row.work, row.peer), 0))
    ]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of: {', '.join(GROUPS)}")
    parser.add_argument("--json", type=Path, help="save the rows in this file, after each group")
    parser.add_argument(
        "--quick",
        nargs="*",
        type=Path,
        metavar="JSON",
        help="run the main groups, or those that are named, and fail if a ratio is a quarter "
        "below the one in these saved files, or else in docs/performance.md",
    )
    parser.add_argument(
        "--page",
        nargs="*",
        type=Path,
        metavar="JSON",
        help="put the rows of this run, or of these saved files, in docs/performance.md",
    )
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"unknown groups {sorted(unknown)}; choose from {GROUPS}")
    return options


def main() -> None:
    options = arguments()
    before = [row for rows in saved(options.quick or []).values() for row in rows]
    earlier = {(row.work, row.peer): row.ratio for row in before} or page.ratios()
    results = saved(options.page or [])
    usual = GROUPS if options.quick is None else QUICK
    print(HEADER, flush=True)
    for group in options.groups or ([] if options.page else usual):
        results[group] = measured(group)
        if options.json:
            plain = {name: list(map(dataclasses.asdict, rows)) for name, rows in results.items()}
            options.json.write_text(json.dumps(plain, indent=1))
    rows = [row for group in GROUPS for row in results.get(group, [])]
    print(f"\n{sum(row.missed for row in rows)} of {len(rows)} rows miss their target.")
    if options.page is not None:
        for work, peer in page.update(rows):
            print(f"The page keeps its figure for {work}, against {peer}.")
    if options.quick is not None and (fallen := falls(rows, earlier)):
        sys.exit("\n".join(fallen))


if __name__ == "__main__":
    main()
