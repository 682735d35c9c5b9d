"""`verify --finite`."""

import numpy as np
import pytest

import simlog


@pytest.mark.cases(where=lambda case: case.gaps)
def test_missing_cells_are_no_blow_up_but_the_others_can_be(case, tmp_path):
    scene = case.record(tmp_path / "land", junk=np.inf)
    assert simlog.verify(scene, finite=True).ok
    values = case.values.copy()
    values[2, 0, 0] = np.inf
    assert not simlog.verify(case.record(tmp_path / "blown", values), finite=True).ok
