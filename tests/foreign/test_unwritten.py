"""HDF5 gives zeros for what was never written. Those of a stopped writer are no frames."""

import multiprocessing
import pickle
import uuid
import warnings

import fsspec
import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simlog
from simlog import Dataset
from simlog._foreign.containers._flat import Stream
from simlog._model import Wanted
from simlog.errors import InputError, MissingDataError
from simlog.scene import source_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

U = np.arange(1.0, 481).reshape(10, 6, 8)
T = np.arange(10) / 4
FRAME = (1, 6, 8)


def room(file, name, written, values=U, chunks=FRAME, **options):
    """A preallocated dataset, of which only `written` is."""
    dataset = file.create_dataset(name, values.shape, values.dtype, chunks=chunks, **options)
    dataset[written] = values[written]
    return dataset


@pytest.fixture
def url():
    root = f"memory://{uuid.uuid4().hex}"

    def url(path):
        fsspec.filesystem("memory").put_file(path, f"{root}/{path}")
        return f"{root}/{path}"

    yield url
    fsspec.filesystem("memory").rm(root, recursive=True)


@pytest.mark.parametrize("chunks", [FRAME, (1, 3, 4), (4, 3, 8)])
@pytest.mark.parametrize("timed", [10, 7, 6], ids=["in advance", "ahead", "in step"])
@pytest.mark.parametrize("fill", [None, 0])
def test_a_run_ends_where_its_writer_was_stopped(chunks, timed, fill, url):
    with h5py.File("a.h5", "w") as file:
        room(file, "t", np.s_[:timed], T, None)
        room(file, "energy", np.s_[:6], T + 1, None)
        room(file, "u", np.s_[:6], chunks=chunks, fillvalue=fill)
    with h5py.File("a.h5") as file:
        for source in ("a.h5", file, url("a.h5")):
            (run,) = Dataset.open(source)
            assert run.times == T[:6].tolist()
            assert_array_equal(run.read_frames("u"), U[:6])
            assert_array_equal(run.read_frames("energy"), T[:6] + 1)
    assert Dataset.open("a.h5").statistics("u")["u"].mean == U[:6].mean()


@pytest.mark.parametrize("chunks", [None, (10, 6, 8)])
@pytest.mark.parametrize("repeats", [1, 4000], ids=["small", "large"])
def test_the_times_tell_of_a_stop_where_all_room_is_allocated(chunks, repeats):
    u = np.tile(U, repeats).astype("f4")
    with h5py.File("a.h5", "w") as file:
        room(file, "t", np.s_[:6], T, None)
        room(file, "u", np.s_[:7], u, chunks and u.shape)
    (run,) = Dataset.open("a.h5")
    assert run.times == [*T[:6], None]
    assert_array_equal(run.read_frames("u"), u[:7])


def test_zeros_that_were_written_are_frames():
    u = np.where(T < 1, U.T, 0).T
    with h5py.File("a.h5", "w") as file:
        file["t"] = T - T[-1]
        room(file, "u", np.s_[:], u, (4, 6, 8))
        file.create_dataset("unused", U.shape, "f8", fillvalue=0)
    assert_array_equal(Dataset.open("a.h5")[0].read_frames("u"), u)
    with h5py.File("b.h5", "w") as file:
        file["t"] = T
        room(file, "u", np.s_[:6], u)
    assert_array_equal(Dataset.open("b.h5")[0].read_frames("u"), u[:6])


@pytest.mark.parametrize("times", [T[::-1], (np.arange(10) * 6 + 18) % 24, T])
def test_a_field_that_dies_away_keeps_its_frames(times):
    with h5py.File("a.h5", "w") as file:
        file["t"], file["u"] = times, (u := np.where(T < 1.5, U.T, 0).T)
        room(file, "seed", np.s_[0], fillvalue=0)
    with warnings.catch_warnings(action="ignore"):  # of times that go back
        assert_array_equal(Dataset.open("a.h5")[0].read_frames("u"), u)


def test_the_end_of_a_contiguous_dataset_that_its_file_lacks_is_not_read_as_zeros():
    u = np.ones((3, 10, 64, 64))
    with h5py.File("a.h5", "w") as file:
        file["t"] = T
        room(file, "u", 0, u, None)[1, :6] = 1
    whole, stopped, unbegun = Dataset.open("a.h5", scene_axis=0)
    assert whole.read_frames("u").all() and stopped.read_frames("u", range(6)).all()
    for run, frame in [(stopped, 6), (unbegun, 0)]:
        with pytest.raises(InputError, match=f"never written from its frame {frame} on"):
            run.read_array("u", frame)


