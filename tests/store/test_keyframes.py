"""Writes that are predicted from earlier ones, through every reader."""

import contextlib
import itertools
import os
import shutil
import tracemalloc
import uuid
import weakref

import fsspec
import numpy as np
import pytest

import simlog
from benchmarks.thread_ranks import on_threads
from simlog import CorruptSceneError, Relative, Scene
from simlog._format.log._tile_caches import TileCache
from simlog.errors import InputError, InputTypeError

SEGMENT = "store/000001.log"
_rng = np.random.default_rng(0)
TEXTURE = _rng.standard_normal((150, 260))  # Only time predicts it.


def state(n, rows=150):
    u = (TEXTURE[:rows] * np.cos(n / 50)).astype("f4")
    ids = (TEXTURE[:rows, :9] * 1000).astype("i8") + n
    return {"n": n, "u": u, "ids": ids, "half": u[:, :40].astype("f2")}


def record(directory, count=12, **options):
    with Scene.create(directory, **options) as scene:
        ends = [0]
        for n in range(count):
            scene.write(state(n), time=n / 4)
            scene.flush()
            ends.append(os.path.getsize(f"{scene.path}/{SEGMENT}"))
    return scene, ends


def assert_holds(scene, wanted, bound, assert_same):
    assert scene.frames == sorted(wanted)
    order = [*sorted(wanted), *np.random.default_rng(1).permutation(list(wanted))[:5].tolist()]
    for frame in order:
        got, (own, exact) = scene.read(frame=frame), wanted[frame]
        assert np.abs(got["u"] - own["u"].astype(float)).max() <= (0 if exact else bound)
        assert_same({**got, "u": own["u"]}, own)
        for region in (np.s_[70:100:9, 120:140], np.s_[[99, 3], 259]):
            assert_same(scene.read_array("u", frame, region=region), got["u"][region])
    alike = [frame for frame in order * 2 if len(wanted[frame][0]["u"]) == 150]
    for frames in (alike, alike[:7:2]) if alike else ():
        assert_same(
            scene.read_frames("u", frames), np.stack([scene.read_array("u", n) for n in frames])
        )


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.usefixtures("unfolded")
def test_any_history_reads_alike_through_every_reader(tmp_path, seed, without_core, assert_same):
    rng = np.random.default_rng(seed)
    bound = [0, 1e-3][seed % 2]
    options = {"tolerance": bound or None, "compression": ["fast", "small", "none"][seed % 3]}
    scene = Scene.create(
        tmp_path, keyframes=int(rng.integers(2, 7)), background=seed > 7, **options
    )
    wanted = {}
    for n in range(40):
        action = rng.choice(
            ["append", "exact", "again", "rewind", "close", "smaller"], p=[0.75] + [0.05] * 5
        )
        frame = max(wanted, default=-1) + 1
        if action == "rewind":
            scene.rewind(frame := max(frame - 3, -1))
            wanted = {key: one for key, one in wanted.items() if key <= frame}
        elif action == "close":
            scene.close()
        else:
            frame = int(rng.integers(frame + 1)) if action == "again" else frame
            wanted[frame] = state(n, 110 if action == "smaller" else 150), action == "exact"
            scene.write(wanted[frame][0], frame=frame, exact=action == "exact")
    assert_holds(scene, wanted, bound, assert_same)
    scene.close()
    assert simlog.verify(scene).ok
    url = simlog.convert(scene, f"memory://{uuid.uuid4().hex}")
    os.remove(f"{scene.path}/store/index")
    frames = sorted(wanted)[-8:]
    values = [Scene.at(scene.path).read(frame=frame) for frame in frames]
    assert_same([Scene.at(url).read(frame=frame) for frame in frames], values)
    fsspec.filesystem("memory").rm(url, recursive=True)
    with without_core():
        assert_same([Scene.at(scene.path).read(frame=frame) for frame in frames], values)


@pytest.mark.parametrize("tolerance", [None, Relative(1e-4)])
def test_keyframes_make_a_slow_change_smaller(tmp_path, tolerance):
    def size(keyframes):
        scene, _ = record(tmp_path, tolerance=tolerance, keyframes=keyframes)
        assert Scene.at(scene.path).keyframes == keyframes
        return simlog.info(scene).leaves["u"].stored_bytes

    assert size(6) < 0.7 * size(1)


