"""Format 2's entries where they are damaged, and where they are absurd under a sound checksum."""

import contextlib
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog import CorruptSceneError, Scene, SimlogError, records
from simlog._format.log import LogStore
from simlog.errors import FormatVersionError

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


@pytest.fixture
def killed(tmp_path):
    """600 tiny frames that were never synced, and where each one's record starts."""
    with Scene.create(tmp_path) as scene:
        for n in range(600):
            scene.write({"n": n + 1}, frame=3 * n, time=n + 0.5)
        path = Path(shutil.copytree(scene.path, tmp_path / "killed"))
    data = (path / SEGMENT).read_bytes()
    return path, data, [a - records.HEAD for a, _ in spans(data) if data[a] >= 0x80]


def lost_frames(path):
    scene, lost = Scene.at(path), []
    assert scene.frames == list(range(0, 1800, 3))
    for n in range(600):
        try:
            assert scene.read(frame=3 * n) == {"n": n + 1}
        except CorruptSceneError:
            lost.append(n)
    return lost


@pytest.mark.parametrize("hit", [0, 1, 3, 4, 100, 255, 256, 257])
def test_one_damaged_entry_costs_one_frame_without_an_index(killed, hit):
    path, data, starts = killed
    for position in range(starts[hit], starts[hit + 1], 13):
        (path / SEGMENT).write_bytes(
            data[:position] + bytes([data[position] ^ 16]) + data[position + 1 :]
        )
        assert lost_frames(path) == [hit]


@pytest.mark.parametrize(
    ("first", "stop", "lost"), [(10, 400, range(10, 400)), (1, 5, range(1, 256))]
)
def test_a_stretch_of_noise_names_the_frames_that_it_costs(killed, first, stop, lost):
    path, data, starts = killed
    noise = np.random.default_rng(0).bytes(starts[stop] - starts[first])
    (path / SEGMENT).write_bytes(data[: starts[first]] + noise + data[starts[stop] :])
    assert lost_frames(path) == list(lost)


def test_sound_entries_whose_frames_nothing_tells_are_not_dropped_in_silence(killed):
    path, data, starts = killed
    noise = np.random.default_rng(0).bytes(starts[5] - starts[1])
    (path / SEGMENT).write_bytes(data[: starts[1]] + noise + data[starts[5] : starts[100]])
    with pytest.raises(CorruptSceneError, match="has lost writes"):
        Scene.at(path).frames  # noqa: B018


def test_an_entry_in_anothers_place_is_damage(tmp_path):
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


@pytest.mark.parametrize("indexed", [True, False])
def test_a_feature_of_a_later_release_is_refused_by_name(tmp_path, indexed):
    with Scene.create(tmp_path) as scene:
        scene.write(1)
    data = Path(scene.path, SEGMENT).read_bytes()
    start, stop = list(spans(data))[-1]
    changed = resealed(data, start, stop, bytes([data[start] | 0x40]) + data[start + 1 : stop])
    Path(scene.path, SEGMENT).write_bytes(changed)
    if not indexed:
        os.remove(f"{scene.path}/store/index")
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
def test_both_readers_agree_on_any_entry(tmp_path, monkeypatch, kind, assert_same):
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
