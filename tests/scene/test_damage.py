"""Cuts, flipped bits, lost files and lost power, in the log store."""

import itertools
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

from simlog import CorruptSceneError, Scene, records
from simlog._format.journal import _scan
from simlog.proto.scene_pb2 import Index
from simlog.scene import store_of

pytestmark = pytest.mark.usefixtures("unfolded")

SEGMENT = "store/000001.log"


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def state(n):
    # One packed leaf, and one compressed in a record of its own.
    return {"n": n + 1, "big": np.full(600, n + 1.5)}


def killed_copy(scene, target):
    """The files as a kill would leave them now."""
    return Path(shutil.copytree(scene.path, target))


def outcomes(path, wanted, assert_same):
    """The frames that raise. Every frame must be listed, and the others must be right."""
    scene, damaged = Scene.at(path), []
    assert scene.frames == list(wanted)
    for frame, value in wanted.items():
        try:
            assert_same(scene.read(frame=frame), value)
        except CorruptSceneError as error:
            assert ".log" in str(error) and f"frame {frame}" in str(error)
            damaged.append(frame)
    return damaged


def flip(file, position):
    with open(file, "r+b") as stream:
        byte = os.pread(stream.fileno(), 1, position)[0]
        os.pwrite(stream.fileno(), bytes([byte ^ (1 << position % 8)]), position)


@pytest.fixture
def recorded(tmp_path):
    """An open scene of three frames, and the length of its segment after each."""
    with Scene.create(tmp_path) as scene:
        ends = []
        for n in range(3):
            scene.write(state(n))
            ends.append(os.path.getsize(f"{scene.path}/{SEGMENT}"))
        yield scene, ends


@pytest.mark.heavy
def test_a_killed_scene_cut_at_any_byte_opens_and_resumes(recorded, tmp_path, assert_same):
    scene, ends = recorded
    for cut in range(ends[-1] + 1):
        path = killed_copy(scene, tmp_path / "cut")
        os.truncate(path / SEGMENT, cut)
        whole = sum(end <= cut for end in ends)
        wanted = {n: state(n) for n in range(whole)}
        assert outcomes(path, wanted, assert_same) == []
        with Scene.at(path) as resumed:
            resumed.write(state(7))
        wanted[whole] = state(7)
        assert outcomes(path, wanted, assert_same) == []
        os.remove(path / "store/index")
        assert outcomes(path, wanted, assert_same) == []
        assert os.path.getsize(path / SEGMENT) == cut
        shutil.rmtree(path)


@pytest.mark.parametrize("without", [None, "index", "mark"])
def test_a_closed_scene_cut_at_any_byte_is_damaged(recorded, without, assert_same):
    scene, ends = recorded
    scene.close()
    if without:
        os.remove(f"{scene.path}/store/{without}")
    for cut in reversed(range(ends[-1])):
        os.truncate(f"{scene.path}/{SEGMENT}", cut)
        damaged = outcomes(scene.path, {n: state(n) for n in range(3)}, assert_same)
        assert damaged == [n for n, end in enumerate(ends) if end > cut]


@pytest.fixture
def eventful(tmp_path):
    """Two segments with a gap, a rewritten frame, a rewind and a change of structure."""
    with Scene.create(tmp_path) as scene:
        for frame in (0, 1, 5, 6):
            scene.write(state(frame), frame=frame)
        scene.write(state(11), frame=1)
    with scene:
        scene.rewind(5)
        scene.write({"other": "structure"}, frame=8)
        scene.write(state(9))
    return scene.path, {
        0: state(0),
        1: state(11),
        5: state(5),
        8: {"other": "structure"},
        9: state(9),
    }


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.heavy
def test_a_flipped_bit_anywhere_costs_at_most_one_frame(eventful, indexed, assert_same):
    path, wanted = eventful
    if not indexed:
        os.remove(f"{path}/store/index")
    ever_damaged = set()
    for file in Path(path, "store").iterdir():
        for position in range(file.stat().st_size):
            flip(file, position)
            damaged = outcomes(path, wanted, assert_same)
            assert len(damaged) <= (file.suffix == ".log"), (file, position)
            ever_damaged.update(damaged)
            flip(file, position)
    assert ever_damaged == set(wanted)


