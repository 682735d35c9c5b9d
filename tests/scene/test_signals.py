import contextlib
import ctypes
import functools
import gc
import itertools
import os
import signal
import sys
import threading

import numpy as np
import pytest

from benchmarks.thread_ranks import team
from simlog import EventReader, Scene
from simlog.errors import InputError

U = np.tile([0.3, 7.1, -2.2], 1000)  # The core calls back for zstd on it.


@pytest.fixture(autouse=True)
def quick_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(autouse=True)
def ctrl_c():
    """A shell starts its background jobs with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def handle():
    before = signal.getsignal(signal.SIGUSR1)
    yield lambda handler: signal.signal(signal.SIGUSR1, handler)
    signal.signal(signal.SIGUSR1, before)


def signalled(call, line, number=signal.SIGUSR1):
    """Raises the signal at that line of all those that `call` runs. Returns whether it did."""
    count = itertools.count()

    def trace(frame, event, argument):
        # Python drops what a handler raises in the callback of an object that is being freed.
        if "weakref" in frame.f_code.co_filename:
            return None
        if event == "line" and next(count) == line:
            signal.raise_signal(number)
        return trace

    before = sys.gettrace()
    gc.disable()
    sys.settrace(trace)
    try:
        call()
    finally:
        gc.enable()
        sys.settrace(before)
    return next(count) > line


def lines():
    """Every one at first, where handlers are exchanged, and then ever fewer."""
    line = 0
    while True:
        yield line
        line += 1 + line // 3


CALLS = {
    "steady write": lambda scene: scene.write({"u": U, "i": 5}),
    "other write": lambda scene: scene.write({"u": U, "i": 5, "new": 1}),
    "checkpoint": lambda scene: scene.checkpoint({"i": 5}),
    "flush": lambda scene: scene.flush(),
    "close": lambda scene: scene.close(),
    "summary": lambda scene: scene.summaries("sim").scalar("s", 5, 5),
}


@pytest.mark.heavy
@pytest.mark.parametrize("name", CALLS)
def test_a_handler_may_save_wherever_it_lands(create, handle, name):
    def save(*_):
        scene.write({"u": U, "i": -1}, exact=True)
        scene.summaries("sim").scalar("saved", 1, 0)
        scene.checkpoint({"i": -1})
        # All is on the disk now, for a handler that ends the process outright.
        other = Scene.at(scene.path)
        seen.append((other.read(frame=-1)["i"], other.checkpoints[-1].read()["i"]))
        if exits:
            scene.close()
            sys.exit()

    handle(save)
    for line, exits in zip(lines(), itertools.cycle([False, True])):
        seen = []
        with create() as scene:
            for i in range(5):
                scene.write({"u": U, "i": i})
                scene.summaries("sim").scalar("s", i, i)
            with contextlib.suppress(SystemExit):
                if not signalled(lambda: CALLS[name](scene), line):
                    break
        assert seen == [(-1, -1)] and signal.getsignal(signal.SIGUSR1) is save
        after = Scene.at(scene.path)
        order = after.read_frames("i").tolist()
        before = [[5, -1], [-1] if exits else [-1, 5]]  # A call that has not begun comes second.
        assert order[5:] in (before if "write" in name else [[-1]]) and order[:5] == list(range(5))
        assert line < 150 or order[-1] == -1
        assert (after.read_frames("u") == U).all()
        steps = [point.step for point in EventReader(f"{scene.path}/summary/sim").scalars("s")]
        assert steps == list(range(len(steps))) and len(steps) >= 5 + (name == "summary") - exits
    assert line > 20


def test_a_write_that_has_begun_comes_before_the_handlers(scene, handle, monkeypatch):
    def writev(*arguments, real=os.writev):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGUSR1)
        return real(*arguments)

    handle(lambda *_: scene.write({"i": -1}))
    monkeypatch.setattr(os, "writev", writev)
    scene.write({"i": 0})
    scene.flush()
    assert scene.read_frames("i").tolist() == [0, -1]


def test_a_handlers_write_waits_for_a_busy_queue(tmp_path, handle):
    u = np.random.default_rng(0).random(250_000)
    with Scene.create(tmp_path, background=True, compression="small") as scene:
        handle(lambda *_: scene.write({"u": u, "i": -1}))
        for i in range(30):
            scene.write({"u": u, "i": i}, exact=i % 3 == 0)
            if i % 3 == 1:
                signal.raise_signal(signal.SIGUSR1)
    found = Scene.at(scene.path)
    assert found.read_frames("i").tolist() == [
        n for i in range(0, 30, 3) for n in (i, i + 1, -1, i + 2)
    ]
    assert (found.read_frames("u") == u).all()


@pytest.mark.timeout(30)
def test_a_handler_inside_a_read_can_wait_for_the_queue(tmp_path, handle):
    def save(number, frame):
        for frame in range(3):
            scene.write({"u": U, f"k{frame}": 1})
        scene.flush()

    handle(save)
    with Scene.create(tmp_path, background=True) as scene:
        for line in lines():
            scene.write({"u": U})
            if not signalled(lambda: scene.frames, line):
                break
    assert len(scene.frames) % 4 == 1 and len(scene.frames) > 40


def test_a_summary_writer_outlives_a_close_in_a_handler(tmp_path, handle):
    with Scene.create(tmp_path) as scene:
        writer = scene.summaries("sim")
        handle(lambda *_: scene.close())
        signal.raise_signal(signal.SIGUSR1)
        writer.scalar("a", 1, 0)
    assert len(EventReader(writer.logdir).scalars("a")) == 1


@pytest.mark.heavy
def test_a_timer_that_keeps_writing_disturbs_nothing(run_python):
    run_python("""
        import itertools, os, signal, numpy as np, simlog
        os.fsync = int
        u = np.tile([0.3, 7.1, -2.2], 1000)
        for background in (False, True):
            scene, ticks = simlog.Scene.create("runs", background=background), itertools.count(1)
            def tick(*_):
                scene.write({"u": u, "i": -next(ticks)})
                scene.flush()
                signal.setitimer(signal.ITIMER_REAL, 0.0003)
            signal.signal(signal.SIGALRM, tick)
            tick()
            for i in range(500):
                scene.write({"u": u, "i": i})
                if i % 10 == 0:
                    assert scene.frames
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            scene.close()
            found = simlog.Scene.at(scene.path).read_frames("i")
            assert found[found >= 0].tolist() == list(range(500))
            assert (-found[found < 0]).tolist() == list(range(1, next(ticks)))
            assert simlog.verify(scene).ok
    """)


@pytest.mark.heavy
def test_ctrl_c_at_any_line_leaves_one_writer(create):
    def work():
        for i in range(3):
            scene.write({"u": U, "i": i})
        scene.close()

    for line in lines():
        with create() as scene:
            with contextlib.suppress(KeyboardInterrupt):
                if not signalled(work, line, signal.SIGINT):
                    break
            for i in range(10, 18):
                scene.write({"u": U, "i": i})
        with Scene.at(scene.path) as after:
            after.write({"i": 18})
        found = after.read_frames("i").tolist()
        assert found == [*range(len(found) - 9), *range(10, 19)]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_thread_whose_start_seemed_to_fail_writes_nothing(tmp_path, monkeypatch):
    def start(thread, real=threading.Thread.start):
        monkeypatch.undo()
        real(thread)
        raise KeyboardInterrupt

    with Scene.create(tmp_path, background=True) as scene:
        monkeypatch.setattr(threading.Thread, "start", start)
        with pytest.raises(KeyboardInterrupt):
            scene.write({"i": -1})
        for i in range(50):
            scene.write({f"k{i % 2}": U, "i": i})
    assert scene.read_frames("i").tolist() == list(range(50))


def test_a_second_ctrl_c_does_not_wait(tmp_path, monkeypatch):
    reached = []

    def hang(descriptor):
        for count in range(3):
            reached.append(count)
            signal.raise_signal(signal.SIGINT)

    scene = Scene.create(tmp_path)
    scene.write(1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "fsync", hang)
        scene.flush()
    assert reached == [0, 1]


def test_a_handler_that_a_c_library_has_installed_stays(tmp_path, handle):
    def action():
        ctypes.CDLL(None).sigaction(signal.SIGUSR1, None, found := ctypes.create_string_buffer(256))
        return found.raw[:8]

    handle(lambda *_: None)
    ctypes.CDLL(None).signal(signal.SIGUSR1, ctypes.c_void_p(1))  # SIG_IGN, behind Python's back
    before = action()
    Scene.create(tmp_path).write(1)
    assert action() == before


class Handlers:
    """Each kind of callable, and each way of hiding that it is a handler."""

    def __init__(self, work):
        self.work = work

    def __call__(self, *_):
        self.work()

    def deleting(self, number, frame):
        del number, frame
        self.work()

    def leaving(self, number, frame):
        signal.signal(number, signal.SIG_IGN)
        self.work()


@pytest.mark.parametrize("kind", ["object", "deleting", "leaving", "partial"])
def test_any_handler_is_refused_a_collective_call(tmp_path, handle, kind):
    def work():
        with pytest.raises(InputError, match="signal handler cannot call it"):
            scene.write(-1)

    handlers = Handlers(work)
    kinds = {"object": handlers, "partial": functools.partial(Handlers.deleting, handlers)}
    with Scene.open(tmp_path, comm=team(1)[0]) as scene:
        handle(kinds.get(kind) or getattr(handlers, kind))
        scene.write(0)
        signal.raise_signal(signal.SIGUSR1)
        scene.write(1)
    assert Scene.at(tmp_path).read_frames("unnamed").tolist() == [0, 1]