@pytest.mark.parametrize("hit", [0, 5, 7])
@pytest.mark.parametrize("part", ["tile", "entry"])
def test_damage_reaches_to_the_next_keyframe_and_repair_keeps_the_rest(
    tmp_path, hit, part, assert_same
):
    scene, ends = record(tmp_path / "runs", keyframes=4)
    with open(f"{scene.path}/{SEGMENT}", "r+b") as file:
        file.seek(ends[hit] + 2000 if part == "tile" else ends[hit + 1] - 10)
        file.write(b"damage")
    lost = list(range(hit, hit // 4 * 4 + 4))
    for frame in range(12):
        if frame not in lost:
            assert_same(scene.read(frame=frame), state(frame))
            continue
        cause = "predicted from an earlier write" if frame > hit else "checksum"
        with pytest.raises(CorruptSceneError, match=f"frame {frame}, leaf 'u'.*{cause}"):
            scene.read_array("u", frame)
    with pytest.raises(CorruptSceneError, match=f"frame {hit}"):
        scene.read_frames("u", [*range(12)] * 2)
    assert sorted({one.frame for one in simlog.verify(scene).damage} - {None}) == lost
    simlog.repair(scene, tmp_path / "repaired")
    repaired = Scene.at(tmp_path / "repaired")
    assert repaired.keyframes == 4 and simlog.verify(repaired).ok
    assert repaired.frames_with("u") == [n for n in range(12) if n not in lost]
    for frame in repaired.frames:
        got = repaired.read(frame=frame)
        assert_same(got, {name: state(frame)[name] for name in got})
        assert "half" in got  # It is never predicted.


def test_an_exact_write_outlives_the_writes_before_it(tmp_path, assert_same):
    with Scene.create(tmp_path, keyframes=8, tolerance=1e-2) as scene:
        for n in range(4):
            scene.write(state(n), exact=n == 2)
    with open(f"{scene.path}/{SEGMENT}", "r+b") as file:
        file.seek(2000)
        file.write(b"damage")
    assert_same(scene.read(frame=2), state(2))
    with pytest.raises(CorruptSceneError):
        scene.read(frame=3)


def test_a_killed_run_goes_on_with_a_keyframe(tmp_path, assert_same):
    with Scene.create(tmp_path, keyframes=8) as scene:
        for n in range(5):
            scene.write(state(n))
        path = shutil.copytree(scene.path, tmp_path / "killed")
    os.truncate(f"{path}/{SEGMENT}", os.path.getsize(f"{path}/{SEGMENT}") - 1)
    with Scene.at(path) as resumed:
        for n in range(4, 10):
            resumed.write(state(n))
    assert_same([resumed.read(frame=n) for n in range(10)], list(map(state, range(10))))


def test_reading_in_order_holds_no_memory_once_it_is_done(tmp_path, monkeypatch):
    # tracemalloc does not see the core's memory, which lives as long as one of these.
    caches, start = weakref.WeakSet(), TileCache.__init__
    monkeypatch.setattr(TileCache, "__init__", lambda cache: (caches.add(cache), start(cache))[1])
    scene, _ = record(tmp_path, keyframes=4)
    scene.read(frame=0)
    tracemalloc.start()
    try:
        for stop, finish in ((12, lambda: None), (6, scene.close)):
            for frame in range(stop):
                assert caches or frame < 2
                scene.read(frame=frame)
            finish()
            assert not caches
            assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"keyframes": 0}, InputError, "at least 1"),
        ({"keyframes": 2000}, InputError, "at most 1024"),
        ({"keyframes": 2.5}, InputTypeError, "whole number"),
        ({"keyframes": 4, "format": "npz"}, InputError, "stores each frame alone"),
    ],
)
def test_what_cannot_be_is_refused_before_a_scene_is_made(tmp_path, options, error, words):
    with pytest.raises(error, match=words):
        Scene.create(tmp_path / "runs", **options)
    assert not (tmp_path / "runs").exists()


def test_the_setting_goes_through_at_convert_and_sweep(tmp_path, assert_same):
    from concurrent.futures import ThreadPoolExecutor

    scene, _ = record(tmp_path / "runs", count=3)
    with Scene.at(scene.path, keyframes=3) as resumed:
        resumed.write(state(3))
    assert Scene.at(scene.path).keyframes == 3
    for number, (options, kept) in enumerate(
        [({"keyframes": 5}, 5), ({"compression": "small"}, 3), ({"format": "npz"}, 1)]
    ):
        copy = Scene.at(simlog.convert(scene.path, tmp_path / str(number), **options))
        assert copy.keyframes == kept
        assert_same(copy.read(frame=3), state(3))
    with ThreadPoolExecutor(1) as pool:
        (swept,) = simlog.sweep(
            lambda scene, n: scene.write(n),
            {"n": [1]},
            tmp_path / "sweep",
            executor=pool,
            keyframes=7,
        )
    assert swept.keyframes == 7


def test_frames_on_both_sides_of_a_keyframe_follow_a_read_in_order(tmp_path, assert_same):
    scene, _ = record(tmp_path, keyframes=8)
    for frame in range(6):
        scene.read_array("u", frame)
    assert_same(scene.read_frames("u", [8, 6]), np.stack([state(8)["u"], state(6)["u"]]))


def bytes_read():
    with open("/proc/self/io") as counts:
        return int(counts.readline().removeprefix("rchar:"))


PROBES = {
    "whole": [None],
    "a point": [(3, 4)],
    "points in one tile, in turn": [(3, 4), (5, 6)],
    "listed points": [([3, 140], [4, 250])],
}


@pytest.mark.parametrize("has_core", [True, False])
@pytest.mark.parametrize("step", [1, 5])
@pytest.mark.parametrize("regions", PROBES.values(), ids=PROBES)
def test_reading_in_order_reads_each_write_about_once(
    tmp_path, regions, step, has_core, without_core
):
    with Scene.create(tmp_path, keyframes=64) as scene:
        for n in range(48):
            scene.write({"u": state(n)["u"]}, frame=10 * n)
    with contextlib.nullcontext() if has_core else without_core():
        scene.read_array("u", 0)
        before = bytes_read()
        for n, region in itertools.product(range(0, 47, step), regions):
            got = scene.read_array("u", 10 * n, region=region)
            assert np.array_equal(got, state(n)["u"][... if region is None else region])
        assert bytes_read() - before < 2 * os.path.getsize(f"{scene.path}/{SEGMENT}")


def test_reading_ranks_parts_in_order_reads_each_about_once(tmp_path):
    def job(comm):
        with Scene.open(tmp_path, comm=comm, keyframes=64) as scene:
            for n in range(32):
                scene.write({"u": simlog.Shard(np.split(state(n)["u"], 2)[comm.rank])})

    on_threads(2, job)
    scene, stored = Scene.at(tmp_path), sum(one.stat().st_size for one in tmp_path.rglob("*.log"))
    scene.read_array("u", 0)
    before = bytes_read()
    for n in range(32):
        assert np.array_equal(scene.read_array("u", n), state(n)["u"])
    assert bytes_read() - before < 2 * stored
