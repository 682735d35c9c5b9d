import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

LAUNCH = [sys.executable, str(Path(__file__).parents[1] / "stress/launch.py")]
PREAMBLE = """
import os, sys, warnings, numpy as np, pytest, simlog
from mpi4py import MPI
from simlog import Scene, Shard
from simlog.errors import *
warnings.simplefilter("error")
comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size
"""


@pytest.fixture
def mpi(tmp_path):
    """Runs code on so many real ranks, in the test's directory, and returns what it printed."""

    def run(ranks, code, *, fails=False, flags=("-m", "mpi4py")):
        (script := tmp_path / "job.py").write_text(PREAMBLE + textwrap.dedent(code))
        command = [*LAUNCH, "mpiexec", "-n", str(ranks), sys.executable, *flags, str(script)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run
