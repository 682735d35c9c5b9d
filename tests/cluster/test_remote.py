"""Reading scenes from URLs."""

import contextlib
import itertools
import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from simlog import BatchReader, CorruptSceneError, Dataset, Scene, _store
from simlog._storage import storage_at
from simlog.errors import InputError, SceneNotFoundError, StorageError


def upload(path, url, options=None, **more):
    _store.upload(storage_at(path), storage_at(url, options), **more)


def state(number, frame, side=16):
    noise = np.random.default_rng([number, frame]).random((2, side, side), np.float32)
    return {"u": noise[0], "v": {"x": noise[1]}, "id": 100 * number + frame, "note": "text"}


def record(directory, number=0, frames=6, side=16, **options):
    with Scene.create(directory, properties={"number": number}, **options) as scene:
        for frame in range(frames):
            scene.write(state(number, frame, side), time=frame / 2)
    return scene


def put(scene, s3):
    url = f"{s3.url}/{os.path.basename(scene.path)}"
    upload(scene.path, url, s3.options)
    return url


@pytest.mark.parametrize("options", [{}, {"compression": "none"}, {"format": "npz"}])
def test_a_scene_reads_from_s3_as_it_was_written(tmp_path, s3, assert_same, options):
    with record(tmp_path, **options) as local:
        local.write_static({"mesh": np.arange(5)})
        local.annotate("u", dims=("y", "x"))
    scene = Scene.at(put(local, s3), storage_options=s3.options)
    for handle in (scene, pickle.loads(pickle.dumps(scene))):
        assert (handle.frames, handle.times[3]) == (list(range(6)), 1.5)
        assert (handle.properties, handle.annotations) == ({"number": 0}, local.annotations)
        assert_same(handle.read(frame=4), {**state(0, 4), "mesh": np.arange(5)})
    assert_same(scene.read_frames("u"), np.stack([state(0, n)["u"] for n in range(6)]))
    assert_same(scene.read_array("u", 2, region=np.s_[3:5]), state(0, 2)["u"][3:5])
    with pytest.raises(InputError, match="can only be read"):
        scene.write(1)


def test_a_scene_that_was_never_closed_is_scanned(tmp_path, s3, assert_same):
    with Scene.create(tmp_path) as local:
        local.write(state(0, 0))
        local.flush()
        local.write(state(0, 1))
        scene = Scene.at(put(local, s3), storage_options=s3.options)
    assert_same(scene.read(frame=-1), state(0, 1))


def test_opening_a_closed_scene_takes_five_requests_at_any_length(tmp_path, s3, proxy):
    short, long, resumed = (record(tmp_path, frames=frames, side=2) for frames in (1, 2000, 1))
    for frame in range(1, 8):
        with resumed:
            resumed.write(state(0, frame))
    for local in (short, long, resumed):
        url = put(local, s3)
        proxy.requests = []
        assert Scene.at(url, storage_options=proxy.options).frames == local.frames
        assert len(proxy.requests) == 5, proxy.requests


def fetched(requests):
    """The (first, last) byte of each ranged request to a segment."""
    ranges = [one.range for one in requests if one.range and one.path.endswith(".log")]
    return [tuple(map(int, one.removeprefix("bytes=").split("-"))) for one in ranges]


@pytest.mark.parametrize(("fields", "side"), [(["u"], 16), (["u", "v.x"], 300)])
def test_a_window_takes_one_request_and_then_none(tmp_path, s3, proxy, fields, side):
    put(record(tmp_path, frames=12, side=side), s3)
    reader = BatchReader(Dataset.load(s3.url, storage_options=proxy.options), fields, frames=4)
    proxy.requests = []
    np.testing.assert_array_equal(reader[5][0], [state(0, n, side)["u"] for n in range(5, 9)])
    ((first, last),) = fetched(proxy.requests)
    assert len(proxy.requests) == 1
    assert last - first < os.path.getsize(tmp_path / "sim_000000/store/000001.log") / 3 + 8192
    assert not proxy.during(lambda: reader[5])


