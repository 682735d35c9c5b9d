"""Runs of like frames, which the compiled core writes, against the writer in Python."""

import collections
import dataclasses
import os
import threading
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog import Scene
from simlog._format.log._appending import TileAppender
from simlog.errors import InputError, StorageError

SEGMENT = "store/000001.log"
Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Body:
    x: np.ndarray
    mass: float = simlog.struct.constant(2.0)


def tiny(n):
    turned = (np.arange(12.0).reshape(3, 4) + n).T[::-1]
    return {
        "n": n,
        "e": n / 3,
        7: [turned, Pair(np.float32(n), n % 2 == 0)],
        "b": Body(np.full(3, n)),
        "none": None,
    }


def mixed(n):
    return {
        "n": n,
        "u": np.sin(np.arange(40_000.0).reshape(200, 200).T / 99 + n)[::-1],
        "name": "abc",
    }


def many(n):
    return [np.full(100, n + k, "i4") for k in range(30)]


@pytest.fixture
def in_python(monkeypatch):
    """The frames that did not take the fast path."""
    frames, add = [], TileAppender.add
    monkeypatch.setattr(TileAppender, "add", lambda *a: frames.append(a[2]) or add(*a))
    return frames


@pytest.mark.parametrize("make", [tiny, mixed, many])
@pytest.mark.parametrize("step", [1, 10])
@pytest.mark.parametrize(
    "options", [{}, {"compression": "none"}, {"keyframes": 3, "tolerance": simlog.Relative(1e-3)}]
)
def test_both_writers_store_the_same_log(
    tmp_path, monkeypatch, in_python, make, step, options, assert_same
):
    monkeypatch.setattr("secrets.randbits", lambda bits: 12345)
    count = 300 if make is tiny else 9

    def record():
        with Scene.create(tmp_path, **options) as scene:
            for n in range(count):
                scene.write(make(n), frame=n * step, time=None if n % 5 == 4 else np.float64(n / 7))
        return scene, Path(scene.path, SEGMENT).read_bytes()

    fast, written = record()
    assert in_python == [0]
    monkeypatch.setattr(TileAppender, "fast_appender", lambda *arguments: None)
    plain, wanted = record()
    assert (fast.frames, fast.times) == (plain.frames, plain.times)
    assert_same(
        [fast.read(frame=n) for n in fast.frames], [plain.read(frame=n) for n in fast.frames]
    )
    # Otherwise each has searched for predictors by itself.
    if make is tiny or options.get("compression"):
        assert written == wanted


