"""Appends events to a run so that both of TensorBoard's loaders show one clean curve per tag.

The default loader drops a tag's later steps whenever that tag steps back. The Python loader does so
only under an old file version, and only for an event whose step is below that of the summary before
it. Under the current version it needs a START event, which drops the later steps of every tag: a
resumed run that logs its settings at step 0 again would lose everything. So events that repeat a
step are wrapped in a few others that call up the old rule just for them.
"""

import bisect
import threading
import time
import weakref
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from simlog import records
from simlog._codec import core
from simlog._storage import Disk, after_fork, attempt, handlers_wait, is_in_handler, uninterrupted
from simlog.errors import InputError, SimlogError, storage_error
from simlog.proto.event_pb2 import Event, SessionLog
from simlog.proto.summary_pb2 import Summary
from simlog.summary import _kinds as kinds
from simlog.summary._digest import steps_index
from simlog.summary._files import FILE_VERSION, EventFile, blank_damage, event_files
from simlog.summary._index import Key, RunIndex
from simlog.summary._media import encoded_images
from simlog.summary._scalars import tag_bytes

_open_appenders: "weakref.WeakSet[EventAppender]" = weakref.WeakSet()


@after_fork
def _after_fork() -> None:
    for run in _open_appenders:
        run.leave_parent()


def _framed(events: Iterable[Event]) -> bytes:
    return b"".join(records.frame(event.SerializeToString()) for event in events)


def _replacing(data: bytes, step: int) -> bytes:
    """The records in `data`, made to replace their tags' entries from `step` on."""
    now = time.time()
    before = [
        Event(wall_time=now, file_version="brain.Event:1"),
        Event(wall_time=now, step=step + 1, summary=Summary()),
    ]
    return _framed(before) + data + _framed([Event(wall_time=now, file_version=FILE_VERSION)])


