import contextlib
import os
import pty
import shutil
import signal
import subprocess
import sys
import termios
import urllib.request
from pathlib import Path

import fsspec
import numpy as np
import pytest
from fsspec.implementations.local import LocalFileSystem

from simlog import Scene, __version__

COMMANDS = ["info", "verify", "repair", "diff", "render", "convert", "board"]


def test_help_lists_the_commands_without_loading_numpy(run_python):
    output = run_python(
        """
        import atexit, runpy, sys
        atexit.register(lambda: print("loaded:", [*{"numpy", "tqdm"} & {*sys.modules}]))
        runpy.run_module("simlog", run_name="__main__")
        """,
        "--help",
    )
    assert all(f"  {name} " in output for name in COMMANDS)
    assert "loaded: []" in output


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_with_an_example(simlog, name):
    assert f"simlog {name} " in simlog(name, "--help").stdout.partition("Example")[2]


def test_version(simlog):
    assert __version__ in simlog("--version").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["info", "absent"], "There is no scene"),
        (["info", ""], "cannot be empty"),
        (["verify", "."], "is not a scene"),
        (["repair", "runs"], "a directory of them"),
        (["diff", "runs/sim_000000", "absent"], "There is no scene"),
        (["render", "runs/sim_000000", "--frames", "a"], "neither a list"),
        (["board", "absent"], "no directory"),
        (["info"], "Missing argument 'PATH'. See `simlog info --help`"),
        (["inf\x1b[2Jo"], "No such command"),
        (["info", "runs", "--storage-option", "anon=true"], "are for URLs"),
        (["info", "runs", "--storage-option", "hunter2"], "KEY=VALUE"),
        (["info", "runs", "--storage-option", "a={hunter2"], "not a JSON object"),
    ],
)
def test_bad_input_is_one_line_and_status_two(simlog, record, arguments, words):
    record([1])
    result = simlog(*arguments, status=2)
    (line,) = result.stderr.splitlines()
    assert line.startswith("simlog: error: ") and words in line
    assert line.isprintable() and "hunter2" not in line and not result.stdout


def test_system_errors_and_interruptions(simlog, record, monkeypatch):
    scene = record([1])
    for error, status in [(PermissionError(13, "Denied"), 2), (KeyboardInterrupt(), 130)]:

        def fail(*arguments, error=error, **options):
            raise error

        monkeypatch.setattr("simlog.tools.info", fail)
        assert len(simlog("info", scene, status=status).stderr.splitlines()) == 1


def test_stored_text_cannot_steer_the_terminal(simlog, record, spoil):
    name = "a\x1b]0;title\x07\x9b2J\r\n\u202e"
    scenes = [
        record([{name: np.full(4, value), "text": name * n}], properties={name: name * n})
        for n, value in [(1, 1.25), (2, np.nan)]
    ]
    scenes[0].annotate(name, dims=[name], units=name)
    with scenes[0]:
        scenes[0].summaries(name).scalar("x", 1, 0)
    runs = [
        ["info", scenes[0]],
        ["info", "runs"],
        ["diff", *scenes],
        ["verify", "runs", "--finite"],
    ]
    outputs = [simlog(*run, status=None).output for run in runs]
    outputs += [simlog(*run, "--json", status=None).output for run in runs]
    outputs.append(simlog("render", scenes[0], "absent", status=2).output)
    spoil(f"{scenes[0].path}/store/000001.log", np.full(4, 1.25).tobytes())
    outputs.append(simlog("repair", scenes[0], status=1).output)
    for output in outputs:
        assert "]0;title" in output
        assert output.replace("\n", "").isprintable() and "\n\\u202e" not in output


@pytest.mark.parametrize(
    ("frames", "words"),
    [([3], "frame 3"), ([0, 2, 3, 4, 9, 20, 30, 40, 50], "frames 0, 2-4, 9, 20-50 every 10")],
)
def test_frames_are_listed_as_ranges(simlog, record, frames, words):
    with Scene.create("runs") as scene:
        for frame in frames:
            scene.write(1, frame=frame)
    assert f"Only in A: {words}\n" in simlog("diff", scene, record([]), status=1).stdout


