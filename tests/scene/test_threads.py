import random
import threading
import time

import pytest

from simlog.scene._threads import in_order, share


@pytest.fixture(params=[1, 2, 5])
def threads(request, monkeypatch):
    monkeypatch.setenv("SIMLOG_THREADS", str(request.param))
    return request.param


class Work:
    """Jobs of uneven length, of which one may fail."""

    def __init__(self, failing=None):
        self.begun, self.ended, self._failing = [], [], failing

    def __call__(self, job):
        self.begun.append(job)
        time.sleep(random.Random(job).random() / 1000)
        self.ended.append(job)
        if job == self._failing:
            raise OSError(job)
        return -job


def test_results_come_in_order_and_few_are_ahead(threads):
    work = Work()
    for job, result in enumerate(in_order(work, range(100))):
        assert result == -job and len(work.begun) <= job + 2 * threads + 3
    assert sorted(work.ended) == list(range(100))


@pytest.mark.parametrize("failing", range(0, 30, 3))
def test_no_job_outlives_a_failure(threads, failing):
    for run in (
        lambda work: list(in_order(work, range(40))),
        lambda work: share(work, zip(range(40)), threads - 1),
    ):
        work = Work(failing)
        with pytest.raises(OSError, match=f"^{failing}$"):
            run(work)
        assert sorted(work.begun) == sorted(set(work.ended))


def test_helpers_work_beside_the_caller():
    meeting = threading.Barrier(3, timeout=60)
    arrivals = []
    share(lambda: arrivals.append(meeting.wait()), [()] * 3, 2)
    assert sorted(arrivals) == [0, 1, 2]
