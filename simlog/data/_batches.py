"""The iterator over batches, with its position and its threads, and the loader of epochs."""

import collections
import copy
import os
import sys
import threading
import types
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from time import perf_counter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from simlog._model import whole_number
from simlog._storage import thread_count
from simlog.data._order import Order
from simlog.errors import InputError, InputTypeError, warn
from simlog.tracing import span

# Shorter work between two batches hides hardly more than handing a batch over costs.
_WORK_SECONDS = 1e-3
_WORK_SHARE = 0.1  # of the wait for a batch; merely freeing a large one takes milliseconds


class Consumer:
    """Whether the loop that takes the batches does any work to hide their loading behind.

    If it does none, threads cost up to half as much again as loading in the loop's own.
    """

    def __init__(self) -> None:
        self.is_working = True
        self._was_long = True

    def note(self, away: float, waited: float) -> None:
        """It was `away` for so many seconds since its last batch, and `waited` for this one."""
        is_long = away > max(_WORK_SECONDS, _WORK_SHARE * waited)
        if is_long == self._was_long:  # One odd gap may be the scheduler's doing.
            self.is_working = is_long
        self._was_long = is_long


class Batches(Iterator[Any]):
    """The iterator that `BatchReader.all_batches` returns. It gives each batch to one thread.

    `len` is the number of batches in an epoch. As a context manager, it closes itself.
    """

    def __init__(
        self,
        load: Callable[[int, NDArray[np.int64]], Any],
        fingerprint: Callable[[], str],
        order: Order,
        epoch: int,
        loop: bool,
        prefetch: int,
        consumer: Consumer | None,
    ) -> None:
        """A private constructor. Without `consumer`, it always reads ahead."""
        self._read = load
        self._fingerprint = fingerprint
        self._order = order
        self._loop = loop
        self._prefetch = prefetch
        self._consumer = consumer
        self._left_at: float | None = None  # when the consumer took its last batch
        self._position = epoch, 0  # with the batches of that epoch that the consumer has had
        self._closed = False
        self._finished_by: int | None = None  # the thread that took the last batch
        self._ahead: collections.deque[Future[Any]] = collections.deque()  # from the next batch on
        # Not the storage's helpers: a stream's function may block, and there may be none.
        self._pool: ThreadPoolExecutor | None = None
        self._lock = threading.RLock()
        self._process = os.getpid()

    @property
    def epoch(self) -> int:
        """The epoch of the batch that was given last; before any, the first epoch."""
        return self._position[0]

    def __len__(self) -> int:
        """The number of batches in the epoch, given or not."""
        if self._loop:
            raise InputTypeError("With loop=True the batches never end, so they have no length.")
        return self._order.batches

    def __bool__(self) -> bool:
        return self._order.batches > 0

    def __iter__(self) -> Self:
        if self._finished_by == threading.get_ident():
            warn(
                "These batches were used up in an earlier pass, so this one is empty. all_batches "
                "gives one epoch. For a new epoch at each pass, use reader.loader(...)."
            )
        return self

    def _load(self, epoch: int, number: int) -> Any:
        return self._read(epoch, self._order.batch(epoch, number))

    def _upcoming(self, skip: int) -> tuple[int, int] | None:
        """The epoch and the number of the batch that comes `skip` after the next."""
        epoch, number = self._position
        number += skip
        if not self._loop:
            return (epoch, number) if number < self._order.batches else None
        epochs, number = divmod(number, self._order.batches)
        return epoch + epochs, number

    def _own_lock(self) -> threading.RLock:
        if self._process != os.getpid():  # Threads do not survive a fork, and one may have held it.
            self._pool, self._lock, self._process = None, threading.RLock(), os.getpid()
            self._ahead.clear()
        return self._lock

    def __next__(self) -> Any:
        with self._own_lock():
            return self._next()

    def _next(self) -> Any:
        position = None if self._closed else self._upcoming(0)
        if position is None:
            self._stop_threads()
            raise StopIteration
        with span("load batch", category="data"):
            try:
                batch = self._take(position)
            except BaseException as error:
                # The position stays, so that no batch is ever passed over.
                self._stop_threads(wait=isinstance(error, Exception))
                if isinstance(error, StopIteration):  # It would end the epoch without a word.
                    raise RuntimeError("A stream's function raised StopIteration.") from error
                raise
        self._position = position[0], position[1] + 1
        if self._upcoming(0) is None:
            self._finished_by = threading.get_ident()
        return batch

    def _take(self, position: tuple[int, int]) -> Any:
        if not self._prefetch:
            return self._load(*position)
        asked_at = perf_counter()
        if self._consumer is None or self._consumer.is_working:
            self._read_ahead()
        batch = self._ahead.popleft().result() if self._ahead else self._load(*position)
        left_at, self._left_at = self._left_at, perf_counter()
        if self._consumer is not None and left_at is not None:
            self._consumer.note(asked_at - left_at, self._left_at - asked_at)
        return batch

    def _read_ahead(self) -> None:
        if self._pool is None:
            threads = min(self._prefetch, thread_count())
            self._pool = ThreadPoolExecutor(threads, thread_name_prefix="simlog-batches")
        while len(self._ahead) <= self._prefetch and (position := self._upcoming(len(self._ahead))):
            indices = self._order.batch(*position)
            self._ahead.append(self._pool.submit(self._read, position[0], indices))

    def _stop_threads(self, wait: bool = True) -> None:
        pool, self._pool = self._pool, None
        self._ahead.clear()
        if pool is not None and self._process == os.getpid():
            pool.shutdown(wait, cancel_futures=True)

    def _settings(self) -> dict[str, Any]:
        # Without the shard's index, so that all ranks can resume from the state that one saved.
        return {key: value for key, value in self._order._asdict().items() if key != "shard"}

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches given so far.

        Returns:
            JSON data for `load_state_dict`. One rank's serves all ranks.
        """
        epoch, given = self._position
        return {"epoch": epoch, "batch": given, **self._settings(), "scenes": self._fingerprint()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved position.

        Args:
            state: What `state_dict` returned, in this process or in an earlier one.

        Raises:
            InputError: The position was saved on other scenes, or with other settings.
        """
        if not isinstance(state, Mapping) or {"epoch", "batch", *self._settings()} - state.keys():
            raise InputError(f"load_state_dict takes what state_dict returned, not {state!r}.")
        for key, value in self._settings().items():
            if state[key] != value:
                raise InputError(
                    f"The position was saved with {key}={state[key]!r}, but here {key}={value!r}, "
                    "so examples would be repeated or missed. Use the same scenes and settings, "
                    "or start an epoch with all_batches(epoch=...)."
                )
        # Positions from before there were fingerprints have none.
        if "scenes" in state and state["scenes"] != self._fingerprint():
            raise InputError(
                "The position was saved on other scenes, on the same in another order, or on other "
                "windows of them, so examples would be repeated or missed. Use the same scenes and "
                "split, or start an epoch with all_batches(epoch=...)."
            )
        epoch = whole_number("The saved epoch", state["epoch"], 0)
        given = whole_number("The saved batch", state["batch"], 0)
        with self._own_lock():
            self._stop_threads()
            self._position, self._closed, self._finished_by = (epoch, given), False, None

    def close(self) -> None:
        """End the iteration and its threads. Dropping the iterator does so too."""
        with self._own_lock():
            self._closed = True
            self._stop_threads()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pool": None, "_ahead": collections.deque(), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock(), _process=os.getpid())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copy.copy(self)  # A position of its own in the same reader.

    def __del__(self) -> None:
        self._stop_threads(wait=False)  # The collector may run in one of those threads.


