"""Threads, forks, kills, full disks, resuming and rewinding."""

import gc
import os
import pickle
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from simlog import EventReader, Scene, SummaryWriter, Tensorboard
from simlog.errors import InputError, MissingDataError, StorageError
from simlog.proto.graph_pb2 import GraphDef


def test_threads_share_a_writer(writer, curve):
    def work(thread):
        for step in range(300):
            writer.scalar(f"own{thread}", step, step)
            writer.scalar("shared", thread, step * 8 + thread)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert curve("shared") == [(step, step % 8) for step in range(2400)]
    assert all(len(curve(f"own{thread}")) == 300 for thread in range(8))


def test_a_fork_writes_its_own_file_even_if_another_thread_held_the_lock(script, run, curve):
    script("""
        import threading
        writer = simlog.SummaryWriter(run)
        writer.scalar("x", 0, 0)
        held, done = threading.Event(), threading.Event()
        def hold():
            with writer._run.lock:
                held.set()
                done.wait()
        threading.Thread(target=hold).start()
        held.wait()
        for child in (3, 1, 2):
            if not os.fork():
                writer.scalar("x", child, child)
                writer.close()
                os._exit(0)
            os.wait()
        done.set()
        writer.scalar("x", 4, 4)
    """)
    assert curve("x") == [(step, step) for step in range(5)]
    assert len(list(run.iterdir())) == 4


def test_killed_writer_keeps_every_returned_event(script, curve, read):
    code = """
        writer = simlog.SummaryWriter(run)
        for step in range(500):
            writer.scalar("x", step, step)
        writer.text("last", "words", 499)
        os.kill(os.getpid(), 9)
    """
    script(code, status=-signal.SIGKILL)
    assert curve("x") == [(step, step) for step in range(500)]
    assert read().text("last")[0].value == "words"


def test_a_full_disk_raises_and_logging_goes_on_once_there_is_room(script, run, curve):
    done = script("""
        import errno, resource
        writer = simlog.SummaryWriter(run)
        writer.scalar("x", 0, 0)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        for room in (200, 10, 10):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            try:
                writer.text("long", "." * 1000, 0)
            except simlog.errors.StorageError as error:
                print(errno.errorcode[error.errno], run in str(error))
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        writer.scalar("x", 1, 1)
    """)
    assert done.stdout == "EFBIG True\n" * 3
    assert curve("x") == [(0, 0), (1, 1)]
    assert len(list(run.iterdir())) == 2


def test_logging_loads_no_framework_and_works_in_exit_handlers(script, curve):
    done = script("""
        import atexit
        atexit.register(lambda: writer.scalar("x", 1, 1))
        writer = simlog.SummaryWriter(run)
        writer.scalar("x", 0, 0)
        heavy = {"PIL", "cmap", "isal", "matplotlib", "tensorboard", "tensorflow", "torch", "jax"}
        print(sorted(heavy & set(sys.modules)))
        writer.field("f", [[-1, 1], [1, -1]], 0)
        print(sorted(heavy & set(sys.modules)))
    """)
    assert (done.stdout, done.stderr) == ("[]\n['PIL', 'cmap', 'isal']\n", "")
    assert curve("x") == [(0, 0), (1, 1)]


@pytest.mark.parametrize("other", ["events.out.tfevents.9999999990.zz", "tfevents.log"])
def test_each_open_writer_has_a_file_that_sorts_last(run, other):
    run.mkdir()
    (run / other).touch()
    writers = []
    for _ in range(20):
        before = set(run.iterdir())
        writers.append(SummaryWriter(run))
        assert set(run.iterdir()) - before == {max(run.iterdir())}


def test_writers_made_at_once_never_share_a_file(run):
    with ThreadPoolExecutor(8) as pool:
        writers = list(pool.map(SummaryWriter, [run] * 40))
    assert len(list(run.iterdir())) == len(writers)


def test_a_dropped_writer_lets_go_of_its_file_without_the_collector(run):
    gc.disable()
    try:
        writer = SummaryWriter(run)
        writer.log({"x": 1.0}, 0)
        descriptor = writer._run._file._file.descriptor
        del writer
        with pytest.raises(OSError, match="Bad file descriptor"):
            os.fstat(descriptor)
    finally:
        gc.enable()


def test_a_closed_writer_refuses_events(writer, read):
    assert not writer.closed
    writer.close()
    writer.close()
    assert writer.closed
    writer.flush()
    for call in (lambda: writer.scalar("x", 1.0, 0), lambda: writer.rewind(-1)):
        with pytest.raises(InputError, match="is closed, so nothing was logged"):
            call()
    assert read().last_step is None