@pytest.mark.parametrize("names", [["u"], ["u", "v"]])
def test_a_window_of_large_frames_takes_one_request(tmp_path, s3, proxy, names):
    values = np.random.default_rng(0).random((2, 800, 800))
    with Scene.create(tmp_path, compression="none") as local:
        for frame in values:
            local.write(dict.fromkeys(names, frame))
    put(local, s3)
    reader = BatchReader(Dataset.load(s3.url, storage_options=proxy.options), names, frames=2)
    proxy.requests = []
    np.testing.assert_array_equal(reader[0][0], values)
    assert len(proxy.requests) == 1


def test_ranges_read_like_a_local_file(tmp_path, s3):
    data = np.random.default_rng(0).bytes(5000)
    s3.system.pipe({f"{s3.url}/data": data, f"{s3.url}/empty": b""})
    files = storage_at(s3.url, s3.options)
    assert [files.read(name) for name in ("data", "empty", "absent")] == [data, b"", None]
    assert (files.list(), files.list("absent")) == (["data", "empty"], None)
    for handle in (files.open("data"), files.open_cached("data")):
        for offset, length in [(7, 0), (4090, 20), (4990, 20), (6000, 5)]:
            assert bytes(handle.read(offset, length)) == data[offset : offset + length]
    s3.system.pipe(f"{s3.url}/data", b"shorter")
    assert files.open("data").size() == 7
    with pytest.raises(FileNotFoundError):
        files.open("absent").size()


SHARD = """
import json, sys
import simlog

options = json.loads(sys.argv[2])
dataset = simlog.Dataset.load(sys.argv[1], storage_options=options, cache=sys.argv[3])
reader = simlog.BatchReader(dataset, ["id", "u"], frames=2)
batches = reader.all_batches(4, shuffle=True, seed=7, shard=(int(sys.argv[4]), 2), even=False)
print(json.dumps([[n.tolist(), u.tobytes().hex()] for batch in batches for n, u in zip(*batch)]))
"""


def test_two_sharded_processes_read_each_example_and_fetch_each_byte_once(tmp_path, s3, proxy):
    lengths = [6, 9, 2, 1, 8]
    for number, frames in enumerate(lengths):
        put(record(tmp_path, number, frames), s3)
    command = [sys.executable, "-c", SHARD, s3.url, json.dumps(proxy.options), tmp_path / ".cache"]
    readers = [subprocess.Popen([*command, index], stdout=subprocess.PIPE) for index in "01"]
    first, second = [json.loads(reader.communicate(timeout=120)[0]) for reader in readers]
    wanted = [
        [[one["id"] for one in pair], b"".join(one["u"].tobytes() for one in pair).hex()]
        for number, frames in enumerate(lengths)
        for pair in ([state(number, n), state(number, n + 1)] for n in range(frames - 1))
    ]
    assert sorted([len(first), len(second)]) == [10, 11]
    assert sorted(first + second) == wanted
    for number in range(len(lengths)):
        own = sorted(fetched(one for one in proxy.requests if f"sim_00000{number}" in one.path))
        assert own or lengths[number] == 1
        assert all(last < start for (_, last), (start, _) in itertools.pairwise(own))


def test_a_forked_child_reads_with_connections_of_its_own(tmp_path, s3, run_python):
    code = """
        import json, os, sys
        import simlog

        scene = simlog.Scene.at(sys.argv[1], storage_options=json.loads(sys.argv[2]))
        if not (child := os.fork()):
            os._exit(scene.read_array("id", 3))
        print("read", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), scene.read_array("id", 4))
    """
    assert "read 3 4" in run_python(code, put(record(tmp_path), s3), json.dumps(s3.options))


