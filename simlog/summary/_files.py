"""The event files of a run: finding them, appending to one, and mending one."""

import contextlib
import os
import re
import socket
import time
import weakref
import zlib
from collections.abc import Iterable
from pathlib import PurePath

from simlog import records
from simlog._storage import Disk, GrowingFile, Handle, Status, take_turn
from simlog.proto.event_pb2 import Event

FILE_VERSION = "brain.Event:2"
_PREFIX = "events.out.tfevents."


def event_files(logdir: PurePath) -> dict[PurePath, Status]:
    """The run's files in the order in which TensorBoard loads them."""
    names = sorted(Disk(str(logdir)).list() or ())
    return existing_files(logdir / name for name in names if "tfevents" in name)


def existing_files(paths: Iterable[PurePath]) -> dict[PurePath, Status]:
    disks = {path: Disk(str(path)) for path in paths}
    files = {path: disk.walk() for path, disk in disks.items() if not disk.is_folder()}
    # Another writer may have made a folder there meanwhile.
    return {path: found[""] for path, found in files.items() if "" in found}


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
        stem, count = re.findall(r"(?s)^(.*?)(?:\.simlog(\d{6})(?:\.\w+)?)?\Z", last)[0]
        name = f"{stem}.simlog{int(count or 0) + 1:06d}"
    return name


def _new_file(disk: Disk, suffix: str) -> tuple[str, GrowingFile]:
    """Later writers may go on in a file whose name has `suffix`, so only a locked one gets it."""
    name = max((name for name in disk.list() or () if "tfevents" in name), default="")
    first = Event(wall_time=time.time(), file_version=FILE_VERSION)
    head = records.frame(first.SerializeToString())
    while True:
        with contextlib.suppress(FileExistsError):
            name = (plain := _next_name(name)) + suffix
            file = disk.append(name, head)
            match take_turn(file, len(head)):
                case True:
                    return name, file
                case None:
                    file.rename(plain)
                    return plain, file
            file.close()  # Another writer has gone on in it already.


def _last_file(disk: Disk, name: str, size: int) -> GrowingFile | None:
    """The run's last file, opened to append. None if that is not safe."""
    with contextlib.suppress(PermissionError, FileNotFoundError):
        if file := disk.append_again(name, size):
            if take_turn(file, size):
                return file
            file.close()
    return None


class EventFile:
    """A writer's file, which sorts after the run's others. It is closed when it is dropped.

    Writers that come one after another go on in one file, so that restarts do not pile them up.
    `last` is the run's last file, with the size up to which it is known to be sound.
    """

    def __init__(self, logdir: PurePath, in_scene: bool, last: tuple[str, int] | None) -> None:
        disk = Disk(str(logdir))
        # The folders whose names may not be durable yet: those that are new, and a scene's own.
        folders = [Disk(str(path)) for path in (logdir, *logdir.parents)]
        self._folders = folders[: max(sum(not one.exists() for one in folders) + 1, 3)]
        disk.make_folder()
        # The file's lock may not reach other hosts. A scene needs locks that do.
        suffix = ".scene" if in_scene else f".{zlib.crc32(socket.gethostname().encode()):08x}"
        if last and last[0].endswith(suffix) and (file := _last_file(disk, *last)):
            name = last[0]
        else:
            name, file = _new_file(disk, suffix)
        self.close = weakref.finalize(self, file.close)
        self.close.atexit = False  # Other exit handlers may still log.
        self._file, self.path, self.descriptor = file, logdir / name, file.descriptor

    def append(self, data: bytes) -> None:
        self._file.write([data])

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
