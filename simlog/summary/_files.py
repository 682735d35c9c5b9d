"""The event files of a run: finding them, appending to one, and mending one."""

import contextlib
import os
import re
import socket
import time
import weakref
from collections.abc import Iterable
from pathlib import PurePath

from simlog import records
from simlog._storage import Disk, GrowingFile, Handle, Status
from simlog.proto.event_pb2 import Event

FILE_VERSION = "brain.Event:2"
_PREFIX = "events.out.tfevents."
_TAKING_TURNS = ".scene"  # ends the name of a file that only the holder of its lock writes to


def event_files(logdir: PurePath) -> dict[PurePath, Status]:
    """The run's files in the order in which TensorBoard loads them."""
    names = sorted(Disk(str(logdir)).list() or ())
    return existing_files(logdir / name for name in names if "tfevents" in name)


def existing_files(paths: Iterable[PurePath]) -> dict[PurePath, Status]:
    disks = {path: Disk(str(path)) for path in paths}
    files = {path: disk.walk() for path, disk in disks.items() if not disk.is_folder()}
    return {path: found[""] for path, found in files.items() if found}


def opened(path: PurePath) -> contextlib.closing[Handle]:
    return contextlib.closing(Disk(str(path)).open(""))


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


def _new_file(logdir: PurePath, suffix: str) -> tuple[str, GrowingFile]:
    disk = Disk(str(logdir))
    name = max((name for name in disk.list() or () if "tfevents" in name), default="")
    first = Event(wall_time=time.time(), file_version=FILE_VERSION)
    while True:
        with contextlib.suppress(FileExistsError):
            name = _next_name(name) + suffix
            return name, disk.append(name, records.frame(first.SerializeToString()))


def _take(path: str, held: contextlib.ExitStack) -> bool:
    """Take a lock until `held` closes. False if another has it, or locks tell nothing there."""
    place, process = Disk(path), os.getpid()
    try:
        if place.is_locked("") is not False:
            return False
        lock = place.lock("", wait=False)
    except OSError:
        return False

    @held.callback
    def release() -> None:
        if os.getpid() == process:  # It is not a forked child's.
            lock.release()

    return True


class EventFile:
    """A writer's file, which sorts after the run's others. It is closed when it is dropped.

    Writers that take turns at a `lock` go on in one file, so that restarts do not pile them up.
    `last` is the run's last file, with the size up to which it is known to be sound.
    """

    def __init__(
        self, logdir: PurePath, lock: str | None = None, last: tuple[str, int] | None = None
    ) -> None:
        disk = Disk(str(logdir))
        # The folders whose names may not be durable yet: those that are new, and a scene's own.
        folders = [Disk(str(path)) for path in (logdir, *logdir.parents)]
        self._folders = folders[: max(sum(not one.exists() for one in folders) + 1, 3)]
        disk.make_folder()
        held = contextlib.ExitStack()
        self.close = weakref.finalize(self, held.close)
        self.close.atexit = False  # Other exit handlers may still log.
        suffix = _TAKING_TURNS if lock and _take(lock, held) else ""
        file = None
        if suffix and last and last[0].endswith(suffix):
            with contextlib.suppress(PermissionError):
                name, file = last[0], disk.append_again(*last)
        if file is None:
            name, file = _new_file(logdir, suffix)
        held.callback(file.close)
        self._file, self.path = file, logdir / name

    def append(self, data: bytes) -> None:
        # The file's own `write` prepares for many buffers, which costs as much as the system call.
        descriptor = self._file.descriptor
        written = 0 if descriptor is None else os.write(descriptor, data)
        if written < len(data):
            self._file.write([data[written:]])

    def sync(self) -> None:
        self._file.sync()
        while self._folders:
            with contextlib.suppress(FileNotFoundError):  # The run has been moved or deleted.
                self._folders[-1].sync()
            self._folders.pop()


def blank_damage(disk: Disk, name: str) -> None:
    """Rewrite an event file with only its sound events.

    They keep their offsets, since a rewind names the bytes that it applies to.
    """
    mended = os.path.join(os.path.dirname(name), ".mended.00000000.tmp")
    with contextlib.closing(disk.open(name)) as damaged, disk.new_stream(mended) as out:
        end = 0
        for block in records.blocks(damaged.read, 0, damaged.size()):
            starts = block.starts - records.HEAD
            stops = block.starts + block.lengths + records.TAIL
            for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
                if block.offset + start > end:
                    out.write(_blank_event(block.offset + start - end))
                out.write(block.data[start:stop])
                end = block.offset + stop
    disk.sync(mended)
    disk.rename(mended, name)


def _blank_event(size: int) -> bytes:
    """A record of `size` bytes that says nothing. Empty if no event is that small."""
    event = Event(wall_time=time.time()).SerializeToString()
    filler = size - records.OVERHEAD - len(event) - 6
    if filler < 0:
        return b""
    # Field 15, which events do not have, with its length as a varint of five bytes.
    length = bytes((filler >> 7 * n) & 0x7F | (0x80 if n < 4 else 0) for n in range(5))
    return records.frame(event + b"\x7a" + length + bytes(filler))
