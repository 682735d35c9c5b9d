"""What other systems and file systems do differently, and the limit on open files."""

import errno
import fcntl
import os
import shutil
import stat

import numpy as np
import pytest

from simlog import Scene
from simlog._storage import Disk, _growing
from simlog.errors import InputError, SceneLockedError, StorageError


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("is_supported", [True, False])
def test_macos_is_asked_to_flush_the_drive(tmp_path, monkeypatch, is_supported):
    full, plain = [], []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    record = lambda descriptor, command: full.append(command)  # noqa: E731
    monkeypatch.setattr(fcntl, "fcntl", record if is_supported else failing(errno.ENOTSUP))
    monkeypatch.setattr(os, "fsync", plain.append)
    with Scene.create(tmp_path) as scene:
        scene.write(1)
    assert (set(full), bool(plain)) == (({51}, False) if is_supported else (set(), True))


def test_no_system_call_gets_more_bytes_than_macos_takes(tmp_path, monkeypatch):
    def limited(real):
        def call(descriptor, buffers, *rest):
            assert sum(map(len, buffers)) <= 1000
            return real(descriptor, buffers, *rest)

        return call

    monkeypatch.setattr(_growing, "MOST_BYTES_A_CALL", 1000)
    for name in ("writev", "preadv"):
        monkeypatch.setattr(os, name, limited(getattr(os, name)))
    u = np.random.default_rng(0).random(5000)
    for format in ("log", "npz"):
        with Scene.create(tmp_path, format=format, compression="none") as scene:
            scene.write({"u": u.astype(">f8")})
        assert np.array_equal(scene.read()["u"], u)


def test_remove_closes_its_files_first_as_nfs_needs(tmp_path, monkeypatch):
    def rmtree(path, real=shutil.rmtree, **options):
        links = [os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd")]
        assert not [link for link in links if link.startswith(str(tmp_path))]
        real(path, **options)

    scene = Scene.create(tmp_path)
    scene.write(1)
    scene.summaries("sim").scalar("a", 1, 0)
    monkeypatch.setattr(shutil, "rmtree", rmtree)
    scene.remove()
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("format", ["log", "npz"])
def test_a_folder_that_cannot_be_synced_is_no_error_but_a_file_is(tmp_path, monkeypatch, format):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            failing(errno.EINVAL)()

    monkeypatch.setattr(os, "fsync", fsync)
    with Scene.open(tmp_path, format=format) as scene:
        scene.write(1)
        scene.summaries("sim").scalar("a", 1, 0)
        scene.checkpoint(1)
    for number in (errno.EINVAL, errno.EIO):
        monkeypatch.setattr(os, "fsync", failing(number))
        with pytest.raises(StorageError):
            scene.put_properties(a=1)
    with pytest.raises(OSError, match="Input/output"):
        Disk(str(tmp_path)).sync()


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_sole_writer_can_go_on(tmp_path, monkeypatch, number):
    monkeypatch.setattr(fcntl, "flock", failing(number))
    with pytest.raises(StorageError, match="support flock.*SIMLOG_LOCKING=0"):
        Scene.open(tmp_path)
    monkeypatch.setenv("SIMLOG_LOCKING", "off")
    with pytest.raises(InputError, match="0 or 1"):
        Scene.open(tmp_path)
    monkeypatch.setenv("SIMLOG_LOCKING", "0")
    with Scene.open(tmp_path) as scene:
        scene.write(scene.resume(1))
        scene.put_properties(a=1)
    assert scene.frames == [0]


@pytest.mark.usefixtures("unfolded")
def test_asking_whether_a_lock_is_held_keeps_no_writer_out(tmp_path, monkeypatch):
    (scene := Scene.create(tmp_path)).write(1)
    assert Disk(scene.path).is_locked("store/write.lock")
    scene.close()
    assert Disk(scene.path).is_locked("store/write.lock") is False
    with open(f"{scene.path}/store/write.lock") as onlooker:
        fcntl.flock(onlooker, fcntl.LOCK_SH)
        monkeypatch.setattr("time.sleep", lambda _: fcntl.flock(onlooker, fcntl.LOCK_UN))
        scene.write(2)


@pytest.mark.heavy
def test_a_large_frame_can_be_the_first_that_an_exiting_program_writes(run_python, tmp_path):
    run_python("""
        import atexit, numpy as np, simlog
        scene = simlog.Scene.open("run")
        scene.write(0.0)
        atexit.register(scene.write, np.arange(2e6))
    """)
    assert np.array_equal(Scene.at(tmp_path / "run").read(frame=1), np.arange(2e6))


FEW_FILES = """
        import os, resource, numpy as np, simlog
        os.fsync = int  # Thousands of real syncs would take most of the time.
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
"""


@pytest.mark.heavy
@pytest.mark.parametrize("options", [{}, {"background": True}, {"format": "npz"}])
def test_a_large_batch_fits_in_256_open_files_and_keeps_its_locks(run_python, options):
    run_python(f"""{FEW_FILES}
        with simlog.Scene.create("runs", count=300, **{options}) as batch:
            for step in range(4):
                batch.write({{"u": np.full((300, 2), step)}})
            for scene in batch:
                scene.summaries("sim").scalar("a", 1, 0)
            batch[40].close()
            simlog.Scene.at(batch[40].path).write_static({{"x": 1}})
            for scene in (batch[0], batch[41], batch[299]):
                try:
                    simlog.Scene.at(scene.path).write(1)
                except simlog.errors.SceneLockedError:
                    continue
                raise AssertionError(scene)
        assert (batch.read_frames("u")[:, :, 0].T == np.arange(4)).all()
        simlog.Scene.at(batch[299].path).write(1)
    """)


def test_a_killed_batch_leaves_no_lock_behind(run_python, tmp_path):
    code = """
        import os, numpy as np, simlog
        batch = simlog.Scene.create("runs", count=40)
        batch.write(np.zeros(40))
        os._exit(0)
    """
    run_python(code)
    scenes = Scene.list(tmp_path / "runs")
    with scenes[38], scenes[39]:
        scenes[38].write(1)
        scenes[39].write(1)
        with pytest.raises(SceneLockedError):
            Scene.at(scenes[39].path).write(1)


@pytest.mark.heavy
@pytest.mark.parametrize("format", ["log", "npz"])
def test_many_segments_and_summary_keys_fit_in_256_open_files(run_python, format):
    run_python(f"""{FEW_FILES}
        scene = simlog.Scene.create("runs", format="{format}")
        for step in range(300):
            with scene:
                scene.write({{"u": np.full(600, step)}})
        with scene:
            for step in range(2):
                for key in range(300):
                    scene.summaries(key).scalar("a", key, step)
            scene.checkpoint(1)
        assert scene.read_frames("u")[:, 0].tolist() == scene.ranges("u").max.tolist()
        assert simlog.info(scene).ok and simlog.verify(scene).ok
        scene.compact()
        assert len(simlog.EventReader(scene.path + "/summary/299").scalars("a")) == 2
    """)
