import itertools

import numpy as np
import pytest

import simlog


@pytest.fixture(autouse=True)
def _poisoned(poisoned):
    pass


@pytest.fixture(scope="session")
def record(tmp_path_factory):
    """Makes a dataset from a list of frames, or a dict of them by number, for each scene."""
    root, numbers = tmp_path_factory.mktemp("datasets"), itertools.count()

    def make(*scenes, properties=(), static=None, **options):
        directory = root / str(next(numbers))
        for frames, described in itertools.zip_longest(scenes, properties):
            with simlog.Scene.create(directory, properties=described, **options) as scene:
                if static is not None:
                    scene.write_static(static)
                for number, frame in frames.items() if type(frames) is dict else enumerate(frames):
                    scene.write(frame, frame=number, time=number / 4)
        return simlog.Dataset.load(directory)

    return make


@pytest.fixture(scope="session")
def counted(record):
    """Scenes of 5, 3 and 7 frames. `id` is 100 * scene + frame, and `u` is id + (0, 0.5)."""

    def frame(number):
        return {"id": number, "u": np.full((6, 2), number, np.float32) + np.float32([0, 0.5])}

    return record(
        *([frame(100 * s + f) for f in range(n)] for s, n in enumerate([5, 3, 7])),
        properties=[{"nu": nu, "solver": {"name": f"rk{nu}"}} for nu in (1, 2.5, 4)],
        static={"mesh": np.arange(6.0)},
    )