def test_a_logdir_that_is_a_file_is_reported(run):
    run.touch()
    with pytest.raises(StorageError, match=str(run)):
        SummaryWriter(run)


@pytest.mark.parametrize("cls", [SummaryWriter, EventReader, Tensorboard])
def test_a_url_is_not_taken_for_a_local_path(cls):
    with pytest.raises(InputError, match="is a URL"):
        cls("memory://runs")


def test_a_scene_rewinds_the_runs_that_it_is_told_to(tmp_path):
    with Scene.create(tmp_path) as scene:
        for frame in range(4):
            scene.write({"x": frame})
            scene.summaries("sim").scalar("x", frame, frame)
            scene.summaries("train").scalar("x", frame, frame)
        readers = [EventReader(scene.summaries(key).logdir) for key in ("sim", "train")]
        scene.rewind(1, summaries=["sim"])
        for reader in readers:
            reader.reload()
        assert [reader.last_step for reader in readers] == [1, 3]


def test_a_writer_pickles_by_path(writer, curve):
    with pickle.loads(pickle.dumps(writer)) as copy:
        copy.scalar("x", 1, 1)
    assert curve("x") == [(1, 1)]


def test_resuming_hides_only_the_tags_that_are_logged_again(writer, run, curve):
    for step in range(5):
        writer.log({"loss": step, "rare": step, "settings": 0}, step)
    with SummaryWriter(run) as resumed:
        assert resumed.last_step == 4
        resumed.scalar("settings", 1, 0)
        resumed.scalar("loss", -2, 2)
    assert curve("loss") == [(0, 0), (1, 1), (2, -2)]
    assert curve("rare") == [(step, step) for step in range(5)]
    assert curve("settings") == [(0, 1)]


def test_rewind_acts_at_once_on_every_writers_steps_but_not_on_their_next_ones(writer, run, curve):
    with SummaryWriter(run) as later:
        reader = EventReader(run)
        for step in range(5):
            writer.scalar("a", step, step)
            later.scalar("b", step, step)
        writer.rewind(1)
        reader.reload()
        assert reader.last_step == writer.last_step == 1
        later.scalar("b", 5, 5)
    assert curve("a") == [(0, 0), (1, 1)]
    assert curve("b") == [(0, 0), (1, 1), (5, 5)]


def test_rewinding_everything_leaves_the_graph_and_the_hparams(writer, read):
    writer.hparams({"dt": 1})
    writer.add_graph(GraphDef(node=[{"name": "x"}]))
    writer.log({"x": 1, "note": "a"}, 0)
    writer.image("picture", [[0]], 3)
    writer.rewind(-1)
    reader = read()
    assert reader.last_step is writer.last_step is None
    assert not any(reader.tags().values())
    assert (reader.hparams(), reader.graph().node[0].name) == ({"dt": 1}, "x")
    with pytest.raises(MissingDataError):
        reader.scalars("x")


@pytest.mark.parametrize("seed", range(8))
def test_any_history_of_restarts_reads_as_a_list_of_points_would(run, seed):
    rng = random.Random(seed)
    writer, reader = SummaryWriter(run), EventReader(run)
    expected, step = {"a": [], "b": []}, 0
    for value in range(120):
        action = rng.choices(["log", "reopen", "rewind", "restart"], [12, 1, 1, 1])[0]
        if action == "reopen":
            writer = SummaryWriter(run)
        elif action != "log":
            step = rng.randint(0, step)
        if action == "rewind":
            writer.rewind(step - 1)
        for tag, points in expected.items():
            points[:] = [point for point in points if point[0] < step]
            if action != "rewind":
                # A description takes the event off the fast path, for writer and reader.
                writer.scalar(tag, value, step, description=rng.choice(["", "slow"]))
                points.append((step, value))
        step += action != "rewind"
        reader.reload()
        found = {tag: [p[:2] for p in reader.scalars(tag)] for tag in reader.tags()["scalars"]}
        assert found == {tag: points for tag, points in expected.items() if points}


def test_a_run_may_appear_while_a_new_writer_looks_for_it(run, monkeypatch):
    with SummaryWriter(run) as first:
        first.scalar("x", 1.0, 3)
    monkeypatch.setattr("simlog._storage.Disk.is_folder", lambda disk, name="": False)
    with SummaryWriter(run) as second:
        second.scalar("x", 2.0, 4)
    monkeypatch.undo()
    assert [one.step for one in EventReader(run).scalars("x")] == [3, 4]
