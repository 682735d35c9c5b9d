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


def measured(groups: list[str]) -> dict[str, list[Row]]:
    print(HEADER, flush=True)
    results = {}
    for group in groups:
        # A process for each group keeps one's threads and heap out of the next one's timings.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            runner = importlib.import_module("benchmarks.__main__").run_group
            results[group] = pool.submit(runner, group).result()
    return results


def saved(paths: list[Path]) -> dict[str, list[Row]]:
    """Each group's rows from the last of these files that has it."""
    return {
        group: [Row(**row) for row in rows]
        for path in paths
        for group, rows in json.loads(path.read_text()).items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of: {', '.join(GROUPS)}")
    parser.add_argument("--json", type=Path, help="also save the rows in this file")
    parser.add_argument(
        "--page",
        nargs="*",
        type=Path,
        metavar="JSON",
        help="rewrite docs/performance.md: from a run of every group, or from these saved files "
        "and a run of the groups that are named; a group's latest rows count",
    )
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"unknown groups {sorted(unknown)}; choose from {GROUPS}")
    results = saved(options.page or [])
    groups = options.groups or ([] if options.page else GROUPS)
    if options.page is not None and (missing := set(GROUPS) - {*results, *groups}):
        parser.error(f"--page needs every group, and lacks {sorted(missing)}")
    if groups:
        results |= measured(groups)
    if options.json:
        plain = {group: list(map(dataclasses.asdict, rows)) for group, rows in results.items()}
        options.json.write_text(json.dumps(plain, indent=1))
    rows = [row for group in GROUPS for row in results.get(group, [])]
    if options.page is not None:
        importlib.import_module("benchmarks.page").update(rows)
    print(f"\n{sum(row.missed for row in rows)} of {len(rows)} rows miss their target.")


if __name__ == "__main__":
    main()
