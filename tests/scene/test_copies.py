import functools
import http.server
import os
import random
import shutil
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog import CorruptSceneError, Scene


def append(scene, count=1):
    for _ in range(count):
        scene.write({"u": np.full(600, len(scene.frames), float), "v": 1})
    scene.flush()


def copy(scene, target, between, order=sorted):
    for file in order(list(filter(Path.is_file, Path(scene.path).rglob("*")))):
        (new := target / file.relative_to(scene.path)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, new)
        between(file)
    return target


def values(scene):
    return scene.read_frames("u")[:, 0].tolist()


def test_a_copy_of_a_running_scene_has_its_frames_and_names_those_it_lacks(scene, tmp_path):
    append(scene, 10)
    early = "description.json" if scene.format == "npz" else "000001.log"
    path = copy(scene, tmp_path / "copy", lambda file: file.name == early and append(scene, 3))
    with pytest.warns(UserWarning, match="lacks the frames from 10 to 12"):
        copied = Scene.at(path)
    assert values(copied) == list(range(10))
    with warnings.catch_warnings(action="ignore"):
        found, mended = simlog.verify(path), simlog.repair(path)
        assert not found.ok and "frames from 10 to 12" in str(found) and found.frames == 10
        assert "frames from 10 to 12" in str(mended.lost) and mended.frames == 10
    with warnings.catch_warnings(action="error"):
        append(copied, 5)
        assert values(Scene.at(path)) == list(range(15)) and simlog.verify(path).ok


@pytest.mark.filterwarnings("ignore:.*lacks")
@pytest.mark.parametrize("seed", range(5))
def test_files_may_be_copied_in_any_order(scene, tmp_path, seed):
    rng = random.Random(seed)
    append(scene, 3)

    def shuffled(files):
        return rng.sample(files, len(files))

    path = copy(scene, tmp_path / "copy", lambda _: append(scene, rng.randrange(3)), shuffled)
    with Scene.at(path) as copied:
        append(copied)
    assert values(Scene.at(path)) == list(range(len(copied.frames))) and len(copied.frames) > 3


def test_a_copy_that_ends_inside_a_write_or_lacks_the_last_segment_opens(tmp_path):
    scene = Scene.create(tmp_path, compression="none")
    append(scene, 4)
    scene.close()
    append(scene, 2)
    os.truncate(last := f"{scene.path}/store/000002.log", os.path.getsize(last) - 100)
    with pytest.warns(UserWarning, match="lacks frame 5"):
        assert values(Scene.at(scene.path)) == list(range(5))
    shutil.copytree(scene.path, tmp_path / "copy", ignore=shutil.ignore_patterns("000002.log"))
    with (
        pytest.warns(UserWarning, match="frames from 4 to 5"),
        Scene.at(tmp_path / "copy") as copied,
    ):
        append(copied, 3)
    assert values(Scene.at(copied.path)) == list(range(7))


@pytest.mark.filterwarnings("error")
def test_a_closed_scene_that_is_cut_short_is_damage(scene):
    append(scene, 4)
    scene.close()
    os.truncate(log := f"{scene.path}/store/000001.log", os.path.getsize(log) - 10)
    with pytest.raises(CorruptSceneError, match="frame 3"):
        Scene.at(scene.path).read(frame=3)


def test_a_copy_resumes_from_a_checkpoint_that_its_frames_reach(tmp_path):
    scene = Scene.create(tmp_path)
    append(scene, 2)
    scene.checkpoint(2)
    log = (file := Path(scene.path, "store/000001.log")).read_bytes()
    append(scene, 2)
    scene.checkpoint(4)
    shutil.copytree(scene.path, tmp_path / "copy")
    (tmp_path / "copy/store" / file.name).write_bytes(log)
    with pytest.warns(UserWarning, match="lacks the frames from 2 to 3"):
        copied = Scene.at(tmp_path / "copy")
    with pytest.warns(UserWarning, match="after frame 1, which is not the newest"):
        assert copied.resume(0) == 2
    append(copied)
    assert copied.frames == [0, 1, 2]


@pytest.fixture(params=[404, 403, 200])
def host(request, tmp_path):
    """A web host that refuses to list a folder, or shows a page of its own for it."""

    class Host(http.server.SimpleHTTPRequestHandler):
        def list_directory(self, path):
            self.send_error(request.param)

        def log_message(self, *_):
            pass

    handler = functools.partial(Host, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.heavy
def test_a_web_host_without_listings_shows_all_frames(host, tmp_path, format):
    scene = Scene.open(tmp_path / "jet", format=format)
    scene.write({"u": np.zeros(600)})
    remote = Scene.at(f"{host}/jet")
    assert remote.frames == [0]
    for count in (2, 3):
        scene.close()
        scene.write({"u": np.full(600, count - 1.0)})
        remote.refresh()
        assert values(remote) == values(Scene.at(remote.path)) == list(range(count))
    scene.compact(keep=[0, 2])
    assert remote.read_array("u", 2)[0] == 2 and Scene.at(remote.path).frames == [0, 2]
