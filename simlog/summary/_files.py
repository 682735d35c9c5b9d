"""The event files of a run: finding them, and appending to a new one."""

import contextlib
import os
import re
import socket
import time
import weakref
from pathlib import Path

from simlog import records
from simlog.errors import storage_error
from simlog.proto.event_pb2 import Event

FILE_VERSION = "brain.Event:2"
_PREFIX = "events.out.tfevents."


def event_files(logdir: Path) -> list[Path]:
    """The run's files in the order in which TensorBoard loads them."""
    try:
        with os.scandir(logdir) as entries:
            names = [
                entry.name for entry in entries if "tfevents" in entry.name and entry.is_file()
            ]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise storage_error(f"list the event files in {logdir}", error) from error
    return [logdir / name for name in sorted(names)]


def _next_name(last: str) -> str:
    """A file name that sorts after `last`, even if the clock has gone back since."""
    seconds, micros = divmod(time.time_ns() // 1000, 1_000_000)
    owner = f"{socket.gethostname()}.{os.getpid()}"
    name = f"{_PREFIX}{seconds:010d}.{micros:06d}.{owner}"
    if name <= last and (stamp := re.match(rf"{re.escape(_PREFIX)}(\d{{10}})", last)):
        name = f"{_PREFIX}{int(stamp[1]) + 1:010d}.000000.{owner}"
    if name <= last:  # Another program's naming scheme.
        stem, count = re.findall(r"(?s)^(.*?)(?:\.simlog(\d{6}))?\Z", last)[0]
        name = f"{stem}.simlog{int(count or 0) + 1:06d}"
    return name


class EventFile:
    """A new file that sorts after the run's others. It is closed when it is dropped."""

    def __init__(self, logdir: Path) -> None:
        logdir.mkdir(parents=True, exist_ok=True)
        last = max((path.name for path in event_files(logdir)), default="")
        while True:
            self.path = logdir / _next_name(last)
            try:
                self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
                break
            except FileExistsError:
                last = self.path.name
        self.close = weakref.finalize(self, os.close, self._descriptor)
        self.close.atexit = False  # Other exit handlers may still log.
        first = Event(wall_time=time.time(), file_version=FILE_VERSION)
        try:
            self.append(records.frame(first.SerializeToString()))
        except OSError:  # On a full disk every attempt would leave an empty file.
            self.close()
            with contextlib.suppress(OSError):
                self.path.unlink()
            raise

    def append(self, data: bytes) -> None:
        written = os.write(self._descriptor, data)
        if written < len(data):
            self.append(data[written:])

    def sync(self) -> None:
        os.fsync(self._descriptor)
