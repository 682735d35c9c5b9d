"""The npz store when its writer stops at each step of a change, or the power fails."""

import errno
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog.errors import CorruptSceneError, SceneNotFoundError, StorageError

CHANGES = {
    "append": lambda scene: scene.write({"a": {"u": 7, "v": 7}, "b": 7}),
    "rewrite": lambda scene: scene.write({"a": {"u": {"x": 7}, "w": 7}, "b": 7}, frame=0),
    "rewind": lambda scene: scene.rewind(0),
    "static": lambda scene: scene.write_static({"mesh": {"faces": 7}}),
}


def start(directory):
    scene = simlog.Scene.create(directory, format="npz")
    scene.write_static({"mesh": {"points": 0}})
    for frame in range(3):
        scene.write({"a": {"u": frame, "v": frame}, "b": frame})
    return scene


def contents(path):
    scene = simlog.Scene.at(path)
    return {frame: repr(scene.read(frame=frame)) for frame in scene.frames}


def files(path):
    """Each npz file with its value, and whatever a writer has left lying about."""
    found = {str(f.relative_to(path)): np.load(f)["arr_0"].item() for f in path.rglob("*.npz")}
    return found, [f.name for f in (*path.glob("store/pending/*"), *path.glob("store/obsolete"))]


def copies_at_each_step(path, change, monkeypatch):
    """What a kill would leave before each call that alters the disk."""
    copies = []

    def watched(function):
        def call(*args, **options):
            copies.append(shutil.copytree(path, path.parent / f"step{len(copies)}" / path.name))
            return function(*args, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("writev", "replace", "link", "unlink"):
            patch.setattr(os, name, watched(getattr(os, name)))
        change()
    return copies


@pytest.mark.parametrize("change", CHANGES)
def test_kill_at_any_step_leaves_all_or_nothing_and_the_next_writer_tidies_up(
    tmp_path, monkeypatch, change
):
    with start(tmp_path) as scene:
        path = Path(scene.path)
        before = contents(path), files(path)
        copies = copies_at_each_step(path, lambda: CHANGES[change](scene), monkeypatch)
    after = contents(path), files(path)
    outcomes = []
    for copy in copies:
        seen = contents(copy)
        with simlog.Scene.at(copy) as resumed:
            resumed.write({"c": None}, frame=9)
        assert {n: text for n, text in contents(copy).items() if n != 9} == seen
        outcomes.append([before, after].index((seen, files(copy))))
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {0, 1}


def test_kill_at_any_step_of_an_adoption_keeps_the_other_programs_frames(tmp_path, monkeypatch):
    path = tmp_path / "sim_000000"
    path.mkdir()
    for frame in range(2):
        np.savez(path / f"u_{frame:06d}.npz", frame)
    with simlog.Scene.at(path) as scene:
        copies = copies_at_each_step(path, lambda: scene.write({"u": 2}), monkeypatch)
    for copy in copies:
        with simlog.Scene.at(copy) as resumed:
            assert resumed.read_frames("u").tolist() in ([0, 1], [0, 1, 2])
            resumed.write({"u": 2}, frame=2)
        assert simlog.Scene.at(copy).read_frames("u").tolist() == [0, 1, 2]


@pytest.mark.parametrize("loss", ["absent", "empty", "hole"])
def test_unsynced_file_that_never_reached_the_disk_ends_the_scene_there(tmp_path, loss):
    rng = np.random.default_rng(0)
    with simlog.Scene.create(tmp_path, format="npz") as scene:
        for frame in range(4):
            scene.write({"u": rng.random(999), "v": frame})
            if frame == 0:
                scene.flush()
        copy = shutil.copytree(scene.path, tmp_path / "copy")
    file = copy / "u_000002.npz"
    data = file.read_bytes()
    file.unlink()
    if loss != "absent":
        file.write_bytes(b"" if loss == "empty" else data[:1024] + bytes(4096) + data[5120:])
    with simlog.Scene.at(copy) as resumed:
        assert resumed.frames == [0, 1]
        resumed.write({"u": 0, "v": 9})
    assert simlog.Scene.at(copy).read_frames("v").tolist() == [0, 1, 9]


def test_flipped_bit_in_an_unsynced_file_is_damage_and_not_a_tail(tmp_path):
    with start(tmp_path) as scene:
        file = Path(scene.path, "b_000001.npz")
        file.write_bytes(file.read_bytes().replace(b"arr_0", b"arr_1"))
        reader = simlog.Scene.at(scene.path)
    assert reader.frames == [0, 1, 2]
    with pytest.raises(CorruptSceneError, match="b_000001.npz"):
        reader.read(frame=1)


def test_rewound_files_are_not_taken_for_lost_ones_when_the_mark_is_gone(tmp_path):
    with start(tmp_path) as scene:
        for change in ("rewind", "rewrite", "append", "static"):
            CHANGES[change](scene)
    expected = contents(scene.path)
    for name in ("mark", "index"):
        Path(scene.path, "store", name).unlink()
    assert contents(scene.path) == expected


@pytest.fixture
def synced_first(monkeypatch):
    """Records, at each new mark, the files that it vouches for but that no fsync has reached."""
    synced, marks, fsync, replace = set(), [], os.fsync, os.replace

    def record(descriptor):
        fsync(descriptor)
        status = os.fstat(descriptor)
        synced.add((status.st_ino, status.st_mtime_ns))

    def check(source, target):
        if str(target).endswith("store/mark"):
            scene = Path(target).parents[1]
            statuses = {
                f: f.stat() for f in (*scene.rglob("*.npz"), *scene.glob("store/pending/*"))
            }
            marks.append(
                [f for f, s in statuses.items() if (s.st_ino, s.st_mtime_ns) not in synced]
            )
        replace(source, target)

    monkeypatch.setattr(os, "fsync", record)
    monkeypatch.setattr(os, "replace", check)
    return marks


def test_files_are_durable_before_the_mark_and_before_older_ones_go(tmp_path, synced_first):
    with start(tmp_path) as scene:
        scene.write({"large": np.random.default_rng(0).random(2**19)})
        for change in ("rewrite", "append", "rewind", "static"):
            CHANGES[change](scene)
    assert synced_first == [[]] * 3


def test_resumed_writer_syncs_what_a_killed_one_did_not(tmp_path, synced_first):
    with start(tmp_path) as scene:
        copy = shutil.copytree(scene.path, tmp_path / "copy")
    with simlog.Scene.at(copy) as resumed:
        resumed.write({"b": 3})
    assert synced_first == [[], []]


@pytest.mark.parametrize("older", ["rewound", "left by a loss of power"])
def test_older_file_is_gone_for_good_before_a_write_takes_its_name(tmp_path, monkeypatch, older):
    """Else a loss of power could keep the new entry and the old file, which reads as damage."""
    durable, fsync = [], os.fsync

    def record(descriptor):
        fsync(descriptor)
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            durable[:] = os.listdir(path)

    with start(tmp_path) as scene:
        path = Path(scene.path)
        monkeypatch.setattr(os, "fsync", record)
        shutil.copy(path / "b_000000.npz", path / "b_000003.npz")
        scene.flush()
        if older == "rewound":
            scene.rewind(1)
        scene.write({"b": 7})
        assert "b_000000.npz" in durable
        assert f"b_{scene.frames[-1]:06d}.npz" not in durable


def test_rewritten_file_keeps_its_pending_name_until_its_own_is_durable(tmp_path, monkeypatch):
    fsync, seen = os.fsync, []

    def record(descriptor):
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            seen.append((files(path)[0]["b_000000.npz"], len(list(path.glob("store/*/0.*")))))
        fsync(descriptor)

    with start(tmp_path) as scene:
        path = Path(scene.path)
        monkeypatch.setattr(os, "fsync", record)
        scene.write({"b": 7}, frame=0)
        assert seen[-1] == (7, 1)
        assert files(path)[1] == []


def test_rewriting_works_on_a_disk_without_hard_links(tmp_path, monkeypatch):
    def refuse(source, target):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    with start(tmp_path) as scene:
        scene.write({"b": 7}, frame=0)
    found, strays = files(Path(scene.path))
    assert (found["b_000000.npz"], strays) == (7, [])


def test_failure_of_an_early_sync_is_raised(tmp_path, monkeypatch):
    fsync = os.fsync

    def fail_in_the_background(descriptor):
        if threading.current_thread() is not threading.main_thread():
            raise OSError(errno.EIO, "Input/output error")
        fsync(descriptor)

    with simlog.Scene.create(tmp_path, format="npz") as scene:
        monkeypatch.setattr(os, "fsync", fail_in_the_background)
        scene.write(np.zeros(2**19))
        with pytest.raises(StorageError, match="Input/output error"):
            scene.flush()


def test_full_disk_gets_its_room_back_and_writing_goes_on(tmp_path, monkeypatch):
    writev, room = os.writev, iter([True, False])

    def limited(descriptor, buffers):
        if not next(room, True):
            raise OSError(errno.ENOSPC, "No space left on device")
        return writev(descriptor, buffers)

    with start(tmp_path) as scene:
        path = Path(scene.path)
        before = contents(path), files(path)
        monkeypatch.setattr(os, "writev", limited)
        with pytest.raises(StorageError, match="No space left"):
            CHANGES["rewrite"](scene)
        assert (contents(path), files(path)) == before
        CHANGES["append"](scene)
        assert scene.frames == [0, 1, 2, 3]


def test_writer_never_puts_files_in_a_scene_that_took_its_place(tmp_path):
    scene = start(tmp_path)
    shutil.rmtree(scene.path)
    successor = simlog.Scene.create(tmp_path, format="npz")
    with pytest.raises(SceneNotFoundError):
        scene.write({"b": 3})
    assert files(Path(successor.path)) == ({}, [])


def test_reader_sees_whole_writes_while_one_frame_is_written_again_and_again(tmp_path):
    with simlog.Scene.create(tmp_path, format="npz") as scene:
        scene.write({"u": 0, "v": 0})
        rewrite = lambda: [scene.write({"u": n, "v": n}, frame=0) for n in range(1, 25)]  # noqa: E731
        writer, reader = threading.Thread(target=rewrite), simlog.Scene.at(scene.path)
        writer.start()
        seen = []
        while writer.is_alive():
            seen += [reader.read(), simlog.Scene.at(scene.path).read()]
    assert all(state["u"] == state["v"] for state in seen)
    assert reader.read() == {"u": 24, "v": 24}


def test_the_folder_of_staged_files_is_durable_before_a_rewrite_is_logged(tmp_path, monkeypatch):
    synced = []
    with start(tmp_path) as scene:
        monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_ino))
        scene.write({"b": 7}, frame=0)
    store, log = (os.stat(f"{scene.path}/{name}").st_ino for name in ("store", "store/000001.log"))
    assert synced.index(store) < synced.index(log)


@pytest.mark.parametrize("fill", [b"", b"\0"])
@pytest.mark.parametrize("lost", [1, 6])
def test_a_file_that_has_lost_its_last_bytes_is_not_taken_for_another_programs(
    tmp_path, lost, fill
):
    with start(tmp_path) as scene:
        data = Path(scene.path, "b_000002.npz").read_bytes()
        Path(scene.path, "b_000003.npz").write_bytes(data[:-lost] + fill * lost)
        scene.write({"b": 7})
    assert scene.read(frame=3)["b"] == 7