def test_a_flipped_bit_in_a_killed_scene_is_no_reason_to_drop_frames(
    recorded, tmp_path, assert_same
):
    scene, ends = recorded
    path = killed_copy(scene, tmp_path / "killed")
    for position in range(ends[0], ends[1]):
        flip(path / SEGMENT, position)
        assert outcomes(path, {n: state(n) for n in range(3)}, assert_same) == [1]
        flip(path / SEGMENT, position)


@pytest.mark.parametrize("compression", ["none", "fast"])
def test_damage_names_the_leaf_and_spares_the_others(tmp_path, compression):
    with Scene.create(tmp_path, compression=compression) as scene:
        scene.write({"hit": np.arange(100_000.0), "small": 1})
    flip(f"{scene.path}/{SEGMENT}", os.path.getsize(f"{scene.path}/{SEGMENT}") // 2)
    with pytest.raises(CorruptSceneError, match="000001.log is damaged at frame 0, leaf 'hit'"):
        scene.read()
    assert scene.read({"small": None}) == {"small": 1}


@pytest.mark.parametrize(("lost", "indexed"), [*itertools.product([1, 2, 3], [True, False])])
def test_a_lost_segment_is_noticed(tmp_path, lost, indexed, assert_same):
    scene = Scene.create(tmp_path)
    for n in range(6):
        scene.write(state(n), frame=10 * n)
        if n % 2:
            scene.close()
    os.remove(f"{scene.path}/store/{lost:06d}.log")
    if not indexed:
        os.remove(f"{scene.path}/store/index")
    wanted = {10 * n: state(n) for n in range(6)}
    assert outcomes(scene.path, wanted, assert_same) == [20 * lost - 20, 20 * lost - 10]


def test_a_damaged_frame_can_be_written_again(recorded, assert_same):
    scene, ends = recorded
    scene.close()
    os.truncate(f"{scene.path}/{SEGMENT}", ends[1] + 5)
    os.remove(f"{scene.path}/store/index")
    with Scene.at(scene.path) as resumed:
        with pytest.raises(CorruptSceneError, match="frame 2: its time is lost"):
            resumed.times  # noqa: B018
        resumed.write(state(2), frame=2)
    assert outcomes(scene.path, {n: state(n) for n in range(3)}, assert_same) == []


@pytest.mark.parametrize("revising", [False, True])
def test_losses_that_nothing_can_name_are_never_silent(tmp_path, revising):
    with Scene.create(tmp_path) as scene:
        scene.write(0)
    with scene:
        for frame in (0 if revising else 1, 4, 5, 9):
            scene.write(-frame - 1, frame=frame)
    with scene:
        scene.write(20, frame=20)
    os.remove(f"{scene.path}/store/000002.log")
    os.remove(f"{scene.path}/store/index")
    scene = Scene.at(scene.path)
    for use in (lambda: scene.frames, lambda: scene.read(frame=4), lambda: scene.write(1)):
        with pytest.raises(CorruptSceneError, match="000002.log has lost writes"):
            use()
    assert scene.read(frame=20) == 20
    if revising:
        with pytest.raises(CorruptSceneError, match="frame 0 may be among them"):
            scene.read(frame=0)
    else:
        assert scene.read(frame=0) == 0


def test_frames_outlive_a_lost_manifest(recorded, assert_same):
    scene, _ = recorded
    scene.close()
    for lose in (lambda file: os.truncate(file, 5), os.remove):
        lose(f"{scene.path}/store/manifest")
        assert outcomes(scene.path, {n: state(n) for n in range(3)}, assert_same) == []
        with pytest.raises(CorruptSceneError, match="manifest is damaged or missing"):
            Scene.at(scene.path).write(1)


def test_a_leaf_that_holds_the_log_itself_is_not_mistaken_for_it(tmp_path):
    with Scene.create(tmp_path, compression="none") as scene:
        scene.write(1)
        scene.rewind(-1)
        scene.write(2)
        copy = Path(scene.path, SEGMENT).read_bytes()
        scene.write(copy)
    os.remove(f"{scene.path}/store/index")
    flip(f"{scene.path}/{SEGMENT}", Path(scene.path, SEGMENT).read_bytes().rindex(copy) - 12)
    scene = Scene.at(scene.path)
    assert (scene.frames, scene.read()) == ([0, 1], 2)


def test_a_killed_writers_segment_gets_a_durable_name_before_the_next_begins(tmp_path, monkeypatch):
    with Scene.create(tmp_path) as scene:
        scene.write({"n": 0})
        path, synced = killed_copy(scene, tmp_path / "killed"), set()
    monkeypatch.setattr(os, "fsync", lambda file: synced.add(os.fstat(file).st_ino))
    with Scene.at(path) as scene:
        scene.write({"n": 1})
        assert {os.stat(path / name).st_ino for name in ("store", SEGMENT)} <= synced


@pytest.mark.parametrize("sector", [512, 4096])
def test_lost_power_keeps_what_was_synced_and_shows_no_partial_frame(tmp_path, sector):
    rng = np.random.default_rng(sector)
    frames = [{"n": n, "noise": rng.random(rng.integers(1, 900))} for n in range(12)]
    with Scene.create(tmp_path) as scene:
        for n, frame in enumerate(frames):
            scene.write(frame)
            if n == 3:
                scene.flush()
                synced = os.path.getsize(f"{scene.path}/{SEGMENT}")
        survivors = set()
        for _ in range(150):
            path = killed_copy(scene, tmp_path / "dark")
            data = bytearray((path / SEGMENT).read_bytes())
            for hole in rng.integers(synced // sector, len(data) // sector + 1, rng.integers(4)):
                start, stop = max(hole * sector, synced), min((hole + 1) * sector, len(data))
                data[start:stop] = bytes(stop - start)
            (path / SEGMENT).write_bytes(data[: rng.integers(synced, 2 * len(data))])
            with Scene.at(path) as after:
                count = len(after.frames)
                after.write(frames[0])
            os.remove(path / "store/index")
            after = Scene.at(path)
            assert count >= 4 and after.frames == list(range(count + 1))
            for n, frame in enumerate([*frames[:count], frames[0]]):
                assert after.read(frame=n)["noise"].tolist() == frame["noise"].tolist()
            survivors.add(count)
            shutil.rmtree(path)
    assert {4, 12} < survivors


def test_writing_syncs_every_thirty_seconds(tmp_path, monkeypatch):
    now, synced = [0.0], []
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    with Scene.create(tmp_path) as scene:
        scene.write(0)
        segment = os.stat(f"{scene.path}/{SEGMENT}")
        monkeypatch.setattr(
            os,
            "fsync",
            lambda fd: os.path.samestat(os.fstat(fd), segment) and synced.append(now[0]),
        )
        for now[0] in range(10, 80, 10):
            scene.write(0)
    assert synced == [30, 60, 70]


@pytest.mark.parametrize("first_frames", [[5, 4096], [0, 500], [0, 8000]])
def test_an_index_whose_pages_are_misplaced_is_refused(tmp_path, first_frames):
    with Scene.open(tmp_path) as scene:
        scene.write_frames({"n": np.arange(4200)})
    file = tmp_path / "store/index"
    index = Index.FromString(records.unframe(file.read_bytes()))
    assert index.first_frames == [0, 4096]
    index.first_frames[:] = first_frames
    file.write_bytes(records.frame(index.SerializeToString()))
    with pytest.raises(CorruptSceneError, match="index is malformed"):
        [Scene.at(tmp_path).read(frame=frame) for frame in (7, 4150, -1)]


def test_a_compaction_is_noticed_though_another_overtakes_it(tmp_path, monkeypatch):
    with Scene.open(tmp_path) as scene:
        for n in range(3):
            scene.write(state(n))
    reader, read_start = store_of(Scene.at(tmp_path)), _scan.read_start
    with scene:
        scene.compact(keep=[1, 2])

    def overtaken(storage, number):
        monkeypatch.setattr(_scan, "read_start", read_start)
        with scene:
            scene.compact(keep=[2])
        return read_start(storage, number)

    monkeypatch.setattr(_scan, "read_start", overtaken)
    assert reader.was_compacted(reader.catalog)


def test_frames_that_a_compaction_has_just_deleted_are_no_sign_of_a_copy(tmp_path, monkeypatch):
    advance = _scan.advance
    monkeypatch.setattr("simlog._store._compacting._delete_before", lambda *arguments: None)
    with Scene.open(tmp_path, format="npz") as scene:
        for frame in (0, 1, 2, 2, 2, 2, 2):
            scene.write({"u": frame}, frame=frame)
        scene.flush()

        def overtaken(*arguments):
            monkeypatch.setattr(_scan, "advance", advance)
            advance(*arguments)
            scene.compact(keep=[0, 1])

        monkeypatch.setattr(_scan, "advance", overtaken)
        with warnings.catch_warnings(action="error"):
            assert Scene.at(tmp_path).read_array("u", 1) == 1
