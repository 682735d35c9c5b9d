"""Caches of what follows from a state's structure, with one bound on their size between them.

An entry is as large as its structure, so a bound on their number bounds nothing: a list that grows
to thousands of items would leave hundreds of MB behind. Misses are weighed, and all the caches are
emptied when they are too heavy. Emptying needs no record of use, so a hit runs no Python code.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_ENTRIES = 512  # in each cache, for the structures that weigh next to nothing
_NODES = 100_000  # in all caches, at about 200 bytes each
_ENTRIES_A_STATE = 8  # about so many are made by writing one state and reading it


class _Budget:
    """Without a lock, which a fork could inherit: a race only misses the weight of one entry."""

    def __init__(self) -> None:
        self.caches: list[Any] = []
        self._total = self._heaviest = 0

    def add(self, nodes: int) -> None:
        self._total += nodes
        self._heaviest = max(self._heaviest, nodes)
        # Two states must fit however large they are.
        if self._total > max(_NODES, 2 * _ENTRIES_A_STATE * self._heaviest):
            self._total = self._heaviest = nodes
            for cache in self.caches:
                cache.cache_clear()


_budget = _Budget()


def structure_cache(
    nodes: Callable[..., int], *, unique: bool = False
) -> Callable[[Function], Function]:
    """Like `lru_cache`, for positional arguments. From those, `nodes` tells an entry's rough size.

    With `unique`, equal arguments give the same object for as long as anything holds it. So results
    can be compared with `is`, and a job that holds them never pays for them twice.
    """

    def decorate(function: Function) -> Function:
        alive: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()

        @functools.lru_cache(_ENTRIES)
        @functools.wraps(function, updated=())
        def cached(*arguments: Any) -> Any:
            if not unique:
                result = function(*arguments)
            elif (result := alive.get(arguments)) is None:
                result = alive.setdefault(arguments, function(*arguments))
            _budget.add(nodes(*arguments))
            return result

        _budget.caches.append(cached)
        return cast(Function, cached)

    return decorate