def test_a_stopped_run_keeps_the_dry_spells_and_the_zeros_of_its_leaves():
    rain, failures = np.zeros((100, 128, 128), "f4"), np.arange(100) < 3
    rain[:10] = rain[60:] = 1
    with h5py.File("a.h5", "w") as file:
        for name, values in {"t": np.arange(100.0), "rain": rain, "failures": failures}.items():
            room(file, name, np.s_[:80], values, None)
        file.create_dataset("wall", (128,), bool)
    with pytest.warns(UserWarning, match="'wall' is stored once"):
        (run,) = Dataset.open("a.h5")
    assert_array_equal(run.read_frames("rain"), rain[:80])
    assert_array_equal(run.read_frames("failures"), failures[:80])
    assert not run.read_array("wall", 0).any()


def test_a_frame_that_is_half_written_is_none():
    with h5py.File("a.h5", "w") as file:
        file["t"] = T
        room(file, "u", np.s_[:6], chunks=(1, 3, 8))[6, :3] = U[6, :3]
    assert_array_equal(Dataset.open("a.h5")[0].read_frames("u"), U[:6])


@pytest.mark.parametrize("chunks", [FRAME, (4, 6, 8)])
def test_each_leaf_of_a_stopped_run_ends_where_it_was_last_written(chunks):
    with h5py.File("a.h5", "w") as file:
        file["t"] = T
        room(file, "u", np.s_[:7], chunks=chunks)
        room(file, "v", np.s_[:6], chunks=chunks)
        room(file, "events", np.s_[:7], np.arange(10) % 4 == 0, (4,))
        room(file, "source", np.s_[2])
    (run,) = Dataset.open("a.h5")
    assert_array_equal(run.read_frames("u"), U[:7])
    assert_array_equal(run.read_frames("v"), U[:6])
    assert_array_equal(run.read_frames("events"), np.arange(7) % 4 == 0)
    with h5py.File("a.h5") as file:
        assert_array_equal(run.read_frames("source"), file["source"][:7])
    with pytest.raises(MissingDataError, match="'v' at frame 6: it was never written.*decode="):
        run.read_array("v", 6)


def test_the_holes_of_sparse_arrays_are_zeros():
    with h5py.File("a.h5", "w") as file:
        file["t"], file["u"] = T, U
        room(file, "pulses", np.s_[1:6:2])
        room(file, "spot", np.s_[:4, :3], chunks=(1, 3, 8))
        room(file, "chosen", np.s_[:4], fillvalue=0)
        room(file, "late", np.s_[4:])
    (run,) = Dataset.open("a.h5")
    with h5py.File("a.h5") as file:
        for name in ("pulses", "spot", "chosen", "late"):
            assert_array_equal(run.read_frames(name), file[name])


@pytest.mark.parametrize("is_alone", [False, True], ids=["beside a whole one", "sparse and alone"])
def test_last_frames_that_may_be_zeros_or_lacking_are_refused(is_alone):
    with h5py.File("a.h5", "w") as file:
        file["t"] = T
        stored = room(file, "source", np.s_[:5:2] if is_alone else np.s_[:5])[:]
        if not is_alone:
            file["u"] = U
    (run,) = pickle.loads(pickle.dumps(list(Dataset.open("a.h5"))))
    assert len(run.frames) == 10
    assert_array_equal(run.read_frames("source", range(5)), stored[:5])
    with pytest.raises(InputError, match="'source' of .*a.h5 .* frame 5 on.*stopped.*decode=False"):
        run.read_array("source", 5)
    assert_array_equal(Dataset.open("a.h5", decode=False)[0].read_frames("source"), stored)


@pytest.mark.parametrize("chunks", [(1, 1, 6, 8), (2, 4, 3, 8)])
@pytest.mark.parametrize("lengths", [(10, 10, 3, 0, 0), (10, 6, 0, 2, 10), (3, 0, 0, 0, 0)])
def test_each_trajectory_has_its_own_end(chunks, lengths, url):
    with h5py.File("a.h5", "w") as file:
        file["t"] = T
        u = file.create_dataset("u", (5, *U.shape), "f8", chunks=chunks)
        for n, length in enumerate(lengths):
            u[n, :length] = U[:length] + n
    for source in ("a.h5", url("a.h5")):
        runs = {run.path[-1]: run for run in Dataset.open(source, scene_axis=0)}
        assert list(runs) == [str(n) for n, length in enumerate(lengths) if length]
        for n, run in runs.items():
            assert_array_equal(run.read_frames("u"), U[: lengths[int(n)]] + int(n))


