"""Large leaves in tiles: what a region reads, and simlog without its compiled core."""

import os
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import simlog
from simlog import CorruptSceneError, Scene
from simlog._format.log import LogStore

DTYPES = [
    "f4",
    "f8",
    "c8",
    "c16",
    "i1",
    "u2",
    "i4",
    "u8",
    "?",
    "f2",
    ">f4",
    "M8[s]",
    ml_dtypes.bfloat16,
]
SHAPES = [(70_001,), (301, 257), (67, 3, 130), (45, 50, 41, 3), (1, 90, 1, 900)]


def leaf(shape, dtype, seed=0):
    ramp = np.indices(shape).sum(0) * 3 + np.random.default_rng(seed).integers(2, size=shape)
    return (ramp % {"?": 2, "f2": 2048}.get(dtype, 1 << 30)).astype(dtype)


def region(rng, shape):
    def index(size):
        start, stop = sorted(rng.integers(size + 1, size=2).tolist())
        step = int(rng.choice([1, 1, 2, 70, -3]))
        return (
            [slice(None), int(rng.integers(size)), slice(start, stop)][rng.integers(3)]
            if step == 1
            else slice(None, None, step)
        )

    return tuple(map(index, shape))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("threads", ["1", "3"])
def test_regions_are_what_numpy_gives(tmp_path, monkeypatch, dtype, threads, assert_same):
    monkeypatch.setenv("SIMLOG_THREADS", threads)
    rng = np.random.default_rng(0)
    state = [leaf(shape, dtype) for shape in SHAPES]
    with Scene.create(tmp_path) as scene:
        scene.write(state)
        scene.write([one[..., ::-1] for one in state])
    assert_same(scene.read(), state)
    for n in [*range(len(SHAPES))] * 6:
        index = region(rng, SHAPES[n])
        wanted = state[n][..., ::-1][index]
        assert_same(scene.read_array(str(n), 1, region=index), wanted.copy())


def test_the_core_leaves_nothing_of_a_sound_scene_to_python(tmp_path, monkeypatch):
    with Scene.create(tmp_path, keyframes=4, tolerance=0.1) as scene:
        scene.write_static({"mesh": leaf((90, 90), "f8")})
        for n in range(40):
            scene.write(
                {
                    "u": leaf((300, 200), "f4", n),
                    "x": leaf((600 + n // 10, 3), "f4"),
                    "n": n,
                    "s": "a" * n,
                }
            )
    monkeypatch.setattr(LogStore, "_read_plainly", None)
    assert scene.read(frame=27)["s"] == "a" * 27
    assert scene.read_frames("n").tolist() == list(range(40))
    assert scene.read_frames("mesh").shape == (40, 90, 90)
    assert scene.read_array("x", 33, region=np.s_[::2, 1]).shape == (302,)
    assert simlog.BatchReader(scene, ["u", "n"], frames=3)[::2][0].shape == (19, 3, 300, 200)


@pytest.mark.parametrize("keyframes", [1, 3])
@pytest.mark.parametrize(
    "index", [np.s_[5], np.s_[:, 5], np.s_[:, :, 5], np.s_[3, 4, 5], np.s_[:, [0, 9], 7]]
)
def test_a_region_reads_its_tiles_alone_and_takes_little_memory(tmp_path, keyframes, index):
    volume = np.random.default_rng(0).random((128, 128, 128), np.float32)
    with Scene.create(tmp_path, keyframes=keyframes) as scene:
        scene.write(volume[::-1])
        scene.write(volume)
    with open(f"{scene.path}/store/000001.log", "r+b") as file:  # the far corner's tile
        file.seek(-6000, os.SEEK_END)
        file.write(b"damage")
    tracemalloc.start()
    try:
        np.testing.assert_array_equal(scene.read_array("unnamed", 1, region=index), volume[index])
        assert tracemalloc.get_traced_memory()[1] < volume.nbytes / 10
    finally:
        tracemalloc.stop()
    with pytest.raises(CorruptSceneError):
        scene.read(frame=1)


@pytest.mark.parametrize(
    "options", [{}, {"compression": "small", "keyframes": 4}, {"tolerance": 0.01}]
)
def test_without_the_core_scenes_are_read_and_continued(
    tmp_path, options, without_core, assert_same
):
    def state(n):
        return {"n": n, "u": np.sin(leaf((200, 150), "f4", n) / 50), "ids": leaf((5000,), "i8", n)}

    with Scene.create(tmp_path, **options) as scene:
        for n in range(6):
            scene.write(state(n), time=n)
    before = [scene.read(frame=n) for n in range(6)]
    with without_core(), Scene.at(scene.path) as resumed:
        assert_same([resumed.read(frame=n) for n in range(6)], before)
        for n in range(6, 12):
            resumed.write(state(n), time=n)
        after = [resumed.read(frame=n) for n in range(12)]
    scene = Scene.at(scene.path)
    assert_same([scene.read(frame=n) for n in range(12)], after)
    assert scene.times == list(range(12)) and simlog.verify(scene).ok
    wanted = [state(n)["u"] for n in range(12)]
    np.testing.assert_allclose(scene.read_frames("u"), wanted, 0, options.get("tolerance", 0))


def test_the_lack_of_the_core_is_said_once(run_python, tmp_path):
    output = run_python(
        """
        import sys, warnings
        sys.modules["simlog._codec._native"] = None
        import numpy as np, simlog
        warnings.simplefilter("always")
        for _ in range(2):
            with simlog.Scene.create("runs") as scene:
                scene.write(np.arange(9000.0))
                scene.write(np.arange(9000.0))
            scene.read()
        """
    )
    assert output.count("simlog has no compiled core") == 1
    assert simlog.info(Path(tmp_path, "runs/sim_000000")).leaves["unnamed"].codecs == ["delta"]


@pytest.mark.parametrize("dtype", ["f2", ml_dtypes.bfloat16, ">f4", "M8[s]"])
def test_other_dtypes_go_through_the_tile_codecs_as_integers(tmp_path, dtype, without_core):
    values = (np.add.outer(np.arange(90), np.arange(70)) ** 2).astype(dtype)
    with Scene.create(tmp_path) as scene:
        scene.write(values.T)
    leaf = simlog.info(scene).leaves["unnamed"]
    assert not {"raw", "delta"} & set(leaf.codecs) and leaf.stored_bytes < values.nbytes / 2
    assert scene.read().tobytes() == values.T.tobytes()
    with without_core():
        assert Scene.at(scene.path).read().tobytes() == values.T.tobytes()
