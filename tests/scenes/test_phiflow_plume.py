import runpy
from pathlib import Path

import numpy as np

import simlog

EXAMPLE = Path(__file__).parents[2] / "scenes/phiflow_plume.py"


def test_resumed_phiflow_run_equals_an_unbroken_one_and_conserves_volume(tmp_path, capsys):
    main = runpy.run_path(EXAMPLE)["main"]
    for frames in ("2", "1"):
        main(["--size", "12", "--frames", frames, "--directory", str(tmp_path)])
    main([str(tmp_path / "sim_000001"), "--frames", "1"])
    assert "reads frame 2 as" in capsys.readouterr().out.splitlines()[-2]

    unbroken, resumed = simlog.Scene.list(tmp_path)
    last = resumed.read(frame=2)
    np.testing.assert_equal(last, unbroken.read(frame=2))
    velocity = last["velocity"]
    assert (velocity.dtype, velocity.shape) == (np.float64, (13, 16, 2))
    outflow = np.diff(velocity[:, :-1, 0], axis=0) + np.diff(velocity[:-1, :, 1], axis=1)
    assert abs(outflow).max() < 1e-3 * abs(velocity).max()
    assert last["tracers"]["values"].tolist() == [2] * 4 + [1] * 4 + [0] * 4
    run = simlog.EventReader(Path(resumed.path, "summary/sim"))
    assert [image.step for image in run.images("smoke")] == [1, 2]
