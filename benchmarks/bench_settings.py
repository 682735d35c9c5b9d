"""What each of simlog's settings costs and saves against the default, on frames of turbulence."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import simlog
from benchmarks import peers, recorded
from benchmarks.harness import Row, keep_heap
from benchmarks.trials import Make, measure

DEFAULT = "The default"
_LOSSY = {"tolerance": simlog.Relative(1e-3)}
SETTINGS: dict[str, dict[str, Any]] = {
    '`compression="none"`': {"compression": "none"},
    DEFAULT: {},
    '`compression="small"`': {"compression": "small"},
    '`compression="small", keyframes=8`': {"compression": "small", "keyframes": 8},
    "`tolerance=Relative(1e-3)`": _LOSSY,
    "`tolerance=Relative(1e-3), keyframes=8`": {**_LOSSY, "keyframes": 8},
    '`format="npz"`': {"format": "npz"},
}
UNITS = {"write": "µs", "read": "µs", "size": "kB"}


def run(directory: Path) -> Iterator[Row]:
    keep_heap()
    stores: dict[str, Make] = {name: partial(peers.Simlog, **one) for name, one in SETTINGS.items()}
    costs = measure(stores, recorded.turbulence(), directory, lossy=True)
    default = costs.pop(DEFAULT)
    for name, found in costs.items():
        for work, unit in UNITS.items():
            yield Row(
                f"{name}, {work}", DEFAULT, getattr(found, work), getattr(default, work), unit
            )
