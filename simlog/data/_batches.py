"""The iterator over batches, with its position and its threads."""

import collections
import copy
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from simlog._model import whole_number
from simlog._storage import thread_count
from simlog.data._order import Order
from simlog.errors import InputError, InputTypeError, warn
from simlog.tracing import span


class Position(NamedTuple):
    epoch: int
    order: Order  # of that epoch, which may have been begun with other shards or batches
    batch: int = 0  # the number of the next
    is_over: bool = False  # A shard may end a step before the others, so the number cannot tell.

    def indices(self) -> NDArray[np.int64]:
        """The examples of the next batch."""
        return self.order.batch(self.epoch, self.batch)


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
    ) -> None:
        """A private constructor."""
        self._load = load
        self._fingerprint = fingerprint
        self._order = order
        self._loop = loop
        self._prefetch = prefetch
        self._position = Position(epoch, order)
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
        return self._position.epoch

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

    def _upcoming(self, skip: int) -> Position | None:
        """That of the batch that comes `skip` after the next."""
        epoch, order, number, _ = self._position
        beyond = number + skip - order.batches
        if beyond < 0:
            return Position(epoch, order, number + skip) if skip else self._position
        if not self._loop:
            return None
        epochs, number = divmod(beyond, self._order.batches)
        return Position(epoch + 1 + epochs, self._order, number)

    def _at(self, position: Position) -> Self:
        """Another iterator over the same batches."""
        twin = copy.copy(self)
        twin._position, twin._closed, twin._finished_by = position, False, None
        return twin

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
            if not self._closed:
                self._position = self._position._replace(is_over=True)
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
        epoch, order, number, _ = position
        self._position = Position(epoch, order, number + 1)
        if not self._loop and number + 1 == order.batches:
            self._finished_by = threading.get_ident()
        return batch

    def _take(self, position: Position) -> Any:
        if not self._prefetch:
            return self._load(position.epoch, position.indices())
        if self._pool is None:
            threads = min(self._prefetch, thread_count())
            self._pool = ThreadPoolExecutor(threads, thread_name_prefix="simlog-batches")
        while len(self._ahead) <= self._prefetch and (later := self._upcoming(len(self._ahead))):
            # The task must not hold the iterator, whose end stops the threads.
            self._ahead.append(self._pool.submit(self._load, later.epoch, later.indices()))
        return self._ahead.popleft().result()

    def _stop_threads(self, wait: bool = True) -> None:
        pool, self._pool = self._pool, None
        self._ahead.clear()
        if pool is not None and self._process == os.getpid():
            pool.shutdown(wait, cancel_futures=True)

    def _settings(self) -> dict[str, Any]:
        return {key: getattr(self._order, key) for key in ("examples", "shuffle", "seed")}

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches given so far.

        Returns:
            JSON data for `load_state_dict`. One rank's serves all ranks, however many there are.
        """
        epoch, order, number, is_over = self._position
        given = order.kept if is_over else int(order.edges(number))
        place = {"epoch": epoch, "given": given, "dropped": order.dropped}
        return {**place, **self._settings(), "scenes": self._fingerprint()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved position. The shards and the batch size may be others.

        Args:
            state: What `state_dict` returned, in this process or in an earlier one.

        Raises:
            InputError: The position was saved on other scenes, or with another `shuffle` or `seed`.
        """
        try:
            epoch, given, dropped = _place(state)
            saved = {key: state[key] for key in self._settings()}
        except (KeyError, TypeError):
            raise InputError(
                f"load_state_dict takes what state_dict returned, not {state!r}."
            ) from None
        for key, value in self._settings().items():
            if saved[key] != value:
                raise InputError(
                    f"The position was saved with {key}={saved[key]!r}, but here {key}={value!r}, "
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
        order = self._order._replace(dropped=dropped, given=given)
        with self._own_lock():
            self._stop_threads()
            self._position, self._closed, self._finished_by = Position(epoch, order), False, None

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


def _place(state: Mapping[str, Any]) -> tuple[int, int, int]:
    """The epoch, and the examples that it has given and dropped."""

    def number(key: str, least: int = 0) -> int:
        return whole_number(f"The saved {key}", state[key], least)

    if "given" in state:
        given, dropped = number("given"), number("dropped")
    else:  # Earlier releases counted a shard's batches.
        shards, size = number("shards", 1), number("batch_size", 1)
        given, dropped = number("batch") * size * shards, number("examples") % shards
        dropped = dropped if state["even"] else 0
    return number("epoch"), min(given, number("examples") - dropped), dropped
