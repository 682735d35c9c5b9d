"""Taking turns between machines that share nothing but an object store."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from simlog._storage._remote import Remote
from simlog.errors import StorageError

_RENEW_SECONDS = 5.0
_STALE_SECONDS = 60.0
_POLL_SECONDS = 0.5


@contextlib.contextmanager
def lease(storage: Remote, name: str, owner: str, is_done: Callable[[], bool]) -> Iterator[bool]:
    """Wait until a job is done or is ours to do, and yield whether it is ours.

    The holder keeps changing the file `<name>.<turn>`. Whoever sees it stand still takes the next
    turn, so no clocks are compared. A new process of the same `owner` takes over at once.
    """
    turn = _acquire(storage, name, owner, is_done)
    if turn is None:
        yield False
        return
    stop = threading.Event()

    def renew() -> None:
        while not stop.wait(_RENEW_SECONDS):
            with contextlib.suppress(StorageError):  # The job's own requests report an outage.
                storage.replace(f"{name}.{turn}", _stamp(owner))

    with ThreadPoolExecutor(1, "simlog-lease") as renewer:
        renewing = renewer.submit(renew)
        try:
            yield not is_done()
        finally:
            stop.set()
    renewing.result()
    for earlier in range(turn + 1):
        storage.delete(f"{name}.{earlier}")


def _stamp(owner: str) -> bytes:
    return f"{owner} {secrets.token_hex(8)}".encode()


def _acquire(storage: Remote, name: str, owner: str, is_done: Callable[[], bool]) -> int | None:
    turn = 0
    while True:
        try:
            if storage.create(f"{name}.{turn}", _stamp(owner)):
                return turn
        except StorageError:
            if is_done():  # The holder removed its file between our two requests.
                return None
            raise
        seen, since = None, time.monotonic()
        while storage.read(f"{name}.{turn + 1}") is None:
            if is_done():
                return None
            stamp = storage.read(f"{name}.{turn}") or b""
            if stamp != seen:
                seen, since = stamp, time.monotonic()
            if stamp.startswith(f"{owner} ".encode()) or time.monotonic() - since > _STALE_SECONDS:
                break
            time.sleep(_POLL_SECONDS)
        turn += 1
