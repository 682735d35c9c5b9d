"""The session whose fetches are callables."""

import functools
import os
from typing import TYPE_CHECKING, Any, Self

from simlog import struct, tracing
from simlog.errors import InputError, InputTypeError
from simlog.session._feeding import feed_pairs, keyword_arguments
from simlog.session._fetching import Fetches, call
from simlog.session._logging import Entry, Runs
from simlog.session._profiler import Profiler
from simlog.struct import ItemCondition

if TYPE_CHECKING:
    from simlog.scene import Scene


class Session:
    """Runs structs of callables, logs summaries of their results, and traces where time goes.

    Args:
        scene: The scene that keeps the summaries and traces, or None to keep none.

    Attributes:
        scene: That scene.

    Example:
        >>> with simlog.Session(None) as session:
        ...     session.run({"area": lambda side: side**2, "unit": "m²"}, {"side": 3})
        {'area': 9, 'unit': 'm²'}
    """

    def __init__(self, scene: "Scene | None") -> None:
        if scene is not None and not hasattr(scene, "summaries"):
            raise InputTypeError(
                f"A session takes one Scene or None, not a {type(scene).__name__}. "
                "Get a scene from Scene.create(directory) or Scene.at(path)."
            )
        self.scene = scene
        self._runs = Runs(scene)
        self._closed = False

    def run(
        self,
        fetches: Any,
        feed_dict: Any = None,
        summary_key: str | int | None = None,
        time: int | None = None,
        merged_summary: Any = None,
        item_condition: ItemCondition = struct.ALL_ITEMS,
    ) -> Any:
        """Evaluate a struct of fetches, and perhaps log a summary.

        Args:
            fetches: Any struct. Each callable in it is called, and other leaves pass through. A
                `simlog.tf.Session` also evaluates graph tensors, variables and operations.
            feed_dict: The keyword arguments for every callable, as a dict or a list of pairs. In a
                `simlog.tf.Session`, a key may also be a tensor or a struct of them.
            summary_key: The scene's TensorBoard run to log to.
            time: The step to log at. By default, the one after that run's highest.
            merged_summary: What to log: a struct of values, or a function of the results that
                returns one.
            item_condition: Which fields of dataclasses take part.

        Returns:
            The results, in the structure of `fetches`.

        Raises:
            InputError: There is a key without a summary, or the reverse, or the session is closed.
        """
        self._check_open()
        entry = self._runs.entry(summary_key, time, merged_summary)
        with tracing.span("run", category="session"):
            return self._run(fetches, feed_dict, item_condition, merged_summary, entry)

    def profiler(self, *, directory: str | os.PathLike[str] | None = None) -> Profiler:
        """Trace this thread's runs, spans, writes and batch loads, for the length of a block.

        Args:
            directory: Where to save `trace_<n>.json`. By default, the scene's `profile`.

        Returns:
            A `Profiler`, for one `with` statement.
        """
        self._check_open()
        if directory is None and self.scene is not None:
            place = functools.partial(self.scene.subpath, "profile")
            return Profiler(place(), place)
        return Profiler(directory)

    def close(self) -> None:
        """Flush the summaries. The scene stays open."""
        if not self._closed:
            self._closed = True
            self._runs.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("This session is closed. Make a new one.")

    def _run(
        self, fetches: Any, feed_dict: Any, items: ItemCondition, summary: Any, entry: Entry | None
    ) -> Any:
        arguments = keyword_arguments(feed_pairs(feed_dict))
        wanted = Fetches(fetches, items)
        results = wanted.filled(
            [
                call(leaf, arguments) if callable(leaf.value) else leaf.value
                for leaf in wanted.leaves
            ]
        )
        if entry is not None:
            entry.write(summary(results) if callable(summary) else summary)
        return results
