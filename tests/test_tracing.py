import threading

import pytest

import simlog
from simlog import tracing


@pytest.fixture
def regions(monkeypatch):
    seen = []
    monkeypatch.setattr(tracing.active, "sinks", (lambda *region: seen.append(region),))
    return seen


def test_spans_report_their_name_category_and_nested_times(regions):
    with simlog.span("outer"), simlog.span("inner", category="data"):
        pass
    inner, outer = regions
    assert (inner[:2], outer[:2]) == (("inner", "data"), ("outer", "span"))
    assert outer[2] <= inner[2] <= inner[3] <= outer[3]


def test_a_span_reports_when_its_block_raises_and_lets_the_error_through(regions):
    with pytest.raises(ZeroDivisionError), simlog.span("divide"):
        divmod(1, 0)
    assert [region[0] for region in regions] == ["divide"]


def test_another_thread_s_spans_are_not_reported(regions):
    def work():
        with simlog.span("elsewhere"):
            done.append(True)

    done = []
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert (done, regions) == ([True], [])