def test_a_file_of_the_well_ends_with_its_last_written_frame():
    with simlog.Scene.open("run") as scene:
        for time, u in zip(T, U, strict=True):
            scene.write({"u": u}, time=time)
        scene.annotate("u", dims="xy", boundary="periodic", bounds={"x": (0, 1), "y": (0, 1)})
    (path,) = (
        run.path
        for run in Dataset.open(simlog.convert("run", "well", format="well", dtype="float64"))
    )
    with h5py.File(path, "a") as file:
        attrs = dict(file["t0_fields/u"].attrs)
        del file["t0_fields/u"]
        room(file, "t0_fields/u", np.s_[0, :4], np.stack([U, U]), (1, *FRAME)).attrs.update(attrs)
    (run,) = Dataset.open(f"{path}#0")
    assert len(Dataset.open(path)) == 1
    assert_array_equal(run.read_frames("u"), U[:4])


def test_the_last_axis_may_count_the_frames():
    with h5py.File("a.mat", "w") as file:
        file["t"] = T
        room(file, "u", np.s_[:6]).attrs["MATLAB_class"] = "double"
    assert_array_equal(Dataset.open("a.mat")[0].read_frames("u"), U[:6].transpose(0, 2, 1))


@pytest.mark.parametrize("chunks", [None, True])
def test_a_dataset_that_was_never_written_is_no_leaf(chunks, url):
    with h5py.File("a.h5", "w") as file:
        file["t"], file["u"] = T, U
        file.create_dataset("v", U.shape, "f8", chunks=chunks)
        file.create_dataset("marked", U.shape, "f8", chunks=chunks, fillvalue=-1)
    for source in ("a.h5", url("a.h5")):
        for options in ({}, {"time_axis": False}):
            with pytest.warns(UserWarning, match="'v' is left out: it was never written.*decode"):
                (run,) = Dataset.open(source, **options)
            assert np.isnan(run.read_array("marked", 0)).all()
            with pytest.raises(MissingDataError, match="no leaf 'v'"):
                run.read_array("v", 0)
    assert not Dataset.open("a.h5", decode=False)[0].read_frames("v").any()


def test_a_fill_value_marks_the_unwritten_end_of_a_file_at_a_url(url):
    with h5py.File("a.h5", "w") as file:
        file["t"] = T
        room(file, "u", np.s_[:6], fillvalue=-9999)
    assert np.isnan(Dataset.open(url("a.h5"))[0].read_array("u", 6)).all()


def test_the_chunks_of_a_finished_file_at_a_url_are_not_listed(url, monkeypatch):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("u", data=np.ones((4000, 1024), "f4"), chunks=(1, 1024))
    offsets, readinto = [], Stream.readinto
    monkeypatch.setattr(
        Stream, "readinto", lambda self, room: offsets.append(self.tell()) or readinto(self, room)
    )
    Dataset.open(url("a.h5"), time_axis=0)
    assert 0 < len(offsets) < 15  # Its index has 70 nodes.


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_chunk_that_hdf5_has_cached_is_not_taken_for_written(compression):
    with h5py.File("a.h5", "w") as file:
        room(file, "u", np.s_[:300], np.ones((400, 3)), (1, 3), compression=compression)
    with h5py.File("a.h5") as file:
        assert not (u := file["u"])[-1].any()
        assert len(Dataset.open({"u": u}, time_axis=0)[0].frames) == 300


def test_holes_are_zeros_where_hdf5_was_told_never_to_fill():
    u = np.ones((4, 1 << 16))
    with h5py.File("a.h5", "w") as file:
        stored = room(file, "u", np.s_[::3], u, (1, 1 << 16), fill_time="never")[:]
    (run,) = Dataset.open("a.h5", time_axis=0)
    source_of(run).read(range(4), [Wanted("u", out := np.full(u.shape, 7.0))])
    assert_array_equal(out, stored)


def _write(pipe):
    with h5py.File("a.h5", "w", libver="latest") as file:
        u = file.create_dataset("u", U.shape, "f8", chunks=(4, 6, 8))
        file.swmr_mode = True
        for count in (3, 6):
            u[:count] = U[:count]
            u.flush()
            pipe.send(None)
            pipe.recv()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_run_that_is_being_written_has_the_frames_so_far():
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    writer = context.Process(target=_write, args=(theirs,), daemon=True)
    writer.start()
    theirs.close()
    runs = []
    try:
        for _ in range(2):
            ours.recv()
            runs += Dataset.open("a.h5", time_axis=0)
            assert_array_equal(runs[0].read_frames("u"), U[:3])
            assert_array_equal(runs[-1].read_frames("u"), U[: 3 * len(runs)])
            ours.send(None)
    finally:
        writer.kill()
        writer.join()
