"""What is fetched from a URL, and what the caches keep of it."""

import functools
import os
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from fsspec import register_implementation
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from simlog import BatchReader, CorruptSceneError, Dataset, Scene
from simlog._storage import storage_at, with_cache
from simlog.errors import InputError, InputTypeError, SceneNotFoundError, StorageError


class Shelf(AbstractFileSystem):
    """A disk as a server that notes what it sends."""

    protocol, cachable, root_marker = "shelf", False, "/"
    sent: ClassVar = []
    tells_versions = False

    def info(self, path, **options):
        path = self._strip_protocol(path)
        kind = "directory" if os.path.isdir(path) else "file"
        version = {"mtime": os.stat(path).st_mtime_ns} if self.tells_versions else {}
        return {"name": path, "size": os.path.getsize(path), "type": kind} | version

    def ls(self, path, detail=True, **options):
        path = Path(self._strip_protocol(path))
        names = list(map(str, path.iterdir() if path.is_dir() else [path]))
        found = list(map(self.info, names))
        return found if detail else names

    def cat_file(self, path, start=None, end=None, **options):
        data = Path(self._strip_protocol(path)).read_bytes()[start:end]
        self.sent.append(len(data))
        return data

    def _open(self, path, mode="rb", block_size=None, **options):
        return ShelfFile(self, path, mode, **options)


class ShelfFile(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        return self.fs.cat_file(self.path, start, end)


@pytest.fixture
def runs(tmp_path):
    register_implementation("shelf", Shelf, clobber=True)
    return tmp_path / "runs"


@pytest.fixture
def versions(monkeypatch):
    monkeypatch.setattr(Shelf, "tells_versions", True)


def sent_for(action):
    Shelf.sent = []
    action()
    return sum(Shelf.sent)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def record(path, seed=0, shape=(12, 100, 100), **options):
    u = np.random.default_rng(seed).random(shape, np.float32)
    with Scene.open(path, **options) as scene:
        for frame, one in enumerate(u):
            scene.write({"u": one, "v": -one, "step": frame + 100 * seed})
    return u


def assert_reads(dataset, u, name="u"):
    batches = BatchReader(dataset, name, frames=3).all_batches(4, shuffle=True, prefetch=0)
    windows = sorted(np.concatenate(list(batches)), key=lambda window: window[0].tobytes())
    wanted = [u[n : n + 3] for n in sorted(range(len(u) - 2), key=lambda n: u[n].tobytes())]
    np.testing.assert_array_equal(windows, wanted)


@pytest.mark.parametrize("options", [{}, {"keyframes": 4}])
def test_only_what_is_asked_for_is_fetched(runs, options):
    u = record(runs / "a", shape=(8, 512, 256), **options)

    def share(name, wanted, **how):
        scene = Scene.at(f"shelf://{runs}/a")
        sent = sent_for(
            lambda: np.testing.assert_array_equal(scene.read_frames(name, **how), wanted)
        )
        return sent / size_of(runs)

    assert share("step", range(8)) < 0.02
    assert share("u", u) < 0.53
    assert share("u", u[:, :9, :9], region=np.s_[:9, :9]) < 0.15


@pytest.mark.parametrize("options", [{}, {"keyframes": 4}, {"format": "npz"}])
@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.usefixtures("versions")
def test_epochs_of_overlapping_windows_fetch_each_byte_once(runs, tmp_path, options, on_disk):
    u = record(runs / "a", **options)
    load = functools.partial(Dataset.load, f"shelf://{runs}", cache=tmp_path if on_disk else None)
    dataset, stored = load(), size_of(runs)
    assert stored * 0.4 < sent_for(lambda: assert_reads(dataset, u)) < stored * 0.9
    for again in [dataset, load(), pickle.loads(pickle.dumps(dataset))] if on_disk else [dataset]:
        assert sent_for(functools.partial(assert_reads, again, u)) < stored * 0.01


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["npy", "h5", "chunked.h5", "zarr", "sharded.zarr"])
@pytest.mark.usefixtures("versions")
def test_other_programs_files_are_cached_until_they_change(runs, tmp_path, kind):
    import h5py
    import zarr

    runs.mkdir()
    path, name = runs / f"run.{kind}", "unnamed" if kind == "npy" else "u"
    for seed in range(2):
        u = np.random.default_rng(seed).random((6, 100, 100))
        if kind == "npy":
            np.save(path, u)
        elif kind.endswith("h5"):
            with h5py.File(path, "w") as file:
                file.create_dataset("u", data=u, chunks=None if kind == "h5" else (2, 50, 100))
        else:
            shards = None if kind == "zarr" else (4, 100, 100)
            zarr.open_group(path, mode="w").create_array(
                "u", data=u, chunks=(2, 50, 100), shards=shards
            )

        def read(u=u):
            assert_reads(
                Dataset.open(f"shelf://{path}", time_axis=0, cache=tmp_path / "c"), u, name
            )

        assert size_of(runs) * 0.9 < sent_for(read) < size_of(runs) * 1.1
        assert sent_for(read) < size_of(runs) * 0.05


