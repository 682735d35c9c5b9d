import functools

import pytest

import simlog


@pytest.fixture(params=["log", "npz"])
def format(request):
    return request.param


@pytest.fixture(params=["log", "npz", "log in the background"])
def create(request, tmp_path):
    """`Scene.create` for each way of storing frames that must keep the same contract."""
    options = {"format": request.param.split()[0], "background": "background" in request.param}
    return functools.partial(simlog.Scene.create, tmp_path / "runs", **options)


@pytest.fixture
def scene(create):
    with create() as scene:
        yield scene


@pytest.fixture
def reopened():
    def reopen(scene):
        scene.close()
        return simlog.Scene.at(scene.path)

    return reopen
