"""The default executor, and others whose workers are local processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import psutil
import pytest

from simlog import Dataset, Scene, sweep
from simlog.cluster import SweepError

# It has no `if __name__ == "__main__"`, like most users' scripts.
SCRIPT = """
import dataclasses, os, pathlib, time
import simlog

@dataclasses.dataclass
class State:
    u: int

def simulate(scene, n):
    for frame in range(len(scene.frames), 4):
        if n > 0 and frame == 2 and not os.path.exists("go"):
            try:
                pathlib.Path(f"waiting-{os.getpid()}").touch()
                time.sleep(200)
            except KeyboardInterrupt:
                return
        scene.write(State(n * frame))

print("runs:", len(simlog.sweep(simulate, {"n": range(5)}, "runs", workers=2)))
"""


def resume(scene, n):
    for frame in range(len(scene.frames), 4):
        scene.write({"u": n * frame})


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGKILL)],
    ids=["terminal", "notebook", "killed"],
)
def test_an_interrupted_sweep_ends_its_workers_and_resumes(tmp_path, wait_until, send, number):
    # A test run in the background would pass on an ignored SIGINT.
    prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    (tmp_path / "script.py").write_text(prelude + textwrap.dedent(SCRIPT))
    command = [sys.executable, "script.py"]
    pipes = {"cwd": tmp_path, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, start_new_session=True, **pipes) as script:
        try:
            wait_until(lambda: len(list(tmp_path.glob("waiting-*"))) == 2, "two runs to wait")
            pids = [int(path.name.partition("-")[2]) for path in tmp_path.glob("waiting-*")]
            workers = [psutil.Process(pid) for pid in pids]
            send(script.pid, number)
            output = script.communicate(timeout=60)[0]
        finally:
            script.kill()
    assert script.returncode == -number
    assert output.count("Traceback") == (number == signal.SIGINT), output
    wait_until(lambda: all(map(has_ended, workers)), "the workers to end")
    assert [len(scene.frames) for scene in Scene.list(tmp_path / "runs")] == [4, 2, 2, 0, 0]
    with pytest.warns(UserWarning, match="Left out 4 of the 5"):
        Dataset.load(tmp_path / "runs")

    (tmp_path / "go").touch()
    if send is os.killpg:
        assert subprocess.run(command, check=True, **pipes).stdout.count("runs: 5") == 1
    else:  # The same, without the seconds that new processes take.
        sweep(resume, {"n": range(5)}, tmp_path / "runs", executor=ThreadPoolExecutor(1))
    values = [scene.read_frames("u").tolist() for scene in Dataset.load(tmp_path / "runs")]
    assert values == [[n * frame for frame in range(4)] for n in range(5)]


def test_a_worker_that_dies_costs_only_its_own_run(tmp_path):
    def simulate(scene, n):
        scene.write({"process": os.getpid()})
        if n == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(SweepError, match=r"(?s)1 of 6 .*sim_000001 \(n=1\).*SIGKILL") as caught:
        sweep(simulate, {"n": range(6)}, tmp_path, workers=2)
    assert [scene.frames for scene in Scene.list(tmp_path)] == [[0]] * 6
    processes = {scene.read()["process"] for scene in caught.value.dataset}
    assert os.getpid() not in processes and len(processes) <= 3
    assert not any(map(psutil.pid_exists, processes))


def test_a_plain_process_pool_takes_lambdas_and_unpicklable_errors(tmp_path):
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def fail():
        raise Odd("this", "that")

    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        pytest.raises(SweepError, match="Odd: this and that") as caught,
    ):
        sweep(lambda scene, n: scene.write(n or fail()), {"n": [0, 1]}, tmp_path, executor=pool)
    assert [scene.read() for scene in caught.value.dataset] == [1]
