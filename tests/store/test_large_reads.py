"""Raw tiles go straight to their place, and a pass over a long scene keeps little."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from simlog import CorruptSceneError, Scene
from simlog.scene import store_of


@pytest.mark.parametrize("place", [-13, -5, -1, 0, 40_000, 65_535, 65_536, 65_539])
def test_damage_anywhere_in_a_raw_tiles_record_is_noticed(tmp_path, place):
    u = np.random.default_rng(0).random((2, 64, 256), np.float32)
    with Scene.open(tmp_path, compression="none") as scene:
        scene.write_frames({"u": u})
    log = Path(scene.path, "store/000001.log")
    data = bytearray(log.read_bytes())
    data[data.index(u[1].tobytes()) + place] ^= 1
    log.write_bytes(data)
    scene = Scene.at(tmp_path)
    np.testing.assert_array_equal(scene.read_array("u", 0), u[0])
    with pytest.raises(CorruptSceneError, match="frame 1"):
        scene.read_array("u", 1)


def test_a_pass_in_order_leaves_few_pages_of_the_index_unpacked(tmp_path):
    with Scene.open(tmp_path) as scene:
        scene.write_frames({"n": np.zeros((8000, 4096), np.uint8)})
    store = store_of(Scene.at(tmp_path))
    for _ in range(2):
        assert [one.rows[0].frame for one in store.resolve(range(8000))] == list(range(8000))
        pages = store.catalog.rows._pages
        assert len(pages) > 6 and sum(page._rows is not None for page in pages) <= 2


@pytest.mark.parametrize("keyframes", [1, 4])
@pytest.mark.parametrize("threads", [2, 7])
def test_threads_that_share_reads_leave_no_piece_out(tmp_path, monkeypatch, threads, keyframes):
    monkeypatch.setenv("SIMLOG_THREADS", str(threads))
    rng = np.random.default_rng(threads)
    shapes = {"cube": (84, 84, 84), "plane": (300, 200), "line": (1500,), "tiny": (3,)}
    stacks = {name: rng.random((9, *shape), "f4").cumsum(0) for name, shape in shapes.items()}
    with Scene.open(tmp_path, keyframes=keyframes) as scene:
        scene.write_frames(stacks)
    # The core must read all of it, since Python would mend what a piece had left.
    monkeypatch.setattr("simlog._format.log._store.LogStore._read_plainly", None)

    def check(frames):
        for name, stack in stacks.items():
            many = frames * (100 if stack.ndim == 2 else 1)
            np.testing.assert_array_equal(scene.read_frames(name, many), stack[many])
            np.testing.assert_array_equal(scene.read(frame=frames[0])[name], stack[frames[0]])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, [rng.integers(9, size=size).tolist() for size in (1, 2, 5, 9, 17)]))


_READS_TO_THE_LAST = """
import os, sys, numpy as np, simlog

class Reader:
    def __init__(self):
        self.scene = simlog.Scene.at(sys.argv[1])

    def read(self):
        print(self.scene.read_frames("u").sum(), flush=True)

    __del__ = read

reader = Reader()
reader.read()
if child := os.fork():
    os.waitpid(child, 0)
else:
    reader.read()
    os._exit(0)
"""


def test_a_shared_read_works_after_a_fork_and_as_the_interpreter_exits(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMLOG_THREADS", "4")
    u = np.resize(np.random.default_rng(0).integers(2**40, size=100), (8, 2**17))  # for zstd
    with Scene.open(tmp_path) as scene:
        scene.write_frames({"u": u})
    command = [sys.executable, "-c", _READS_TO_THE_LAST, tmp_path]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    assert printed.split() == [str(u.sum())] * 3
