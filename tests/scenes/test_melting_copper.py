import runpy
from pathlib import Path

import numpy as np
import pytest

import simlog

EXAMPLE = Path(__file__).parents[2] / "scenes/melting_copper.py"


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_run_that_stops_between_checkpoints_ends_as_an_unbroken_one(tmp_path, assert_same):
    example = runpy.run_path(EXAMPLE)
    for name, steps in [("whole", 90), ("broken", 70), ("broken", 90)]:
        example["main"]([str(tmp_path / name), "--size", "3", "--steps", str(steps)])

    whole, broken = (simlog.Scene.at(tmp_path / name) for name in ("whole", "broken"))
    assert broken.times == whole.times == [50.0 * n for n in range(1, 10)]
    assert_same(broken.read(frame=-1), whole.read(frame=-1))
    start = example["crystal"](3).atoms
    atoms = broken.read({"atoms": start}, -1)["atoms"]
    has_moved = (atoms.positions != start.positions).any(axis=1)
    assert np.array_equal(has_moved, start.get_tags() < 3)
    assert 100 < atoms.get_temperature() < 800
