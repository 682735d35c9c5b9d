"""A job's attempts: a small file for each call of `resume`."""

import contextlib
import dataclasses
import functools
import json
import os
import platform
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from simlog import records
from simlog._storage import Storage, attempt, disk_of
from simlog._store import EarlierView
from simlog.errors import CorruptSceneError, Malformed, SceneNotFoundError, damaged
from simlog.scene._restarts._calls import Calls
from simlog.scene._restarts._in_place import GivenObjects
from simlog.scene._restarts._repeats import Rerun

_FOLDER = "store/history"
_NAME = re.compile(r"\d{6,18}", re.ASCII)


@dataclasses.dataclass(frozen=True)
class Attempt:
    """One of `scene.history`: a start of the job, from its `resume` until the scene was closed.

    Attributes:
        started: When it resumed, in UTC.
        ended: When it closed the scene. None if it was killed, or is still running.
        first_frame: The number that its first frame got, or would have got.
        versions: Those of Python and of the packages that it had imported, by name.
        commit: The git commit of the folder that holds the script, or None.
        edits: A sentence for each edit that it took.
        error: The class of the exception that ended it, by name, or "resume" if it was given up
            for another. Otherwise None.
    """

    started: datetime
    ended: datetime | None
    first_frame: int
    versions: dict[str, str] = dataclasses.field(repr=False)
    commit: str | None
    edits: tuple[str, ...]
    error: str | None


class History:
    """The attempts of one scene, and the one that this handle has under way.

    Attributes:
        start: The outline of the state that the run began with, once this handle has resumed it.
        is_driven: Whether `Session.simulate` is running the job, and so takes the checkpoints.
    """

    def __init__(
        self,
        storage: Storage,
        require_scene: Callable[[], object],
        event_sizes: Callable[[], dict[str, int]],
    ) -> None:
        self.start, self.is_driven = b"", False
        self.calls = Calls()
        self.first_states: set[bytes] = set()  # the digests of those that the first call was given
        self.postponed: EarlierView | None = None  # what shows until an ended job changes the scene
        self.rerun: Rerun | None = None  # of a loop of the user's own, on the first rank
        self.is_ending = False  # whether such a loop's checkpoints have all had its last state
        self.has_later_events = False  # whether those after the resumed checkpoint are still there
        self.given = GivenObjects()
        self.repeated_to: int | None = None  # the frame that a finished job's rerun has reached
        self._storage = storage
        self._require_scene, self._event_sizes = require_scene, event_sizes
        self._current: tuple[int, str, Attempt] | None = None  # its process, its file, and itself

    @property
    def is_under_way(self) -> bool:
        return self._current is not None

    def attempts(self) -> list[Attempt]:
        found = [self._read(name) for name in self._names()]
        self._require_scene()
        return found

    def last(self) -> Attempt | None:
        """None if there is none, or it is damaged."""
        with contextlib.suppress(CorruptSceneError):
            for name in self._names()[-1:]:
                return self._read(name)
        return None

    def events_at_end(self) -> dict[str, int] | None:
        """The sizes of the event files when the last attempt ended, if it has."""
        return self._record(self._names()[-1]).get("event_files") if self.last() else None

    def begin(self, first_frame: int, edits: Sequence[str]) -> None:
        """The caller holds the scene. An attempt that is under way is given up."""
        self._close("resume")
        names = self._names()
        name = f"{int(names[-1]) + 1 if names else 0:06d}"
        now = datetime.now(UTC)
        entry = Attempt(now, None, first_frame, _versions(), _commit(), tuple(edits), None)
        with attempt(f"write {self._storage.path}/{_FOLDER}"):
            disk = disk_of(self._storage)
            disk.make_folder(_FOLDER)
            self._write(name, entry)
            if not names:
                disk.sync("store")
        self._current = os.getpid(), name, entry

    def end(self, error: BaseException | None) -> None:
        is_success = error is None or (isinstance(error, SystemExit) and not error.code)
        self.given, self.repeated_to, self.rerun = GivenObjects(), None, None
        self.is_ending = False
        self._close(None if is_success else type(error).__name__)

    def _close(self, cause: str | None) -> None:
        current, self._current = self._current, None
        if current is None or current[0] != os.getpid():  # After a fork, it is the parent's.
            return
        _, name, entry = current
        with contextlib.suppress(SceneNotFoundError):
            self._require_scene()
            ended = dataclasses.replace(entry, ended=datetime.now(UTC), error=cause)
            self._write(name, ended, event_files=self._event_sizes())

    def finalize(self) -> None:
        """End it for a scene that was dropped, or is still open when the program ends."""
        # If a script ends by an exception, Python has kept it. A prompt keeps old ones too.
        is_script_over = not threading.main_thread().is_alive() and not hasattr(sys, "ps1")
        self.end(getattr(sys, "last_value", None) if is_script_over else None)

    def _names(self) -> list[str]:
        return sorted(filter(_NAME.fullmatch, self._storage.list(_FOLDER) or ()), key=int)

    def _write(self, name: str, entry: Attempt, **more: Any) -> None:
        text = json.dumps(vars(entry) | more, default=datetime.isoformat)
        self._storage.replace(f"{_FOLDER}/{name}", records.frame(text.encode()))

    def _record(self, name: str) -> dict[str, Any]:
        try:
            return json.loads(
                bytes(records.unframe(self._storage.read(f"{_FOLDER}/{name}") or b"", 0))
            )
        except Malformed as error:
            file = f"{self._storage.path}/{_FOLDER}/{name}"
            message = f"{file} is damaged. Delete it to read the rest of the history."
            raise damaged(file, str(error), message) from None

    def _read(self, name: str) -> Attempt:
        found: Any = self._record(name)
        found.pop("event_files", None)
        times = {
            key: found[key] and datetime.fromisoformat(found[key]) for key in ("started", "ended")
        }
        return Attempt(**found | times | {"edits": tuple(found["edits"])})


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    packages = {name: one for name, one in sys.modules.copy().items() if "." not in name}
    for name, module in sorted(packages.items()):
        if not name.startswith("_") and name not in sys.stdlib_module_names:
            version = getattr(module, "__dict__", {}).get("__version__")
            if isinstance(version, str):
                found[name] = str(version)
    return found


@functools.cache
def _commit() -> str | None:
    """A notebook has no file, and runs in its own folder."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    command = ["git", "-C", os.path.dirname(script or "") or ".", "rev-parse", "--verify", "HEAD"]
    try:
        result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if result.returncode else result.stdout.decode().strip()
