"""The user's own function of an example, and the stacking of what it returns."""

from collections.abc import Callable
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

Transform = Callable[[Any, np.random.Generator], Any]


def transformed(transform: Transform, example: Any, request: BatchRequest, number: int) -> Any:
    """The function gets each example by itself, so it may even out shapes that differ."""
    # The low bits have chosen the crop and the symmetries.
    rng = np.random.default_rng(request.draws[number] >> 384)
    try:
        result = transform(example, rng)
    except Exception as error:
        error.add_note(f"in the transform of the example at {request.place(number, 0)}")
        raise
    if result is None:
        raise InputTypeError("The transform returned None. It must return the example.")
    if any(map(_runs_backwards, Walk().leaves(Trace(result)))):
        return Walk().map(_forwards, Trace(result), validate=False)
    return result


def stacked(nodes: list[Trace], fields: Fields, request: BatchRequest) -> Any:
    """The batch of what a transform returned for each example, at one place of the struct."""
    walk, first = Walk(), nodes[0]
    values = [node.value for node in nodes]
    given = fields.given.get(first.path())
    if isinstance(given, ListStream):
        return values
    if first.is_constant or all(value is given for value in values):
        return first.value  # What the fields pass through has no batch axis.
    parts: list[Any] = []  # for each example an array, or a container's children
    forms = []
    for number, node in enumerate(nodes):
        if kind := walk.kind(node):
            parts.append({child.key: child for child in walk.children(kind, node)})
            forms.append(f"the items {sorted(map(str, parts[-1]))}")
        else:
            parts.append(to_numpy(node.value))
            forms.append(f"the shape {parts[-1].shape}")
        if forms[-1] != forms[0]:
            raise InputError(
                f"Cannot stack what the transform returned at {where(first)}: it has {forms[0]} "
                f"for {request.place(0, 0)} and {forms[-1]} for {request.place(number, 0)}."
            )
    if (kind := walk.kind(first)) is None:
        return join(parts, where(first))
    stacks = {key: stacked([one[key] for one in parts], fields, request) for key in parts[0]}
    return rebuild(kind, first, stacks, validate=False)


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