class GuardedFiles(LocalFileSystem):
    protocol = "guarded"

    def __init__(self, key=None, anon=True, more=None):
        if (key, anon, more) != ("0123", False, {"a": 1}):
            raise ValueError("the options are wrong")
        super().__init__()

    @classmethod
    def _strip_protocol(cls, path):
        return str(path).removeprefix("guarded://").rstrip("/")


def test_commands_read_urls_with_storage_options(simlog, record, tmp_path, flip):
    fsspec.register_implementation("guarded", GuardedFiles, clobber=True)
    scene = record([{"u": np.eye(40) * n, "n": n} for n in range(20)])
    with scene:
        scene.summaries("sim").scalar("x", 1, 0)
    url = f"guarded://{scene.path}"
    options = [f"--storage-option={one}" for one in ("key=0123", "anon=false", 'more={"a": 1}')]
    assert "the options are wrong" in simlog("info", url, status=2).stderr

    local = simlog("info", scene, "--json").data
    remote = simlog("info", url, "--json", "--all-frames", *options).data
    assert remote == {**local, "path": url, "writing": None}
    assert "~ from 8 of 20 frames" in simlog("info", url, *options).stdout
    assert "1 scene, 20 frames" in simlog("info", url.rpartition("/")[0], *options).stdout
    simlog("verify", url, *options)
    simlog("diff", scene, url, *options)
    simlog("render", url, "--count", 1, "--dpi", 30, *options)
    assert (tmp_path / "sim_000000.png").exists()

    flip(f"{scene.path}/store/000001.log", 20)
    assert "000001.log, byte 0" in simlog("verify", url, *options, status=1).stdout
    assert "local disk" in simlog("repair", url, *options, status=2).stderr
    simlog("repair", url, "copy", *options, status=1)
    simlog("diff", scene, "copy")
    assert simlog("info", "copy", "--json").data["summaries"] == ["sim"]


def test_progress_shows_only_at_a_terminal(simlog, record):
    scene = record(range(3))
    # Time passes quickly here, so that short work counts as long.
    code = (
        "import itertools, tqdm.std; tqdm.std.time = itertools.count().__next__\n"
        "from simlog.cli import main; main()"
    )
    command = [sys.executable, "-c", code, "verify", scene.path]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    screen, terminal = pty.openpty()
    try:
        termios.tcsetwinsize(terminal, (24, 80))
        subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True)
        os.set_blocking(screen, False)
        assert b"/3 [" in os.read(screen, 4096)
    finally:
        os.close(screen)
        os.close(terminal)


@pytest.mark.parametrize("remote", [False, True])
def test_board_serves_the_summaries_until_it_is_ended(record, tmp_path, remote):
    with Scene.create("runs") as scene:
        scene.summaries("sim").scalar("energy", 1.5, 0)
    path, run, ending = scene.path, "sim", signal.SIGINT
    if remote:  # A directory of scenes in an archive, which fsspec reads as a URL.
        path = f"zip://runs::{shutil.make_archive('runs', 'zip', '.', 'runs')}"
        run, ending = "sim_000000/summary/sim", signal.SIGTERM
    downloads = Path("downloads").absolute()
    downloads.mkdir()
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from simlog.cli import main; main()"
    )
    command = [sys.executable, "-c", code, "board", path, "--port", "0"]
    environment = {**os.environ, "TMPDIR": str(downloads)}
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as board:
        try:
            url = board.stdout.readline().partition(" is at ")[2].split()[0]
            assert url.startswith("http://127.0.0.1:")
            while b"energy" not in (tags := fetch(f"{url}data/plugin/scalars/tags").read()):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    board.wait(0.1)
            assert f'"{run}"'.encode() in tags
            assert len(list(downloads.glob("simlog-*"))) == remote
        finally:
            board.send_signal(ending)
    assert board.returncode == 0 and not list(downloads.glob("simlog-*"))
