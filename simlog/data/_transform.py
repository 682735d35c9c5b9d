"""The user's own function of an example, and the stacking of what it returns."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simlog._model import join
from simlog.arrays import to_numpy
from simlog.data._columns import BatchRequest
from simlog.data._fields import Fields
from simlog.data._ragged import ListStream
from simlog.data._streams import DataStream
from simlog.errors import InputError, InputTypeError
from simlog.struct import Trace, Walk, rebuild, where


class Transform:
    def __init__(self, function: Callable[[Any, np.random.Generator], Any], fields: Fields) -> None:
        if not callable(function):
            raise InputTypeError(f"transform is a function of (example, rng), not {function!r}.")
        self._function, self._fields = function, fields

    def examples(self, request: BatchRequest, windowed: bool) -> list[Any]:
        """The function gets each example by itself, so it may even out shapes that differ."""
        results = []
        for number, draw in enumerate(request.draws):
            given = example_of(self._fields, request, number, windowed)
            # The low bits have chosen the crop and the symmetries.
            rng = np.random.default_rng(draw >> 384)
            try:
                results.append(self._function(given, rng))
            except Exception as error:
                error.add_note(f"in the transform of the example at {request.place(number, 0)}")
                raise
            if results[-1] is None:
                raise InputTypeError("The transform returned None. It must return the example.")
            if any(map(_runs_backwards, Walk().leaves(result := Trace(results[-1])))):
                results[-1] = Walk().map(_forwards, result, validate=False)
        return results

    def stacked(self, examples: Sequence[Any], request: BatchRequest) -> Any:
        return self._stacked(list(map(Trace, examples)), request)

    def _stacked(self, nodes: list[Trace], request: BatchRequest) -> Any:
        walk, first = Walk(), nodes[0]
        values = [node.value for node in nodes]
        given = self._fields.given.get(first.path())
        if isinstance(given, ListStream):
            return values
        if first.is_constant or all(value is given for value in values):
            return first.value  # What the fields pass through has no batch axis.
        kinds = list(map(walk.kind, nodes))
        children = [
            kind and {child.key: child for child in walk.children(kind, node)}
            for kind, node in zip(kinds, nodes, strict=True)
        ]
        arrays = [
            None if kind else to_numpy(value) for kind, value in zip(kinds, values, strict=True)
        ]
        forms = [
            f"the shape {array.shape}" if below is None else f"the items {sorted(map(str, below))}"  # type: ignore[union-attr]
            for below, array in zip(children, arrays, strict=True)
        ]
        for number, form in enumerate(forms):
            if form != forms[0]:
                raise InputError(
                    f"Cannot stack what the transform returned at {where(first)}: it has "
                    f"{forms[0]} for {request.place(0, 0)} and {form} for "
                    f"{request.place(number, 0)}."
                )
        if kinds[0] is None:
            return join(arrays, where(first))
        below: Any = children
        stacks = {key: self._stacked([one[key] for one in below], request) for key in below[0]}
        return rebuild(kinds[0], first, stacks, validate=False)


def _runs_backwards(leaf: Trace) -> bool:
    """As `x[::-1]` does in memory, which torch refuses."""
    return isinstance(leaf.value, np.ndarray) and min(leaf.value.strides, default=0) < 0


def _forwards(leaf: Trace) -> Any:
    return leaf.value.copy() if _runs_backwards(leaf) else leaf.value


def example_of(fields: Fields, request: BatchRequest, number: int, windowed: bool) -> Any:
    """One example of a batch whose examples may not stack. Its arrays may be changed in place."""
    return fields.filled([_own(one, request, number, windowed) for one in fields.streams])


def _own(stream: DataStream, request: BatchRequest, number: int, windowed: bool) -> Any:
    column = stream._column(request)
    row = column.cells[number]
    if isinstance(stream, ListStream):
        row = [cell.copy() if isinstance(cell, np.ndarray) else cell for cell in row]
    elif isinstance(row, np.ndarray):
        row = row.copy()
    else:
        row = join(row, f"{stream!r} in {request.place(number, None)}")
    return row if windowed and column.per_frame else row[0]
