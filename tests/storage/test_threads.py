import random
import threading
import time

import pytest

from simlog._storage import each, in_order


@pytest.fixture(params=[1, 2, 5])
def threads(request):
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
    for job, result in enumerate(in_order(work, range(100), threads)):
        assert result == -job and len(work.begun) <= job + 2 * threads + 3
    assert sorted(work.ended) == list(range(100))


@pytest.mark.parametrize("failing", range(0, 30, 3))
def test_no_job_outlives_a_failure(threads, failing):
    work = Work(failing)
    with pytest.raises(OSError, match=f"^{failing}$"):
        each(work, range(40), threads)
    assert sorted(work.begun) == sorted(set(work.ended))


def test_helpers_work_beside_the_caller():
    meeting = threading.Barrier(3, timeout=60)
    assert sorted(in_order(lambda _: meeting.wait(), range(3), 3)) == [0, 1, 2]


def test_a_job_may_share_out_jobs_of_its_own(threads):
    def total(count):
        return sum(in_order(Work(), range(count), threads))

    assert list(in_order(total, range(12), threads)) == [-sum(range(n)) for n in range(12)]