class EventAppender:
    """Appends one writer's events. There is no queue: `append` returns once the system has it.

    So an event survives a kill, and an error reaches the call that caused it.
    """

    def __init__(self, logdir: Path, in_scene: bool = False) -> None:
        self.logdir = logdir
        self._in_scene = in_scene
        self._sizes: dict[str, int] = {}  # of the files, when `_steps` was read from them
        self.closed = False
        self.kinds: dict[str, str] = {}  # TensorBoard holds a tag to its first kind for good.
        self._steps: dict[str, array[int]] = {}  # The steps that each tag holds, in order.
        # What the core's `append_scalar` needs of each curve that has been written to this file.
        self._curves: dict[str, tuple[int, array[int], Callable[[int], None], bytes]] = {}
        self.require_place: Callable[[], object] = bool  # raises if the run's scene has gone
        self.admits: Callable[[], bool] = lambda: True  # tells the scene; False while it repeats
        self.is_guest: Callable[[], bool] = bool  # whether it adds to a job that it is no part of
        self._is_addition: dict[str, bool] = {}  # by tag: whether a guest began it, and has it yet
        self.lock = threading.RLock()
        self._file: EventFile | None = None
        self._begin()
        _open_appenders.add(self)

    def _begin(self) -> None:
        files = self._survey().files
        is_sound = files and not files[-1].damage
        self._write(b"", (files[-1].path.name, files[-1].position) if is_sound else None)

    def _survey(self) -> RunIndex:
        index = steps_index(self.logdir)
        self._sizes = {file.path.name: file.size for file in index.files}
        self._is_addition = {k: it for file in index.files for k, it in file.is_addition.items()}
        self._steps = {}
        self._curves.clear()
        for kind, tag in index.series():
            if self.kinds.setdefault(tag, kind) == kind:
                self._steps[tag] = array("q", index.rows((kind, tag))["step"].tobytes())
        return index

    def accepts(self, tags: list[str], step: int) -> bool:
        """False for a step that a restarted script logs again, which would hide the later ones."""
        return self.admits() or all(step > (self._steps.get(tag) or [-1])[-1] for tag in tags)

    def append_scalar(self, tag: Any, value: Any, step: Any) -> bool:
        """The core's fast path, for a curve's next point: a float that fits a float32, at an int.

        Returns False if it does not apply, and nothing was written.
        """
        with self.lock:
            try:
                return bool(self._curves) and core().append_scalar(self._curves, tag, value, step)
            except OSError as error:
                self._fail(error)

    @handlers_wait
    def append(self, payload: bytes, step: int, keys: Sequence[Key], strict: bool = True) -> None:
        """Write an event that adds to the series `keys`. If `strict`, no tag may change kind."""
        data = records.frame(payload)
        with self.lock:
            again = False
            for kind, tag in keys:
                if strict and self.kinds.get(tag, kind) != kind:
                    raise InputError(
                        f"The tag {tag!r} holds {self.kinds[tag]} in {self.logdir}, and "
                        f"TensorBoard cannot show {kind} under it too. Use another tag."
                    )
                steps = self._steps.get(tag)
                if steps and step <= steps[-1]:
                    again |= steps[bisect.bisect_left(steps, step)] == step
            self._claim([tag for _, tag in keys], step)
            self._write(_replacing(data, step) if again else data)
            for kind, tag in keys:
                self._note(kind, tag, step)
                if self.kinds[tag] == kinds.SCALARS and tag not in self._curves:
                    self._offer_to_core(tag)

    def _claim(self, tags: list[str], step: int) -> None:
        if tags := [tag for tag in tags if self._is_addition.get(tag) or not self._steps.get(tag)]:
            self._mark(tags, self.is_guest(), step)

    def _mark(self, tags: list[str], is_addition: bool, step: int) -> None:
        if said := {k: is_addition for k in tags if self._is_addition.get(k, False) != is_addition}:
            log = SessionLog(is_addition=said)
            self._write(_framed([Event(wall_time=time.time(), step=step, session_log=log)]))
            self._is_addition |= said

    def _offer_to_core(self, tag: str) -> None:
        if self._file and self._file.descriptor is not None and core():
            steps = self._steps[tag]
            self._curves[tag] = self._file.descriptor, steps, steps.append, tag_bytes(tag)

    def _note(self, kind: str, tag: str, step: int) -> None:
        steps = self._steps.get(tag)
        if not steps:
            self.kinds.setdefault(tag, kind)
            self._steps.setdefault(tag, array("q")).append(step)
        elif step > steps[-1]:
            steps.append(step)
        elif steps[place := bisect.bisect_left(steps, step)] == step:
            del steps[place + 1 :]
        else:
            steps.insert(place, step)

    def last_step(self) -> int | None:
        with self.lock:
            return max((steps[-1] for _, steps in self._stepped()), default=None)

    @uninterrupted
    def rewind(self, step: int) -> None:
        """Withdraw every step after `step`."""
        with self.lock:
            self._check_open()
            self.require_place()
            sizes = {path.name: status.size for path, status in event_files(self.logdir).items()}
            if self._file is not None and self._file.path.name in sizes:
                self._sizes[self._file.path.name] = sizes[self._file.path.name]
            if sizes != self._sizes:  # Another writer has been at the run.
                self._survey()
            later = [tag for tag, steps in self._stepped() if steps[-1] > step]
            if later:
                log = self._session_log(status=SessionLog.START)
                self._write(self._withdrawing(later, step + 1, log))
                self._forget(dict.fromkeys(later, step + 1))

    @uninterrupted
    def withdraw_since(self, sizes: Mapping[str, int], at_end: Mapping[str, int] | None) -> None:
        """Withdraw each tag's steps beyond those in files of these sizes.

        Additions stay. So do tags that began after `at_end`, whichever program has logged them.
        """
        with self.lock:
            self._check_open()
            self.require_place()
            index = self._survey()
            # A loss of power may have torn what is to go. Other damage stays, to be reported.
            for file in index.files:
                if file.damage and min(file.damage)[0] >= sizes.get(file.path.name, 0):
                    self._drop_file()
                    with attempt(f"mend {file.path}"):
                        blank_damage(Disk(str(self.logdir)), file.path.name)
                    index = self._survey()
            for tag, steps in self._stepped() if at_end is not None else ():
                rows = index.rows((self.kinds[tag], tag), at_end)
                if not (len(rows) or tag in self._is_addition):
                    self._mark([tag], True, steps[-1])
            first: dict[str, int] = {}
            for tag, steps in self._stepped():
                earlier = index.rows((self.kinds[tag], tag), sizes)["step"]
                kept = bisect.bisect(steps, earlier[-1]) if len(earlier) else 0
                if kept < len(steps) and not self._is_addition.get(tag):
                    first[tag] = steps[kept]
            for step in sorted(set(first.values())):
                tags = [tag for tag in first if first[tag] == step]
                log = self._session_log(first_withdrawn=dict.fromkeys(tags, step))
                self._write(self._withdrawing(tags, step, log))
            self._forget(first)

    def _stepped(self) -> list[tuple[str, Sequence[int]]]:
        pairs = self._steps.items()
        return [(tag, one) for tag, one in pairs if one and self.kinds[tag] not in kinds.STEPLESS]

    def _session_log(self, **fields: Any) -> SessionLog:
        if self._file and self._file.path.name < max(self._sizes, default=""):
            self._drop_file()  # A rewind acts only on files that sort before its own.
        return SessionLog(file_sizes=self._sizes, **fields)

    def _withdrawing(self, tags: list[str], step: int, log: SessionLog) -> bytes:
        """The events that withdraw `step` and those after it."""
        # The default loader ignores the log. A value that it cannot draw takes the place of a
        # tag's later steps all the same, and then shows as nothing.
        blanks = Summary(value=[kinds.Value(tag=tag, blank=b"") for tag in tags])
        now = time.time()
        events = [
            Event(wall_time=now, step=step, summary=blanks),
            Event(wall_time=now, step=step, session_log=log),
        ]
        for tag in tags:
            # The Python loader's images dashboard fails for all runs if one tag has no entry.
            if self.kinds[tag] == kinds.IMAGES and self._steps[tag][0] >= step:
                nothing = Summary(value=encoded_images(tag, [], (0, 0)))
                events.append(Event(wall_time=now, step=-1, summary=nothing))
        return _replacing(_framed(events), step)

    def _forget(self, first: Mapping[str, int]) -> None:
        for tag, step in first.items():
            del self._steps[tag][bisect.bisect_left(self._steps[tag], step) :]
        self.flush()

    def _check_open(self) -> None:
        if self.closed:
            raise InputError(
                f"The summary writer for {self.logdir} is closed, so nothing was logged. "
                "Make a new one, or call scene.summaries again."
            )

    def _write(self, data: bytes, last_file: tuple[str, int] | None = None) -> None:
        try:
            if self._file is None:
                self._check_open()
                self.require_place()
                self._file = EventFile(self.logdir, self._in_scene, last_file)
            self._file.append(data)
        except BaseException as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> NoReturn:
        # TensorBoard reads nothing behind a torn record, so the next event starts a new file.
        self._drop_file()
        if isinstance(error, OSError) and not isinstance(error, SimlogError):
            self.require_place()
            raise storage_error(f"write an event in {self.logdir}", error) from error
        raise error

    def _drop_file(self) -> None:
        self._curves.clear()
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def leave_parent(self) -> None:
        """After a fork: the file is the parent's, and the lock may be held by a lost thread."""
        self.lock = threading.RLock()
        self._drop_file()

    @uninterrupted
    def flush(self) -> None:
        with self.lock, attempt(f"sync the events in {self.logdir}"):
            self._curves.clear()
            if self._file is not None:
                self.require_place()
                self._file.sync()

    @uninterrupted
    def close(self) -> None:
        with self.lock:
            try:
                self.flush()
            finally:
                # A call that a signal handler has interrupted before it began may yet go on.
                self.closed = self.closed or not is_in_handler()
                self._drop_file()


class SilentAppender(EventAppender):
    """Checks events and writes none. It knows only the steps that it was given itself."""

    def _begin(self) -> None:
        pass

    def _write(self, data: bytes, last_file: tuple[str, int] | None = None) -> None:
        self._check_open()

    def rewind(self, step: int) -> None:
        self._forget(dict.fromkeys(self._steps, step + 1))
