"""Batches that can be passed over again and again: which epoch each pass gives."""

import copy
import sys
import threading
import types
from collections.abc import Generator, Iterator, Mapping
from typing import Any, Self

from simlog.data._batches import Batches, Position
from simlog.data._dataloader import SharedNumber, group_of_workers
from simlog.data._order import Order
from simlog.errors import warn


class Loader:
    """The iterable that `BatchReader.loader` returns. Each pass over it is the next epoch.

    A pass that takes only one batch is a look, and does not count. `len` is the number of batches
    in an epoch. `Scene.checkpoint` and Lightning save its position.
    """

    def __init__(self, batches: Batches) -> None:
        """A private constructor."""
        self._batches = batches  # those that gave the last batch
        self._first_epoch = batches.epoch
        self._running: Batches | None = None  # the pass that a loop is in, unless it is closed
        self._unfinished: Batches | None = None  # the last that was more than a look
        self._ends_epochs_early = False  # Its loop has broken off a pass, and begun another.
        self._next = batches._position  # where the next pass begins
        self._looks = 0  # in a row
        # A DataLoader's workers have copies of the loader. They note their last pass here, as a
        # name for it in the upper half, and the epoch after it in the lower.
        self._workers = SharedNumber()
        self._passes_as_worker = 0

    @property
    def epoch(self) -> int:
        """The epoch of the batch that was given last; before any, that of the next pass."""
        self._follow_workers()
        return self._batches.epoch

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return len(self._batches)

    def __bool__(self) -> bool:
        return bool(self._batches)

    def _start_of(self, epoch: int) -> Position:
        return Position(epoch, self._batches._order)

    def _go_to(self, position: Position) -> None:
        self._batches, self._next, self._looks = self._batches._at(position), position, 0
        self._running = self._unfinished = None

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
        if self._first_epoch + passes > self._next.epoch:
            self._go_to(self._start_of(self._first_epoch + passes))

    def _follow_workers(self) -> None:
        """They read ahead, so an epoch that they have begun counts as given."""
        after = self._workers.get() % 2**32
        if after > self._next.epoch and group_of_workers() is None:
            self._go_to(self._start_of(after - 1)._replace(is_over=True))
            self._next = self._start_of(after)

    def _start_in_worker(self, group: int) -> Position:
        """All workers of a pass get one epoch, whichever of them comes first."""
        self._passes_as_worker += 1
        name = group % 2**16 * 2**16 + self._passes_as_worker % 2**16
        last_name, after = divmod(self._workers.get(), 2**32)
        epoch = after - 1 if name == last_name else max(after, self._next.epoch)
        self._workers.set(name * 2**32 + epoch + 1)
        return self._next if epoch == self._next.epoch else self._start_of(epoch)

    def _start(self) -> Position:
        if (group := group_of_workers()) is not None:
            return self._start_in_worker(group)
        self._follow_workers()
        if not self._next.order.shuffle or self._looks < 2:
            return self._next
        # A loop that takes one batch from each pass needs new ones. They come from the same epoch
        # for as long as that has any, so that this rank's examples stay its own.
        epoch, order, number, _ = self._next
        order = order._replace(given=int(order.edges(number)))
        if self._looks > max(order.batches, 1):
            self._next, self._looks = self._start_of(epoch + 1), 1
            return self._next
        return Position(epoch, order._replace(first=self._looks - 1))

    def __iter__(self) -> Iterator[Any]:
        return _SharedPass(self._pass())

    def _pass(self) -> Generator[Any, None, None]:
        # A generator, so that a pass begins with its first batch: Lightning calls iter() to check.
        with self._batches._at(self._start()) as batches:
            outer = self._running  # A look may come in the middle of another pass.
            try:
                for number, batch in enumerate(batches):
                    self._batches = self._running = batches
                    if number:
                        self._ends_epochs_early |= self._unfinished not in (None, batches)
                        self._unfinished = batches
                        self._next, self._looks, outer = self._start_of(batches.epoch + 1), 0, None
                    else:
                        self._looks += 1
                    yield batch
            finally:
                if self._running is batches:
                    self._running = outer
        self._go_to(self._start_of(batches.epoch + 1))
        self._batches = batches

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was no look.

        After a `break`, it is the next epoch if an earlier pass has been broken off too.

        Returns:
            JSON data for `load_state_dict`. One rank's serves all ranks, however many there are.
        """
        self._follow_workers()
        last = self._running
        if last is None or last._closed:
            last = None if self._ends_epochs_early else self._unfinished
        if last is None:
            state = self._batches._at(self._next).state_dict()
            return state | {"looks": self._looks, "swap": None}
        _, order, number, _ = last._position
        swap = {"steps": _steps(order), "given": order.given, "first": order.first, "batch": number}
        # Until the batch that looks have put first is due, no count tells what is left.
        return last.state_dict() | {"looks": 0, "swap": swap if number <= order.first else None}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next pass give the rest of the saved epoch, or else all of the next.

        Args:
            state: What `state_dict` returned. The shards and the batch size may have been others.

        Raises:
            InputError: The position was saved on other scenes, or with another `shuffle` or `seed`.
        """
        batches = copy.copy(self._batches)
        batches.load_state_dict(state)
        saved, swap = batches._position, state.get("swap")  # Earlier releases had no looks.
        if swap and swap["steps"] == _steps(saved.order):
            order = saved.order._replace(given=swap["given"], first=swap["first"])
            saved = Position(saved.epoch, order, swap["batch"])
        elif not saved.order.given:
            saved = self._start_of(saved.epoch)
        self._go_to(saved if saved.order.steps else self._start_of(saved.epoch + 1))
        self._looks = state.get("looks", 0)
        self._workers.set(0)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)
        twin._batches, twin._workers = copy.copy(self._batches), copy.copy(self._workers)
        twin._running, twin._unfinished = copy.copy(self._running), copy.copy(self._unfinished)
        return twin


def _steps(order: Order) -> list[Any]:
    """A swap of two batches holds only for a rank that makes the same batches."""
    return [order.batch_size, order.last, order.shard, order.shards]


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
