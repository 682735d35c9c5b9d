"""Files whose checksums are right, but whose contents are absurd or from the future."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from simlog import CorruptSceneError, Scene, records
from simlog._model import structure_id
from simlog.errors import FormatVersionError
from simlog.proto import scene_pb2 as pb

LEAF = {"kind": 4, "dtype": "<f8", "count": 1}


def forged(directory, nodes, shape=(1,), blocks=(bytes(8),), codec=0, version=1, trail=None):
    path = Scene.create(directory).path
    structure = pb.Structure(nodes=nodes).SerializeToString()
    data = b""

    def add(**body):
        nonlocal data
        data += records.frame(pb.Entry(marker=7, offset=len(data), **body).SerializeToString())

    add(start=pb.Start(version=version))
    add(structure=structure)
    data += b"".join(map(records.frame, blocks))
    write = pb.Write(
        structure=structure_id(structure),
        shapes=pb.Shapes(sizes=shape).SerializeToString(),
        codecs=[codec] * len(blocks),
        sizes=map(len, blocks),
    )
    add(write=write, trail=trail)
    Path(path, "store/000001.log").write_bytes(data)
    return path


def test_the_forger_can_write_a_sound_scene(tmp_path):
    assert Scene.at(forged(tmp_path, [LEAF])).read().tolist() == [0.0]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"shape": [2**60]}, "larger than 1 TiB"),
        ({"shape": [2**36]}, "do not fit its blocks"),
        ({"shape": [1, 1]}, "do not fit its structure"),
        ({"nodes": [{**LEAF, "count": 2}], "shape": [0, 2**63], "blocks": []}, "larger than 1 TiB"),
        ({"nodes": [{**LEAF, "dtype": "|V2000000000"}]}, "more values than its blocks can hold"),
        ({"nodes": [{**LEAF, "count": 99}]}, "impossible dtype or number of axes"),
        ({"nodes": [{**LEAF, "dtype": "|O8"}]}, "is not a dtype"),
        ({"nodes": [{**LEAF, "dtype": '{"formats":' + "[" * 50_000}]}, "is not a dtype"),
        ({"nodes": [{"kind": 2, "count": 1}] * 5000 + [LEAF]}, "nested more than 128 deep"),
        ({"nodes": [{"kind": 2, "count": 2**31}, LEAF]}, "malformed"),
        ({"nodes": [{"kind": 1, "count": 1}, {**LEAF, "key": "[" * 50_000}]}, "malformed"),
        ({"codec": 99}, "codec is unknown"),
        ({"codec": 1, "shape": [4], "blocks": [b"\2\1\0\1" + b"\xff" * 12]}, "wrong size"),
        ({"codec": 2, "shape": [4], "blocks": [b"\x28\xb5\x2f\xfd\xe0" + b"\x0f" * 8]}, "size"),
        (
            {"nodes": [{"kind": 11, "dtype": "|u1", "count": 1}], "shape": [2], "blocks": [b"{}"]},
            "generator",
        ),
    ],
)
def test_absurd_declarations_are_refused_before_memory_is_taken(tmp_path, options, reason):
    path = forged(tmp_path, **{"nodes": [LEAF], **options})
    tracemalloc.start()
    try:
        with pytest.raises(CorruptSceneError, match=reason):
            Scene.at(path).read()
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_an_absurd_record_length_is_a_torn_tail(tmp_path):
    path = forged(tmp_path, [LEAF])
    with open(f"{path}/store/000001.log", "ab") as file:
        file.write(records.head(2**62) + bytes(100))
    assert Scene.at(path).frames == [0]


def test_an_absurd_count_of_lost_writes_is_not_enumerated(tmp_path):
    trail = pb.Trail(changes=2**60, count=2**60, frame=2**60, step=1)
    with pytest.raises(CorruptSceneError, match="has lost writes"):
        Scene.at(forged(tmp_path, [LEAF], trail=trail)).frames  # noqa: B018


@pytest.mark.usefixtures("unfolded")
def test_a_newer_format_is_refused_by_its_version(tmp_path):
    with pytest.raises(FormatVersionError, match="format version 9.*up to version 3"):
        Scene.at(forged(tmp_path, [LEAF], version=9))
    path = Scene.create(tmp_path).path
    manifest = pb.Manifest(version=4, format="future").SerializeToString()
    Path(path, "store/manifest").write_bytes(records.frame(manifest) * 2)
    for use in (Scene.at, lambda path: Scene.list(tmp_path)[1].remove()):
        with pytest.raises(FormatVersionError, match="format version 4"):
            use(path)


def test_the_writer_keeps_to_the_limits_that_the_reader_enforces(tmp_path):
    deep = 0
    for _ in range(128):
        deep = [deep]
    with Scene.create(tmp_path) as scene:
        for state, reason in [
            ([deep], "nested more than 128"),
            ({"k" * 5000: 1}, "more than 4096 characters"),
            (np.broadcast_to(0.0, (2**20, 2**20)), "larger than 1 TiB"),
        ]:
            with pytest.raises(ValueError, match=reason):
                scene.write(state)
        scene.write(deep)
    assert Scene.at(scene.path).read() == scene.read(deep) == deep


@pytest.mark.heavy
def test_a_leaf_above_two_gibibytes(tmp_path):
    row = np.arange(2**18, dtype=np.int64)
    leaf = np.lib.stride_tricks.sliding_window_view(np.arange(2**18 + 1029), 2**18)
    assert leaf.nbytes > 2**31
    with Scene.create(tmp_path) as scene:
        scene.write(leaf)
    stored = Scene.at(scene.path).read()
    assert stored.shape == leaf.shape
    assert all(np.array_equal(line, row + n) for n, line in enumerate(stored))
    scene.remove()


def peak(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("compression", ["none", "fast", "small"])
def test_large_frames_need_less_than_one_more_copy(tmp_path, compression, monkeypatch):
    monkeypatch.setenv("SIMLOG_THREADS", "2")
    leaf = np.random.default_rng(0).random((192, 256, 256), np.float32).transpose(1, 0, 2)
    with Scene.create(tmp_path, compression=compression) as scene:
        assert peak(lambda: scene.write(leaf)) < 0.6 * leaf.nbytes
        assert peak(scene.read) < 1.6 * leaf.nbytes
        assert np.array_equal(scene.read(), leaf)
    scene.remove()


def test_a_slab_does_not_touch_the_rest_of_its_leaf(tmp_path):
    leaf = np.random.default_rng(0).random((64, 128, 128))
    with Scene.create(tmp_path) as scene:
        scene.write(leaf)
    with open(f"{scene.path}/store/000001.log", "r+b") as file:
        os.pwrite(file.fileno(), bytes(2_000_000), 1000)
    assert np.array_equal(scene.read_array("unnamed", 0, region=np.s_[40:50]), leaf[40:50])
    with pytest.raises(CorruptSceneError):
        scene.read()


def test_memory_grows_by_the_index_alone(tmp_path):
    with Scene.create(tmp_path) as scene:
        scene.write({"x": np.ones(1)})
        assert peak(lambda: any(scene.write({"x": np.ones(1)}) for _ in range(5000))) < 5000 * 80
