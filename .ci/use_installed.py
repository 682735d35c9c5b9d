"""Uses the simlog that is installed, in the current folder: the README's example, and more.

The arguments are the beginnings of the warnings that it must give.
"""

import contextlib
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import simlog

CHECKOUT = Path(__file__).parents[1]


def run_readme_example():
    readme = (CHECKOUT / "README.md").read_text("utf-8")
    example = re.search(r"^```python\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)[1]
    exec(example, {"__name__": "__main__"})


def record_and_read():
    state = {"u": np.linspace(0, 1, 4096).reshape(64, 64), "step": 1}
    for options in ({}, {"compression": "small", "keyframes": 2}, {"format": "npz"}):
        with simlog.Scene.create("more", **options) as scene:
            scene.write(state)
            scene.write(state)
            scene.summaries("sim").log(state, 0)
        assert simlog.EventReader(f"{scene.path}/summary/sim").scalars("step")[0].value == 1
    for scene in simlog.Scene.list("more"):  # with those of the installs before
        assert not simlog.struct.compare([scene.read(frame=1), state])


def read_older_scene():
    scene = simlog.Scene.at(CHECKOUT / "tests/fixtures/format-1/fast")
    assert any("blosc" in leaf.codecs for leaf in simlog.info(scene).leaves.values())
    for frame in scene.frames:
        scene.read(frame=frame)


assert Path(simlog.__file__).is_relative_to(sys.prefix), simlog.__file__
assert Path(simlog.__file__).with_name("py.typed").exists()
with warnings.catch_warnings(record=True) as warned:
    warnings.simplefilter("always")
    with tempfile.TemporaryDirectory() as empty, contextlib.chdir(empty):
        run_readme_example()
    record_and_read()
    read_older_scene()
assert [str(one.message).split(" (")[0] for one in warned] == sys.argv[1:], list(map(str, warned))
