"""A BatchReader behind the string handle of a TensorFlow iterator."""

import time
from collections.abc import Iterator
from typing import Any

from simlog.data import BatchReader
from simlog.errors import InputError, InputTypeError
from simlog.session import Region
from simlog.struct import Trace, where
from simlog.tf._dataset import check_reader, fitted, on_demand
from simlog.tf._inputs import PRESENT, HandleSpec, handle_specs
from simlog.tf._library import tf, v1
from simlog.tf._matching import matches


class ReaderHandle:
    """`value` is the bytes to feed. TensorFlow asks for batches from its own threads."""

    def __init__(
        self,
        session: Any,
        placeholder: Any,
        reader: BatchReader,
        batch_size: int,
        options: dict[str, Any],
    ) -> None:
        check_reader(reader)
        self._expected = _handle_spec(session.graph, placeholder)
        for leaf, offered in self._pairs(reader.batch_spec()):
            self._check(leaf, offered)
        self._batches = reader.all_batches(batch_size, **options)
        # What the reader raised. TensorFlow passes on only its text.
        self.error: Exception | None = None
        # Receives the time spent on each batch, while a traced run feeds this handle.
        self.regions: list[Region] | None = None
        signature = tuple(leaf.value for leaf in PRESENT.leaves(Trace(self._expected.specs)))
        with session.graph.as_default(), tf.name_scope("reader"):
            iterator = v1.data.make_initializable_iterator(on_demand(self._elements, signature))
            session.run(iterator.initializer)
            self.value: bytes = session.run(iterator.string_handle())

    def close(self) -> None:
        self._batches.close()

    def _pairs(self, batch: Any) -> Iterator[tuple[Trace, Any]]:
        root = Trace(self._expected.specs)
        return matches(PRESENT, root, batch, lambda leaf: True, "The reader's `fields`")

    def _check(self, leaf: Trace, offered: Any) -> None:
        shape = getattr(offered, "shape", None)
        if shape is None:
            raise InputTypeError(
                f"The reader gives a {type(offered).__name__} at {where(leaf)}, where the graph "
                "needs an array. Put a leaf name or a stream there."
            )
        if not leaf.value.shape.is_compatible_with(shape):
            raise InputError(
                f"The reader gives the shape {tuple(shape)} at {where(leaf)}, but the graph takes "
                f"{leaf.value.shape}. Make the reader with frames={self._expected.frames}, from "
                "leaves of that shape."
            )

    def _elements(self) -> Iterator[tuple[Any, ...]]:
        try:
            start = time.perf_counter_ns()
            for batch in self._batches:
                element = tuple(
                    fitted(leaf, value, leaf.value) for leaf, value in self._pairs(batch)
                )
                if (regions := self.regions) is not None:
                    end = time.perf_counter_ns()
                    regions.append(Region("load batch", "data", start, end, "Dataset handles"))
                yield element
                start = time.perf_counter_ns()
        except Exception as error:
            self.error = error
            raise


def _handle_spec(graph: Any, placeholder: Any) -> HandleSpec:
    known = handle_specs.get(graph, {})
    if placeholder is None:
        if len(known) != 1:
            raise InputError(
                f"The session's graph has {len(known)} dataset handles. Make one with "
                "dataset_handle or build_graph_input, and if there are several, pass the "
                "placeholder of one as iterator_handle."
            )
        return next(iter(known.values()))
    if getattr(placeholder, "graph", None) is not graph or placeholder.name not in known:
        raise InputError(
            "iterator_handle must be the string placeholder that dataset_handle or "
            f"build_graph_input made in the session's graph, not {placeholder!r:.80}."
        )
    return known[placeholder.name]
