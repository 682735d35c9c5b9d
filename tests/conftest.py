import contextlib
import os
import resource
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from simlog import Scene

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


@pytest.fixture(autouse=True)
def in_an_empty_directory(tmp_path):
    with contextlib.chdir(tmp_path):
        yield


def _assert_same(got, wanted, path="the root"):
    assert type(got) is type(wanted), path
    if isinstance(wanted, dict):
        assert [(type(k), k) for k in got] == [(type(k), k) for k in wanted], path
        for key in wanted:
            _assert_same(got[key], wanted[key], f"{path}/{key}")
    elif isinstance(wanted, list | tuple):
        assert len(got) == len(wanted), path
        for index, pair in enumerate(zip(got, wanted, strict=True)):
            _assert_same(*pair, f"{path}/{index}")
    elif isinstance(wanted, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), path
        if wanted.dtype.names:  # Padding between fields is not data.
            for name in wanted.dtype.names:
                _assert_same(got[name], wanted[name], f"{path}/{name}")
        elif wanted.dtype.kind == "T" or wanted.dtype.char in "gG":
            assert got.tolist() == wanted.tolist(), path
        else:
            assert got.tobytes() == wanted.tobytes(), path
    elif isinstance(wanted, float | complex):
        assert np.array(got).tobytes() == np.array(wanted).tobytes(), path
    else:
        assert got == wanted, path


@pytest.fixture(scope="session")
def assert_same():
    """Compares types, key order, dtypes, shapes and bits, without using simlog."""
    return _assert_same


@pytest.fixture
def run_python(tmp_path):
    """Runs code in a fresh interpreter, in the test's directory, and returns what it printed."""

    def run(code, *arguments, status=0):
        command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run


@pytest.fixture
def record():
    """Makes a closed scene of these frames, half a time unit apart."""

    def make(frames, directory="runs", **options):
        with Scene.create(directory, **options) as scene:
            for number, frame in enumerate(frames):
                scene.write(frame, time=number / 2)
        return scene

    return make


@pytest.fixture
def unfolded(monkeypatch):
    """Small scenes keep their manifest, mark and index in files, as large ones do."""
    monkeypatch.setattr("simlog._format.journal._appender.MOST_FOLDED_BYTES", 0)


@pytest.fixture
def flip():
    def flip_bit(file, position):
        with open(file, "r+b") as stream:
            byte = os.pread(stream.fileno(), 1, position)[0]
            os.pwrite(stream.fileno(), bytes([byte ^ (1 << position % 8)]), position)

    return flip_bit


@pytest.fixture
def spoil(flip):
    """Flips a bit in each place of a file that holds these bytes."""

    def spoil_bytes(file, needle):
        with open(file, "rb") as stream:
            data = stream.read()
        positions = [n for n in range(len(data)) if data.startswith(needle, n)]
        assert positions
        for position in positions:
            flip(file, position)

    return spoil_bytes


def _without_skips(report):
    """A test may skip where a program is missing. CI installs them all, so there it fails."""
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report


@pytest.fixture
def file_size_limit():
    """Within it, the system refuses to let a file grow beyond a size, as a full disk would."""

    @contextlib.contextmanager
    def limited(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited


@pytest.fixture
def poisoned(monkeypatch):
    """Fills `np.empty`'s arrays. Freed memory often holds just what a read has failed to write."""
    empty = np.empty

    def filled(*arguments, **options):
        array = empty(*arguments, **options)
        if array.nbytes and not array.dtype.hasobject:
            array.ravel("K").view(np.uint8).fill(0xF5)
        return array

    monkeypatch.setattr(np, "empty", filled)


@pytest.fixture
def without_core(monkeypatch):
    """Within it, simlog is as if it had been installed without a compiler."""
    from simlog._codec import core

    @contextlib.contextmanager
    def absent():
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "simlog._codec._native", None)
            core.cache_clear()
            try:
                with pytest.warns(UserWarning, match="no compiled core"):
                    core()
                yield
            finally:
                core.cache_clear()

    return absent


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _without_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skips((yield))
