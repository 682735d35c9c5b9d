"""The session whose fetches are graph tensors, variables and operations, and also callables."""

import contextlib
import os
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from simlog import session, struct, tracing
from simlog.data import BatchReader
from simlog.errors import InputError, InputTypeError
from simlog.session import Entry, Region, report
from simlog.struct import ItemCondition
from simlog.summary import SummaryWriter
from simlog.tf._checkpoints import Checkpoints
from simlog.tf._debug import DebugGraph, WatchedRun, watch_options
from simlog.tf._feeding import Feeds
from simlog.tf._fetching import GraphFetches, SummaryFetches
from simlog.tf._handles import ReaderHandle
from simlog.tf._library import graph_of, tf, v1
from simlog.tf._tracing import operations, trace_level

if TYPE_CHECKING:
    from simlog.scene import Scene


class Session(session.Session):
    """A `simlog.Session` that also runs the tensors, variables and operations of a graph.

    Args:
        scene: The scene that keeps summaries, traces and variables, or None.
        session: Your `tf.compat.v1.Session`, which is left open. By default one is made.
        graph: The graph for that one. By default, that of the enclosing `as_default()` block, or
            else of the first tensors fetched.

    Attributes:
        scene: That scene.

    Raises:
        InputError: `session` runs another graph than `graph`.

    Example:
        >>> import tensorflow as tf
        >>> with tf.Graph().as_default(), simlog.tf.Session(None) as session:
        ...     inputs = simlog.tf.placeholder({"mass": (None,)})
        ...     session.run({"weight": 10 * inputs["mass"]}, [(inputs, {"mass": [2.0]})])
        {'weight': array([20.], dtype=float32)}
    """

    def __init__(self, scene: "Scene | None", session: Any = None, *, graph: Any = None) -> None:
        super().__init__(scene)
        if session is not None and not (hasattr(session, "run") and hasattr(session, "graph")):
            raise InputTypeError(
                f"session must be a tf.compat.v1.Session or None, not a {type(session).__name__}."
            )
        if session is not None and graph not in (None, session.graph):
            raise InputError("The given session runs another graph. Pass only one of the two.")
        self._owns_session = session is None
        self._session: Any = session
        if session is None and (graph is not None or not tf.executing_eagerly()):
            self._session = v1.Session(graph=graph)
        self._checkpoints = Checkpoints()
        self._handles: dict[bytes, ReaderHandle] = {}
        # The graph's version when each run last received it.
        self._logged_graphs: dict[SummaryWriter, int] = {}

    @property
    def graph(self) -> Any:
        """The `tf.Graph` that this session runs."""
        return self._v1_session().graph

    def initialize_variables(self) -> None:
        """Give every variable and lookup table of the graph its initial value."""
        with self.graph.as_default():
            variables = v1.global_variables() + v1.local_variables()
            tables = v1.get_collection(v1.GraphKeys.TABLE_INITIALIZERS)
        if variables or tables:
            self._v1_session().run([variable.initializer for variable in variables] + tables)

    def save(self, directory: str | os.PathLike[str] | None = None) -> str:
        """Save the graph's variables. The previous save goes only once the new one is whole.

        Args:
            directory: By default, the scene's `checkpoint`.

        Returns:
            The directory's absolute path.

        Raises:
            InputError: The graph has no variables, or there is neither a scene nor a directory.
        """
        path = self._checkpoint_path(directory)
        self._checkpoints.save(self._v1_session(), path)
        return path

    def restore(self, directory: str | os.PathLike[str] | None = None) -> None:
        """Load saved variables, after checking their names and shapes.

        Args:
            directory: That of `save`, or a checkpoint's prefix. By default, the scene's own.

        Raises:
            MissingDataError: There is no checkpoint, or it lacks a variable.
            InputError: A variable has another shape there.
        """
        self._checkpoints.restore(self._v1_session(), self._checkpoint_path(directory))

    def reader_handle(
        self,
        reader: BatchReader,
        batch_size: int = 1,
        *,
        iterator_handle: Any = None,
        loop: bool = True,
        **options: Any,
    ) -> bytes:
        """Connect a reader to the inputs from `dataset_handle` or `build_graph_input`.

        Args:
            reader: A `BatchReader` whose fields have the inputs' keys.
            batch_size: The examples in a batch.
            iterator_handle: The handle's placeholder, if the graph has several.
            loop: With False, the run after the last batch raises `tf.errors.OutOfRangeError`.
            **options: For `reader.all_batches`.

        Returns:
            The value to feed to that placeholder. Each run then takes the next batch.
        """
        options["loop"] = loop
        handle = ReaderHandle(self._v1_session(), iterator_handle, reader, batch_size, options)
        self._handles[handle.value] = handle
        return handle.value

    def watch(
        self,
        fetches: Any,
        feed_dict: Any = None,
        *,
        tensors: Any,
        debug_ops: str | Sequence[str] = "DebugIdentity",
        gated: bool = False,
        url: str | None = None,
    ) -> WatchedRun:
        """Run with TensorFlow's debug operations on some tensors.

        Args:
            fetches: As for `run`.
            feed_dict: As for `run`.
            tensors: A struct of the tensors to watch. They are always evaluated.
            debug_ops: One debug operation, such as "DebugNanCount", or several.
            gated: Whether to gate them, so that `DebugGraph.gated_tensors` lists them.
            url: A `file://` directory for the dump files, which are otherwise discarded.

        Returns:
            A `WatchedRun`.
        """
        wanted = GraphFetches(fetches, struct.ALL_ITEMS)
        watched = GraphFetches(tensors, struct.ALL_ITEMS)
        watched.callables.clear()
        outputs = watched.outputs()
        feeds = self._feeds(feed_dict, struct.ALL_ITEMS, wanted, watched)
        names = [debug_ops] if isinstance(debug_ops, str) else debug_ops
        metadata = v1.RunMetadata()
        with contextlib.ExitStack() as stack:
            if url is None:
                url = f"file://{stack.enter_context(tempfile.TemporaryDirectory())}"
            options = watch_options(outputs, feeds.values, names, gated, url)
            # Fetching the watched tensors keeps the optimiser from folding or fusing them away.
            values, seen = self._evaluate(feeds, wanted, watched, options, metadata)
        graphs = [DebugGraph(graph) for graph in metadata.partition_graphs]
        return WatchedRun(
            wanted.results(values, feeds.arguments), watched.results(seen, {}), graphs
        )

    def close(self) -> None:
        """Flush the summaries, stop the readers, and close the v1 session if it is this one's."""
        with contextlib.ExitStack() as stack:
            while self._handles:
                stack.callback(self._handles.popitem()[1].close)
            if self._owns_session and self._session is not None:
                stack.callback(self._session.close)
            super().close()

    def _run(
        self, fetches: Any, feed_dict: Any, items: ItemCondition, summary: Any, entry: Entry | None
    ) -> Any:
        wanted = GraphFetches(fetches, items)
        logged = None if entry is None or callable(summary) else SummaryFetches(summary)
        feeds = self._feeds(feed_dict, items, wanted, logged)
        metadata = v1.RunMetadata() if tracing.active.sinks else None
        values, extra = self._evaluate(feeds, wanted, logged, None, metadata)
        results = wanted.results(values, feeds.arguments)
        if entry is not None:
            traced = metadata is not None and len(metadata.step_stats.dev_stats) > 0
            self._log_graph(entry.writer, traced)
            step = entry.write(*([summary(results)] if logged is None else logged.summaries(extra)))
            if traced:
                entry.writer.add_run_metadata(metadata, f"step_{step}", step)
        return results

    def _feeds(
        self, feed_dict: Any, items: ItemCondition, wanted: GraphFetches, more: GraphFetches | None
    ) -> Feeds:
        if self._session is None and (elements := wanted.elements or (more and more.elements)):
            self._session = v1.Session(graph=graph_of(elements[0]))
        feeds = Feeds(feed_dict, items, lambda: self.graph)
        if feeds.arguments and not wanted.callables:
            raise InputError(
                f"feed_dict has the keywords {list(feeds.arguments)}, but no fetch is a callable "
                "that takes them. To feed a tensor, use it as the key, or its full name, as 'x:0'."
            )
        return feeds

    def _evaluate(
        self,
        feeds: Feeds,
        wanted: GraphFetches,
        more: GraphFetches | None,
        options: Any,
        metadata: Any,
    ) -> tuple[list[Any], list[Any]]:
        """The values of the elements of `wanted` and of `more`, from one run."""
        self._check_open()
        elements = wanted.elements if more is None else wanted.elements + more.elements
        if not elements:
            return [], []
        try:
            if tracing.active.sinks:
                values = self._run_traced(elements, feeds, options or v1.RunOptions(), metadata)
            else:
                values = self._session.run(elements, feeds.values, options, metadata)
        except (TypeError, ValueError):
            for fetches in filter(None, [wanted, more]):
                fetches.check_graph(self.graph)
            feeds.check(self.graph)
            raise
        except tf.errors.OpError:
            for handle in self._fed_handles(feeds):
                if handle.error is not None:
                    raise handle.error from handle.error.__cause__
            raise
        return values[: len(wanted.elements)], values[len(wanted.elements) :]

    def _run_traced(self, elements: list[Any], feeds: Feeds, options: Any, metadata: Any) -> Any:
        loads: list[Region] = []
        handles = self._fed_handles(feeds)
        for handle in handles:
            handle.regions = loads
        try:
            with trace_level() as options.trace_level:
                return self._session.run(elements, feeds.values, options, metadata)
        finally:
            for handle in handles:
                handle.regions = None
            report(loads + operations(metadata))

    def _fed_handles(self, feeds: Feeds) -> list[ReaderHandle]:
        strings = (
            value.item()
            for tensor, value in feeds.values.items()
            if tensor.dtype == tf.string and getattr(value, "shape", None) == ()
        )
        return [self._handles[string] for string in strings if string in self._handles]

    def _log_graph(self, writer: SummaryWriter, traced: bool) -> None:
        """Log it on first use, and again if run metadata is about to name nodes added since."""
        if self._session is None:
            return
        logged = self._logged_graphs.get(writer)
        if logged is None or (traced and logged != self.graph.version):
            self._logged_graphs[writer] = self.graph.version
            writer.add_graph(self.graph)

    def _v1_session(self) -> Any:
        self._check_open()
        if self._session is None:
            if tf.executing_eagerly():
                raise InputError(
                    "This session does not know its graph yet. Make it inside "
                    "`with graph.as_default():`, or as Session(scene, graph=graph)."
                )
            self._session = v1.Session()
        return self._session

    def _checkpoint_path(self, directory: str | os.PathLike[str] | None) -> str:
        if directory is not None:
            return os.path.abspath(directory)
        if self.scene is None:
            raise InputError("This session has no scene, so name a directory for the variables.")
        return os.path.abspath(self.scene.subpath("checkpoint"))
