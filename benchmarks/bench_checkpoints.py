"""A checkpoint of 600 tensors, and the resume from it, against `torch.save` and `torch.load`.

Both make their files durable and then delete an older one. The weights are noise, as trained ones
nearly are. Both load from the page cache into new tensors, and only simlog checks checksums.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import simlog
from benchmarks.harness import Row, medians, seconds

_TENSORS, _SHAPE = 600, (250, 300)


def run(directory: Path) -> Iterator[Row]:
    torch.manual_seed(0)
    state = {f"layer{n}": 0.02 * torch.randn(_SHAPE) for n in range(_TENSORS)}
    template = {name: torch.zeros(_SHAPE) for name in state}

    def save() -> None:
        with open(directory / "new.pt", "wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(directory / "new.pt", directory / "state.pt")

    def resume() -> Any:
        with simlog.Scene.open(directory / "run") as scene:
            return scene.resume(template)

    def compared(ours: Any, theirs: Any) -> list[float]:
        trials = {work: partial(seconds, work) for work in (ours, theirs)}
        return [1e3 * cost for cost in medians(trials, rounds=7).values()]

    work = f"180 MB of float32 in {_TENSORS} tensors"
    with simlog.Scene.open(directory / "run") as scene:
        scene.resume(template)
        ours, theirs = compared(partial(scene.checkpoint, state, keep=1), save)
    yield Row(f"Checkpoint {work}", "`torch.save`, synced", ours, theirs, "ms", 1.5)
    load = partial(torch.load, directory / "state.pt")
    for read in (resume, load):
        torch.testing.assert_close(read(), state, rtol=0, atol=0)
    ours, theirs = compared(resume, load)
    yield Row(f"Resume {work}", "`torch.load`", ours, theirs, "ms", 1.3)
