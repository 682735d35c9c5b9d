import subprocess
import sys
import textwrap

import pytest

from simlog import EventReader, SummaryWriter


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def writer(run):
    with SummaryWriter(run) as writer:
        yield writer


@pytest.fixture
def read(run):
    return lambda: EventReader(run)


@pytest.fixture
def curve(run):
    return lambda tag: [(point.step, point.value) for point in EventReader(run).scalars(tag)]


@pytest.fixture
def script(run):
    """Runs code in a fresh process, in which `run` is the run's path."""

    def execute(code, status=0):
        start = "import os, sys, simlog; run = sys.argv[1]\n"
        command = [sys.executable, "-c", start + textwrap.dedent(code), str(run)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        return done

    return execute
