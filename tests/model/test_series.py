import numpy as np

import simlog
from simlog._model import Survey
from simlog.scene import source_of


def test_leaves_that_share_their_frames_are_a_series(tmp_path):
    with simlog.Scene.create(tmp_path) as scene:
        scene.write_static({"sea": np.ones(3)})
        for step in range(7):
            fields = {} if step % 3 else {"u": np.ones(3), "v": np.ones(step)}
            scene.write(fields | {"energy": 1.0} | ({"mean": 2.0} if step == 6 else {}))
    found = [(one.names, one.frames.tolist()) for one in Survey(source_of(scene)).series]
    assert found == [(("energy",), list(range(7))), (("u", "v"), [0, 3, 6]), (("mean",), [6])]
