"""Handing a run of like writes to the compiled core, for as long as that repays.

The core takes only a new highest frame with the last write's layout. Such a write can clash with
nothing, so it needs none of the checks. Any other write must `stop` the run first.
"""

import functools
import time as clock
from collections.abc import Callable
from typing import Any

from simlog._codec import core
from simlog._format.journal import MAX_FRAME, FastAppender
from simlog._model import Layout, Snapshot
from simlog._store import _background
from simlog._store._background import WriteQueue
from simlog._store._state_pattern import pattern_of
from simlog._store._writer import Writer
from simlog.errors import storage_error

_LOOK_SECONDS = 0.001  # It looks this often whether its scene is still there.
_WORTHWHILE_FRAMES = 4
_MOST_PATIENCE = 256


class FastPath:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._queue: WriteQueue | None = None  # whose thread stores the present run
        self._look_at = 0.0
        self._plan: object = None  # of the last write that the core did not take
        self._repeats = 0  # of that plan, in a row
        self._patience = 1  # the repeats that it takes to start a run
        self._first_frame = 0  # of the run
        self._layout: Layout | None = None  # of the pattern
        self._pattern: Any = None

    def add_state(self, state: Any, frame: Any, time: Any) -> bool:
        """Write a state that is like the last, without capturing it. False if it is not."""
        appender = self._writer.fast_appender
        if appender is None or self._pattern is None:
            return False
        arrays = core().match(self._pattern, state)
        return arrays is not None and self._call(appender.native.add, arrays, frame, time)

    def add(self, snapshot: Snapshot, frame: int | None, time: float | None) -> bool:
        """Write it if it goes on with the run."""
        appender = self._writer.fast_appender
        if appender is None or appender.layout is not snapshot.layout:
            return False
        return self._call(appender.native.add, snapshot.arrays, frame, time)

    def add_many(self, stacks: list[Any], count: int, times: Any) -> bool:
        appender = self._writer.fast_appender
        return appender is not None and self._call(appender.native.add_many, stacks, count, times)

    def _call(self, add: Callable[..., bool], *arguments: Any) -> bool:
        if (now := clock.monotonic()) >= self._look_at:
            writer, segment = self._writer, self._writer.appender
            if now >= writer.sync_due_at or segment is None or not segment.file.is_in_place():
                return False
            self._look_at = now + _LOOK_SECONDS
        try:
            return add(*arguments)
        except OSError as error:
            action = f"write frame {self.next_frame()} to {self._writer.store.path}"
            self.stop()
            raise storage_error(action, error) from error

    def next_frame(self) -> int | None:
        """None unless a run is under way."""
        appender = self._writer.fast_appender
        return None if appender is None else appender.native.progress()[0] + 1

    def would_repay(self, snapshot: Snapshot) -> bool:
        """Note a write that the core has not taken. Returns whether to start a run with it."""
        self._repeats = self._repeats + 1 if snapshot.plan is self._plan else 0
        self._plan = snapshot.plan
        return self._repeats >= self._patience

    def start(self, snapshot: Snapshot, frame: int | None, queue: WriteQueue | None) -> bool:
        """Begin a run that this write could be the first of. With a queue, its thread stores it."""
        writer = self._writer
        if (queue is not None and not queue.make_idle()) or writer.appender is None:
            return False
        with writer.store.lock:
            frame = writer.next_frame() if frame is None else frame
            coding = writer.tolerances.steady_coding(writer.coding, snapshot.layout)
            if frame > MAX_FRAME or coding is None:
                return False
            room = 0 if queue is None else _background.QUEUE_BYTES
            stored = writer.marked(snapshot, frame)
            appender = writer.appender.fast_appender(stored, frame, coding, room)
        if appender is None:
            return False
        appender = appender._replace(layout=snapshot.layout)  # as the next writes will have it
        if snapshot.layout is not self._layout or self._pattern is None:
            self._layout = None
            self._pattern = None if snapshot.state is None else pattern_of(snapshot.state)
            self._layout = snapshot.layout
        if queue is not None:  # First, so that Ctrl-C leaves no run that nobody serves.
            queue.run(
                functools.partial(self._serve, appender), functools.partial(_queued, appender)
            )
        self._first_frame, self._queue, writer.fast_appender = frame, queue, appender
        return True

    def _serve(self, appender: FastAppender) -> None:
        try:
            appender.native.serve()
        except BaseException as error:
            with self._writer.store.lock:
                self._writer.fail(f"write frame {_queued(appender)[0]} to", error)
        self._collect(appender)

    def _collect(self, appender: FastAppender) -> None:
        with self._writer.store.lock:
            try:
                self._writer.is_synced = False
                appender.collect()
            except BaseException as error:
                self._writer.fail("write to", error)

    def catch_up(self) -> None:
        """Enter in the catalog what a run without a queue has stored. It goes on if it can."""
        if (appender := self._writer.fast_appender) is None:
            return
        if appender.native.progress()[2]:
            self.stop()
        else:
            self._collect(appender)

    def stop(self) -> None:
        writer = self._writer
        if (appender := writer.fast_appender) is None:
            return
        last, _, has_failed = appender.native.progress()
        appender.native.close()
        if self._queue is not None:
            self._queue.drain()
        elif has_failed:
            with writer.store.lock:
                writer.is_synced = False
                writer.end_segment()
                writer.store.forget()
        else:
            self._collect(appender)
        writer.fast_appender = None
        # Where shapes keep changing, each run ends before it has repaid its start.
        if last - self._first_frame < (_WORTHWHILE_FRAMES - 1) * appender.step:
            self._patience, self._repeats = min(2 * self._patience, _MOST_PATIENCE), 0
        else:
            self._patience = 1


def _queued(appender: FastAppender) -> range:
    """The frames that it has taken and not yet stored."""
    last, count, _ = appender.native.progress()
    return range(last - (count - 1) * appender.step, last + 1, appender.step)
