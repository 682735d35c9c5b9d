"""Which examples make up each batch: a pure function of the seed and the epoch.

Saved positions and seeded splits depend on these numbers, so they must never change. That is why
they come from integer arithmetic, and not from NumPy's generators, whose streams may.
"""

import functools
import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Up to this size a permutation is a table. A Feistel network mixes few bits poorly.
_TABLE = 1 << 16
_PIECE = 1024


def _mix(x: NDArray[Any]) -> NDArray[np.uint64]:
    """The finaliser of SplitMix64, a bijection."""
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


def _round_keys(key: str) -> NDArray[np.uint64]:
    return np.frombuffer(hashlib.sha512(key.encode()).digest(), "<u8")


@functools.lru_cache(maxsize=8)
def _table(size: int, key: str) -> NDArray[np.int64]:
    first, second = _round_keys(key)[:2]
    return np.argsort(_mix(_mix(np.arange(size, dtype=np.uint64) + first) ^ second))


def permute(positions: NDArray[np.int64], size: int, key: str) -> NDArray[np.int64]:
    """Some entries of the permutation of `range(size)` that `key` names, in bounded memory."""
    if size <= _TABLE:
        return _table(size, key)[positions]
    half = ((size - 1).bit_length() + 1) // 2
    mask = (1 << half) - 1
    values = positions.astype(np.uint64)
    pending = np.arange(len(values))
    while len(pending):  # The network permutes a power of four: walk on until inside `size`.
        left, right = values[pending] >> half, values[pending] & mask
        for round_key in _round_keys(key):
            left, right = right, left ^ (_mix(right + round_key) & mask)
        values[pending] = (left << half) | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)


class Order(NamedTuple):
    examples: int
    batch_size: int
    last: str
    shuffle: bool
    seed: int
    shard: int
    shards: int
    even: bool

    @property
    def dropped(self) -> int:
        return self.examples % self.shards if self.even else 0

    @property
    def length(self) -> int:
        """This shard's examples in an epoch."""
        return len(range(self.shard, self.examples - self.dropped, self.shards))

    @property
    def batches(self) -> int:
        full, rest = divmod(self.length, self.batch_size)
        return full + (rest > 0 and self.last != "skip")

    def batch(self, epoch: int, number: int) -> NDArray[np.int64]:
        # Permuting costs nearly the same for one position as for a thousand.
        together = max(_PIECE // self.batch_size, 1)
        piece, inside = divmod(number, together)
        indices = _piece(self, epoch, piece * together, together)
        return indices[inside * self.batch_size : (inside + 1) * self.batch_size]

    def indices(self, epoch: int, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """The examples at these positions of this shard's epoch."""
        kept = self.examples - self.dropped
        chosen = positions * self.shards + self.shard
        if self.shuffle:
            chosen = permute(chosen, kept, f"seed {self.seed} epoch {epoch}")
        if not self.dropped:
            return chosen
        # The dropped examples are a block that moves round a ring, so each has its turn.
        start = (kept - epoch * self.dropped) % self.examples
        chosen = chosen + max(start - kept, 0) + self.dropped * (chosen >= start)
        return permute(chosen, self.examples, f"seed {self.seed} ring") if self.shuffle else chosen


@functools.lru_cache(maxsize=8)
def _piece(order: Order, epoch: int, first: int, count: int) -> NDArray[np.int64]:
    stop = min(first + count, order.batches) * order.batch_size
    if order.last == "clip":
        stop = min(stop, order.length)
    return order.indices(epoch, np.arange(first * order.batch_size, stop) % order.length)