CHANGES = {
    "dtype": lambda s: s | {"b": Body(np.zeros(3, "u8"))},
    "byte order": lambda s: s | {"b": Body(np.arange(3, dtype=">i8"))},
    "shape": lambda s: s | {"b": Body(np.zeros((3, 1), int))},
    "length": lambda s: s | {"b": Body(np.zeros(4, int))},
    "int to float": lambda s: s | {"n": 0.5},
    "int to bool": lambda s: s | {"n": True},
    "huge int": lambda s: s | {"n": 2**63},
    "float to scalar": lambda s: s | {"e": np.float64(1)},
    "key order": lambda s: {"e": 1.0, **s},
    "key type": lambda s: {7.0 if key == 7 else key: one for key, one in s.items()},
    "key more": lambda s: s | {"z": 1},
    "key fewer": lambda s: dict(list(s.items())[:-1]),
    "list to tuple": lambda s: s | {7: tuple(s[7])},
    "list longer": lambda s: s | {7: [*s[7], 1]},
    "None to text": lambda s: s | {"none": ""},
    "class to dict": lambda s: s | {"b": {"x": s["b"].x, "mass": 3.0}},
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("background", [False, True])
def test_a_state_that_differs_in_any_way_is_stored_as_it_is(
    tmp_path, change, background, assert_same
):
    states = [CHANGES[change](tiny(n)) if n == 6 else tiny(n) for n in range(12)]
    with Scene.create(tmp_path, background=background) as scene:
        for n, state in enumerate(states):
            scene.write(state)
            if n == 0:
                scene.flush()
    for n in (5, 6, 7, 11):
        with Scene.create(tmp_path) as alone:
            alone.write(states[n])
        assert_same(scene.read(frame=n), alone.read())


def test_a_run_checks_frames_and_times_as_a_first_write_does(tmp_path):
    with Scene.create(tmp_path) as scene:
        for n in range(5):
            scene.write(n, frame=2**62 - 4 + n, time=n)
        for options in (
            {},
            {"frame": 2**62 + 1},
            {"frame": 2**70},
            {"frame": -1},
            {"frame": 3, "time": np.nan},
        ):
            with pytest.raises(InputError):
                scene.write(9, **options)
        scene.write(9, frame=2**62 - 1)
    assert (scene.read_frames("unnamed").tolist(), scene.times) == (
        [0, 1, 2, 9, 4],
        [0, 1, 2, 3, 4],
    )


def test_reads_refreshes_and_rewinds_between_writes_see_them_all(tmp_path, in_python):
    with Scene.create(tmp_path) as scene:
        for n in range(50):
            scene.write({"n": n})
            scene.refresh()
            assert (scene.read(frame=-1), len(scene.frames)) == ({"n": n}, n + 1)
        assert in_python == [0]
        scene.rewind(9)
        scene.write_static({"mesh": 1})
        for n in range(5):
            scene.write({"n": -n})
    assert Scene.at(scene.path).read_frames("n").tolist() == [*range(10), 0, -1, -2, -3, -4]


@pytest.mark.parametrize("timing", [lambda n, rng: n * 0.01, lambda n, rng: n + rng.random()])
def test_a_tiny_frame_costs_at_most_forty_bytes_beyond_its_data(tmp_path, timing):
    rng, count = np.random.default_rng(0), 20_000
    with Scene.create(tmp_path) as scene:
        for n in range(count):
            scene.write(
                {"q": rng.random(3), "p": rng.random((2, 2)), "e": 0.5, "n": n}, time=timing(n, rng)
            )
    size = sum(file.stat().st_size for file in Path(scene.path).rglob("*") if file.is_file())
    assert size / count - 72 <= 40


@pytest.mark.parametrize("make", [tiny, mixed])
def test_a_full_disk_ends_a_run_and_loses_no_frame_that_returned(tmp_path, file_size_limit, make):
    with Scene.create(tmp_path) as scene:
        for n in range(8):
            scene.write(make(n))
        limit = os.path.getsize(f"{scene.path}/{SEGMENT}") + 20
        with file_size_limit(limit), pytest.raises(StorageError, match="frame 8.*too large"):
            scene.write(make(-1))
        for n in range(8, 12):
            scene.write(make(n))
    assert Scene.at(scene.path).read_frames("n").tolist() == list(range(12))
    assert simlog.verify(scene).ok


def test_the_background_takes_copies_and_keeps_to_its_bound(tmp_path, monkeypatch, in_python):
    monkeypatch.setattr("simlog._store._background.QUEUE_BYTES", 1_000_000)
    field = np.zeros((200, 200))
    with Scene.create(tmp_path, background=True, compression="small") as scene:
        for n in range(60):
            field[...] = mixed(n)["u"]
            scene.write(field)
            if n == 0:
                scene.flush()
            assert len(Scene.at(scene.path).frames) >= n - 3
    assert len(in_python) < 30
    np.testing.assert_array_equal(scene.read_frames("unnamed"), [mixed(n)["u"] for n in range(60)])


@pytest.mark.parametrize("background", [False, True])
def test_threads_share_a_run(tmp_path, background):
    def work(thread):
        for n in range(300):
            scene.write({"thread": thread, "n": n})
            if n % 50 == 0:
                assert scene.read(frame=-1).keys() == {"thread", "n"}

    with Scene.create(tmp_path, background=background) as scene:
        threads = [threading.Thread(target=work, args=(n,)) for n in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    owners, counts = (Scene.at(scene.path).read_frames(name) for name in ("thread", "n"))
    assert [counts[owners == n].tolist() for n in range(3)] == [list(range(300))] * 3


INTERRUPTED = """
    import signal, sys, numpy as np, simlog
    rng, armed, returned = np.random.default_rng(0), False, []

    def interrupt(*_):
        global armed
        if armed:
            armed = False
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    with simlog.Scene.create("runs", keyframes=3, compression="small") as scene:
        scene.write({"n": -1, "u": np.arange(2000.0) * -1})
        for n in range(1500):
            state = {"n": n, "u": np.arange(2000.0) * n}
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, 6e-4))
                scene.write(state)
                returned.append(n)
                len(scene.frames) if n % 3 == 0 else None
                armed = False
            except KeyboardInterrupt:
                pass
        signal.setitimer(signal.ITIMER_REAL, 0)
    stored = simlog.Scene.at(scene.path)
    numbers = stored.read_frames("n").tolist()
    assert stored.frames == list(range(len(numbers))) and numbers == sorted(set(numbers))
    assert set(returned) <= set(numbers) and 0 < len(returned) < 1500
    assert np.array_equal(stored.read_frames("u"), np.outer(numbers, np.arange(2000.0)))
"""


def test_ctrl_c_at_any_moment_of_a_run_leaves_whole_frames(run_python):
    run_python(INTERRUPTED)
