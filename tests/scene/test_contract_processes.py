"""Kills, full disks, races, forks and descriptors, with real processes, in both stores."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from simlog import Scene
from simlog.errors import SceneLockedError

WALKER = """
import sys, numpy as np, simlog
def step(state):
    kick = state["rng"].standard_normal(state["x"].shape)
    return {"rng": state["rng"], "x": state["x"] + kick, "n": state["n"] + 1}
def start():
    return {"rng": np.random.default_rng(1), "x": np.zeros(20_000), "n": -1}
if __name__ == "__main__":
    scene = simlog.Scene.at(sys.argv[1], background=sys.argv[2] == "True")
    state = scene.read(frame=-1) if scene.frames else start()
    while state["n"] < 5000:
        state = step(state)
        scene.write(state)
        print(state["n"], flush=True)
"""


def walker(path, background=False):
    command = [sys.executable, "-c", WALKER, path, str(background)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def assert_equals_an_unbroken_run(scene):
    code = {"__name__": "walker"}
    exec(WALKER, code)
    state = code["start"]()
    for frame in range(len(scene.frames)):
        state = code["step"](state)
        stored = scene.read(frame=frame)
        assert (stored["n"], stored["x"].tobytes()) == (frame, state["x"].tobytes())


def test_killed_writer_keeps_every_returned_frame_and_resumes_bit_for_bit(create):
    path, background = create().path, create.keywords["background"]
    for wait in (1, 9, 4, 14):
        with walker(path, background) as process:
            lines = [process.stdout.readline() for _ in range(wait)]
            process.send_signal(signal.SIGKILL)
            returned = int((lines + process.stdout.readlines())[-1]) + 1
        assert background or returned <= len(Scene.at(path).frames) <= returned + 1
    assert_equals_an_unbroken_run(Scene.at(path))


def test_beside_a_live_writer_others_read_and_describe_but_cannot_write(tmp_path, format):
    scene = Scene.create(tmp_path, format=format)
    with walker(scene.path) as process:
        try:
            for _ in range(20):
                returned = int(process.stdout.readline())
                scene.refresh()
                assert scene.read(frame=-1)["n"] == scene.frames[-1] >= returned
            with pytest.raises(SceneLockedError, match="already has a writer"):
                scene.write(1)
            scene.put_properties(seen=True)
            scene.summaries("watcher").scalar("x", 1, 0)
        finally:
            process.kill()
    with scene:
        scene.write({"n": "mine"})
    assert scene.read(frame=-2)["n"] == scene.frames[-2]


@pytest.mark.parametrize("background", [False, True])
def test_a_full_disk_raises_and_writing_goes_on_afterwards(run_python, format, background):
    run_python(
        f"""
        import errno, resource, numpy as np, simlog
        noise = np.random.default_rng(0).random((9, 20_000))
        scene = simlog.Scene.create("runs", format={format!r}, background={background})
        scene.write({{"a": noise[0]}})
        scene.flush()
        most = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        for limit in (100_000, 50, 0):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, most))
            try:
                scene.write({{"small": 1, "a": noise[1]}})
                scene.frames
            except simlog.SimlogError as error:
                assert isinstance(error, OSError) and error.errno == errno.EFBIG, error
                assert "frame 1" in str(error) and scene.path in str(error), error
            else:
                raise AssertionError("the write fitted")
            assert scene.frames == simlog.Scene.at(scene.path).frames == [0]
        try:
            scene.put_properties(lost=True)
        except OSError:
            assert scene.properties == {{}}
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        scene.write({{"a": noise[2]}})
        scene.close()
        assert np.array_equal(simlog.Scene.at(scene.path).read_frames("a"), noise[[0, 2]])
        """
    )


def test_racing_processes_share_no_directory_and_lose_no_property(run_python, tmp_path):
    common = Scene.create(tmp_path / "common")
    run_python(
        """
        import multiprocessing, sys, simlog
        common = simlog.Scene.at(sys.argv[1])
        forking = multiprocessing.get_context("fork")
        gate = forking.Barrier(8)
        def race(racer):
            for lap in range(5):
                gate.wait()
                simlog.Scene.create("runs", properties={"who": [racer, lap]})
                common.put_properties({f"{racer} {lap}": True})
        racers = [forking.Process(target=race, args=(n,)) for n in range(8)]
        [racer.start() for racer in racers], [racer.join() for racer in racers]
        """,
        common.path,
    )
    assert sorted(os.listdir(tmp_path / "runs")) == [f"sim_{n:06d}" for n in range(40)]
    assert len({tuple(scene.properties["who"]) for scene in Scene.list(tmp_path / "runs")}) == 40
    assert len(common.properties) == 40


@pytest.mark.parametrize("background", [False, True])
def test_a_forked_child_reads_but_neither_shares_nor_keeps_the_lock(run_python, format, background):
    run_python(
        f"""
        import os, sys, numpy as np, simlog
        scene = simlog.Scene.create("runs", format={format!r}, background={background})
        big = np.arange(1e6)
        scene.write(big)
        scene.read()
        (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
        if not (child := os.fork()):
            assert np.array_equal(scene.read(), big)
            try:
                scene.write("too early")
            except simlog.errors.SceneLockedError:
                os.write(to_parent, b"1")
            os.read(from_parent, 1)
            scene.write("child")
            sys.exit()
        os.close(to_parent)
        assert os.read(from_child, 1)
        scene.write("parent")
        scene.close()
        os.write(to_child, b"1")
        assert os.waitpid(child, 0)[1] == 0
        scene.refresh()
        assert scene.read_frames("unnamed", [1, 2]).tolist() == ["parent", "child"]
        """
    )


@pytest.mark.heavy
def test_open_and_dropped_scenes_hold_no_descriptors(run_python, format):
    output = run_python(
        f"""
        import gc, resource, simlog
        gc.disable()
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        path = simlog.Scene.create("runs", format={format!r}).path
        for n in range(40):
            scene = simlog.Scene.at(path)
            scene.write(n)
            scene.summaries("sim").scalar("n", n, n)
        del scene
        readers = [simlog.Scene.at(path) for _ in range(2000)]
        print(sum(reader.read(frame=-1) for reader in readers))
        """
    )
    assert output == f"{39 * 2000}\n"


def test_threads_share_a_scene(scene):
    def work(thread):
        for n in range(25):
            scene.write({"who": np.full(600, 100 * thread + n)})
            assert np.ptp(scene.read(frame=-1)["who"]) == 0

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    written = sorted(scene.read_frames("who")[:, 0])
    assert written == [100 * thread + n for thread in range(4) for n in range(25)]


@pytest.mark.parametrize("moment", ["before", "after"])
def test_ctrl_c_inside_a_write_leaves_a_whole_frame_or_none(tmp_path, format, moment, monkeypatch):
    writev = os.writev

    def interrupted(descriptor, buffers):
        data = b"".join(buffers)
        writev(descriptor, [data if moment == "after" else data[:-1]])
        raise KeyboardInterrupt

    with Scene.create(tmp_path, format=format) as scene:
        scene.write({"b": 0, "a": 0})  # The compiled core would take a second write like the first.
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "writev", interrupted)
            scene.write({"a": 1, "b": 1})
        scene.write({"a": 2, "b": 2})
    stored = Scene.at(scene.path)
    assert (
        stored.read_frames("a").tolist() == stored.read_frames("b").tolist() in ([0, 2], [0, 1, 2])
    )