class Loader:
    """The iterable that `BatchReader.loader` returns. Each pass over it is the next epoch.

    `len` is the number of batches in an epoch. `Scene.checkpoint` and Lightning save its position.
    """

    def __init__(self, begin: Callable[..., Batches], epoch: int) -> None:
        """A private constructor. `begin(epoch=n)` gives the batches of an epoch."""
        self._begin, self._first = begin, epoch
        self._batches = begin(epoch=epoch)
        self._is_used = False  # whether a pass has had `_batches`

    @property
    def epoch(self) -> int:
        """The epoch of the batch that was given last; before any, that of the next pass."""
        return self._batches.epoch

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return len(self._batches)

    def __bool__(self) -> bool:
        return bool(self._batches)

    @property
    def sampler(self) -> Any:
        """Lightning tells this its epoch, as it restores no loader's state between two epochs."""
        return types.SimpleNamespace(set_epoch=self._catch_up)

    @property
    def batch_sampler(self) -> None:
        """None. Lightning asks a loader for validation or prediction for it."""

    def _catch_up(self, passes: int) -> None:
        order = self._batches._order
        if order.shuffle and order.shards == 1 and _torch_ranks() > 1:
            warn(
                "Lightning does not shard this loader, so each rank gets all of its examples. "
                "Pass shard=(trainer.global_rank, trainer.world_size)."
            )
        if self._first + passes > self.epoch + self._is_used:
            self._batches, self._is_used = self._begin(epoch=self._first + passes), False

    def __iter__(self) -> Iterator[Any]:
        return _SharedPass(self._pass())

    def _pass(self) -> Generator[Any, None, None]:
        # A generator, so that a pass begins with its first batch: Lightning calls iter() to check.
        if self._is_used:
            self._batches = self._begin(epoch=self.epoch + 1)
        self._is_used = True
        with self._batches as batches:
            yield from batches

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches given so far.

        Returns:
            JSON data for `load_state_dict`. One rank's serves all ranks.
        """
        return self._batches.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next pass give the rest of the saved epoch, or else all of the next.

        Args:
            state: What `state_dict` returned, in this process or in an earlier one.

        Raises:
            InputError: The position was saved on other scenes, or with other settings.
        """
        batches = self._begin(epoch=0)
        batches.load_state_dict(state)
        if batches._upcoming(0) is None:
            batches = self._begin(epoch=batches.epoch + 1)
        self._batches, self._is_used = batches, False

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)
        twin._batches = copy.copy(self._batches)
        return twin


class _SharedPass(Iterator[Any]):
    """Lets threads take turns at a generator, which would raise if two ran it at once."""

    def __init__(self, batches: Generator[Any, None, None]) -> None:
        self._batches, self._lock = batches, threading.Lock()

    def __next__(self) -> Any:
        with self._lock:
            return next(self._batches)

    def close(self) -> None:
        with self._lock:
            self._batches.close()


def _torch_ranks() -> int:
    group = sys.modules.get("torch.distributed")
    if group is None or not (group.is_available() and group.is_initialized()):
        return 1
    return group.get_world_size()
