"""Which examples make up each batch, and their random choices: pure functions of seed and epoch.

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


def epoch_key(seed: int, epoch: int) -> int:
    return int.from_bytes(hashlib.sha512(f"seed {seed} epoch {epoch}".encode()).digest()[:8])


def draw(key: int, index: int) -> int:
    """512 random bits for an example."""
    return int.from_bytes(hashlib.sha512(b"%d example %d" % (key, index)).digest())


class Order(NamedTuple):
    """An epoch is one sequence of examples, which is dealt to the shards step by step.

    So a number of examples says how far all ranks have come, however many there are.
    """

    examples: int
    batch_size: int
    last: str
    shuffle: bool
    seed: int
    shard: int
    shards: int
    even: bool
    dropped: int  # the examples that are not in the sequence, so that shards are equal
    given: int = 0  # those at its start that an earlier process has given
    first: int = 0  # the batch that changes places with the first

    @property
    def kept(self) -> int:
        return self.examples - self.dropped

    @property
    def _is_last_step_shared(self) -> bool:
        """Whether the last step takes a round from the one before, to have one for each shard."""
        full, rest = divmod(self.kept - self.given, self.batch_size * self.shards)
        return self.last == "clip" and 0 < rest < self.shards and full > 0 and self.batch_size > 1

    @property
    def batches(self) -> int:
        """The same for all shards where possible, since DDP waits for each at every step."""
        full, rest = divmod(self.kept - self.given, self.batch_size * self.shards)
        if not rest or self.last == "skip":
            return full
        if self.last == "wrap":
            return full + (self.shard < self.kept)
        if rest >= self.shards or self._is_last_step_shared:
            return full + 1
        return full + (self.shard < rest and not self.even)

    @property
    def steps(self) -> int:
        """The batches of the shard that has most."""
        return self._replace(shard=0).batches

    def edges(self, numbers: Any) -> Any:
        """Where in the sequence these steps begin."""
        rounds = numbers * self.batch_size
        if self._is_last_step_shared:
            rounds = rounds - (numbers == self.steps - 1)
        return np.where(numbers < self.steps, self.given + rounds * self.shards, self.kept)

    def batch(self, epoch: int, number: int) -> NDArray[np.int64]:
        if self.first and number in (0, self.first):
            number = self.first - number
        # Permuting costs nearly the same for one position as for a thousand.
        together = max(_PIECE // self.batch_size, 1)
        piece, inside = divmod(number, together)
        indices, ends = _piece(self, epoch, piece * together, together)
        return indices[ends[inside] : ends[inside + 1]]

    def indices(self, epoch: int, chosen: NDArray[np.int64]) -> NDArray[np.int64]:
        """The examples at these positions of an epoch's sequence."""
        if self.shuffle:
            chosen = permute(chosen, self.kept, f"seed {self.seed} epoch {epoch}")
        if not self.dropped:
            return chosen
        # The dropped examples are a block that moves round a ring, so each has its turn.
        start = (self.kept - epoch * self.dropped) % self.examples
        chosen = chosen + max(start - self.kept, 0) + self.dropped * (chosen >= start)
        return permute(chosen, self.examples, f"seed {self.seed} ring") if self.shuffle else chosen


@functools.lru_cache(maxsize=8)
def _piece(order: Order, epoch: int, first: int, count: int) -> tuple[NDArray[np.int64], list[int]]:
    """The examples of some successive batches, and the bounds between those."""
    numbers = np.arange(first, min(first + count, order.batches) + 1)
    edges = order.edges(numbers)
    positions = np.arange(edges[0] + order.shard, edges[-1], order.shards)
    ends = np.searchsorted(positions, edges)
    if order.last != "clip":
        ends = (numbers - first) * order.batch_size
        length = len(range(order.shard, order.kept, order.shards))
        filling = order.shard + order.shards * (np.arange(ends[-1] - len(positions)) % length)
        positions = np.concatenate([positions, filling])
    return order.indices(epoch, positions), ends.tolist()
