"""Worker processes, thousands of scenes, long runs and scenes behind a URL."""

import os
import tracemalloc
from pathlib import Path

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from simlog import BatchReader, Dataset
from simlog._storage._caches import memory
from simlog.data import PropertyStream


def test_an_iterator_goes_on_in_a_forked_child_and_does_not_hold_up_the_exit(counted, run_python):
    code = """
        import os, sys, simlog

        ids = simlog.data.MapStream(abs, "id")  # Plain small leaves would start no threads.
        reader = simlog.BatchReader(simlog.Dataset.load(sys.argv[1]), ids)
        batches = reader.all_batches(2, loop=True)
        next(batches)
        child = os.fork()
        assert [next(batches).tolist() for _ in range(4)][::3] == [[2, 3], [200, 201]]
        if child:
            assert os.waitpid(child, 0)[1] == 0
    """
    assert "Exception" not in run_python(code, os.path.dirname(counted[0].path))


@pytest.mark.heavy
def test_5000_scenes_work_with_256_open_files(record, tmp_path, run_python):
    for number, scene in enumerate(record(*([{"u": np.full(5, n)}] * 2 for n in range(10)))):
        for copy in range(number, 5000, 10):
            (tmp_path / f"sim_{copy:06d}").symlink_to(scene.path)
    code = """
        import resource, numpy as np, simlog

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        dataset = simlog.Dataset.load(".")
        reader = simlog.BatchReader(dataset, ["u", simlog.data.SceneIndexStream()], frames=2)
        u, scene = map(np.concatenate, zip(*reader.all_batches(500, shuffle=True)))
        assert sorted(scene) == list(range(5000)) and (u[:, 1, 3] == scene % 10).all()
        assert dataset[:300].statistics()["u"].count == 3000
        assert simlog.BatchReader(dataset[:300], "u", crop=(2,))[:].shape == (600, 2)
    """
    run_python(code)


def test_memory_does_not_grow_with_the_data(record):
    dataset = record([{"u": np.full((128, 1024), 1.0)}] * 16)

    def peak(dataset):
        tracemalloc.start()
        try:
            dataset.statistics()
            for _ in BatchReader(dataset, "u").all_batches(2, shuffle=True):
                pass
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(Dataset(dataset.scenes * 10)) < 24e6  # of 168 MB


def test_from_a_url_a_batch_is_one_request_for_each_scene(counted, monkeypatch):
    system, root = fsspec.filesystem("memory"), Path(counted[0].path).parent
    files = (path for path in root.rglob("*") if path.is_file())
    system.pipe({f"/windows/{path.relative_to(root)}": path.read_bytes() for path in files})
    try:
        dataset = Dataset.load("memory://windows").filter(lambda properties: properties["nu"] != 1)
        reader = BatchReader(dataset, ["u", "id", PropertyStream("nu")], frames=3)
        assert dataset.statistics("id")["id"].min == 100
        assert [len(part) for part in dataset.split(0.5, 0.5)] == [1, 1]
        requests, fetch = [], MemoryFileSystem.cat_file

        def counting(self, path, *arguments, **options):
            requests.append(path)
            return fetch(self, path, *arguments, **options)

        monkeypatch.setattr(MemoryFileSystem, "cat_file", counting)
        memory.clear()
        u, ids, nu = reader[:]
    finally:
        system.rm("/windows", recursive=True)
    assert ids[:, 0].tolist() == u[:, 0, 0, 0].tolist() == [100, 200, 201, 202, 203, 204]
    assert (nu.tolist(), len(requests)) == ([2.5, 4, 4, 4, 4, 4], 2)
