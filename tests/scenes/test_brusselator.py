import runpy
from pathlib import Path

import numpy as np
import pytest

from simlog import Scene

example = runpy.run_path(str(Path(__file__).parents[2] / "scenes" / "brusselator.py"))


def test_an_extended_run_has_three_series_and_agrees_with_py_pdes_own_solver(tmp_path):
    for until in (4, 10):
        example["main"]([f"--path={tmp_path}", f"--until={until}", "--size=8"])
    scene = Scene.at(tmp_path)
    assert scene.describe("fields.u").times == pytest.approx(range(11))
    assert scene.describe("mean_u").times == pytest.approx([10])

    fields = example["start"](8)["fields"]
    options = {"solver": "scipy", "backend": "numpy", "tracker": None, "rtol": 1e-8}
    wanted = example["EQUATION"].solve(fields, 10, **options)
    np.testing.assert_allclose(scene.read_frames("fields.u")[-1], wanted["u"].data, atol=2e-3)
    total = np.trapezoid(scene.read_frames("total_u"), scene.times)
    np.testing.assert_allclose(scene.read_frames("mean_u").sum(), total / 10, rtol=1e-12)
