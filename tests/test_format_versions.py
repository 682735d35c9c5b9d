"""Scenes written by earlier releases. Never change these fixtures, nor what they must hold."""

import contextlib
import dataclasses
import os
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import simlog
from benchmarks.thread_ranks import on_threads
from simlog._storage import Disk
from simlog.errors import CorruptSceneError, StorageError
from simlog.scene import store_of

VERSION_1 = Path(__file__).parent / "fixtures/format-1"
VERSION_2 = Path(__file__).parent / "fixtures/format-2"
RESTARTS = Path(__file__).parent / "fixtures/format-2-restarts"
FIELD = (np.add.outer(np.arange(40) ** 2, np.arange(30) * 7) / 64 - 3).astype(np.float32)


def first_frame():
    holes = FIELD.astype(float)
    holes[3, 4:7] = np.nan, np.inf, -np.inf
    return {
        "field": FIELD,
        "vector": np.stack([FIELD, -FIELD], axis=-1),
        "holes": holes,
        "waves": (FIELD + 2j * FIELD).astype(np.complex64),
        "blocks": (np.arange(2 * 3 * 60_000) // 9000).reshape(2, 3, 60_000),
        "labels": np.array(["wall", "ρ"] * 200),
        "record": np.array([(1, [2, 3])], [("id", ">i2"), ("at", "f4", (2,))]),
        "half": np.arange(3).astype(ml_dtypes.bfloat16),
        "wide": np.array(["a", "bc"], np.dtypes.StringDType()),
        "python": [1, 2**70, 0.5, 1j, True, None, "text", b"\0"],
        "keys": {1: np.float32(2), (0, "x"): (), None: {}, b"b": np.datetime64("2020-01-02")},
    }


def record(directory, **options):
    """How each scene of the fixture was made."""
    with simlog.Scene.create(directory, properties={"ρ": 1.5}, **options) as scene:
        scene.write_static({"x": np.arange(3.0)})
        scene.write(first_frame(), time=0.25)
        scene.write({"rng": np.random.default_rng(1), "n": 0}, frame=5)
        scene.write(0)
        scene.annotate("field", dims=["y", "x"], units="K", bounds={"x": (0, 1)}, boundary="wall")
        scene.summaries("sim").scalar("energy", 0.5, 3)
    with scene:
        scene.rewind(5)
        scene.write({"n": 1}, frame=5, time=1)
    return scene


def moving(n):
    """Leaves for each form of a tile, from arithmetic that every machine rounds alike."""
    y, x = np.mgrid[0:48, 0:32]
    hill = np.sqrt((x - 9 - n / 16) ** 2 + (y - 20.5) ** 2 + 40) - 11
    noise = np.random.PCG64(0).random_raw(1536).reshape(48, 32)
    torn = hill.astype(np.float32)
    torn[n, 3:6] = np.nan, np.inf, 1e30
    return {
        "hill": hill.astype(np.float32),
        "torn": torn,
        "layers": np.stack([hill[::2, :16] * z for z in (1, 1.1, 1.2, 1.3, 1.4, 1.5)]),
        "steep": np.ldexp(hill + 12, x + y - 40).astype(np.float32),
        "ramp": (x * y * (n + 1)).astype(np.int32),
        "swing": (noise >> 50).astype(np.int32) * (-1) ** n + 5000 * n,
        "drift": (noise >> 44).astype(np.int32) * n * n,
        "patches": np.where((noise >> 61 > 0) & (hill < 0), 7, 1000).astype(np.int32),
        "mask": np.tile(hill > 0, (2, 2)),
        "board": np.indices((256, 256)).sum(0) % 2 == 0,
        "repeats": np.tile(noise[0, :13], 50),
        "flat": np.zeros((300, 200), np.float32),
    }


def record_more(scene):
    """What the scenes of version 2 hold beyond that: chains, and a run of short entries."""
    with scene:
        for n in range(6):
            scene.write(moving(n), frame=10 + 2 * n, time=n + 2)
        scene.write(moving(0)["hill"], frame=30, exact=True)
        for n in range(9):
            scene.write({"q": np.arange(1 + n // 7) + n}, frame=40 + 3 * n)


def assert_holds_the_record(scene, bound, assert_same):
    assert (scene.frames[:2], scene.times[:2], scene.tolerance) == ([0, 5], [0.25, 1.0], bound)
    got, wanted = scene.read(), {**first_frame(), "x": np.arange(3.0)}
    for lossy in ("field", "vector", "holes") if bound else ():
        np.testing.assert_allclose(got.pop(lossy), wanted.pop(lossy), rtol=0, atol=bound)
    assert_same(got, wanted)
    assert scene.read_array("n", 5) == 1
    assert scene.read_array("rng", 5).bit_generator.random_raw() == np.random.PCG64(1).random_raw()
    assert scene.properties == {"ρ": 1.5}
    assert scene.annotations == {
        "field": {"dims": ["y", "x"], "units": "K", "bounds": {"x": [0, 1]}, "boundary": "wall"}
    }
    assert simlog.EventReader(f"{scene.path}/summary/sim").scalars("energy")[0][:2] == (3, 0.5)


def codecs_in(scene):
    source = store_of(scene)
    forms = [source.describe([n], list(source.view(n).leaves), sizes=True)[0] for n in scene.frames]
    return set().union(*(form.codecs for row in forms for form in row))


def opened_and_continued(fixture, directory, indexed):
    path = shutil.copytree(fixture, directory / fixture.name)
    if not indexed:
        (path / "store/index").unlink()
    with simlog.Scene.at(path) as scene:
        scene.write({"n": 2})
    scene = simlog.Scene.at(path)
    assert scene.read_frames("n").tolist() == [1, 2]
    return scene


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize(
    ("name", "bound", "codecs"),
    [
        ("fast", None, {"blosc", "raw"}),
        ("small", None, {"delta", "zstd", "raw"}),
        ("lossy", 0.01, {"quantised", "blosc", "raw"}),
        ("npz", None, None),
    ],
)
def test_version_1_opens_whole_and_is_upgraded_by_its_next_writer(
    tmp_path, name, bound, codecs, indexed, assert_same
):
    old = shutil.copytree(VERSION_1 / name, tmp_path / "old")
    if not indexed:
        (old / "store/index").unlink()
    assert_holds_the_record(simlog.Scene.at(old), bound, assert_same)
    assert codecs is None or codecs_in(simlog.Scene.at(old)) == codecs
    scene = opened_and_continued(VERSION_1 / name, tmp_path, indexed)
    assert_same(scene.read(), simlog.Scene.at(old).read())
    assert scene.frames == [0, 5, 6]
    assert_holds_the_record(scene, bound, assert_same)
    assert store_of(scene).manifest.version == store_of(scene).catalog.version == 3
    assert simlog.verify(scene).ok


def test_info_tells_a_scene_of_version_1_from_its_upgrade(tmp_path):
    simlog.convert(VERSION_1 / "fast", tmp_path / "upgraded")
    assert "log, compression fast, format version 1\n" in str(simlog.info(VERSION_1 / "fast"))
    assert "log, compression fast\n" in str(simlog.info(tmp_path / "upgraded"))


def test_version_1_takes_keyframes_and_ranks(tmp_path):
    path = shutil.copytree(VERSION_1 / "fast", tmp_path / "fast")

    def job(comm):
        with simlog.Scene.at(path, keyframes=4, comm=comm) as scene:
            scene.write(solver_state(1, comm))
            assert scene.frames == [0, 5, 6] and scene.read_array("n", 5) == 1

    on_threads(2, job)
    assert simlog.Scene.at(path).keyframes == 4
    assert np.array_equal(simlog.Scene.at(path).read_array("hill", 6), solver_state(1)["hill"])


def test_a_reader_goes_on_while_its_scene_is_upgraded(tmp_path, assert_same):
    path = shutil.copytree(VERSION_1 / "fast", tmp_path / "fast")
    reader = simlog.Scene.at(path)
    with simlog.Scene.at(path) as scene:
        scene.write({"n": 2})
    assert_holds_the_record(reader, None, assert_same)


@pytest.mark.parametrize("name", ["compacted-1", "npz"])
def test_a_kill_in_an_upgrade_loses_nothing(tmp_path, name, monkeypatch, assert_same):
    path, copies = shutil.copytree(RESTARTS / name, tmp_path / name), []
    frames = simlog.Scene.at(path).frames

    def copying(act):
        def copy_first(*arguments):
            copies.append(shutil.copytree(path, tmp_path / f"killed_{len(copies)}"))
            return act(*arguments)

        return copy_first

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copying(os.replace))
        patch.setattr(Disk, "delete", copying(Disk.delete))
        with simlog.Scene.at(path) as scene:
            scene.compact()
    assert {store_of(simlog.Scene.at(one)).catalog.version for one in copies} == {1, 3}
    for killed in copies:
        with simlog.Scene.at(killed) as scene:
            assert_same([scene.read(frame=n) for n in frames], list(map(solver_state, frames)))
            for is_first in (True, False):
                start = {**solver_state(0), "rng": np.random.default_rng()}
                assert scene.resume(start)["step"] == 2
                if is_first:
                    scene.write({"late": 1}, frame=2)
            assert_same(scene.read(frame=-1), solver_state(2))
        assert store_of(scene).manifest.version == 3


def test_an_upgrade_that_fails_changes_nothing(tmp_path, file_size_limit, flip, assert_same):
    path = shutil.copytree(VERSION_1 / "fast", tmp_path / "fast")
    with simlog.Scene.at(path) as scene:
        with file_size_limit(3000), pytest.raises(StorageError):
            scene.write({"n": 2})
        assert_holds_the_record(scene, None, assert_same)
        flip(path / "store/000001.log", 5000)
        with pytest.raises(CorruptSceneError, match="simlog repair"):
            scene.write({"n": 2})
    assert store_of(simlog.Scene.at(path)).catalog.version == 1
    assert simlog.Scene.at(path).read_array("n", 5) == 1


@pytest.mark.parametrize("format", ["log", "npz", "phiflow1"])
def test_a_new_scene_has_version_3(tmp_path, unfolded, format):
    with simlog.Scene.open(tmp_path, format=format) as scene:
        scene.write({"u": 1})
    (tmp_path / "store/index").unlink()
    store = store_of(simlog.Scene.at(tmp_path))
    assert store.manifest.version == store.catalog.version == 3


@pytest.mark.parametrize(("name", "bound"), [("fast", None), ("small", None), ("lossy", 0.01)])
def test_version_1_converts_to_version_3_with_the_same_values(tmp_path, name, bound, assert_same):
    old = simlog.Scene.at(VERSION_1 / name)
    new = simlog.Scene.at(simlog.convert(old.path, tmp_path / "new"))
    assert store_of(new).manifest.version == 3
    assert new.compression == old.compression
    assert_holds_the_record(new, bound, assert_same)
    assert_same(new.read(), old.read())
    before, after = (simlog.info(scene.path).leaves["field"] for scene in (old, new))
    assert before.lossy == after.lossy == bool(bound)
    assert not bound or after.stored_bytes <= before.stored_bytes + 1


@pytest.mark.parametrize(("indexed", "compiled"), [(True, True), (False, True), (True, False)])
@pytest.mark.parametrize(
    ("name", "bound", "codecs"),
    [
        ("fast", None, {"planes", "rows+zstd", "shuffle+zstd", "zstd", "blosc", "raw"}),
        ("small", None, {"planes", "rows+zstd", "shuffle+zstd", "zstd", "raw"}),
        (
            "lossy",
            0.01,
            {"planes", "rows+zstd", "planes+zstd", "shuffle+zstd", "zstd", "blosc", "raw"},
        ),
        ("uncompiled", 0.01, {"quantised", "blosc", "raw"}),
    ],
)
def test_version_2_opens_whole_and_takes_more(
    tmp_path, name, bound, codecs, indexed, compiled, without_core, assert_same
):
    with contextlib.nullcontext() if compiled else without_core():
        scene = opened_and_continued(VERSION_2 / name, tmp_path, indexed)
        assert store_of(scene).manifest.version == 3
        assert Path(scene.path, "store/000001.log").exists()
        assert scene.frames == [0, 5, *range(10, 22, 2), 30, *range(40, 67, 3), 65]
        assert_holds_the_record(scene, bound, assert_same)
        for n in range(6):
            got = scene.read(frame=10 + 2 * n)
            for leaf, value in moving(n).items():
                if bound and value.dtype.kind == "f":
                    np.testing.assert_allclose(got[leaf], value, rtol=0, atol=bound)
                else:
                    assert_same(got[leaf], value)
        assert_same(scene.read_array("unnamed", 30), moving(0)["hill"])
        for n in range(9):
            assert_same(scene.read_array("q", 40 + 3 * n), np.arange(1 + n // 7) + n)
        assert scene.ranges("torn").nonfinite.tolist() == [2] * 6
        assert codecs_in(scene) == codecs


def tiny(n):
    return {"step": np.int16(n), "q": np.array([n % 7, n % 5], np.uint8)}


def record_episode(path):
    """How the fixture `format-3` was made. It is folded, and has tables and a page of spans."""
    with simlog.Scene.open(path, properties={"ρ": 1.5}, time_units="s") as scene:
        for n in range(1100):
            scene.write(tiny(n), frame=2 * n, time=n / 4 if n >= 1050 else None)
        scene.write(moving(0), frame=3000)
        scene.annotate("q", units="m")


@pytest.mark.parametrize(("indexed", "compiled"), [(True, True), (False, True), (True, False)])
def test_version_3_opens_whole_and_takes_more(
    tmp_path, indexed, compiled, without_core, assert_same
):
    path = shutil.copytree(VERSION_2.with_name("format-3"), tmp_path / "run")
    if not indexed:  # It is the end of the file.
        os.truncate(log := path / "store/000001.log", log.stat().st_size - 1)
    with contextlib.nullcontext() if compiled else without_core():
        for more in ([], [3001]):
            with simlog.Scene.at(path) as scene:
                assert scene.frames == [*range(0, 2200, 2), 3000, *more]
                assert scene.times[1049:1052] == [None, 262.5, 262.75]
                assert scene.read_frames("q").tolist() == [[n % 7, n % 5] for n in range(1100)]
                assert_same([scene.read(frame=n) for n in (2198, 3000)], [tiny(1099), moving(0)])
                assert (scene.properties, scene.time_units) == ({"ρ": 1.5}, "s")
                assert scene.annotations == {"q": {"units": "m"}}
                scene.write({"n": 2})


def record_revisions(path, **options):
    """How each scene of the fixture `format-2-revisions` was made."""
    with simlog.Scene.open(path, **options) as scene:
        scene.write({"fluid": {"u": FIELD, "p": 1}, "bodies": [{"x": 1}, {"x": 2}]}, time=0.5)
        scene.write({"fluid": {"p": 2}, "bodies": [{"v": 3}]}, frame=0)
        for n in range(3):
            scene.annotate(f"later_{n}", units=f"m{n}" * 1100)
        scene.checkpoint({"step": 0})
        scene.write({"fluid": {"p": 3}}, frame=0)
        scene.compact()
        scene.resume({"step": 0})
        scene.write({"fluid": {"p": 4}}, frame=0)


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("name", ["log", "npz"])
def test_merged_frames_and_returns_open_and_resume(tmp_path, name, indexed, assert_same):
    path = shutil.copytree(VERSION_2.with_name("format-2-revisions") / name, tmp_path / name)
    if not indexed:
        (path / "store/index").unlink()
    with simlog.Scene.at(path) as scene:
        assert scene.annotations == {f"later_{n}": {"units": f"m{n}" * 1100} for n in range(3)}
        for p in (4, 2):
            assert scene.times == [0.5] and simlog.verify(path).ok
            assert_same(scene.read(), {"fluid": {"u": FIELD, "p": p}, "bodies": [{"x": 1, "v": 3}]})
            scene.resume({"step": 0})


def solver_state(n, comm=None):
    hill, beads = moving(n)["hill"].astype(float), np.arange(1800.0).reshape(-1, 3) + n
    if comm is not None:
        hill = simlog.Shard(hill[:, 16 * comm.rank :][:, :16], (0, 16 * comm.rank), hill.shape)
        beads = simlog.Shard(np.split(beads, [250])[comm.rank])
    return {"hill": hill, "beads": beads, "step": n}


def record_restarts(path, comm=None, compacts=False, **options):
    """How each scene of the fixture `format-2-restarts` was made. Parts are of two ranks."""
    with simlog.Scene.open(path, comm=comm, **options) as scene:
        for n in range(4):
            scene.write(solver_state(n, comm), time=n / 2)
            if n == 2:
                rng = np.random.default_rng(comm.rank if comm else 0)
                scene.checkpoint({**solver_state(n, comm), "rng": rng})
        if compacts:
            scene.compact(keep=[2, 3])


@pytest.mark.parametrize("name", ["parts", "compacted-parts", "compacted", "compacted-1", "npz"])
def test_checkpoints_parts_and_compacted_scenes_open_and_resume(tmp_path, name, assert_same):
    path = shutil.copytree(RESTARTS / name, tmp_path / name)
    frames = [2, 3] if "compacted" in name else [0, 1, 2, 3]
    scene = simlog.Scene.at(path)
    assert simlog.verify(path).ok and scene.times == [n / 2 for n in frames]
    assert_same([scene.read(frame=n) for n in frames], list(map(solver_state, frames)))

    def resume(comm):
        with simlog.Scene.open(path, comm=comm) as scene:
            state = scene.resume({**solver_state(0, comm), "rng": np.random.default_rng(9)})
            assert (
                state.pop("rng").random()
                == np.random.default_rng(comm.rank if comm else 0).random()
            )
            scene.write(state, time=9)

    on_threads(2, resume) if "parts" in name else resume(None)
    assert simlog.Scene.at(path).frames == frames
    assert_same(simlog.Scene.at(path).read(frame=3), solver_state(2))


def run_session(path, steps, rate=0.5):
    """With 7 steps, how the fixture `format-2-session` was made: it stops within a mean."""

    @dataclasses.dataclass
    class Ramp:
        u: np.ndarray
        rate: float = simlog.struct.constant()

    def advance(ramp):
        ramp.u += ramp.rate

    with simlog.Scene.open(path) as scene, simlog.Session(scene) as session:
        session.record(lambda ramp: {"mean": ramp.u}, 4, average=True)
        session.simulate(advance, Ramp(np.zeros(2), rate), steps=steps, label=f"step {steps}")
    return scene


def test_a_stopped_session_goes_on_with_its_mean_and_knows_its_start(tmp_path):
    path = shutil.copytree(RESTARTS.with_name("format-2-session"), tmp_path / "run")
    with pytest.raises(simlog.SimlogError, match="'rate' was 0.5"):
        run_session(path, 8, rate=1.0)
    scene = run_session(path, 8)
    assert scene.read_frames("mean").tolist() == [[1, 1], [3, 3]]
    assert [one.label for one in scene.checkpoints] == [None, "step 7", "step 8"]
    assert [one.first_frame for one in scene.history] == [0, 1]
