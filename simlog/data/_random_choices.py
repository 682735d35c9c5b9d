"""An example's random choices: a pure function of the seed, the epoch and its index.

As with the order of the batches, a resumed run depends on these numbers, so they never change.
"""

import hashlib
import multiprocessing
import multiprocessing.context
import os
import secrets
from typing import Any


def epoch_key(seed: int, epoch: int) -> int:
    return int.from_bytes(hashlib.sha512(f"seed {seed} epoch {epoch}".encode()).digest()[:8])


def draw(key: int, index: int) -> int:
    """512 random bits."""
    return int.from_bytes(hashlib.sha512(b"%d example %d" % (key, index)).digest())


class SharedEpochKey:
    """The key of the epoch that `set_epoch` chose.

    A DataLoader's persistent workers keep the copy of the reader that they began with. So the key
    lies in memory that child processes share, until one of them sets its own.
    """

    def __init__(self, key: int) -> None:
        self._own(key)

    def _own(self, key: int) -> None:
        self._process, self._last = os.getpid(), key
        # Once the parent has dropped its reader, the memory may go to another. The token tells.
        self._token = secrets.randbits(64) | 1
        self._cell = multiprocessing.RawArray("Q", [key, self._token])

    def get(self) -> int:
        key, token = self._cell[:]
        if token == self._token:
            self._last = key
        return self._last

    def set(self, key: int) -> None:
        if self._process == os.getpid():
            self._cell[0] = self._last = key
        else:
            self._own(key)

    def __reduce__(self) -> tuple[Any, ...]:
        if multiprocessing.context.get_spawning_popen() is None:
            return SharedEpochKey, (self.get(),)
        return object.__new__, (SharedEpochKey,), vars(self)
