"""Frames of many parts, from ranks that are threads."""

import errno
import os
import random
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import simlog
from benchmarks.thread_ranks import on_threads
from simlog import CorruptSceneError, Scene, Shard
from simlog._store.ranks._boxes import ShardBoxes, arranged
from simlog.errors import InputError, InputTypeError

U = np.random.default_rng(0).random((64, 96))


def columns(comm, whole):
    width = whole.shape[1] // comm.Get_size()
    return Shard(whole[:, width * comm.rank :][:, :width], (0, width * comm.rank), whole.shape)


def part(path, rank):
    return Path(path, f"store/parts/000001.{rank:06d}.log")


def test_a_small_region_of_many_parts_opens_only_their_files(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    whole, messages, opened = np.arange(256 * 256).reshape(256, 256), set(), []

    def job(comm):
        y, x = (16 * index for index in divmod(comm.rank, 16))
        with Scene.open(tmp_path, comm=comm) as scene:
            before = comm.messages
            scene.write(Shard(whole[y : y + 16, x : x + 16], (y, x), whole.shape))
            messages.add(comm.messages - before)

    on_threads(256, job)
    assert messages == {4} and len(os.listdir(tmp_path / "store/parts")) == 256
    monkeypatch.setattr(
        os, "open", lambda path, *rest, real=os.open: opened.append(path) or real(path, *rest)
    )
    region = Scene.at(tmp_path).read_array("unnamed", 0, region=np.s_[110:114, 15:17])
    assert np.array_equal(region, whole[110:114, 15:17])
    assert len([path for path in opened if "parts" in path]) == 4


def test_boxes_are_accepted_exactly_if_they_cover_each_cell_once():
    rng, accepted = random.Random(0), 0
    for _ in range(3000):
        shape = tuple(rng.randint(1, 3) for _ in range(rng.randint(1, 3)))
        counts, claims = np.zeros(shape, int), []
        for _ in range(rng.randint(1, 4)):
            ends = [sorted(rng.sample(range(size + 1), 2)) for size in shape]
            counts[tuple(slice(*pair) for pair in ends)] += 1
            claims.append(ShardBoxes(shape, (([a for a, _ in ends], [b - a for a, b in ends]),)))
        if (counts == 1).all():
            accepted += arranged("u", claims)[0] == shape
            continue
        cell = np.argwhere(counts != 1)[0].tolist()
        fault = "overlap" if counts[tuple(cell)] else "gap"
        with pytest.raises(InputError, match=rf"{fault}.*\[{str(cell)[1:-1]}\]"):
            arranged("u", claims)
    assert accepted > 100


@pytest.fixture
def written(tmp_path):
    def job(comm):
        with Scene.open(tmp_path / "jet", comm=comm, compression="none") as scene:
            for step in range(3):
                scene.write({"u": columns(comm, U + step), "step": step})
            scene.flush()
            if not comm.rank:
                shutil.copytree(scene.path, tmp_path / "running")

    on_threads(3, job)
    return tmp_path / "jet"


def test_damage_costs_only_the_part_that_it_is_in(written, flip):
    flip(part(written, 1), part(written, 1).stat().st_size // 2)
    scene = Scene.at(written)
    with pytest.raises(CorruptSceneError, match="parts/000001.000001.log.*frame 1, leaf 'u'"):
        scene.read(frame=1)
    assert np.array_equal(scene.read_array("u", 1, region=np.s_[:, :32]), U[:, :32] + 1)
    with pytest.raises(CorruptSceneError, match="parts/000001.000001.log.*frame 1"):
        scene.compact(keep=[1])
    scene.close()
    assert simlog.repair(written).lost == ["frame 1, leaf 'u'"]


def test_verify_finds_a_flip_in_any_byte_of_a_part(written, flip):
    size = part(written, 2).stat().st_size
    for position in [*range(0, 150, 13), *range(size - 70, size, 7)]:
        flip(part(written, 2), position)
        assert not simlog.verify(written).ok, position
        flip(part(written, 2), position)


def test_swapped_parts_are_damage(written):
    shutil.copy(part(written, 1), part(written, 2))
    with pytest.raises(CorruptSceneError, match="another write's entry"):
        Scene.at(written).read()


def test_a_part_that_is_cut_short_ends_a_running_scene_and_damages_a_closed_one(written):
    running = written.with_name("running")
    for path in (written, running):
        os.truncate(part(path, 2), part(path, 2).stat().st_size // 2)
    with pytest.raises(CorruptSceneError, match="frame 2"):
        Scene.at(written).read(frame=2)
    with pytest.warns(UserWarning, match="lacks the frames from 1 to 2"):
        assert Scene.at(running).frames == [0]
    # Without a sync, that is what a loss of power may leave.
    for name in ("mark", "index"):
        (running / "store" / name).unlink()
    with warnings.catch_warnings(action="error"), Scene.at(running) as scene:
        scene.write({"u": U + 7})
    assert Scene.at(running).read_frames("u", region=(0, 0)).tolist() == [U[0, 0], U[0, 0] + 7]
    assert simlog.verify(running).ok


@pytest.fixture
def unsynced(tmp_path):
    """A killed job's scene. Since its sync at frame 1, it wrote frames 2, 0 again, and 3."""

    def job(comm):
        with Scene.open(tmp_path / "jet", comm=comm, compression="none") as scene:
            for step, frame in enumerate([0, 1, 2, 0, 3]):
                scene.write({"u": columns(comm, U + step)}, frame=frame)
                if frame == 1:
                    scene.flush()
            if not comm.rank:
                shutil.copytree(scene.path, tmp_path / "killed")

    on_threads(3, job)
    return tmp_path / "killed"


def steps_of(scene):
    return np.round(scene.read_frames("u") - U).mean(axis=(1, 2)).tolist()


@pytest.mark.parametrize("loss", ["sector", "end"])
@pytest.mark.parametrize(("step", "left"), [(2, [0, 1]), (3, [0, 1, 2]), (4, [3, 1, 2])])
def test_a_loss_of_power_ends_the_scene_at_the_first_torn_part(unsynced, loss, step, left):
    file = part(unsynced, 1)
    data = file.read_bytes()
    at = int(len(data) * (step + 0.5) / 5) // 512 * 512
    file.write_bytes(data[:at] + (bytes(512) + data[at + 512 :] if loss == "sector" else b""))
    assert steps_of(Scene.at(unsynced)) == left

    def job(comm):
        with Scene.open(unsynced, comm=comm) as scene:
            assert steps_of(scene) == left
            scene.rewind(9)  # It takes the lock, and has nothing to write.
            assert steps_of(Scene.at(unsynced)) == left
            scene.write({"u": columns(comm, U + 7)})

    on_threads(2, job)
    assert steps_of(Scene.at(unsynced)) == [*left, 7] and simlog.verify(unsynced).ok


def test_a_flip_in_an_unsynced_part_costs_only_its_frame(unsynced, flip):
    flip(part(unsynced, 1), part(unsynced, 1).stat().st_size // 2)
    scene = Scene.at(unsynced)
    assert scene.frames == [0, 1, 2, 3] and np.array_equal(scene.read_array("u", 3), U + 4)
    with pytest.raises(CorruptSceneError, match="frame 2"):
        scene.read(frame=2)


def test_unsynced_parts_are_checked_by_one_rank_and_not_beside_a_writer(unsynced, monkeypatch):
    checked = []
    monkeypatch.setattr("simlog._format.log._store.is_torn", lambda _, row: checked.append(row))

    def job(comm):
        with Scene.open(unsynced, comm=comm) as scene:
            assert len(scene.frames) == 4
            scene.write({"u": columns(comm, U)})
            assert len(Scene.at(unsynced).frames) == 5

    on_threads(4, job)
    assert len(checked) == 3 * 3


def test_a_new_segment_begins_once_the_names_that_it_vouches_for_are_durable(unsynced, monkeypatch):
    synced = set()

    def fsync(file):
        if not (unsynced / "store/000002.log").exists():
            synced.add(os.fstat(file).st_ino)

    monkeypatch.setattr(os, "fsync", fsync)
    with Scene.at(unsynced) as scene:
        scene.write({"u": U})
    needed = [part(unsynced, 2), unsynced / "store/parts", unsynced / "store"]
    assert {path.stat().st_ino for path in needed} <= synced


def test_a_rank_may_find_its_folder_gone_while_it_removes_the_scene(tmp_path, monkeypatch):
    def sync(self):
        raise FileNotFoundError(errno.ENOENT, "No such file or directory")

    def job(comm):
        scene = Scene.open(tmp_path / "jet", comm=comm)
        scene.write({"u": columns(comm, U)})
        scene.remove()

    monkeypatch.setattr("simlog._format.log.PartWriter.sync", sync)
    on_threads(2, job)
    assert not (tmp_path / "jet").exists()


def test_parts_are_read_from_a_url_and_by_xarray(written):
    import xarray

    remote = Scene.at(f"simplecache::file://{written}")
    assert np.array_equal(remote.read_array("u", 2, region=np.s_[5:9, 20:70]), U[5:9, 20:70] + 2)
    assert np.array_equal(xarray.open_dataset(written, engine="simlog").u[1], U + 1)


def test_without_ranks_a_shard_must_be_all_and_reads_its_box(tmp_path):
    import torch

    with Scene.open(tmp_path) as scene:
        scene.write({"u": Shard(U, (0, 0), U.shape), "p": Shard(torch.arange(5))})
        with pytest.raises(InputTypeError, match="leaf 'u'.*comm="):
            scene.write({"u": Shard(U[:9], (0, 0), U.shape)})
    back = scene.read({"u": Shard(torch.zeros(2, 3), (4, 5), U.shape), "p": Shard(None)})
    assert torch.equal(back["u"].local, torch.tensor(U[4:6, 5:8])) and back["u"].start == (4, 5)
    assert back["p"].local.tolist() == [0, 1, 2, 3, 4]
    for start, shape, fault in [
        ((63, 0), U.shape, "does not lie in"),
        ((0, 0), (9, 9), "has the shape"),
    ]:
        with pytest.raises(InputTypeError, match=fault):
            scene.read({"u": Shard(np.zeros((2, 3)), start, shape)})
