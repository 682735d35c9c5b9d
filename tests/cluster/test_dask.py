"""Sweeps, statistics and conversion on a cluster of worker processes."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from simlog import Dataset, Scene, sweep
from simlog.cluster import SweepError


def diffusion(stall=None):
    """A resumable simulation. With `stall`, one run stops halfway, once, and names its process."""

    def simulate(scene, seed, rate):
        import time

        if scene.frames:
            u = scene.read_array("u", -1)
        else:
            u = np.random.default_rng(seed).random((8, 8))
        for frame in range(len(scene.frames), 6):
            if stall and (seed, rate, frame) == (10, 0.01, 3) and not stall.exists():
                stall.write_text(str(os.getpid()))
                time.sleep(200)
            u = u + rate * (np.roll(u, 1, 0) + np.roll(u, -1, 0) - 2 * u)
            scene.write({"u": u, "step": frame}, time=frame * rate)

    return simulate


def contents(scenes):
    return [
        (scene.properties, scene.times, [scene.read(frame=frame) for frame in scene.frames])
        for scene in scenes
    ]


def serial(grid, directory):
    """The same runs in a plain loop, without `sweep`."""
    scenes = []
    for seed in grid["seed"]:
        for rate in grid["rate"]:
            with Scene.create(directory, properties={"seed": seed, "rate": rate}) as scene:
                diffusion()(scene, seed, rate)
            scenes.append(scene)
    return scenes


def sweep_killing_a_worker(client, wait_until, stall, *arguments, **options):
    with ThreadPoolExecutor(1) as background:
        running = background.submit(sweep, diffusion(stall), *arguments, executor=client, **options)
        victim = int(wait_until(lambda: stall.exists() and stall.read_text(), "a run to stall"))
        assert victim in client.run(os.getpid).values()
        assert not running.done()
        os.kill(victim, signal.SIGKILL)
        dataset = running.result(timeout=200)
    client.wait_for_workers(2, timeout=60)
    assert victim not in client.run(os.getpid).values()
    return dataset


def test_killed_worker_leaves_200_scenes_equal_to_a_serial_run(
    tmp_path, client, wait_until, assert_same
):
    grid = {"seed": range(20), "rate": [n / 100 for n in range(1, 11)]}
    dataset = sweep_killing_a_worker(client, wait_until, tmp_path / "pid", grid, tmp_path / "runs")
    assert len(dataset) == 200
    assert list(Dataset.load(tmp_path / "runs")) == list(dataset)
    assert_same(contents(dataset), contents(serial(grid, tmp_path / "serial")))
    # A second segment shows that the run was resumed, and not started over.
    assert os.path.exists(f"{dataset[100].path}/store/000002.log")


def test_sweep_to_s3_survives_a_killed_worker(tmp_path, client, s3, wait_until, assert_same):
    grid, scratch = {"seed": range(8, 14), "rate": [0.01]}, tmp_path / "scratch"
    options = {"storage_options": s3.options, "scratch": scratch}
    dataset = sweep_killing_a_worker(client, wait_until, tmp_path / "pid", grid, s3.url, **options)
    assert list(Dataset.load(s3.url, storage_options=s3.options)) == list(dataset)
    assert_same(contents(dataset), contents(serial(grid, tmp_path / "serial")))
    assert os.listdir(scratch) == []


def test_a_failed_run_is_run_again_on_the_same_client(tmp_path, client):
    def simulate(scene, n):
        if n and not (tmp_path / "repaired").exists():
            raise SystemExit("not yet")
        scene.write(n)

    workers = client.run(os.getpid)
    with pytest.raises(SweepError, match="(?s)1 of 2 .*in simulate.*SystemExit: not yet"):
        sweep(simulate, {"n": [0, 1]}, tmp_path / "runs", executor=client)
    (tmp_path / "repaired").touch()
    dataset = sweep(simulate, {"n": [0, 1]}, tmp_path / "runs", executor=client)
    assert [scene.read_frames("unnamed").tolist() for scene in dataset] == [[0], [1]]
    assert client.run(os.getpid) == workers


def test_an_interrupt_withdraws_the_waiting_runs(tmp_path, client, wait_until, monkeypatch):
    def simulate(scene, n):
        import time

        while n and not (tmp_path / "go").exists():
            time.sleep(0.01)
        scene.write(n)

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tqdm.tqdm.update", interrupt)
        sweep(simulate, {"n": range(20)}, tmp_path / "runs", executor=client)
    wait_until(lambda: not client.cluster.scheduler.tasks, "the tasks to be withdrawn")
    (tmp_path / "go").touch()
    dataset = sweep(simulate, {"n": range(20)}, tmp_path / "runs", executor=client)
    assert [scene.read_frames("unnamed").tolist() for scene in dataset] == [[n] for n in range(20)]


def test_statistics_of_s3_on_the_cluster_equal_numpy(tmp_path, client, s3):
    grid = {"seed": range(3), "rate": [0.1]}
    options = {"storage_options": s3.options, "scratch": tmp_path}
    dataset = sweep(diffusion(), grid, s3.url, executor=client, **options)
    scenes = serial(grid, tmp_path / "serial")
    values = np.stack([scene.read_frames("u") for scene in scenes])
    found, local = dataset.statistics(executor=client)["u"], Dataset(scenes).statistics()["u"]
    np.testing.assert_allclose([found.mean, found.std], [values.mean(), values.std()], rtol=1e-12)
    assert (found.mean, found.std, found.delta.rms) == (local.mean, local.std, local.delta.rms)
