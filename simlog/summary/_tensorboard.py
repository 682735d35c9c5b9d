"""`Tensorboard`: starts and stops the real server."""

import atexit
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from typing import IO, Self

from simlog.errors import InputError, SimlogError, import_extra
from simlog.summary._input import as_directory

_HOST = "127.0.0.1"
# By default TensorBoard keeps 10 images of a tag. A limit of 0 would keep none.
_SAMPLES = ",".join(
    f"{plugin}=10000000" for plugin in ("scalars", "histograms", "images", "audio", "text", "mesh")
)
# The server's standard input is a pipe from its owner, so it ends when the owner does, even if that
# is killed. Only the Python loader gains from TensorFlow, which takes seconds to import.
_PROGRAM = """
import os, sys, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
if "--load_fast=false" not in sys.argv:
    sys.modules["tensorflow"] = None
sys.argv[0] = "tensorboard"
from tensorboard.main import run_main
run_main()
"""


class LaunchError(SimlogError, RuntimeError):
    """TensorBoard did not come up."""


def _is_free(port: int) -> bool:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError:
        return False
    return True


def _text_of(log: IO[bytes]) -> str:
    # Seeking would move the server's place in the file as well.
    return os.pread(log.fileno(), os.fstat(log.fileno()).st_size, 0).decode(errors="replace")


class Tensorboard:
    """A TensorBoard server on 127.0.0.1, with nothing sampled away. It ends with this process.

    A `with` block starts and stops it. It needs the `tensorboard` extra.

    Args:
        logdir: The local folder that holds the runs, at any depth.
        port: If it is busy, or 0, a free one is used.
        reload: The seconds between looks at the files. With 0 they are read once.
        load_fast: False picks TensorBoard's Python loader.

    Attributes:
        logdir: The folder that is served.
    """

    def __init__(
        self,
        logdir: str | os.PathLike[str],
        port: int = 6006,
        reload: float = 30,
        *,
        load_fast: bool = True,
    ) -> None:
        if not isinstance(port, int) or not 0 <= port <= 65535:
            raise InputError(f"The port must be a number from 0 to 65535, not {port!r}.")
        if not isinstance(reload, int | float) or not 0 <= reload < 1e9:
            raise InputError(f"reload must be a number of seconds, or 0 for once, not {reload!r}.")
        self.logdir = as_directory(logdir)
        self._port = port
        self._reload = reload
        self._load_fast = load_fast
        self._process: subprocess.Popen[bytes] | None = None
        self._owner = os.getpid()
        self._url: str | None = None

    @property
    def url(self) -> str | None:
        """Where the server answers, or None while it is not running."""
        return self._url if self._process and self._process.poll() is None else None

    def start(self, *, timeout: float = 120) -> str:
        """Start the server unless it runs, and wait until it answers.

        Args:
            timeout: The most seconds to wait.

        Returns:
            Its URL.

        Raises:
            MissingExtraError: TensorBoard is not installed.
            SimlogError: It did not come up. The message has what it printed.
        """
        if url := self.url:
            return url
        import_extra("tensorboard", "tensorboard")
        port = self._port if _is_free(self._port) else 0
        try:
            return self._launch(port, timeout)
        except LaunchError:
            if not port or _is_free(port):
                raise
        return self._launch(0, timeout)  # Someone took the port in the meantime.

    def wait(self) -> None:
        """Block while the server runs. Ctrl-C raises KeyboardInterrupt as usual."""
        if self._process is not None:
            self._process.wait()

    def stop(self) -> None:
        """End the server that `start` began, if any, and wait until it is gone."""
        process, self._process = self._process, None
        if process is None or self._owner != os.getpid():  # A fork's copy does not own it.
            return
        atexit.unregister(self.stop)
        # The group holds the server and its data loader. Once the server has been reaped, its
        # number may be someone else's.
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Tensorboard for {self.logdir}, {self.url or 'not running'}>"

    def _launch(self, port: int, timeout: float) -> str:
        self.stop()
        flags = {
            "logdir": self.logdir,
            "host": _HOST,
            "port": port,
            "reload_interval": max(1, round(self._reload)) if self._reload else 0,
            "samples_per_plugin": _SAMPLES,
            "load_fast": "auto" if self._load_fast else "false",
            # Else the Python loader follows only one of the files that are growing.
            "reload_multifile": "true",
            # Else the default loader shows damaged values.
            "extra_data_server_flags": "--checksum",
        }
        command = [sys.executable, "-P", "-c", _PROGRAM, *(f"--{k}={v}" for k, v in flags.items())]
        with tempfile.TemporaryFile() as log:
            self._owner = os.getpid()
            self._process = process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
            )
            atexit.register(self.stop)
            try:
                self._url = self._await_url(process, log, timeout)
            except BaseException:
                self.stop()
                raise
        return self._url

    def _await_url(self, process: "subprocess.Popen[bytes]", log: IO[bytes], timeout: float) -> str:
        deadline = time.monotonic() + timeout
        while process.poll() is None and time.monotonic() < deadline:
            # It prints its address once its socket listens.
            if found := re.search(rf"http://{re.escape(_HOST)}:\d+/", _text_of(log)):
                return found[0]
            time.sleep(0.05)
        outcome = f"did not answer in {timeout} s" if process.poll() is None else "ended at once"
        said = _text_of(log).strip()[-2000:] or "nothing"
        raise LaunchError(f"TensorBoard for {self.logdir} {outcome}. It said: {said}")
