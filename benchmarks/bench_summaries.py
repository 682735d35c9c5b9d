"""Logging against tensorboardX, and reading against TensorBoard's EventAccumulator."""

import functools
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorboardX
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.harness import Row, medians, seconds
from simlog import EventReader, SummaryWriter

SCALARS_TO_READ = 200_000


def writing(
    directory: Path, make: Callable[[str], Any], method: str, value: Any, count: int, **options: Any
) -> float:
    """Microseconds for each of `count` calls, with the flush and close at the end."""
    writer = make(str(directory / "run"))
    log = getattr(writer, method)

    def work() -> None:
        for step in range(count):
            log("tag", value, step, **options)
        writer.flush()
        writer.close()

    elapsed = seconds(work)
    shutil.rmtree(directory / "run")
    return elapsed / count * 1e6


def write_rows(directory: Path) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    y, x = np.mgrid[0:6:256j, 0:6:256j]
    waves = np.stack([np.sin(x * y / 3 + phase) for phase in range(3)], axis=-1)
    smooth = (127.5 * (waves + 1)).astype(np.uint8)
    noise = rng.integers(0, 256, smooth.shape, np.uint8)
    values = rng.normal(size=(256, 256))
    pixels, bins = {"dataformats": "HWC"}, {"bins": 30}  # As many as simlog's, and not its 1,549.
    cases: list[tuple[str, str, Any, int, dict[str, Any], float]] = [
        ("Log a scalar", "scalar", 0.25, 20_000, {}, 20),
        ("Log a histogram of 256² float32", "histogram", values.astype(np.float32), 100, bins, 4),
        ("Log a histogram of 256² float64", "histogram", values, 100, bins, 4),
        ("Log a smooth 256² RGB image", "image", smooth, 10, pixels, 3),
        ("Log a noisy 256² RGB image", "image", noise, 10, pixels, 3),
    ]
    for work, kind, value, count, options, target in cases:
        trial = functools.partial(writing, directory, value=value, count=count)
        times = medians(
            {
                "ours": functools.partial(trial, SummaryWriter, kind),
                "theirs": functools.partial(
                    trial, tensorboardX.SummaryWriter, f"add_{kind}", **options
                ),
            },
            rounds=5,
        )
        yield Row(work, "tensorboardX", times["ours"], times["theirs"], "µs", target)


def read_row(directory: Path) -> Row:
    tags = ["loss", "energy", "solver/residual", "solver/iterations"]
    with SummaryWriter(directory) as writer:
        for step in range(SCALARS_TO_READ // len(tags)):
            for tag in tags:
                writer.scalar(tag, 1 / (step + 1), step)

    def timed(load: Callable[[], Callable[[str], list[Any]]]) -> float:
        curves: list[list[Any]] = []
        elapsed = seconds(lambda: curves.extend(map(load(), tags)))
        if sum(map(len, curves)) != SCALARS_TO_READ:
            raise RuntimeError("A reader lost scalars.")
        return elapsed

    def accumulator(path: Path) -> Any:
        return EventAccumulator(str(path), size_guidance={"scalars": 0}).Reload().Scalars

    # The accumulator imports TensorFlow for its first file, which is not to be timed.
    SummaryWriter(directory / "empty").close()
    accumulator(directory / "empty")
    ours = medians({"ours": lambda: timed(lambda: EventReader(directory).scalars)}, 3)["ours"]
    theirs = timed(lambda: accumulator(directory))
    return Row(f"Read {SCALARS_TO_READ:,} scalars", "EventAccumulator", ours, theirs, "s", 5)


def run(directory: Path) -> Iterator[Row]:
    yield from write_rows(directory)
    yield read_row(directory / "scalars")