@pytest.mark.parametrize("format", ["log", "npz"])
def test_an_upload_that_stops_at_any_request_is_not_listed(tmp_path, s3, proxy, format):
    with Scene.create(tmp_path, format=format) as local:
        local.write({"id": 0})
    url = f"{s3.url}/sim_000001"
    put(local, s3)
    for allowed in range(100):
        proxy.requests = []
        proxy.refuses = lambda request, allowed=allowed: len(proxy.requests) > allowed
        with contextlib.suppress(StorageError):
            upload(local.path, url, proxy.options)
        scenes = Scene.list(s3.url, storage_options=s3.options)
        if len(scenes) == 2:
            break
        with pytest.raises(SceneNotFoundError):
            Scene.at(url, storage_options=s3.options)
        for name in s3.system.find(url):
            s3.system.rm_file(name)
    assert 5 < allowed < 99
    assert scenes[1].read()["id"] == 0


@pytest.mark.parametrize("format", ["log", "npz"])
def test_a_refusal_at_any_request_is_an_error_and_never_less_data(tmp_path, s3, proxy, format):
    for number in range(2):
        with Scene.create(tmp_path, format=format) as local:
            local.write({"id": 100 * number})
            local.write({"id": 100 * number + 1})
        put(local, s3)

    def read():
        dataset = Dataset.load(s3.url, storage_options=proxy.options)
        return BatchReader(dataset, "id")[:].tolist()

    requests = set(proxy.during(read))
    assert len(requests) > 10
    for refused in [request for request in requests if "sim_000000" not in request.path]:
        proxy.refuses = refused.__eq__
        try:
            assert read() == [0, 1, 100, 101], refused
        except StorageError as error:
            assert s3.url in str(error)


def test_a_server_that_goes_away_in_an_epoch_is_an_error(tmp_path, s3, proxy, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    proxy = type(proxy)(proxy.target)  # This one is stopped for good.
    put(record(tmp_path, frames=20), s3)
    dataset = Dataset.load(s3.url, storage_options=proxy.options)
    reader = BatchReader(dataset, "id")
    proxy.cuts = lambda request: True
    with pytest.raises(StorageError, match=f"Cannot read {s3.url}/sim_000000/store/000001.log"):
        reader[0]
    proxy.cuts = lambda request: False
    batches = reader.all_batches(1)
    assert next(batches).tolist() == [0]
    proxy.stop()
    for action in (
        lambda: list(batches),
        lambda: Dataset.load(s3.url, storage_options=proxy.options),
        lambda: Scene.at(dataset[0].path, storage_options=proxy.options),
        dataset.statistics,
    ):
        with pytest.raises(StorageError, match=f"Cannot (read|list) {s3.url}.*Check the conn"):
            action()


def test_a_truncated_object_is_damage(tmp_path, s3):
    url = put(record(tmp_path), s3)
    log = f"{url}/store/000001.log"
    s3.system.pipe(log, s3.system.cat(log)[:6000])
    scene = Scene.at(url, storage_options=s3.options)
    assert (len(scene.frames), scene.read()["id"]) == (6, 0)
    with pytest.raises(CorruptSceneError, match="000001.log is damaged at frame 5"):
        scene.read(frame=5)


def test_wrong_urls_and_keys_are_named(s3):
    with pytest.raises(SceneNotFoundError, match="no directory s3://no-such-bucket/runs"):
        Dataset.load("s3://no-such-bucket/runs", storage_options=s3.options)
    with pytest.raises(StorageError, match=f"Cannot list {s3.url}: .*signature.*storage_options"):
        Dataset.load(s3.url, storage_options={**s3.options, "secret": "wrong"})
    with pytest.raises(InputError, match="Cannot open nothing://runs"):
        Scene.list("nothing://runs")


def test_scenes_read_from_a_zip_file(tmp_path, assert_same):
    record(tmp_path / "all/runs")
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path / "all")
    (scene,) = Dataset.load(f"zip://runs::{archive}")
    assert scene.path == f"zip://runs/sim_000000::{archive}"
    assert_same(BatchReader(Dataset([scene]), "u")[2], state(0, 2)["u"])
