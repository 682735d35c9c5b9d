"""A reader's `fields`: the streams in it, and copies of it with other values in their places."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from simlog.data._ragged import ListStream
from simlog.data._streams import DataStream, SourceStream, as_stream
from simlog.data._windows import NeededNames
from simlog.errors import InputError
from simlog.struct import Trace, Walk, rebuild

# Makes one node of a batch, and takes a value from the iterator for each stream below it.
_Make = Callable[[Iterator[Any]], Any]


def _is_field(value: Any) -> bool:
    return isinstance(value, str | DataStream)


class Fields:
    def __init__(self, fields: Any) -> None:
        # A copy, so that the caller may go on to change the original.
        self._struct = Walk().map(lambda leaf: leaf.value, Trace(fields), validate=False)
        leaves = list(Walk().leaves(Trace(self._struct)))
        self.given = {leaf.path(): leaf.value for leaf in leaves}
        self.listed = {path for path, one in self.given.items() if isinstance(one, ListStream)}
        self.streams = [as_stream(leaf.value) for leaf in leaves if _is_field(leaf.value)]
        if not self.streams:
            raise InputError(
                "fields holds no leaf name and no stream, so there is nothing to read. To read "
                "states like `state`, pass simlog.struct.names(state)."
            )
        self._make = _maker(Trace(self._struct))

    def graph(self) -> Iterator[DataStream]:
        return (one for top in self.streams for one in top._graph())

    @functools.cached_property
    def needs(self) -> NeededNames:
        kinds = zip(*(one._needs for one in self.graph()), strict=True)
        return NeededNames(*(tuple(dict.fromkeys(itertools.chain(*kind))) for kind in kinds))

    @functools.cached_property
    def are_leaves(self) -> bool:
        """Whether the streams are just `needs.leaves`, in that order."""
        is_plain = all(type(stream) is SourceStream for stream in self.streams)
        return is_plain and len(self.streams) == len(self.needs.leaves)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fields, (self._struct,)

    def filled(self, values: Iterable[Any]) -> Any:
        """The struct with one of `values` for each of `streams`."""
        return self._make(iter(values))


def _maker(node: Trace) -> _Make:
    """Walking the struct anew for each example would cost as much as reading small leaves."""
    walk = Walk()
    kind = walk.kind(node)
    if node.is_constant or (kind is None and not _is_field(node.value)):
        return lambda values: node.value
    if kind is None:
        return next
    makers = [(child.key, _maker(child)) for child in walk.children(kind, node)]
    # A class's checks are meant for one state, and a batch has more axes.
    join = functools.partial(rebuild, kind, node, validate=False)
    return lambda values: join({key: make(values) for key, make in makers})
