"""Entries and tables where they are damaged, and where they are absurd under a sound checksum."""

import contextlib
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog import CorruptSceneError, Scene, SimlogError, records
from simlog._format.journal._entries import parse_entry
from simlog._format.log import LogStore
from simlog.errors import FormatVersionError
from simlog.scene import store_of

SEGMENT = "store/000001.log"
# `make stress` and the sanitizers raise this.
MUTATIONS = int(os.environ.get("SIMLOG_TEST_MUTATIONS", "300"))


def spans(data):
    """Where each record's payload lies."""
    at = 0
    while at < len(data):
        length = records.payload_length(data, at)
        yield at + records.HEAD, at + records.HEAD + length
        at += length + records.OVERHEAD


def killed(tmp_path, count, in_table):
    """Tiny frames that were never synced, and where each one starts."""
    with Scene.create(tmp_path) as scene:
        for n in range(count):  # Only leaves of their usual shapes go into a table.
            scene.write({"n": np.full(1 + (n == 0 and not in_table), n)}, frame=3 * n, time=n + 0.5)
        path = Path(shutil.copytree(scene.path, tmp_path / "killed"))
        starts = store_of(scene).catalog.rows.table()["offset"].tolist()
    return path, (path / SEGMENT).read_bytes(), starts


def lost_frames(path, count):
    scene, lost = Scene.at(path), []
    assert scene.frames == list(range(0, 3 * count, 3))
    for n in range(count):
        try:
            assert scene.read(frame=3 * n)["n"][0] == n
        except CorruptSceneError:
            lost.append(n)
    return lost


def with_noise(data, start, stop):
    return data[:start] + np.random.default_rng(0).bytes(stop - start) + data[stop:]


@pytest.mark.parametrize("hit", [0, 1, 3, 4, 100, 255, 256, 257])
def test_one_damaged_entry_costs_one_frame_without_an_index(tmp_path, flip, hit):
    path, data, starts = killed(tmp_path, 270, in_table=False)
    for position in range(starts[hit], starts[hit + 1], 13):
        flip(path / SEGMENT, position)
        assert lost_frames(path, 270) == [hit]
        (path / SEGMENT).write_bytes(data)


def test_one_damaged_byte_of_a_table_costs_at_most_its_frame_without_an_index(tmp_path, flip):
    path, data, starts = killed(tmp_path, 14, in_table=True)
    rows = store_of(Scene.at(path)).catalog.rows.table()
    assert rows["length"][9:].tolist() == [8 + 8 + 4] * 5
    for position in range(starts[8], starts[13], 5):
        flip(path / SEGMENT, position)
        hit = (rows["offset"] <= position) & (position < rows["offset"] + rows["length"])
        assert lost_frames(path, 14) == np.flatnonzero(hit).tolist()
        assert not simlog.verify(path).ok
        (path / SEGMENT).write_bytes(data)


def test_a_killed_table_cut_at_any_byte_keeps_its_whole_rows(tmp_path):
    path, data, starts = killed(tmp_path, 12, in_table=True)
    ends = [starts[10], starts[11], len(data)]
    (path / SEGMENT).write_bytes(data[: starts[8]])
    follower = Scene.at(path)
    for cut in range(starts[9] - 90, len(data) + 1):
        (path / SEGMENT).write_bytes(data[:cut])
        follower.refresh()
        times = [n + 0.5 for n in range(9 + sum(end <= cut for end in ends))]
        assert follower.times == Scene.at(path).times == times


@pytest.mark.parametrize(
    ("in_table", "first", "stop", "lost"),
    [
        (False, 10, 400, range(10, 400)),
        (False, 1, 5, range(1, 256)),
        (True, 10, 400, range(10, 400)),
        (True, 1, 5, range(1, 9)),
        (True, 8, 10, range(8, 1033)),
    ],
)
def test_a_stretch_of_noise_names_the_frames_that_it_costs(tmp_path, in_table, first, stop, lost):
    count = max(lost) + 20
    path, data, starts = killed(tmp_path, count, in_table)
    (path / SEGMENT).write_bytes(with_noise(data, starts[first], starts[stop]))
    assert lost_frames(path, count) == list(lost)


def test_a_lost_sector_ends_a_table_that_was_not_synced(tmp_path):
    path, data, starts = killed(tmp_path, 1100, in_table=True)
    (path / SEGMENT).write_bytes(data[:2048] + bytes(512) + data[2560:])
    assert lost_frames(path, sum(start + 20 <= 2048 for start in starts)) == []


def test_sound_entries_whose_frames_nothing_tells_are_not_dropped_in_silence(tmp_path):
    path, data, starts = killed(tmp_path, 101, in_table=False)
    (path / SEGMENT).write_bytes(with_noise(data, starts[1], starts[5])[: starts[100]])
    with pytest.raises(CorruptSceneError, match="has lost writes"):
        Scene.at(path).frames  # noqa: B018


