"""The figures from which docs/cluster.md works out 100,000 scenes. `pytest -s` prints them."""

import collections
import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from simlog import BatchReader, Dataset, sweep


def simulate(scene, seed):
    for frame in range(100):
        scene.write({"u": np.full((4, 4), seed + frame), "v": np.zeros(3)}, time=frame)


def run(seeds, directory, **options):
    with ThreadPoolExecutor(1) as pool:
        return sweep(simulate, {"seed": seeds}, directory, executor=pool, progress=False, **options)


def test_files_and_requests_of_each_scene(tmp_path, s3, proxy):
    run([0], tmp_path / "local")
    assert sum(path.is_file() for path in (tmp_path / "local/sim_000000").rglob("*")) == 5

    def requests(count):
        url, options = f"{s3.url}/{count}", {"storage_options": proxy.options}
        dataset = None
        steps = {
            "sweep": lambda: run(range(count), url, scratch=tmp_path, **options),
            "sweep again": lambda: run(range(count), url, **options),
            "load": lambda: Dataset.load(url, **options),
            "reader": lambda: BatchReader(dataset, "u", frames=4),
        }
        counts = collections.Counter()
        for name, step in steps.items():
            counts[name] = len(proxy.during(step))
            dataset = Dataset.load(url, **options)
        return counts

    each = requests(2) - requests(1)
    print(each)
    assert each == {"sweep": 17, "sweep again": 3, "load": 2, "reader": 5}
    assert sum(name.startswith("1/sim_") for name in s3.files()) == 7


def test_index_memory_of_each_scene(tmp_path, monkeypatch):
    (first,) = run([0], tmp_path)
    for number in range(1, 200):
        (tmp_path / f"sim_{number:06d}").symlink_to(first.path)
    dataset = Dataset.load(tmp_path)
    BatchReader(dataset[:1], "u")

    def bytes_each(make):
        tracemalloc.start()
        try:
            kept = make()
            gc.collect()
            assert len(kept) >= len(dataset)
            return tracemalloc.get_traced_memory()[0] // len(dataset)
        finally:
            tracemalloc.stop()

    listed = bytes_each(lambda: Dataset.load(tmp_path))
    opened = bytes_each(lambda: BatchReader(dataset, "u", frames=4))
    monkeypatch.setattr("simlog.data._windows._FRAMES_KEPT_OPEN", 0)
    closed = bytes_each(lambda: BatchReader(dataset, "u", frames=4))
    print(f"Bytes for each scene: dataset {listed}, reader {closed}, kept open {opened - closed}")
    assert listed < 2500 and closed < 2000 and opened - closed < 25_000
