"""However a batch's leaves lie in the log, the batch is what NumPy stacks."""

import os
from pathlib import Path

import numpy as np
import pytest

from simlog import BatchReader, CorruptSceneError, Dataset, Scene


def state(rng, rows=300):
    return {
        "noise": rng.integers(0, 2**32, (rows, 200), np.uint32),
        "step": int(rng.integers(100)),
        "mixed": rng.random((rows, 100)) * rng.integers(2),
        "wide": rng.random((2, 70_000)).astype(">f8"),
        "small": rng.random(5),
    }


@pytest.mark.parametrize("compression", ["none", "fast", "small"])
@pytest.mark.parametrize("threads", ["1", "3"])
def test_large_leaves_of_one_shape(record, assert_same, monkeypatch, compression, threads):
    monkeypatch.setenv("SIMLOG_THREADS", threads)
    rng = np.random.default_rng(0)
    scenes = [[state(rng) for _ in range(2)] for _ in range(10)]
    dataset = record(*scenes, compression=compression, static={"mesh": np.ones(3)})
    descriptors = len(os.listdir("/dev/fd"))
    for _ in range(8):
        names = rng.permutation(list(scenes[0][0]))[: rng.integers(3, 6)].tolist()
        picks = rng.permutation(10)[: rng.integers(1, 11)].tolist()
        reader = BatchReader(dataset, names, frames=2)
        for name, batch in zip(names, reader[picks], strict=True):
            wanted = [[frame[name] for frame in scenes[n]] for n in picks]
            assert_same(batch, np.array(wanted, np.asarray(wanted[0][0]).dtype.name))
    assert len(os.listdir("/dev/fd")) <= descriptors


def test_a_shape_that_changes_but_keeps_its_size_is_noticed(record):
    values = np.random.default_rng(0).random((100, 200))
    reader = BatchReader(record([{"u": values}, {"u": values.T}], compression="none"), "u")
    with pytest.raises(ValueError, match=r"\(100, 200\) in frame 0 .* \(200, 100\) in frame 1"):
        reader[:]


def test_leaves_from_several_writes_and_structures(tmp_path):
    a, b, c = np.random.default_rng(0).random((3, 20_000))
    with Scene.create(tmp_path, compression="none") as scene:
        scene.write({"u": a, "v": b})
        scene.write({"v": a, "u": b})
        scene.write({"u": a, "v": a})
        scene.write({"v": c}, frame=2)
    for picks, wanted in (([0, 1], [[a, b], [b, a]]), ([0, 2], [[a, a], [b, c]])):
        np.testing.assert_array_equal(BatchReader(scene, ["u", "v"])[picks], wanted)


def test_every_part_of_a_record_is_checked(record):
    rng = np.random.default_rng(0)
    frames = [{"a": rng.random(70_000), "b": rng.random(70_000)} for _ in range(4)]
    (scene,) = record(frames, compression="none")
    log = Path(scene.path, "store/000001.log")
    sound = log.read_bytes()
    start = sound.index(frames[2]["b"][:3].tobytes())
    for offset in (-17, -13, -12, -1, 0, 560_000, 560_003, 560_020):
        data = bytearray(sound)
        data[start + offset] ^= 4
        log.write_bytes(data)
        with pytest.raises(CorruptSceneError, match="frame 2"):
            BatchReader(Dataset([scene.path]), ["b", "a"], frames=4)[0]
