"""Processes that run today's simlog, or the first release out of the repository's history.

This module must not import simlog, because a worker loads it before it knows which one to take.
"""

import contextlib
import importlib
import io
import multiprocessing
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import keep_heap

FIRST_RELEASE = "5d6926a"
_REPOSITORY = Path(__file__).parents[1]


def _start(root: Path) -> None:
    sys.path.insert(0, str(root))
    found = importlib.import_module("simlog").__file__
    if found is None or not Path(found).is_relative_to(root):
        raise RuntimeError(f"The worker was to run the simlog in {root}, but imported {found}.")
    keep_heap()


def worker(root: Path = _REPOSITORY) -> Executor:
    """One new process, with the package `simlog` that lies in `root`."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (root,))


@contextlib.contextmanager
def first_release() -> Iterator[Executor]:
    command = ["git", "-C", str(_REPOSITORY), "archive", "--format=zip", FIRST_RELEASE, "simlog"]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        reason = getattr(error, "stderr", b"").decode().strip() or error
        raise RuntimeError(
            f"These rows run the first release, {FIRST_RELEASE}, and git cannot get it from the "
            f"history of {_REPOSITORY} ({reason}). Use a full clone, or `git fetch --unshallow`."
        ) from None
    with tempfile.TemporaryDirectory(prefix="simlog-release-") as root:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(root)
        with worker(Path(root)) as process:
            yield process
