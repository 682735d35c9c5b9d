import json
import os

import pytest
from click.testing import CliRunner

from simlog import Scene
from simlog.cli import main


@pytest.fixture(autouse=True)
def without_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def simlog():
    """Runs the command in this process. With --json, `data` is what it printed."""

    def run(*arguments, status=0):
        words = [os.fspath(one) if isinstance(one, os.PathLike) else str(one) for one in arguments]
        # With color, click itself strips no escape sequence.
        result = CliRunner().invoke(main, words, catch_exceptions=False, color=True)
        assert status is None or result.exit_code == status, result.output
        if "--json" in words and result.stdout:
            result.data = json.loads(result.stdout, parse_constant=pytest.fail)
        return result

    return run


@pytest.fixture
def scene_with_a_gap():
    """A lost segment whose frames nothing names. If `revising`, it wrote frame 0 again."""

    def make(revising):
        with Scene.create("runs") as scene:
            scene.write(0)
        with scene:
            for frame in (0 if revising else 1, 4, 5, 9):
                scene.write(-frame - 1, frame=frame)
        with scene:
            scene.write(20, frame=20)
        os.remove(f"{scene.path}/store/000002.log")
        os.remove(f"{scene.path}/store/index")
        return scene.path

    return make
