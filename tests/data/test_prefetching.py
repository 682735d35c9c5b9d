"""Which thread loads a batch, on a clock that only the test moves."""

import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from simlog import BatchReader, Dataset
from simlog.data import MapStream, _batches


class Training:
    """A consumer that waits `plain` seconds for a batch it loads, and `threaded` for others."""

    def __init__(self, dataset, monkeypatch, plain, threaded):
        self.plain, self.threaded = plain, threaded
        self.now, self.broken, self.ids = 0.0, False, []
        self._loaded_here, self._is_waiting = 0, False
        self.reader = BatchReader(dataset, MapStream(self._load, "id"))
        monkeypatch.setattr(_batches, "perf_counter", self._clock)

    def _load(self, number):
        if threading.current_thread() is threading.main_thread():
            if self.broken:
                raise ZeroDivisionError
            self._loaded_here += 1
            self.now += self.plain - self.threaded
        return number

    def _clock(self):
        """It is read before and after each wait."""
        self.now += self.threaded * self._is_waiting
        self._is_waiting = not self._is_waiting
        return self.now

    def share_ahead(self, batches, count, work=0.0):
        """Of the next `count` batches, the share that other threads loaded."""
        before = self._loaded_here
        for batch in itertools.islice(batches, count):
            self.ids += batch.tolist()
            self.now += work
        return 1 - (self._loaded_here - before) / count


@pytest.mark.parametrize("seconds", [2e-4, 1e-2])
def test_an_idle_consumer_loads_its_own_batches(counted, monkeypatch, seconds):
    training = Training(counted, monkeypatch, seconds, 1.3 * seconds)
    with training.reader.all_batches(loop=True) as batches:
        assert training.share_ahead(batches, 1000) < 0.01


def test_what_a_short_epoch_shows_serves_the_next(counted, monkeypatch):
    training = Training(counted, monkeypatch, 0.010, 0.013)
    shares = [training.share_ahead(training.reader.all_batches(), 15) for _ in range(3)]
    assert shares[0] > 0 and shares[1:] == [0, 0]


def test_a_working_consumer_has_every_batch_read_ahead_in_the_same_order(counted, monkeypatch):
    training = Training(counted, monkeypatch, 0.010, 0.013)
    options = {"loop": True, "shuffle": True}
    with training.reader.all_batches(**options) as batches:
        for _ in range(2):
            assert training.share_ahead(batches, 100, work=0.005) > 0.96
            assert training.share_ahead(batches, 100, work=0.005) == 1
            assert training.share_ahead(batches, 100) < 0.2
    plain = BatchReader(counted, "id").all_batches(prefetch=0, **options)
    assert training.ids == [batch.item() for batch in itertools.islice(plain, 600)]
    assert batches.state_dict() == plain.state_dict()


def test_a_failure_in_the_consumers_own_thread_skips_nothing(counted, monkeypatch):
    training = Training(counted, monkeypatch, 0.010, 0.013)
    with training.reader.all_batches(loop=True) as batches:
        training.share_ahead(batches, 16)
        training.broken = True
        with pytest.raises(ZeroDivisionError):
            next(batches)
        training.broken = False
        assert next(batches).tolist() == [1]


def test_a_source_with_many_requests_in_flight_is_always_read_ahead(counted, monkeypatch):
    training = Training(counted, monkeypatch, 0.010, 0.013)
    monkeypatch.setattr(training.reader._index, "requests", 8)
    with training.reader.all_batches(loop=True) as batches:
        assert training.share_ahead(batches, 100) == 1


@pytest.mark.parametrize("prefetch", [0, 3])
@pytest.mark.parametrize("kind", ["all_batches", "loader"])
def test_threads_that_share_an_iterator_get_each_batch_once(kind, prefetch):
    numbers = Dataset.open({"n": np.arange(300)}, time_axis=0)
    batches = iter(getattr(BatchReader(numbers, "n"), kind)(1, shuffle=True, prefetch=prefetch))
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
