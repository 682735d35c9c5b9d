"""Sorts fetches into what the graph evaluates, what is called and what passes through."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simlog import struct
from simlog.errors import InputError, InputTypeError
from simlog.session import Fetches, call
from simlog.struct import ItemCondition, Trace, where
from simlog.tf._library import graph_of, tf, unwrapped


class GraphFetches(Fetches):
    """`elements` are the tensors, variables and operations among the leaves."""

    def __init__(self, fetches: Any, item_condition: ItemCondition) -> None:
        super().__init__(fetches, item_condition)
        self.elements: list[Any] = []
        self.callables: list[int] = []
        self._positions: list[int] = []
        self._values = [leaf.value for leaf in self.leaves]
        for position, value in enumerate(self._values):
            if tf.is_symbolic_tensor(value) or graph_of(value := unwrapped(value)) is not None:
                self.elements.append(value)
                self._positions.append(position)
            elif isinstance(value, tf.Tensor | tf.Variable):
                self._values[position] = value.numpy()
            # A function in a constant field describes the state, as a boundary condition does.
            elif callable(value) and not self.leaves[position].is_constant:
                self.callables.append(position)

    def results(self, evaluated: list[Any], arguments: Mapping[str, Any]) -> Any:
        """The struct of results, given the values of `elements`."""
        for position, value in zip(self._positions, evaluated, strict=True):
            self._values[position] = value
        for position in self.callables:
            self._values[position] = call(self.leaves[position], arguments)
        return self.filled(self._values)

    def outputs(self) -> list[Any]:
        """The tensor behind each element. A variable's is its read."""
        if not self.elements:
            raise InputError("There is no graph tensor to watch among `tensors`.")
        for position, element in zip(self._positions, self.elements, strict=True):
            if not isinstance(element, tf.Tensor | tf.Variable):
                raise InputTypeError(
                    f"Cannot watch the {type(element).__name__} at {where(self.leaves[position])}. "
                    "Watch its tensors, such as operation.outputs."
                )
        return [graph_of(element).as_graph_element(element) for element in self.elements]

    def check_graph(self, graph: Any) -> None:
        """Name the leaf at fault, after TensorFlow has refused a fetch without naming it."""
        for position, element in zip(self._positions, self.elements, strict=True):
            if graph_of(element) is not graph:
                raise InputError(
                    f"The fetch at {where(self.leaves[position])} belongs to another graph than "
                    "the session. Build both inside the same `with graph.as_default():`."
                ) from None


class SummaryFetches(GraphFetches):
    """A `merged_summary`: v1 summary tensors, a struct of tensors and values, or a mix of them."""

    def __init__(self, summary: Any) -> None:
        super().__init__(summary, struct.VARIABLES)
        self.callables.clear()

    def summaries(self, evaluated: list[Any]) -> list[Any]:
        """The serialized summaries, then a struct of all else unless nothing is left."""
        serialized = []
        for index, position in enumerate(self._positions):
            if _is_summary(self.leaves[position]):
                serialized += np.ravel(np.asarray(evaluated[index], object)).tolist()
                evaluated[index] = None
        rest = self.results(evaluated, {})
        return serialized if all(one is None for one in self._values) else [*serialized, rest]


def _is_summary(leaf: Trace) -> bool:
    tensor = leaf.value
    if not tf.is_symbolic_tensor(tensor) or tensor.dtype != tf.string:
        return False
    # In a struct, a string is text unless a summary operation made it.
    return leaf.parent is None or "Summary" in tensor.op.type