@pytest.mark.parametrize("on_disk", [False, True])
def test_two_scenes_at_one_url_never_mix(runs, tmp_path, on_disk):
    load = functools.partial(Dataset.load, f"shelf://{runs}", cache=tmp_path if on_disk else None)
    record(runs / "a", compression="none")
    (old,) = load()
    assert old.read_frames("step").tolist() == list(range(12))  # Now its entries are cached.
    shutil.rmtree(runs)
    u = record(runs / "a", seed=1, compression="none")
    with pytest.raises(SceneNotFoundError, match="removed or moved"):
        old.read_frames("u")
    assert_reads(load(), u)


def test_a_scene_that_grows_stays_readable(runs):
    u = np.random.default_rng(0).random((3, 100, 100))
    with Scene.open(runs / "a") as local:
        local.write({"u": u[0], "step": 0})
        scene = Scene.at(f"shelf://{runs}/a")
        assert scene.read_array("step", 0) == 0
        local.write({"u": u[1], "step": 1})
        np.testing.assert_array_equal(scene.read_array("u", 0), u[0])
        local.write({"u": u[2], "step": 2})
        scene.refresh()
        np.testing.assert_array_equal(scene.read_frames("u"), u)


def test_damage_in_the_cache_or_on_its_way_there_does_not_last(runs, tmp_path):
    u, log = record(runs / "a"), runs / "a/store/000001.log"
    sound = log.read_bytes()
    log.write_bytes(sound[:20_000] + b"damage" + sound[20_006:])
    dataset = Dataset.load(f"shelf://{runs}", cache=tmp_path / "c")
    with pytest.raises(CorruptSceneError, match="frame 0"):
        dataset[0].read_frames("u")
    log.write_bytes(sound)
    assert_reads(dataset, u)
    (page,) = (tmp_path / "c").glob("*.0")
    kept = page.read_bytes()
    page.write_bytes(kept[:20_000] + b"damage" + kept[20_006:-100])
    assert 4096 < sent_for(lambda: assert_reads(dataset, u)) < 3 * 4096
    shutil.rmtree(tmp_path / "c")
    assert_reads(dataset, u)


