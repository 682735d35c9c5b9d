"""Sweeps whose directory is a URL."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from simlog import Dataset, Scene, _store, sweep
from simlog._storage import _lease, storage_at
from simlog._storage._remote import Remote
from simlog.cluster import SweepError
from simlog.errors import StorageError


def upload(path, url, options=None, **more):
    _store.upload(storage_at(path), storage_at(url, options), **more)


@pytest.fixture
def run(s3, tmp_path):
    def run(simulate, values, options=s3.options, machine="scratch", url=s3.url):
        with ThreadPoolExecutor(2) as pool:
            where = {"storage_options": options, "scratch": tmp_path / machine}
            return sweep(simulate, {"n": values}, url, executor=pool, **where)

    return run


def write(scene, n):
    scene.write(n)


def numbers(dataset):
    return [(int(scene.path[-6:]), scene.read_frames("unnamed").tolist()) for scene in dataset]


def test_only_finished_scenes_are_uploaded_and_the_others_resume(s3, run, tmp_path):
    calls, broken = [], {1}

    def simulate(scene, n):
        calls.append((n, scene.frames))
        assert scene.path.startswith(str(tmp_path))
        scene.write(scene.read(frame=-1) + 1 if scene.frames else n)
        if n in broken:
            raise ValueError("diverged")

    with pytest.raises(SweepError, match="diverged") as caught:
        run(simulate, [0, 1, 2])
    assert caught.value.failures[0].path == f"{s3.url}/sim_000001"
    assert numbers(Dataset.load(s3.url, storage_options=s3.options)) == [(0, [0]), (2, [2])]
    calls.clear(), broken.clear()
    assert numbers(run(simulate, [3, 2, 1, 0])) == [(3, [3]), (2, [2]), (1, [1, 2]), (0, [0])]
    assert sorted(calls) == [(1, [0]), (3, [])]
    assert os.listdir(tmp_path / "scratch") == []
    names = s3.files()
    assert names[:2] == [".sweep/000000.json", ".sweep/000003.json"]
    assert len(names) == 2 + 4 * 7 + 1  # The resumed scene has a second segment.
    assert sum("/summary/events.out" in name for name in names) == 4


def test_a_failed_upload_is_repeated_without_running_again(s3, proxy, run):
    proxy.refuses = lambda request: request.method == "PUT" and request.path.endswith(".log")
    with pytest.raises(SweepError, match="Cannot upload"):
        run(write, [5], proxy.options)
    assert Scene.list(s3.url, storage_options=s3.options) == []
    assert numbers(run(lambda scene, n: 1 / 0, [5])) == [(0, [5])]


def test_another_machine_takes_over_an_abandoned_upload(s3, proxy, run, monkeypatch):
    monkeypatch.setattr(_lease, "_STALE_SECONDS", 0)
    proxy.refuses = lambda request: request.method == "PUT" and request.path.endswith("/manifest")
    with pytest.raises(SweepError, match="Cannot upload"):
        run(lambda scene, n: scene.write(-1), [5], proxy.options)
    assert numbers(run(write, [5], machine="other")) == [(0, [5])]
    assert len(s3.files()) == 1 + 7


def test_an_emptied_url_starts_afresh(s3, run):
    with pytest.raises(SweepError):
        run(lambda scene, n: (scene.write(-1), 1 / 0), [5])
    for name in s3.files():
        s3.system.rm_file(f"{s3.url}/{name}")
    assert numbers(run(write, [5])) == [(0, [5])]


def test_sweeps_on_two_machines_give_each_set_one_whole_scene(s3, run, monkeypatch):
    monkeypatch.setattr(_lease, "_POLL_SECONDS", 0.02)
    create, planning, recorded = Remote.create, threading.Barrier(2), threading.Barrier(2)

    def create_in_step(remote, name, data):
        if name == ".sweep/000000.json":
            planning.wait(60)
        return create(remote, name, data)

    def simulate(scene, n):
        scene.write(n)
        if n == 0:
            recorded.wait(60)

    monkeypatch.setattr(Remote, "create", create_in_step)
    with ThreadPoolExecutor(2) as machines:
        first, second = machines.map(lambda n: run(simulate, [0, n], machine=str(n)), [1, 2])
    assert first[0] == second[0]
    found = numbers(Dataset.load(s3.url, storage_options=s3.options))
    assert sorted(values for _, values in found) == [[0], [1], [2]]
    assert sum(name.startswith("sim_") for name in s3.files()) == 3 * 7


def test_a_lease_is_not_taken_from_a_living_holder(s3, monkeypatch, wait_until):
    monkeypatch.setattr(_lease, "_RENEW_SECONDS", 0.01)
    monkeypatch.setattr(_lease, "_POLL_SECONDS", 0.01)
    remote, done, stamps = storage_at(s3.url, s3.options), threading.Event(), set()

    def wait():
        with _lease.lease(remote, "job", "second", done.is_set) as ours:
            return ours

    with ThreadPoolExecutor(1) as pool, _lease.lease(remote, "job", "first", done.is_set) as ours:
        second = pool.submit(wait)
        wait_until(lambda: stamps.add(remote.read("job.0")) or len(stamps) > 5, "renewals")
        assert ours and not second.done()
        done.set()
    assert second.result() is False
    assert s3.files() == []


def test_a_local_sweep_goes_on_at_the_url_that_it_was_uploaded_to(s3, run, tmp_path):
    with ThreadPoolExecutor(1) as pool, pytest.raises(SweepError):
        sweep(lambda scene, n: scene.write(n // n), {"n": [1, 0]}, tmp_path / "runs", executor=pool)
    for scene in Scene.list(tmp_path / "runs"):
        upload(scene.path, f"{s3.url}/{os.path.basename(scene.path)}", s3.options)
    assert numbers(run(lambda scene, n: scene.write(7), [1, 0])) == [(0, [1]), (2, [7])]


def test_a_scene_in_a_reserved_place_is_never_overwritten(s3, run, tmp_path):
    with Scene.create(tmp_path / "other") as other:
        other.write(-1)
    with pytest.raises(SweepError, match="Another scene has been put at"):
        run(lambda scene, n: upload(other.path, f"{s3.url}/sim_000000", s3.options), [5])
    run(write, [5])
    assert numbers(Dataset.load(s3.url, storage_options=s3.options)) == [(0, [-1]), (1, [5])]


def test_a_server_that_refuses_writes_stops_the_sweep_before_any_run(proxy, run):
    proxy.refuses = lambda request: request.method == "PUT"
    with pytest.raises(StorageError, match="Cannot write s3://"):
        run(lambda scene, n: pytest.fail("It ran."), [1], proxy.options)


def test_other_file_systems_take_sweeps(run, tmp_path):
    url = f"memory://{tmp_path.name}"
    run(write, [4], None, url=url)
    assert numbers(run(write, [4, 5], None, url=url)) == [(0, [4]), (1, [5])]