@pytest.mark.parametrize("step", [1, 7])
def test_a_long_run_of_tiny_frames_is_small_and_is_read_a_table_at_a_time(
    tmp_path, monkeypatch, flip, step
):
    count, rng = 5000, np.random.default_rng(0)
    leaves = {"e": rng.random(count), "q": rng.random((count, 2, 3)).astype("f4")}
    with Scene.create(tmp_path) as scene:
        scene.write_static({"mass": 2.0})
        for n in range(count):
            scene.write({"e": leaves["e"][n, ...], "q": leaves["q"][n]}, frame=5 + n * step, time=n)
    assert os.path.getsize(f"{scene.path}/{SEGMENT}") < count * (8 + 24 + 8 + 4 + 2)
    scene = Scene.at(scene.path)
    with monkeypatch.context() as patch:
        patch.setattr("simlog._format.journal._rows.Rows.table", None)
        assert scene.frames == list(range(5, 5 + count * step, step))
        assert scene.times == list(range(count))
        for some in (np.s_[:], np.s_[1030:4500], np.s_[::3], np.s_[:-1500:-1]):
            assert np.array_equal(scene.read_frames("e", some), leaves["e"][some])
            got = scene.read_frames("q", some, region=np.s_[1, ::2])
            assert np.array_equal(got, leaves["q"][some, 1, ::2])
        assert scene.read_frames("mass").tolist() == [2.0] * count
    (row,) = store_of(scene).catalog.rows.at(5 + 3000 * step)
    flip(f"{scene.path}/{SEGMENT}", row.offset + 9)
    with pytest.raises(CorruptSceneError, match=f"frame {row.frame}, leaf 'e'"):
        scene.read_frames("e")
    assert np.array_equal(scene.read_frames("e", np.s_[3001:]), leaves["e"][3001:])


def test_an_entry_in_anothers_place_is_damage(tmp_path, unfolded):
    scenes = [Scene.create(tmp_path) for _ in range(2)]
    for number, scene in enumerate(scenes):
        with scene:
            for _ in range(20):
                scene.write(number)
    shutil.copyfile(f"{scenes[1].path}/{SEGMENT}", f"{scenes[0].path}/{SEGMENT}")
    for read in (scenes[0].read, lambda: scenes[0].read_frames("unnamed")):
        with pytest.raises(CorruptSceneError, match="another write's entry is in its place"):
            read()


def resealed(data, start, stop, payload):
    assert len(payload) == stop - start
    return (
        data[: start - records.HEAD] + records.frame(bytes(payload)) + data[stop + records.TAIL :]
    )


def test_a_feature_of_a_later_release_is_refused_by_name(tmp_path, unfolded):
    with Scene.create(tmp_path) as scene:
        scene.write(np.arange(1000.0))
    data = Path(scene.path, SEGMENT).read_bytes()
    start, stop = list(spans(data))[-1]
    flags = start + parse_entry(data[start:stop], start - records.HEAD).body.at
    payload = data[start:flags] + bytes([data[flags] | 0x40]) + data[flags + 1 : stop]
    Path(scene.path, SEGMENT).write_bytes(resealed(data, start, stop, payload))
    with pytest.raises(FormatVersionError, match="Upgrade simlog"):
        Scene.at(scene.path).read()


def outcomes(path):
    """What each of several reads gives; None where it is refused."""
    found = []
    for read in (
        lambda scene: [scene.read(frame=n) for n in (0, 1, 2, 3)],
        lambda scene: scene.read(frame=-1),
        lambda scene: scene.read_frames("u", [4, 5, 1, 2] * 4),
        lambda scene: scene.read_frames("q", [0, 3] * 8),
        lambda scene: scene.read_array("u", 2, region=np.s_[3::50, 140:]),
    ):
        found.append(None)
        with contextlib.suppress(SimlogError):
            found[-1] = read(Scene.at(path))
    return found


@pytest.mark.parametrize("kind", ["predicted", "tiny"])
def test_both_readers_agree_on_any_entry(tmp_path, monkeypatch, unfolded, kind, assert_same):
    rng = np.random.default_rng(0)
    field = np.add.outer(np.arange(150), np.arange(150) ** 2).astype("f4")
    with Scene.create(tmp_path, keyframes=3) as scene:
        for n in range(7):
            u = field[: 150 - 9 * (n == 6)] + n if kind == "predicted" else field[:4, :150]
            scene.write({"q": np.arange(3) + n, "u": u, "text": "ab"}, time=n)
    file = Path(scene.path, SEGMENT)
    data, index = file.read_bytes(), Path(scene.path, "store/index").read_bytes()
    entries = [(a, b) for a, b in spans(data) if data[a] >= 0x80]
    refused = 0
    for trial in range(MUTATIONS):
        start, stop = entries[rng.integers(len(entries))]
        payload = bytearray(data[start:stop])
        for at in rng.integers(min(len(payload), 130), size=rng.integers(1, 3)):
            payload[at] = rng.choice([0, 1, 127, 255, payload[at] ^ 1 << rng.integers(8)])
        file.write_bytes(resealed(data, start, stop, payload))
        Path(scene.path, "store/index").write_bytes(index if trial % 4 else b"")
        native = outcomes(scene.path)
        with monkeypatch.context() as patch:
            patch.setattr(LogStore, "_is_native", lambda *_: False)
            plain = outcomes(scene.path)
        with contextlib.suppress(SimlogError):
            simlog.verify(scene.path)
        assert_same(native, plain)
        refused += any(one is None for one in plain)
    assert refused > MUTATIONS // 20