@pytest.mark.parametrize("on_disk", [False, True])
def test_any_ranges_are_right_in_a_cache_that_keeps_to_its_limit(
    runs, tmp_path, monkeypatch, on_disk
):
    limit, folder, random = 100_000, tmp_path / "c", np.random.default_rng(0)
    for module in ("_caches", "_remote_files"):
        monkeypatch.setattr(f"simlog._storage.{module}.PAGE", 5)
        monkeypatch.setattr(f"simlog._storage.{module}.MEMORY_BYTES", limit)
    runs.mkdir()
    folder.mkdir()
    (folder / "notes.0").write_text("the user's")
    (runs / "data").write_bytes(data := random.bytes(400_001))
    files = storage_at(f"shelf://{runs}", with_cache(None, folder, limit) if on_disk else None)

    def read(ranges):
        file = files.open_cached("data")
        file.expect(ranges[:3])
        for offset, length in ranges:
            assert file.read(offset, length) == data[offset : offset + length]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read, (random.random((40, 5, 2)) * [410_000, 30_000]).astype(int).tolist()))
    assert sum(page.stat().st_blocks * 512 for page in folder.glob("?" * 32 + ".*")) <= limit
    assert (folder / "notes.0").read_text() == "the user's"
    assert sent_for(lambda: read([(0, len(data))])) > len(data) - limit


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_threads_share_an_empty_cache_of_fsspec(runs, tmp_path, monkeypatch, cache):
    u, sending, send = record(runs / "a"), threading.Lock(), Shelf.cat_file

    def alone(*arguments, **options):
        assert sending.acquire(blocking=False)
        try:
            os.sched_yield()
            return send(*arguments, **options)
        finally:
            sending.release()

    monkeypatch.setattr(Shelf, "cat_file", alone)
    options = {cache: {"cache_storage": str(tmp_path / "c")}}
    at = functools.partial(Scene.at, f"{cache}::shelf://{runs}/a", storage_options=options)
    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_array_equal(
            list(pool.map(lambda n: at().read_array("u", n), range(12))), u
        )
    if cache == "simplecache":  # A kill leaves a copy that is cut short.
        os.truncate(max((tmp_path / "c").iterdir(), key=os.path.getsize), 1000)
        np.testing.assert_array_equal(at().read_frames("u"), u)


@pytest.mark.heavy
def test_a_web_server_that_ignores_ranges_sends_a_scene_once(runs, tmp_path):
    u, downloads = record(runs / "sim_000000", compression="none"), []
    os.utime(runs / "sim_000000/store/000001.log", (1e9, 1e9))

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *arguments):
            if self.command == "GET" and self.path.endswith("000001.log"):
                downloads.append(self.path)

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=runs)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            for cache, total in [(None, 1), (tmp_path / "c", 2), (tmp_path / "c", 2)]:
                dataset = Dataset.load(url, cache=cache)
                assert dataset[0].read_frames("step").tolist() == list(range(12))
                assert_reads(dataset, u)
                assert len(downloads) == total
            for seed in (1, 2):  # These have one size, and one time, which is not yet past.
                shutil.rmtree(runs / "sim_000000")
                u = record(runs / "sim_000000", seed, compression="none")
                os.utime(runs / "sim_000000/store/000001.log", (4e9, 4e9))
                assert_reads(Dataset.load(url, cache=cache), u)
        finally:
            server.shutdown()
    with pytest.raises(StorageError, match="Cannot read http://127.0.0.1"):
        storage_at(dataset[0].path).open("store/000001.log").size()


@pytest.mark.usefixtures("unfolded")
def test_a_cache_is_a_local_folder_which_local_scenes_do_not_use(runs, tmp_path):
    u = record(runs / "a")
    assert_reads(Dataset.load(runs, cache=tmp_path / "c"), u)
    assert not (tmp_path / "c").exists()
    for options, message in [
        ({"cache": True}, "path of a folder"),
        ({"cache": "s3://bucket/c"}, "on a local disk"),
        ({"cache": tmp_path, "cache_bytes": 0}, "above 0"),
        ({"cache_bytes": 10**9}, "Give that too"),
    ]:
        with pytest.raises((InputError, InputTypeError), match=message):
            Dataset.load(f"shelf://{runs}", **options)
    with pytest.raises(StorageError, match="Cannot use the cache in .*manifest"):
        assert_reads(Dataset.load(f"shelf://{runs}", cache=runs / "a/store/manifest"), u)


def test_bytes_of_an_unknown_version_serve_one_opening(runs, tmp_path):
    runs.mkdir()
    u = np.zeros((5, 100, 100))
    for u[2] in (1, 2):  # The file keeps its size and its ends.
        np.save(runs / "u.npy", u)
        dataset = Dataset.open(f"shelf://{runs}/u.npy", time_axis=0, cache=tmp_path / "c")
        reader = BatchReader(dataset, "unnamed")
        np.testing.assert_array_equal(reader[:], u)
        for again in (reader, pickle.loads(pickle.dumps(reader))):
            assert sent_for(functools.partial(again.__getitem__, slice(None))) < u.nbytes / 100
