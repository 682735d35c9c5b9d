import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog import Scene


@pytest.fixture
def scene(tmp_path):
    with Scene.open(tmp_path / "runs/jet") as scene:
        scene.resume({"u": np.zeros(2000)})
        for frame in range(6):
            scene.write({"u": (u := np.random.default_rng(frame).random(2000))})
            if frame % 3 == 2:
                scene.checkpoint({"u": u})
    return scene


def command(*arguments):
    line = [sys.executable, "-m", "simlog", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True)


def test_info_shows_the_checkpoints_and_whether_a_writer_is_alive(scene):
    found = simlog.info(scene.path)
    assert (found.checkpoints, found.writing) == ([-1, 2, 5], False)
    assert "3, at the start, frame 2, frame 5" in str(found)
    with scene:
        scene.write({"u": 1})
        assert json.loads(command("info", scene.path, "--json").stdout)["writing"] is True
        assert "writing" in str(simlog.info(Path(scene.path).parent))


def test_verify_names_a_damaged_checkpoint_and_repair_leaves_it_out(scene, flip):
    assert "no damage in 6 frames, nor in 3 checkpoints" in str(simlog.verify(scene))
    flip(max(Path(scene.path).glob("store/checkpoints/*/store/000001.log")), 5000)
    found = simlog.verify(scene)
    assert [(one.checkpoint, one.frame, one.leaves) for one in found.damage] == [(5, None, ("u",))]
    assert "6 of 6 frames, and 2 of 3 checkpoints, are sound" in str(found)
    done = simlog.repair(scene)
    assert done.lost == ["the checkpoint after frame 5"] and simlog.verify(done.path).ok
    assert [one.frame for one in Scene.at(done.path).checkpoints] == [-1, 2]


def test_a_repaired_copy_is_listed_once_it_has_the_originals_name(scene):
    copy, runs = Path(simlog.repair(scene).path), Path(scene.path).parent
    assert Scene.list(runs) == [scene]
    scene.remove()
    copy.rename(scene.path)
    assert Scene.list(runs) == [scene]


def test_the_command_compact_says_what_it_freed(scene):
    done = command("compact", scene.path, "--keep", "::2")
    assert done.returncode == 0 and "3 of 6 frames kept" in done.stdout
    assert Scene.at(scene.path).frames == [0, 2, 4]
    refused = command("compact", scene.path, "--keep", "1")
    assert refused.returncode == 2 and "no frame 1" in refused.stderr


@pytest.mark.filterwarnings("error")
def test_a_sweep_resumes_its_runs_from_their_checkpoints(tmp_path):
    failed = set()

    def simulate(scene, rate):
        total, step = scene.resume((0, 0))
        while step < 6:
            total, step = total + rate, step + 1
            scene.write(total)
            if step == 5 and rate not in failed:
                failed.add(rate)
                raise RuntimeError("pre-empted")
            if step % 3 == 0:
                scene.checkpoint((total, step))

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(simlog.SimlogError, match="pre-empted"):
            simlog.sweep(simulate, {"rate": [1, 2]}, tmp_path, executor=pool, progress=False)
        simlog.sweep(simulate, {"rate": [1, 2]}, tmp_path, executor=pool, progress=False)
    assert Scene.list(tmp_path)[1].read_frames("unnamed").tolist() == [2, 4, 6, 8, 10, 12]
