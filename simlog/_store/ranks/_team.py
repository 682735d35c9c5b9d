"""The ranks, and the one exchange that they make: all report to the first, and it answers."""

import abc
import atexit
import contextlib
import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from simlog._storage import is_in_handler
from simlog.errors import InputError, InputTypeError, SimlogError

Own = TypeVar("Own")
Verdict = TypeVar("Verdict")


class _Failure(NamedTuple):
    """An exception as it travels. Another library's may not survive pickling."""

    rank: int
    kind: type[SimlogError]
    arguments: tuple[Any, ...]
    attributes: dict[str, Any]

    @classmethod
    def of(cls, rank: int, error: Exception) -> "_Failure":
        if not isinstance(error, SimlogError):
            return cls(rank, SimlogError, (f"On rank {rank}: {error!r}",), {})
        *errno, message = error.args
        return cls(rank, type(error), (*errno, f"On rank {rank}: {message}"), vars(error))

    def error(self) -> SimlogError:
        error = self.kind(*self.arguments)
        vars(error).update(self.attributes)
        return error


class Team(abc.ABC):
    rank: int
    size: int
    _shared_error: BaseException | None = None

    @abc.abstractmethod
    def _gather(self, value: Any) -> list[Any] | None:
        """Each rank's value on the first, and None on the others."""

    @abc.abstractmethod
    def _broadcast(self, value: Any) -> Any: ...

    def agree(
        self, call: str, own: Callable[[], Own], decide: Callable[[list[Own]], Verdict]
    ) -> Verdict:
        """Each rank runs `own`, the first runs `decide` on the results, and all get its verdict.

        An error in either is raised on every rank, as is a `call` that not all have made.
        """
        if is_in_handler():
            raise InputError(
                f"{call} is collective, so a signal handler cannot call it: the other ranks may be "
                "anywhere. Set a flag in the handler, agree on it in the loop, and call it there."
            )
        error, report, decision = None, None, None
        try:
            report = own()
        except Exception as caught:
            error = caught
        reports = self._gather(
            (call, _Failure.of(self.rank, error) if error is not None else report)
        )
        if reports is not None:
            try:
                decision = _decided(reports, decide)
            except Exception as caught:
                error, decision = caught, _Failure.of(0, caught)
        decision = self._broadcast(decision)
        if isinstance(decision, _Failure):
            self._shared_error = (
                error if error is not None and decision.rank == self.rank else decision.error()
            )
            raise self._shared_error
        return decision

    def on_first(self, call: str, act: Callable[[], Verdict], *arguments: Any) -> Verdict:
        """The first rank acts for all, once all have given the same `arguments`."""

        def decide(given: list[str]) -> Verdict:
            require_same(call, given)
            return act()

        return self.agree(call, lambda: repr(arguments), decide)

    def on_each(self, call: str, act: Callable[[], Own]) -> Own:
        """Each rank acts, and keeps its result if none has failed."""
        results: list[Own] = []
        self.agree(call, lambda: results.append(act()), lambda _: None)
        return results[0]

    def left_by(self, error: BaseException, *, is_shared: bool) -> None:
        """This rank leaves a scene by an exception, which the others may know nothing of."""
        if is_shared:
            self._shared_error = error


def _decided(reports: list[tuple[str, Any]], decide: Callable[[list[Any]], Any]) -> Any:
    for rank, (call, _) in enumerate(reports):
        if call != reports[0][0]:
            raise InputError(
                f"Rank 0 has called {reports[0][0]}, and rank {rank} {call}. All ranks must make "
                "the same collective calls, in the same order."
            )
    failures = (report for _, report in reports if isinstance(report, _Failure))
    return next(failures, None) or decide([report for _, report in reports])


def require_same(call: str, given: list[Any]) -> None:
    for rank, one in enumerate(given):
        if one != given[0]:
            raise InputError(
                f"All ranks must give {call} the same arguments, but rank 0 gave {given[0]}, and "
                f"rank {rank} {one}."
            )


class _Mpi(Team):
    _left_by: BaseException | None = None  # since the last exchange

    def __init__(self, comm: Any) -> None:
        self._comm, self.rank, self.size = comm, comm.Get_rank(), comm.Get_size()

    def _gather(self, value: Any) -> list[Any] | None:
        self._left_by = None
        return self._comm.gather(value)

    def _broadcast(self, value: Any) -> Any:
        return self._comm.bcast(value)

    def left_by(self, error: BaseException, *, is_shared: bool) -> None:
        super().left_by(error, is_shared=is_shared)
        if error is not self._shared_error and self.size > 1:
            self._left_by = error if isinstance(error, SystemExit) else Exception()
            atexit.unregister(self._at_exit)
            atexit.register(self._at_exit)

    def _at_exit(self) -> None:
        """A rank that ends waits for all others, which by then may be waiting for it in a write."""
        from mpi4py import MPI, run

        if self._left_by is None or MPI.Is_finalized():
            return
        is_exit, status = isinstance(self._left_by, SystemExit), getattr(self._left_by, "code", 0)
        if status or hasattr(sys, "last_value"):  # The exception was not caught.
            run.set_abort_status(status if type(status) is int and status else 1)
        elif is_exit and self._comm:  # Either all have exited, or the others now get an error.
            with contextlib.suppress(SimlogError):
                self.on_each("sys.exit", bool)


class _Jax(Team):
    """JAX's processes exchange only arrays, all of one shape, and each new shape is compiled."""

    _SHORT = 4096

    def __init__(self) -> None:
        import jax
        from jax.experimental.multihost_utils import process_allgather

        self._allgather = process_allgather
        self.rank, self.size = jax.process_index(), jax.process_count()

    def _exchange(self, value: Any) -> list[bytes]:
        data, room = pickle.dumps(value), self._SHORT
        data = len(data).to_bytes(8, "little") + data
        while True:
            rows = np.asarray(self._allgather(np.frombuffer(data[:room].ljust(room), np.uint8)))
            longest = 8 + max(int.from_bytes(row[:8].tobytes(), "little") for row in rows)
            if longest <= room:
                return [row[8:].tobytes() for row in rows]
            room = 1 << longest.bit_length()

    def _gather(self, value: Any) -> list[Any] | None:
        found = self._exchange(value)
        return None if self.rank else list(map(pickle.loads, found))

    def _broadcast(self, value: Any) -> Any:
        return pickle.loads(self._exchange(value)[0])


def team_of(comm: Any) -> Team:
    if isinstance(comm, str) and comm == "jax":
        if "jax" not in sys.modules:
            raise InputError("comm='jax' needs jax.distributed.initialize to have been called.")
        return _Jax()
    if not all(hasattr(comm, name) for name in ("Get_rank", "Get_size", "gather", "bcast")):
        raise InputTypeError(f"comm must be an mpi4py communicator or 'jax', not {comm!r}.")
    if not comm or (hasattr(comm, "Is_inter") and comm.Is_inter()):
        raise InputError("comm must hold the ranks that write, and so be neither null nor inter.")
    return _Mpi(comm)
