"""Runs the `bench_<group>` modules and prints their rows as a Markdown table.

Each module has `run(directory) -> Iterable[Row]`, and gets an empty directory to write in.
"""

import argparse
import dataclasses
import importlib
import json
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import HEADER, Row

GROUPS = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*"))


def run_group(group: str) -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory(prefix="simlog-bench-") as directory:
        for row in importlib.import_module(f"benchmarks.bench_{group}").run(Path(directory)):
            print(row.line(), flush=True)
            rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of: {', '.join(GROUPS)}")
    parser.add_argument("--json", type=Path, help="also save the rows in this file")
    parser.add_argument("--page", action="store_true", help="rewrite docs/performance.md")
    options = parser.parse_args()
    if options.page and options.groups:
        parser.error("--page needs every group")
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"unknown groups {sorted(unknown)}; choose from {GROUPS}")
    print(HEADER)
    rows = []
    for group in options.groups or GROUPS:
        # A process for each group keeps one's threads and heap out of the next one's timings.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            runner = importlib.import_module("benchmarks.__main__").run_group
            rows += pool.submit(runner, group).result()
    if options.json:
        options.json.write_text(json.dumps([dataclasses.asdict(row) for row in rows], indent=1))
    if options.page:
        importlib.import_module("benchmarks.page").update(rows)
    print(f"\n{sum(row.missed for row in rows)} of {len(rows)} rows miss their target.")


if __name__ == "__main__":
    main()
