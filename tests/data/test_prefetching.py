"""Which thread loads a batch."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from simlog import BatchReader, Dataset
from simlog.data import MapStream


def is_read_ahead(reader, batch_size):
    before = set(threading.enumerate())
    with reader.all_batches(batch_size) as batches:
        next(batches)
        started = set(threading.enumerate()) - before
    return any(thread.name.startswith("simlog-batches") for thread in started)


def test_all_but_small_batches_of_plain_leaves_are_read_ahead(record):
    dataset = record([{"u": np.zeros(1024), "id": n} for n in range(16)])
    assert not is_read_ahead(BatchReader(dataset, "id"), 16)
    assert not is_read_ahead(BatchReader(dataset, "u"), 4)
    assert is_read_ahead(BatchReader(dataset, "u"), 8)
    assert is_read_ahead(BatchReader(dataset, "u", frames=2), 4)
    assert is_read_ahead(BatchReader(dataset, MapStream(abs, "id")), 1)
    assert is_read_ahead(BatchReader(dataset, "id", transform=lambda example, rng: example), 1)


def test_a_source_with_many_requests_in_flight_is_always_read_ahead(counted, monkeypatch):
    reader = BatchReader(counted, "id")
    monkeypatch.setattr(reader._index, "requests", 8)
    assert is_read_ahead(reader, 1)


def test_reading_ahead_changes_neither_the_batches_nor_the_position(counted):
    reader = BatchReader(counted, MapStream(abs, "id"))
    ahead, plain = (reader.all_batches(loop=True, shuffle=True, prefetch=n) for n in (2, 0))
    with ahead:
        for _ in range(100):
            assert next(ahead) == next(plain)
        assert ahead.state_dict() == plain.state_dict()


@pytest.mark.parametrize("prefetch", [0, 3])
@pytest.mark.parametrize("kind", ["all_batches", "loader"])
def test_threads_that_share_an_iterator_get_each_batch_once(kind, prefetch):
    numbers = Dataset.open({"n": np.arange(300)}, time_axis=0)
    reader = BatchReader(numbers, MapStream(abs, "n"))
    batches = iter(getattr(reader, kind)(1, shuffle=True, prefetch=prefetch))
    together = threading.Barrier(3)

    def share(_):
        together.wait()
        return [batch.item() for batch in batches]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            given = [n for part in pool.map(share, range(3)) for n in part]
    finally:
        sys.setswitchinterval(interval)
    assert sorted(given) == list(range(300))
