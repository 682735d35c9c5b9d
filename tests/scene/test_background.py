import os
import threading

import numpy as np
import pytest

from simlog import Scene
from simlog.errors import StorageError


@pytest.fixture
def gate(monkeypatch):
    """Holds the worker's writes until it is set."""
    opened, writev = threading.Event(), os.writev

    def held(descriptor, buffers):
        if threading.current_thread().name == "simlog-writer":
            assert opened.wait(60)
        return writev(descriptor, buffers)

    monkeypatch.setattr(os, "writev", held)
    yield opened
    opened.set()


def test_write_returns_before_storing_and_waits_when_the_queue_is_full(tmp_path, gate, monkeypatch):
    monkeypatch.setattr("simlog._store._background.QUEUE_BYTES", 3_500_000)
    frame = np.zeros(125_000)
    with Scene.create(tmp_path, background=True) as scene:
        for frame[0] in range(3):
            scene.write(frame)
        assert Scene.at(scene.path).frames == []
        fourth = threading.Thread(target=scene.write, args=(frame,))
        fourth.start()
        fourth.join(0.2)
        assert fourth.is_alive()
        gate.set()
        fourth.join()
        assert scene.read_frames("unnamed")[:, 0].tolist() == [0, 1, 2, 2]


def test_writes_at_several_rates_do_not_wait_for_each_other(tmp_path, gate):
    def state(step):
        return {"e": step} | ({"u": np.full(9000, step)} if step % 3 == 0 else {})

    with Scene.create(tmp_path, background=True) as scene:
        gate.set()
        scene.write(state(0))
        scene.write(state(1))
        scene._recorder._queue.drain()
        gate.clear()
        for step in range(3, 12):
            scene.write(state(step))
        assert Scene.at(scene.path).frames == [0, 1]
        gate.set()
        assert scene.read_frames("e").tolist() == [0, 1, *range(3, 12)]
        scene.rewind(-1)
        scene.write_static({"u": 0})
        scene.write(state(1))
        with pytest.raises(ValueError, match="both static and per frame"):
            scene.write(state(0))


@pytest.mark.parametrize("call", ["write", "flush", "close", "read"])
@pytest.mark.parametrize("failing", [1, 1.5], ids=["like the last", "unlike it"])
def test_an_error_comes_back_once_at_the_next_call(tmp_path, file_size_limit, call, failing):
    scene = Scene.create(tmp_path, background=True)
    scene.write(0)
    scene.flush()
    with file_size_limit(os.path.getsize(f"{scene.path}/store/000001.log") + 5):
        scene.write(failing)
        scene._recorder._queue.drain()
    with pytest.raises(StorageError, match=r"frame 1.*too large(.|\n)*frames \[1\]"):
        getattr(scene, call)(*[7] * (call == "write"))
    scene.write(2)
    scene.close()
    assert (scene.frames, scene.read_frames("unnamed").tolist()) == ([0, 1], [0, 2])


@pytest.mark.parametrize("where", ["record()", "child()"])
def test_a_normal_exit_drains_the_queue(run_python, tmp_path, where):
    run_python(
        f"""
        import multiprocessing, numpy as np, simlog
        def record():
            global scene
            scene = simlog.Scene.create("runs", background=True, compression="small")
            for n in range(6):
                scene.write(np.arange(1e6) + n)
        def child():
            multiprocessing.get_context("fork").Process(target=record).start()
        {where}
        """
    )
    assert Scene.at(tmp_path / "runs/sim_000000").read_frames("unnamed")[:, 0].tolist() == [
        *range(6)
    ]


def test_an_error_with_no_next_call_is_printed_at_exit(run_python):
    output = run_python(
        """
        import resource, numpy as np, simlog
        scene = simlog.Scene.create("runs", background=True, compression="none")
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        scene.write(np.ones(1000))
        """
    )
    assert "Cannot write frame 0" in output


def test_recycled_copies_never_mix_frames(tmp_path, assert_same):
    rng = np.random.default_rng(0)
    frames = [
        {"u": rng.random((300, rng.integers(100, 300))).T.astype(rng.choice([">f8", "f4"]))}
        for _ in range(60)
    ]
    with Scene.create(tmp_path, background=True) as scene:
        for number, frame in enumerate(frames):
            mine = frame["u"].copy("K")
            scene.write({"u": mine})
            mine[...] = 0
            if number % 7 == 0:
                assert len(scene.frames) == number + 1
    for number, frame in enumerate(frames):
        assert_same(scene.read(frame=number), frame)
